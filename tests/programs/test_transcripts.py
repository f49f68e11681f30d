"""The files that the real CLIs keep of their conversations open in the debugger."""

import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from turnwire.cli.main import main
from turnwire.testing import Call, Reasoning, Reply

pytestmark = pytest.mark.programs

RUNS = {
    "claude": (["--allowedTools", "Bash", "-p"], Call("Bash", {"command": "echo rain"}), ".claude/projects/*/*.jsonl"),
    "codex": (["exec", "--skip-git-repo-check"], Call("exec_command", {"cmd": "echo rain"}), ".codex/**/rollout-*"),
    "gemini": (
        ["--skip-trust", "--model", "gemini-3.1-pro-preview", "-p"],
        Call("list_directory", {"dir_path": "."}),
        ".gemini/tmp/*/chats/*",
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_healthy_conversation_has_all_its_content_and_no_finding(name, real_cli, replay_server):
    arguments, call, pattern = RUNS[name]
    server = replay_server(Reply(Reasoning("Hmm."), "Let me look.", call), Reply("It rains."))
    cli = real_cli(name, server.url)
    command = [cli.binary, *arguments, "Weather?"]
    subprocess.run(command, env=cli.env, cwd=cli.cwd, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    (path,) = Path(cli.env["HOME"]).glob(pattern)
    report = json.loads(CliRunner().invoke(main, ["inspect", "--json", str(path)]).stdout)
    thought, text, made, answer = (block for message in report["messages"] for block in message["blocks"])
    assert [block["text"] for block in (thought, text, answer)] == ["Hmm.", "Let me look.", "It rains."]
    assert (made["name"], json.loads(made["text"]), bool(made["result"]["text"])) == (call.name, call.input, True)
    assert "User: Weather?" in [notice["text"] for notice in report["notices"]]
    assert (report["usage"]["input_tokens"], report["findings"]) == (20, [])
