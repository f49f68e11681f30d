"""The CLIs that are held between two attempts, because they wait at a call or are kept warm.

There is one pool for the whole process, since an application may make a provider afresh for each turn. To lose a held
CLI costs only time: the next attempt goes on from its stored conversation.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnwire.adapters.agent_cli.dialogue import Dialogue

MAX_HELD = 16
WAITING = 300.0
"""Seconds for which a CLI that waits is held. Gemini gives up on a call after twice that."""

_pool: list["HeldCli"] = []  # Oldest first. Each event loop's thread has its own among them.
_leaving: set["HeldCli"] = set()
_lock = threading.Lock()


@dataclass(eq=False)
class HeldCli:
    dialogue: "Dialogue"
    resources: AsyncExitStack
    """To close them ends the process."""
    place: tuple[str, str]
    """Its conversation, and the digest of the history that this holds."""
    settings: object
    """All that it was started with, which the next attempt must want too."""
    has_ticket: bool
    owners: list[object]
    """It is ended when one of these is closed."""
    keeper: asyncio.Task[None] = field(init=False)
    _is_due: asyncio.Event = field(default_factory=asyncio.Event)
    _is_taken: bool = False

    def keep(self, seconds: float) -> None:
        self.keeper = asyncio.create_task(self._keep(seconds))
        with _lock:
            _pool.append(self)
            # One that is only warm is cheaper to lose.
            surplus = sorted(_pool, key=lambda held: (held is self, held.dialogue.waits))[:-MAX_HELD]
        for held in surplus:
            held._dismiss()

    async def _keep(self, seconds: float) -> None:
        """An event loop that ends cancels this, and so ends the process too."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._is_due.wait()
        finally:
            self._dismiss()
            if not self._is_taken:
                try:
                    await self.resources.aclose()
                finally:
                    _leaving.discard(self)

    def _dismiss(self) -> None:
        with _lock:
            if self not in _pool:
                return
            _pool.remove(self)
            _leaving.add(self)
        with suppress(RuntimeError):  # Its loop was closed with tasks pending, which leaves it to the guard.
            self.keeper.get_loop().call_soon_threadsafe(self._is_due.set)


def take(place: tuple[str, str], suits: Callable[[HeldCli], bool]) -> HeldCli | None:
    """Take the CLI that stands at this place out of the pool. It is then the caller's to end or to keep again."""
    loop = asyncio.get_running_loop()
    with _lock:
        for held in _pool:
            if held.place == place and held.keeper.get_loop() is loop and suits(held):
                _pool.remove(held)
                held._is_taken = True
                held._is_due.set()
                return held
    return None


def share(conversation: str, owner: object) -> None:
    """Give the CLI that is held in this conversation one more owner."""
    with _lock:
        for held in _pool:
            held.owners += [owner] if held.place[0] == conversation else []


async def end(chosen: Callable[[HeldCli], bool]) -> None:
    """End these, and wait until they are gone."""
    with _lock:
        ending = [held for held in (*_pool, *_leaving) if chosen(held)]
    for held in ending:
        held._dismiss()
    for keeper in (held.keeper for held in ending):
        if (loop := keeper.get_loop()) is asyncio.get_running_loop():
            await asyncio.wait([keeper])
        elif loop.is_running():
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.wait([keeper]), loop))


if hasattr(os, "register_at_fork"):  # They stay the parent's.
    os.register_at_fork(after_in_child=_pool.clear)
    os.register_at_fork(after_in_child=_leaving.clear)
