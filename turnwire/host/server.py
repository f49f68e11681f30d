"""A host on uvicorn, as a process of its own."""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn

from turnwire.host.app import Host, logger

BACKLOG = 4096
LAST_READ_SECONDS = 3
"""How long clients have, after the drain, to take the rest of their responses."""
STOP_SECONDS = 1
"""How long a second signal waits for turns to be ended and CLIs to be killed. Recovery does what is left."""
OVERDUE_SECONDS = 5
"""The same wait, after a drain's deadline."""
_OVERDUE = "A tool or a hook was still running after the drain's deadline. Exiting ends it."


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

    def signalled(self, loop: asyncio.AbstractEventLoop, number: int) -> None:
        """Call it in a signal's handler. The first drains, with an exit at the deadline. A second exits at once."""
        if self._stopping:
            _exit_in(STOP_SECONDS, 128 + number)
            loop.call_soon_threadsafe(self._hurry, 128 + number)
            return
        self._stopping = True
        if (timeout := self._host.runtime.drain_timeout) is not None:
            _exit_in(timeout + OVERDUE_SECONDS, 0, _OVERDUE)
        loop.call_soon_threadsafe(self.stop)

    def _hurry(self, code: int) -> None:
        self._hurrying = asyncio.create_task(self._host.runtime.drain(0))
        self._hurrying.add_done_callback(lambda _: _exit(code))

    async def _stop_unless_opened(self) -> None:
        try:
            await self._host.runtime.open()
        except Exception:
            if not self._stopping:
                self.stop()
                raise


def _exit_in(seconds: float, code: int, warning: str = "") -> None:
    """From a thread that is never cancelled: a tool may block the loop, or leave a thread that Python would join."""
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), _exit, [code, warning])
    timer.daemon = True
    timer.start()


def _exit(code: int, warning: str = "") -> None:
    """An ordinary exit would wait for the runtime, and for a hook's thread."""
    if warning:
        logger.warning(warning)
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(code)
