"""Endings and usage in forms that are not the wire's own."""

import json

import pytest

from tests.streams import Reading, sse

HALF = {"choices": [{"delta": {"content": "Hal"}}]}
CALL = {"choices": [{"delta": {"tool_calls": [{"id": "a", "function": {"name": "wipe", "arguments": "{}"}}]}}]}


def choice(**facts):
    return {"choices": [{"delta": {}, **facts}]}


def response(**facts):
    return sse({"type": "response.completed", "response": {"status": "completed", **facts}})


@pytest.mark.parametrize(
    "frame",
    [
        choice() | {"x_groq": {"error": "over_capacity"}},
        {"error_code": "INTERNAL_ERROR", "message": "Oops"},
        {"code": 500, "message": "Oops"},
        {"detail": "Oops"},
        {"errors": [{"message": "Oops"}]},
        choice(finish_reason={"type": "abort"}),
        choice(finish_reason=["stop"]),
        choice(finish_reason=True),
        choice(finish_reason="stop", native_finish_reason="incomplete"),
    ],
)
def test_done_does_not_undo_a_failure(frame):
    assert Reading("openai-chat", sse(HALF, frame, "[DONE]")).end.failure


@pytest.mark.parametrize("frame", [{"errors": []}, {"code": 200, "message": "OK"}, {"type": "status", "detail": "On"}])
def test_a_frame_that_only_resembles_an_error_is_kept(frame):
    reading = Reading("openai-chat", sse(HALF, frame, "[DONE]"))
    assert (reading.code, [event.data for event in reading.all("native")]) == (None, [frame])


def test_the_makers_reason_counts_without_the_gateways():
    assert Reading("openai-chat", sse(HALF, choice(native_finish_reason="max_tokens"))).message.stop == "length"


def test_a_refusal_beside_a_call_is_a_refusal():
    body = sse({"choices": [{"delta": {"refusal": "No."}}]}, CALL, choice(finish_reason="tool_calls"))
    assert Reading("openai-chat", body).message.stop == "refusal"


def test_an_incomplete_message_is_not_a_completed_response():
    item = {"type": "message", "status": "incomplete", "content": "Hal"}
    assert Reading("openai-responses", response(output=[item])).code == "PROVIDER_FAILED"


def test_an_unspecified_reason_does_not_finish_a_whole_reply():
    candidate = {"content": {"parts": [{"text": "Hal"}]}, "finishReason": "FINISH_REASON_UNSPECIFIED"}
    assert Reading("gemini", json.dumps({"candidates": [candidate]}).encode()).code == "PROVIDER_FAILED"


@pytest.mark.parametrize(
    ("dialect", "body", "counts"),
    [
        ("openai-responses", response(usage={"input_tokens": 10, "output_tokens": 5, "total_tokens": 115}), (10, 105)),
        ("openai-responses", response(usage={"prompt_tokens": 10, "completion_tokens": 5}), (10, 5)),
        ("openai-chat", sse(HALF | {"usage": {"input_tokens": 10, "output_tokens": 5}}), (10, 5)),
        ("openai-chat", sse(HALF | {"usage": {"completion_tokens": 5, "reasoning_tokens": 900}}), (None, 905)),
        ("gemini", sse({"usageMetadata": {"promptTokenCount": 10, "totalTokenCount": 135}}), (10, 125)),
        (
            "anthropic",
            sse(
                {"type": "message_start", "message": {"usage": {"input_tokens": 1000, "output_tokens": 1}}},
                {"type": "message_delta", "usage": {"input_tokens": 0, "cache_read_input_tokens": 1000}},
            ),
            (1000, 1),
        ),
    ],
)
def test_each_token_counts_once(dialect, body, counts):
    usage = Reading(dialect, body).message.usage
    assert (usage.input_tokens, usage.output_tokens) == counts
