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
