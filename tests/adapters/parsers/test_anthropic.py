import pytest

import turnwire as tw
from tests.streams import Reading, sse

START = {"type": "message_start", "message": {"id": "msg", "usage": {"input_tokens": 5, "cache_read_input_tokens": 7}}}


def start(index, type, **content):
    return {"type": "content_block_start", "index": index, "content_block": {"type": type, **content}}


def delta(index, type, **content):
    return {"type": "content_block_delta", "index": index, "delta": {"type": f"{type}_delta", **content}}


def stop(index):
    return {"type": "content_block_stop", "index": index}


def ending(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 9}}, {
        "type": "message_stop"
    }


def read(*frames):
    return Reading("anthropic", sse(*frames))


def test_input_tokens_include_cached_ones_and_unknown_is_not_zero():
    assert read(START, *ending("end_turn")).message.usage == tw.Usage(12, 9, None, 7, None)


EMPTY_CALL = START, start(0, "tool_use", id="a", name="f", input={}), stop(0)


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        (ending("tool_use"), "complete"),
        (ending("max_tokens"), "cut"),
        ((), "cut"),
        ((start(1, "text", text="a"), *ending("max_tokens")), "complete"),
        (({"type": "error", "error": {"type": "overloaded_error"}},), "complete"),
    ],
)
def test_a_call_with_no_arguments_is_complete_only_once_the_limit_is_ruled_out(rest, status):
    [call] = read(*EMPTY_CALL, *rest).standing("tool_call")
    assert (call.status, call.input) == (status, {} if status == "complete" else None)


def test_an_input_in_the_start_stands_unless_deltas_follow():
    head = START, start(0, "tool_use", id="a", name="f", input={"x": 1})
    assert read(*head, stop(0), *ending("tool_use")).calls == [("a", "f", {"x": 1})]
    streamed = delta(0, "input_json", partial_json='{"x"'), delta(0, "input_json", partial_json=":2}")
    assert read(*head, *streamed, stop(0), *ending("tool_use")).calls == [("a", "f", {"x": 2})]


def test_an_unseen_server_tool_is_a_call_with_its_result():
    result = start(1, "oracle_tool_result", tool_use_id="s", content={"type": "oracle_error", "why": "no"})
    reading = read(
        START, start(0, "oracle_tool_use", id="s", name="ask"), stop(0), result, stop(1), *ending("end_turn")
    )
    [call], [answer] = reading.standing("tool_call"), reading.all("tool.result")
    assert (call.executor, call.status) == ("provider", "complete")
    assert (answer.block, answer.is_error, answer.native) == (call.block, True, result["content_block"])
    assert answer.text == '{"type":"oracle_error","why":"no"}'


def test_an_unseen_block_is_kept_with_its_deltas_in_its_place():
    pieces = delta(0, "digest", content="a"), delta(0, "digest", content="b")
    reading = read(
        START, start(0, "digest", content=None), *pieces, stop(0), start(1, "text", text="c"), *ending("end_turn")
    )
    [message] = tw.fold(reading.events)
    assert message["content"] == [
        {"type": "native", "data": {"type": "digest", "content": "ab"}},
        {"type": "text", "text": "c"},
    ]


@pytest.mark.parametrize("between", [[stop(0)], []])
def test_a_reused_index_is_a_new_block(between):
    reading = read(
        START, start(0, "text", text="a"), *between, start(0, "text", text="b"), stop(0), *ending("end_turn")
    )
    assert reading.texts() == ["a", "b"]


def test_a_resumed_stream_begins_in_the_middle():
    reading = read(delta(3, "text", text="a"), stop(3), *ending("end_turn"))
    assert (reading.code, reading.texts()) == (None, ["a"])


def test_a_stop_reason_without_message_stop_is_no_ending():
    assert read(START, ending("end_turn")[0]).code == "PROVIDER_STREAM_CUT"


def test_signatures_and_citations_ride_on_their_blocks():
    thinking, redacted = Reading.of("anthropic/signed-empty-thinking").standing("reasoning")
    assert (thinking.native.keys(), redacted.native.keys()) == ({"type", "signature"}, {"type", "data"})
    cited = read(START, delta(0, "citations", citation={"url": "u"}), delta(0, "text", text="a"), *ending("end_turn"))
    assert cited.standing("text")[0].citations == [{"url": "u"}]


def test_a_whole_message_is_read_as_the_answer():
    body = b'{"type": "message", "id": "m", "content": [{"type": "text", "text": "a"}], "stop_reason": "end_turn"}'
    reading = Reading("anthropic", body)
    assert (reading.code, reading.deltas(), reading.message.stop) == (None, ["a"], "end")


def test_text_under_an_open_calls_index_does_not_end_the_call():
    head = start(0, "tool_use", id="t", name="f")
    first, second = (delta(0, "input_json", partial_json=piece) for piece in ('{"x"', ":1}"))
    reading = read(START, head, first, delta(0, "text", text="a"), second, stop(0), *ending("tool_use"))
    assert (reading.calls, reading.texts()) == ([("t", "f", {"x": 1})], ["a"])


def test_a_call_or_a_message_that_is_announced_twice_counts_once():
    head = start(0, "tool_use", id="t", name="f")
    assert read(START, head, head, stop(0), *ending("tool_use")).calls == [("t", "f", {})]
    whole = {"type": "message_start", "message": {"id": "msg", "content": [head["content_block"]]}}
    assert read(whole, whole, *ending("tool_use")).calls == [("t", "f", {})]


@pytest.mark.parametrize("frame", [delta(0, "text", text="a"), {"type": "message_stop"}])
def test_usage_counts_on_other_frames_too(frame):
    assert read(START, frame | {"usage": {"output_tokens": 3}}).message.usage.output_tokens == 3


def test_in_a_whole_message_the_call_at_the_token_limit_is_cut():
    calls = [{"type": "tool_use", "id": id, "name": "f", "input": {"x": 1}} for id in "ab"]
    reading = read({"type": "message", "content": calls, "stop_reason": "max_tokens"})
    assert [call.status for call in reading.standing("tool_call")] == ["complete", "cut"]
