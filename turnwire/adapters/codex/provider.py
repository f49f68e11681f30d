"""`codex:MODEL` runs `codex app-server`. With no model, the CLI chooses."""

from contextlib import AsyncExitStack
from pathlib import Path

from turnwire.adapters.agent_cli.conversation import Opening, opening
from turnwire.adapters.agent_cli.provider import CliProvider, Start
from turnwire.adapters.agent_cli.settings import body_settings, check
from turnwire.adapters.codex.app_server import AppServerParser
from turnwire.adapters.codex.dialogue import CodexDialogue
from turnwire.adapters.codex.permissions import Permissions
from turnwire.adapters.codex.request import dynamic_tools, instructions
from turnwire.adapters.parser import Parser
from turnwire.adapters.request import Request
from turnwire.adapters.settings import present
from turnwire.blocks.events import Json

_KEY = "OPENAI_API_KEY"
_BOUNDED_RETRIES = ["-c", "features.unbounded_connection_retries=false"]
"""Otherwise Codex waits for ever for an API that it cannot reach."""


class CodexProvider(CliProvider):
    program = "codex"
    package = CodexDialogue.package
    own_keys = ("OPENAI_", "CODEX_")

    def parser(self, prefix: str) -> Parser:
        return AppServerParser(prefix=prefix, issuer=self.name, max_frame=self.max_frame)

    def environment(self) -> dict[str, str]:
        return super().environment() | present(**{_KEY: self._api_key})

    def opening(self, request: Request) -> Opening:
        check(request, "Codex", body_settings(request))
        return opening(request.history, fixed=[instructions(request), dynamic_tools(request)])

    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Start:
        env, folder = self.environment(), self.directory()
        permissions = Permissions(Path(folder), env, self.args)
        thread = present(model=self.model or None) | self._endpoint()
        dialogue = CodexDialogue(request, opening, parser, self.permit, folder, thread, permissions)
        return Start(dialogue, ["app-server", *_BOUNDED_RETRIES, *permissions.arguments(), *self.args], env)

    def _endpoint(self) -> Json:
        """A model provider for this thread alone. Signing in with the key would replace the user's own sign-in."""
        if not (self.base_url or self._api_key):
            return {}
        env = self.environment()
        base_url = self.base_url or env.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        provider = present(name="turnwire", base_url=base_url, env_key=_KEY if env.get(_KEY) else None)
        return {"modelProvider": "turnwire", "config": {"model_providers.turnwire": provider}}
