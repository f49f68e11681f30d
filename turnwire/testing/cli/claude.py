"""A fake `claude`: its output formats and its control protocol."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import parse
from turnwire.testing.cli.player import Player, ProtocolPlayer, awaiting_answer, frame_of, list_tools
from turnwire.testing.cli.process import Invocation, RelayedProcess
from turnwire.testing.parts import Cue, text_of
from turnwire.testing.playlist import Playlist
from turnwire.testing.reply import Reply
from turnwire.testing.script import Script
from turnwire.testing.steps import End, Send, Step
from turnwire.testing.wires import claude_cli
from turnwire.testing.wires.framing import conversation_of


class ClaudePlayer(Player):
    def __init__(self, dialect: str, process: RelayedProcess, playlist: Playlist[Invocation]) -> None:
        super().__init__(dialect, process, playlist)
        self._format = self.invocation.option("--output-format") or "text"
        self._unprinted = bytearray()
        if "--fork-session" in self.invocation.argv:
            self.conversation = self.invocation.option("--session-id")

    def cue(self) -> Cue:
        return replace(super().cue(), deltas="--include-partial-messages" in self.invocation.argv)

    def steps(self, script: Script) -> list[Step]:
        cue = self.cue()
        return script.steps(cue, _for_this_client(script.frames(cue), cue))

    async def send(self, step: Send) -> None:
        if self._format == "stream-json":
            await super().send(step)
        else:
            self._unprinted += step.data

    async def play(self, steps: Iterable[Step]) -> End | None:
        end = await super().play(steps)
        await self._print_result()
        return end

    async def _print_result(self) -> None:
        """The formats `text` and `json` show only the last result, when the run is over."""
        for text in reversed(bytes(self._unprinted).splitlines()):
            if (frame := frame_of(Send(text))).get("type") == "result":
                shown = text if self._format == "json" else frame.get("result", "").encode()
                await self.process.order("stdout", shown + b"\n")
                return


class ClaudeControlPlayer(ClaudePlayer, ProtocolPlayer):
    """`--input-format stream-json`."""

    async def receive(self, message: Json) -> None:
        match message:
            case {"type": "user"}:
                self.prompts.put_nowait(message)
            case {"type": "control_response", "response": {"request_id": request_id}}:
                self.answered(request_id, message)
            case {"type": "control_request", "request_id": request_id, "request": {"subtype": subtype}}:
                greeting: Json = {"commands": [], "models": [], "claude_code_version": self.version}
                details = greeting if subtype == "initialize" else {}
                response = {"subtype": "success", "request_id": request_id, "response": details}
                await self.say({"type": "control_response", "response": response})
                if subtype == "interrupt":
                    self.interrupt()

    async def begin(self, prompt: Json) -> list[Step]:
        self.invocation.prompt = text_of(prompt["message"]["content"])
        script = self.take()
        if isinstance(script, Reply):
            self.conversation = script.conversation or self.conversation
            script = script.renaming(await self._host_tools())
        self.conversation = self.conversation or conversation_of(self.cue())
        return self.steps(script)

    async def _host_tools(self) -> dict[str, str]:
        """Greet the client's MCP servers, and learn the full name of each of their tools."""
        return {
            name: f"mcp__{server}__{name}"
            for server in self._host_servers()
            for name in await list_tools(partial(self._ask_server, server))
        }

    async def _ask_server(self, server: str, message: Json) -> Json:
        answer = await self.ask(claude_cli.mcp_request(f"{server}-{message['method']}", server, message))
        return claude_cli.mcp_answer(answer) if answer else {}

    def _host_servers(self) -> list[str]:
        config = self.invocation.option("--mcp-config") or "{}"
        text = config if config.lstrip().startswith("{") else Path(self.invocation.cwd, config).read_text()
        return [name for name, server in parse(text).get("mcpServers", {}).items() if server.get("type") == "sdk"]


def _for_this_client(steps: Iterable[Step], cue: Cue) -> Iterator[Step]:
    for step in steps:
        frame = frame_of(step)
        kind = frame.get("type")
        if kind == "control_request":
            yield awaiting_answer(frame)
        # Recorded answers were for another client's requests; this client's are answered as they come.
        elif kind != "control_response" and (cue.deltas or kind != "stream_event"):
            yield step
