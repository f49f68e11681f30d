"""What pydantic-ai's own models can do, ours can."""

import json
import warnings
from base64 import b64decode

import anthropic
import httpx2
import openai
import pytest
from pydantic_ai import (
    Agent,
    BinaryContent,
    BinaryImage,
    DocumentUrl,
    PromptedOutput,
    UploadedFile,
    UsageLimits,
    messages,
)
from pydantic_ai import native_tools as native
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.exceptions import UsageLimitExceeded, UserError
from pydantic_ai.models import ModelRequestContext, ModelRequestParameters
from pydantic_ai.models.anthropic import AnthropicModelSettings
from pydantic_ai.models.google import GoogleModelSettings
from pydantic_ai.models.openai import OpenAIResponsesModelSettings
from pydantic_ai.settings import ModelSettings

import turnwire as tw
from tests.integrations import replies
from turnwire.integrations.pydantic_ai import TurnwireModel
from turnwire.testing import Call, Reply, ScriptedProvider

CLAUDE, GPT, GEMINI = replies.SEARCHES
CHAT = "openai-chat:gpt-4o"


@pytest.fixture
def ask(replay_server):
    """Runs an agent once, and gives its result and the last request."""

    async def ask(spec, *scripts, prompt="Hi", settings=None, tools=(), history=None, **options):
        server = replay_server(*scripts or ["Hello."])
        own = [NativeTool(tool) for tool in tools if not callable(tool)]
        async with server.provider(spec) as model:
            agent = Agent(TurnwireModel(model), capabilities=own, tools=list(filter(callable, tools)), **options)
            return await agent.run(prompt, model_settings=settings, message_history=history), server.requests[-1]

    return ask


def look() -> str:
    return "Rain"


def at(body, path):
    for key in path.split("."):
        body = body[int(key) if isinstance(body, list) else key]
    return body


@pytest.mark.parametrize(
    ("spec", "name", "value", "path", "sent"),
    [
        (CLAUDE, "anthropic_thinking", {"type": "enabled", "budget_tokens": 2048}, "thinking.budget_tokens", 2048),
        ("anthropic:claude-opus-4-6", "anthropic_effort", "low", "output_config.effort", "low"),
        (CLAUDE, "anthropic_metadata", {"user_id": "u"}, "metadata.user_id", "u"),
        (CLAUDE, "anthropic_cache", "1h", "cache_control.ttl", "1h"),
        (CLAUDE, "anthropic_cache_instructions", "1h", "system.0.cache_control.ttl", "1h"),
        (CLAUDE, "anthropic_cache_tool_definitions", True, "tools.0.cache_control.ttl", "5m"),
        (CLAUDE, "anthropic_cache_messages", "1h", "messages.0.content.0.cache_control.ttl", "1h"),
        (CLAUDE, "cache", "1h", "messages.0.content.0.cache_control.ttl", "1h"),
        (CLAUDE, "service_tier", "default", "service_tier", "standard_only"),
        (GPT, "openai_reasoning_effort", "high", "reasoning.effort", "high"),
        (GPT, "openai_reasoning_summary", "concise", "reasoning.summary", "concise"),
        (GPT, "openai_text_verbosity", "low", "text.verbosity", "low"),
        (GPT, "openai_include_web_search_sources", True, "include.1", "web_search_call.action.sources"),
        (GPT, "openai_previous_response_id", "resp_0", "previous_response_id", "resp_0"),
        (CHAT, "openai_top_logprobs", 2, "logprobs", True),
        (CHAT, "openai_user", "u", "user", "u"),
        (GEMINI, "google_thinking_config", {"thinking_budget": 9}, "generationConfig.thinkingConfig.thinkingBudget", 9),
        (GEMINI, "google_labels", {"cost_centre": "a"}, "labels.cost_centre", "a"),
        ("gemini:m", "google_top_logprobs", 2, "generationConfig.logprobs", 2),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
async def test_a_providers_own_setting_reaches_its_field(ask, spec, name, value, path, sent):
    _, request = await ask(spec, settings={name: value}, tools=[look], instructions="Be brief.")
    assert at(request.json, path) == sent


async def test_every_setting_of_every_adapter_is_warned_of_where_it_has_no_place():
    own = [*AnthropicModelSettings.__annotations__, *OpenAIResponsesModelSettings.__annotations__]
    names = {*own, *GoogleModelSettings.__annotations__} - ModelSettings.__annotations__.keys()
    model = ScriptedProvider("Hello.", dialect="converse")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        await Agent(TurnwireModel(model)).run("Hi", model_settings={name: {"type": "x"} for name in names})
    assert {str(each.message).split("'")[1] for each in caught} == names


async def test_a_field_brings_its_beta_flag_beside_the_users(ask):
    settings = {"anthropic_speed": "fast", "anthropic_betas": ["a"], "extra_headers": {"Anthropic-Beta": "b"}}
    _, request = await ask(CLAUDE, settings=settings)
    assert request.headers["anthropic-beta"] == "b,a,fast-mode-2026-02-01"


@pytest.mark.parametrize("spec", [CLAUDE, GPT, CHAT, GEMINI])
async def test_instructions_alone_get_an_answer(ask, spec):
    result, request = await ask(spec, prompt=None, instructions="Greet the reader.")
    assert (result.output, request.body.count(b"Greet the reader.")) == ("Hello.", 1)


@pytest.mark.parametrize(
    ("spec", "tool", "path", "sent"),
    [
        (CLAUDE, native.WebSearchTool(max_uses=2), "tools.0.max_uses", 2),
        (CLAUDE, native.MCPServerTool(id="docs", url=replies.URL), "mcp_servers.0.name", "docs"),
        (
            CLAUDE,
            native.CodeExecutionTool(files=[UploadedFile("file_1", "anthropic")]),
            "messages.0.content.1",
            {"type": "container_upload", "file_id": "file_1"},
        ),
        (GPT, native.WebSearchTool(allowed_domains=["a.org"]), "tools.0.filters.allowed_domains", ["a.org"]),
        (GPT, native.ImageGenerationTool(aspect_ratio="2:3"), "tools.0.size", "1024x1536"),
        (GEMINI, native.FileSearchTool(file_store_ids=["s"]), "tools.0.fileSearch.fileSearchStoreNames", ["s"]),
    ],
)
async def test_a_native_tool_is_spelled_for_its_api(ask, spec, tool, path, sent):
    _, request = await ask(spec, tools=[tool])
    assert at(request.json, path) == sent


async def test_a_tool_or_an_option_that_the_api_lacks_is_named(ask):
    with pytest.warns(UserWarning, match="WebSearchTool.search_context_size"):
        await ask(GEMINI, tools=[native.WebSearchTool(search_context_size="low")])
    with pytest.raises(UserError, match="blocked_domains"):
        await ask(GEMINI, tools=[native.WebSearchTool(blocked_domains=["a.org"])])
    with pytest.raises(UserError, match="MemoryTool"):
        await ask(GEMINI, tools=[native.MemoryTool()])


@pytest.mark.parametrize("spec", replies.SEARCHES)
async def test_a_search_comes_back_as_a_native_call_with_citations(ask, spec):
    result, _ = await ask(spec, replies.SEARCHES[spec], tools=[native.WebSearchTool()])
    call, found, text = result.response.parts
    assert (call.tool_name, found.tool_call_id, text.content) == ("web_search", call.tool_call_id, "It rains.")
    ((source,), anchor) = text.citations[0].sources, text.citations[0].anchor
    assert (source.url, source.title, anchor.start, anchor.end) == (replies.URL, "Rain", 0, 9)


@pytest.mark.parametrize("spec", replies.DRAWINGS)
async def test_an_image_can_be_the_output(ask, spec):
    result, request = await ask(spec, replies.DRAWINGS[spec], output_type=BinaryImage)
    assert result.output.data == b64decode(replies.PNG)
    assert b"image_generation" in request.body or b'"IMAGE"' in request.body


async def test_a_files_own_options_go_to_the_api_that_has_them(ask):
    image = BinaryContent(b64decode(replies.PNG), media_type="image/png", vendor_metadata={"detail": "low"})
    sent = [b'"detail":"low"' in (await ask(spec, prompt=[image]))[1].body for spec in (GPT, CHAT, CLAUDE, GEMINI)]
    assert sent == [True, True, False, False]
    _, request = await ask(
        CLAUDE, prompt=[BinaryContent(b"Wet", media_type="text/plain")], settings={"citations": True}
    )
    assert at(request.json, "messages.0.content.0.citations") == {"enabled": True}


async def test_a_url_that_the_api_cannot_fetch_is_downloaded(ask, monkeypatch):
    async def download(item, data_format):
        return {"data": "V2V0", "data_type": "text/plain"}

    monkeypatch.setattr("turnwire.integrations.pydantic_ai.messages.download_item", download)
    _, request = await ask(CLAUDE, prompt=[DocumentUrl(f"{replies.URL}.txt"), DocumentUrl(f"{replies.URL}.pdf")])
    text, pdf = (block["source"] for block in request.json["messages"][0]["content"])
    assert (text["data"], pdf["url"]) == ("Wet", f"{replies.URL}.pdf")


async def test_usage_has_the_wires_fine_counts(ask):
    usage = {"input_tokens": 1, "output_tokens": 2, "cache_creation_input_tokens": 7}
    usage |= {"cache_creation": {"ephemeral_1h_input_tokens": 7}, "server_tool_use": {"web_search_requests": 3}}
    result, _ = await ask(CLAUDE, replies.anthropic({"type": "text", "text": "Hello."}, usage=usage))
    assert (result.usage.cache_write_1h_tokens, result.usage.details["web_search_requests"]) == (7, 3)
    assert result.usage.cost == pytest.approx(result.response.cost().total_price)


async def test_tokens_are_counted_before_a_request(replay_server):
    server = replay_server()
    async with server.provider(CLAUDE) as model:
        limits = UsageLimits(input_tokens_limit=5, count_tokens_before_request=True)
        with pytest.raises(UsageLimitExceeded):
            await Agent(TurnwireModel(model)).run("Hi", usage_limits=limits)
    assert (len(server.counted), server.requests) == (1, [])


async def test_a_stored_response_is_not_sent_again(ask):
    settings = {"openai_previous_response_id": "auto"}
    result, request = await ask(GPT, Reply(Call("look", id="c1")), "Rain.", settings=settings, tools=[look])
    assert request.json["previous_response_id"] == result.all_messages()[1].provider_response_id
    assert request.json["input"] == [{"type": "function_call_output", "output": "Rain", "call_id": "c1"}]
    assert request.json["store"] is True


@pytest.mark.parametrize("spec", ["anthropic:claude-opus-5-5", GPT])
async def test_a_history_is_compacted_on_demand(spec):
    block = {"type": "compaction", "content": "They met.", "encrypted_content": "c3Vt", "signature": "c2ln"}
    summaries = {
        "/v1/responses/compact": {"object": "response.compaction", "output": [{"role": "user"}, block]},
        "/v1/messages": {"type": "message", "content": [block], "stop_reason": "compaction"},
    }
    sent = []

    def answer(request):
        sent.append(request.content)
        if sent[1:]:
            return httpx2.Response(200, content=Reply("Bye.").encode(provider.wire.dialect))
        assert spec == GPT or json.loads(request.content)["compaction"] == {"type": "summarize"}
        return httpx2.Response(200, json=summaries[request.url.path])

    kind = openai.AsyncOpenAI if spec == GPT else anthropic.AsyncAnthropic
    async with kind(api_key="k", http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(answer))) as client:
        provider = tw.provider(spec, client=client)
        model, history = TurnwireModel(provider), [messages.ModelRequest.user_text_prompt("First")]
        context = ModelRequestContext(
            model=model, messages=history, model_settings=None, model_request_parameters=ModelRequestParameters()
        )
        history.append(await model.compact_messages(context))
        await Agent(model).run("Second", message_history=history)
    assert [(b"First" in body, b"c3Vt" in body) for body in sent] == [(True, False), (False, True)]


@pytest.mark.parametrize(("spec", "system"), [(CLAUDE, "anthropic"), (GPT, "openai"), (GEMINI, "google")])
async def test_a_history_from_pydantic_ais_own_model_keeps_its_signatures(ask, spec, system):
    parts = [messages.ThinkingPart("Hmm.", signature="c2ln", provider_name=system), messages.TextPart("Hello.")]
    history = [messages.ModelRequest.user_text_prompt("Hi"), messages.ModelResponse(parts, provider_name=system)]
    sent = {each: b"c2ln" in (await ask(each, history=history))[1].body for each in (CLAUDE, GPT, GEMINI)}
    assert [each for each, has_it in sent.items() if has_it] == [spec]


@pytest.mark.parametrize(
    ("spec", "mode"), [(GPT, b"json_object"), (CHAT, b"json_object"), (GEMINI, b"responseMimeType")]
)
async def test_prompted_output_is_held_to_json(ask, spec, mode):
    result, request = await ask(spec, '{"response": [1]}', output_type=PromptedOutput(list[int]))
    assert (result.output, mode in request.body) == ([1], True)


async def test_text_of_a_subclass_of_str_is_sent(ask):
    _, request = await ask(CLAUDE, prompt=type("Marked", (str,), {})("Hi"))
    assert json.dumps("Hi") in request.body.decode()


async def test_a_search_that_gemini_shows_only_as_a_call_is_billed(ask):
    search = {"toolCall": {"id": "s1", "toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["rain"]}}}
    costs = []
    for parts in ([search], []):
        candidate = {"content": {"parts": [*parts, {"text": "It rains."}]}, "finishReason": "STOP"}
        body = {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 3}}
        result, _ = await ask("gemini:gemini-3-flash-preview", replies.whole(body))
        costs.append(float(result.usage.cost))
    assert costs[0] - costs[1] == pytest.approx(0.014)
