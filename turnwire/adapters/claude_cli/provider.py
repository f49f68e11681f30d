"""`claude-cli:MODEL` runs Claude Code. With no model, the CLI chooses."""

from turnwire.adapters.agent_cli.conversation import Opening, opening
from turnwire.adapters.agent_cli.dialogue import Dialogue
from turnwire.adapters.agent_cli.provider import CliProvider, Command
from turnwire.adapters.claude_cli.control import ClaudeDialogue
from turnwire.adapters.claude_cli.parser import ClaudeParser
from turnwire.adapters.claude_cli.request import HOST_PREFIX, LIMITS, arguments, check, variables
from turnwire.adapters.parser import Parser
from turnwire.adapters.request import Request


class ClaudeProvider(CliProvider):
    program = "claude"
    package = "@anthropic-ai/claude-code"
    enforces_cost = True

    def parser(self, prefix: str) -> Parser:
        return ClaudeParser(prefix=prefix, issuer=self.name, host_prefix=HOST_PREFIX, max_frame=self.max_frame)

    def environment(self) -> dict[str, str]:
        env = super().environment()
        if self.base_url:
            env["ANTHROPIC_BASE_URL"] = self.base_url
        if self._api_key:
            env["ANTHROPIC_API_KEY"] = self._api_key
            env.pop("ANTHROPIC_AUTH_TOKEN", None)  # It would be sent too, perhaps to another host.
        return env

    def opening(self, request: Request) -> Opening:
        check(request)
        return opening(request.history)

    def command(self, request: Request, opening: Opening) -> Command:
        asking = ["--permission-prompt-tool", "stdio"] if self.permit else []
        env = LIMITS | self.environment() | variables(request)
        if request.tools or self.permit:
            env["CLAUDE_CODE_SDK_READS_SESSION_STATE"] = "1"  # It tells us when stdin may close.
        return Command(arguments(self.model, request, opening, [*asking, *self.args]), env)

    def dialogue(self, request: Request, opening: Opening, parser: Parser) -> Dialogue:
        env = self.environment()
        has_key = bool(env.get("ANTHROPIC_API_KEY") or env.get("ANTHROPIC_AUTH_TOKEN"))
        return ClaudeDialogue(request, opening, parser, self.permit, has_key=has_key)
