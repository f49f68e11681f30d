"""What the fakes decide by themselves. tests/programs/test_fakes.py holds them to the real programs."""

import json
import subprocess
import tempfile
import time

import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

from turnwire.testing import Call, FakeCli, HttpError, RealCli, Reply

TALK = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
PROMPT = {"type": "user", "message": {"role": "user", "content": "Go"}}
LS = Call("Bash", {"command": "ls"}, result="a.py")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "config"))
    return tmp_path / "project"


def run(*argv, lines=()):
    stdin = "".join(json.dumps(line) + "\n" for line in lines)
    return subprocess.run(argv, input=stdin, capture_output=True, text=True)


def result(*flags):
    return json.loads(run("claude", "-p", "Go", "--output-format", "json", *flags).stdout)


def control(subtype, **fields):
    return {"type": "control_request", "request_id": subtype, "request": {"subtype": subtype} | fields}


def command_hook(event, command, **fields):
    return json.dumps({"hooks": {event: [{"hooks": [{"type": "command", "command": command} | fields]}]}})


@pytest.mark.parametrize(
    ("tool", "subject", "flags", "runs"),
    [
        ("Bash", "git status | head -3", [], True),
        ("Bash", "ls\nrm a", [], False),
        ("Bash", "echo 'a; rm b'", [], True),
        ("Bash", "ls >out", [], False),
        ("Bash", "npm test", ["--allowedTools", "Bash(npm test *)"], True),
        ("Bash", "npm tester", ["--allowedTools", "Bash(npm test *)"], False),
        ("Bash", "npm test; npm publish", ["--allowedTools", "Bash(npm test:*)"], False),
        ("Bash", "git commit -m 'a (b), c'", ["--allowedTools", "Read,Bash(git commit *) Edit"], True),
        ("Bash", "rm a", ["--dangerously-skip-permissions"], True),
        ("Bash", "ls && rm a", ["--permission-mode", "bypassPermissions", "--disallowedTools", "Bash(rm *)"], False),
        ("Write", "a/b/c.py", ["--allowedTools", "Edit(a/**/*.py)"], True),
        ("Write", "a.py", ["--allowedTools", "Write", "--disallowedTools", "Edit"], True),
        ("Write", "a.py", ["--allowedTools", "Edit"], False),
        ("Read", "/srv/a", ["--add-dir", "/srv"], True),
        ("Read", "/srv2/a", ["--add-dir", "/srv"], False),
        ("Read", "/srv/a", ["--allowedTools", "Read(//srv/**)"], True),
        ("WebFetch", "https://a.test/x", ["--allowedTools", "WebFetch(domain:a.test)"], True),
        ("WebFetch", "https://b.test/x", ["--allowedTools", "WebFetch(domain:a.test)"], False),
        ("mcp__a__b", "", ["--allowedTools", "mcp__a__*"], True),
        ("mcp__ab__c", "", ["--allowedTools", "mcp__a"], False),
    ],
)
def test_a_call_runs_only_if_the_rules_let_it(fake_cli, tool, subject, flags, runs):
    key = {"Bash": "command", "WebFetch": "url"}.get(tool, "file_path")
    fake_cli("claude", Reply(Call(tool, {key: subject}, result="It ran."), "Done."))
    (given,) = (frame["message"]["content"][0] for frame in result("--verbose", *flags) if frame["type"] == "user")
    assert (given["content"] == "It ran.") is runs


@pytest.mark.parametrize(
    ("name", "script", "argv", "lines", "named"),
    [
        ("claude", Reply(Call("Bash", {"command": "ls"})), ["-p", "Go"], [], "needs a `result`"),
        ("claude", Reply(Call("WebSearch", result="")), ["-p", "Go", "--permission-mode", "auto"], [], "`auto`"),
        ("claude", Reply(Call("Agent", result="")), ["-p", "Go", "--forward-subagent-text"], [], "subagent"),
        ("claude", "Hi", ["-p", "Go", "--settings", command_hook("Stop", "", type="prompt")], [], "'prompt'"),
        ("claude", "Hi", ["-p", "Go", "--worktree"], [], "--worktree"),
        ("claude", "Hi", ["-p", "/compact"], [], "/compact"),
        ("claude", "Hi", ["auth", "status"], [], "claude auth"),
        ("claude", "Hi", TALK, [control("rewind_files")], "rewind_files"),
        ("claude", Reply(LS).encode("claude-cli"), ["-p", "Go", "--disallowedTools", "Bash"], [], "disallowed"),
        ("claude", Reply(LS).encode("claude-cli"), ["Go", "--settings", command_hook("PreToolUse", ":")], [], "hooks"),
        ("codex", "Hi", ["login"], [], "`codex` command"),
        ("codex", "Hi", ["app-server"], [{"id": 1, "method": "model/list"}], "model/list"),
        ("gemini", "Hi", ["--acp"], [{"id": 1, "method": "session/nope"}], "session/nope"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_fake_cannot_do_fails_the_test(name, script, argv, lines, named):
    with pytest.raises(AssertionError, match="A fake binary cannot") as refusal, FakeCli(name, script) as fake:
        done = run(fake.path, *argv, lines=lines)
    assert named in str(refusal.value)
    assert named in done.stdout + done.stderr


def test_a_rejected_command_line_uses_no_script_and_a_stand_in_takes_any(fake_cli):
    claude, _ = fake_cli("claude"), fake_cli("other", "Hello.")
    done = run("claude", "-p", "Go", "--nope")
    assert (done.returncode, done.stderr, claude.played) == (1, "error: unknown option '--nope'\n", 0)
    assert run("other", "--nope", "Go").stdout == "Hello.\n"


@pytest.mark.parametrize("line", ["Go", '{"type": "user", "content": "Go"}'])
def test_a_line_that_is_no_message_is_rejected(fake_cli, line):
    fake_cli("claude")
    done = subprocess.run(["claude", *TALK], input=f"{line}\n", capture_output=True, text=True)
    assert (done.returncode, "Error parsing streaming input" in done.stderr) == (1, True)


def test_a_failed_turn_leaves_claude_ready_for_the_next_prompt(fake_cli):
    fake_cli("claude", HttpError(500), "Better.", HttpError(500))
    done = run("claude", *TALK, lines=[PROMPT] * 3)
    failed = [frame["is_error"] for frame in map(json.loads, done.stdout.splitlines()) if frame["type"] == "result"]
    assert (failed, done.returncode) == ([True, False, True], 1)


def test_a_stop_hook_that_blocks_takes_another_script_and_the_result_counts_both(fake_cli):
    fake_cli("claude", Reply("One.", cost_usd=1), Reply("Two.", cost_usd=2))
    ending = result("--settings", command_hook("Stop", "grep -q Two || exit 2"))
    assert (ending["result"], ending["total_cost_usd"], ending["usage"]["input_tokens"]) == ("Two.", 3, 20)


@pytest.mark.parametrize("start_takes", [0, 0.2])
def test_a_hooks_command_is_stopped_at_its_timeout(fake_cli, monkeypatch, start_takes):
    class Slow(subprocess.Popen):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            time.sleep(start_takes)

    monkeypatch.setattr(subprocess, "Popen", Slow)
    fake_cli("claude", Reply(LS, "Done."))
    assert result("--settings", command_hook("PreToolUse", "sleep 600; :", timeout=0.05))["result"] == "Done."


def test_a_reply_that_costs_too_much_ends_as_over_budget(fake_cli):
    fake_cli("claude", Reply("Dear.", cost_usd=2))
    assert result("--max-budget-usd", "1")["subtype"] == "error_max_budget_usd"


def test_a_developers_own_folders_are_neither_read_nor_written(fake_cli, project, tmp_path, monkeypatch):
    fake_cli("claude", always=Reply(LS, "Done."))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "elsewhere"))
    for folder in (tmp_path / "config", project / ".claude"):
        folder.mkdir()
        (folder / "settings.json").write_text(command_hook("PreToolUse", "exit 2"))
    assert result()["permission_denials"] == []
    assert len(result("--setting-sources", "project")["permission_denials"]) == 1
    assert [file.name for file in (tmp_path / "config").iterdir()] == ["settings.json"]


def test_the_sdk_reads_a_fork_from_its_transcript_and_another_fake_resumes_it(fake_cli, project):
    fake_cli("claude", "One.", "Two.")
    first = result()["session_id"]
    fork = result("--resume", first, "--fork-session")["session_id"]
    fake_cli("claude", "New.", "Three.")
    assert result()["session_id"] not in (first, fork)
    assert result("--resume", fork)["session_id"] == fork
    said = [sdk.get_session_messages(session, directory=str(project)) for session in (first, fork)]
    assert [len(messages) for messages in said] == [2, 6]


@pytest.mark.parametrize(
    ("name", "new", "latest"),
    [("codex", ["exec", "--json"], ["resume", "--last"]), ("gemini", ["-o", "stream-json"], ["--resume", "latest"])],
)
def test_the_latest_conversation_can_be_resumed(fake_cli, name, new, latest):
    fake_cli(name, always="Hi.")
    first, second, resumed = (run(name, *new, *more, "Go").stdout.split("\n")[0] for more in ([], [], latest))
    assert first != second == resumed


def test_gemini_prints_one_object_for_json(fake_cli):
    fake_cli("gemini", Reply("Let me look.", LS, "One file."))
    assert json.loads(run("gemini", "-o", "json", "-p", "Go").stdout)["response"] == "One file."


def test_the_sdk_finds_the_fake_only_while_it_is_open():
    find = SubprocessCLITransport("Go", sdk.ClaudeAgentOptions())._find_cli
    with FakeCli("claude") as fake:
        assert find() == str(fake.path)
    assert "_bundled" in find()


def test_a_real_cli_gets_what_its_caller_adds_but_nothing_that_the_test_inherited(fake_cli, tmp_path, monkeypatch):
    (program := tmp_path / "codex").write_text("#!/bin/sh\nenv")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("INHERITED", "secret")
    fake_cli("codex")
    with RealCli("codex") as real:
        monkeypatch.setenv("OPENAI_API_KEY", "secret")
        monkeypatch.setenv("ADDED", "switch")
        printed = run(real.path).stdout
    assert (real.binary, "secret" in printed) == (program, False)
    assert {"ADDED=switch", f"HOME={real.env['HOME']}"} <= set(printed.splitlines())
    with pytest.raises(FileNotFoundError, match="was not found"):
        RealCli("codex", binary=tmp_path / "none")
