"""Random conversations and settings, sent to every family of model and every vendor, and judged by the referee."""

import base64
import json
import os
import random
import struct

import pytest

import turnwire as tw
from turnwire.adapters.building.request import Request, ToolSpec, body_for
from turnwire.testing import Call, Reasoning, Reply, check_request

ROUNDS = int(os.environ.get("TURNWIRE_REQUEST_ROUNDS", 6))
OPENAI = """
        gpt-3.5-turbo gpt-4o gpt-4.1-mini o1 o3-mini o4-mini gpt-5 gpt-5-pro gpt-5.1 gpt-5.2-codex gpt-5.4-mini
        gpt-5.5 gpt-5.6-sol gpt-6.2-sol gpt-9"""
MODELS = {
    "anthropic": """
        claude-3-haiku-20240307 claude-3-7-sonnet-latest claude-opus-4-1 claude-haiku-4-5 claude-sonnet-4-6
        claude-opus-4-8 claude-sonnet-5 claude-sonnet-5-5 claude-haiku-5-5 claude-sonnet-5-6 claude-fable-5-2
        claude-opus-9 glm-5""",
    "openai": OPENAI,
    "openai-chat": OPENAI,
    "gemini": """gemini-2.0-flash gemini-2.5-pro gemini-2.5-flash gemini-2.5-flash-lite gemini-3-pro-preview
        gemini-3.1-flash-image gemini-3.8-flash gemini-flash-latest gemma-3-27b-it gemma-4-31b-it""",
    "vertex": "gemini-2.5-pro gemini-3.8-flash",
    "bedrock": """
        us.anthropic.claude-haiku-4-5-20251001-v1:0 us.anthropic.claude-sonnet-4-6
        global.anthropic.claude-sonnet-5-6 us.amazon.nova-pro-v1:0 us.amazon.nova-2-lite-v1:0
        us.meta.llama3-3-70b-instruct-v1:0 openai.gpt-oss-120b-1:0 mistral.mistral-large-2407-v1:0""",
    "cerebras": "gpt-oss-120b qwen-3-32b",
    "deepseek": "deepseek-chat deepseek-v4-flash deepseek-v4-pro",
    "fireworks": "accounts/fireworks/models/kimi-k2p5",
    "groq": "openai/gpt-oss-120b llama-3.3-70b-versatile qwen/qwen3-32b groq/compound",
    "llama.cpp": "gemma-3-27b Mistral-7B-Instruct-v0.3 Qwen3-1.7B-Q4_K_M",
    "mistral": "codestral-latest mistral-medium-latest magistral-medium-latest ministral-3b-latest",
    "moonshot": "kimi-k2.5 kimi-k3",
    "ollama": "gemma3:27b llama3.2",
    "openrouter": "anthropic/claude-sonnet-4.6 openai/gpt-5.6-sol google/gemini-3-pro-preview deepseek/deepseek-v4-pro",
    "together": "meta-llama/Llama-3.3-70B-Instruct-Turbo",
    "vllm": "google/gemma-2-9b-it Qwen/Qwen3-4B",
    "xai": "grok-3-mini grok-4 grok-4.3",
}
SPECS = [f"{prefix}:{model}" for prefix, models in MODELS.items() for model in models.split()]
CLOUDS = {"bedrock": {"region": "us-east-1"}}
DIALECTS = ["anthropic", "openai-chat", "openai-responses", "gemini", "converse", "claude-cli"]

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 2, 2)
MEDIA = [
    tw.image(PNG),
    tw.image(PNG, media_type="image/jpeg"),
    tw.image(b"\xff\xd8\xff\xe0\0\x10JFIF", media_type="image/jpg"),
    tw.image(b"\0\0\0\x18ftypheic\xff", media_type="image/png"),
    tw.image(b"<svg></svg>", media_type="image/svg+xml"),
    tw.image("https://example.com/a.png"),
    tw.image(file_id="file_011abc"),
    tw.file(b"%PDF-1.7", name="a b (1).v2.pdf"),
    tw.file(b"%PDF-1.7"),
    tw.file("https://example.com/a.pdf"),
    tw.file(file_id="file-abc"),
    tw.file(b"PK\3\4", media_type="application/zip"),
    tw.file(b"ID3\4", media_type="audio/mpeg"),
    tw.file(b"\0\0\0\x18ftypmp42", media_type="video/mp4"),
    tw.file(b'{"a": 1}', media_type="application/json", name="a.json"),
    tw.file("José".encode("cp1252"), media_type="text/csv"),
    {"type": "image", "media_type": "image/png", "data": "not base64!"},
]
LARGE = {"type": "image", "media_type": "image/png", "data": base64.b64encode(PNG + bytes(4 * 2**20)).decode()}
STRING = {"type": "string"}
NODE = {"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}}}
SCHEMAS = [
    {},
    {"type": "object", "properties": {"city": STRING}, "required": ["city"]},
    {
        "type": "object",
        "properties": {"id": STRING, "slug": STRING},
        "oneOf": [{"required": ["id"]}, {"required": ["slug"]}],
    },
    {"anyOf": [{"$ref": "#/$defs/Node"}, {"properties": {"a": STRING}}], "$defs": {"Node": NODE}},
    {"$ref": "#/$defs/Node", "$defs": {"Node": NODE}},
    {
        "type": "object",
        "properties": {"filter[id]": STRING, "$top": {"type": "integer", "minimum": 1}},
        "required": ["$top"],
    },
    {"type": "object", "properties": {"at": {"type": "array", "prefixItems": [STRING, {}]}, "any": {"type": "array"}}},
    {"type": ["object", "null"], "properties": {"old": {"type": "array", "items": [STRING], "required": True}}},
    {"type": "object", "properties": {f"f{n}": {"type": ["string", "null"]} for n in range(30)}},
    {"type": "object", "additionalProperties": {"type": "integer"}},
]
NAMES = ["weather", "files.read", "9 é", "x" * 140]
IDS = [None, "a", "a", "f.g:0", "x" * 90]
SETTINGS = {
    "system": ["Be brief.", " "],
    "max_tokens": [5, 1000, 3000, 50_000, 500_000],
    "temperature": [0, 0.7, 1.5],
    "reasoning": ["none", "minimal", "low", "medium", "high", "xhigh", "max", 0, 100, 5000, 200_000],
    "cache": [True, "5m", "1h", "24h"],
    "top_p": [0.5],
    "top_k": [40],
    "stop": ["END", ["a", "b"]],
    "seed": [1],
    "presence_penalty": [0.5],
    "frequency_penalty": [0.5],
    "parallel_tool_calls": [False, True],
    "output_schema": [*SCHEMAS[1:], {"type": "array", "items": STRING}],
}


def settings_of(rng):
    settings = {name: rng.choice(values) for name, values in SETTINGS.items() if rng.random() < 0.35}
    options = [{}, {}, {"strict": True}, {"cache_control": {"type": "ephemeral"}}]
    tools = [ToolSpec(name, "", rng.choice(SCHEMAS), rng.choice(options)) for name in NAMES if rng.random() < 0.4]
    choice = rng.choice([None, None, "auto", "none", "required", tools[0].name]) if tools else None
    return settings | {"tools": tools, "tool_choice": choice}


def marked(rng, part):
    return {**part, "cache": rng.choice([True, "1h"])} if rng.random() < 0.2 else part


def media_of(rng):
    return [LARGE if rng.random() < 0.01 else rng.choice(MEDIA) for _ in range(rng.choice([0, 0, 1, 2]))]


def reply_of(rng, model):
    """What some model wrote, which an abort may have cut at any frame."""
    dialect = rng.choice([*DIALECTS, *[model.wire.dialect] * 6])
    parts = [Reasoning("Hm.", signature="U0lHTkVE")] * (rng.random() < 0.6) + ["Well. "] * (rng.random() < 0.7)
    parts += [Call(rng.choice(NAMES[:2]), {"$top": 1}) for _ in range(rng.choice([0, 0, 1, 3]))]
    chunks = Reply(*parts).chunks(dialect)
    # What this provider wrote comes back to it. No model is asked to read a rival's reply as its own.
    is_own = dialect == model.wire.dialect and dialect != "openai-chat" and rng.random() < 0.8
    parser = tw.parser(dialect, prefix=f"{rng.random()}-", issuer=model.issuer if is_own else "elsewhere")
    body = b"".join(chunks[: rng.randrange(len(chunks))] if rng.random() < 0.3 else chunks)
    messages = json.loads(json.dumps(tw.fold(parser.feed(body) + parser.close())))
    for call in (call for message in messages for call in tw.calls_of(message) if not is_own):
        call["id"] = rng.choice(IDS)
    return messages


def histories(rng, model):
    """A conversation, at each point at which a request is made."""
    history = []
    for _ in range(rng.randint(1, 4)):
        if rng.random() < 0.15:
            history.append({"role": "system", "content": "It is late."})
        parts = [{"type": "text", "text": "Hello."}, *media_of(rng)]
        history.append({"role": "user", "content": [marked(rng, part) for part in parts]})
        yield list(history)
        for _ in range(rng.randint(0, 3)):
            history += (reply := reply_of(rng, model))
            calls = [call for message in reply[-1:] for call in tw.calls_of(message) if "status" not in call]
            if not calls or rng.random() < 0.2:
                break
            results = [
                {"type": "tool_result", "block": call["block"], "text": rng.choice(["Rain", "", " "])}
                | {"is_error": rng.random() < 0.2, "parts": media_of(rng)}
                for call in calls
            ]
            history.append({"role": "tool", "content": [marked(rng, result) for result in results]})
            yield list(history)


def unmarked(value):
    if isinstance(value, list):
        return [unmarked(each) for each in value if not (isinstance(each, dict) and "cachePoint" in each)]
    if isinstance(value, dict):
        return {k: unmarked(v) for k, v in value.items() if k not in ("cache_control", "prompt_cache_breakpoint")}
    return value


def prompt_of(body):
    """What a cache is keyed by, in order. Messages of one role run together, as the APIs read them."""
    body = unmarked(body)
    prompt = [[body.get(key) for key in ("tools", "system", "instructions", "systemInstruction")]]
    for message in body.get("messages") or body.get("input") or body["contents"]:
        content = message.get("parts") or message.get("content")
        rest = {key: value for key, value in message.items() if key not in ("parts", "content")}
        prompt += [(rest, part) for part in content] if isinstance(content, list) else [(rest, content)]
    return prompt


@pytest.mark.parametrize("spec", SPECS)
def test_no_request_is_refused_and_each_extends_the_one_before(spec):
    model = tw.provider(spec, api_key="dummy", **CLOUDS.get(spec.partition(":")[0], {}))
    sent = 0
    for seed in range(ROUNDS):
        rng = random.Random(f"{spec} {seed}")
        settings, before = settings_of(rng), []
        if model.info.tools == "never" or (model.info.tools != "always" and "none" not in model.info.efforts):
            settings |= {"tools": [], "tool_choice": None}
        for history in histories(rng, model):
            try:
                request = model._fitter.fit(Request(history=history, **settings)).request
            except ValueError:  # Only for what the user has just attached.
                newest = next(message for message in reversed(history) if message["role"] == "user")
                assert newest["content"][1:]
                continue
            body = body_for(model.wire, request, model.model, issuer=model.issuer)
            assert check_request(model.wire.dialect, body, model.vendor, model=model.model) == [], seed
            prompt = prompt_of(body)
            assert prompt[: len(before)] == before, seed
            before, sent = prompt, sent + 1
    assert sent
