"""The `acp` dialect. Each agent's frames have the shape that the real program printed."""

import pytest

import turnwire as tw
from tests.streams import lines
from turnwire.testing import check_events


def log(*updates, agent="other", **ending):
    frames = [
        {"id": 1, "result": {"protocolVersion": 1, "agentCapabilities": {}, "agentInfo": {"name": agent}}},
        {"id": 2, "result": {"sessionId": "s"}},
        *({"method": "session/update", "params": {"update": update}} for update in updates),
        {"id": 3, "result": {"stopReason": "end_turn"} | ending},
    ]
    return lines(*({"jsonrpc": "2.0"} | frame for frame in frames))


def read(*updates, tools=(), **options):
    parser = tw.parser("acp")
    parser.tools = tools
    events = parser.feed(log(*updates, **options)) + parser.close()
    check_events(events)
    return events


def said(text, **fields):
    return {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}, **fields}


def call(id="a", **fields):
    return {"sessionUpdate": "tool_call", "toolCallId": id, "status": "pending", **fields}


def then(status, id="a", **fields):
    return {"sessionUpdate": "tool_call_update", "toolCallId": id, "status": status, **fields}


def of(events, kind):
    return [event for event in events if event.type == kind]


def answers(events):
    return [tw.text_of(message) for message in tw.fold(events) if message["role"] == "assistant"]


@pytest.mark.parametrize(("agent", "dialect"), [("OpenCode", "acp"), ("gemini-cli", "gemini-acp")])
def test_the_greeting_tells_the_dialect(agent, dialect):
    assert tw.detect(log(agent=agent)) == dialect


def test_a_call_stays_open_until_its_input_is_whole():
    begun = call(title="bash", kind="execute", rawInput={"cwd": "/p"})
    whole = then("in_progress", title="ls", rawInput={"command": "ls", "cwd": "/p"})
    events = read(begun, whole, then("completed", rawOutput={"output": "a.txt"}), said("One."), agent="OpenCode")
    assert [(end.name, end.input) for end in of(events, "tool_call.end")] == [("bash", whole["rawInput"])]
    assert (of(events, "tool.result")[0].text, answers(events)) == ("a.txt", ["", "One."])


@pytest.mark.parametrize(
    ("fields", "executor"),
    [
        *(({"title": title}, "client") for title in ("turnwire_a_b", "turnwire-a_b", "mcp__turnwire__a_b")),
        ({"title": "a_b (turnwire MCP Server): {}"}, "client"),
        ({"title": "{}", "_meta": {"toolName": "mcp__turnwire__a_b"}}, "client"),
        ({"title": "turnwire-a_b", "kind": "execute"}, "provider"),
        ({"title": "turnwire-a_b", "rawInput": {"description": "turnwire-a_b"}}, "provider"),
        ({"title": "turnwire-unknown"}, "provider"),
    ],
)
def test_our_calls_are_known_by_a_title_that_the_model_did_not_write(fields, executor):
    [end] = of(read(call(**fields), then("completed"), tools=["a_b"]), "tool_call.end")
    assert end.executor == executor


@pytest.mark.parametrize(("prompt", "answer"), [(400, 40), (320, 40), (320, 36), (400, 36)])
def test_usage_is_the_same_however_an_agent_splits_it(prompt, answer):
    usage = {"inputTokens": prompt, "outputTokens": answer, "thoughtTokens": 4, "cachedReadTokens": 80}
    assert read(said("Hi"), usage=usage | {"totalTokens": 440})[-1].usage == tw.Usage(400, 40, 4, 80)


@pytest.mark.parametrize(
    ("reason", "stop", "cause"),
    [
        ("max_tokens", "length", None),
        ("refusal", "refusal", None),
        ("max_turn_requests", None, "budget-hop"),
        ("cancelled", None, "caller-abort"),
        ("something_new", "other", "provider"),
    ],
)
def test_only_end_turn_is_a_finished_reply(reason, stop, cause):
    events = read(said("Half"), stopReason=reason)
    assert (events[-1].failure and events[-1].failure.cause) == cause
    assert stop in (None, of(events, "message.end")[-1].stop)


def test_copilots_own_words_are_not_the_models():
    retrying = said("Info: Response was interrupted due to a server error. Retrying...")
    assert answers(read(said("Half"), retrying, said("Whole."), agent="Copilot")) == ["Whole."]
    failed = read(said("Error: 429 Slow down"), agent="Copilot")
    assert (failed[-1].failure.code, answers(failed)) == ("PROVIDER_RATE_LIMITED", [])


@pytest.mark.parametrize(("agent", "mark"), [("Copilot", {}), ("other", {"_meta": {"parentToolCallId": "a"}})])
def test_a_subagents_text_is_nested_in_its_call(agent, mark):
    task = call(title="Look", status="in_progress", rawInput={"agent_type": "explore", "prompt": "Look"})
    next_request = {"sessionUpdate": "usage_update", "used": 1, "size": 9}
    events = read(task, said("Inner.", **mark), then("completed"), next_request, said("Outer."), agent=agent)
    assert answers(events) == ["", "Outer."]
