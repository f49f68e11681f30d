import pytest

import turnwire as tw
from turnwire.testing import Call, HttpError, Recording, Reply, ScriptedProvider

OSLO = Reply(Call("weather", {"city": "Oslo"}))


@pytest.mark.parametrize(
    ("budget", "cause", "hops"),
    [(None, "budget-hop", 50), (tw.Budget(hops=2), "budget-hop", 2), (tw.Budget(tokens=31), "budget-token", 3)],
)
async def test_a_spent_budget_ends_the_turn_once_its_calls_have_results(play, weather, ran, budget, cause, hops):
    model = ScriptedProvider(always=OSLO)
    played = await play(tw.Agent(model, tools=[weather], budget=budget))
    assert (played.cause, played.outcome.failure.code) == (cause, "BUDGET_EXCEEDED")
    assert len(model.requests) == len(ran) == len(played.results) == hops


async def test_an_answer_that_spends_the_budget_is_no_failure(play):
    played = await play(tw.Agent(ScriptedProvider("Done."), budget=tw.Budget(hops=1, tokens=1)))
    assert played.cause is None


async def test_the_wall_ends_a_stream_and_keeps_what_came(play):
    model = ScriptedProvider(Reply("It rains a lot").stall("rains", keep_alive=0.01))
    played = await play(tw.Agent(model, budget=tw.Budget(wall=0.3)))
    assert (played.cause, played.outcome.text.strip(), played.outcome.cut) == ("budget-wall", "It rains", True)
    assert (played.outcome.usage.input_tokens, model.active) == (10, 0)


async def test_the_wall_covers_tools(play, hang):
    played = await play(tw.Agent(ScriptedProvider(Reply(Call("hang", {}))), tools=[hang], budget=tw.Budget(wall=0.3)))
    assert played.cause == "budget-wall"
    assert "outcome unknown" in played.results[0].text


async def test_an_abort_beats_a_wall_that_expired_just_before(play):
    agent = tw.Agent(ScriptedProvider(Reply("It rains a lot").stall("rains")), budget=tw.Budget(wall=0.3))
    assert (await play(agent, abort_at="text.end")).cause == "caller-abort"


async def test_a_resumed_turn_has_a_fresh_budget_and_the_same_context():
    contexts = []

    def weather(city: str, call: tw.Call):
        contexts.append(call.context)

    agent = tw.Agent(ScriptedProvider(OSLO, OSLO, "Done."), tools=[weather], budget=tw.Budget(hops=1))
    outcome = await agent.run("Hi", context="mine", check=False)
    outcome = await agent.resume(await agent.resume(outcome, check=False))
    assert (outcome.text, contexts) == ("Done.", ["mine", "mine"])
    assert [message["role"] for message in outcome.history] == ["user", *["assistant", "tool"] * 2, "assistant"]


@pytest.mark.parametrize("script", ["Done.", HttpError(400)])
async def test_only_a_budget_ending_can_be_resumed(script):
    agent = tw.Agent(ScriptedProvider(script))
    with pytest.raises(ValueError, match="spent its budget"):
        await agent.resume(await agent.run("Hi", check=False))


@pytest.mark.parametrize("limit", [-1, float("nan"), "8"])
def test_a_limit_must_be_a_number(limit):
    with pytest.raises(ValueError, match="budget's wall"):
        tw.Budget(wall=limit)


async def test_a_resumed_turn_can_be_streamed(weather):
    model = ScriptedProvider(Reply(Call("weather", {})), "It rains.")
    agent = tw.Agent(model, tools=[weather], budget=tw.Budget(hops=1))
    async with agent.turn_after(await agent.run("Rain?", check=False)) as turn:
        assert [event.delta async for event in turn if event.type == "text.delta"] == ["It", " rains."]


@pytest.mark.parametrize(("status", "code"), [(401, "PROVIDER_AUTH"), (None, None)])
async def test_the_wall_is_not_blamed_for_a_reply_that_had_ended_on_an_open_connection(status, code):
    reply = Reply("a b").error("a", status=status) if status else Reply("a b")
    model = ScriptedProvider(Recording(reply.encode("anthropic")).stall(999))
    outcome = await tw.Agent(model, budget=tw.Budget(wall=1)).run("Hi", check=False)
    assert (outcome.failure and outcome.failure.code) == code
