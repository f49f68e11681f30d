"""A cassette's binary. It stands before the real CLI and records, or takes its place and replays."""

import asyncio
import os
import signal
import time
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from turnwire.adapters.agent_cli.secrets import secrets_of
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import input_of
from turnwire.recording.cassette import Said, Saved, SavedRequest
from turnwire.recording.tape import Sidecar
from turnwire.testing.cassettes.playback import Gone, RunPlayback
from turnwire.testing.cassettes.runs import Runs
from turnwire.testing.cassettes.shelf import CassetteMismatch, Shelf
from turnwire.testing.cli.process import Invocation, receive
from turnwire.testing.cli.relayed import MISTAKE_EXIT_CODE, VERSION_QUERIES, RelayedExecutable, order


class CassetteCli:
    """Stands in for an agent CLI in a cassette, as a real executable at `path`. `Cassette.cli` makes one.

    Attributes:
        invocations: Every run but those that only asked for the version.
    """

    def __init__(self, name: str, shelf: Shelf, source: Runs | str) -> None:
        self.invocations: list[Invocation] = []
        self._shelf = shelf
        self._source = source
        self._executable = RelayedExecutable(name, name, self._serve)
        self.path = self._executable.path

    def close(self) -> None:
        """Remove the executable. Runs that are still alive exit."""
        self._executable.remove()

    def variables(self) -> dict[str, str]:
        """What to add to a program's environment so that it finds `path`, on `PATH` or through an agent SDK."""
        return self._executable.variables()

    def __fspath__(self) -> str:
        return str(self.path)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(EOFError, ConnectionError, asyncio.CancelledError):
            _, details = await receive(reader)
            invocation = Invocation(*details)
            if invocation.argv not in VERSION_QUERIES:
                self.invocations.append(invocation)
            order(writer, "report_signals")
            try:
                if isinstance(self._source, Runs):
                    await self._replay(self._source, invocation, reader, writer)
                else:
                    await self._record(self._source, invocation, reader, writer)
                await reader.read()  # Closing first could cost the relay the orders that it has yet to read.
            finally:
                invocation.exited.set()

    async def _record(
        self, binary: str, invocation: Invocation, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        request = SavedRequest(program=self.path.name, argv=invocation.argv, cwd=invocation.cwd)
        saved = Saved(request, b"", Sidecar(), Path("new.jsonl"), set(secrets_of(invocation.argv, invocation.env)))
        if invocation.argv not in VERSION_QUERIES or not any(_is_twin(each, saved) for each in self._shelf.saved):
            self._shelf.saved.append(saved)
        stdout, stderr, printed, child, last = bytearray(), bytearray(), 0, None, time.monotonic()

        def note(said: Said) -> None:
            said.after, said.seconds = printed, int(time.monotonic() - last)
            request.stdin.append(said)

        order(writer, "spawn", (binary, self._without_us(invocation.env)))
        try:
            async for action, argument in _reports(invocation, reader):
                match action:
                    case "said":
                        note(argument)
                    case "stdin":
                        order(writer, "feed", argument)
                    case "signal":
                        order(writer, "pass_signal", argument)
                    case "child":
                        child = argument
                    case "stdout" | "stderr":
                        (stdout if action == "stdout" else stderr).extend(argument)
                        if action == "stdout":
                            printed, last = printed + argument.count(b"\n"), time.monotonic()
                        order(writer, action, argument)
                    case "exited":
                        saved.sidecar.exit_code = argument
                        order(writer, "exit", argument)
                        return
        finally:
            saved.reply, request.stderr = bytes(stdout), stderr.decode(errors="replace")
            if saved.sidecar.exit_code is None:  # The client killed the relay, or the cassette has closed.
                note(Said(0, signal=int(signal.SIGKILL)))
                saved.sidecar.exit_code = -signal.SIGKILL
                with suppress(ProcessLookupError):
                    if child:
                        os.killpg(child, signal.SIGKILL)

    def _without_us(self, env: dict[str, str]) -> dict[str, str]:
        """A real CLI's launcher looks for its binary as the SDKs do, and must not be led back here."""
        rest = {name: value for name, value in env.items() if value != str(self.path)}
        if "PATH" in rest:
            rest["PATH"] = rest["PATH"].replace(f"{self.path.parent}{os.pathsep}", "")
        return rest

    async def _replay(
        self, runs: Runs, invocation: Invocation, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        inbox: asyncio.Queue[Said] = asyncio.Queue()

        async def listen() -> None:
            async for action, argument in _reports(invocation, reader):
                if action == "said":
                    inbox.put_nowait(argument)
            inbox.put_nowait(Said(0, signal=int(signal.SIGKILL)))

        listening = asyncio.create_task(listen())
        playback = RunPlayback(runs, self.path.name, invocation, inbox, lambda name, data: order(writer, name, data))
        try:
            order(writer, "exit", await playback.play())
        except Gone as gone:
            order(writer, "exit", -gone.signal)
        except CassetteMismatch as mismatch:
            order(writer, "stderr", f"{mismatch}\n".encode(errors="replace"))
            order(writer, "exit", MISTAKE_EXIT_CODE)
        await listening


def _is_twin(one: Saved, other: Saved) -> bool:
    return (one.request.program, one.request.argv) == (other.request.program, other.request.argv)


def _protocol_frame(line: str, *, has_begun: bool) -> Json | None:
    """A prompt may be JSON too, and an `id` in that is no request's."""
    match frame := input_of(line, "cut"):
        case {"type": "control_request"} | {"type": "user", "message": _} | {"method": str(), "params": _}:
            return dict(frame)
    return frame if has_begun and isinstance(frame, dict) else None


async def _reports(invocation: Invocation, reader: asyncio.StreamReader) -> AsyncIterator[tuple[str, Any]]:
    """What the relay reports until it has gone. Each whole line, the end of stdin and each signal is also `said`."""
    begun = 0
    with suppress(EOFError, ConnectionError):
        while True:
            action, argument = await receive(reader)
            if action == "signal":
                yield "said", Said(0, signal=argument)
            elif action == "stdin":
                stdin = invocation.raw_stdin
                stdin += argument
                end = stdin.rfind(b"\n", len(stdin) - len(argument)) + 1 if argument else len(stdin)
                if end > begun:
                    for text in stdin[begun:end].decode(errors="replace").removesuffix("\n").split("\n"):
                        if frame := _protocol_frame(text, has_begun=bool(invocation.messages)):
                            invocation.messages.append(frame)
                        yield "said", Said(0, frame or text.removesuffix("\r"))
                    begun = end
                if not argument:
                    yield "said", Said(0, closed=True)
            yield action, argument
