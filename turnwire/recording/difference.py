"""A short diff between a request and the recorded one that is nearest to it."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from turnwire.recording.meaning import JSON_TEXT, RequestMeaning

MAX_LINES = 8
"""Of each side."""
_WIDTH = 160
_LEAD = 60


class _Line(NamedTuple):
    path: str
    text: str

    @property
    def content(self) -> str:
        """Without its indexes, which one new item would change for all that follow."""
        return re.sub(r"\[\d+\]", "", self.path) + self.text


def nearest(live: RequestMeaning, recorded: Sequence[RequestMeaning]) -> int:
    """The index of the one with the fewest lines that differ, and then the fewest words. The first wins a tie."""

    def parts(meaning: RequestMeaning) -> tuple[set[_Line], set[str]]:
        return set(_lines(json.loads(meaning.key))), set(re.findall(r"\w+", meaning.key))

    lines, words = parts(live)
    distances = [(len(lines ^ its_lines), len(words ^ its_words)) for its_lines, its_words in map(parts, recorded)]
    return distances.index(min(distances))


def difference(recorded: RequestMeaning, live: RequestMeaning) -> str:
    """Lines with `-` were recorded, and lines with `+` were sent. Each names its place in the request."""
    old, new = (list(_lines(json.loads(each.key))) for each in (recorded, live))
    unmarked = [[line._replace(path=line.path.replace(f".{JSON_TEXT}", "")) for line in side] for side in (old, new)]
    if unmarked[0] != unmarked[1]:  # The mark is shown only when it is the difference.
        old, new = unmarked
    matcher = SequenceMatcher(None, [line.content for line in old], [line.content for line in new])
    shown: list[str] = []
    left = {"-": MAX_LINES, "+": MAX_LINES}
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if kind == "equal":
            continue
        gone, come = old[old_start:old_end], new[new_start:new_end]
        for sign, lines, others in (("-", gone, come), ("+", come, gone)):
            for index, line in enumerate(lines[: max(left[sign], 0)]):
                other = others[index].text if index < len(others) else ""
                shown.append(f"{sign} {line.path}: {_excerpt(line.text, other)}")
            left[sign] -= len(lines)
    more = -sum(min(count, 0) for count in left.values())
    return "\n".join([*shown, *([f"... and {more} more lines"] if more else [])])


def _lines(value: Any, path: str = "") -> Iterator[_Line]:
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _lines(item, f"{path}.{_printable(name)[1:-1]}".removeprefix("."))
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _lines(item, f"{path}[{index}]")
    elif isinstance(value, str) and "\n" in value:
        yield from (_Line(path, _printable(line)) for line in value.split("\n"))
    elif path:
        yield _Line(path, _printable(value))


def _printable(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def _excerpt(text: str, other: str) -> str:
    """A long line is shown from a little before the place where it departs from the other."""
    if len(text) <= _WIDTH:
        return text
    departures = (index for index, (one, another) in enumerate(zip(text, other, strict=False)) if one != another)
    start = max(next(departures, min(len(text), len(other))) - _LEAD, 0)
    return ("..." if start else "") + text[start : start + _WIDTH] + ("..." if start + _WIDTH < len(text) else "")
