"""Stops at awkward moments, and turns side by side."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnwire as tw
from turnwire.testing import Call, Reasoning, Reply, ScriptedProvider, check_events

ASKS = Reply(Reasoning("Hmm."), "Let me look.", Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Bergen"}))


@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat", "openai-responses", "gemini", "converse"])
async def test_an_abort_at_any_tick_gives_one_ending_and_a_true_result_for_each_call(dialect, weather, ran):
    for ticks in range(1000):
        ran.clear()
        model = ScriptedProvider(ASKS.drop(3), ASKS, "Yes.", dialect=dialect)
        async with tw.Agent(model, tools=[weather], retries=tw.Retry(delay=0)).turn("Rain?") as turn:
            for _ in range(ticks):
                await asyncio.sleep(0)
            turn.abort()
            turn.abort()
        events, outcome = [event async for event in turn], await turn.outcome()
        check_events(events)
        results = {event.block: event.text for event in events if event.type == "tool.result"}
        for call in outcome.blocks:
            if call.kind == "tool_call" and call.status == "complete":
                assert results[call.block].startswith("The tool was not run") == (call.input["city"] not in ran)
        assert (model.active, len(asyncio.all_tasks())) == (0, 1)
        if not outcome.failure:
            break
        assert outcome.failure.code == "ABORTED"
    assert (outcome.text, ran) == ("Yes.", ["Oslo", "Bergen"])


@pytest.mark.parametrize(("wall", "cause"), [(None, "caller-abort"), (0.05, "budget-wall")])
async def test_a_stop_holds_when_the_providers_cleanup_fails(wall, cause):
    class Untidy(ScriptedProvider):
        async def read(self, request, parser):
            try:
                async for batch in super().read(request, parser):
                    yield batch
            except asyncio.CancelledError:
                raise ConnectionResetError from None

    model = Untidy(Reply("It rains").stall("It"), "Too late.")
    agent = tw.Agent(model, budget=tw.Budget(wall=wall), retries=tw.Retry(delay=0))
    async with agent.turn("Rain?") as turn:
        async for event in turn:
            if event.type == "text.delta" and not wall:
                asyncio.get_running_loop().call_later(0.01, turn.abort)  # Once the read is waiting again.
    outcome = await turn.outcome()
    assert (outcome.failure.cause, outcome.text, len(model.requests)) == (cause, "It", 1)


def test_threads_can_share_an_agent():
    def script(request):
        last = request.history[-1]
        text = last["content"][0]["text"]
        return text if last["role"] == "tool" else Reply(Call("echo", {"text": text}, id="same"))

    def echo(text: str, call: tw.Call):
        return f"{text} {call.context}"

    agent = tw.Agent(ScriptedProvider(always=script), tools=[echo])
    with ThreadPoolExecutor(8) as threads:
        texts = list(threads.map(lambda n: agent.run_sync(f"turn {n}", context=n).text, range(40)))
    assert texts == [f"turn {n} {n}" for n in range(40)]
