import pytest

import turnwire as tw
from tests.streams import Reading, lines

RESULT = {"type": "result", "subtype": "success", "is_error": False}


def event(type, **fields):
    return {"type": "stream_event", "event": {"type": type, **fields}}


def snapshot(*content, id="m"):
    content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
    return {"type": "assistant", "message": {"id": id, "content": content}}


def streamed(index, text):
    start = event("content_block_start", index=index, content_block={"type": "text", "text": ""})
    return start, event("content_block_delta", index=index, delta={"type": "text_delta", "text": text})


def answered(content, produced):
    call = snapshot({"type": "tool_use", "id": "t", "name": "Bash", "input": {}})
    part = {"type": "tool_result", "tool_use_id": "t", "content": content}
    [result] = read(call, {"type": "user", "message": {"content": [part]}, "tool_use_result": produced}).all(
        "tool.result"
    )
    return result.text, result.shown, result.truncated


def read(*frames, **options):
    return Reading("claude-cli", lines(*frames, RESULT), **options)


START, STOPS = (
    event("message_start", message={"id": "m"}),
    [event("content_block_stop", index=0), event("message_stop")],
)


@pytest.mark.parametrize("before", [0, 1, 2])
def test_a_snapshot_gives_exactly_the_missing_tail_wherever_it_comes(before):
    reading = read(START, *streamed(0, "de"), *STOPS[:before], snapshot("develop"), *STOPS[before:])
    assert (reading.deltas(), reading.texts(), reading.code) == (["de", "velop"], ["develop"], None)


def test_a_whole_message_sent_again_adds_nothing():
    blocks = *streamed(0, "a"), snapshot("a"), *streamed(1, "a"), snapshot("a")
    assert read(START, *blocks, STOPS[1], snapshot("a", "a")).texts() == ["a", "a"]


def test_equal_blocks_and_equal_messages_are_real():
    assert read(snapshot("a"), snapshot("a"), snapshot("a", id="n")).texts() == ["a", "a", "a"]
    assert Reading.of("claude-cli/odd_blocks").texts() == ["", "\n\n", "Same.", "Same.", "  padded \n"]


def test_a_retry_withdraws_the_cut_text():
    reading = Reading.of("claude-cli/cut_retry")
    assert [end.status for end in reading.all("text.end")] == ["cut", "complete"]
    assert len(reading.texts()) == 1
    assert "retrying" in reading.all("notice")[0].text


def test_a_call_that_ran_stands_and_the_clis_own_words_are_a_notice():
    reading = Reading.of("claude-cli/cut_after_tool")
    assert (reading.code, reading.texts(), len(reading.calls)) == (None, ["Going on."], 1)
    assert reading.all("notice")[0].text.startswith("API Error")


def test_the_input_that_runs_replaces_the_streamed_one():
    edit = Reading.of("claude-cli/tool_input_rewritten").standing("tool_call")[1]
    assert (edit.replaced, edit.input["replace_all"]) == (True, False)


def test_a_subagents_messages_name_their_parent_and_stay_out_of_the_history():
    reading = Reading.of("claude-cli/subagent_forward_text")
    agent = reading.standing("tool_call")[0].block
    assert [start.parent for start in reading.all("message.start")] == [None, agent, agent, None]
    assert reading.all("tool.result")[-1].text == "Inner answer."
    assert [message["role"] for message in tw.fold(reading.events)] == ["assistant", "tool", "assistant"]


PREVIEW = "<persisted-output>\n1"


@pytest.mark.parametrize(
    ("content", "produced", "expected"),
    [
        ("(Bash completed with no output)", {"stdout": ""}, ("", "(Bash completed with no output)", False)),
        (PREVIEW, {"stdout": "1 2 3"}, ("1 2 3", PREVIEW, False)),
        (PREVIEW, [{"type": "text", "text": "1 2 3"}], ("1 2 3", PREVIEW, False)),
        (PREVIEW, {"stdout": "1 2", "persistedOutputPath": "/x", "persistedOutputSize": 99}, ("1 2", PREVIEW, True)),
        (PREVIEW, None, (PREVIEW, None, True)),
    ],
)
def test_a_result_is_what_the_tool_produced(content, produced, expected):
    assert answered(content, produced) == expected


def test_a_result_left_in_a_file_is_marked_and_images_are_kept():
    assert Reading.of("claude-cli/mcp_long_result").all("tool.result")[0].truncated
    assert Reading.of("claude-cli/mcp_result_shapes").all("tool.result")[3].parts[0]["media_type"] == "image/png"


@pytest.mark.parametrize(
    ("name", "cause", "code"),
    [
        ("http_401", "provider", "PROVIDER_AUTH"),
        ("max_turns", "budget-hop", "BUDGET_EXCEEDED"),
        ("sigint_text", "caller-abort", "ABORTED"),
    ],
)
def test_the_ending_has_its_true_cause(name, cause, code):
    failure = Reading.of(f"claude-cli/{name}").end.failure
    assert (failure.cause, failure.code) == (cause, code)


def test_without_deltas_the_output_tokens_come_only_from_the_total():
    reading = Reading.of("claude-cli/two_text_blocks_nopartial")
    assert (reading.message.usage.output_tokens, reading.end.usage.output_tokens) == (None, 20)
    assert reading.end.conversation
    assert reading.end.cost_usd == 0.0008


def test_a_resumed_run_costs_only_what_it_spent():
    assert Reading.of("claude-cli/resume").end.cost_usd == 0.0008


def test_host_tools_are_the_clients():
    calls = ({"type": "tool_use", "id": name, "name": name, "input": {}} for name in ("mcp__us__f", "mcp__them__f"))
    ends = read(snapshot(*calls), host_prefix="mcp__us__").standing("tool_call")
    assert [(call.name, call.executor) for call in ends] == [("f", "client"), ("mcp__them__f", "provider")]


def test_a_second_start_needs_a_second_result():
    assert Reading("claude-cli", lines(RESULT, {"type": "system", "subtype": "init"})).code == "PROVIDER_STREAM_CUT"


def test_a_late_snapshot_of_a_blank_block_adds_nothing():
    begin = event("message_start", message={"id": "m"})
    blocks = *streamed(0, " "), event("content_block_stop", index=0), *streamed(1, "a")
    body = lines(begin, *blocks, snapshot(" ", "a"), event("message_stop"), RESULT)
    assert Reading("claude-cli", body).texts() == [" ", "a"]
