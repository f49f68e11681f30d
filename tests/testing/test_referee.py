import base64
import copy
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnwire.testing import check_request

DIALECTS = ["anthropic", "openai-chat", "openai-responses", "gemini", "converse"]
HAIKU, SONNET, NOVA = "claude-haiku-4-5", "us.anthropic.claude-sonnet-4-6", "us.amazon.nova-micro-v1:0"
STRING = {"type": "string"}
MARK = {"cache_control": {"type": "ephemeral"}}
THINKING = {"type": "enabled", "budget_tokens": 1024}
JPEG = b"\xff\xd8\xff\xe0\x00\x04ab\xff\xc0\x00\x08\x08" + struct.pack(">HH", 10, 9000)
WEBP = b"RIFF\0\0\0\0WEBPVP8X" + bytes(8) + (9000 - 1).to_bytes(3, "little") + bytes(3)
HEIC = b"\0\0\0\x18ftypheic"


def png(side=2, padding=0):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", side, side) + bytes(padding)


def b64(data):
    return base64.b64encode(data).decode()


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def user(content="Hi"):
    return {"role": "user", "content": content}


def assistant(content="Hello.", **fields):
    return {"role": "assistant", "content": content, **fields}


def text(words="Hi", **fields):
    return {"type": "text", "text": words, **fields}


def image(data, media_type="image/png"):
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": b64(data)}}


def image_url(data, media_type="image/png"):
    return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{b64(data)}"}}


def claude(*messages, model=HAIKU, **fields):
    return "anthropic", {"model": model, "max_tokens": 2000, "messages": list(messages or [user()]), **fields}, {}


def chat(*messages, model="gpt-4.1", vendor=None, **fields):
    return "openai-chat", {"model": model, "messages": list(messages or [user()]), **fields}, {"vendor": vendor}


def responses(*items, model="gpt-5", **fields):
    return "openai-responses", {"model": model, "input": list(items or [user()]), **fields}, {}


def gemini(*contents, model="gemini-2.5-flash", **fields):
    return "gemini", {"contents": list(contents or [said("user", {"text": "Hi"})]), **fields}, {"model": model}


def converse(*messages, model=SONNET, **fields):
    return "converse", {"messages": list(messages or [user([{"text": "Hi"}])]), **fields}, {"model": model}


def said(role, *parts):
    return {"role": role, "parts": list(parts)}


def tool(schema=None, name="look", **fields):
    return {"name": name, "input_schema": schema or closed(), **fields}


def function(schema=None, name="look", **fields):
    return {"type": "function", "function": {"name": name, "parameters": schema or closed(), **fields}}


def declared(schema=None, name="look"):
    return [{"functionDeclarations": [{"name": name, "parameters": schema or {"type": "object"}}]}]


def output(schema):
    return {"format": {"type": "json_schema", "schema": schema}}


def thinking(**config):
    return {"thinkingConfig": config}


def exchange(dialect, name="call7abcd"):
    """A question, a call and its result."""
    match dialect:
        case "anthropic":
            call = {"type": "tool_use", "id": name, "name": "look", "input": {}}
            return [user(), assistant([call]), user([{"type": "tool_result", "tool_use_id": name, "content": "Ok"}])]
        case "openai-chat":
            call = {"id": name, "type": "function", "function": {"name": "look", "arguments": "{}"}}
            return [user(), assistant(None, tool_calls=[call]), {"role": "tool", "tool_call_id": name, "content": "Ok"}]
        case "openai-responses":
            call = {"type": "function_call", "call_id": name, "name": "look", "arguments": "{}"}
            return [user(), call, {"type": "function_call_output", "call_id": name, "output": "Ok"}]
        case "gemini":
            call, result = {"name": "look", "id": name, "args": {}}, {"name": "look", "id": name, "response": {}}
            question = said("user", {"text": "Hi"})
            return [question, said("model", {"functionCall": call}), said("user", {"functionResponse": result})]
    call, result = {"toolUseId": name, "name": "look", "input": {}}, {"toolUseId": name, "content": [{"text": "Ok"}]}
    return [user([{"text": "Hi"}]), assistant([{"toolUse": call}]), user([{"toolResult": result}])]


def with_tools(dialect, messages):
    spec = {"toolSpec": {"name": "look", "inputSchema": {"json": closed(city=STRING)}}}
    return {
        "anthropic": lambda: claude(*messages, tools=[tool(closed(city=STRING), strict=True)]),
        "openai-chat": lambda: chat(*messages, tools=[function(closed(city=STRING), strict=True)]),
        "openai-responses": lambda: responses(*messages, tools=[{"type": "function", **function()["function"]}]),
        "gemini": lambda: gemini(*messages, tools=declared()),
        "converse": lambda: converse(*messages, toolConfig={"tools": [spec]}),
    }[dialect]()


def findings_of(request):
    dialect, body, options = request
    return check_request(dialect, body, **options)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_call_and_its_result_need_each_other_and_the_finding_names_the_id(dialect):
    question, call, result = exchange(dialect)
    assert findings_of(with_tools(dialect, [question, call, result])) == []
    for messages in ([question, call], [question, call, question], [question, result]):
        (finding,) = findings_of(with_tools(dialect, messages))
        assert finding.kind == "pairing"
        assert "call7abcd" in finding.text


_, CALL, RESULT = exchange("anthropic")
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
RECURSIVE = closed(next={"$ref": "#/$defs/Node"}) | {"$defs": {"Node": closed(next={"$ref": "#/$defs/Node"})}}
NULLABLE = closed(**{f"f{n}": {"type": ["string", "null"]} for n in range(17)})
OPTIONAL = closed(**{f"f{n}": STRING for n in range(25)}) | {"required": []}
EITHER = {"type": "object", "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
DOCUMENT = {"document": {"name": "a.pdf", "format": "pdf", "source": {"bytes": b64(b"%PDF-")}}}
JSON_SCHEMA = {"type": "json_schema", "json_schema": {"name": "answer", "schema": closed()}}

REFUSED = [
    (claude(max_tokens=None), "shape", "max_tokens", "Field required"),
    (claude(seed=7), "setting", "seed", "Extra inputs"),
    (claude(user([text("")])), "empty", "messages[0].content[0].text", "non-empty"),
    (claude(user(" ")), "empty", "messages[0].content", "non-whitespace"),
    (claude(user(), assistant("So ")), "empty", "messages[1].content", "trailing whitespace"),
    (claude(user(), assistant(), model="claude-opus-4-6"), "role", "messages[1]", "prefill"),
    (claude(user(), {"role": "system", "content": "Hm."}), "role", "messages[1].role", "not supported"),
    (claude(*exchange("anthropic", "a.b")), "id", "messages[1].content[0].id", "a.b"),
    (claude(*exchange("anthropic") * 2), "id", "messages[4].content[0].id", "call7abcd"),
    (claude(user(), CALL, user([text(), *RESULT["content"]])), "pairing", "messages[1].content[0]", "call7abcd"),
    (claude(user(), assistant([SEARCH]), user()), "pairing", "messages[1].content[0]", "srvtoolu_1"),
    (claude(max_tokens=64_001), "setting", "max_tokens", "64001 > 64000"),
    (claude(temperature=0.5, top_p=0.5), "setting", "top_p", "cannot both"),
    (claude(temperature=0, model="claude-opus-4-7"), "setting", "temperature", "deprecated"),
    (claude(temperature=0, thinking=THINKING), "setting", "temperature", "only be set to 1"),
    (claude(thinking=THINKING, max_tokens=1024), "thinking", "thinking.budget_tokens", "greater than"),
    (claude(thinking=THINKING, model="claude-sonnet-5"), "thinking", "thinking.type", "adaptive"),
    (claude(thinking=THINKING, tools=[tool()], tool_choice={"type": "any"}), "thinking", "tool_choice.type", "forces"),
    (claude(tools=[tool()], tool_choice={"type": "any"}, model="claude-opus-5-5"), "tool", "tool_choice.type", "any"),
    (claude(output_config={"effort": "xhigh"}, model="claude-opus-4-6"), "setting", "output_config.effort", "xhigh"),
    (claude(tools=[tool(name="a b")]), "name", "tools[0].name", "a b"),
    (claude(tools=[tool(EITHER)]), "schema", "tools[0].input_schema.anyOf", "top level"),
    (claude(tools=[tool(closed(**{"a[b]": STRING}))]), "schema", "tools[0].input_schema.properties.a[b]", "a[b]"),
    (claude(output_config=output(RECURSIVE)), "schema", "output_config.format.schema", "Circular"),
    (claude(output_config=output(NULLABLE)), "schema", "output_config.format.schema", "17"),
    (claude(output_config=output(OPTIONAL)), "schema", "output_config.format.schema", "25"),
    (claude(user([image(HEIC, "image/heic")])), "media", "messages[0].content[0].source.media_type", "image/heic"),
    (claude(user([image(png(), "image/jpeg")])), "media", "messages[0].content[0].source", "got image/png"),
    (claude(user([image(b"<html>" * 9)])), "media", "messages[0].content[0].source", "no known type"),
    (claude(user([image(png(9000))])), "media", "messages[0].content[0].source", "9000"),
    (claude(user([image(JPEG, "image/jpeg")])), "media", "messages[0].content[0].source", "9000"),
    (claude(user([image(WEBP, "image/webp")])), "media", "messages[0].content[0].source", "9000"),
    (claude(user([image(png(padding=4 * 2**20))])), "media", "messages[0].content[0].source", "5 MB"),
    (claude(user([text(**MARK)] * 5)), "cache", "messages[0].content[4].cache_control", "Found 5"),
    (claude(tools=[tool(), tool(name="b", defer_loading=True, **MARK)]), "cache", "tools[1].cache_control", "'b'"),
    (claude(system=[text(**MARK)], cache_control={"ttl": "1h"}), "cache", "cache_control.ttl", "must not come after"),
    (chat(temperature=3), "setting", "temperature", "got 3"),
    (chat(top_k=3), "shape", "top_k", "Unknown parameter"),
    (chat(max_tokens=40_000), "setting", "max_tokens", "32768"),
    (chat(reasoning_effort="low"), "setting", "reasoning_effort", "Unsupported parameter"),
    (chat(max_tokens=9, model="o3"), "setting", "max_tokens", "max_completion_tokens"),
    (chat(temperature=0, model="gpt-5-mini-2025-08-07"), "setting", "temperature", "does not support 0"),
    (chat(tools=[function()], model="gpt-5.6-sol"), "tool", "reasoning_effort", "/v1/responses"),
    (chat(tool_choice="auto"), "tool", "tool_choice", "only allowed"),
    (chat(*exchange("openai-chat", "c" * 41)), "id", "messages[1].tool_calls[0].id", "length 41"),
    (
        chat(tools=[function(closed(a={"type": "array"}))]),
        "schema",
        "tools[0].function.parameters.properties.a",
        "items",
    ),
    (chat(tools=[function(EITHER)]), "schema", "tools[0].function.parameters.anyOf", "top level"),
    (
        chat(tools=[function(closed(a=STRING) | {"required": []}, strict=True)]),
        *("schema", "tools[0].function.parameters.properties.a", "Missing 'a'"),
    ),
    (chat(response_format={"type": "json_object"}), "setting", "response_format.type", "the word 'json'"),
    (chat(user([image_url(HEIC)])), "media", "messages[0].content[0].image_url.url", "image/heic"),
    (chat(user([{"type": "input_audio"}])), "media", "messages[0].content[0].type", "input_audio"),
    (chat(response_format=JSON_SCHEMA, vendor="deepseek", model="m"), "setting", "response_format.type", "unavailable"),
    (chat(tool_choice="required", vendor="deepseek", model="deepseek-v4-pro"), "tool", "tool_choice", "Thinking mode"),
    (
        chat(*exchange("openai-chat"), vendor="moonshot", model="kimi-k3"),
        *("thinking", "messages[1].reasoning_content", "missing"),
    ),
    (chat(temperature=0, vendor="moonshot", model="kimi-k3"), "setting", "temperature", "only 1"),
    (
        chat(*exchange("openai-chat", "call_1"), vendor="mistral", model="m"),
        "id",
        "messages[1].tool_calls[0].id",
        "call_1",
    ),
    (
        chat(*exchange("openai-chat"), user(), vendor="mistral", model="m"),
        "role",
        "messages[3].role",
        "after role 'tool'",
    ),
    (
        chat(user([image_url(png())]), vendor="mistral", model="codestral"),
        "media",
        "messages[0].content[0].type",
        "Image",
    ),
    (
        chat(reasoning_effort="none", vendor="groq", model="openai/gpt-oss-20b"),
        "setting",
        "reasoning_effort",
        "got none",
    ),
    (chat(stop=["."], vendor="xai", model="grok-4"), "setting", "stop", "grok-4"),
    (chat(user(), user(), vendor="llama.cpp", model="gemma-3-27b"), "role", "messages[1].role", "must alternate"),
    (responses(reasoning={"effort": "none"}), "setting", "reasoning.effort", "'minimal', 'low', 'medium', and 'high'"),
    (responses(temperature=0, reasoning={"effort": "low"}, model="gpt-5.4"), "setting", "temperature", "Unsupported"),
    (responses(max_output_tokens=15), "setting", "max_output_tokens", ">= 16"),
    (responses(user(), REASONING, user()), "thinking", "input[1].id", "rs_1"),
    (responses(user(), REASONING, assistant()), "thinking", "input[1].id", "following item"),
    (responses(user(), REASONING, assistant(), store=False), "id", "input[1].id", "not persisted"),
    (responses(user(), {"type": "compaction", "created_by": "x"}), "shape", "input[1].created_by", "Unknown parameter"),
    (responses(user(), assistant(id="fc_1")), "id", "input[1].id", "begins with 'msg'"),
    (responses(user([text()])), "shape", "input[0].content[0].type", "input_text"),
    (gemini(said("assistant", {"text": "Hi"})), "role", "contents[0].role", "assistant"),
    (gemini(said("user")), "empty", "contents[0].parts", "must not be empty"),
    (gemini(*exchange("gemini"), model="gemini-3-flash"), "thinking", "contents[1].parts[0]", "thought_signature"),
    (gemini(tools=declared(name="1st")), "name", "tools[0].functionDeclarations[0].name", "1st"),
    (
        gemini(tools=declared(closed())),
        *("schema", "tools[0].functionDeclarations[0].parameters.additionalProperties", "Unknown name"),
    ),
    (
        gemini(tools=[{"googleSearch": {}}], toolConfig={"functionCallingConfig": {"mode": "AUTO"}}),
        *("tool", "toolConfig.functionCallingConfig", "without function_declarations"),
    ),
    (
        gemini(generation_config={"thinking_config": {"thinking_budget": 256}}, model="models/gemini-2.5-flash-lite"),
        *("thinking", "generation_config.thinking_config.thinking_budget", "512"),
    ),
    (
        gemini(generationConfig=thinking(thinkingLevel="low"), model="gemini-3.1-flash-image"),
        *("thinking", "generationConfig.thinkingConfig.thinkingLevel", "LOW"),
    ),
    (converse(*exchange("converse")), "tool", "toolConfig", "must be defined"),
    (converse(user([{"text": " "}])), "empty", "messages[0].content[0].text", "blank"),
    (converse(user([{"text": "Hi"}, DOCUMENT])), "name", "messages[0].content[1].document.name", "a.pdf"),
    (converse(user([{"image": {"format": "png"}}]), model=NOVA), "media", "messages[0].content[0].image", "image"),
    (converse(inferenceConfig={"temperature": 0, "topP": 0.5}), "setting", "inferenceConfig.topP", "cannot both"),
    (converse(system=[{"cachePoint": {"type": "default"}}] * 5), "cache", "system[4].cachePoint", "Found 5"),
]


@pytest.mark.parametrize(("sent", "kind", "path", "words"), REFUSED, ids=[f"{row[0][0]}-{row[3]}" for row in REFUSED])
def test_a_fault_is_one_finding_that_says_where_and_what(sent, kind, path, words):
    (finding,) = findings_of(sent)
    assert (finding.kind, finding.path) == (kind, path)
    assert words in finding.text


ACCEPTED = {
    "a later Claude": claude(temperature=0, thinking={"type": "new"}, max_tokens=10**6, model="claude-opus-9"),
    "a later GPT": responses(temperature=0, reasoning={"effort": "none"}, model="gpt-9"),
    "a later Gemini": gemini(*exchange("gemini"), generationConfig=thinking(thinkingLevel="max"), model="gemini-9"),
    "a new field and block": claude(user([{"type": "hologram"}]), mood="calm"),
    "an unknown vendor": chat(*exchange("openai-chat")[:2], top_k=3, temperature=5, vendor="acme"),
    "an open model behind OpenAI's dialect": chat(top_k=3, model="Qwen/Qwen3-8B"),
    "results in a message of their own": claude(*exchange("anthropic"), user()),
    "a paused turn": claude(user(), assistant([SEARCH]), model="claude-opus-4-6"),
    "a blank between citations": claude(user(), assistant([text(), text(" "), text()]), user()),
    "a property named as a keyword": claude(output_config=output(closed(minimum=STRING, cache_control=STRING))),
    "a stand-in for an image": claude(user([image(b"png")])),
    "a forced call beside adaptive thinking": claude(
        thinking={"type": "adaptive"}, tools=[tool()], tool_choice={"type": "any"}, model="claude-opus-4-6"
    ),
    "a wrong label at OpenAI": chat(user([image_url(png(), "image/jpeg")])),
    "sampling while reasoning is off": responses(temperature=0, model="gpt-5.4"),
    "a call that the API holds": responses(exchange("openai-responses")[2], previous_response_id="resp_1"),
    "an unsigned call in an earlier turn": gemini(
        *exchange("gemini"), said("model", {"text": "Ok"}), said("user", {"text": "Hi"}), model="gemini-3-flash"
    ),
    "calls on a local Gemma": chat(*exchange("openai-chat"), assistant(), user(), vendor="vllm", model="gemma-3"),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_what_is_accepted_or_unknown_gives_no_finding(name):
    assert findings_of(ACCEPTED[name]) == []


def test_a_beta_field_needs_its_flag_only_where_the_headers_are_known():
    binding = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    dialect, body, _ = claude(thinking=binding, model="claude-sonnet-5-6")
    assert check_request(dialect, body) == []
    assert check_request(dialect, body, headers={"Anthropic-Beta": "thinking-binding-controls-2026-08-01"}) == []
    assert [finding.path for finding in check_request(dialect, body, headers={})] == ["thinking.block_binding"]


def test_an_unknown_dialect_is_an_error_that_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"converse.*not 'codex-cli'"):
        check_request("codex-cli", {})


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


ODD = [None, True, -1, 10**5000, float("nan"), "", "\ud800", "data:,", [], [None], [[]], [{}], {}, {"type": []}]
SAMPLES = [*(with_tools(each, exchange(each)) for each in DIALECTS), *(row[0] for row in REFUSED if row[3] != "5 MB")]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, len(SAMPLES) - 1), st.randoms(use_true_random=False))
def test_no_value_in_any_place_raises_or_is_changed(index, random):
    dialect, body, options = copy.deepcopy(SAMPLES[index])
    holder, key = random.choice(list(places(body)))
    for odd in ODD:
        holder[key] = odd
        before = copy.deepcopy(body)
        assert all(finding.text for finding in check_request(dialect, body, **options))
        assert body == before


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_body_that_is_no_request_is_a_finding(dialect):
    for body in ODD:
        assert check_request(dialect, body)


def test_a_very_deep_schema_is_read_to_the_bottom():
    schema = {"type": "array"}
    for _ in range(3000):
        schema = {"type": "object", "properties": {"a": schema}}
    (finding,) = findings_of(chat(tools=[function(schema)]))
    assert finding.path.count(".properties.a") == 3000
    assert len(findings_of(claude(tools=[tool(schema, strict=True)]))) == 100
