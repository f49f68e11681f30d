"""What holds for every CLI's process: its pipes, its exit and its end."""

import asyncio
import os
import subprocess
import sys
from contextlib import aclosing

import psutil
import pytest

import turnwire as tw
from tests.runtime.support import until
from turnwire.adapters.agent_cli import process
from turnwire.adapters.building.request import Request
from turnwire.adapters.provider import Attempt
from turnwire.testing import Call, Gate, HttpError, Recording, Reply, Text, check_events


async def stream(prompt="Hi", **options):
    events = [event async for event in tw.provider("claude-cli:", **options).stream(prompt)]
    check_events(events)
    return events


def texts(events, kind="text.end"):
    return [event.text for event in events if event.type == kind]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_nothing_is_left(run, children):
    assert not psutil.pid_exists(run.pid), "the CLI is alive, or was never reaped"
    assert [is_running(child) for child in run.children] == [False] * children


async def test_a_line_of_megabytes_with_unicode_line_separators_comes_whole(fake_cli):
    text = "a\u2028b\x85c" * 500_000
    fake_cli("claude", Reply(Text("One delta: ", text)))
    assert texts(await stream()) == ["One delta: " + text]


async def test_a_line_past_the_cap_fails_and_ends_the_cli(fake_cli):
    claude = fake_cli("claude", Reply(Text("x" * 3_000_000)).stall(-1))
    failure = (await stream(max_frame=100_000))[-1].failure
    assert failure.code == "PROVIDER_PROTOCOL"
    assert "100,000" in failure.message
    assert_nothing_is_left(claude.invocations[0], children=0)


async def test_a_huge_prompt_and_a_flood_on_stderr_do_not_deadlock(fake_cli):
    claude = fake_cli("claude", Reply("Done.").stderr("noise\n" * 500_000))
    prompt = "word " * 1_000_000
    assert texts(await stream(prompt)) == ["Done."]
    assert claude.invocations[0].prompt == prompt


async def test_a_cli_that_exits_without_reading_its_prompt_fails_with_its_status():
    failure = (await stream("word " * 1_000_000, binary="false"))[-1].failure
    assert (failure.code, failure.message) == ("PROVIDER_FAILED", "claude exited with status 1.")


@pytest.mark.parametrize("detached", [False, True])
async def test_a_child_that_holds_the_pipes_does_not_hold_up_the_ending_or_outlive_it(fake_cli, detached):
    claude = fake_cli("claude", Reply("Done.").leave_child(detached=detached))
    assert (await stream())[-1].failure is None
    (child,) = claude.invocations[0].children
    async with asyncio.timeout(5):  # A killed process closes its pipes a moment before it is gone.
        while is_running(child):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def stubborn(gate):
    return Reply("one two").ignore_signals().leave_child().leave_child(detached=True).hold(gate, "one")


async def test_an_abort_leaves_no_process_even_if_signals_are_ignored(fake_cli):
    claude = fake_cli("claude", stubborn(Gate()))
    async with tw.Agent("claude-cli:").turn("Hi") as turn:
        async for event in turn:
            if event.type == "text.delta":
                turn.abort()
        outcome = await turn.outcome()
    assert (outcome.failure.cause, outcome.text.strip()) == ("caller-abort", "one")
    assert_nothing_is_left(claude.invocations[0], children=2)


async def test_leaving_the_stream_early_leaves_no_process(fake_cli):
    claude = fake_cli("claude", stubborn(Gate()))
    async with aclosing(tw.provider("claude-cli:").stream("Hi")) as events:
        async for event in events:
            if event.type == "text.delta":
                break
    assert_nothing_is_left(claude.invocations[0], children=2)


async def test_cancelling_twice_leaves_no_process(fake_cli):
    claude = fake_cli("claude", stubborn(gate := Gate()))
    reading = asyncio.create_task(stream())
    await gate.reached
    for _ in range(2):
        reading.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await reading
    assert_nothing_is_left(claude.invocations[0], children=2)


async def test_a_crash_leaves_no_orphan(fake_cli):
    claude = fake_cli("claude", Reply("one two").leave_child(detached=True).drop("one"))
    failure = (await stream())[-1].failure
    assert (failure.code, failure.message) == (
        "PROVIDER_STREAM_CUT",
        "claude was killed by signal 9 before its turn ended.",
    )
    assert_nothing_is_left(claude.invocations[0], children=1)


async def test_ending_one_cli_spares_another(fake_cli):
    spared, ended = Gate(), Gate()
    fake_cli("claude", Reply("Done.").hold(spared), Reply("Never.").hold(ended))
    first = asyncio.create_task(stream())
    await spared.reached
    second = asyncio.create_task(stream())
    await ended.reached
    second.cancel()
    await asyncio.wait([second])
    spared.open()
    assert (await first)[-1].failure is None


async def test_a_silent_cli_times_out(fake_cli):
    fake_cli("claude", always=Reply("one two").stall("one"))
    assert (await stream(idle_timeout=0.3))[-1].failure.code == "PROVIDER_TIMEOUT"


async def test_the_supervisor_hears_of_the_process_before_its_prompt_and_after_its_end(fake_cli):
    claude = fake_cli("claude", "Done.")
    heard = []

    class Supervisor:
        async def process_started(self, pid):
            await asyncio.sleep(0.3)  # Long enough for a prompt to arrive, had it been sent.
            heard.append((os.getpgid(pid), [run.stdin for run in claude.invocations if run.stdin]))

        async def process_ended(self, pid):
            heard.append((pid, psutil.pid_exists(pid)))

    request = Request(history=[{"role": "user", "content": "Hi"}], supervisor=Supervisor())
    async for _ in Attempt(tw.provider("claude-cli:"), request).batches():
        pass
    pid = claude.invocations[0].pid
    assert heard == [(pid, []), (pid, False)]


async def test_a_clean_result_with_a_bad_exit_fails_with_the_end_of_stderr(fake_cli):
    stderr = "noise\n" * 10_000 + "\x1b[31mError: disk full\x1b[0m\n    at onError (cli.js:1)\nBun v1\n"
    fake_cli("claude", Reply("Done.").stderr(stderr).exit(3))
    failure = (await stream())[-1].failure
    assert (failure.code, failure.message) == ("PROVIDER_FAILED", "claude exited with status 3: Error: disk full")
    assert failure.native == {"exit_status": 3, "stderr": stderr[-process.STDERR_TAIL :]}


async def test_a_clean_exit_without_a_result_is_a_cut(fake_cli):
    fake_cli("claude", Reply("Done.").stderr("lost the connection\n").cut())
    failure = (await stream())[-1].failure
    assert failure.code == "PROVIDER_STREAM_CUT"
    assert failure.message.endswith("lost the connection")


@pytest.mark.parametrize("status", [0, 1])
async def test_the_error_that_the_cli_reports_is_the_failure_whatever_its_exit(fake_cli, status):
    fake_cli("claude", HttpError(529).exit(status))
    assert (await stream())[-1].failure.code == "PROVIDER_OVERLOADED"


async def test_a_key_on_stderr_is_not_in_the_failure(fake_cli):
    fake_cli("claude", Reply("Done.").stderr("Error: open-sesame was refused\n").exit(1, 0))
    failure = (await stream(env={"ANTHROPIC_API_KEY": "open-sesame"}))[-1].failure
    assert "was refused" in failure.message
    assert "sesame" not in repr(failure)


async def test_a_banner_on_stdout_is_a_notice(fake_cli):
    fake_cli(
        "claude", Recording(b"A new version is out!\n" + Reply("Done.").encode("claude-cli"), dialect="claude-cli")
    )
    events = await stream()
    assert (texts(events, "notice"), texts(events), events[-1].failure) == (["A new version is out!"], ["Done."], None)


async def test_a_cli_is_never_retried(fake_cli):
    claude = fake_cli("claude", Reply(Call("Bash", {"command": "ls"}, result="a.py"), "Done.").cut())
    outcome = await tw.Agent("claude-cli:").run("Hi", check=False)
    assert (outcome.failure.code, len(claude.invocations)) == ("PROVIDER_STREAM_CUT", 1)


async def test_a_missing_binary_says_how_to_install_it(tmp_path):
    failure = (await stream(binary=tmp_path / "claude"))[-1].failure
    assert failure.code == "PROVIDER_NOT_FOUND"
    assert str(tmp_path / "claude") in failure.message
    assert "npm install" in failure.message


async def test_a_missing_directory_is_not_taken_for_a_missing_binary(fake_cli, tmp_path):
    fake_cli("claude")
    failure = (await stream(cwd=tmp_path / "gone"))[-1].failure
    assert failure.message == f"The working directory {tmp_path / 'gone'} does not exist."


async def test_a_relative_binary_is_found_from_our_directory_not_the_clis(fake_cli, tmp_path, monkeypatch):
    claude = fake_cli("claude", "Done.")
    monkeypatch.chdir(claude.path.parent)
    await stream(binary="./claude", cwd=tmp_path)
    assert claude.invocations[0].cwd == str(tmp_path)


@pytest.mark.parametrize(("inherit", "ours"), [(True, "1"), (False, None)])
async def test_env_adds_to_our_environment_unless_it_is_not_inherited(fake_cli, monkeypatch, inherit, ours):
    claude = fake_cli("claude", "Done.")
    monkeypatch.setenv("OURS", "1")
    await stream(env={"GIVEN": "2"}, inherit_env=inherit)
    assert (claude.invocations[0].env.get("OURS"), claude.invocations[0].env["GIVEN"]) == (ours, "2")


async def test_a_cli_does_not_inherit_the_keys_to_its_host(fake_cli, monkeypatch):
    claude = fake_cli("claude", "Done.")
    monkeypatch.setenv("TURNWIRE_TOKEN", "secret")
    monkeypatch.setenv("TURNWIRE_DB", "postgresql://user:secret@db/agent")
    await stream()
    assert not {"TURNWIRE_TOKEN", "TURNWIRE_DB"} & claude.invocations[0].env.keys()


def test_stream_sync_runs_a_cli(fake_cli):
    fake_cli("claude", "Done.")
    assert texts(tw.provider("claude-cli:").stream_sync("Hi")) == ["Done."]


OWNER = """
import os, sys
import turnwire as tw

for event in tw.provider("claude-cli:", binary=sys.argv[1]).stream_sync("Hi"):
    if event.type == "text.delta":
        if not os.fork():
            sys.stdin.read()
            os._exit(0)
        print("Running.", flush=True)
"""


async def test_a_cli_in_the_middle_of_a_turn_dies_with_its_owner_even_if_that_has_forked(fake_cli):
    claude = fake_cli("claude", Reply("Half done").stall("Half").ignore_signals())
    held, holder = os.pipe()  # The fork lives until this is closed.
    argv = [sys.executable, "-c", OWNER, claude.path]
    owner = await asyncio.create_subprocess_exec(*argv, stdin=held, stdout=asyncio.subprocess.PIPE)
    try:
        assert await owner.stdout.readline() == b"Running.\n"
        assert is_running(claude.invocations[0].pid)
        owner.kill()
        async with asyncio.timeout(30):
            while is_running(claude.invocations[0].pid):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
    finally:
        os.close(holder)
        os.close(held)
        await owner.communicate()  # The fork holds its stdout too.


async def test_a_cancellation_while_the_cli_starts_ends_its_child_too(tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "child")
    children = []

    class SlowToReturn(subprocess.Popen):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            if not children:
                children.append(int(pipe.read_text()))
                task.cancel()

    async def use():
        argv = ["/bin/sh", "-c", "sleep 600 & echo $! > child; wait"]
        async with process.running(argv, cwd=str(tmp_path), env=os.environ, supervisor=None):
            await asyncio.Event().wait()

    monkeypatch.setattr(subprocess, "Popen", SlowToReturn)
    await asyncio.wait([task := asyncio.create_task(use())])
    assert task.cancelled()
    await until(lambda: not is_running(children[0]))
