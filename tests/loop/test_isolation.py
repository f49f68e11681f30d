"""What a caller does to a history, an event or an outcome reaches nothing else."""

import copy
import json

import pytest

import turnwire as tw
from turnwire.testing import Call, Reply, ScriptedProvider

ASKS = Reply(Call("weather", {"city": "Oslo"}))


def wreck(history):
    for message in history:
        message["content"][0].update(text="wrecked", input={"city": "wrecked"})
    history.pop()


async def test_a_reader_who_changes_an_event_changes_neither_the_call_nor_the_history(weather, ran):
    async with tw.Agent(ScriptedProvider(ASKS, "Yes."), tools=[weather]).turn(["Rain?"]) as turn:
        async for event in turn:
            if event.type in ("turn.start", "tool_call.end"):
                event.input.clear()
        outcome = await turn.outcome()
    outcome.blocks[0].input.clear()
    assert ran == ["Oslo"]
    assert outcome.history[0]["content"] == [{"type": "text", "text": "Rain?"}]
    assert outcome.history[1]["content"][0]["input"] == {"city": "Oslo"}


async def test_histories_share_nothing():
    agent = tw.Agent(ScriptedProvider("One.", "Two."))
    first = await agent.run("Hi")
    kept = copy.deepcopy(first.history)
    async with agent.turn("Again", history=first.history) as turn:
        wreck(first.history)
        second = await turn.outcome()
    assert agent.model.requests[1].history[:2] == second.history[:2] == kept
    wreck(second.history)
    assert (first.text, second.text) == ("One.", "Two.")


async def test_changing_an_outcomes_history_does_not_change_its_session(tmp_path):
    model = ScriptedProvider(always="Hello.")
    async with tw.Runtime(tmp_path / "agent.db", tw.Agent(model)) as runtime:
        for _ in range(3):
            wreck((await (await runtime.send("s", "Hi")).outcome()).history)
    assert [message["content"][0]["text"] for message in model.requests[2].history] == ["Hi", "Hello."] * 2 + ["Hi"]


async def test_an_approved_call_runs_with_the_arguments_that_were_shown(weather, ran):
    agent = tw.Agent(ScriptedProvider(ASKS, "Yes."), tools=[tw.tool(weather.function, approval=True)])
    outcome = await agent.run("Rain?")
    wreck(outcome.history)
    await agent.answer(outcome, {outcome.waiting[0].block: True})
    assert ran == ["Oslo"]


async def test_a_history_is_plain_json(weather):
    outcome = await tw.Agent(ScriptedProvider(ASKS, "Yes."), tools=[weather]).run("Rain?")
    assert json.loads(json.dumps(outcome.history, allow_nan=False)) == outcome.history


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        (iter([{"role": "user", "content": "Hi"}]), "not a list_iterator"),
        ([{"role": "user", "content": "Hi", "seen": object()}], "not plain JSON"),
    ],
)
async def test_a_history_that_cannot_be_kept_is_refused(history, cause):
    with pytest.raises(ValueError, match=cause):
        await tw.Agent(ScriptedProvider()).run("Hi", history=history)
