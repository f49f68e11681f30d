"""The client's side of the Agent Client Protocol."""

from contextlib import AsyncExitStack
from pathlib import Path

from turnwire.adapters.agent_cli.conversation import Opening
from turnwire.adapters.agent_cli.mcp_server import SERVER, McpServer
from turnwire.adapters.agent_cli.permission import Permit, is_permitted
from turnwire.adapters.agent_cli.rpc_dialogue import CLIENT, RpcDialogue
from turnwire.adapters.agent_cli.settings import setting
from turnwire.adapters.gemini_cli.acp import AcpParser
from turnwire.adapters.gemini_cli.request import prompt
from turnwire.adapters.gemini_cli.telemetry import read_evidence
from turnwire.adapters.gemini_cli.tickets import Tickets
from turnwire.adapters.gemini_cli.tool_server import serving
from turnwire.adapters.gemini_cli.workspace import Workspace
from turnwire.adapters.request import Request
from turnwire.blocks.events import Event, Json, Notice, ToolResult
from turnwire.classification.failure import ProviderError

_UNSEEN = "The Gemini CLI never asked for the agent's tools. Check that its settings allow the MCP server `turnwire`."


class GeminiDialogue(RpcDialogue):
    package = "@google/gemini-cli"
    oldest = "0.72.0"
    parser: AcpParser

    def __init__(
        self,
        request: Request,
        opening: Opening,
        parser: AcpParser,
        permit: Permit | None,
        workspace: Workspace,
        tickets: Tickets,
        private: Path,
    ) -> None:
        super().__init__(request, opening, parser, permit)
        self._prompt = prompt(request, opening)
        self._workspace = workspace
        self._tickets = tickets
        self._private = private
        parser.holds_ending = True
        self._conversation = opening.conversation
        self._server = McpServer(request.tools, self._call, meta={})
        self._unannounced: list[Json] = []

    async def begin(self, resources: AsyncExitStack) -> None:
        servers = [await resources.enter_async_context(serving(self._server))] if self.request.tools else []
        self.spawn(self._converse({"cwd": str(self._workspace.folder), "mcpServers": servers}))

    async def _converse(self, place: Json) -> None:
        # Never `authenticate`: it rewrites the user's settings, and can delete their sign-in.
        greeting = await self.ask("initialize", {"protocolVersion": 1, "clientInfo": CLIENT, "clientCapabilities": {}})
        if setting(greeting, "agentInfo", "name") in ("gemini-cli", None):  # Another agent has numbers of its own.
            self.check_version(setting(greeting, "agentInfo", "version"))
        if self._conversation:
            opened = await self.resume("session/load", place | {"sessionId": self._conversation})
            self.parser.tracker.summarise(conversation=self._conversation)
        else:
            opened = await self.ask("session/new", place)
            self._conversation = opened["sessionId"]
        # In an untrusted folder the CLI starts in the default mode, even if it was told to plan.
        if self._workspace.mode() == "plan" and setting(opened, "modes", "currentModeId") != "plan":
            await self.ask("session/set_mode", {"sessionId": self._conversation, "modeId": "plan"})
        if self._workspace.obeyed and self._lacks_our_tools():
            raise ProviderError(self._workspace.refusal())
        await self.ask("session/prompt", {"sessionId": self._conversation, "prompt": self._prompt})

    async def serve(self, method: str, params: Json) -> Json | None:
        if method != "session/request_permission":
            return None
        match params["toolCall"]:
            case {"_meta": {"gemini-cli": {"mcp": {"server_name": server}}}} if server == SERVER and self.request.tools:
                allowed = True
            case call:
                allowed = await is_permitted(self.permit, self.permission(call.get("toolCallId"), params))
        for option in params["options"]:
            if option["kind"] == ("allow_once" if allowed else "reject_once"):
                return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        return {"outcome": {"outcome": "cancelled"}}

    async def _call(self, params: Json) -> ToolResult:
        """Only this request has the arguments. The parser gets them after the lines that came before it."""
        params.setdefault("arguments", {})
        self._unannounced.append(params)
        self.process.wake()
        return await self.call(None, params["name"], params["arguments"])

    def feed(self, lines: bytes) -> list[Event]:
        batch = super().feed(lines)
        while self._unannounced and not self.over:
            params = self._unannounced.pop(0)
            events = self.parser.host_call(params["name"], params["arguments"])
            self.follow(events)
            batch += events
        return batch

    def has_ending(self) -> bool:
        return bool(self.parser.held) or super().has_ending()

    def conclude(self) -> list[Event]:
        if not self.parser.held:
            return []
        evidence = read_evidence(self._private)
        evidence.looped |= not (evidence.reason or self._workspace.limits_turns())  # Nothing else ends a turn so.
        self.parser.conclude(evidence)
        return self.parser.tracker.take()

    def _lacks_our_tools(self) -> bool:
        """The CLI connects to its MCP servers before it reports a conversation open."""
        return bool(self.request.tools) and not self._server.was_asked

    def finish(self) -> list[Event]:
        if checkpoint := super().finish():
            self._tickets.leave(self._conversation or "", self.checkpoint.digest())
            if self._lacks_our_tools():
                return [Notice(_UNSEEN), *checkpoint]
        return checkpoint
