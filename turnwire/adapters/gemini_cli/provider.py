"""`gemini-cli:MODEL` runs `gemini --acp`. With no model, the CLI chooses."""

from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from turnwire.adapters.agent_cli.conversation import Opening, anew, opening
from turnwire.adapters.agent_cli.provider import CliProvider, Start
from turnwire.adapters.agent_cli.settings import option
from turnwire.adapters.gemini_cli import telemetry
from turnwire.adapters.gemini_cli.acp import AcpParser
from turnwire.adapters.gemini_cli.dialogue import GeminiDialogue
from turnwire.adapters.gemini_cli.request import HOST_PREFIX, check, instructions
from turnwire.adapters.gemini_cli.tickets import Tickets
from turnwire.adapters.gemini_cli.tool_server import HOST
from turnwire.adapters.gemini_cli.workspace import Workspace
from turnwire.adapters.parser import Parser
from turnwire.adapters.request import Request


class GeminiCliProvider(CliProvider):
    program = "gemini"
    package = GeminiDialogue.package
    own_keys = ("GEMINI_", "GOOGLE_")

    def parser(self, prefix: str) -> Parser:
        return AcpParser(prefix=prefix, issuer=self.name, host_prefix=HOST_PREFIX, max_frame=self.max_frame)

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

    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Start:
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
        return Start(dialogue, [*args, *workspace.policy_arguments(private), *self.args], env)
