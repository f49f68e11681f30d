"""Whose a session is: its owner and metadata, keeping others out of it, and listing one owner's."""

from typing import Any, Literal, NamedTuple

from turnwire.runtime.log import checked_json
from turnwire.runtime.refused import Refused, check_id, session_not_found
from turnwire.runtime.rows import SessionRow, Transaction, find, require_present, save, select

Order = Literal["id", "updated"]
Cursor = str | tuple[float, str]
"""A session's id, or its `active` and its id."""

MAX_METADATA_BYTES = 16 * 1024


class Labels(NamedTuple):
    """What a caller sets on a session. None leaves a field as it is."""

    owner: str | None = None
    metadata: bytes | None = None

    def put_on(self, session: SessionRow) -> None:
        session.belongs_to, session.metadata = self.owner or session.belongs_to, self.metadata or session.metadata


class SessionQuery(NamedTuple):
    owner: str | None
    order: Order
    after: Cursor | None
    limit: int


def checked_labels(owner: str | None, metadata: object) -> Labels:
    if owner is not None:
        check_id(owner, "user")
    if metadata is None:
        return Labels(owner)
    stored = checked_json(metadata, "metadata")
    if not stored.startswith(b"{") or len(stored) > MAX_METADATA_BYTES:
        raise Refused("INVALID_INPUT", f"The metadata must be a JSON object of at most {MAX_METADATA_BYTES} bytes.")
    return Labels(owner, stored)


def is_hidden(session: SessionRow | None, owner: str | None) -> bool:
    """Whether a caller who is kept to this owner's sessions must be answered as if there were no such session."""
    return owner is not None and session is not None and session.exists and session.belongs_to != owner


def require_visible(session: SessionRow | None, owner: str | None) -> None:
    if session and is_hidden(session, owner):
        raise session_not_found(session.id)


async def update(tx: Transaction, session: SessionRow, labels: Labels) -> None:
    require_present(session)
    labels.put_on(session)
    session.updated = session.active = max(session.updated, tx.now)
    await save(tx, session)


async def listed(tx: Transaction, query: SessionQuery) -> list[SessionRow]:
    owner, order, after, limit = query
    where: dict[str, tuple[Any, ...]] = {"TRUE": ()} if owner is None else {"belongs_to = ?": (owner,)}
    if after and order == "id":
        where["id > ?"] = (after if isinstance(after, str) else after[1],)
    elif after:
        where["(active, id) < (?, ?)"] = await _place_of(tx, after, owner) if isinstance(after, str) else after
    by = "id" if order == "id" else "active DESC, id DESC"
    args = [arg for each in where.values() for arg in each]
    return await select(tx, SessionRow, f"{' AND '.join(where)} ORDER BY {by} LIMIT ?", *args, limit)


async def _place_of(tx: Transaction, id: str, owner: str | None) -> tuple[float, str]:
    session = await find(tx, SessionRow, id)
    if not session or is_hidden(session, owner):
        raise session_not_found(id)
    return session.active, id
