"""Lost connections, and a server that crashes."""

import asyncio
import gc

import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, entries, refused, talk
from turnwire.testing import Call, Gate, Reply

pytestmark = pytest.mark.slow


async def nothing(tx, turn):
    pass


@pytest.fixture(params=[{}, {"on_admit": nothing}], ids=["in one statement", "in a transaction"])
def callbacks(request):
    return request.param


async def test_an_admission_whose_commit_got_no_answer_runs_once(start, link, callbacks):
    runtime = await start(model := agent(), database=link.url, **callbacks)
    await talk(runtime)
    link.cut_commit = "after"
    assert (await talk(runtime)).text == "Hello."
    assert (link.cut_commit, len(model.model.requests)) == (None, 2)
    await check_session(runtime)


async def test_an_admission_whose_commit_never_arrived_can_be_sent_again(start, link, callbacks):
    runtime = await start(database=link.url, **callbacks)
    await talk(runtime, "earlier")
    link.cut_commit = "before"
    with refused("STORAGE_FAILED"):
        await runtime.send("s", "Hi", request_id="r")
    assert await entries(runtime) == []
    assert (await talk(runtime, request_id="r")).text == "Hello."


async def test_an_admission_that_was_reported_as_failed_cannot_land_later(start, link):
    runtime = await start(database=link.url)
    await talk(runtime, "earlier")
    await talk(runtime, "warm")
    link.cut_commit = "late"
    with refused("STORAGE_FAILED"):
        await runtime.send("s", "Hi")
    link.arrive.set()
    await link.cut
    assert await entries(runtime) == []


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_turn_loses_nothing_with_a_connection_in_mid_commit(start, link, when):
    ran = []

    async def pay() -> str:
        ran.append(link.cut_commit)
        link.cut_commit = when
        return "paid"

    runtime = await start(
        agent(Reply(Call("pay", {})).hold(gate := Gate(), 0), "Paid.", tools=[pay]), database=link.url
    )
    turn = await runtime.send("s", "Hi")
    link.cut_commit = when
    gate.open()
    assert ((await turn.outcome()).text, ran, link.cut_commit) == ("Paid.", [None], None)
    await check_session(runtime)


async def test_a_turn_and_its_followers_ride_out_a_crash_of_the_server(start, cluster):
    here, there = await start(agent(Reply("a b c").hold(gate := Gate(), "a")), lease=30), await start(lease=0.5)
    turn = await here.send("s", "Hi")
    followers = [asyncio.create_task(entries(host, turn=turn.id, follow=True)) for host in (here, there)]
    await gate.reached
    await asyncio.to_thread(cluster.crash)
    try:
        gate.open()
        for call in (here.send("other", "Hi"), here.snapshot("s")):
            with refused("STORAGE_FAILED", "cannot be reached"):
                await call
        assert not (await asyncio.wait(followers, timeout=0.5))[0]
    finally:
        await asyncio.to_thread(cluster.start)
    outcome = await turn.outcome()
    assert (outcome.text, outcome.failure) == ("a b c", None)
    assert await asyncio.gather(*followers) == [await check_session(here)] * 2


async def test_a_runtime_closes_while_the_server_is_down(location, cluster):
    async with tw.Runtime(location, agent(Reply("Hello").stall(0)), drain_timeout=0) as runtime:
        turn = await runtime.send("s", "Hi")
        await asyncio.to_thread(cluster.crash)
        try:
            await runtime.close()
        finally:
            await asyncio.to_thread(cluster.start)
    with refused("STORAGE_FAILED"):
        await turn.outcome()


async def test_a_read_that_fails_after_its_caller_has_gone_logs_nothing(start, caplog):
    begun, abandoned = asyncio.Event(), asyncio.Event()

    async def doomed(tx):
        begun.set()
        await abandoned.wait()
        await tx.fetch("SELECT 1 FROM missing")

    runtime = await start()
    reading = asyncio.create_task(runtime.read(doomed))
    await begun.wait()
    reading.cancel()
    await asyncio.wait([reading])
    abandoned.set()
    await runtime.close()
    del reading
    gc.collect()
    assert caplog.records == []
