import json
import textwrap

import pytest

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
