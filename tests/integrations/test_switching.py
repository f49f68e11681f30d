"""A program that leaves its framework's own adapter keeps what it sent and what it read."""

from datetime import UTC, datetime

import agents
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

import turnwire as tw
from turnwire.integrations import openai_agents
from turnwire.integrations.langchain import ChatTurnwire
from turnwire.integrations.pydantic_ai import TurnwireModel
from turnwire.testing import Call, HttpError, Reasoning, Refusal, Reply

CLAUDE, GPT, CHAT = "anthropic:claude-sonnet-4-6", "openai:gpt-5", "openai-chat:gpt-4o"
GEMINI = "gemini:gemini-2.5-pro"
FLEX = {"service_tier": "flex", "timestamp": datetime(2026, 1, 1, tzinfo=UTC)}
PASSAGES = [{"type": "text", "text": "It rains."}]
SOURCES = [
    {"type": "search_result", "source": "kb/1", "title": "Oslo", "content": PASSAGES, "citations": {"enabled": True}},
    {"type": "document", "source": {"type": "content", "content": PASSAGES}, "citations": {"enabled": True}},
]


class Weather(BaseModel):
    city: str


def look() -> str:
    """Look outside."""
    return "Rain"


def sdk_agent(provider, **settings):
    model = openai_agents.TurnwireModel(provider)
    return agents.Agent(name="test", model=model, model_settings=agents.ModelSettings(**settings))


@pytest.mark.parametrize("spec", [CLAUDE, CHAT, GEMINI])
async def test_instructions_follow_the_system_prompt(replay_server, spec):
    server = replay_server("Hello.")
    await pydantic_ai.Agent(TurnwireModel(server.provider(spec)), system_prompt="FIRST", instructions="THEN").run("Hi")
    body = server.requests[0].body
    assert body.index(b"FIRST") < body.index(b"THEN")


async def test_instructions_that_change_come_after_the_caches_mark(replay_server):
    server = replay_server("Hello.")
    model = TurnwireModel(server.provider(CLAUDE), settings={"anthropic_cache_instructions": True})
    await pydantic_ai.Agent(model, system_prompt="Prompt", instructions=["Fixed", lambda: "It is noon."]).run("Hi")
    marks = [(block["text"], "cache_control" in block) for block in server.requests[0].json["system"]]
    assert marks == [("Prompt", False), ("Fixed", True), ("It is noon.", False)]


async def test_an_errors_code_is_where_openais_package_has_it(replay_server):
    provider = replay_server(always=HttpError(400, "No.", code="invalid_prompt")).provider(GPT)
    with pytest.raises(pydantic_ai.ModelHTTPError) as theirs:
        await pydantic_ai.Agent(TurnwireModel(provider)).run("Hi")
    with pytest.raises(openai.BadRequestError) as sdks:
        await agents.Runner.run(sdk_agent(provider), "Hi")
    assert theirs.value.body["code"] == sdks.value.code == "invalid_prompt"


@pytest.mark.parametrize(
    ("spec", "dialect", "anchor", "added", "expected"),
    [
        (CLAUDE, "anthropic", b'"usage":{', b'"service_tier":"priority",', {"service_tier": "priority"}),
        (GPT, "openai-responses", b'"response":{', b'"service_tier":"flex",', FLEX),
        (CHAT, "openai-chat", b"data: {", b'"service_tier":"flex",', FLEX),
        (GEMINI, "gemini", b'"candidates":[{', b'"safetyRatings":[{"score":1}],', {"safety_ratings": [{"score": 1}]}),
        (GEMINI, "gemini", b"data: {", b'"createTime":"2026-01-01T00:00:00Z",', {"timestamp": FLEX["timestamp"]}),
    ],
)
async def test_what_the_api_says_about_a_reply_is_kept(replay_server, stream, spec, dialect, anchor, added, expected):
    server = replay_server(Reply("Hello.").encode(dialect).replace(anchor, anchor + added))
    agent = pydantic_ai.Agent(TurnwireModel(server.provider(spec)))
    if stream:
        async with agent.run_stream("Hi") as result:
            await result.get_output()
    else:
        result = await agent.run("Hi")
    assert {name: result.response.provider_details.get(name) for name in expected} == expected


@pytest.mark.parametrize(("settings", "sent"), [({}, "unsaid"), ({"store": False}, False)])
async def test_the_sdks_runner_can_go_on_from_a_first_response(replay_server, settings, sent):
    server = replay_server("Hello.")
    await agents.Runner.run(sdk_agent(server.provider(GPT), **settings), "Hi", auto_previous_response_id=True)
    assert server.requests[0].json.get("store", "unsaid") == sent


async def test_a_cut_response_is_not_the_sdks_final_output(replay_server):
    with pytest.raises(agents.ModelBehaviorError, match="cut off the answer"):
        await agents.Runner.run(sdk_agent(replay_server(Reply("It is", stop="length")).provider(GPT)), "Hi")


@pytest.mark.parametrize("version", ["responses/v1", "v1"])
def test_reasoning_that_chatopenai_stored_goes_back(replay_server, version):
    server = replay_server(Reply(Reasoning("Hmm.", signature="c2ln"), "Hello."), "Bye.")
    own = ChatOpenAI(model="gpt-5", base_url=server.url, api_key="k", use_responses_api=True, output_version=version)
    ChatTurnwire(server.provider(GPT)).invoke(["Hi", own.invoke("Hi"), "Bye"])
    assert server.requests[1].json["input"][1]["encrypted_content"] == "c2ln"


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source["type"])
def test_passages_reach_claude_as_they_are_and_others_as_text(replay_server, source):
    server = replay_server(always="Rain.", strict=True)
    call = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "c1"}])
    history = [HumanMessage([source]), call, ToolMessage([source], tool_call_id="c1")]
    tool = {"name": "look", "parameters": {"type": "object", "properties": {}}}
    for spec in CLAUDE, CHAT:
        ChatTurnwire(server.provider(spec)).bind_tools([tool]).invoke(history)
    asked, _, result = server.requests[0].json["messages"]
    assert asked["content"] == result["content"][0]["content"] == [source]
    assert server.requests[1].body.count(b"It rains.") == 2


@pytest.mark.parametrize(("spec", "names"), [(CHAT, ["Ann", "Bo_Li", "bot"]), ("mistral:m", [])])
def test_speakers_keep_their_names_where_the_api_has_them(replay_server, spec, names):
    server = replay_server("Hello.")
    said = [HumanMessage("Hi", name="Ann"), HumanMessage("Hi", name="Bo Li"), AIMessage("Yes?", name="bot"), "Bye"]
    ChatTurnwire(server.provider(spec)).invoke(said)
    assert [message["name"] for message in server.requests[0].json["messages"] if "name" in message] == names


def test_json_mode_is_not_a_schema_with_no_properties(replay_server):
    server = replay_server(always='{"a": 1}', strict=True)
    for spec in CHAT, GPT:
        ChatTurnwire(server.provider(spec)).invoke("Hi", response_format={"type": "json_object"})
    chat, responses = (request.json for request in server.requests)
    assert chat["response_format"] == responses["text"]["format"] == {"type": "json_object"}


def test_metadata_has_the_keys_of_langchains_own_models(replay_server):
    server = replay_server(always=Reply("It is", stop="length"))
    claude, chat = (ChatTurnwire(server.provider(spec)).invoke("Hi").response_metadata for spec in (CLAUDE, CHAT))
    assert (claude["stop_reason"], claude["normalized_finish_reason"]) == ("max_tokens", "length")
    assert (chat["token_usage"]["total_tokens"], chat["finish_state"]) == (15, "complete")


async def test_create_agent_gets_structured_output_beside_tools_from_the_gemini_cli(fake_cli):
    fake_cli("gemini", '{"city": "Oslo"}')
    async with tw.provider("gemini-cli:gemini-2.5-pro") as cli:
        agent = create_agent(ChatTurnwire(cli), [look], response_format=Weather)
        assert (await agent.ainvoke({"messages": ["Where?"]}))["structured_response"] == Weather(city="Oslo")


async def switch_pydantic_ai(server):
    own = OpenAIResponsesModel("o3", provider=OpenAIProvider(base_url=server.url, api_key="k"))
    async with pydantic_ai.Agent(own, tools=[look]) as agent:
        history = (await agent.run("Hi")).all_messages()
    await pydantic_ai.Agent(TurnwireModel(server.provider(GPT))).run("Bye", message_history=history)


async def switch_langchain(server):
    own = ChatOpenAI(model="gpt-5", base_url=server.url, api_key="k", use_responses_api=True)
    history = create_agent(own, [look]).invoke({"messages": ["Hi"]})["messages"]
    await ChatTurnwire(server.provider(GPT)).ainvoke([*history, "Bye"])


async def switch_agents_sdk(server):
    async with openai.AsyncOpenAI(base_url=server.url, api_key="k") as client:
        own = agents.OpenAIResponsesModel("gpt-5", client)
        result = await agents.Runner.run(agents.Agent(name="own", model=own, tools=[agents.function_tool(look)]), "Hi")
    history = [*result.to_input_list(), {"role": "user", "content": "Bye"}]
    await agents.Runner.run(sdk_agent(server.provider(GPT)), history)


@pytest.mark.filterwarnings("ignore:.*deprecated by its provider")
@pytest.mark.parametrize("switch", [switch_pydantic_ai, switch_langchain, switch_agents_sdk])
async def test_stored_reasoning_goes_back_with_the_ids_that_it_led_to(replay_server, switch):
    server = replay_server(Reply(Reasoning("Hmm.", signature="c2ln"), "Wait.", Call("look", {})), "Rain.", "Bye.")
    await switch(server)
    ids = [item["id"].partition("_")[0] for item in server.requests[-1].json["input"] if "id" in item]
    assert ids == ["rs", "msg", "fc"]


@pytest.mark.parametrize(
    "block",
    [
        {"type": "container_upload", "file_id": "file_1"},
        {"type": "tool_reference", "tool_name": "look"},
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Rain"}, "title": "Oslo"},
    ],
    ids=lambda block: block["type"],
)
def test_anthropics_own_blocks_reach_claude_whole(replay_server, block):
    server = replay_server("Hello.")
    ChatTurnwire(server.provider(CLAUDE)).invoke([HumanMessage([block])])
    assert server.requests[0].json["messages"][0]["content"] == [block]


def test_openais_input_text_is_text(replay_server):
    server = replay_server("Hello.")
    ChatTurnwire(server.provider(GPT)).invoke([HumanMessage([{"type": "input_text", "text": "Hi"}])])
    assert server.requests[0].json["input"] == [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    ("spec", "choice"),
    [
        (CLAUDE, {"type": "auto", "disable_parallel_tool_use": True}),
        (GPT, {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "look"}]}),
    ],
)
def test_all_of_a_tool_choice_is_sent(replay_server, spec, choice):
    server = replay_server("Hello.")
    ChatTurnwire(server.provider(spec)).bind_tools([look], tool_choice=choice).invoke("Hi")
    assert server.requests[0].json["tool_choice"] == choice


def test_a_refusal_is_where_chatopenai_has_it(replay_server, stream):
    message = ChatTurnwire(replay_server(Reply(Refusal("No."))).provider(CHAT)).invoke("Hi", stream=stream)
    assert message.additional_kwargs["refusal"] == "No."
    assert message.response_metadata["normalized_finish_reason"] == "refusal"


async def test_the_model_is_told_the_outputs_name(replay_server):
    server = replay_server('{"city": "Oslo"}')
    output = pydantic_ai.NativeOutput(Weather, name="Forecast")
    await pydantic_ai.Agent(TurnwireModel(server.provider(GPT)), output_type=output).run("Hi")
    assert b"Forecast" in server.requests[0].body
