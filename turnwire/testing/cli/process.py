"""One run of a fake binary, as the test's side of the relay sees it."""

import asyncio
import marshal
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import parse
from turnwire.testing.cli.relayed import order
from turnwire.testing.waiting import Flag


@dataclass(eq=False, repr=False)
class Invocation:
    """Records one run of a fake binary, for the test to check. `FakeCli.invocations` holds them.

    Attributes:
        argv: The arguments, without the program's name.
        env: Its environment.
        cwd: Its working folder.
        pid: Its process's id.
        prompt: The text of the latest prompt, wherever it came from.
        messages: The JSON lines on stdin, where the CLI speaks a protocol.
        children: The ids of the processes that its script had it start.
        exited: Set once it has exited.
        raw_stdin: The bytes of `stdin`.
    """

    argv: list[str]
    env: dict[str, str]
    cwd: str
    pid: int
    prompt: str = ""
    messages: list[Json] = field(default_factory=list)
    children: list[int] = field(default_factory=list)
    exited: Flag = field(default_factory=Flag)
    raw_stdin: bytearray = field(default_factory=bytearray)

    @property
    def stdin(self) -> str:
        """What it has read from stdin so far, as text."""
        return self.raw_stdin.decode(errors="replace")

    def option(self, *names: str) -> str | None:
        """Find the value of the first option with any of `names`, given as `--name value` or `--name=value`."""
        for argument, following in zip(self.argv, [*self.argv[1:], None], strict=False):
            name, equals, value = argument.partition("=")
            if name in names:
                return value if equals else following
        return None

    def __repr__(self) -> str:
        return f"invocation with {self.argv}"


async def receive(reader: asyncio.StreamReader) -> tuple[str, Any]:
    """The relay's next message. Raises EOFError or ConnectionError once its process has gone."""
    size = int.from_bytes(await reader.readexactly(4), "big")
    action, argument = marshal.loads(await reader.readexactly(size))
    return action, argument


class RelayedProcess:
    def __init__(self, invocation: Invocation, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.invocation = invocation
        self.stdin_closed = asyncio.Event()
        self._stdin = asyncio.StreamReader(limit=1 << 30)
        self._done = asyncio.Semaphore(0)
        self._reader = reader
        self._writer = writer

    async def listen(self) -> None:
        """Take in what the relay reports, until its process has gone."""
        with suppress(EOFError, ConnectionError):
            while True:
                match await receive(self._reader):
                    case "stdin", b"":
                        self._stdin.feed_eof()
                        self.stdin_closed.set()
                    case "stdin", data:
                        self.invocation.raw_stdin += data
                        self._stdin.feed_data(data)
                    case "child", pid:
                        self.invocation.children.append(pid)
                    case "done", _:
                        self._done.release()

    async def read_message(self) -> Json | None:
        """The next JSON line on stdin, or None at its end."""
        while line := await self._stdin.readline():
            if line.strip():
                message: Json = parse(line.decode())
                self.invocation.messages.append(message)
                return message
        return None

    async def order(self, action: str, argument: Any = None) -> None:
        order(self._writer, action, argument)
        await self._writer.drain()
        if action in ("ignore_signals", "leave_child"):  # A gate that comes next must find these done.
            await self._done.acquire()
