"""What the providers that run an agent CLI share. Each adds its command and its dialogue."""

import os
import re
import shutil
import sys
from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any, ClassVar

from turnwire.adapters.agent_cli import held
from turnwire.adapters.agent_cli.calls import results_of_restart
from turnwire.adapters.agent_cli.conversation import (
    ConversationGone,
    Opening,
    anew,
    conversation_in,
    from_older_history,
)
from turnwire.adapters.agent_cli.dialogue import Dialogue
from turnwire.adapters.agent_cli.held import HeldCli
from turnwire.adapters.agent_cli.permission import Permit
from turnwire.adapters.agent_cli.process import running
from turnwire.adapters.agent_cli.secrets import inheritable, private_files, secrets_of, store_in
from turnwire.adapters.agent_cli.settings import system_text
from turnwire.adapters.agent_cli.tickets import TicketFolder
from turnwire.adapters.building.request import Request
from turnwire.adapters.parsing.framing import MAX_FRAME
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.provider import Provider, refusing
from turnwire.blocks.checkpoint import mid_turn_of
from turnwire.blocks.events import Event, Json, Notice
from turnwire.blocks.state import fold
from turnwire.classification.failure import Failure, ProviderCode, ProviderError, provider_failure
from turnwire.classification.redaction import redact_text

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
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
    program: str
    """The binary's usual name."""
    package: ClassVar[str | None] = None
    """The npm package that installs it."""
    own_keys: ClassVar[tuple[str, ...]] = ()
    """How the names of its own vendor's keys start. It inherits no other vendor's."""
    stores_unfinished_turns: ClassVar[bool] = True
    """A conversation that was stopped at a wait, or interrupted, is known to hold all that came before."""
    can_keep_warm: ClassVar[bool] = True
    home_variables: ClassVar[tuple[str, ...]] = ()
    """Those beyond HOME that say where it stores conversations. Without any, it has no way to `forget` one."""
    can_fork: ClassVar[bool] = False
    """It can copy a conversation up to a `position`. Otherwise an older history goes on from a recap."""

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
        keep_warm: float = 0,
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
        if not (permit in (None, "ask") or callable(permit)):
            raise TypeError(f"permit is 'ask' or a function, such as `lambda permission: True`, not {permit!r}.")
        if isinstance(keep_warm, bool) or not (isinstance(keep_warm, (int, float)) and 0 <= keep_warm < inf):
            raise TypeError(f"keep_warm is a number of seconds, such as 60, not {keep_warm!r}.")
        if keep_warm and not self.can_keep_warm:
            raise TypeError(f"{name}: takes no keep_warm, since its account of a turn is whole only when it exits.")
        super().__init__(model, name=name, info=info, idle_timeout=idle_timeout, progress_timeout=progress_timeout)
        self.issuer = name
        self.binary = os.fspath(binary or self.program)
        self.cwd = os.fspath(cwd) if cwd else None
        self.args = list(args)
        self.permit = permit
        self.may_wait = permit == "ask"
        self.keep_warm = keep_warm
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

    def conversations_place(self) -> Json | None:
        if not self.home_variables:
            return None
        env = {"HOME": str(Path.home())} | self.environment()
        binary = os.path.abspath(found) if (found := shutil.which(self.binary, path=env.get("PATH"))) else self.binary
        kept = {name: env[name] for name in ("PATH", "HOME", *self.home_variables) if name in env}
        return {"spec": f"{self.name}:", "binary": binary, "cwd": self.directory(), "env": kept}

    async def delete_conversations(self, conversations: set[str]) -> set[str]:
        """Delete the CLI's own copies of these conversations, and give those that are left."""
        return await self.forget(set(filter(_UUID.fullmatch, conversations)))

    async def forget(self, conversations: set[str]) -> set[str]:
        """Delete these from the CLI's home, and give those that are left. Each id is safe in a path and a pattern."""
        return conversations

    def tickets(self) -> TicketFolder:
        return TicketFolder(self.environment(), self.name)

    async def aclose(self) -> None:
        """End the processes that it holds. A turn that waits can still be answered."""
        await held.end(lambda each: self in each.owners)

    async def read(self, request: Request, parser: Parser) -> AsyncGenerator[list[Event]]:
        with refusing():
            self._check(request)
            opening = self.opening(request)
        tickets, place = self.tickets(), (opening.conversation or "", opening.digest)
        is_at_head = bool(opening.conversation) and tickets.take(*place)

        def suits(each: HeldCli) -> bool:
            is_its_turn = is_at_head or not each.has_ticket
            return is_its_turn and each.settings == self._settings(request) and each.dialogue.can_go_on(request)

        if kept := held.take(place, suits):
            async with kept.resources:
                await kept.dialogue.process.work_for(request.supervisor)
                with refusing():
                    _check_prompt(opening)
                    kept.dialogue.permit = self.permit
                    await kept.dialogue.go_on(request, opening, parser)
                async with aclosing(self._converse(kept.dialogue, kept.resources, tickets)) as batches:
                    async for batch in batches:
                        yield batch
            return
        if left_off := mid_turn_of(request.history):
            place = conversation_in(request.history[left_off.end - 1 :]) or "", left_off.checkpoint.get("digest", "")
        await held.end(lambda each: each.place == place)
        if results := results_of_restart(request):
            yield [*results]
            request = replace(request, history=[*request.history, *fold(results)])
            opening = self.opening(request)
        if opening.conversation and not is_at_head:
            opening = from_older_history(request, opening, can_fork=self.can_fork)
        elif opening.conversation and left_off and not self.stores_unfinished_turns:
            opening = anew(request, "The CLI was stopped in the middle of its turn", opening.fixed)
        try:
            async with aclosing(self._run(request, parser, opening, tickets)) as batches:
                async for batch in batches:
                    yield batch
        except ConversationGone:
            opening = anew(request, "The CLI no longer has this conversation", opening.fixed)
            async with aclosing(self._run(request, parser, opening, tickets)) as batches:
                async for batch in batches:
                    yield batch

    async def _run(
        self, request: Request, parser: Parser, opening: Opening, tickets: TicketFolder
    ) -> AsyncGenerator[list[Event]]:
        async with AsyncExitStack() as resources:
            with refusing():
                _check_prompt(opening)
                start = self.start(request, opening, parser, resources)
            argv, dialogue = [self._executable(start.env), *start.args], start.dialogue
            dialogue.keeps_warm = self.keeps_warm(request)
            if notices := [notice for notice in (opening.notice, start.notice) if notice]:
                yield [*notices]
            served = await resources.enter_async_context(AsyncExitStack())  # It must outlast the process.
            process = running(argv, cwd=self.cwd, env=start.env, supervisor=request.supervisor)
            await dialogue.start(await resources.enter_async_context(process), served)
            resources.callback(dialogue.close)
            async with aclosing(self._converse(dialogue, resources, tickets)) as batches:
                async for batch in batches:
                    yield batch

    async def _converse(
        self, dialogue: Dialogue, resources: AsyncExitStack, tickets: TicketFolder
    ) -> AsyncGenerator[list[Event]]:
        """Read one attempt from a running CLI, and then hold the process or see it end."""
        process, parser = dialogue.process, dialogue.parser

        def leave_ticket() -> bool:
            conversation = parser.tracker.conversation
            return bool(conversation) and tickets.leave(conversation or "", dialogue.digest)

        try:
            async with aclosing(dialogue.batches()) as batches:
                async for batch in batches:
                    yield batch
        finally:
            if dialogue.was_interrupted:
                await resources.aclose()
                leave_ticket()
        if dialogue.waits or (dialogue.rests and not parser.tracker.failure):
            yield dialogue.finish()
            await process.work_for(None)
            parser.tracker.summarise(waits=dialogue.waits)
            place, settings = (parser.tracker.conversation or "", dialogue.digest), self._settings(dialogue.request)
            kept = HeldCli(dialogue, resources.pop_all(), place, settings, leave_ticket(), [self])
            kept.keep(held.WAITING if dialogue.waits else self.keep_warm)
            return
        status = process.status  # The one that stopping it gives says nothing of the turn.
        await resources.aclose()
        if parser.ended:
            if status is None and not dialogue.rests:
                yield [Notice(f"{self.program} did not exit after its turn, and was stopped.")]
            if checkpoint := dialogue.finish():
                leave_ticket()
                yield checkpoint
        is_news = status is None or bool(process.stderr)  # Otherwise the parser knows best what is missing.
        if status or (not parser.ended and is_news):
            cut = not parser.ended and (dialogue.began or not status)
            raise ProviderError(self._exit_failure(status, process.stderr, cut=cut))

    def keeps_warm(self, request: Request) -> bool:
        """Whether the process is to stay for another turn."""
        return self.keep_warm > 0

    def _settings(self, request: Request) -> object:
        """All that a process is started with. A held one serves only a request for which it would be the same."""
        asked = replace(request, history=(), supervisor=None, granted=(), system=system_text(request))
        options = vars(self) | {"permit": bool(self.permit), "_fitters": None}
        return asked, options, self.directory(), self.environment(), private_files()

    def _check(self, request: Request) -> None:
        if sys.platform == "win32" or not hasattr(os, "killpg"):
            raise ValueError(f"The {self.name} provider needs a POSIX system, such as Linux, macOS or WSL.")
        if self.may_wait and not request.supervisor:
            raise ValueError("permit='ask' ends a turn as waiting, so it needs a tw.Agent. Here, pass a function.")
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
        advice = f" Run `npm install -g {self.package}`, or pass binary=PATH." if self.package else ""
        message = f"Found no executable {self.binary!r}.{advice}"
        raise ProviderError(provider_failure("PROVIDER_NOT_FOUND", message))

    def _exit_failure(self, status: int | None, stderr: str, *, cut: bool) -> Failure:
        cause = _cause(redact_text(stderr, self.secrets()))  # Half a key would no longer be recognised.
        when = " before its turn ended" if cut else ""
        message = f"{self.program} {_ending(status)}{when}" + (f": {cause}" if cause else ".")
        code: ProviderCode = "PROVIDER_STREAM_CUT" if cut else "PROVIDER_FAILED"
        return provider_failure(code, message, native={"exit_status": status, "stderr": stderr})


def _check_prompt(opening: Opening) -> None:
    if all(part["type"] == "text" and not part["text"].strip() for part in opening.prompt):
        raise ValueError("There is nothing to send: the prompt is blank.")


def _ending(status: int | None) -> str:
    if status is None:
        return "closed its output"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def _cause(stderr: str) -> str:
    """The last line that speaks of an error and is not indented as a stack frame is, or else the last line."""
    lines = [line for line in _COLOUR.sub("", stderr).splitlines() if line.strip()]
    errors = [line for line in lines if re.match(r"(?i)(?!\s).*(error|fatal|panic)", line)]
    return (errors or lines or [""])[-1].strip()[-_LONGEST_CAUSE:]
