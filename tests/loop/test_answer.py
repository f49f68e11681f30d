import json

import pytest

import turnwire as tw
from turnwire.testing import Call, HttpError, Recording, Reply, ScriptedProvider

LOOK = Reply("Let me look.", Call("weather", {}))


def gemini(text, **candidate):
    frame = {"candidates": [{"content": {"parts": [{"text": text}]}, **candidate}]}
    return Recording(f"data: {json.dumps(frame)}\n\n".encode())


async def test_a_retry_in_mid_answer_keeps_what_came_before_the_pause():
    paused = gemini("One ", finishReason="CONTINUATION", continuationToken="t")
    model = ScriptedProvider(paused, gemini("tw"), gemini("two.", finishReason="STOP"), dialect="gemini")
    outcome = await tw.Agent(model, retries=tw.Retry(delay=0)).run("Count.")
    assert (outcome.text, outcome.cut) == ("One two.", False)


@pytest.mark.parametrize(
    ("last", "budget", "text"),
    [
        (HttpError(400), tw.Budget(), ""),
        (Reply("Rain.").stall(0), tw.Budget(wall=0.3), ""),
        (Reply("Rain."), tw.Budget(hops=1), "Let me look."),
    ],
)
async def test_words_on_the_way_to_an_answer_are_never_a_whole_answer(weather, last, budget, text):
    outcome = await tw.Agent(ScriptedProvider(LOOK, last), tools=[weather], budget=budget).run("Rain?", check=False)
    assert (outcome.text, outcome.cut) == (text, True)


async def test_an_answer_that_was_sent_back_is_not_the_answer_when_the_next_hop_fails():
    outcome = await tw.Agent(ScriptedProvider("Many.", HttpError(400)), output=int).run("How many?", check=False)
    assert (outcome.text, outcome.cut) == ("", True)


@pytest.mark.parametrize(("stop", "output"), [("length", 123), ("refusal", None)])
async def test_a_cut_answer_is_no_output_even_if_it_fits(stop, output):
    outcome = await tw.Agent(ScriptedProvider(Reply("12", stop=stop), "123"), output=int).run("?", check=False)
    assert outcome.output == output


async def test_words_before_the_providers_own_tool_are_not_part_of_the_answer():
    reply = Reply("I will search.", Call("web_search", {"query": "rain"}, result="Rain."), "true")
    outcome = await tw.Agent(ScriptedProvider(reply), output=bool).run("Rain?")
    assert (outcome.text, outcome.output) == ("true", True)


async def test_an_answer_that_a_budget_stopped_at_a_pause_is_whole_after_a_resume():
    model = ScriptedProvider(Reply('{"rain":', stop="pause"), "true}", dialect="gemini")
    async with tw.Runtime(":memory:", tw.Agent(model, output=dict[str, bool], budget=tw.Budget(hops=1))) as runtime:
        await (await runtime.send("s", "Rain?")).outcome()
        turn = await runtime.resume("s")
        assert (await turn.outcome()).output == (await runtime.outcome("s", turn.id)).output == {"rain": True}


async def test_a_forced_call_stays_forced_through_a_resume_until_it_is_made(weather):
    model = ScriptedProvider(Reply("Searching.", stop="pause"), LOOK, "Rain.")
    agent = tw.Agent(model, tools=[weather], tool_choice="weather", budget=tw.Budget(hops=1))
    outcome = await agent.run("Rain?", check=False)
    await agent.resume(await agent.resume(outcome, check=False))
    assert [request.tool_choice for request in model.requests] == ["weather", "weather", None]
