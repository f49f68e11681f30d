"""From a spec such as `anthropic:claude-sonnet-4-6` to a provider. Ours are found the same way as anyone else's."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, cast

from turnwire.adapters.provider import Provider


def provider(spec: str, **options: Any) -> Provider:
    """The provider for `PREFIX:MODEL`. The options go to its class."""
    prefix, colon, model = spec.partition(":")
    known = _entry_points()
    if not colon or prefix not in known:
        fault = f"No provider has the prefix {prefix!r}" if colon else f"{spec!r} has no provider prefix"
        raise ValueError(f"{fault}. Write PREFIX:MODEL, with one of: {', '.join(sorted(known))}.")
    return cast(Provider, known[prefix].load()(model, name=prefix, **options))


@cache
def _entry_points() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="turnwire.providers")}
