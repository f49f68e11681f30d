"""What Gemini and Gemma take. The evidence is Google's docs, unless a comment names another."""

from turnwire.adapters.models.rules import DOCUMENTS, EFFORTS, MB, PDF, PENALTIES, Family, Rule, span

_IMAGES = tuple(f"image/{kind}" for kind in ("jpeg", "png", "gif", "webp", "heic", "heif", "avif", "bmp", "tiff"))

GEMINI = Family(
    r"gemini-(?:live-)?",
    Rule(window=1_048_576, max_output=65_536, max_temperature=2),
    Rule(at="google unknown", max_stops=5),
    Rule(media=(*_IMAGES, "audio/*", "video/*", *DOCUMENTS)),
    Rule(max_file_bytes=100 * MB, max_image_bytes=100 * MB),  # The limit of a whole request.
    Rule(since=(3, 6), refuses=PENALTIES),  # "Penalty is not enabled for this model", on Vertex too.
    # Before 3, a JSON answer is refused beside tools, and a call's result holds no media.
    Rule(before=(3, 0), output_with_tools=False, media_in_results=False),
    Rule(before=(3, 0), media=(*_IMAGES, "audio/*", "video/*", PDF)),
    Rule(r"gemini-3|argon", at="vertex", media=(*_IMAGES, "audio/*", "video/*", PDF)),
    Rule(before=(2, 5), efforts=(), max_output=8192),
    Rule(r"1\.5-pro", window=2_097_152),
    # 2.5 thinks on a budget. Pro cannot stop, nor can the model to which Google's own API now routes Flash.
    Rule(since=(2, 5), reasons_unasked=True, budgets=(128, 24_576)),
    Rule(since=(2, 5), before=(3, 0), efforts=span("minimal", "max"), only_budgets=True),
    Rule(r"2\.5-flash", at="vertex", efforts=EFFORTS, budgets=(1, 24_576)),
    Rule(r"2\.5-flash-lite", efforts=EFFORTS, budgets=(512, 24_576)),
    # From 3 it takes levels, and refuses any that it lacks.
    Rule(since=(3, 0), efforts=span("low", "high"), budgets=(1, 32_768), signs_calls=True),
    Rule(r"-pro\b", since=(2, 5), budgets=(128, 32_768)),
    Rule("flash", since=(3, 0), before=(3, 7), efforts=span("minimal", "high")),
    Rule("flash-lite", reasons_unasked=False),
    Rule("gemini-3-pro", efforts=("low", "high")),
    Rule(since=(4, 0), budgets=None),  # "Thinking budget is not supported for this model. Use thinking level instead."
    Rule("gemini-(flash|flash-lite|pro)-latest", budgets=(512, 24_576)),  # Recordings show that these still take one.
    Rule("hydrogen|neon", efforts=span("low", "xhigh")),
    Rule("helium", efforts=span("minimal", "xhigh")),
    # Models that draw.
    Rule("image|banana", window=None, max_output=None),
    Rule(r"2\.5-flash-image", efforts=(), budgets=None, only_budgets=False, reasons_unasked=False, output="words"),
    Rule(r"3\.1-flash(-lite)?-image", efforts=("minimal", "high")),
    Rule("banana-(2.1|3)", efforts=("minimal", "medium", "high")),
    unversioned=(4, 0),  # gemini-flash-latest, gemini-helium
)

GEMMA = Family(
    "gemma-?",
    Rule(on="gemini", output_with_tools=False, media_in_results=False),
    Rule(before=(4, 0), efforts=(), alternates=True, system="first"),  # "Conversation roles must alternate".
    Rule(before=(3, 0), media=(), system="never"),  # "System role not supported".
    # "Developer instruction is not enabled", and likewise JSON mode and function calling.
    Rule(before=(4, 0), on="gemini", system="never", output="words", tools="never"),
    Rule(since=(4, 0), on="gemini", efforts=("minimal", "high")),  # It refuses other levels, and any budget.
)
