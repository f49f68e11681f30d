import asyncio
import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import turnwire as tw
from turnwire.integrations.otel import instrument, uninstrument
from turnwire.testing import Call, HttpError, Reply, ScriptedProvider

ASKS = Reply(Call("weather", {"city": "secret city"}, id="c1"))


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def tracing(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrument(provider)
    yield provider
    uninstrument()


@pytest.fixture
def spans(tracing, exporter):
    return exporter.get_finished_spans


@pytest.fixture
def agent(tracing):
    def weather(city: str) -> str:
        with tracing.get_tracer("test").start_as_current_span("lookup"):
            return "secret rain"

    model = ScriptedProvider(ASKS, "secret answer", model="m")
    return tw.Agent(model, tools=[weather], system="secret system")


@pytest.mark.parametrize("durable", [False, True])
async def test_a_turn_is_one_tree_with_usage_and_no_content(tracing, spans, agent, tmp_path, durable):
    async with tw.Runtime(tmp_path / "agent.db", agent) as runtime:
        with tracing.get_tracer("test").start_as_current_span("caller"):
            await ((await runtime.send("s1", "secret prompt")).outcome() if durable else agent.run("secret prompt"))
    names = {span.context.span_id: span.name for span in spans()}
    assert [(span.name, span.parent and names[span.parent.span_id]) for span in spans()] == [
        ("chat m", "invoke_agent"),
        ("lookup", "execute_tool weather"),
        ("execute_tool weather", "invoke_agent"),
        ("chat m", "invoke_agent"),
        ("invoke_agent", "caller"),
        ("caller", None),
    ]
    chat, _, tool, _, turn, _ = (span.attributes for span in spans())
    assert (chat["gen_ai.usage.input_tokens"], turn["gen_ai.usage.input_tokens"]) == (10, 20)
    assert chat["gen_ai.response.finish_reasons"] == ("tool_call",)
    assert tool["gen_ai.tool.call.id"] == "c1"
    assert turn.get("gen_ai.conversation.id") == ("s1" if durable else None)
    assert not any("secret" in span.to_json() for span in spans())


async def test_content_is_there_when_asked_for(tracing, spans, agent):
    instrument(tracing, content=True)
    await agent.run("secret prompt")
    _, _, tool, chat, _ = (span.attributes for span in spans())
    assert tool["gen_ai.tool.call.result"] == "secret rain"
    assert [message["role"] for message in json.loads(chat["gen_ai.input.messages"])] == ["user", "assistant", "tool"]
    assert json.loads(chat["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "secret answer"}], "finish_reason": "stop"}
    ]


async def test_each_failure_has_its_own_cause_and_quotes_nothing(spans):
    def weather(city: str) -> str:
        raise KeyError(city)

    model = ScriptedProvider(HttpError(529, "secret", retry_after=0), ASKS)
    await tw.Agent(model, tools=[weather], budget=tw.Budget(hops=1)).run("Hi", check=False)
    assert [(span.attributes.get("error.type"), span.attributes.get("turnwire.cause")) for span in spans()] == [
        ("PROVIDER_OVERLOADED", "provider"),
        (None, None),
        ("tool_error", None),
        ("BUDGET_EXCEEDED", "budget-hop"),
    ]
    assert not any("secret" in span.to_json() for span in spans())


async def test_an_abort_ends_every_span(spans):
    async with tw.Agent(ScriptedProvider(Reply("Heavy rain today").stall("rain"))).turn("Hi") as turn:
        async for event in turn:
            if event.type == "text.delta":
                turn.abort()
    assert [span.attributes["error.type"] for span in spans()] == ["ABORTED", "ABORTED"]


async def test_the_wall_is_not_called_an_abort(spans):
    agent = tw.Agent(ScriptedProvider(Reply("Heavy rain today").stall("rain")), budget=tw.Budget(wall=0.2))
    await agent.run("Hi", check=False)
    assert [span.attributes["error.type"] for span in spans()] == ["BUDGET_EXCEEDED", "BUDGET_EXCEEDED"]


async def test_turns_side_by_side_have_a_trace_each(spans):
    agent = tw.Agent(ScriptedProvider(always="Hello."))
    await asyncio.gather(agent.run("One"), agent.run("Two"))
    uninstrument()
    await agent.run("Three")
    assert (len(spans()), len({span.context.trace_id for span in spans()})) == (4, 2)
