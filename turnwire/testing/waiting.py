"""Conditions that a test and a fake share across threads, from sync and async code alike."""

import asyncio
from collections.abc import Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

PATIENCE = 30.0
"""Seconds after which a test's wait fails, so that a mistake never hangs a suite."""


class Flag:
    """Something that happens once. Test it with `bool`, block with `wait()`, or `await` it."""

    def __init__(self) -> None:
        self._happened: Future[None] = Future()
        self._happened.set_running_or_notify_cancel()  # A waiter that is cancelled must not cancel it for the rest.

    def set(self) -> None:
        with suppress(InvalidStateError):
            self._happened.set_result(None)

    def wait(self, timeout: float = PATIENCE) -> None:
        """Raises TimeoutError."""
        self._happened.result(timeout)

    async def without_limit(self) -> None:
        await asyncio.wrap_future(self._happened)

    def __await__(self) -> Generator[Any, None, None]:
        return asyncio.wait_for(self.without_limit(), PATIENCE).__await__()

    def __bool__(self) -> bool:
        return self._happened.done()

    def __repr__(self) -> str:
        return f"<Flag {'set' if self else 'not set'}>"


class Gate:
    """A point at which a stream waits for the test: see `Script.hold`."""

    def __init__(self) -> None:
        self.reached = Flag()
        self.opened = Flag()

    def open(self) -> None:
        self.opened.set()
