import json
import signal

import pytest

import turnwire as tw
from turnwire.testing import Call, Reply

REPLY = Reply("Let me look.", Call("weather", {"city": "Oslo"}))


def read_until(process, word):
    seen = b""
    while word not in seen:
        chunk = process.stdout.read1()
        assert chunk, seen
        seen += chunk


@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat", "openai-responses", "claude-cli"])
def test_json_gives_the_events_of_the_detected_dialect(turnwire, tmp_path, dialect):
    body = REPLY.encode(dialect)
    (tmp_path / "stream").write_bytes(body)
    result = turnwire("parse", tmp_path / "stream", "--json")
    parser = tw.parser(dialect)
    assert [tw.from_dict(json.loads(line)) for line in result.stdout.splitlines()] == parser.feed(body) + parser.close()
    assert (result.returncode, result.stderr) == (0, "")


def test_a_file_with_a_bom_and_crlf_reads_like_a_clean_one(turnwire):
    body = REPLY.encode("anthropic")
    saved = turnwire("parse", "-", stdin=b"\xef\xbb\xbf\r\n" + body.replace(b"\n", b"\r\n"))
    assert saved.stdout == turnwire("parse", "-", stdin=body).stdout
    assert "│ Let me look.\n" in saved.stdout


def test_a_cut_stream_shows_what_came_and_exits_with_1(turnwire):
    result = turnwire("parse", "-", stdin=REPLY.cut("look").encode("anthropic"))
    assert result.returncode == 1
    assert "└ cut" in result.stdout
    assert "PROVIDER_STREAM_CUT" in result.stderr


def test_blocks_are_shown_as_input_arrives_and_ctrl_c_is_quiet(start):
    process = start("parse", "-")
    process.stdin.write(REPLY.cut("look").encode("anthropic"))
    process.stdin.flush()
    read_until(process, b"look")
    process.send_signal(signal.SIGINT)
    assert (process.wait(), process.stderr.read()) == (130, b"")


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_is_quiet(start, options):
    process = start("parse", "-", *options)
    process.stdout.close()
    process.stdin.write(REPLY.encode("anthropic"))
    process.stdin.close()
    assert (process.wait(), process.stderr.read()) == (141, b"")


@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [
        pytest.param(b"", [], "empty", id="empty"),
        pytest.param(b"", ["--dialect", "anthropic"], "empty", id="empty-with-dialect"),
        pytest.param(b"<!DOCTYPE html>\n<title>Sign in</title>\n", [], "web page", id="page"),
        pytest.param(b"Dear diary\n", [], "--dialect", id="prose"),
        pytest.param(b'{"error": {"message": "Invalid API key"}}', [], "PROVIDER_AUTH", id="error-body"),
        pytest.param(REPLY.encode("openai-chat"), ["--dialect", "anthropic"], "openai-chat", id="wrong"),
        pytest.param(REPLY.encode("anthropic"), ["--dialect", "claude-cli"], "anthropic", id="wrong-family"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(turnwire, body, options, cause):
    result = turnwire("parse", "-", *options, stdin=body)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr


def test_a_missing_file_is_bad_usage(turnwire):
    result = turnwire("parse", "no\x1bfile")
    assert (result.returncode, result.stderr) == (2, "Error: Cannot read no\\x1bfile: No such file or directory.\n")
