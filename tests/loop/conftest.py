import asyncio

import pytest

import turnwire as tw
from turnwire.testing import check_events


class Played:
    """A finished turn's events and outcome."""

    def __init__(self, events, outcome):
        self.events = events
        self.outcome = outcome
        self.cause = outcome.failure and outcome.failure.cause
        self.results = self.of("tool.result")

    def of(self, kind):
        return [event for event in self.events if event.type == kind]


@pytest.fixture
def play():
    """Run a turn, and check what holds for every turn. `abort_at` is an event's type, or something to await."""

    async def play(agent, input="Hi", *, abort_at=None, history=(), **options):
        events = []
        async with agent.turn(input, history=history, **options) as turn:
            if abort_at is not None and not isinstance(abort_at, str):
                await abort_at
                turn.abort()
            async for event in turn:
                events.append(event)
                if event.type == abort_at:
                    turn.abort()
            outcome = await turn.outcome()
        if not history:
            check_events(events)
        assert outcome.history == [*history, *tw.fold(events)]
        return Played(events, outcome)

    return play


@pytest.fixture
def ran():
    """The cities that `weather` was called for."""
    return []


@pytest.fixture
def weather(ran):
    @tw.tool
    async def weather(city: str = "Nowhere") -> str:
        """Today's weather in a city."""
        ran.append(city)
        return f"Rain in {city}"

    return weather


@pytest.fixture
def hang():
    """A tool that never returns, with the events `started` and `unwound`."""

    @tw.tool
    async def hang():
        hang.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            hang.unwound.set()

    hang.started, hang.unwound = asyncio.Event(), asyncio.Event()
    return hang
