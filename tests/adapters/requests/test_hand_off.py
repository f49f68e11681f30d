"""Histories that real parsers made, sent to every wire."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnwire as tw
from tests.adapters.requests.histories import WEATHER, WIRES, assistant, call, exchanges, reasoning, result, tool, user
from turnwire.adapters.models.vendors import VENDORS
from turnwire.testing import Call, Reasoning, Reply, check_request

SIGNATURE = "U0lHTkVE"
REPLY = Reply(
    Reasoning("Two cities.", signature=SIGNATURE),
    "Let me look.",
    Call("weather", {"city": "Oslo"}),
    Call("weather", {"city": "Rome"}),
)
TARGETS = [*((wire, None) for wire in WIRES), *(("openai-chat", vendor) for vendor in VENDORS)]


def folded(dialect, body):
    parser = tw.parser(dialect)
    return json.loads(json.dumps(tw.fold(parser.feed(body) + parser.close())))


@pytest.mark.parametrize("source", WIRES)
@pytest.mark.parametrize(("wire", "vendor"), TARGETS)
def test_reasoning_and_parallel_calls_move_from_each_wire_to_each_other(build, source, wire, vendor):
    (reply,) = folded(source, REPLY.encode(source))
    calls = [part for part in reply["content"] if part["type"] == "tool_call"]
    hop = [reply, tool(*(result(part.get("id"), part["input"]["city"], block=part["block"]) for part in calls))]
    # The same hop twice repeats every native id.
    body = build(
        wire, [user(), *hop, *hop], vendor=vendor, model=vendor and "a-model", tools=[WEATHER], reasoning="low"
    )
    assert [found[1:] for found in exchanges(wire, body)] == [({"city": c}, c) for c in ("Oslo", "Rome")] * 2
    sent = json.dumps(body)
    assert sent.count("Let me look.") == 2
    if source == wire and vendor != "openai":  # It has no field for reasoning.
        assert sent.count("Two cities." if wire == "openai-chat" else SIGNATURE) == 2
    else:
        assert SIGNATURE not in sent
        assert "Two cities." not in sent


@pytest.mark.parametrize("source", WIRES)
def test_a_reply_cut_at_any_frame_leaves_a_history_that_every_wire_accepts(build, source):
    chunks = REPLY.chunks(source)
    for count in range(len(chunks) + 1):
        history = [user(), *folded(source, b"".join(chunks[:count]))]
        parts = [part for message in history for part in message["content"]]
        finished = [part for part in parts if part["type"] == "tool_call" and "status" not in part]
        for wire in WIRES:
            for after in ([], [user()]):
                assert len(exchanges(wire, build(wire, history + after, reasoning="low"))) == len(finished)


ids = st.sampled_from([None, "a", "a", "b", "f.g:0", "x" * 80])
words = st.sampled_from(["", " ", "Hello "])
blocks = st.sampled_from([{}, {"block": "1"}, {"block": "2"}])
flaws = st.sampled_from([{}, {}, {"status": "cut", "input": None, "text": "{"}, {"name": "9 é"}])
calls = st.builds(lambda id, block, flaw: call(id, **block, **flaw), ids, blocks, flaws)
results = st.builds(lambda *a: result(a[0], a[1], **a[2], is_error=a[3]), ids, words, blocks, st.booleans())
replies = st.builds(
    lambda parts, dialect: assistant(*parts, dialect=dialect),
    st.lists(words | calls | words.map(reasoning), max_size=4),
    st.sampled_from([*WIRES, "claude-cli"]),
)
systems = words.map(lambda content: {"role": "system", "content": content})
messages = replies | systems | words.map(user) | st.lists(results, max_size=3).map(lambda parts: tool(*parts))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(messages, max_size=2), st.lists(messages, max_size=7))
def test_any_jumble_of_messages_builds_a_request_that_keeps_the_rules(build, before, after):
    for wire, vendor in [*TARGETS[:4], ("openai-chat", "mistral"), ("openai-chat", "moonshot")]:
        assert "Question" in json.dumps(build(wire, [*before, user("Question"), *after], vendor=vendor, cache=True))


@pytest.mark.parametrize("wire", WIRES)
def test_the_checker_refuses_a_missing_result_and_a_missing_call(build, wire):
    body = build(wire, [user(), assistant(call("a")), tool(result("a"))])
    key = next(key for key in ("messages", "input", "contents") if key in body)
    for lost in (1, 2):
        findings = check_request(wire, body | {key: body[key][:lost] + body[key][lost + 1 :]})
        assert "pairing" in {finding.kind for finding in findings}
