"""Telling a call's resent arguments from its next fragment."""

from collections.abc import Sequence
from contextlib import suppress

from turnwire.blocks.jsontext import is_json, parse


def restates(new: str, old: str) -> bool:
    """Whether `new` repeats or extends `old`, as text or as a JSON object."""
    if new.startswith(old):
        return True
    with suppress(ValueError):
        before, after = parse(old), parse(new)
        return isinstance(before, dict) and isinstance(after, dict) and before.items() <= after.items()
    return False


def final_snapshot(fragments: Sequence[str]) -> str | None:
    """The last fragment, if it is whole JSON that restates everything before it."""
    if len(fragments) < 2 or not is_json(last := fragments[-1]):
        return None
    so_far = ""
    for fragment in fragments[:-1]:
        if fragment.startswith(so_far):
            so_far = fragment
        else:
            so_far += fragment
    return last if restates(last, so_far) else None
