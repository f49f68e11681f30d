"""The one place where tools run, and where what they return or raise becomes a result."""

import asyncio
import contextvars
import inspect
import logging
import threading
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from msgspec.structs import replace

from turnwire.adapters.provider import Provider
from turnwire.blocks.events import (
    Event,
    Json,
    ToolCallEnd,
    ToolProgress,
    ToolResult,
    Waiting,
    error_result,
    not_run,
    outcome_unknown,
)
from turnwire.blocks.jsontext import dumps, encodable
from turnwire.blocks.messages import is_part, parts_from
from turnwire.blocks.state import ENDED_FIRST, TurnState
from turnwire.classification.failure import Failure, tool_invalid
from turnwire.classification.redaction import redact_text
from turnwire.loop import hooks
from turnwire.loop.hooks import Abort, AroundCall, Emit, Recorder
from turnwire.loop.leniency import Invalid
from turnwire.loop.limits import MAX_CORRECTIONS, Halt
from turnwire.loop.tools import AnswerNeeded, Ask, Call, CallersError, Tool, ToolError, secrets_within_reach

logger = logging.getLogger("turnwire.tools")
T = TypeVar("T")
Explain = Callable[[BaseException], str]

MAX_THREADS_OF_A_TURN = 64
"""A turn's further calls of plain functions wait for one of these to end or time out."""
MAX_THREADS = 2048
"""In the process, those that outlived their calls included."""
_free_threads = threading.Semaphore(MAX_THREADS)
GRACE = 0.25
"""Seconds that a cancelled tool has to unwind before the turn goes on without it."""
_WAITS = "It waits for an answer."


class ToolExecutor:
    """Runs one turn's calls, each once, and gives each a result or lets it wait."""

    def __init__(
        self,
        tools: Callable[[], Mapping[str, Tool]],
        around_call: Sequence[AroundCall],
        providers: Sequence[Provider],
        state: TurnState,
        emit: Emit,
        recorder: Recorder,
        halt: Halt,
        context: Any,
        session: str | None,
        spent: Callable[[], Failure | None],
    ) -> None:
        self._spent = spent
        self._tools = tools
        self._around_call = around_call
        self._providers = providers
        self._state = state
        self._emit = emit
        self._recorder = recorder
        self._halt = halt
        self._context = context
        self._session = session
        self._calls: set[asyncio.Task[ToolResult | Waiting]] = set()
        self._is_open = True
        # One for each running tool. Leaving a shared future takes time in the number of its waiters.
        self._stops: set[asyncio.Future[None]] = set()
        self._invalid_rounds: list[int] = []
        self._last_fault = ""
        self._threads = asyncio.Semaphore(MAX_THREADS_OF_A_TURN)
        self.running = RunningTools()
        self.waiting: dict[str, Waiting] = {}

    def start(self, call: ToolCallEnd, answers: Sequence[Any] | None = None) -> asyncio.Task[ToolResult | Waiting]:
        """Start the call. With `answers`, even none, it has waited before and needs no further approval."""
        task = asyncio.create_task(self._run(call, answers))
        self._calls.add(task)
        task.add_done_callback(self._reap)
        return task

    def keep_waiting(self, waiting: Waiting) -> Waiting:
        self.waiting[waiting.block] = waiting
        return waiting

    def stop(self) -> None:
        """Start no more tools, and stop those that are running."""
        self._is_open = False
        while self._stops:
            _wake(self._stops.pop())

    async def until_idle(self) -> None:
        """Wait until each started call has its result or is waiting."""
        if self._calls:
            await asyncio.wait(self._calls)

    def out_of_corrections(self) -> Failure | None:
        """The failure, once the model has made invalid calls in too many rounds in a row."""
        if (times := len(self._invalid_rounds)) <= MAX_CORRECTIONS:
            return None
        return tool_invalid(f"The model made invalid calls {times} times. {self._last_fault}")

    def explain(self, error: BaseException, where: str, tool: Tool | None = None) -> str:
        """Describe an exception from the user's code for the model, and log its traceback. Neither holds a key."""
        secrets = secrets_within_reach(tool) + [secret for each in self._providers for secret in each.secrets()]
        if isinstance(error, Invalid):  # The model's mistake, and not the code's.
            return redact_text(str(error), secrets)
        if logger.isEnabledFor(logging.ERROR):
            details = (type(error), error, error.__traceback__)
            record = logger.makeRecord(logger.name, logging.ERROR, __file__, 0, "%s raised.", (where,), details)
            record.exc_text = redact_text("".join(traceback.format_exception(error)).rstrip(), secrets)
            logger.handle(record)
        return redact_text(_described(error), secrets)

    @property
    def _why_stopped(self) -> str | None:
        return self._halt.reason.message if self._halt.reason else None if self._is_open else ENDED_FIRST

    def _reap(self, task: asyncio.Task[ToolResult | Waiting]) -> None:
        self._calls.discard(task)
        if not task.cancelled() and (error := task.exception()):  # The recorder's: a tool's own is its result.
            self._halt.break_down(error)

    async def _run(self, call: ToolCallEnd, answers: Sequence[Any] | None) -> ToolResult | Waiting:
        if call.status == "cut":
            return self._invalid(
                call, "The output limit cut the call off before its arguments were whole. Make it shorter."
            )
        if not (tool := self._tools().get(call.name or "")):
            return self._invalid(call, f"There is no tool named {call.name!r}. The tools are: {list(self._tools())}.")
        try:
            arguments = tool.arguments(call)
        except Exception as error:  # A user's validator may raise anything.
            fault = self.explain(error, f"The validation of {tool.name}", tool)
            return self._invalid(call, f"The arguments for {call.name} are invalid: {fault}.")
        try:
            prompt = tool.approval_prompt(arguments, call.input) if answers is None else None
        except Abort as abort:
            self._halt.stop(abort.failure)
            return self._finish(not_run(call, abort.failure.message))
        except Exception as error:
            fault = self.explain(error, f"The approval check of {tool.name}", tool)
            return self._finish(not_run(call, f"Its approval check raised {fault}."))
        if prompt:
            return self.keep_waiting(Waiting(call.block, "approval", prompt, "INPUT_REQUIRED"))

        async with nullcontext() if tool.is_async else self._threads:
            return await self._start(call, tool, arguments, answers)

    async def _start(
        self, call: ToolCallEnd, tool: Tool, arguments: Json, answers: Sequence[Any] | None
    ) -> ToolResult | Waiting:
        await self._recorder.call_started(call)
        ask = Ask(call.block, answers or ())
        input = encodable(call.input) if isinstance(call.input, dict) else {}
        explain = partial(self.explain, where=f"The tool {tool.name}", tool=tool)
        channel = Channel(call.block, self._emit, self._recorder, self.running, self._spent, explain)
        invocation = Call(
            block=call.block,
            id=call.id,
            name=tool.name,
            input=input,
            context=self._context,
            session=self._session,
            channel=channel,
        )
        with hooks.observer.call(self._state, call, tool):
            work = self._work(call, invocation, ask, tool.bind(arguments, invocation, ask), explain)
            result = await self._result_of(call, tool, self.running.start(work))
            channel.is_open = False
            self._emit(self._state.subagent_ending(call.block, self._halt.reason))
            if ask.waiting:
                if len(self._calls) > 1:  # Should the turn die while the others run, this outcome is not unknown.
                    await self._recorder.call_finished(not_run(call, _WAITS))
                return self.keep_waiting(ask.waiting)
            self._finish(result)
        await self._recorder.call_finished(result)
        return result

    async def _result_of(self, call: ToolCallEnd, tool: Tool, work: asyncio.Task[ToolResult]) -> ToolResult:
        loop = asyncio.get_running_loop()
        self._stops.add(stop := loop.create_future())
        work.add_done_callback(wake := partial(_wake, stop))
        timer = loop.call_later(tool.timeout, wake) if tool.timeout is not None else None
        try:
            await stop
        finally:
            self._stops.discard(stop)
            if timer:
                timer.cancel()
        if work.done() and not work.cancelled():
            return work.result()
        if reason := self._why_stopped:
            result = self._state.unfinished_result(call, reason, started=True)
        else:
            reason = "Its task was cancelled." if work.done() else f"It timed out after {tool.timeout:g} seconds."
            result = outcome_unknown(call, reason)
        work.cancel()
        await asyncio.wait([work], timeout=GRACE)
        return result

    async def _work(
        self, call: ToolCallEnd, invocation: Call, ask: Ask, function: Callable[[], Any], explain: Explain
    ) -> ToolResult:
        if reason := self._why_stopped:
            return self._state.unfinished_result(call, reason, started=False)
        has_run = False

        async def run() -> Any:
            nonlocal has_run
            if self._why_stopped:  # A hook may outlast its turn, but its tool must not start then.
                raise asyncio.CancelledError
            has_run = True
            ask.rewind()
            try:
                return await self.running.call(function)
            except Exception as error:  # Here, so that a hook which catches every error cannot undo an abort.
                if abort := Abort.within(error):
                    self._halt.stop(abort.failure)
                raise

        hooked: Callable[[], Awaitable[Any]] = run
        for hook in reversed(self._around_call):
            hooked = partial(_awaited, hook, invocation, hooked)
        try:
            return _returned(call, await hooked(), explain)
        except ToolError as error:
            result = _returned(call, error.content, explain)
            return replace(result, is_error=True, callers_error=isinstance(error, CallersError))
        except _TooManyThreads as error:
            return not_run(call, str(error))
        except AnswerNeeded:  # The call goes on to wait, so this result is not used.
            return not_run(call, _WAITS)
        except BaseException as error:  # A tool's `sys.exit()` must not end the process.
            if isinstance(error, asyncio.CancelledError) or _is_ctrl_c(error, function):
                raise
            if not (abort := Abort.within(error)):
                return error_result(call, explain(error))
            self._halt.stop(abort.failure)
            why = abort.failure.message
            if not has_run:
                return self._state.unfinished_result(call, why, started=False)
            return error_result(call, f"The turn was aborted at this call. {why}")

    def _invalid(self, call: ToolCallEnd, reason: str) -> ToolResult:
        rounds, now = self._invalid_rounds, self._state.round
        if now not in rounds and len(rounds) <= MAX_CORRECTIONS:
            self._invalid_rounds = [*rounds, now] if now - 1 in rounds else [now]
        result = not_run(call, reason)
        self._last_fault = result.text
        return self._finish(result)

    def _finish(self, result: ToolResult) -> ToolResult:
        self._emit([result])
        return result


def _wake(waiter: asyncio.Future[None], *_: object) -> None:
    if not waiter.done():
        waiter.set_result(None)


async def _awaited(hook: AroundCall, call: Call, run: Callable[[], Awaitable[Any]]) -> Any:
    return await value if inspect.isawaitable(value := hook(call, run)) else value


class Channel:
    """A running call's way into its turn: for its progress, and for a subagent's events and limits."""

    def __init__(
        self,
        block: str,
        emit: Emit,
        recorder: Recorder,
        running: "RunningTools",
        spent: Callable[[], Failure | None],
        explain: Explain,
    ) -> None:
        self.is_open = True
        self._explain = explain
        self.recorder = recorder
        self.running = running
        self.spent = spent
        self._block = block
        self._emit = emit
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    @cached_property
    def one_subagent(self) -> asyncio.Lock:
        """A hook may run the tool twice at once, and the turn tells subagents apart by their calls."""
        return asyncio.Lock()

    def emit(self, events: Sequence[Event]) -> None:
        if self.is_open:
            self._emit(events)

    def progress(self, data: Any) -> None:
        events = [ToolProgress(self._block, encodable(_jsonable(data, self._explain)))]
        if threading.get_ident() == self._thread:
            self.emit(events)
        else:
            with suppress(RuntimeError):  # The event loop has closed.
                self._loop.call_soon_threadsafe(self.emit, events)


class _TooManyThreads(Exception):
    """The process has as many tool threads as it may."""


class RunningTools:
    """The tasks and threads that tools run in. A turn may end before they do."""

    def __init__(self) -> None:
        self._running: set[asyncio.Future[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._track(task)
        return task

    async def call(self, function: Callable[[], Any]) -> Any:
        """The function's result. A sync one runs in a thread, which goes on if this is cancelled.

        A generator is work yet to be done, so it is run to its end here, and gives a list.
        """
        value = function() if inspect.iscoroutinefunction(function) else await self._in_thread(function)
        if inspect.isawaitable(value):
            value = await value
        return [item async for item in value] if inspect.isasyncgen(value) else value

    @property
    def have_stopped(self) -> bool:
        return all(work.done() for work in self._running)

    async def until_stopped(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    def _track(self, work: asyncio.Future[Any]) -> None:
        self._running.add(work)
        work.add_done_callback(self._running.discard)

    async def _in_thread(self, function: Callable[[], Any]) -> Any:
        # Not a pool: it would queue calls behind hung ones, and the interpreter waits for its threads at exit.
        free = _free_threads
        if not free.acquire(blocking=False):
            raise _TooManyThreads(
                f"The limit of {MAX_THREADS} tool threads is reached: earlier calls are still running."
            )
        loop = asyncio.get_running_loop()
        ended = loop.create_future()
        result: Future[Any] = Future()

        def work() -> None:
            try:
                value = function()
                result.set_result(list(value) if isinstance(value, Iterator) else value)
            except BaseException as error:
                result.set_exception(error)
            free.release()
            with suppress(RuntimeError):  # The event loop may have closed by now.
                loop.call_soon_threadsafe(ended.set_result, None)

        thread = threading.Thread(target=contextvars.copy_context().run, args=[work], name="turnwire-tool", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:  # The system's own limit came first.
            free.release()
            raise _TooManyThreads(f"No thread could be started for it: {error}.") from error
        self._track(ended)
        await asyncio.shield(ended)
        return result.result()


def _returned(call: ToolCallEnd, value: Any, explain: Explain) -> ToolResult:
    """The whole of what a tool returned: text as it is, images and files as parts, anything else as JSON."""
    if value is None or isinstance(value, str):
        return _from_parts(call, parts_from([value or ""]))
    items = value if isinstance(value, (list, tuple)) else [value]
    if any(map(is_part, items)) and all(isinstance(item, str) or is_part(item) for item in items):
        return _from_parts(call, parts_from(items))
    try:
        plain = _jsonable(value, explain)
        return ToolResult(block=call.block, id=call.id, text=encodable(dumps(plain)), is_json=True)
    except (ValueError, TypeError, RecursionError) as error:
        return error_result(call, f"The tool ran, but its result cannot be written as JSON: {explain(error)}")


def _jsonable(value: Any, explain: Explain) -> Any:
    from pydantic_core import to_jsonable_python

    def as_text(unknown: object) -> str:
        return explain(unknown) if isinstance(unknown, BaseException) else str(unknown)  # As `gather` may return.

    return to_jsonable_python(encodable(value), bytes_mode="base64", inf_nan_mode="null", fallback=as_text)


def _described(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):  # Its own text only counts its errors.
        return "; ".join(map(_described, error.exceptions))
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # Its `__str__` is the tool's code too.
        return type(error).__name__


def _from_parts(call: ToolCallEnd, parts: list[Json]) -> ToolResult:
    text = "\n".join(part["text"] for part in parts if part["type"] == "text")
    media = [part for part in parts if part["type"] != "text"]
    return ToolResult(block=call.block, id=call.id, text=encodable(text), parts=encodable(media) or None)


def _is_ctrl_c(error: BaseException, function: Callable[[], Any]) -> bool:
    """Signals reach only the main thread. Anywhere else, the tool raised it."""
    on_main_thread = inspect.iscoroutinefunction(function) and threading.current_thread() is threading.main_thread()
    return on_main_thread and isinstance(error, KeyboardInterrupt)
