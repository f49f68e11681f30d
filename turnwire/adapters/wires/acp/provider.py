"""`gemini-cli:MODEL` runs `gemini --acp`. With no model, the CLI chooses."""

import hashlib
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from turnwire.adapters.agent_cli.conversation import Opening, anew, opening
from turnwire.adapters.agent_cli.jsonrpc import SERVER, McpServer
from turnwire.adapters.agent_cli.permission import Permit, is_permitted
from turnwire.adapters.agent_cli.provider import CliProvider, Launch
from turnwire.adapters.agent_cli.rpc_dialogue import CLIENT, RpcDialogue
from turnwire.adapters.agent_cli.settings import option, setting
from turnwire.adapters.building.request import Request
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires import GEMINI_ACP
from turnwire.adapters.wires.acp import telemetry
from turnwire.adapters.wires.acp.parser import AcpParser
from turnwire.adapters.wires.acp.request import HOST_PREFIX, check, instructions, prompt
from turnwire.adapters.wires.acp.telemetry import read_evidence
from turnwire.adapters.wires.acp.tool_server import HOST, serving
from turnwire.adapters.wires.acp.workspace import Workspace
from turnwire.blocks.events import Event, Json, Notice, ToolResult
from turnwire.classification.failure import ProviderError

# Lets each turn of a conversation be continued once.
#
# This CLI cannot fork: a resumed conversation grows, and no longer says what an older history does. So a finished turn
# leaves a ticket, an empty file, and resuming takes it. Of two turns that race for a ticket, only one can remove it.


class Tickets:
    def __init__(self, env: Mapping[str, str]) -> None:
        cache = env.get("XDG_CACHE_HOME") or Path(env.get("HOME") or Path.home(), ".cache")
        self._folder = Path(cache, "turnwire", "gemini-cli")

    def leave(self, conversation: str, digest: str) -> None:
        with suppress(OSError):  # The next turn then starts from a transcript, and says so.
            self._folder.mkdir(parents=True, exist_ok=True)
            self._path(conversation, digest).touch()

    def take(self, conversation: str, digest: str) -> bool:
        try:
            self._path(conversation, digest).unlink()
        except OSError:
            return False
        return True

    def _path(self, conversation: str, digest: str) -> Path:
        return self._folder / hashlib.sha256(f"{conversation} {digest}".encode()).hexdigest()


# The client's side of the Agent Client Protocol.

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
        for choice in params["options"]:
            if choice["kind"] == ("allow_once" if allowed else "reject_once"):
                return {"outcome": {"outcome": "selected", "optionId": choice["optionId"]}}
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
        if mark := super().finish():
            self._tickets.leave(self._conversation or "", self.mark.digest())
            if self._lacks_our_tools():
                return [Notice(_UNSEEN), *mark]
        return mark


class GeminiCliProvider(CliProvider):
    wire = GEMINI_ACP
    program = "gemini"
    package = GeminiDialogue.package
    own_keys = ("GEMINI_", "GOOGLE_")

    def parser_options(self) -> Json:
        return super().parser_options() | {"host_prefix": HOST_PREFIX}

    def environment(self) -> dict[str, str]:
        env = {"GEMINI_CLI_NO_RELAUNCH": "true"} | super().environment()  # A second node doubles the start-up.
        if self.base_url:
            env["GOOGLE_GEMINI_BASE_URL"] = self.base_url
        if self._api_key:
            env["GEMINI_API_KEY"] = self._api_key
        if self.base_url or self._api_key:  # A sign-in in the user's settings would ignore both.
            env["GEMINI_CLI_AUTH_OVERRIDE"] = "gemini-api-key" if env.get("GEMINI_API_KEY") else "gateway"
        return env

    def opening(self, request: Request) -> Opening:
        check(request)
        start = opening(request.history, fixed=instructions(request))
        if start.conversation and not Tickets(self.environment()).take(start.conversation, start.digest):
            return anew(request.history, "The CLI's conversation may have gone on since this history", start.fixed)
        return start

    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Launch:
        assert isinstance(parser, AcpParser)
        args, env = ["--acp", *(option("--model", self.model) if self.model else ())], self.environment()
        workspace = Workspace(Path(self.directory()), env, self.args)
        private = Path(resources.enter_context(TemporaryDirectory(prefix="turnwire-", ignore_cleanup_errors=True)))
        if not workspace.named_mode():
            args += ["--approval-mode", workspace.mode()]
        if not workspace.has_telemetry():
            env |= telemetry.variables(private)
        if request.tools:
            if not workspace.obeyed:
                env.setdefault("GEMINI_CLI_TRUST_WORKSPACE", "true")
            env["NO_PROXY"] = ",".join(filter(None, [env.get("NO_PROXY") or env.get("no_proxy"), HOST]))
        dialogue = GeminiDialogue(request, opening, parser, self.permit, workspace, Tickets(env), private)
        return Launch(dialogue, [*args, *workspace.policy_arguments(private), *self.args], env)
