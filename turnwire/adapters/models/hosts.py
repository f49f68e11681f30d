"""What a wire or a vendor does to the models that it serves. The evidence is its docs, or a quoted refusal."""

from fnmatch import fnmatchcase
from typing import Any

from turnwire.adapters.models.formats import CONVERSE_FORMATS
from turnwire.adapters.models.rules import DOCUMENTS, EFFORTS, IMAGES, MB, PDF, PENALTIES, Rule, span

_LOCAL = "ollama vllm llama.cpp"

DEFAULTS = (
    # Other makers' models behind Anthropic's wire follow its older rules, in which thinking has a budget.
    Rule(on="anthropic", efforts=EFFORTS, budgets=(1024, 126_000), only_budgets=True, forced_call="without_reasoning"),
    Rule(on="anthropic", refuses_when_reasoning=("temperature",), cache_marks=True, cache_lifetimes=("5m", "1h")),
    Rule(on="openai-chat", urls=("image/*",)),  # A `file` part holds only data.
    Rule(on="converse", refuses=("seed", *PENALTIES), max_image_bytes=5 * MB),
    Rule(at="openai groq cerebras mistral", refuses=("top_k",)),  # They refuse any field that they do not know.
    Rule(at="openai groq cerebras xai", limit_field="max_completion_tokens", max_stops=4),
    Rule(at="openai groq xai deepseek", max_temperature=2),
    Rule(at="openai", media=(*IMAGES, *DOCUMENTS, "audio/*")),
    Rule(at="google", refuses=PENALTIES),  # "Penalty is not enabled for this model", of every model.
    Rule(at="groq", media=IMAGES),  # "supported formats are jpeg, png, webp, gif"
    # They refuse `response_format` beside tools, or it keeps the model from calling them.
    Rule(at=f"groq cerebras mistral {_LOCAL}", output_with_tools=False),
    Rule(at="deepseek", max_stops=16, max_output=384_000, media=("image/*",)),
    Rule(at="deepseek moonshot", reasoning_field="thinking"),
    Rule(at="deepseek", effort_with_thinking=True, forced_call="without_reasoning"),
    Rule(at="deepseek", on="openai-chat", output="json"),  # "This response_format type is unavailable now".
    # "high" is the one effort above "none" that all of Mistral's reasoning models take.
    Rule(at="mistral", efforts=("none", "high"), max_temperature=1.5, system="first", alternates=True),
    Rule(at="mistral", media=("image/*", *DOCUMENTS), urls=None),  # "Audio input is not enabled for this model".
    Rule(at="mistral", top_p_when_greedy=False),  # "top_p must be 1 when using greedy sampling."
    Rule(at="moonshot", max_temperature=1, max_stops=5, forced_call="never", media=("image/*", "video/*"), urls=()),
    Rule(at="ollama", urls=()),
    Rule(at=_LOCAL, on="openai-chat", media=("image/*", "audio/*")),  # "unsupported content[].type"
    Rule(at="vllm", on="openai-chat", media=("image/*", "audio/*", "video/*")),
)
"""Applied before a family's rules."""

_CONVERSE = (
    # It turns a document into text for most models, but only Nova takes video.
    Rule("claude|pixtral|llama4|llama3-2-(11|90)b", on="converse", media=(*IMAGES, *DOCUMENTS)),
    Rule(r"llama3|deepseek\.r1|mistral-(7b|large-24)|mixtral", unless="11b|90b", on="converse", media=DOCUMENTS),
    Rule(r"\.gpt-\d", on="converse", media=IMAGES, refuses=("temperature", "top_p")),
    Rule("grok", on="converse", refuses=("temperature", "top_p", "top_k")),
    Rule(on="converse", max_temperature=1),
    Rule(r"openai\.|qwen|gemma|glm|kimi|grok|minimax|nemotron|deepseek\.v3\.2", on="converse", refuses=("stop",)),
    Rule("devstral|magistral|ministral|mistral-large-3|voxtral", on="converse", refuses=("stop",)),
    Rule(r"openai\.|qwen|kimi|mistral", on="converse", media_in_results=False),
    Rule("llama|palmyra", on="converse", alternates=True),  # A result must be alone in its message.
    Rule(r"llama|palmyra|titan|deepseek\.r1|qwen3-coder", on="converse", efforts=()),
    Rule(r"(devs|minis|mix|pix|vox)tral|mistral-(7b|\w+-[23])", on="converse", efforts=()),
    Rule("qwen3", unless="coder", on="converse", efforts=("none", *span("low", "high"))),
    Rule("llama|palmyra", on="converse", forced_call="never"),
    Rule(r"titan|deepseek\.r1|llama3-2-[13]b|llama3-(8|70)b|mistral-7b|mixtral", on="converse", tools="never"),
    Rule("titan|mistral-7b|mixtral", on="converse", system="never"),
    Rule("palmyra", on="converse", result_status=False),  # "This model doesn't support the status field."
    # It has no field for reasoning or top_k, and a model refuses those of another maker.
    Rule("claude", on="converse", converse_form="claude"),
    Rule("nova-", on="converse", converse_form="nova", refuses_when_reasoning=("temperature", "top_p", "top_k")),
    Rule(r"gpt-\d|grok", on="converse", converse_form="reasoning"),
    Rule(r"gpt-oss|glm|deepseek\.v3", on="converse", converse_form="reasoning_effort"),
    Rule(r"deepseek\.v3|glm-(4|5$)", on="converse", efforts=("none", "high"), reasons_unasked=False),
    Rule("qwen3", on="converse", converse_form="reasoning_config"),
    Rule(unless=r"claude|nova-|gpt-|grok|glm|deepseek\.v3|qwen3", on="converse", efforts=(), budgets=None),
    Rule(unless="claude|nova-", on="converse", refuses=("top_k",)),
    Rule(unless="claude", on="converse", refuses=("parallel_tool_calls",)),
    # It has no JSON mode, and enforces no schema on these.
    Rule(r"llama|palmyra|titan|nova-|grok|deepseek\.r1", on="converse", output="words", strict_tools=False),
    Rule(r"pixtral|mixtral|mistral-(7b|\w+-24)", on="converse", output="words", strict_tools=False),
)

OVERRIDES = (
    *_CONVERSE,
    Rule(at=f"{_LOCAL} groq cerebras", window=None),  # They choose a window of their own, often a shorter one.
    Rule("gpt-oss", at="groq cerebras", window=131_072),
)
"""Applied after a family's rules."""


def through_converse(facts: dict[str, Any]) -> dict[str, Any]:
    """A model's facts on Converse, which has a closed list of formats and fetches no URL."""
    if (media := facts.get("media")) is not None:
        media = tuple(kind for kind in CONVERSE_FORMATS if any(fnmatchcase(kind, pattern) for pattern in media))
    return facts | {"media": media, "urls": ()}


def through_openrouter(facts: dict[str, Any]) -> dict[str, Any]:
    """A model's facts behind OpenRouter, which fits efforts, drops settings, reads PDFs and picks the wire itself."""
    efforts, media = facts.get("efforts"), facts.get("media")
    cannot_stop = efforts and "none" not in efforts  # "Reasoning is mandatory for this endpoint".
    return facts | {
        "efforts": span("minimal", "max") if cannot_stop else None,
        "budgets": (1, 128_000) if cannot_stop else None,
        "only_budgets": False,
        "reasoning_field": "reasoning",
        "refuses": (),
        "refuses_when_reasoning": (),
        "limit_field": "max_tokens",
        "tools": "never" if facts.get("tools") == "never" else "always",
        "media": media if media is None or PDF in media else (*media, PDF),
        "urls": None,
        "cache_marks": True,
        "cache_lifetimes": ("5m", "1h"),
    }
