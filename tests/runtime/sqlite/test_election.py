import asyncio
import os
import signal
import sys
from types import SimpleNamespace

import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, entries, refused, talk
from turnwire.runtime.sqlite import files
from turnwire.runtime.store import Store
from turnwire.testing import Call, Gate, Reply


async def test_a_second_runtime_is_refused_even_through_a_symlink_and_harms_nothing(start, location, victim, tmp_path):
    runtime = await start()
    (tmp_path / "link.db").symlink_to(location)
    for path in (location, tmp_path / "link.db"):
        with refused("EXECUTOR_ACTIVE"):
            await start(database=path)
    other = await victim("race")
    other.process.stdin.write(b"\n")
    assert await other.until("result") == "EXECUTOR_ACTIVE"
    assert (await talk(runtime)).text == "Hello."


async def test_the_election_outlasts_a_copy_of_the_files_by_its_own_process(start, victim, tmp_path):
    await start()
    for file in tmp_path.iterdir():
        file.read_bytes()
    other = await victim("race")
    other.process.stdin.write(b"\n")
    assert await other.until("result") == "EXECUTOR_ACTIVE"


async def test_a_forked_child_does_not_keep_its_dead_parents_election(start, victim):
    holder = await victim("forked")
    child = await holder.until("ready")
    try:
        with refused("EXECUTOR_ACTIVE"):
            await start()
        await holder.kill()
        assert (await talk(await start())).text == "Hello."
    finally:
        os.kill(child, signal.SIGKILL)


async def test_a_runtime_can_wait_for_its_predecessor_to_die(start, stack, location, victim):
    holder = await victim("mid_text")
    await holder.until("ready")
    runtime = tw.Runtime(location, agent(), wait=True)
    opening = asyncio.create_task(stack.enter_async_context(runtime))
    await asyncio.wait([opening], timeout=0.1)
    assert runtime.state == "starting"
    await holder.kill()
    await opening
    assert (runtime.state, (await runtime.snapshot("s")).state) == ("ready", "error")


async def test_a_runtime_that_is_waiting_can_be_closed(start, location):
    await start()
    waiting = tw.Runtime(location, agent(), wait=True)
    opening = asyncio.create_task(waiting.open())
    await asyncio.wait([opening], timeout=0.06)
    await waiting.close()
    with refused("DRAINING"):
        await opening


async def test_the_election_is_kept_until_a_tool_thread_has_stopped(start):
    gate = Gate()

    def stubborn() -> str:
        gate.reached.set()
        gate.opened.wait()

    runtime = await start(agent(Reply(Call("stubborn", {})), tools=[stubborn]), drain_timeout=0)
    turn = await runtime.send("s", "Hi")
    await gate.reached
    closing = asyncio.create_task(runtime.close())
    assert (await turn.outcome()).failure.cause == "interrupted"
    with refused("EXECUTOR_ACTIVE"):
        await start()
    gate.open()
    await closing
    await check_session(await start())


async def test_an_old_epoch_is_fenced_off_even_if_the_control_file_is_lost(start, location):
    old = await start(agent(Reply("a b").hold(gate := Gate(), 0)))
    turn = await old.send("s", "Hi")
    await gate.reached
    os.remove(f"{location}-executor")
    new = await start()
    log = await check_session(new)
    gate.open()
    for call in (turn.outcome(), old.send("other", "Hi")):
        with refused("OWNERSHIP_LOST"):
            await call
    assert await entries(new) == log


async def test_a_passive_reader_can_prove_no_owner_and_recovers_nothing(passively, victim, location):
    owner = await victim("mid_text")
    await owner.until("ready")
    reader = await passively()
    alive = await reader.snapshot("s")
    await owner.kill()
    async with Store(location) as store:
        assert await store.snapshot("s") == alive
    assert await (await passively()).snapshot("s") == alive
    assert (alive.state, alive.live_turn, (await reader.turn("s")).state) == ("uncertain", None, "uncertain")
    assert alive.open_blocks[0].text == "Half"


@pytest.mark.parametrize("platform", ["darwin", "win32"])
async def test_the_election_that_other_systems_use_admits_one_runtime_at_a_time(start, monkeypatch, platform):
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform=platform))
    if platform == "win32":
        monkeypatch.setitem(sys.modules, "fcntl", None)
    first = await start()
    await talk(first)
    with refused("EXECUTOR_ACTIVE"):
        await start()
    await first.close()
    await check_session(await start())
