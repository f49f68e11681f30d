from pathlib import Path

import pytest

from turnwire.adapters.wire import dialects
from turnwire.testing import Call, Reply

FIXTURES = Path(__file__).parents[2] / "fixtures"
FAULTS = {
    "anthropic/block-index-gap.sse": {"index-gap"},
    "anthropic/cut-in-tool-input.sse": {"cut", "arguments-cut"},
    "anthropic/input-in-block-start.sse": {"deltas-missing"},
    "anthropic/max-tokens-in-tool-input.sse": {"arguments-cut"},
    "anthropic/no-event-lines.sse": {"event-unnamed"},
    "anthropic/overloaded-after-text.sse": {"error"},
    "anthropic/text-around-server-tool.sse": set(),
    "claude-cli/cut_retry.jsonl": {"withdrawn"},
    "claude-cli/mcp_long_result.jsonl": {"result-shortened"},
    "claude-cli/subagent_forward_text.jsonl": set(),
    "gemini/malformed-function-call.sse": {"stop-abnormal"},
    "gemini/parallel-same-name-no-ids.sse": set(),
    "gemini/prompt-blocked.sse": {"filtered"},
    "openai-chat/args-as-object.sse": {"arguments-object"},
    "openai-chat/args-cumulative.sse": {"arguments-resent"},
    "openai-chat/body-is-html.sse": {"unreadable"},
    "openai-chat/finish-stop-with-tool-call.sse": {"stop-mismatch"},
    "openai-chat/framing-bom-crlf-comments.sse": set(),
    "openai-chat/reasoning-mirrored.sse": set(),
    "openai-chat/tool-id-changes-per-chunk.sse": {"id-changed"},
    "openai-chat/tool-no-ids-same-index.sse": {"id-missing", "index-reused"},
}


def kinds(report):
    return {finding["kind"] for finding in report["findings"]}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_and_only_a_fault_trips_strict(name, inspect, reports):
    assert kinds(*reports(FIXTURES / name)) == FAULTS[name]
    assert inspect(FIXTURES / name, "--strict").exit_code == bool(FAULTS[name])


@pytest.mark.parametrize("dialect", dialects())
def test_a_clean_stream_is_detected_and_has_no_finding(dialect, reports):
    (report,) = reports(Reply("Hello there.").encode(dialect))
    assert (report["dialect"], report["findings"], report["remarks"]) == (dialect, [], [])
    assert report["messages"][0]["blocks"][0]["text"] == "Hello there."


@pytest.mark.parametrize(
    ("script", "dialect", "expected"),
    [
        (Reply(Call("f", "{'a': 1}")), "openai-chat", {"arguments-not-json"}),
        (Reply(Call("f", {}, id="x"), Call("g", {}, id="x")), "anthropic", {"id-repeated"}),
        (Reply("Hi", stop="tool_use"), "anthropic", {"stop-mismatch"}),
        (Reply(Call("Bash", {"a": 1}, result="ok")).cut("message_stop"), "claude-cli", {"result-missing", "cut"}),
    ],
)
def test_faults_that_only_the_events_show(script, dialect, expected, reports):
    assert kinds(*reports(script.encode(dialect))) == expected


def test_a_snapshot_that_differs_comes_with_its_diff(reports):
    (report,) = reports(FIXTURES / "claude-cli/tool_input_rewritten.jsonl")
    changes = [(each["line"], each["diff"]["removed"], each["diff"]["added"]) for each in report["findings"]]
    assert changes == [(23, "", ', "replace_all": false'), (32, "1   ", "1")]


@pytest.mark.parametrize("head", [b"", b"\xef\xbb\xbf", b"\n\n", b"HTTP/1.1 100 Continue\n\nHTTP/2 200 \na: b\n\n"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_finding_points_into_the_file(head, newline, reports):
    first, *rest = Reply("Hello there.").chunks("anthropic")
    data = b"".join([head, first, b'event: new\ndata: {"type":"new"}\n\n', *rest]).replace(b"\n", newline)
    (finding,) = reports(data)[0]["findings"]
    offset = data.index(b'data: {"type":"new"}')
    assert (finding["kind"], finding["offset"]) == ("unknown-frame", offset)
    assert finding["line"] == data.count(b"\n", 0, offset) + 1


def test_the_text_of_a_finding_counts_bytes_as_its_place_does(reports):
    data = b"HTTP/2 200 \r\n\r\n" + Reply("Hi").encode("anthropic") + b"data: {oops}\n\n"
    (finding,) = reports(data)[0]["findings"]
    assert finding["offset"] == data.index(b"data: {oops}")
    assert f"at byte {finding['offset']:,}:" in finding["text"]


def test_a_spinner_before_a_log_is_one_line(reports):
    (report,) = reports(b"10%\r50%\r100%\n" + b'{"type":"new"}\n' + Reply("Hi").encode("codex-cli"))
    assert [(finding["kind"], finding["line"]) for finding in report["findings"]] == [("unknown-frame", 2)]


def test_a_stream_cut_anywhere_says_so(reports):
    body = Reply("Hi").encode("anthropic").rstrip()
    for size in [0, *range(7, len(body), 13)]:
        assert "cut" in kinds(*reports(body[:size]))


def test_nothing_in_a_stream_reaches_the_terminal_as_a_command(inspect):
    hostile = "\x1b[2J\x9b\u202e[red]\r\n✓ No findings"
    body = Reply(hostile, Call(hostile, hostile, id=hostile), model=hostile).encode("openai-chat")
    for arguments in ([], ["--json"], [Reply("x").encode("gemini")]):
        out = inspect(body, *arguments, color=True).stdout_bytes.decode()
        assert "[red]" in out
        assert not set(out) & set("\x1b\x9b\u202e\r")
        assert "\n✓" not in out
