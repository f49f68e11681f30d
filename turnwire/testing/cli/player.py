"""How a fake binary behaves: it gets a prompt, takes a script and plays it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from typing import Any

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import parse
from turnwire.testing.cli.process import Invocation, RelayedProcess
from turnwire.testing.parts import Cue
from turnwire.testing.playlist import Playlist
from turnwire.testing.recording import Recording
from turnwire.testing.script import Script
from turnwire.testing.steps import Act, AskClient, End, Send, Step, play
from turnwire.testing.wires import wire
from turnwire.testing.wires.framing import line

STDIN_GRACE = 0.2
"""Seconds to wait for the end of stdin when the prompt is in argv, since stdin may then never close."""
_SWITCHES = {
    *("-p", "--print", "--verbose", "--include-partial-messages", "--dangerously-skip-permissions", "--continue"),
    *("--fork-session", "--strict-mcp-config", "--no-session-persistence", "--bare", "--ephemeral"),
    *("--json", "--skip-git-repo-check", "--full-auto", "--skip-trust", "--yolo", "--"),
}
_GREETING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "fake-cli", "version": "1"}}


class Player:
    """A CLI that takes one prompt, prints one turn and exits."""

    version = ""
    """What it says in its greeting."""

    def __init__(self, dialect: str, process: RelayedProcess, playlist: Playlist[Invocation]) -> None:
        self.dialect = dialect
        self.process = process
        self.invocation = process.invocation
        self.playlist = playlist
        self.conversation = self.invocation.option("--resume", "--session-id", "resume")
        self.deaf = False

    async def run(self) -> End:
        words = _positionals(self.invocation.argv)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.process.stdin_closed.wait(), STDIN_GRACE if words else None)
        self.invocation.prompt = words[-1] if words else self.invocation.stdin
        return await self.play(self.steps(self.take())) or End()

    def take(self) -> Script:
        return self.playlist.take(self.invocation)

    def cue(self) -> Cue:
        model = self.invocation.option("--model", "-m")
        return Cue(self.dialect, self.playlist.played, model, self.conversation, self.invocation.prompt)

    def steps(self, script: Script) -> list[Step]:
        return script.steps(self.cue())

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
        await self.process.order("stdout", step.data)


class ProtocolPlayer(Player, ABC):
    """A CLI that speaks a protocol on stdin and stdout. Each prompt takes a script, and it exits when stdin ends."""

    def __init__(self, dialect: str, process: RelayedProcess, playlist: Playlist[Invocation]) -> None:
        super().__init__(dialect, process, playlist)
        self.prompts: asyncio.Queue[Json | None] = asyncio.Queue()
        self._questions: dict[Any, asyncio.Future[Json]] = {}
        self._turn: asyncio.Task[End | None] | None = None
        self._recorded_turns: list[Recording] = []

    @abstractmethod
    async def receive(self, message: Json) -> None:
        """Deal with one line from the client, without waiting for another."""

    @abstractmethod
    async def begin(self, prompt: Json) -> list[Step]:
        """The steps of the turn that this prompt starts."""

    def take(self) -> Script:
        """A recording of a session answers as many prompts as it has turns."""
        if not self._recorded_turns:
            if not isinstance(script := super().take(), Recording):
                return script
            self._recorded_turns = script.turns()
        return self._recorded_turns.pop(0)

    async def run(self) -> End:
        async with asyncio.TaskGroup() as tasks:
            reading = tasks.create_task(self._read())
            end = None
            while end is None and (prompt := await self.prompts.get()):
                self._turn = turn = tasks.create_task(self._play_turn(prompt))
                await asyncio.wait([turn])
                end = await self.play(wire(self.dialect).interrupted(self.cue())) if turn.cancelled() else turn.result()
            reading.cancel()
        return end or End()

    async def send(self, step: Send) -> None:
        if isinstance(step, AskClient) and (answer := await self.ask(step.request)):
            await self.play(step.then(answer))
        else:
            await super().send(step)

    async def say(self, frame: Json) -> None:
        await super().send(line(frame))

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

    async def _play_turn(self, prompt: Json) -> End | None:
        return await self.play(await self.begin(prompt))

    async def _read(self) -> None:
        while (message := await self.process.read_message()) is not None:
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


async def list_tools(ask: Callable[[Json], Awaitable[Json]]) -> list[str]:
    """Greet a client's MCP server and learn its tools' names. `ask` sends it a message, and gives the result."""
    await ask({"method": "initialize", "params": _GREETING, "id": 0})
    await ask({"method": "notifications/initialized"})
    return [tool["name"] for tool in (await ask({"method": "tools/list", "id": 1})).get("tools", [])]


def _positionals(argv: list[str]) -> list[str]:
    """The arguments that are no option, option's value or subcommand."""
    words = []
    for previous, argument in zip(["--", *argv], argv, strict=False):
        is_value = previous == "resume" or (previous[:1] == "-" and previous not in _SWITCHES and "=" not in previous)
        if previous == "--prompt" or not (is_value or argument.startswith("-") or argument in ("exec", "resume")):
            words.append(argument)
    return words
