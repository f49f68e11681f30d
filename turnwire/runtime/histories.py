"""The histories of recent sessions, so that a turn need not read its whole conversation again."""

from typing import NamedTuple

from turnwire.blocks.messages import Message

MAX_BYTES = 32 * 2**20
MAX_SESSIONS = 2000


class Known(NamedTuple):
    through: str | None
    """The turn after which this was the history. A settled turn never changes, but an import may reuse its id."""
    messages: list[Message]
    size: int


class Histories:
    def __init__(self) -> None:
        self._known: dict[str, Known] = {}  # Oldest first.
        self._bytes = 0

    def take(self, session: str) -> Known | None:
        """Remove a session's history. It comes back only when a turn has been committed."""
        known = self._known.pop(session, None)
        self._bytes -= known.size if known else 0
        return known

    def put(self, session: str, known: Known) -> None:
        self.take(session)
        self._known[session] = known
        self._bytes += known.size
        while self._bytes > MAX_BYTES or len(self._known) > MAX_SESSIONS:
            self.take(next(iter(self._known)))
