"""Replaces text in a recorded reply, also where the model streamed that text in several deltas."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from turnwire.adapters.parsing import eventstream
from turnwire.blocks.jsontext import dumps

_DELTA = re.compile(
    rb'"(text|delta|partial_json|content|arguments|input|thinking|reasoning|reasoning_content)": ?"((?>[^"\\]|\\.)*+)"'
)
Span = tuple[int, int]


def rewritten(body: bytes, replacements: Mapping[str, str]) -> bytes:
    """The body with each key of `replacements` changed to its value. Both are escaped as in a JSON string."""
    spelled = {_escaped(old): _escaped(new) for old, new in replacements.items() if old != new}
    if not spelled:
        return body
    if not eventstream.is_event_stream(body):
        return _rewritten(body, spelled)
    places = [(span, eventstream.payload_span(body, *span)) for span in eventstream.spans(body)]
    payloads = [body[start:end] for _, (start, end) in places]
    edited = _rewritten(b"\0".join(payloads), spelled).split(b"\0")
    if len(edited) != len(payloads):  # A damaged frame, whose bytes are no JSON.
        return body
    return b"".join(
        body[start:end] if new == old else eventstream.framed(body[start + eventstream.PRELUDE : payload], new)
        for ((start, end), (payload, _)), old, new in zip(places, payloads, edited, strict=True)
    )


def streamed_texts(body: bytes) -> Iterator[str]:
    """What the deltas of each kind say when they are joined, still escaped."""
    return (_joined(body, spans).decode(errors="replace") for spans in _deltas(body))


def _rewritten(body: bytes, spelled: dict[bytes, bytes]) -> bytes:
    pattern = re.compile(b"|".join(map(_pattern, sorted(spelled, key=len, reverse=True))))
    edits = []
    for spans in _deltas(body):
        starts = [0, *accumulate(end - start for start, end in spans)]
        for match in pattern.finditer(_joined(body, spans)):
            # The first delta gets the whole new text, and the others lose their part of the old.
            new = spelled[match[0]]
            for index in range(bisect_right(starts, match.start()) - 1, bisect_right(starts, match.end() - 1)):
                start, end = spans[index]
                shift = start - starts[index]
                edits.append((max(start, match.start() + shift), min(end, match.end() + shift), new))
                new = b""
    edits += [(*match.span(), spelled[match[0]]) for match in pattern.finditer(body)]
    pieces, done = [], 0
    for start, end, new in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if start >= done:
            pieces += [body[done:start], new]
            done = end
    return b"".join([*pieces, body[done:]])


def _pattern(old: bytes) -> bytes:
    """A folder such as /app is not the start of /apple, nor the end of /srv/app."""
    if old.startswith(b"/"):
        return rb"(?:(?<![\w.])|(?<=\\[nt]))" + re.escape(old) + rb"(?![A-Za-z0-9])"
    return re.escape(old)


def _deltas(body: bytes) -> Iterable[list[Span]]:
    by_field = defaultdict(list)
    for match in _DELTA.finditer(body):
        by_field[match[1]].append(match.span(2))
    return by_field.values()


def _joined(body: bytes, spans: list[Span]) -> bytes:
    return b"".join(body[start:end] for start, end in spans)


def _escaped(text: str) -> bytes:
    return dumps(text)[1:-1].encode(errors="backslashreplace")
