"""Conditions that a test and a fake share across threads, from sync and async code alike."""

import asyncio
import threading
from collections.abc import Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

PATIENCE = 30.0
"""Seconds after which a test's wait fails, so that a mistake never hangs a suite."""


class Flag:
    """Something that happens once. Test it with `bool`, block with `wait()`, or `await` it."""

    def __init__(self) -> None:
        self._happened = threading.Event()
        self._waiters: set[Future[None]] = set()

    def set(self) -> None:
        self._happened.set()
        for waiter in self._waiters.copy():
            with suppress(InvalidStateError):  # It was cancelled, or another thread woke it.
                waiter.set_result(None)

    def wait(self, timeout: float = PATIENCE) -> None:
        """Raises TimeoutError."""
        if not self._happened.wait(timeout):
            raise TimeoutError(f"The flag was not set within {timeout:g} seconds.")

    async def without_limit(self) -> None:
        waiter: Future[None] = Future()
        self._waiters.add(waiter)  # Before the test, so that a `set` in another thread cannot fall between the two.
        try:
            if not self:
                await asyncio.wrap_future(waiter)
        finally:
            self._waiters.discard(waiter)

    def __await__(self) -> Generator[Any, None, None]:
        return asyncio.wait_for(self.without_limit(), PATIENCE).__await__()

    def __bool__(self) -> bool:
        return self._happened.is_set()

    def __repr__(self) -> str:
        return f"<Flag {'set' if self else 'not set'}>"


class Gate:
    """A point at which a stream waits for the test: see `Script.hold`."""

    def __init__(self) -> None:
        self.reached = Flag()
        self.opened = Flag()

    def open(self) -> None:
        self.opened.set()
