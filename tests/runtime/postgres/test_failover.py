"""Failovers: what a standby lacks is noticed, and a host finds its way back to a server that takes writes."""

import asyncio
from contextlib import aclosing

import httpx
import pytest

import turnwire as tw
from tests.postgres import Cluster, url_at
from tests.runtime.support import agent, check_session, entries, events, recovered, refused, talk, until
from turnwire.blocks.messages import parts_of
from turnwire.host import Host
from turnwire.testing import Call, Gate, Reply

pytestmark = pytest.mark.slow

LEASE = 3600
"""So that no turn is recovered merely because its lease ran out."""


class Pair:
    def __init__(self, stack):
        self.primary = stack.enter_context(Cluster(fsync="off"))
        self.standby = stack.enter_context(Cluster(primary=self.primary))
        self.url = url_at(self.primary.port, self.standby.port)

    async def lag(self):
        await asyncio.to_thread(self.standby.fall_behind)

    async def fail_over(self):
        await asyncio.to_thread(self.primary.crash)
        await asyncio.to_thread(self.standby.promote)


@pytest.fixture
def pair(stack):
    return Pair(stack)


async def shown(runtime, session, word):
    async def logged():
        return any(word in getattr(event, "delta", "") for event in await events(runtime, session))

    await until(logged)


async def test_each_turn_that_lost_a_commit_is_interrupted_and_no_other(start, pair):
    """One failover serves for all of them, since a pair of servers is slow to make."""
    before, after, paying = Gate(), Gate(), asyncio.Event()

    async def pay() -> str:
        paying.set()
        return await asyncio.Future()

    replies = {
        "gap": Reply("one two three").hold(before, "one").hold(after, "two"),
        "ended": Reply("one two").hold(before, "one"),
        "whole": Reply("one two").hold(after, "one"),
        "unadmitted": Reply("one two").hold(after, "one"),
        "paying": Reply(Call("pay", {}), "one two").hold(before, "one"),
        "Hi": "Hello.",
    }
    model = agent(always=lambda request: replies[parts_of(request.history[-1])[-1]["text"]], tools=[pay])
    runtime = await start(model, database=pair.url, lease=LEASE, drain_timeout=0)
    await talk(runtime, "unadmitted")
    turns = {name: await runtime.send(name, name) for name in ("gap", "ended", "whole", "paying")}
    for name in turns:
        await shown(runtime, name, "one")
    await pair.lag()
    before.open()
    lost = [await runtime.send(session, "unadmitted") for session in ("unadmitted", "new")]
    assert (await turns["ended"].outcome()).text == "one two"
    await shown(runtime, "gap", "two")
    await paying.wait()
    async with aclosing(runtime.events("ended", follow=True)) as following:
        while (await anext(following)).event.type != "turn.end":
            pass
        await pair.fail_over()
        after.open()
        for name in "gap", "ended", "paying":
            failure = (await recovered(runtime, name)).failure
            assert (failure.code, "failed over" in failure.message) == ("EXECUTION_INTERRUPTED", True)
            await check_session(runtime, name)
        history = (await talk(runtime, "ended")).history
        assert history == (await runtime.snapshot("ended")).messages
        with refused("STALE_TURN", "failover"):
            await anext(following)
    assert (await turns["whole"].outcome()).text == "one two"
    [result] = await events(runtime, "paying", tw.ToolResult)
    assert "outcome unknown" in result.text
    for turn in turns["gap"], *lost:
        try:
            assert (await turn.outcome()).failure.code == "EXECUTION_INTERRUPTED"
        except tw.Refused as refusal:
            assert "failover" in refusal.message  # noqa: PT017
    assert len((await talk(runtime, "unadmitted")).history) == 4


async def test_a_host_says_that_its_primary_is_read_only_and_moves_to_the_next(start, pair, stack):
    runtime = tw.Runtime(pair.url, agent(), lease=LEASE)
    host = await stack.enter_async_context(Host(runtime, token="t" * 32))
    http = httpx.AsyncClient(transport=httpx.ASGITransport(host), headers={"authorization": f"Bearer {'t' * 32}"})
    await stack.enter_async_context(http)

    async def reports(state):
        return (await http.get("http://host/status")).json() == {"state": state}

    await until(lambda: reports("ready"))
    await talk(runtime)
    await pair.lag()
    pair.primary.configure("default_transaction_read_only", "on")
    await until(lambda: reports("store_away"))
    with refused("STORAGE_FAILED", "read-only"):
        await talk(runtime)
    await asyncio.to_thread(pair.standby.promote)
    await until(lambda: reports("ready"))
    assert len((await talk(runtime)).history) == 4


async def test_a_read_goes_on_when_its_connection_is_dropped(start):
    runtime, tries = await start(), []

    async def read(tx):
        tries.append(tx)
        return await tx.fetch("SELECT pg_terminate_backend(pg_backend_pid())" if len(tries) == 1 else "SELECT 1")

    assert await runtime.read(read) == [(1,)]


async def test_a_turn_waits_out_an_outage_to_read_its_history(start, cluster):
    await talk(await start())
    runtime = await start(lease=LEASE)
    turn = await runtime.send("s", "Hi")
    cluster.crash()  # This blocks the event loop, so the turn has not read anything yet.
    try:
        for _ in range(2):
            with refused("STORAGE_FAILED"):
                await entries(runtime)
    finally:
        await asyncio.to_thread(cluster.start)
    outcome = await turn.outcome()
    assert (outcome.failure, len(outcome.history)) == (None, 4)
