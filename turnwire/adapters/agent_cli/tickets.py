"""Who may go on with a conversation where it stands."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


class TicketFolder:
    """Lets each point of a conversation be continued in place once.

    A conversation that has gone on no longer says what an older history does. So a turn leaves a ticket, an empty file,
    and going on takes it. Of two turns that race for one, in any processes, only one can remove it.
    """

    def __init__(self, env: Mapping[str, str], provider: str) -> None:
        cache = env.get("XDG_CACHE_HOME") or Path(env.get("HOME") or Path.home(), ".cache")
        self._folder = Path(cache, "turnwire", provider)

    def leave(self, conversation: str, digest: str) -> bool:
        with suppress(OSError):  # The next turn is then taken for one from an older history.
            self._folder.mkdir(parents=True, exist_ok=True)
            self._path(conversation, digest).touch()
            return True
        return False

    def take(self, conversation: str, digest: str) -> bool:
        try:
            self._path(conversation, digest).unlink()
        except OSError:
            return False
        return True

    def _path(self, conversation: str, digest: str) -> Path:
        return self._folder / hashlib.sha256(f"{conversation} {digest}".encode(errors="replace")).hexdigest()
