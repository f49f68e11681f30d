"""An executable whose every run is relayed to this process, which tells it what to do."""

import asyncio
import marshal
import shlex
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from turnwire.testing.cli.executable import Executable
from turnwire.testing.loopback import Background

MISTAKE_EXIT_CODE = 70
VERSION_QUERIES = (["--version"], ["-v"], ["-V"])


class RelayedExecutable(Executable):
    """Is at `path` until `remove`. `serve` gets each run's link to its relay."""

    def __init__(
        self, name: str, like: str, serve: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
    ) -> None:
        super().__init__(name, like)
        link = self.folder / "link"
        relay = [sys.executable, "-IS", str(Path(__file__).with_name("relay.py")), str(link)]
        self.install(f'exec {shlex.join(relay)} "$@"')
        self._background = Background()
        self._listener = self._background.run(asyncio.start_unix_server(serve, link, backlog=1024))

    def remove(self) -> None:
        self._background.close(self._listener.close)
        super().remove()


def order(writer: asyncio.StreamWriter, action: str, argument: Any = None) -> None:
    """Tell a relay what to do, unless it has gone."""
    message = marshal.dumps((action, argument))
    if not writer.is_closing():
        writer.write(len(message).to_bytes(4, "big") + message)
