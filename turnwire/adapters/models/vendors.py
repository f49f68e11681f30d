"""Vendors that serve Chat Completions, and how each departs from OpenAI."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Vendor:
    """The defaults describe a compatible server that we know nothing more about."""

    base_url: str
    key_variable: str | None
    """None for a local server, which needs no key."""

    think_tags: bool = False
    """Reasoning may arrive inside the text, between `<think>` tags."""

    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    stream_options: bool = True
    """Usage has to be asked for. Where false it comes unasked."""
    reasoning_setting: Literal["reasoning_effort", "reasoning", "thinking"] = "reasoning_effort"
    """The body field that sets reasoning: an effort, OpenRouter's object, or a switch."""
    effort_with_thinking: bool = False
    """`reasoning_effort` goes beside the switch."""
    only_high_effort: bool = False
    """`high` is the one effort above `none` that all its reasoning models take."""
    needs_reasoning: bool = False
    """A message with calls is refused without `reasoning_content`, whoever wrote it."""
    nine_character_ids: bool = False
    """A call's id must be exactly nine letters or digits."""
    strict_order: bool = False
    """A user message may not follow a tool message, and a last assistant message must be marked as a prefix."""
    json_schema: bool = True
    """`response_format` takes a schema. Where false it only has JSON mode."""
    format_with_tools: bool = True
    """Where false, `response_format` is refused beside tools, or keeps the model from calling them."""
    cache_control: bool = False
    """Caching has to be asked for."""
    files: Literal["data", "data_or_url", "document_url"] = "data"
    """What a `file` part may hold, or the part that stands in its place."""


COMPATIBLE = Vendor("", None)
"""A server with no profile."""

VENDORS: dict[str, Vendor] = {
    "openai": Vendor("https://api.openai.com/v1", "OPENAI_API_KEY", max_tokens_field="max_completion_tokens"),
    "openrouter": Vendor(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        reasoning_setting="reasoning",
        cache_control=True,
        files="data_or_url",
    ),
    "groq": Vendor(
        "https://api.groq.com/openai/v1",
        "GROQ_API_KEY",
        think_tags=True,
        max_tokens_field="max_completion_tokens",
        format_with_tools=False,
    ),
    "deepseek": Vendor(
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        reasoning_setting="thinking",
        effort_with_thinking=True,
        needs_reasoning=True,
        json_schema=False,
    ),
    "mistral": Vendor(
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        stream_options=False,
        only_high_effort=True,
        nine_character_ids=True,
        strict_order=True,
        format_with_tools=False,
        files="document_url",
    ),
    "moonshot": Vendor(
        "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", reasoning_setting="thinking", needs_reasoning=True
    ),
    "xai": Vendor("https://api.x.ai/v1", "XAI_API_KEY", max_tokens_field="max_completion_tokens"),
    "together": Vendor("https://api.together.xyz/v1", "TOGETHER_API_KEY", think_tags=True),
    "fireworks": Vendor("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", think_tags=True),
    "cerebras": Vendor(
        "https://api.cerebras.ai/v1",
        "CEREBRAS_API_KEY",
        think_tags=True,
        max_tokens_field="max_completion_tokens",
        format_with_tools=False,
    ),
    "ollama": Vendor("http://localhost:11434/v1", None, think_tags=True, format_with_tools=False),
    "vllm": Vendor("http://localhost:8000/v1", None, think_tags=True, format_with_tools=False),
    "llama.cpp": Vendor("http://localhost:8080/v1", None, think_tags=True, format_with_tools=False),
}
