import json
import textwrap
from pathlib import Path

import pytest

from turnwire.inspector.trace import Trace
from turnwire.recording.capture import Capture
from turnwire.testing import Call, Reply

KEY = "plain-key-0123456789"
STREAM = Reply("Hi.").encode("openai-chat").decode()
WHOLE = {"object": "chat.completion", "choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}
ARCHIVES = {
    "yaml": f"when:\n  header:\n  - name: x-secret\n    value: {KEY}\nthen:\n  body: |\n"
    + textwrap.indent(STREAM, "    "),
    "json": json.dumps({"request": {"headers": {"x-secret": KEY}}, "response": WHOLE}, indent=2),
    "json lines": json.dumps(WHOLE) + "\n" + json.dumps({"request_headers": [["x-secret", KEY]], "response": WHOLE}),
    "a reply with its request": json.dumps(WHOLE | {"meta": {"Authorization": KEY}}),
    "a request, then its reply": f"POST /v1/chat/completions HTTP/1.1\r\nx-api-key: {KEY}\r\n\r\n{STREAM}",
    "a log": f"{STREAM}DEBUG sent {{'Authorization': '{KEY}'}}\n",
    "xml": f"<item><request>POST / HTTP/1.1\nCookie: id={KEY}\n</request><response>{STREAM}</response></item>",
}


@pytest.mark.parametrize("options", [[], ["--dialect", "openai-chat"]])
@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_unknown_file_with_headers_is_refused_and_not_shown(inspect, tmp_path, kind, options):
    result = inspect(ARCHIVES[kind].encode(), "--html", tmp_path / "page.html", *options)
    assert (result.exit_code, KEY in result.output, (tmp_path / "page.html").exists()) == (2, False, False)
    assert "holds HTTP headers" in result.output


@pytest.mark.parametrize(
    "dialect", ["anthropic", "openai-chat", "openai-responses", "gemini", "claude-cli", "gemini-cli"]
)
def test_a_conversation_about_headers_still_opens(reports, dialect):
    reply = Reply("Send Authorization: Bearer abcdefgh.", Call("get", {"headers": {"Cookie": "a=b"}}))
    (report,) = reports(reply.encode(dialect))
    assert report["dialect"] == dialect


WORD = "opensesame"  # Shaped like no key.
HEAD = "HTTP/2 200\r\ncontent-type: text/event-stream\r\n\r\n"
CLI_LOG = Reply("Hi.").encode("claude-cli").decode()
SURROUNDINGS = {
    "a flag": f"$ curl -u me:{WORD} https://example.test\n{STREAM}",
    "a query": f"$ curl 'https://example.test/?sig={WORD}'\n{STREAM}",
    "a variable": f"GATEWAY_PASS={WORD}\n{STREAM}",
    "a header with any name": f"X-Gateway-Pass: {WORD}\n\n{STREAM}",
    "a comment": f": pass={WORD}\n\n{STREAM}",
    "an indented line": STREAM.replace("}\n\n", f"}}\n  x-secret: {WORD}\n\n", 1),
    "a request after a response": f"{HEAD}{STREAM}POST /v1 HTTP/1.1\nAuthorization: Basic {WORD}\n\n",
    "a second head, cut": f"{HEAD}{STREAM}HTTP/2 200\r\nset-cookie: a={WORD}\r\nx",
    "a request after an error": f'HTTP/2 500\r\n\r\n{{"error": "No."}}\nPOST / HTTP/1.1\nX-Pass: {WORD}\n',
    "an error's dump": json.dumps({"error": {"message": "No.", "config": {"headers": {"X-Pass": WORD}}}}),
    "an error in a stream": STREAM.split("\n\n")[0] + "\n\ndata: " + json.dumps({"error": {"auth": [WORD]}}) + "\n\n",
    "names and values": json.dumps({"attributes": [{"value": {"text": WORD}, "name": "x"}]}, indent=1),
    "a flat list": json.dumps({"raw": ["X-Secret", WORD]}),
    "JSON in a string": json.dumps({"stream": "stdout", "text": json.dumps({"auth": {"pass": WORD}})}) + "\n",
    "JSON among frames": json.dumps({"level": "debug", "clientSecret": WORD}) + f"\n\n{STREAM}",
    "a line in a CLI's log": f"Warning: slow. pass={WORD}\n{CLI_LOG}",
    "JSON with no type after a CLI's log": CLI_LOG + json.dumps({"env": {"MY_SECRET": WORD}}) + "\n",
    "JSON in a CLI's log": json.dumps({"type": "debug", "token": WORD}) + f"\n{CLI_LOG}",
}


@pytest.mark.parametrize("kind", SURROUNDINGS)
def test_no_value_from_around_a_stream_is_shown(inspect, tmp_path, kind):
    file, page = SURROUNDINGS[kind].encode(), tmp_path / "page.html"
    dialect = "claude-cli" if "CLI" in kind else "openai-chat"
    for options in ([], ["--json"], ["--dialect", dialect]):
        result = inspect(file, "--html", page, *options)
        assert WORD not in result.output + (page.read_text() if page.exists() else "")
    assert result.exit_code == 0, result.output


def test_blanking_moves_nothing_and_keeps_a_banners_words():
    body = f"Warning: no config was found\nPASS={WORD}\n{CLI_LOG}".encode()
    assert Trace(Capture(source="log", body=body)).capture.body == body.replace(WORD.encode(), b"*" * len(WORD))


def test_recorded_streams_lose_nothing():
    fixtures = Path(__file__).parents[2] / "fixtures"
    paths = [*fixtures.glob("*/*.sse"), *fixtures.glob("*/*.jsonl")]
    streams = {path.name: path.read_bytes() for path in paths if path.parent.name != "stores"}
    assert len(streams) > 20
    assert [name for name, body in streams.items() if Trace(Capture(source="", body=body)).capture.body != body] == []
