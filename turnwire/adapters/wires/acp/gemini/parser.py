"""The updates of `gemini --acp`, which gives no call's input and marks each hop by its token count."""

import re
from typing import Any

from msgspec.structs import replace

from turnwire.adapters.models.billing import remainder
from turnwire.adapters.wires.acp.habits import counts_of
from turnwire.adapters.wires.acp.parser import KINDS, AcpParser, Evidence, stopped_by
from turnwire.blocks.events import Event, Executor, Json, Kind, Usage
from turnwire.blocks.jsontext import count_of, label
from turnwire.blocks.tracker import Charge, TrackedCall, TrackedMessage
from turnwire.classification.failure import Failure, provider_failure

_RETRY_NOTICE = re.compile(r"\[Retry \d+/\d+\] |_\[Stream interrupted\.")
_REJECTED = re.compile(
    r"\w+_BLOCKED|MALFORMED_FUNCTION_CALL|UNEXPECTED_TOOL_CALL|NO_RESPONSE_TEXT|THINKING_ONLY_RESPONSE"
)
_NO_REASON = (
    "The Gemini CLI did not say why the model stopped, so the reply may be cut. Only its telemetry has the reason, "
    "and that cannot be read while it goes to a place of your own."
)


class GeminiAcpParser(AcpParser):
    def __init__(self, *, host_prefix: str | None = None, **options: Any) -> None:
        """A call whose id starts with `host_prefix` is the client's to run, and stays open until `host_call`."""
        super().__init__(**options)
        self._host_prefix = host_prefix
        self._retrying = False
        self._retried = False  # Since the last whole reply.
        self._rejected: str | None = None  # Why the CLI asked again, until a reply has text or a call.
        self._counted = 0  # The tokens of the messages that have ended.
        self._refused_call = False  # One that was never announced. Like any call, it ends its hop.
        self._told = Usage()  # What `recount` was given.
        self._models: list[str | None] = []  # Those that the ending names.
        self._told_charges: list[Charge] = []

    def recount(self, evidence: Evidence) -> None:
        self._recount(evidence.usage, evidence.charges)

    def _recount(self, told: Usage, charges: list[Charge] | None = None) -> None:
        if told.total_tokens:
            self._told, self._told_charges = told, list(charges or self._told_charges)
            untold = self._counted + self.latest_tokens() - (told.total_tokens - (told.reasoning_tokens or 0))
            self.tracker.summarise(usage=told + Usage(input_tokens=max(untold, 0)))

    def charges(self) -> list[Charge]:
        """The replies that are known one by one, then whatever else the total holds."""
        spent = self.tracker.total or Usage(input_tokens=self._counted + self.latest_tokens())
        if not (rest := remainder(spent, self._told)).total_tokens:
            return self._told_charges
        if len(self._models) > 1:  # Its figures by model leave out thoughts and cached tokens.
            return [Charge(rest, is_other_model=True)]
        return [*self._told_charges, Charge(rest, next(iter(self._models), label(self.model)), is_total=True)]

    def latest_tokens(self) -> int:
        """The count of the hop under way, which is 0 until its reply has ended."""
        message = self.tracker.open_messages.get(None)
        return message.usage.total_tokens if message and message.usage else 0

    def before_wait(self) -> None:
        self._counted += self.latest_tokens()

    def host_call(self, name: str, arguments: Any, *, may_wait: bool = False) -> list[Event]:
        """The CLI makes one at a time, and announces no subagent's."""
        call = self.tracker.message(model=self.model).last_call
        if not call or call.ended:
            call = self._start_call(None, name, "client")
        call.identify(name=name)
        call.snapshot_input(arguments)
        call.end("complete")
        return self.tracker.take()

    def _asked_about(self, call: Json) -> None:
        self._call(call)

    def _update(self, update: Json, frame: Json) -> None:
        name = update["sessionUpdate"]
        if (kind := KINDS.get(name)) and update["content"].get("type") == "text":
            self._chunk(kind, update["content"]["text"], update.get("_meta") or {})
        elif name in ("tool_call", "tool_call_update"):
            if update.get("status") not in ("completed", "failed"):
                self._call(update)
            else:
                call = self._call(update) if name == "tool_call" else self.tracker.call(update.get("toolCallId"))
                self._result(call, update)
        else:
            if name == "usage_update" and (used := count_of(update.get("used"))) is not None:
                self._reply_ended(used)
            self.tracker.keep(frame)

    def _reply_ended(self, tokens: int) -> None:
        """This comes before a hop's calls, and is all that parts two hops that hold nothing else.

        Its one figure is input and output together. It counts as input until the true figures come.
        """
        self._retried = False
        self._message().count(input_tokens=tokens)
        self._recount(self._told)

    def _message(self) -> TrackedMessage:
        earlier = self.tracker.open_messages.get(None)
        if earlier and self._refused_call:
            earlier.end()
        self._refused_call = False
        message = self.tracker.message_after_calls(self.model)
        if earlier and earlier.ended and earlier.usage:
            self._counted += earlier.usage.total_tokens
        return message

    def _chunk(self, kind: Kind, text: str, meta: Json) -> None:
        if kind == "reasoning" and _RETRY_NOTICE.match(text):
            self._retrying = self._retried = True
            if why := _REJECTED.search(text):
                self._rejected = why[0]
            self.tracker.notice(text)
            return
        if kind == "text":
            self._rejected = None
        if self._retrying or meta.get("reset"):
            self._start_over(only_text=not self._retrying)
        if not self._prose or self._prose[-1].kind != kind or self._prose[-1].ended:
            message = self._message()
            message.close("prose")
            self._prose.append(message.start("prose", kind))
        self._prose[-1].add(text)

    def _start_over(self, *, only_text: bool = False) -> None:
        """The cut output stands until a retry has something to put in its place."""
        self.start_over(only_text=only_text)
        self._retrying = False

    def _call(self, update: Json) -> TrackedCall:
        """A call has a title and a kind, but this CLI gives no input."""
        if call := self._running(update):
            return call
        id = label(update.get("toolCallId")) or ""
        if self._host_prefix and id.startswith(self._host_prefix):
            return self._start_call(id, id.removeprefix(self._host_prefix).rsplit("__", 1)[0], "client")
        call = self._start_call(id, update.get("kind"), "provider")
        call.snapshot_input({"title": update["title"]} if "title" in update else None)
        call.native = {key: update[key] for key in ("rawInput", "locations") if update.get(key)}
        call.end("complete")
        return call

    def _start_call(self, id: str | None, name: object, executor: Executor) -> TrackedCall:
        if self._retrying:
            self._start_over()
        self._prose, self._retried, self._rejected = [], False, None
        message = self.tracker.message(model=self.model)
        message.close("prose")
        return message.start_call("call", id, name, executor=executor)

    def _result(self, call: TrackedCall | None, update: Json) -> None:
        if message := self.tracker.open_messages.get(None):
            message.close("prose")
        if not call:
            self._prose, self._retried, self._rejected, self._refused_call = [], False, None, True
        self._give_result(call, update, update.get("content") or [])

    def _ending(self, result: Json, evidence: Evidence | None) -> None:
        reason, usage = result["stopReason"], result.get("usage") or {}
        if failure := self._failure(reason, usage, evidence or Evidence()):
            self.tracker.fail(failure)
        if reason == "end_turn" and evidence:
            if evidence.prompt_blocked:
                reason = "content_filter"
            elif evidence.reason != "stop":
                reason = evidence.reason
            if not (reason or failure):
                self.tracker.notice(_NO_REASON)
            elif reason == "length" or evidence.prompt_blocked:
                self._message()  # The reply may have said nothing, and an earlier one's text is not its own.
        if usage:
            total = usage_of(*counts_of(usage))  # It leaves out the replies that the CLI asked for again.
            self._spend(replace(self._told if self._told.total_tokens > total.total_tokens else total, native=usage))
            match result.get("_meta"):
                case {"quota": {"model_usage": list(models)}}:
                    self._models = [label(each.get("model")) for each in models if isinstance(each, dict)]
        self._prose = []
        self.tracker.finish(reason)

    def _failure(self, reason: str, usage: Json, evidence: Evidence) -> Failure | None:
        match reason:
            case "max_turn_requests" if evidence.looped or self._prose:  # Its limit is met only between two hops.
                return provider_failure("PROVIDER_FAILED", "The CLI stopped the model for repeating itself.")
            case "max_tokens" if not self._prose:  # It says this of a request that it did not send.
                return provider_failure("PROVIDER_CONTEXT_OVERFLOW", "The request does not fit the model's window.")
            case "end_turn" if evidence.reason != "length" and not evidence.prompt_blocked:
                return self._rejection(usage, evidence)
        return stopped_by(reason)

    def _rejection(self, usage: Json, evidence: Evidence) -> Failure | None:
        """The CLI says `end_turn` even when it has given up on a reply, but counts no tokens for one that was cut.

        Some gateways count none for any reply, so there must have been a retry or an earlier count as well.
        """
        rejected = evidence.rejected if evidence.reason else self._rejected
        if rejected and rejected != "NO_FINISH_REASON":
            is_blocked = evidence.reason == "content_filter" or rejected.endswith("_BLOCKED")
            text = f"The CLI gave up on the model's reply ({rejected})."
            return provider_failure("PROVIDER_CONTENT_FILTERED" if is_blocked else "PROVIDER_FAILED", text)
        latest = self.latest_tokens()
        total, seen = count_of(usage.get("totalTokens")), self._counted + latest
        if rejected or (total == seen and (self._retried or (not latest and self._counted > 0))):
            return provider_failure("PROVIDER_STREAM_CUT", "The CLI gave up on a reply that was cut.")
        return None

    def _spend(self, total: Usage) -> None:
        """The last message takes what the earlier ones have not, so that they add up to the total."""
        if self._told.total_tokens:  # The total takes the place of what was counted meanwhile.
            self.tracker.summarise(usage=total)
        else:
            self.tracker.spend(total, by_message=False)
        if message := self.tracker.open_messages.get(None):
            rest = total.input_tokens and max(total.input_tokens - self._counted, 0)
            message.usage = replace(total, input_tokens=rest)
            self.tracker.changed[message] = None
        self._counted = 0


def usage_of(*figures: object) -> Usage:
    """From the figures in the order of `Usage`'s. The CLI's output leaves thoughts out, as the API's does."""
    counts: list[Any] = [count_of(figure) for figure in figures]
    prompt, answer, thoughts, *cached = counts
    return Usage(prompt, (answer or 0) + thoughts if thoughts else answer, thoughts, *cached)
