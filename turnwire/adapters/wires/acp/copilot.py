"""`copilot:MODEL` runs `copilot --acp`, which by itself ends a failed turn as if it had succeeded."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from turnwire.adapters.agent_cli.conversation import Opening
from turnwire.adapters.agent_cli.dialogue import frame_in
from turnwire.adapters.agent_cli.jsonrpc import SERVER
from turnwire.adapters.agent_cli.provider import Launch
from turnwire.adapters.agent_cli.settings import GrowingFile, home_of, option, read_settings, read_text
from turnwire.adapters.building.request import Request, present
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires.acp.agent_parser import AgentParser
from turnwire.adapters.wires.acp.choices import choice_of
from turnwire.adapters.wires.acp.command import ProfileProvider
from turnwire.adapters.wires.acp.dialogue import AgentDialogue, Record, Setup
from turnwire.adapters.wires.acp.folders import found_from, needs_trust
from turnwire.adapters.wires.acp.parser import Evidence
from turnwire.blocks.events import Json, Usage
from turnwire.blocks.jsontext import count_of, label
from turnwire.blocks.tracker import Charge
from turnwire.classification.failure import ProviderError
from turnwire.classification.http import classify_error

_COUNTS = ("inputTokens", "outputTokens", "reasoningTokens", "cacheReadTokens", "cacheWriteTokens")
_PROGRAMS = (".github/hooks", ".github/extensions", ".github/lsp.json")
_SETTINGS = [f"{folder}/settings{kind}.json" for folder in (".github/copilot", ".claude") for kind in ("", ".local")]


class Events(Record):
    """The CLI's log of a conversation, which has each request's usage and finish reason, and the errors."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._evidence = Evidence()
        self._goes_on = False  # After the token limit, in the hop under way.

    def begin(self, conversation: str) -> None:
        self._file = GrowingFile(self._home / "session-state" / conversation / "events.jsonl", b"\n")
        self._file.new_records()

    def read(self) -> Evidence:
        for event in map(frame_in, self._file.new_records()):
            self._take(event, is_subagents="agentId" in event)
        return self._evidence

    def _take(self, event: Json, *, is_subagents: bool) -> None:
        evidence = self._evidence
        match event:
            case {"type": "session.usage_record", "data": {"usage": dict(usage)}}:
                counts: list[Any] = [count_of(usage.get(name)) for name in _COUNTS]
                evidence.add(Charge(Usage(*counts), label(usage.get("model"))))
                if usage.get("interactionType") == "conversation-agent":
                    evidence.reason, evidence.failure = label(usage.get("finishReason")), None
                    self._goes_on = evidence.reason == "length" or (self._goes_on and evidence.reason != "tool_calls")
                    evidence.hops += [evidence.usage] if evidence.reason == "tool_calls" else []
            case {"type": "assistant.message", "data": dict(said)} if not is_subagents:
                # Of a text that the model had to go on with, the log holds only the last piece.
                evidence.text = None if said.get("toolRequests") or self._goes_on else said.get("content")
            case {"type": "session.error", "data": dict(error)} if not is_subagents:
                evidence.failure = classify_error(error, status=count_of(error.get("statusCode")))


class CopilotDialogue(AgentDialogue):
    agent_name, package, oldest = "Copilot", "@github/copilot", "1.0.102"
    allows_all = False

    async def configure(self, opened: Json) -> None:
        await super().configure(opened)
        if not (self.allows_all or self.setup.mode) and choice_of(opened, "allow_all").current == "on":
            await self.choose(opened, "allow_all", "off")


class CopilotProvider(ProfileProvider):
    """Runs one turn of GitHub's Copilot CLI for each request."""

    title, program, package = "Copilot", "copilot", CopilotDialogue.package
    longest_name = 64 - len(f"{SERVER}-")
    can_keep_warm = False

    def environment(self) -> dict[str, str]:
        given = present(COPILOT_PROVIDER_BASE_URL=self.base_url, COPILOT_PROVIDER_API_KEY=self._api_key)
        return super().environment() | given | {"COPILOT_ALLOW_ALL": "false"}

    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Launch:
        assert isinstance(parser, AgentParser)
        env = self.environment_for(request)
        if self._api_key and "COPILOT_PROVIDER_BASE_URL" not in env:
            raise ValueError("api_key is for a base_url. Give a GitHub token as env={'COPILOT_GITHUB_TOKEN': ...}.")
        home = Path(env.get("COPILOT_HOME") or home_of(env) / ".copilot")
        if not self.trust_folder:
            _check_folder(Path(self.directory()), home, env)
        parser.model = self.model or env.get("COPILOT_MODEL")
        args = ["--acp", "--disallow-temp-dir", *(option("--model", self.model) if self.model else ())]
        setup = Setup(self.directory(), mode=self.mode, record=Events(home))
        dialogue = CopilotDialogue(request, opening, parser, self.permit, setup)
        dialogue.allows_all = any(each.startswith(("--allow-all", "--yolo")) for each in self.args)
        return Launch(dialogue, [*args, *self.args], env)


def _check_folder(folder: Path, home: Path, env: Mapping[str, str]) -> None:
    """Over ACP the CLI runs a folder's hooks whether or not it is trusted, and no flag stops that."""
    lists = (read_settings(home / name).get("trustedFolders") for name in ("config.json", "settings.json"))
    if any(folder.is_relative_to(Path(path).resolve()) for paths in lists for path in paths or ()):
        return
    files = found_from(folder, _SETTINGS, home_of(env))
    with_hooks = (path for path in files if "hooks" in (read_settings(path) or read_text(path)))
    if obeyed := next(found_from(folder, _PROGRAMS, home_of(env)), None) or next(with_hooks, None):
        raise ProviderError(needs_trust("Copilot", obeyed))
