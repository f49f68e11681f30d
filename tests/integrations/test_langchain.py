import operator
from functools import reduce

import pytest
from langchain.agents import create_agent
from langchain_core.exceptions import ModelTimeoutError, OutputParserException
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import ConfigurableField
from langchain_openai import custom_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from tests.integrations import replies
from turnwire.integrations.langchain import ChatTurnwire
from turnwire.testing import Call, Reasoning, Reply, ScriptedProvider, Text

READERS = {
    "invoke": lambda chat: chat.invoke("Hi"),
    "invoke-streaming": lambda chat: chat.invoke("Hi", stream=True),
    "sum-as-they-come": lambda chat: reduce(operator.add, chat.stream("Hi")),
    "sum-afterwards": lambda chat: reduce(operator.add, list(chat.stream("Hi"))),
    "event-protocol": lambda chat: chat.stream_events("Hi", version="v3").output,
}
WEATHER = {"title": "weather", "description": "Weather", "type": "object", "properties": {"city": {"type": "string"}}}
SIGNED = Reply(Reasoning("Hmm.", signature="c2ln"), "Let me look.", Call("weather", {"city": "Oslo"}, id="c1"))


@pytest.fixture(params=READERS)
def read(request):
    return READERS[request.param]


def test_every_way_to_read_gives_the_same_message(read):
    message = read(ChatTurnwire(ScriptedProvider(SIGNED)))
    reasoning, text, *_ = message.content_blocks
    assert (reasoning["reasoning"], reasoning["extras"], text["text"]) == (
        "Hmm.",
        {"signature": "c2ln"},
        "Let me look.",
    )
    assert [(call["id"], call["args"]) for call in message.tool_calls] == [("c1", {"city": "Oslo"})]
    assert message.usage_metadata["total_tokens"] == 15
    assert message.response_metadata["finish_reason"] == "tool_calls"
    assert message.response_metadata["turnwire"]["messages"]


def test_every_way_to_read_gets_a_replaced_block_right(read, replaced_text):
    assert read(ChatTurnwire(ScriptedProvider(replaced_text, dialect="openai-responses"))).text == "Hello there."


def test_every_way_to_read_finds_a_cut_call_invalid(read):
    message = read(ChatTurnwire(ScriptedProvider(Reply(Call("weather", '{"city": "Os'), stop="length"))))
    assert message.tool_calls == []
    assert [call["name"] for call in message.invalid_tool_calls] == ["weather"]


def test_plain_text_streams_as_the_strings_that_were_sent():
    chat = ChatTurnwire(ScriptedProvider(always=Reply(Text("a", " b"))))
    assert [chunk.content for chunk in chat.stream("Hi")] == ["a", " b", ""]
    assert chat.invoke("Hi").content == "a b"


def test_edits_win_over_the_record_and_keep_the_signature(replay_server):
    server = replay_server(SIGNED, "Done.")
    chat = ChatTurnwire(server.provider("anthropic:claude-sonnet-4-6")).bind_tools([WEATHER])
    message = chat.invoke("Hi")
    message.content = "Redacted."
    message.tool_calls[0]["args"]["city"] = "Rome"
    chat.invoke([HumanMessage("Hi"), message, ToolMessage("No such city", tool_call_id="c1", status="error")])
    _, (thinking, text, call), (result,) = (message["content"] for message in server.requests[1].json["messages"])
    assert (thinking["signature"], text["text"], call["input"]) == ("c2ln", "Redacted.", {"city": "Rome"})
    assert (result["tool_use_id"], result["is_error"]) == ("c1", True)


def test_a_call_that_was_removed_is_not_sent():
    model = ScriptedProvider(SIGNED, "Done.")
    message = ChatTurnwire(model).invoke("Hi")
    message.tool_calls = []
    ChatTurnwire(model).invoke([HumanMessage("Hi"), message, HumanMessage("Never mind")])
    assert [part["type"] for part in model.requests[1].history[1]["content"]] == ["reasoning", "text"]


def test_a_graph_keeps_both_answers_when_native_ids_repeat():
    chat = ChatTurnwire(ScriptedProvider(always=Reply("Hello.").encode("anthropic")))
    graph = StateGraph(MessagesState).add_node("chat", lambda state: {"messages": chat.invoke(state["messages"])})
    app = graph.add_edge(START, "chat").compile(checkpointer=InMemorySaver())
    app.invoke({"messages": "One"}, {"thread_id": "1"})
    messages = app.invoke({"messages": "Two"}, {"thread_id": "1"})["messages"]
    first, second = (message for message in messages if isinstance(message, AIMessage))
    assert first.response_metadata["id"] == second.response_metadata["id"]


def test_structured_output_that_was_cut_is_not_repaired():
    chat = ChatTurnwire(ScriptedProvider(Reply('{"city": "Os', stop="length")))
    with pytest.raises(OutputParserException, match="cut"):
        chat.with_structured_output(WEATHER, method="json_schema").invoke("Hi")


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (Reply(Call("weather", '{"city": "Os'), stop="length"), "cut"),
        (Reply(Call("weather", "Oslo")), "not a JSON object"),
        (Reply("No."), "no call"),
    ],
)
def test_structured_output_without_a_whole_call_is_an_error_and_not_none(reply, why):
    with pytest.raises(OutputParserException, match=why):
        ChatTurnwire(ScriptedProvider(reply)).with_structured_output(WEATHER).invoke("Hi")


def test_structured_output_can_be_strict():
    model = ScriptedProvider(Reply(Call("weather", {"city": "Oslo"})))
    assert ChatTurnwire(model).with_structured_output(WEATHER, strict=True).invoke("Hi") == {"city": "Oslo"}
    assert model.requests[0].tools[0].options == {"strict": True}


@pytest.mark.parametrize(("name", "reasoning"), [("claude-opus-5-5", None), ("claude-haiku-4-5", "low")])
def test_a_claude_that_thinks_is_not_forced_to_call(name, reasoning):
    model = ScriptedProvider(always='{"city": "Oslo"}', model=name)
    chat = ChatTurnwire(model, reasoning=reasoning)
    assert chat.with_structured_output(WEATHER).invoke("Hi") == {"city": "Oslo"}
    state = create_agent(chat, response_format=WEATHER).invoke({"messages": "Hi"})
    assert state["structured_response"] == {"city": "Oslo"}
    assert [(each.tool_choice, bool(each.output_schema)) for each in model.requests] == [(None, True)] * 2


def test_a_cache_mark_turns_prompt_caching_on():
    model = ScriptedProvider(always="Hello.")
    for mark in ({}, {"cache_control": {"type": "ephemeral"}}):
        ChatTurnwire(model).invoke([HumanMessage([{"type": "text", "text": "Hi", **mark}])])
    assert [request.cache for request in model.requests] == [False, True]


def test_a_model_or_a_timeout_holds_for_its_call_alone(replay_server):
    server = replay_server("One.", "Two.")
    chat = ChatTurnwire(server.provider("gemini:a"))
    assert [chat.invoke("Hi", **given).response_metadata["model_name"] for given in ({"model": "b"}, {})] == ["b", "a"]
    model = ScriptedProvider(Reply("Heavy rain").stall("rain"))
    with pytest.raises(ModelTimeoutError):
        ChatTurnwire(model).invoke("Hi", timeout=0.05)
    assert model.idle_timeout == 600


def test_settings_are_spelled_for_the_wire_or_warned_of(replay_server):
    server = replay_server("Done.")
    chat = ChatTurnwire(server.provider("anthropic:claude-sonnet-4-6"), stop=["END"], top_k=3)
    with pytest.warns(UserWarning, match="'seed' was not sent"):
        chat.bind_tools([WEATHER], tool_choice="any", parallel_tool_calls=False).invoke("Hi", seed=1)
    body = server.requests[0].json
    assert (body["stop_sequences"], body["top_k"]) == (["END"], 3)
    assert body["tool_choice"] == {"type": "any", "disable_parallel_tool_use": True}


def test_a_reader_that_leaves_early_ends_the_attempt():
    model = ScriptedProvider(Reply("Heavy rain today").stall("rain"))
    chunks = ChatTurnwire(model).stream("Hi")
    next(chunks)
    chunks.close()
    assert model.active == 0


def test_a_field_can_be_made_configurable():
    model = ScriptedProvider("Hello.")
    chat = ChatTurnwire(model).configurable_fields(temperature=ConfigurableField("heat"))
    chat.invoke("Hi", {"configurable": {"heat": 0.5}})
    assert model.requests[0].temperature == 0.5


def test_strict_tools_and_those_of_the_provider_reach_the_wire(replay_server):
    server = replay_server("Done.")
    ChatTurnwire(server.provider("openai:gpt-5")).bind_tools([WEATHER, {"type": "web_search"}], strict=True).invoke(
        "Hi"
    )
    weather, search = server.requests[0].json["tools"]
    assert (weather["strict"], search) == (True, {"type": "web_search"})


def test_structured_output_comes_in_parts_as_its_arguments_stream():
    city = "Llanfairpwllgwyngyll by the red cave of Saint Tysilio"
    chat = ChatTurnwire(ScriptedProvider(Reply(Call("weather", {"city": city}))))
    parts = list(chat.with_structured_output(WEATHER).stream("Hi"))
    assert (len(parts) > 3, parts[-1]) == (True, {"city": city})


def test_a_stream_of_structured_output_that_was_cut_ends_in_an_error():
    chat = ChatTurnwire(ScriptedProvider(Reply(Call("weather", '{"city": "Os'), stop="length")))
    with pytest.raises(OutputParserException, match="cut"):
        list(chat.with_structured_output(WEATHER).stream("Hi"))


def test_no_sum_of_chunks_can_repair_a_call_wherever_it_was_cut():
    arguments = r'{"a": [1, {"b": "x\"]}\u00e5"}], "c": true}'
    for length in range(len(arguments)):
        chat = ChatTurnwire(ScriptedProvider(Reply(Call("weather", arguments[:length]), stop="length")))
        first, *rest = chat.stream("Hi")
        assert (first + rest).tool_calls == [], arguments[:length]


def test_every_way_to_read_gets_replaced_arguments_right(read):
    body = Reply(Call("weather", {"city": "Oslo"})).encode("openai-responses").replace(b"city", b"town", 1)
    message = read(ChatTurnwire(ScriptedProvider(body, dialect="openai-responses")))
    assert [call["args"] for call in message.tool_calls] == [{"city": "Oslo"}]


@pytest.mark.parametrize("spec", replies.SEARCHES)
def test_every_way_to_read_gets_citations(read, replay_server, spec):
    message = read(ChatTurnwire(replay_server(replies.SEARCHES[spec]).provider(spec)))
    (citation,) = message.content_blocks[-1]["annotations"]
    assert (message.text, citation["url"], citation["end_index"]) == ("It rains.", replies.URL, 9)


@pytest.mark.parametrize("spec", replies.DRAWINGS)
def test_every_way_to_read_gets_an_image(read, replay_server, spec):
    image = read(ChatTurnwire(replay_server(replies.DRAWINGS[spec]).provider(spec))).content_blocks[-1]
    assert (image["type"], image["base64"], image["mime_type"]) == ("image", replies.PNG, "image/png")


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_keywords_of_langchains_own_models_are_taken(replay_server):
    server, thinking = replay_server(always="Hello."), {"type": "enabled", "budget_tokens": 2048}
    own = {"thinking": thinking, "betas": ["a"], "stop_sequences": ["END"], "default_headers": {"x-team": "b"}}
    cached = {"name": "look", "input_schema": {"type": "object"}, "cache_control": {"type": "ephemeral"}}
    ChatTurnwire(server.provider("anthropic:claude-sonnet-4-5"), **own).bind_tools([cached]).invoke("Hi")
    ChatTurnwire(server.provider("openai:gpt-5"), reasoning_effort="low", verbosity="low").invoke("Hi", user="u")
    claude, gpt = server.requests
    assert (claude.json["thinking"], claude.json["stop_sequences"]) == (thinking, ["END"])
    assert (claude.headers["anthropic-beta"], claude.headers["x-team"]) == ("a", "b")
    assert "cache_control" in claude.json["tools"][0]
    assert (gpt.json["reasoning"]["effort"], gpt.json["text"], gpt.json["user"]) == ("low", {"verbosity": "low"}, "u")


@pytest.mark.parametrize(
    ("given", "unset"), [("default_headers", "extra_headers"), ("extra_headers", "default_headers")]
)
def test_headers_that_are_none_are_unset(given, unset):
    chat = ChatTurnwire(ScriptedProvider(), **{given: {"x-team": "b"}, unset: None})
    assert chat.extra_headers == {"x-team": "b"}


def test_the_profile_holds_what_is_known_of_the_model():
    claude, unknown = (ChatTurnwire(spec) for spec in ("anthropic:claude-sonnet-4-6", "openai-chat:m"))
    assert claude.profile["max_input_tokens"] == claude.provider.info.window
    assert (claude.profile["pdf_inputs"], claude.profile["audio_inputs"]) == (True, False)
    assert unknown.profile.keys().isdisjoint({"max_input_tokens", "image_inputs", "structured_output"})


def test_tokens_are_counted_by_the_api(replay_server):
    server = replay_server()
    chat = ChatTurnwire(server.provider("anthropic:claude-sonnet-4-6"))
    assert chat.get_num_tokens_from_messages([HumanMessage("Hi")], tools=[WEATHER]) == server.counted[0].tokens
    assert server.counted[0].json["tools"][0]["name"] == "weather"


def test_invoke_asks_a_current_claude_for_one_body(replay_server):
    server = replay_server("Hello.")
    ChatTurnwire(server.provider("anthropic:claude-sonnet-4-6")).bind_tools([WEATHER]).invoke("Hi")
    assert not server.requests[0].json["stream"]


def test_a_history_from_langchains_own_model_keeps_its_signatures(replay_server):
    server = replay_server("Bye.")
    content = [{"type": "thinking", "thinking": "Hmm.", "signature": "c2ln"}, {"type": "text", "text": "Hello."}]
    said = AIMessage(content, response_metadata={"model_provider": "anthropic"})
    ChatTurnwire(server.provider("anthropic:claude-sonnet-4-6")).invoke(["Hi", said, "Thanks"])
    assert server.requests[0].json["messages"][1]["content"] == content


@pytest.mark.parametrize("streaming", [False, True])
def test_a_custom_tool_of_openais_gets_its_plain_text(replay_server, streaming):
    @custom_tool
    def run(code: str) -> str:
        """Run code."""
        return f"Ran {code}"

    call = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c1", "name": "run", "input": "1 + 1"}
    server = replay_server(replies.responses(call), "Two.")
    create_agent(ChatTurnwire(server.provider("openai:gpt-5"), streaming=streaming), [run]).invoke({"messages": "Hi"})
    _, sent, output = server.requests[1].json["input"]
    assert (sent, output["type"], output["output"]) == (call, "custom_tool_call_output", "Ran 1 + 1")


@pytest.mark.parametrize("arguments", ["null", " ", ""])
def test_the_chunks_of_a_call_without_arguments_add_up_to_one_call(arguments):
    first, *rest = ChatTurnwire(ScriptedProvider(Reply(Call("now", arguments)), dialect="openai-chat")).stream("Hi")
    assert [chunk["args"] for chunk in (first + rest).tool_call_chunks] == ["{}"]
