"""A host on uvicorn, as a process of its own."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn

from turnwire.host.app import Host, logger

BACKLOG = 4096
LAST_READ_SECONDS = 3
"""How long clients have, after the drain, to take the rest of their responses."""
STOP_SECONDS = 1
"""How long a second signal waits for turns to be settled and CLIs to be killed. Recovery does what is left."""
OVERDUE_SECONDS = 5
"""The same wait, after a drain's deadline."""


class HostServer(uvicorn.Server):
    """Listens from the moment that it is made, and until the drain is over, so that `/status` can tell of it."""

    def __init__(self, host: Host, address: str = "127.0.0.1", port: int = 0) -> None:
        config = uvicorn.Config(
            host,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=75,  # Longer than clients keep a connection, or one might close under a POST.
            timeout_graceful_shutdown=LAST_READ_SECONDS,
        )
        super().__init__(config)
        family, name = (socket.AF_INET6, f"[{address}]") if ":" in address else (socket.AF_INET, address)
        self._host = host
        self._listener = socket.create_server((address, port), family=family, backlog=BACKLOG)
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
        self._stopping = False
        self._exits: list[asyncio.Task[None]] = []
        self.url = f"http://{name}:{self._listener.getsockname()[1]}"

    async def until_drained(self, on_serving: Callable[[], object] = lambda: None) -> None:
        """Open the runtime and serve until `stop`. Raises `Refused` if the store cannot be opened, however late."""
        with self._listener:
            async with self._host:
                on_serving()
                watching = asyncio.create_task(self._stop_unless_opened())
                await self.serve([self._listener])
                await watching

    def stop(self) -> None:
        self._stopping = True
        self._host.drain().add_done_callback(lambda _: setattr(self, "should_exit", True))

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own handlers would close the port before the drain."""
        yield

    def signalled(self, number: int) -> None:
        """The first signal drains, and ends the process at the drain's deadline. A second ends it at once."""
        self._exits.append(
            asyncio.create_task(self._exit_now(128 + number) if self._stopping else self._exit_if_late())
        )
        self.stop()

    async def _exit_if_late(self) -> None:
        """A thread cannot be cancelled, and the runtime keeps the store while one runs. Only an exit ends it."""
        timeout = self._host.runtime.drain_timeout
        drained, _ = await asyncio.wait(
            [self._host.drain()], timeout=None if timeout is None else timeout + OVERDUE_SECONDS
        )
        if not drained:
            logger.warning("A tool or a hook was still running after the drain's deadline. Exiting ends it.")
            _exit(0)

    async def _exit_now(self, code: int) -> None:
        await asyncio.wait([asyncio.create_task(self._host.runtime.drain(0))], timeout=STOP_SECONDS)
        _exit(code)

    async def _stop_unless_opened(self) -> None:
        try:
            await self._host.runtime.open()
        except Exception:
            if not self._stopping:
                self.stop()
                raise


def _exit(code: int) -> None:
    """An ordinary exit would wait for the runtime, and for a hook's thread."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(code)
