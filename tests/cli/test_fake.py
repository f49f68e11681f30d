"""`turnwire fake`."""

import json
import signal
import sys

import pytest

from turnwire.testing import FakeCli, Reply

pytestmark = pytest.mark.slow

ASK = "claude -p {} </dev/null"


@pytest.fixture
def fake(turnwire, tmp_path):
    def run(script, shell, *options):
        (tmp_path / "script.yaml").write_text(script)
        return turnwire("fake", "claude", tmp_path / "script.yaml", *options, "--", "sh", "-c", shell)

    return run


def test_it_exits_with_the_commands_code_and_logs_each_prompt(fake, tmp_path):
    script, log = "- {when: Oslo, reply: Rain.}\n- {when: Never, reply: Unused.}\n- reply: Hello.", tmp_path / "log"
    done = fake(script, f"{ASK.format('Oslo')}; {ASK.format('Hi')}; exit 7", "--log", log)
    assert (done.returncode, done.stdout, done.stderr) == (7, "Rain.\nHello.\n", "")
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(line["prompt"], line["argv"]) for line in lines] == [("Oslo", ["-p", "Oslo"]), ("Hi", ["-p", "Hi"])]
    assert log.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("shell", "code", "said"),
    [
        ("true", 1, "script.yaml"),
        (f"{ASK.format('a')}; {ASK.format('b')} 2>/dev/null; true", 1, "no script is left"),
        (f"{ASK.format('a')}; claude mcp list 2>/dev/null; true", 1, "cannot run `claude mcp`"),
    ],
    ids=["a script too many", "a prompt too many", "a refusal"],
)
def test_it_fails_where_the_command_did_not_notice(fake, shell, code, said):
    done = fake("- reply: Hello.", shell)
    assert (done.returncode, said in done.stderr, "Traceback" in done.stderr) == (code, True, False)


def test_a_mistake_in_the_script_is_named_before_the_command_runs(fake):
    done = fake("- reply: Hello.\n- replay: Oops.", "echo ran")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Did you mean `reply`?" in done.stderr


@pytest.mark.parametrize(("script", "program"), [("missing.yaml", "true"), ("run.jsonl", "missing")])
def test_what_is_missing_is_named(turnwire, tmp_path, script, program):
    (tmp_path / "run.jsonl").write_bytes(Reply("Hi").encode("claude-cli"))
    done = turnwire("fake", "claude", tmp_path / script, "--", program)
    assert (done.returncode, "missing" in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_a_signal_reaches_the_command(start, tmp_path):
    (tmp_path / "script.yaml").write_text("- {always: true, reply: Hi.}")
    process = start("fake", "claude", tmp_path / "script.yaml", "--", "sh", "-c", f"{ASK.format('a')}; exec sleep 60")
    process.stdout.readline()
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM


def test_the_python_sdk_in_the_command_finds_the_fake_and_its_own_startup_file_still_runs(turnwire, tmp_path):
    (tmp_path / "script.yaml").write_text("[]")
    (tmp_path / "sitecustomize.py").write_text("print('Mine ran.')")
    # It only looks for the binary, so that a fault here cannot start the real one.
    code = """if True:
        import os, claude_agent_sdk as sdk
        from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport as Transport
        print(Transport("Hi", sdk.ClaudeAgentOptions())._find_cli() == os.environ["TURNWIRE_FAKE_CLAUDE"])"""
    done = turnwire(
        "fake", "claude", tmp_path / "script.yaml", "--", sys.executable, "-c", code, PYTHONPATH=str(tmp_path)
    )
    assert sorted(done.stdout.splitlines()) == ["Mine ran.", "Mine ran.", "True"]  # In turnwire and in the command.


def test_a_cassette_is_recorded_replayed_with_no_binary_and_refuses_another_prompt(turnwire, tmp_path):
    def ask(prompt, *options, then="true"):
        shell = f"echo {prompt} | claude -p; {then}"
        return turnwire("fake", "claude", tmp_path / "cassette", *options, "--", "sh", "-c", shell)

    with FakeCli("claude", "Rain.", "Not kept.") as live:
        assert ask("Oslo", "--record", live.path).stdout == "Rain.\n"
        assert ask("Oslo", "--record", live.path, then="exit 3").returncode == 3
    same, other = ask("Oslo", "--log", tmp_path / "log"), ask("Bergen")
    assert (same.returncode, same.stdout, json.loads((tmp_path / "log").read_text())["stdin"]) == (
        0,
        "Rain.\n",
        "Oslo\n",
    )
    assert (other.returncode, "Oslo" in other.stderr, "Bergen" in other.stderr) == (1, True, True)
