"""The promises that every bridge keeps, with a real agent of each framework, streamed and not."""

import json
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

import openai
import pytest
from agents import exceptions as agents_errors
from langchain_core import exceptions as langchain_errors
from pydantic import BaseModel
from pydantic_ai import exceptions as pydantic_errors

import turnwire as tw
from turnwire.testing import Call, HttpError, Reasoning, Recording, Reply, ScriptedProvider

FIXTURES = Path(__file__).parents[2] / "fixtures"
WIRES = ["anthropic:claude-sonnet-4-6", "openai:gpt-5", "openai-chat:m", "gemini:gemini-3-flash"]
BEDROCK = "bedrock:us.anthropic.claude-sonnet-4-6"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


class City(BaseModel):
    name: str


def conversation(body):
    items = body.get("messages") or body.get("input") or body["contents"]
    return [item for item in items if item.get("role") != "system"]


@pytest.fixture
def asked():
    return []


@pytest.fixture
def weather(asked):
    def weather(city: str = "nowhere") -> str:
        """Today's weather in a city."""
        asked.append(city)
        return f"Rain in {city}"

    return weather


@pytest.mark.parametrize("wire", [*WIRES, BEDROCK])
async def test_a_tool_turn_sends_what_our_own_loop_would(run, stream, replay_server, weather, asked, wire):
    first = Reply(Reasoning("Hmm.", signature="c2lnbmVk"), "Let me look.", Call("weather", {"city": "Oslo"}, id="c1"))
    server, reference = replay_server(first, "It rains.", "Bye."), replay_server(first, "It rains.", "Bye.")
    async with server.provider(wire) as model:
        result = await run(model, tools=[weather])
        await run(model, "Thanks", tools=[weather], history=result.history)
    assert (result.text, asked) == ("It rains.", ["Oslo"])
    assert result.streamed == ("Let me look.It rains." if stream else "")

    async with tw.Agent(reference.provider(wire), tools=[weather], system="Be brief.") as agent:
        await agent.run("Thanks", history=(await agent.run("Hi")).history)
    for sent, expected in zip(server.requests, reference.requests, strict=True):
        assert conversation(sent.json) == conversation(expected.json)
        assert b"Be brief." in sent.body
    assert wire == "openai-chat:m" or b"c2lnbmVk" in server.requests[2].body


def is_streamed(request):
    return request.json.get("stream", request.path.endswith((":streamGenerateContent", "/converse-stream")))


@pytest.mark.parametrize("wire", [*WIRES, BEDROCK])
async def test_a_stream_is_asked_for_only_if_the_framework_streams(run, stream, replay_server, wire):
    usage = tw.Usage(input_tokens=100, output_tokens=30, cache_read_tokens=60, reasoning_tokens=20)
    server = replay_server(Reply(Reasoning("Hmm."), "Hello there.", usage=usage))
    async with server.provider(wire) as model:
        result = await run(model, max_tokens=1000)
    assert (result.text, result.tokens) == ("Hello there.", (100, 30, 60, 0 if wire == BEDROCK else 20))
    assert is_streamed(server.requests[0]) is stream


@pytest.mark.parametrize("wire", [*WIRES[:3], BEDROCK])
@pytest.mark.parametrize("arguments", ["", '{"city": "Os'])
async def test_a_call_that_the_limit_cut_is_never_run_on_any_wire(run, replay_server, weather, asked, wire, arguments):
    server = replay_server(Reply(Call("weather", arguments), stop="length"), always="Sorry.")
    async with server.provider(wire) as model:
        with suppress(pydantic_errors.IncompleteToolCall, agents_errors.ModelBehaviorError):
            await run(model, tools=[weather], max_tokens=1000)
    assert (len(server.requests), asked) == (1, [])


async def test_usage_is_whole(run):
    usage = tw.Usage(input_tokens=100, output_tokens=30, cache_read_tokens=60, reasoning_tokens=20)
    result = await run(ScriptedProvider(Reply("Hi.", usage=usage), dialect="openai-responses"))
    assert result.tokens == (100, 30, 60, 20)


async def test_calls_with_one_native_id_each_run_and_get_their_own_result(run, replay_server, weather, asked):
    calls = [Call("weather", {"city": city}, id="same") for city in ("Oslo", "Rome", "Bern")]
    server = replay_server(Reply(*calls[:2]), Reply(calls[2]), "Done.")
    async with server.provider(WIRES[0]) as model:
        await run(model, tools=[weather])
    assert sorted(asked) == ["Bern", "Oslo", "Rome"]
    parts = [part for message in server.requests[-1].json["messages"][1:] for part in message["content"]]
    cities = {part["id"]: part["input"]["city"] for part in parts if part["type"] == "tool_use"}
    results = {part["tool_use_id"]: json.dumps(part["content"]) for part in parts if part["type"] == "tool_result"}
    assert (cities["same"], len(cities)) == ("Oslo", 3)
    assert all(city in results[id] for id, city in cities.items())


async def test_calls_without_ids_go_back_without_them(run):
    def set_blind() -> str:
        """Move a blind."""
        return "Moved"

    model = ScriptedProvider(FIXTURES / "gemini/parallel-same-name-no-ids.sse", "Done.", dialect="gemini")
    await run(model, tools=[set_blind])
    parts = [part for message in model.requests[1].history for part in message["content"]]
    calls = [part for part in parts if part["type"] == "tool_call"]
    assert len(calls) > 1
    assert not any("id" in call for call in calls)
    assert [part["block"] for part in parts if part["type"] == "tool_result"] == [call["block"] for call in calls]


@pytest.mark.parametrize("stop", ["length", "tool_use"])
@pytest.mark.parametrize("arguments", ['{"city": "Os', '{"city": "Oslo"', "[]", "Oslo"])
async def test_a_cut_or_broken_call_is_never_run(run, weather, asked, arguments, stop):
    model = ScriptedProvider(Reply(Call("weather", arguments), stop=stop), always="Sorry.", dialect="openai-chat")
    with suppress(pydantic_errors.IncompleteToolCall, agents_errors.ModelBehaviorError):
        await run(model, tools=[weather])
    assert model.requests
    assert asked == []


async def test_a_whole_call_in_a_failed_stream_is_never_run(run, framework, weather, asked):
    expected = {
        "pydantic_ai": pydantic_errors.ModelConnectionError,
        "langchain": langchain_errors.IncompleteStreamError,
        "openai_agents": openai.APIConnectionError,
    }
    with pytest.raises(expected[framework], match="PROVIDER_STREAM_CUT"):
        await run(ScriptedProvider(Reply(Call("weather", {"city": "Oslo"})).cut(-2)), tools=[weather])
    assert asked == []


async def test_a_call_that_the_provider_ran_is_not_run_again(run, weather, asked):
    model = ScriptedProvider(Reply(Call("weather", {"city": "Oslo"}, result="Sun"), "Sunny."), "Bye.")
    result = await run(model, tools=[weather])
    assert (result.text, asked) == ("Sunny.", [])
    await run(model, tools=[weather], history=result.history)
    assert '"executor": "provider"' in json.dumps(model.requests[1].history)


async def test_a_paused_message_is_sent_again_until_it_ends(run):
    paused = Reply(Call("web_search", {"query": "rain"}, result="Rain"), "Looking. ", stop="pause")
    model = ScriptedProvider(paused, HttpError(529, retry_after=0), "It rains.", "Bye.")
    result = await run(model)
    assert result.text.endswith("It rains.")
    assert result.tokens[:2] == (20, 10)
    assert model.requests[2].history[-1]["stop"] == "pause"
    await run(model, "Thanks", history=result.history)
    assert [message["stop"] for message in model.requests[3].history if "stop" in message] == ["pause", "end"]


async def test_endless_pauses_are_a_failure(run):
    expected = pydantic_errors.UsageLimitExceeded, langchain_errors.ModelError, agents_errors.MaxTurnsExceeded
    with pytest.raises(expected, match="paused the turn 11 times"):
        await run(ScriptedProvider(always=Reply("Looking.", stop="pause")))


async def test_a_replaced_block_ends_as_its_snapshot(run, replaced_text):
    assert (await run(ScriptedProvider(replaced_text, dialect="openai-responses"))).text == "Hello there."


@pytest.mark.parametrize("dialect", ["claude-cli", "codex-app-server", "gemini-acp"])
async def test_the_retry_of_a_cli_doubles_no_text(run, stream, dialect):
    model = tw.provider(f"replay:{FIXTURES / dialect / 'cut_retry.jsonl'}")
    expected = (await tw.Agent(model).run("Hi")).text
    result = await run(model)
    assert result.text == expected
    assert result.streamed == (expected if stream else "")


async def test_a_cli_resumes_its_conversation_from_the_history_of_the_framework(run, fake_cli):
    first = Reply(Call("Bash", {"command": "ls"}, result="a.py"), "One file.", conversation="talk-1")
    claude = fake_cli("claude", first, "Bye.")
    model = tw.provider("claude-cli:sonnet", binary=claude.path, inherit_env=False)
    result = await run(model)
    assert result.text == "One file."
    await run(model, "Thanks", history=result.history)
    assert claude.invocations[1].option("--resume") == "talk-1"


@pytest.mark.parametrize("name", ["claude-cli/cut_after_tool.jsonl", "codex-app-server/host_tool.jsonl"])
async def test_the_turn_of_a_cli_goes_on_to_another_provider_as_it_was(run, name):
    def outline(history):
        return [(part["type"], part.get("text")) for m in history if m["role"] != "system" for part in m["content"]]

    cli, model = tw.provider(f"replay:{FIXTURES / name}"), ScriptedProvider("Bye.")
    await run(model, "Thanks", history=(await run(cli)).history)
    expected = [("text", "Hi"), *outline(tw.fold([event async for event in cli.stream("Hi")])), ("text", "Thanks")]
    assert outline(model.requests[0].history) == expected


async def test_a_call_in_a_refused_answer_is_never_run(run, weather, asked):
    model = ScriptedProvider(Reply(Call("weather", {"city": "Oslo"}), stop="refusal"))
    with suppress(pydantic_errors.ContentFilterError, agents_errors.ModelRefusalError):
        await run(model, tools=[weather])
    assert (len(model.requests), asked) == (1, [])


@pytest.mark.parametrize(("cli", "spec"), [("claude", "claude-cli:"), ("codex", "codex:"), ("gemini", "gemini-cli:")])
async def test_a_cli_runs_the_frameworks_tools_in_one_process(run, stream, fake_cli, weather, asked, cli, spec):
    fake = fake_cli(cli, Reply("Looking.", Call("weather", {"city": "Oslo"}), "It rains."))
    async with tw.provider(spec, binary=fake.path, inherit_env=False) as model:
        result = await run(model, tools=[weather])
    assert (result.text, asked, len(fake.invocations)) == ("It rains.", ["Oslo"], 1)
    assert result.streamed == ("Looking.It rains." if stream else "")


@pytest.mark.parametrize("framework", ["pydantic_ai", "langchain"])
async def test_a_clis_own_call_gets_its_result_after_the_wait_for_a_tool(run, framework, fake_cli, weather):
    calls = Call("weather", {"city": "Oslo"}), Call("Bash", {"command": "ls"}, result="a.txt", id="toolu_ls")
    claude = fake_cli("claude", Reply(*calls, "It rains."), "Bye.")
    async with tw.provider("claude-cli:", binary=claude.path, inherit_env=False) as model:
        history = (await run(model, tools=[weather])).history
        assert (await run(model, "Thanks", history=history)).text == "Bye."
    if framework == "langchain":
        blocks = [each for message in history for each in message.content_blocks]
        results = [(each["tool_call_id"], each["output"]) for each in blocks if each["type"] == "server_tool_result"]
    else:
        parts = [part for message in history for part in message.parts if part.part_kind == "builtin-tool-return"]
        results = [(part.tool_call_id, part.content) for part in parts if part.tool_name == "Bash"]
    assert results == [("toolu_ls", "a.txt")]
    assert claude.invocations[1].option("--resume")


@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat", "openai-responses"])
async def test_a_streamed_call_that_was_withdrawn_is_never_run(run, weather, asked, dialect):
    rejected = Reply(Call("weather", {"city": "Oslo"})).encode(dialect)
    for stop in (b'"stop_reason": "tool_use"', b'"finish_reason": "tool_calls"', b'"incomplete_details": null'):
        name = stop.partition(b":")[0]
        reason = b'{"reason": "malformed_tool_use"}' if b"details" in name else b'"malformed_tool_use"'
        rejected = rejected.replace(stop, name + b":" + reason).replace(stop.replace(b" ", b""), name + b":" + reason)
    model = ScriptedProvider(rejected, Reply(Call("weather", {"city": "Rome"})), "Rain.", dialect=dialect)
    assert ((await run(model, tools=[weather])).text, asked) == ("Rain.", ["Rome"])


async def test_a_setting_that_the_model_refuses_is_warned_of(run, replay_server):
    server = replay_server("Hello.")
    async with server.provider("openai:o3-mini") as model:
        with pytest.warns(UserWarning, match="temperature"):
            await run(model, temperature=0.5)
    assert "temperature" not in server.requests[0].json


@pytest.mark.parametrize("wire", ["anthropic:claude-sonnet-4-6", "openai:gpt-5"])
async def test_what_the_api_has_compacted_is_not_sent_again(run, replay_server, wire):
    block = {"type": "compaction", "encrypted_content": "c3VtbWFyeQ"}
    text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Two."}]}
    bodies = {
        "anthropic": {
            "type": "message",
            "content": [block, {"type": "text", "text": "Two."}],
            "stop_reason": "end_turn",
        },
        "openai": {"object": "response", "status": "completed", "output": [block, text]},
    }
    server = replay_server("One.", Recording(json.dumps(bodies[wire.partition(":")[0]]).encode()), "Three.")
    history = None
    async with server.provider(wire) as model:
        for prompt in ("First", "Second", "Third"):
            history = (await run(model, prompt, history=history)).history
    last = server.requests[2]
    assert [last.body.count(words) for words in (b"First", b"c3VtbWFyeQ", b"Third", b"Be brief.")] == [0, 1, 1, 1]
    assert wire == "openai:gpt-5" or "compact-" in last.headers["anthropic-beta"]


async def test_a_whole_reply_that_timed_out_is_asked_for_again_as_a_stream(run, stream, replay_server):
    server = replay_server(HttpError(504, retry_after=0), "Hello.")
    async with server.provider(WIRES[0]) as model:
        await run(model, max_tokens=100)
    assert list(map(is_streamed, server.requests)) == [stream, True]


async def test_structured_output_goes_to_the_provider(run):
    model = ScriptedProvider('{"name": "Oslo"}')
    assert (await run(model, output=City)).output == City(name="Oslo")
    assert model.requests[0].output_schema["required"] == ["name"]


async def test_the_structured_output_of_a_cli_is_the_answer(run, fake_cli):
    claude = fake_cli("claude", Reply("Here you are.", structured_output={"name": "Oslo"}))
    model = tw.provider("claude-cli:sonnet", binary=claude.path, inherit_env=False)
    assert (await run(model, output=City)).output == City(name="Oslo")


async def test_images_and_settings_reach_the_wire(run, replay_server):
    server = replay_server("A dot.")
    async with server.provider("gemini:gemini-2.5-flash") as model:
        await run(model, image=PNG, temperature=0.5, max_tokens=77, top_p=0.25, extra_headers={"x-team": "a"})
    (request,) = server.requests
    assert request.json["generationConfig"].items() >= {"temperature": 0.5, "maxOutputTokens": 77, "topP": 0.25}.items()
    assert b64encode(PNG) in request.body
    assert request.headers["x-team"] == "a"


async def test_a_failure_is_the_exception_of_the_framework_and_keeps_its_cause(run, framework):
    expected = {
        "pydantic_ai": pydantic_errors.ModelRateLimitError,
        "langchain": langchain_errors.ModelRateLimitError,
        "openai_agents": openai.RateLimitError,
    }
    model = ScriptedProvider(always=HttpError(429, "Slow down", retry_after=0))
    with pytest.raises(expected[framework], match="Slow down") as raised:
        await run(model)
    assert raised.value.__cause__.failure.code == "PROVIDER_RATE_LIMITED"
    assert len(model.requests) == 3
