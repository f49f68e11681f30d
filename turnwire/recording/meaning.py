"""What a request means: its JSON without what varies by itself, in a form that is equal for equal requests."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import encodable, input_of
from turnwire.recording.masking import MASK

Ignored = str | re.Pattern[str]
JSON_TEXT = "(json)"
"""In a meaning, the field that holds what a string of JSON said."""

_IDS = {
    *("id", "call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolUseID", "toolCallId", "item_id", "uuid"),
    *("request_id", "session_id", "sessionId", "threadId", "turnId", "user_id", "prompt_cache_key", "timestamp"),
    *("safety_identifier", "progressToken"),
}
_DATA = {
    *("input", "args", "arguments", "updatedInput", "response", "json", "structuredContent", "prompt"),
    *("parameters", "input_schema", "inputSchema", "schema", "properties"),
    *("parametersJsonSchema", "responseJsonSchema", "container", "conversation", "audio"),
}
"""Objects under these names are the user's own or name what the API stores, so an `id` or a null in them counts."""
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
_UUID_TAIL = re.compile(rb"-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}")
"""A pattern that starts with a fixed character is found many times faster."""
_MARKED_UUID = re.compile(r"<uuid ([\w-]{32,36})>")
_LONE_MASK = re.compile(rf"(?<!\*){re.escape(MASK)}(?!\*)")
"""A longer row of asterisks is the prompt's own."""
_encode = msgspec.json.Encoder(order="sorted").encode


class RequestMeaning(NamedTuple):
    key: str
    """Canonical JSON."""
    varying: tuple[str, ...]
    """The ids, paths and ports that it held, in the key's order."""
    uuids: tuple[str, ...] = ()
    """Those of them that are UUIDs in text or data, and not the wire's own ids."""

    def covers(self, live: "RequestMeaning") -> bool:
        """Whether this recorded meaning is the live one. A mask stands for any word, since keys differ by machine."""
        if self.key == live.key or MASK not in self.key:
            return self.key == live.key
        return bool(re.fullmatch(r'[^\s"\\]+'.join(map(re.escape, _LONE_MASK.split(self.key))), live.key))

    def changes_to(self, live: "RequestMeaning") -> dict[str, str]:
        """What each id, path and port has become. A short one, such as 1, cannot be told from other text."""
        pairs = zip(self.varying, live.varying, strict=True) if len(self.varying) == len(live.varying) else ()
        return {old: new for old, new in pairs if old != new and (len(old) >= 8 or old.startswith("/"))}


def local_folders() -> dict[str, str]:
    """The folders that are elsewhere on another machine, each with its role."""
    folders = {os.path.expanduser("~"): "home", os.getcwd(): "cwd", tempfile.gettempdir(): "tmp"}
    return {folder: role for folder, role in folders.items() if len(folder) > 3}


def issued_uuids(exchanges: Iterable[tuple[bytes, bytes]]) -> set[str]:
    """The UUIDs that a reply held before any request did, such as a session's. A client cannot make these up."""

    def uuids(data: bytes) -> set[str]:
        return {data[match.start() - 8 : match.end()].decode("latin-1") for match in _UUID_TAIL.finditer(data)}

    sent: set[str] = set()
    issued: set[str] = set()
    for request, reply in exchanges:
        sent |= uuids(request)
        issued |= uuids(reply) - sent
    return issued


class Interpreter:
    """Gives requests their meanings.

    Args:
        ignore: Names of fields to leave out, and patterns of text to leave out.
        folders: The `local_folders` of this machine, and of those on which the recordings were made.
        issued: The recordings' `issued_uuids`.
    """

    def __init__(self, ignore: Iterable[Ignored], folders: dict[str, str], issued: Set[str]) -> None:
        self._issued = issued
        ignore = list(ignore)
        self.fields = {each for each in ignore if isinstance(each, str)}
        self._patterns = [each for each in ignore if not isinstance(each, str)]
        self._homes = tuple(folder for folder, role in folders.items() if role == "home")
        roots = [
            re.escape(folder) + (_MADE_UP if folders[folder] == "tmp" else r"(?![\w-])")
            for folder in sorted(folders, key=len, reverse=True)
        ]
        path = rf"(?:(?<![\w.~])|(?<=\\[nt]))(?:{'|'.join([*roots, _TEMPORARY + _MADE_UP])}){_NESTED}"
        self._varying = re.compile(rf"(?P<dir>{path})|(?P<uuid>{_UUID})|(?P<id>{_WIRE_ID})|(?P<port>{_PORT})")
        self._text = lru_cache(4096)(self._read_text)  # Each request repeats the history and the tools.

    def meaning(self, value: Any) -> RequestMeaning:
        varying: list[str] = []
        key = _encode(self._plain(value, varying, {}, is_data=False)).decode()
        parts = _MARKED_UUID.split(key) if varying else [key]
        if uuids := tuple(parts[1::2]):
            parts[1::2] = self._placeholders(uuids)
        return RequestMeaning("".join(parts), tuple(varying), uuids)

    def _placeholders(self, uuids: tuple[str, ...]) -> list[str]:
        """A UUID may be new in each run, but the places that name the same one must still do so."""
        repeated = (uuid for uuid, count in Counter(uuids).items() if count > 1)
        numbers = {uuid: f" {number}" for number, uuid in enumerate(repeated, 1)}
        return [f"<uuid{numbers.get(uuid, '')}{' from a reply' if uuid in self._issued else ''}>" for uuid in uuids]

    def _plain(self, value: Any, varying: list[str], ids: dict[str, int], *, is_data: bool) -> Any:
        if isinstance(value, str):
            plain, found = self._text(value)
            varying += found
            return plain
        if isinstance(value, list):
            items = value if is_data or len(value) < 2 else _results_in_order(value, ids)
            return [self._plain(item, varying, ids, is_data=is_data) for item in items]
        if not isinstance(value, dict):
            return int(value) if isinstance(value, float) and value.is_integer() else value
        fields: Json = {}
        is_data = is_data or value.get("type") == "item_reference"  # Its id is all that it says.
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
            if match.lastgroup == "uuid":
                return f"<uuid {match[0]}>"
            return "<home>" if match[0] in self._homes else f"<{match.lastgroup}>"

        for pattern in self._patterns:
            text = pattern.sub("<ignored>", text)
        if text.startswith(("{", "[")) and (value := input_of(text, "complete")) is not None:
            # Marked, since an API that wants JSON as text refuses the object itself.
            return {JSON_TEXT: self._plain(value, found, {}, is_data=True)}, found
        return self._varying.sub(placeholder, encodable(text)), found


def _pairs(name: str) -> bool:
    return name == "id" or "call" in name.lower() or "tool" in name


def _lone_text(content: Any) -> Any:
    """Every API takes one part of text as a plain string too."""
    match content:
        case [{"type": "text" | "input_text", "text": str(text), **rest}] if not rest:
            return text
    return content


def _results_in_order(items: list[Any], ids: dict[str, int]) -> Iterator[Any]:
    """Tools that run side by side may finish in any order. `ids` gains the calls of the items given so far."""
    for are_results, run in groupby(items, lambda item: bool(_call_of(item))):
        found = list(run)
        # The calls may be in a stored response, whose ids a replay repeats.
        yield from sorted(found, key=lambda item: (ids.get(call := _call_of(item), 0), call)) if are_results else found


def _call_of(item: Any) -> str:
    if not isinstance(item, dict):
        return ""
    names = ("call_id",) if item.get("type") == "function_call_output" else _RESULT_OF
    for name in names:
        if name in item:
            return str(item[name])
    return ""
