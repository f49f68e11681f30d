"""The conversations that CLIs have stored for sessions, which are deleted with the last session that uses them."""

from collections import defaultdict
from functools import partial

from msgspec.json import decode

from turnwire.adapters.agent_cli import held
from turnwire.runtime.database import Database, logger
from turnwire.runtime.rows import ConversationRow, SessionRow, Transaction, remove, save, select


async def note(tx: Transaction, session: SessionRow, row: ConversationRow) -> None:
    await save(tx, row)


async def forget(database: Database, session: str) -> None:
    """Have the CLIs delete what a session that is being deleted has left, and what they could not delete earlier."""
    rows = await database.read(partial(_unused, session=session))
    if not any(row.session == session for row in rows):
        return
    by_place: defaultdict[bytes, set[str]] = defaultdict(set)
    for row in rows:
        by_place[row.place].add(row.id)
    left = {id for place, ids in by_place.items() for id in await _forget_at(place, ids)}
    await database.write(session, partial(_keep_undeleted, rows=rows, left=left))


async def _unused(tx: Transaction, session: str) -> list[ConversationRow]:
    in_use = "SELECT 1 FROM turnwire_conversations other JOIN turnwire_sessions s ON s.id = other.session"
    in_use += " WHERE other.id = turnwire_conversations.id AND NOT s.deleting"
    return await select(tx, ConversationRow, f"session IN (?, '') AND NOT EXISTS ({in_use})", session)


async def _forget_at(place: bytes, ids: set[str]) -> set[str]:
    from turnwire.adapters.agent_cli.provider import CliProvider
    from turnwire.adapters.registry import provider

    await held.end(lambda each: each.place[0] in ids)
    if not (options := decode(place)):
        return set()
    try:
        cli = provider(**options, inherit_env=False)
        assert isinstance(cli, CliProvider)
        return await cli.delete_conversations(ids)
    except Exception as error:  # The session's own deletion must not hang on a program that may be gone.
        logger.warning("A CLI's conversations %s are left, until the next deletion: %s", sorted(ids), error)
        return ids


async def _keep_undeleted(tx: Transaction, session: SessionRow, rows: list[ConversationRow], left: set[str]) -> None:
    for row in rows:
        await remove(tx, row)
    for row in rows:
        if row.id in left:
            await save(tx, ConversationRow("", row.id, row.place))
