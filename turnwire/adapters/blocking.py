"""Blocking calls into async code.

They all run on one background event loop, so that connections outlive a call, and so that they work where a loop is
already running, as in a notebook.
"""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import TypeVar

T = TypeVar("T")
_THREAD = "turnwire-loop"
_starting = threading.Lock()


def wait(awaitable: Awaitable[T]) -> T:
    """The awaitable's result. On Ctrl-C it is cancelled, and has cleaned up before the interrupt goes on."""
    if threading.current_thread().name == _THREAD:
        if isinstance(awaitable, Coroutine):
            awaitable.close()
        raise RuntimeError("A blocking call from async code would never return. Await the async form instead.")
    with _starting:
        loop = _loop_of(os.getpid())
    result: Future[T] = Future()

    async def run() -> None:
        try:
            result.set_result(await awaitable)
        except BaseException as error:
            result.set_exception(error)

    running = asyncio.run_coroutine_threadsafe(run(), loop)
    try:
        return result.result()
    except KeyboardInterrupt:
        running.cancel()
        with suppress(TimeoutError):
            result.exception(timeout=10)
        raise


def iterate(items: AsyncGenerator[T]) -> Generator[T]:
    try:
        while (item := wait(anext(items, None))) is not None:
            yield item
    finally:
        if not sys.is_finalizing():  # By then the loop's thread is frozen.
            wait(items.aclose())


@cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    """Keyed by process, because a forked child has the loop but not its thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
    return loop
