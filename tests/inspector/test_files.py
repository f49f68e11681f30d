import asyncio
import gzip
import json
import os
import re
from base64 import b64encode

import pytest
import yaml
from click.testing import CliRunner

import turnwire as tw
from turnwire.cli.main import main
from turnwire.runtime.runtime import Runtime
from turnwire.testing import Call, HttpError, Reply, ScriptedProvider

REPLY = Reply("Héllo there.")
BODY = REPLY.encode("anthropic")
KEY, COOKIE = "plain-key-0123", "cookie-value-0123456789"
URL = f"https://user:{KEY}@api.example/v1/messages?key={KEY}"


def har(*responses):
    request = {"method": "POST", "url": URL, "headers": [{"name": "Cookie", "value": f"id={COOKIE}"}]}
    entries = [{"request": request | {"method": "GET"}, "response": {"status": 200, "content": {"text": "<p>"}}}]
    for status, body in responses:
        content = {"text": b64encode(body).decode(), "encoding": "base64"}
        entries.append({"request": request, "response": {"status": status, "content": content}})
    return json.dumps({"log": {"entries": entries}}, indent=1).encode()


def cassette(body, status=200):
    request = {"method": "POST", "uri": URL, "headers": {"x-api-key": [KEY]}}
    response = {"status": {"code": status}, "headers": {"Set-Cookie": [f"id={COOKIE}"]}, "body": {"string": body}}
    return yaml.safe_dump({"interactions": [{"request": request, "response": response}], "version": 1}).encode()


CHUNKED = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*REPLY.chunks("anthropic"), b""])
EVENTS = [{"eventName": name, "data": data} for name, data in re.findall(r"event: (.*)\ndata: (.*)", BODY.decode())]
EVENTS_ENTRY = {"request": {"method": "POST", "url": URL}, "response": {"status": 200}, "_eventSourceMessages": EVENTS}
GO_INTERACTION = {
    "request": {"method": "POST", "url": URL, "body": '{"stream": true}'},
    "response": {"status": "200 OK", "code": 200, "body": BODY.decode()},
}
RUBY_CASSETTE = f"""---
http_interactions:
- request: {{method: post, uri: "{URL}"}}
  response:
    status: {{code: 200, message: OK}}
    body:
      string: !binary {b64encode(BODY).decode()}
"""
FORMS = {
    "json lines": b"\n".join(re.findall(rb"^data: (.*)", BODY, re.MULTILINE)),
    "curl": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + BODY,
    "curl --raw": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + CHUNKED,
    "curl -L": b"HTTP/1.1 307 Moved\r\nLocation: /b\r\n\r\n<p>Moved</p>HTTP/2 200 \r\n\r\n" + BODY,
    "curl, odd head": b"HTTP/1.1 200 Fine (cached).\r\nx~a: b\r\n  c\r\n\r\n" + BODY,
    "gzip": gzip.compress(BODY),
    "har": har((200, BODY)),
    "har with a bom": b"\xef\xbb\xbf\r\n" + har((200, BODY)).replace(b"\n", b"\r\n"),
    "cassette": cassette(BODY.decode()),
    "har with only events": json.dumps({"log": {"entries": [EVENTS_ENTRY]}}).encode(),
    "ruby cassette": RUBY_CASSETTE.encode(),
    "go cassette": yaml.safe_dump({"version": 2, "interactions": [GO_INTERACTION]}).encode(),
    "binary cassette": cassette(gzip.compress(BODY)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_bare_body(form, reports):
    (report,) = reports(FORMS[form])
    assert (report["dialect"], report["findings"]) == ("anthropic", [])
    assert report["messages"][0]["blocks"][0]["text"] == "Héllo there."
    assert (report["relative_to"] is None) == (form in ("json lines", "curl", "curl -L", "curl, odd head"))


@pytest.mark.parametrize(
    "save",
    [
        lambda frames: json.dumps(frames),
        lambda frames: json.dumps(frames, indent=2),
        lambda frames: "".join(json.dumps(frame, indent=2) + "\n" for frame in frames).replace("\n", "\r\n"),
        lambda frames: "[warn] A new version is out\n" + "\n".join(map(json.dumps, frames)),
    ],
    ids=["array", "indented array", "jq", "banner"],
)
def test_the_log_of_a_cli_is_read_however_it_was_saved(save, reports):
    log = Reply(Call("Write", {"log": {"version": "1.2"}}, result="ok"), "Done.").encode("claude-cli")
    (report,) = reports(save([json.loads(line) for line in log.splitlines()]).encode())
    assert (report["dialect"], report["findings"]) == ("claude-cli", [])
    assert report["messages"][-1]["blocks"][-1]["text"] == "Done."


@pytest.mark.parametrize(("asked", "kinds"), [('{"stream": true}', ["not-streamed"]), ('{"model": "m"}', [])])
def test_a_whole_reply_is_a_fault_only_if_a_stream_was_asked_for(asked, kinds, reports):
    whole = {"object": "chat.completion", "choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    request = {"method": "POST", "uri": URL, "body": asked}
    interaction = {"request": request, "response": {"status": {"code": 200}, "parsed_body": whole}}
    (report,) = reports(yaml.safe_dump({"interactions": [interaction]}).encode())
    assert [finding["kind"] for finding in report["findings"]] == kinds


def test_a_name_or_a_url_that_is_not_text_is_still_shown(inspect, reports, tmp_path):
    (path := tmp_path / os.fsdecode(b"a\xff\x1b")).write_bytes(har((200, BODY)).replace(b"api.", b"\\ud800."))
    assert reports(path)[0]["request"] == "POST \ufffd.example/v1/messages"
    assert "a\ufffd\\x1b" in inspect(path, "--html", tmp_path / "out").output


def test_each_exchange_gets_its_own_report(reports):
    refused, answered = reports(har((429, HttpError(429).encode("anthropic")), (200, BODY)))
    assert (refused["findings"][0]["kind"], refused["failure"]["code"]) == ("http-error", "PROVIDER_RATE_LIMITED")
    assert answered["source"].endswith("exchange 3")


@pytest.mark.parametrize("archive", [lambda body: har((401, body)), lambda body: cassette(body, 401)])
def test_keys_and_cookies_are_never_shown_even_when_quoted_back(archive, inspect, tmp_path):
    data = archive(HttpError(401, f"Refused {KEY} and {COOKIE}").encode("anthropic"))
    shown = inspect(data, "--html", tmp_path / "out").output + inspect(data, "--json").output
    shown += (tmp_path / "out").read_text("utf-8")
    assert "Refused" in shown
    assert KEY not in shown
    assert COOKIE not in shown


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (har((200, BODY))[:-40], "not a readable HAR"),
        (b"// saved by hand\n" + har((200, BODY)), "not a readable HAR"),
        (cassette("").replace(b"POST", b"null"), "got `null` - at `$.interactions[0].request.method`"),
        (b"  % Total    % Received % Xferd\nHTTP/2 200 \n\n" + BODY, "progress meter"),
        (har(), "no reply from a model"),
        (b"interactions: !!python/object/apply:os.getcwd []", "not a readable cassette"),
        (b"interactions: " + b"[" * 5000, "nest"),
        (b"> POST /v1/messages HTTP/2\n", "curl -v"),
        (b"Dear diary\n", "no stream in a known dialect"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_its_cause(data, why, inspect):
    result = inspect(data)
    assert result.exit_code == 2
    assert why in result.stderr


def test_the_page_never_replaces_its_input(inspect, tmp_path):
    (path := tmp_path / "a.sse").write_bytes(BODY)
    assert inspect(path, "--html", path).exit_code == 2
    assert path.read_bytes() == BODY


def test_a_sidecar_gives_blocks_their_times(reports, tmp_path):
    (path := tmp_path / "a.sse").write_bytes(BODY)
    split = BODY.index(b"there")
    (tmp_path / "a.sse.timing.json").write_text(json.dumps({"chunks": [[0.5, split], [2, len(BODY) - split]]}))
    (block,) = reports(path)[0]["messages"][0]["blocks"]
    assert (block["start"]["seconds"], block["end"]["seconds"]) == (0.5, 2)


def test_our_own_events_are_read_from_stdin(inspect):
    events = CliRunner().invoke(main, ["parse", "-", "--json"], input=BODY).stdout_bytes
    assert "Héllo there." in inspect("-", input=events).output
    assert inspect("-", "--strict", input=events).exit_code == 0
    assert "✗ cut" in inspect("-", input=b"\n".join(events.splitlines()[:3])).output


def test_a_stored_turn_is_read(inspect, reports, tmp_path):
    async def store():
        async with Runtime(tmp_path / "a.db", tw.Agent(ScriptedProvider("One.", "Two."))) as runtime:
            for text in "ab":
                await (await runtime.send("s", text)).outcome()

    asyncio.run(store())
    (report,) = reports("--db", tmp_path / "a.db", "--session", "s")
    assert (report["messages"][0]["blocks"][0]["text"], report["findings"]) == ("Two.", [])
    assert inspect("--db", tmp_path / "a.db", "--session", "other").exit_code == 2
