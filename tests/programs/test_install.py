"""The package as a user gets it: installed outside the checkout, with no extra."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from turnwire.testing import Reply

ROOT = Path(__file__).parents[2]
pytestmark = [pytest.mark.programs, pytest.mark.timeout(600)]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_package_runs_the_main_job(source, tmp_path, replay_server):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "--quiet", source(tmp_path)], check=True)

    def turnwire(*args):
        env = {"HOME": str(tmp_path), "ANTHROPIC_API_KEY": "dummy"}
        command = [tmp_path / "venv/bin/turnwire", *args]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    (tmp_path / "reply.sse").write_bytes(Reply("Hello there.").encode("openai-chat"))
    assert "Hello there." in turnwire("parse", "reply.sse").stdout
    assert turnwire("inspect", "reply.sse", "--html", "page.html").returncode == 0

    url = replay_server("No rain.").url
    run = turnwire("run", "anthropic:m", "Rain?", "--base-url", url, "--json", "--db", "agent.db", "--session", "s")
    events = [json.loads(line) for line in run.stdout.splitlines()]
    assert [event["text"] for event in events if event["type"] == "text.end"] == ["No rain."]
    assert (run.returncode, run.stderr, events[-1]["type"]) == (0, "", "turn.end")

    assert "turnwire[host]" in turnwire("serve", "--model", "anthropic:m", "--db", ":memory:").stderr
    assert list(tmp_path.glob("venv/lib/*/site-packages/turnwire/py.typed"))
