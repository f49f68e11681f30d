"""One copy of each long text. A photo or a large result belongs in a turn's messages, in its log and in its call's row.

While the turn runs, a result is only in the log. An ended turn's messages never change, so from then on the other rows
only say where in them the text is.
"""

import re
from collections.abc import Iterator

from msgspec import msgpack

from turnwire.blocks.events import ToolResult
from turnwire.runtime.rows import SessionRow, Transaction, TurnRow

LONG_BYTES = 32_768
IN_LOG = b"\2"
"""Stands in a call's row for the `tool.result` that its turn's log has for it."""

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


def is_long(result: ToolResult) -> bool:
    return len(result.text) + sum(len(part.get("data") or "") for part in result.parts or ()) >= LONG_BYTES


def is_shared(stored: bytes) -> bool:
    return stored.startswith(_MARK)


async def share(tx: Transaction, session: SessionRow, turn: TurnRow) -> None:
    """Take the copies out of an ended turn's log."""
    # The turn may have gone, or have another ending since a failover.
    rows = await tx.fetch(f"{_MESSAGES} AND ended = ?", session.id, turn.id, turn.ended)
    if session.deleting or not rows:
        return
    originals = Originals(rows[0][0])
    own = "session = ? AND turn = ? AND last_seq BETWEEN ? AND ?"
    sql = f"SELECT last_seq, lines FROM turnwire_batches WHERE {own} AND length(lines) >= ?"
    for seq, lines in await tx.fetch(sql, session.id, turn.id, turn.first_seq, turn.last_seq, LONG_BYTES):
        # Lines that do not start as JSON have been packed or shared already.
        if lines.startswith(b"{") and (stored := originals.shared(lines)) is not lines:
            await tx.execute(
                f"UPDATE turnwire_batches SET lines = ? WHERE {own}", stored, session.id, turn.id, seq, seq
            )


def _long_texts(value: bytes) -> Iterator[tuple[int, int]]:
    """Where the long runs between quotes are. Equal bytes can be shared whether or not they are a whole string."""
    start = 0
    for quote in _QUOTE.finditer(value) if len(value) >= LONG_BYTES else ():
        if quote.start() - start >= LONG_BYTES:
            yield start, quote.start()
        start = quote.end()
