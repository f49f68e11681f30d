"""`gemini-cli:MODEL` runs `gemini --acp`. With no model, the CLI chooses."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from turnwire.adapters.agent_cli.conversation import Opening
from turnwire.adapters.agent_cli.jsonrpc import SERVER
from turnwire.adapters.agent_cli.permission import Permit
from turnwire.adapters.agent_cli.provider import Launch
from turnwire.adapters.agent_cli.settings import delete_all, home_of, option, read_text, setting
from turnwire.adapters.building.request import Request
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires import GEMINI_ACP
from turnwire.adapters.wires.acp.command import AcpProvider, private_folder
from turnwire.adapters.wires.acp.dialogue import AcpDialogue, Setup
from turnwire.adapters.wires.acp.folders import named_mode, tools_need_trust
from turnwire.adapters.wires.acp.gemini.parser import GeminiAcpParser
from turnwire.adapters.wires.acp.gemini.telemetry import WRITING, Telemetry
from turnwire.adapters.wires.acp.gemini.workspace import Workspace
from turnwire.adapters.wires.acp.parser import Evidence
from turnwire.blocks.events import Event, Json, ToolResult
from turnwire.classification.failure import ProviderError

HOST_PREFIX = f"mcp_{SERVER}_"
POLL = 0.05
"""Seconds between looks at the telemetry."""
TELLING = 10.0
"""Seconds that a call waits for the telemetry of its reply."""


class GeminiDialogue(AcpDialogue):
    agent_name, package, oldest = "gemini-cli", "@google/gemini-cli", "0.72.0"
    writing = WRITING
    parser: GeminiAcpParser

    def __init__(
        self,
        request: Request,
        opening: Opening,
        parser: GeminiAcpParser,
        permit: Permit | None,
        setup: Setup,
        workspace: Workspace,
        telemetry: Telemetry,
    ) -> None:
        super().__init__(request, opening, parser, permit, setup)
        self._workspace = workspace
        self._telemetry = telemetry
        self._cancelled = asyncio.Event()
        self._stopped_at_call = False

    def media(self) -> None:
        """The CLI passes an image on as it is, whatever its type."""

    def resumes_by(self) -> str:
        return "session/load"

    async def configure(self, opened: Json) -> None:
        workspace = self._workspace
        # In an untrusted folder the CLI starts in the default mode, even if it was told to plan.
        if workspace.mode() == "plan" and setting(opened, "modes", "currentModeId") != "plan":
            await self.ask("session/set_mode", {"sessionId": self.conversation, "modeId": "plan"})
        if workspace.obeyed and self.lacks_our_tools():  # It connects before it reports a conversation open.
            raise ProviderError(tools_need_trust("Gemini", workspace.folder, workspace.obeyed, "args=['--skip-trust']"))
        self.spawn(self._watch_telemetry())

    def begin_again(self, earlier: Parser) -> None:
        self._hops = self._earlier_hops = self._telemetry.replies = 0
        self._telemetry.evidence = Evidence()
        self.spawn(self._watch_telemetry())
        super().begin_again(earlier)

    async def _watch_telemetry(self) -> None:
        while not self.over:
            await asyncio.sleep(POLL)
            if self._telemetry.read():
                self.process.wake()

    async def allows(self, asked: Json) -> bool:
        call = asked["toolCall"]
        if self.request.tools and setting(call, "_meta", "gemini-cli", "mcp", "server_name") == SERVER:
            return True
        permission = self.permission(call.get("toolCallId"), asked)
        return await self.is_permitted(permission) and await self._reply_was_whole()

    async def call_for(self, params: Json) -> ToolResult:
        is_harmless = any(tool.read_only and tool.name == params["name"] for tool in self.request.tools)
        if not (is_harmless or await self._reply_was_whole()):
            return ToolResult(text="The call did not run: its reply was not finished.", is_error=True)
        return await super().call_for(params)

    async def _reply_was_whole(self) -> bool:
        """The CLI runs the calls of a reply that was cut or filtered. If this one was, end the turn on its reason."""
        reason = await self._finish_reason()
        if reason in ("stop", None):
            return True
        if not self.over:
            self.parser.tracker.finish(reason)
            self.over = self._stopped_at_call = True
            self.cancel()
            self.process.end_input()
            self.process.expect_exit()
            self.process.wake()
        await self._cancelled.wait()  # Until then, a refusal would go to the model in one more request.
        return False

    async def _finish_reason(self) -> str | None:
        """That of the hop under way, once the telemetry has it."""
        if not self._telemetry.is_written():
            return None
        self.process.wake()
        await self.next_lines()  # An MCP request can overtake the lines that begin its hop.
        # A wait ends a message in the middle of its hop, so after one the hops are told by their token counts.
        counted = sum(bool(message.usage) for message in self.parser.tracker.messages) if self._earlier_hops else 0
        if not (counted or self.parser.latest_tokens()):  # Without token counts, `_hops` may be too few.
            await asyncio.sleep(WRITING)
        self._telemetry.read()
        with suppress(TimeoutError):
            async with asyncio.timeout(TELLING):
                while self._telemetry.replies < (counted or self._hops):  # noqa: ASYNC110 (a file is polled)
                    await asyncio.sleep(POLL)
        return self._telemetry.evidence.reason

    def parse(self, lines: bytes) -> list[Event]:
        if self._stopped_at_call and b'"stopReason"' in lines:
            self._cancelled.set()
        self.parser.recount(self._telemetry.evidence)
        return super().parse(lines)

    def conclude(self) -> list[Event]:
        self._telemetry.read()
        evidence = self._telemetry.evidence
        self.parser.recount(evidence)
        evidence.looped |= not (evidence.reason or self._workspace.limits_turns())  # Nothing else ends a turn so.
        self.parser.conclude(evidence)
        return self.parser.tracker.take()

    def finish(self) -> list[Event]:
        return [] if self._stopped_at_call else super().finish()


class GeminiCliProvider(AcpProvider):
    """Runs one turn of the Gemini CLI for each request."""

    wire = GEMINI_ACP
    title, program, package = "Gemini", "gemini", GeminiDialogue.package
    own_keys = ("GEMINI_", "GOOGLE_")
    home_variables = ("GEMINI_CLI_HOME",)
    longest_name = 63 - len(HOST_PREFIX)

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

    async def forget(self, conversations: set[str]) -> set[str]:
        env = self.environment()
        home = Path(self.directory(), env.get("GEMINI_CLI_HOME") or home_of(env), ".gemini")
        await asyncio.to_thread(delete_all, (path for id in conversations for path in _files_of(id, home)))
        return set()

    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Launch:
        assert isinstance(parser, GeminiAcpParser)
        args, env = ["--acp", *(option("--model", self.model) if self.model else ())], self.environment_for(request)
        workspace = Workspace(Path(self.directory()), env, self.args)
        private = private_folder(resources)
        if not named_mode(self.args):
            args += ["--approval-mode", workspace.mode()]
        if request.tools and not workspace.obeyed:
            env.setdefault("GEMINI_CLI_TRUST_WORKSPACE", "true")
        telemetry = Telemetry(private)
        if not workspace.has_telemetry():
            env |= telemetry.variables()
        setup = Setup(self.directory())
        dialogue = GeminiDialogue(request, opening, parser, self.permit, setup, workspace, telemetry)
        return Launch(dialogue, [*args, *workspace.policy_arguments(private), *self.args], env)


def _files_of(conversation: str, home: Path) -> Iterator[Path]:
    """A chat's file has only the start of the id in its name, and the whole id in its first lines."""
    yield from (
        file for file in home.glob(f"tmp/*/chats/*-{conversation[:8]}.json*") if conversation in read_text(file)[:200]
    )
    for pattern in (conversation, f"*/{conversation}", f"*/session-{conversation}*"):
        yield from home.glob(f"tmp/*/{pattern}")
