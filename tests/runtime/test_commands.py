"""`turnwire sessions` and `turnwire run --db`."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.runtime.support import agent, check_session, entries, talk, until
from turnwire.cli.main import main
from turnwire.testing import Reply, Text

pytestmark = pytest.mark.slow


@pytest.fixture
def cli(location):
    async def run(*arguments, db=location, stdin=None):
        return await asyncio.to_thread(CliRunner().invoke, main, [*map(str, arguments), "--db", db], input=stdin)

    return run


def lines_of(result):
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


async def test_list_show_and_tail_work_beside_a_running_runtime(start, cli):
    runtime = await start(agent("One.", "Two.", always="Other."))
    await talk(runtime)
    await talk(runtime)
    await asyncio.gather(*(talk(runtime, f"more{number:03}") for number in range(120)))
    listed = lines_of(await cli("sessions", "list", "--json"))
    assert (len(listed), listed[-1]["id"], listed[-1]["state"]) == (121, "s", "idle")
    assert "30 tokens" in (await cli("sessions", "list")).stdout.splitlines()[-1]
    assert "assistant\n│ One.\n" in (await cli("sessions", "show", "s")).stdout
    assert len(lines_of(await cli("sessions", "show", "s", "--json", "--limit", 3))[0]["messages"]) == 3
    last = (await cli("sessions", "tail", "s")).stdout
    assert ("│ Two." in last, "One." in last) == (True, False)
    whole = lines_of(await cli("sessions", "tail", "s", "--after", 0, "--json"))
    assert [entry["seq"] for entry in whole] == [entry.seq for entry in await entries(runtime)]


async def test_list_and_show_know_a_sessions_owner(start, cli):
    runtime = await start()
    await talk(runtime, owner="ann")
    await talk(runtime, "other")
    assert [each["id"] for each in lines_of(await cli("sessions", "list", "--owner", "ann", "--json"))] == ["s"]
    assert "owner: ann" in (await cli("sessions", "show", "s")).stdout


async def test_tail_follows_until_it_is_interrupted(start, location):
    runtime = await start()
    await talk(runtime)
    command = [sys.executable, "-m", "turnwire", "sessions", "tail", "s", "-f", "--json", "--db", location]
    tail = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        for text in ("Hi", "Again"):
            while (event := json.loads(await tail.stdout.readline())["event"])["type"] != "turn.start":
                pass
            assert event["input"] == text
            await talk(runtime, text="Again")
    finally:
        tail.send_signal(signal.SIGINT)
    assert await tail.wait() == 130


@pytest.mark.parametrize("command", [["show"], ["show", "--json"], ["tail"], ["tail", "--json"], ["export"]])
async def test_stored_text_cannot_command_the_terminal(start, cli, command):
    await talk(await start(agent(Reply(Text("\x1b[2J\x9b\u202e")))))
    result = await cli("sessions", *command, "s")
    assert (result.exit_code, set(result.stdout) & set("\x1b\x9b\u202e")) == (0, set())


async def test_a_session_moves_through_a_private_file_and_can_be_deleted(start, cli, new_location, tmp_path):
    runtime, other, file = await start(), new_location("other"), tmp_path / "s.jsonl"
    await talk(runtime)
    assert (await cli("sessions", "export", "s", "-o", file)).exit_code == 0
    assert (await cli("sessions", "export", "missing", "-o", file)).exit_code == 2
    assert (file.stat().st_mode & 0o777, file.read_text()) == (0o600, (await cli("sessions", "export", "s")).stdout)
    assert (await cli("sessions", "import", file, db=other)).stdout == "s\n"
    assert (await cli("sessions", "import", "-", "--as", "t", db=other, stdin=file.read_text())).stdout == "t\n"
    for _ in range(2):
        assert (await cli("sessions", "delete", "s", db=other)).exit_code == 0
    moved = await start(database=other)
    assert (await entries(moved), await entries(moved, "t")) == ([], await entries(runtime))


async def test_release_records_its_reason(start, cli, tamper):
    runtime = await start()
    await talk(runtime)
    await runtime.close()
    await tamper("UPDATE turnwire_sessions SET quarantine = 'Group 7 may be running.'")
    assert "quarantine: Group 7" in (await cli("sessions", "show", "s")).stdout
    assert (await cli("sessions", "release", "s", "--reason", "Checked.")).exit_code == 0
    shown = (await cli("sessions", "show", "s")).stdout
    assert ("released: Checked." in shown, "idle" in shown) == (True, True)


async def test_each_mistake_is_one_line_that_names_its_cause(start, cli, tmp_path):
    await (await start()).close()
    mistakes = {
        "SESSION_NOT_FOUND": await cli("sessions", "tail", "nobody"),
        "line 2": await cli("sessions", "import", "-", stdin="\nnonsense\n"),
        "no Turnwire store": await cli("sessions", "delete", "s", db=str(tmp_path / "typo.db")),
        "Cannot write": await cli("sessions", "export", "s", "-o", tmp_path / "missing" / "s.jsonl"),
    }
    for cause, result in mistakes.items():
        assert (result.exit_code, cause in result.stderr, result.stderr.count("\n")) == (2, True, 1), result.output
    assert not (tmp_path / "typo.db").exists()


def turnwire_run(*arguments):
    """In a process of its own, since `run` handles signals."""
    command = [sys.executable, "-m", "turnwire", "run", *map(str, arguments)]
    return asyncio.to_thread(subprocess.run, command, capture_output=True, encoding="utf-8")


async def test_run_keeps_its_turn_and_goes_on_with_a_session(location, passively, fixtures):
    model = f"replay:{fixtures / 'demo' / '2.sse'}"
    first = await turnwire_run(model, "One", "--db", location)
    session = first.stderr.removeprefix("Session ").strip()
    second = await turnwire_run(model, "Two", "--db", location, "--session", session, "--json")
    assert (first.returncode, second.returncode, second.stderr) == (0, 0, "")
    log = await check_session(await passively(), session)
    assert [entry.event.input for entry in log if entry.event.type == "turn.start"] == ["One", "Two"]
    assert len(second.stdout.splitlines()) == len(log) // 2
    lone = await turnwire_run(model, "Hi", "--session", session)
    assert (lone.returncode, "needs --db" in lone.stderr) == (2, True)


async def test_an_export_follows_a_symlink_and_replaces_neither_a_pipe_nor_the_store(start, cli, tmp_path):
    store, link, pipe = tmp_path / "own.db", tmp_path / "link", tmp_path / "pipe"
    await talk(await start(database=store))
    link.symlink_to("s.jsonl")
    os.mkfifo(pipe)
    codes = [(await cli("sessions", "export", "s", "-o", to, db=str(store))).exit_code for to in (link, pipe, store)]
    assert (codes, link.is_symlink(), pipe.is_fifo()) == ([0, 2, 2], True, True)
    assert (await cli("sessions", "export", "s", "-o", "-", db=str(store))).stdout == link.read_text()


@pytest.mark.parametrize("callbacks", ["kept", "forgotten", "never had"])
async def test_run_leaves_a_crashed_turn_to_an_application_that_has_callbacks(
    start, cli, victim, location, tmp_path, callbacks
):
    crashed = await victim("mid_text" if callbacks == "never had" else "settling")
    if callbacks == "never had":
        await crashed.until("ready")
    await (crashed.kill() if callbacks == "never had" else crashed.rest())
    if callbacks == "forgotten":
        assert (await cli("sessions", "forget-callbacks")).exit_code == 0
    (reply := tmp_path / "reply.sse").write_bytes(Reply("Hello.").encode("anthropic"))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "turnwire", "run", f"replay:{reply}", "Hi", "--db", location),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    out, err = await process.communicate()
    assert (b"Hello." in out, b"forget-callbacks" in err) == (callbacks != "kept", callbacks == "kept")
    settled = []

    async def bill(tx, turn):
        settled.append(turn.session)

    await check_session(await start(on_settle=bill))
    assert settled == ["s"] * (callbacks == "kept")


async def test_delete_leaves_the_last_step_to_an_application_with_on_delete(start, cli):
    deleted = []

    async def forget(tx, session):
        deleted.append(session)

    runtime = await start(on_delete=forget)
    await talk(runtime)
    await runtime.close()
    result = await cli("sessions", "delete", "s")
    assert (result.exit_code, "completes the deletion" in result.stderr) == (0, True)
    await start(on_delete=forget)
    await until(lambda: deleted == ["s"])


async def test_backup_copies_a_sqlite_store_beside_its_runtime(start, cli, location, tmp_path):
    runtime = await start()
    await talk(runtime)
    result = await cli("sessions", "backup", tmp_path / "copy.db")
    if location.startswith("postgres"):
        assert (result.exit_code, "pg_dump" in result.stderr) == (2, True)
    else:
        assert await check_session(await start(database=tmp_path / "copy.db")) == await entries(runtime)
