import pytest

import turnwire as tw
from tests.streams import Reading, sse


def frame(*parts, finish=None, **more):
    return {"candidates": [{"content": {"parts": parts}} | ({"finishReason": finish} if finish else {})], **more}


def partial(*arguments):
    values = [{"jsonPath": path, "stringValue" if isinstance(v, str) else "numberValue": v} for path, v in arguments]
    return frame({"functionCall": {"partialArgs": values, "willContinue": True}})


HEAD, CLOSE = frame({"functionCall": {"name": "f", "willContinue": True}}), frame({"functionCall": {}}, finish="STOP")


def read(*frames):
    return Reading("gemini", sse(*frames))


def test_partial_arguments_stream_as_json_text():
    values = ("$.a[0].b", 'x"'), ("$.a[0].b", "y"), ("$.a[0].c", 1), ("$.a[1].b", ""), ("$['d.e']", 2)
    reading = read(HEAD, *map(partial, values), CLOSE)
    assert reading.deltas("tool_call") == ['{"a":[{"b":"x\\"', "y", '","c":1', '},{"b":"', '"}],"d.e":2', "}"]
    assert reading.calls == [(None, "f", {"a": [{"b": 'x"y', "c": 1}, {"b": ""}], "d.e": 2})]


def test_partial_arguments_out_of_order_are_replaced_by_the_whole():
    [call] = read(HEAD, partial(("$.a.x", 1), ("$.b", 2), ("$.a.y", 3)), CLOSE).standing("tool_call")
    assert (call.input, call.replaced) == ({"a": {"x": 1, "y": 3}, "b": 2}, True)


@pytest.mark.parametrize(("finish", "code"), [("MAX_TOKENS", None), ("STOP", "PROVIDER_STREAM_CUT")])
def test_a_call_that_said_it_would_continue_is_cut(finish, code):
    reading = read(HEAD, partial(("$.a", 1)), frame(finish=finish))
    assert (reading.code, reading.standing("tool_call")[0].status) == (code, "cut")


def test_stop_can_come_in_mid_stream():
    code = frame({"executableCode": {"code": "1"}}, finish="STOP")
    result = frame({"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}})
    assert read(code, result).code == "PROVIDER_STREAM_CUT"
    reading = read(code, result, frame({"text": "a"}, finish="STOP"))
    assert (reading.code, len(reading.all("message.end"))) == (None, 1)
    assert reading.all("tool.result")[0].block == reading.standing("tool_call")[0].block


def test_a_signature_on_an_empty_part_gets_a_block_as_empty():
    reading = read(frame({"text": "a"}), frame({"text": "b"}, {"text": "", "thoughtSignature": "s"}, finish="STOP"))
    assert [(end.text, end.native) for end in reading.standing("text")] == [
        ("ab", None),
        ("", {"thoughtSignature": "s"}),
    ]


def test_thoughts_are_added_to_the_output_tokens():
    usage = {"promptTokenCount": 5, "candidatesTokenCount": 2, "thoughtsTokenCount": 16}
    assert read(frame(finish="STOP", usageMetadata=usage)).message.usage == tw.Usage(5, 18, 16)


def test_calls_without_ids_stay_apart():
    reading = Reading.of("gemini/parallel-same-name-no-ids")
    assert ([call.id for call in reading.standing("tool_call")], reading.message.stop) == ([None, None], "tool_use")


def test_a_blocked_prompt_is_an_ending():
    reading = Reading.of("gemini/prompt-blocked")
    assert (reading.code, reading.message.stop) == (None, "filtered")


def test_keys_that_a_gateway_leaves_empty_hide_nothing():
    call = {"text": "", "functionCall": {"name": "f", "args": {}}}
    text = {"text": "a", "functionCall": None}
    usage = {"promptTokenCount": 1, "toolUsePromptTokenCount": None}
    reading = read(frame(text, call, finish="STOP", error=None, usageMetadata=usage))
    assert (reading.code, reading.texts(), reading.calls) == (None, ["a"], [(None, "f", {})])


def test_a_path_with_no_value_does_not_erase_its_string():
    over = frame({"functionCall": {"partialArgs": [{"jsonPath": "$.a"}], "willContinue": True}})
    assert read(HEAD, partial(("$.a", "x")), over, CLOSE).calls == [(None, "f", {"a": "x"})]
