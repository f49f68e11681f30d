"""What a request means: its JSON without what varies by itself, in a form that is equal for equal requests."""

import os
import re
import tempfile
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import encodable, input_of
from turnwire.recording.masking import MASK

Ignored = str | re.Pattern[str]

_IDS = {
    *("id", "call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolUseID", "toolCallId", "item_id", "uuid"),
    *("request_id", "session_id", "sessionId", "threadId", "turnId", "user_id", "prompt_cache_key", "timestamp"),
    *("safety_identifier", "progressToken"),
}
_DATA = {
    *("input", "args", "arguments", "updatedInput", "response", "json", "structuredContent", "prompt"),
    *("parameters", "input_schema", "inputSchema", "schema", "properties"),
}
"""Objects under these names are the user's own, so that an `id` or a null in them means something."""
_CONTENTS = ("content", "system")
_RESULT_OF = ("tool_use_id", "tool_call_id")

_TEMPORARY = r"(?:/private)?(?:/var/folders/[^/\s]+/[^/\s]+/T|/var/tmp|/tmp)"
# pytest's folder for a test; any other folder; and a file that is named as `tempfile` and `mktemp` name theirs.
_MADE_UP = (
    r"[/\\](?:pytest-of-[^/\\\s]+[/\\]pytest-\w+(?:[/\\]popen-gw\d+)?(?:[/\\][\w-]+)?|[\w.-]+(?=[/\\])"
    r"|tmp\.?\w{6,}|[\w.-]*[-_]\w{8}(?=\.\w)|[\w-]{8,}+(?!\.\w))"
)
_NESTED = rf"(?:/tmp\w{{8}}\b|/tmp{_MADE_UP})*"
"""A program may be given a temporary folder of its own, inside another."""
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|\b[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}\b"
_WIRE_ID = r"\b(?:(?:srv)?toolu|tooluse|call|msg|req|chatcmpl|fc|rs)[_-](?=[A-Za-z]*\d)[A-Za-z0-9]{12,}"
_PORT = r"(?:127\.0\.0\.1|localhost|\[::1\]|0\.0\.0\.0):\d+"
_encode = msgspec.json.Encoder(order="sorted").encode


class RequestMeaning(NamedTuple):
    key: str
    """Canonical JSON."""
    varying: tuple[str, ...]
    """The ids, paths and ports that it held, in the key's order."""

    def covers(self, live: "RequestMeaning") -> bool:
        """Whether this recorded meaning is the live one. A mask stands for any word, since keys differ by machine."""
        if self.key == live.key or MASK not in self.key:
            return self.key == live.key
        return bool(re.fullmatch(r'[^\s"\\]+'.join(map(re.escape, self.key.split(MASK))), live.key))

    def changes_to(self, live: "RequestMeaning") -> dict[str, str]:
        """What each id, path and port has become. A short one, such as 1, cannot be told from other text."""
        pairs = zip(self.varying, live.varying, strict=True) if len(self.varying) == len(live.varying) else ()
        return {old: new for old, new in pairs if old != new and (len(old) >= 8 or old.startswith("/"))}


def local_folders() -> dict[str, str]:
    """The folders that are elsewhere on another machine, each with its role."""
    folders = {os.path.expanduser("~"): "home", os.getcwd(): "cwd", tempfile.gettempdir(): "tmp"}
    return {folder: role for folder, role in folders.items() if len(folder) > 3}


class Interpreter:
    """Gives requests their meanings.

    Args:
        ignore: Names of fields to leave out, and patterns of text to leave out.
        folders: The `local_folders` of this machine, and of those on which the recordings were made.
    """

    def __init__(self, ignore: Iterable[Ignored], folders: dict[str, str]) -> None:
        ignore = list(ignore)
        self.fields = {each for each in ignore if isinstance(each, str)}
        self._patterns = [each for each in ignore if not isinstance(each, str)]
        self._homes = tuple(folder for folder, role in folders.items() if role == "home")
        roots = [
            re.escape(folder) + (_MADE_UP if folders[folder] == "tmp" else r"(?![\w-])")
            for folder in sorted(folders, key=len, reverse=True)
        ]
        path = rf"(?:(?<![\w.~])|(?<=\\[nt]))(?:{'|'.join([*roots, _TEMPORARY + _MADE_UP])}){_NESTED}"
        self._varying = re.compile(rf"(?P<dir>{path})|(?P<id>{_UUID}|{_WIRE_ID})|(?P<port>{_PORT})")
        self._text = lru_cache(4096)(self._read_text)  # Each request repeats the history and the tools.

    def meaning(self, value: Any) -> RequestMeaning:
        varying: list[str] = []
        plain = self._plain(value, varying, {}, is_data=False)
        return RequestMeaning(_encode(plain).decode(), tuple(varying))

    def _plain(self, value: Any, varying: list[str], ids: dict[str, int], *, is_data: bool) -> Any:
        if isinstance(value, str):
            plain, found = self._text(value)
            varying += found
            return plain
        if isinstance(value, list):
            items = [self._plain(item, varying, ids, is_data=is_data) for item in value]
            return items if is_data else _results_in_order(items)
        if not isinstance(value, dict):
            return int(value) if isinstance(value, float) and value.is_integer() else value
        fields: Json = {}
        for name in sorted(value):
            item = value[name]
            if name in self.fields or (item is None and not is_data):
                continue
            if not is_data and name in _IDS and isinstance(item, str | int):
                # Numbered, so that a result that moved to another call is still a change.
                varying.append(str(item))
                fields[name] = f"<id {ids.setdefault(str(item), len(ids) + 1)}>" if _pairs(name) else "<id>"
                continue
            if not is_data and name in _CONTENTS:
                item = _lone_text(item)
            inner_is_data = is_data or (name in _DATA and isinstance(item, dict))
            fields[encodable(name)] = self._plain(item, varying, ids, is_data=inner_is_data)
        return fields

    def _read_text(self, text: str) -> tuple[Any, list[str]]:
        found: list[str] = []

        def placeholder(match: re.Match[str]) -> str:
            found.append(match[0])
            return "<home>" if match[0] in self._homes else f"<{match.lastgroup}>"

        for pattern in self._patterns:
            text = pattern.sub("<ignored>", text)
        if text.startswith(("{", "[")) and (value := input_of(text, "complete")) is not None:
            return self._plain(value, found, {}, is_data=True), found
        return self._varying.sub(placeholder, encodable(text)), found


def _pairs(name: str) -> bool:
    return name == "id" or "call" in name.lower() or "tool" in name


def _lone_text(content: Any) -> Any:
    """Every API takes one part of text as a plain string too."""
    match content:
        case [{"type": "text" | "input_text", "text": str(text), **rest}] if not rest:
            return text
    return content


def _results_in_order(items: list[Any]) -> list[Any]:
    """Tools that run side by side may finish in any order."""
    ordered: list[Any] = []
    for _, run in groupby(items, lambda item: bool(_call_of(item))):
        ordered += sorted(run, key=_call_of)
    return ordered


def _call_of(item: Any) -> str:
    if not isinstance(item, dict):
        return ""
    names = ("call_id",) if item.get("type") == "function_call_output" else _RESULT_OF
    return next((str(item[name]) for name in names if name in item), "")
