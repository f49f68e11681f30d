"""Where two texts part. It takes about linear time, where difflib's is quadratic on a long argument."""

import json
import re
from bisect import bisect_left
from collections import deque

from msgspec import Struct
from msgspec.structs import replace

from turnwire.blocks.jsontext import parse

_CONTEXT = 24
_WORD = re.compile(rf"\w{{0,{_CONTEXT}}}")
_ANCHOR = 32
"""Two changes are told apart if the texts share so many characters between them."""
_TRIES = 64
_MOST_SPLITS = 2000

Stretch = tuple[int, int, int, int]
"""A start and an end in the old text, and then in the new."""


class Diff(Struct, frozen=True, omit_defaults=True):
    """A stretch that was changed, with a little of what the texts share on each side."""

    at: int
    """The character of the old text at which the stretch begins."""
    before: str
    removed: str
    added: str
    after: str
    more: tuple["Diff", ...] = ()
    """The later stretches, in their order."""

    @property
    def stretches(self) -> tuple["Diff", ...]:
        return (self, *self.more)


def diff(old: str, new: str) -> Diff:
    stretches = _changed(old, new) or [(len(old), len(old), len(new), len(new))]
    floors = [0, *(end for _, end, _, _ in stretches)]
    ceilings = [*(start for start, _, _, _ in stretches[1:]), len(old)]
    first, *more = (_in_context(old, new, *each) for each in zip(stretches, floors, ceilings, strict=False))
    return replace(first, more=tuple(more))


def canonical(arguments: str) -> str:
    """A call's arguments with one spacing and one order of keys, so that only their meaning can differ."""
    try:
        return json.dumps(parse(arguments or "{}"), ensure_ascii=False, sort_keys=True)
    except ValueError:
        return arguments


def _changed(old: str, new: str) -> list[Stretch]:
    """Trim what the texts share at both ends, split them where they share something else, and go on with each half."""
    found: list[Stretch] = []
    pending, splits = deque([(0, len(old), 0, len(new))]), 0
    while pending:
        a, a_end, b, b_end = pending.popleft()
        head = _shared_start(old[a:a_end], new[b:b_end])
        a, b = a + head, b + head
        tail = _shared_start(old[a:a_end][::-1], new[b:b_end][::-1])
        a_end, b_end = a_end - tail, b_end - tail
        if splits < _MOST_SPLITS and (anchor := _anchor(old[a:a_end], new[b:b_end])):
            x, y, splits = a + anchor[0], b + anchor[1], splits + 1
            pending += [(a, x, b, y), (x + _ANCHOR, a_end, y + _ANCHOR, b_end)]
        elif a < a_end or b < b_end:
            found.append((a, a_end, b, b_end))
    return sorted(found)


def _anchor(old: str, new: str) -> tuple[int, int] | None:
    """Where both hold the same piece. One that comes only once is surest, and one near the middle halves the work."""
    if len(old) > len(new):  # The shorter one has the larger share of what is common.
        swapped = _anchor(new, old)
        return swapped and (swapped[1], swapped[0])
    last, repeated = len(old) - _ANCHOR, None
    for at in sorted(range(0, last + 1, max(last // _TRIES, 1)), key=lambda at: abs(2 * at - last)):
        piece = old[at : at + _ANCHOR]
        if (first := new.find(piece)) < 0:
            continue
        if first == new.rfind(piece) and old.find(piece) == old.rfind(piece):
            return at, first
        if not repeated:
            due = at * len(new) // len(old)
            around = {new.rfind(piece, 0, due + _ANCHOR), new.find(piece, due)} - {-1}
            repeated = at, min((abs(place - due), place) for place in around)[1]
    return repeated


def _shared_start(a: str, b: str) -> int:
    return bisect_left(range(min(len(a), len(b))), True, key=lambda at: not b.startswith(a[: at + 1]))


def _in_context(old: str, new: str, stretch: Stretch, floor: int, ceiling: int) -> Diff:
    """The stretch grows to whole words, but takes at most half of what lies between it and a neighbour."""
    a, a_end, b, b_end = stretch
    head, tail = old[floor:a], old[a_end:ceiling]
    left = _word_length(head[::-1][: len(head) // 2 if floor else None])
    right = _word_length(tail[: len(tail) // 2 if ceiling < len(old) else None])
    before, after = head[: len(head) - left][-_CONTEXT:], tail[right:][:_CONTEXT]
    return Diff(
        at=a - left,
        before="…" * (a - left > len(before)) + before,
        removed=old[a - left : a_end + right],
        added=new[b - left : b_end + right],
        after=after + "…" * (a_end + right + len(after) < len(old)),
    )


def _word_length(text: str) -> int:
    word = _WORD.match(text)
    return word.end() if word else 0
