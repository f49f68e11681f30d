"""`gemini-cli:MODEL` runs `gemini --acp`. With no model, the CLI chooses."""

import asyncio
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
from turnwire.adapters.wires.acp.parser import AcpParser
from turnwire.adapters.wires.acp.request import HOST_PREFIX, check, instructions, prompt
from turnwire.adapters.wires.acp.telemetry import WRITING, Telemetry
from turnwire.adapters.wires.acp.tool_server import HOST, serving
from turnwire.adapters.wires.acp.workspace import Workspace
from turnwire.blocks.events import Event, Json, Notice, ToolResult
from turnwire.classification.failure import ProviderError

POLL = 0.05
"""Seconds between looks at the telemetry."""
TELLING = 10.0
"""Seconds that a call waits for the telemetry of its reply."""

_UNSEEN = "The Gemini CLI never asked for the agent's tools. Check that its settings allow the MCP server `turnwire`."


class Tickets:
    """Lets each turn of a conversation be continued once.

    This CLI cannot fork: a resumed conversation grows, and no longer says what an older history does. So a finished
    turn leaves a ticket, an empty file, and resuming takes it. Of two turns that race for one, only one can remove it.
    """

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


class GeminiDialogue(RpcDialogue):
    """The client's side of the Agent Client Protocol."""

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
        telemetry: Telemetry,
    ) -> None:
        super().__init__(request, opening, parser, permit)
        self._prompt = prompt(request, opening)
        self._workspace = workspace
        self._tickets = tickets
        self._telemetry = telemetry
        parser.holds_ending = True
        self._conversation = opening.conversation
        self._server = McpServer(request.tools, self._call, meta={})
        self._unannounced: list[Json] = []
        self._fed, self._cancelled = asyncio.Event(), asyncio.Event()
        self._stopped_at_call = False

    async def begin(self, resources: AsyncExitStack) -> None:
        servers = [await resources.enter_async_context(serving(self._server))] if self.request.tools else []
        self.spawn(self._converse({"cwd": str(self._workspace.folder), "mcpServers": servers}))

    async def _watch_telemetry(self) -> None:
        while not self.over:
            await asyncio.sleep(POLL)
            if self._telemetry.read():
                self.process.wake()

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
        self.spawn(self._watch_telemetry())
        await self.ask("session/prompt", {"sessionId": self._conversation, "prompt": self._prompt})

    async def serve(self, method: str, params: Json) -> Json | None:
        if method != "session/request_permission":
            return None
        match params["toolCall"]:
            case {"_meta": {"gemini-cli": {"mcp": {"server_name": server}}}} if server == SERVER and self.request.tools:
                allowed = True
            case call:
                permission = self.permission(call.get("toolCallId"), params)
                allowed = await is_permitted(self.permit, permission) and await self._reply_was_whole()
        for choice in params["options"]:
            if choice["kind"] == ("allow_once" if allowed else "reject_once"):
                return {"outcome": {"outcome": "selected", "optionId": choice["optionId"]}}
        return {"outcome": {"outcome": "cancelled"}}

    async def _call(self, params: Json) -> ToolResult:
        """Only this request has the arguments. The parser gets them after the lines that came before it."""
        params.setdefault("arguments", {})
        is_harmless = any(tool.read_only and tool.name == params["name"] for tool in self.request.tools)
        if not (is_harmless or await self._reply_was_whole()):
            return ToolResult(text="The call did not run: its reply was not finished.", is_error=True)
        self._unannounced.append(params)
        self.process.wake()
        return await self.call(None, params["name"], params["arguments"])

    async def _reply_was_whole(self) -> bool:
        """The CLI runs the calls of a reply that was cut or filtered. If this one was, end the turn on its reason."""
        reason = await self._finish_reason()
        if reason in ("stop", None):
            return True
        if not self.over:
            self.parser.tracker.finish(reason)
            self.over = self._stopped_at_call = True
            self.send({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self._conversation}})
            self.process.end_input()
            self.process.expect_exit()
            self.process.wake()
        await self._cancelled.wait()  # Until then, a refusal would go to the model in one more request.
        return False

    async def _finish_reason(self) -> str | None:
        """That of the hop under way, once the telemetry has it."""
        if not self._telemetry.is_written():
            return None
        self._fed.clear()
        self.process.wake()
        await self._fed.wait()  # An MCP request can overtake the lines that begin its hop.
        if not self.parser.latest_tokens():  # Without token counts, `_hops` may be too few.
            await asyncio.sleep(WRITING)
        self._telemetry.read()
        with suppress(TimeoutError):
            async with asyncio.timeout(TELLING):
                while self._telemetry.replies < self._hops:  # noqa: ASYNC110 (nothing announces a write to a file)
                    await asyncio.sleep(POLL)
        return self._telemetry.evidence.reason

    def feed(self, lines: bytes) -> list[Event]:
        self._fed.set()
        if self._stopped_at_call and b'"stopReason"' in lines:
            self._cancelled.set()
        self.parser.recount(self._telemetry.evidence.usage, self._telemetry.evidence.charges)
        batch = [*super().feed(lines), *self.parser.tracker.take()]
        while self._unannounced and not self.over:
            params = self._unannounced.pop(0)
            events = self.parser.host_call(params["name"], params["arguments"])
            self.follow(events)
            batch += events
        return batch

    def has_ending(self) -> bool:
        return bool(self.parser.held) or super().has_ending()

    def conclude(self) -> list[Event]:
        self._telemetry.read()
        evidence = self._telemetry.evidence
        self.parser.recount(evidence.usage, evidence.charges)
        evidence.looped |= not (evidence.reason or self._workspace.limits_turns())  # Nothing else ends a turn so.
        self.parser.conclude(evidence)
        return self.parser.tracker.take()

    def _lacks_our_tools(self) -> bool:
        """The CLI connects to its MCP servers before it reports a conversation open."""
        return bool(self.request.tools) and not self._server.was_asked

    def finish(self) -> list[Event]:
        if mark := [] if self._stopped_at_call else super().finish():
            self._tickets.leave(self._conversation or "", self.digest())
            if self._lacks_our_tools():
                return [Notice(_UNSEEN), *mark]
        return mark


class GeminiCliProvider(CliProvider):
    """Runs one turn of the Gemini CLI for each request."""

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
        start = opening(request, fixed=instructions(request))
        if start.conversation and not Tickets(self.environment()).take(start.conversation, start.digest):
            return anew(request, "The CLI's conversation may have gone on since this history", start.fixed)
        return start

    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Launch:
        assert isinstance(parser, AcpParser)
        args, env = ["--acp", *(option("--model", self.model) if self.model else ())], self.environment()
        workspace = Workspace(Path(self.directory()), env, self.args)
        private = Path(resources.enter_context(TemporaryDirectory(prefix="turnwire-", ignore_cleanup_errors=True)))
        if not workspace.named_mode():
            args += ["--approval-mode", workspace.mode()]
        if request.tools:
            if not workspace.obeyed:
                env.setdefault("GEMINI_CLI_TRUST_WORKSPACE", "true")
            env["NO_PROXY"] = ",".join(filter(None, [env.get("NO_PROXY") or env.get("no_proxy"), HOST]))
        telemetry = Telemetry(private)
        if not workspace.has_telemetry():
            env |= telemetry.variables()
        dialogue = GeminiDialogue(request, opening, parser, self.permit, workspace, Tickets(env), telemetry)
        return Launch(dialogue, [*args, *workspace.policy_arguments(private), *self.args], env)
