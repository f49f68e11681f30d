"""`acp:MODEL` runs any agent that speaks the Agent Client Protocol. With no model, the agent chooses."""

import os
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

from turnwire.adapters.agent_cli.conversation import Opening, opening
from turnwire.adapters.agent_cli.provider import CliProvider, Launch
from turnwire.adapters.agent_cli.secrets import secrets_of
from turnwire.adapters.building.request import Request
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires import ACP
from turnwire.adapters.wires.acp.agent_parser import AgentParser
from turnwire.adapters.wires.acp.dialogue import AgentDialogue, Setup
from turnwire.adapters.wires.acp.request import check, instructions
from turnwire.adapters.wires.acp.tool_server import HOST


class AcpProvider(CliProvider):
    """What the providers of every ACP agent share. Each runs one turn for a request."""

    wire = ACP
    stores_unfinished_turns = False  # Gemini's, for one, loses even the prompt of a turn that was cancelled.
    title: ClassVar[str] = "ACP"
    """What messages call the CLI."""
    longest_name: ClassVar[int] = 64 - len("mcp__turnwire__")
    """Of a tool, which the model sees behind the CLI's prefix."""

    def opening(self, request: Request) -> Opening:
        check(request, self.title, self.longest_name)
        return opening(request, fixed=instructions(request))

    def environment_for(self, request: Request) -> dict[str, str]:
        """No proxy may come between the CLI and our tools."""
        env = self.environment()
        if request.tools:
            env["NO_PROXY"] = ",".join(filter(None, [env.get("NO_PROXY") or env.get("no_proxy"), HOST]))
        return env


class CommandProvider(AcpProvider):
    """Runs the agent that `command` starts.

    Args:
        model: One that the agent offers, or nothing.
        command: The program and its arguments.
        mode: One of the agent's modes. By default it gets one that asks for permission.
        **options: Those of every CLI, apart from `binary`, `base_url` and `api_key`.
    """

    def __init__(
        self, model: str, *, command: Sequence[str | os.PathLike[str]] = (), mode: str | None = None, **options: Any
    ) -> None:
        if not command or isinstance(command, (str, os.PathLike)):
            raise TypeError(f"acp: needs a command as a list, such as command=['goose', 'acp']; got {command!r}.")
        if given := [name for name in ("binary", "base_url", "api_key") if options.get(name)]:
            raise TypeError(f"acp: cannot tell an unknown agent its {given[0]}. Use command= and env=.")
        binary, *self._arguments = [os.fspath(word) for word in command]
        options["binary"] = binary
        super().__init__(model, **options)
        self.program, self.mode = os.path.basename(binary), mode

    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Launch:
        assert isinstance(parser, AgentParser)
        setup = Setup(self.directory(), self.model, self.mode)
        dialogue = AgentDialogue(request, opening, parser, self.permit, setup)
        return Launch(dialogue, [*self._arguments, *self.args], self.environment_for(request))

    def secrets(self) -> Sequence[str]:
        return [*super().secrets(), *secrets_of(self._arguments, {})]


class ProfileProvider(AcpProvider):
    """Runs an agent whose settings are known, so that `permit` decides and a folder's files run nothing.

    Args:
        model: As the CLI names it, or nothing.
        mode: One of the CLI's modes. By default it gets one that asks for permission.
        trust_folder: Whether the settings, hooks and plug-ins in `cwd` may take effect.
        **options: Those of every CLI.
    """

    def __init__(self, model: str, *, mode: str | None = None, trust_folder: bool = False, **options: Any) -> None:
        super().__init__(model, **options)
        self.mode, self.trust_folder = mode, trust_folder


def private_folder(resources: AsyncExitStack) -> Path:
    """A folder for one run's files."""
    return Path(resources.enter_context(TemporaryDirectory(prefix="turnwire-", ignore_cleanup_errors=True)))
