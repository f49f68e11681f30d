"""Finds what our parsers read without trouble, but the official SDKs do not."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator

from turnwire.adapters.parsing.framing import KEEP_ALIVES
from turnwire.blocks.jsontext import input_of
from turnwire.blocks.tracker import Finding
from turnwire.inspector.trace import Trace

_SSE_DIALECTS = ("anthropic", "openai-chat", "openai-responses", "gemini")
_KEEP_ALIVE = b"|".join(re.escape(name.encode()) for name in KEEP_ALIVES)
# One pass, from one line's end to the next. Each group is a kind of finding.
_LINE_FAULT = re.compile(
    rb"\n(?:(?:(?<=[}\]]\n)|(?<=[}\]]\r\n))(?P<unparted>(?:(?:event|id):.*\n){0,2}data: ?[{\[])"
    rb"|\r?\n(?P<not_json>data: ?(?:%b)? *\r?\n\r?\n)|(?P<indented>[ \t]+data:))" % _KEEP_ALIVE
)
_LINE_FINDINGS = {
    "unparted": Finding(
        "blank-line-missing",
        "No blank line ends the frame before this one. The official SDKs wait for one, and read neither frame.",
    ),
    "not_json": Finding("data-not-json", "This keep-alive is a data: line, which the official SDKs fail to parse."),
    "indented": Finding("frame-hidden", "Spaces come before data:, so the official SDKs skip this frame."),
}
_FIRST_FRAMES = 3


def sdk_faults(trace: Trace) -> Iterator[tuple[int, Finding]]:
    """Each with its frame. A fault of the framing tends to be in every frame, so only its first is given."""
    capture = trace.capture
    if trace.dialect not in _SSE_DIALECTS or capture.failure:
        return
    if not capture.is_reframed:
        yield from _line_faults(trace)
    # An editor may add a byte order mark, and a logger may keep only the JSON. A status shows that a server did it.
    if capture.status and not capture.is_reframed:
        if capture.body.startswith(BOM_UTF8 + b"data:"):
            yield 0, Finding("frame-hidden", "A byte order mark comes first, so the Python SDKs skip this frame.")
        if len(trace.frames) > 1 and all(re.fullmatch(rb"\{.*\}\s*", frame[1]) for frame in trace.frames[:2]):
            yield 0, Finding("not-sse", "The frames are bare JSON lines, so a reader of server-sent events gets none.")
    if trace.dialect == "openai-chat":
        yield from _chunk_faults(trace)


def _line_faults(trace: Trace) -> Iterator[tuple[int, Finding]]:
    unseen = dict(_LINE_FINDINGS)
    if trace.dialect == "anthropic":  # Its SDKs parse only the events that they know by name.
        del unseen["not_json"]
    if not trace.capture.status:  # It may have been indented when it was pasted.
        del unseen["indented"]
    for fault in _LINE_FAULT.finditer(trace.capture.body):
        if finding := unseen.pop(group := fault.lastgroup or "", None):
            yield trace.frame_at(fault.end(group) - 1), finding


def _chunk_faults(trace: Trace) -> Iterator[tuple[int, Finding]]:
    """Iterating over such chunks works, so these are remarks: it is the helpers that add them up which fail."""
    for number, frame in enumerate(trace.frames[:_FIRST_FRAMES]):
        match input_of(frame[1].removeprefix(b"data:").decode(errors="replace"), "cut"):
            case {"choices": [{"delta": dict(delta)}, *_]} as chunk if frame[1].startswith(b"data:"):
                if chunk.get("object") != "chat.completion.chunk":
                    text = (
                        "The object is not chat.completion.chunk, so stream() in OpenAI's Python SDK skips the chunk."
                    )
                    yield number, Finding("sdk-helper", text)
                    return
                if isinstance(delta.get("content"), list):
                    text = "The content is a list of parts, which stream() in OpenAI's SDKs cannot add up as text."
                    yield number, Finding("sdk-helper", text)
                    return
