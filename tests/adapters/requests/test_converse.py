"""Converse requests, each held to the referee and to botocore's own model of the service."""

import base64
import json

import pytest
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator
from hypothesis import given, settings
from hypothesis import strategies as st

import turnwire as tw
from tests.adapters.requests.histories import WEATHER, assistant, call, reasoning, result, text, tool, user
from turnwire.adapters.building.request import Request
from turnwire.testing import check_request

CLAUDE, BUDGETED, NOVA = "us.anthropic.claude-sonnet-4-6", "anthropic.claude-haiku-4-5-v1:0", "amazon.nova-2-lite-v1:0"
LLAMA, PALMYRA, QWEN = "us.meta.llama4-scout-17b-instruct-v1:0", "us.writer.palmyra-x5-v1:0", "qwen.qwen3-vl-235b-a22b"
MODELS = [
    *(CLAUDE, BUDGETED, NOVA, LLAMA, PALMYRA, QWEN, "global.anthropic.claude-opus-5-5", "us.amazon.nova-micro-v1:0"),
    *("openai.gpt-oss-120b-1:0", "us.openai.gpt-5.6-sol", "us.xai.grok-4.6", "zai.glm-4.7", "moonshotai.kimi-k2.5"),
    *("us.mistral.pixtral-large-2502-v1:0", "google.gemma-3-27b-it", "deepseek.v3.2", "acme.unheard-of-v1:0"),
]
PNG = tw.image(b"\x89PNG\r\n\x1a\n" + bytes(24))
PDF = tw.file(b"%PDF-1.7", name="Q3  report.final.pdf")
SHEET = tw.file(b"cells", media_type="application/vnd.ms-excel", name="a.xls")
POINT = {"cachePoint": {"type": "default"}}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ROUND = [user(), assistant("Looking.", call("a")), tool(result("a"))]

_SERVICE = ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2"))


def build(model, history=None, **settings):
    provider = tw.provider(f"bedrock:{model}", base_url="http://here", api_key="k")
    body = json.loads(json.dumps(provider.body(Request(history=history or [user()], **settings))))
    assert check_request("converse", body, model=model) == []
    errors = ParamValidator().validate({"modelId": model, **body}, _SERVICE.operation_model("Converse").input_shape)
    assert not errors.has_errors(), errors.generate_report()
    return body


def own(*parts, model=CLAUDE):
    return assistant(*parts, dialect="converse", issuer="here", model=model)


def kinds(body):
    return [
        (message["role"], *(kind for block in message["content"] for kind in block)) for message in body["messages"]
    ]


def test_a_round_of_calls_and_the_settings():
    history = [user(), assistant(call("a"), "So.", call("b")), tool(result("a", ""), result("b", "No.", is_error=True))]
    settings = {"system": "Be brief.", "max_tokens": 9, "temperature": 0, "top_p": 0.5, "top_k": 3, "stop": "."}
    uses = [{"toolUse": {"toolUseId": id, "name": "weather", "input": {"city": "Oslo"}}} for id in "ab"]
    results = [
        {"toolResult": {"toolUseId": "a", "content": [{"text": "(no output)"}]}},
        {"toolResult": {"toolUseId": "b", "content": [{"text": "No."}], "status": "error"}},
    ]
    spec = {"name": "weather", "description": "Today's weather.", "inputSchema": {"json": WEATHER.parameters}}
    assert build(NOVA, history, tools=[WEATHER], extra_body={"requestMetadata": {"a": "b"}}, **settings) == {
        "system": [{"text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"text": "Hi"}]},
            {"role": "assistant", "content": [{"text": "So."}, *uses]},
            {"role": "user", "content": results},
        ],
        "inferenceConfig": {"maxTokens": 9, "temperature": 0, "topP": 0.5, "stopSequences": ["."]},
        "toolConfig": {"tools": [{"toolSpec": spec}]},
        "additionalModelRequestFields": {"inferenceConfig": {"topK": 3}},
        "requestMetadata": {"a": "b"},
    }


@pytest.mark.parametrize(
    ("choice", "sent"), [("auto", None), ("required", {"any": {}}), ("weather", {"tool": {"name": "weather"}})]
)
def test_a_choice_of_tool(choice, sent):
    assert build(CLAUDE, tools=[WEATHER], tool_choice=choice)["toolConfig"].get("toolChoice") == sent


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"tool_choice": "none"}, {"type": "none"}),
        ({"tool_choice": "required", "parallel_tool_calls": False}, {"type": "any", "disable_parallel_tool_use": True}),
    ],
)
def test_claude_is_told_in_its_own_words_what_converse_cannot_say(settings, sent):
    body = build(CLAUDE, ROUND, tools=[WEATHER], **settings)
    assert (list(body["toolConfig"]), body["additionalModelRequestFields"]) == (["tools"], {"tool_choice": sent})


@pytest.mark.parametrize("settings", [{}, {"tools": [WEATHER], "tool_choice": "none"}])
def test_without_tools_the_earlier_calls_become_text(settings):
    body = build(NOVA, ROUND, **settings)
    assert "toolConfig" not in body
    assert [block["text"] for message in body["messages"][1:] for block in message["content"]] == [
        "Looking.",
        '[Call a to weather: {"city":"Oslo"}]',
        "[Result of call a: Rain]",
    ]


@pytest.mark.parametrize(
    ("model", "asked", "fields"),
    [
        (BUDGETED, "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (
            CLAUDE,
            "low",
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "low"}},
        ),
        (NOVA, "high", {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "high"}}),
        (NOVA, "none", None),
        ("openai.gpt-oss-120b-1:0", "medium", {"reasoning_effort": "medium"}),
        ("us.openai.gpt-5.6-sol", "low", {"reasoning": {"effort": "low"}}),
        ("qwen.qwen3-32b-v1:0", "high", {"reasoning_config": "high"}),
        (LLAMA, "high", None),
        ("acme.unheard-of-v1:0", {"ponder": 3}, {"ponder": 3}),
    ],
)
def test_each_family_spells_reasoning_in_its_own_way(model, asked, fields):
    assert build(model, reasoning=asked).get("additionalModelRequestFields") == fields


def test_signed_reasoning_goes_back_only_to_its_maker():
    thoughts = reasoning("Hm.", signature="s"), reasoning("", redactedContent="cg=="), reasoning("Unsigned.")
    history = [user(), own(*thoughts, "Yes."), user()]
    assert build(BUDGETED, history)["messages"][1]["content"] == [
        {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "s"}}},
        {"reasoningContent": {"redactedContent": "cg=="}},
        {"text": "Yes."},
    ]
    assert build(NOVA, history)["messages"][1]["content"] == [{"text": "Yes."}]


def test_a_turn_that_began_without_thinking_gets_no_budget():
    thought = [user(), own(reasoning("Hm.", signature="s"), call("a")), tool(result("a"))]
    assert "thinking" in build(BUDGETED, thought, tools=[WEATHER], reasoning="low")["additionalModelRequestFields"]
    assert "additionalModelRequestFields" not in build(BUDGETED, ROUND, tools=[WEATHER], reasoning="low")


def test_a_server_tool_goes_back_beside_its_result_to_its_maker_alone():
    native = {"toolUseId": "a", "type": "code_result", "status": "success", "content": [{"json": {"out": 1}}]}
    history = [user(), own(call("a", executor="provider"), result("a", native=native), "One.", model=NOVA), user()]
    body = build(NOVA, history, native_tools=[{"systemTool": {"name": "nova_code_interpreter"}}])
    use, answer, _ = body["messages"][1]["content"]
    assert (use["toolUse"]["type"], answer) == ("server_tool_use", {"toolResult": native})
    assert kinds(build(CLAUDE, history, tools=[WEATHER]))[1] == ("assistant", "text")


def test_documents_get_legal_names_of_their_own_and_some_text():
    body = build(CLAUDE, [user(PDF, PDF, tw.file(b"%PDF-1.7"), " ")])
    assert kinds(body) == [("user", "text", "document", "document", "document")]
    names = [block["document"]["name"] for block in body["messages"][0]["content"][1:]]
    assert names == ["Q3 report final pdf", "Q3 report final pdf (2)", "Document"]


def test_a_text_file_is_text_and_an_object_in_s3_is_named():
    parts = tw.file(b"1,2", media_type="text/csv", name="a.csv"), tw.file(file_id="s3://bucket/a.mp4")
    assert build(NOVA, [user(*parts)])["messages"][0]["content"] == [
        {"text": "a.csv:\n1,2"},
        {"video": {"format": "mp4", "source": {"s3Location": {"uri": "s3://bucket/a.mp4"}}}},
    ]


@pytest.mark.parametrize("part", [tw.image("https://example.com/a.png"), tw.file(b"x", media_type="application/rtf")])
def test_a_new_part_that_converse_cannot_carry_is_refused(part):
    with pytest.raises(tw.ProviderError, match=r"cannot fetch|but not application/rtf"):
        build(CLAUDE, [user("Look.", part)])


@pytest.mark.parametrize(
    ("model", "is_error", "inside", "after"),
    [
        (CLAUDE, False, ["text", "image", "document"], [("user", "toolResult")]),
        (
            CLAUDE,
            True,
            ["text"],
            [("user", "toolResult"), ("assistant", "text"), ("user", "text", "image", "document")],
        ),
        (NOVA, False, ["text", "image"], [("user", "toolResult", "text", "document")]),
    ],
)
def test_a_results_media_go_where_the_model_takes_them(model, is_error, inside, after):
    history = [*ROUND[:2], tool(result("a", parts=[PNG, PDF], is_error=is_error))]
    body = build(model, history, tools=[WEATHER])
    assert [kind for block in body["messages"][2]["content"][0]["toolResult"]["content"] for kind in block] == inside
    assert kinds(body)[2:] == after


def test_calls_and_results_stand_alone_for_the_models_that_demand_it():
    history = [*ROUND[:2], tool(result("a", "No.", is_error=True)), user()]
    body = build(PALMYRA, history, tools=[WEATHER])
    assert kinds(body)[1:] == [
        ("assistant", "toolUse"),
        ("user", "toolResult"),
        ("assistant", "text"),
        ("user", "text"),
    ]
    assert body["messages"][2]["content"][0]["toolResult"] == {"toolUseId": "a", "content": [{"text": "Error: No."}]}


def test_cache_points_follow_the_fixed_prefix_and_the_last_two_prompts():
    body = build(CLAUDE, ROUND, tools=[WEATHER], cache="1h")
    ends = [body["toolConfig"]["tools"][-1], *(body["messages"][at]["content"][-1] for at in (0, 2))]
    assert ends == [{"cachePoint": {"type": "default", "ttl": "1h"}}] * 3


def test_a_cache_point_goes_only_where_the_model_takes_one():
    body = build(NOVA, ROUND, tools=[WEATHER], system="Be brief.", cache="1h")
    assert (body["system"][-1], len(body["toolConfig"]["tools"])) == (POINT, 1)
    assert kinds(body)[::2] == [("user", "text", "cachePoint"), ("user", "toolResult")]
    assert kinds(build(CLAUDE, [user("Sum it.", SHEET)], cache=True)) == [("user", "text", "cachePoint", "document")]
    assert "cache" not in json.dumps(build(LLAMA, [user(text("Long.", cache=True))], cache=True))


def test_a_mark_on_a_part_becomes_a_cache_point():
    content = build(CLAUDE, [user(text("Long.", cache=True), "Well?")])["messages"][0]["content"]
    assert content == [{"text": "Long."}, POINT, {"text": "Well?"}]


def test_an_output_schema_is_enforced_or_else_asked_for_in_words():
    definition = build(CLAUDE, output_schema=CITY)["outputConfig"]["textFormat"]["structure"]["jsonSchema"]
    assert json.loads(definition["schema"]) == CITY | {"additionalProperties": False}
    worded = build(NOVA, output_schema=CITY)
    assert "outputConfig" not in worded
    assert '"city"' in worded["system"][0]["text"]


_TEXTS = st.sampled_from(["Hi", " ", "", "So. "]).map(text) | st.just(text("Long.", cache="1h"))
_HEIC = {"type": "image", "media_type": "image/heic", "data": base64.b64encode(b"\0\0\0\x18ftypheic" * 3).decode()}
_MEDIA = st.sampled_from([PNG, PDF, SHEET, _HEIC, tw.image("https://example.com/a.png")])
_IDS = st.sampled_from(["a", "b", "functions.weather:0", "x|" * 50, None])
_SAID = _TEXTS | _IDS.map(call) | st.sampled_from([reasoning("Hm.", signature="s"), call("c", status="cut")])
_RESULTS = st.builds(result, _IDS, st.sampled_from(["Rain", ""]), is_error=st.booleans(), parts=st.lists(_MEDIA))
_MESSAGES = st.one_of(
    st.lists(_TEXTS | _MEDIA, min_size=1).map(lambda parts: user(*parts)),
    st.builds(lambda write, parts: write(*parts), st.sampled_from([own, assistant]), st.lists(_SAID)),
    st.lists(_RESULTS, min_size=1).map(lambda results: tool(*results)),
    st.just({"role": "system", "content": "Be kind."}),
)
_SETTINGS = {
    "tools": st.just([WEATHER]),
    "tool_choice": st.sampled_from(["auto", "none"]),
    "reasoning": st.sampled_from(["none", "low", "max", 5000]),
    "cache": st.sampled_from([True, "1h"]),
    "max_tokens": st.sampled_from([100, 10**6]),
    "temperature": st.sampled_from([0, 1.5]),
    "top_k": st.just(5),
    "output_schema": st.just(CITY),
    "parallel_tool_calls": st.just(False),
}


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.sampled_from(MODELS), st.lists(_MESSAGES, max_size=8), st.fixed_dictionaries({}, optional=_SETTINGS))
def test_any_history_goes_to_any_model_with_roles_that_alternate(model, history, settings):
    roles = [message["role"] for message in build(model, [*history, user()], **settings)["messages"]]
    assert roles == ["user", *["assistant", "user"] * (len(roles) // 2)]
