"""Several hosts on one store."""

import asyncio
import signal
from contextlib import aclosing

import msgspec
import pytest

import turnwire as tw
from tests.postgres import query
from tests.runtime.support import agent, check_session, entries, exported, reaches, recovered, refused, talk, until
from turnwire.runtime.live import processes
from turnwire.runtime.postgres import database, wakeups
from turnwire.runtime.postgres.url import MAX_CONNECTIONS
from turnwire.testing import Call, Gate, Reply

pytestmark = pytest.mark.slow

NO_POLLING = 3600
"""With so long a lease, only a notification wakes a reader within a test's patience."""


async def test_of_senders_on_many_hosts_one_is_admitted_even_to_a_new_session(start):
    hosts = [await start(agent(always=Reply("Hello").stall(0)), drain_timeout=0) for _ in range(3)]
    for session in "abcdefgh":
        results = await asyncio.gather(*(host.send(session, "Hi") for host in hosts), return_exceptions=True)
        [turn] = [result for result in results if not isinstance(result, Exception)]
        assert [(error.code, error.turn_id) for error in results if error is not turn] == [
            ("SESSION_BUSY", turn.id)
        ] * 2


async def test_every_host_and_a_passive_reader_report_a_live_turn_for_longer_than_its_lease(start, passively, location):
    owner, other = await start(agent(Reply("Hello.").hold(gate := Gate(), 0)), lease=2), await start()
    turn = await owner.send("s", "Hi")
    [(first_expiry,)] = await query(location, "SELECT min(expires) FROM turnwire_leases")

    async def clock_has_passed():
        return (await query(location, "SELECT date_part('epoch', now()) > $1", first_expiry))[0][0]

    await until(clock_has_passed)
    for reader in (owner, other, await passively()):
        snapshot = await reader.snapshot("s")
        assert (snapshot.state, snapshot.live_turn) == ("running", turn.id)
    assert len(await query(location, "SELECT 1 FROM turnwire_leases")) == 2
    gate.open()
    assert (await turn.outcome()).text == "Hello."


async def test_a_host_never_uses_a_history_that_another_has_added_to_or_deleted(start):
    here, there = await start(), await start()
    for host, text in (here, "a"), (there, "b"), (here, "c"):
        outcome = await talk(host, text=text)
    assert [message["content"][0]["text"] for message in outcome.history[::2]] == ["a", "b", "c"]
    await there.delete("s")
    assert len((await talk(here)).history) == 2


async def test_events_abort_answers_and_deletion_work_through_any_host(start, monkeypatch):
    monkeypatch.setattr(database, "SWEEP_SECONDS", NO_POLLING)
    tools = [tw.Tool(lambda: "paid", name="pay", approval=True)]
    here = await start(agent(Reply("Half done").stall("Half"), Reply(Call("pay", {})), tools=tools), lease=NO_POLLING)
    there = await start(agent("Paid.", tools=tools), lease=NO_POLLING)
    async with aclosing(there.events("s", follow=True)) as following, asyncio.timeout(30):
        turn = await here.send("s", "Hi")
        while (await anext(following)).event.type != "text.delta":
            pass
        with refused("SESSION_BUSY"):
            await there.delete("s")
        assert await there.abort("s", expected_turn_id=turn.id) == turn.id
        assert (await turn.outcome()).failure.code == "ABORTED"
        [waiting] = (await talk(here)).waiting
        assert (await (await there.answer("s", {waiting.block: True})).outcome()).text == "Paid."
        last_seq = (await check_session(here))[-1].seq
        while (await anext(following)).seq < last_seq:
            pass
        await here.delete("s")
        with refused("SESSION_DELETED"):
            await anext(following)


async def test_with_every_notification_lost_readers_and_aborts_still_get_through(start, monkeypatch):
    monkeypatch.setattr(wakeups.Wakeups, "_queue", lambda *_: None)
    here, there = await start(agent(Reply("Half done").stall("Half"))), await start(lease=1)
    turn, seen = await here.send("s", "Hi"), []
    async for entry in there.events("s", turn=turn.id, follow=True):
        seen.append(entry)
        if entry.event.type == "text.delta":
            await there.abort("s")
    assert (seen, seen[-1].event.failure.code) == (await entries(here), "ABORTED")


async def test_a_reader_whose_listener_was_cut_catches_up_when_it_is_back(start, location):
    there = await start(lease=NO_POLLING)
    listeners = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'SELECT pg_notify%'"
    await until(lambda: query(location, listeners))
    here = await start(agent(Reply("Hello.").hold(gate := Gate(), 0)))
    turn = await here.send("s", "Hi")
    async with aclosing(there.events("s", turn=turn.id, follow=True)) as following, asyncio.timeout(30):
        first = await anext(following)
        gate.open()
        assert [first] + [entry async for entry in following] == await entries(here)


async def test_living_hosts_recover_a_dead_hosts_turn_exactly_once(start, victim):
    async def note(tx, turn):
        await tx.execute("INSERT INTO endings VALUES (?)", turn.id)

    hosts = [await start(on_settle=note) for _ in range(3)]
    await hosts[0].write("s", lambda tx: tx.execute("CREATE TABLE endings (turn TEXT)"))
    dying = await victim("mid_tool")
    await dying.until("ready")
    await dying.kill()
    snapshot = await recovered(hosts[0])
    await asyncio.gather(*(host.drain() for host in hosts))
    assert (snapshot.state, snapshot.failure.code) == ("error", "EXECUTION_INTERRUPTED")
    assert await hosts[0].read(lambda tx: tx.fetch("SELECT turn FROM endings")) == [(snapshot.last_turn,)]
    await check_session(hosts[0])


@pytest.mark.parametrize("locked", [False, True], ids=["between commits", "holding the session's lock"])
async def test_a_paused_host_loses_its_turn_writes_nothing_more_and_serves_again(start, victim, locked):
    other = await start()
    paused = await victim("paused", lease=1.5, locked=locked)
    await paused.until("ready")
    assert (await recovered(other)).failure.code == "EXECUTION_INTERRUPTED"
    await talk(other)
    log = await check_session(other)
    paused.process.send_signal(signal.SIGCONT)
    assert await paused.rest() == [{"tool": "cancelled"}, {"refused": "OWNERSHIP_LOST"}, {"next": "Hello."}]
    assert await entries(other) == log


async def test_a_lock_that_no_timeout_would_free_goes_with_its_holders_lease(start, victim, location):
    other = await start(lease=2)
    paused = await victim("paused", lease=NO_POLLING, locked=True)
    await paused.until("ready")
    await query(location, "UPDATE turnwire_leases SET expires = 0 WHERE name LIKE $1", f"%-{paused.process.pid}-%")
    assert (await recovered(other)).failure.code == "EXECUTION_INTERRUPTED"


async def test_a_host_that_is_cut_off_stops_its_provider_without_being_told(start, link):
    model = agent(Reply("Half done").stall("Half"), always="Hello.")
    cut_off, other = await start(model, database=link.url, lease=1.5), await start()
    turn = await cut_off.send("s", "Hi")
    await until(lambda: model.model.active)
    link.flowing.clear()
    await until(lambda: not model.model.active)
    await recovered(other)
    log = await check_session(other)
    link.flowing.set()
    await until(lambda: turn.id not in cut_off._work.runs)
    with refused("OWNERSHIP_LOST"):
        await turn.outcome()
    assert await entries(other) == log
    assert (await talk(cut_off)).text == "Hello."


async def test_a_cli_on_another_machine_quarantines_its_session(start, victim, tamper):
    dying = await victim("with_process", pid=2**22 + 1)
    await dying.until("ready")
    await dying.kill()
    elsewhere = processes.GroupLeader(2**22 + 1, "elsewhere", "another boot", 1.0)
    await tamper("UPDATE turnwire_workers SET detail = ? WHERE kind = 'process'", msgspec.json.encode(elsewhere))
    runtime = await start()
    assert "on elsewhere" in (await reaches(runtime, "quarantined")).quarantine
    await runtime.release("s", "That machine is off.")
    assert (await talk(runtime)).text == "Hello."


async def test_a_locked_session_holds_up_no_other_however_many_wait_for_it(start):
    here, there = await start(), await start()
    locked, done = asyncio.Event(), asyncio.Event()

    async def hold(tx):
        locked.set()
        await done.wait()

    holding = asyncio.create_task(there.write("busy", hold))
    await locked.wait()
    waiters = asyncio.gather(*(here.delete("busy") for _ in range(2 * MAX_CONNECTIONS)))
    assert ((await talk(here)).text, waiters.done()) == ("Hello.", False)
    done.set()
    await asyncio.gather(holding, waiters)


async def test_a_session_moves_from_sqlite_to_postgres_and_back(start, tmp_path):
    first, shared, last = await start(database=":memory:"), await start(), await start(database=tmp_path / "last.db")
    await talk(first, text="nul \0 and \ufeff😀")
    await shared.import_session(await exported(first))
    assert await exported(shared) == await exported(first)
    await talk(shared)
    await last.import_session(await exported(shared))
    assert await check_session(last) == await entries(shared)


async def test_a_host_reads_only_the_turns_that_others_took_and_has_the_true_history(start, monkeypatch):
    bots = [agent(always="Hello.") for _ in range(2)]
    one, two = [await start(bot) for bot in bots]

    async def check(text):
        await talk(one, text=text)
        assert bots[0].model.requests[-1].history == (await one.snapshot("s")).messages[:-1]

    await check("a")
    with monkeypatch.context() as patch:
        await talk(two, text="b")
        patch.delattr("turnwire.runtime.log.before")
        patch.delattr("turnwire.runtime.sql.rules.verify")
        await check("c")
    await talk(two, text="edited", replace=(await two.turn("s")).id)
    await check("d")
    await talk(two, text="e", history=[{"role": "user", "content": "Anew"}])
    await check("secret")
    redacted = [line.replace(b"secret", b"------") for line in await exported(two)]
    await two.delete("s")
    await two.import_session(redacted)
    await talk(two, text="f")
    await check("g")
