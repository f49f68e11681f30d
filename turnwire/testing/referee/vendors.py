"""What the vendors that imitate Chat Completions refuse. A rule with no other evidence quotes the vendor's refusal."""

import json
import re
from collections.abc import Callable, Iterator

from turnwire.testing.referee import gpt, media, schemas
from turnwire.testing.referee.review import Node, Review, listed

LOCAL = ("llama-cpp", "vllm", "lm-studio")
"""These run the chat template that came with the model. Ollama has its own templates, which refuse nothing."""
_TEXT_ONLY = (
    r"gpt-oss|deepseek-(r1|v3|v4-(pro|flash)$)|llama-?3[.p][13]-|llama3-|glm-(4[.p][567]|5|5[.p][12])(-air|-flash)?$"
    r"|qwen-?3-(\d|coder|next)|kimi-k2-(instruct|thinking)|minimax-m2"
)
"""Open models without vision, in any host's spelling."""
_LENIENT_MISTRAL = r"^(mistral-small-(latest|26)|ministral-\d+b-(latest|2512))"
"""These are recorded taking a call's id of any form, and a user's message straight after a tool's."""
_MEDIA = ("image_url", "input_audio", "audio_url", "video_url", "file", "document_url")


def check(review: Review) -> None:
    if review.vendor in _RULES:
        _RULES[review.vendor](review)
    if review.vendor in _MAX_TEMPERATURE:
        temperature, highest = review.body["temperature"], _MAX_TEMPERATURE[review.vendor]
        if temperature.outside(0, highest):
            words = f"Temperature must be between 0 and {highest}, got {temperature}"
            temperature.flag("setting", words, param="temperature")
        if review.body["top_p"].outside(0, 1):
            review.body["top_p"].flag("setting", "top_p must be between 0 and 1", param="top_p")
    if review.vendor in _NO_VISION and _is(_TEXT_ONLY, review):
        for part in _parts(review, "image_url", "video_url", "input_audio", "audio_url"):
            part["type"].flag("media", _NO_VISION[review.vendor])


def _is(pattern: str, review: Review) -> bool:
    return re.search(pattern, review.model, re.IGNORECASE) is not None


def _parts(review: Review, *types: str) -> Iterator[Node]:
    """Give the messages' parts of these types, or all of them."""
    parts = (part for message in review.body["messages"] for part in message["content"])
    return (part for part in parts if not types or part.type in types)


def _calls(review: Review) -> Iterator[Node]:
    return (call for message in review.body["messages"] for call in message["tool_calls"])


def _forces_a_call(body: Node) -> bool:
    return body["tool_choice"].text == "required" or body["tool_choice"].type == "function"


def _check_schema_name(review: Review) -> None:
    output = review.body["response_format"]
    if output.type == "json_schema" and not output["json_schema"]["name"]:
        output["json_schema"]["name"].flag("name", "Validation: `response_format.json_schema.name` cannot be empty")


def _check_arguments(review: Review) -> None:
    """A server that renders calls through a template parses their arguments first."""
    for call in _calls(review):
        arguments = call["function"]["arguments"]
        try:
            json.loads(arguments.text or "{}")
        except (ValueError, RecursionError):
            arguments.flag("shape", "Failed to parse tool call arguments as JSON", got=call["id"].value)


def _check_image_types(review: Review, types: tuple[str, ...], words: str) -> None:
    for part in _parts(review, "image_url"):
        url = part["image_url"] if part["image_url"].is_text else part["image_url"]["url"]
        if (image := media.data_url(url.text)) and image.type not in types:
            url.flag("media", words, got=image.type)


def _check_audio_types(review: Review, refused: tuple[str, ...], words: str) -> None:
    for part in _parts(review, "input_audio"):
        data = part["input_audio"] if part["input_audio"].is_text else part["input_audio"]["data"]
        if (kind := (media.data_url(data.text) or media.inline(data.text)).real) in refused:
            data.flag("media", words, got=kind)


def _deepseek(review: Review) -> None:
    body = review.body
    preamble = "Failed to deserialize the JSON body into the target type"
    if _is("^deepseek-(chat|reasoner|v4-pro|v4-flash)$", review):
        for part in _parts(review, *_MEDIA):
            words = f"messages[{part.keys_from()[1]}]: unknown variant `{part.type}`, expected `text`"
            part["type"].flag("media", f"{preamble}: {words}")
    for message in body["messages"]:
        if message["role"].text == "developer":
            words = "unknown variant `developer`, expected one of `system`, `user`, `assistant`, `tool`"
            message["role"].flag("role", f"{preamble}: {message.path}.role: {words}")
        elif message["role"].text == "assistant" and not message["content"].given and not message["tool_calls"]:
            message.flag("empty", "Invalid assistant message: content or tool_calls must be set")
    if body["response_format"].type == "json_schema":
        body["response_format"]["type"].flag("setting", "This response_format type is unavailable now")
    elif body["response_format"].type == "json_object" and not gpt.mentions_json(body["messages"]):
        words = "Prompt must contain the word 'json' in some form to use 'response_format' of type 'json_object'."
        body["response_format"]["type"].flag("setting", words)
    if body["n"].above(1):
        body["n"].flag("setting", "Invalid n value (currently only n = 1 is supported)")
    is_off = body["thinking"].type == "disabled" or body["reasoning_effort"].text == "none"
    if body["thinking"].type == "enabled" or (not is_off and _is("^deepseek-(reasoner|v4|flash)", review)):
        if _forces_a_call(body):
            body["tool_choice"].flag("tool", "Thinking mode does not support this tool_choice")
        for message in _calls_without_reasoning(body):
            words = "The `reasoning_content` in the thinking mode must be passed back to the API."
            message["reasoning_content"].flag("thinking", words)


def _calls_without_reasoning(body: Node) -> list[Node]:
    """Find them in the turn under way, which is all that the vendors' thinking guides have always asked for."""
    found: list[Node] = []
    for message in body["messages"]:
        if message["role"].text == "user":
            found.clear()
        elif message["tool_calls"] and not message["reasoning_content"].given:
            found.append(message)
    return found


def _moonshot(review: Review) -> None:
    """Evidence: Moonshot's model overview, which fixes the sampling settings of its thinking models."""
    body = review.body
    for message in body["messages"]:
        if message["role"].text in ("user", "assistant") and not message["content"] and not message["tool_calls"]:
            words = f"the message at position {message.key} with role '{message['role']}' must not be empty"
            message.flag("empty", f"Invalid request: {words}")
    if not _is(r"^kimi-(k2\.[567]|k3)", review):
        return
    thinks = body["thinking"].type != "disabled"
    for key, only in (("temperature", 1 if thinks else 0.6), ("top_p", 0.95), ("presence_penalty", 0)):
        if body[key].outside(only, only):
            body[key].flag("setting", f"invalid {key}: only {only} is allowed for this model")
    if thinks and _forces_a_call(body) and _is("k2", review):
        choice = body["tool_choice"].text or "specified"
        body["tool_choice"].flag("tool", f"tool_choice '{choice}' is incompatible with thinking enabled")
    for message in _calls_without_reasoning(body) if thinks else ():
        words = "thinking is enabled but reasoning_content is missing in assistant tool call message"
        message["reasoning_content"].flag("thinking", f"{words} at index {message.key}")


def _mistral(review: Review) -> None:
    body = review.body
    for field in body.among("seed max_completion_tokens user store logit_bias top_k thinking"):
        field.flag("setting", "Extra inputs are not permitted", got=field.key, status=422)
    if body["logprobs"]:
        body["logprobs"].flag("setting", "Logprobs are not enabled for this model")
    if body["temperature"].number == 0 and body["top_p"].below(1):
        body["top_p"].flag("setting", "top_p must be 1 when using greedy sampling.")
    for tool in body["tools"]:
        if tool.type not in ("", "function"):
            tool["type"].flag("tool", "Input should be 'function'", status=422)
    if _is("^(codestral|voxtral|open-mistral|mistral-tiny|mistral-vibe-cli-latest)", review):
        for part in _parts(review, "image_url"):
            part["type"].flag("media", "Image input is not enabled for this model")
    if _is("^(mi[a-z]*stral|magistral|codestral|devstral|pixtral|open-mi)", review):
        for part in _parts(review, "input_audio"):
            part["type"].flag("media", "Audio input is not enabled for this model")
    else:
        _check_audio_types(
            review, ("audio/aac",), "Failed to load audio file. Verify that the given file is valid mp3 or wav."
        )
    is_lenient = _is(_LENIENT_MISTRAL, review)
    for name in (call["id"] for call in _calls(review)):
        if not is_lenient and name.given and not name.matches("[a-zA-Z0-9]{9}"):
            name.flag("id", f"Tool call id was {name} but must be a-z, A-Z, 0-9, with a length of 9.")
    _check_mistral_order(list(body["messages"]), is_lenient=is_lenient)


def _check_mistral_order(messages: list[Node], *, is_lenient: bool) -> None:
    """Evidence: the request validator of mistral-common, whose words the API passes on."""
    refused = [
        ("tool", "system"),
        ("assistant", "system"),
        ("user", "tool"),
        *([] if is_lenient else [("tool", "user")]),
    ]
    previous = ""
    waiting: dict[str, Node] = {}
    for message in messages:
        role, name = message["role"].text, message["tool_call_id"]
        if (previous, role) in refused:
            message["role"].flag("role", f"Unexpected role '{role}' after role '{previous}'")
        if role == "developer":
            message["role"].flag("role", "Input tag 'developer' does not match any of the expected tags", status=422)
        if role == "assistant" and not message["content"] and not message["tool_calls"]:
            message.flag("empty", "Assistant message must have either content or tool_calls, but not none.")
        for field in message.among("reasoning_content reasoning"):
            field.flag("shape", "Extra inputs are not permitted", got=field.key, status=422)
        if role != "tool":
            _flag_mistral_unanswered(waiting)
            waiting = {call["id"].text: call for call in message["tool_calls"]}
        elif waiting.pop(name.text, None) is None:
            name.flag("pairing", f"Unexpected tool call id {name} in tool results")
        previous = role
    _flag_mistral_unanswered(waiting)
    if previous == "assistant" and not messages[-1]["prefix"]:
        words = "Expected last role User or Tool (or Assistant with prefix True) for serving but got assistant"
        messages[-1]["role"].flag("role", words)


def _flag_mistral_unanswered(waiting: dict[str, Node]) -> None:
    if waiting:
        words = "Not the same number of function calls and responses"
        next(iter(waiting.values())).flag("pairing", words, got=listed(waiting))


def _groq(review: Review) -> None:
    """Evidence: Groq's pages on OpenAI compatibility, reasoning and structured outputs, and its refusals."""
    body, effort = review.body, review.body["reasoning_effort"]
    is_oss, is_compound = _is("gpt-oss", review), _is("compound", review)
    for field in body.among("logprobs top_logprobs logit_bias"):
        if field:
            field.flag("setting", f"`{field.key}` is not supported with this model", param=field.path)
    for field in body.among("top_k min_p thinking reasoning"):
        field.flag("setting", f"property '{field.key}' is unsupported")
    if body["n"].above(1):
        body["n"].flag("setting", "'n' : number must be at most 1")
    if len(body["stop"]) > 4:
        body["stop"].flag("setting", "'stop' : maximum number of items is 4")
    if is_oss and effort.given and effort.text not in ("low", "medium", "high"):
        effort.flag("setting", "`reasoning_effort` must be one of `low`, `medium`, or `high`")
    elif _is("qwen3-32b", review) and effort.given and effort.text not in ("none", "default"):
        effort.flag("setting", "`reasoning_effort` must be one of `none` or `default`")
    elif _is("llama|compound|kimi-k2-instruct", review) and not _is("distill", review) and effort.given:
        effort.flag("setting", "`reasoning_effort` is not supported with this model")
    for tool in body["tools"]:
        is_built_in = is_oss and tool.type in ("browser_search", "code_interpreter")
        if tool.type not in ("function", "mcp") and not is_built_in and _is("gpt-oss|compound|llama|qwen|kimi", review):
            tool["type"].flag("tool", f"{tool.path}.type must be one of [function, mcp]")
        elif is_compound and tool.type == "function":
            tool.flag("tool", "`tool calling` is not supported with this model", param="tool calling")
    _check_groq_format(review)
    for message in body["messages"]:
        for field in message.among("reasoning_content reasoning_details"):
            field.flag("shape", f"'{message.dotted}' : property '{field.key}' is unsupported")
        if (is_compound or _is(_TEXT_ONLY, review)) and any(part.type in _MEDIA for part in message["content"]):
            message["content"].flag(
                "media", f"{message.path}.content must be a string", param=f"{message.path}.content"
            )
    for part in _parts(review, "input_audio", "file", "video_url"):
        part["type"].flag(
            "media", f"'{part.dotted}.type' : value is not one of the allowed values ['text','image_url']"
        )
    _check_image_types(review, media.WEB_IMAGES, "invalid image: supported formats are jpeg, png, webp, gif")


def _check_groq_format(review: Review) -> None:
    body, output = review.body, review.body["response_format"]
    if output.type == "json_schema" and _is(r"compound|llama-?3|qwen3-32b", review):
        words = "This model does not support response format `json_schema`."
        output["type"].flag("setting", words, param="response_format")
    elif output.type == "json_schema" and not output["json_schema"]["schema"].given:
        output["json_schema"]["schema"].flag("schema", "json schema is required")
    elif output.type == "json_object" and not gpt.mentions_json(body["messages"]):
        words = "'messages' must contain the word 'json' in some form, to use 'response_format' of type 'json_object'."
        output["type"].flag("setting", words)
    if output.type in ("json_schema", "json_object") and any(tool.type == "function" for tool in body["tools"]):
        words = "json mode cannot be combined with tool/function calling"
        output["type"].flag("setting", words, param="response_format")


def _cerebras(review: Review) -> None:
    body, effort = review.body, review.body["reasoning_effort"]
    if _is("gpt-oss", review) and effort.given and effort.text not in ("low", "medium", "high"):
        words = f"Unsupported reasoning effort: {effort}. Supported values are 'low', 'medium', and 'high'."
        effort.flag("setting", words, param="reasoning_effort")
    for message in body["messages"]:
        for field in message.among("reasoning_content"):
            field.flag("shape", f"{field.dotted}: property '{field.key}' is unsupported", code="wrong_api_format")


def _xai(review: Review) -> None:
    """Evidence: xAI's reasoning guide."""
    body, effort = review.body, review.body["reasoning_effort"]
    if _is(r"^grok-(3-mini|4(-0709|-fast|-1-fast|\.[3567])?$|code)", review):
        for field in body.among("stop presence_penalty frequency_penalty"):
            if field:
                field.flag("setting", f"Model {review.model} does not support parameter {field.key}.")
    if _is(r"^grok-4\.[567]$", review) and effort.text == "none":
        effort.flag("setting", "This model does not support `reasoning_effort` value `none`.")
    words = "Downloaded response does not contain a valid JPG, PNG, WebP, or ICO image."
    _check_image_types(review, ("image/jpeg", "image/jpg", "image/png", "image/webp", "image/x-icon"), words)


def _baseten(review: Review) -> None:
    _check_schema_name(review)
    if _is(r"glm-5\.2", review) and review.body["top_logprobs"].above(1):
        words = "This model does not support logprobs > 1 due to advanced speculative decoding."
        review.body["top_logprobs"].flag("setting", words)


def _xiaomi(review: Review) -> None:
    _check_audio_types(review, ("audio/aac",), "invalid audio format, only mp3/flac/m4a/wav/ogg are supported")
    for url in (part["video_url"]["url"] for part in _parts(review, "video_url")):
        if url.text.startswith("data:video/webm"):
            url.flag("media", "invalid video format, only mp4/wmv/mov/avi are supported", got="video/webm")


def _alibaba(review: Review) -> None:
    if review.body["enable_thinking"] and _forces_a_call(review.body):
        words = "The tool_choice parameter does not support being set to required or object in thinking mode"
        review.body["tool_choice"].flag("tool", words)


def _local(review: Review) -> None:
    _check_arguments(review)
    if review.vendor == "llama-cpp":
        for url in (part["image_url"]["url"] for part in _parts(review, "image_url")):
            if (image := media.data_url(url.text)) and (not image.data or image.is_junk):
                url.flag("media", "Failed to load image or audio file")
        for part in _parts(review, "video_url", "audio_url", "file", "document_url"):
            part["type"].flag("media", "unsupported content[].type")
        for tool in review.body["tools"]:
            for reference in schemas.dangling(tool["function"]["parameters"]):
                reference.flag("schema", f"JSON schema conversion failed: Error resolving ref {reference}")
    if _is(r"gemma-?[23]|mi[sx]tral|ministral|devstral|magistral", review):
        _check_alternation(review.body["messages"])


def _check_alternation(messages: Node) -> None:
    """Evidence: the chat templates of Gemma 2 and 3 and of Mistral's models. Calls and their results do not count."""
    previous = "assistant"
    for message in messages:
        role = message["role"]
        if role.text in ("system", "developer") and message.key == 0:
            continue
        if role.text == "tool" or message["tool_calls"]:
            previous = "tool"
            continue
        if role.text == previous or role.text == "system":
            role.flag("role", "Conversation roles must alternate user/assistant/user/assistant/...")
        previous = role.text


_RULES: dict[str, Callable[[Review], None]] = {
    "alibaba": _alibaba,
    "baseten": _baseten,
    "cerebras": _cerebras,
    "deepseek": _deepseek,
    "doubleword": _check_schema_name,
    "groq": _groq,
    "mistral": _mistral,
    "moonshot": _moonshot,
    "xai": _xai,
    "xiaomi": _xiaomi,
    **dict.fromkeys(LOCAL, _local),
}
_MAX_TEMPERATURE = {"mistral": 1.5} | dict.fromkeys(
    ("baseten", "cerebras", "deepseek", "doubleword", "fireworks", "groq", "openrouter", "perplexity", "xai"), 2
)
_NO_VISION = {
    "baseten": "This model does not support multimodal (image/video/audio) inputs.",
    "cerebras": "Content type 'image_url' is not supported by selected model. Only 'text' content type can be used.",
    "fireworks": "This model does not support image inputs",
    "hf-router": "model features vision not support",
    "vllm": "The model is not a multimodal model",
}
