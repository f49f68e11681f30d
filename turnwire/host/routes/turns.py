"""Operations that start, stop and look up a turn."""

import asyncio
import base64
import logging
from contextlib import aclosing, suppress
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, cast

from pydantic import Field, model_validator

from turnwire.blocks.events import Json, Stop, counts_only
from turnwire.blocks.media import file_text
from turnwire.blocks.messages import History, MediaPart
from turnwire.host import streams
from turnwire.host.errors import invalid
from turnwire.host.routes.operation import ABSENT, ENTRIES, OPEN, Visit, operation
from turnwire.host.routes.shapes import Failure, Id, InSession, Model, Nothing, Usage, Waiting
from turnwire.host.streams import SSE, StreamResponse
from turnwire.loop.outcome import Outcome
from turnwire.runtime.reader import Reader
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import IfBusy
from turnwire.runtime.runtime import DurableTurn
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
RESUME_REFUSALS = (*ADMISSION_REFUSALS, "NOTHING_TO_RESUME")
RETRY_REFUSALS = (*ADMISSION_REFUSALS, "NOTHING_TO_RETRY")
ANSWER_REFUSALS = (*ADMISSION_REFUSALS, "NOTHING_TO_ANSWER", "INVALID_ANSWERS")
ABORT_SECONDS = 5
"""How long an abort's answer waits for the ending, so that the session is free when the client next sends."""

logger = logging.getLogger("turnwire.host")
_reports: set[asyncio.Task[None]] = set()


class StartInput(InSession):
    request_id: Id | None = None
    """Makes the request safe to send again."""
    wait: bool = True
    """Answer with the turn's outcome. If false, answer as soon as it is admitted."""
    abort_on_disconnect: bool = False
    """Abort the turn if the client leaves before its ending."""
    context: Any = None
    """Any JSON, for the agent function and for tools. Needs the `context` permission."""

    @model_validator(mode="after")
    def _stays_to_disconnect(self) -> Self:
        if self.abort_on_disconnect and not self.wait:
            raise ValueError("abort_on_disconnect needs a request that waits")
        return self


class Attachment(Model):
    """An image or a file: base64 `data` with its `media_type`, or a `url`, which needs the `urls` permission.

    Attributes:
        type: Which of the two it is.
        name: The file's name.
    """

    type: Literal["image", "file"]
    data: str | None = None
    media_type: str | None = None
    url: Annotated[str, Field(pattern="^https?://")] | None = None
    name: str | None = None


class SendInput(StartInput):
    text: str
    """The user's message."""
    attachments: list[Attachment] = Field(default_factory=list)
    """The images and files that go with it."""
    history: list[Json] | None = None
    """Takes the place of the session's history. Needs the `history` permission."""
    if_busy: IfBusy = "refuse"
    """What to do with the message if the session has a live turn."""
    replace: Id | None = None
    """The turn whose place this one takes in the history, with that of all after it."""
    message_id: Id | None = None
    """The client's own id for the message."""
    metadata: Json | None = None
    """Takes the place of the session's metadata."""


class ResumeInput(StartInput):
    expected_turn_id: Id | None = None
    """Refuse the request unless this is the session's latest turn."""


class AnswerInput(ResumeInput):
    answers: Annotated[Json, Field(min_length=1)]
    """By block: true or false for an approval, and any JSON for input or authorisation."""


class AbortInput(InSession):
    expected_turn_id: Id | None = None
    """Abort only this turn, and no later one."""


class FindTurn(InSession):
    turn: Id
    """The id of the turn, or of a queued message."""


class Accepted(Model):
    """The answer to a request that does not wait: its turn has been admitted, or its message queued.

    Attributes:
        turn_id: The id of the turn, or of the queued message, which stands for the turn that will carry it.
    """

    http_status = 202
    turn_id: str


class TurnOutcome(Model):
    """How a turn ended, without its history.

    Attributes:
        turn_id: The turn's id.
        text: Its answer.
        failure: Why it did not succeed, or null.
        cut: The token limit, a filter or a failure stopped the answer short.
        usage: The tokens of every attempt, withdrawn ones included.
        waiting: The calls that need an answer before the conversation can go on.
        stop: Why the model last stopped.
        cost_usd: The whole cost in US dollars, or null if any of it is unknown.
        known_cost_usd: The part of the cost that is known.
        structured_output: The structured answer, where `text` is not simply its JSON: a CLI's, or one that was read
            leniently.
        continues: The turn was interrupted, and the runtime goes on with it in a successor.
    """

    turn_id: str
    text: str
    failure: Failure | None
    cut: bool = False
    usage: Usage
    waiting: list[Waiting]
    stop: Stop | None
    cost_usd: float | None
    known_cost_usd: float
    structured_output: Any
    continues: bool = False


class Aborted(Model):
    """The turn that an abort stopped.

    Attributes:
        turn_id: Its id. Null if no turn was live.
    """

    turn_id: str | None


class TurnInfo(Model):
    """Where a turn stands, and which entries of the log are its own.

    Attributes:
        turn_id: The turn's id.
        state: Whether it is queued, running, finalizing, ended or uncertain.
        previous: The turn before it.
        successor: The turn that continues this interrupted one, once it has been admitted.
        request_id: That of the request that started it.
        first_seq: With `last_seq`, the range of its entries.
        outcome: How it ended. Null until the ending is committed.
    """

    turn_id: str
    state: TurnStatus
    previous: str | None
    successor: str | None = None
    request_id: str | None
    first_seq: int
    last_seq: int | None
    outcome: TurnOutcome | None


@operation("POST", "/sessions/{session}/messages", SendInput, streamed=ENTRIES, refusals=ADMISSION_REFUSALS)
async def send(visit: Visit, input: SendInput) -> TurnOutcome | Accepted | StreamResponse:
    """Start a turn with a message. The first one makes the session."""
    if input.history is not None:
        visit.guard.require("history")
    content: str | list[Json] = input.text
    if input.attachments:
        text = [{"type": "text", "text": input.text}] if input.text else []
        content = text + [attachment.model_dump(exclude_none=True) for attachment in input.attachments]
    check_attachments(visit, content)
    options = await _options(visit, input) | input.model_dump(include={"if_busy", "replace", "message_id", "metadata"})
    turn = await visit.runtime.send(input.session, content, history=cast(History | None, input.history), **options)
    return await _respond(visit, input, turn)


@operation("POST", "/sessions/{session}/resume", ResumeInput, streamed=ENTRIES, refusals=RESUME_REFUSALS)
async def resume(visit: Visit, input: ResumeInput) -> TurnOutcome | Accepted | StreamResponse:
    """Go on from a turn that spent its budget."""
    options = await _options(visit, input)
    turn = await visit.runtime.resume(input.session, expected_turn_id=input.expected_turn_id, **options)
    return await _respond(visit, input, turn)


@operation("POST", "/sessions/{session}/retry", ResumeInput, streamed=ENTRIES, refusals=RETRY_REFUSALS)
async def retry(visit: Visit, input: ResumeInput) -> TurnOutcome | Accepted | StreamResponse:
    """Go on from a turn that failed or was aborted."""
    options = await _options(visit, input)
    turn = await visit.runtime.retry(input.session, expected_turn_id=input.expected_turn_id, **options)
    return await _respond(visit, input, turn)


@operation("POST", "/sessions/{session}/answers", AnswerInput, streamed=ENTRIES, refusals=ANSWER_REFUSALS)
async def answer(visit: Visit, input: AnswerInput) -> TurnOutcome | Accepted | StreamResponse:
    """Go on from a turn that waits for approval, input or authorisation."""
    options = await _options(visit, input)
    turn = await visit.runtime.answer(input.session, input.answers, expected_turn_id=input.expected_turn_id, **options)
    return await _respond(visit, input, turn)


@operation("POST", "/sessions/{session}/abort", AbortInput, states=OPEN, refusals=("SESSION_NOT_FOUND", "STALE_TURN"))
async def abort(visit: Visit, input: AbortInput) -> Aborted:
    """Stop the live turn."""
    turn = await visit.runtime.abort(input.session, expected_turn_id=input.expected_turn_id)
    if turn:
        batches = visit.runtime.batches(input.session, turn=turn, follow=True)
        with suppress(Refused, TimeoutError):  # The abort stands, whatever becomes of the ending.
            async with asyncio.timeout(ABORT_SECONDS), aclosing(batches):
                async for _ in batches:
                    pass
    return Aborted(turn_id=turn)


@operation("DELETE", "/sessions/{session}/queue/{turn}", FindTurn, refusals=(*ABSENT, "TURN_NOT_FOUND", "STALE_TURN"))
async def withdraw(visit: Visit, input: FindTurn) -> Nothing:
    """Take back a queued message."""
    await visit.runtime.withdraw(input.session, input.turn)
    return Nothing()


@operation("GET", "/sessions/{session}/turns/{turn}", FindTurn, refusals=(*ABSENT, "TURN_NOT_FOUND"))
async def turn(visit: Visit, input: FindTurn) -> TurnInfo:
    """A turn's state and outcome."""
    record = await visit.runtime.turn(input.session, input.turn)
    # A reader's outcome, which has no typed output, so that polling does not run the application's agent function.
    outcome = await Reader.outcome(visit.runtime, input.session, input.turn) if record.end else None
    chain = await visit.runtime.chain(input.session, input.turn) if outcome and outcome.continues else [record.id]
    return TurnInfo(
        turn_id=record.id,
        state=record.state,
        previous=record.previous,
        successor=dict(pairwise(chain)).get(record.id),
        request_id=record.request_id,
        first_seq=record.first_seq,
        last_seq=record.last_seq,
        outcome=_outcome(visit, record.id, outcome) if outcome else None,
    )


def check_attachments(visit: Visit, content: str | list[Json]) -> None:
    for part in content if isinstance(content, list) else ():
        if "url" in part:  # A provider on the server's own network would fetch whatever address a client named.
            visit.guard.require("urls")
        if "file_id" in part:  # It may name anyone's upload in the application's account.
            visit.guard.require("urls")
        try:
            if part.keys() >= {"data", "media_type"}:
                base64.b64decode(part["data"], validate=True)
                file_text(cast(MediaPart, part))
        except ValueError as error:
            raise invalid(f"An attachment's data cannot be read: {error}") from None


def log_failure(turn: DurableTurn) -> None:
    """Clients are not told a failure's own words, so the operator is."""

    async def report() -> None:
        with suppress(Refused):  # The runtime has logged why.
            outcome = await turn.outcome(follow=False)
            if (failure := outcome.failure) and failure.code != "ABORTED" and not outcome.continues:
                logger.warning("Turn %s of session %r failed: %r", turn.id, turn.session, str(failure))

    if turn.queued_id:  # The runtime logs that one's, in whichever process runs it.
        return
    _reports.add(task := asyncio.create_task(report()))
    task.add_done_callback(_reports.discard)


async def _options(visit: Visit, input: StartInput) -> Json:
    return {"request_id": input.request_id, "context": await visit.guard.context(visit.access, input.context)}


async def _respond(visit: Visit, input: StartInput, turn: DurableTurn) -> TurnOutcome | Accepted | StreamResponse:
    def abort_if_gone(gone: asyncio.Future[None]) -> None:
        if not gone.cancelled():
            turn.abort()  # Through its own handle, which can reach no later turn.

    log_failure(turn)
    id = turn.queued_id or turn.id
    if not input.wait:
        return Accepted(turn_id=id)
    if input.abort_on_disconnect:
        visit.gone.add_done_callback(abort_if_gone)
    if SSE in visit.access.request.headers.get("accept", "").lower():
        return streams.entries(visit.runtime.batches(turn.session, turn=id, follow=True), visit.disclosure)
    try:
        outcome = await turn.outcome()
    except Refused as refusal:  # Whatever went wrong, the client must learn that the turn was admitted.
        raise Refused(refusal.code, refusal.message, id) from refusal
    return _outcome(visit, turn.id, outcome)


def _outcome(visit: Visit, turn: str, outcome: Outcome) -> TurnOutcome:
    return TurnOutcome(
        turn_id=turn,
        text=outcome.text,
        failure=visit.disclosure.failure(outcome.failure),
        cut=outcome.cut,
        usage=counts_only(outcome.usage),
        waiting=visit.disclosure.waiting(outcome.waiting),
        stop=outcome.stop,
        cost_usd=outcome.cost_usd,
        known_cost_usd=outcome.known_cost_usd,
        structured_output=outcome.structured_output,
        continues=outcome.continues,
    )
