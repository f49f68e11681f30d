"""The messages that a client posts. The stock clients post the whole chat each time, so each is decoded on demand."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import overload

import msgspec
from msgspec import Raw, Struct

from turnwire.blocks.events import Json
from turnwire.host.ui.run_request import parse_body, shaped

MAX_UNANSWERED = 20


class MessageHead(Struct, rename="camel"):
    """What is read of a message to learn whether the rest is needed."""

    id: str | None = None
    role: str | None = None
    tool_call_id: str | None = None


class ClientMessages(Sequence[Json]):
    """A client's messages. To index one decodes it, and raises ValueError if it is malformed."""

    def __init__(self, raw: list[Raw]) -> None:
        self.raw = raw

    def __len__(self) -> int:
        return len(self.raw)

    @overload
    def __getitem__(self, place: int) -> Json: ...
    @overload
    def __getitem__(self, place: slice) -> "ClientMessages": ...
    def __getitem__(self, place: int | slice) -> "Json | ClientMessages":
        if isinstance(place, slice):
            return ClientMessages(self.raw[place])
        return shaped(parse_body(bytes(self.raw[place])), Json, "A message is malformed")

    def heads(self) -> Iterator[tuple[int, MessageHead]]:
        """The place and head of each message, from the last to the first."""
        for place in reversed(range(len(self.raw))):
            try:
                yield place, msgspec.json.decode(self.raw[place], type=MessageHead)
            except (ValueError, RecursionError):
                yield place, shaped(self[place], MessageHead, "A message is malformed")

    def latest(self) -> Iterator[tuple[int, MessageHead]]:
        """The same, as far back as the user's last message."""
        for place, head in self.heads():
            yield place, head
            if head.role == "user":
                return

    def unanswered(self, read: Callable[[Json], list[Json]]) -> list[tuple[str, list[Json]]]:
        """The id and parts of the user's messages that no reply parts from the last one, oldest first."""
        found = []
        with suppress(ValueError):  # It was refused in its own request, and must not spoil every later one.
            for place, head in islice(takewhile(_is_users, self[:-1].heads()), MAX_UNANSWERED):
                found.append((head.id or "", read(self[place])))
        return found[::-1]

    @property
    def last_user_id(self) -> str | None:
        return next((head.id for _, head in self.latest() if head.role == "user"), None)


def _is_users(message: tuple[int, MessageHead]) -> bool:
    return message[1].role == "user"
