import signal
import subprocess
from contextlib import suppress

import msgspec
import psutil
import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, entries, events, reaches, recovered, refused, talk, until
from turnwire.runtime.live import processes
from turnwire.testing import Reply


async def crash(victim, scenario, **options):
    dying = await victim(scenario, **options)
    ready = await dying.until("ready")
    await dying.kill()
    return ready


async def test_a_dead_owners_open_block_is_cut_and_recovering_again_changes_nothing(start, victim):
    await crash(victim, "mid_text")
    runtime = await start()
    assert (await recovered(runtime)).workers == []
    log = await check_session(runtime)
    cut, _, _, end = [entry.event for entry in log[-4:]]
    assert (cut.text, cut.status, end.failure.cause) == ("Half", "cut", "interrupted")
    before = await runtime.snapshot("s")
    await runtime.close()
    runtime = await start()
    assert (await entries(runtime), await runtime.snapshot("s")) == (log, before)


@pytest.mark.parametrize("approval", [False, True], ids=["its own call", "a call that it was approving"])
async def test_a_call_in_flight_has_an_unknown_outcome_and_recorded_results_are_reused(start, victim, approval):
    await crash(victim, "mid_tool", approval=approval)
    runtime = await start(model := agent())
    assert (await recovered(runtime)).usage.total_tokens == 15
    await talk(runtime)
    parts = [part for message in model.model.requests[0].history for part in message["content"]]
    done, unknown = [part for part in parts if part["type"] == "tool_result"]
    assert (done["id"], done["text"], unknown["id"], unknown["is_error"]) == ("q", "done", "w", True)
    assert "outcome unknown" in unknown["text"]


async def test_a_staged_outcome_is_settled_as_it_was_with_the_callbacks_and_hooks(start, victim):
    await (await victim("settling")).rest()
    settled, hooked = [], []

    async def note(tx, turn):
        settled.append(turn.end.failure)

    runtime = await start(on_settle=note, after_turn=hooked.append)
    assert (await recovered(runtime)).state == "idle"
    await until(lambda: hooked)
    assert (settled, hooked[0].messages[-1]["content"][0]["text"]) == ([None], "Hello.")
    await check_session(runtime)


async def test_a_recovery_whose_callback_fails_blocks_one_session_and_is_tried_again(start, victim):
    await crash(victim, "mid_text")
    broken = {"s"}

    async def flaky(tx, turn):
        assert turn.session not in broken

    runtime = await start(on_settle=flaky)
    await reaches(runtime, "uncertain")
    assert (await talk(runtime, "other")).text == "Hello."
    with refused("FINALIZATION_PENDING"):
        await runtime.send("s", "Hi")
    broken.clear()
    await recovered(runtime)
    await check_session(runtime)


async def test_a_turn_that_had_ended_only_has_its_row_mended(start, tamper):
    runtime = await start()
    await talk(runtime)
    before = await entries(runtime), await runtime.snapshot("s"), await runtime.turn("s")
    await runtime.close()
    await tamper("UPDATE turnwire_turns SET phase = 'running', last_seq = NULL, ended = NULL")
    await tamper("UPDATE turnwire_sessions SET phase = 'running'")
    runtime = await start()
    assert (await entries(runtime), await runtime.snapshot("s"), await runtime.turn("s")) == before


def lives(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def group():
    """A process group: its leader, and the pid of another member."""
    command = ["sh", "-c", "sleep 600 & echo $!; wait"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as leader:
        member = psutil.Process(int(leader.stdout.readline()))
        yield leader, member.pid
        leader.kill()
        with suppress(psutil.NoSuchProcess):
            member.kill()


async def test_recovery_ends_a_recorded_process_group_with_no_operator(start, victim, group):
    leader, member = group
    await crash(victim, "with_process", pid=leader.pid)
    runtime = await start()
    assert (await recovered(runtime)).state == "error"
    assert (leader.wait(), lives(member)) == (-signal.SIGKILL, False)
    assert (await talk(runtime)).text == "Hello."


async def test_recovery_ends_a_cli_that_outlived_its_owner(start, victim, fake_cli):
    claude = fake_cli("claude", Reply("Half done").stall("Half").ignore_signals())
    await crash(victim, "with_claude", binary=str(claude.path))
    runtime = await start()
    assert (await recovered(runtime)).state == "error"
    assert not lives(claude.invocations[0].pid)


async def test_recovery_ends_a_command_in_a_group_of_its_own_even_after_its_cli_has_exited(start, victim):
    cli, command = await crash(victim, "with_detached_command")
    survivor = psutil.Process(command)
    try:
        await until(lambda: not lives(cli))
        assert lives(command)
        assert ((await recovered(await start())).state, lives(command)) == ("error", False)
    finally:
        with suppress(psutil.NoSuchProcess):
            survivor.kill()


@pytest.mark.parametrize("difference", [{"started": 0.01}, {"boot": "an earlier boot"}])
async def test_a_stranger_with_the_same_pid_is_left_alone(start, victim, tamper, group, difference):
    leader, member = group
    await crash(victim, "with_process", pid=leader.pid)
    recorded = msgspec.structs.replace(processes.identify(leader.pid), **difference)
    await tamper("UPDATE turnwire_workers SET detail = ? WHERE kind = 'process'", msgspec.json.encode(recorded))
    assert (await recovered(await start())).state == "error"
    assert (lives(leader.pid), lives(member)) == (True, True)


async def test_a_process_on_another_machine_cannot_be_proved_dead(group):
    elsewhere = msgspec.structs.replace(processes.identify(group[0].pid), machine="elsewhere")
    assert "elsewhere" in await processes.end(elsewhere, one_machine=False)
    assert lives(elsewhere.pid)


async def test_a_possible_survivor_quarantines_its_session_until_it_is_released_with_a_reason(start, victim, group):
    leader, member = group
    await crash(victim, "with_process", pid=leader.pid)
    leader.kill()
    leader.wait()
    runtime = await start()
    await recovered(runtime)
    await until(lambda: events(runtime, kind=tw.TurnEnd))
    await runtime.close()
    runtime = await start()
    assert ((await runtime.snapshot("s")).state, lives(member)) == ("quarantined", True)
    for call in (runtime.send("s", "Hi"), runtime.delete("s")):
        with refused("QUARANTINED", str(leader.pid)):
            await call
    with refused("INVALID_INPUT", "reason"):
        await runtime.release("s", " ")
    await runtime.release("s", "I killed it.")
    with refused("NOT_QUARANTINED"):
        await runtime.release("s", "Again.")
    assert (await talk(runtime)).text == "Hello."
    assert [release.reason for release in (await runtime.snapshot("s")).releases] == ["I killed it."]
    await check_session(runtime)
