"""Reading a store. Anyone may, at any time, and it changes nothing."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Literal, Self

from turnwire.adapters.agent_cli.secrets import hide_store
from turnwire.blocks.messages import Message
from turnwire.extras import needs_extra
from turnwire.loop.outcome import Outcome
from turnwire.runtime.database import LEASE_SECONDS, Database, Reading, T, Transaction, Unreachable, Unusable
from turnwire.runtime.entries import Batch, Entry
from turnwire.runtime.feed import Watch
from turnwire.runtime.refused import Refused, check_id, check_ids, not_ready, session_deleted, session_not_found
from turnwire.runtime.rows import SessionRow
from turnwire.runtime.sql import export, reading
from turnwire.runtime.sql.log import MAX_SEQ, require_shown
from turnwire.runtime.sql.tables import get_session
from turnwire.runtime.sqlite.database import SqliteDatabase
from turnwire.runtime.views import CallRecord, Snapshot, Summary, TurnRecord

Location = str | os.PathLike[str] | Database
State = Literal["starting", "ready", "draining"]
Shown = tuple[int, str, float]
"""The last seq, the turn and the time of the latest batch that a reader was given."""

RECONNECT_SECONDS = 0.25


def database_at(location: Location, lease: float = LEASE_SECONDS) -> Database:
    if isinstance(location, Database):
        return location
    name = os.fspath(location)
    hide_store(name)
    if re.match(r"postgres(ql)?(\+\w+)?:", name, re.IGNORECASE):
        with needs_extra("postgres", Unusable):
            from turnwire.runtime.postgres.database import PostgresDatabase

        return PostgresDatabase(name, lease)
    if "://" in name or "password=" in name:  # It is no path, and an error about a path would repeat it.
        raise Unusable("A database is the path of a SQLite file, or a URL that starts with postgresql://.")
    return SqliteDatabase(location)


class Reader:
    """A passive view of a store. It never recovers or changes anything."""

    def __init__(self, database: Location) -> None:
        self.state: State = "starting"
        self._database = database_at(database)
        self._poisoned: dict[str, Refused] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def store_away(self) -> bool:
        """Whether the database is out of reach, or takes no writes, just now."""
        return self._database.away

    async def open(self) -> None:
        self._check_loop()
        self._loop = asyncio.get_running_loop()
        await self._database.open_passively()
        self.state = "ready"

    async def close(self) -> None:
        self.state = "draining"
        self._database.feed.close()
        await self._database.close()

    async def __aenter__(self) -> Self:
        try:
            await self.open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def sessions(self, *, after: str | None = None, limit: int = 100) -> list[Summary]:
        """One page of the sessions, by id. Pass the last id as `after` to get the next."""
        if after:
            check_id(after, "session")
        return await self.read(lambda tx: reading.summaries(tx, after or "", _count(limit), self._poisoned))

    async def snapshot(self, session: str, *, before: int | None = None, limit: int = 100) -> Snapshot:
        """A session at one boundary, with its last `limit` messages, or those that precede position `before`."""
        check_ids(session)
        stop = None if before is None else _count(before)
        return await self.read(lambda tx: reading.snapshot(tx, session, stop, _count(limit), self._poisoned))

    async def turn(self, session: str, turn: str | None = None) -> TurnRecord:
        """A turn's line of the ledger: by default, the latest."""
        check_ids(session, turn)
        return await self.read(lambda tx: reading.turn(tx, session, turn, self._poisoned))

    async def outcome(self, session: str, turn: str) -> Outcome | None:
        """A turn's outcome, or None until its ending is committed. Only a runtime knows the type of its `output`."""
        check_ids(session, turn)
        ended = await self.read(lambda tx: reading.ended(tx, session, turn))
        if not ended:
            return None
        earlier, state, context = ended
        return Outcome(earlier, state, None, context)

    async def history(self, session: str, turn: str) -> list[Message]:
        """The conversation with which a turn began, whether or not that turn has ended."""
        check_ids(session, turn)
        return await self.read(lambda tx: reading.history_before(tx, session, turn))

    async def calls(self, session: str, turn: str) -> list[CallRecord]:
        """The invocations of the agent's tools that a turn began."""
        check_ids(session, turn)
        return await self.read(lambda tx: reading.calls(tx, session, turn))

    async def events(
        self, session: str, *, after: int = 0, follow: bool = False, turn: str | None = None
    ) -> AsyncGenerator[Entry]:
        """The committed entries whose seq is above `after`, of the whole session or of one turn.

        With `follow` it waits for more: until that turn ends, or else until the store is drained or closed.
        """
        async with aclosing(self.batches(session, after=after, follow=follow, turn=turn)) as batches:
            async for batch in batches:
                for entry in batch.entries():
                    yield entry

    async def batches(
        self, session: str, *, after: int = 0, follow: bool = False, turn: str | None = None
    ) -> AsyncGenerator[Batch]:
        """`events`, a commit at a time and not yet decoded."""
        check_ids(session, turn)
        if follow and self._database.feed.poll is None:  # No wake-up would reach another loop.
            self._check_loop()
        after, root = _count(after), None
        shown: Shown | None = None
        with self._database.feed.watch(session) as watch:
            while True:
                try:
                    page = await self._page(watch, session, after, turn, root, shown)
                except Unreachable:
                    if not follow or watch.closed:
                        raise
                    self._check_stalled(turn)
                    await asyncio.sleep(RECONNECT_SECONDS)
                    continue
                root = page.root
                for batch in page.batches:
                    after, shown = batch.last_seq, (batch.last_seq, batch.turn, batch.time)
                    yield batch
                if not page.last:
                    continue
                if page.closed or not follow:
                    return
                self._check_stalled(turn)
                seen = page.through  # A cursor may be ahead of the log, and must not hide the turn's ending.
                while (fresh := await watch.next(seen)) and root:
                    seen = fresh.last_seq
                    if seen > after:
                        shown = seen, fresh.turn, fresh.time
                        yield fresh.after(after)
                        after = seen
                    if turn and fresh.ends_turn:
                        return
                if not fresh and watch.exhausted:
                    if turn:
                        raise Refused("DRAINING", f"The store was closed before turn {turn} had ended.", turn)
                    return

    async def export_session(self, session: str) -> AsyncGenerator[bytes]:
        """A consistent checkpoint of a session that has no unsettled turn, as lines of JSON."""
        check_ids(session)
        async with self._exporting(session) as boundary:
            yield export.first_line(boundary)
            after = 0
            while after < boundary.last_seq:
                stretch = await self.read(partial(export.stretch, boundary=boundary, after=after))
                after = stretch.batches[-1].last_seq
                for line in export.lines_of(stretch):
                    yield line
            yield export.last_line(boundary)

    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy a SQLite store to one file, as it stands at one moment. It may be in use, and need not be open here."""
        if not isinstance(self._database, SqliteDatabase):
            raise Refused("INVALID_INPUT", "Only a SQLite store is a file. Back up PostgreSQL with pg_dump.")
        await self._database.back_up(path)

    async def read(self, work: Reading[T]) -> T:
        """Run `await work(tx)` on one consistent view, such as to read the application's own tables."""
        if self.state == "starting":
            raise not_ready()
        if not isinstance(self._database, SqliteDatabase):  # SQLite is read on a thread, which can answer any loop.
            self._check_loop()
        return await self._database.read(work)

    async def _page(
        self, watch: Watch, session: str, after: int, turn: str | None, root: str | None, shown: Shown | None
    ) -> reading.Page:
        async def read_page(tx: Transaction) -> reading.Page:
            await require_shown(tx, session, shown)
            return await reading.page(tx, session, after, turn)

        watch.reset()
        page = await self.read(read_page)
        if root and page.root != root:
            raise session_deleted(session, turn)
        if turn and not page.root:
            raise session_not_found(session)
        return page

    def _check_loop(self) -> None:
        if self._loop not in (None, asyncio.get_running_loop()):
            raise RuntimeError(
                "The store was opened on another event loop, as by an earlier asyncio.run(). Open, use and close it on"
                " one loop. From another thread, use asyncio.run_coroutine_threadsafe()."
            )

    def _check_stalled(self, turn: str | None) -> None:
        """Raise if this process knows that a reader would wait in vain for the turn's ending."""

    @asynccontextmanager
    async def _exporting(self, session: str) -> AsyncIterator[SessionRow]:
        async def begin(tx: Transaction) -> SessionRow:
            return await export.begin_export(tx, await get_session(tx, session), None)

        yield await self.read(begin)


def _count(number: int) -> int:
    if not (isinstance(number, int) and 0 <= number <= MAX_SEQ):
        raise Refused("INVALID_INPUT", f"A cursor or a limit must be a whole number from 0 to {MAX_SEQ}.")
    return number
