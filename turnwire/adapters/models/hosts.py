"""What a wire or a vendor does to every model that it serves. The evidence is each vendor's API reference."""

from turnwire.adapters.models.rules import EFFORTS, IMAGES, PDF, PENALTIES, Rule

DEFAULTS = (
    # Other makers' models behind Anthropic's wire follow its older rules, in which thinking has a budget.
    Rule(on="anthropic", efforts=EFFORTS, budgets=(1024, 126_000), only_budgets=True, forced_call="without_reasoning"),
    Rule(on="anthropic", refuses_when_reasoning=("temperature",), cache_marks=True, cache_lifetimes=("5m", "1h")),
    Rule(on="openai-chat", urls=("image/*",)),  # A `file` part holds only data.
    Rule(at="openai", refuses=("top_k",), max_temperature=2, max_stops=4, limit_field="max_completion_tokens"),
    Rule(at="google", refuses=PENALTIES),  # "Penalty is not enabled for this model", of every model.
    Rule(at="groq cerebras", refuses=("top_k",), max_stops=4),
    Rule(at="groq cerebras xai", limit_field="max_completion_tokens"),
    # They refuse `response_format` beside tools, or it keeps the model from calling them.
    Rule(at="groq cerebras mistral ollama vllm llama.cpp", output_with_tools=False),
    Rule(at="deepseek", on="openai-chat", output="json"),  # "This response_format type is unavailable now".
    # "high" is the one effort above "none" that all of Mistral's reasoning models take.
    Rule(at="mistral", efforts=("none", "high"), system="first", alternates=True, urls=(*IMAGES, PDF)),
)
"""Applied before a family's rules."""

OVERRIDES = (
    # OpenRouter finds the nearest effort, drops what a model does not take, and picks the upstream wire.
    Rule(at="openrouter", efforts=None, budgets=None, only_budgets=False, refuses=(), refuses_when_reasoning=()),
    Rule(at="openrouter", tools="always", limit_field="max_tokens", urls=None),
    Rule(at="openrouter", cache_marks=True, cache_lifetimes=("5m", "1h")),
)
"""Applied after a family's rules."""
