import asyncio
import json
import time
from contextlib import aclosing

import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, entries, events, refused, talk, until
from turnwire.runtime import database
from turnwire.testing import Call, Gate, Reply, Text
from turnwire.testing.waiting import PATIENCE


async def test_every_event_has_a_gap_free_seq_and_a_time_and_outlives_the_runtime(start, passively):
    began = time.time()
    runtime = await start(agent("One two.", "Three."))
    shown = [event for text in ("a", "b") async for event in await runtime.send("s", text)]
    await runtime.close()
    log = await check_session(await passively())
    assert [entry.event for entry in log] == shown
    assert [event.delta for event in shown if event.type == "text.delta"] == ["One", " two.", "Three."]
    assert all(began - 1 < entry.time < time.time() + 1 for entry in log)


async def test_a_durable_turn_gives_what_a_plain_one_gives(start):
    runtime = await start(model := agent("One.", "Two."))
    await talk(runtime, text="a")
    turn = await runtime.send("s", "b")
    outcome = await turn.outcome()
    assert [part["text"] for message in outcome.history for part in message["content"]] == ["a", "One.", "b", "Two."]
    assert model.model.requests[1].history == outcome.history[:3]
    assert [event async for event in turn] == [event async for event in turn]
    stored = await runtime.outcome("s", turn.id)
    assert (stored.text, stored.usage, stored.history) == ("Two.", outcome.usage, outcome.history)


async def test_no_reader_sees_an_event_before_its_commit(start, faults):
    runtime = await start(agent(Reply("a b").hold(gate := Gate(), "b")), database=faults.database)
    faults.fail("commit")
    turn, seen = await runtime.send("s", "Hi"), []

    async def read():
        async for event in turn:
            seen.append(event.type)

    reading = asyncio.create_task(read())
    await until(lambda: faults.names.count("commit") > 2)
    assert seen == [event.type for event in await events(runtime)] == ["turn.start"]
    faults.heal()
    gate.open()
    await reading
    assert seen == [entry.event.type for entry in await check_session(runtime)]


async def test_a_cursor_may_fall_anywhere_even_inside_a_batch(start):
    runtime = await start(agent("a b c d"))
    await talk(runtime)
    log = await entries(runtime)
    for after in range(len(log) + 2):
        assert await entries(runtime, after=after) == log[after:]


async def test_followers_that_join_at_any_moment_lose_and_repeat_nothing(start):
    runtime = await start(agent(always=Reply("a b c d e f").delay(0.001)))
    followers = [asyncio.create_task(entries(runtime, follow=True))]
    for _ in range(3):
        async for _ in await runtime.send("s", "Hi"):
            followers.append(asyncio.create_task(entries(runtime, follow=True)))
    await runtime.drain()
    log = await check_session(runtime)
    assert all(seen == log for seen in await asyncio.gather(*followers))


async def test_a_passive_reader_follows_too(start, passively):
    runtime = await start(agent(Reply("a b").hold(gate := Gate(), "a")))
    turn, seen = await runtime.send("s", "Hi"), []
    async for entry in (await passively()).events("s", turn=turn.id, follow=True):
        seen.append(entry)
        gate.open()
    assert seen == await entries(runtime)


async def test_a_slow_reader_neither_stalls_the_turn_nor_holds_its_events(start, monkeypatch):
    watches = []
    monkeypatch.setattr(
        database.Watch, "reset", lambda watch, reset=database.Watch.reset: reset(watch) or watches.append(watch)
    )
    runtime = await start(agent(Reply(Text(*["x" * 200] * 5000))))
    turn = await runtime.send("s", "Hi")
    async with aclosing(runtime.events("s", turn=turn.id, follow=True)) as slow:
        first = await anext(slow)
        assert len((await turn.outcome()).text) == 1_000_000
        assert sum(len(batch.lines) for batch in watches[0]._backlog) <= database.BACKLOG_BYTES
        assert [first] + [entry async for entry in slow] == await entries(runtime)


async def test_a_slow_store_holds_the_provider_back(start, faults, monkeypatch):
    monkeypatch.setattr("turnwire.runtime.live.run.MAX_BACKLOG", 10)
    reply = Reply(Text(*"x" * 500, "y")).hold(gate := Gate(), '"y"')
    runtime = await start(agent(reply), database=faults.database)
    faults.fail("commit")
    turn = await runtime.send("s", "Hi")
    await until(lambda: faults.names.count("commit") > 3)
    assert not gate.reached
    faults.heal()
    gate.open()
    assert len((await turn.outcome()).text) == 501


async def test_one_turn_can_be_read_alone_and_as_ready_json(start):
    runtime = await start()
    turns = []
    for _ in range(3):
        turns.append(await runtime.send("s", "Hi"))
        await turns[-1].outcome()
    own = [entry for entry in await entries(runtime) if entry.turn == turns[1].id]
    assert await entries(runtime, turn=turns[1].id, follow=True) == own
    lines = [pair async for batch in runtime.batches("s", turn=turns[1].id) for pair in batch.encoded()]
    assert [(seq, json.loads(line)) for seq, line in lines] == [
        (entry.seq, {"seq": entry.seq, "turn": entry.turn, "event": tw.to_dict(entry.event)}) for entry in own
    ]
    with refused("TURN_NOT_FOUND"):
        await entries(runtime, turn="other")


@pytest.mark.parametrize("text", ["nul \0 here", "line\r\nbreaks\u2028\x85\x0b", "😀 \ufeff é"])
async def test_odd_text_is_stored_whole(start, text):
    first = await start(agent(Reply(Text(text))))
    await talk(first, text=text, context={text: text})
    await first.close()
    runtime = await start()
    assert [message["content"][0]["text"] for message in (await runtime.snapshot("s")).messages] == [text, text]
    assert (await runtime.turn("s")).context == {text: text}
    await check_session(runtime)


async def test_half_a_surrogate_pair_is_replaced_and_breaks_nothing(start):
    runtime = await start()
    outcome = await talk(runtime, text="a\ud83d", context={"k": "\ud83d"})
    assert outcome.history[0]["content"][0]["text"] == "a\ufffd"
    assert (await runtime.turn("s")).context == {"k": "\ufffd"}


async def test_each_invocation_is_a_record_whose_intent_commits_before_it_runs(start):
    found = []

    async def look(n: int, call: tw.Call) -> str:
        records = await runtime.calls("s", (await runtime.turn("s")).id)
        found.extend(record.result for record in records if record.call.block == call.block)
        return str(n) * 100_000

    twins = Reply(Call("look", {"n": 1}, id="same"), Call("look", {"n": 2}, id="same"))
    runtime = await start(agent(twins, Reply("Done.").hold(gate := Gate(), 0), tools=[look]))
    turn = await runtime.send("s", "Hi")
    await gate.reached
    records = await runtime.calls("s", turn.id)
    gate.open()
    assert found == [None, None]
    assert [(record.call.id, record.result.text) for record in records] == [("same", n * 100_000) for n in "12"]


@pytest.mark.parametrize("after", [3, 9, 1000])
async def test_a_turns_follower_ends_with_that_turn_even_if_its_cursor_is_ahead_of_the_log(start, after):
    runtime = await start(agent(Reply("One.").hold(gate := Gate(), 0), "Two."))
    turn = await runtime.send("s", "Hi")
    following = asyncio.create_task(entries(runtime, turn=turn.id, after=after, follow=True))
    assert not (await asyncio.wait([following], timeout=0.05))[0]
    gate.open()
    await turn.outcome()
    await talk(runtime)
    assert await asyncio.wait_for(following, PATIENCE) == (await entries(runtime, turn=turn.id))[after:]


@pytest.mark.parametrize("after", [None, "1", 1.5, -1, 2**63])
async def test_a_cursor_must_be_a_whole_number_that_the_log_could_reach(start, after):
    with refused("INVALID_INPUT", "cursor"):
        await entries(await start(), after=after)
