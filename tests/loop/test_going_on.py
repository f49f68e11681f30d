"""`agent.retry`: what a failed turn's successor reuses, runs and asks again."""

import asyncio

import pydantic
import pytest

import turnwire as tw
from turnwire.blocks.retry import continued
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import interrupted
from turnwire.testing import Call, HttpError, Reasoning, ReplayServer, Reply, ScriptedProvider, check_events

OSLO = Reply(Call("weather", {"city": "Oslo"}))


def results(history):
    return [part["text"] for message in history for part in tw.parts_of(message) if part["type"] == "tool_result"]


def crashed(events, after, *, started=(), history=()):
    """The outcome that recovery gives a turn whose log stops at the last event of this type."""
    kept = events[: max(place for place, event in enumerate(events) if event.type == after) + 1]
    closing = TurnState(kept, history).close(interrupted("It died."), started=started)
    return tw.Outcome.of(history, kept + closing)


@pytest.mark.parametrize("vendor", ["anthropic", "gemini"])
async def test_a_cut_answer_is_asked_for_again_by_the_very_same_request(vendor, weather, ran):
    cut = Reply(Reasoning("Hm."), "It rains a lot.").error("rains", status=400)
    with ReplayServer(OSLO, cut, "It rains a lot.") as server:
        async with tw.Agent(tw.provider(f"{vendor}:m", base_url=server.url, api_key="k"), tools=[weather]) as agent:
            failed = await agent.run("Hi", check=False)
            async with agent.turn_after(failed) as turn:
                events = [event async for event in turn]
                outcome = await turn.outcome()
    assert (failed.text, outcome.text, ran) == ("It rains", "It rains a lot.", ["Oslo"])
    assert server.requests[2].body == server.requests[1].body
    assert [tw.text_of(message) for message in outcome.history] == ["Hi", "", "Rain in Oslo", "It rains a lot."]
    assert events[1].blocks == [block.block for block in failed.blocks[1:]]
    assert tw.Outcome.of(failed.history, events).history == outcome.history
    check_events(events)


@pytest.mark.parametrize("option", ["idempotent", "read_only", None])
async def test_only_an_idempotent_call_of_unknown_outcome_runs_again(play, weather, ran, option):
    keys, running = [], asyncio.Event()

    async def pay(call: tw.Call) -> str:
        keys.append(call.key)
        if len(keys) == 1:
            await asyncio.sleep(0.01)
            running.set()
            await asyncio.Event().wait()
        return "paid"

    model = ScriptedProvider(Reply(Call("pay", {}), Call("weather", {})), "Done.")
    agent = tw.Agent(model, tools=[tw.Tool(pay, **{option: True} if option else {}), weather])
    first = await play(agent, abort_at=running.wait())
    async with agent.turn_after(first.outcome) as turn:
        events = [event async for event in turn]
        outcome = await turn.outcome()
    assert (keys, ran) == ([keys[0]] * (2 if option else 1), ["Nowhere"])
    told = sorted(text[:20] for text in results(model.requests[1].history))
    assert told == (["Rain in Nowhere", "paid"] if option else ["Rain in Nowhere", "Tool outcome unknown"])
    assert sorted(results(tw.fold(first.events + events))) == sorted(results(outcome.history))


async def test_an_unknown_outcome_stays_unknown_through_a_retry_that_never_starts(play, weather, ran):
    events = (await play(tw.Agent(ScriptedProvider(OSLO, "Wet."), tools=[weather]))).events
    first = events[: [event.type for event in events].index("tool.result")]
    unknown = crashed(first, "attempt.end", started=[event.block for event in first if event.type == "tool_call.end"])
    turn = tw.Agent(ScriptedProvider(), tools=[tw.Tool(weather.function, idempotent=True)]).turn_after(unknown)
    turn.abort()
    outcome = await tw.Agent(ScriptedProvider("Unsure."), tools=[weather]).retry(await turn.outcome())
    assert (ran, [text[:20] for text in results(outcome.history)]) == (["Oslo"], ["Tool outcome unknown"])


async def test_calls_that_had_not_started_run_and_those_of_an_unfinished_reply_do_not(play, weather, ran):
    events = (await play(tw.Agent(ScriptedProvider(OSLO, HttpError(400)), tools=[weather]))).events
    first = events[: [event.type for event in events].index("tool.result")]
    for after, runs in (("attempt.end", ["Oslo"]), ("tool_call.end", [])):
        ran.clear()
        outcome = await tw.Agent(ScriptedProvider("Wet."), tools=[weather]).retry(crashed(first, after))
        assert (ran, results(outcome.history)) == (runs, [f"Rain in {city}" for city in runs])
        assert len(outcome.history) == 2 + 2 * len(runs)


async def test_a_reply_stands_if_its_call_may_have_run_though_the_log_lost_its_ending(play, weather):
    events = (await play(tw.Agent(ScriptedProvider(OSLO, "Wet."), tools=[weather]))).events
    lost = crashed(events, "tool_call.end", started=[event.block for event in events if event.type == "tool.result"])
    outcome = await tw.Agent(ScriptedProvider("Unsure."), tools=[weather]).retry(lost)
    assert [text[:20] for text in results(outcome.history)] == ["Tool outcome unknown"]


async def test_a_turn_of_format_1_is_not_continued_but_can_be_retried(play):
    events = (await play(tw.Agent(ScriptedProvider("Half and the rest.")))).events
    old = [event for event in events if not event.type.startswith("attempt.")][:4]
    state = TurnState(old)
    failed = tw.Outcome.of((), old + state.close(interrupted("It died.")))
    outcome = await tw.Agent(ScriptedProvider("Whole.")).retry(failed)
    assert (failed.text, continued(state, 1).continues) == ("Half", False)
    assert list(map(tw.text_of, outcome.history)) == ["Hi", "Whole."]


async def test_a_call_to_a_withheld_tool_never_runs(play, weather, ran):
    agent = tw.Agent(ScriptedProvider(OSLO, HttpError(400)), tools=[weather], before_hop=lambda hop: hop.tools.clear())
    events = (await play(agent)).events
    outcome = crashed(events[: [event.type for event in events].index("tool.result")], "attempt.end")
    for script in (HttpError(400), "Sorry."):
        outcome = await tw.Agent(ScriptedProvider(script), tools=[weather]).retry(outcome, check=False)
    assert (ran, outcome.text) == ([], "Sorry.")


@pytest.mark.parametrize("stop", ["end", "length", "refusal"])
async def test_an_answer_that_was_whole_is_not_asked_for_again(play, weather, ran, stop):
    reply = Reply("All of it.", *[Call("weather", {})] * (stop == "refusal"), stop=stop)
    whole = await play(tw.Agent(ScriptedProvider(reply), tools=[weather]))
    agent = tw.Agent(model := ScriptedProvider(), tools=[weather], budget=tw.Budget(hops=1))
    turn = agent.turn_after(crashed(whole.events, "attempt.end"))
    turn.abort()
    outcome = await agent.retry(await turn.outcome())
    assert (outcome.text, outcome.cut, outcome.stop) == (whole.outcome.text, whole.outcome.cut, stop)
    assert (model.requests, ran, len(outcome.history)) == ([], [], len(whole.outcome.history))


@pytest.mark.parametrize(("said", "asked_again"), [('{"rain": true}', 0), ("Probably.", 1)])
async def test_a_whole_answer_is_still_held_to_the_output_type(play, said, asked_again):
    class Forecast(pydantic.BaseModel):
        rain: bool

    events = (await play(tw.Agent(ScriptedProvider(said)))).events
    model = ScriptedProvider(always='{"rain": true}')
    outcome = await tw.Agent(model, output=Forecast).retry(crashed(events, "attempt.end"))
    assert (outcome.output, len(model.requests)) == (Forecast(rain=True), asked_again)


async def test_a_forced_call_is_forced_until_it_has_been_made(weather):
    model = ScriptedProvider(OSLO.error("Oslo", status=400), OSLO, HttpError(400), "Wet.")
    agent = tw.Agent(model, tools=[weather], tool_choice="required")
    await agent.retry(await agent.retry(await agent.run("Hi", check=False), check=False))
    assert [request.tool_choice for request in model.requests] == ["required", "required", None, None]


async def test_answers_are_inherited_and_a_denial_stands(weather, ran):
    reply = Reply(*(Call("weather", {"city": city}) for city in ("Yes", "No", "Later")))
    agent = tw.Agent(ScriptedProvider(reply), tools=[tw.Tool(weather.function, approval=True)])
    waiting = await agent.run("Hi")
    yes, no, later = (each.block for each in waiting.waiting)
    turn = agent.turn_after(waiting, {yes: True, no: False})
    turn.abort()
    outcome = await agent.retry(await turn.outcome())
    assert (ran, [each.block for each in outcome.waiting]) == (["Yes"], [later])
    assert sorted(results(outcome.history)) == ["Rain in Yes", "The tool was not run. The user denied it."]


@pytest.mark.parametrize(
    ("budget", "cause"),
    [({"hops": 3}, "budget-hop"), ({"tokens": 45}, "budget-token"), ({"cost": 45e-6}, "budget-cost")],
)
async def test_the_budget_carries_over(weather, ran, budget, cause):
    price = {"price": {"input": 1.01, "output": 1.01}}
    model = ScriptedProvider(OSLO, HttpError(400), OSLO, HttpError(400), always=OSLO, info=price)
    agent = tw.Agent(model, tools=[weather], budget=tw.Budget(**budget))
    outcome = await agent.retry(await agent.retry(await agent.run("Hi", check=False), check=False), check=False)
    assert (outcome.failure.cause, len(ran)) == (cause, 3)


async def test_a_hook_counts_on_from_the_failed_turn(weather):
    seen, model = [], ScriptedProvider(OSLO, HttpError(400), "Wet.")
    agent = tw.Agent(model, tools=[weather], before_hop=lambda hop: seen.append((hop.number, hop.usage.total_tokens)))
    await agent.retry(await agent.run("Hi", check=False))
    assert seen == [(1, 0), (2, 15), (2, 15)]


@pytest.mark.parametrize("is_cli", [False, True])
async def test_a_subagent_that_was_cut_off_forbids_a_successor_only_on_a_cli(play, is_cli):
    inner = ScriptedProvider("Looking.")
    inner.is_cli = is_cli
    model = ScriptedProvider(Reply(Call("look", {"input": "Rain?"})), HttpError(400))
    events = (await play(tw.Agent(model, tools=[tw.Agent(inner).as_tool(name="look", description="Looks.")]))).events
    state = TurnState(events[: [event.type for event in events].index("text.delta")])
    state.close(interrupted("It died."), started=list(state.open_calls))
    assert continued(state, 1).continues != is_cli


async def test_only_a_failure_can_be_retried_and_only_once():
    agent = tw.Agent(ScriptedProvider(HttpError(400), always="Hello."))
    failed = await agent.run("Hi", check=False)
    with pytest.raises(ValueError, match="resumed"):
        await agent.resume(failed)
    with pytest.raises(ValueError, match="no failure"):
        await agent.retry(await agent.retry(failed))
    with pytest.raises(ValueError, match="retried already"):
        await agent.retry(failed)
    with pytest.raises(ValueError, match="resume it"):
        await agent.retry(await tw.Agent(ScriptedProvider(), budget=tw.Budget(hops=0)).run("Hi", check=False))


@pytest.mark.parametrize(("after", "continues"), [("tool_call.end", False), ("attempt.end", True)])
async def test_a_turn_is_not_continued_while_the_provider_may_be_running_a_tool(play, after, continues):
    search = Call("web_search", {"query": "rain"}, result="Rain.")
    state = TurnState()
    for event in (await play(tw.Agent(ScriptedProvider(Reply(search, "Wet."))))).events:
        state.extend([event])
        if event.type == after:
            break
    state.close(interrupted("It died."))
    assert continued(state, 1).continues == continues
