"""Forking: a new session that begins with a copy of another's history, and shares nothing with it."""

import hashlib
from typing import NamedTuple

from msgspec.json import decode

from turnwire.blocks.events import TurnEnd, TurnStart
from turnwire.runtime import log
from turnwire.runtime.log import encode
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import SessionRow, Transaction, get_session, get_turn, save
from turnwire.runtime.sql import chain
from turnwire.runtime.sql.admission import new_turn_id, open_turn
from turnwire.runtime.sql.ending import close_turn
from turnwire.runtime.sql.line import without_conversation
from turnwire.runtime.sql.owners import Labels
from turnwire.runtime.sql.rules import require_free

_DIGEST = hashlib.sha256(b"fork").hexdigest()


class Source(NamedTuple):
    history: bytes
    context: bytes
    labels: Labels


async def source(tx: Transaction, id: str, at: str | None) -> Source:
    """What a fork takes over, through this turn and the successors that continued it."""
    session = await get_session(tx, id)
    at = at or session.head or ""
    turn = await get_turn(tx, id, (await chain.around(tx, id, at) or [at])[-1])
    if turn.phase != "settled":
        raise Refused("SESSION_BUSY", f"Turn {turn.id} has not ended. Fork at an earlier one, or wait.", turn.id)
    history = without_conversation([*await log.before(tx, turn), *decode(turn.messages)])
    return Source(encode(history), turn.context, Labels(session.belongs_to, session.metadata))


async def create(tx: Transaction, session: SessionRow, source: Source) -> None:
    """Make the session, with one turn that is supplied the history and ends at once."""
    if session.exists and not session.deleting:
        raise Refused("SESSION_EXISTS", f"There is a session {session.id!r} already. Fork to another id.")
    await require_free(tx, session, "write")
    source.labels.put_on(session)
    start, end = TurnStart(), TurnEnd()
    turn = open_turn(session, new_turn_id(), start, _DIGEST, source.context, source.history, tx.now, None)
    for event in (start, end):
        await log.add(tx, session, turn.id, [event])
    turn.ending = encode(end)
    close_turn(session, turn, end, tx.now)
    await save(tx, session)
    await save(tx, turn)
