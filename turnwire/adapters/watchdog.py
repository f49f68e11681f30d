"""The limits on a stream's silence, kept by one timer: a timeout around each read would triple a stream's cost."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import monotonic
from types import TracebackType
from typing import Any

from turnwire.classification.failure import provider_failure

BLOCKED = 0.05
"""A timer this many seconds late means that our own event loop was blocked, as by an SDK's import, and read nothing.

The provider is then given its time again, but only once: a loop that is always busy must still notice a dead stream.
"""


class Silence(Exception):
    def __init__(self, what: str, seconds: float) -> None:
        self.failure = provider_failure("PROVIDER_TIMEOUT", f"The provider sent {what} for {seconds:g} seconds.")


class Watchdog:
    """Enter it around each read. Only time spent inside counts, so a slow reader is never blamed on the provider."""

    def __init__(self, idle_timeout: float | None, progress_timeout: float | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle_timeout = inf if idle_timeout is None else idle_timeout
        self._progress_timeout = inf if progress_timeout is None else progress_timeout
        self._linger: float | None = None
        self._reader: asyncio.Task[Any] | None = None
        self._cancelling = 0  # The reader's count before this read, to tell our cancellation from anyone else's.
        self._read_began = 0.0
        self._waited = 0.0  # In finished reads, since the last progress.
        self._pauses = 0
        self._forgiven = False
        self._silence: Silence | None = None
        self._arm(min(self._limits()))

    def __enter__(self) -> None:
        self._reader = reader = asyncio.current_task(self._loop)
        self._cancelling = reader.cancelling() if reader else 0
        self._read_began = monotonic()

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        reader, self._reader = self._reader, None
        self._waited += monotonic() - self._read_began
        if self._silence and reader and reader.uncancel() <= self._cancelling:
            raise self._silence from None

    def progress(self) -> None:
        self._waited = 0.0
        self._forgiven = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While the provider waits for us. Both limits start again afterwards."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self._read_began = monotonic()
            self.progress()

    def linger(self, seconds: float | None) -> None:
        """Wait at most this long for progress, or with None, as long as before."""
        if seconds != self._linger:
            self._linger = seconds
            self.stop()
            self._arm(min(self._limits()))

    def stop(self) -> None:
        self._timer.cancel()

    def _limits(self) -> tuple[float, float]:
        return self._idle_timeout, min(self._progress_timeout, self._linger or inf)

    def _arm(self, seconds: float) -> None:
        self._timer = self._loop.call_later(seconds, self._check, monotonic() + seconds)

    def _check(self, due: float) -> None:
        idle_limit, progress_limit = self._limits()
        now = monotonic()
        if now - due > BLOCKED and not self._forgiven:
            self._forgiven, self._read_began = True, now
        reader = None if self._pauses else self._reader
        idle = now - self._read_began if reader else 0.0
        left = min(idle_limit - idle, progress_limit - self._waited - idle)
        if left > 0 or not reader:
            self._arm(max(left, 0.01))
            return
        self._silence = Silence("nothing", idle_limit) if idle >= idle_limit else Silence("no output", progress_limit)
        reader.cancel()
