"""The histories of recent sessions, so that a turn need not read its whole conversation again."""

import gc
from typing import NamedTuple
from weakref import WeakValueDictionary

from turnwire.blocks.context import summarised
from turnwire.blocks.messages import Message
from turnwire.loop.outcome import Outcome
from turnwire.runtime.log import encode

MAX_BYTES = 32 * 2**20
MAX_SESSIONS = 2000
COLLECT_BYTES = 128 * 2**20


class Known(NamedTuple):
    through: str | None
    """The turn after which this was the history. A settled turn never changes, but an import may reuse its id."""
    imported: float
    messages: list[Message]
    size: int
    ended: float | None = None
    """When that turn ended. If a failover loses the ending, the turn gets another, at another time."""


class Histories:
    def __init__(self) -> None:
        self._known: dict[str, Known] = {}  # Oldest first.
        self._bytes = 0
        self._used = 0
        self._outcomes: WeakValueDictionary[tuple[str, str | None, float], Outcome] = WeakValueDictionary()

    def take(self, session: str, through: str | None, imported: float) -> Known | None:
        """Take out a session's history as of this turn, or an earlier one. It comes back when a turn has ended."""
        known, outcome = self._remove(session), self._outcomes.pop((session, through, imported), None)
        if known and known.imported == imported:
            return known
        if not outcome:
            return None
        # A caller still holds this history, so the turn shares its strings and reads no second copy.
        messages = outcome.stored_history()
        return Known(through, imported, messages, len(encode(messages)))

    def put(self, session: str, known: Known, outcome: Outcome) -> None:
        self._remove(session)
        self._outcomes[session, known.through, known.imported] = outcome
        sent = 1 - summarised(known.messages) / max(len(known.messages), 1)  # Only that share was in its requests.
        self._used += int(known.size * sent)
        if known.size <= MAX_BYTES:
            self._known[session] = known
            self._bytes += known.size
        while self._bytes > MAX_BYTES or len(self._known) > MAX_SESSIONS:
            self._remove(next(iter(self._known)))

    def collect(self) -> None:
        """Free what ended turns have left in reference cycles, as an SDK's exception does with a whole request.

        Python's collector counts objects, not bytes, so it would let gigabytes of photos wait.
        """
        if self._used >= COLLECT_BYTES and gc.isenabled():
            self._used = 0
            gc.collect()

    def _remove(self, session: str) -> Known | None:
        known = self._known.pop(session, None)
        self._bytes -= known.size if known else 0
        return known
