"""What the providers that run an agent CLI share. Each adds its command and its dialogue."""

import os
import re
import shutil
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass
from typing import ClassVar

from turnwire.adapters.conversation import ConversationGone, Opening, opening, opening_after_loss
from turnwire.adapters.dialogue import Dialogue
from turnwire.adapters.framing import MAX_FRAME
from turnwire.adapters.parser import Parser
from turnwire.adapters.process import Process, running
from turnwire.adapters.provider import Provider
from turnwire.adapters.request import Request
from turnwire.blocks.events import Event, Json
from turnwire.blocks.messages import History
from turnwire.classification.failure import Failure, ProviderCode, ProviderError, provider_failure
from turnwire.classification.redaction import redact_text

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LONGEST_CAUSE = 300


@dataclass(frozen=True, slots=True)
class Command:
    args: list[str]
    env: dict[str, str]
    """The whole environment."""
    lines: list[Json]
    """What stdin begins with."""


class CliProvider(Provider):
    is_cli = True
    program: ClassVar[str]
    """The binary's usual name."""
    package: ClassVar[str]
    """The npm package that installs it."""

    def __init__(
        self,
        model: str,
        *,
        name: str,
        binary: str | os.PathLike[str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        inherit_env: bool = True,
        args: Sequence[str] = (),
        base_url: str | None = None,
        api_key: str | None = None,
        max_frame: int = MAX_FRAME,
        idle_timeout: float | None = 3600,  # A CLI prints nothing while a tool runs.
        progress_timeout: float | None = 3600,
    ) -> None:
        """`env` is added to this process's environment, or with `inherit_env=False` takes its place."""
        if isinstance(args, str):
            raise TypeError(f"args is a list of arguments, such as {args.split()}, not one string.")
        super().__init__(model, name=name, idle_timeout=idle_timeout, progress_timeout=progress_timeout)
        self.binary = os.fspath(binary or self.program)
        self.cwd = os.fspath(cwd) if cwd else None
        self.args = list(args)
        self.base_url = base_url
        self.max_frame = max_frame
        self._env = dict(env or {})
        self._inherit_env = inherit_env
        self._api_key = api_key

    @abstractmethod
    def command(self, request: Request, opening: Opening) -> Command:
        """How to start the CLI. Raise ValueError for a setting that it cannot honour."""

    @abstractmethod
    def dialogue(self, process: Process, request: Request, opening: Opening, parser: Parser) -> Dialogue: ...

    def environment(self) -> dict[str, str]:
        """The environment that the caller asked for."""
        return {**(os.environ if self._inherit_env else {}), **self._env}

    def secrets(self) -> Sequence[str]:
        return [
            self._api_key or "",
            *(value for name, value in self.environment().items() if _SECRET_NAME.search(name)),
        ]

    async def read(self, request: Request, parser: Parser) -> AsyncGenerator[list[Event]]:
        try:
            async with aclosing(self._run(request, parser, opening)) as batches:
                async for batch in batches:
                    yield batch
        except ConversationGone:
            async with aclosing(self._run(request, parser, opening_after_loss)) as batches:
                async for batch in batches:
                    yield batch

    async def _run(
        self, request: Request, parser: Parser, choose_opening: Callable[[History], Opening]
    ) -> AsyncGenerator[list[Event]]:
        try:
            self._check(request)
            opening = choose_opening(request.history)
            command = self.command(request, opening)
        except ValueError as error:
            raise ProviderError(provider_failure("PROVIDER_BAD_REQUEST", str(error))) from error
        argv = [self._executable(command.env), *command.args]
        if opening.notice:
            yield [opening.notice]
        began = False
        async with running(argv, cwd=self.cwd, env=command.env, supervisor=request.supervisor) as process:
            with closing(self.dialogue(process, request, opening, parser)) as dialogue:
                dialogue.begin(command.lines)
                while lines := await process.read():
                    began = began or lines.startswith(b"{")
                    dialogue.screen(lines)
                    batch = parser.feed(lines)
                    yield dialogue.for_reader(batch)
                    dialogue.delivered(batch)
        if parser.ended:
            yield dialogue.checkpoint.events()
        if process.status or not parser.ended:
            cut = not parser.ended and (began or not process.status)
            raise ProviderError(self._exit_failure("PROVIDER_STREAM_CUT" if cut else "PROVIDER_FAILED", process))

    def _check(self, request: Request) -> None:
        if request.tools and not request.supervisor:
            raise ValueError(f"{self.program} calls tools as it goes, but `stream` runs none. Give them to an Agent.")
        if self.cwd and not os.path.isdir(self.cwd):
            raise ValueError(f"The working directory {self.cwd} does not exist.")

    def _executable(self, env: Mapping[str, str]) -> str:
        if found := shutil.which(self.binary, path=env.get("PATH")):
            return os.path.abspath(found)  # The child changes directory before it looks.
        message = f"Found no program {self.binary!r}. Run `npm install -g {self.package}`, or pass its path as binary=."
        raise ProviderError(provider_failure("PROVIDER_NOT_FOUND", message))

    def _exit_failure(self, code: ProviderCode, process: Process) -> Failure:
        status = process.status or 0
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        when = " before its turn ended" if code == "PROVIDER_STREAM_CUT" else ""
        cause = _cause(redact_text(process.stderr, self.secrets()))  # Half a key would no longer be recognised.
        message = f"{self.program} {ending}{when}" + (f": {cause}" if cause else ".")
        return provider_failure(code, message, native={"exit_status": status, "stderr": process.stderr})


def _cause(stderr: str) -> str:
    """The last line that speaks of an error and is not indented as a stack frame is, or else the last line."""
    lines = [line for line in _COLOUR.sub("", stderr).splitlines() if line.strip()]
    errors = [line for line in lines if re.match(r"(?i)(?!\s).*(error|fatal|panic)", line)]
    return (errors or lines or [""])[-1].strip()[-_LONGEST_CAUSE:]


def option(flag: str, value: object) -> list[str]:
    """A flag with a value that stays a value, even if it looks like another flag."""
    return [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
