"""What a session's turns have spent. Each ending adds to it, so reading it never touches the log."""

from typing import NamedTuple, Self

from msgspec import convert
from msgspec.json import decode

from turnwire.blocks.events import TurnEnd, Usage, to_dict
from turnwire.runtime.log import encode
from turnwire.runtime.rows import SessionRow


class Totals(NamedTuple):
    usage: Usage
    known_cost_usd: float | None
    is_partial: bool
    """Some turn's cost is not in `known_cost_usd`, or not all of it."""

    @classmethod
    def of(cls, session: SessionRow) -> Self:
        stored = decode(session.usage)
        usage = convert(stored, Usage)
        # Format 1 has no such mark, and gave no cost for an API's tokens.
        is_partial = stored.get("unpriced") or (session.cost_usd is None and usage.total_tokens > 0)
        return cls(usage, session.cost_usd, is_partial)

    def after(self, end: TurnEnd) -> Self:
        usage, known = end.usage or Usage(), self.known_cost_usd
        if (cost := end.known_cost_usd if end.cost_usd is None else end.cost_usd) is not None:
            known = (known or 0) + cost
        is_unpriced = end.cost_usd is None and (cost is not None or usage.total_tokens > 0)
        return type(self)(self.usage + usage, known, self.is_partial or is_unpriced)

    def save_in(self, session: SessionRow) -> None:
        session.usage = encode(to_dict(self.usage) | ({"unpriced": True} if self.is_partial else {}))
        session.cost_usd = self.known_cost_usd
