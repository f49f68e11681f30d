"""The real CLIs accept the kit's bytes, and print what the kit's fakes of them print."""

import subprocess

import pytest

import turnwire as tw
from turnwire.testing import Call, Reasoning, Reply

pytestmark = pytest.mark.programs

CLIS = {
    "claude": (
        "claude-cli",
        "-p --output-format stream-json --verbose --include-partial-messages "
        "--permission-mode manual --allowedTools Bash",
        Call("Bash", {"command": "echo hello"}),
    ),
    "codex": (
        "codex-cli",
        "exec --json --skip-git-repo-check --sandbox workspace-write -",
        Call("exec_command", {"cmd": "echo hello", "login": False}),
    ),
    "gemini": (
        "gemini-cli",
        "--output-format stream-json --skip-trust --model gemini-3.1-pro-preview "
        "--allowed-tools run_shell_command(echo)",
        Call("run_shell_command", {"command": "echo hello"}),
    ),
}


def meaning(output, dialect):
    parser = tw.parser(dialect)
    events = parser.feed(output) + parser.close()
    assert events[-1].failure is None
    return [
        (event.type, event.text.strip())
        for event in events
        if event.type in ("reasoning.end", "text.end", "tool.result")
    ]


@pytest.mark.parametrize("name", CLIS)
def test_a_real_cli_and_its_fake_tell_the_same_turn(replay_server, real_cli, fake_cli, name):
    dialect, flags, call = CLIS[name]
    opening = Reasoning("Run it."), "Let me check."
    server = replay_server(Reply(*opening, call), "It said hello.")
    cli = real_cli(name, server.url)
    real = subprocess.run([cli.binary, *flags.split()], input=b"Go", capture_output=True, env=cli.env, cwd=cli.cwd)
    assert real.returncode == 0, real.stderr

    fake = fake_cli(name, Reply(*opening, Call(call.name, call.input, result="hello"), "It said hello."))
    faked = subprocess.run([fake.path, *flags.split()], input=b"Go", capture_output=True)
    assert meaning(real.stdout, dialect) == meaning(faked.stdout, dialect)
    assert meaning(real.stdout, dialect)[-2:] == [("tool.result", "hello"), ("text.end", "It said hello.")]
