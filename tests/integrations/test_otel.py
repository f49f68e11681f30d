import asyncio
import json

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import turnwire as tw
from turnwire.integrations.otel import instrument, uninstrument
from turnwire.testing import Call, HttpError, ReplayServer, Reply, ScriptedProvider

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


def requested(span):
    return {
        name.removeprefix("gen_ai.request."): value for name, value in span.attributes.items() if ".request." in name
    }


async def test_a_chat_span_has_the_settings_that_were_sent_and_its_first_chunk(spans):
    with ReplayServer(Reply("Hello.").pause(0.05, 0)) as server, pytest.warns(UserWarning, match="seed"):
        await tw.Agent(server.provider("anthropic:m"), top_p=0.5, top_k=3, stop="END", seed=1, max_tokens=9).run("Hi")
    chat = spans()[0]
    sent = {"top_p": 0.5, "top_k": 3, "stop_sequences": ("END",), "max_tokens": 9}
    assert requested(chat) == {"model": "m", "stream": True, **sent}
    assert chat.attributes["gen_ai.response.time_to_first_chunk"] >= 0.05


async def test_a_setting_that_the_model_refuses_is_not_on_the_span(spans):
    with ReplayServer("Hello.") as server:
        await tw.Agent(server.provider("openai:o3"), temperature=0.2).run("Hi")
    assert "temperature" not in server.requests[0].json | requested(spans()[0])
    assert spans()[0].attributes["openai.api.type"] == "responses"


async def test_every_span_of_a_session_names_it(spans, agent, tmp_path):
    async with tw.Runtime(tmp_path / "agent.db", agent) as runtime:
        await (await runtime.send("s1", "Hi")).outcome()
    assert [span.attributes["gen_ai.conversation.id"] for span in spans() if span.name != "lookup"] == ["s1"] * 4


async def test_content_has_the_conventions_forms_and_no_bytes(tracing, spans, agent):
    instrument(tracing, content=True)
    media = [
        {"type": "image", "url": "https://example.com/a.png"},
        {"type": "file", "file_id": "file_1"},
        {"type": "file", "data": "c2VjcmV0", "media_type": "audio/wav"},
    ]
    await agent.run(media)
    chat, *_, turn = (span.attributes for span in spans())
    parts = [
        {"type": "uri", "modality": "image", "uri": "https://example.com/a.png"},
        {"type": "file", "modality": "document", "file_id": "file_1"},
        {"type": "blob", "modality": "audio", "mime_type": "audio/wav", "content": ""},
    ]
    assert json.loads(chat["gen_ai.input.messages"]) == [{"role": "user", "parts": parts}]
    assert turn["gen_ai.input.messages"] == chat["gen_ai.input.messages"]
    assert json.loads(turn["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "secret answer"}]
    assert [tool["name"] for tool in json.loads(chat["gen_ai.tool.definitions"])] == ["weather"]


async def test_attempts_are_measured_even_where_no_span_is_sampled():
    reader = InMemoryMetricReader()
    meters = MeterProvider([reader], shutdown_on_exit=False)
    instrument(TracerProvider(sampler=ALWAYS_OFF, shutdown_on_exit=False), meter_provider=meters)
    try:
        await tw.Agent(ScriptedProvider(HttpError(529, retry_after=0), "Hello.", model="m")).run("Hi")
    finally:
        uninstrument()
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name.removeprefix("gen_ai.client."): metric.data.data_points for metric in scope.metrics}
    assert [each.attributes.get("error.type") for each in points["operation.duration"]] == ["PROVIDER_OVERLOADED", None]
    assert {each.attributes["gen_ai.token.type"]: each.sum for each in points["token.usage"]}["input"] == 10
    assert [each.count for each in points["operation.time_to_first_chunk"]] == [1]
