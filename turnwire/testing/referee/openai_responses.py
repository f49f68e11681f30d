"""What OpenAI's Responses API refuses. A rule with no other evidence beside it quotes the API's refusal."""

from itertools import zip_longest

from turnwire.testing.referee import gpt, media
from turnwire.testing.referee.review import Node, Review, repeats

_ROLES = ("assistant", "system", "developer", "user")
_FOREIGN_FIELDS = (
    "messages max_tokens max_completion_tokens response_format reasoning_effort seed stop n top_k logit_bias logprobs "
    "system thinking verbosity"
)
_FOREIGN_PARTS = ("text", "image_url", "image", "file", "document", "thinking", "reasoning", "tool_use", "tool_result")
_INPUT_PARTS = ("input_text", "input_image", "input_file")
_ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs", "custom_tool_call": "ctc"}
_CALLS = {
    "function_call": "function call",
    "custom_tool_call": "custom tool call",
    "computer_call": "computer call",
    "apply_patch_call": "apply patch call",
}


def check(review: Review) -> None:
    body, items = review.body, review.body["input"]
    if not items and not body.among("previous_response_id prompt conversation") and items.value != "":
        words = "One of \"input\" or \"previous_response_id\" or 'prompt' or 'conversation_id' must be provided."
        items.flag("empty", words, code="missing_required_parameter")
    elif items.given and not (items.is_text or items.is_list):
        gpt.mistyped(items, "one of a string or array of input items")
    if review.vendor == "deepseek":
        _check_pairing(body)
        _check_deepseek_order(items)
    if review.vendor not in gpt.HOSTS:
        return
    _check_settings(review)
    _check_tools(body)
    _check_format(body)
    for item in items:
        _check_item(item, review)
    for name in repeats(item["id"] for item in items):
        words = f"Duplicate item found with id {name}. Remove duplicate items from your input and try again."
        name.flag("id", words, param="input")
    _check_pairing(body)
    _check_reasoning_order(body)


def _check_settings(review: Review) -> None:
    body, effort = review.body, review.body["reasoning"]["effort"]
    if not review.model and not body["prompt"]:
        gpt.missing(body["model"])
    gpt.check_shared_fields(body)
    gpt.check_range(body["max_output_tokens"], 16, noun="integer")
    for field in (*body.among(_FOREIGN_FIELDS), *body["stream_options"].among("include_usage")):
        gpt.unknown(field)
    if body["previous_response_id"] and body["conversation"]:
        words = "Mutually exclusive parameters. Ensure you are only providing one of: 'previous_response_id' or"
        body["conversation"].flag("setting", f"{words} 'conversation'.", code="mutually_exclusive_parameters")
    gpt.check_effort(effort, review.model)
    model = gpt.gpt_of(review.model)
    if model and model.reasons(effort):
        if body["temperature"].outside(1, 1):
            gpt.unsupported(body["temperature"])
        if body["top_p"].below(0.98):  # The default, which a response reports as 1 or 0.98, is taken.
            gpt.unsupported(body["top_p"])
        wanted = [each for each in body["include"] if each.text == "message.output_text.logprobs"]
        for field in filter(None, (body["top_logprobs"], *wanted)):
            words = "logprobs are not supported with reasoning models."
            field.flag("setting", words, param=field.path, code="unsupported_parameter")
    verbosity = body["text"]["verbosity"]
    if verbosity.text in ("low", "high") and model and review.model.startswith(("gpt-4", "o")):
        words = f"'{verbosity}' is not supported with the '{review.model}' model. Supported values are: 'medium'."
        verbosity.flag("setting", f"Unsupported value: {words}", param=verbosity.path, code="unsupported_value")


def _check_tools(body: Node) -> None:
    tools, choice = body["tools"], body["tool_choice"]
    for tool in tools:
        if not tool.type:
            gpt.missing(tool["type"])
        elif tool.type == "function":
            gpt.check_function(tool)
    if choice.is_text and choice.text not in ("none", "auto", "required"):
        gpt.not_among(choice, "tool", ("none", "auto", "required"))
    elif choice.type == "function" and not choice["name"].given:
        gpt.missing(choice["name"])
    if body["prompt"] or any(item["tools"] for item in body["input"]) or any(tool["tools"] for tool in tools):
        return  # Stored prompts, input items and namespaces bring tools of their own.
    if choice.text == "required" and not tools:
        choice.flag("tool", "Tool choice 'required' must be specified with 'tools' parameter.", param="tool_choice")
    elif choice.type == "function" and choice["name"].text not in {"", *(tool["name"].text for tool in tools)}:
        choice["name"].flag("tool", "Tool choice 'function' not found in 'tools' parameter.", param="tool_choice")


def _check_format(body: Node) -> None:
    output = body["text"]["format"]
    if output.type == "json_schema":
        gpt.check_output_schema(output, "text.format.schema")
        if not output["schema"].given:
            gpt.missing(output["schema"])
    elif output.type == "json_object" and not _is_continued(body) and not gpt.mentions_json(body["input"]):
        words = "Response input messages must contain the word 'json' in some form to use 'text.format' of type"
        output["type"].flag("setting", f"{words} 'json_object'.", param="input")


def _is_continued(body: Node) -> bool:
    """Whether the API holds some of the input."""
    refers = any(item.type == "item_reference" or not item.among("type role") for item in body["input"])
    return refers or bool(body.among("previous_response_id conversation prompt"))


def _check_item(item: Node, review: Review) -> None:
    kind = item.type or ("message" if "role" in item else "item_reference")
    name = item["id"]
    if not item.is_object:
        gpt.mistyped(item, "an input item")
    # OpenAI's SDKs strip these fields of an output item before they send it back.
    for field in item.among("created_by parsed_arguments tool_calls tool_call_id"):
        gpt.unknown(field)
    if kind in _ID_PREFIXES and name.given:
        if not name.text.startswith(prefix := _ID_PREFIXES[kind]):
            gpt.invalid(name, "id", f"'{name}'. Expected an ID that begins with '{prefix}'.", "invalid_value")
        gpt.check_length(name, "id", 64)
    if kind.removesuffix("_output") in _CALLS:
        gpt.check_text(item["call_id"])
        gpt.check_not_empty(item["call_id"])
        gpt.check_length(item["call_id"], "id", 64)
    if kind == "message":
        _check_message(item, review.model)
    elif kind == "function_call":
        gpt.check_name(item["name"])
        gpt.check_text(item["arguments"])
    elif kind == "function_call_output":
        _check_output(item["output"], review.model)
    elif kind == "reasoning":
        if not item["summary"].given:
            gpt.missing(item["summary"])
        if gpt.gpt_of(review.model):
            gpt.check_length(item["content"], "thinking", 0)
    payload = {"reasoning": "encrypted_content", "image_generation_call": "result", "item_reference": ""}.get(kind)
    if review.body["store"].value is False and payload is not None and name and not item[payload]:
        words = (
            f"Item with id '{name}' not found. Items are not persisted when `store` is set to false. "
            "Try again with `store` set to true, or remove this item from your input."
        )
        name.flag("id", words, param="input", status=404)


def _check_message(item: Node, model: str) -> None:
    role, content = item["role"], item["content"]
    if role.text not in _ROLES:
        gpt.not_among(role, "role", _ROLES)
    if not content.given:
        gpt.missing(content)
    elif not (content.is_text or content.is_list):
        gpt.mistyped(content, "one of a string or array of objects")
    for part in content:
        if role.text != "assistant":
            _check_part(part, model)
        elif part.type in (*_FOREIGN_PARTS, *_INPUT_PARTS):
            gpt.not_among(part["type"], "shape", ("output_text", "refusal"))


def _check_output(output: Node, model: str) -> None:
    if not output.given:
        gpt.missing(output)
    elif not (output.is_text or output.is_list):
        gpt.mistyped(output, "one of a string or array of objects")
    elif output.is_text:
        gpt.check_length(output, "size", 10 * 2**20)
    for part in output:
        _check_part(part, model)


def _check_part(part: Node, model: str) -> None:
    if not part.type:
        gpt.missing(part["type"])
    elif part.type in (*_FOREIGN_PARTS, "output_text"):
        gpt.not_among(part["type"], "shape", _INPUT_PARTS)
    elif part.type == "input_text":
        gpt.check_text(part["text"])
    elif part.type == "input_audio" and gpt.gpt_of(model) and not model.startswith("gpt-6.3"):
        part["type"].flag("media", "Audio input is not available.", param="input")
    elif part.type == "input_image":
        if gpt.is_model(gpt.TEXT_ONLY, model):
            part["type"].flag("media", f"'{model}' does not support image inputs.", param="input")
        elif part["image_url"].is_object:
            gpt.mistyped(part["image_url"], "an image URL")
        elif part["image_url"].given:
            gpt.check_image(part["image_url"])
    elif part.type == "input_file" and (file := media.data_url(part["file_data"].text)):
        # The guide to file inputs lists documents, spreadsheets and text.
        if file.stated.startswith(("audio/", "video/", "image/", "application/zip")):
            words = f"Expected a base64-encoded data URL with a supported MIME type, but got '{file.stated[:100]}'."
            data = part["file_data"]
            data.flag(
                "media", f"Invalid file data: '{data.path}'. {words}", got="", param=data.path, code="invalid_value"
            )
        elif not part["filename"].given:
            gpt.missing(part["filename"])


def _check_pairing(body: Node) -> None:
    """An output may stand anywhere after its call."""
    calls, waiting = set(), {}
    is_continued = _is_continued(body)
    for item in body["input"]:
        kind, name = item.type.removesuffix("_output"), item["call_id"]
        if item.type.endswith("_call"):
            calls.add(name.text)
        if item.type in _CALLS:
            waiting[kind, name.text] = name
        elif kind in _CALLS:
            waiting.pop((kind, name.text), None)
            if name.text not in calls and not is_continued:
                name.flag(
                    "pairing", f"No tool call found for {_CALLS[kind]} output with call_id {name}.", param="input"
                )
    for (kind, _), name in waiting.items():
        name.flag("pairing", f"No tool output found for {_CALLS[kind]} {name}.", param="input")


def _check_reasoning_order(body: Node) -> None:
    items = list(body["input"])
    for item, following in zip_longest(items, items[1:]):
        if item.type == "reasoning" and item["id"] and not _may_follow_reasoning(following, body):
            words = f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
            item["id"].flag("thinking", words, param="input")


def _may_follow_reasoning(item: Node | None, body: Node) -> bool:
    if item is None or item.type.endswith("_call_output"):
        return False
    # The API knows which message it stored after the reasoning, and looks for that one's id.
    is_known = bool(item["id"]) or body["store"].value is False
    return not item["role"] or (item["role"].text == "assistant" and is_known)


def _check_deepseek_order(items: Node) -> None:
    """DeepSeek turns items into chat messages, so nothing may stand between a call and its output."""
    waiting: dict[str, Node] = {}
    for item in items:
        if item.type == "function_call":
            waiting[item["call_id"].text] = item["call_id"]
        elif item.type == "function_call_output":
            waiting.pop(item["call_id"].text, None)
        elif item["role"]:
            for name in waiting.values():
                name.flag("pairing", f"No tool output found for tool call {name}.")
            waiting.clear()
