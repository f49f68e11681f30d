import asyncio

import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, entries, events, reaches, refused, talk, until
from turnwire.loop.engine import Engine
from turnwire.runtime.sql import running
from turnwire.testing import Call, Gate, HttpError, Reply


class Bills:
    """A settling callback that writes a row, and then fails while it is broken."""

    broken = False

    async def __call__(self, tx, turn):
        await tx.execute("CREATE TABLE IF NOT EXISTS bills (turn TEXT)")
        await tx.execute("INSERT INTO bills VALUES (?)", turn.id)
        if self.broken:
            raise OSError("secret")

    async def rows(self, runtime):
        return [turn for (turn,) in await runtime.read(lambda tx: tx.fetch("SELECT turn FROM bills"))]


async def test_a_failed_settle_rolls_back_whole_is_never_a_success_and_heals(start):
    hooked, bills = [], Bills()
    runtime = await start(model := agent(), on_settle=bills, after_turn=hooked.append)
    first = await runtime.send("s", "Hi")
    await first.outcome()
    bills.broken = True
    turn = await runtime.send("s", "Again")
    for waiting in (turn.outcome(), entries(runtime, turn=turn.id, follow=True), runtime.send("s", "More")):
        with refused("FINALIZATION_PENDING") as caught:
            await waiting
        assert (caught.value.turn_id, "secret" in str(caught.value)) == (turn.id, False)
    snapshot, record = await runtime.snapshot("s"), await runtime.turn("s")
    assert (snapshot.state, snapshot.live_turn, snapshot.usage.total_tokens) == ("finalizing", None, 15)
    assert (record.state, record.end, await runtime.outcome("s", turn.id)) == ("finalizing", None, None)
    assert (len(await events(runtime, kind=tw.TurnEnd)), await bills.rows(runtime)) == (1, [first.id])

    assert await runtime.abort("s") is None
    turn.abort()
    bills.broken = False
    await until(lambda: len(hooked) == 2)
    assert ((await turn.outcome()).failure, await bills.rows(runtime)) == (None, [first.id, turn.id])
    await talk(runtime)
    assert len(model.model.requests[-1].history) == 5
    await check_session(runtime)


@pytest.mark.parametrize("name", ["commit", "settle"])
@pytest.mark.parametrize("fault", ["committed", "lost"])
@pytest.mark.parametrize("callback", [False, True])
async def test_a_commit_that_may_have_happened_is_retried_and_counts_once(start, faults, name, fault, callback):
    hooked, bills = [], Bills()
    options = {"on_settle": bills} if callback else {}
    model = agent(Reply("a b").pause(0.01, "a"))
    runtime = await start(model, database=faults.database, after_turn=hooked.append, **options)
    faults.fail(name, fault, times=2)
    assert (await talk(runtime)).text == "a b"
    await runtime.drain()
    assert ((await runtime.snapshot("s")).usage.total_tokens, len(hooked)) == (15, 1)
    assert not callback or len(await bills.rows(runtime)) == 1
    await check_session(runtime)


async def test_a_store_that_keeps_failing_stops_the_turn_and_runs_no_unrecorded_tool(start, faults):
    ran = []
    faults.database.patience = 0.05
    model = agent(Reply(Call("pay", {})), tools=[tw.Tool(lambda: ran.append(1), name="pay")])
    runtime = await start(model, database=faults.database)
    faults.fail("commit")
    turn = await runtime.send("s", "Hi")
    for waiting in (turn.outcome(), runtime.send("s", "More")):
        with refused("FINALIZATION_PENDING", "The disk failed"):
            await waiting
    faults.heal()
    snapshot = await reaches(runtime, "error")
    assert (ran, snapshot.failure.code) == ([], "EXECUTION_INTERRUPTED")
    await check_session(runtime)


async def test_an_abort_before_the_first_request_ends_as_aborted(start):
    runtime = await start(model := agent(Reply("Hello").stall(0)))
    turn = await runtime.send("s", "Hi")
    turn.abort()
    assert (await turn.outcome()).failure.code == "ABORTED"
    assert model.model.requests == []
    await check_session(runtime)


async def test_an_abort_in_mid_turn_keeps_the_partial_text_and_frees_the_session(start):
    runtime = await start(agent(Reply("Half done").hold(gate := Gate(), "Half"), "Next."))
    turn = await runtime.send("s", "Hi")
    await gate.reached
    assert await runtime.abort("s", expected_turn_id=turn.id) == turn.id
    outcome = await turn.outcome()
    assert (outcome.failure.code, outcome.text) == ("ABORTED", "Half")
    assert ((await runtime.snapshot("s")).state, await runtime.abort("s")) == ("idle", None)
    assert (await talk(runtime)).text == "Next."


async def test_a_stale_abort_never_touches_a_later_turn(start):
    runtime = await start(agent("One.", Reply("Two.").hold(gate := Gate(), 0)))
    old = await runtime.send("s", "Hi")
    await old.outcome()
    with refused("STALE_TURN"):
        await runtime.abort("s", expected_turn_id=old.id)
    new = await runtime.send("s", "Hi")
    old.abort()
    with refused("STALE_TURN"):
        await runtime.abort("s", expected_turn_id=old.id)
    gate.open()
    assert (await new.outcome()).failure is None


async def test_a_turn_can_be_aborted_from_a_thread(start):
    runtime = await start(agent(Reply("Hello").stall(0)))
    turn = await runtime.send("s", "Hi")
    await asyncio.to_thread(turn.abort)
    assert (await turn.outcome()).failure.code == "ABORTED"


async def test_an_abort_that_was_only_left_in_the_store_reaches_the_owner(start, faults):
    runtime = await start(agent(Reply("Hello").stall(0)), database=faults.database)
    turn = await runtime.send("s", "Hi")
    await faults.database.write("s", lambda tx, session: running.request_abort(tx, session, turn.id))
    assert (await turn.outcome()).failure.code == "ABORTED"


async def test_a_turn_whose_fence_has_moved_writes_nothing_more_and_stops(start, faults):
    runtime = await start(model := agent(Reply("a b").hold(gate := Gate(), 0).stall("b")), database=faults.database)
    turn = await runtime.send("s", "Hi")
    await faults.database.write("s", lambda tx, _: tx.execute("UPDATE turnwire_sessions SET fence = fence + 1"))
    gate.open()
    with refused("OWNERSHIP_LOST"):
        await turn.outcome()
    assert ([event.type for event in await events(runtime)], model.model.active) == (["turn.start"], 0)


async def test_a_loop_that_breaks_down_still_leaves_one_ending(start, monkeypatch):
    async def broken(engine):
        engine._emit([tw.MessageStart("m"), tw.TextStart("b", "m"), tw.TextDelta("b", "Half")])
        raise ZeroDivisionError

    monkeypatch.setattr(Engine, "run", broken)
    runtime = await start()
    outcome = await talk(runtime)
    assert (outcome.text, outcome.failure.code) == ("Half", "EXECUTION_INTERRUPTED")
    await check_session(runtime)


async def noop() -> str:
    return ""


ENDINGS = {
    "success": lambda: agent("Hello."),
    "provider": lambda: agent(HttpError(400)),
    "budget": lambda: agent(Reply(Call("noop", {})), tools=[noop], budget=tw.Budget(hops=1)),
    "waiting": lambda: agent(Reply(Call("noop", {})), tools=[tw.Tool(noop, approval=True)]),
    "tool-invalid": lambda: agent(always=Reply(Call("unknown", {}))),
    "caller-abort": lambda: agent(Reply("Hello").stall(0)),
    "interrupted": lambda: agent(Reply("Hello").stall(0)),
}


async def end_turn(runtime, kind):
    turn = await runtime.send("s", "Hi")
    if kind == "caller-abort":
        turn.abort()
    elif kind == "interrupted":
        runtime._work.runs[turn.id].stop(tw.Failure("interrupted", "EXECUTION_INTERRUPTED", "Stopped."))
    return turn


@pytest.mark.parametrize("kind", ENDINGS)
@pytest.mark.parametrize("cleanup", ["finished", "stuck"])
async def test_once_deletion_has_begun_a_late_settle_publishes_nothing(start, faults, kind, cleanup):
    hooked = []
    runtime = await start(ENDINGS[kind](), database=faults.database, after_turn=hooked.append)
    faults.fail("settle")
    turn = await end_turn(runtime, kind)
    with refused("FINALIZATION_PENDING"):
        await turn.outcome()
    if cleanup == "finished":
        await runtime.delete("s")
        faults.heal()
    else:
        faults.rule = lambda name: "rolled back" if name in ("clean_up", "settle") else None
        with refused("STORAGE_FAILED"):
            await runtime.delete("s")
        faults.fail("clean_up")
    await runtime.drain()
    with refused("SESSION_DELETED"):
        await turn.outcome()
    assert (hooked, await entries(runtime)) == ([], [])
    assert [summary.state for summary in await runtime.sessions()] == ([] if cleanup == "finished" else ["deleting"])
    assert not await runtime.read(lambda tx: tx.fetch("SELECT 1 FROM turnwire_turns WHERE phase = 'settled'"))


@pytest.mark.parametrize("kind", ENDINGS)
async def test_a_settle_that_was_published_before_deletion_began_stays_idempotent(start, faults, kind):
    bills = Bills()
    faults.database.patience = 60
    runtime = await start(ENDINGS[kind](), database=faults.database, on_settle=bills)
    faults.fail("settle", "committed")
    turn = await end_turn(runtime, kind)
    await reaches(runtime, "idle", "error", "waiting")
    [published] = await events(runtime, kind=tw.TurnEnd)
    faults.rule = {"settle": "committed", "clean_up": "rolled back"}.get
    with refused("STORAGE_FAILED"):
        await runtime.delete("s")
    faults.fail("clean_up")
    assert ((await turn.outcome()).failure, await bills.rows(runtime)) == (published.failure, [turn.id])
    faults.heal()
    await runtime.delete("s")
    assert await runtime.sessions() == []


async def test_a_provider_that_raises_what_is_no_exception_still_leaves_one_ending(start, monkeypatch):
    runtime = await start(model := agent())
    monkeypatch.setattr(model.model, "read", lambda *_: pytest.fail("This is a BaseException."))
    assert (await talk(runtime)).failure.cause == "interrupted"
    await check_session(runtime)
