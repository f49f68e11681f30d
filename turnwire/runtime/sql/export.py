"""Exporting and importing a session, as JSON lines.

An export holds only facts: the history and the totals are worked out again on import.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct, field
from msgspec.structs import replace

from turnwire.blocks.events import (
    BlockDelta,
    BlockEnd,
    Event,
    Json,
    Native,
    StreamEnd,
    ToolCallEnd,
    ToolResult,
    TurnEnd,
    TurnStart,
)
from turnwire.blocks.messages import Message, checked_input, validate
from turnwire.blocks.retry import rewound
from turnwire.blocks.state import TurnState
from turnwire.runtime import log, sharing
from turnwire.runtime.log import PAGE, Batch, encode, encode_events, from_lines
from turnwire.runtime.refused import Refused, check_id, corrupt, session_deleted, session_not_found
from turnwire.runtime.rows import NULL, CallRow, SessionRow, Transaction, TurnRow, WorkerRow, find, save, select
from turnwire.runtime.sql import rules, running
from turnwire.runtime.sql.admission import open_turn
from turnwire.runtime.sql.ending import close_turn
from turnwire.runtime.sql.line import Rewind, back_to
from turnwire.runtime.sql.owners import checked_labels
from turnwire.runtime.sql.rules import require_free
from turnwire.runtime.views import Release


class Contents(NamedTuple):
    """The rows of a session, or of a stretch of one."""

    session: SessionRow
    turns: list[TurnRow]
    calls: list[CallRow]
    batches: list[Batch]


async def begin_export(tx: Transaction, session: SessionRow, worker: WorkerRow | None) -> SessionRow:
    """Fix the boundary. All that precedes it is settled, and so never changes. A worker keeps deletion away."""
    if not session.exists:
        raise session_not_found(session.id)
    await rules.verify(tx, session)
    await require_free(tx, session, "export")
    if worker:
        await running.start_worker(tx, session, worker)
    return session


async def stretch(tx: Transaction, boundary: SessionRow, after: int) -> Contents:
    """The next page of the log, with the turns that start in it and their calls."""
    id = boundary.id
    session = await find(tx, SessionRow, id)
    if not session or session.deleting or session.root != boundary.root:
        raise session_deleted(id)
    batches = await log.page(tx, id, after, boundary.last_seq)
    if not batches:
        raise corrupt(id, f"its log stops at entry {after}")
    starting, span = "session = ? AND first_seq > ? AND first_seq <= ?", (id, after, batches[-1].last_seq)
    turns = await select(tx, TurnRow, starting, *span)
    where = f"turn IN (SELECT id FROM turnwire_turns WHERE {starting}) ORDER BY started, block"
    return Contents(boundary, turns, await log.calls(tx, id, where, *span), batches)


async def restore(tx: Transaction, session: SessionRow, contents: Contents) -> None:
    """Store a whole session, unless it is here already. It may have gone on since."""
    if session.exists and not session.deleting:
        sql = "SELECT id, messages FROM turnwire_turns WHERE session = ? AND last_seq <= ? ORDER BY first_seq"
        stored = await tx.fetch(sql, session.id, contents.session.last_seq)
        if [tuple(row) for row in stored] == [(turn.id, turn.messages) for turn in contents.turns]:
            return
        raise Refused("SESSION_EXISTS", f"A different session is named {session.id!r}. Import under another id.")
    await require_free(tx, session, "write")
    contents.session.updated = contents.session.active = tx.now  # Or expiry might take it at once.
    contents.session.imported = tx.now
    for row in (contents.session, *contents.turns):
        await save(tx, row)
    originals = {turn.id: sharing.Originals(turn.messages) for turn in contents.turns}
    for call in contents.calls:
        await save(tx, replace(call, result=originals[call.turn].shared(call.result)))
    for batch in contents.batches:
        await log.insert(tx, session.id, replace(batch, lines=originals[batch.turn].shared(batch.lines)))


Time = Annotated[float, Meta(ge=0, le=2**35)]
_Plain = Annotated[str, Meta(pattern=r"^[^\x00]*$")]  # It goes into a text column, which cannot hold NUL.


class SessionLine(Struct, tag="session", omit_defaults=True):
    format: Literal[1, 2]
    id: str
    resumable: _Plain | None = field(name="stash")
    quarantine: _Plain | None
    releases: list[Release]
    owner: str | None = None
    metadata: Json | None = None


class TurnLine(Struct, tag="turn"):
    id: str
    digest: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    context: Any
    supplied: list[Any] | None


class CallLine(Struct, tag="call"):
    started: Time
    call: ToolCallEnd
    result: ToolResult | None


class EntryLine(Struct, tag="entry"):
    seq: int
    turn: str
    time: Time
    event: Raw


class EndLine(Struct, tag="end"):
    """Without it, the file was cut short."""

    last_seq: int


Line = SessionLine | TurnLine | CallLine | EntryLine | EndLine
_lines = msgspec.json.Decoder(Line)
_decode = msgspec.json.decode


def first_line(session: SessionRow) -> bytes:
    releases, metadata = _decode(session.releases), _decode(session.metadata or NULL)
    return _text(
        SessionLine(2, session.id, session.resumable, session.quarantine, releases, session.belongs_to, metadata)
    )


def last_line(session: SessionRow) -> bytes:
    return _text(EndLine(session.last_seq))


def lines_of(stretch: Contents) -> Iterator[bytes]:
    starting = {turn.first_seq: turn for turn in stretch.turns}
    for batch in stretch.batches:
        if turn := starting.get(batch.first_seq):
            supplied = _decode(turn.supplied) if turn.history_seq == turn.first_seq else None
            yield _text(TurnLine(turn.id, turn.digest, _decode(turn.context), supplied))
            for call in stretch.calls:
                if call.turn == turn.id:
                    yield _text(CallLine(call.started, _decode(call.intent), _decode(call.result)))
        for seq, event in enumerate(batch.lines.splitlines(), batch.first_seq):
            yield _text(EntryLine(seq, batch.turn, batch.time, Raw(event)))


def _text(line: Line) -> bytes:
    return encode(line) + b"\n"


class ExportParser:
    """Checks an export line by line, and makes its rows. No I/O."""

    def __init__(self, id: str | None) -> None:
        self._contents = Contents(SessionRow(id or ""), [], [], [])
        self._session = self._contents.session
        self._number = 0
        self._header: SessionLine | None = None
        self._ended = False
        self._requests: set[str] = set()
        self._turn_ids: set[str] = set()
        self._turn: TurnLine | None = None
        self._row: TurnRow | None = None
        self._state = TurnState()
        self._history: list[Message] = []
        self._run: list[Event | Json] = []  # Entries with one time, which become a batch.
        self._time = 0.0

    def feed(self, line: bytes | str) -> None:
        self._number += 1
        try:
            text = (line if isinstance(line, str) else line.decode()).removeprefix("\ufeff")
            if text.strip():
                self._add(_lines.decode(text))
        except (ValueError, RecursionError, Refused) as error:
            cause = error.message if isinstance(error, Refused) else error
            raise Refused("INVALID_IMPORT", f"Cannot import line {self._number}: {cause}") from None

    def close(self) -> Contents:
        if not self._header:
            raise Refused("INVALID_IMPORT", "Cannot import line 1: the export is empty.")
        if not self._ended:
            raise Refused("INVALID_IMPORT", f"Cannot import line {self._number + 1}: the export was cut short.")
        return self._contents

    def _add(self, line: Line) -> None:
        _require(not self._ended, "it follows the end of the export")
        if isinstance(line, SessionLine):
            _require(not self._header, "an export holds one session")
            self._header, self._session.id = line, self._session.id or line.id
            check_id(self._session.id, "session")
            _require((line.quarantine or "").isprintable(), "its quarantine is not printable text")
            checked_labels(line.owner, line.metadata).put_on(self._session)
            return
        _require(self._header, "an export starts with a `session` line")
        match line:
            case TurnLine():
                _require(not self._turn, "the turn before it has no `turn.end`")
                _require(line.id not in self._turn_ids, "an earlier turn has this id")
                check_id(line.id, "turn")
                validate(line.supplied or [])
                self._turn = line
                self._turn_ids.add(line.id)
            case CallLine():
                check_id(line.call.block, "block")
                key = self._session.id, self._open_turn().id, line.call.block
                self._contents.calls.append(CallRow(*key, line.started, encode(line.call), encode(line.result)))
            case EntryLine():
                self._add_entry(line, *from_lines(bytes(line.event)))
            case EndLine():
                self._finish(line)

    def _open_turn(self) -> TurnLine:
        if not self._turn:
            raise ValueError("it belongs to no open turn.")
        return self._turn

    def _add_entry(self, line: EntryLine, event: Event) -> None:
        session, turn = self._session, self._open_turn()
        _require(line.seq == session.last_seq + 1, f"its seq should be {session.last_seq + 1}")
        _require(line.turn == turn.id, "it belongs to no open turn")
        _require(not isinstance(event, StreamEnd), "a turn holds no `stream.end`")
        _require(isinstance(event, TurnStart) == (not self._row), "a turn has one `turn.start`, which comes first")
        if line.time != self._time or len(self._run) == PAGE or isinstance(event, TurnEnd):
            self._end_batch(turn.id)
        if isinstance(event, TurnStart):
            self._row = self._start_turn(turn, event, line.time)
        if isinstance(event, (BlockDelta, BlockEnd)):
            self._check_block(event)
        self._state.extend([event])
        # A later release's event is stored as it came, for that release to read.
        is_unknown = isinstance(event, Native) and _decode(line.event)["type"] != event.type
        self._run.append(_decode(line.event) if is_unknown else event)
        session.last_seq, self._time = line.seq, line.time
        if self._row and isinstance(event, TurnEnd):
            self._end_turn(self._row, event)

    def _check_block(self, event: BlockDelta | BlockEnd) -> None:
        block = self._state.blocks.get(event.block)
        if not block or block.end:
            raise ValueError("its block is not open.")
        if isinstance(event, BlockEnd):
            _require(event.replaced or event.text == "".join(block.deltas), "its text is not its block's deltas joined")

    def _start_turn(self, turn: TurnLine, start: TurnStart, time: float) -> TurnRow:
        _require(start.previous == self._session.head, "its predecessor is not the turn before it")
        if start.input is not None:
            checked_input(start.input)
        if start.request_id is not None:
            check_id(start.request_id, "request")
            _require(start.request_id not in self._requests, "an earlier turn has this request id")
            self._requests.add(start.request_id)
        supplied = None if turn.supplied is None else encode(turn.supplied)
        if start.message_id is not None:
            check_id(start.message_id, "message")
        rewind = None
        if start.retried:
            _require(
                start.previous and supplied is None and start.input is None, "a retry follows a turn, with no input"
            )
            _require(0 <= start.retried.kept <= len(self._history), "it keeps more messages than there are")
            rewind = Rewind(self._history, rewound(self._history, start.retried), self._contents.turns[-1].pending)
        if start.replaces is not None:
            _require(start.input is not None, "a turn that replaces another has an input")
            rewind = self._take_off(start.replaces)
        if turn.supplied is not None:
            self._history = list(turn.supplied)
        elif rewind:
            self._history = list(rewind.left)
        return open_turn(self._session, turn.id, start, turn.digest, encode(turn.context), supplied, time, rewind)

    def _take_off(self, id: str) -> Rewind:
        standing = [row for row in self._contents.turns if row.replaced is None]
        first = next((row for row in standing if row.id == id), None)
        if not first:
            raise ValueError("the turn that it replaces is not in the history.")
        earlier = []
        for row in standing:
            if row.first_seq >= first.first_seq:
                row.replaced = self._session.last_seq + 1
            elif row.first_seq >= first.history_seq:
                earlier.append((row.position, row.supplied, row.messages))
        return back_to(self._session, first, earlier)

    def _end_turn(self, row: TurnRow, end: TurnEnd) -> None:
        _require(not self._state.attempt_ending(None), "the turn ends with a block or a message still open")
        self._end_batch(row.id)
        row.ending, row.messages = encode(end), encode(self._state.messages())
        self._history += self._state.messages()
        close_turn(self._session, row, end, self._time)
        self._contents.turns.append(row)
        self._turn, self._row, self._state = None, None, TurnState()

    def _end_batch(self, turn: str) -> None:
        if self._run:
            last = self._session.last_seq
            first = last - len(self._run) + 1
            self._contents.batches.append(Batch(turn, first, last, self._time, encode_events(self._run)))
            self._run = []

    def _finish(self, line: EndLine) -> None:
        session, header = self._session, self._header
        assert header
        _require(not self._turn, "the last turn has no `turn.end`")
        _require(0 < line.last_seq == session.last_seq, f"{session.last_seq} entries came before it")
        _require(header.resumable in (None, *self._turn_ids), "the session's `stash` names none of its turns")
        session.resumable, session.quarantine = header.resumable, header.quarantine
        session.releases = encode(header.releases)
        self._ended = True


def _require(condition: object, flaw: str) -> None:
    if not condition:
        raise ValueError(f"{flaw}.")
