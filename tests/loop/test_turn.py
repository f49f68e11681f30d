import asyncio

import pytest

import turnwire as tw
from turnwire.testing import Call, Gate, Reply, ScriptedProvider

STALLED = Reply("It rains a lot").stall("rains")
HANG = Reply(Call("hang", {}))


async def read(turn):
    return [event async for event in turn]


async def test_every_reader_gets_the_whole_turn():
    async with tw.Agent(ScriptedProvider("It rains.")).turn("Hi") as turn:
        first, second = await asyncio.gather(read(turn), read(turn))
    assert first == second == await read(turn)
    assert (first[0], first[-1].type) == (tw.TurnStart("Hi"), "turn.end")


async def test_events_come_while_the_stream_is_open():
    gate = Gate()
    async with tw.Agent(ScriptedProvider(Reply("It rains a lot").hold(gate, "rains"))).turn("Hi") as turn:
        async for event in turn:
            if event.type == "text.delta" and "rains" in event.delta:
                gate.open()
        assert (await turn.outcome()).text == "It rains a lot"


async def test_an_abort_keeps_the_partial_blocks_and_the_usage_so_far(play):
    gate = Gate()
    model = ScriptedProvider(Reply("It rains a lot").hold(gate, "rains"))
    played = await play(tw.Agent(model), abort_at=gate.reached)
    outcome = played.outcome
    assert (outcome.failure.code, outcome.text.strip(), outcome.blocks[0].status) == ("ABORTED", "It rains", "cut")
    assert (outcome.usage.input_tokens, model.active) == (10, 0)


async def test_unknown_usage_is_not_zero_after_an_abort(play):
    played = await play(tw.Agent(ScriptedProvider(STALLED, dialect="openai-chat")), abort_at="text.delta")
    assert (played.events[-1].usage, played.outcome.usage.output_tokens) == (None, None)


async def test_an_abort_before_the_first_request_sends_none():
    model = ScriptedProvider()
    turn = tw.Agent(model).turn("Hi")
    turn.abort()
    assert ((await turn.outcome()).failure.code, model.requests) == ("ABORTED", [])


async def test_an_abort_after_the_ending_changes_nothing(play):
    assert (await play(tw.Agent(ScriptedProvider("Done.")), abort_at="turn.end")).cause is None


@pytest.mark.parametrize("moment", ["tool_call.end", "message.end"])
async def test_an_abort_on_seeing_a_call_keeps_it_from_running(play, weather, ran, moment):
    played = await play(tw.Agent(ScriptedProvider(Reply(Call("weather", {}))), tools=[weather]), abort_at=moment)
    assert ran == []
    assert "not run" in played.results[0].text


async def test_an_abort_keeps_finished_results_and_leaves_running_ones_unknown(play, weather, hang):
    agent = tw.Agent(ScriptedProvider(Reply(Call("hang", {}), Call("weather", {}))), tools=[weather, hang])
    finished, stopped = (await play(agent, abort_at="tool.result")).results
    assert (finished.text, stopped.is_error, hang.unwound.is_set()) == ("Rain in Nowhere", True, True)
    assert "outcome unknown" in stopped.text


async def test_another_thread_can_abort():
    async with tw.Agent(ScriptedProvider(STALLED)).turn("Hi") as turn:
        await asyncio.to_thread(turn.abort)
        assert (await turn.outcome()).failure.code == "ABORTED"


async def test_leaving_early_aborts_and_closes_the_connection(replay_server):
    server = replay_server(STALLED)
    async with tw.Agent(server.provider("anthropic:m")) as agent:
        async with agent.turn("Hi") as turn:
            async for event in turn:
                if event.type == "text.delta":
                    break
        await server.requests[0].closed
    assert (await turn.outcome()).failure.code == "ABORTED"


async def test_cancelling_the_task_leaves_nothing_running(hang):
    before = asyncio.all_tasks()
    task = asyncio.create_task(tw.Agent(ScriptedProvider(HANG), tools=[hang]).run("Hi"))
    await hang.started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (hang.unwound.is_set(), asyncio.all_tasks()) == (True, before)


async def test_giving_up_on_the_outcome_does_not_stop_the_turn():
    gate = Gate()
    async with tw.Agent(ScriptedProvider(Reply("It rains").hold(gate, "It"))).turn("Hi") as turn:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(turn.outcome(), 0.01)
        gate.open()
        assert (await turn.outcome()).text == "It rains"
