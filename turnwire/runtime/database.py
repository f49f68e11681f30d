"""The seam between the runtime's logic and a database: locking, the clock, ownership and wake-ups."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

from turnwire.runtime.feed import Feed
from turnwire.runtime.refused import FailedWrites, Refused
from turnwire.runtime.rows import SessionRow

T = TypeVar("T")

LEASE_SECONDS = 10

logger = logging.getLogger("turnwire.runtime")


class Transaction(Protocol):
    """Runs SQL inside one of the store's transactions. Callbacks, `read` and `write` are given one.

    Statements mark their arguments with `?`. Await nothing else while one is open.
    """

    now: float
    """The database's clock, in seconds since 1970."""
    owner: str | None
    """The name under which this process owns turns and workers. A passive reader has none."""

    async def execute(self, sql: str, *args: Any) -> None:
        """Run a statement that gives no rows. It may be held back until the next read or the commit."""

    async def fetch(self, sql: str, *args: Any) -> Sequence[Sequence[Any]]:
        """Run a statement, and give its rows."""

    async def living_owners(self) -> Collection[str]:
        """The owners that are provably alive."""

    async def failed_over_since(self, time: float) -> bool:
        """Whether a standby has been promoted since then, and so may lack commits that were acknowledged."""


Reading = Callable[[Transaction], Awaitable[T]]
Writing = Callable[[Transaction, SessionRow], Awaitable[T]]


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
    """

    one_machine: ClassVar[bool]
    """Every owner ran on this machine, so a process recorded before the last boot is dead."""
    trusts_rereads: ClassVar[bool]
    """After an ambiguous commit, the next locked read shows what really happened."""
    patience: float
    """For how many seconds a turn's writes may keep failing before the turn is stopped."""
    poll: float | None = None
    """Seconds after which a follower looks at the log unprompted, where not every commit is announced."""

    def __init__(self) -> None:
        self.feed = Feed()
        """The runtime announces its own commits here. Announce other processes' commits, or set `poll`."""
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
