"""A second message for a busy session: queued, steered or interrupting."""

import asyncio

import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, events, exported, reaches, refused, talk, until
from turnwire.runtime.live import successors
from turnwire.runtime.sql import queue
from turnwire.testing import Call, Gate, Reply

ON_POSTGRES = pytest.mark.parametrize("new_location", ["postgres"], indirect=True)
ON_SQLITE = pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)


class Slow:
    """An agent whose first reply calls a tool that waits to be let go."""

    def __init__(self, **options):
        self.running, self.go = asyncio.Event(), asyncio.Event()

        async def work() -> str:
            self.running.set()
            await self.go.wait()
            return "Worked."

        self.agent = agent(Reply(Call("work", {})), always="Yes.", tools=[work], **options)

    async def begin(self, runtime):
        turn = await runtime.send("s", "one")
        await self.running.wait()
        return turn


async def said(runtime):
    await check_session(runtime)
    snapshot = await runtime.snapshot("s")
    assert snapshot.queue == []
    return [tw.text_of(message) for message in snapshot.messages if message["role"] == "user"]


async def test_queued_messages_get_their_own_turns_in_order_and_once_with_no_room_to_spare(start):
    slow = Slow()
    runtime = await start(slow.agent, max_turns=1)
    await slow.begin(runtime)
    turns = [await runtime.send("s", text, if_busy="queue", request_id=text, context=text) for text in "abc"]
    with refused("SESSION_BUSY"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(queue, "MAX_QUEUED", 3)
        await runtime.send("s", "d", if_busy="queue")
    with refused("TOO_BUSY"):
        await runtime.send("other", "a", if_busy="queue")
    assert [(each.id, each.input) for each in (await runtime.snapshot("s")).queue] == [
        (turn.id, text) for turn, text in zip(turns, "abc", strict=True)
    ]
    assert ((await runtime.turn("s", turns[0].id)).state, await runtime.outcome("s", turns[0].id)) == ("queued", None)
    withdrawn = asyncio.create_task(turns[1].outcome())
    for _ in range(2):
        await runtime.withdraw("s", turns[1].id)
    with refused("TURN_NOT_FOUND", "withdrawn"):
        await withdrawn
    for turn, text in zip(turns, "abc", strict=True):
        with refused("REQUEST_ALREADY_ADMITTED") as caught:
            await runtime.send("s", text, if_busy="queue", request_id=text, context=text)
        assert caught.value.turn_id == turn.id
    slow.go.set()
    assert [event.type async for event in turns[2]][-1] == "turn.end"
    assert ((outcome := await turns[2].outcome()).text, outcome.context) == ("Yes.", "c")
    assert await said(runtime) == ["one", "a", "c"]
    with refused("STALE_TURN"):
        await runtime.withdraw("s", turns[0].id)


async def test_a_steered_message_joins_the_live_turn_ahead_of_the_queue(start):
    slow = Slow()
    runtime = await start(slow.agent)
    first = await slow.begin(runtime)
    later = await runtime.send("s", "later", if_busy="queue")
    steer = await runtime.send("s", "left", if_busy="steer", request_id="r", message_id="m")
    slow.go.set()
    assert (await steer.outcome()).history == (await first.outcome()).history
    assert steer.id == first.id == (await runtime.turn("s", steer.queued_id)).id
    assert [tw.text_of(message) for message in slow.agent.model.requests[1].history[-2:]] == ["Worked.", "left"]
    await later.outcome()
    assert await said(runtime) == ["one", "left", "later"]
    assert await events(runtime, kind=tw.Steered) == [tw.Steered("left", "r", "m")]
    with refused("REQUEST_ALREADY_ADMITTED") as caught:
        await runtime.send("s", "left", if_busy="steer", request_id="r", message_id="m")
    assert caught.value.turn_id == first.id
    await runtime.import_session(await exported(runtime), session="copy")
    assert (await runtime.snapshot("copy")).messages == (await runtime.snapshot("s")).messages


@ON_SQLITE
@pytest.mark.parametrize("reason", ["answered", "budget", "abort"])
async def test_a_steer_that_finds_no_next_hop_gets_its_own_turn(start, reason):
    slow, gate = Slow(budget=tw.Budget(hops=1 if reason == "budget" else 5)), Gate()
    runtime = await start(agent(Reply("One two").hold(gate, "One"), "Yes.") if reason == "answered" else slow.agent)
    if reason == "answered":
        first = await runtime.send("s", "one")
        await gate.reached
    else:
        first = await slow.begin(runtime)
    steer = await runtime.send("s", "left", if_busy="steer")
    if reason == "abort":
        await runtime.abort("s")
    gate.open()
    slow.go.set()
    assert (await steer.outcome()).text == "Yes."
    assert steer.id == steer.queued_id != first.id
    assert (await said(runtime), await events(runtime, kind=tw.Steered)) == (["one", "left"], [])


@ON_SQLITE
async def test_an_abort_between_reserving_a_steer_and_logging_it_leaves_it_queued(start, faults):
    slow = Slow()
    runtime = await start(slow.agent, database=faults.database)
    first = await slow.begin(runtime)
    steer = await runtime.send("s", "left", if_busy="steer")
    write = faults.database.write

    async def abort_after_reserving(session, work, **options):
        result = await write(session, work, **options)
        if await runtime.read(lambda tx: tx.fetch("SELECT 1 FROM turnwire_queue WHERE carrier = ?", first.id)):
            first.abort()
        return result

    faults.database.write = abort_after_reserving
    slow.go.set()
    assert ((await first.outcome()).failure.code, (await steer.outcome()).text) == ("ABORTED", "Yes.")
    assert (await said(runtime), await events(runtime, kind=tw.Steered)) == (["one", "left"], [])


async def test_an_interrupt_stops_the_live_turn_and_goes_first_and_may_replace_it(start):
    slow = Slow()
    runtime = await start(slow.agent)
    first = await slow.begin(runtime)
    later = await runtime.send("s", "later", if_busy="queue")
    edit = await runtime.send("s", "ONE", if_busy="interrupt", replace=first.id)
    assert ((await first.outcome()).failure.code, (await edit.outcome()).text) == ("ABORTED", "Yes.")
    assert [tw.text_of(message) for message in (await later.outcome()).history] == ["ONE", "Yes.", "later", "Yes."]


@ON_SQLITE
async def test_the_later_of_two_interrupts_stops_the_earlier_and_replaces_its_replacement(start, monkeypatch):
    slow = Slow()
    runtime = await start(slow.agent)
    first = await slow.begin(runtime)
    with monkeypatch.context() as patch:
        patch.setattr(runtime._work, "max_turns", 0)  # So that both are queued before either starts.
        turns = [await runtime.send("s", text, if_busy="interrupt", replace=first.id) for text in "ab"]
    runtime._work.may_take_up.set()
    assert (await turns[0].outcome()).failure.code == "ABORTED"
    assert [tw.text_of(message) for message in (await turns[1].outcome()).history] == ["b", "Yes."]


async def test_the_queue_waits_behind_an_approval_and_goes_on_after_a_failure(start):
    gate, pay = Gate(), tw.Tool(lambda: "Paid.", name="pay", approval=True)
    asks = Reply("One two", Call("pay", {})).hold(gate, "One")
    runtime = await start(agent(asks, Reply("No way").error("way", status=400), "Yes.", tools=[pay]))
    first = await runtime.send("s", "one")
    later = await runtime.send("s", "later", if_busy="queue")
    gate.open()
    [waiting] = (await first.outcome()).waiting
    await runtime._successors.take_up()
    assert ((snapshot := await runtime.snapshot("s")).state, len(snapshot.queue)) == ("waiting", 1)
    assert (await (await runtime.answer("s", {waiting.block: True})).outcome()).failure
    assert (await later.outcome()).text == "Yes."


@pytest.mark.parametrize("continue_interrupted", [0, 1])
async def test_the_next_runtime_takes_the_queue_up_after_a_drain(start, continue_interrupted):
    slow = Slow()
    runtime = await start(slow.agent, continue_interrupted=continue_interrupted)
    await slow.begin(runtime)
    later = await runtime.send("s", "later", if_busy="queue")
    await runtime.send("s", "left", if_busy="steer")
    await runtime.drain(0)
    with refused("DRAINING"):
        await later.outcome()
    await runtime.close()
    runtime = await start(continue_interrupted=continue_interrupted)

    async def is_done():
        return (snapshot := await runtime.snapshot("s")).state == "idle" and not snapshot.queue

    await until(is_done)
    assert await said(runtime) == (["one", "left", "later"] if continue_interrupted else ["one", "later", "left"])


@ON_POSTGRES
async def test_another_host_can_steer_queue_and_interrupt(start):
    slow, gate = Slow(), Gate()
    here, there = await start(slow.agent), await start(agent(always="Yes."))
    first = await slow.begin(here)
    steer = await there.send("s", "left", if_busy="steer")
    turns = [await host.send("s", text, if_busy="queue") for host, text in ((there, "a"), (here, "b"), (there, "c"))]
    slow.go.set()
    await asyncio.gather(*(turn.outcome() for turn in (steer, *turns)))
    assert (steer.id, await said(there)) == (first.id, ["one", "left", "a", "b", "c"])
    third = await start(agent(Reply("One two").hold(gate, "One"), always="Yes."))
    held = await third.send("s", "held")
    await gate.reached
    assert (await (await there.send("s", "stop", if_busy="interrupt")).outcome()).text == "Yes."
    assert (await held.outcome()).failure.code == "ABORTED"


@ON_SQLITE
async def test_a_message_whose_agent_cannot_be_made_fails_its_turn_and_can_be_retried(start, monkeypatch):
    monkeypatch.setattr(successors, "MAX_FAILURES", 1)
    slow, broken = Slow(), []
    runtime = await start(lambda context: None if broken else slow.agent)
    await slow.begin(runtime)
    later = await runtime.send("s", "later", if_busy="queue")
    broken.append(True)
    slow.go.set()
    await until(lambda: runtime._successors._failures)
    await runtime._successors.take_up()
    assert (await later.outcome()).failure.code == "EXECUTION_INTERRUPTED"
    broken.clear()
    assert (await (await runtime.retry("s")).outcome()).text == "Yes."
    assert await said(runtime) == ["one", "later"]


@ON_POSTGRES
async def test_a_queueing_that_may_have_committed_is_read_again(start, faults):
    slow = Slow()
    runtime = await start(slow.agent, database=faults.database)
    await slow.begin(runtime)
    faults.fail("admit", "committed", times=2)
    later = await runtime.send("s", "later", if_busy="queue")
    slow.go.set()
    await later.outcome()
    assert await said(runtime) == ["one", "later"]


@ON_SQLITE
async def test_leaving_a_queued_turn_withdraws_it_and_a_deletion_takes_its_receipt(start):
    slow = Slow()
    runtime = await start(slow.agent)
    first = await slow.begin(runtime)
    async with await runtime.send("s", "later", if_busy="queue", request_id="r"):
        pass
    slow.go.set()
    await first.outcome()
    assert await said(runtime) == ["one"]
    await runtime.delete("s")
    assert (await talk(runtime, request_id="r", if_busy="interrupt")).text == "Yes."


@pytest.mark.slow
@pytest.mark.parametrize("continue_interrupted", [0, 1])
async def test_the_queue_outlives_a_killed_process(start, victim, continue_interrupted):
    process = await victim("queued")
    await process.until("queued")
    await process.kill()
    runtime = await start(continue_interrupted=continue_interrupted)

    async def is_empty():
        return not (await runtime.snapshot("s")).queue

    await until(is_empty)
    await reaches(runtime, "idle")
    assert await said(runtime) == (["one", "left", "later"] if continue_interrupted else ["one", "later", "left"])


@ON_SQLITE
async def test_a_steer_that_comes_during_a_compaction_is_logged_once(start):
    gate, overflow = Gate(), Reply().error(status=400, message="prompt is too long: 9000 tokens > 4000 maximum")
    runtime = await start(bot := agent("Yes.", overflow, Reply("A summary").hold(gate, "A"), always="Yes."))
    await talk(runtime, text="It rained. " * 500)
    await runtime.send("s", "two")
    await gate.reached
    steer = await runtime.send("s", "left", if_busy="steer")
    gate.open()
    assert (await steer.outcome()).text == "Yes."
    assert len(await events(runtime, kind=tw.Compacted)) == 1
    assert (await said(runtime))[1:] == ["two", "left"]
    assert tw.text_of(bot.model.requests[-1].history[-1]) == "left"


async def test_a_fork_has_a_steered_message_without_its_request_id(start):
    slow = Slow()
    runtime = await start(slow.agent)
    await slow.begin(runtime)
    steer = await runtime.send("s", "two", if_busy="steer", request_id="r")
    slow.go.set()
    await steer.outcome()
    await runtime.fork("s", "fork")
    assert b'"input":"two"' in (copy := b"".join(await exported(runtime, "fork")))
    assert b'"request_id":"r"' not in copy
