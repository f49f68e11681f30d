"""What the runtime needs of a database: locking, the clock, ownership, and wake-ups for followers.

The log is the truth, so any wake-up may be dropped.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar, TypeVar

from turnwire.runtime.log import Batch
from turnwire.runtime.refused import FailedWrites, Refused
from turnwire.runtime.rows import SessionRow, Transaction

BACKLOG_BYTES = 256 * 1024

T = TypeVar("T")
Reading = Callable[[Transaction], Awaitable[T]]
Writing = Callable[[Transaction, SessionRow], Awaitable[T]]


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
    """Wakes the readers that follow a session."""

    def __init__(self) -> None:
        self._watches: dict[str, set[Watch]] = {}
        self.closed = False

    @contextmanager
    def watch(self, session: str, poll: float | None) -> Iterator[Watch]:
        watch = Watch(poll)
        if self.closed:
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
        self.closed = True
        for watches in self._watches.values():
            for watch in watches:
                watch.close()


LEASE_SECONDS = 10

logger = logging.getLogger("turnwire.runtime")


class StorageError(Refused):
    """The database failed, and the transaction did not happen."""

    def __init__(self, message: str) -> None:
        super().__init__("STORAGE_FAILED", message)


class AmbiguousCommit(StorageError):
    """A commit reported failure, but may have happened."""


class Unreachable(StorageError):
    """There is no connection to the database just now."""


class Unusable(Refused):
    """The store cannot be opened, and has been left as it was."""

    def __init__(self, message: str) -> None:
        super().__init__("STORE_UNUSABLE", message)


class Database(ABC):
    """What the runtime needs of a database. Implement it to keep a store somewhere new.

    A driver's errors leave here as `StorageError`. Whatever else a transaction raises passes through.

    Attributes:
        one_machine: Every owner ran on this machine, so a process recorded before the last boot is dead.
        trusts_rereads: After an ambiguous commit, the next locked read shows what really happened.
        patience: For how many seconds a turn's writes may keep failing before the turn is stopped.
        outlives_process: Another process can open it later, so a turn can be handed over.
        format_query: Set by a passive opening that finds format 1: the query for the format, which another process may
            migrate.
        poll: Seconds after which a follower looks at the log unprompted, where not every commit is announced.
        feed: The runtime announces its own commits here. Announce other processes' commits, or set `poll`.
    """

    one_machine: ClassVar[bool]
    trusts_rereads: ClassVar[bool]
    patience: float
    outlives_process = True
    format_query: str | None = None
    poll: float | None = None

    def __init__(self) -> None:
        self.feed = Feed()
        self.failed_writes = FailedWrites()
        self._on_lapse: list[Callable[[], None]] = []

    @property
    def away(self) -> bool:
        """Whether the database is out of reach, or takes no writes, just now."""
        return False

    def on_lapse(self, callback: Callable[[], None]) -> None:
        """Have `callback` called by each `report_lapse`."""
        self._on_lapse.append(callback)

    def report_lapse(self) -> None:
        """Say that this owner can no longer prove that it lives, so that others may take its turns."""
        for callback in self._on_lapse:
            callback()

    @abstractmethod
    async def open_passively(self) -> None:
        """Connect for `read` alone, and change nothing."""

    @abstractmethod
    async def open(self, *, wait: bool) -> None:
        """Migrate and become an owner. If another process forbids that, wait or refuse with `EXECUTOR_ACTIVE`."""

    @abstractmethod
    async def close(self) -> None:
        """Finish the transactions that have begun, then stop being an owner. Safe in any state."""

    @abstractmethod
    async def read(self, work: Reading[T]) -> T:
        """Run `work` on one consistent view of what is committed. It may run again if its connection is lost."""

    @abstractmethod
    async def write(self, session: str, work: Writing[T], *, pure: bool = False) -> T:
        """Run `work` with the session locked, and return once its writes are durable.

        `work` gets the session's row, or a blank one if there is none. An owner whose store has been taken over is
        refused with `OWNERSHIP_LOST`.

        A `pure` work calls no application's code, so it may be run twice: first for a commit that many sessions share.
        """

    async def resign(self) -> None:
        """Write no more, and go on reading. If this owner keeps others from the store, let them have it."""
        return

    def call_owners(self) -> None:
        """Have other owners sweep now, because there is work for one of them."""
        return

    async def scrub(self) -> None:
        """Called after deletions, to remove any copy of what they deleted, as far as that can be done."""
        return

    @abstractmethod
    async def until_sweep(self) -> None:
        """Return when it is time to look again for dead owners, requested aborts and overdue work."""


async def take_store(attempt: Callable[[], Awaitable[T]], *, wait: bool, every: float) -> T:
    """Make an attempt to open a store. With `wait`, repeat it for as long as another process is in the way."""
    reported = False
    while True:
        try:
            return await attempt()
        except Refused as refusal:
            if not (wait and refusal.code == "EXECUTOR_ACTIVE"):
                raise
            if not reported:
                logger.warning("Waiting for the store. %s", refusal.message)
            reported = True
        await asyncio.sleep(every)
