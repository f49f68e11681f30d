"""What a cassette's servers and binaries share: its recordings, which of them were played, and what did not match."""

import threading
from collections.abc import Iterable
from pathlib import Path

from turnwire.recording.cassette import Saved
from turnwire.recording.meaning import Ignored, Interpreter, issued_uuids, local_folders

_SHOWN = 3


class CassetteMismatch(AssertionError):
    """Says that the code under test made a request that its cassette does not hold, or left a recording unused."""


class Shelf:
    """Holds a cassette's recordings. Each fake has a thread of its own, so whoever changes it holds `lock`."""

    def __init__(self, path: Path, saved: list[Saved], ignore: Iterable[Ignored], passed_over: list[str]) -> None:
        self.path = path
        self.saved = saved
        self.passed_over = passed_over
        """The exchanges of an archive that may have been with a model, but are in no known dialect."""
        self.played: set[Saved] = set()
        self.lock = threading.RLock()
        folders = {name: role for each in saved for name, role in each.request.folders.items()}
        issued = issued_uuids((repr(each.request).encode(), each.reply) for each in saved)
        self.interpreter = Interpreter(ignore, folders | local_folders(), issued)
        self._mismatches: list[str] = []

    def mismatch(self, words: str) -> CassetteMismatch:
        """Keep a mismatch for `verify`, since the code under test may swallow what it is told."""
        self._mismatches.append(words)
        return CassetteMismatch(words)

    def verify(self, unused: Iterable[str] = ()) -> None:
        """Raise, once, for the mismatches so far. Recordings that they left `unused` would only distract from them."""
        __tracebackhide__ = True
        found, self._mismatches = list(dict.fromkeys(self._mismatches)), []
        if faults := found or list(unused):
            more = [f"... and {len(faults) - _SHOWN} more."] if len(faults) > _SHOWN else []
            advice = f"If the change is meant, record {self.path} again: delete it, or use --turnwire-record=record."
            is_archive = self.path.is_file()  # Nothing here could record it again.
            raise CassetteMismatch("\n\n".join([*faults[:_SHOWN], *more, *([] if is_archive else [advice])]))
