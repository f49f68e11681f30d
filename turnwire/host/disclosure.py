"""What a client may see. Whatever the host sends about a session is filtered by the rules in this module.

Text that a provider, a CLI, a database or an exception wrote may hold a path, a trace or a key. No pattern finds them
all, so such text is never searched: it is replaced by a fixed sentence.
"""

from typing import Any, TypeVar, cast

from msgspec.structs import replace

from turnwire.blocks.events import (
    BLOCK_EVENTS,
    NOT_RUN,
    OUTCOME_UNKNOWN,
    AttemptEnd,
    AttemptStart,
    AttemptUpdate,
    BlockEnd,
    Compacted,
    Event,
    Feedback,
    Json,
    MessageEnd,
    MessageStart,
    Native,
    Notice,
    ToolResult,
    TurnEnd,
    TurnStart,
    Waiting,
    counts_only,
)
from turnwire.blocks.messages import Message, parts_of
from turnwire.classification.failure import Failure
from turnwire.runtime.log import Batch, encode, from_lines
from turnwire.runtime.refused import Refused

F = TypeVar("F", Failure, Failure | None)

CONCEALED_ERROR = "The tool call did not succeed."
CONCEALED_FEEDBACK = "The model was asked to correct its reply."
CONCEALED_SUMMARY = "The server has kept the summary to itself."
CONCEALED_NOTICE = "The server has kept a notice to itself."

_FAILURES = {
    "budget-hop": "The turn has spent its budget of hops.",
    "budget-token": "The turn has spent its budget of tokens.",
    "budget-wall": "The turn has spent its budget of time.",
    "budget-cost": "The turn has spent its budget of money.",
    "caller-abort": "The caller aborted the turn.",
    "tool-invalid": "The model kept making invalid calls, or giving invalid output.",
    "interrupted": "The server stopped before the turn had ended.",
    "provider": "The provider failed.",
    "PROVIDER_BAD_REQUEST": "The provider refused the request as invalid.",
    "PROVIDER_AUTH": "The server has no credentials that the provider accepts.",
    "PROVIDER_PERMISSION": "The provider does not permit this request.",
    "PROVIDER_NOT_FOUND": "The model, or the program that runs it, was not found.",
    "PROVIDER_CONTEXT_OVERFLOW": "The conversation is too long for the model.",
    "PROVIDER_RATE_LIMITED": "The provider's rate limit was reached.",
    "PROVIDER_QUOTA_EXHAUSTED": "The quota with the provider is used up.",
    "PROVIDER_OVERLOADED": "The provider is overloaded.",
    "PROVIDER_TIMEOUT": "The provider did not answer in time.",
    "PROVIDER_CONTENT_FILTERED": "The provider's content filter stopped the request.",
    "PROVIDER_UNREACHABLE": "The provider could not be reached.",
    "PROVIDER_STREAM_CUT": "The provider's reply broke off.",
    "PROVIDER_PROTOCOL": "The provider's reply could not be read.",
}
# The runtime's other refusals speak only of what the client sent.
_REFUSALS = {
    "QUARANTINED": "A worker may have survived a crash. An operator must release the session.",
    "SESSION_POISONED": "The turn may have been admitted. The server will know when it next starts.",
    "FINALIZATION_PENDING": "The turn's ending is not committed yet, and is being tried again.",
    "STORAGE_FAILED": "The database failed. Nothing that was committed is lost.",
}

_VERDICTS = (NOT_RUN, OUTCOME_UNKNOWN)
"""The loop's fixed words on whether a call took effect. The reason that follows them may quote an exception."""
_DELTAS = tuple(b'{"type":%b' % encode(kind.delta("", "").type) for kind in BLOCK_EVENTS.values())
_PRIVATE_KEYS = frozenset({"native", "shown", "issuer", "conversation", "compacted"})


class Disclosure:
    """With `details`, everything passes as it is stored."""

    def __init__(self, details: bool) -> None:
        self.details = details

    def batch(self, batch: Batch) -> Batch:
        """Every entry keeps its place, so that seqs have no gaps. A delta is not even decoded."""
        if self.details:
            return batch
        lines = [
            line if line.startswith(_DELTAS) else encode(self.event(*from_lines(line))) + b"\n"
            for line in batch.lines.splitlines(keepends=True)
        ]
        return replace(batch, lines=b"".join(lines))

    def event(self, event: Event) -> Event:
        if self.details:
            return event
        match event:
            case MessageStart():
                return replace(event, issuer=None)
            case BlockEnd():
                return replace(event, native=None)
            case MessageEnd():
                return replace(event, native=None, usage=counts_only(event.usage))
            case ToolResult():
                return self.result(event)
            case Native():
                return replace(event, data=None)
            case Notice():
                return Notice(CONCEALED_NOTICE)
            case Feedback():  # It may quote a validator's exception.
                return Feedback(CONCEALED_FEEDBACK)
            case Compacted():  # A summary may quote the system text, or an error.
                return replace(event, summary=event.summary and CONCEALED_SUMMARY, issuer=None)
            case AttemptStart():
                return replace(event, provider=None, model=None, withheld=())
            case AttemptUpdate():
                return replace(event, ends=[], conversation=None)
            case AttemptEnd():
                usage = counts_only(event.usage)
                return replace(event, failure=self.failure(event.failure), conversation=None, usage=usage)
            case TurnStart():  # An answer may be a credential.
                return replace(event, answers=None)
            case TurnEnd():
                waiting = event.waiting and self.waiting(event.waiting)
                return replace(event, failure=self.failure(event.failure), waiting=waiting, conversation=None)
        return event

    def result(self, result: ToolResult) -> ToolResult:
        """`shown` goes too, as a CLI's preview names the file that holds the rest."""
        if self.details:
            return result
        result = replace(result, shown=None, native=None)
        is_concealed = result.is_error and not (result.denied or result.callers_error)  # Those are the client's words.
        return replace(result, text=_error_text(result.text), parts=None) if is_concealed else result

    def message(self, message: Message) -> Json:
        """A system message stays, empty, so that positions in the history hold."""
        if self.details:
            return cast(Json, message)
        if message.get("feedback"):
            return _public(message) | {"content": [{"type": "text", "text": CONCEALED_FEEDBACK}]}
        parts = [] if message["role"] == "system" else cast(list[Json], parts_of(message))
        return _public(message) | {"content": [_part(part) for part in parts if part["type"] != "native"]}

    def failure(self, failure: F) -> F:
        if self.details or not failure:
            return failure
        message = _FAILURES.get(failure.code) or _FAILURES[failure.cause]
        return replace(failure, message=message, native=None, request_id=None)

    def waiting(self, waiting: list[Waiting]) -> list[Waiting]:
        """An earlier answer may be a credential."""
        return waiting if self.details else [replace(item, answers=()) for item in waiting]

    def quarantine(self, reason: str | None) -> str | None:
        return reason if self.details or not reason else _REFUSALS["QUARANTINED"]

    def refusal(self, refusal: Refused) -> str:
        return refusal.message if self.details else _REFUSALS.get(refusal.code, refusal.message)


def _part(part: Json) -> Json:
    public = _public(part)
    if part.get("is_error") and not (part.get("denied") or part.get("callers_error")):
        public["text"] = _error_text(part.get("text", ""))
        public.pop("parts", None)
    return public


def _public(fields: Any) -> Json:
    return {key: value for key, value in fields.items() if key not in _PRIVATE_KEYS}


def _error_text(text: str) -> str:
    return next((verdict for verdict in _VERDICTS if text.startswith(verdict)), CONCEALED_ERROR)
