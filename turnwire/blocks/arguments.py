"""A call's arguments while they stream: telling a resend from the next fragment, and a view for display."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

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
    if is_json(last) and restates(last, _Standing(fragments[:-1]).text):
        return last
    if first == PLACEHOLDER and is_json(rest := joined.removeprefix(first)):
        return rest
    if last == PLACEHOLDER and is_json(rest := joined.removesuffix(last)):
        return rest
    return None


class Progress:
    """Tells whether a growing list of fragments is whole yet. Asking after every one of them stays linear."""

    def __init__(self, fragments: list[str]) -> None:
        self._fragments = fragments
        self._standing = _Standing()
        self._seen = 0
        self._whole: str | None = None  # When they last were, and how many fragments that took.
        self._whole_at = 0
        self._not_json = False

    def whole(self) -> str | None:
        if self._whole_at == len(self._fragments):
            return self._whole
        self._standing.extend(self._fragments[self._seen :])
        self._seen = len(self._fragments)
        if self._not_json or not self._standing.is_closed():
            return None
        since = self._fragments[self._whole_at :]
        whole = whole_arguments([self._whole, *since] if self._whole else since)
        if whole:
            self._whole, self._whole_at = whole, self._seen
        else:
            self._not_json = not "".join(since).isspace()  # Free-form input, which no later fragment will mend.
        return whole


class _Standing:
    """The argument text so far, if a fragment that begins with all of it takes its place."""

    def __init__(self, fragments: Sequence[str] = ()) -> None:
        self._pieces: list[str] = []
        self._length = 0
        self._nesting = Nesting()
        self._pieces_read = 0
        self.extend(fragments)

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def extend(self, fragments: Sequence[str]) -> None:
        for fragment in fragments:
            if len(fragment) >= self._length and fragment.startswith(self.text):
                self._pieces, self._length, self._nesting, self._pieces_read = [], 0, Nesting(), 0
            self._pieces.append(fragment)
            self._length += len(fragment)

    def is_closed(self) -> bool:
        """Whether it leaves no string, list or object open."""
        self._nesting.read("".join(self._pieces[self._pieces_read :]))
        self._pieces_read = len(self._pieces)
        return self._nesting.is_closed


def partial_input(text: str) -> Any:
    """Read a call's arguments while they stream, for display only: a tool never gets this.

    Open strings, lists and objects are closed. It gives None if the text says nothing yet.
    """
    from pydantic_core import from_json

    try:
        return from_json(text, allow_partial="trailing-strings", allow_inf_nan=False)
    except ValueError:
        return None
