"""Wake-ups for readers that follow a session. The log is the truth: all that is here may be dropped."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from turnwire.runtime.entries import Batch

BACKLOG_BYTES = 256 * 1024


class Watch:
    """One reader's view of the feed. It holds a few fresh batches, so that a quick reader needs no query."""

    def __init__(self, poll: float | None) -> None:
        self._poll = poll
        self._woken = asyncio.Event()
        self._backlog: deque[Batch] = deque()
        self._bytes = 0
        self._missed = False
        self.closed = False

    @property
    def exhausted(self) -> bool:
        """The feed has closed, and this reader has been given all that it announced."""
        return self.closed and not self._backlog and not self._missed

    def close(self) -> None:
        self.closed = True
        self._woken.set()

    def offer(self, batch: Batch | None) -> None:
        if batch is None:  # The log has all of the backlog, unless a failover lost it.
            self._backlog.clear()
            self._bytes = 0
        if batch is None or self._bytes + len(batch.lines) > BACKLOG_BYTES:
            self._missed = True
        elif not self._missed:
            self._backlog.append(batch)
            self._bytes += len(batch.lines)
        self._woken.set()

    async def next(self, after: int) -> Batch | None:
        """Wait for news. Give the entries that follow `after`, or None if they must be read from the log."""
        while True:
            while self._backlog:
                batch = self._backlog.popleft()
                self._bytes -= len(batch.lines)
                if batch.last_seq > after:
                    return batch.after(after) if batch.first_seq <= after + 1 else None
            if self._missed or self.closed:
                return None
            await self._sleep()

    def reset(self) -> None:
        """Call this before reading the log, which holds whatever was missed."""
        self._missed = False

    async def _sleep(self) -> None:
        self._woken.clear()
        if self._poll is None:
            await self._woken.wait()
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(self._poll):
                await self._woken.wait()
        self._missed |= not self._backlog


class Feed:
    def __init__(self) -> None:
        self._watches: dict[str, set[Watch]] = {}
        self._closed = False

    @contextmanager
    def watch(self, session: str, poll: float | None) -> Iterator[Watch]:
        watch = Watch(poll)
        if self._closed:
            watch.close()
        watches = self._watches.setdefault(session, set())
        watches.add(watch)
        try:
            yield watch
        finally:
            watches.remove(watch)
            if not watches:
                del self._watches[session]

    def announce(self, session: str, batch: Batch | None = None) -> None:
        """Say that a session has changed, with the batch that was committed if it is at hand."""
        for watch in self._watches.get(session, ()):
            watch.offer(batch)

    def announce_all(self) -> None:
        """Say that any session may have changed."""
        for session in self._watches:
            self.announce(session)

    def close(self) -> None:
        self._closed = True
        for watches in self._watches.values():
            for watch in watches:
                watch.close()
