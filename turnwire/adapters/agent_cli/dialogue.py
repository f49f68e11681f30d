"""Our side of one run of a CLI: all that is written to its stdin."""

import asyncio
import json
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any, ClassVar

from turnwire.adapters.agent_cli.calls import Calls
from turnwire.adapters.agent_cli.conversation import Opening, digest_of, words_in
from turnwire.adapters.agent_cli.permission import Allow, Asking, Deny, Permission, Permit
from turnwire.adapters.agent_cli.process import CliProcess
from turnwire.adapters.building.request import Request
from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.checkpoint import CHECKPOINT, mid_turn_of
from turnwire.blocks.events import Event, Json, Native, ToolCallEnd, ToolResult
from turnwire.blocks.jsontext import decode_leniently
from turnwire.blocks.messages import History, Message, Part, calls_of, parts_from, parts_of
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import ProviderError, provider_failure

STARTING = 60.0
"""Seconds in which a CLI prints its first frame. It needs no model for that, so the idle limit is far too long."""
WAIT_DELAY = 3.0
"""Seconds for which the end of an attempt that waits is put off, for a block or a result that may be on its way."""
STEERING = 0.2
"""Seconds between looks for a user's message while a call runs."""
INTERRUPTING = 1.0
"""Seconds in which a CLI that was asked to stop ends its turn."""


class Dialogue(ABC):
    """A subclass speaks one CLI's protocol, and calls `turn_is_over` when the CLI has done.

    It lasts as long as the process. That is one attempt, or several if the CLI waits at a call or is kept warm.
    """

    package: ClassVar[str]
    """The npm package that installs the CLI."""
    oldest: ClassVar[str]
    """The first version that is known to keep the manual's promises."""
    runs_calls_in_order: ClassVar[bool] = False
    can_steer: ClassVar[bool] = False
    process: CliProcess
    """Set by `start`."""
    digest: str
    """Of the history that the CLI's conversation holds, as of the latest checkpoint."""

    def __init__(self, request: Request, opening: Opening, parser: Parser, permit: Permit | None) -> None:
        """Raise ValueError for a prompt that the CLI cannot take."""
        self.permit = permit
        self.keeps_warm = False
        self.began = False
        """The CLI has printed a frame."""
        self.closed = False
        self.was_interrupted = False
        """It has ended its turn when asked to, and the history has a checkpoint for that."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._steering = asyncio.Lock()
        self._is_polling = False
        self._answered: set[str] = set()  # The results after the checkpoint that a process which waits has had.
        self._begin_turn(request, opening, parser)

    def _begin_turn(self, request: Request, opening: Opening, parser: Parser) -> None:
        self.opening = opening
        self._begin_attempt(request, parser)
        self._calls = Calls(
            request, self._seen, lambda: self.process.wake(), self.must_ask, in_order=self.runs_calls_in_order
        )

    def _begin_attempt(self, request: Request, parser: Parser) -> None:
        self.request = request
        self.parser = parser
        self.waits = False
        """The attempt has ended at a request that has no answer yet."""
        self.rests = False
        """The turn is over, and the process stays for another."""
        self._seen = TurnState()
        self._delay: asyncio.TimerHandle | None = None
        self._is_delay_over = False

    # What a subclass writes.

    @abstractmethod
    async def begin(self, resources: AsyncExitStack) -> None:
        """Start the turn. `resources` are released once the process is gone."""

    @abstractmethod
    def feed(self, lines: bytes) -> list[Event]:
        """Parse output. This is the place to raise `ConversationGone`, before the parser takes it for a failure."""

    @abstractmethod
    def is_control(self, line: Json) -> bool:
        """Whether this `native` line belongs to the protocol, and is kept from the reader."""

    @abstractmethod
    def respond(self, lines: list[Json]) -> None:
        """Act on the `native` lines of a batch, control or not. There may be none."""

    def begin_again(self, earlier: Parser) -> None:
        """Start another turn in a process that was kept warm, whose last turn the `earlier` parser read."""
        raise NotImplementedError

    def interrupt(self) -> bool:
        """Ask the CLI to end its turn, and say whether there was one to end."""
        return False

    def ends_turn(self, frame: Json) -> bool:
        """Whether this frame, of those that follow an interrupt and that no parser sees, is the turn's last."""
        return False

    def steer(self, prompt: list[Part]) -> None:
        """Add a user's message to the turn under way, where the dialogue `can_steer`."""
        raise NotImplementedError

    @property
    def position(self) -> str | None:
        """The CLI's own name for the point that its conversation has reached, if it can fork from there."""
        return None

    def must_ask(self, call: ToolCallEnd) -> bool:
        """Whether this call of the CLI's own is sure not to start unpermitted, though its request is yet to come."""
        return False

    def is_replying(self) -> bool:
        """Whether more of the model's reply is sure to come, with no answer from us."""
        return False

    def prepare_to_wait(self) -> None:
        """Called before the attempt's messages are ended for a wait."""
        self.parser.flush()

    def has_stirred(self) -> bool:
        """Whether a process that was kept warm has begun a turn of its own accord."""
        return False

    def conclude(self) -> list[Event]:
        """What can be said only once the output is over."""
        return []

    # What a subclass calls.

    def check_version(self, reported: object) -> None:
        """Refuse a CLI that says it is too old. Call this before it gets the prompt."""
        version = re.search(r"\d+\.\d+\.\d+", reported) if isinstance(reported, str) else None
        if version and _numbers(version[0]) < _numbers(self.oldest):
            raise self.too_old(f"version {version[0]}")

    def too_old(self, which: str) -> ProviderError:
        message = f"{self.package} must be {self.oldest} or later, but this is {which}. "
        return ProviderError(provider_failure("PROVIDER_NOT_FOUND", f"{message}Run `npm install -g {self.package}`."))

    def turn_is_over(self) -> None:
        self.rests = self.keeps_warm and not self.parser.tracker.failure and self.process.is_listening
        if self.rests:
            self.process.wake()
        else:
            self.process.end_input()
            self.process.expect_exit()

    async def run_call(self, native_id: str | None, name: str | None, arguments: Any) -> ToolResult:
        """Get the result of the call of ours that the CLI asks for. It may come only in a later attempt."""
        result = await self._calls.run(native_id, name, arguments)
        await self._steer()
        return result

    async def decide(self, permission: Permission, asking: Asking, permit: Permit | None = None) -> Allow | Deny:
        """Decide a request of the CLI's, by the caller's `permit` or else by this one. It too may have to wait."""
        return await self._calls.decide(self.permit or permit, permission, asking, self.process.directory)

    def send(self, line: Json) -> None:
        self.process.write(json.dumps(line).encode() + b"\n")

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Do this while the reading goes on. If it raises, the attempt fails."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    # What the provider calls.

    async def start(self, process: CliProcess, resources: AsyncExitStack) -> None:
        self.process = process
        await self.begin(resources)
        self.spawn(self._await_beginning())

    def can_go_on(self, request: Request) -> bool:
        """Whether this process, which was held, can take a request whose history has its checkpoint."""
        if not self.process.is_listening:
            return False
        if not (left_off := mid_turn_of(request.history)):
            return self.rests and not self.has_stirred()
        answers = request.history[left_off.end :]
        is_same_caller = bool(request.supervisor) == bool(self.request.supervisor)
        return self.waits and is_same_caller and not words_in(answers) and _answered_in(answers) >= self._answered

    async def go_on(self, request: Request, opening: Opening, parser: Parser) -> None:
        """Begin another attempt, with the answers that the CLI waits for or with another turn."""
        earlier = self.parser
        if self.waits:
            parser.take_over(earlier)
            self._begin_attempt(request, parser)
            await self._calls.attach(request, self._seen, parser.tracker)
        else:
            self._begin_turn(request, opening, parser)
            self.begin_again(earlier)

    async def batches(self) -> AsyncGenerator[list[Event]]:
        """An attempt's events, without the protocol's own lines."""
        process = self.process
        try:
            while not self.rests and (lines := await process.read()) is not None:
                self.began = self.began or lines.startswith(b"{") or b"\n{" in lines
                if process.at_end and frame_in(lines.rpartition(b"\n")[2]):  # It lacks only its line break.
                    lines += b"\n"
                batch = self._calls.shown(self.feed(lines))
                yield self._for_reader(batch)
                self._delivered(batch)
                if self._is_time_to_wait():
                    self.waits = True
                    self.prepare_to_wait()
                    yield self._for_reader(self._calls.leave(self.parser.tracker))
                    return
        except (asyncio.CancelledError, GeneratorExit):
            await self._stop_in_good_order()
            raise
        if not self.rests:
            self.close()
        if batch := [*self._calls.shown(self.conclude()), *self._calls.leftovers()]:
            yield self._for_reader(batch)

    def finish(self) -> list[Event]:
        """The last events of an attempt that came to its ending or to a wait: the checkpoint, in its last message."""
        return self._checkpoint(is_mid_turn=self.waits)

    def close(self) -> None:
        self.closed = True
        for task in self._tasks:
            task.cancel()

    # The rest.

    def _for_reader(self, batch: list[Event]) -> list[Event]:
        batch = [event for event in batch if not ((line := _line_of(event)) and self.is_control(line))]
        # The loop drops the CLI's word on a call that it has run.
        self._seen.extend(each for each in batch if not (type(each) is ToolResult and each.block in self._seen.results))
        return batch

    def _delivered(self, batch: list[Event]) -> None:
        """Go on from a batch that the reader has seen."""
        self._calls.delivered(batch)
        if self._calls.has_news_of_unstarted:
            self.spawn(self._note_unstarted())
        if self._may_steer() and not self._is_polling:
            self._is_polling = True
            self.spawn(self._keep_steering())
        self.respond([line for event in batch if (line := _line_of(event))])

    async def _note_unstarted(self) -> None:
        async with self._calls.busy():
            await self._calls.note_unstarted()

    def _is_time_to_wait(self) -> bool:
        if not self._calls.only_wait or self.parser.tracker.failure or self.is_replying():
            return False
        blocks = (block for message in self.parser.tracker.open_messages.values() for block in message.blocks)
        if self._is_delay_over or not (self._calls.expect_result or any(block.is_open for block in blocks)):
            return True
        self._delay = self._delay or asyncio.get_running_loop().call_later(WAIT_DELAY, self._end_delay, self._seen)
        return False

    def _end_delay(self, seen: TurnState) -> None:
        self._is_delay_over |= seen is self._seen
        self.process.wake()

    def _checkpoint(self, *, is_mid_turn: bool) -> list[Event]:
        history: list[Message] = [*self.request.history, *self._seen.messages()]
        data: Json = {"type": CHECKPOINT, "fixed": self.opening.fixed, "position": self.position}
        if is_mid_turn:  # The results that follow its message are told to whichever process goes on.
            replies = [place for place, message in enumerate(history) if message["role"] == "assistant"]
            end, open = replies[-1] + 1 if replies else 0, self._calls.open_names()
            holding = [any(call.get("block") in open for call in calls_of(history[place])) for place in replies]
            self._answered = _answered_in(history[end:])
            data["replies"] = len(holding) - holding.index(True) if any(holding) else 1
            data |= {"answered": sorted(self._answered), "unstarted": self._calls.unstarted(at_wait=True)}
            history = history[:end]
        self.digest = data["digest"] = digest_of(history)
        homes = [block.start.message for block in self._seen.blocks.values() if not (block.parent or block.withdrawn)]
        return [Native(data, homes[-1])] if homes else []

    def _may_steer(self) -> bool:
        """After a reply and while its calls run, a message is sure to reach the model before its next hop."""
        return bool(self.can_steer and self.request.supervisor and self._calls.are_running) and not self.is_replying()

    async def _keep_steering(self) -> None:
        try:
            while self._may_steer():
                await self._steer()
                await asyncio.sleep(STEERING)
        finally:
            self._is_polling = False

    async def _steer(self) -> None:
        if not self._may_steer():
            return
        async with self._steering, self._calls.busy():
            if self.request.supervisor and self._may_steer() and not self._calls.has_waits:
                for message in await self.request.supervisor.steer():
                    self._seen.extend([message])
                    self.steer(parts_from([message.input] if isinstance(message.input, str) else message.input))

    async def _stop_in_good_order(self) -> None:
        """Interrupt the CLI by its own protocol, so that its conversation is whole and the next turn can resume it."""
        self.close()
        supervisor, process = self.request.supervisor, self.process
        if not supervisor or self.waits or self.parser.ended or not (process.is_listening and self.interrupt()):
            return
        with suppress(TimeoutError, ProviderError):
            async with asyncio.timeout(INTERRUPTING):
                while (lines := await process.read()) is not None:
                    if any(self.ends_turn(frame_in(line)) for line in lines.splitlines()):
                        supervisor.record(checkpoint := self._checkpoint(is_mid_turn=True))
                        self.was_interrupted = bool(checkpoint)
                        return

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.process.fail(error)

    async def _await_beginning(self) -> None:
        await asyncio.sleep(STARTING)
        if not self.began:
            message = f"The CLI did not answer `initialize` within {STARTING:g} seconds."
            raise ProviderError(provider_failure("PROVIDER_TIMEOUT", message, native={"stderr": self.process.stderr}))


def frame_in(line: bytes) -> Json:
    """The JSON object on a line, which is empty if the line holds anything else."""
    with suppress(ValueError, RecursionError):
        if isinstance(frame := decode_leniently(line), dict):
            return frame
    return {}


def _answered_in(messages: History) -> set[str]:
    parts = (part for message in messages for part in parts_of(message))
    return {part["block"] for part in parts if part["type"] == "tool_result" and "block" in part}


def _numbers(version: str) -> list[int]:
    return [int(number) for number in version.split(".")]


def _line_of(event: Event) -> Json | None:
    return event.data if isinstance(event, Native) and not event.message and isinstance(event.data, dict) else None
