"""The client's side of the Agent Client Protocol."""

from contextlib import AsyncExitStack

from turnwire.adapters.agent_cli.conversation import Opening
from turnwire.adapters.agent_cli.mcp_server import SERVER, McpServer
from turnwire.adapters.agent_cli.permission import Permit, is_permitted
from turnwire.adapters.agent_cli.rpc_dialogue import CLIENT, RpcDialogue
from turnwire.adapters.gemini_cli.acp import AcpParser
from turnwire.adapters.gemini_cli.request import prompt
from turnwire.adapters.gemini_cli.tickets import Tickets
from turnwire.adapters.gemini_cli.tool_server import serving
from turnwire.adapters.gemini_cli.trust import Workspace
from turnwire.adapters.request import Request
from turnwire.blocks.events import Event, Json, Notice, ToolResult
from turnwire.classification.failure import ProviderError

_UNSEEN = "The Gemini CLI never asked for the agent's tools. Check that its settings allow the MCP server `turnwire`."


class GeminiDialogue(RpcDialogue):
    parser: AcpParser

    def __init__(
        self,
        request: Request,
        opening: Opening,
        parser: AcpParser,
        permit: Permit | None,
        workspace: Workspace,
        tickets: Tickets,
    ) -> None:
        super().__init__(request, opening, parser, permit)
        self._prompt = prompt(request, opening)
        self._workspace = workspace
        self._tickets = tickets
        self._conversation = opening.conversation
        self._server = McpServer(request.tools, self._call, meta={})
        self._unannounced: list[Json] = []

    async def begin(self, resources: AsyncExitStack) -> None:
        servers = [await resources.enter_async_context(serving(self._server))] if self.request.tools else []
        self.spawn(self._converse({"cwd": str(self._workspace.folder), "mcpServers": servers}))

    async def _converse(self, place: Json) -> None:
        # Never `authenticate`: it rewrites the user's settings, and can delete their sign-in.
        await self.ask("initialize", {"protocolVersion": 1, "clientInfo": CLIENT, "clientCapabilities": {}})
        if self._conversation:
            await self.resume("session/load", place | {"sessionId": self._conversation})
            self.parser.tracker.summarise(conversation=self._conversation)
        else:
            self._conversation = (await self.ask("session/new", place))["sessionId"]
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

    def _lacks_our_tools(self) -> bool:
        """The CLI connects to its MCP servers before it reports a conversation open."""
        return bool(self.request.tools) and not self._server.was_asked

    def finish(self) -> list[Event]:
        if checkpoint := super().finish():
            self._tickets.leave(self._conversation or "", self.checkpoint.digest())
            if self._lacks_our_tools():
                return [Notice(_UNSEEN), *checkpoint]
        return checkpoint
