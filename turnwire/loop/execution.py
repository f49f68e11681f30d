"""The loop: hops and their calls, from a turn's start to its ending."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec

from turnwire.blocks.events import Event, Feedback, Json, TurnEnd, TurnStart, Waiting
from turnwire.blocks.messages import History
from turnwire.classification.failure import Failure, aborted, interrupted, over_budget, tool_invalid
from turnwire.loop import observer
from turnwire.loop.dispatcher import MAX_CORRECTIONS, Dispatcher
from turnwire.loop.hop import Hops, Outline, correction, out_of_corrections
from turnwire.loop.outcome import Outcome, last_stop
from turnwire.loop.recorder import Recorder
from turnwire.loop.results import outcome_unknown
from turnwire.loop.supervisor import CliSupervisor
from turnwire.loop.transcript import Transcript, unanswered_calls

if TYPE_CHECKING:
    from turnwire.loop.agent import Agent

MAX_PAUSES = 10
"""How many times in a row a turn that the provider paused is sent again."""


def check_answers(waiting: Sequence[Waiting], answers: Mapping[str, Any]) -> None:
    """Raise ValueError unless `answers` maps some of the waiting blocks to answers that suit them."""
    kinds = {item.block: item.kind for item in waiting}
    if not kinds:
        raise ValueError("Nothing is waiting for an answer.")
    if not isinstance(answers, Mapping) or not answers:
        raise ValueError(f"The answers must map at least one waiting block to its answer: {list(kinds)}.")
    for block, answer in answers.items():
        if block not in kinds:
            raise ValueError(f"The block {block!r} is not waiting. These are: {list(kinds)}.")
        if kinds[block] == "approval" and not isinstance(answer, bool):
            raise ValueError(f"The block {block!r} waits for approval: answer true or false, not {answer!r:.80}.")
        try:
            msgspec.json.encode(answer)
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"The answer for the block {block!r} is not JSON: {error}") from None


class Execution:
    """One turn of an agent. Make it on the event loop that will run it.

    `history` excludes the input. With no input the turn resumes the previous one, or answers what is `waiting` there.
    """

    def __init__(
        self,
        agent: "Agent",
        recorder: Recorder,
        *,
        history: History,
        input: str | list[Json] | None,
        context: Any = None,
        session: str | None = None,
        waiting: Sequence[Waiting] = (),
        answers: Mapping[str, Any] | None = None,
    ) -> None:
        self._agent = agent
        self._input = input
        self._session = session
        self._waiting = waiting
        self._answers = answers or {}
        self._transcript = Transcript(recorder, history)
        self._transcript.open_calls = {call.block: call for call in unanswered_calls(history)}
        self._dispatcher = Dispatcher(agent.tools, self._transcript, recorder, context, session, self._stop)
        supervisor = CliSupervisor(self._dispatcher, recorder, self._stop)
        self._hops = Hops(agent.providers, agent.retry, agent.budget, self._transcript, recorder, supervisor)
        self._work: asyncio.Task[Failure | None] | None = None
        self._abort: Failure | None = None
        self._stopping: Failure | None = None
        self._error: BaseException | None = None

    async def run(self) -> TurnEnd:
        """Record everything between `turn.start` and `turn.end`, and return the `turn.end`."""
        try:
            with observer.current.turn(self._agent, self._session) as observed:
                end = await self._run()
                observed.append(end)
            return end
        finally:
            self._transcript.release()
            self._work = None  # A cancelled task keeps its frames, and with them its request.

    async def _run(self) -> TurnEnd:
        self._work = work = asyncio.create_task(self._turn())
        if self._stopping:
            work.cancel()
        wall = self._agent.budget.wall
        timer = asyncio.get_running_loop().call_later(wall, self._reach_wall) if wall else None
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            self.abort()
            await asyncio.wait([work])
            await self._end(work)
            raise
        finally:
            if timer:
                timer.cancel()
        return await self._end(work)

    def abort(self, failure: Failure | None = None) -> None:
        """Stop the turn. The first abort decides its failure, and wins over a limit. Too late, it does nothing."""
        self._abort = self._abort or failure or aborted()
        self._stop(self._abort)

    async def stopped(self) -> None:
        """Wait for the tools that outlived the turn. A thread cannot be cancelled."""
        await self._dispatcher.workers.stopped()

    def _reach_wall(self) -> None:
        if self._work and not self._work.done() and (failure := self._agent.budget.spent(seconds=float("inf"))):
            self._stop(failure)

    def _stop(self, why: Failure | BaseException) -> None:
        if isinstance(why, BaseException):
            self._error = self._error or why
            why = interrupted("The turn could not be recorded.")
        if not self._stopping:  # A second cancellation would break into the provider's cleanup.
            self._stopping = why
            self._hops.halted = why
            self._dispatcher.halt(why.message)
            if self._work:
                self._work.cancel()

    async def _end(self, work: asyncio.Task[Failure | None]) -> TurnEnd:
        transcript, dispatcher = self._transcript, self._dispatcher
        if not work.cancelled() and (error := work.exception()):
            self._stop(error)
        dispatcher.halt("The turn ended first.")
        await dispatcher.settled()
        failure = self._abort or self._stopping or (aborted() if work.cancelled() else work.result())
        waiting = {} if failure else dispatcher.waiting
        left = [call for block, call in transcript.open_calls.items() if block not in waiting]
        dispatcher.decline(left, failure.message if failure else "The turn ended first.")
        # A CLI's own tools die with it. At a limit of its own, it ends in good order.
        if failure and self._hops.provider.is_cli and failure.cause not in ("budget-hop", "budget-cost"):
            transcript.emit([outcome_unknown(call, failure.message) for call in self._hops.latest.unfinished_calls])
        if self._error:
            raise self._error
        end = self._hops.latest.end
        return TurnEnd(
            failure=failure,
            usage=transcript.usage,
            waiting=[waiting[block] for block in transcript.open_calls if block in waiting] or None,
            conversation=end.conversation,
            cost_usd=transcript.cost_usd,
            structured_output=end.structured_output,
        )

    async def _turn(self) -> Failure | None:
        transcript, dispatcher = self._transcript, self._dispatcher
        await self._open()
        request = self._agent.request
        pauses = corrections = rejections = 0
        reply: list[Event] = []  # The latest hop's events, after those of the paused hops that it continues.
        while not (dispatcher.waiting or dispatcher.failure):
            if failure := self._stopping or self._hops.spent():
                return failure
            has_called = self._input is None or (transcript.round and not rejections)
            if has_called and request.tool_choice not in (None, "auto", "none"):
                request = replace(request, tool_choice=None)  # A model that must always call could never answer.
            outline = await self._hops.make(replace(request, history=transcript.history()))
            ours = not self._hops.provider.is_cli  # A CLI deals with calls and pauses by itself.
            if ours and (rejection := outline.rejection):
                transcript.emit(outline.discarded())
                pauses, rejections = 0, rejections + 1
                if rejections > MAX_CORRECTIONS:
                    return out_of_corrections(rejection, rejections)
                self._feed_back(correction(rejection))
                continue
            if outline.end.failure:
                return outline.end.failure
            reply, rejections = [*reply, *outline.events] if pauses else outline.events, 0
            stop = last_stop(outline.events)
            refused = stop in ("refusal", "filtered")
            pauses = pauses + 1 if ours and stop == "pause" else 0
            if ours and transcript.open_calls and not refused:
                for call in transcript.open_calls.values():
                    dispatcher.start(call)
                await dispatcher.settled()
            elif pauses > MAX_PAUSES:
                return over_budget("budget-hop", f"The provider paused the turn {pauses} times in a row.")
            elif pauses:
                continue
            elif not (fault := self._output_fault(Outline(reply))):
                return None
            elif refused or corrections == MAX_CORRECTIONS:
                return tool_invalid(f"The answer is not the structured output that was asked for: {fault}")
            else:
                corrections += 1
                self._feed_back(f"That answer does not follow the schema: {fault}. Answer again, with the JSON only.")
        return dispatcher.failure

    async def _open(self) -> None:
        """Take the input, and settle what the previous turn left pending."""
        transcript, dispatcher = self._transcript, self._dispatcher
        if self._input is not None:
            transcript.note(TurnStart(self._input))
            dispatcher.decline(transcript.open_calls.values(), "The user sent a new message instead of answering.")
            return
        for item in self._waiting:
            call = transcript.open_calls[item.block]
            if item.block not in self._answers:
                dispatcher.waiting[item.block] = item
            elif item.kind != "approval":
                dispatcher.start(call, (*item.answers, self._answers[item.block]))
            elif self._answers[item.block] is True:
                dispatcher.start(call, ())
            else:
                dispatcher.decline([call], "The user denied it.")
        await dispatcher.settled()

    def _output_fault(self, outline: Outline) -> str | None:
        if self._agent.output is None:
            return None
        from turnwire.loop.output import read_output

        try:
            read_output(self._agent.output, Outcome.of((), outline.events).text, outline.end.structured_output)
        except Exception as error:  # A user's validator may raise anything.
            if last_stop(outline.events) == "length":
                return "the output limit cut it off, so it has to be shorter"
            return str(error)
        return None

    def _feed_back(self, text: str) -> None:
        self._transcript.history()  # A CLI's conversation ends before these words, so fold it apart from them.
        self._hops.latest = Outline()
        self._transcript.emit([Feedback(text)])
