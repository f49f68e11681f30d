import pytest

import turnwire as tw
from tests.streams import Reading, lines


@pytest.mark.parametrize("dialect", ["codex-cli", "codex-app-server", "gemini-cli"])
def test_the_answer_after_a_tool_is_its_own_message(dialect):
    reading = Reading.of(f"{dialect}/narration_tool_narration")
    assert [message["role"] for message in tw.fold(reading.events)] == ["assistant", "tool", "assistant"]
    assert reading.end.conversation
    assert reading.end.usage.input_tokens == 200


@pytest.mark.parametrize("dialect", ["codex-app-server", "gemini-acp"])
def test_a_retry_is_a_notice_and_withdraws_the_cut_text(dialect):
    reading = Reading.of(f"{dialect}/cut_retry")
    assert (reading.code, reading.texts(), reading.texts("reasoning")) == (None, ["A wholly different answer."], [])
    assert any("1/" in notice.text for notice in reading.all("notice"))


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("codex-cli/cut_retry", None),
        ("codex-cli/http_401", "PROVIDER_AUTH"),
        ("codex-app-server/interrupt", "ABORTED"),
        ("gemini-cli/max_turns", "BUDGET_EXCEEDED"),
        ("gemini-acp/http_400", "PROVIDER_BAD_REQUEST"),
    ],
)
def test_the_ending_has_its_true_cause(name, code):
    assert Reading.of(name).code == code


def test_a_host_tool_is_the_clients_under_the_models_own_id():
    [call] = Reading.of("codex-app-server/host_tool").standing("tool_call")
    assert (call.id, call.name, call.executor) == ("call_mock01", "lookup", "client")


@pytest.mark.parametrize("name", ["gemini-acp/permission_denied", "gemini-cli/tool_failure"])
def test_a_failed_tool_gives_an_error_result(name):
    assert Reading.of(name).all("tool.result")[-1].is_error


def test_output_with_its_middle_left_out_is_marked():
    item = {
        "id": "i",
        "type": "command_execution",
        "command": "seq",
        "aggregated_output": "1\n... 9 bytes omitted ...\n9",
    }
    [result] = Reading("codex-cli", lines({"type": "item.completed", "item": item})).all("tool.result")
    assert result.truncated


def update(kind, **fields):
    return {"jsonrpc": "2.0", "method": "session/update", "params": {"update": {"sessionUpdate": kind, **fields}}}


def said(text):
    return update("agent_message_chunk", content={"type": "text", "text": text})


def answer(**result):
    return {"jsonrpc": "2.0", "id": 1, "result": result}


HOP_OF_ONE_CALL = [update("usage_update", used=15), update("tool_call", toolCallId="a", status="completed")]


def test_the_past_that_a_loaded_conversation_replays_is_not_output():
    frames = [answer(agentCapabilities={}), said("Old."), answer(), said("New."), answer(stopReason="end_turn")]
    assert Reading("gemini-acp", lines(*frames)).texts() == ["New."]


def test_hops_of_calls_alone_are_messages_whose_usage_adds_up():
    ending = answer(stopReason="end_turn", usage={"inputTokens": 40, "outputTokens": 5, "totalTokens": 45})
    reading = Reading("gemini-acp", lines(*HOP_OF_ONE_CALL * 2, said("Done."), HOP_OF_ONE_CALL[0], ending))
    assert (reading.code, [end.usage.total_tokens for end in reading.all("message.end")]) == (None, [15, 15, 15])


def test_a_reply_for_which_gemini_counted_nothing_was_cut():
    ending = answer(stopReason="end_turn", usage={"inputTokens": 10, "outputTokens": 5, "totalTokens": 15})
    reading = Reading("gemini-acp", lines(*HOP_OF_ONE_CALL, said("Never fin"), ending))
    assert (reading.code, reading.standing("text")[0].status) == ("PROVIDER_STREAM_CUT", "cut")


def test_geminis_thoughts_count_as_output():
    usage = {"inputTokens": 10, "outputTokens": 5, "thoughtTokens": 7, "totalTokens": 15}
    reading = Reading("gemini-acp", lines(said("Done."), answer(stopReason="end_turn", usage=usage)))
    assert (reading.message.usage.output_tokens, reading.message.usage.reasoning_tokens) == (12, 7)


def test_figures_that_codex_repeats_count_once():
    def spent(total):
        usage = {"total": {"inputTokens": total}, "last": {"inputTokens": 10}}
        return {"method": "thread/tokenUsage/updated", "params": {"tokenUsage": usage}}

    resumed = [{"id": 2, "result": {"thread": {"id": "t"}}}, spent(10), {"method": "turn/started"}]
    ending = {"method": "turn/completed", "params": {"turn": {"status": "completed"}}}
    reading = Reading("codex-app-server", lines(*resumed, spent(20), spent(20), spent(30), ending))
    assert reading.end.usage.input_tokens == 20


def acp(*updates, stop="end_turn"):
    frames = [{"method": "session/update", "params": {"update": update}} for update in updates]
    log = lines(*({"jsonrpc": "2.0"} | frame for frame in [*frames, {"id": 3, "result": {"stopReason": stop}}]))
    parser = tw.parser("gemini-acp")
    return parser.feed(log) + parser.close()


def chunk(text, kind="message"):
    return {"sessionUpdate": f"agent_{kind}_chunk", "content": {"type": "text", "text": text}}


def test_a_result_that_acp_never_announced_invents_no_call_but_ends_its_hop():
    refused = {"sessionUpdate": "tool_call_update", "toolCallId": "c9", "status": "failed"}
    events = acp(chunk("Trying."), refused, chunk("No luck."))
    assert [(event.id, event.block) for event in events if event.type in ("tool.result", "tool_call.end")] == [
        ("c9", None)
    ]
    assert [event.text for event in events if event.type == "text.end"] == ["Trying.", "No luck."]
    assert sum(event.type == "message.start" for event in events) == 2


@pytest.mark.parametrize(
    ("updates", "stop", "code"),
    [
        ([], "max_tokens", "PROVIDER_CONTEXT_OVERFLOW"),
        ([chunk("Half")], "max_tokens", None),
        ([chunk("la la la")], "max_turn_requests", "PROVIDER_FAILED"),
        ([chunk("[Retry 1/3] RECITATION_BLOCKED.", "thought")], "end_turn", "PROVIDER_CONTENT_FILTERED"),
        ([chunk("[Retry 1/3] RECITATION_BLOCKED.", "thought"), chunk("Fine.")], "end_turn", None),
    ],
)
def test_an_acp_ending_is_read_with_what_came_before_it(updates, stop, code):
    failure = acp(*updates, stop=stop)[-1].failure
    assert (failure and failure.code) == code


def test_gemini_text_is_parted_by_a_result():
    def says(text):
        return {"type": "message", "role": "assistant", "content": text}

    log = lines(says("One."), {"type": "tool_result", "tool_id": "t", "status": "success"}, says("Two."))
    parser = tw.parser("gemini-cli")
    assert [event.text for event in parser.feed(log) + parser.close() if event.type == "text.end"] == ["One.", "Two."]
