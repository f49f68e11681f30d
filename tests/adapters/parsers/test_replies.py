"""What every API's parser owes a reply: its whole form, its usage, its results, and a limit on its size."""

import json

import pytest

import turnwire as tw
from tests.streams import Reading, sse


def chat(message, **more):
    return json.dumps({"choices": [{"message": message, **more}]}).encode()


@pytest.mark.parametrize("content", [{"text": "a", "n": 1}, {"type": "cat"}, {}, [1, 2], [{"a": 1}], False, 0])
def test_content_that_is_parsed_json_is_the_text(content):
    [text] = Reading("openai-chat", chat({"content": content}, finish_reason="stop")).texts()
    assert json.loads(text) == content


def test_a_whole_body_is_its_own_ending_but_a_streamed_snapshot_is_not():
    for body in (chat({"content": "Hi"}, finish_reason=""), chat({"content": "Hi"}, delta={"content": ""})):
        reading = Reading("openai-chat", body)
        assert (reading.texts(), reading.code) == (["Hi"], None)
        assert Reading("openai-chat", sse(body.decode())).code == "PROVIDER_STREAM_CUT"


def test_each_call_of_a_whole_reply_is_its_own():
    call = {"index": 0, "function": {"name": "roll", "arguments": "{}"}}
    assert len(Reading("openai-chat", chat({"tool_calls": [call, call]})).calls) == 2


@pytest.mark.parametrize(
    ("number", "stop"), [(1, "end"), (2, "length"), (3, "filtered"), (9, "invalid"), (99, "other")]
)
def test_vertex_may_number_its_reasons(number, stop):
    assert Reading("gemini", sse({"candidates": [{"finishReason": number}]})).message.stop == stop


@pytest.mark.parametrize("dialect", ["openai-chat", "anthropic"])
@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"base_resp": {"status_code": 1002, "status_msg": "Later."}}, "PROVIDER_RATE_LIMITED"),
        ({"success": False, "code": 401, "msg": "Later."}, "PROVIDER_AUTH"),
    ],
)
def test_a_failing_status_object_is_the_error(dialect, body, code):
    reading = Reading(dialect, json.dumps(body).encode())
    assert (reading.code, reading.end.failure.message) == (code, "Later.")


@pytest.mark.parametrize(
    ("dialect", "frame"),
    [
        ("openai-chat", lambda a, b: {"choices": [], "usage": {"prompt_tokens": a, "completion_tokens": b}}),
        ("gemini", lambda a, b: {"usageMetadata": {"promptTokenCount": a, "thoughtsTokenCount": b}}),
        (
            "anthropic",
            lambda a, b: {
                "type": "content_block_delta",
                "delta": {"type": "text_delta", "text": "Hi"},
                "usage": {"input_tokens": 0, "cache_read_input_tokens": a, "output_tokens": b},
            },
        ),
    ],
)
def test_a_later_zero_erases_nothing(dialect, frame):
    usage = Reading(dialect, sse(frame(7, 3), frame(0, 0))).message.usage
    assert (usage.input_tokens, usage.output_tokens) == (7, 3)


@pytest.mark.parametrize(
    ("details", "counts"), [({}, (5, 42)), ({"audio_tokens": 40}, (45, 2)), ({"cached_tokens": 40}, (45, 2))]
)
def test_tokens_that_only_the_total_holds_are_counted(details, counts):
    figures = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 47, "prompt_tokens_details": details}
    usage = Reading("openai-chat", sse({"choices": [], "usage": figures})).message.usage
    assert (usage.input_tokens, usage.output_tokens) == counts


@pytest.mark.parametrize(("field", "kind"), [("content", "text"), ("reasoning", "reasoning")])
def test_prose_before_and_after_a_result_is_two_blocks(field, kind):
    tool = {"index": 0, "type": "search", "arguments": "{}", "output": "Found."}
    deltas = {field: "Before."}, {"executed_tools": [tool]}, {field: "After."}
    body = sse(*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]")
    assert Reading("openai-chat", body).texts(kind) == ["Before.", "After."]


def test_a_result_with_an_unknown_id_is_not_given_to_another_call():
    parts = [{"toolCall": {"id": "a", "toolType": "SEARCH"}}, {"toolResponse": {"id": "b", "response": "Found."}}]
    [result] = Reading("gemini", sse({"candidates": [{"content": {"parts": parts}}]})).all("tool.result")
    assert (result.id, result.block) == ("b", None)


@pytest.mark.parametrize(("delta", "limit"), [("x" * 1000, "25,600 bytes"), ("x", "100 frames")])
def test_a_stream_that_never_stops_is_ended(delta, limit):
    parser = tw.parser("openai-chat", max_stream=25_600)
    events = [event for _ in range(200) for event in parser.feed(sse({"choices": [{"delta": {"content": delta}}]}))]
    assert events[-1].failure.code == "PROVIDER_PROTOCOL"
    assert limit in events[-1].failure.message
