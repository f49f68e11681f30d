"""Operations that start, stop and look up a turn."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from turnwire.blocks.events import Json, Stop
from turnwire.host.catalog.operation import ABSENT, ENTRIES, OPEN, READY, AnyOperation, Operation
from turnwire.host.catalog.shapes import Failure, Id, InSession, Model, Usage, Waiting
from turnwire.runtime.views import TurnStatus

ADMISSION_REFUSALS = (
    "SESSION_BUSY",
    "REQUEST_ALREADY_ADMITTED",
    "REQUEST_ID_REUSE",
    "SESSION_DELETED",
    "SESSION_CORRUPT",
    "QUARANTINED",
    "FINALIZATION_PENDING",
    "STALE_TURN",  # With the next two: a failover can take back a turn whose entries are being sent.
    "SESSION_NOT_FOUND",
    "TURN_NOT_FOUND",
)
ANSWER_REFUSALS = (*ADMISSION_REFUSALS, "NOTHING_TO_ANSWER", "INVALID_ANSWERS")


class Start(InSession):
    request_id: Id | None = None
    """Makes the request safe to send again."""
    wait: bool = True
    abort_on_disconnect: bool = False
    context: Any = None
    """Needs the `context` permission."""

    @model_validator(mode="after")
    def _stays_to_disconnect(self) -> Self:
        if self.abort_on_disconnect and not self.wait:
            raise ValueError("abort_on_disconnect needs a request that waits")
        return self


class Attachment(Model):
    """Base64 `data` with its `media_type`, or a `url`, which needs the `urls` permission."""

    type: Literal["image", "file"]
    data: str | None = None
    media_type: str | None = None
    url: Annotated[str, Field(pattern="^https?://")] | None = None
    name: str | None = None


class Send(Start):
    text: str
    attachments: list[Attachment] = Field(default_factory=list)
    history: list[Json] | None = None
    """Takes the place of the session's. Needs the `history` permission."""


class Resume(Start):
    expected_turn_id: Id | None = None


class Answer(Resume):
    answers: Annotated[Json, Field(min_length=1)]
    """By block: true or false for an approval, and any JSON for input or authorisation."""


class Abort(InSession):
    expected_turn_id: Id | None = None


class FindTurn(InSession):
    turn: Id


class Accepted(Model):
    turn_id: str


class Outcome(Model):
    turn_id: str
    text: str
    failure: Failure | None
    cut: bool
    """The token limit, a filter or a failure stopped the answer short."""
    usage: Usage
    waiting: list[Waiting]
    stop: Stop | None
    cost_usd: float | None
    structured_output: Any
    """The structured answer, where `text` is not simply its JSON: a CLI's, or one that was read leniently."""


class Aborted(Model):
    turn_id: str | None
    """Null if no turn was live."""


class Turn(Model):
    turn_id: str
    state: TurnStatus
    previous: str | None
    request_id: str | None
    first_seq: int
    last_seq: int | None
    outcome: Outcome | None
    """Null until the ending is committed."""


_STARTED: dict[int, type[Outcome | Accepted]] = {200: Outcome, 202: Accepted}

SEND = Operation(
    name="send",
    summary="Start a turn with a message. The first one makes the session.",
    kind="command",
    method="POST",
    path="/sessions/{session}/messages",
    states=READY,
    input=Send,
    outputs=_STARTED,
    streamed=ENTRIES,
    refusals=ADMISSION_REFUSALS,
)
RESUME = Operation(
    name="resume",
    summary="Go on from a turn that spent its budget.",
    kind="command",
    method="POST",
    path="/sessions/{session}/resume",
    states=READY,
    input=Resume,
    outputs=_STARTED,
    streamed=ENTRIES,
    refusals=(*ADMISSION_REFUSALS, "NOTHING_TO_RESUME"),
)
ANSWER = Operation(
    name="answer",
    summary="Go on from a turn that waits for approval, input or authorisation.",
    kind="command",
    method="POST",
    path="/sessions/{session}/answers",
    states=READY,
    input=Answer,
    outputs=_STARTED,
    streamed=ENTRIES,
    refusals=ANSWER_REFUSALS,
)
ABORT = Operation(
    name="abort",
    summary="Stop the live turn.",
    kind="command",
    method="POST",
    path="/sessions/{session}/abort",
    states=OPEN,
    input=Abort,
    outputs={200: Aborted},
    refusals=("SESSION_NOT_FOUND", "STALE_TURN"),
)
TURN = Operation(
    name="turn",
    summary="A turn's state and outcome.",
    kind="query",
    method="GET",
    path="/sessions/{session}/turns/{turn}",
    states=OPEN,
    input=FindTurn,
    outputs={200: Turn},
    refusals=(*ABSENT, "TURN_NOT_FOUND"),
)

OPERATIONS: tuple[AnyOperation, ...] = (SEND, RESUME, ANSWER, ABORT, TURN)
