"""What the providers that run an agent CLI share. Each adds its command and its dialogue."""

import os
import re
import shutil
import sys
from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import Any, ClassVar

from turnwire.adapters.agent_cli.conversation import ConversationGone, Opening, anew
from turnwire.adapters.agent_cli.dialogue import Dialogue
from turnwire.adapters.agent_cli.permission import Permit
from turnwire.adapters.agent_cli.process import running
from turnwire.adapters.agent_cli.secrets import inheritable, secrets_of, store_in
from turnwire.adapters.building.request import Request
from turnwire.adapters.parsing.framing import MAX_FRAME
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.provider import Provider, refusing
from turnwire.blocks.events import Event, Json, Notice
from turnwire.classification.failure import Failure, ProviderCode, ProviderError, provider_failure
from turnwire.classification.redaction import redact_text

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LONGEST_CAUSE = 300


@dataclass(frozen=True, slots=True)
class Launch:
    dialogue: Dialogue
    args: list[str]
    env: dict[str, str]
    """The whole environment."""
    notice: Notice | None = None


class CliProvider(Provider):
    is_cli = True
    takes_stored_history = True  # A conversation's digest is of the history as it is stored.
    program: ClassVar[str]
    """The binary's usual name."""
    package: ClassVar[str]
    """The npm package that installs it."""
    own_keys: ClassVar[tuple[str, ...]] = ()
    """How the names of its own vendor's keys start. It inherits no other vendor's."""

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
        permit: Permit | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        info: Mapping[str, Any] | None = None,
        max_frame: int = MAX_FRAME,
        idle_timeout: float | None = 3600,  # A CLI prints nothing while a tool runs.
        progress_timeout: float | None = 3600,
    ) -> None:
        """`env` is added to this process's environment, or with `inherit_env=False` takes its place."""
        if isinstance(args, str):
            raise TypeError(f"args is a list of arguments, such as {args.split()}, not one string.")
        if not (permit is None or callable(permit)):
            raise TypeError(f"permit is a function, such as `lambda permission: True`, not {permit!r}.")
        super().__init__(model, name=name, info=info, idle_timeout=idle_timeout, progress_timeout=progress_timeout)
        self.issuer = name
        self.binary = os.fspath(binary or self.program)
        self.cwd = os.fspath(cwd) if cwd else None
        self.args = list(args)
        self.permit = permit
        self.base_url = base_url
        self.max_frame = max_frame
        self._env = dict(env or {})
        self._inherit_env = inherit_env
        self._api_key = api_key

    @abstractmethod
    def opening(self, request: Request) -> Opening:
        """How the turn begins. This and `start` raise ValueError for what the CLI cannot honour."""

    @abstractmethod
    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Launch:
        """What to run, and how to talk to it. `resources` are released once the process is gone."""

    def parser_options(self) -> Json:
        return {"max_frame": self.max_frame}

    def environment(self) -> dict[str, str]:
        """The environment that the caller asked for."""
        return (inheritable(os.environ, self.own_keys) if self._inherit_env else {}) | self._env

    def directory(self) -> str:
        """Where the CLI works, as it will see it."""
        return os.path.realpath(self.cwd or ".")

    def secrets(self) -> Sequence[str]:
        return [self._api_key or "", *secrets_of(self.args, self.environment())]

    async def read(self, request: Request, parser: Parser) -> AsyncGenerator[list[Event]]:
        with refusing():
            self._check(request)
            opening = self.opening(request)
        try:
            async with aclosing(self._run(request, parser, opening)) as batches:
                async for batch in batches:
                    yield batch
        except ConversationGone:
            opening = anew(request, "The CLI no longer has this conversation", opening.fixed)
            async with aclosing(self._run(request, parser, opening)) as batches:
                async for batch in batches:
                    yield batch

    async def _run(self, request: Request, parser: Parser, opening: Opening) -> AsyncGenerator[list[Event]]:
        async with AsyncExitStack() as resources:
            with refusing():
                if all(part["type"] == "text" and not part["text"].strip() for part in opening.prompt):
                    raise ValueError("There is nothing to send: the prompt is blank.")
                start = self.start(request, opening, parser, resources)
            argv, dialogue = [self._executable(start.env), *start.args], start.dialogue
            if notices := [notice for notice in (opening.notice, start.notice) if notice]:
                yield [*notices]
            async with (
                running(argv, cwd=self.cwd, env=start.env, supervisor=request.supervisor) as process,
                aclosing(dialogue.batches(process, resources)) as batches,
            ):
                async for batch in batches:
                    yield batch
                status = process.status  # The one that stopping it gives says nothing of the turn.
        if parser.ended:
            if status is None:
                yield [Notice(f"{self.program} did not exit after its turn, and was stopped.")]
            yield dialogue.finish()
        is_news = status is None or bool(process.stderr)  # Otherwise the parser knows best what is missing.
        if status or (not parser.ended and is_news):
            cut = not parser.ended and (dialogue.began or not status)
            raise ProviderError(self._exit_failure(status, process.stderr, cut=cut))

    def _check(self, request: Request) -> None:
        if sys.platform == "win32" or not hasattr(os, "killpg"):
            raise ValueError(f"The {self.name} provider needs a POSIX system, such as Linux, macOS or WSL.")
        if request.tools and not request.supervisor:
            raise ValueError(f"{self.program} calls tools as it goes, but `stream` runs none. Give them to an Agent.")
        if self.cwd and not os.path.isdir(self.cwd):
            raise ValueError(f"The working directory {self.cwd} does not exist.")
        if store := store_in(self.directory()):
            message = (
                f"{self.program} would work in {self.directory()}, where it could read every session of the store "
                f"through {store}. Stop the program and move that file, with those beside it that start with its "
                "name, out of the directory; or give the provider another cwd."
            )
            raise ProviderError(provider_failure("PROVIDER_PERMISSION", message))

    def _executable(self, env: Mapping[str, str]) -> str:
        if found := shutil.which(self.binary, path=env.get("PATH")):
            return os.path.abspath(found)  # The child changes directory before it looks.
        message = f"Found no executable {self.binary!r}. Run `npm install -g {self.package}`, or pass binary=PATH."
        raise ProviderError(provider_failure("PROVIDER_NOT_FOUND", message))

    def _exit_failure(self, status: int | None, stderr: str, *, cut: bool) -> Failure:
        cause = _cause(redact_text(stderr, self.secrets()))  # Half a key would no longer be recognised.
        when = " before its turn ended" if cut else ""
        message = f"{self.program} {_ending(status)}{when}" + (f": {cause}" if cause else ".")
        code: ProviderCode = "PROVIDER_STREAM_CUT" if cut else "PROVIDER_FAILED"
        return provider_failure(code, message, native={"exit_status": status, "stderr": stderr})


def _ending(status: int | None) -> str:
    if status is None:
        return "closed its output"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def _cause(stderr: str) -> str:
    """The last line that speaks of an error and is not indented as a stack frame is, or else the last line."""
    lines = [line for line in _COLOUR.sub("", stderr).splitlines() if line.strip()]
    errors = [line for line in lines if re.match(r"(?i)(?!\s).*(error|fatal|panic)", line)]
    return (errors or lines or [""])[-1].strip()[-_LONGEST_CAUSE:]
