"""A session's spending, as its row holds it. Each ending adds to it, so reading it never touches the log."""

from msgspec import convert
from msgspec.json import decode

from turnwire.blocks.events import TurnEnd, Usage, to_dict
from turnwire.blocks.spending import Spending
from turnwire.runtime.log import encode
from turnwire.runtime.rows import SessionRow


def spending_of(session: SessionRow) -> Spending:
    stored = decode(session.usage)
    usage = convert(stored, Usage)
    # Format 1 has no such mark, and gave no cost for an API's tokens.
    is_partial = stored.get("unpriced") or (session.cost_usd is None and usage.total_tokens > 0)
    return Spending(usage, session.cost_usd, is_partial)


def add_spending(session: SessionRow, end: TurnEnd) -> None:
    usage, session.cost_usd, is_partial = spending_of(session).after([end])
    session.usage = encode(to_dict(usage) | ({"unpriced": True} if is_partial else {}))
