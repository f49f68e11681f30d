"""The tasks and threads that tools run in. A turn may end before they do."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

MAX_THREADS_OF_A_TURN = 64
"""A turn's further calls of plain functions wait for one of these to end or time out."""
MAX_THREADS = 2048
"""In the process, those that outlived their calls included."""
_free_threads = threading.Semaphore(MAX_THREADS)


class TooManyThreads(Exception):
    """The process has as many tool threads as it may."""


class Workers:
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

    async def stopped(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    def _track(self, work: asyncio.Future[Any]) -> None:
        self._running.add(work)
        work.add_done_callback(self._running.discard)

    async def _in_thread(self, function: Callable[[], Any]) -> Any:
        # Not a pool: it would queue calls behind hung ones, and the interpreter waits for its threads at exit.
        free = _free_threads
        if not free.acquire(blocking=False):
            raise TooManyThreads(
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
            raise TooManyThreads(f"No thread could be started for it: {error}.") from error
        self._track(ended)
        await asyncio.shield(ended)
        return result.result()
