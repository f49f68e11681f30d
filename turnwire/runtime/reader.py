"""Reading a store. Anyone may, at any time, and it changes nothing."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self, get_args

from turnwire.adapters.agent_cli.secrets import hide_store
from turnwire.blocks.messages import Message
from turnwire.extras import needs_extra
from turnwire.loop.outcome import Outcome
from turnwire.runtime.database import LEASE_SECONDS, Database, Reading, T, Unreachable, Unusable, Watch
from turnwire.runtime.log import MAX_SEQ, Batch, Entry, require_shown
from turnwire.runtime.refused import Refused, check_id, check_ids, not_ready, session_deleted, session_not_found
from turnwire.runtime.rows import SessionRow, Transaction, find, get_session
from turnwire.runtime.sql import export, line, reading
from turnwire.runtime.sql.format_one import FormatOne
from turnwire.runtime.sql.owners import Cursor, Order, SessionQuery, is_hidden, require_visible
from turnwire.runtime.sqlite.database import SqliteDatabase
from turnwire.runtime.views import CallRecord, Snapshot, StandingTurn, Summary, TurnRecord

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


@dataclass
class _Life:
    """What changes as a store opens and closes. Its views share it."""

    state: State = "starting"


class Reader:
    """Reads, follows, exports and backs up a store, beside whatever runs it. It never recovers or changes anything.

    Use it in `async with`, or call `open` and `close`.

    Args:
        database: The path of a SQLite file, or a `postgresql://` URL.
    """

    def __init__(self, database: Location) -> None:
        self._life = _Life()
        self._owner: str | None = None
        self._database = database_at(database)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._followed: dict[object, str] = {}  # The session of each caller who waits for a turn's ending.

    @property
    def state(self) -> State:
        """It is `starting` until it has opened, then `ready`, then `draining`."""
        return self._life.state

    @state.setter
    def state(self, state: State) -> None:
        self._life.state = state

    def for_owner(self, owner: str) -> Self:
        """Give a view in which only this `owner`'s sessions exist, and new ones are theirs.

        Each call checks the owner in the transaction that does its work. Only `read` and `backup` see everything.
        Open and close the original, not the view.
        """
        check_id(owner, "user")
        view = copy(self)
        view._owner = self._own(owner)
        return view

    @property
    def store_away(self) -> bool:
        """Whether the database is out of reach, or takes no writes, just now."""
        return self._database.away

    async def open(self) -> None:
        """Connect to the store, which must exist."""
        self._check_loop()
        self._loop = asyncio.get_running_loop()
        await self._database.open_passively()
        self.state = "ready"

    async def close(self) -> None:
        """Disconnect, and end the streams of all followers."""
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

    async def sessions(
        self, *, owner: str | None = None, order: Order = "id", after: Cursor | None = None, limit: int = 100
    ) -> list[Summary]:
        """List one page of the sessions.

        Args:
            owner: List only this owner's.
            order: By "id", or with "updated" the most recently `active` first.
            after: The last id of the page before. Give `(active, id)` to keep the place if that session moves or goes.
            limit: The most that the page may hold.
        """
        if after:
            check_id(after[-1] if isinstance(after, tuple) else after, "session")
        if owner is not None:
            check_id(owner, "user")
        if order not in get_args(Order):
            raise Refused("INVALID_INPUT", f'The order must be "id" or "updated"; got {order!r:.80}.')
        query = SessionQuery(self._own(owner), order, after, _count(limit))
        return await self._read(lambda tx: reading.summaries(tx, query, self._database.failed_writes.poisoned))

    async def summary(self, session: str) -> Summary:
        """Read how one session stands, without its messages."""

        async def summary(tx: Transaction) -> Summary:
            return await reading.summary(tx, await get_session(tx, session), self._database.failed_writes.poisoned)

        check_ids(session)
        return await self._read_session(session, summary)

    async def snapshot(self, session: str, *, before: int | None = None, limit: int = 100) -> Snapshot:
        """Read a session as it stands at one moment, to show it and then follow it from its `last_seq`.

        Args:
            session: The session's id.
            before: Give the messages that precede this position, in place of the last ones.
            limit: The most messages to give.
        """
        check_ids(session)
        stop = None if before is None else _count(before)
        poisoned = self._database.failed_writes.poisoned
        return await self._read_session(
            session, lambda tx: reading.snapshot(tx, session, stop, _count(limit), poisoned)
        )

    async def turn(self, session: str, turn: str | None = None) -> TurnRecord:
        """Read the record of a `session`'s `turn`: by default, the latest."""
        check_ids(session, turn)
        return await self._read_session(
            session, lambda tx: reading.turn(tx, session, turn, self._database.failed_writes.poisoned)
        )

    async def outcome(self, session: str, turn: str) -> Outcome | None:
        """Read the outcome of a `session`'s `turn`, or None until its ending is committed.

        Only a runtime can type its `output`.
        """
        check_ids(session, turn)
        ended = await self._read_session(session, lambda tx: reading.ended(tx, session, turn))
        if not ended:
            return None
        earlier, state, context = ended
        return Outcome(earlier, state, None, context)

    async def history(self, session: str, turn: str) -> list[Message]:
        """Read the conversation with which a `session`'s `turn` began, whether or not that turn has ended."""
        check_ids(session, turn)
        return await self._read_session(session, lambda tx: reading.history_before(tx, session, turn))

    async def line(self, session: str) -> list[StandingTurn]:
        """List the turns that stand in a `session`'s history today, oldest first. No replaced turn is among them."""
        check_ids(session)
        return await self._read_session(session, lambda tx: line.standing(tx, session))

    async def chain(self, session: str, turn: str) -> list[str]:
        """List a `session`'s turns that carry the same request as `turn`: the first, and each successor to it."""
        check_ids(session, turn)
        return await self._read_session(session, lambda tx: reading.turns_of_request(tx, session, turn))

    @contextmanager
    def following(self, session: str) -> Iterator[None]:
        """Count as a follower of the session's turn within a block, so that a drain which hands it over waits."""
        self._followed[token := object()] = session
        try:
            yield
        finally:
            del self._followed[token]

    async def calls(self, session: str, turn: str) -> list[CallRecord]:
        """List the invocations of the agent's tools that a `session`'s `turn` began."""
        check_ids(session, turn)
        return await self._read_session(session, lambda tx: reading.calls(tx, session, turn))

    async def events(
        self, session: str, *, after: int = 0, follow: bool = False, turn: str | None = None
    ) -> AsyncGenerator[Entry]:
        """Stream a session's committed entries.

        Args:
            session: The session's id. One that does not exist has no entries.
            after: Give only the entries whose seq is above this.
            follow: Wait for more, until `turn` ends or else until the store is drained or closed.
            turn: Give only this turn's entries and, with `follow`, those of the successors that continue it.
        """
        async with aclosing(self.batches(session, after=after, follow=follow, turn=turn)) as batches:
            async for batch in batches:
                for entry in batch.entries():
                    yield entry

    async def batches(
        self, session: str, *, after: int = 0, follow: bool = False, turn: str | None = None
    ) -> AsyncGenerator[Batch]:
        """Stream what `events` does, for the same arguments, but a commit at a time and not yet decoded."""
        check_ids(session, turn)
        if follow and self._database.poll is None:  # No wake-up would reach another loop.
            self._check_loop()
        after, root = _count(after), None
        shown: Shown | None = None
        following = self.following(session) if follow and turn else nullcontext()
        with following, self._database.feed.watch(session, self._database.poll) as watch:
            while True:
                try:
                    page = await self._page(watch, session, after, turn, root, shown)
                except Unreachable:
                    if not follow or watch.closed:
                        raise
                    self._database.failed_writes.check_turn(turn)
                    await asyncio.sleep(RECONNECT_SECONDS)
                    continue
                root = page.root
                for batch in page.batches:
                    after, shown = batch.last_seq, (batch.last_seq, batch.turn, batch.time)
                    yield batch
                if not page.last:
                    continue
                if follow and page.successor:
                    turn = page.successor
                    continue
                if page.closed or not follow:
                    return
                self._database.failed_writes.check_turn(turn)
                seen = page.through  # A cursor may be ahead of the log, and must not hide the turn's ending.
                # A turn that the log has not shown may be in another owner's session, which has taken this one's id.
                only = turn if turn or not self._owner else shown[1] if shown else ""
                while (fresh := await watch.next(seen)) and root and only in (None, fresh.turn):
                    seen = fresh.last_seq
                    if seen > after:
                        shown = seen, fresh.turn, fresh.time
                        yield fresh.after(after)
                        after = seen
                    if turn and fresh.ends_turn and not fresh.continues:
                        return
                if not fresh and watch.exhausted:
                    if turn:
                        raise Refused("DRAINING", f"The store was closed before turn {turn} had ended.", turn)
                    return

    async def export_session(self, session: str) -> AsyncGenerator[bytes]:
        """Stream a session as lines of JSON, which `import_session` takes. It must have no unsettled turn."""

        async def begin(tx: Transaction) -> SessionRow:
            return await export.begin_export(tx, await get_session(tx, session), None)

        check_ids(session)
        async for text in self._export_lines(await self._read_session(session, begin)):
            yield text

    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy a SQLite store to the file `path`, as it stands at one moment. It may be in use, or not open here."""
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

    async def _read(self, work: Reading[T]) -> T:
        """Read our own tables, in whichever format the store has now."""
        query = self._database.format_query

        async def in_either_format(tx: Transaction) -> T:
            return await work(FormatOne(tx) if query and (await tx.fetch(query))[0][0] == 1 else tx)

        return await self.read(in_either_format if query else work)

    async def _read_session(self, session: str, work: Reading[T]) -> T:
        async def if_visible(tx: Transaction) -> T:
            require_visible(await find(tx, SessionRow, session), self._owner)
            return await work(tx)

        return await self._read(if_visible if self._owner else work)

    def _own(self, owner: str | None) -> str | None:
        """The owner that a call names, or else this view's. A view can name no other."""
        if self._owner and owner not in (None, self._owner):
            raise Refused("INVALID_INPUT", "A view of one owner's sessions cannot name another owner.")
        return self._owner or owner

    async def _page(
        self, watch: Watch, session: str, after: int, turn: str | None, root: str | None, shown: Shown | None
    ) -> reading.Page:
        async def read_page(tx: Transaction) -> reading.Page:
            if self._owner and is_hidden(await find(tx, SessionRow, session), self._owner):
                return reading.NO_SESSION
            await require_shown(tx, session, shown)
            return await reading.page(tx, session, after, turn)

        watch.reset()
        page = await self._read(read_page)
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

    async def _export_lines(self, boundary: SessionRow) -> AsyncIterator[bytes]:
        yield export.first_line(boundary)
        after = 0
        while after < boundary.last_seq:
            stretch = await self._read_session(boundary.id, partial(export.stretch, boundary=boundary, after=after))
            after = stretch.batches[-1].last_seq
            for text in export.lines_of(stretch):
                yield text
        yield export.last_line(boundary)


def _count(number: int) -> int:
    if not (isinstance(number, int) and 0 <= number <= MAX_SEQ):
        raise Refused("INVALID_INPUT", f"A cursor or a limit must be a whole number from 0 to {MAX_SEQ}.")
    return number
