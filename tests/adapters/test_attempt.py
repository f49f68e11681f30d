import asyncio

import pytest

import turnwire as tw
from turnwire.testing import Call, Gate, HttpError, Reply, ScriptedProvider, check_events

WORDS = Reply("It rains a lot")


async def failure_of(model):
    events = [event async for event in model.stream("Hi")]
    check_events(events)
    return events[-1].failure


async def test_a_silent_stream_times_out():
    model = ScriptedProvider(WORDS.stall("rains"), idle_timeout=0.05)
    failure = await failure_of(model)
    assert (failure.code, failure.retryable, model.active) == ("PROVIDER_TIMEOUT", True, 0)
    assert failure.message == "The provider sent nothing for 0.05 seconds."
    assert asyncio.current_task().cancelling() == 0


async def test_keep_alives_do_not_hold_a_dead_stream_open():
    model = ScriptedProvider(WORDS.stall("rains", keep_alive=0.01), idle_timeout=30, progress_timeout=0.1)
    assert "no output for 0.1 seconds" in (await failure_of(model)).message


async def test_keep_alives_keep_a_quiet_stream_alive():
    gate = Gate()
    asyncio.get_running_loop().call_later(0.5, gate.open)
    assert await failure_of(ScriptedProvider(WORDS.hold(gate, "rains", keep_alive=0.01), idle_timeout=0.2)) is None


async def test_a_slow_reader_is_not_blamed_on_the_provider():
    async for event in ScriptedProvider(WORDS, idle_timeout=0.1, progress_timeout=0.1).stream("Hi"):
        if event.type == "text.start":
            await asyncio.sleep(0.25)
    assert event.failure is None


async def test_a_blocked_event_loop_is_not_blamed_on_the_provider():
    def slow_import(request):
        with pytest.raises(TimeoutError):
            Gate().opened.wait(0.3)
        return WORDS.pause(0.01, 0)

    assert await failure_of(ScriptedProvider(slow_import, idle_timeout=0.1)) is None


async def test_a_cli_that_waits_for_our_tool_is_not_idle(fake_cli):
    async def slow():
        await asyncio.sleep(2.5)

    fake_cli("claude", Reply(Call("slow", {}), "Done."))
    assert (await tw.Agent(tw.provider("claude-cli:", idle_timeout=2), tools=[slow]).run("Hi")).text == "Done."


async def test_a_timeout_is_noticed_in_a_task_that_was_cancelled_before():
    async def clean_up():
        asyncio.current_task().cancel()
        with pytest.raises(asyncio.CancelledError):
            await asyncio.sleep(0)
        return await failure_of(ScriptedProvider(WORDS.stall("rains"), idle_timeout=0.01))

    assert (await asyncio.create_task(clean_up())).code == "PROVIDER_TIMEOUT"


async def test_the_callers_own_timeout_is_not_swallowed():
    model = ScriptedProvider(WORDS.stall("rains"), idle_timeout=None, progress_timeout=None)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(failure_of(model), 0.02)
    assert model.active == 0


@pytest.mark.parametrize("script", [WORDS.stall("message_stop"), WORDS.drop("message_stop")])
async def test_nothing_is_lost_when_a_connection_idles_or_breaks_after_the_ending(monkeypatch, script):
    monkeypatch.setattr("turnwire.adapters.provider.LINGER", 0.01)
    assert await failure_of(ScriptedProvider(script)) is None


async def test_a_key_never_appears_in_a_failure(replay_server):
    server = replay_server(HttpError(401, "Bad key hunter2-hunter2"), WORDS.error("rains", message="hunter2-hunter2"))
    async with server.provider("anthropic:m", api_key="hunter2-hunter2") as model:
        for code in ("PROVIDER_AUTH", "PROVIDER_OVERLOADED"):
            failure = await failure_of(model)
            assert failure.code == code
            assert "hunter2" not in repr(failure)
