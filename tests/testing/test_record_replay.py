import json
import os
import signal
import socket
import stat
import subprocess
import sys
import time
from contextlib import contextmanager

import anthropic
import httpx
import pytest

from turnwire.recording.program import record_program
from turnwire.recording.tape import Tape
from turnwire.testing import Gate, HttpError, Recording, Reply

pytestmark = [pytest.mark.usefixtures("stub_requests"), pytest.mark.slow]

TURNWIRE = [sys.executable, "-m", "turnwire"]
CLAUDE = ["claude", "-p", "--output-format", "stream-json", "--verbose"]
KEY = "my-very-own-secret"
STREAM = {"stream": True}


@contextmanager
def listening(*arguments):
    with subprocess.Popen([*TURNWIRE, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
    assert process.returncode == 0


def turnwire(*arguments, **options):
    return subprocess.run([*TURNWIRE, *arguments], input=b"Hi", capture_output=True, **options)


def everything_in(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir())


def test_a_reply_is_saved_exactly_and_replayed_at_its_pace(replay_server, tmp_path):
    reply, out = Reply("one two").pause(0.3, "one"), tmp_path / "out"
    upstream = replay_server(HttpError(429, retry_after=0.01), reply)
    with listening("record", out, "--upstream", f"{upstream.url}/gateway") as url:
        httpx.post(f"{url}/v1/messages", json=STREAM)
        received = httpx.post(f"{url}/v1/messages?beta=true", json=STREAM, headers={"x-api-key": KEY}).content
    request = upstream.requests[1]
    assert (request.path, request.query, request.headers["x-api-key"]) == (
        "/gateway/v1/messages",
        {"beta": "true"},
        KEY,
    )
    assert (out / "002.sse").read_bytes() == received
    assert sum(size for _, size in json.loads((out / "002.sse.timing.json").read_text())["chunks"]) == len(received)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [out, *out.iterdir()]} == {0o700, 0o600}

    with listening("replay", out) as url:
        client = anthropic.Anthropic(base_url=url, api_key="k")
        started = time.monotonic()
        with client.messages.stream(model="m", max_tokens=9, messages=[]) as stream:
            assert stream.get_final_text() == "one two"
        assert time.monotonic() - started >= 0.3
        again = httpx.post(f"{url}/v1/messages")
        assert (again.status_code, again.headers["retry-after"]) == (429, "1")


def test_keys_and_cookies_are_never_saved_even_when_echoed(replay_server, tmp_path):
    secrets = [KEY, "key-in-the-query", "cookie-from-client", "cookie-from-server", "sk-added0by0the0gateway0"]
    echo = " ".join(secrets[:3])
    error = HttpError(401, " ".join(secrets), headers={"set-cookie": f"id={secrets[3]}; Path=/", "request-id": KEY})
    upstream = replay_server(error, Recording(f"data: {echo}\n\n".encode()).rechunk(3).delay(0.001))
    headers = {"authorization": f"Bearer {KEY}", "cookie": f"a=b; id={secrets[2]}"}
    with listening("record", tmp_path, "--upstream", upstream.url) as url:
        responses = [httpx.post(f"{url}/v1/responses?key={secrets[1]}", json=STREAM, headers=headers) for _ in range(2)]
        assert httpx.post(f"{url}/oauth/token").status_code == 404
    assert (responses[0].cookies["id"], KEY in responses[1].text) == (secrets[3], True)
    assert len(list(tmp_path.iterdir())) == 4
    assert [secret for secret in secrets if secret.encode() in everything_in(tmp_path)] == []


def test_a_stream_that_breaks_or_is_still_open_is_saved_as_far_as_it_came(replay_server, tmp_path):
    (tmp_path / "007.sse").write_bytes(b"earlier")
    upstream = replay_server(Reply("one two").drop("one"), Reply("one two").stall("one"))
    with httpx.Client() as client, listening("record", tmp_path, "--upstream", upstream.url) as url:
        with pytest.raises(httpx.RemoteProtocolError):
            client.post(f"{url}/v1/messages", json=STREAM)
        lines = client.send(client.build_request("POST", f"{url}/v1/messages", json=STREAM), stream=True).iter_lines()
        assert any('"one"' in line for line in lines)
    assert (tmp_path / "007.sse").read_bytes() == b"earlier"
    assert all((tmp_path / name).read_bytes().endswith(b'"one"}}\n\n') for name in ("008.sse", "009.sse"))
    with pytest.raises(httpx.RemoteProtocolError):
        httpx.post(f"{replay_server(tmp_path / '008.sse').url}/v1/messages")


def test_an_upstream_that_is_down_gives_a_502_and_no_file(replay_server, tmp_path):
    upstream = replay_server()
    with listening("record", tmp_path, "--upstream", upstream.url) as url:
        upstream.close()
        assert httpx.post(f"{url}/v1/messages", json=STREAM).status_code == 502
    assert list(tmp_path.iterdir()) == []


def test_a_cli_is_recorded_on_the_way_through_and_a_fake_plays_it_back(fake_cli, tmp_path):
    claude = fake_cli("claude", Reply(f"It is {KEY}").stderr("a warning").exit(3))
    run = turnwire("record", tmp_path, "--", *CLAUDE, env=os.environ | {"ANTHROPIC_API_KEY": KEY})
    assert (run.returncode, claude.invocations[0].stdin) == (3, "Hi")
    assert b"a warning" in run.stderr
    masked = run.stdout.replace(KEY.encode(), b"*" * len(KEY))
    assert (tmp_path / "001.jsonl").read_bytes() == masked != run.stdout

    claude.add(Recording(tmp_path / "001.jsonl", timed=True))
    again = subprocess.run(CLAUDE, input=b"Hi", capture_output=True)
    assert (again.returncode, again.stdout) == (3, masked)


@pytest.mark.parametrize("arguments", [["--api-key", KEY], [f"--auth-token={KEY}"], ["-c", f'mock.api_key="{KEY}"']])
def test_a_key_in_a_programs_arguments_is_not_saved(tmp_path, arguments):
    assert KEY.encode() in turnwire("record", tmp_path, "--", "echo", *arguments).stdout
    assert KEY.encode() not in everything_in(tmp_path)


def test_off_posix_a_program_is_refused_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.delattr(signal, "SIGHUP")
    with pytest.raises(OSError, match="POSIX"):
        record_program(["touch", str(tmp_path / "ran")], Tape(tmp_path / "1.jsonl", []))
    assert not list(tmp_path.iterdir())


def test_a_child_that_holds_the_pipe_does_not_hold_up_the_recorder(fake_cli, tmp_path):
    fake_cli("claude", Reply("Hello.").leave_child())
    assert subprocess.run([*TURNWIRE, "record", tmp_path, "--", "claude", "-p"], input=b"Hi").returncode == 0
    assert (tmp_path / "001.jsonl").read_text() == "Hello.\n"


def test_a_signal_reaches_the_recorded_cli_and_its_output_is_kept(fake_cli, tmp_path):
    gate, out = Gate(), tmp_path / "run.jsonl"
    fake_cli("claude", Reply("Hi").hold(gate, 1))
    with subprocess.Popen([*TURNWIRE, "record", out, "--", *CLAUDE, "Hi"], stdout=subprocess.PIPE) as process:
        first = process.stdout.readline()
        process.terminate()
    assert (process.returncode, out.read_bytes()) == (128 + signal.SIGTERM, first)


def test_bad_usage_gets_one_clear_line_and_changes_nothing(tmp_path):
    (tmp_path / "cli.jsonl").write_bytes(Reply("Hi").encode("claude-cli"))
    (tmp_path / "api.sse").write_bytes(Reply("Hi").encode("anthropic"))
    (tmp_path / "odd.sse").write_bytes(b"data: 1\n\n")
    (tmp_path / "odd.sse.timing.json").write_text('{"chunks": 3}')
    before = everything_in(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            ("record", "out"): "either --upstream, or a program",
            ("record", "out", "--upstream", "antropic"): "one of anthropic, openai, gemini",
            ("record", "new.jsonl", "--", "no-such-program"): "no-such-program: No such file",
            ("record", "cli.jsonl", "--", "true"): "cli.jsonl: File exists",
            ("replay", "cli.jsonl"): "output of a CLI",
            ("replay", "odd.sse"): "not a timing sidecar",
            ("replay", "api.sse", "--port", str(taken.getsockname()[1])): "Address already in use",
        }
        for arguments, message in mistakes.items():
            run = turnwire(*arguments, cwd=tmp_path)
            assert (run.returncode, message in run.stderr.decode(), b"Traceback" in run.stderr) == (2, True, False)
    assert everything_in(tmp_path) == before


def test_a_recorded_session_plays_one_turn_for_each_prompt(fake_cli):
    def answers(*prompts):
        lines = "".join(json.dumps({"type": "user", "message": {"content": each}}) + "\n" for each in prompts)
        command = [*CLAUDE, "--input-format", "stream-json"]
        frames = map(json.loads, subprocess.check_output(command, input=lines, text=True).splitlines())
        return [frame["result"] for frame in frames if frame["type"] == "result"]

    one, woken, two = (Reply(text).encode("claude-cli") for text in ("One.", "Woken.", "Two."))
    *opening, result = woken.splitlines(keepends=True)
    woken = b"".join(opening) + json.dumps(json.loads(result) | {"origin": {"kind": "task-notification"}}).encode()
    fake_cli("claude", always=one + woken + b"\n" + two)
    assert answers("First") == ["One.", "Woken."]
    assert answers("First", "Second") == ["One.", "Woken.", "Two."]


@pytest.mark.parametrize("dialect", ["claude-cli", "codex-app-server", "gemini-acp"])
def test_a_session_splits_after_each_ending_and_keeps_a_last_turn_that_was_cut(dialect):
    turns = [Reply("One.").encode(dialect), Reply("Two.").encode(dialect), Reply("a b").cut(-1).encode(dialect)]
    assert [turn.body for turn in Recording(b"".join(turns)).turns()] == turns
