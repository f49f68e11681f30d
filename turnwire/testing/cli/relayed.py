"""An executable whose every run is relayed to this process, which tells it what to do."""

import asyncio
import marshal
import shlex
import sys
from collections.abc import Awaitable, Callable
from functools import cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any

from turnwire.testing.background import Background
from turnwire.testing.cli.executable import Executable

MISTAKE_EXIT_CODE = 70
VERSION_QUERIES = (["--version"], ["-v"], ["-V"])


class RelayedExecutable(Executable):
    """Is at `path` until `remove`. `serve` gets each run's link to its relay."""

    def __init__(
        self, name: str, like: str, serve: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
    ) -> None:
        super().__init__(name, like)
        link, program = self.folder / "link", self.folder / "relay.pyc"
        program.write_bytes(_compiled_relay())
        relay = [sys.executable, "-IS", str(program), str(link)]
        self.install(f'exec {shlex.join(relay)} "$@"')
        self._background = Background()
        self._listener = self._background.run(asyncio.start_unix_server(serve, link, backlog=1024))

    def remove(self) -> None:
        self._background.close(self._listener.close)
        super().remove()


@cache
def _compiled_relay() -> bytes:
    """Python compiles a script on every start of it, so the relay is compiled once here."""
    source = Path(__file__).with_name("relay.py")
    return MAGIC_NUMBER + bytes(12) + marshal.dumps(compile(source.read_bytes(), source, "exec"))


def order(writer: asyncio.StreamWriter, action: str, argument: Any = None) -> None:
    """Tell a relay what to do, unless it has gone."""
    message = marshal.dumps((action, argument))
    if not writer.is_closing():
        writer.write(len(message).to_bytes(4, "big") + message)
