"""Finds HTTP headers in a file that was taken for a stream, such as an archive or a log of a kind that is not known.

A report can show every byte of a stream, so such a file is refused.
"""

import re
from collections.abc import Sequence
from typing import Any

from turnwire.blocks.jsontext import input_of
from turnwire.inspector.capture import Capture

_WORDS = (b"header", b"authorization", b"api-key", b"cookie", b"user-agent", b"content-type", b"anthropic-version")
_NAMES = b"(?:%b)s?" % b"|".join(_WORDS)
_KEY = re.compile(rb"%b\Z" % _NAMES, re.IGNORECASE)
_IN_TEXT = re.compile(rb"""%b(?:\\?["'])?\s*[:=,>\t]|\bbearer +[\w.~+/-]{8}""" % _NAMES, re.IGNORECASE)
_DATA = re.compile(rb"(?:\A|[\r\n]+)data: ?")
# Under these keys lies what a model, a tool or a schema said, which may be about HTTP.
_CONTENT = frozenset({
    "args", "arguments", "content", "data", "error", "input", "native", "output", "partialArgs", "permission_denials",
    "rawInput", "rawOutput", "result", "schema", "structured_output", "tool_input", "tool_use_result", "tools",
    "parameters", "updatedInput", "waiting", "additionalDetails",
})  # fmt: skip


def first_with_headers(frames: Sequence[re.Match[bytes]], capture: Capture) -> int | None:
    """The number of the first frame that holds headers outside the conversation's own content."""
    lowered = capture.body.lower()
    if not any(word in lowered for word in (*_WORDS, b"bearer ")):
        return None
    for number, frame in enumerate(frames):
        if _IN_TEXT.search(frame[0]) and _has_headers(frame[1], capture, is_last=frame is frames[-1]):
            return number
    return None


def _has_headers(frame: bytes, capture: Capture, *, is_last: bool) -> bool:
    is_sse = frame.startswith(b"data:")
    text = _DATA.sub(b"", frame) if is_sse else frame.strip().strip(b",")
    value = input_of(text.decode(errors="replace").removeprefix("[").removesuffix("]"), "cut")
    if value is not None:
        return _has_header_keys(value)
    was_cut = is_last and re.match(rb'\{"(type|jsonrpc|method|id)":', text)
    return not (is_sse or was_cut or capture.status)  # With a status, it is known to be a response's body.


def _has_header_keys(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_header_keys, value))
    return isinstance(value, dict) and any(
        bool(item) if _KEY.search(key.encode()) else key not in _CONTENT and _has_header_keys(item)
        for key, item in value.items()
    )
