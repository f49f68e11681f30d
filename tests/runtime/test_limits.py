"""What bounds a runtime's memory, and keeps one slow job from holding up another."""

import asyncio
import gc
import tracemalloc
import weakref
from contextlib import aclosing

import pytest

from tests.runtime.support import agent, entries, talk, until
from turnwire.runtime.live import histories, hooks, sweeper
from turnwire.testing import Call, Reply

MEGABYTE = 10**6


@pytest.fixture
def held():
    """The megabytes that have been allocated and not freed, with no help from the cycle collector."""
    gc.disable()
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0] / MEGABYTE
    tracemalloc.stop()
    gc.enable()


def look() -> str:
    return "Seen."


@pytest.mark.parametrize("ending", ["answer", "call", "failure", "abort", "kept"])
@pytest.mark.slow
async def test_ended_turns_hold_no_copy_of_their_history(start, monkeypatch, request, ending):
    monkeypatch.setattr(histories, "MAX_BYTES", 0)
    replies = {
        "call": [Reply(Call("look", {})), "Done."],
        "failure": [Reply("Half and more").cut("Half")],
        "abort": [Reply("Half and more").stall("Half")],
    }.get(ending, ["Done."])
    runtime = await start(assistant := agent("Read.", *replies * 6, tools=[look], retries=0))
    await talk(runtime, text="x" * 2 * MEGABYTE)
    held, kept = request.getfixturevalue("held"), []
    for _ in range(6):
        turn = await runtime.send("s", "Go on.")
        async for event in turn:
            if ending == "abort" and event.type == "text.delta":
                turn.abort()
        outcome = await turn.outcome()
        assert bool(outcome.failure) == (ending in ("failure", "abort"))
        kept += [outcome] * (ending == "kept")
        assistant.providers[0].requests.clear()
        del turn, outcome
    await runtime.drain()
    assert held() < 5


async def test_what_waits_in_a_cycle_is_collected_once_turns_have_used_enough_bytes(start, monkeypatch):
    class Request:
        pass

    monkeypatch.setattr(histories, "COLLECT_BYTES", MEGABYTE)
    runtime, request = await start(), Request()
    request.error, left = request, weakref.ref(request)
    gc.collect()  # It is now in the oldest generation, which Python seldom looks at.
    del request
    await talk(runtime, text="x" * MEGABYTE)
    await runtime.drain()
    assert left() is None


async def test_a_reader_that_stalls_holds_one_page_and_later_gets_the_rest(start, request):
    runtime = await start()
    for _ in range(8):
        await talk(runtime, text="x" * MEGABYTE)
    log = await entries(runtime)
    held = request.getfixturevalue("held")
    async with aclosing(runtime.batches("s")) as batches:
        seen = (await anext(batches)).entries()
        assert held() < 6
        assert seen + [entry async for batch in batches for entry in batch.entries()] == log
    assert [entry.seq for entry in log] == list(range(1, len(log) + 1))


@pytest.mark.parametrize("limits", [{"MAX_CALLS": 2, "MAX_TAKEN": 4}, {"MAX_TAKEN_BYTES": 15_000}])
@pytest.mark.slow
async def test_a_hook_that_hangs_has_few_calls_in_flight_and_holds_up_no_other(start, monkeypatch, limits):
    for name, limit in limits.items():
        monkeypatch.setattr(hooks, name, limit)
    begun, quick, free = [], set(), asyncio.Event()

    async def slow(turn):
        begun.append(turn.session)
        await free.wait()

    runtime = await start(after_turn=slow)
    runtime.after_turn(lambda turn: quick.add(turn.session), name="quick")
    for session in "abcdef":
        await talk(runtime, session, "x" * 10_000)
    await until(lambda: len(quick) == 6)
    assert len(begun) == 2
    free.set()
    await until(lambda: len(begun) == 6)
    assert sorted(begun) == list("abcdef")


async def test_an_expiry_that_never_ends_delays_neither_the_start_nor_another_job(start, monkeypatch):
    reached = asyncio.Event()

    async def endless(*_):
        reached.set()
        await asyncio.Event().wait()

    def fail_once(turn):
        calls.append(turn.session)
        assert len(calls) > 1

    first = await start()
    await talk(first, "old")
    await first.close()
    monkeypatch.setattr(sweeper.upkeep, "delete", endless)
    calls = []
    runtime = await start(expire_after=1e-6, after_turn=fail_once)
    await reached.wait()
    await talk(runtime)
    await until(lambda: calls == ["s", "s"])
