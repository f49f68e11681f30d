"""What Chat Completions refuses: everywhere, and at OpenAI. The rules of those who imitate it are in `vendors`.

A rule with no other evidence beside it quotes the API's refusal.
"""

from turnwire.testing.referee import gpt, media, vendors
from turnwire.testing.referee.review import Node, Review, listed, repeats

_ROLES = ("system", "assistant", "user", "function", "tool", "developer")
_PARTS = ("text", "image_url", "input_audio", "refusal", "audio", "file")
_FOREIGN_PARTS = (
    *("image", "document", "document_url", "video_url", "audio_url", "thinking", "reasoning", "native"),
    *("input_text", "input_image", "input_file", "output_text", "tool_use", "tool_result"),
)
_FOREIGN_FIELDS = (
    "top_k min_p repetition_penalty random_seed reasoning thinking system stop_sequences input instructions "
    "max_output_tokens chat_template_kwargs"
)
_PAIRING = (*gpt.HOSTS, "deepseek", "moonshot", "cerebras", "alibaba", "github-copilot")
"""Local servers, and hosts of open models, put whatever they get through the model's template."""
_AUDIO = r"gpt-audio(-mini|-1\.5)?|gpt-4o(-mini)?-audio-preview"
_NO_TOOLS_WHILE_REASONING = r"gpt-5\.[456](-mini|-nano|-sol|-terra|-luna)?|gpt-6(\.[123])?-(sol|terra|luna|astra)"


def check(review: Review) -> None:
    body = review.body
    if review.vendor in gpt.HOSTS:
        _check_settings(review)
        _check_reasoning(review)
        _check_tools(body)
        _check_format(review)
        for message in body["messages"]:
            _check_message(message, review.model)
    else:
        _check_anywhere(review)
        vendors.check(review)
    if not body["messages"].given:
        gpt.missing(body["messages"])
    elif not body["messages"].is_list:
        gpt.mistyped(body["messages"], "an array of objects")
    gpt.check_not_empty(body["messages"])
    if review.vendor in _PAIRING or (review.vendor == "openrouter" and review.model.startswith("anthropic/")):
        _check_pairing(body["messages"])


def _check_anywhere(review: Review) -> None:
    body = review.body
    for field in body.among("temperature top_p max_tokens max_completion_tokens"):
        if field.number is None:
            gpt.mistyped(field, "a number")
    for message in body["messages"]:
        if not message["role"].is_text:
            gpt.missing(message["role"])


def _check_settings(review: Review) -> None:
    body = review.body
    if not review.model and review.vendor == "openai":  # Azure has the deployment in its URL.
        body["model"].flag("shape", "you must provide a model parameter")
    gpt.check_shared_fields(body)
    for field in body.among(_FOREIGN_FIELDS):
        gpt.unknown(field)
    for field in body.among("frequency_penalty presence_penalty"):
        gpt.check_range(field, -2, 2)
    for field in body.among("max_tokens max_completion_tokens n"):
        gpt.check_range(field, 1, noun="integer")
    if body["stop"].is_list:
        gpt.check_length(body["stop"], "setting", 4)
    for key, needed in (("stream_options", "stream"), ("top_logprobs", "logprobs")):
        if body[key] and not body[needed]:
            words = f"The '{key}' parameter is only allowed when '{needed}' is enabled."
            body[key].flag("setting", words, param=key)
    if body["max_tokens"].given and body["max_completion_tokens"].given:
        words = "Setting 'max_tokens' and 'max_completion_tokens' at the same time is not supported."
        body["max_tokens"].flag("setting", words, param="max_tokens", code="invalid_parameter_combination")
    limit = known.max_output if (known := gpt.gpt_of(review.model)) else None
    for field in body.among("max_tokens max_completion_tokens"):
        if field.above(limit):
            words = f"This model supports at most {limit} completion tokens, whereas you provided {field}."
            field.flag(
                "setting", f"max_tokens is too large: {field}. {words}", param="max_tokens", code="invalid_value"
            )
    if known and body["web_search_options"].given:
        words = "Web search options not supported with this model."
        body["web_search_options"].flag("setting", words, param="web_search_options")
    if gpt.is_model(_AUDIO, review.model) and body["logprobs"]:
        body["logprobs"].flag("setting", "This model does not support the 'logprobs' parameter.", param="logprobs")
    if gpt.is_model(_AUDIO, review.model) and not _has_audio(body):
        words = "This model requires that either input content or output modality contain audio."
        body["model"].flag("media", words, param="model", code="invalid_value")


def _has_audio(body: Node) -> bool:
    parts = (part for message in body["messages"] for part in message["content"])
    return (
        any(each.text == "audio" for each in body["modalities"])
        or any(part.type == "input_audio" for part in parts)
        or any(message["audio"] for message in body["messages"])
    )


def _check_reasoning(review: Review) -> None:
    body, effort = review.body, review.body["reasoning_effort"]
    gpt.check_effort(effort, review.model)
    model = gpt.gpt_of(review.model)
    if not model or not model.efforts:
        return
    if body["max_tokens"].given:
        gpt.unsupported(body["max_tokens"], " Use 'max_completion_tokens' instead.")
    if body["stop"] and not gpt.is_model("o1|o3-mini", review.model):
        gpt.unsupported(body["stop"])
    if not model.reasons(effort):
        return
    if (temperature := body["temperature"]).outside(1, 1):
        words = (
            f"'temperature' does not support {temperature} with this model. Only the default (1) value is supported."
        )
        temperature.flag("setting", f"Unsupported value: {words}", param="temperature", code="unsupported_value")
    if body["top_p"].outside(1, 1):
        gpt.unsupported(body["top_p"])
    for field in body.among("frequency_penalty presence_penalty logprobs logit_bias"):
        if field:
            gpt.unsupported(field)
    # GPT-5.5 refuses only an effort that was asked for.
    is_exempt = not effort.given and gpt.is_model(r"gpt-5\.5", review.model)
    if body["tools"] and gpt.is_model(_NO_TOOLS_WHILE_REASONING, review.model) and not is_exempt:
        effort.flag(
            "tool",
            f"Function tools with reasoning_effort are not supported for {review.model} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
            param="reasoning_effort",
        )


def _check_tools(body: Node) -> None:
    tools, choice = body["tools"], body["tool_choice"]
    gpt.check_length(tools, "tool", 128)
    for tool in tools:
        if tool.type not in ("function", "custom"):
            gpt.not_among(tool["type"], "tool", ("function", "custom"))
        elif not tool[tool.type].given:
            gpt.missing(tool[tool.type])
        elif tool.type == "function":
            gpt.check_function(tool["function"])
    for field in () if tools else body.among("tool_choice parallel_tool_calls"):
        words = f"Invalid value for '{field.key}': '{field.key}' is only allowed when 'tools' are specified."
        field.flag("tool", words, param=field.path)
    if choice.is_text and choice.text not in ("none", "auto", "required"):
        gpt.not_among(choice, "tool", ("none", "auto", "required"))
    name = choice["function"]["name"]
    if tools and name.given and name.text not in {tool["function"]["name"].text for tool in tools}:
        words = f"Invalid value for 'tool_choice': no function named '{name}' was specified in the 'tools' parameter."
        name.flag("tool", words, param="tool_choice")


def _check_format(review: Review) -> None:
    output = review.body["response_format"]
    lacking = {"json_object": rf"{_AUDIO}|gpt-4(-0613)?", "json_schema": rf"{_AUDIO}|gpt-3\.5-turbo|gpt-4(-turbo)?"}
    if output.type in lacking and gpt.is_model(lacking[output.type], review.model):
        words = f"Invalid parameter: 'response_format' of type '{output.type}' is not supported with this model."
        output["type"].flag("setting", words, param="response_format")
    elif output.type == "json_schema":
        gpt.check_output_schema(output["json_schema"], "response_format")
    elif output.type == "json_object" and not gpt.mentions_json(review.body["messages"]):
        words = "'messages' must contain the word 'json' in some form, to use 'response_format' of type 'json_object'."
        output["type"].flag("setting", words, param="messages")


def _check_message(message: Node, model: str) -> None:
    role, content, calls = message["role"], message["content"], message["tool_calls"]
    if role.text not in _ROLES:
        gpt.not_among(role, "role", _ROLES)
    elif role.text in ("system", "developer") and gpt.is_model("o1-mini|o1-preview", model):
        words = f"Unsupported value: '{role.path}' does not support '{role}' with this model."
        role.flag("role", words, param=role.path, code="unsupported_value")
    if not content.given and role.text != "function" and not message.among("tool_calls function_call audio refusal"):
        content.flag("empty", "Invalid value for 'content': expected a string, got null.", param=content.path)
    elif content.given and not (content.is_text or content.is_list):
        gpt.mistyped(content, "one of a string or array of objects")
    elif content.is_list and not calls:
        gpt.check_not_empty(content)
    for part in content:
        _check_part(part, message, model)
    gpt.check_not_empty(calls)
    for call in calls:
        gpt.check_text(call["id"])
        gpt.check_length(call["id"], "id", 40)
        if not call.type:
            gpt.missing(call["type"])
        elif call.type == "function":
            gpt.check_name(call["function"]["name"])
            gpt.check_text(call["function"]["arguments"])


def _check_part(part: Node, message: Node, model: str) -> None:
    role = message["role"].text
    if not part.type:
        gpt.missing(part["type"])
    elif part.type in _FOREIGN_PARTS:
        gpt.not_among(part["type"], "shape", _PARTS)
    elif part.type == "text":
        gpt.check_text(part["text"])
    elif part.type == "image_url":
        if role != "user":
            words = f"Image URLs are only allowed for messages with role 'user', but this message with role '{role}'"
            part.flag("media", f"Invalid '{message.path}'. {words} contains an image URL.", param=message.path)
        elif gpt.is_model(_AUDIO, model):
            part.flag("media", "This model does not support image_url content.", param=part.path)
        elif gpt.is_model(gpt.TEXT_ONLY, model):
            part.flag("media", "Invalid content type. image_url is only supported by certain models.", param=part.path)
        elif not part["image_url"].is_object:
            gpt.mistyped(part["image_url"], "an object")
        else:
            gpt.check_image(part["image_url"]["url"])
    elif part.type == "input_audio":
        if gpt.gpt_of(model):
            words = f"Invalid '{message.path}'. Content blocks are expected to be either text or image_url type."
            part["type"].flag("media", words, param=message.path, code="invalid_value")
        elif part["input_audio"]["format"].text not in ("wav", "mp3"):
            gpt.not_among(part["input_audio"]["format"], "media", ("wav", "mp3"))
    elif part.type == "file":
        _check_file(part["file"])


def _check_file(file: Node) -> None:
    data = file["file_data"]
    if not data.given:
        return
    pdf = media.data_url(data.text)
    if pdf is None or pdf.stated != "application/pdf":
        found = f"unsupported MIME type '{pdf.stated[:100]}'" if pdf else "a value without the 'data:' prefix"
        data.flag(
            "media",
            f"Invalid file data: '{data.path}'. Expected a base64-encoded data URL with an application/pdf MIME type "
            f"(e.g. 'data:application/pdf;base64,SGVsbG8sIFdvcmxkIQ=='), but got {found}.",
            got="",
            param=data.path,
            code="invalid_value",
        )
    elif not file["filename"].given:
        gpt.missing(file["filename"])


def _check_pairing(messages: Node) -> None:
    calls: dict[str, Node] = {}
    waiting: dict[str, Node] = {}
    for message in messages:
        name = message["tool_call_id"]
        if message["role"].text != "tool":
            _flag_unanswered(waiting)
            calls = {call["id"].text: call for call in message["tool_calls"]}
            waiting = dict(calls)
            for twin in repeats(call["id"] for call in message["tool_calls"]):
                twin.flag("id", f"Duplicate value for 'tool_call_id' of '{twin}', in {message.path}.", param=twin.path)
        elif not calls:
            words = "messages with role 'tool' must be a response to a preceeding message with 'tool_calls'."
            name.flag("pairing", f"Invalid parameter: {words}", param=f"messages.[{message.key}].role")
        elif name.text not in calls:
            words = f"Invalid parameter: 'tool_call_id' of '{name}' not found in 'tool_calls' of previous message."
            name.flag("pairing", words, param=f"messages.[{message.key}].tool_call_id")
        elif waiting.pop(name.text, None) is None:
            words = f"Invalid parameter: Duplicate value for 'tool_call_id' of '{name}', in {message.path}."
            name.flag("pairing", words, param=f"messages.[{message.key}].tool_call_id")
    _flag_unanswered(waiting)


def _flag_unanswered(waiting: dict[str, Node]) -> None:
    if waiting:
        next(iter(waiting.values())).flag(
            "pairing",
            "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
            f"'tool_call_id'. The following tool_call_ids did not have response messages: {listed(waiting)}",
            param="messages",
        )
