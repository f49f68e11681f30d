"""Which of an agent's conversations still end where a history does."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


class Tickets:
    """Lets each turn of a conversation be continued once.

    The protocol cannot go back: a resumed conversation grows, and no longer says what an older history does. So a
    finished turn leaves a ticket, an empty file, and resuming takes it. Of two turns that race, only one removes it.
    """

    def __init__(self, provider: str, env: Mapping[str, str]) -> None:
        cache = env.get("XDG_CACHE_HOME") or Path(env.get("HOME") or Path.home(), ".cache")
        self._folder = Path(cache, "turnwire", provider)

    def leave(self, conversation: str, digest: str) -> None:
        with suppress(OSError):  # The next turn then starts from a transcript, and says so.
            self._folder.mkdir(parents=True, exist_ok=True)
            self._path(conversation, digest).touch()

    def take(self, conversation: str, digest: str) -> bool:
        try:
            self._path(conversation, digest).unlink()
        except OSError:
            return False
        return True

    def _path(self, conversation: str, digest: str) -> Path:
        return self._folder / hashlib.sha256(f"{conversation} {digest}".encode()).hexdigest()
