"""A provider's HTTP clients: one for each event loop, since a connection belongs to the loop that opened it.

A client is closed by whichever comes first: `aclose`, the end of its loop, the collection of its provider, or the
exit of the process. So a provider that nobody closes leaks nothing and prints no warning.
"""

import asyncio
import atexit
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

Client = TypeVar("Client")

_building = threading.Lock()  # Two threads that import overlapping packages can each see the other's half made.
_open: set["ClientLease[Any]"] = set()  # Keeps the collector from reaching a client before it is closed.


class ClientLease(Generic[Client]):
    """One loop's client. It is built in a thread, because importing an SDK would stall the loop for a second."""

    def __init__(self, build: Callable[[], Client], close: Callable[[Client], Awaitable[None]]) -> None:
        self.loop = asyncio.get_running_loop()
        self.client = self.loop.run_in_executor(None, _alone, build)
        self.streams = 0
        self.responses: weakref.WeakSet[Any] = weakref.WeakSet()
        """Those that are being read. Closing an aiohttp client alone would leave their readers waiting."""
        self.closed = False
        self._close = close
        self._keeper = self._until_shutdown()
        self._closing: asyncio.Task[None] | None = None

    @property
    def failed(self) -> bool:
        return self.client.done() and self.client.exception() is not None

    async def start(self) -> None:
        _open.add(self)
        await anext(self._keeper)

    async def aclose(self) -> None:
        await self._close_client()
        await self._keeper.aclose()

    def close_soon(self) -> None:
        """Close from any thread, without waiting."""
        if self.loop.is_closed():
            # With its loop gone there is nothing to wait for: one step marks everything as closed.
            with suppress(StopIteration, RuntimeError):
                self.aclose().send(None)
            _open.discard(self)
        elif not self.closed:
            self.loop.call_soon_threadsafe(self._begin_closing)

    def _begin_closing(self) -> None:
        if not self.closed:
            self._closing = self.loop.create_task(self.aclose())

    async def _until_shutdown(self) -> AsyncGenerator[None]:
        """A loop has no hook for its end, but `asyncio.run` closes the async generators that are still open."""
        try:
            yield
        finally:
            _open.discard(self)
            await self._close_client()

    async def _close_client(self) -> None:
        was_closed, self.closed = self.closed, True
        if not was_closed and self.client.done() and not self.failed:
            for response in list(self.responses):
                with suppress(Exception):
                    await response.aclose()
            await self._close(self.client.result())


class ClientPool(Generic[Client]):
    def __init__(self) -> None:
        self._leases: dict[asyncio.AbstractEventLoop, ClientLease[Client]] = {}
        weakref.finalize(self, _close_idle, self._leases).atexit = False

    async def lease(
        self, build: Callable[[], Client], close: Callable[[Client], Awaitable[None]]
    ) -> ClientLease[Client]:
        """The running loop's lease. `close` must not refer to the pool's owner, which could then not be collected."""
        lease = self._leases.get(asyncio.get_running_loop())
        if lease is None or lease.closed or lease.failed:
            if lease:
                lease.close_soon()
            self._forget_closed_loops()
            lease = ClientLease(build, close)
            self._leases[lease.loop] = lease
            await lease.start()
        return lease

    async def aclose(self) -> None:
        """Close this loop's client, and those that other loops are not using."""
        if lease := self._leases.pop(asyncio.get_running_loop(), None):
            await lease.aclose()
        _close_idle(self._leases)

    def _forget_closed_loops(self) -> None:
        for loop in list(self._leases):
            if loop.is_closed() and (lease := self._leases.pop(loop, None)):
                lease.close_soon()


def _alone(build: Callable[[], Client]) -> Client:
    with _building:
        return build()


def _close_idle(leases: dict[asyncio.AbstractEventLoop, ClientLease[Any]]) -> None:
    for loop, lease in list(leases.items()):
        if not lease.streams:
            leases.pop(loop, None)
            lease.close_soon()


@atexit.register
def _close_at_exit() -> None:
    for lease in list(_open):
        if lease.loop.is_closed():
            lease.close_soon()
        elif lease.loop.is_running():
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(lease.aclose(), lease.loop).result(timeout=1)
        else:
            lease.loop.run_until_complete(lease.aclose())
