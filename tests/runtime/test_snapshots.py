import asyncio

import pytest

import turnwire as tw
from tests.runtime.support import agent, entries, refused, talk
from turnwire.testing import Gate, HttpError, Reasoning, Reply


def texts(messages):
    return [part["text"] for message in messages for part in message["content"]]


async def test_a_snapshot_of_a_live_turn_has_all_that_a_reloaded_page_needs(start):
    reply = Reply(Reasoning("Hmm."), "Half done").hold(gate := Gate(), "Half")
    runtime = await start(agent("Hello.", reply))
    await talk(runtime)
    turn = await runtime.send("s", "More")
    async for event in turn:
        if event.type == "text.delta" and not gate.opened:
            snapshot = await runtime.snapshot("s")
            gate.open()
    assert (snapshot.state, snapshot.live_turn) == ("running", turn.id)
    assert texts(snapshot.messages) == ["Hi", "Hello.", "More", "Hmm."]
    assert [(block.start.kind, block.text) for block in snapshot.open_blocks] == [("text", "Half")]
    assert snapshot.entries + await entries(runtime, after=snapshot.last_seq) == await entries(runtime, turn=turn.id)


async def test_state_entries_and_last_seq_always_come_from_one_boundary(start):
    runtime = await start(agent(always=Reply("a b c").delay(0.001)))
    await talk(runtime)

    async def chat():
        for _ in range(10):
            await talk(runtime)

    chatting, snapshots = asyncio.create_task(chat()), []
    while not chatting.done():
        snapshots.append(await runtime.snapshot("s"))
    log = await entries(runtime)
    assert {"running"} <= {snapshot.state for snapshot in snapshots}
    for snapshot in snapshots:
        last = log[snapshot.last_seq - 1]
        assert (snapshot.state == "idle") == (last.event.type == "turn.end")
        assert snapshot.entries[-1:] == ([] if snapshot.state == "idle" else [last])


async def test_messages_come_in_pages_of_any_size(start):
    runtime = await start(agent(*"bdf", Reply("h").stall(0)), drain_timeout=0)
    for text in "ace":
        await talk(runtime, text=text)
    await runtime.send("s", "g")
    for limit in range(1, 9):
        page, seen = await runtime.snapshot("s", limit=limit), []
        while page.messages:
            seen = texts(page.messages) + seen
            page = await runtime.snapshot("s", before=page.first_message, limit=limit)
        assert seen == list("abcdefg")


async def test_sessions_are_listed_in_pages_with_their_totals(start):
    runtime = await start()
    for session in "cabb":
        await talk(runtime, session)
    first = await runtime.sessions(limit=2)
    pages = [*first, *await runtime.sessions(after=first[-1].id)]
    assert [(summary.id, summary.usage.total_tokens) for summary in pages] == [("a", 15), ("b", 30), ("c", 15)]


async def test_a_failed_turn_leaves_an_error_state_that_takes_the_next_message(start):
    runtime = await start(agent(HttpError(400), "Better."))
    assert (await talk(runtime)).failure.code == "PROVIDER_BAD_REQUEST"
    snapshot = await runtime.snapshot("s")
    assert (snapshot.state, snapshot.failure.code, snapshot.resumable) == ("error", "PROVIDER_BAD_REQUEST", False)
    await talk(runtime)
    snapshot = await runtime.snapshot("s")
    assert (snapshot.state, snapshot.failure) == ("idle", None)


async def test_a_turn_is_found_by_its_id_while_it_runs_and_afterwards(start):
    runtime = await start(agent(Reply("Hello.").hold(gate := Gate(), 0)))
    turn = await runtime.send("s", "Hi", request_id="r", context={"user": 7})
    record = await runtime.turn("s", turn.id)
    assert (record.state, record.end, texts(record.messages)) == ("running", None, ["Hi"])
    assert await runtime.outcome("s", turn.id) is None
    gate.open()
    await turn.outcome()
    record = await runtime.turn("s", turn.id)
    assert (record.state, record.request_id, record.context) == ("ended", "r", {"user": 7})
    totals = await runtime.snapshot("s")
    assert record.end == tw.TurnEnd(usage=totals.usage, cost_usd=totals.cost_usd)


async def test_what_does_not_exist_is_refused_by_name(start):
    runtime = await start()
    assert await entries(runtime, "nobody") == []
    for call in (runtime.snapshot, runtime.turn, runtime.resume, runtime.abort):
        with refused("SESSION_NOT_FOUND", "nobody"):
            await call("nobody")
    assert await runtime.sessions() == []


async def test_a_turn_keeps_its_context_and_the_history_with_which_it_began(start):
    runtime = await start(agent("One.", Reply("Two.").hold(gate := Gate(), 0)))
    first = await runtime.send("s", "Hi", context={"user": "ann"})
    outcome = await first.outcome()
    assert outcome.context == (await runtime.outcome("s", first.id)).context == {"user": "ann"}
    second = await runtime.send("s", "More")
    assert await runtime.history("s", second.id) == outcome.history
    gate.open()
    await second.outcome()
    assert [await runtime.history("s", turn.id) for turn in (first, second)] == [[], outcome.history]


@pytest.mark.parametrize("read", ["turn", "outcome", "history", "calls"])
async def test_nothing_is_read_of_a_turn_that_does_not_exist(start, read):
    runtime = await start()
    await talk(runtime)
    for session, code in ("s", "TURN_NOT_FOUND"), ("other", "SESSION_NOT_FOUND"):
        with refused(code):
            await getattr(runtime, read)(session, "none")
