import asyncio
import re

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, CachePoint, ModelRetry, NativeOutput, Tool, ToolOutput
from pydantic_ai.exceptions import (
    ContentFilterError,
    IncompleteToolCall,
    ModelTimeoutError,
    UnexpectedModelBehavior,
    UserError,
)
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.settings import ToolOrOutput

from turnwire.integrations.pydantic_ai import TurnwireModel
from turnwire.testing import Call, HttpError, Reasoning, Refusal, Reply, ScriptedProvider, Text


class City(BaseModel):
    name: str


def agent_on(model, **options):
    return Agent(TurnwireModel(model), **options)


async def test_reasoning_and_native_ids_are_in_the_response():
    model = ScriptedProvider(Reply(Reasoning("Hmm.", signature="c2ln"), "Hello."))
    response = (await agent_on(model).run("Hi", model_settings={"thinking": "high"})).response
    assert (response.parts[0].content, response.parts[0].signature) == ("Hmm.", "c2ln")
    assert response.provider_response_id.startswith("msg_")
    assert model.requests[0].reasoning == "high"


async def test_text_streams_as_it_was_sent():
    async with agent_on(ScriptedProvider(Reply(Text("a", " b")))).run_stream("Hi") as result:
        assert [text async for text in result.stream_text(delta=True, debounce_by=None)] == ["a", " b"]


async def test_the_output_of_a_stream_is_the_replacement(replaced_text):
    async with agent_on(ScriptedProvider(replaced_text, dialect="openai-responses")).run_stream("Hi") as result:
        assert await result.get_output() == "Hello there."


async def test_the_model_may_correct_an_output_call_that_is_not_json():
    broken, whole = Call("final_result", '{"name": "Os'), Call("final_result", {"name": "Oslo"})
    model = ScriptedProvider(Reply(broken), Reply(whole), dialect="openai-chat")
    assert (await agent_on(model, output_type=City).run("Hi")).output == City(name="Oslo")
    assert model.requests[0].tool_choice == "required"
    assert model.requests[1].history[1]["content"][0]["text"] == '{"name": "Os'


async def test_a_cut_call_is_an_incomplete_one():
    model = ScriptedProvider(Reply(Call("final_result", '{"name": "Os'), stop="length"))
    with pytest.raises(IncompleteToolCall, match="max_tokens"):
        await agent_on(model, output_type=City).run("Hi")


async def test_results_keep_their_errors_and_images():
    def fail() -> str:
        raise ModelRetry("Try later")

    def draw() -> BinaryContent:
        return BinaryContent(b"\x89PNG", media_type="image/png")

    model = ScriptedProvider(Reply(Call("fail", {}), Call("draw", {})), "Done.")
    await agent_on(model, tools=[fail, draw]).run("Hi")
    failed, drawn = (message["content"][0] for message in model.requests[1].history if message["role"] == "tool")
    assert (failed["is_error"], "Try later" in failed["text"]) == (True, True)
    assert drawn["parts"] == [{"type": "image", "data": "iVBORw==", "media_type": "image/png"}]


async def test_a_refusal_is_a_content_filter_error():
    with pytest.raises(ContentFilterError, match="I cannot"):
        await agent_on(ScriptedProvider(Reply(Refusal("I cannot.")), dialect="openai-chat")).run("Hi")


async def test_a_stream_falls_back_to_the_next_model():
    models = [TurnwireModel(ScriptedProvider(script), retries=0) for script in (HttpError(529), "Hello.")]
    async with Agent(FallbackModel(*models)).run_stream("Hi") as result:
        assert await result.get_output() == "Hello."


async def test_cancelling_a_stream_from_another_task_ends_the_attempt():
    model = ScriptedProvider(Reply("Heavy rain today").stall("rain"))
    async with agent_on(model).run_stream("Hi") as result:
        async for text in result.stream_text(debounce_by=None):
            if "rain" in text:
                cancelling = asyncio.create_task(result.cancel())
        await cancelling
    assert (model.active, result.response.state) == (0, "interrupted")


async def test_runs_share_a_connection(replay_server):
    server = replay_server(always="Hello.")
    async with server.provider("openai-chat:m") as model:
        agent = agent_on(model)
        await agent.run("One")
        await agent.run("Two")
    assert server.requests[0].connection == server.requests[1].connection


async def test_structured_output_comes_in_parts_as_its_arguments_stream():
    call = Call("final_result", {"name": "Llanfairpwllgwyngyll by the red cave of Saint Tysilio"})
    async with agent_on(ScriptedProvider(Reply(call)), output_type=City).run_stream("Hi") as result:
        names = [city.name async for city in result.stream_output(debounce_by=None)]
    assert len(set(names)) > 2
    assert names[-1] == call.input["name"]


@pytest.mark.parametrize("stop", ["length", "refusal"])
async def test_streamed_output_that_was_cut_is_not_the_result(stop):
    model = ScriptedProvider(Reply(Call("final_result", '{"name": "Os'), stop=stop))
    with pytest.raises(UnexpectedModelBehavior):
        async with agent_on(model, output_type=City).run_stream("Hi") as result:
            await result.get_output()


async def test_a_cancelled_stream_leaves_no_call_for_a_later_run():
    model = ScriptedProvider(Reply("Well.", Call("look", {"city": "Oslo"})).stall(-3))
    async with agent_on(model, tools=[look]).run_stream("Hi") as result:
        async for response in result.stream_response(debounce_by=None):
            if response.tool_calls:
                await result.cancel()
    assert (result.response.text, result.response.tool_calls) == ("Well.", [])


def look(city: str = "Oslo") -> str:
    return city


def book() -> str:
    return "Booked"


@pytest.mark.parametrize(
    ("choice", "output", "names", "sent"),
    [
        (None, str, ["look", "book"], None),
        ("none", str, ["look", "book"], "none"),
        (None, City, ["look", "book", "final_result"], "required"),
        ("none", City, ["final_result"], "required"),
        ("none", [City, str], ["final_result"], None),
        (ToolOrOutput(["book"]), City, ["book", "final_result"], "required"),
    ],
)
async def test_tool_choice_narrows_and_forces(choice, output, names, sent):
    model = ScriptedProvider("Hello." if output is str else Reply(Call("final_result", {"name": "Oslo"})))
    await agent_on(model, tools=[look, book], output_type=output).run("Hi", model_settings={"tool_choice": choice})
    assert ([tool.name for tool in model.requests[0].tools], model.requests[0].tool_choice) == (names, sent)


async def test_a_named_tool_is_forced_and_an_unknown_one_refused():
    def ask(name):
        tools = [Tool(look).tool_def, Tool(book).tool_def]
        parameters = ModelRequestParameters(function_tools=tools)
        return TurnwireModel(model).request([ModelRequest.user_text_prompt("Hi")], {"tool_choice": [name]}, parameters)

    model = ScriptedProvider(Reply(Call("book", {})))
    await ask("book")
    assert ([tool.name for tool in model.requests[0].tools], model.requests[0].tool_choice) == (["book"], "required")
    with pytest.raises(UserError, match="cook"):
        await ask("cook")


@pytest.mark.parametrize(("name", "settings"), [("claude-opus-5-5", {}), ("claude-haiku-4-5", {"thinking": "low"})])
async def test_a_claude_that_thinks_gives_native_output(name, settings):
    model = ScriptedProvider('{"name": "Oslo"}', model=name)
    assert (await agent_on(model, output_type=City).run("Hi", model_settings=settings)).output == City(name="Oslo")
    assert (model.requests[0].tool_choice, model.requests[0].output_schema["required"]) == (None, ["name"])


async def test_an_output_tool_is_not_forced_on_a_model_that_refuses_that():
    model = ScriptedProvider(Reply(Call("final_result", {"name": "Oslo"})), model="claude-opus-5-5")
    await agent_on(model, output_type=ToolOutput(City)).run("Hi")
    assert model.requests[0].tool_choice is None


async def test_a_strict_tool_and_a_cache_point_are_passed_on():
    model = ScriptedProvider("Hello.", dialect="openai-responses")
    await agent_on(model, tools=[Tool(look, strict=True), book]).run(["Hi", CachePoint()])
    strict, lax = model.requests[0].tools
    assert (strict.options, lax.options) == ({"strict": True}, {})
    assert model.requests[0].cache
    assert model.requests[0].history[0]["content"][0]["cache"] == "5m"


async def test_the_timeout_setting_limits_silence():
    with pytest.raises(ModelTimeoutError):
        await agent_on(ScriptedProvider(Reply("Heavy rain").stall("rain"))).run("Hi", model_settings={"timeout": 0.05})


async def test_a_fenced_answer_is_unfenced_and_a_filtered_one_raises():
    model = ScriptedProvider('```json\n{"response": [1]}\n```', Reply('{"response": [1]}', stop="filtered"))
    agent = Agent(TurnwireModel(model), output_type=NativeOutput(list[int]))
    result = await agent.run("Hi")
    assert (result.output, result.response.text) == ([1], '{"response": [1]}')
    with pytest.raises(ContentFilterError):
        await agent.run("Hi")


async def test_streamed_output_that_was_rejected_gives_way_to_its_correction():
    first = Reply(Call("final_result", {"name": "Rome"})).encode("anthropic")
    rejected = re.sub(rb'("stop_reason": ?)"tool_use"', rb'\1"malformed_tool_use"', first)
    model = ScriptedProvider(rejected, Reply(Call("final_result", {"name": "Oslo"})))
    async with agent_on(model, output_type=City).run_stream("Hi") as result:
        assert await result.get_output() == City(name="Oslo")
    assert [call.args_as_dict() for call in result.response.tool_calls] == [{"name": "Oslo"}]
