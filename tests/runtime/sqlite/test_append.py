import asyncio

import pytest

from tests.runtime.support import Faults, agent, check_session, entries, events, refused, until
from turnwire.runtime.log import Append
from turnwire.runtime.sqlite.database import MAX_APPENDS
from turnwire.testing import Gate, Reply

LINE = b'{"type":"notice","message":"Hi"}\n'


async def held_turns(start, count, **options):
    """Turns that have stored their first word, and wait for the gate."""
    reply = Reply("Xa Xb Xc").hold(gate := Gate(), "Xa").hold(last := Gate(), "Xb")
    runtime = await start(agent(always=reply), **options)
    turns = await asyncio.gather(*(runtime.send(f"s{n}", "Hi") for n in range(count)))
    for turn in turns:
        await has_said(runtime, turn, "Xa")
    return runtime, turns, gate, last


async def has_said(runtime, turn, word):
    async def said():
        return any(word in getattr(event, "delta", "") for event in await events(runtime, turn.session))

    await until(said)


async def test_any_number_of_turns_store_their_deltas_with_no_transaction_of_their_own(start, location):
    faults = Faults(location)
    runtime, turns, gate, last = await held_turns(start, MAX_APPENDS + 3, database=faults.database)
    faults.names.clear()
    gate.open()
    for turn in turns:
        await has_said(runtime, turn, "Xb")
    assert set(faults.names) == {"commit"}
    assert len(faults.names) < len(turns) / 2
    last.open()
    for turn in turns:
        assert (await turn.outcome()).text == "Xa Xb Xc"
        await check_session(runtime, turn.session)


@pytest.mark.parametrize("change", ["fence = fence + 1", "head = 'other'", "deleting = TRUE", "last_seq = 1"])
async def test_one_turn_without_its_claim_stops_the_whole_statement(start, change):
    runtime, turns, gate, last = await held_turns(start, 3)
    logs = [await entries(runtime, turn.session) for turn in turns]
    appends = [
        Append(turn._run.claim, log[-1].seq, log[-1].seq + 1, LINE, ()) for turn, log in zip(turns, logs, strict=True)
    ]
    await runtime.write("other", lambda tx: tx.execute(f"UPDATE turnwire_sessions SET {change} WHERE id = 's1'"))
    rows = "SELECT count(*) FROM turnwire_batches"
    before = await runtime.read(lambda tx: tx.fetch(rows))
    with refused("OWNERSHIP_LOST", "lost its claim"):
        await runtime._database.append_all(appends)
    assert await runtime.read(lambda tx: tx.fetch(rows)) == before

    gate.open()
    for turn in turns[::2]:
        await has_said(runtime, turn, "Xb")
    last.open()
    for turn in turns[::2]:
        assert (await turn.outcome()).text == "Xa Xb Xc"
        await check_session(runtime, turn.session)


@pytest.mark.parametrize("fault", ["rolled back", "committed", "lost"])
async def test_after_a_shared_commit_fails_each_event_is_stored_and_shown_once(start, location, fault, caplog):
    faults = Faults(location)
    runtime, turns, gate, last = await held_turns(start, 3, database=faults.database)
    followers = [asyncio.create_task(entries(runtime, turn.session, turn=turn.id, follow=True)) for turn in turns]
    faults.fail("commit", fault, times=1)
    gate.open()
    for turn in turns:
        await has_said(runtime, turn, "Xb")
    last.open()
    for turn, follower in zip(turns, followers, strict=True):
        assert await follower == await check_session(runtime, turn.session)
    assert "The disk failed." in caplog.text
