"""The referee's way in: which API's rules a request is held to."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from turnwire.testing.referee import anthropic, converse, gemini, openai_chat, openai_responses
from turnwire.testing.referee.review import Node, RequestFinding, Review, TooManyFindings, shown

_APIS: dict[str, tuple[str, Callable[[Review], None]]] = {
    "anthropic": ("anthropic", anthropic.check),
    "openai-chat": ("openai", openai_chat.check),
    "openai-responses": ("openai", openai_responses.check),
    "gemini": ("google", gemini.check),
    "converse": ("bedrock", converse.check),
}
"""Each dialect's maker, and its rules."""
DIALECTS = tuple(_APIS)
_ALIASES = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "gemini": "google",
    "llama.cpp": "llama-cpp",
    "llamacpp": "llama-cpp",
    "moonshotai": "moonshot",
    "huggingface": "hf-router",
    "copilot": "github-copilot",
}
_OPEN_MODELS = r"/|qwen|llama|deepseek|stral|gemma|glm|kimi|minimax|grok|gpt-oss|gemini|sonar|mimo|xtral|phi-?\d|\.gguf"
_NOT_SERVED = {
    "openai": f"{_OPEN_MODELS}|claude",
    "azure": f"{_OPEN_MODELS}|claude",
    "anthropic": f"{_OPEN_MODELS}|gpt",
}
"""A model of these names is not the maker's, so some other server is answering in its dialect."""


def check_request(
    dialect: str,
    body: Any,
    vendor: str | None = None,
    *,
    model: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> list[RequestFinding]:
    """Find why an API would refuse a request. The list is empty if it would accept it, and holds at most 100.

    A vendor, model or field that the referee does not know gets the benefit of the doubt.

    Args:
        dialect: `anthropic`, `openai-chat`, `openai-responses`, `gemini` or `converse`. Another raises ValueError.
        body: The request's JSON, parsed. No value makes this raise.
        vendor: Who serves it, such as `groq` or `vertex`. By default, the dialect's maker.
        model: The model, for a wire that keeps it in the URL. By default, the body's.
        headers: The request's headers. Without them, any beta flag is taken to be set.
    """
    if dialect not in _APIS:
        raise ValueError(f"The referee knows the dialects {', '.join(_APIS)}; not {dialect!r}.")
    findings: list[RequestFinding] = []
    root = Node(body, findings)
    name = shown(model or root["model"].text)
    name = name.rpartition("models/")[2] if dialect == "gemini" else name
    lowered = None if headers is None else {key.lower(): value for key, value in headers.items()}
    with suppress(TooManyFindings):
        if root.is_object:
            _APIS[dialect][1](Review(root, vendor_of(dialect, vendor, name), name, lowered))
        else:
            root.flag("shape", f"The request body must be a JSON object, not {root}.")
    return findings


def vendor_of(dialect: str, vendor: str | None, model: str) -> str:
    """Give the referee's name for whoever serves a model, which is empty where that cannot be told."""
    name = _ALIASES.get(vendor.lower(), vendor.lower()) if vendor else _APIS[dialect][0]
    is_foreign = name in _NOT_SERVED and re.search(_NOT_SERVED[name], model, re.IGNORECASE)
    return "" if is_foreign and (name, dialect) != ("azure", "anthropic") else name
