"""What readers, callbacks and hooks are told about sessions and turns."""

from typing import Any, Literal

from msgspec import Struct

from turnwire.blocks.events import BlockStart, Json, ToolCallEnd, ToolResult, TurnEnd, Usage, Waiting
from turnwire.blocks.messages import Message
from turnwire.classification.failure import Failure
from turnwire.runtime.log import Entry
from turnwire.runtime.rows import IfBusy, WorkerKind

SessionState = Literal["idle", "running", "finalizing", "waiting", "error", "uncertain", "quarantined", "deleting"]
TurnStatus = Literal["queued", "running", "finalizing", "ended", "uncertain"]


class Summary(Struct, frozen=True):
    """Says how a session stands, without its messages. `sessions` lists these."""

    id: str
    state: SessionState
    last_seq: int
    live_turn: str | None
    """The turn that is running, or waits for its successor, if an owner is provably alive."""
    last_turn: str
    failure: Failure | None
    """Why the last turn failed, until another is admitted."""
    waiting: list[Waiting]
    resumable: bool
    quarantine: str | None
    usage: Usage
    """With `cost_usd`, the total of the turns that have ended."""
    cost_usd: float | None
    """None if any of it is unknown."""
    known_cost_usd: float
    created: float
    updated: float
    active: float
    """When a turn last began or ended, or `update` was called. It stands still while a turn streams."""
    owner: str | None
    metadata: dict[str, Any]


class OpenBlock(Struct, frozen=True):
    """A block that was still streaming when a snapshot was taken."""

    start: BlockStart
    text: str
    """Its deltas so far."""


class Worker(Struct, frozen=True):
    """Work under way in a session (a run, a CLI's process or an export), or a hook or a successor that is owed."""

    kind: WorkerKind
    turn: str
    name: str
    claimed: bool
    """A process that is provably alive is seeing to it."""
    attempts: int
    error: str | None
    """Why a hook's last delivery failed."""


class Release(Struct, frozen=True):
    """An operator's word that a quarantine is over."""

    time: float
    quarantine: str
    reason: str


class QueuedMessage(Struct, frozen=True):
    """A message that came while its session was busy, and has not entered a turn yet."""

    id: str
    """For `withdraw`. It also stands for the turn that will carry the message."""
    input: str | list[Json]
    if_busy: IfBusy
    message_id: str | None
    request_id: str | None
    time: float


class Snapshot(Summary, frozen=True):
    """Holds all that a page needs to show a session, as it stood at `last_seq`."""

    messages: list[Message]
    """One page of the history. That of an unfinished turn is there too, but for its open blocks."""
    first_message: int
    """The position of `messages[0]`. Pass it as `before` to get the page above."""
    open_blocks: list[OpenBlock]
    entries: list[Entry]
    """Those of the turn that has not ended, if there is one."""
    queue: list[QueuedMessage]
    """The next to start comes first."""
    workers: list[Worker]
    releases: list[Release]


class TurnRecord(Struct, frozen=True):
    """Says how one turn stands. `turn` gives one, and callbacks and hooks are called with one."""

    session: str
    id: str
    state: TurnStatus
    previous: str | None
    request_id: str | None
    context: Any
    first_seq: int
    last_seq: int | None
    started: float
    ended: float | None
    end: TurnEnd | None
    messages: list[Message]
    """What it added to the history. Empty while its ending is staged, and only the user's message before that."""
    replaced: bool = False
    """A later turn has taken its place in the history."""


class StandingTurn(Struct, frozen=True):
    """Places one turn in today's history. `line` lists these."""

    id: str
    message_id: str | None
    request_id: str | None
    has_input: bool
    """False if it answers, resumes or retries the turn before it."""
    end: TurnEnd | None
    """None until its ending is committed."""
    first_message: int
    """The position at which its messages begin. Its results for calls that were waiting come before its input."""


class CallRecord(Struct, frozen=True):
    """One invocation of one of the agent's tools."""

    started: float
    call: ToolCallEnd
    result: ToolResult | None
