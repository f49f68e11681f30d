"""`claude-cli:MODEL` runs Claude Code. With no model, the CLI chooses."""

from turnwire.adapters.claude_cli.control import ClaudeDialogue
from turnwire.adapters.claude_cli.parser import ClaudeParser
from turnwire.adapters.claude_cli.request import (
    HOST_PREFIX,
    LIMITS,
    arguments,
    check,
    initialize_line,
    prompt_line,
    variables,
)
from turnwire.adapters.cli_provider import CliProvider, Command
from turnwire.adapters.conversation import Opening
from turnwire.adapters.dialogue import Dialogue
from turnwire.adapters.parser import Parser
from turnwire.adapters.process import Process
from turnwire.adapters.request import Request


class ClaudeProvider(CliProvider):
    program = "claude"
    package = "@anthropic-ai/claude-code"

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

    def command(self, request: Request, opening: Opening) -> Command:
        check(request)
        args = [*arguments(self.model, request, opening), *self.args]  # Of a repeated flag, the last counts.
        env = LIMITS | self.environment() | variables(request)
        return Command(args, env, [initialize_line(request), prompt_line(opening.prompt)])

    def dialogue(self, process: Process, request: Request, opening: Opening, parser: Parser) -> Dialogue:
        env = self.environment()
        has_key = bool(env.get("ANTHROPIC_API_KEY") or env.get("ANTHROPIC_AUTH_TOKEN"))
        return ClaudeDialogue(process, request, opening, parser, has_key=has_key)
