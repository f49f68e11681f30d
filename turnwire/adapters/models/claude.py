"""What Claude takes. The evidence is Anthropic's docs, unless a comment names another."""

from turnwire.adapters.models.rules import EFFORTS, IMAGES, MB, PDF, PENALTIES, Family, Rule, span

PROPERTY_NAMES = r"^[a-zA-Z0-9_.-]{1,64}$"  # As its refusal quotes it.
_SAMPLING = ("temperature", "top_p", "top_k")
_ADAPTIVE = span("low", "max")

CLAUDE = Family(
    r"claude-(?:[a-z]+-)?v?",  # claude-3-5-haiku, claude-opus-4-1
    Rule(
        refuses=("seed", *PENALTIES),
        refuses_when_reasoning=_SAMPLING,
        max_temperature=1,
        property_names=PROPERTY_NAMES,
        reasons_before_forced_call=False,
        schema_limits=(24, 16),  # "Schemas contains too many optional parameters (25)", and so for unions.
        media=(*IMAGES, PDF),
        max_image_bytes=5 * MB,
        max_file_bytes=32 * MB,  # The limit of a whole request.
    ),
    # The generations.
    Rule(since=(3, 0), window=200_000),
    Rule(before=(3, 5), max_output=4096, default_output=4096),
    Rule(since=(3, 5), max_output=8192),
    Rule(before=(3, 7), efforts=(), budgets=None, only_budgets=False),
    Rule(since=(3, 7), max_output=64_000, default_output=32_000),
    Rule(since=(3, 7), efforts=EFFORTS, budgets=(1024, 62_000), only_budgets=True, forced_call="without_reasoning"),
    Rule(before=(4, 1), output="words", strict_tools=False),
    Rule("opus", since=(4, 0), before=(4, 5), max_output=32_000, max_whole_output=8192, budgets=(1024, 30_000)),
    Rule(since=(4, 1), temperature_or_top_p=True),
    # Adaptive thinking takes a forced call. "Supported levels: high, low, max, medium", says 4.6.
    Rule(since=(4, 6), efforts=("none", "low", "medium", "high", "max"), only_budgets=False, forced_call="always"),
    Rule(since=(4, 6), window=1_000_000, max_output=128_000, budgets=(1024, 126_000)),
    Rule(since=(4, 7), efforts=("none", *_ADAPTIVE), budgets=None, refuses=_SAMPLING, default_output=64_000),
    Rule(since=(4, 8), at="anthropic unknown", on="anthropic", system="anywhere"),
    Rule(since=(5, 0), reasons_unasked=True),
    Rule(since=(5, 5), efforts=_ADAPTIVE, forced_call="never", binds_reasoning=True),
    Rule(since=(5, 6), at="anthropic", schema_limits=None),
    # Where a line departs from its generation.
    Rule("fable|mythos", efforts=_ADAPTIVE, budgets=None, only_budgets=False, reasons_unasked=True),
    Rule("fable|mythos", since=(5, 1), forced_call="never", binds_reasoning=True),
    Rule("mythos", before=(5, 2), binds_reasoning=False),
    Rule("sonnet", before=(5, 5), system=None),  # Sonnet 5 accepts a later system message, and ignores it.
    Rule("sonnet", since=(5, 5), before=(5, 6), efforts=("none", *_ADAPTIVE), reasoning_off="between_tools"),
    Rule("haiku", since=(5, 5), before=(5, 6), efforts=("none", *_ADAPTIVE), forced_call="always"),
    # Other clouds.
    Rule(at="bedrock vertex", urls=()),
    Rule("opus-4-1|fable-5", at="bedrock", output="words", strict_tools=False),
    Rule("3-5-haiku", on="converse", cache_marks=True, cache_lifetimes=("5m",)),
    Rule(since=(3, 7), on="converse", cache_marks=True, cache_lifetimes=("5m",)),
    Rule(since=(4, 5), on="converse", cache_lifetimes=("5m", "1h")),
)
