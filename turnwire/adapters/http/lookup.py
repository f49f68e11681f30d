"""Blocking look-ups, as of a cloud's credentials, kept off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class SharedLookup(Generic[T]):
    """Runs one look-up at a time, in a thread. Whoever asks meanwhile, on any loop, shares its outcome.

    So a token is refreshed once for a hundred streams, and they hold none of the loop's own threads while they wait.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._outcome: Future[T] | None = None

    async def run(self, look_up: Callable[[], T]) -> T:
        with self._lock:
            outcome = self._outcome
            if outcome is None or outcome.done():
                self._outcome = outcome = Future()
                outcome.set_running_or_notify_cancel()  # One caller's abort can then no longer cancel it for all.
                # A daemon, so that a silent token server cannot hold up the process's exit.
                threading.Thread(target=_run_into, args=(outcome, look_up), name="turnwire-lookup", daemon=True).start()
        return await asyncio.wrap_future(outcome)


def _run_into(outcome: Future[T], look_up: Callable[[], T]) -> None:
    try:
        outcome.set_result(look_up())
    except BaseException as error:
        outcome.set_exception(error)
