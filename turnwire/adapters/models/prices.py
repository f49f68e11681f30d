"""What a model costs: its price, from genai-prices or from the user, and that price times a usage.

Where a part of a bill has no price, the cost is None and never the rest of it. genai-prices is slow to import, so only
`load` imports it.
"""

import re
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from math import inf
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from turnwire.adapters.models.billing import STANDARD, Terms, details_of, terms_of
from turnwire.blocks.tracker import Charge

if TYPE_CHECKING:
    from genai_prices import types as listed

Price = Mapping[str, Any]
"""US dollars by the keys below. Its `tiers` are prices that hold `above` so many input tokens."""

_MEDIA = ("audio", "image", "video")
_TOKENS = (
    *("input", "output", "cache_read", "cache_write", "cache_write_1h", "output_reasoning"),
    *(key for medium in _MEDIA for key in (f"input_{medium}", f"cache_{medium}_read", f"output_{medium}")),
)
"""Priced by the million."""
_USES = {"web_search": "web_searches", "file_search": "storage_searches", "request": "requests"}
"""Priced one by one, with genai-prices' names."""
_KEYS = frozenset({*_TOKENS, *_USES, "image_generation"})

STATE_THEIR_COST = ("openrouter", "xai")
"""The vendors whose every reply says what it cost."""
_SELLERS = {"bedrock": "aws", "vertex": "google", "xai": "x-ai", "moonshot": "moonshotai"}
"""The vendors that genai-prices knows by another name. It has no list for a local server."""
_MAKERS = ("anthropic", "openai", "google")
_OPEN_WEIGHTS = re.compile("gpt-oss|gemma")
_US_ONLY = 1.1
"""What Anthropic multiplies every token's price by for `inference_geo: us`. genai-prices leaves it out."""


class Listing(NamedTuple):
    """Names a model in the price lists."""

    model: str
    vendor: str | None
    host: str | None


def load() -> list["listed.Provider"]:
    """The price lists: those that came with genai-prices, unless the program has had it fetch newer ones."""
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().providers


def list_price(listing: Listing, terms: Terms = STANDARD) -> Price | None:
    """The price that is in force now, or None if there is none for this model on these terms."""
    entry = _entry(listing, terms, _minute())
    return entry and entry.price


def checked_price(given: object) -> Price:
    """A user's price, without its Nones and with its tiers in order. Raises ValueError."""
    if not (isinstance(given, Mapping) and {"input", "output"} <= given.keys()):
        raise ValueError(f'A price is a dict with "input" and "output", in US dollars a million tokens; got {given!r}.')
    tiers = given.get("tiers") or ()
    if not all(isinstance(tier, Mapping) and "above" in tier for tier in tiers):
        raise ValueError('Each of a price\'s "tiers" is a dict with "above", a number of input tokens.')
    rates = {key: rate for key, rate in given.items() if key != "tiers" and rate is not None}
    for each in (rates, *tiers):
        for key, rate in each.items():
            if key not in _KEYS and (key != "above" or each is rates):
                raise ValueError(f"A price has no key {key!r}. Its keys are {', '.join(sorted(_KEYS))} and tiers.")
            if not (type(rate) in (int, float) and 0 <= rate < inf):
                raise ValueError(f"A price's {key} must be a number that is not negative; got {rate!r}.")
    return rates | ({"tiers": sorted(map(dict, tiers), key=lambda tier: tier["above"])} if tiers else {})


def cost_of(charges: Iterable[Charge], asked: Listing, stated: Price | None = None) -> float | None:
    """The US dollars that the charges come to. None if there are none, or if one of them cannot be priced."""
    total = None
    for charge in charges:
        if (cost := _cost(charge, asked, stated)) is None:
            return None
        total = (total or 0) + cost
    return None if total is None else round(total, 12)


# The arithmetic.


def _cost(charge: Charge, asked: Listing, stated: Price | None) -> float | None:
    usage, uses = charge.usage, {**details_of(charge.usage), **charge.tools}
    if usage.input_tokens is None or not (usage.input_tokens or charge.may_be_empty):
        return None
    surcharge = 1.0
    if stated and not charge.is_other_model:
        price = stated
    elif entry := _entry_for(charge.model, charge.is_other_model, asked, terms_of(charge), _minute()):
        price = entry.price
        surcharge = _US_ONLY if (usage.native or {}).get("inference_geo") == "us" else 1.0
        if entry.bills_grounded_prompts and uses.get("web_search"):
            uses["web_search"] = 1
        if uses.get("cache_write_1h") and "cache_write_1h" not in price:
            return None
    else:
        return None
    for tier in price.get("tiers", ()):
        if usage.input_tokens > tier["above"]:
            if charge.is_total:  # Whether any one of its requests was that long is unknown.
                return None
            price = {**price, **tier}
    fees = {key: count for key, count in uses.items() if count and key not in _TOKENS}
    if (tokens := _token_cost(charge, uses, price)) is None or not fees.keys() <= price.keys():
        return None
    return float(tokens * surcharge + price.get("request", 0) + sum(price[key] * n for key, n in fees.items()))


def _token_cost(charge: Charge, details: Mapping[str, int], price: Price) -> float | None:
    """Each token is billed once, at the most exact rate that the price has for it."""
    usage = charge.usage
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    counts = {"input": (usage.input_tokens or 0) - read - written, "output": usage.output_tokens or 0}
    counts |= {"cache_read": read, "cache_write": written}
    parts = [("cache_write_1h", "cache_write", details.get("cache_write_1h", 0))]
    for medium in _MEDIA if details else ():
        cached = details.get(f"cache_{medium}_read", 0)
        parts.append((f"cache_{medium}_read", "cache_read", cached))
        parts.append((f"input_{medium}", "input", details.get(f"input_{medium}", 0) - cached))
        parts.append((f"output_{medium}", "output", details.get(f"output_{medium}", 0)))
    parts.append(("output_reasoning", "output", usage.reasoning_tokens or 0))
    if counts["input"] < 0:
        return None
    for key, whole, count in parts:
        if count > 0 and key in price:
            counts[key] = min(count, counts[whole])
            counts[whole] -= counts[key]
    return float(sum(count * price.get(key, price["input"]) for key, count in counts.items())) / 10**6


# The lists.


class _Listed(NamedTuple):
    price: Price
    bills_grounded_prompts: bool
    """However many searches a reply made, it pays for one."""


def _minute() -> int:
    """Prices change on a date, and DeepSeek's by the time of day, so a look-up is kept for a minute."""
    return int(time.time() // 60)


@lru_cache(maxsize=512)
def _entry_for(served: str | None, is_other_model: bool, asked: Listing, terms: Terms, minute: int) -> _Listed | None:
    listings = [asked._replace(model=served or "")]
    if not is_other_model:
        # Bedrock's replies leave out the inference profile, on which the price depends.
        listings.insert(0 if asked.model.startswith("global.") else 1, asked)
    known = next((listing for listing in listings if _entry(listing, STANDARD, minute)), None)
    return known and _entry(known, terms, minute)


@lru_cache(maxsize=512)
def _entry(listing: Listing, terms: Terms, minute: int) -> _Listed | None:
    if not (listing.model and (model := _model(listing, is_standard=terms == STANDARD))):
        return None
    now = datetime.fromtimestamp(minute * 60, UTC)
    variants = [each for each in model.price_variants or () if not each.constraint or each.constraint.active(now)]
    # Asked for terms that it has no price for, genai-prices would give the standard one.
    if terms and not any(each.when == dict(terms) for each in variants):
        return None
    rates = vars(model.get_prices(now, dict(terms)))
    if not (price := _price_of(rates, 0)).keys() >= {"input", "output"}:
        return None
    starts = sorted({tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())})
    if tiers := tuple(MappingProxyType({"above": start} | _price_of(rates, start + 1)) for start in starts):
        price["tiers"] = tiers
    return _Listed(MappingProxyType(price), bool(re.match(r"gemini-[12]\.", model.id)))


def _model(listing: Listing, *, is_standard: bool) -> "listed.ModelInfo | None":
    name, vendor, host = listing
    name = re.sub(r"^(.*/)?models/|^google/" if vendor == "vertex" else "^models/", "", name)
    sellers = load()
    by_host = (each for each in sellers if host and re.match(each.api_pattern, f"https://{host}/"))
    by_vendor = (each for each in sellers if each.id == _SELLERS.get(vendor or "", vendor))
    if seller := next(by_host, None) or next(by_vendor, None):
        # Azure resells OpenAI's models at the list price, but that says nothing of its other tiers.
        return seller.find_model(name, all_providers=sellers if is_standard else None)
    if vendor or _OPEN_WEIGHTS.search(name.lower()):
        return None
    # An unknown server or a CLI can only pass on a model that nobody but its maker is able to run.
    makers = (each for maker in _MAKERS for each in sellers if each.id == maker)
    return next(filter(None, (maker.find_model(name) for maker in makers)), None)


def _price_of(rates: Mapping[str, Any], input_tokens: int) -> dict[str, Any]:
    """genai-prices' rates, by our keys, for a request of this size."""
    units = {key: (f"{key}_mtok", 1) for key in _TOKENS} | {key: (f"{n}_kcount", 1000) for key, n in _USES.items()}
    price = {}
    for key, (name, per) in units.items():
        if (rate := rates.get(name)) is not None:
            reached = [tier.price for tier in getattr(rate, "tiers", ()) if input_tokens > tier.start]
            price[key] = float((reached[-1] if reached else getattr(rate, "base", rate)) / per)
    return dict.fromkeys(("cache_read", "cache_write"), price.get("input")) | price
