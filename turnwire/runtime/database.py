"""The seam between the runtime's logic and a database: locking, the clock, ownership and wake-ups."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

from turnwire.runtime.feed import Feed
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import SessionRow

T = TypeVar("T")

LEASE_SECONDS = 10


class Transaction(Protocol):
    """Statements mark their arguments with `?`. Await nothing else while one is open."""

    now: float
    """The database's clock, in seconds since 1970."""
    owner: str | None
    """The name under which this process owns turns and workers. A passive reader has none."""

    async def execute(self, sql: str, *args: Any) -> None:
        """Run a statement that gives no rows. It may be held back until the next read or the commit."""

    async def fetch(self, sql: str, *args: Any) -> Sequence[Sequence[Any]]: ...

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
    """A driver's errors leave here as `StorageError`. Whatever else a transaction raises passes through."""

    one_machine: ClassVar[bool]
    """Every owner ran on this machine, so a process recorded before the last boot is dead."""
    trusts_rereads: ClassVar[bool]
    """After an ambiguous commit, the next locked read shows what really happened."""
    patience: float
    """For how many seconds a turn's writes may keep failing before the turn is stopped."""

    def __init__(self) -> None:
        self.feed = Feed()
        """The runtime announces its own commits here. Announce other processes' commits, or set `poll`."""
        self.away = False
        """The database is out of reach, or takes no writes, just now."""
        self.on_lapse: Callable[[], None] = lambda: None
        """Called when this owner can no longer prove that it lives, so that others may take its turns."""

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
