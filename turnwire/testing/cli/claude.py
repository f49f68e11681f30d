"""A fake `claude`: its output formats and its control protocol."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import parse
from turnwire.testing.cli.player import Dialogue, Player, awaiting_answer, frame_of
from turnwire.testing.parts import Cue, text_of
from turnwire.testing.reply import Reply
from turnwire.testing.script import Script
from turnwire.testing.steps import Send, Step
from turnwire.testing.wires import claude_cli
from turnwire.testing.wires.framing import conversation_of


class Claude(Player):
    def cue(self) -> Cue:
        return replace(super().cue(), deltas="--include-partial-messages" in self.invocation.argv)

    def steps(self, script: Script) -> list[Step]:
        cue = self.cue()
        return script.steps(cue, self._formatted(script.frames(cue), cue))

    def _formatted(self, steps: Iterable[Step], cue: Cue) -> Iterator[Step]:
        output_format = self.invocation.option("--output-format") or "text"
        for step in steps:
            frame = frame_of(step)
            kind = frame.get("type")
            if not isinstance(step, Send):
                yield step
            elif output_format != "stream-json":
                if kind == "result":
                    yield step if output_format == "json" else Send(f"{frame.get('result', '')}\n".encode())
            elif kind == "control_request":
                yield awaiting_answer(frame)
            # Recorded answers were for another client's requests; this client's are answered as they come.
            elif kind != "control_response" and (cue.deltas or kind != "stream_event"):
                yield step


class ClaudeDialogue(Claude, Dialogue):
    """`--input-format stream-json`."""

    async def receive(self, message: Json) -> None:
        match message:
            case {"type": "user"}:
                self.prompts.put_nowait(message)
            case {"type": "control_response", "response": {"request_id": request_id}}:
                self.answered(request_id, message)
            case {"type": "control_request", "request_id": request_id, "request": {"subtype": subtype}}:
                details: Json = {"commands": [], "models": []} if subtype == "initialize" else {}
                response = {"subtype": "success", "request_id": request_id, "response": details}
                await self.say({"type": "control_response", "response": response})
                if subtype == "interrupt":
                    self.interrupt()

    async def begin(self, prompt: Json) -> list[Step]:
        self.invocation.prompt = text_of(prompt["message"]["content"])
        script = self.playlist.take(self.invocation)
        if isinstance(script, Reply):
            self.conversation = script.conversation or self.conversation
            script = script.renaming(await self._host_tools())
        self.conversation = self.conversation or conversation_of(self.cue())
        return self.steps(script)

    def interrupted(self) -> Iterable[Step]:
        return claude_cli.interrupted(self.cue())

    async def _host_tools(self) -> dict[str, str]:
        """Greet the client's MCP servers, and learn the full name of each of their tools."""
        names: dict[str, str] = {}
        for server in self._host_servers():
            client = {"name": "claude-code", "version": claude_cli.VERSION}
            greeting = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
            await self._ask_server(server, {"method": "initialize", "params": greeting, "id": 0})
            await self._ask_server(server, {"method": "notifications/initialized"})
            listing = await self._ask_server(server, {"method": "tools/list", "id": 1})
            names |= {tool["name"]: f"mcp__{server}__{tool['name']}" for tool in listing.get("tools", [])}
        return names

    async def _ask_server(self, server: str, message: Json) -> Json:
        answer = await self.ask(claude_cli.mcp_request(f"{server}-{message['method']}", server, message))
        return claude_cli.mcp_answer(answer) if answer else {}

    def _host_servers(self) -> list[str]:
        config = self.invocation.option("--mcp-config") or "{}"
        text = config if config.lstrip().startswith("{") else Path(self.invocation.cwd, config).read_text()
        return [name for name, server in parse(text).get("mcpServers", {}).items() if server.get("type") == "sdk"]
