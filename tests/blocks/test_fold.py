import json

import pytest

import turnwire as tw
from tests.streams import Reading
from turnwire.testing import Call, Reasoning, Reply


def events_of(reply, prefix=""):
    return Reading("anthropic", reply.encode("anthropic"), prefix=prefix).events


def shape(messages):
    return [(message["role"], [part.get("text") for part in message["content"]]) for message in messages]


def test_messages_are_plain_json_with_what_the_provider_needs_back():
    [message] = tw.fold(events_of(Reply(Reasoning("Hm.", signature="s"), Call("f", {"x": 1}, id="a"))))
    assert json.loads(json.dumps(message)) == message
    assert (message["dialect"], message["stop"]) == ("anthropic", "tool_use")
    thought, call = message["content"]
    assert thought == {"type": "reasoning", "text": "Hm.", "native": {"type": "thinking", "signature": "s"}}
    assert (call["type"], call["id"], call["name"], call["input"]) == ("tool_call", "a", "f", {"x": 1})


def test_results_follow_their_message_in_the_order_of_their_calls():
    results = [tw.ToolResult(block="b2", text="second"), tw.ToolResult(block="b1", text="first")]
    messages = tw.fold([*events_of(Reply(Call("f", {}), Call("f", {}))), *results])
    assert shape(messages)[1] == ("tool", ["first", "second"])


def test_an_answer_to_the_previous_turn_comes_before_the_new_input():
    messages = tw.fold([tw.TurnStart("No."), tw.ToolResult(block="old", text="Denied.", is_error=True)])
    assert shape(messages) == [("tool", ["Denied."]), ("user", ["No."])]


def test_a_withdrawn_attempt_leaves_no_message():
    events = [*events_of(Reply("a b").cut("a")), tw.BlocksWithdrawn(["b1"]), *events_of(Reply("c"), "retry-")]
    assert shape(tw.fold(events)) == [("assistant", ["c"])]


def test_a_withdrawn_attempts_native_parts_go_with_it():
    start, *rest = events_of(Reply("a"))
    assert tw.fold([start, tw.Native({"type": "compaction"}, "m1"), *rest, tw.BlocksWithdrawn(["b1"])]) == []


def test_a_block_that_never_ended_is_kept_as_cut():
    events = [tw.MessageStart("m"), tw.TextStart("b", "m"), tw.TextDelta("b", "a"), tw.TextDelta("b", "b")]
    assert tw.fold(iter(events))[0]["content"] == [{"type": "text", "text": "ab", "status": "cut"}]


def test_attributes_are_named_as_the_json_keys():
    for event in events_of(Reply("a", Call("f", {"x": 1}))):
        data = tw.to_dict(event)
        assert tw.from_dict(data) == event
        assert all(hasattr(event, key) for key in data)


def test_from_dict_names_what_is_wrong():
    with pytest.raises(ValueError, match="delta"):
        tw.from_dict({"type": "text.delta", "block": "b"})


def test_unknown_usage_stays_unknown_in_a_sum():
    assert tw.Usage(1, None, 0) + tw.Usage(2, 5) == tw.Usage(3, 5, 0, None)


@pytest.mark.parametrize(
    ("text", "view"),
    [("", None), ('{"ci', {}), ('{"city": "Os', {"city": "Os"}), ('{"a": [1, {"b": tr', {"a": [1, {}]})],
)
def test_a_partial_view_shows_what_has_arrived(text, view):
    assert tw.partial_input(text) == view


def test_the_loops_feedback_is_a_user_message_that_says_so():
    asked, told = tw.fold([tw.TurnStart("Hi"), tw.Feedback("Try again.")])
    assert "feedback" not in asked
    assert told == {"role": "user", "content": [{"type": "text", "text": "Try again."}], "feedback": True}
