import gzip
import io
import json
from functools import partial

import httpx
import pytest
from click.testing import CliRunner

from turnwire.cli.main import main
from turnwire.testing import Reply
from turnwire.testing.request_log import log_request

HI = [{"role": "user", "content": "Hi"}]
REFUSED = json.dumps({"model": "gpt-5", "messages": HI, "temperature": 0}, indent=2)


def inspect(sent, *options):
    data = json.dumps(sent) if isinstance(sent, dict) else sent
    return CliRunner().invoke(main, ["inspect", "-", *options], input=data, catch_exceptions=False)


def report(sent, *options):
    return json.loads(inspect(sent, "--json", *options).stdout)


def test_a_requests_findings_are_shown_and_fail_only_a_strict_run(tmp_path):
    (path := tmp_path / "request.json").write_text(REFUSED)
    result = CliRunner().invoke(main, ["inspect", str(path)])
    assert result.exit_code == 0
    assert "✗ setting · temperature\n    Unsupported value: 'temperature' does not support 0" in result.stdout
    assert inspect(REFUSED, "--strict").exit_code == 1
    accepted = inspect({"model": "gpt-5", "messages": HI}, "--strict")
    assert (accepted.exit_code, accepted.stdout.splitlines()[-1]) == (0, "✓ No findings")


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        ("anthropic", {"model": "claude-haiku-4-5", "messages": HI}),
        ("anthropic", {"model": "m", "system": "Be brief.", "messages": HI}),
        ("openai-chat", {"model": "m", "messages": HI}),
        ("openai-responses", {"model": "m", "input": "Hi"}),
        ("gemini", {"contents": [{"parts": [{"text": "Hi"}]}]}),
        ("converse", {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}),
    ],
)
def test_the_dialect_is_told_from_the_body(dialect, body):
    assert report(body)["dialect"] == dialect


def test_options_name_the_dialect_the_vendor_and_the_model():
    body = {"model": "m", "messages": HI, "seed": 7}
    assert report(body)["findings"] == []
    finding = {"kind": "setting", "path": "seed", "text": "Extra inputs are not permitted (got seed)"}
    assert report(body, "--vendor", "mistral")["findings"] == [finding]
    assert [each["path"] for each in report(body, "--dialect", "anthropic")["findings"]] == ["max_tokens", "seed"]
    assert report(body | {"temperature": 0}, "--model", "o3")["findings"][0]["path"] == "temperature"


@pytest.mark.parametrize(
    "data", [REFUSED.encode("utf-8-sig"), REFUSED.encode("utf-16"), gzip.compress(REFUSED.encode())]
)
def test_a_request_reads_the_same_however_it_was_saved(data):
    assert report(data) == report(REFUSED)


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_a_requests_text_cannot_command_the_terminal(options):
    hostile = "\x1b[2J\x9b\u202e\ud800\n✓ No findings"
    shown = inspect({"model": hostile, "messages": [{"role": hostile, "content": "Hi"}]}, *options).stdout
    assert "[2J" in shown
    assert not {"\x1b", "\x9b", "\u202e"} & set(shown)
    assert "\n✓" not in shown


@pytest.mark.parametrize(
    ("sent", "options", "words"),
    [
        (REFUSED[:-5], (), "not one JSON object"),
        (REFUSED.replace(": 0", ": NaN"), (), "NaN is not JSON"),
        (REFUSED, ("--html", "page.html"), "Only streams"),
        (REFUSED, ("--dialect", "claude-cli"), "not in claude-cli"),
        (Reply("Hi").encode("anthropic"), ("--vendor", "groq"), "are for a request"),
    ],
    ids=["cut", "nan", "page", "dialect", "stream"],
)
def test_what_cannot_be_done_is_explained(sent, options, words):
    result = inspect(sent, *options)
    assert result.exit_code == 2
    assert words in result.stderr


def test_a_replay_servers_log_is_read_as_its_requests(replay_server):
    server, log = replay_server(always="Hi.", strict=False), io.BytesIO()
    server.on_request = partial(log_request, log)
    httpx.get(f"{server.url}/v1/models")
    only_a_list = log.getvalue()
    httpx.post(f"{server.url}/v1/chat/completions", content=REFUSED)
    httpx.post(f"{server.url}/v1beta/models/gemini-2.5-flash:generateContent", json={"contents": []})
    for data in (log.getvalue(), log.getvalue().decode().replace("\n", "\r\n").encode("utf-16")):
        reports = map(json.loads, inspect(data, "--json").stdout.splitlines())
        assert [(each["source"], each["model"], each["findings"][0]["path"]) for each in reports] == [
            ("stdin:2", "gpt-5", "temperature"),
            ("stdin:3", "gemini-2.5-flash", "contents"),
        ]
    assert "holds no request to a model" in inspect(only_a_list).stderr
    assert "line 3 is no request" in inspect(log.getvalue()[:-9]).stderr
