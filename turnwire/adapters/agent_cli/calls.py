"""The calls of one turn of a CLI, and the requests that it makes about them: to run one of ours, or one of its own.

A request that has no answer yet waits here. Once the CLI can do nothing else, the attempt ends, and a later one brings
the answer: to this object if the process was held, and otherwise to a new one, which gives it to an identical call.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from turnwire.adapters.agent_cli.conversation import digest_of_json, words_in
from turnwire.adapters.agent_cli.permission import Allow, Asking, Deny, Permission, Permit, answered, decision_of
from turnwire.adapters.building.request import Request
from turnwire.blocks.checkpoint import mid_turn_of
from turnwire.blocks.events import (
    NOT_RUN,
    BlocksWithdrawn,
    Event,
    Json,
    Notice,
    ToolCallEnd,
    ToolResult,
    Waiting,
    denied,
    not_run,
    outcome_unknown,
    refusal,
)
from turnwire.blocks.jsontext import dumps, encodable
from turnwire.blocks.messages import ResultPart
from turnwire.blocks.state import TurnState
from turnwire.blocks.tracker import Tracker

PATIENCE = 60.0
"""Seconds that a request to run a call of ours waits for that call's end, which it may overtake."""
ANNOUNCING = 2.0
"""The same for a permission, which need not be about any call."""
_NO_RESULT = "It was given no result."


@dataclass(eq=False, slots=True)
class _OpenCall:
    own: ToolCallEnd
    """As the CLI made it."""
    shown: ToolCallEnd
    """The call that stands for it in the history, and gets its result."""
    message: str | None = None
    """None if the CLI never announced it, so that no result will come either."""
    is_nested: bool = False
    is_parent: bool = False
    is_claimed: bool = False
    is_permitted: bool = False
    is_let_go: bool = False
    """It was permitted in this attempt."""
    result: ToolResult | None = None
    """Ours, which takes the place of the CLI's."""


class Calls:
    """`in_order` says that the CLI starts no call with effects while an earlier one of its message is undecided."""

    def __init__(
        self,
        request: Request,
        seen: TurnState,
        wake: Callable[[], None],
        must_ask: Callable[[ToolCallEnd], bool],
        *,
        in_order: bool,
    ) -> None:
        self._request = request
        self._seen = seen
        self._wake = wake
        self._must_ask = must_ask
        self._in_order = in_order
        self.events: list[Event] = []
        """Our own, for the next batch."""
        self._open: dict[str, _OpenCall] = {}  # By the CLI's own block, until the CLI gives a result.
        self._has_seen_more = asyncio.Event()
        self._undecided: list[Permission] = []
        self._refused: set[str] = set()
        left_off = mid_turn_of(request.history)
        self._noted: list[str] | None = None if left_off else []
        self._waits: list[tuple[_OpenCall, Waiting | None]] = []
        self._attempt: asyncio.Future[None] = asyncio.get_running_loop().create_future()  # Done when the next begins.
        self._queued: list[_OpenCall] = []  # Withdrawn at a wait, until the next attempt.
        self._is_attached = True
        self._busy = 0
        self._granted = list(request.granted)
        # What a process that is gone was owed. The model may well make those calls again.
        self._owed = {call.block: (call, result) for call, result in left_off.calls} if left_off else {}
        self._may_repeat = bool(left_off and not words_in(request.history[left_off.end :]))

    # What the reader sees.

    def shown(self, batch: list[Event]) -> list[Event]:
        """The batch with our own events, each result under the call that stands for it, and none given twice."""
        if not (self._open or self.events):
            return batch
        events, self.events = self.events, []
        for event in batch:
            if not (isinstance(event, ToolResult) and (call := self._open.get(event.block or ""))):
                events.append(event)
                continue
            del self._open[call.own.block]
            if not call.result:
                events.append(replace(event, block=call.shown.block, id=call.shown.id))
        return events

    def delivered(self, batch: list[Event]) -> None:
        """Go on from a batch that the reader has seen. A call must not run before that."""
        for event in batch:
            if isinstance(event, ToolCallEnd) and event.status == "complete" and event.block not in self._seen.results:
                block = self._seen.blocks[event.block]
                self._open[event.block] = _OpenCall(event, event, block.start.message, is_nested=bool(block.parent))
                if parent := self._open.get(block.parent or ""):
                    parent.is_parent = True
                self._has_seen_more.set()
            elif isinstance(event, BlocksWithdrawn):
                self._open = {id: call for id, call in self._open.items() if call.shown.block not in event.blocks}

    @property
    def are_running(self) -> bool:
        """Whether the model's own hop has calls without a result, so that its next has not begun."""
        return self._is_attached and any(not call.is_nested for call in self._open.values())

    # The CLI's requests.

    @asynccontextmanager
    async def busy(self) -> AsyncIterator[None]:
        """Around work for which the attempt must stay open. Between two attempts, it waits for the next."""
        while not self._is_attached:
            await asyncio.shield(self._attempt)
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            if self._waits:
                self._wake()

    async def run(self, native_id: str | None, name: str | None, arguments: Any) -> ToolResult:
        """Get the result of the call of ours that the CLI asks for, which runs only once.

        Where the request has no native id, its name and arguments tell which call it means.
        """

        def is_meant(call: _OpenCall) -> bool:
            is_same = call.own.id == native_id if native_id else call.own.input == arguments
            return is_same and (call.own.name, call.own.executor, call.is_claimed) == (name, "client", False)

        async with self.busy():
            if not (call := await self._announced(is_meant, PATIENCE)):
                return ToolResult(text=f"{name} did not run: the CLI's output holds no such call.", is_error=True)
            call.is_claimed = True
            self._take_for_repeat(call)
            while not call.result:
                supervisor = self._request.supervisor
                outcome = await supervisor.call_tool(call.shown) if supervisor else None
                if isinstance(outcome, ToolResult):
                    call.result = outcome
                    self._seen.extend([outcome])
                else:
                    await self._wait(call, outcome)
            return replace(call.result, block=call.own.block)

    async def decide(self, permit: Permit | None, permission: Permission, asking: Asking, cwd: str) -> Allow | Deny:
        """Decide a request of the CLI that works in `cwd`. A denial's reason is for the model, and may be empty."""
        if not permit:
            return Deny()
        async with self.busy():
            self._undecided.append(permission)
            await self.note_unstarted()
            if permit == "ask":
                decision = await self._ask(permission, asking, cwd)
            elif isinstance(decision := await decision_of(permit, permission), Deny) and decision.reason:
                decision = self._deny(permission, refusal(decision.reason), decision.reason)
            is_changed = isinstance(decision, Allow) and decision.input not in (None, permission.input)
            if is_changed and not asking.takes_input:
                why = "It was allowed only with other arguments, which this CLI cannot take."
                self.events.append(Notice(f"{permission.name} was refused. {why}"))
                decision = self._deny(permission, why)
            self._undecided = [each for each in self._undecided if each is not permission]
            if call := self._asked_about(permission):
                call.is_permitted = call.is_let_go = isinstance(decision, Allow)
                if not call.is_permitted:
                    self._refused.add(call.shown.block)
            await self.note_unstarted()
            return decision

    async def refuse(self, permission: Permission, why: str) -> None:
        """Record that the call was not run, where no answer could change that."""
        async with self.busy():
            self._deny(permission, why)

    def _deny(self, permission: Permission, why: str, users_reason: str | None = None) -> Deny:
        if (call := self._asked_about(permission)) and not call.result:
            self._give(call, denied(call.shown, users_reason) if users_reason else not_run(call.shown, why))
        return Deny(f"{NOT_RUN} {why}")

    async def _ask(self, permission: Permission, asking: Asking, cwd: str) -> Allow | Deny:
        """Have a person decide, unless one has. An approval is used once, and only for what was approved."""
        key = digest_of_json([permission.name, permission.input, asking.terms, cwd])
        call = await self._announced(lambda each: each.own.id == permission.id, ANNOUNCING) if permission.id else None
        if not call:
            name, input = (permission.name, permission.input) if permission.name else ("permission", asking.terms)
            end = ToolCallEnd("", dumps(input), "complete", name=name, executor="provider", input=input)
            call = _OpenCall(end, end)
        while True:
            for granted in self._granted:
                item, answer = granted
                if item.permission == key and (item.block == call.shown.block or item.block in self._owed):
                    self._granted.remove(granted)
                    if item.block in self._owed:
                        self._stand_in(call, *self._owed.pop(item.block))
                    if not (call.message or call.result):
                        self._give(call, result_of_answer(call.shown, answer))
                    return answered(permission, asking.questions, answer)
            if call.result:
                return Deny(call.result.text)
            details = f" ({dumps(asking.details)})" if asking.details else ""
            prompt = encodable(asking.prompt or f"Run {call.own.name} with {dumps(call.own.input)}{details}?")
            item = Waiting("", "input" if asking.questions else "approval", prompt, "INPUT_REQUIRED", permission=key)
            await self._wait(call, item)

    async def _announced(self, is_meant: Callable[[_OpenCall], bool], patience: float) -> _OpenCall | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not (call := next(filter(is_meant, self._open.values()), None)):
                    self._has_seen_more.clear()
                    await self._has_seen_more.wait()
                return call
        return None

    def _asked_about(self, permission: Permission) -> _OpenCall | None:
        return next((call for call in self._open.values() if permission.id and call.own.id == permission.id), None)

    def _give(self, call: _OpenCall, result: ToolResult) -> None:
        call.result = result
        self.events.append(result)
        self._wake()

    def _take_for_repeat(self, call: _OpenCall) -> None:
        """A restarted model that at once repeats a call of ours gets the result that it was owed."""
        if not (self._may_repeat and self._seen.round <= 1) or call.shown is not call.own:
            return
        for owed, result in self._owed.values():
            is_same = (owed.name, owed.input, owed.executor) == (call.own.name, call.own.input, "client")
            if is_same and result and (result.get("denied") or not result["text"].startswith(NOT_RUN)):
                self._stand_in(call, *self._owed.pop(owed.block))
                return

    def _stand_in(self, call: _OpenCall, earlier: ToolCallEnd, result: ResultPart | None) -> None:
        """The history has this call already, so its repetition is taken back."""
        if call.message:
            self.events.append(BlocksWithdrawn([call.shown.block]))
            self._wake()
        call.shown, call.result, call.is_nested = earlier, result and _result_of(earlier, result), False

    # What cannot have run.

    def unstarted(self, *, at_wait: bool = False) -> list[str]:
        blocking = [self._asked_about(permission) for permission in self._undecided]
        blocking += [call for call, _ in self._waits] if at_wait else []
        blocks = {item.block for item, _ in self._granted} | self._refused
        messages = set()
        for call in self._open.values():
            is_behind = call.message in messages and not (call.is_parent or call.is_let_go)
            if call in blocking or is_behind or (self._must_ask(call.own) and not call.is_permitted):
                blocks |= {call.shown.block} if call.own.executor == "provider" else set()
                messages |= {call.message} if self._in_order else set()
        return sorted(blocks)

    @property
    def has_news_of_unstarted(self) -> bool:
        return bool(self._undecided and self._is_attached) and self.unstarted() != self._noted

    async def note_unstarted(self) -> None:
        if self._request.supervisor and (blocks := self.unstarted()) != self._noted:
            self._noted = blocks
            await self._request.supervisor.note_unstarted(blocks)

    # Waiting.

    async def _wait(self, call: _OpenCall, item: Waiting | None) -> None:
        """Return once the next attempt has begun."""
        self._waits.append((call, item))
        self._busy -= 1
        self._wake()
        try:
            await asyncio.shield(self._attempt)
        finally:
            self._busy += 1
            self._waits = [each for each in self._waits if each[0] is not call]

    @property
    def only_wait(self) -> bool:
        """A request waits, and nothing else is under way on our side."""
        return bool(self._waits) and not (self._busy or self.events)

    @property
    def has_waits(self) -> bool:
        return bool(self._waits)

    def open_names(self) -> set[str | None]:
        """What a history may call those without a result: their blocks, or in a framework's their native ids."""
        calls = [*self._open.values(), *(call for call, _ in self._waits)]
        return {
            name for call in calls if call not in self._queued for name in (call.shown.block, call.shown.id) if name
        }

    @property
    def expect_result(self) -> bool:
        """A call that was just permitted is running, and its result had best come in this attempt."""
        return any(call.is_let_go and not call.is_parent for call in self._open.values())

    def leave(self, tracker: Tracker) -> list[Event]:
        """End the attempt at the requests that wait, and give its last events.

        A history leaves subagents out, and a front end sends no answer while a reply has other open calls. So calls
        that wait come alone, in a message of the model's, and those that queue behind them in the next attempt.
        """
        self._is_attached, supervisor = False, self._request.supervisor
        ours = [(call, item) for call, item in self._waits if not (item and item.permission)]
        waits = ours or self._waits[:1]  # Half an answer could not be kept, so permissions are asked one by one.
        waiting, unstarted = [call for call, _ in waits], self.unstarted(at_wait=True)
        others = [call for call in self._open.values() if not (call.result or call in waiting)]
        if supervisor:
            self._queued = [call for call in others if call.own.executor == "client" or call.shown.block in unstarted]
            others = [call for call in others if call not in self._queued]
        is_crowded = bool(supervisor and others)
        nested = [call for call in others if call.is_nested]
        moved = [call for call in waiting if is_crowded or call.is_nested or not call.shown.block]
        moved = [call for call in moved if call.shown.block in ("", *self._seen.blocks)]
        withdrawn = [call.shown.block for call in (*self._queued, *nested, *moved) if call.shown.block]
        if message := tracker.open_messages.get(None):
            message.stop = message.stop or "tool_use"
        tracker.end_messages()
        events = [*tracker.take(), *([BlocksWithdrawn(withdrawn)] if withdrawn else [])]
        events += [*_listed(tracker, nested), *_listed(tracker, moved), *self.leftovers()]
        if supervisor:
            supervisor.wait_for([replace(item, block=call.shown.block) for call, item in waits if item])
        return events

    def leftovers(self) -> list[Event]:
        """Our last events, with the results of approved calls that a restarted model has not made again."""
        unused = [self._owed[item.block] for item, _ in self._granted if item.block in self._owed]
        events, self.events, self._granted, self._owed = self.events, [], [], {}
        why = "It was approved, but the CLI had been restarted and its model did not make the same call again."
        return [*events, *(not_run(call, why) for call, result in unused if not result)]

    async def attach(self, request: Request, seen: TurnState, tracker: Tracker) -> None:
        """Go on in a new attempt, whose history or `granted` has the answers."""
        self._request, self._seen, self._granted, self._noted = request, seen, list(request.granted), None
        if request.supervisor and self._queued:
            request.supervisor.record(events := _listed(tracker, self._queued))
            seen.extend(events)
        self._queued = []
        left_off = mid_turn_of(request.history)
        results = {call.block: result for call, result in left_off.calls if result} if left_off else {}
        waiting = [call for call, _ in self._waits]
        for call in dict.fromkeys([*self._open.values(), *waiting]):
            call.is_let_go = False
            # A framework names a call by its native id.
            if result := results.get(call.shown.block) or results.get(call.shown.id or ""):
                call.result = call.result or _result_of(call.shown, result)
            elif call.own.executor == "client" and not (request.supervisor or call.result):
                call.result = not_run(call.shown, _NO_RESULT)
        await self.note_unstarted()
        self._is_attached, self._waits = True, []
        attempt, self._attempt = self._attempt, asyncio.get_running_loop().create_future()
        attempt.set_result(None)


def results_of_restart(request: Request) -> list[ToolResult]:
    """The results of the calls that a process which is gone left open, but for those that were approved."""
    if not (left_off := mid_turn_of(request.history)):
        return []
    granted = {item.block: (item, answer) for item, answer in request.granted}
    results, why = [], "The CLI was stopped while it waited."
    for call in left_off.open_calls:
        item, answer = granted.get(call.block, (None, None))
        if not item:
            is_unrun = call.executor == "client" or call.block in left_off.checkpoint.get("unstarted", ())
            results.append((not_run if is_unrun else outcome_unknown)(call, why))
        elif item.kind == "input":
            results.append(result_of_answer(call, answer))
    return results


def result_of_answer(call: ToolCallEnd, answer: Any) -> ToolResult:
    match answer:
        case {"type": "allow", "input": {"answers": answers}}:
            answer = answers
    text = "The user allowed it." if answer is True else f"The user answered: {dumps(answer)}"
    return ToolResult(block=call.block, id=call.id, text=encodable(text))


def _listed(tracker: Tracker, calls: list[_OpenCall]) -> list[Event]:
    """The events of a message with a copy of each call, which stands for it from now on."""
    for call in calls:
        message = tracker.message()
        message.stop = "tool_use"
        copy = message.start_call(len(message.blocks), None, call.own.name, executor=call.own.executor)
        copy.id = call.own.id  # Not registered, since the parser must go on finding the CLI's own under it.
        copy.add(call.own.text)
        copy.end("complete")
        call.shown, call.is_nested = replace(call.own, block=copy.block), False
    tracker.end_messages()
    return tracker.take()


def _result_of(call: ToolCallEnd, part: ResultPart) -> ToolResult:
    media: list[Json] = [dict(each) for each in part.get("parts", ())]
    facts: Json = {"text": part["text"], "shown": part.get("shown"), "is_error": part.get("is_error", False)}
    return ToolResult(block=call.block, id=call.id, parts=media or None, **facts)
