"""What other makers' models take. Many hosts serve these, so a rule of the maker's own API says where it holds.

An unknown server may be a proxy for that API, so such rules hold there too.
"""

from turnwire.adapters.models.rules import DOCUMENTS, IMAGES, PDF, PENALTIES, Family, Rule, span

_SEES = "vl|vision|llava|omni|audio|ocr"

DEEPSEEK = Family(
    "deepseek[-.]?(?:chat-)?v?",
    # "unknown variant `image_url`, expected `text`". V4.1 Flash is the first to read images.
    Rule(before=(4, 1), unless=_SEES, media=()),
    Rule("r1|chat|reasoner", media=()),
    Rule(since=(4, 0), window=1_000_000),
    # Its API thinks unasked, and then says "Thinking mode does not support this tool_choice".
    Rule(since=(4, 0), at="deepseek unknown", reasons_unasked=True, forced_call="without_reasoning"),
    Rule("deepseek-(flash|pro)", reasons_unasked=True, forced_call="without_reasoning"),
    Rule("reasoner", reasons_unasked=True, efforts=span("low", "max"), forced_call="never"),
    Rule(since=(4, 1), at="mistral", efforts=("none", "low", "high", "xhigh", "max")),
)

MISTRAL = Family(
    "(?:mis|mix|codes|devs|magis|minis|pix|vox)tral-?",
    Rule(system="first", alternates=True),  # As its chat templates demand.
    Rule("codestral|mistral-code|mixtral|nemo|mistral-7b|saba", media=()),  # "Image input is not enabled".
    Rule("voxtral", media=("audio/*",)),
    # Its API refuses an effort for those that cannot reason. Large 4 cannot stop.
    Rule(r"code|devs|minis|mix|pix|vox|nemo|7b|saba|-2[345]\d\d", at="mistral", efforts=()),
    Rule(r"large-([4-9]|latest)", at="mistral", efforts=span("low", "high"), reasons_unasked=True),
)

KIMI = Family(
    "kimi-k?",
    Rule(since=(2, 0), before=(2, 5), media=()),
    Rule(since=(2, 0), before=(2, 5), at="moonshot", efforts=()),
    Rule(since=(2, 5), window=262_144, reasons_unasked=True),
    # "invalid temperature: only 1 is allowed for this model". Its table of parameters fixes the others too.
    Rule(since=(2, 5), at="moonshot unknown", refuses=("temperature", "top_p", *PENALTIES)),
    Rule("thinking|k2.7-code", at="moonshot", efforts=("high",), reasons_unasked=True),  # These cannot stop.
    Rule(since=(3, 0), window=1_048_576),
    Rule(since=(3, 0), unless="flash", at="moonshot cerebras unknown", efforts=("low", "high", "max")),
    Rule(since=(3, 0), unless="flash", reasoning_field="reasoning_effort"),
)

GROK = Family(
    "grok-",
    # "does not contain a valid JPG, PNG, WebP, or ICO image"
    Rule(media=("image/jpeg", "image/png", "image/webp", "image/x-icon", "image/vnd.microsoft.icon", PDF)),
    # xAI sends its retired names to 4.3, which reasons and so refuses these.
    Rule(unless="4.20.*non-reasoning", at="xai", refuses=("stop", *PENALTIES)),
    Rule(since=(3, 0), at="xai", efforts=("none", *span("low", "high"))),
    Rule("3-mini", efforts=("none", "low", "high")),
    Rule(since=(4, 3), efforts=("none", *span("low", "high")), window=1_000_000, reasons_unasked=True),
    Rule(since=(4, 5), efforts=span("low", "high"), window=500_000),
    Rule(since=(4, 7), efforts=span("low", "xhigh")),
    Rule("4.20", efforts=(), window=1_000_000, reasons_unasked=False),  # It is older than 4.3.
    Rule("multi-agent", efforts=span("low", "xhigh")),
    Rule("code-fast|build-0", efforts=(), window=256_000),
)

QWEN = Family(
    "qwen-?",
    Rule(before=(3, 5), unless=_SEES, media=()),  # "Qwen3-4B-FP8 is not a multimodal model"
    Rule(since=(3, 5), system="first"),  # Its chat template raises on a later one.
    Rule(since=(3, 0), before=(3, 8), at="groq", efforts=("none",), reasons_unasked=True),  # Else only "default".
    Rule(before=(3, 5), at="groq", output="json"),  # Groq enforces a schema on few models.
    Rule("coder", at="cerebras", efforts=(), strict_tools=False),
)

GLM = Family(
    "glm-?",
    Rule(before=(5, 4), unless=r"\dv\b|ocr|5.3-flash", media=()),  # "This model does not support multimodal inputs."
    Rule(since=(4, 5), reasons_unasked=True),
    Rule(since=(5, 2), window=1_000_000),
    Rule(since=(5, 3), efforts=("low", "high", "max")),  # It cannot stop: "please use low, high, or max".
    Rule("glm-(5-)?latest|glm-5$", at="mistral", efforts=("low", "high", "max"), media=()),  # These are 5.3 there.
)

LLAMA = Family(
    "llama-?v?",
    Rule(before=(4, 0), unless=f"{_SEES}|[^0-9](11|90)b", media=()),  # "model features vision not support"
    Rule(at="groq cerebras", efforts=()),
    Rule(before=(4, 0), at="groq", output="json"),  # Groq enforces a schema on few models.
)

COMPOUND = Family(
    "compound",
    # "`tool calling` is not supported with this model", nor is "response format `json_schema`".
    Rule(at="groq", tools="never", output="json", media=(), efforts=()),
)

NOVA = Family(
    r"nova-(?=micro|lite|pro|premier|\d)",
    Rule(media=(*IMAGES, *DOCUMENTS, "video/*"), efforts=(), max_temperature=1),
    Rule(on="converse", cache_marks=True, cache_lifetimes=("5m",)),
    Rule("nova-(lite|pro)", window=300_000),
    Rule("nova-micro", window=128_000, media=()),
    Rule("premier", window=1_000_000),
    Rule(since=(2, 0), efforts=("none", *span("low", "high")), window=1_000_000),
)

FAMILIES = (DEEPSEEK, MISTRAL, KIMI, GROK, QWEN, GLM, LLAMA, COMPOUND, NOVA)
