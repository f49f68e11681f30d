"""The JSON-RPC lines of the Agent Client Protocol, as far as every agent writes them alike."""

import re
from abc import abstractmethod
from typing import Any, Self

from msgspec import Struct, field
from msgspec.structs import replace

from turnwire.adapters.parsing.content import read_content
from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.events import Event, Json, Kind, Usage
from turnwire.blocks.jsontext import label
from turnwire.blocks.tracker import Charge, TrackedBlock, TrackedCall
from turnwire.classification.failure import Failure, aborted, over_budget, provider_failure
from turnwire.classification.http import classify_error

KINDS: dict[str, Kind] = {"agent_message_chunk": "text", "agent_thought_chunk": "reasoning"}
_AUTH_REQUIRED = -32000


class Evidence(Struct):
    """What an agent's own files say of a turn. The protocol drops the model's finish reason, and often its usage."""

    reason: str | None = None
    """The last reply's finish reason, in OpenTelemetry's words."""
    usage: Usage = field(default_factory=Usage)
    """Of every reply so far."""
    charges: list[Charge] = field(default_factory=list)
    """The same, reply by reply."""
    hops: list[Usage] = field(default_factory=list)
    """`usage` as it stood after each reply that made calls."""
    cost: float | None = None
    failure: Failure | None = None
    text: str | None = None
    """The last reply's text, without what the agent threw away when it asked again."""
    discarded: set[str] = field(default_factory=set)
    """The agent's ids of the requests whose output it threw away."""
    rejected: str | None = None
    """Why the agent gave up on the last reply, such as `SAFETY_BLOCKED`."""
    prompt_blocked: bool = False
    """The reply had no candidate, which is how Gemini's API refuses a prompt."""
    looped: bool = False

    def add(self, charge: Charge) -> None:
        self.charges.append(charge)
        self.usage += charge.usage


class AcpParser(Parser):
    """Reads the answers and requests. A subclass reads the updates, on which agents differ."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.model: object = None
        self.holds_ending = False
        """Keep the ending in `held` until `conclude`, since the finish reason is known only after the agent's exit."""
        self.held: Json | None = None
        self._prose: list[TrackedBlock] = []  # Since the last call: what a retry starts over.
        self._loading = False  # Until a conversation is open, updates only replay its past.

    @abstractmethod
    def host_call(self, name: str, arguments: Any, *, may_wait: bool = False) -> list[Event] | None:
        """Take a call as the client's MCP server got it. If it `may_wait`, None says that it is not yet announced."""

    @abstractmethod
    def recount(self, evidence: Evidence) -> None:
        """Take the true figures of the replies so far, for a turn that may never reach the ending that has them."""

    @abstractmethod
    def _update(self, update: Json, frame: Json) -> None: ...

    @abstractmethod
    def _asked_about(self, call: Json) -> None:
        """Take the call in a request for permission."""

    @abstractmethod
    def _ending(self, result: Json, evidence: Evidence | None) -> None:
        """Without evidence, as in a log, the agent's own reason is all that there is."""

    @abstractmethod
    def before_wait(self) -> None:
        """The open messages are about to be ended, in the middle of their hop."""

    def after_wait(self) -> None:
        """Take up what `before_wait` has put aside."""

    def go_on(self) -> None:
        """Take the ending that is held for the end of a hop, since the client prompts again."""
        self.held = None

    def inherit(self, earlier: Self) -> None:
        """Read the next turn of the process whose last one the `earlier` parser read."""
        self.model, self.holds_ending = earlier.model, earlier.holds_ending
        self.tracker.summarise(conversation=earlier.tracker.conversation)

    def conclude(self, evidence: Evidence | None) -> None:
        frame, self.held = self.held, None
        if frame and frame.get("error"):
            self.tracker.fail((evidence and evidence.failure) or _failure_of(frame["error"]))
            self.tracker.finish()
        elif frame:
            self._ending(frame["result"], evidence)

    def flush(self) -> None:
        self.conclude(Evidence())

    def translate(self, frame: Json) -> None:
        if frame.get("method") == "session/update" and not self._loading:
            self._update(frame["params"]["update"], frame)
        elif "jsonrpc" not in frame:
            self.unknown(frame)
        elif frame.get("error") or "stopReason" in (frame.get("result") or {}):
            self.held = frame
            if not self.holds_ending:
                self.conclude(None)
        else:
            if "result" in frame:
                self._answered(frame["result"] or {})
            elif frame.get("method") == "session/request_permission":
                self._asked_about(frame["params"]["toolCall"])
            self.tracker.keep(frame)

    def _answered(self, result: Json) -> None:
        self._loading = "agentCapabilities" in result
        self.model = (result.get("models") or {}).get("currentModelId") or self.model
        self.tracker.summarise(conversation=label(result.get("sessionId")))

    def start_over(self, *, only_text: bool = False) -> None:
        """Withdraw what the model has said since its last call."""
        self.tracker.withdraw(block for block in self._prose if block.kind == "text" or not only_text)
        self._prose = [block for block in self._prose if only_text and block.kind != "text"]

    def _give_result(self, call: TrackedCall | None, update: Json, items: Any, output: str | None = None) -> None:
        """Take the `items` of a call's content as its result. An `output` takes the place of their text."""
        text, parts, has_more = read_content([item.get("content", item) for item in items])
        native = {"content": items} if has_more else None  # Such as a diff.
        id, is_error = update.get("toolCallId"), update["status"] == "failed"
        self.tracker.result(call, id=id, text=output or text, parts=parts, is_error=is_error, native=native)

    def _running(self, update: Json) -> TrackedCall | None:
        """The call that an update is about, unless it announces another one under an id that was used before."""
        call = self.tracker.call(update.get("toolCallId"))
        return None if call and call.answered and update.get("sessionUpdate") != "tool_call_update" else call


def stopped_by(reason: object) -> Failure | None:
    """The failure that the protocol's own stop reason amounts to."""
    if reason == "max_turn_requests":
        return over_budget("budget-hop", "The CLI reached its limit of turns.")
    return aborted("The CLI was interrupted.") if reason == "cancelled" else None


def failure_in(text: str) -> Failure:
    """The failure for an agent's prose, which may begin with the API's status, as OpenAI's SDK writes it."""
    status = re.match(r"(?:(?:API )?Error: )?([45]\d\d) ", text)
    return classify_error(text, status=int(status[1]) if status else None)


def _failure_of(error: Any) -> Failure:
    failure = classify_error(error)
    match error:
        case {"code": code} if code == _AUTH_REQUIRED:
            return provider_failure("PROVIDER_AUTH", failure.message, native=error)
        case {"message": "Internal error", "data": {"details": str(details)}} if details:
            return replace(failure_in(details), native=error)
    if "TypeError: fetch failed" in failure.message:  # Gemini's CLI gives this the status 500.
        return provider_failure("PROVIDER_UNREACHABLE", failure.message, native=error)
    return failure
