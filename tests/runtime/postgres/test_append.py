"""Writes that take one statement."""

import asyncio

import pytest

import turnwire as tw
from tests.postgres import query
from tests.runtime.support import agent, check_session, entries, talk
from turnwire.runtime.log import ADVANCE
from turnwire.runtime.postgres.writer import PostgresWriter
from turnwire.testing import Call, Reply


async def test_a_turn_with_a_tool_needs_no_ordinary_transaction(start, monkeypatch):
    runtime = await start(agent("One.", Reply(Call("f", {})), "Two.", tools=[tw.Tool(lambda: "", name="f")]))
    await talk(runtime, "earlier")
    monkeypatch.delattr(PostgresWriter, "_by_transaction")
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


@pytest.mark.parametrize("stale", [False, True], ids=["the row is as it was left", "another host has changed it"])
@pytest.mark.parametrize(
    ("sql", "question"),
    [
        ("UPDATE turnwire_sessions SET stash = ? WHERE id = 's'", "SELECT stash FROM turnwire_sessions WHERE id = 's'"),
        ("UPDATE turnwire_sessions SET stash = ? WHERE id = 'b'", "SELECT stash FROM turnwire_sessions WHERE id = 'b'"),
        ("DELETE FROM turnwire_sessions WHERE id <> ? AND id = 's'", "SELECT 'x' FROM turnwire_sessions"),
        ("INSERT INTO turnwire_leases VALUES (?, 1e12)", "SELECT name FROM turnwire_leases WHERE expires = 1e12"),
    ],
)
async def test_each_write_is_made_once_whatever_its_shape(start, location, sql, question, stale):
    runtime = await start()
    await talk(runtime, "b")
    await talk(runtime)
    if stale:
        await query(location, "UPDATE turnwire_sessions SET fence = 9")
    await runtime._database.write("s", lambda tx, _: tx.execute(sql, "x"), pure=True)
    assert await query(location, question) == [("x",)]


async def test_a_change_to_the_row_that_was_not_saved_is_not_stored(start):
    async def forgetful(tx, session):
        session.quarantine = "Unsaved."

    runtime = await start()
    await talk(runtime)
    await runtime._database.write("s", forgetful, pure=True)
    assert (await runtime.snapshot("s")).quarantine is None


async def test_a_write_that_the_append_does_not_know_is_stored_beside_one_that_it_does(start):
    async def both(tx, session):
        await tx.execute("UPDATE turnwire_sessions SET quarantine = ? WHERE id = ?", "Kept.", session.id)
        await tx.execute(ADVANCE, session.last_seq, 1e10, session.id)

    runtime = await start()
    await talk(runtime)
    await runtime._database.write("s", both, pure=True)
    snapshot = await runtime.snapshot("s")
    assert (snapshot.quarantine, snapshot.updated) == ("Kept.", 1e10)


async def test_a_work_that_needs_the_rows_of_its_read_gets_them(start):
    async def count(tx, session):
        [(turns,)] = await tx.fetch("SELECT count(*) FROM turnwire_turns")
        return turns

    runtime = await start()
    await talk(runtime)
    assert await runtime._database.write("s", count, pure=True) == 1
