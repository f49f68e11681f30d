"""The package as a user gets it: installed outside the checkout, from a wheel or a git URL."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from turnwire.testing import Call, Reply

ROOT = Path(__file__).parents[2]
pytestmark = [pytest.mark.programs, pytest.mark.timeout(600)]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT], check=True)
    return next(folder.glob("*.whl")).as_uri()


def git_url(folder):
    return "git+" + ROOT.as_uri().replace("file://", "file://localhost")  # An older pip wants a host here.


def test_a_package_with_no_extra_runs_the_main_job(tmp_path, replay_server):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "--quiet", wheel(tmp_path)], check=True)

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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run_in_bash(script, folder, env):
    """What the script prints. Its servers end with it, also if it fails."""
    with (folder / "output.txt").open("w+") as output:
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "start_new_session": True}
        shell = subprocess.Popen(["bash", "-ec", script], cwd=folder, env=env, **options)
        try:
            with suppress(subprocess.TimeoutExpired):
                shell.wait(500)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        printed = output.read()
    assert shell.wait() == 0, printed
    return printed


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_tutorial_runs_as_written(source, tmp_path, replay_server):
    page = (ROOT / "docs/tutorial.md").read_text()
    files = dict(re.findall(r"^`([\w.]+)`:\n\n```py\n(.*?)^```", page, re.M | re.S))
    commands = re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S)
    assert 2 * (len(files) + len(commands)) == page.count("```"), "A block of the tutorial would not run."
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    script = "".join(commands)
    blanks = {"git+REPOSITORY_URL": source(tmp_path), "YOUR_KEY": "dummy-key", "PORT=8000": f"PORT={free_port()}"}
    for blank, value in blanks.items():
        assert script.count(blank) == 1
        script = script.replace(blank, value)

    api = replay_server(
        "Hei!",
        Reply(Call("forecast", {"city": "Oslo"})),
        "Leave it at home.",
        "Where in Norway?",
        Reply(Call("forecast", {"city": "Bergen"})),
        Reply("drip " * 1000).delay(0.1).stall(-3),
        "Spend the day in a museum.",
        strict=True,
    )
    for_pip = re.compile(r"PIP_|HOME$|XDG_|SSL_CERT|REQUESTS_CA|\w+_proxy$", re.I)
    env = {name: value for name, value in os.environ.items() if for_pip.match(name)}
    python = Path(sys.base_prefix, "bin")
    env |= {"PATH": f"{python}:{os.defpath}", "ANTHROPIC_BASE_URL": api.url, "no_proxy": "127.0.0.1"}
    printed = run_in_bash(script, tmp_path, env)

    steps = ["Hei!", "[looking up Oslo]", "Leave it at home.", "That cost $0.", "2 passed", "Where in Norway?"]
    steps += ["[looking up Bergen]", "tool.result", "drip", "Serving on", "Spend the day in a museum."]
    assert re.search(".*".join(map(re.escape, steps)), printed, re.S), printed
    assert printed.count("[looking up Bergen]") == 1
    assert "drip" not in printed.rpartition("Serving on")[2]
    assert ["dummy-key" in str(request.headers) for request in api.requests] == [True] * 7
    assert api.requests[-1].json["messages"] == api.requests[-2].json["messages"]
