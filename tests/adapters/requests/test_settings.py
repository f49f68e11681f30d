import json

import pytest

from tests.adapters.requests.histories import WEATHER, WIRES, assistant, call, result, text, tool, user
from turnwire.adapters.building.request import ToolSpec, sort_tools

ADAPTIVE = {"type": "adaptive", "display": "summarized"}
UNBOUND = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
SAMPLING = {"openai-chat": "gpt-5.1", "openai-responses": "gpt-5.1"}


def test_system_text_comes_first_on_every_wire(build):
    history = [{"role": "system", "content": "Two"}, user()]
    anthropic, chat, responses, gemini = (build(wire, history, system="One") for wire in WIRES)
    assert anthropic["system"] == [text("One"), text("Two")]
    assert chat["messages"] == [{"role": "system", "content": "One\n\nTwo"}, {"role": "user", "content": "Hi"}]
    assert (responses["instructions"], responses["input"][0]) == ("One", {"role": "system", "content": "Two"})
    assert gemini["systemInstruction"] == {"parts": [{"text": "One"}, {"text": "Two"}]}


def test_limits_and_temperature_have_each_wire_s_names(build):
    anthropic, chat, responses, gemini = (
        build(wire, model=SAMPLING.get(wire), max_tokens=99, temperature=0) for wire in WIRES
    )
    assert (anthropic["max_tokens"], chat["max_completion_tokens"], responses["max_output_tokens"]) == (99, 99, 99)
    assert (anthropic["temperature"], chat["temperature"], responses["temperature"]) == (0, 0, 0)
    assert gemini["generationConfig"] == {"maxOutputTokens": 99, "temperature": 0}
    assert build("openai-chat", model="llama", max_tokens=9)["max_tokens"] == 9


def test_responses_stores_nothing_and_always_asks_for_encrypted_reasoning(build):
    body = build("openai-responses", extra_body={"include": ["web_search_call.results"]})
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content", "web_search_call.results"])
    assert "include" not in build("openai-responses", model="gpt-4o")


def test_a_named_tool_choice_has_each_wire_s_form(build):
    anthropic, chat, responses, gemini = (build(wire, tools=[WEATHER], tool_choice="weather") for wire in WIRES)
    assert anthropic["tool_choice"] == {"type": "tool", "name": "weather"}
    assert chat["tool_choice"] == {"type": "function", "function": {"name": "weather"}}
    assert responses["tool_choice"] == {"type": "function", "name": "weather"}
    assert gemini["toolConfig"]["functionCallingConfig"] == {"mode": "ANY", "allowedFunctionNames": ["weather"]}
    assert responses["tools"][0]["strict"] is False


def test_a_provider_s_own_tool_is_passed_on_and_can_be_chosen(build):
    search = {"type": "web_search"}
    body = build("openai-responses", tools=[WEATHER], native_tools=[search], tool_choice="web_search")
    assert (body["tools"][1], body["tool_choice"]) == (search, search)


def test_a_tool_s_options_go_to_the_wires_that_have_them(build):
    cached = {"type": "ephemeral"}
    function = {"name": "now", "parameters": {"type": "object"}, "strict": True, "cache_control": cached}
    tools, _ = sort_tools([{"type": "function", "function": function}])
    anthropic, chat, responses, gemini = (build(wire, tools=tools)["tools"][0] for wire in WIRES)
    assert (anthropic["strict"], chat["function"]["strict"], responses["strict"]) == (True, True, True)
    assert anthropic["cache_control"] == cached
    assert "cache_control" not in json.dumps([chat, responses, gemini])


def test_tools_are_told_apart_as_people_write_them():
    schema = {"title": "now", "properties": {}}
    specs, native = sort_tools([{"googleSearch": {}}, {"name": "today"}, schema, {"type": "web_search"}])
    assert [spec.name for spec in specs] == ["today", "now"]
    assert native == [{"googleSearch": {}}, {"type": "web_search"}]
    with pytest.raises(ValueError, match="needs a name"):
        sort_tools([{"description": "The time."}])
    with pytest.raises(TypeError, match=r"@tw\.tool"):
        sort_tools([print])


@pytest.mark.parametrize("wire", WIRES)
def test_a_tool_without_parameters_still_has_an_object_schema(build, wire):
    assert '{"type": "object", "properties": {}}' in json.dumps(build(wire, tools=[ToolSpec("now", "", {})]))


@pytest.mark.parametrize("wire", WIRES)
def test_settings_that_cannot_be_met_are_refused_with_their_cause(build, wire):
    assert build(wire, tool_choice="auto") == build(wire)
    with pytest.raises(ValueError, match="has no tools"):
        build(wire, tool_choice="required")
    with pytest.raises(ValueError, match=r"\(weather\), not 'wether'"):
        build(wire, tools=[WEATHER], tool_choice="wether")
    for reasoning in ("hihg", True, -1):
        with pytest.raises(ValueError, match="reasoning is one of none, minimal"):
            build(wire, reasoning=reasoning)


@pytest.mark.parametrize(
    ("model", "reasoning", "thinking", "effort"),
    [
        ("claude-sonnet-4-20250514", "medium", {"type": "enabled", "budget_tokens": 8192}, None),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", 10, {"type": "enabled", "budget_tokens": 1024}, None),
        ("claude-sonnet-4-6", 40_000, {"type": "enabled", "budget_tokens": 40_000}, None),
        ("claude-sonnet-4-6", "xhigh", ADAPTIVE, "high"),
        ("claude-opus-4-7", 5000, ADAPTIVE, "medium"),
        ("claude-opus-9", "minimal", ADAPTIVE | UNBOUND, "low"),
        ("claude-opus-5", "none", {"type": "disabled"}, None),
        ("claude-sonnet-5-5", 0, {"type": "between_tools"}, None),
        ("claude-fable-5", "none", {"type": "adaptive"}, "low"),
        ("claude-opus-5", {"type": "adaptive"}, {"type": "adaptive"}, None),
    ],
)
def test_each_claude_is_asked_to_think_in_the_way_that_it_accepts(build, model, reasoning, thinking, effort):
    body = build("anthropic", model=model, reasoning=reasoning, temperature=0.2)
    assert (body.get("thinking"), body.get("output_config", {}).get("effort")) == (thinking, effort)


@pytest.mark.parametrize(
    ("model", "limit"),
    [("claude-3-haiku-20240307", 4096), ("claude-3-5-haiku-latest", 8192), ("claude-opus-4-1", 32_000), ("glm", 8192)],
)
def test_the_default_limit_is_one_that_the_model_has(build, model, limit):
    assert build("anthropic", model=model)["max_tokens"] == limit


def test_a_budget_shrinks_to_leave_room_for_the_answer(build):
    assert build("anthropic", reasoning="high", max_tokens=4000)["thinking"]["budget_tokens"] == 2000
    assert build("anthropic", reasoning=5000, max_tokens=4000)["thinking"]["budget_tokens"] == 2000
    assert "thinking" not in build("anthropic", reasoning="high", max_tokens=1000)


def test_thinking_on_a_budget_waits_for_a_request_that_allows_it(build):
    history = [user(), assistant(call("a"), dialect="gemini"), tool(result("a"))]
    assert "thinking" not in build("anthropic", history, reasoning="low")
    assert "thinking" not in build("anthropic", tools=[WEATHER], tool_choice="required", reasoning="low")
    assert "thinking" in build("anthropic", [*history, assistant("Wet."), user()], reasoning="low")


@pytest.mark.parametrize(
    ("wire", "vendor", "reasoning", "fields"),
    [
        ("openai-responses", None, "high", {"reasoning": {"effort": "high", "summary": "auto"}}),
        ("openai-responses", None, 0, {"reasoning": {"effort": "none"}}),
        ("openai-chat", "openai", 2000, {"reasoning_effort": "low"}),
        ("openai-chat", "groq", {"reasoning_format": "parsed"}, {"reasoning_format": "parsed"}),
        ("openai-chat", "openrouter", 2000, {"reasoning": {"max_tokens": 2000}}),
        ("openai-chat", "openrouter", "low", {"reasoning": {"effort": "low"}}),
        ("openai-chat", "deepseek", "none", {"thinking": {"type": "disabled"}}),
        ("openai-chat", "deepseek", "max", {"thinking": {"type": "enabled"}, "reasoning_effort": "max"}),
        ("openai-chat", "moonshot", "low", {"thinking": {"type": "enabled"}}),
        ("openai-chat", "mistral", "medium", {"reasoning_effort": "high"}),
        ("openai-chat", "mistral", "none", {"reasoning_effort": "none"}),
    ],
)
def test_reasoning_has_each_vendor_s_form(build, wire, vendor, reasoning, fields):
    to = {"vendor": vendor, "model": "gpt-5.4" if vendor in (None, "openai") else "a-model"}
    assert build(wire, **to, reasoning=reasoning) == build(wire, **to) | fields


@pytest.mark.parametrize(
    ("model", "reasoning", "config"),
    [
        ("gemini-2.5-flash", "max", {"thinkingBudget": 24_576, "includeThoughts": True}),
        ("gemini-2.5-flash-lite", "none", {"thinkingBudget": 0}),
        ("gemini-2.5-pro", "none", {"thinkingBudget": 128}),
        ("gemini-3-flash-preview", "none", {"thinkingLevel": "MINIMAL"}),
        ("gemini-3.1-pro-preview", "minimal", {"thinkingLevel": "LOW", "includeThoughts": True}),
        ("gemini-3.1-pro-preview", "max", {"thinkingLevel": "HIGH", "includeThoughts": True}),
        ("gemini-4-neon", "max", {"thinkingLevel": "XHIGH", "includeThoughts": True}),
        ("gemma-4-31b-it", 2000, {"thinkingLevel": "HIGH", "includeThoughts": True}),
        ("gemma-4-31b-it", "none", {"thinkingLevel": "MINIMAL"}),
        ("gemini-3-pro-preview", "medium", {"thinkingLevel": "HIGH", "includeThoughts": True}),
    ],
)
def test_each_gemini_is_asked_to_think_in_the_way_that_it_accepts(build, model, reasoning, config):
    assert build("gemini", model=model, reasoning=reasoning)["generationConfig"]["thinkingConfig"] == config


def test_caching_marks_the_system_text_and_the_last_two_prompts(build):
    history = [user(), assistant("Hello"), user(), assistant(call("a")), tool(result("a"))]
    body = build("anthropic", history, system="Be brief.", cache=True)
    assert ["cache_control" in m["content"][-1] for m in body["messages"]] == [False, False, True, False, True]
    assert "cache_control" in body["system"][0]
    assert "cache_control" in json.dumps(build("openai-chat", history, vendor="openrouter", cache=True))
    assert "cache_control" not in json.dumps(build("openai-chat", history, vendor="openai", cache=True))


def test_extra_body_merges_into_objects_and_can_remove_a_field(build):
    body = build("gemini", max_tokens=9, extra_body={"generationConfig": {"seed": 1}})
    assert body["generationConfig"] == {"maxOutputTokens": 9, "seed": 1}
    assert "stream_options" not in build("openai-chat", extra_body={"stream_options": None})
