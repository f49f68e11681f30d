import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, entries, exported, recovered, refused, talk, until
from turnwire.testing import Call, Gate, Reply
from turnwire.testing.waiting import PATIENCE


async def test_a_hook_never_delays_the_caller_is_tracked_and_is_waited_for(start):
    go, finished = asyncio.Event(), []

    async def summarise(turn):
        await go.wait()
        finished.append(turn.end.usage.total_tokens)

    runtime = await start(after_turn=summarise)
    await talk(runtime)
    [worker] = (await runtime.snapshot("s")).workers
    assert (worker.kind, worker.name, worker.claimed) == ("hook", "summarise", True)
    with refused("SESSION_BUSY", "hook"):
        await runtime.delete("s")
    await talk(runtime)
    draining = asyncio.create_task(runtime.drain())
    assert not (await asyncio.wait([draining], timeout=0.05))[0]
    go.set()
    await draining
    assert (finished, (await runtime.snapshot("s")).workers) == ([15, 15], [])


async def test_a_hook_that_fails_shows_its_error_and_is_called_again(start):
    calls = []

    def flaky(turn):
        calls.append(turn.id)
        if len(calls) == 1:
            raise OSError("no mail")

    async def errors():
        return [worker.error for worker in (await runtime.snapshot("s")).workers if worker.attempts]

    runtime = await start(after_turn=flaky)
    await talk(runtime)
    await until(errors)
    assert await errors() == ["OSError: no mail"]
    await until(lambda: len(calls) == 2)
    await runtime.drain()
    assert await errors() == []


async def test_a_hook_that_died_with_its_process_waits_for_a_runtime_that_knows_it(start, victim):
    await (await victim("in_hook")).rest()
    await (await start()).close()
    delivered = []

    async def hook(turn):
        delivered.append(turn.session)

    await start(after_turn=hook)
    await until(lambda: delivered == ["s"])


async def test_two_hooks_cannot_share_a_name(start):
    runtime = await start(after_turn=lambda turn: None)
    with pytest.raises(ValueError, match="name="):
        runtime.after_turn(lambda turn: None)


async def test_drain_refuses_new_work_and_waits_for_live_turns(start):
    runtime = await start(agent(Reply("Hello.").hold(gate := Gate(), 0)))
    turn = await runtime.send("s", "Hi")
    draining = asyncio.create_task(runtime.drain())
    await until(lambda: runtime.state == "draining")
    for call in (runtime.send("other", "Hi"), runtime.delete("other"), runtime.import_session([]), exported(runtime)):
        with refused("DRAINING"):
            await call
    gate.open()
    await draining
    assert ((await turn.outcome()).text, (await runtime.snapshot("s")).state) == ("Hello.", "idle")


async def test_at_its_deadline_drain_interrupts_turns_and_leaves_hooks_queued(start):
    async def endless(turn):
        await asyncio.Event().wait()

    runtime = await start(agent("One.", Reply("Half done").hold(gate := Gate(), "Half")), after_turn=endless)
    await talk(runtime)
    turn = await runtime.send("s", "Hi")
    await gate.reached
    await runtime.drain(0.01)
    outcome = await turn.outcome()
    assert (outcome.failure.cause, outcome.text) == ("interrupted", "Half")
    await check_session(runtime)
    await runtime.close()
    delivered = []
    again = await start()
    again.after_turn(delivered.append, name="endless")
    await until(lambda: len(delivered) == 2)


async def test_a_tool_thread_that_outlives_its_turn_blocks_deletion_but_not_the_next_message(start):
    gate = Gate()

    def stubborn() -> str:
        gate.reached.set()
        gate.opened.wait()

    runtime = await start(agent(Reply(Call("stubborn", {})), "Next.", tools=[stubborn]))
    turn = await runtime.send("s", "Hi")
    await gate.reached
    turn.abort()
    await turn.outcome()
    assert (await talk(runtime)).text == "Next."
    with refused("SESSION_BUSY", "worker"):
        await runtime.delete("s")
    gate.open()
    await runtime.drain()
    assert (await runtime.snapshot("s")).workers == []


async def test_close_is_idempotent_and_ends_followers(start):
    runtime = await start()
    following = asyncio.create_task(entries(runtime, follow=True))
    turn = await runtime.send("s", "Hi")
    await asyncio.gather(runtime.close(), runtime.close())
    await runtime.close()
    assert ((await following)[-1].event.type, (await turn.outcome()).text) == ("turn.end", "Hello.")
    with refused("DRAINING"):
        await runtime.snapshot("s")


async def test_a_cancelled_task_closes_its_runtime_without_waiting_for_the_turn(location, passively):
    async def serve():
        async with tw.Runtime(location, agent(Reply("Hello").hold(gate, 0)), drain_timeout=None) as runtime:
            await talk(runtime)

    gate = Gate()
    serving = asyncio.create_task(serve())
    await gate.reached
    serving.cancel()
    await asyncio.wait([serving])
    assert (await (await passively()).snapshot("s")).failure.cause == "interrupted"


async def test_an_outcome_that_cannot_be_settled_by_the_deadline_is_left_to_the_next_runtime(start, faults):
    runtime = await start(database=faults.database, drain_timeout=0.05)
    faults.fail("settle")
    turn = await runtime.send("s", "Hi")
    await runtime.close()
    with refused("FINALIZATION_PENDING"):
        await turn.outcome()
    assert (await recovered(await start())).state == "idle"


async def test_close_waits_for_an_import_that_was_begun_just_before(start, new_location):
    source = await start(database=new_location("source"))
    await talk(source)

    async def slowly():
        for line in await exported(source):
            await asyncio.sleep(0.001)
            yield line

    runtime = await start()
    importing = asyncio.create_task(runtime.import_session(slowly()))
    await runtime.close()
    assert importing.result() == "s"
    assert await entries(await start()) == await entries(source)


async def test_hooks_that_block_take_no_thread_that_a_turn_needs(start):
    async def look_up() -> str:
        return await asyncio.to_thread(str, "found")  # As the event loop does to resolve a provider's name.

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    gate = Gate()

    def blocking(turn):
        gate.reached.set()
        gate.opened.wait()

    runtime = await start(agent("One.", Reply(Call("look_up", {})), "Two.", tools=[look_up]), after_turn=blocking)
    try:
        await talk(runtime)
        await gate.reached
        assert (await asyncio.wait_for(talk(runtime), PATIENCE)).text == "Two."
    finally:
        gate.open()


@pytest.mark.parametrize("kind", [StopIteration, SystemExit, TimeoutError])
@pytest.mark.parametrize("plain", [True, False])
async def test_whatever_a_hook_raises_it_stays_queued_and_the_runtime_goes_on(start, kind, plain):
    def hook(turn):
        raise kind

    async def async_hook(turn):
        hook(turn)

    runtime = await start(after_turn=hook if plain else async_hook)
    await talk(runtime)
    await runtime.drain()
    [worker] = (await runtime.snapshot("s")).workers
    assert (kind.__name__ in worker.error, worker.claimed) == (True, False)


async def test_at_its_deadline_drain_refuses_a_sender_whose_agent_is_still_being_chosen(start):
    async def choose(context):
        choosing.set()
        await asyncio.Event().wait()

    choosing, runtime = asyncio.Event(), await start(choose)
    sending = asyncio.create_task(runtime.send("s", "Hi"))
    await choosing.wait()
    await runtime.drain(0)
    with refused("DRAINING"):
        await sending
    assert await runtime.sessions() == []


async def test_a_program_that_cancels_every_task_still_stops_and_its_turn_is_recovered(start, location):
    async def serve():
        dying = tw.Runtime(location, agent(Reply("Hello").hold(gate, 0)))
        async with dying, await dying.send("s", "Hi") as turn:
            await turn.outcome()

    gate, others = Gate(), asyncio.all_tasks()
    serving = asyncio.create_task(serve())
    await gate.reached
    for task in asyncio.all_tasks() - others:
        task.cancel()
    await until(serving.cancelled)
    runtime = await start()
    assert (await recovered(runtime)).failure.cause == "interrupted"
    await check_session(runtime)


async def test_a_sender_is_told_when_the_choice_of_its_agent_is_cancelled(start):
    async def choose(context):
        raise asyncio.CancelledError

    await until(asyncio.create_task((await start(choose)).send("s", "Hi")).cancelled)
