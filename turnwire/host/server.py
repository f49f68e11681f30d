"""A host on uvicorn, as a process of its own."""

import asyncio
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from turnwire.host.app import STOP_SIGNALS, Host

BACKLOG = 4096
LAST_READ_SECONDS = 3
"""How long clients have, after the drain, to take the rest of their responses."""
STOP_SECONDS = 1
"""How long a second signal waits for turns to be settled and CLIs to be killed. Recovery does what is left."""


class Server(uvicorn.Server):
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
        self._hurrying: asyncio.Task[None] | None = None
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

    def handle_signals(self) -> None:
        """From now on the first SIGINT or SIGTERM drains, and a second ends the process."""
        for number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._signalled, number)

    def _signalled(self, number: int) -> None:
        if not self._stopping:
            self.stop()
        elif not self._hurrying:
            self._hurrying = asyncio.create_task(self._exit(128 + number))

    async def _exit(self, code: int) -> None:
        await asyncio.wait([asyncio.create_task(self._host.runtime.drain(0))], timeout=STOP_SECONDS)
        os._exit(code)  # An ordinary exit would wait for a tool's thread.

    async def _stop_unless_opened(self) -> None:
        try:
            await self._host.runtime.open()
        except Exception:
            if not self._stopping:
                self.stop()
                raise
