from unittest.mock import Mock

import pytest
from agents import Agent, HostedMCPTool, ModelSettings, Runner, ShellTool, SQLiteSession, WebSearchTool, function_tool
from agents.exceptions import ModelBehaviorError, ModelRefusalError, UserError
from agents.models.interface import ModelTracing
from agents.retry import ModelRetrySettings, retry_policies
from agents.tracing import get_trace_provider, set_trace_provider, trace
from agents.tracing.provider import DefaultTraceProvider

from tests.integrations import replies
from turnwire.integrations.openai_agents import TurnwireModel
from turnwire.testing import Call, HttpError, Reasoning, Reply, ScriptedProvider


def agent_on(model, **options):
    return Agent(name="test", model=TurnwireModel(model, retries=0), **options)


async def test_a_handoff_crosses_wires():
    expert = Agent(name="expert", model=TurnwireModel(ScriptedProvider("Hello.", dialect="gemini")))
    model = ScriptedProvider(Reply(Reasoning("Hmm.", signature="c2ln"), Call("transfer_to_expert", {})))
    result = await Runner.run(agent_on(model, handoffs=[expert]), "Hi")
    assert (result.last_agent, result.final_output) == (expert, "Hello.")
    assert result.new_items[0].raw_item.summary[0].text == "Hmm."
    assert result.raw_responses[0].response_id.startswith("msg_")


async def test_a_session_keeps_signatures():
    @function_tool
    def look() -> str:
        return "Rain"

    model = ScriptedProvider(Reply(Reasoning("Hmm.", signature="c2ln"), Call("look", {})), "Rain.", "Bye.")
    session = SQLiteSession("1")
    await Runner.run(agent_on(model, tools=[look]), "Hi", session=session)
    await Runner.run(agent_on(model, tools=[look]), "Thanks", session=session)
    session.close()
    assert model.requests[2].history[1]["content"][0]["native"]["signature"] == "c2ln"


async def test_a_refusal_without_words_is_still_a_refusal():
    with pytest.raises(ModelRefusalError):
        await Runner.run(agent_on(ScriptedProvider(Reply("Well", stop="refusal"))), "Hi")


async def test_the_retry_policy_of_the_sdk_gets_our_advice():
    retry = ModelRetrySettings(max_retries=1, policy=retry_policies.provider_suggested())
    model = ScriptedProvider(HttpError(529, retry_after=0), "Hello.")
    result = await Runner.run(agent_on(model, model_settings=ModelSettings(retry=retry)), "Hi")
    assert result.final_output == "Hello."


async def test_what_only_openai_has_is_refused_elsewhere():
    with pytest.raises(UserError, match="WebSearchTool"):
        await Runner.run(agent_on(ScriptedProvider(), tools=[WebSearchTool()]), "Hi")
    with pytest.raises(UserError, match="previous_response_id"):
        await Runner.run(agent_on(ScriptedProvider()), "Hi", previous_response_id="resp_1")


async def test_the_span_of_the_sdk_has_usage_and_no_content_unless_asked(processor):
    with trace("test"):
        model = TurnwireModel(ScriptedProvider("Hello."))
        await model.get_response(None, "Hi", ModelSettings(), [], None, [], ModelTracing.ENABLED_WITHOUT_DATA)
    (span,) = processor.on_span_end.call_args.args
    assert (span.span_data.usage["input_tokens"], span.span_data.input, span.span_data.output) == (10, None, None)


@pytest.fixture
def processor():
    """Tracing with no exporter, only a processor that remembers."""
    before, provider, processor = get_trace_provider(), DefaultTraceProvider(), Mock()
    provider.set_processors([processor])
    provider.set_disabled(False)
    set_trace_provider(provider)
    yield processor
    set_trace_provider(before)


@pytest.mark.parametrize(("wire", "strict"), [("openai:gpt-5", True), ("anthropic:claude-sonnet-4-6", None)])
async def test_tools_are_strict_only_for_openai(replay_server, wire, strict):
    server = replay_server("Done.")
    async with server.provider(wire) as model:
        await Runner.run(agent_on(model, handoffs=[Agent(name="expert")]), "Hi")
    assert server.requests[0].json["tools"][0].get("strict") is strict


async def test_a_limit_that_reasoning_used_up_is_no_empty_answer():
    with pytest.raises(ModelBehaviorError, match="output limit"):
        await Runner.run(agent_on(ScriptedProvider(Reply(Reasoning("Hmm."), stop="length"))), "Hi")


async def test_the_kind_of_reasoning_summary_reaches_the_wire(replay_server):
    server, reasoning = replay_server("Hello."), {"effort": "low", "summary": "detailed"}
    async with server.provider("openai:gpt-5") as model:
        await Runner.run(agent_on(model, model_settings=ModelSettings(reasoning=reasoning)), "Hi")
    assert server.requests[0].json["reasoning"] == reasoning


@pytest.fixture
def on_openai(replay_server):
    """Makes a server with these scripts, and an agent on it."""

    def make(*scripts, **options):
        server = replay_server(*scripts)
        return server, agent_on(server.provider("openai:gpt-5"), **options)

    return make


async def finished(agent, input, stream, **options):
    if not stream:
        return await Runner.run(agent, input, **options)
    result = Runner.run_streamed(agent, input, **options)
    async for _ in result.stream_events():
        pass
    return result


async def test_arguments_stream():
    @function_tool
    def look(city: str) -> str:
        return "Rain"

    call = Call("look", {"city": "Llanfairpwllgwyngyll by the red cave"})
    result = Runner.run_streamed(agent_on(ScriptedProvider(Reply(call), "Rain."), tools=[look]), "Hi")
    raw = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
    deltas = [event.delta for event in raw if event.type == "response.function_call_arguments.delta"]
    assert (len(deltas) > 2, "".join(deltas)) == (True, call.text)


async def test_a_hosted_tool_is_sent_shown_and_sent_back_once(on_openai, stream):
    server, agent = on_openai(replies.SEARCHES["openai:gpt-5"], "Bye.", tools=[WebSearchTool()])
    result = await finished(agent, "Hi", stream)
    await Runner.run(agent, [*result.to_input_list(), {"role": "user", "content": "Thanks"}])
    assert server.requests[0].json["tools"][0]["type"] == "web_search"
    assert [item.raw_item.type for item in result.new_items] == ["web_search_call", "message"]
    assert [item.get("type") for item in server.requests[1].json["input"]] == [None, "web_search_call", "message", None]


@pytest.mark.parametrize("spec", replies.SEARCHES)
async def test_citations_are_annotations_on_every_wire(replay_server, stream, spec):
    result = await finished(agent_on(replay_server(replies.SEARCHES[spec]).provider(spec)), "Hi", stream)
    assert result.new_items[-1].raw_item.content[0].annotations[0].url == replies.URL


async def test_a_local_shell_runs_and_its_output_goes_back_in_its_own_form(on_openai, stream):
    call = {"type": "shell_call", "id": "s1", "call_id": "c1", "status": "completed", "action": {"commands": ["ls"]}}
    tool = ShellTool(executor=lambda request: f"Ran {request.data.action.commands[0]}")
    server, agent = on_openai(replies.responses(call), "Done.", tools=[tool])
    await finished(agent, "Hi", stream)
    _, sent, output = server.requests[1].json["input"]
    assert (sent, output["type"], output["output"][0]["stdout"]) == (call, "shell_call_output", "Ran ls")


async def test_an_approval_for_a_hosted_mcp_server_is_sent(on_openai):
    asked = {"type": "mcp_approval_request", "id": "a1", "server_label": "docs", "name": "read", "arguments": "{}"}
    config = {"type": "mcp", "server_label": "docs", "server_url": replies.URL}
    tool = HostedMCPTool(config, on_approval_request=lambda request: {"approve": True})
    server, agent = on_openai(replies.responses(asked), "Done.", tools=[tool])
    await Runner.run(agent, "Hi")
    answers = [item for item in server.requests[1].json["input"] if item.get("type") == "mcp_approval_response"]
    assert [(answer["approval_request_id"], answer["approve"]) for answer in answers] == [("a1", True)]


async def test_a_run_goes_on_from_a_response_that_openai_holds(on_openai):
    @function_tool
    def look() -> str:
        return "Rain"

    server, agent = on_openai(Reply(Call("look", id="c1")), "Rain.", tools=[look], instructions="Be brief.")
    result = await Runner.run(agent, "Hi", previous_response_id="resp_0")
    first, second = (request.json for request in server.requests)
    assert (first["previous_response_id"], first["store"]) == ("resp_0", True)
    assert (second["previous_response_id"], second["instructions"]) == (
        result.raw_responses[0].response_id,
        "Be brief.",
    )
    assert second["input"] == [{"type": "function_call_output", "output": "Rain", "call_id": "c1"}]


async def test_a_session_from_openais_own_model_goes_on(on_openai):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    user = {"role": "user", "content": "Hi"}
    server, agent = on_openai("Bye.")
    await Runner.run(agent, [user, reasoning, search, replies.said("It rains."), user])
    assert server.requests[0].json["input"][1:3] == [reasoning, search]


async def test_a_setting_for_openai_is_warned_of_elsewhere(replay_server):
    server = replay_server("Hello.")
    agent = agent_on(server.provider("anthropic:claude-sonnet-4-6"), model_settings=ModelSettings(metadata={"a": "b"}))
    with pytest.warns(UserWarning, match="'metadata'"):
        await Runner.run(agent, "Hi")
    assert "metadata" not in server.requests[0].json
