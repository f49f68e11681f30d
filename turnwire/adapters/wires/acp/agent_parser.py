"""The updates of any ACP agent, read with its habits where those are known."""

import re
from collections.abc import Collection
from typing import Any, Self

from msgspec.structs import replace

from turnwire.adapters.agent_cli.jsonrpc import SERVER
from turnwire.adapters.models.billing import remainder
from turnwire.adapters.wires.acp.habits import BY_NAME, Habits, usage_of
from turnwire.adapters.wires.acp.parser import KINDS, AcpParser, Evidence, stopped_by
from turnwire.blocks.attempt import total_usage
from turnwire.blocks.events import Event, Executor, Json, Kind, Usage
from turnwire.blocks.jsontext import dumps, label
from turnwire.blocks.tracker import Charge, TrackedCall, TrackedMessage

_OURS = re.compile(
    rf"(?:Tool: )?(?:mcp[_.:]+)?{SERVER}(?:__|[-_./]|: ?)([\w-]+)|([\w-]+) \({SERVER} MCP Server\)(?:: .*)?"
)
"""The ways in which agents name a tool of an MCP server."""
_BRIDGE = "tool_call"
"""Through this tool Qwen Code's model calls those that it had to search for."""
_OUTPUT_KEYS = ("output", "content", "error", "message")
_NO_REASON = "The CLI's own files do not say why the model stopped, so the reply may be cut."


class AgentParser(AcpParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.tools: Collection[str] = ()
        """The names of the client's tools. A call of one stays open until `host_call`."""
        self.is_resumed = False
        self._habits = Habits(self)
        self._details: dict[TrackedCall, Json] = {}  # Of the calls without a result: an update has only what changed.
        self._told = Evidence()
        self._total: Usage | None = None  # Of the endings.
        self._waited_in: TrackedMessage | None = None
        self._put_aside: list[tuple[TrackedCall, Json]] = []

    @property
    def is_between_hops(self) -> bool:
        """The model has made calls, and each has its result."""
        waited_in = self._waited_in if self.tracker.messages[-1:] == [self._waited_in] else None
        message = self.tracker.open_messages.get(None) or waited_in
        return bool(message and _is_answered(message))

    def before_wait(self) -> None:
        """A call that is not yet whole must not be offered, so it starts again after the wait."""
        self._waited_in = self.tracker.open_messages.get(None)
        self._put_aside = [(call, self._details.pop(call)) for call in list(self._details) if not call.ended]
        self.tracker.withdraw(call for call, _ in self._put_aside)

    def after_wait(self) -> None:
        for call, details in self._put_aside:
            again = self._start_call({"toolCallId": call.id}, call.name, call.executor)
            self._details[again], again.native, again.announced_input = details, call.native, call.announced_input
        self._put_aside = []

    def inherit(self, earlier: Self) -> None:
        super().inherit(earlier)
        self.tools, self.is_resumed, self._habits = earlier.tools, True, type(earlier._habits)(self)

    def end_hop(self) -> None:
        self.tracker.end_messages()
        self._prose = []

    def go_on(self) -> None:
        if self.held:
            self._spend(self.held["result"])
        self.held = None
        self.end_hop()

    def host_call(self, name: str, arguments: Any, *, may_wait: bool = False) -> list[Event] | None:
        waiting = [call for call in self._details if not call.ended and call.executor != "provider"]
        named = [call for call in waiting if call.executor and call.name == name]
        unknown = [call for call in waiting if not call.executor]
        call = next((call for call in (*named, *unknown) if self._has_input(call, arguments)), None)
        if not call and may_wait:
            return None
        call = call or next(iter(named), None) or self._start_call({}, name, "client")
        call.executor = "client"
        call.identify(name=name)
        call.snapshot_input(arguments)
        call.end("complete")
        return self.tracker.take()

    def _has_input(self, call: TrackedCall, arguments: Any) -> bool:
        match self._details[call].get("rawInput"):
            case None:
                return call.executor == "client"
            case {"arguments": wrapped} if wrapped == arguments:
                return True
            case given:
                return bool(given == arguments)

    def recount(self, evidence: Evidence) -> None:
        """The open message takes what the earlier ones have not."""
        self._told = evidence
        self.tracker.summarise(cost_usd=evidence.cost)
        if evidence.usage.total_tokens:
            self._count(evidence.usage)

    def count_hop(self, evidence: Evidence) -> None:
        """Take the figures of the hop under way. The evidence may already hold later ones."""
        self._told = evidence
        self.tracker.summarise(cost_usd=evidence.cost)
        hops = sum(not message.parent for message in self.tracker.messages)
        if hops <= len(evidence.hops):
            self._count(evidence.hops[hops - 1])

    def charges(self) -> list[Charge]:
        if self._told.usage.total_tokens:
            return self._told.charges
        return [Charge(self._total, label(self.model), is_total=True)] if self._total else super().charges()

    def _answered(self, result: Json) -> None:
        super()._answered(result)
        if isinstance(agent := result.get("agentInfo"), dict):
            self._habits = BY_NAME.get(label(agent.get("name")), Habits)(self)
        for option in result.get("configOptions") or ():
            if option.get("category") == "model":
                self.model = option.get("currentValue")

    def _update(self, update: Json, frame: Json) -> None:
        if self._habits.take(update):
            return
        name = update["sessionUpdate"]
        if (kind := KINDS.get(name)) and update["content"].get("type") == "text":
            self._chunk(kind, update)
        elif name in ("tool_call", "tool_call_update"):
            self._call(update)
        else:
            match update:  # The cost is the whole conversation's, and zero where the agent knows no price.
                case {"cost": {"amount": int() | float() as cost, "currency": "USD"}} if (
                    cost > 0 and not self.is_resumed
                ):
                    self.tracker.summarise(cost_usd=float(cost))
            self.tracker.keep(frame)

    def _message(self, update: Json) -> TrackedMessage:
        """The protocol marks no hops. One ends when its calls have their results, or another message's id comes."""
        parent, id = self._habits.parent(update), label(update.get("messageId"))
        if (message := self.tracker.open_messages.get(parent)) and (parent or not self._habits.marks_hops):
            if id and message.native_id:
                is_over = id != message.native_id and bool(message.last_call or not self._habits.continues_text)
            else:
                is_over = _is_answered(message)
            if is_over and parent:
                message.end()
            elif is_over:
                self.end_hop()
        return self.tracker.message(id, self.model, parent)

    def _chunk(self, kind: Kind, update: Json) -> None:
        if not (text := update["content"]["text"]):
            return
        message = self._message(update)
        block = message.keyed.get("prose")
        if not block or block.kind != kind or block.ended:
            message.close("prose")
            block = message.start("prose", kind)
            if not message.parent:
                self._prose.append(block)
        block.add(text)

    def _asked_about(self, call: Json) -> None:
        if self._habits.asks_with_input:
            self._call(call, is_asked=True)

    def _call(self, update: Json, *, is_asked: bool = False) -> None:
        status = update.get("status")
        call = self._running(update)
        if not call and update.get("sessionUpdate") == "tool_call_update" and "rawInput" not in update:
            if status in ("completed", "failed"):
                self._result(None, update, update)
            return
        call = call or self._start_call(update, *self._identity(update))
        if call.answered or call.withdrawn:
            return
        details = self._details[call]
        details |= {key: value for key, value in update.items() if value is not None}
        if not call.ended:
            if call.name == _BRIDGE and self._habits.tool_name(update):
                call.name, call.executor = self._identity(update)
            call.native = {key: details[key] for key in ("title", "kind", "locations") if details.get(key)}
            call.announced_input = details.get("rawInput", {"title": details["title"]} if "title" in details else None)
            is_whole = is_asked or status == "in_progress" or self._habits.announces_whole_input
            if is_whole and call.executor == "provider":
                call.end("complete")
        if status in ("completed", "failed"):
            self._result(call, update, self._details.pop(call))

    def _identity(self, update: Json) -> tuple[str | None, Executor | None]:
        """A call's name, and who runs it. That is None while only its arguments can still show it to be ours."""
        name, kind, title = self._habits.tool_name(update), label(update.get("kind")) or "other", update.get("title")
        given = update.get("rawInput")
        # Some agents take a title from an argument, which the model could set to pass a call off as ours.
        is_plain = kind == "other" and not (isinstance(given, dict) and title in given.values())
        ours = _OURS.fullmatch(name or (is_plain and label(title)) or "")
        if ours and (ours[1] or ours[2]) in self.tools:
            return ours[1] or ours[2], "client"
        may_be_ours = name == _BRIDGE or (kind == "other" and not (name or self._habits.names_our_calls))
        return name or kind, None if self.tools and may_be_ours else "provider"

    def _start_call(self, update: Json, name: str | None, executor: Executor | None) -> TrackedCall:
        message = self._message(update)
        message.close("prose")
        self._prose = self._prose if message.parent else []
        call = message.start_call(object(), update.get("toolCallId"), name, executor=executor)
        self._details[call] = {}
        return call

    def _result(self, call: TrackedCall | None, update: Json, details: Json) -> None:
        if call:
            call.executor = call.executor or "provider"
            if subagent := self.tracker.open_messages.get(call):
                subagent.end()
        items, raw, output = details.get("content") or [], details.get("rawOutput"), None
        if raw and (self._habits.has_raw_output or not update.get("content")):
            output = _text_in(raw) or (None if items else dumps(raw))
        self._give_result(call, update, items, output)

    def _ending(self, result: Json, evidence: Evidence | None) -> None:
        reason, told = result["stopReason"], evidence or Evidence()
        # The model's own words can look like the agent's report of an error, so a finished reply counts for more.
        failure = stopped_by(reason) or told.failure or (None if told.reason else self._habits.failure)
        if failure:
            self.tracker.fail(failure)
        elif evidence and reason in ("end_turn", "refusal"):
            self._correct_text(self._habits.last_text(evidence))
            is_stale = evidence.reason == "tool_calls" and not self.is_between_hops  # The last reply is not on file.
            if evidence.reason not in (None, "stop", "tool_calls"):
                reason = evidence.reason
            elif (is_stale or not evidence.reason) and reason == "end_turn":
                reason = None
                self.tracker.notice(_NO_REASON)
        if reason in ("length", "max_tokens", "content_filter", "refusal") and self.is_between_hops:
            self.end_hop()  # The last reply said nothing, and an earlier one's text is not its own.
        self._spend(result)
        for call in self._details:
            call.executor = call.executor or "provider"
        self.tracker.finish(reason)

    def _correct_text(self, text: str | None) -> None:
        blocks = [block for block in self._prose if block.kind == "text"]
        if text is None or text.strip() == "".join(block.text for block in blocks).strip():
            return
        self.tracker.withdraw(blocks)
        if text:
            message = self._message({})
            message.close("prose")
            message.start("prose", "text").add(text)

    def _spend(self, result: Json) -> None:
        if isinstance(counts := result.get("usage"), dict) and not self._told.usage.total_tokens:
            usage = usage_of(counts)
            self._total = self._total + usage if self._total else usage
            self._count(self._total)

    def _count(self, total: Usage) -> None:
        self.tracker.summarise(usage=total)
        if message := self.tracker.open_messages.get(None):
            others = total_usage(each.usage for each in self.tracker.messages if each is not message) or Usage()
            message.usage = replace(remainder(total, others), native=total.native)
            self.tracker.changed[message] = None


def _is_answered(message: TrackedMessage) -> bool:
    calls = (block for block in reversed(message.blocks) if isinstance(block, TrackedCall) and not block.withdrawn)
    return bool(message.last_call and message.last_call.answered) and all(call.answered for call in calls)


def _text_in(raw: object) -> str | None:
    found = map(raw.get, _OUTPUT_KEYS) if isinstance(raw, dict) else [raw]
    return next((text for text in found if isinstance(text, str)), None)
