"""`turnwire record --inspect`."""

import subprocess
import sys

import httpx
import pytest

from turnwire.testing import Call, Reply

pytestmark = pytest.mark.usefixtures("stub_requests")

RECORD = [sys.executable, "-m", "turnwire", "record"]
KEY = "my-very-own-secret"


def test_each_exchange_is_reported_before_the_next_is_made(replay_server, tmp_path):
    upstream = replay_server(Reply(f"\x1b[2J It is {KEY}"), Reply(Call("weather", "{oops")), "A whole one.")
    command = [*RECORD, tmp_path, "--upstream", upstream.url, "--inspect"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as recorder:

        def exchange(stream):
            httpx.post(f"{url}/v1/chat/completions", json={"stream": stream}, headers={"x-api-key": KEY})
            lines = [recorder.stdout.readline()]
            while lines[-1] and "finding" not in lines[-1][:14]:
                lines.append(recorder.stdout.readline())
            return "".join(lines)

        try:
            url = recorder.stdout.readline().split()[-1]
            clean, faulty, whole = exchange(True), exchange(True), exchange(False)
        finally:
            recorder.terminate()
    assert [each in clean for each in ("001.sse", "It is ***", "No findings", KEY, "\x1b")] == [True] * 3 + [False] * 2
    assert [each in faulty for each in ("call weather", "✗ arguments-not-json")] == [True, True]
    assert [each in whole for each in ("A whole one.", "No findings", "○")] == [True, True, False]


def test_a_programs_report_stays_out_of_its_output(fake_cli, tmp_path):
    fake_cli("claude", Reply("Hello.").exit(3))
    claude = ["claude", "-p", "Hi", "--output-format", "stream-json", "--verbose"]
    run = subprocess.run([*RECORD, tmp_path, "--inspect", "--", *claude], input=b"", capture_output=True)
    assert (run.returncode, run.stdout) == (3, (tmp_path / "001.jsonl").read_bytes())
    assert [each in run.stderr.decode() for each in ("│ Hello.", "✗ exit-code")] == [True, True]

    other = subprocess.run([*RECORD, tmp_path, "--inspect", "--", "echo", "plain"], capture_output=True)
    assert (other.returncode, other.stdout, b"cannot be inspected" in other.stderr) == (0, b"plain\n", True)
