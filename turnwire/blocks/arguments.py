"""Telling a call's resent arguments from its next fragment."""

from collections.abc import Sequence
from contextlib import suppress

from turnwire.blocks.jsontext import Nesting, is_json, parse

PLACEHOLDER = "{}"
"""What some gateways send for arguments that they do not have yet, or have already sent."""


def restates(new: str, old: str) -> bool:
    """Whether `new` repeats or extends `old`, as text or as a JSON object."""
    if new.startswith(old):
        return True
    with suppress(ValueError):
        before, after = parse(old), parse(new)
        return isinstance(before, dict) and isinstance(after, dict) and before.items() <= after.items()
    return False


def whole_arguments(fragments: Sequence[str]) -> str | None:
    """The JSON text that these fragments stand for, or None if they are not whole."""
    if is_json(joined := "".join(fragments)):
        return joined
    if len(fragments) < 2:
        return None
    first, last = fragments[0], fragments[-1]
    if is_json(last) and restates(last, Standing().text(fragments[:-1])):
        return last
    if first == PLACEHOLDER and is_json(rest := joined.removeprefix(first)):
        return rest
    if last == PLACEHOLDER and is_json(rest := joined.removesuffix(last)):
        return rest
    return None


class Standing:
    """The argument text so far, if a fragment that begins with all of it takes its place.

    Each fragment is read once, so asking after every one of them stays linear.
    """

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = 0
        self._fragments_read = 0
        self._pieces_read = 0  # By `_nesting`.
        self._nesting = Nesting()

    def text(self, fragments: Sequence[str]) -> str:
        self._catch_up(fragments)
        return "".join(self._pieces)

    def is_closed(self, fragments: Sequence[str]) -> bool:
        """Whether it leaves no string, list or object open."""
        self._catch_up(fragments)
        self._nesting.read("".join(self._pieces[self._pieces_read :]))
        self._pieces_read = len(self._pieces)
        return self._nesting.is_closed

    def _catch_up(self, fragments: Sequence[str]) -> None:
        for fragment in fragments[self._fragments_read :]:
            if len(fragment) >= self._length and fragment.startswith("".join(self._pieces)):
                self._pieces, self._length, self._pieces_read, self._nesting = [], 0, 0, Nesting()
            self._pieces.append(fragment)
            self._length += len(fragment)
        self._fragments_read = len(fragments)
