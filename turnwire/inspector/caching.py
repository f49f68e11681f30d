"""Says where a request stops repeating an earlier one. An API's prompt cache serves only what comes before that."""

import json
from collections import deque
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from turnwire.inspector.diff import diff
from turnwire.inspector.requests import RequestFile, RequestNote

# What each API puts before the messages, in its order.
_FIXED = ("tools", "functions", "toolConfig", "response_format", "system", "systemInstruction", "instructions")
_BEFORE_MESSAGES = {"anthropic": ("tool_choice", "thinking")}  # A change keeps the cache of the tools and the system.
_MESSAGES = ("messages", "contents", "input")
_MARKS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")
_BILLING = "x-anthropic-billing-header:"  # Claude Code's first system block changes each time, and is not cached.
_REMEMBERED = 16
_EXCERPT = 80
_ABSENT: Any = object()


class _Prompt(NamedTuple):
    request: RequestFile
    fixed: dict[str, Any]
    key: str
    messages: list[Any]


class CacheWatch:
    """Takes an archive's requests in order. They may be of several conversations, or of none."""

    def __init__(self) -> None:
        self._earlier: deque[_Prompt] = deque(maxlen=_REMEMBERED)

    def notes(self, request: RequestFile) -> list[RequestNote]:
        prompt = _prompt_of(request)
        alike = [each for each in self._earlier if each.request.dialect == request.dialect]
        continued = [each for each in alike if _continues(each, prompt)]
        self._earlier.appendleft(prompt)
        earlier = next(iter(continued or [each for each in alike[:1] if _may_follow(each, prompt)]), None)
        note = _first_break(earlier, prompt) if earlier else None
        return [note] if note else []


def cache_break(earlier: RequestFile, later: RequestFile) -> RequestNote | None:
    """Find the first thing that the later request changes, or give None if it only adds to the earlier."""
    return _first_break(_prompt_of(earlier), _prompt_of(later))


def _continues(earlier: _Prompt, later: _Prompt) -> bool:
    start = next((at for at, each in enumerate(earlier.messages) if not _is_system(each)), None)
    if start is None or len(later.messages) <= len(earlier.messages):
        return False
    return bool(earlier.messages[start] == later.messages[start])


def _may_follow(earlier: _Prompt, later: _Prompt) -> bool:
    """With another start, it still may: if it is longer, if it shares a message, or if both ask for a cache."""
    if earlier.request.model_name != later.request.model_name:
        return False
    if len(later.messages) > len(earlier.messages) or any(each in earlier.messages for each in later.messages[:2]):
        return True
    bodies = (json.dumps(each.request.body) for each in (earlier, later))
    return all(any(f'"{mark}"' in body for mark in _MARKS) for body in bodies)


def _first_break(earlier: _Prompt, later: _Prompt) -> RequestNote | None:
    request = later.request
    changes = (_changes(name, earlier.fixed[name], new) for name, new in later.fixed.items() if name in earlier.fixed)
    change = next((found for each in changes for found in each), None)
    # With these, the API holds the earlier messages, and a request has only the new ones.
    if not (change or request.body.get("previous_response_id") or request.body.get("conversation")):
        same = (old == new for old, new in zip(earlier.messages, later.messages, strict=False))
        kept = next((at for at, is_same in enumerate(same) if not is_same), len(later.messages))
        is_other_question = kept == len(earlier.messages) - 1 == len(later.messages) - 1
        if kept < min(len(earlier.messages), len(later.messages)) and not is_other_question:
            change = next(_changes(f"{later.key}[{kept}]", earlier.messages[kept], later.messages[kept]), None)
    if not change:
        return None
    path, old, new = change
    was = earlier.request.source.rpartition(", ")[2]
    text = f"The cached prefix of {was} breaks at {path}: {_in_words(old, new, request)}."
    return request.note("cache-broken", path, f"{text} No message after that can be read from the cache.")


def _prompt_of(request: RequestFile) -> _Prompt:
    body = _plain(request.body)
    names = (*_FIXED, *_BEFORE_MESSAGES.get(request.dialect, ()))
    fixed = {"model": request.model_name} | {name: body.get(name) or _ABSENT for name in names}
    key = next((key for key in _MESSAGES if key in body), "messages")
    messages = body.get(key) or []
    listed = messages if isinstance(messages, list) else [{"role": "user", "content": messages}]
    return _Prompt(request, fixed, key, listed)


def _plain(value: Any) -> Any:
    """The value without the marks, which move from request to request, and with one spelling for plain text."""
    if isinstance(value, list):
        items = [_plain(item) for item in value if not (isinstance(item, dict) and "cachePoint" in item)]
        match items:
            case [{"type": "text" | "input_text", "text": str(text), **rest}] if not rest:
                return text
        return items
    if isinstance(value, dict):
        said = ((key, item) for key, item in value.items() if item is not None and (key, item) != ("type", "message"))
        return {key: _plain(item) for key, item in said if key not in _MARKS}
    return _BILLING if isinstance(value, str) and value.startswith(_BILLING) else value


def _changes(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(f"{path}.{key}", old.get(key, _ABSENT), new.get(key, _ABSENT))
        if path.endswith(".properties") and list(old) != list(new):  # A schema is put to the model as text.
            yield path, list(old), list(new)
    elif isinstance(old, list) and isinstance(new, list):
        for at, pair in enumerate(zip_longest(old, new, fillvalue=_ABSENT)):
            yield from _changes(f"{path}[{at}]", *pair)
    elif old != new:
        yield path, old, new


def _in_words(old: Any, new: Any, request: RequestFile) -> str:
    before, after = (
        ""
        if each is _ABSENT
        else request.harmless(each if isinstance(each, str) else json.dumps(each, ensure_ascii=False))
        for each in (old, new)
    )
    if old is _ABSENT or new is _ABSENT:
        return f"{_quoted(before or after)} was {'added' if old is _ABSENT else 'removed'}"
    change = diff(before, after)
    return " became ".join(_quoted(change.before + part + change.after) for part in (change.removed, change.added))


def _quoted(text: str) -> str:
    return f'"{text[:_EXCERPT]}{"…" * (len(text) > _EXCERPT)}"'


def _is_system(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") in ("system", "developer")
