"""What a wire's usage object says about the bill beyond its five counts. Each wire has keys of its own for that."""

from collections import defaultdict
from typing import Any

from turnwire.blocks.events import Usage
from turnwire.blocks.jsontext import count_of
from turnwire.blocks.tracker import Charge

Terms = tuple[tuple[str, str], ...]
"""How a request was served, by the conditions of genai-prices' variants."""
STANDARD: Terms = ()

# Vertex sends an enum, such as `trafficType` or `modality`, as a name or as a number.
_STANDARD_TIERS = ("default", "standard", "auto", "on_demand", "unspecified", "traffic_type_unspecified", "1")
_PATHS = (
    ("cache_write_1h", "cache_creation", "ephemeral_1h_input_tokens"),
    ("web_search", "server_tool_use", "web_search_requests"),
    ("web_search", "server_tool_use_details", "web_search_requests"),
    ("input_audio", "prompt_tokens_details", "audio_tokens"),
    ("output_audio", "completion_tokens_details", "audio_tokens"),
)
_BY_MODALITY = {
    "promptTokensDetails": "input_{}",
    "toolUsePromptTokensDetails": "input_{}",
    "cacheTokensDetails": "cache_{}_read",
    "candidatesTokensDetails": "output_{}",
}
_MODALITIES = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
_MODALITIES |= {"2": "image", "3": "video", "4": "audio", "5": "image"}


def terms_of(charge: Charge) -> Terms:
    """The service tier and the speed, where they are not the standard ones."""
    native = charge.usage.native or {}
    said = charge.tier or native.get("service_tier") or native.get("serviceTier") or native.get("trafficType")
    tier = str(said or "standard").lower().removeprefix("on_demand_")
    terms = [("speed", "fast")] if native.get("speed") == "fast" else []
    if tier not in _STANDARD_TIERS:
        terms.append(("processing" if tier == "batch" else "service_tier", tier))
    return tuple(terms)


def details_of(usage: Usage) -> dict[str, int]:
    """The tokens and the uses of tools that may have a price of their own, by a price's keys."""
    native = usage.native or {}
    details: dict[str, int] = defaultdict(int)
    for key, outer, inner in _PATHS:
        if isinstance(group := native.get(outer), dict) and (count := count_of(group.get(inner))):
            details[key] = count
    for field, key in _BY_MODALITY.items():
        for entry in _objects(native.get(field)):
            if medium := _MODALITIES.get(str(entry.get("modality"))):
                details[key.format(medium)] += count_of(entry.get("tokenCount")) or 0
    for entry in _objects(native.get("cacheDetails")):  # Converse.
        if entry.get("ttl") == "1h":
            details["cache_write_1h"] += count_of(entry.get("inputTokens")) or 0
    return details


def remainder(total: Usage, counted: Usage) -> Usage:
    """What a total holds beyond the tokens that have been `counted` already. An unknown count stays unknown."""
    pairs = zip(total.counts, counted.counts, strict=True)
    counts: list[Any] = [whole and max(whole - (taken or 0), 0) for whole, taken in pairs]
    return Usage(*counts)


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
