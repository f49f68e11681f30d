"""What a turn has done so far, as a pure fold of its events.

The loop asks this state for its next step, and an abort, a drain and a crash all have it close the turn. Outcomes,
snapshots, bridges, front ends, tracing and the inspector read it too, so none of them keeps books of its own.

    TurnState
      AttemptState      one request to a provider
        MessageState    one message, the model's or a subagent's
          BlockState    one block

Any run of events will do: a turn, a bare stream, or a part of either. The deltas of a block that ends can be left out.
"""

from collections.abc import Container, Iterable, Mapping
from itertools import takewhile
from typing import Any, Literal, NamedTuple, cast

from msgspec.structs import replace

from turnwire.blocks.attempt import AttemptState, BlockState, MessageState, is_commentary, pauses_text, total_usage
from turnwire.blocks.checkpoint import mid_turn_of
from turnwire.blocks.context import marker
from turnwire.blocks.events import (
    BLOCK_EVENTS,
    AttemptEnd,
    AttemptStart,
    AttemptUpdate,
    BlockDelta,
    BlockEnd,
    BlockStart,
    BlocksWithdrawn,
    Compacted,
    Event,
    Feedback,
    Json,
    MessageEnd,
    MessageStart,
    Native,
    Notice,
    Retried,
    Steered,
    Stop,
    StreamEnd,
    ToolCallEnd,
    ToolResult,
    TurnEnd,
    TurnStart,
    Usage,
    Waiting,
    counts_only,
    not_run,
    outcome_unknown,
    to_dict,
)
from turnwire.blocks.messages import History, Message, Part, text_of, unanswered_calls
from turnwire.blocks.stops import FINISHED
from turnwire.classification.failure import Failure, interrupted

NextStep = Literal["ask", "retry", "correct", "continue", "call", "answer"]
ENDED_FIRST = "The turn ended first."


def fold(events: Iterable[Event]) -> list[Message]:
    """Make the messages that `events`, of a stream or a turn, add to a conversation.

    Withdrawn blocks and subagents' messages are left out, and a block that never ended is kept as cut.
    """
    return TurnState(events).messages()


class FinalText(NamedTuple):
    text: str
    cut: bool


class TurnState:
    """The state after `events`. `history` is the conversation before the turn, which may end on unanswered calls."""

    def __init__(self, events: Iterable[Event] = (), history: History = ()) -> None:
        self.start: TurnStart | None = None
        self.end: TurnEnd | None = None
        self.attempts: list[AttemptState] = []
        self.requests: list[AttemptState] = []
        """The attempts, with those that asked for a summary among them."""
        self.has_compacted = False
        """The context has been compacted since the latest attempt began."""
        self.blocks: dict[str, BlockState] = {}
        """By id, in the order of their starts, withdrawn ones included."""
        self.results: dict[str | None, ToolResult] = {}
        """By the call's block."""
        left_off = mid_turn_of(history)
        left = left_off.open_calls if left_off else unanswered_calls(history)
        self.open_calls = {call.block: call for call in left if call.executor == "client"}
        """The standing calls that are ours to run and have no result yet, by block."""
        self.cli_calls = {call.block: call for call in left if call.executor == "provider"}
        """The same of a CLI's own calls, where an earlier turn left it waiting."""
        self.unstarted: set[str] = set(left_off.checkpoint.get("unstarted", ())) if left_off else set()
        """A CLI's own calls that cannot have begun, for want of a permission."""
        self.notices: list[str] = []
        self.round = 0
        """Goes up when the model calls a tool after it was given a result."""
        self._round_is_over = True
        self._paused_text = _paused_text(history)
        self.retried = Retried(0)
        """What the turn took over from the one that it retries, which is nothing if it retries none."""
        self._messages: dict[str, MessageState] = {}
        self._entries: list[MessageState | Message | str] = []  # A string is the conversation that ended there.
        self._earlier_results: list[ToolResult] = []
        self._conversation: str | None = None
        self._earlier_usage: Usage | None = None  # Of every attempt but the latest.
        self._earlier_cost: float | None = None
        self._earlier_unpriced: list[AttemptState] = []
        self._call: str | None = None  # The call that it runs in, if it is a subagent's.
        self._subagents: dict[str, TurnState] = {}  # Ours, by their calls. A CLI's are a part of its attempt.
        self._nested: dict[str | None, TurnState] = {}  # The subagent of each of their messages and blocks.
        self.extend(events)

    def extend(self, events: Iterable[Event]) -> None:
        """Take the next events into account."""
        blocks = self.blocks
        for event in events:
            if not isinstance(event, BlockDelta):
                self._add(event)
            elif block := blocks.get(event.block):
                block.deltas.append(event.delta)

    # What the turn has done.

    @property
    def attempt(self) -> AttemptState:
        """The latest attempt, or an empty one before the first."""
        return self.attempts[-1] if self.attempts else AttemptState()

    @property
    def _request(self) -> AttemptState:
        return self.requests[-1] if self.requests else AttemptState()

    @property
    def hops(self) -> int:
        """How many hops have begun. A CLI makes one for each of its messages."""
        attempt = self.attempt
        messages = sum(not message.start.parent for message in attempt.messages) if attempt.is_cli else 1
        return attempt.start.hop + max(messages, 1) - 1 if attempt.start else 0

    @property
    def usage(self) -> Usage | None:
        """The tokens of every attempt, withdrawn and unfinished ones included."""
        return (self.end and self.end.usage) or self._usage_with(self._request.usage)

    @property
    def usage_before_message(self) -> Usage | None:
        """The same, as it stood when the latest message began."""
        return self._usage_with(*(message.usage for message in self._request.messages[:-1] if message.ended))

    def _usage_with(self, *latest: Usage | None) -> Usage | None:
        nested = (each.usage for each in self._subagents.values())
        return total_usage((self._earlier_usage, *latest, *nested))

    @property
    def all_requests(self) -> list[AttemptState]:
        """Its own requests, and then its subagents'."""
        return self.requests + [request for each in self._subagents.values() for request in each.all_requests]

    @property
    def usages(self) -> list[Usage]:
        return [usage for request in self.all_requests if (usage := request.usage)]

    @property
    def cost_usd(self) -> float | None:
        """The cost of every attempt, or None if that of one is unknown."""
        return None if self.unpriced else self.known_cost_usd

    @property
    def unpriced(self) -> list[AttemptState]:
        """The attempts whose cost is unknown."""
        latest = [self._request] if self._request.is_unpriced else []
        return [*self._earlier_unpriced, *latest, *(one for each in self._subagents.values() for one in each.unpriced)]

    @property
    def budgeted_cost(self) -> float | None:
        """What counts against a budget, or None if that is unknown.

        A reply that broke off before its usage is left out, as it is from the tokens: it would forbid its own retry.
        """
        return None if any(not attempt.failure for attempt in self.unpriced) else self.known_cost_usd or 0

    @property
    def known_cost_usd(self) -> float | None:
        """The cost of the attempts that have one."""
        nested = (each.known_cost_usd for each in self._subagents.values())
        return _sum(self._earlier_cost, self._request.totals.cost_usd, *nested)

    @property
    def reply(self) -> MessageState | None:
        """The last message that is not a subagent's."""
        return next((entry for entry in reversed(self._entries) if isinstance(entry, MessageState)), None)

    @property
    def stop(self) -> Stop | None:
        return reply.final.stop if (reply := self.reply) else self.retried.stop

    @property
    def standing(self) -> list[BlockEnd]:
        """The end of each block that was not withdrawn, subagents' too, in the order of their starts."""
        return [block.final for block in self.blocks.values() if not block.withdrawn]

    def messages(self, *, open_blocks: bool = True) -> list[Message]:
        """What the turn adds to the history. An open block is there as cut, or left out. Do not change them."""
        # Answers to the previous turn's calls come before this turn's input, right after the calls themselves.
        messages = _tool_messages(self._earlier_results)
        for entry in (*self._entries, self._conversation):
            if isinstance(entry, MessageState):
                messages += self.messages_of(entry, open_blocks=open_blocks)
            elif isinstance(entry, dict):
                messages.append(entry)
            elif entry and messages:
                messages[-1] = {**messages[-1], "conversation": entry}
        return messages

    def messages_of(self, message: MessageState, *, open_blocks: bool = True) -> list[Message]:
        """One message as the history holds it, followed by the results of its calls."""
        if message.folded is not None:
            return message.folded
        start, end = message.start, message.final
        items = [item for item in message.content if self._stands(item, open_blocks)]
        order = {item.start.block: place for place, item in enumerate(items) if isinstance(item, BlockState)}
        folded: list[Message] = []
        # Native parts stand alone only in a message that came to its stop and had nothing withdrawn.
        if order or (items and end.stop and len(items) == len(message.content)):
            content = [_part_of(item.final if isinstance(item, BlockState) else item) for item in items]
            facts = {"dialect": start.dialect, "issuer": start.issuer, "model": start.model}
            facts |= {"stop": end.stop, "native": cast(Any, end.native)}
            said = {"role": "assistant", "content": content} | {key: fact for key, fact in facts.items() if fact}
            results = sorted(
                (each for each in message.results if each.block in order), key=lambda r: order[r.block or ""]
            )
            folded = [cast(Message, said), *_tool_messages(results)]
        message.folded = folded if message.ended else None
        return folded

    def answer(self, *, fall_back: bool = True) -> FinalText:
        """The text that answers the user, and whether it stopped short.

        With `fall_back`, an earlier message's text stands in if the last finished with none.
        """
        if not (messages := self._replies()):
            retried = self.retried
            return FinalText(retried.answer or "", cut=retried.answer is not None and retried.stop not in FINISHED)
        last, attempt = messages[-1], self.attempt
        stop, kinds = last.final.stop, {block.kind for block in last.standing}
        failure = self.end.failure if self.end else attempt.failure
        if (
            failure
            and stop in FINISHED
            and (not attempt.reply or (stop and last.results and failure.cause == "provider"))
        ):
            return FinalText("", cut=True)  # The message that was to follow this one never began.
        cut = stop not in FINISHED or (stop == "tool_use" and "tool_call" not in kinds)
        cut = cut or bool(failure and (stop != "end" or last.results or attempt.followed_by))
        fall_back = fall_back and not cut and "refusal" not in kinds
        texts: list[BlockEnd] = []
        while messages:
            texts[:0] = messages.pop().last_words
            if (texts or not fall_back) and not (messages and messages[-1].runs_on):
                break
        texts = [block for block in texts if not is_commentary(block)] or ([] if cut else texts)
        is_resumed = not messages and self.start and self.start.input is None
        text = (self._paused_text if is_resumed else "") + "".join(block.text for block in texts)
        return FinalText(text, cut or any(block.status == "cut" for block in texts))

    @property
    def paused(self) -> MessageState | None:
        """The message whose text the latest attempt goes on with."""
        earlier = (message for message in reversed(self._replies()) if message not in self.attempt.messages)
        return message if (message := next(earlier, None)) and message.runs_on else None

    def _replies(self) -> list[MessageState]:
        """The messages that are not a subagent's, but for earlier ones of which nothing stands."""
        messages = [entry for entry in self._entries if isinstance(entry, MessageState)]
        return [message for message in messages[:-1] if message.standing] + messages[-1:]

    # What comes next.

    def next_step(self) -> NextStep:
        """What the turn needs now that its latest attempt has ended. The limits on each step are the loop's."""
        attempt = self.attempt
        if not self.attempts and self.retried.answer is not None:
            return "answer"
        if not attempt.end or attempt.followed_by == "feedback":
            return "ask"
        if attempt.failure:
            return "correct" if attempt.rejection else "retry"
        if attempt.is_cli:  # It has dealt with calls and pauses by itself.
            return "answer"
        if self.open_calls and not attempt.refused:
            return "call"
        if attempt.followed_by:
            return "ask"
        return "continue" if attempt.stop == "pause" else "answer"

    def hops_in_a_row(self, stop: Stop) -> int:
        """How many of the latest hops came to this stop. Attempts that were retried do not count."""
        hops = (attempt for attempt in reversed(self.attempts) if not attempt.failure or attempt.rejection)
        return sum(1 for _ in takewhile(lambda each: ("invalid" if each.rejection else each.stop) == stop, hops))

    @property
    def corrected_answers(self) -> int:
        """How often the model has been told that its finished answer was invalid."""
        return sum(attempt.followed_by == "feedback" and not attempt.failure for attempt in self.attempts)

    def withdrawal(self) -> list[Event]:
        """The event that takes back the latest attempt, except for calls that ran."""
        blocks = [block.block for block in self.attempt.standing if block.block not in self.results]
        return [BlocksWithdrawn(blocks)] if blocks else []

    # How it ends.

    def attempt_ending(self, failure: Failure | None) -> list[Event]:
        """The events that end the latest attempt where it stands, if it is still open."""
        attempt, totals = self._request, self._request.totals
        events: list[Any] = []
        for message in attempt.messages:
            events += (block.final for block in message.blocks if not block.end)
            events += () if message.ended else (message.final,)
        if attempt.start and not attempt.end:
            events.append(
                AttemptEnd(failure, totals.conversation, totals.cost_usd, usage=totals.usage, parent=self._call)
            )
        return events

    @property
    def may_have_tools_running(self) -> bool:
        """Whether a CLI, or an API with tools of its own, was broken off where nothing says what it has done."""
        stopped = (call for call in self._subagents if call not in self.results or self.results[call].unfinished)
        if any(self._subagents[call].may_have_tools_running for call in stopped):
            return True
        if (attempt := self.attempt).end and not attempt.failure:
            return False
        calls = (call for each in self.attempts for call in each.provider_calls)  # One may go on after a pause.
        may_be_cli = attempt.is_cli or (bool(attempt.messages) and not attempt.start)  # Format 1 does not say.
        return may_be_cli or bool(attempt.provider_calls) or any(call.block not in self.results for call in calls)

    def subagent_ending(self, block: str, failure: Failure | None) -> list[Event]:
        """The events that end what this call's subagent has left open. The call's own result follows them."""
        if not (subagent := self._subagents.get(block)):
            return []
        events = [event for nested in subagent._subagents for event in subagent.subagent_ending(nested, failure)]
        events += subagent.attempt_ending(failure or interrupted(ENDED_FIRST))
        calls = [
            *subagent.open_calls.values(),
            *subagent.attempt.provider_calls[: None if subagent.attempt.is_cli else 0],
        ]
        reason = failure.message if failure else ENDED_FIRST
        return [*events, *(subagent.stopped_result(call, reason) for call in subagent._unanswered(calls))]

    def close(
        self,
        failure: Failure | None,
        *,
        waiting: Mapping[str, Waiting] | None = None,
        started: Container[str] = (),
        structured_output: Any = None,
    ) -> list[Event]:
        """End the turn here. Returns the events that this has added, of which the last is `turn.end`.

        While a call is `waiting` all stay open, unless the turn failed. Those that were `started` may have had effects.
        """
        running = (block for block in self._subagents if block not in self.results)
        events = [event for block in running for event in self.subagent_ending(block, failure)]
        events += self.attempt_ending(failure)
        self.extend(events)
        waiting = {} if failure else waiting or {}
        reason = failure.message if failure else ENDED_FIRST
        results = [
            self.unfinished_result(call, reason, started=block in started)
            for block, call in self.open_calls.items()
            if call.status == "complete" and not waiting  # A cut call is dropped from later requests.
        ]
        results += (self.stopped_result(call, reason) for call in self._calls_that_died() if not waiting)
        self.extend(results)
        usage = counts_only(self.usage)
        end = TurnEnd(
            failure=failure,
            usage=usage,
            waiting=[waiting[block] for block in {**self.open_calls, **waiting} if block in waiting] or None,
            conversation=self._conversation,
            cost_usd=self.cost_usd,
            structured_output=structured_output,
            # With no usage either, only a zero here tells this turn from one that spent nothing.
            known_cost_usd=(self.known_cost_usd or (None if usage else 0.0)) if self.unpriced else None,
        )
        self._add(end)
        return [*events, *results, end]

    def unfinished_result(self, call: ToolCallEnd, reason: str, *, started: bool) -> ToolResult:
        """The result of a call that the turn's ending cuts short. It is marked for a retry, if the call was to run."""
        is_unknown = started or self.retried.reopened.get(call.block) == "unknown"
        result, attempt = (outcome_unknown if is_unknown else not_run)(call, reason), self.attempt
        if attempt.refused or (attempt.start and call.name in attempt.start.withheld):
            return result
        return replace(result, unfinished="unknown" if is_unknown else "not_run")

    def stopped_result(self, call: ToolCallEnd, reason: str) -> ToolResult:
        """The result of a call that was its provider's to run, and of which that will now say no more."""
        return (not_run if call.block in self.unstarted else outcome_unknown)(call, reason)

    def _calls_that_died(self) -> list[ToolCallEnd]:
        """A CLI's own tools die with it, unless it stopped in good order at a limit of its own.

        An API's need no result from us. Where the log does not say which it was, the outcome is unknown.
        """
        attempt = self.attempt
        died = attempt.is_cli and attempt.failure and attempt.failure.cause not in ("budget-hop", "budget-cost")
        calls = [*self.cli_calls.values()]
        calls += attempt.provider_calls if died or attempt.waits or not attempt.start else []
        return self._unanswered(calls)

    def _unanswered(self, calls: list[ToolCallEnd]) -> list[ToolCallEnd]:
        return [call for call in calls if call.status == "complete" and call.block not in self.results]

    # The fold.

    def _add(self, event: Event) -> None:
        if (self._subagents or isinstance(event, AttemptStart)) and (subagent := self._subagent_of(event)):
            self._add_nested(subagent, event)
            return
        match event:
            case BlockStart():
                self._start_block(event)
            case BlockEnd():
                self._end_block(event)
            case MessageStart():
                self._start_message(event)
            case MessageEnd():
                message = self._message(event.message)
                message.final, message.ended, message.folded = event, True, None
            case AttemptUpdate():
                self._update(event)
            case AttemptStart():
                self._start_attempt(event)
            case AttemptEnd() | StreamEnd():
                attempt = self._open_attempt()
                attempt.end = attempt.totals = event
                self._conversation = event.conversation if attempt is self.attempt else self._conversation
            case ToolResult():
                self._add_result(event)
            case TurnStart():
                self.start, self.end = event, None
                self.unstarted |= self.cli_calls.keys() & (event.answers or ())
                self._reopen(event.retried or Retried(0))
                if event.input is not None:
                    self._entries.append(_users_message(event.input, event.message_id))
            case TurnEnd():
                self.end, self._conversation = event, event.conversation
            case Native(message=str(id)) if id in self._messages:
                self._add_content(self._messages[id], event)
            case Notice():
                self.notices.append(event.text)
            case BlocksWithdrawn():
                self._withdraw(event.blocks)
            case Feedback():
                self.attempt.followed_by = "feedback"
                self.retried = replace(self.retried, answer=None, stop=None)
                self._add_message({"role": "user", "content": [{"type": "text", "text": event.text}], "feedback": True})
            case Steered():
                if not self.attempt.end:
                    self.attempt.steered_at = len(self.attempt.messages)
                self._add_message(_users_message(event.input, event.message_id))
            case Compacted():
                self.has_compacted = True
                self._add_message(marker(event))

    def _subagent_of(self, event: Event) -> "TurnState | None":
        match event:
            case AttemptStart(parent=str(call)) if call != self._call and call not in self._nested:
                subagent = self._subagents.setdefault(call, TurnState())
                subagent._call = call
                return subagent
            case MessageStart() | AttemptStart() | AttemptUpdate() | AttemptEnd():
                return self._subagents.get(event.parent or "") or self._nested.get(event.parent)
            case BlockStart() | MessageEnd() | Native():
                return self._nested.get(event.message)
            case BlockEnd() | ToolResult():
                return self._nested.get(event.block)
        return self._nested.get(event.blocks[0]) if isinstance(event, BlocksWithdrawn) and event.blocks else None

    def _add_nested(self, subagent: "TurnState", event: Event) -> None:
        subagent._add(event)
        match event:
            case MessageStart():
                self._nested[event.message] = subagent
            case BlockStart():
                self._nested[event.block], self.blocks[event.block] = subagent, subagent.blocks[event.block]
            case ToolResult():
                self.results[event.block] = event

    def _add_message(self, message: Message) -> None:
        if self._conversation:  # A CLI's conversation ends before it.
            self._entries.append(self._conversation)
            self._conversation = None
        self._entries.append(message)

    def _start_attempt(self, start: AttemptStart | None) -> AttemptState:
        self._earlier_usage = total_usage((self._earlier_usage, self._request.usage))
        self._earlier_cost = _sum(self._earlier_cost, self._request.totals.cost_usd)
        self._earlier_unpriced += [self._request] if self._request.is_unpriced else []
        self.requests.append(attempt := AttemptState(start))
        if not (start and start.summary):
            self.attempts.append(attempt)
            self.has_compacted = False
        return attempt

    def _open_attempt(self) -> AttemptState:
        return self.requests[-1] if self.requests and not self.requests[-1].end else self._start_attempt(None)

    def _update(self, update: AttemptUpdate) -> None:
        self._open_attempt().totals = update
        if update.unstarted is not None:
            self.unstarted = set(update.unstarted)
        for end in update.ends:
            if isinstance(end, MessageEnd):
                if (message := self._messages.get(end.message)) and not message.ended:
                    message.final = end
            elif block := self.blocks.get(end.block):
                block.draft, block.drafted_at = end, len(block.deltas)

    def _start_message(self, start: MessageStart) -> MessageState:
        self._messages[start.message] = message = MessageState(start, MessageEnd(start.message))
        self._open_attempt().messages.append(message)
        if not start.parent:
            self._entries.append(message)
        return message

    def _message(self, id: str) -> MessageState:
        return self._messages.get(id) or self._start_message(MessageStart(id))

    def _add_content(self, message: MessageState, item: BlockState | ToolResult | Native) -> None:
        message.content.append(item)
        message.folded = None

    def _start_block(self, start: BlockStart) -> BlockState:
        message = self._message(start.message)
        self.blocks[start.block] = block = BlockState(start, message.start.parent)
        self._add_content(message, block)
        return block

    def _end_block(self, end: BlockEnd) -> None:
        block = self.blocks.get(end.block) or self._start_block(
            cast(BlockStart, BLOCK_EVENTS[end.kind].start(end.block, ""))
        )
        block.end, block.deltas, block.draft = end, [], None
        self._messages[block.start.message].folded = None
        if isinstance(end, ToolCallEnd) and end.executor == "client":
            self.open_calls[end.block] = end
            self.round += self._round_is_over
            self._round_is_over = False

    def _add_result(self, result: ToolResult) -> None:
        attempt, call = self.attempt, self.blocks.get(result.block or "")
        if attempt.end:
            attempt.followed_by = attempt.followed_by or "result"
        else:
            attempt.has_result = True
        if result.block:
            self.results[result.block] = result
            self.open_calls.pop(result.block, None)
            self.cli_calls.pop(result.block, None)
            self._round_is_over = True
        if result.message in self._messages:
            self._add_content(self._messages[result.message], result)
        elif call:
            home = self._messages[call.start.message]
            home.results.append(result)
            home.folded = None
        elif result.block:
            self._earlier_results.append(result)

    def _reopen(self, retried: Retried) -> None:
        """Take back the results that a retry supersedes, where the events of the failed turn are here too."""
        self.retried, gone = retried, retried.reopened
        self._earlier_results = [result for result in self._earlier_results if result.block not in gone]
        for id in gone:
            self.results.pop(id, None)
            if block := self.blocks.get(id):
                home = self._messages[block.start.message]
                home.results, home.folded = [result for result in home.results if result.block != id], None

    def _withdraw(self, blocks: list[str]) -> None:
        for id in blocks:
            self.open_calls.pop(id, None)
            if block := self.blocks.get(id):
                block.withdrawn = True
        for message in self._messages.values():  # A withdrawn call's result may be in a later message.
            message.folded = None

    def _stands(self, item: BlockState | ToolResult | Native, open_blocks: bool) -> bool:
        block = self.blocks.get(item.block or "") if isinstance(item, ToolResult) else item
        return not isinstance(block, BlockState) or (not block.withdrawn and (open_blocks or block.end is not None))


def _paused_text(history: History) -> str:
    """The beginning of an answer on which the history ends, where a budget stopped the turn at a pause."""
    said = (message for message in reversed(history) if "compacted" not in message)
    paused = takewhile(lambda message: pauses_text(message.get("stop"), message.get("dialect")), said)
    return "".join(map(text_of, reversed(list(paused))))


def _sum(*costs: float | None) -> float | None:
    known = [cost for cost in costs if cost is not None]
    return sum(known) if known else None


def _users_message(input: str | list[Json], id: str | None) -> Message:
    parts = [{"type": "text", "text": input}] if isinstance(input, str) else input
    message: Message = {"role": "user", "content": cast(list[Part], parts)}
    return message if id is None else {**message, "id": id}


def _tool_messages(results: list[ToolResult]) -> list[Message]:
    return [{"role": "tool", "content": [_part_of(result) for result in results]}] if results else []


def _part_of(event: BlockEnd | ToolResult | Native) -> Part:
    part: Json = to_dict(event)
    part["type"] = event.kind if isinstance(event, BlockEnd) else event.type.replace(".", "_")
    part.pop("message", None)
    part.pop("replaced", None)
    if part.get("status") == "complete":
        del part["status"]
    if part["type"] not in ("tool_call", "tool_result"):
        part.pop("block", None)
    return cast(Part, part)
