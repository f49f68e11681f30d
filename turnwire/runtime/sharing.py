"""One copy of each long text. A photo or a large result is in a turn's messages, in its log and in its call's row.

An ended turn's messages never change, so from then on the other rows only say where in them the text is.
"""

import re
from collections.abc import Iterator

from msgspec import msgpack

from turnwire.runtime.rows import CallRow, SessionRow, Transaction, TurnRow, select

LONG_BYTES = 32_768

_MARK = b"\1"  # JSON never begins with it.
_QUOTE = re.compile(rb'"(?<!\\")')
_pieces = msgpack.Decoder(list[bytes | tuple[int, int]])
_MESSAGES = "SELECT messages FROM turnwire_turns WHERE session = ? AND id = ?"


class Originals:
    """The long texts in an ended turn's messages."""

    def __init__(self, messages: bytes) -> None:
        self._spans = {messages[start:end]: (start, end) for start, end in _long_texts(messages)}

    def shared(self, value: bytes) -> bytes:
        """Give the stored form of some JSON, which is the JSON itself if it holds none of these texts."""
        pieces: list[bytes | tuple[int, int]] = []
        done = 0
        for start, end in _long_texts(value) if self._spans else ():
            if span := self._spans.get(value[start:end]):
                pieces += value[done:start], span
                done = end
        return _MARK + msgpack.encode([*pieces, value[done:]]) if pieces else value


class Restorer:
    """Puts the texts back into one session's rows. It holds one turn's messages at a time."""

    def __init__(self, tx: Transaction, session: str) -> None:
        self._tx = tx
        self._session = session
        self._turn: str | None = None
        self.messages = b""

    async def whole(self, turn: str, stored: bytes) -> bytes:
        if turn != self._turn:
            self._turn, [(self.messages,)] = turn, await self._tx.fetch(_MESSAGES, self._session, turn)
        pieces, view = _pieces.decode(stored[1:]), memoryview(self.messages)
        return b"".join(piece if isinstance(piece, bytes) else view[slice(*piece)] for piece in pieces)


def is_shared(stored: bytes) -> bool:
    return stored.startswith(_MARK)


async def share(tx: Transaction, session: SessionRow, turn: TurnRow) -> None:
    """Take the copies out of an ended turn's rows."""
    # The turn may have gone, or have another ending since a failover.
    rows = await tx.fetch(f"{_MESSAGES} AND ended = ?", session.id, turn.id, turn.ended)
    if session.deleting or not rows:
        return
    originals = Originals(rows[0][0])
    for table, key, column, where, args in (
        ("turnwire_batches", "last_seq", "lines", "last_seq BETWEEN ? AND ?", (turn.first_seq, turn.last_seq)),
        ("turnwire_calls", "block", "result", "TRUE", ()),
    ):
        own = "session = ? AND turn = ?"
        sql = f"SELECT {key}, {column} FROM {table} WHERE {own} AND {where} AND length({column}) >= ?"
        for id, value in await tx.fetch(sql, session.id, turn.id, *args, LONG_BYTES):
            # A value that does not start as JSON has been packed or shared already.
            if value.startswith(b"{") and (stored := originals.shared(value)) is not value:
                sql = f"UPDATE {table} SET {column} = ? WHERE {own} AND {key} = ?"
                await tx.execute(sql, stored, session.id, turn.id, id)


async def whole_calls(tx: Transaction, session: str, where: str, *args: object) -> list[CallRow]:
    """Select some of a session's calls, each with all of its result."""
    restorer, calls = Restorer(tx, session), await select(tx, CallRow, f"session = ? AND {where}", session, *args)
    for call in calls:
        if is_shared(call.result):
            call.result = await restorer.whole(call.turn, call.result)
    return calls


def _long_texts(value: bytes) -> Iterator[tuple[int, int]]:
    """Where the long runs between quotes are. Equal bytes can be shared whether or not they are a whole string."""
    start = 0
    for quote in _QUOTE.finditer(value) if len(value) >= LONG_BYTES else ():
        if quote.start() - start >= LONG_BYTES:
            yield start, quote.start()
        start = quote.end()
