import asyncio
from contextlib import aclosing

import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, exported, refused, talk, until
from turnwire.runtime.sql import upkeep
from turnwire.testing import Call, Gate, Reply


def of_a_session(table):
    return "WHERE session <> ''" if table == "workers" else ""


async def rows_left(runtime):
    tables = ("sessions", "turns", "batches", "calls", "workers")
    return [
        table
        for table in tables
        if await runtime.read(lambda tx, table=table: tx.fetch(f"SELECT 1 FROM turnwire_{table} {of_a_session(table)}"))
    ]


async def gone(runtime):
    return not await runtime.sessions()


async def test_deletion_leaves_no_row_succeeds_twice_and_frees_the_name(start, monkeypatch):
    monkeypatch.setattr(upkeep, "SWEEP_ENTRIES", 3)
    runtime = await start(agent(Reply(Call("f", {})), always="Hello.", tools=[tw.Tool(lambda: "", name="f")]))
    await talk(runtime, request_id="r")
    await asyncio.gather(runtime.delete("s"), runtime.delete("s"))
    await runtime.delete("s")
    assert await rows_left(runtime) == []
    assert len((await talk(runtime, request_id="r")).history) == 2
    await check_session(runtime)


async def test_a_live_turn_blocks_everything_else(start):
    runtime = await start(agent(Reply("Hello.").hold(gate := Gate(), 0)))
    await runtime.send("s", "Hi")
    for call in (runtime.delete("s"), exported(runtime), runtime.write("s", lambda tx: tx.fetch("SELECT 1"))):
        with refused("SESSION_BUSY"):
            await call
    gate.open()


async def test_a_running_export_blocks_deletion_until_it_is_closed(start):
    runtime = await start()
    await talk(runtime)
    async with aclosing(runtime.export_session("s")) as lines:
        await anext(lines)
        with refused("SESSION_BUSY", "export"):
            await runtime.delete("s")
    await runtime.delete("s")


async def test_an_unsettled_outcome_blocks_all_but_an_explicit_deletion(start, faults):
    runtime = await start(database=faults.database, expire_after=0.01)
    faults.fail("settle")
    with refused("FINALIZATION_PENDING"):
        await talk(runtime)
    for call in (runtime.send("s", "Hi"), exported(runtime), runtime.write("s", lambda tx: tx.fetch("SELECT 1"))):
        with refused("FINALIZATION_PENDING"):
            await call
    await runtime.import_session(await export_of(start), session="expires")
    await until(lambda: only(runtime, "s"))
    await runtime.delete("s")
    assert await rows_left(runtime) == []


async def export_of(start):
    source = await start(database=":memory:")
    await talk(source)
    return await exported(source)


async def only(runtime, session):
    return [summary.id for summary in await runtime.sessions()] == [session]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_deletion_whose_cleanup_fails_stays_begun_and_is_finished_later(start, restart):
    broken = [True]

    async def forget(tx, session):
        if broken:
            raise OSError

    runtime = await start(on_delete=forget)
    await talk(runtime)
    with pytest.raises(OSError):  # noqa: PT011
        await runtime.delete("s")
    with refused("SESSION_DELETED"):
        await runtime.send("s", "Hi")
    with refused("SESSION_NOT_FOUND"):
        await runtime.snapshot("s")
    if restart:
        await runtime.close()
        runtime = await start()
    broken.clear()
    await until(lambda: gone(runtime))
    assert await rows_left(runtime) == []


async def test_a_late_settle_does_not_touch_a_new_session_of_the_same_name(start, faults):
    runtime = await start(database=faults.database)
    faults.fail("settle")
    late = await runtime.send("s", "Old")
    with refused("FINALIZATION_PENDING"):
        await late.outcome()
    await runtime.delete("s")
    faults.heal()
    await talk(runtime, text="New")
    await runtime.drain()
    assert late.id not in {entry.turn for entry in await check_session(runtime)}


async def test_a_follower_is_told_of_a_deletion_and_never_given_the_next_session_of_that_name(start):
    runtime = await start()
    await talk(runtime)
    async with aclosing(runtime.events("s", follow=True)) as following:
        while (await anext(following)).event.type != "turn.end":
            pass
        await runtime.delete("s")
        await talk(runtime)
        await talk(runtime)
        with refused("SESSION_DELETED"):
            await anext(following)


async def test_expiry_takes_only_what_has_been_idle_and_is_owed_no_hook(start, tamper, caplog, monkeypatch):
    def picky(turn):
        assert turn.session != "owed"

    runtime = await start(after_turn=picky)
    for session in ("fresh", "old", "owed", "stale"):
        await talk(runtime, session)
    await runtime.close()
    await tamper("UPDATE turnwire_sessions SET updated = updated - 3600 WHERE id <> 'fresh'")
    monkeypatch.setattr(upkeep, "EXPIRY_PAGE", 1)
    runtime = await start(expire_after=600)

    async def expired():
        return (await runtime.sessions())[-1].id != "stale"

    await until(expired)
    assert "hook named 'picky', and this runtime has none" in caplog.text
    assert [summary.id for summary in await runtime.sessions()] == ["fresh", "owed"]
