"""The order of a session's turns, which only their links to their predecessors give."""

from collections.abc import Sequence

from turnwire.runtime.database import Transaction
from turnwire.runtime.refused import corrupt
from turnwire.runtime.rows import SessionRow


async def verify(tx: Transaction, session: SessionRow) -> None:
    rows = await tx.fetch("SELECT id, previous FROM turnwire_turns WHERE session = ? ORDER BY first_seq", session.id)
    try:
        chain = rebuild([(id, previous) for id, previous in rows])
        if chain != [id for id, _ in rows] or chain[-1:] != [session.head]:
            raise ValueError("its turns' links disagree with its log")
    except ValueError as flaw:
        raise corrupt(session.id, str(flaw)) from None


def rebuild(links: Sequence[tuple[str, str | None]]) -> list[str]:
    """Order turns, each given with its predecessor. Raises ValueError unless they form one line."""
    turns = {turn for turn, _ in links}
    successors: dict[str | None, str] = {}
    for turn, previous in links:
        if previous is not None and previous not in turns:
            raise ValueError(f"turn {turn} has a missing predecessor, {previous}")
        if previous in successors:
            shape = "two roots" if previous is None else f"a branch after {previous}"
            raise ValueError(f"turns {successors[previous]} and {turn} form {shape}")
        successors[previous] = turn
    chain: list[str] = []
    while (last := chain[-1] if chain else None) in successors:
        chain.append(successors.pop(last))
    if successors:
        raise ValueError(f"turn {min(successors.values())} is in a cycle")
    return chain
