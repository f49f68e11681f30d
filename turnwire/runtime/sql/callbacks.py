"""What an application adds to the runtime's transactions."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from turnwire.runtime.rows import SessionRow, Transaction, WorkerRow, save
from turnwire.runtime.views import TurnRecord

TurnCallback = Callable[[Transaction, TurnRecord], Awaitable[None]]
SessionCallback = Callable[[Transaction, str], Awaitable[None]]
Hook = Callable[[TurnRecord], object]

NEVER = 1e300


@dataclass
class Callbacks:
    admit: list[TurnCallback] = field(default_factory=list)
    settle: list[TurnCallback] = field(default_factory=list)
    delete: list[SessionCallback] = field(default_factory=list)
    hooks: dict[str, Hook] = field(default_factory=dict)
    """Settling only queues these, by name."""
    guest: bool = False
    """This process is not the store's application, and must leave to it whatever would run its callbacks."""

    @property
    def kinds(self) -> set[str]:
        """The kinds that this process has, which a guest would skip."""
        kinds = {"on_admit": self.admit, "on_settle": self.settle, "after_turn": self.hooks, "on_delete": self.delete}
        return {kind for kind, registered in kinds.items() if registered}

    async def lacking(self, tx: Transaction, *kinds: str) -> str:
        """Name those of these kinds that the store's application has, and this process, as its guest, would skip."""
        rows = await tx.fetch("SELECT name FROM turnwire_workers WHERE session = ''") if self.guest else ()
        return ", ".join(sorted(kind for (kind,) in rows if kind in kinds and kind not in self.kinds))


async def declare(tx: Transaction, _: SessionRow, kinds: set[str]) -> None:
    """Tell guests of an application's callbacks. The rows go under the empty id, which no session can have."""
    for kind in sorted(kinds):
        await save(tx, WorkerRow("", "", "hook", kind, due=NEVER))


async def forget(tx: Transaction, _: SessionRow) -> None:
    await tx.execute("DELETE FROM turnwire_workers WHERE session = ''")
