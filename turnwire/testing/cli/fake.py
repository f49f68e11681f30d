"""A real executable that plays scripts in place of an agent CLI."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress

from turnwire.testing.cli.arguments import Rejected, VersionAsked
from turnwire.testing.cli.claude.player import ClaudePlayer
from turnwire.testing.cli.memory import FakeMemory
from turnwire.testing.cli.one_shot import codex_player, gemini_player
from turnwire.testing.cli.player import Player
from turnwire.testing.cli.process import Invocation, RelayedProcess, receive
from turnwire.testing.cli.relayed import MISTAKE_EXIT_CODE, RelayedExecutable
from turnwire.testing.playlist import Item, Playlist
from turnwire.testing.script import Script
from turnwire.testing.steps import End
from turnwire.testing.wires import claude_cli, codex_cli, gemini_cli

_VERSIONS = {
    "claude": f"{claude_cli.VERSION} (Claude Code)",
    "codex": f"codex-cli {codex_cli.VERSION}",
    "gemini": gemini_cli.VERSION,
}


class FakeCli(Playlist[Invocation]):
    """Stands in for an agent CLI, as a real executable at `path` that works until `close`.

    Args:
        name: The name of the executable.
        *scripts: What to play, once each and in order. A string is a reply's text, bytes and paths are recordings, and
            a function is given the `Invocation` and returns any of these.
        always: What to play for ever after those. Without it, one prompt too many is an error.
        like: The CLI that it behaves as: "claude", "codex" or "gemini". By default its name, or else "claude".
        version: What `--version` prints. A greeting gives the number in it.

    Attributes:
        invocations: Every run but those that only asked for the version.
        on_prompt: Called with the run for each prompt, before a script is chosen.
    """

    def __init__(
        self,
        name: str,
        *scripts: Item[Invocation],
        always: Item[Invocation] | None = None,
        like: str | None = None,
        version: str | None = None,
    ) -> None:
        super().__init__(*scripts, always=always)
        self._like = like or (name if name in _VERSIONS else "claude")
        if self._like not in _VERSIONS:
            raise ValueError(f"A fake binary can be like {', '.join(_VERSIONS)}; not {like!r}.")
        self.version = version or _VERSIONS[self._like]
        self.invocations: list[Invocation] = []
        self.on_prompt: Callable[[Invocation], object] | None = None
        self._memory = FakeMemory(self.version, strict=name == self._like)
        self._executable = RelayedExecutable(name, self._like, self._serve)
        self.path = self._executable.path

    def close(self) -> None:
        """Remove the executable. Runs and children that are still alive exit."""
        self._executable.remove()

    def variables(self) -> dict[str, str]:
        """What to add to a program's environment so that it finds this fake, on `PATH` or through an agent SDK."""
        return self._executable.variables()

    def take(self, request: Invocation) -> Script:
        """Use up the next script for the prompt that `request` has just been given."""
        if self.on_prompt:
            self.on_prompt(request)
        return super().take(request)

    def __fspath__(self) -> str:
        return str(self.path)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # A child's link says nothing: it only waits here to be closed. Python 3.11 logs a handler that is cancelled.
        with closing(writer), suppress(EOFError, ConnectionError, asyncio.CancelledError):
            _, details = await receive(reader)
            process = RelayedProcess(Invocation(*details), reader, writer)
            acting = asyncio.create_task(self._act(process))
            try:
                await process.listen()
            finally:
                acting.cancel()
                process.invocation.exited.set()

    async def _act(self, process: RelayedProcess) -> None:
        with suppress(ConnectionError):
            end = await self._run(process)
            await process.order("die" if end.abrupt else "exit", end.code)

    async def _run(self, process: RelayedProcess) -> End:
        self.invocations.append(process.invocation)
        try:
            return await self._player(process).run()
        except VersionAsked:
            self.invocations.remove(process.invocation)
            await process.order("stdout", f"{self.version}\n".encode())
            return End()
        except Exception as error:
            mistake = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            if isinstance(mistake, Rejected):
                await process.order("stderr", f"{mistake}\n".encode(errors="replace"))
                return End(mistake.code)
            if not isinstance(mistake, ConnectionError):  # That is only the process going away.
                self.report(mistake)
                await process.order("stderr", f"fake {self.path.name}: {mistake}\n".encode())
            return End(MISTAKE_EXIT_CODE)

    def _player(self, process: RelayedProcess) -> Player:
        make = {"claude": ClaudePlayer, "codex": codex_player, "gemini": gemini_player}[self._like]
        return make(process, self, self._memory)
