"""How a fake binary behaves: it gets a prompt, takes a script and plays it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from typing import Any

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import parse
from turnwire.testing.cli.memory import FakeMemory
from turnwire.testing.cli.process import Invocation, RelayedProcess
from turnwire.testing.parts import Cue
from turnwire.testing.playlist import Playlist
from turnwire.testing.recording import Recording
from turnwire.testing.reply import Reply
from turnwire.testing.script import Script
from turnwire.testing.steps import Act, AskClient, End, Send, Step, play
from turnwire.testing.wires import wire
from turnwire.testing.wires.framing import line

STDIN_GRACE = 0.2
"""Seconds to wait for the end of stdin when the prompt is in argv, since stdin may then never close."""
FINISHED = End()
"""The end of a run that ran out of prompts, rather than one that a script cut short."""
_GREETING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "fake-cli", "version": "1"}}


class Player(ABC):
    """One run of a fake binary."""

    def __init__(
        self, dialect: str, process: RelayedProcess, playlist: Playlist[Invocation], memory: FakeMemory
    ) -> None:
        self.dialect = dialect
        self.process = process
        self.invocation = process.invocation
        self.playlist = playlist
        self.memory = memory
        self.conversation: str | None = None
        self.model = self.invocation.option("--model", "-m")
        self.deaf = False
        self.unfinished = bytearray()
        """The start of a line whose end has not been written yet."""

    @abstractmethod
    async def run(self) -> End:
        """Do all that the process does, and say how it ends."""

    async def piped(self, *, is_prompt: bool) -> str:
        """The text on stdin. Unless that is the only prompt, it is not waited for long."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.process.stdin_closed.wait(), None if is_prompt else STDIN_GRACE)
        return self.invocation.stdin

    def take(self) -> Script:
        script = self.playlist.take(self.invocation)
        if isinstance(script, Reply) and script.conversation:
            self.conversation = script.conversation
        return script

    def can_resume(self, conversation: str) -> bool:
        """Whether the fake has had this conversation, or the next script vouches for it."""
        upcoming = self.playlist.peek()
        is_named = isinstance(upcoming, Reply) and upcoming.conversation == conversation
        return conversation in self.memory.conversations or is_named or isinstance(upcoming, Recording)

    def new_conversation(self) -> str:
        return self.memory.new_id(self.playlist.played + 1)

    def cue(self) -> Cue:
        return Cue(self.dialect, self.playlist.played, self.model, self.conversation, self.invocation.prompt)

    async def play(self, steps: Iterable[Step]) -> End | None:
        async with aclosing(play(steps)) as playback:
            async for step in playback:
                if isinstance(step, End):
                    return step
                if isinstance(step, Act):
                    self.deaf |= step.action == "ignore_signals"
                    await self.process.order(step.action, step.argument)
                else:
                    await self.send(step)
        return None

    async def send(self, step: Send) -> None:
        await self.write(step.data)

    async def write(self, data: bytes) -> None:
        await self.process.order("stdout", data)

    def lines_ended_by(self, data: bytes) -> list[bytes]:
        """The whole lines so far, however a fault has divided them into writes."""
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0] = bytes(self.unfinished) + lines[0]
            self.unfinished.clear()
        self.unfinished += rest
        return lines


class ProtocolPlayer(Player, ABC):
    """A CLI that speaks a protocol on stdin and stdout. Each prompt takes a script, and it exits when stdin ends."""

    def __init__(
        self, dialect: str, process: RelayedProcess, playlist: Playlist[Invocation], memory: FakeMemory
    ) -> None:
        super().__init__(dialect, process, playlist, memory)
        self.tasks = asyncio.TaskGroup()
        self.prompts: asyncio.Queue[Json | None] = asyncio.Queue()
        self._questions: dict[Any, asyncio.Future[Json]] = {}
        self._turn: asyncio.Task[End | None] | None = None
        self._recorded_turns: list[Recording] = []

    @abstractmethod
    async def receive(self, message: Json) -> None:
        """Deal with one line from the client, without waiting for another."""

    @abstractmethod
    async def play_turn(self, prompt: Json) -> End | None:
        """Play the turn that this prompt starts. An `End` ends the process."""

    async def run(self) -> End:
        async with self.tasks as tasks:
            reading = tasks.create_task(self._read())
            end = None
            while end is None and (prompt := await self.prompts.get()):
                self._turn = turn = tasks.create_task(self.play_turn(prompt))
                await asyncio.wait([turn])
                end = await self.play(wire(self.dialect).interrupted(self.cue())) if turn.cancelled() else turn.result()
            reading.cancel()
        return end or FINISHED

    def take(self) -> Script:
        """A recording of a session answers as many prompts as it has turns."""
        if not self._recorded_turns:
            if not isinstance(script := super().take(), Recording):
                return script
            self._recorded_turns = script.turns()
        return self._recorded_turns.pop(0)

    def upcoming(self) -> Script | None:
        return self._recorded_turns[0] if self._recorded_turns else self.playlist.peek()

    async def send(self, step: Send) -> None:
        if isinstance(step, AskClient) and (answer := await self.ask(step.request)):
            await self.play(step.then(answer))
        else:
            await super().send(step)

    async def say(self, frame: Json) -> None:
        await self.process.order("stdout", line(frame).data)

    async def ask(self, request: Json) -> Json:
        """Print a request and wait for its answer, which is empty if the client has closed stdin."""
        answer = asyncio.get_running_loop().create_future()
        self._questions[request.get("request_id", request.get("id"))] = answer
        await self.say(request)
        return {} if self.process.stdin_closed.is_set() and not answer.done() else await answer

    def answered(self, request_id: Any, answer: Json) -> None:
        if (question := self._questions.pop(request_id, None)) and not question.done():
            question.set_result(answer)

    def interrupt(self) -> None:
        if self._turn and not self.deaf:
            self._turn.cancel()

    async def read_message(self) -> Json | None:
        return await self.process.read_message()

    async def _read(self) -> None:
        while (message := await self.read_message()) is not None:
            await self.receive(message)
        for request_id in list(self._questions):
            self.answered(request_id, {})
        self.prompts.put_nowait(None)


def frame_of(step: Step) -> Json:
    """The JSON object that a step prints; empty if it prints anything else."""
    with suppress(ValueError):
        if type(step) is Send and isinstance(frame := parse(step.data.decode("utf-8-sig")), dict):
            return frame
    return {}


def awaiting_answer(request: Json) -> AskClient:
    """A recorded request: the recording goes on as it did, but only once the client has answered."""
    return AskClient(b"", request, lambda answer: ())


async def greet(ask: Callable[[Json], Awaitable[Json]]) -> Json:
    """Open a client's MCP server, and give its greeting. `ask` sends it a message, and gives the result."""
    greeting = await ask({"method": "initialize", "params": _GREETING, "id": 0})
    await ask({"method": "notifications/initialized"})
    return greeting


async def list_tools(ask: Callable[[Json], Awaitable[Json]]) -> list[str]:
    return [tool["name"] for tool in (await ask({"method": "tools/list", "id": 1})).get("tools", [])]
