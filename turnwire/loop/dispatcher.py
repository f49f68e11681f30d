"""The one place where tools run."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from turnwire.blocks.events import Json, ToolCallEnd, ToolResult, Waiting
from turnwire.classification.failure import Failure, tool_invalid
from turnwire.classification.redaction import redact_text
from turnwire.loop import observer
from turnwire.loop.call import Ask, Call, Unanswered
from turnwire.loop.recorder import Recorder
from turnwire.loop.results import not_run, outcome_unknown, raised, reported, returned
from turnwire.loop.tools import Tool
from turnwire.loop.transcript import Transcript
from turnwire.loop.workers import MAX_THREADS_OF_A_TURN, TooManyThreads, Workers

MAX_CORRECTIONS = 3
"""How many times in a row the model is told what was invalid, and may try again."""
GRACE = 0.25
"""Seconds that a cancelled tool has to unwind before the turn goes on without it."""


class Dispatcher:
    """Runs one turn's calls, each once, and gives each one result."""

    def __init__(
        self,
        tools: Mapping[str, Tool],
        transcript: Transcript,
        recorder: Recorder,
        context: Any,
        session: str | None,
        stop: Callable[[BaseException], None],
    ) -> None:
        self._tools = tools
        self._transcript = transcript
        self._recorder = recorder
        self._context = context
        self._session = session
        self._stop = stop
        self._running: set[asyncio.Task[ToolResult | Waiting]] = set()
        self._halt_reason: str | None = None
        # One for each running tool. Leaving a shared future takes time in the number of its waiters.
        self._halts: set[asyncio.Future[None]] = set()
        self._invalid_rounds: list[int] = []
        self._threads = asyncio.Semaphore(MAX_THREADS_OF_A_TURN)
        self.workers = Workers()
        self.waiting: dict[str, Waiting] = {}
        self.failure: Failure | None = None
        """Set once the model has used up its corrections."""

    def start(self, call: ToolCallEnd, answers: Sequence[Any] | None = None) -> asyncio.Task[ToolResult | Waiting]:
        """Start the call. With `answers`, even none, it has waited before and needs no further approval."""
        task = asyncio.create_task(self._run(call, answers))
        self._running.add(task)
        task.add_done_callback(self._reap)
        return task

    def decline(self, calls: Iterable[ToolCallEnd], reason: str) -> None:
        """Give each complete call the result that it was not run. A cut one is dropped from later requests."""
        self._transcript.emit([not_run(call, reason) for call in calls if call.status == "complete"])

    def halt(self, reason: str) -> None:
        """Start no more tools, and stop those that are running."""
        self._halt_reason = self._halt_reason or reason
        while self._halts:
            self._halts.pop().set_result(None)

    async def settled(self) -> None:
        """Wait until each started call has its result or is waiting."""
        if self._running:
            await asyncio.wait(self._running)

    def _reap(self, task: asyncio.Task[ToolResult | Waiting]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):  # The recorder's: a tool's own is its result.
            self._stop(error)

    async def _run(self, call: ToolCallEnd, answers: Sequence[Any] | None) -> ToolResult | Waiting:
        try:
            tool = self._tool_for(call)
            arguments = tool.arguments(call)
        except _InvalidCall as error:
            return self._invalid(call, str(error))
        except ValueError as error:
            return self._invalid(
                call, redact_text(f"The arguments for {call.name} are invalid: {error}.", tool.secrets())
            )
        except Exception as error:  # A user's validator may raise anything.
            fault = reported(call, error, tool.secrets())
            return self._invalid(call, f"The arguments for {call.name} are invalid: {fault}.")
        try:
            prompt = tool.approval_prompt(arguments, call.input) if answers is None else None
        except Exception as error:
            return self._finish(not_run(call, f"Its approval check raised {reported(call, error, tool.secrets())}."))
        if prompt:
            return self._wait(Waiting(call.block, "approval", prompt, "INPUT_REQUIRED"))

        async with nullcontext() if tool.is_async else self._threads:
            return await self._start(call, tool, arguments, answers)

    async def _start(
        self, call: ToolCallEnd, tool: Tool, arguments: Json, answers: Sequence[Any] | None
    ) -> ToolResult | Waiting:
        await self._recorder.call_started(call)
        ask = Ask(call.block, answers or ())
        invocation = Call(block=call.block, id=call.id, context=self._context, session=self._session)
        with observer.current.call(call) as observed:
            result = await self._invoke(call, tool, tool.bind(arguments, invocation, ask))
            if ask.waiting:
                return self._wait(ask.waiting)
            observed.append(result)
        await self._recorder.call_finished(self._finish(result))
        return result

    def _tool_for(self, call: ToolCallEnd) -> Tool:
        if call.status == "cut":
            raise _InvalidCall("The output limit cut the call off before its arguments were whole. Make it shorter.")
        if not call.name or call.name not in self._tools:
            raise _InvalidCall(f"There is no tool named {call.name!r}. The tools are: {list(self._tools)}.")
        return self._tools[call.name]

    async def _invoke(self, call: ToolCallEnd, tool: Tool, function: Callable[[], Any]) -> ToolResult:
        work = self.workers.start(self._work(call, tool, function))
        halt = asyncio.get_running_loop().create_future()
        self._halts.add(halt)
        either: list[asyncio.Future[Any]] = [work, halt]
        await asyncio.wait(either, timeout=tool.timeout, return_when=asyncio.FIRST_COMPLETED)
        self._halts.discard(halt)
        if work.done():
            return outcome_unknown(call, "Its task was cancelled.") if work.cancelled() else work.result()
        reason = self._halt_reason or f"It timed out after {tool.timeout:g} seconds."
        work.cancel()
        await asyncio.wait([work], timeout=GRACE)
        return outcome_unknown(call, reason)

    async def _work(self, call: ToolCallEnd, tool: Tool, function: Callable[[], Any]) -> ToolResult:
        if self._halt_reason:
            return not_run(call, self._halt_reason)
        try:
            return returned(call, await self.workers.call(function))
        except TooManyThreads as error:
            return not_run(call, str(error))
        except Unanswered:  # The call goes on to wait, so this result is not used.
            return not_run(call, "It waits for an answer.")
        except BaseException as error:  # A tool's `sys.exit()` must not end the process.
            if isinstance(error, asyncio.CancelledError) or _is_ctrl_c(error, function):
                raise
            return raised(call, error, tool.secrets())

    def _invalid(self, call: ToolCallEnd, reason: str) -> ToolResult:
        rounds, now = self._invalid_rounds, self._transcript.round
        if now not in rounds:
            self._invalid_rounds = [*rounds, now] if now - 1 in rounds else [now]
        result = not_run(call, reason)
        if len(self._invalid_rounds) > MAX_CORRECTIONS:
            self.failure = tool_invalid(
                f"The model made invalid calls {len(self._invalid_rounds)} times. {result.text}"
            )
        return self._finish(result)

    def _finish(self, result: ToolResult) -> ToolResult:
        self._transcript.emit([result])
        return result

    def _wait(self, waiting: Waiting) -> Waiting:
        self.waiting[waiting.block] = waiting
        return waiting


def _is_ctrl_c(error: BaseException, function: Callable[[], Any]) -> bool:
    """Signals reach only the main thread. Anywhere else, the tool raised it."""
    on_main_thread = inspect.iscoroutinefunction(function) and threading.current_thread() is threading.main_thread()
    return on_main_thread and isinstance(error, KeyboardInterrupt)


class _InvalidCall(Exception):
    """The call is not one that any tool could take."""
