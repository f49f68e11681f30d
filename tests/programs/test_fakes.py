"""The real programs judge the fakes: one script is played to both, and the client must see the same."""

import json
import os
import re
import shlex
import subprocess

import claude_agent_sdk as sdk
import pytest

from tests.programs.differential import ALLOW, Client, RpcClient, Scene
from turnwire.testing import Call, FakeCli, RealCli, Reasoning, Reply, plugin
from turnwire.testing.cli import one_shot
from turnwire.testing.cli.claude.command_line import GRAMMAR

pytestmark = pytest.mark.programs
real_cli = plugin.real_cli  # The public fixture, in place of this folder's own.

ASKS = "--permission-prompt-tool stdio"
SKY = {"sdkMcpServers": ["sky"]}
UNKNOWN = "11111111-2222-4333-8444-555555555555"
DENY = {"behavior": "deny", "message": "Not today."}


def bash(command, result="", **options):
    return Call("Bash", {"command": command}, result=result, **options)


def write(path):
    return Call("Write", {"file_path": path, "content": "x"}, result=f"File created successfully at: {path}")


def read(path):
    return Call("Read", {"file_path": path}, result="")


def turn(*calls):
    """Each call has a message of its own, so that the real program asks about them in order."""
    return Reply(*(part for call in calls for part in (call, "Next.")))


def said(event, **fields):
    return {"hookSpecificOutput": {"hookEventName": event} | fields}


def pre(decision, **fields):
    return said("PreToolUse", permissionDecision=decision, **fields)


ECHO, TOUCH, NPM = bash("echo hi", "hi"), bash("touch made"), bash("npm run x")
WEATHER, ERASE = Call("weather", {"city": "Oslo"}), Call("mcp__sky__erase", {})
FAILING = bash("ls -d nope 2>/dev/null", "Exit code 2", is_error=True)
COMMANDS = """ls -la; cat a; grep -r x .; find . -delete; echo a > b; echo a | wc -l; ls && touch y; mkdir d; cp a c;
    cat ../outside; touch ../outside; echo $(date); env; sleep 0; printf x 2>&1; chmod +x a; chmod -x a && chown 0 a"""
SHELL = Reply(*(bash(command.strip()) for command in COMMANDS.split(";")), "Done.")
EVENTS = ["UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch", "Stop"]
GUARD = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "! grep -q touch || exit 2"}]}]}

SCENES = {
    "two prompts and a reset": Scene(
        [Reply(Reasoning("Hmm."), "One."), "Two.", "Three."],
        inputs=("a", {"message": {"role": "user", "content": "b"}, "origin": {"kind": "human"}}, "/clear", "c"),
    ),
    "nobody to ask": Scene([turn(ECHO, NPM, write("a"), WEATHER, read("../outside"), Call("Nope"))], greeting=SKY),
    "the client's answers": Scene(
        [turn(TOUCH, TOUCH, TOUCH, WEATHER)],
        ASKS,
        answers=[ALLOW, DENY, RuntimeError("Broken."), ALLOW | {"updatedInput": {"city": "Bergen"}}],
        greeting=SKY,
    ),
    "an answer that changes the rules": Scene(
        [turn(write("a"), write("b"))],
        ASKS,
        answers=[
            ALLOW | {"updatedPermissions": [{"type": "setMode", "mode": "acceptEdits", "destination": "session"}]}
        ],
    ),
    "a denial that interrupts": Scene([turn(TOUCH)], ASKS, answers=[DENY | {"interrupt": True}]),
    "allowed tools": Scene(
        [turn(TOUCH, NPM, WEATHER, ERASE, write("src/a.py"), write("b.py"))],
        "--allowedTools 'Bash(touch:*)' 'mcp__sky__weather,Edit(src/**)'",
        greeting=SKY,
    ),
    "disallowed tools": Scene(
        [turn(TOUCH, ECHO, write("a"), ERASE, WEATHER, read("keys/.env"))],
        "--allowedTools Bash mcp__sky --disallowedTools 'Bash(touch *)' Write mcp__sky__erase 'Read(.env)'",
        files={"keys/.env": "x"},
        greeting=SKY,
    ),
    "a tool that is like an allowed one": Scene([turn(write("a"))], "--allowedTools Edit"),
    "a tool that is like a disallowed one": Scene([turn(write("a"))], "--allowedTools Write --disallowedTools Edit"),
    "chosen tools": Scene([turn(ECHO)], "--tools Read,Write"),
    **{
        f"shell commands in {mode}": Scene(
            [SHELL],
            f"{ASKS} --permission-mode {mode} --allowedTools 'Bash(chmod *)'",
            answers=[DENY] * 20,
            files={"a": "x"},
            exact=False,
        )
        for mode in ("default", "acceptEdits")
    },
    "acceptEdits": Scene([turn(write("a"), write("../outside"))], "--permission-mode acceptEdits"),
    "dontAsk": Scene([turn(TOUCH, ECHO)], f"{ASKS} --permission-mode dontAsk"),
    "plan": Scene([turn(write("a"), WEATHER, ECHO)], "--permission-mode plan --allowedTools Write", greeting=SKY),
    "a change of mode": Scene(
        [turn(write("a")), turn(write("b"))],
        inputs=(
            "a",
            *({"subtype": "set_permission_mode", "mode": mode} for mode in ("x", "bypassPermissions", "acceptEdits")),
            "b",
        ),
    ),
    "every hook": Scene([turn(ECHO, FAILING, WEATHER)], ASKS, hooks={event: [] for event in EVENTS}, greeting=SKY),
    "matchers": Scene(
        [turn(ECHO, WEATHER)],
        ASKS,
        hooks={"PreToolUse:Bas": [], "PostToolUse:Read|Bash": [], "PreToolUse:^mcp__": []},
        greeting=SKY,
    ),
    "decisions before a call": Scene(
        [turn(TOUCH, TOUCH, TOUCH, ECHO, TOUCH, WEATHER)],
        ASKS,
        hooks={
            "PreToolUse": [
                pre("deny", permissionDecisionReason="No."),
                {"decision": "block", "reason": "Older."},
                pre("allow"),
                pre("ask"),
                RuntimeError("Broken."),
                pre("allow", updatedInput={"city": "Bergen"}),
            ]
        },
        greeting=SKY,
    ),
    "a hook that never answers": Scene([turn(ECHO)], hooks={"PreToolUse": [None]}, exact=False),
    "a hook that defers": Scene([turn(TOUCH)], hooks={"PreToolUse": [pre("defer")]}),
    "a hook that stops the turn": Scene([turn(ECHO)], hooks={"PostToolUse": [{"continue": False}]}),
    "a hook that changes a result": Scene(
        [turn(WEATHER)],
        "--allowedTools mcp__sky",
        hooks={"PostToolUse": [said("PostToolUse", updatedMCPToolOutput=[{"type": "text", "text": "Sun."}])]},
        greeting=SKY,
    ),
    "hooks around a turn": Scene(
        ["One.", "More.", "Last."],
        inputs=("a", "b", "c", "d"),
        hooks={
            "Stop": [{"decision": "block", "reason": "Go on."}, {}, {"continue": False}],
            "UserPromptSubmit": [
                {},
                {"decision": "block", "reason": "Rude."},
                {"continue": False, "stopReason": "No."},
            ],
        },
    ),
    "settings files": Scene(
        [turn(TOUCH, ECHO, write("a"), WEATHER)],
        files={
            ".claude/settings.json": json.dumps({"hooks": GUARD, "permissions": {"allow": ["mcp__sky"]}}),
            ".claude/settings.local.json": json.dumps({"outputStyle": "Concise", "permissions": {"allow": ["Write"]}}),
            ".claude/agents/a.md": "---\nname: filed\ndescription: From a file.\n---\nHelp.",
        },
        greeting=SKY | {"agents": {"given": {"description": "From the client.", "prompt": "Help."}}},
        exact=False,
    ),
    "a limit on turns": Scene([turn(ECHO, ECHO, ECHO)], "--max-turns 2"),
    "a structured answer": Scene([Reply(structured_output={"rain": True})], """--json-schema '{"type":"object"}'"""),
}


@pytest.fixture
def both(program, tmp_path):
    """`both(name, scripts, look)` gives what `look(path, cwd)` saw of the fake, and of the real program."""

    def play(name, scripts, look):
        (project := tmp_path / "project").mkdir(exist_ok=True)
        with RealCli(name, *scripts, binary=program(f"node_modules/.bin/{name}")) as real:
            expected = look(real.path, real.cwd)
        with FakeCli(name, *scripts) as fake:
            return look(fake.path, project), expected

    return play


def run(path, cwd, line, stdin=""):
    env = {"PATH": os.environ["PATH"], "HOME": str(cwd.parent / "home")}
    return subprocess.run([path, *shlex.split(line)], input=stdin, capture_output=True, text=True, cwd=cwd, env=env)


@pytest.mark.parametrize("name", SCENES)
def test_a_client_of_claude_sees_the_same(both, name):
    scene = SCENES[name]
    faked, real = both(
        "claude", scene.scripts, lambda path, cwd: Client(scene).play(path, cwd, shlex.split(scene.flags))
    )
    assert faked == real
    assert real["turn"]


def test_claude_resumes_the_same(both):
    def look(path, cwd):
        first = Client(Scene([]))
        first.play(path, cwd, [])
        (session,), seen = first.sessions, []
        lines = ["--resume {}", "--continue", "--resume {} --fork-session", "--session-id {}", f"--resume {UNKNOWN}"]
        for flags in [*lines, f"--resume {{}} --resume-session-at {UNKNOWN}"]:
            later = Client(Scene([]))
            seen.append((later.play(path, cwd, flags.format(session).split()), later.sessions == [session]))
        return seen

    faked, real = both("claude", ["One.", "Two.", "Three.", "Four."], look)
    assert faked == real
    assert [is_same for _, is_same in real] == [True, True, False, False, False, False]


CODEX, GEMINI = "exec --skip-git-repo-check", "--skip-trust -m gemini-3.1-pro-preview"
REJECTED = {
    "claude": [
        *("-p", "-p --allowedTools Bash hi", "-p hi --nope", "-p hi -x", "-p hi --model", "-p hi --verbose=1"),
        *("-p hi --output-format x", "-p hi --permission-mode x", "-p hi --output-format stream-json"),
        *("-p --input-format stream-json", "-p hi --include-partial-messages", "-p hi --replay-user-messages"),
        *("-p hi --session-id x", "-p hi --resume", "-p hi --resume abc", f"-p hi -c --session-id {UNKNOWN}"),
        *("-p hi --max-turns x", "-p hi --max-budget-usd 0", "-p hi --json-schema {", "-p hi --setting-sources x"),
        *("-p hi --mcp-config no.json", "-p hi --settings no.json", "-p hi --system-prompt-file no.md"),
    ],
    "codex": [f"{CODEX} {rest}" for rest in ("", "--full-auto hi", "-s x hi", "a b", "-m", f"resume {UNKNOWN} hi")],
    "gemini": [f"{GEMINI} {rest}" for rest in ("--nope hi", "-p a b", "-r abc hi")],
}


@pytest.mark.parametrize("name", REJECTED)
def test_the_same_command_lines_are_rejected(both, name):
    def look(path, cwd):
        return {line: (done.returncode, done.stdout) for line in REJECTED[name] if (done := run(path, cwd, line))}

    faked, real = both(name, [], look)
    assert faked == real
    assert all(code for code, _ in real.values())


@pytest.mark.parametrize(
    ("name", "line", "call"),
    [
        ("claude", "-pc hi there --allowedTools Read Bash", ECHO),
        (
            "codex",
            f"{CODEX} --yolo -o last.txt hi",
            Call("exec_command", {"cmd": "echo hi", "login": False}, result="hi"),
        ),
        (
            "gemini",
            f"{GEMINI} -y --no-sandbox --outputFormat text hi there",
            Call("run_shell_command", {"command": "echo hi"}, result="hi"),
        ),
    ],
)
def test_plain_output_is_the_same(both, name, line, call):
    def look(path, cwd):
        done = run(path, cwd, line)
        return done.returncode, done.stdout, [file.read_text() for file in cwd.glob("last.txt")]

    faked, real = both(name, [Reply("Let me look.", call, "It said hi.")], look)
    assert faked == real
    assert real[1].endswith("It said hi.\n")


@pytest.mark.parametrize(
    ("name", "line", "grammar"),
    [
        ("claude", "", GRAMMAR),
        ("codex", "", one_shot.CODEX),
        ("codex", "exec", one_shot.CODEX_EXEC),
        ("gemini", "", one_shot.GEMINI),
    ],
)
def test_a_fake_knows_every_option_in_the_real_help(program, name, line, grammar):
    with RealCli(name, binary=program(f"node_modules/.bin/{name}")) as real:
        text = run(real.path, real.cwd, f"{line} --help").stdout
    listed = {option for entry in re.findall(r"^ {2,6}(-\S+(?: -\S+)?)", text, re.M) for option in entry.split(", ")}
    assert "--model" in listed
    assert listed - {*grammar.options, *grammar.unfaked.split(), "--version", "-v", "-V"} == set()


TEXT = [{"type": "text", "text": "Go"}]


def talk_to_codex(ask):
    ask("initialize", clientInfo={"name": "test", "version": "1"})
    thread = ask("thread/start")["thread"]["id"]
    ask("turn/start", until="turn/completed", threadId=thread, input=TEXT)
    ask("thread/resume", threadId=UNKNOWN)
    fork = ask("thread/fork", threadId=thread)["thread"]["id"]
    ask("turn/start", until="turn/completed", threadId=fork, input=TEXT)
    return thread != fork, ask("thread/resume", threadId=thread)["thread"]["id"] == thread


def talk_to_gemini(ask):
    ask("initialize", protocolVersion=1)
    place = {"cwd": ask.cwd, "mcpServers": []}
    sessions = [ask("session/new", **place)["sessionId"] for _ in range(2)]
    for session in sessions:
        ask("session/prompt", sessionId=session, prompt=TEXT)
    ask("session/load", sessionId=UNKNOWN, **place)
    return len(set(sessions))


@pytest.mark.parametrize(
    ("name", "line", "talk"),
    [("codex", "app-server -c features.plugins=false", talk_to_codex), ("gemini", f"{GEMINI} --acp", talk_to_gemini)],
)
def test_a_client_of_json_rpc_sees_the_same(both, name, line, talk):
    def look(path, cwd):
        with RpcClient([path, *line.split()], cwd) as ask:
            return talk(ask), ask.seen

    faked, real = both(name, ["First answer.", "Second answer."], look)
    assert faked == real
    assert ("text", 1, " answer.") in real[1]


async def test_the_real_cli_fixture_is_what_the_sdk_starts_and_it_writes_files(real_cli, program, monkeypatch):
    monkeypatch.setenv("A_SECRET", "of the developer's")
    script = Reply(write("a.txt"), bash('echo "[$A_SECRET]" > b.txt'), "Written.")
    claude = real_cli("claude", script, binary=program("node_modules/.bin/claude"))
    options = sdk.ClaudeAgentOptions(cwd=claude.cwd, allowed_tools=["Write", "Bash"])
    *_, result = [message async for message in sdk.query(prompt="Go", options=options)]
    assert (result.result, len(claude.requests)) == ("Written.", 2)
    assert [(claude.cwd / name).read_text() for name in ("a.txt", "b.txt")] == ["x", "[]\n"]


def test_a_real_subagent_takes_the_next_script_while_its_parents_reply_waits(real_cli, program):
    task = {"description": "Ask", "prompt": "Rain?", "subagent_type": "general-purpose", "run_in_background": False}
    scripts = Reply(Call("Agent", task), "Parent's answer."), "Child's answer."
    claude = real_cli("claude", *scripts, binary=program("node_modules/.bin/claude"))
    assert run(claude.path, claude.cwd, "-p Go").stdout == "Parent's answer.\n"
    assert b"Child's answer." in claude.requests[-1].body
