"""An agent as another's tool. Its turn runs inside the call, and its events enter the outer turn under that call."""

from collections.abc import Sequence

from msgspec.structs import replace

from turnwire.adapters.provider import Provider
from turnwire.blocks.events import (
    AttemptEnd,
    AttemptStart,
    AttemptUpdate,
    Compacted,
    Event,
    Feedback,
    MessageStart,
    ToolCallEnd,
    ToolResult,
    TurnStart,
)
from turnwire.blocks.messages import checked_input
from turnwire.loop.engine import AgentSetup, Engine
from turnwire.loop.executor import Channel
from turnwire.loop.hooks import Abort, Recorder
from turnwire.loop.limits import Halt
from turnwire.loop.outcome import Outcome
from turnwire.loop.tools import Call, ToolError


async def run_subagent(agent: AgentSetup, input: str, call: Call) -> object:
    """Run a turn for a call, and give its answer. Its failure is the call's error, and its abort the turn's."""
    if not isinstance(channel := call.channel, Channel):
        raise TypeError("A subagent runs only as a tool of an agent. Use its own `run` elsewhere.")
    try:
        start = TurnStart(checked_input(input))
    except ValueError as error:
        raise ToolError(str(error)) from None
    recorder = _Nested(channel, call.block)
    engine = Engine(
        agent, recorder, Halt(), start, history=(), context=call.context, session=call.session, outer=channel.spent
    )
    try:
        async with channel.one_subagent:
            await engine.run()
    finally:
        if not engine.executor.running.have_stopped:  # The outer turn answers for tools that linger.
            channel.running.start(engine.executor.running.until_stopped())
    outcome = Outcome((), engine.state, agent.output, None)
    if (failure := outcome.failure) and failure.cause == "caller-abort":
        raise Abort(failure.message)
    if failure or outcome.cut:
        why = f"It failed with {failure}" if failure else "Its answer was cut short."
        raise ToolError(
            f"The subagent did not finish. {why}" + (f"\nIt had said: {outcome.text}" if outcome.text else "")
        )
    return outcome.output if agent.output else outcome.text


class _Nested(Recorder):
    def __init__(self, channel: Channel, block: str) -> None:
        self._channel = channel
        self._block = block
        self._outer = channel.recorder

    def append(self, events: Sequence[Event]) -> None:
        self._channel.emit([self._under_call(event) for event in events if not _is_its_own(event)])

    async def pace(self) -> None:
        await self._outer.pace()

    async def commit(self) -> None:
        await self._outer.commit()

    async def call_started(self, call: ToolCallEnd) -> None:
        await self._outer.call_started(call)

    async def call_finished(self, result: ToolResult) -> None:
        await self._outer.call_finished(result)

    def conversation_used(self, provider: Provider, id: str) -> None:
        self._outer.conversation_used(provider, id)

    async def process_started(self, pid: int) -> None:
        await self._outer.process_started(pid)

    async def process_ended(self, pid: int) -> None:
        await self._outer.process_ended(pid)

    def _under_call(self, event: Event) -> Event:
        if isinstance(event, (MessageStart, AttemptStart, AttemptUpdate, AttemptEnd)) and not event.parent:
            return replace(event, parent=self._block)
        return event


def _is_its_own(event: Event) -> bool:
    """Whether the event speaks of the subagent's history alone, and would be taken for the outer turn's."""
    return isinstance(event, (Feedback, Compacted)) or (isinstance(event, ToolResult) and not event.block)
