"""What OpenAI's models take. The evidence is their pages in OpenAI's docs, unless a comment names another."""

from turnwire.adapters.models.rules import DOCUMENTS, IMAGES, PDF, PENALTIES, Family, Rule, span

_SAMPLING = ("temperature", "top_p", *PENALTIES)

_HOSTED = (
    Rule(refuses=("top_k",), max_temperature=2, max_stops=4),
    Rule(on="openai-responses", least_output=16),  # "integer below minimum value. Expected a value >= 16".
    # "You uploaded an unsupported image", and a file "with an application/pdf MIME type".
    Rule(on="openai-chat", media=(*IMAGES, PDF), urls=IMAGES),
    Rule(on="openai-responses", media=(*IMAGES, *DOCUMENTS)),
)

GPT = Family(
    r"(?:chat)?gpt-(?=[3-9]|\d\d|audio|chat)",
    *_HOSTED,
    # Those that cannot reason. They have also answered a request for encrypted reasoning with a 400.
    Rule(before=(5, 0), efforts=(), window=128_000, max_output=16_384),
    Rule(r"gpt-3\.5|gpt-4(?!o|\.)|4o-2024-05-13", before=(4, 1), max_output=4096, output="json"),
    Rule(r"gpt-3\.5", window=16_385, media=()),
    Rule(r"gpt-4(-0314|-0613)?$", window=8192, max_output=8192, media=(), output="words"),
    Rule(since=(4, 1), before=(4, 2), window=1_047_576, max_output=32_768),
    # The generations that reason. They refuse max_tokens wherever they are hosted, as on Azure.
    Rule(since=(5, 0), refuses_when_reasoning=_SAMPLING, limit_field="max_completion_tokens"),
    Rule(since=(5, 0), unless="chat", refuses=("stop",)),  # "'stop' is not supported with this model."
    Rule(since=(5, 0), efforts=span("minimal", "high"), reasons_unasked=True, window=400_000, max_output=128_000),
    Rule(since=(5, 1), efforts=("none", *span("low", "high")), reasons_unasked=False),
    Rule(since=(5, 2), efforts=("none", *span("low", "xhigh"))),
    Rule(since=(5, 4), window=1_050_000),
    Rule(since=(5, 5), reasons_unasked=True),
    Rule(since=(5, 6), efforts=("none", *span("low", "max"))),
    Rule(since=(5, 6), on="openai-chat", efforts=("none", *span("low", "xhigh"))),  # It has "max" on no model.
    Rule(since=(6, 0), unless="luna|terra|-6-sol", efforts=span("low", "max")),
    Rule(since=(6, 0), unless="luna|terra|-6-sol", on="openai-chat", efforts=span("low", "xhigh")),
    # "Function tools with reasoning_effort are not supported for gpt-5.6-sol in /v1/chat/completions."
    Rule(since=(5, 4), before=(5, 5), on="openai-chat", tools="without_reasoning"),
    Rule(since=(5, 5), on="openai-chat", tools="without_effort"),
    Rule(since=(5, 6), on="openai-chat", tools="without_reasoning"),
    # Caching. From 6.2, `instructions` are put after the input and billed in full.
    Rule(since=(4, 1), before=(5, 6), unless="mini|nano|4.5", at="openai", cache_lifetimes=("24h",)),
    Rule(since=(5, 6), at="openai unknown", cache_marks=True, cache_lifetimes=("30m",)),
    Rule(since=(5, 6), at="openai unknown", on="openai-responses", cache_lifetimes=("30m", "12h")),
    Rule(since=(6, 2), caches_instructions=False),
    Rule(since=(6, 3), on="openai-responses", media=(*IMAGES, *DOCUMENTS, "audio/*")),
    # Variants.
    Rule("mini|nano", since=(5, 4), before=(5, 6), window=400_000),
    Rule("codex", before=(5, 2), efforts=span("low", "high"), reasons_unasked=True),
    Rule("codex-max", efforts=span("low", "xhigh")),
    Rule(r"5\.2-codex", efforts=span("low", "xhigh"), reasons_unasked=True),
    Rule(r"\d-pro\b", since=(5, 0), efforts=("high",), reasons_unasked=True),
    Rule(r"\d-pro\b", since=(5, 2), efforts=span("medium", "xhigh")),
    Rule(r"\d-chat", since=(5, 0), efforts=(), reasons_unasked=False, window=128_000, max_output=16_384),
    Rule(r"\d-chat", since=(5, 1), efforts=("medium",), reasons_unasked=True),
    Rule("gpt-chat", limit_field="max_completion_tokens"),
    Rule("search-(preview|api)", efforts=(), refuses=_SAMPLING, tools="never"),
    # "This model does not support image_url content", and neither form of `response_format`.
    Rule(
        "gpt-audio|audio-preview", efforts=(), media=("audio/*wav", "audio/mpeg", "audio/mp3"), urls=(), output="words"
    ),
)

O_SERIES = Family(
    r"o(?=[1-9]\b)|codex-mini",
    *_HOSTED,
    Rule(reasons_unasked=True, refuses=_SAMPLING, limit_field="max_completion_tokens"),
    Rule(unless="o1|o3-mini", refuses=("stop",)),
    Rule(efforts=span("low", "high"), window=200_000, max_output=100_000),  # o4-mini's refusal lists these.
    Rule("o[13]-mini|o1-preview", media=()),
    # "'messages[0].role' does not support 'system' with this model."
    Rule("o1-(mini|preview)", efforts=(), system="never", tools="never", output="words"),
    Rule("o1-mini", window=128_000, max_output=65_536),
    Rule("o1-preview", window=128_000, max_output=32_768),
    Rule("deep-research", efforts=("medium",)),
)

GPT_OSS = Family(
    "gpt-oss",
    # Groq: "`reasoning_effort` must be one of `low`, `medium`, or `high`".
    Rule(efforts=span("low", "high"), reasons_unasked=True, media=(), window=131_072),
    Rule(system="first"),  # Its chat template drops a later one, and Groq moves it, which spoils the cache.
)

FAMILIES = (GPT, O_SERIES, GPT_OSS)
