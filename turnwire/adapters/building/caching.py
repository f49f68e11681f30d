"""Marks that tell an API how far to cache a prompt, and for how long."""

from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from operator import contains
from typing import Any

from turnwire.adapters.building.request import Request, present
from turnwire.adapters.models.info import ModelInfo
from turnwire.blocks.events import Json
from turnwire.blocks.messages import LIFETIME

MAX_MARKS = 4
THINKING = ("thinking", "redacted_thinking")
"""The types of Claude's reasoning blocks, which take no mark."""


def lifetime(asked: object, info: ModelInfo) -> str | None:
    """The model's shortest lifetime that is as long as `asked`, or else its longest. None if none was asked for."""
    if not isinstance(asked, str):
        return None
    minutes = _minutes(asked)
    taken = info.cache_lifetimes
    return next((each for each in taken if _minutes(each) >= minutes), taken[-1] if taken else None)


def marked(block: Json, part: Mapping[str, Any] | None, info: ModelInfo) -> Json:
    """A wire's block, with Anthropic's kind of mark if the stored part asks for one and the model takes it."""
    if part and part.get("cache") and info.cache_marks:
        return {**block, "cache_control": _mark(part["cache"], info)}
    return block


def place_marks(request: Request, tools: list[Json], system: list[Json], messages: Sequence[Json]) -> None:
    """Add the marks of `cache=`, and keep all of them within Anthropic's rules. It changes these lists.

    Ours go at the end, after the fixed prefix, and where the previous request ended, since a lookup goes only 20 blocks
    back. Past four marks, the end comes first and the user's next.
    """
    lists = [tools, system, *[content for message in messages if isinstance(content := message["content"], list)]]
    has_marks = any(map(contains, chain.from_iterable(lists), repeat("cache_control")))
    if not (has_marks or request.cache):
        return
    searched = enumerate(lists if has_marks else ())
    given = [(place, at) for place, blocks in searched for at, block in enumerate(blocks) if "cache_control" in block]
    info, wanted = request.info, given[::-1]
    if request.cache:
        prompts = [message["content"] for message in messages if message["role"] != "assistant"][-2:]
        places = {id(blocks): place for place, blocks in enumerate(lists)}
        ends = [_end(lists, places.get(id(blocks))) for blocks in (*prompts[-1:], system or tools, *prompts[:-1])]
        wanted = [*ends[0], *wanted, *(spot for end in ends[1:] for spot in end)]
    room = (MAX_MARKS - ("cache_control" in (request.extra_body or ()))) if info.cache_marks else 0
    spots = [(place, at) for place, at in dict.fromkeys(wanted) if _is_markable(lists[place][at])][:room]
    longest: Json = {}
    for place, at in sorted({*given, *spots}, reverse=True):
        lists[place][at] = block = dict(lists[place][at])
        mark = block.pop("cache_control", None) or _mark(request.cache, info)
        if (place, at) in spots:  # A mark may not outlive one that comes before it.
            longest = max(mark, longest or mark, key=lambda each: _minutes(each.get("ttl", "5m")))
            block["cache_control"] = longest


def _end(lists: list[list[Json]], place: int | None) -> list[tuple[int, int]]:
    if place is None:
        return []
    return [(place, at) for at, block in enumerate(lists[place]) if _is_markable(block)][-1:]


def _is_markable(block: Json) -> bool:
    return not block.get("defer_loading") and block.get("type") not in THINKING and block.get("text") != ""


def _mark(asked: object, info: ModelInfo) -> Json:
    return present(type="ephemeral", ttl=lifetime(asked, info))


def _minutes(lifetime: str) -> int:
    if not (found := LIFETIME.fullmatch(lifetime)):
        raise ValueError(f'cache is True, or a lifetime such as "5m" or "1h", not {lifetime!r:.40}.')
    return int(found[1]) * {"m": 1, "h": 60, "d": 1440}[found[2]]
