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
    """Says how a session stands, without its messages. `sessions` lists these.

    Attributes:
        id: The session's id.
        state: What it is doing, such as "idle", "running" or "waiting".
        last_seq: The `seq` of the last entry in its log.
        live_turn: The turn that is running, or waits for its successor, if an owner is provably alive.
        last_turn: The id of its latest turn.
        failure: Why the last turn failed, until another is admitted.
        waiting: The calls that need an answer.
        resumable: A turn ran out of budget, and `resume` can go on from it.
        quarantine: Why it is quarantined, if it is.
        usage: The tokens of the turns that have ended.
        cost_usd: Their cost in US dollars, or None if any of it is unknown.
        known_cost_usd: The part of that cost that is known.
        created: When it was made, in seconds since 1970.
        updated: When it was last written to, which includes each commit of a live turn.
        active: When a turn last began or ended, or `update` was called. It stands still while a turn streams.
        owner: The application's user that it belongs to, if any.
        metadata: The application's own JSON, from `send` or `update`.
    """

    id: str
    state: SessionState
    last_seq: int
    live_turn: str | None
    last_turn: str
    failure: Failure | None
    waiting: list[Waiting]
    resumable: bool
    quarantine: str | None
    usage: Usage
    cost_usd: float | None
    known_cost_usd: float
    created: float
    updated: float
    active: float
    owner: str | None
    metadata: dict[str, Any]


class OpenBlock(Struct, frozen=True):
    """A block that was still streaming when a snapshot was taken.

    Attributes:
        start: The event that opened it.
        text: Its deltas so far.
    """

    start: BlockStart
    text: str


class Worker(Struct, frozen=True):
    """Work under way in a session (a run, a CLI's process or an export), or a hook or a successor that is owed.

    Attributes:
        kind: Which of those it is.
        turn: The turn that it is for. Empty for an export.
        name: What tells it from others of its kind, such as a hook's name or a process's id.
        claimed: A process that is provably alive is seeing to it.
        attempts: How many times a hook's delivery has been tried again.
        error: Why a hook's last delivery failed.
    """

    kind: WorkerKind
    turn: str
    name: str
    claimed: bool
    attempts: int
    error: str | None


class Release(Struct, frozen=True):
    """An operator's word that a quarantine is over.

    Attributes:
        time: When it was given, in seconds since 1970.
        quarantine: Why the session was quarantined.
        reason: What the operator said.
    """

    time: float
    quarantine: str
    reason: str


class QueuedMessage(Struct, frozen=True):
    """A message that came while its session was busy, and has not entered a turn yet.

    Attributes:
        id: What `withdraw` takes. It also stands for the turn that will carry the message.
        input: With `if_busy`, `message_id` and `request_id`, what `send` was given.
        time: When it came, in seconds since 1970.
    """

    id: str
    input: str | list[Json]
    if_busy: IfBusy
    message_id: str | None
    request_id: str | None
    time: float


class Snapshot(Summary, frozen=True):
    """Holds all that a page needs to show a session, as it stood at `last_seq`: its `Summary`, and more.

    Attributes:
        messages: One page of the history. That of an unfinished turn is there too, but for its open blocks.
        first_message: The position of `messages[0]`. Pass it as `before` to get the page above.
        open_blocks: The blocks that were still streaming.
        entries: The log of the turn that has not ended, if there is one.
        queue: The messages that wait for the session. The next to start comes first.
        workers: The work that is under way or owed.
        releases: The record of each quarantine that an operator has ended.
    """

    messages: list[Message]
    first_message: int
    open_blocks: list[OpenBlock]
    entries: list[Entry]
    queue: list[QueuedMessage]
    workers: list[Worker]
    releases: list[Release]


class TurnRecord(Struct, frozen=True):
    """Says how one turn stands. `turn` gives one, and callbacks and hooks are called with one.

    Attributes:
        session: Its session's id.
        id: The turn's id.
        state: Whether it is queued, running, finalizing, ended or uncertain.
        previous: The turn before it.
        request_id: With `context`, what the request that started it was given.
        first_seq: With `last_seq`, the range of its entries in the log.
        started: With `ended`, its times, in seconds since 1970.
        end: Its `turn.end`, once it has one.
        messages: What it added to the history. Empty while its ending is staged, and only the user's message before
            that.
        replaced: A later turn has taken its place in the history.
    """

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
    replaced: bool = False


class StandingTurn(Struct, frozen=True):
    """Places one turn in today's history. `line` lists these.

    Attributes:
        id: The turn's id.
        message_id: The client's own id for the user's message.
        request_id: That of the request that started it.
        has_input: False if it answers, resumes or retries the turn before it.
        end: Its `turn.end`. None until that is committed.
        first_message: The position at which its messages begin. Its results for calls that were waiting come before its
            input.
    """

    id: str
    message_id: str | None
    request_id: str | None
    has_input: bool
    end: TurnEnd | None
    first_message: int


class CallRecord(Struct, frozen=True):
    """One invocation of one of the agent's tools.

    Attributes:
        started: When its intent was committed, in seconds since 1970.
        call: The call, with its name and input.
        result: What the tool gave, or None if that is not recorded.
    """

    started: float
    call: ToolCallEnd
    result: ToolResult | None
