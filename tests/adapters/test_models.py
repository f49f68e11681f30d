"""The tables of what each model takes: how names are read, what a new version inherits, and the facts that matter."""

from dataclasses import fields, replace
from typing import Any

import pytest

from turnwire.adapters.models import hosts
from turnwire.adapters.models.catalog import FAMILIES, info_for
from turnwire.adapters.models.info import ModelInfo
from turnwire.adapters.models.rules import EFFORTS
from turnwire.adapters.models.vendors import VENDORS

CHAT, RESPONSES = "openai-chat", "openai-responses"


def facts(model: str, dialect: str | None = CHAT) -> ModelInfo:
    return replace(info_for(model, None, dialect), model="")


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("claude-opus-4-20250514", "claude-opus-4-0"),
        ("claude-3-5-haiku-latest", "claude-3-5-haiku"),
        ("anthropic/claude-sonnet-4.6", "claude-sonnet-4-6"),
        ("claude-sonnet-4@20250514", "claude-sonnet-4-0"),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5"),
        ("arn:aws:bedrock:us-east-1:123:inference-profile/global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
        ("gpt-5-2025-08-07", "gpt-5"),
        ("gpt-35-turbo", "gpt-3.5-turbo"),
        ("ft:gpt-4.1:audio-search-inc::abc", "gpt-4.1"),
        ("openai/o4-mini", "o4-mini"),
        ("openai.gpt-oss-120b-1:0", "gpt-oss:120b"),
        ("models/gemini-2.5-pro-preview-05-06", "gemini-2.5-pro"),
        ("gemma3:27b", "gemma-3-27b-it"),
        ("/models/Qwen3-1.7B-Q4_K_M.gguf", "Qwen/Qwen3-4B"),
        ("Qwen3.5-27B-Claude-4.6-Opus-Distilled", "qwen3.5"),
        ("accounts/fireworks/models/glm-5p3", "glm-5.3"),
        ("Meta-Llama-3-8B-Instruct", "llama3"),
    ],
)
def test_every_form_of_a_name_finds_the_same_facts(name: str, plain: str) -> None:
    assert facts(name) == facts(plain) != facts("m")


@pytest.mark.parametrize(
    ("new", "known", "dialect"),
    [
        ("gpt-7", "gpt-6.3-astra", RESPONSES),
        ("gpt-6.10", "gpt-6.3-astra", RESPONSES),
        ("o5", "o4-mini", CHAT),
        ("claude-opus-6", "claude-opus-5-6", "anthropic"),
        ("claude-saga-10", "claude-opus-5-6", "anthropic"),
        ("gemini-4.5-flash", "gemini-4-carbon", "gemini"),
        ("tunedModels/mine", "gemini-4-carbon", "gemini"),
        ("deepseek-v5", "deepseek-v4.1-flash", CHAT),
        ("kimi-k4", "kimi-k3", CHAT),
        ("grok-5", "grok-4.7", CHAT),
    ],
)
def test_a_new_version_inherits_from_the_newest(new: str, known: str, dialect: str) -> None:
    assert facts(new, dialect) == facts(known, dialect)


@pytest.mark.parametrize("name", ["", "m", "prod-eu", "gpt-j-6b", "olmo-3", "supernova-2", "audio-pro-search"])
def test_a_name_that_tells_nothing_gets_only_its_vendors_defaults(name: str) -> None:
    assert info_for(name, None, None) == ModelInfo(model=name)
    assert info_for(name, "groq", CHAT) == replace(info_for("m", "groq", CHAT), model=name)


@pytest.mark.parametrize(
    ("model", "vendor", "dialect", "expected"),
    [
        ("m", None, "anthropic", {"cache_marks": True, "cache_lifetimes": ("5m", "1h"), "only_budgets": True}),
        ("claude-3-haiku", "anthropic", "anthropic", {"efforts": (), "default_output": 4096, "output": "words"}),
        ("claude-opus-4-1", "anthropic", "anthropic", {"only_budgets": True, "max_whole_output": 8192}),
        ("claude-opus-4-6", "anthropic", "anthropic", {"efforts": ("none", "low", "medium", "high", "max")}),
        ("claude-sonnet-5", "anthropic", "anthropic", {"system": None, "forced_call": "always", "budgets": None}),
        ("claude-sonnet-5-5", "anthropic", "anthropic", {"reasoning_off": "between_tools", "forced_call": "never"}),
        ("claude-opus-5-6", "bedrock", "converse", {"binds_reasoning": True, "schema_limits": (24, 16), "urls": ()}),
        ("gpt-4.1", "openai", RESPONSES, {"efforts": (), "refuses_when_reasoning": ()}),
        ("gpt-5", None, CHAT, {"limit_field": "max_completion_tokens", "reasons_unasked": True}),
        ("gpt-5.4", "openai", RESPONSES, {"reasons_unasked": False, "tools": "always"}),
        ("gpt-5.6-sol", "openai", CHAT, {"tools": "without_reasoning", "cache_lifetimes": ("30m",)}),
        ("gpt-6.2-sol", "openai", RESPONSES, {"caches_instructions": False, "efforts": EFFORTS[2:]}),
        ("gemini-2.5-flash-lite", "google", "gemini", {"budgets": (512, 24_576), "output_with_tools": False}),
        ("gemini-3.1-flash-image", "google", "gemini", {"efforts": ("minimal", "high"), "signs_calls": True}),
        ("gemini-4-argon", "vertex", "gemini", {"budgets": None}),
        ("gemma-3-27b", "llama.cpp", CHAT, {"alternates": True, "window": None}),
        ("deepseek-v4-pro", "deepseek", CHAT, {"media": (), "forced_call": "without_reasoning", "output": "json"}),
        ("mistral-small-latest", "mistral", CHAT, {"efforts": ("none", "high"), "system": "first"}),
        ("codestral-latest", "mistral", CHAT, {"efforts": (), "media": ()}),
        ("moonshotai/Kimi-K3", "together", CHAT, {"refuses": ()}),
        ("grok-4.20-reasoning", "xai", CHAT, {"efforts": ()}),
        ("us.amazon.nova-micro-v1:0", "bedrock", "converse", {"media": (), "cache_marks": True}),
        ("openai/gpt-5.6-sol", "openrouter", CHAT, {"efforts": None, "refuses": (), "tools": "always"}),
        ("openai/gpt-5", "openrouter", CHAT, {"efforts": EFFORTS[1:], "limit_field": "max_tokens"}),
        ("deepseek/deepseek-v3.2", "openrouter", CHAT, {"media": ("application/pdf",), "cache_marks": True}),
    ],
)
def test_facts_follow_the_model_its_vendor_and_its_wire(
    model: str, vendor: str | None, dialect: str, expected: dict[str, Any]
) -> None:
    info = info_for(model, vendor, dialect)
    assert {name: getattr(info, name) for name in expected} == expected


def test_a_models_refusals_add_to_its_vendors() -> None:
    assert info_for("gpt-5", "openai", CHAT).refuses == ("top_k", "stop")


def test_no_rule_has_a_misspelt_word() -> None:
    for rule in (*hosts.DEFAULTS, *hosts.OVERRIDES, *(rule for family in FAMILIES for rule in family.rules)):
        assert rule.facts.keys() <= {field.name for field in fields(ModelInfo)}
        assert set(rule.vendors) <= {*VENDORS, "anthropic", "google", "vertex", "bedrock", "unknown"}
        assert set(rule.dialects) <= {"anthropic", CHAT, RESPONSES, "gemini", "converse"}
        efforts = rule.facts.get("efforts") or ()
        assert efforts == tuple(effort for effort in EFFORTS if effort in efforts)
