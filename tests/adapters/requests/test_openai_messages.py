import pytest
from openai.types.chat import ChatCompletionMessage

import turnwire as tw
from tests.adapters.requests.histories import WIRES, assistant, call, result, text, tool, user

CALLS = [
    {"id": "a", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}},
    {"id": "b", "type": "custom", "custom": {"name": "python", "input": "print(1)"}},
]
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {
        "role": "user",
        "content": [
            text("Where is this?"),
            {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
            {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,cGRm"}},
        ],
    },
    {"role": "assistant", "content": None, "reasoning_content": "Hm", "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "a", "content": "Rain"},
    {"role": "tool", "tool_call_id": "b", "content": "1"},
    {"role": "assistant", "content": "Oslo."},
]


def test_messages_survive_the_trip_there_and_back():
    assert tw.to_openai(tw.from_openai(MESSAGES)) == MESSAGES


@pytest.mark.parametrize("wire", WIRES)
def test_converted_messages_go_to_any_wire(build, wire):
    assert "print(1)" in str(build(wire, [*tw.from_openai(MESSAGES), user()]))


def test_the_sdk_s_own_objects_convert():
    (message,) = tw.from_openai([ChatCompletionMessage(role="assistant", tool_calls=CALLS[:1])])
    assert message == assistant(call("a", text='{"city": "Oslo"}'))


def test_a_loop_of_your_own_can_convert_one_message_at_a_time():
    history = [user(), assistant(call("a"), dialect="anthropic"), tool(result("a"))]
    assert [converted for message in history for converted in tw.to_openai([message])] == tw.to_openai(history)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"content": "Hi"}, "message 0 lacks the key 'role'"),
        ({"role": "tool", "content": "Rain"}, "lacks the key 'tool_call_id'"),
        ({"role": "function", "content": "Rain"}, "only system, developer"),
        ({"role": "user", "content": [{"type": "file", "file": {"filename": "f"}}]}, "'file' part holds no"),
        ("Hi", "message 0 cannot be read"),
    ],
)
def test_what_cannot_convert_is_refused_with_its_cause(message, cause):
    with pytest.raises(ValueError, match=cause):
        tw.from_openai([message])
