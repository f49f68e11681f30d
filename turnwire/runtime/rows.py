"""A class for the rows of each table. A field of type bytes holds JSON."""

from typing import ClassVar, Literal, NamedTuple

from msgspec import Struct, field

Phase = Literal["running", "staged", "settled"]
WorkerKind = Literal["run", "process", "hook", "export"]
NULL = b"null"


class Row(Struct):
    table: ClassVar[str]
    key: ClassVar[tuple[str, ...]]


class SessionRow(Row):
    table = "turnwire_sessions"
    key = ("id",)

    id: str
    root: str | None = None
    """The first turn. It tells a session from a deleted one that had the same id."""
    head: str | None = None
    """The latest turn. `phase`, `owner` and `aborting` describe it."""
    phase: Phase = "settled"
    owner: str | None = None
    fence: int = 0
    """Counts the times that the right to write has changed hands."""
    aborting: bool = False
    deleting: bool = False
    last_seq: int = 0
    history_seq: int = 1
    """The `first_seq` of the turn at which the history starts: the latest whose caller supplied one."""
    message_count: int = 0
    """The length of the settled history."""
    resumable: str | None = field(default=None, name="stash")
    """The turn that a budget stopped, while it can be resumed."""
    quarantine: str | None = None
    created: float = 0
    updated: float = 0
    cost_usd: float | None = None
    usage: bytes = b"{}"
    failure: bytes = NULL
    waiting: bytes = b"[]"
    releases: bytes = b"[]"

    @property
    def exists(self) -> bool:
        return self.head is not None


class TurnRow(Row):
    """One turn. It is also the request's receipt, and holds the turn's part of the history."""

    table = "turnwire_turns"
    key = ("session", "id")

    session: str
    first_seq: int
    id: str
    previous: str | None
    request_id: str | None
    digest: str
    """Of the request's content."""
    phase: Phase
    last_seq: int | None
    history_seq: int
    position: int
    """How many messages of the history come before this row's."""
    started: float
    ended: float | None = None
    context: bytes = NULL
    pending: bytes = b"[]"
    """The calls that were waiting when it was admitted."""
    ending: bytes = NULL
    """Its `turn.end`, once staged."""
    supplied: bytes = b"[]"
    """The history that its caller gave in place of the session's."""
    messages: bytes = b"[]"
    """What it adds to the history: until it settles, the user's message alone."""


class CallRow(Row):
    table = "turnwire_calls"
    key = ("session", "turn", "block")

    session: str
    turn: str
    block: str
    started: float
    intent: bytes
    """The `tool_call.end`, with its native id."""
    result: bytes = NULL


class WorkerRow(Row):
    """Work that is going on, or a hook that is still to be delivered. The row goes when the work has stopped."""

    table = "turnwire_workers"
    key = ("session", "turn", "kind", "name")

    session: str
    turn: str
    kind: WorkerKind
    name: str = ""
    owner: str | None = None
    attempts: int = 0
    due: float = 0
    detail: bytes = NULL
    """A process's identity, or a hook's last error."""


class Claim(NamedTuple):
    """The right to write one turn. It holds while the session's head and fence are these."""

    session: str
    turn: str
    fence: int
