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
    """Lets a test wait for something that happens once. Test it with `bool`, block with `wait()`, or `await` it."""

    def __init__(self) -> None:
        self._happened = threading.Event()
        self._waiters: set[Future[None]] = set()

    def set(self) -> None:
        """Say that it has happened, from any thread."""
        self._happened.set()
        for waiter in self._waiters.copy():
            with suppress(InvalidStateError):  # It was cancelled, or another thread woke it.
                waiter.set_result(None)

    def wait(self, timeout: float = PATIENCE) -> None:
        """Block until it has happened. Raises TimeoutError after `timeout` seconds."""
        if not self._happened.wait(timeout):
            raise TimeoutError(f"The flag was not set within {timeout:g} seconds.")

    async def without_limit(self) -> None:
        """Wait until it has happened, however long that takes."""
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
    """Holds a stream at a place until the test opens it: see `Script.hold`. `reached` and `opened` are flags."""

    def __init__(self) -> None:
        self.reached = Flag()
        self.opened = Flag()

    def open(self) -> None:
        """Let the stream go on."""
        self.opened.set()
