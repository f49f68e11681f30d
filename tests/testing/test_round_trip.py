"""A script means the same to each dialect's parser, and to the official SDKs, as it does to its author."""

import anthropic
import openai
import pytest
from google import genai
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import turnwire as tw
from turnwire.adapters.registry import detect
from turnwire.adapters.wire import dialects
from turnwire.blocks.events import BlockEnd, MessageEnd, ToolCallEnd, ToolResult
from turnwire.testing import Call, HttpError, Reasoning, Refusal, ReplayServer, Reply, Text, Usage, check_parser
from turnwire.testing.parts import result_of
from turnwire.testing.wires import API_DIALECTS, CLI_DIALECTS

# Blank prose is left out, since the CLIs themselves drop it.
prose = st.lists(st.text(min_size=1), min_size=1, max_size=4).filter(lambda deltas: "".join(deltas).strip())
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)
usages = st.builds(
    lambda fresh, cached, answer, reasoning: Usage(fresh + cached, answer + reasoning, reasoning, cached),
    *[st.integers(1, 10_000)] * 4,
)


@st.composite
def replies(draw, *, results):
    """Reasoning, text, then calls; a CLI runs the calls and speaks again."""
    parts = [kind(*draw(prose)) for kind in (Reasoning, Text) if draw(st.booleans())]
    for _ in range(draw(st.integers(0 if parts else 1, 3))):
        name = draw(st.sampled_from(["weather", "look_up"]))
        outcome = {"result": draw(st.text(min_size=1)), "is_error": draw(st.booleans())} if results else {}
        parts.append(Call(name, draw(st.dictionaries(st.text(), values, max_size=3)), **outcome))
    if results and isinstance(parts[-1], Call):
        parts.append(Text(*draw(prose)))
    return Reply(*parts, usage=draw(usages))


def read(body, dialect):
    parser = tw.parser(dialect)
    return parser.feed(body) + parser.close()


def texts(reply, kind):
    return [part.text for part in reply.parts if isinstance(part, kind)]


def calls(reply):
    return [part for part in reply.parts if isinstance(part, Call)]


def ended(events, kind):
    return [event for event in events if isinstance(event, BlockEnd) and event.kind == kind]


def total_usage(events):
    return events[-1].usage or sum((e.usage for e in events if isinstance(e, MessageEnd) and e.usage), Usage())


@pytest.mark.parametrize("dialect", dialects())
@settings(max_examples=40, deadline=None)
@given(data=st.data())
@pytest.mark.slow
def test_a_script_round_trips_through_every_parser(dialect, data):
    reply = data.draw(replies(results=dialect in CLI_DIALECTS))
    body = reply.encode(dialect)
    events = check_parser(dialect, body, samples=4)

    assert (detect(body), events[-1].failure) == (dialect, None)
    assert all(event.status == "complete" for event in events if isinstance(event, BlockEnd))
    assert [end.text for end in ended(events, "text")] == texts(reply, Text)
    if dialect != "gemini-cli":  # It prints no reasoning.
        assert [end.text for end in ended(events, "reasoning")] == texts(reply, Reasoning)
    if dialect != "gemini-acp":  # It prints a call's kind, and neither its name nor its input.
        made = [(end.name, end.input) for end in ended(events, "tool_call")]
        assert made == [(call.name, call.input) for call in calls(reply)]
    results = [(event.text, event.is_error) for event in events if isinstance(event, ToolResult)]
    assert results == [result_of(call) for call in calls(reply) if call.result is not None]
    usage = total_usage(events)
    assert (usage.input_tokens, usage.output_tokens) == (reply.usage.input_tokens, reply.usage.output_tokens)
    if dialect != "gemini-acp":
        assert usage.cache_read_tokens == reply.usage.cache_read_tokens


@pytest.mark.parametrize("dialect", CLI_DIALECTS)
def test_a_turn_with_more_hops_than_tokens_still_adds_up(dialect):
    events = read(Reply(*["Again.", Call("f", result="ok")] * 20, "Done.").encode(dialect), dialect)
    assert (events[-1].failure, total_usage(events).total_tokens) == (None, 15)


@pytest.mark.parametrize("dialect", API_DIALECTS)
@pytest.mark.parametrize(
    ("reply", "stop"),
    [(Reply("Hi"), "end"), (Reply(Call("f")), "tool_use"), (Reply("Hi", stop="length"), "length")],
)
def test_the_stop_round_trips(dialect, reply, stop):
    assert [e.stop for e in read(reply.encode(dialect), dialect) if isinstance(e, MessageEnd)] == [stop]


@pytest.mark.parametrize("dialect", ["openai-chat", "openai-responses"])
def test_a_refusal_is_a_block_where_the_wire_has_one(dialect):
    assert [end.text for end in ended(read(Reply(Refusal("I cannot.")).encode(dialect), dialect), "refusal")] == [
        "I cannot."
    ]


@pytest.mark.parametrize("dialect", ["anthropic", "openai-responses", "converse"])
@pytest.mark.parametrize("is_error", [False, True])
def test_a_call_with_a_result_is_one_that_the_api_ran(dialect, is_error):
    events = read(Reply(Call("search", {"q": "x"}, result="out", is_error=is_error), "So.").encode(dialect), dialect)
    assert [event.executor for event in events if isinstance(event, ToolCallEnd)] == ["provider"]
    assert [(event.text, event.is_error) for event in events if isinstance(event, ToolResult)] == [("out", is_error)]


@pytest.mark.parametrize("dialect", ["openai-chat", "gemini"])
def test_a_result_is_refused_where_the_wire_cannot_carry_it(dialect):
    with pytest.raises(ValueError, match="cannot have a result"):
        Reply(Call("search", result="out")).encode(dialect)


@pytest.mark.parametrize("dialect", dialects())
def test_every_cut_is_a_failure_until_the_wires_own_ending(dialect):
    cuts = Reply("one two").cuts(dialect)
    unfinished = cuts[: {"openai-chat": -2, "converse": -1}.get(dialect)]  # Their usage follows their ending.
    assert all(read(cut.encode(dialect), dialect)[-1].failure for cut in unfinished)


@pytest.mark.parametrize("dialect", dialects())
@pytest.mark.parametrize(
    ("status", "code"),
    [(401, "AUTH"), (429, "RATE_LIMITED"), (500, "SERVER_ERROR"), (529, "OVERLOADED")],
)
def test_an_error_is_classified_as_its_status(dialect, status, code):
    failure = read(Reply("one two").error("one", status=status).encode(dialect), dialect)[-1].failure
    assert failure.code == f"PROVIDER_{code}"
    body = HttpError(status).encode(dialect)
    failure = tw.classify_http(status, {}, body) if dialect in API_DIALECTS else read(body, dialect)[-1].failure
    assert failure.code == f"PROVIDER_{code}"


@pytest.fixture(scope="module")
def server():
    with ReplayServer(strict=False) as server:
        yield server


@pytest.fixture(scope="module")
def claude(server):
    with anthropic.Anthropic(base_url=server.url, api_key="k", _strict_response_validation=True) as client:
        yield client


@pytest.fixture(scope="module")
def gpt(server):
    with openai.OpenAI(base_url=server.url, api_key="k", _strict_response_validation=True) as client:
        yield client


with_the_sdk = settings(max_examples=20, deadline=None)


@with_the_sdk
@given(replies(results=False))
def test_the_anthropic_sdk_reads_the_same_reply(server, claude, reply):
    server.add(reply, reply)
    request = {"model": "m", "max_tokens": 9, "messages": []}
    with claude.messages.stream(**request) as stream:
        streamed = stream.get_final_message()
    for message in (streamed, claude.messages.create(**request)):
        assert [block.text for block in message.content if block.type == "text"] == texts(reply, Text)
        assert [block.thinking for block in message.content if block.type == "thinking"] == texts(reply, Reasoning)
        made = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
        assert made == [(call.name, call.input) for call in calls(reply)]
        assert message.usage.input_tokens + message.usage.cache_read_input_tokens == reply.usage.input_tokens
        assert (message.model, message.usage.output_tokens) == ("m", reply.usage.output_tokens)


@with_the_sdk
@given(replies(results=False))
def test_the_openai_sdk_reads_the_same_chat_completion(server, gpt, reply):
    server.add(reply, reply)
    with gpt.chat.completions.stream(model="m", messages=[], stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    for completion in (streamed, gpt.chat.completions.create(model="m", messages=[])):
        message = completion.choices[0].message
        assert (message.content or "") == "".join(texts(reply, Text))
        assert getattr(message, "reasoning_content", "") == "".join(texts(reply, Reasoning))
        made = [(call.function.name, call.function.arguments) for call in message.tool_calls or []]
        assert made == [(call.name, call.text) for call in calls(reply)]
        assert completion.usage.total_tokens == reply.usage.total_tokens


@with_the_sdk
@given(replies(results=False))
def test_the_openai_sdk_reads_the_same_response(server, gpt, reply):
    server.add(reply, reply)
    with gpt.responses.stream(model="m", input="Hi") as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        streamed = stream.get_final_response()
    for response in (streamed, gpt.responses.create(model="m", input="Hi")):
        assert response.output_text == "".join(deltas) == "".join(texts(reply, Text))
        assert [item.summary[0].text for item in response.output if item.type == "reasoning"] == texts(reply, Reasoning)
        made = [(item.name, item.arguments) for item in response.output if item.type == "function_call"]
        assert made == [(call.name, call.text) for call in calls(reply)]
        assert response.usage.total_tokens == reply.usage.total_tokens


@pytest.fixture(scope="module")
def gemini(server):
    with genai.Client(api_key="k", vertexai=False, http_options={"base_url": server.url}) as client:
        yield client


@with_the_sdk
@given(replies(results=False))
def test_the_google_sdk_reads_the_same_reply(server, gemini, reply):
    if genai.__version__.startswith("2."):  # It ends a line at each of these.
        assume({*"\x85\u2028\u2029"}.isdisjoint(reply.encode("gemini").decode()))
    server.add(reply, reply)
    streamed = list(gemini.models.generate_content_stream(model="m", contents="Hi"))
    for responses in (streamed, [gemini.models.generate_content(model="m", contents="Hi")]):
        parts = [part for response in responses for part in response.candidates[0].content.parts]
        assert "".join(part.text for part in parts if part.thought) == "".join(texts(reply, Reasoning))
        assert "".join(part.text or "" for part in parts if not part.thought) == "".join(texts(reply, Text))
        made = [(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
        assert made == [(call.name, call.input) for call in calls(reply)]
        assert responses[-1].usage_metadata.total_token_count == reply.usage.total_tokens
