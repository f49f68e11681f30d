"""Faults in a stream that its events do not show, because the tracker or a parser made up for them."""

from collections.abc import Callable
from typing import NamedTuple


class Finding(NamedTuple):
    kind: str
    text: str
    block: str | None = None


OnFinding = Callable[[Finding], None]
