"""`claude-cli:MODEL` runs Claude Code. With no model, the CLI chooses."""

import os
from contextlib import AsyncExitStack
from pathlib import Path

from turnwire.adapters.agent_cli.conversation import Opening, opening
from turnwire.adapters.agent_cli.provider import CliProvider, Start
from turnwire.adapters.claude_cli.control import ClaudeDialogue
from turnwire.adapters.claude_cli.parser import ClaudeParser
from turnwire.adapters.claude_cli.permissions import Permissions
from turnwire.adapters.claude_cli.request import HOST_PREFIX, LIMITS, arguments, check, variables
from turnwire.adapters.parser import Parser
from turnwire.adapters.request import Request
from turnwire.blocks.events import Notice

_BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"


class ClaudeProvider(CliProvider):
    program = "claude"
    package = ClaudeDialogue.package
    own_keys = ("ANTHROPIC_", "CLAUDE_")
    enforces_cost = True

    def parser(self, prefix: str) -> Parser:
        return ClaudeParser(prefix=prefix, issuer=self.name, host_prefix=HOST_PREFIX, max_frame=self.max_frame)

    def environment(self) -> dict[str, str]:
        env = super().environment()
        if env.get("CLAUDE_CODE_USE_BEDROCK") and self._inherit_env and _BEDROCK_KEY in os.environ:
            env.setdefault(_BEDROCK_KEY, os.environ[_BEDROCK_KEY])
        if self.base_url:
            env["ANTHROPIC_BASE_URL"] = self.base_url
        if self._api_key:
            env["ANTHROPIC_API_KEY"] = self._api_key
            env.pop("ANTHROPIC_AUTH_TOKEN", None)  # It would be sent too, perhaps to another host.
        return env

    def opening(self, request: Request) -> Opening:
        check(request)
        return opening(request.history)

    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Start:
        asking = ["--permission-prompt-tool", "stdio"] if self.permit else []
        env = LIMITS | self.environment() | variables(request)
        if request.tools or self.permit:
            env["CLAUDE_CODE_SDK_READS_SESSION_STATE"] = "1"  # It tells us when stdin may close.
        permissions = Permissions(Path(self.directory()), env, self.args)
        args = arguments(self.model, request, opening, [*permissions.arguments(), *asking, *self.args])
        has_key = bool(env.get("ANTHROPIC_API_KEY") or env.get("ANTHROPIC_AUTH_TOKEN"))
        dialogue = ClaudeDialogue(request, opening, parser, self.permit, has_key=has_key)
        return Start(dialogue, args, env, _untrusted(permissions.ignored) if permissions.ignored else None)


def _untrusted(ignored: Path) -> Notice:
    return Notice(
        f"This folder is not trusted, so {ignored} and CLAUDE.md are left out, but for the rules that restrict. To "
        "trust it, say so in the CLI, or pass args=['--setting-sources', 'user,project,local']."
    )
