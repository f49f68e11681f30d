import json

import pytest

import turnwire as tw
from tests.streams import Reading, lines, sse
from turnwire.testing import Reply, check_parser


def chunk(text, finish=None):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]}


WHOLE = sse(chunk("a"), chunk("b", "stop"))


@pytest.mark.parametrize(
    "body",
    [
        WHOLE.replace(b"\n", b"\r\n"),
        WHOLE.replace(b"\n", b"\r"),
        WHOLE.replace(b"\n\n", b"\n"),
        WHOLE.replace(b"data: ", b"data:"),
        WHOLE.replace(b"data: ", b""),
        WHOLE.replace(b'"delta"', b'\r\ndata: "delta"'),
        WHOLE.replace(b"data:", b": comment\nid: 7\nretry: 10\ndata:"),
        b"\xef\xbb\xbf" + WHOLE,
        b"\n\n" + WHOLE + b"\n \n",
        WHOLE.rstrip(),
        WHOLE.replace(b"data:", b"  data:"),
        b"ping\n" + WHOLE + b"[DONE]\n",
        b"event: ping\ndata: 1 PM\n\ndata:\n\n" + WHOLE + b": bye",
    ],
)
def test_every_legal_or_common_framing_reads_the_same(body):
    assert check_parser("openai-chat", body, samples=None) == Reading("openai-chat", WHOLE).events


def test_a_delta_comes_as_soon_as_its_frame_is_whole():
    assert tw.parser("openai-chat").feed(sse(chunk("a")))[-1].delta == "a"


@pytest.mark.parametrize("tail", [b"da", b"data: ", b'data: {"cho', b"data: [DO", b"event: message\n", b'{"error":'])
def test_stopping_inside_a_frame_fails_even_after_the_ending(tail):
    reading = Reading("openai-chat", WHOLE + tail)
    assert reading.code == "PROVIDER_STREAM_CUT"
    assert reading.texts() == ["ab"]


@pytest.mark.parametrize("bad", [b"data: {oops}\n\n", b'data: {"a": "\xff"}\n\n', b"\x00\x01\n", sse(chunk(True))])
def test_bad_bytes_end_the_stream_and_say_where(bad):
    good = sse(chunk("a"))
    parser = tw.parser("openai-chat")
    *_, text, _, end = parser.feed(good + bad + WHOLE)
    assert (text.text, text.status) == ("a", "cut")
    assert end.failure.code == "PROVIDER_PROTOCOL"
    assert f"at byte {len(good)}" in end.failure.message
    assert parser.feed(WHOLE) == parser.close() == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "was empty"),
        (b"\xef\xbb\xbf\r\n", "was empty"),
        (b"<!DOCTYPE html><title>Hi</title>", "web page"),
        (Reply("Hi").encode("anthropic"), "not a stream of openai-chat"),
    ],
)
def test_input_that_is_no_stream_is_named(body, words):
    assert words in Reading("openai-chat", body).end.failure.message


@pytest.mark.parametrize(
    "error",
    [
        b'event: error\ndata: {"message": "Overloaded"}\n\n',
        b"event: error\ndata: Overloaded\n\n",
        b'error: {"error": {"message": "Overloaded"}}\n\n',
        b'{\n  "error": {\n    "message": "Overloaded"\n  }\n}\n',
    ],
)
@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat", "openai-responses", "gemini"])
def test_an_error_is_read_however_it_is_framed(dialect, error):
    assert Reading(dialect, error).code == "PROVIDER_OVERLOADED"


def test_an_unknown_frame_is_kept_as_it_came():
    frame = {"type": "novelty", "n": [1, None]}
    reading = Reading("openai-chat", sse(frame) + WHOLE)
    assert [event.data for event in reading.all("native")] == [frame]
    assert reading.code is None


def test_a_clis_line_that_is_not_json_is_a_notice():
    reading = Reading("codex-cli", b"Update available!\r\n[1]\n" + Reply("Hi").encode("codex-cli"))
    assert [notice.text for notice in reading.all("notice")] == ["Update available!", "[1]"]
    assert reading.code is None


def test_only_a_line_feed_ends_a_clis_line():
    item = {"type": "item.completed", "item": {"id": "i", "type": "agent_message", "text": "a\u2028b\x85c"}}
    body = json.dumps(item, ensure_ascii=False).encode() + b"\n" + lines({"type": "turn.completed"})
    assert Reading("codex-cli", body).texts() == ["a\u2028b\x85c"]


@pytest.mark.parametrize("dialect", ["openai-chat", "claude-cli"])
def test_a_line_past_the_limit_is_refused_before_it_ends(dialect):
    parser = tw.parser(dialect, max_frame=1000)
    assert parser.feed(b'{"a": "' + b"x" * 900) == []
    [end] = parser.feed(b"x" * 900)
    assert end.failure.code == "PROVIDER_PROTOCOL"
    assert "1,000 bytes" in end.failure.message


@pytest.mark.parametrize("depth", [201, 100_000])
def test_nesting_past_the_limit_is_refused(depth):
    assert "nests deeper" in Reading("anthropic", sse("[" * depth + "]" * depth)).end.failure.message


def test_a_split_surrogate_pair_is_joined_and_a_lone_half_is_replaced():
    reading = Reading(
        "openai-chat", sse(chunk("a\ud83d"), chunk("\ude00b\ude00"), chunk("\ud83d"), chunk("c\ud83d", "stop"))
    )
    assert reading.deltas() == ["a", "😀b\ufffd", "\ufffdc", "\ufffd"]


@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat", "openai-responses", "gemini"])
def test_keep_alives_give_no_event(dialect):
    body = Reply("Hi").encode(dialect)
    alive = b'event: ping\ndata: {}\n\ndata: {"type": "keepalive"}\n\n: wait\n\n'
    assert Reading(dialect, alive + body + alive).events == Reading(dialect, body).events


@pytest.mark.parametrize(
    ("head", "dialect"),
    [
        (sse({"candidates": [{"content": {"parts": [{"functionCall": {"args": {"choices": []}}}]}}]}), "gemini"),
        (sse({"type": "response.created", "response": {"metadata": {"type": "system"}}}), "openai-responses"),
        (sse({"type": "message_start", "message": {"content": [{"input": {"choices": []}}]}}), "anthropic"),
        (lines({"event": {"type": "message_start"}, "type": "stream_event"}), "claude-cli"),
        (lines({"type": "error", "message": "Reconnecting"}, {"type": "turn.started"}), "codex-cli"),
        (b"\xef\xbb\xbfevent: message_start\n", "anthropic"),
        (b'{\n  "error": {}\n}', "openai-chat"),
        (b"\n" * 100_000, None),
        (b"<html>", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_dialect_is_told_by_its_outermost_marks(head, dialect):
    assert tw.detect(head) == dialect
