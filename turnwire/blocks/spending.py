"""What ended turns have spent together: a turn with its successors, a session, or a file."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from turnwire.blocks.events import TurnEnd, Usage


class Spending(NamedTuple):
    usage: Usage = Usage()
    known_cost_usd: float | None = None
    is_partial: bool = False
    """Some turn's cost is not in `known_cost_usd`, or not all of it."""

    @property
    def cost_usd(self) -> float | None:
        """The whole cost. None if a part is unknown, or if nothing was spent."""
        return None if self.is_partial else self.known_cost_usd

    def after(self, ends: Iterable[TurnEnd]) -> Self:
        usage, known, is_partial = self
        for end in ends:
            spent = end.usage or Usage()
            if (cost := end.known_cost_usd if end.cost_usd is None else end.cost_usd) is not None:
                known = (known or 0) + cost
            usage += spent
            is_partial |= end.cost_usd is None and (cost is not None or spent.total_tokens > 0)
        return type(self)(usage, known, is_partial)
