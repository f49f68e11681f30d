"""Fakes of the CLIs that speak JSON-RPC: `codex app-server` and `gemini --acp`.

A script holds a whole conversation. Its opening is answered live, as the client asks, and the rest is the turn.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import parse
from turnwire.testing.cli.arguments import Unfaked
from turnwire.testing.cli.memory import FakeMemory
from turnwire.testing.cli.player import ProtocolPlayer, awaiting_answer, frame_of, greet, list_tools
from turnwire.testing.cli.process import Invocation, RelayedProcess
from turnwire.testing.parts import Cue, Text, text_of
from turnwire.testing.playlist import Playlist
from turnwire.testing.reply import Reply
from turnwire.testing.script import Script
from turnwire.testing.steps import End, Send, Step
from turnwire.testing.wires import codex_app_server, gemini_acp
from turnwire.testing.wires.framing import conversation_of, encode, line, mcp_result


class RpcPlayer(ProtocolPlayer):
    envelope: ClassVar[Json] = {}
    _prompt_id: Any = None
    _model: str | None = None
    _opened: frozenset[str] = frozenset()

    def cue(self) -> Cue:
        cue = super().cue()
        return replace(cue, model=self._model or cue.model, request_id=self._prompt_id)

    @abstractmethod
    async def serve(self, message: Json, params: Json) -> None:
        """Deal with a request or a notification from the client."""

    async def receive(self, message: Json) -> None:
        if "method" in message:
            await self.serve(message, message.get("params") or {})
        else:
            self.answered(message.get("id"), message)

    async def answer(self, request: Json, result: Json) -> None:
        if "id" in request:
            await self.say(self.envelope | {"id": request["id"], "result": result})

    async def reject(self, request: Json, code: int, message: str) -> None:
        await self.say(self.envelope | {"id": request["id"], "error": {"code": code, "message": message}})

    async def refuse(self, message: Json) -> None:
        """Fail the test for a request that the fake does not know. A notification may be passed over."""
        if "id" in message:
            self.playlist.report(unfaked := Unfaked(f"answer {message['method']}"))
            await self.reject(message, -32601, str(unfaked))

    def open(self, resumed: str | None, model: str | None = None) -> str:
        """Choose the conversation's id: the one asked for, or else the one in the next script."""
        self._model = model
        cue = replace(self.cue(), serial=self.playlist.played + 1)
        upcoming = self.playlist.peek()
        named = resumed or (upcoming and _conversation_in(upcoming.frames(cue)))
        is_free = named and (resumed or (named != conversation_of(cue) and named not in self._opened))
        self.conversation = named if named and is_free else self.new_conversation()
        self._opened |= {self.conversation}
        self.memory.keep(self.conversation, self.invocation.cwd)
        return self.conversation

    async def play_turn(self, prompt: Json) -> End | None:
        self.conversation = prompt["params"].get("threadId") or prompt["params"].get("sessionId") or self.conversation
        self._prompt_id = prompt["id"]
        self.invocation.prompt = text_of(prompt["params"].get("input") or prompt["params"].get("prompt", []))
        script = self.take()
        return await self.play(script.steps(self.cue(), self._turn_of(list(script.frames(self.cue())))))

    def _turn_of(self, steps: list[Step]) -> Iterator[Step]:
        recorded = _conversation_in(steps)
        for step in steps:
            if type(step) is Send and recorded:
                step = Send(step.data.replace(encode(recorded), encode(self.conversation or recorded)))
            frame = frame_of(step)
            if "id" not in frame:
                yield step
            elif "method" in frame:
                yield awaiting_answer(frame)
            elif "error" in frame or {"turn", "stopReason"} & set(frame.get("result") or ()):
                yield line(frame | {"id": self._prompt_id})
            else:
                yield Send(b"")  # Answered already. It keeps its place, so that faults count frames as in `encode`.


class CodexAppServer(RpcPlayer):
    async def serve(self, message: Json, params: Json) -> None:
        match message["method"]:
            case "initialize":
                await self.answer(message, codex_app_server.GREETING | {"userAgent": f"codex/{self.memory.version}"})
            case "thread/resume" | "thread/fork" if not self.can_resume(params["threadId"]):
                await self.reject(message, -32600, f"no rollout found for thread id {params['threadId']}")
            case "thread/start" | "thread/resume" | "thread/fork" as method:
                thread = self.open(params["threadId"] if method == "thread/resume" else None, params.get("model"))
                await self.answer(message, codex_app_server.opened(thread, self._model or codex_app_server.MODEL))
            case "turn/start":
                self.prompts.put_nowait(message)
            case "turn/interrupt":
                await self.answer(message, {})
                self.interrupt()
            case "turn/steer" | "thread/unsubscribe" | "thread/archive" | "thread/name/set":
                await self.answer(message, {})
            case _:
                await self.refuse(message)


class GeminiAcp(RpcPlayer):
    envelope = gemini_acp.ENVELOPE
    _stop: str | None = None

    def __init__(self, process: RelayedProcess, playlist: Playlist[Invocation], memory: FakeMemory) -> None:
        super().__init__("gemini-acp", process, playlist, memory)
        self._mcp = McpClient()

    async def serve(self, message: Json, params: Json) -> None:
        match message["method"]:
            case "initialize":
                await self.answer(message, gemini_acp.greeting(self.memory.version))
            case "session/load" if not self.can_resume(params["sessionId"]):
                await self.reject(message, -32603, f"Invalid session identifier {params['sessionId']}")
            case "session/new" | "session/load":
                await self._mcp.connect(params.get("mcpServers", []))
                conversation = self.open(params.get("sessionId"))
                await self.play(map(line, self.memory.conversations[conversation].entries))
                await self.answer(message, gemini_acp.opened(conversation, self.cue().model or gemini_acp.MODEL))
            case "session/prompt":
                self.prompts.put_nowait(message)
            case "session/cancel":
                self.interrupt()
            case "authenticate" | "session/set_mode" | "session/set_model":
                self._model = params.get("modelId", self._model)
                await self.answer(message, {})
            case _:
                await self.refuse(message)

    def take(self) -> Script:
        script = super().take()
        self._stop = script.stop if isinstance(script, Reply) else None
        if not isinstance(script, Reply):
            return script
        if self.conversation:
            answer = "".join(part.text for part in script.parts if isinstance(part, Text))
            told = gemini_acp.replayed(self.conversation, self.invocation.prompt, answer)
            self.memory.keep(self.conversation, self.invocation.cwd).entries += map(frame_of, told)
        return script.renaming(self._mcp.full_names)

    async def send(self, step: Send) -> None:
        """The client reads why a reply stopped from the telemetry: before it runs a call, and at the end."""
        is_ending, outfile = b'"stopReason"' in step.data, self.invocation.env.get("GEMINI_TELEMETRY_OUTFILE")
        if outfile and (is_ending or b'"tool_call"' in step.data):
            with Path(self.invocation.cwd, outfile).open("a") as file:  # noqa: ASYNC230
                file.write(gemini_acp.telemetry(self._stop if is_ending else None))
        await super().send(step)

    async def ask(self, request: Json) -> Json:
        """ACP has no request for a host tool: the CLI calls the MCP server that the client named."""
        if request["method"] == "tools/call":
            return await self._mcp.call(request["params"])
        return await super().ask(request)


class McpClient:
    """For the HTTP servers that an ACP client names."""

    def __init__(self) -> None:
        self.full_names: dict[str, str] = {}
        """What the Gemini CLI calls each tool."""
        self._homes: dict[str, tuple[Json, str]] = {}  # The server and the plain name, by full name.

    async def connect(self, servers: list[Json]) -> None:
        for server in (server for server in servers if "url" in server):
            await greet(partial(_post, server))
            for name in await list_tools(partial(_post, server)):
                self.full_names[name] = f"mcp_{server['name']}_{name}"
                self._homes[self.full_names[name]] = server, name

    async def call(self, params: Json) -> Json:
        """The tool's result, which is empty if no server has that tool."""
        if params["name"] not in self._homes:
            return {}
        server, name = self._homes[params["name"]]
        return await _post(server, {"method": "tools/call", "params": params | {"name": name}, "id": 2})


async def _post(server: Json, message: Json) -> Json:
    import aiohttp

    headers = {header["name"]: header["value"] for header in server.get("headers", [])}
    headers["accept"] = "application/json, text/event-stream"
    body, no_limit = {"jsonrpc": "2.0"} | message, aiohttp.ClientTimeout()
    async with aiohttp.request("POST", server["url"], json=body, headers=headers, timeout=no_limit) as response:
        response.raise_for_status()
        text = await response.text()
    if response.content_type == "text/event-stream":
        text = [line for line in text.splitlines() if line.startswith("data:")][-1].removeprefix("data:")
    return mcp_result(parse(text)) if "id" in message else {}


def _conversation_in(steps: Iterable[Step]) -> str | None:
    for step in steps:
        match frame_of(step):
            case {"result": {"thread": {"id": str(conversation)}} | {"sessionId": str(conversation)}}:
                return conversation
    return None
