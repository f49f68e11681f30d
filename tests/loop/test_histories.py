"""However a turn ends, its history builds a request that each wire accepts."""

import asyncio
import json
from collections import Counter

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

import turnwire as tw
from turnwire.adapters.wires.anthropic import request as anthropic
from turnwire.adapters.wires.gemini import request as gemini
from turnwire.adapters.wires.openai_chat import request as openai_chat
from turnwire.adapters.wires.openai_responses import request as openai_responses
from turnwire.testing import Call, HttpError, Reasoning, Reply, ScriptedProvider, check_events


async def echo(text: str = ""):
    await asyncio.sleep(0)
    return text


async def fail():
    raise RuntimeError


TOOLS = [echo, fail, tw.tool(echo, name="guarded", approval=True)]

calls = st.builds(
    Call,
    st.sampled_from(["echo", "fail", "guarded", "unknown"]),
    st.sampled_from([{}, {"text": "a"}, {"text": 1}]),
    id=st.sampled_from([None, "same", "not:legal"]),
)
replies = st.builds(
    lambda parts, stop: Reply(*parts, stop=stop),
    st.lists(calls | st.sampled_from(["Some words.", " ", Reasoning("Hm.", signature="signed")]), max_size=4),
    st.sampled_from([None, None, None, "length"]),
)
scripts = st.one_of(
    replies,
    replies,
    st.builds(lambda reply, size: reply.cut(byte=size), replies, st.integers(0, 1500)),
    st.builds(HttpError, st.sampled_from([400, 500])),
)
turns = st.fixed_dictionaries(
    {
        "scripts": st.lists(scripts, min_size=1, max_size=4),
        "dialect": st.sampled_from(["anthropic", "openai-chat", "openai-responses", "gemini", "converse"]),
        "hops": st.integers(1, 4),
        "abort_after": st.none() | st.integers(0, 25),
    }
)


async def run(history, scripts, dialect, hops, abort_after):
    model = ScriptedProvider(*scripts, always="Done.", dialect=dialect)
    agent = tw.Agent(model, tools=TOOLS, retries=tw.Retry(1, delay=0), budget=tw.Budget(hops=hops))
    events = []
    async with agent.turn("Hi", history=history) as turn:
        async for event in turn:
            if len(events) == abort_after:
                turn.abort()
            events.append(event)
    outcome = await turn.outcome()
    assert all(request.history == outcome.history[: len(request.history)] for request in model.requests)
    return events, outcome


def assert_each_call_has_one_result(outcome):
    parts = [part for message in outcome.history for part in message["content"]]
    results = Counter(part["block"] for part in parts if part["type"] == "tool_result")
    results.update(waiting.block for waiting in outcome.waiting)
    assert all(results[part["block"]] == 1 for part in parts if part["type"] == "tool_call" and "status" not in part)


def assert_anthropic_accepts(messages):
    owed, seen = [], []
    for place, message in enumerate(messages):
        blocks = message["content"]
        assert blocks
        assert message["role"] == ("user", "assistant")[place % 2]
        assert [block.get("tool_use_id") for block in blocks[: len(owed)]] == owed
        assert sum(block["type"] == "tool_result" for block in blocks) == len(owed)
        assert all(block["text"].strip() for block in blocks if block["type"] == "text")
        assert all(block["signature"] for block in blocks if block["type"] == "thinking")
        assert all(isinstance(block["input"], dict) for block in blocks if block["type"] == "tool_use")
        owed = [block["id"] for block in blocks if block["type"] == "tool_use"]
        seen += owed
    assert (messages[-1]["role"], len(seen)) == ("user", len(set(seen)))


def assert_chat_accepts(messages):
    owed = []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == owed.pop(0)
            continue
        assert not owed
        assert message.get("content") or message["tool_calls"]
        owed = [call["id"] for call in message.get("tool_calls", ())]
        assert all(
            isinstance(json.loads(call["function"]["arguments"]), dict) for call in message.get("tool_calls", ())
        )
    assert not owed


def assert_responses_accepts(items):
    made = [item["call_id"] for item in items if item.get("type") == "function_call"]
    assert made == [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    assert len(made) == len(set(made))


def assert_gemini_accepts(contents):
    owed = []
    for content in contents:
        assert content["parts"]
        assert [part["functionResponse"]["name"] for part in content["parts"] if "functionResponse" in part] == owed
        owed = [part["functionCall"]["name"] for part in content["parts"] if "functionCall" in part]
    assert contents[-1]["role"] == "user"


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(turns, min_size=1, max_size=3))
def test_every_outcomes_history_builds_a_valid_request(turns):
    history = []
    for turn in turns:
        events, outcome = asyncio.run(run(history, **turn))
        if not history:
            check_events(events)
        assert outcome.history == history + tw.fold(events)
        assert_each_call_has_one_result(outcome)

        history = msgspec.json.decode(msgspec.json.encode(outcome.history))
        request = tw.Request(history=history)
        assert_anthropic_accepts(anthropic.build(request, "m", issuer=None)["messages"])
        assert_chat_accepts(openai_chat.build(request, "m", issuer=None)["messages"])
        assert_responses_accepts(openai_responses.build(request, "m", issuer=None)["input"])
        assert_gemini_accepts(gemini.build(request, "m", issuer=None)["contents"])
