import json
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import anthropic
import httpx
import openai
import pytest
from google import genai

from tests.testing.test_cassette_http import archive, post, text_of

pytestmark = [pytest.mark.usefixtures("stub_requests"), pytest.mark.slow]


@contextmanager
def replaying(*arguments):
    """Gives the server's `url` and, once it has been stopped, its `code` and `stderr`."""
    command = [sys.executable, "-m", "turnwire", "replay", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        server = SimpleNamespace(url=process.stdout.readline().rpartition(" ")[2].strip())
        try:
            yield server
        finally:
            if server.url:
                process.terminate()
        server.stderr, server.code = process.stderr.read(), process.wait()


def test_a_script_is_served_and_each_request_is_logged_without_its_key(tmp_path):
    script, log = tmp_path / "script.yaml", tmp_path / "log.jsonl"
    script.write_text("- when: Oslo\n  reply: Rain.\n- error: 429\n")
    with replaying(script, "--log", log) as server:
        assert text_of(post(server, "Oslo?", "/v1/messages?key=a-secret", {"X-Api-Key": "a-secret"})) == "Rain."
        assert len(log.read_text().splitlines()) == 1
        assert [post(server, "Lima?").status_code for _ in range(2)] == [429, 400]
        assert httpx.post(f"{server.url}/v1/messages", content=b"\xff{").status_code == 400
    first, second, third, fourth = map(json.loads, log.read_text().splitlines())
    assert first.items() >= {"path": "/v1/messages", "dialect": "anthropic", "prompt": "Oslo?", "status": 200}.items()
    assert (first["body"]["model"], second["answered_by"], fourth["body"]) == ("m", f"{script}, line 3", "\ufffd{")
    assert "a-secret" not in log.read_text()
    assert (server.code, third["mistake"] in server.stderr, "no script is left" in third["mistake"]) == (1, True, True)


def test_a_mistake_in_a_script_stops_the_command_with_its_line(tmp_path):
    (tmp_path / "script.yaml").write_text("- Hi\n- replay: Ho\n")
    with replaying(tmp_path / "script.yaml") as server:
        pass
    assert (server.code, server.stderr.count("\n"), "script.yaml, line 2" in server.stderr) == (2, 1, True)


def test_a_cassette_is_recorded_once_and_then_checked(tmp_path, replay_server):
    arguments = tmp_path / "cassette", "--upstream", replay_server("One.").url
    with replaying(*arguments) as recorder:
        post(recorder, "Hi", seed=1)
    with replaying(*arguments, "--ignore", "seed") as same:
        assert text_of(post(same, "Hi", seed=2)) == "One."
    with replaying(arguments[0]) as other:
        assert '+ messages[0].content: "Ho"' in post(other, "Ho", seed=1).json()["error"]["message"]
    assert (recorder.code, same.code, other.code) == (0, 0, 1)


def test_an_archive_is_served_by_content(tmp_path):
    with replaying(archive(tmp_path / "a.yaml", "One", "Two")) as server:
        assert text_of(post(server, "Two")) == "Two"
    assert (server.code, "exchange 1 was never used" in server.stderr) == (1, True)


def test_each_sdk_can_list_and_fetch_models(replay_server, tmp_path):
    (tmp_path / "script.yaml").write_text("- {when: Hi, reply: Ho, model: mine}")
    url = replay_server(tmp_path / "script.yaml").url
    for client in (anthropic.Anthropic(base_url=url, api_key="k"), openai.OpenAI(base_url=f"{url}/v1", api_key="k")):
        assert (next(iter(client.models.list())).id, client.models.retrieve("other").id) == ("mine", "other")
    google = genai.Client(api_key="k", http_options={"base_url": url})
    assert (google.models.list()[0].name, google.models.get(model="other").name) == ("models/mine", "models/other")
