"""A store among releases: migrating it from under an earlier one, and reading what a later one wrote."""

import asyncio
import json

import pytest

import turnwire as tw
from tests.host.support import TOKEN, serving
from tests.postgres import query
from tests.runtime.support import agent, check_session, events, exported, refused, talk, until
from turnwire.host import Host
from turnwire.runtime.sql import schema
from turnwire.testing import Call, Reply

ON_POSTGRES = pytest.mark.parametrize("new_location", ["postgres"], indirect=True)
OLD_OWNER = "turnwire-41-0123456789abcdef"
"""As the hosts of format 1 name themselves."""
LATER = {"type": "later.release", "detail": {"colour": "teal"}}


@pytest.fixture
async def old(start):
    """A runtime that has a store of the previous format, with one turn in it. It has today's tables, to run on."""
    first, second = schema.MIGRATIONS
    schema.MIGRATIONS[:] = [first + second]
    try:
        runtime = await start()
        schema.MIGRATIONS.append([])
        await talk(runtime)
        yield runtime
    finally:
        schema.MIGRATIONS[:] = first, second


async def test_format_1_is_read_before_its_migration_and_after_by_the_same_reader(start, passively, tamper, location):
    runtime = await start()
    await talk(runtime)
    before = await runtime.snapshot("s"), await runtime.line("s"), await runtime.sessions(), await exported(runtime)
    await runtime.close()
    statements = ["DROP TABLE turnwire_queue", "DROP TABLE turnwire_conversations"]
    statements += [f"DROP INDEX turnwire_sessions_{name}" for name in ("owned", "recent", "queued")]
    statements += [f"ALTER TABLE {t} DROP COLUMN {name}" for t, names in schema.ADDED_COLUMNS.items() for name in names]
    statements += ["UPDATE turnwire_format SET version = 1" if "://" in str(location) else "PRAGMA user_version = 1"]
    await tamper(statements[0], then=statements[1:])

    reader = await passively()
    assert (
        await reader.snapshot("s"),
        await reader.line("s"),
        await reader.sessions(),
        await exported(reader),
    ) == before
    runtime = await start()
    assert (await runtime.snapshot("s"), await runtime.line("s")) == before[:2]
    await talk(runtime, text="Other", replace=before[1][0].id, message_id="m")
    assert [turn.message_id for turn in await reader.line("s")] == ["m"]


async def test_no_migration_starts_while_an_earlier_release_has_the_store(old, start, passively):
    with refused("EXECUTOR_ACTIVE", "from format 1 to 2 while .* earlier Turnwire.* Stop"):
        await start()
    assert (await talk(old)).text == "Hello."
    log = await check_session(await passively())
    await old.close()
    assert await check_session(await start()) == log


async def test_a_runtime_can_wait_to_migrate_and_says_why(old, location, stack, caplog):
    runtime = tw.Runtime(location, agent(), wait=True)
    opening = asyncio.create_task(stack.enter_async_context(runtime))
    await until(lambda: "earlier Turnwire" in caplog.text)
    assert runtime.state == "starting"
    await old.close()
    await opening
    assert (await talk(runtime)).text == "Hello."


@ON_POSTGRES
async def test_an_earlier_host_whose_lease_had_lapsed_can_neither_take_another_nor_write(old, start, location):
    import asyncpg

    await old.close()
    await query(location, "INSERT INTO turnwire_leases VALUES ($1, 0)", OLD_OWNER)
    runtime = await start()
    assert await query(location, "SELECT 1 FROM turnwire_leases WHERE name = $1", OLD_OWNER) == []
    named = f"set_config('application_name', '{OLD_OWNER}', true) <> ''"
    for url, sql in [
        (location, f"INSERT INTO turnwire_leases VALUES ('{OLD_OWNER}', 1e12)"),
        (location, f"UPDATE turnwire_sessions SET fence = 9 WHERE {named}"),
        *(
            (f"{location}&application_name={OLD_OWNER}", f"DELETE FROM turnwire_{table}")
            for table in ("sessions", "turns", "batches", "calls", "workers")
        ),
    ]:
        with pytest.raises(asyncpg.RaiseError, match="upgrade this Turnwire"):
            await query(url, sql)
    await talk(runtime)
    await check_session(runtime)


@pytest.fixture
async def later(start):
    """A runtime in whose log a later release has put an event of its own, in place of the first attempt's start."""

    async def replace_an_event(tx):
        [(lines,)] = await tx.fetch("SELECT lines FROM turnwire_batches WHERE first_seq = 2")
        lines = json.dumps(LATER, separators=(",", ":")).encode() + lines[lines.index(b"\n") :]
        await tx.execute("UPDATE turnwire_batches SET lines = ? WHERE first_seq = 2", lines)

    runtime = await start()
    await talk(runtime)
    await runtime.write("s", replace_an_event)
    return runtime


async def test_an_event_of_a_later_release_reads_as_native_and_moves_unchanged(later, passively):
    reader = await passively()
    assert await events(reader, kind=tw.Native) == [tw.Native(LATER)]
    assert (await reader.outcome("s", (await reader.turn("s")).id)).text == "Hello."
    lines = await exported(reader)
    assert LATER in [json.loads(line).get("event") for line in lines]
    await later.import_session(lines, session="copy")
    assert (await exported(later, "copy"))[1:] == lines[1:]
    assert (await talk(later, "copy")).text == "Hello."


@pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)
@pytest.mark.parametrize("details", [False, True])
async def test_a_hosts_client_reads_an_event_of_a_later_release_as_native(later, details):
    async with serving(Host(later, token=TOKEN, allow=["details"] * details)) as site:
        await site.becomes("ready")
        seen = [entry.event async for entry in site.client.events(session="s", follow=False)]
    assert seen[1] == tw.Native(LATER if details else None)


async def test_the_start_of_a_turn_holds_its_answers(start, passively):
    pay = tw.Tool(lambda: "Paid.", name="pay", approval=True)
    runtime = await start(agent(Reply(Call("pay", {})), "Done.", tools=[pay]))
    [waiting] = (await talk(runtime)).waiting
    await (await runtime.answer("s", {waiting.block: True})).outcome()
    await runtime.import_session(await exported(runtime), session="copy")
    for session in ("s", "copy"):
        starts = await events(await passively(), session, tw.TurnStart)
        assert [each.answers for each in starts] == [None, {waiting.block: True}]
