"""Writes that take one statement."""

import asyncio

import turnwire as tw
from tests.postgres import query
from tests.runtime.support import agent, check_session, entries, talk
from turnwire.runtime.postgres.writer import Writer
from turnwire.testing import Call, Reply


async def test_a_turn_with_a_tool_needs_no_ordinary_transaction(start, monkeypatch):
    runtime = await start(agent("One.", Reply(Call("f", {})), "Two.", tools=[tw.Tool(lambda: "", name="f")]))
    await talk(runtime, "earlier")
    monkeypatch.delattr(Writer, "_by_transaction")
    assert (await talk(runtime, request_id="r")).text == "Two."
    await check_session(runtime)


async def test_sessions_share_commits_and_one_that_fails_costs_the_others_nothing(start, location):
    runtime = await start()
    await talk(runtime, "earlier")
    await asyncio.gather(*(talk(runtime, f"many{number}") for number in range(100)))
    [(commits,)] = await query(location, "SELECT count(DISTINCT xmin::text) FROM turnwire_batches WHERE first_seq = 1")
    assert commits < 50
    await query(location, "ALTER TABLE turnwire_batches ADD CHECK (session <> 'bad')")
    sends = [talk(runtime, session) for session in ("first", "bad", "last")]
    first, bad, last = await asyncio.gather(*sends, return_exceptions=True)
    assert (first.text, bad.code, last.text) == ("Hello.", "STORAGE_FAILED", "Hello.")


async def test_times_are_the_databases_however_wrong_the_hosts_idea_of_them(start):
    runtime = await start()
    await talk(runtime)
    runtime._database._writer._clock_offset += 3600
    await talk(runtime)
    log = await entries(runtime)
    assert abs(log[-1].time - log[0].time) < 60
