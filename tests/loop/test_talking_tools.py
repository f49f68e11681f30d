"""Progress, external tools, denials, subagents, and a structured answer while it streams."""

import asyncio
import json

import pytest
from pydantic import BaseModel, Field

import turnwire as tw
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import interrupted
from turnwire.testing import Call, HttpError, Reply, ScriptedProvider, Text, Usage
from turnwire.testing.conformance import check_events

THEME = tw.Tool.external("theme", {"properties": {"name": {"type": "string"}}}, description="Set the theme.")
PRICE = {"price": {"input": 1000, "output": 0}}


async def run(turn):
    async with turn:
        events = [event async for event in turn]
    check_events(events)
    return events, await turn.outcome()


def results(events):
    return [event for event in events if event.type == "tool.result"]


def using(tokens, *parts):
    return Reply(*parts, usage=Usage(input_tokens=tokens, output_tokens=0))


@pytest.mark.parametrize("is_async", [False, True])
async def test_progress_comes_in_order_before_the_result_and_never_reaches_the_model(is_async):
    calls = []

    def work(call: tw.Call):
        calls.append(call)
        for done in range(3):
            call.progress({"percent": done})
        return {"done": True}

    async def work_async(call: tw.Call):
        return work(call)

    model = ScriptedProvider(Reply(Call("work", {})), lambda _: calls[0].progress("late") or "Done.")
    events, outcome = await run(
        tw.Agent(model, tools=[tw.Tool(work_async if is_async else work, name="work")]).turn("Go")
    )
    told = [getattr(event, "data", "result") for event in events if event.type in ("tool.progress", "tool.result")]
    assert told == [{"percent": 0}, {"percent": 1}, {"percent": 2}, "result"]
    assert ("percent" in json.dumps(outcome.history), results(events)[0].is_json) == (False, True)


@pytest.mark.parametrize(
    ("answer", "text", "facts"),
    [
        ("Dark now.", "Dark now.", {}),
        (False, "false", {"is_json": True}),
        ({"ok": 1}, '{"ok":1}', {"is_json": True}),
        (tw.ToolError("No such theme."), "No such theme.", {"is_error": True, "callers_error": True}),
        (
            tw.Deny("Not now."),
            "The tool was not run. The user denied it, and said: Not now.",
            {"is_error": True, "denied": True},
        ),
        (tw.image("http://internal/a.png"), '{"type":"image","url":"http://internal/a.png"}', {}),
    ],
)
async def test_the_caller_runs_an_external_tool(answer, text, facts):
    agent = tw.Agent(ScriptedProvider(Reply(Call("theme", {"name": "dark"})), "Done."), tools=[THEME])
    async with tw.Runtime(":memory:", agent) as runtime:
        [waiting] = (await (await runtime.send("s", "Dim it.")).outcome()).waiting
        outcome = await (await runtime.answer("s", {waiting.block: answer})).outcome()
    [result] = outcome.history[2]["content"]
    assert (waiting.kind, outcome.text, result.pop("text")) == ("result", "Done.", text)
    assert {key: value for key, value in result.items() if key not in ("type", "block", "id")} == facts


async def test_a_denial_gives_the_model_its_reason():
    pay = tw.Tool(lambda: pytest.fail("It ran."), name="pay", approval=True)
    agent = tw.Agent(model := ScriptedProvider(Reply(Call("pay", {})), "Understood."), tools=[pay])
    waiting = await agent.run("Pay.")
    with pytest.raises(ValueError, match="waits for approval"):
        await agent.answer(waiting, {waiting.waiting[0].block: "no"})
    await agent.answer(waiting, {waiting.waiting[0].block: tw.Deny("Use the other card.")})
    assert "Use the other card." in tw.text_of(model.requests[1].history[-1])


def family(child_scripts, *, child_tools=(), calls=1, **options):
    child = tw.Agent(ScriptedProvider(always=child_scripts, info=PRICE), tools=child_tools, retries=0)
    asks = using(1, *(Call("helper", {"input": f"Job {number}"}) for number in range(calls)))
    return tw.Agent(
        ScriptedProvider(asks, using(2, "Done."), info=PRICE), tools=[child.as_tool(name="helper")], **options
    )


def look_then_answer(request):
    return using(100, "Found.") if request.history[-1]["role"] == "tool" else using(10, "Looking.", Call("look", {}))


async def look(call: tw.Call) -> str:
    await asyncio.sleep(0)
    return f"Seen by {call.context}"


async def test_subagents_nest_and_count_and_leave_the_history_alone():
    events, outcome = await run(family(look_then_answer, child_tools=[look], calls=2).turn("Go", context="me"))
    calls = [call["block"] for call in tw.calls_of(outcome.history[1])]
    assert sorted(event.parent for event in events if event.type == "message.start" and event.parent) == sorted(
        calls * 2
    )
    assert [tw.text_of(message) for message in outcome.history] == ["Go", "", "Found.\nFound.", "Done."]
    assert [result.text for result in results(events)].count("Seen by me") == 2
    assert (outcome.usage.total_tokens, len(outcome.usages), outcome.cost_usd) == (223, 6, pytest.approx(0.223))
    assert tw.fold(events) == outcome.history


async def test_a_subagent_of_a_subagent_counts_too():
    middle = family(look_then_answer, child_tools=[look]).as_tool(name="middle")
    top = tw.Agent(
        ScriptedProvider(using(1000, Call("middle", {"input": "Go"})), using(0, "All done.")), tools=[middle]
    )
    _, outcome = await run(top.turn("Go"))
    assert (outcome.text, outcome.usage.total_tokens, len(outcome.history)) == ("All done.", 1113, 4)


async def test_a_subagent_cannot_escape_the_budget():
    agent = family(using(60, Call("look", {})), child_tools=[look], budget=tw.Budget(tokens=100))
    _, outcome = await run(agent.turn("Go"))
    assert (outcome.failure.cause, outcome.usage.total_tokens) == ("budget-token", 121)


async def test_a_subagents_failure_is_the_calls_error_and_its_abort_is_the_turns():
    def stop():
        raise tw.Abort("Fraud.")

    events, outcome = await run(family(HttpError(401)).turn("Go"))
    assert (outcome.text, "PROVIDER_AUTH" in results(events)[0].text, results(events)[0].is_error) == (
        "Done.",
        True,
        True,
    )
    _, outcome = await run(family(Reply(Call("stop", {})), child_tools=[stop]).turn("Go"))
    assert (outcome.failure.code, outcome.failure.message) == ("ABORTED", "Fraud.")


async def test_one_abort_ends_a_subagent_and_keeps_what_it_used():
    async with family(using(50, "Half way").stall("Half")).turn("Go") as turn:
        async for event in turn:
            if event.type == "attempt.update" and event.parent:
                turn.abort()
    events, outcome = await run(turn)
    assert (outcome.failure.code, outcome.usage.input_tokens, len(results(events))) == ("ABORTED", 51, 1)


async def test_a_crash_at_any_event_of_a_subagent_closes_to_a_whole_turn():
    events, _ = await run(family(look_then_answer, child_tools=[look], calls=2).turn("Go"))
    for count in range(1, len(events)):
        state = TurnState(events[:count])
        closed = [*events[:count], *state.close(interrupted("It died."))]
        check_events(closed)
        whole = {event.block for event in closed if event.type == "tool_call.end" and event.status == "complete"}
        assert sorted(result.block for result in results(closed)) == sorted(whole)


async def test_a_subagent_is_stored_with_its_turn():
    async with tw.Runtime(":memory:", family(look_then_answer, child_tools=[look])) as runtime:
        turn = await runtime.send("s", "Go")
        live = await turn.outcome()
        stored, snapshot = await runtime.outcome("s", turn.id), await runtime.snapshot("s")
    assert (stored.history, snapshot.messages, stored.usage.total_tokens) == (live.history, live.history, 113)


async def test_a_subagents_retries_keep_to_the_budget_too():
    child = tw.Agent(model := ScriptedProvider(always=using(500, "Half way").cut("Half")), retries=tw.Retry(6, delay=0))
    asks = ScriptedProvider(Reply(Call("helper", {"input": "Go"})))
    await tw.Agent(asks, tools=[child.as_tool(name="helper")], budget=tw.Budget(tokens=100)).run("Go", check=False)
    assert len(model.requests) == 1


def test_a_cost_budget_refuses_a_subagent_with_no_price():
    helper = tw.Agent("openai-chat:my-own").as_tool(name="helper")
    with pytest.raises(ValueError, match="my-own cannot enforce a cost budget"):
        tw.Agent(ScriptedProvider(info=PRICE), tools=[helper], budget=tw.Budget(cost=1))


async def test_progress_holds_no_key():
    def work(call: tw.Call):
        call.progress({"failed": ValueError("Bad key sk-ant-api03-" + "a1" * 20)})

    events, _ = await run(tw.Agent(ScriptedProvider(Reply(Call("work", {})), "Done."), tools=[work]).turn("Go"))
    assert [event.data for event in events if event.type == "tool.progress"] == [
        {"failed": "ValueError: Bad key [redacted]"}
    ]


def test_a_subagent_that_may_wait_is_refused():
    with pytest.raises(ValueError, match="theme may wait"):
        tw.Agent(ScriptedProvider(), tools=[THEME]).as_tool(name="helper")


class Stop(BaseModel):
    city: str = Field(min_length=4)
    nights: int


class Trip(BaseModel):
    title: str
    stops: list[Stop]


async def test_a_structured_answer_is_typed_while_it_streams():
    deltas = ['```json\n{"title": "No', 'rth", "stops": [{"city": "Os', 'lo", "nights": 2}', "]}\n```"]
    async with tw.Agent(ScriptedProvider(Reply(Text(*deltas))), output=Trip).turn("Plan.") as turn:
        seen = [value async for value in turn.outputs()]
    assert [(trip.title, trip.stops and [(stop.city, stop.nights) for stop in trip.stops]) for trip in seen] == [
        ("No", None),
        ("North", [("Os", None)]),
        ("North", [("Oslo", 2)]),
        ("North", [("Oslo", 2)]),
    ]
    assert all(isinstance(trip, Trip) for trip in seen)
    assert seen[-1] == Trip(title="North", stops=[Stop(city="Oslo", nights=2)])
