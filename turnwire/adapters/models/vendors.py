"""Vendors that serve Chat Completions, and how the spelling of each departs from OpenAI's."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Vendor:
    """The defaults describe a compatible server that we know nothing more about."""

    base_url: str
    key_variable: str | None
    """None for a local server, which needs no key."""

    think_tags: bool = False
    """Reasoning may arrive inside the text, between `<think>` tags."""

    stream_options: bool = True
    """Usage has to be asked for. Where false it comes unasked."""
    reasoning_fields: tuple[str, ...] | None = None
    """The fields of a message in which it takes reasoning back. None means whichever that came in."""
    seed_field: str = "seed"
    needs_reasoning: bool = False
    """A message with calls is refused without `reasoning_content`, whoever wrote it."""
    nine_character_ids: bool = False
    """A call's id must be exactly nine letters or digits."""
    marks_prefill: bool = False
    """A last assistant message must be marked as a prefix."""
    cache_control: bool = False
    """Its cache marks are Anthropic's, not OpenAI's."""
    document_urls: bool = False
    """A file goes in a `document_url` part."""


COMPATIBLE = Vendor("", None)
"""A server with no profile."""

VENDORS: dict[str, Vendor] = {
    "openai": Vendor("https://api.openai.com/v1", "OPENAI_API_KEY", reasoning_fields=()),
    "openrouter": Vendor(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        cache_control=True,
    ),
    "groq": Vendor(
        "https://api.groq.com/openai/v1",
        "GROQ_API_KEY",
        reasoning_fields=("reasoning", "think_tags"),
        think_tags=True,
    ),
    "deepseek": Vendor(
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        needs_reasoning=True,
    ),
    "mistral": Vendor(
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        reasoning_fields=("content",),
        seed_field="random_seed",
        stream_options=False,
        nine_character_ids=True,
        marks_prefill=True,
        document_urls=True,
    ),
    "moonshot": Vendor("https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", needs_reasoning=True),
    "xai": Vendor("https://api.x.ai/v1", "XAI_API_KEY"),
    "together": Vendor("https://api.together.xyz/v1", "TOGETHER_API_KEY", think_tags=True),
    "fireworks": Vendor("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", think_tags=True),
    "cerebras": Vendor(
        "https://api.cerebras.ai/v1",
        "CEREBRAS_API_KEY",
        reasoning_fields=("reasoning", "think_tags"),
        think_tags=True,
    ),
    "ollama": Vendor("http://localhost:11434/v1", None, think_tags=True),
    "vllm": Vendor("http://localhost:8000/v1", None, think_tags=True),
    "llama.cpp": Vendor("http://localhost:8080/v1", None, think_tags=True),
}
