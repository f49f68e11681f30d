"""What an application's own code gets: its context, its types, and every ending."""

from contextvars import ContextVar

import pytest
from pydantic import BaseModel

from tests.runtime.support import agent, refused, talk
from turnwire.testing import Call, Reply

user = ContextVar("user", default=None)


async def test_every_callback_sees_its_callers_context_variables(start):
    seen = []

    async def note(*_):
        seen.append(user.get())

    runtime = await start(on_admit=note, on_settle=note, on_delete=note)
    calls = {
        "sender": lambda: talk(runtime),
        "writer": lambda: runtime.write("s", note),
        "reader": lambda: runtime.read(note),
        "deleter": lambda: runtime.delete("s"),
    }
    for name, call in calls.items():
        user.set(name)
        await call()
    assert seen == ["sender", *calls]


class Sum(BaseModel):
    total: int


def fields(outcome):
    return {
        name: getattr(outcome, name) for name in dir(outcome) if name[0] != "_" and not callable(getattr(outcome, name))
    }


@pytest.mark.parametrize("chosen", ["fixed", "plain", "async"])
async def test_a_stored_outcome_equals_the_live_one(start, chosen):
    def odd() -> str:
        return "Half a pair: \ud800"

    adder = agent(Reply(Call("odd", {})), '{"total": 3}', tools=[odd], output=Sum)

    async def choose(context):
        return adder

    runtime = await start({"fixed": adder, "plain": lambda context: adder, "async": choose}[chosen])
    turn = await runtime.send("s", "Add.", context={"pair": (1, 2)})
    live = await turn.outcome()
    await runtime.drain(0)
    assert fields(await runtime.outcome("s", turn.id)) == fields(live)
    assert live.output == Sum(total=3)


async def test_an_outcome_can_be_read_when_its_agent_can_no_longer_be_chosen(start):
    agents = {"ann": agent('{"total": 3}', output=Sum)}
    runtime = await start(agents.pop)
    await (turn := await runtime.send("s", "Add.", context="ann")).outcome()
    stored = await runtime.outcome("s", turn.id)
    assert stored.text == '{"total": 3}'
    with pytest.raises(RuntimeError, match="agent function failed"):
        _ = stored.output


@pytest.mark.parametrize("kind", ["on_admit", "on_settle", "after_turn", "on_delete"])
async def test_a_guest_starts_no_turn_that_would_skip_a_callback(start, kind):
    async def callback(*_):
        pass

    await (await start(**{kind: callback})).close()
    guest = await start(guest=True)
    if kind != "on_delete":
        with refused("HOST_NOT_READY", kind):
            await guest.send("s", "Hi")
        assert await guest.sessions() == []
        await guest.forget_callbacks()
    assert (await talk(guest)).text == "Hello."
