"""The rows of each table, and how a transaction reads and saves them. A field of type bytes holds JSON."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeVar

from msgspec import Struct, field
from msgspec.structs import astuple

from turnwire.runtime.refused import Refused, session_deleted, session_not_found, turn_not_found

Phase = Literal["running", "staged", "settled"]
WorkerKind = Literal["run", "process", "hook", "export", "successor"]
IfBusy = Literal["refuse", "queue", "steer", "interrupt"]
NULL = b"null"


class Row(Struct):
    table: ClassVar[str]
    key: ClassVar[tuple[str, ...]]


R = TypeVar("R", bound=Row)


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
    """With `cost_usd`, its `Spending`."""
    failure: bytes = NULL
    waiting: bytes = b"[]"
    releases: bytes = b"[]"
    belongs_to: str | None = None
    """The application's user whose session it is, which the API calls its `owner`."""
    metadata: bytes | None = None
    active: float = 0
    """When a turn last began or ended, or it was updated. An index on `updated` would slow every append."""
    queued: int = 0
    """How many messages are in its queue, so that a session with none never reads that table."""
    imported: float = 0
    """When an import or a fork made it. Those keep turns' ids, so this tells it from a deleted one with the same."""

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
    """How many messages of the history come before this row's. A retry takes back any that earlier rows hold beyond."""
    started: float
    ended: float | None = None
    context: bytes = NULL
    pending: bytes = b"[]"
    """The calls that were waiting when it was admitted."""
    ending: bytes = NULL
    """Its `turn.end`, once staged."""
    supplied: bytes = b"[]"
    """The history that its caller gave in place of the session's. For a retry, what stands of it after `position`."""
    messages: bytes = b"[]"
    """What it adds to the history: until it settles, the user's message alone."""
    message_id: str | None = None
    has_input: bool | None = None
    """None in a row of format 1."""
    replaced: int | None = None
    """The `first_seq` of the turn that took its place in the history."""


class QueueRow(Row):
    """A message that came while its session was busy. Once it has left the queue, only its receipt is kept."""

    table = "turnwire_queue"
    key = ("session", "id")

    session: str
    id: str
    """That of its turn, if it gets one of its own."""
    place: int
    if_busy: IfBusy
    request_id: str | None
    digest: str
    time: float
    context: bytes
    start: bytes
    """The `turn.start` that it asks for."""
    supplied: bytes | None
    state: Literal["queued", "delivered", "withdrawn"] = "queued"
    carrier: str | None = None
    """The turn that it was delivered to or, while it is queued, that has reserved it."""
    denies: bool = False
    """The queue does not wait for the answers to calls while this is in it."""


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


class ConversationRow(Row):
    """A CLI's own copy of a session's history. With an empty session, it is still to be deleted."""

    table = "turnwire_conversations"
    key = ("session", "id")

    session: str
    id: str
    place: bytes
    """What the provider needs to find it again, or null if that cannot delete it."""


class WorkerRow(Row):
    """Work that is going on, or a hook or a successor that is owed. The row goes when the work has stopped."""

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


def require_present(session: SessionRow) -> None:
    if not session.exists or session.deleting:
        raise session_not_found(session.id)


def require_claim(session: SessionRow, claim: Claim) -> None:
    if session.deleting:
        raise session_deleted(session.id, claim.turn)
    if not session.exists:
        raise Refused("SESSION_DELETED", f"Session {session.id!r} has been deleted, or lost in a failover.", claim.turn)
    if (session.head, session.fence) != (claim.turn, claim.fence):
        raise claim_lost(claim)


def claim_lost(claim: Claim) -> Refused:
    cause = "It was taken over, or the database lost part of it in a failover."
    return Refused("OWNERSHIP_LOST", f"Turn {claim.turn} no longer belongs to this process. {cause}", claim.turn)


class Transaction(Protocol):
    """Runs SQL inside one of the store's transactions. Callbacks, `read` and `write` are given one.

    Statements mark their arguments with `?`. Await nothing else while one is open.

    Attributes:
        now: The database's clock, in seconds since 1970.
        owner: The name under which this process owns turns and workers. A passive reader has none.
    """

    now: float
    owner: str | None

    async def execute(self, sql: str, *args: Any) -> None:
        """Run `sql` that gives no rows, with its `args`. It may be held back until the next read or the commit."""

    async def fetch(self, sql: str, *args: Any) -> Sequence[Sequence[Any]]:
        """Run `sql` with its `args`, and give its rows."""

    async def living_owners(self) -> Collection[str]:
        """The owners that are provably alive."""

    async def failed_over_since(self, time: float) -> bool:
        """Whether a standby has been promoted since `time`, and so may lack commits that were acknowledged."""


async def select(tx: Transaction, kind: type[R], where: str, *args: Any) -> list[R]:
    return [kind(*values) for values in await tx.fetch(query(kind, where), *args)]


async def find(tx: Transaction, kind: type[R], *key: str) -> R | None:
    rows = await select(tx, kind, _match(kind.key), *key)
    return rows[0] if rows else None


async def save(tx: Transaction, row: Row) -> None:
    """Insert the row, or replace the one with its key."""
    await tx.execute(upsert(type(row)), *astuple(row))


async def remove(tx: Transaction, row: Row) -> None:
    await tx.execute(f"DELETE FROM {row.table} WHERE {_match(row.key)}", *(getattr(row, name) for name in row.key))


async def get_session(tx: Transaction, id: str) -> SessionRow:
    session = await find(tx, SessionRow, id)
    if not session or session.deleting:
        raise session_not_found(id)
    return session


async def get_turn(tx: Transaction, session: str, id: str) -> TurnRow:
    if turn := await find(tx, TurnRow, session, id):
        return turn
    raise turn_not_found(session, id)


@cache
def _match(columns: Sequence[str]) -> str:
    return " AND ".join(f"{column} = ?" for column in columns)


@cache
def query(kind: type[Row], where: str) -> str:
    return f"SELECT {', '.join(kind.__struct_encode_fields__)} FROM {kind.table} WHERE {where}"


@cache
def upsert(kind: type[Row]) -> str:
    columns = kind.__struct_encode_fields__
    updates = ", ".join(f"{column} = excluded.{column}" for column in columns if column not in kind.key)
    return (
        f"INSERT INTO {kind.table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        f" ON CONFLICT ({', '.join(kind.key)}) DO UPDATE SET {updates}"
    )
