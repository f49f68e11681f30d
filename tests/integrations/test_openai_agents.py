from unittest.mock import Mock

import pytest
from agents import Agent, ModelSettings, Runner, SQLiteSession, WebSearchTool, function_tool
from agents.exceptions import ModelBehaviorError, ModelRefusalError, UserError
from agents.models.interface import ModelTracing
from agents.retry import ModelRetrySettings, retry_policies
from agents.tracing import get_trace_provider, set_trace_provider, trace
from agents.tracing.provider import DefaultTraceProvider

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


async def test_what_only_openai_has_is_refused():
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
