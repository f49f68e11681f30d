"""Where two texts part, in time linear in their length."""

import json
import re

from msgspec import Struct

from turnwire.blocks.jsontext import parse

_CONTEXT = 24
_WORD = re.compile(rf"\w{{0,{_CONTEXT}}}")


class Diff(Struct, frozen=True):
    """One stretch that holds every difference, with a little of what the texts share on each side."""

    at: int
    """The character at which the stretch begins."""
    before: str
    removed: str
    added: str
    after: str


def diff(old: str, new: str) -> Diff:
    head = _shared_start(old, new)
    start = len(head) - _word_length(head[::-1])
    tail = _shared_start(old[len(head) :][::-1], new[len(head) :][::-1])[::-1]
    tail = tail[_word_length(tail) :]
    return Diff(
        at=start,
        before="…" * (start > _CONTEXT) + head[:start][-_CONTEXT:],
        removed=old[start : len(old) - len(tail)],
        added=new[start : len(new) - len(tail)],
        after=tail[:_CONTEXT] + "…" * (len(tail) > _CONTEXT),
    )


def canonical(arguments: str) -> str:
    """A call's arguments with one spacing and one order of keys, so that only their meaning can differ."""
    try:
        return json.dumps(parse(arguments or "{}"), ensure_ascii=False, sort_keys=True)
    except ValueError:
        return arguments


def _shared_start(a: str, b: str) -> str:
    return a[: next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(b))]


def _word_length(text: str) -> int:
    """The stretch grows by this much, since half a word is hard to read."""
    word = _WORD.match(text)
    return word.end() if word else 0
