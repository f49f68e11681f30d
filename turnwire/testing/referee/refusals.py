"""How each API words an overflow, and how it wraps a refusal. The evidence is their recorded errors."""

from typing import Any

from turnwire.testing.referee.review import RequestFinding

_TOO_LONG = "This model's maximum context length is {window} tokens. However, "
_OVERFLOWS = {
    "anthropic": "prompt is too long: {tokens} tokens > {window} maximum",
    "openai-chat": _TOO_LONG + "your messages resulted in {tokens} tokens. Please reduce the length of the messages.",
    "openai-responses": "Your input exceeds the context window of this model. Please adjust your input and try again.",
    "gemini": "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window}).",
    "converse": "Input is too long for requested model.",
}
_CHAT_OVERFLOWS = {
    "deepseek": _TOO_LONG + "you requested {tokens} tokens ({tokens} in the messages, 0 in the completion). "
    "Please reduce the length of the messages or completion.",
    "llama-cpp": "request ({tokens} tokens) exceeds the available context size ({window} tokens), try increasing it",
    "mistral": "Prompt contains {tokens} tokens and 0 draft tokens, too large for model with {window} maximum context "
    "length",
    "openrouter": "This endpoint's maximum context length is {window} tokens. However, you requested about {tokens} "
    "tokens ({tokens} of text input). Please reduce the length of either one.",
    "xai": "This model's maximum prompt length is {window} but the request contains {tokens} tokens.",
}


def overflow(dialect: str, vendor: str, tokens: int, window: int) -> RequestFinding:
    """Give the finding for a request of more `tokens` than the `window`."""
    text = f"The request has {tokens} tokens, and the window is {window}."
    if dialect == "openai-chat" and vendor in _CHAT_OVERFLOWS:
        return RequestFinding("size", "", text, _CHAT_OVERFLOWS[vendor].format(tokens=tokens, window=window))
    param = {"openai-chat": "messages", "openai-responses": "input"}.get(dialect)
    message = _OVERFLOWS[dialect].format(tokens=tokens, window=window)
    return RequestFinding("size", "", text, message, param, "context_length_exceeded" if param else None)


def error_body(dialect: str, vendor: str, finding: RequestFinding) -> dict[str, Any]:
    """Give the body in which an API would send a finding."""
    message, status = finding.message, finding.status
    if dialect == "anthropic":
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    if dialect == "gemini":
        return {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}
    if dialect == "converse":
        return {"message": message}
    error = {"message": message, "type": "invalid_request_error", "param": finding.param, "code": finding.code}
    match vendor:
        case "mistral" if status == 422:
            place = [
                int(key) if key.isdecimal() else key
                for key in finding.path.replace("]", "").replace("[", ".").split(".")
            ]
            kind = "extra_forbidden" if message.startswith("Extra") else "enum"
            return {"detail": [{"type": kind, "loc": ["body", *place], "msg": message}]}
        case "mistral":
            return {"object": "error", **error}
        case "llama-cpp":
            kind = "exceed_context_size_error" if finding.kind == "size" else "invalid_request_error"
            return {"error": {"code": status, "message": message, "type": kind}}
        case "openrouter":
            return {"error": {"message": message, "code": status}}
        case "deepseek":
            return {"error": error | {"param": None, "code": "invalid_request_error"}}
    return {"error": error}
