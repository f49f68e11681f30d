"""The scripts that a fake has left to play, and what went wrong while it played them."""

import os
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Generic, Self, TypeVar

from turnwire.testing.recording import Recording, archived_in
from turnwire.testing.reply import Reply
from turnwire.testing.script import Script
from turnwire.testing.script_file import is_script_file, read_script_file

R = TypeVar("R")
Playable = Script | str | bytes | os.PathLike[str]
"""A string is a reply's text. Bytes and paths are recordings, unless the path is a script file's."""
Item = Playable | Callable[[R], Playable]


class Playlist(Generic[R]):
    """Holds the scripts that a fake has left to play. Leaving its `with` block closes it and calls `verify`.

    Args:
        *scripts: What to play, once each and in order. A string is a reply's text, bytes and paths are recordings, and
            a function is given the request and returns any of these. The path of a script file stands for its rows,
            and that of a HAR file or a VCR cassette for its replies.
        always: What to play for ever after those. Without it, one request too many is an error.
    """

    def __init__(self, *scripts: Item[R], always: Item[R] | None = None) -> None:
        self.always = always
        self.played = 0
        self._scripts: deque[Item[R]] = deque()
        self._when: dict[str, Script] = {}
        self._mistakes: list[Exception] = []
        self.add(*scripts)

    @property
    def unplayed(self) -> list[Item[R]]:
        """The scripts that were to play once, and have not. Rows with `when` or `always` are never among them."""
        return list(self._scripts)

    def add(self, *scripts: Item[R]) -> None:
        """Queue more `scripts`, to play before `always`."""
        for item in scripts:
            if not isinstance(item, os.PathLike):
                self._scripts.append(item)
            elif not is_script_file(path := Path(item)):
                self._scripts.extend(archived_in(path) or [item])
            else:
                for row in read_script_file(path):
                    if row.when is not None:
                        self._when.setdefault(row.when, row.script)
                    elif row.always:
                        self.always = row.script
                    else:
                        self._scripts.append(row.script)

    def verify(self) -> None:
        """Raise the first thing that went wrong, once: a request with no script left, or a script's own error."""
        mistakes, self._mistakes = self._mistakes, []
        if mistakes:
            raise mistakes[0]

    def close(self) -> None:
        """Release whatever the fake holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.close()
        if error_type is None:
            self.verify()

    def take(self, request: R) -> Script:
        """Use up the next script for `request`. Raises AssertionError if none is left."""
        said = self._last_message(request) if self._when else ""
        item: Item[R] | None = next((script for text, script in self._when.items() if text in said), None)
        if item is None:
            item = self._scripts.popleft() if self._scripts else self.always
        if item is None:
            unmet = f" No `when` is in its last message, which ends {said[-200:]!r}." if self._when else ""
            raise AssertionError(f"Unexpected {request!r}: no script is left after the {self.played} played.{unmet}")
        self.played += 1
        return _script(item(request) if callable(item) else item)

    def peek(self) -> Script | None:
        """Give the next script without using it up, unless it depends on a request."""
        item = self._scripts[0] if self._scripts else self.always
        return None if item is None or callable(item) else _script(item)

    def report(self, mistake: Exception) -> None:
        """Keep a `mistake` for `verify`, since the code under test may swallow what it is told."""
        self._mistakes.append(mistake)

    def _last_message(self, request: R) -> str:
        return str(getattr(request, "prompt", ""))


def _script(playable: Playable) -> Script:
    if isinstance(playable, Script):
        return playable
    return _saying(playable) if isinstance(playable, str) else Recording(playable)


@lru_cache(16)
def _saying(text: str) -> Reply:
    """The same text is the same script, which a server then need not encode again."""
    return Reply(text)
