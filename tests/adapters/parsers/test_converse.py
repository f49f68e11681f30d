import json
import sys

import pytest

import turnwire as tw
from tests.streams import Reading, lines
from turnwire.adapters.parsing import eventstream
from turnwire.adapters.registry import Detector
from turnwire.testing import Reply, check_parser
from turnwire.testing.wires.converse import KEEP_ALIVE, event, frame

START = event("messageStart", {"role": "assistant"}).data
USE = {"toolUseId": "a", "name": "weather"}


def delta(index=0, **delta):
    return event("contentBlockDelta", {"contentBlockIndex": index, "delta": delta, "p": "abc"}).data


def start(index=0, **start):
    return event("contentBlockStart", {"contentBlockIndex": index, "start": start}).data


def stop(index=0):
    return event("contentBlockStop", {"contentBlockIndex": index}).data


def ending(reason="end_turn"):
    return event("messageStop", {"stopReason": reason}).data


def read(*frames, **options):
    return Reading("converse", b"".join([START, *frames]), **options)


def whole(*content, reason="end_turn"):
    reply = {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": reason}
    return json.dumps({"metrics": {"latencyMs": 1}, **reply, "usage": {"inputTokens": 3, "outputTokens": 2}}).encode()


def test_reasoning_keeps_its_signature_or_its_redacted_content():
    signed = [delta(reasoningContent=piece) for piece in ({"text": "Hm."}, {"signature": "ab"}, {"signature": "c"})]
    redacted = [delta(1, reasoningContent={"redactedContent": piece}) for piece in ("YQ==", "Yg==")]
    ends = read(*signed, stop(), *redacted, stop(1), ending()).standing("reasoning")
    assert [(end.text, end.native) for end in ends] == [
        ("Hm.", {"signature": "abc"}),
        ("", {"redactedContent": "YWI="}),
    ]


def test_a_citation_belongs_to_its_text_and_empty_text_is_no_block():
    cited = delta(1, citation={"title": "facts"}), delta(1, text="So."), stop(1)
    reading = read(delta(text=""), stop(), KEEP_ALIVE, *cited, ending())
    assert [(end.text, end.citations) for end in reading.standing("text")] == [("So.", [{"title": "facts"}])]
    assert (reading.code, reading.findings) == (None, [])


def test_a_server_tools_result_and_an_image_are_put_together():
    use = start(toolUse=USE | {"type": "server_tool_use"}), delta(toolUse={"input": "{}"}), stop()
    pieces = [delta(1, toolResult=[piece]) for piece in ({"text": "a"}, {"text": "b"}, {"json": {"c": 1}})]
    image = start(2, image={"format": "png"}), *[delta(2, image={"source": {"bytes": "YQ=="}})] * 2, stop(2)
    reading = read(*use, start(1, toolResult={"toolUseId": "a", "status": "error"}), *pieces, stop(1), *image, ending())
    (call,), (result,), (kept,) = reading.standing("tool_call"), reading.all("tool.result"), reading.all("native")
    assert (call.executor, result.block, result.text, result.is_error) == ("provider", call.block, 'ab\n{"c":1}', True)
    assert kept.data == {"image": {"format": "png", "source": {"bytes": "YWE="}}}


def test_cached_tokens_are_part_of_the_input_and_a_guardrails_trace_is_kept():
    usage = {"inputTokens": 3, "outputTokens": 2, "cacheReadInputTokens": 10, "cacheWriteInputTokens": 20}
    metadata = event("metadata", {"usage": usage, "trace": {"guardrail": {"actionReason": "Blocked."}}}).data
    message = read(delta(text="Sorry."), stop(), ending("guardrail_intervened"), metadata).message
    assert (message.usage.input_tokens, message.usage.cache_write_tokens, message.usage.native) == (33, 20, usage)
    assert (message.stop, message.native) == ("filtered", {"trace": {"guardrail": {"actionReason": "Blocked."}}})


@pytest.mark.parametrize(
    ("reason", "stop_", "code", "status"),
    [
        ("tool_use", "tool_use", None, "complete"),
        ("stop_sequence", "end", None, "complete"),
        ("max_tokens", "length", None, "cut"),
        ("model_context_window_exceeded", "length", None, "cut"),
        ("content_filtered", "filtered", None, "cut"),
        ("malformed_tool_use", "invalid", "PROVIDER_FAILED", "cut"),
        ("malformed_model_output", "other", "PROVIDER_SERVER_ERROR", "cut"),
        ("unheard_of", "other", "PROVIDER_FAILED", "cut"),
    ],
)
def test_a_call_without_arguments_is_finished_only_if_its_reply_is(reason, stop_, code, status):
    reading = read(start(toolUse=USE), delta(toolUse={"input": ""}), stop(), ending(reason))
    assert (reading.message.stop, reading.code, reading.standing("tool_call")[0].status) == (stop_, code, status)


@pytest.mark.parametrize(
    ("name", "fields", "code"),
    [
        ("throttlingException", {"message": "Too many tokens, please wait before trying again."}, "RATE_LIMITED"),
        ("validationException", {"message": "The value is invalid."}, "BAD_REQUEST"),
        ("validationException", {"message": "Input is too long for requested model."}, "CONTEXT_OVERFLOW"),
        ("serviceUnavailableException", {"message": "Bedrock is unable to process your request."}, "OVERLOADED"),
        ("internalServerException", {"Message": "Try again."}, "SERVER_ERROR"),
        ("modelTimeoutException", {"message": "No."}, "TIMEOUT"),
        ("modelStreamErrorException", {"message": "No."}, "SERVER_ERROR"),
        ("modelStreamErrorException", {"originalMessage": "No.", "originalStatusCode": 429}, "RATE_LIMITED"),
    ],
)
def test_an_exception_is_classified_and_keeps_the_text_before_it(name, fields, code):
    reading = read(delta(text="So"), event(name, fields, "exception").data)
    assert (reading.texts(), reading.code) == (["So"], f"PROVIDER_{code}")
    assert reading.end.failure.message == next(iter(fields.values()))


def test_a_call_that_the_model_garbled_is_a_rejection():
    words = {"message": "Model produced invalid sequence as part of ToolUse."}
    assert read(event("modelStreamErrorException", words, "exception").data).message.stop == "invalid"


@pytest.mark.parametrize(
    "damage",
    [
        stop()[:-1] + b"?",
        b"\0\x7f" + stop()[2:],
        eventstream.sealed(bytes(8)),
        frame(b"{", {":event-type": "contentBlockStop"}),
        frame(b"[]", {":event-type": "contentBlockDelta"}),
        delta(text="x" * 500),
    ],
    ids=["checksum", "length", "too short", "not JSON", "wrong shape", "too large"],
)
def test_a_frame_that_cannot_be_read_is_a_failure_at_its_place(damage):
    before = START + delta(text="So")
    events = check_parser(lambda: tw.parser("converse", max_frame=400), before + damage + ending(), samples=20)
    assert (tw.text_of(tw.fold(events)[0]), events[-1].failure.code) == ("So", "PROVIDER_PROTOCOL")
    assert f"at byte {len(before)}:" in events[-1].failure.message


def test_a_whole_reply_reads_like_a_stream():
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "s"}}}
    cited = {"citationsContent": {"content": [{"text": "So."}], "citations": [{"title": "facts"}]}}
    body = whole(thought, cited, {"text": "Now."}, {"toolUse": USE | {"input": {"city": "Oslo"}}}, reason="tool_use")
    check_parser("converse", body, samples=20)
    reading = Reading("converse", body)
    assert (reading.texts(), reading.calls) == (["So.", "Now."], [("a", "weather", {"city": "Oslo"})])
    assert (reading.standing("reasoning")[0].native, reading.message.usage.total_tokens) == ({"signature": "s"}, 5)
    assert tw.detect(body) == tw.detect(json.dumps(json.loads(body), indent=2).encode()) == "converse"


def test_the_last_call_of_a_whole_reply_that_the_limit_stopped_is_cut():
    reading = Reading("converse", whole(*[{"toolUse": USE | {"input": {"a": 1}}}] * 2, reason="max_tokens"))
    assert [call.status for call in reading.standing("tool_call")] == ["complete", "cut"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b'{"Output":{"__type":"com.amazon.coral.service#UnknownOperationException"},"Version":"1.0"}', "Unknown"),
        (b'{"message":"Too many requests."}', "Too many"),
        (b"<html>Sign in</html>\n", "web page"),
    ],
)
def test_a_body_that_is_no_reply_is_a_failure(body, words):
    assert words in Reading("converse", body).end.failure.message


def test_boto3s_events_can_be_read_as_json_lines():
    text = {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "So."}}}
    body = lines({"messageStart": {"role": "assistant"}}, text, {"messageStop": {"stopReason": "end_turn"}})
    reading = Reading(tw.detect(body), body)
    assert (reading.texts(), reading.code) == (["So."], None)


def test_the_first_frame_shows_the_dialect_and_claudes_own_frames_do_not_pass_for_it():
    assert Detector().feed(START)
    assert tw.detect(event("chunk", {"bytes": "e30="}).data) is None


def test_only_binary_frames_need_botocore(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.eventstream", None)
    assert "pip install 'turnwire[bedrock]'" in Reading("converse", Reply("Hi").encode("converse")).end.failure.message
    assert Reading("converse", whole({"text": "Hi"})).code is None
