"""Conditions that a test and a fake share across threads, from sync and async code alike."""

import asyncio
from collections.abc import Generator, Iterator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from typing import Any

PATIENCE = 30.0
"""Seconds after which a test's wait fails, so that a mistake never hangs a suite."""


class Flag:
    """Lets a test wait for something that happens once. Test it with `bool`, block with `wait()`, or `await` it."""

    def __init__(self) -> None:
        self._happened = False
        self._waiters: set[Future[None]] = set()

    def set(self) -> None:
        """Say that it has happened, from any thread."""
        self._happened = True
        for waiter in self._waiters.copy():
            with suppress(InvalidStateError):  # It was cancelled, or another thread woke it.
                waiter.set_result(None)

    def wait(self, timeout: float = PATIENCE) -> None:
        """Block until it has happened. Raises TimeoutError after `timeout` seconds."""
        with self._waiter() as waiter:
            if not (self or wait([waiter], timeout).done):
                raise TimeoutError(f"The flag was not set within {timeout:g} seconds.")

    async def without_limit(self) -> None:
        """Wait until it has happened, however long that takes."""
        with self._waiter() as waiter:
            if not self:
                await asyncio.wrap_future(waiter)

    @contextmanager
    def _waiter(self) -> Iterator[Future[None]]:
        """It is added before the flag is tested, so that a `set` in another thread cannot fall between the two."""
        waiter: Future[None] = Future()
        self._waiters.add(waiter)
        try:
            yield waiter
        finally:
            self._waiters.discard(waiter)

    def __await__(self) -> Generator[Any, None, None]:
        return asyncio.wait_for(self.without_limit(), PATIENCE).__await__()

    def __bool__(self) -> bool:
        return self._happened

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
