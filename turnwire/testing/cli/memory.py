"""What the runs of one fake binary share, as the real program's runs share its files."""

import itertools
import re
from dataclasses import dataclass, field

from turnwire.blocks.events import Json
from turnwire.testing.wires.framing import uuid


@dataclass
class KeptConversation:
    cwd: str
    entries: list[Json] = field(default_factory=list)
    """What was said, in the form that the program needs to resume it."""


class FakeMemory:
    def __init__(self, version: str, *, strict: bool) -> None:
        self.version = match[0] if (match := re.search(r"\d\S*", version)) else version
        """The number in a greeting."""
        self.strict = strict
        """False for a stand-in for another program, whose options the fake cannot know."""
        self.conversations: dict[str, KeptConversation] = {}
        """By id, with the latest last."""
        self._issued: set[str] = set()

    def new_id(self, serial: int) -> str:
        """An id that no conversation has. It follows from the script's number, so that snapshots stay stable."""
        ids = (uuid(serial, index << 32) for index in itertools.count())
        self._issued.add(fresh := next(each for each in ids if each not in self._issued))
        return fresh

    def keep(self, conversation: str, cwd: str) -> KeptConversation:
        """Make a conversation the latest, and one that can be resumed."""
        self.conversations[conversation] = self.conversations.pop(conversation, KeptConversation(cwd))
        return self.conversations[conversation]

    def latest(self, cwd: str) -> str | None:
        return next((name for name, kept in reversed(self.conversations.items()) if kept.cwd == cwd), None)
