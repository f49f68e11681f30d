"""Answers what a client looks up beside its replies: a request's tokens, and the models that there are."""

import re
from collections.abc import Iterable, Mapping

from turnwire.blocks.events import Json
from turnwire.testing.wires import api_wire
from turnwire.testing.wires.framing import CREATED, TIMESTAMP

_COUNT_BY_ENDING = {
    "/messages/count_tokens": "input_tokens",
    "/count-tokens:rawPredict": "input_tokens",
    "/responses/input_tokens": "input_tokens",
    ":countTokens": "totalTokens",
    "/count-tokens": "inputTokens",
}
"""The routes that count a request's tokens, with the key of the answer."""
_COUNTING = tuple(_COUNT_BY_ENDING)
_MODELS = re.compile(r"/models(?:/(.+?))?/?$")


def is_count(path: str) -> bool:
    return path.endswith(_COUNTING)


def is_lookup(method: str, path: str) -> bool:
    return is_count(path) or (method == "GET" and bool(_MODELS.search(path)))


def count_answer(path: str, tokens: int) -> Json:
    return {next(key for ending, key in _COUNT_BY_ENDING.items() if path.endswith(ending)): tokens}


def models_answer(path: str, headers: Mapping[str, str], named: Iterable[str]) -> Json:
    """The `named` models and the dialect's usual one, or the one model in the path. Only headers tell the API."""
    is_gemini = "x-goog-api-key" in headers or "/v1beta/" in path
    dialect = "anthropic" if "anthropic-version" in headers else "gemini" if is_gemini else "openai-chat"
    if (match := _MODELS.search(path)) and match[1]:
        return _model(dialect, match[1])
    names = list(dict.fromkeys([*named, api_wire(dialect).MODEL]))
    models = [_model(dialect, name) for name in names]
    if dialect == "anthropic":
        return {"data": models, "has_more": False, "first_id": names[0], "last_id": names[-1]}
    return {"models": models} if dialect == "gemini" else {"object": "list", "data": models}


def _model(dialect: str, name: str) -> Json:
    if dialect == "anthropic":
        return {"type": "model", "id": name, "display_name": name, "created_at": TIMESTAMP}
    if dialect == "gemini":
        methods = ["generateContent", "countTokens"]
        return {"name": f"models/{name}", "displayName": name, "supportedGenerationMethods": methods}
    return {"id": name, "object": "model", "created": CREATED, "owned_by": "system"}
