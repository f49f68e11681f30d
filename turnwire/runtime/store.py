"""Looking after a store: deleting, importing and releasing sessions, and shutting down in good order."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Mapping
from functools import partial
from typing import Any

from turnwire.adapters.agent_cli import held
from turnwire.blocks.jsontext import encodable
from turnwire.runtime.database import Reading, T, Writing
from turnwire.runtime.live.run import Work
from turnwire.runtime.reader import Location, Reader
from turnwire.runtime.refused import Refused, check_ids, draining, not_ready
from turnwire.runtime.rows import SessionRow, Transaction, WorkerRow
from turnwire.runtime.sql import export, forking, owners, queue, upkeep
from turnwire.runtime.sql.callbacks import Callbacks, SessionCallback, forget
from turnwire.runtime.sql.export import Contents, ExportParser
from turnwire.runtime.sql.rules import require_free

Lines = Iterable[bytes | str] | AsyncIterable[bytes | str]


class Store(Reader):
    """Opens a store for maintenance: it can also delete, import and release sessions, but runs no turns.

    Args:
        database: The path of a SQLite file, `":memory:"`, or a `postgresql://` URL.
        wait: On opening, wait for another process to give up the store, instead of being refused.
        drain_timeout: The seconds that `drain` and `close` give to work under way. None waits for ever.
        guest: This process is not the store's application, and leaves to that whatever would run its callbacks.
    """

    def __init__(
        self, database: Location, *, wait: bool = False, drain_timeout: float | None = 30, guest: bool = False
    ) -> None:
        super().__init__(database)
        self._wait = wait
        self.drain_timeout = drain_timeout
        self._callbacks = Callbacks(guest=guest)
        self._work = Work(self._database, self._callbacks)
        self._opening: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None

    def on_delete(self, callback: SessionCallback) -> SessionCallback:
        """Add `await callback(tx, session)` to the transaction that completes a deletion."""
        self._callbacks.delete.append(callback)
        return callback

    async def open(self) -> None:
        """Make or migrate the store, and take the right to write to it."""
        if self.state == "draining":
            raise draining()
        self._check_loop()
        self._loop = asyncio.get_running_loop()
        self._opening = self._opening or self._work.spawn(self._become_ready())
        try:
            await self._opening
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if caller and not caller.cancelling():
                raise draining() from None
            raise

    async def drain(self, timeout: float | None = None) -> None:
        """Refuse new work, and wait for what is under way. After `timeout` seconds, stop it and wait for that.

        The default is the `drain_timeout`. Reading still works afterwards.
        """
        self._check_loop_unless_closed()
        self.state = "draining"
        if self._opening:
            self._opening.cancel()
        self._work.begin_drain()
        try:
            async with asyncio.timeout(self.drain_timeout if timeout is None else timeout):
                await self._until_drained()
        except TimeoutError:
            self._work.reach_deadline()
            await self._work.until_idle()
        self._database.feed.close()

    async def close(self) -> None:
        """Drain, then give up the right to write. To call it again does no harm."""
        self._check_loop_unless_closed()
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def __aexit__(self, *exc_info: object) -> None:
        if isinstance(exc_info[1], (asyncio.CancelledError, KeyboardInterrupt)):
            self._work.reach_deadline()
        await self.close()

    async def delete(self, session: str) -> None:
        """Remove a session and all that is stored about it. To delete one that is gone succeeds."""
        self._accept(session)
        with self._work.hold():
            await upkeep.delete(self._database, self._callbacks, session, owner=self._owner)
            await self._database.scrub()

    async def update(
        self, session: str, *, owner: str | None = None, metadata: Mapping[str, Any] | None = None
    ) -> None:
        """Change whose a session is, or what is noted about it, also while a turn runs.

        Args:
            session: The session's id.
            owner: The id of the user whose session it becomes.
            metadata: A JSON object, such as a title. It takes the place of the old one.
        """
        labels = owners.checked_labels(self._own(owner), metadata)
        await self._write(session, partial(owners.update, labels=labels))
        self._database.feed.announce(session)  # The former owner's followers have to look again.

    async def withdraw(self, session: str, id: str) -> None:
        """Take back a session's queued message, by its `id`. To do it twice succeeds."""
        check_ids(session, id)
        await self._write(session, partial(queue.withdraw, id=id))
        self._database.feed.announce(session)
        self._work.may_take_up.set()  # The message behind it may be due.

    async def fork(self, session: str, new_session: str, *, at: str | None = None) -> None:
        """Make a new session with a copy of another's standing turns, owner and metadata.

        Args:
            session: The id of the source.
            new_session: An id that no session has.
            at: The last turn to copy, which must have ended. By default, the latest.
        """
        check_ids(session, at)
        check_ids(new_session)
        source = await self._read_session(session, lambda tx: forking.source(tx, session, at))
        contents = await _parsed(forking.lines_of(source), new_session)
        await self._write(new_session, partial(forking.create, contents=contents))
        self._database.feed.announce(new_session)

    async def release(self, session: str, reason: str) -> None:
        """End a session's quarantine, on an operator's word that its processes have stopped. The `reason` is kept."""
        if not reason.strip():
            raise Refused("INVALID_INPUT", "Give a reason for the release. It is kept with the session.")
        await self._write(session, partial(upkeep.release, reason=encodable(reason)))

    async def forget_callbacks(self) -> None:
        """Tell guests that the store's application has no callbacks. One that has says so again when it starts."""
        self._accept(None)
        with self._work.hold():
            await self._database.write("", forget)

    async def write(self, session: str, work: Reading[T]) -> T:
        """Run `await work(tx)` as one transaction, while the session is locked and free to take a turn."""

        async def if_free(tx: Transaction, row: SessionRow) -> T:
            await require_free(tx, row, "write")
            return await work(tx)

        return await self._write(session, if_free)

    async def import_session(self, lines: Lines, *, session: str | None = None) -> str:
        """Store an exported session, whole or not at all, and give its id. To import it again changes nothing.

        Args:
            lines: What `export_session` gave, as text or bytes.
            session: An id to store it under, in place of its own.
        """
        self._accept(session)
        with self._work.hold():
            contents = await _parsed(lines, session)
            id = contents.session.id
            owners.Labels(self._owner).put_on(contents.session)
            await self._transact(id, partial(export.restore, contents=contents))
            self._database.feed.announce(id)
            return id

    async def export_session(self, session: str) -> AsyncGenerator[bytes]:
        """Stream a session as lines of JSON, which `import_session` takes. It cannot be deleted meanwhile."""
        check_ids(session)
        self._accept(session)
        worker = WorkerRow(session, "", "export", secrets.token_hex(8))
        try:
            boundary = await self._write(session, partial(export.begin_export, worker=worker))
            async for line in self._export_lines(boundary):
                yield line
        finally:
            await asyncio.shield(self._work.spawn(self._work.end_worker(worker)))

    async def _become_ready(self) -> None:
        await self._open()
        self.state = "ready"

    async def _open(self) -> None:
        await self._database.open(wait=self._wait)

    async def _until_drained(self) -> None:
        await self._work.until_idle()

    async def _close(self) -> None:
        await self.drain()
        await held.end(lambda each: self._work in each.owners)
        await super().close()

    def _accept(self, session: str | None) -> None:
        """Refuse new work unless this process can take it."""
        if self.state == "starting":
            raise not_ready()
        if self.state == "draining":
            raise draining()
        self._check_loop()
        if session is not None:
            check_ids(session)
            self._check_poison(session)

    def _check_poison(self, session: str) -> None:
        """One owner's view does this in the transaction instead, once it knows that the session is theirs."""
        if not self._owner:
            self._database.failed_writes.check_session(session)

    def _check_loop_unless_closed(self) -> None:
        """A store whose loop has gone can still be closed, which gives up the election."""
        if self._loop and not self._loop.is_closed():
            self._check_loop()

    async def _write(self, session: str, work: Writing[T]) -> T:
        self._accept(session)
        with self._work.hold():
            return await self._transact(session, work)

    async def _transact(self, session: str, work: Writing[T], *, pure: bool = False) -> T:
        async def if_visible(tx: Transaction, row: SessionRow) -> T:
            owners.require_visible(row, self._owner)
            self._database.failed_writes.check_session(session)
            return await work(tx, row)

        self._check_poison(session)
        try:
            return await self._database.write(session, if_visible if self._owner else work, pure=pure)
        except Refused as refusal:
            if refusal.code == "SESSION_BUSY":  # A turn's owner knows sooner than the store that it is stuck.
                self._database.failed_writes.check_turn(refusal.turn_id)
            raise


async def _parsed(lines: Lines, session: str | None) -> Contents:
    parser = ExportParser(session)
    async for line in _each(lines):
        parser.feed(line)
    return parser.close()


async def _each(lines: Lines) -> AsyncIterator[bytes | str]:
    if isinstance(lines, AsyncIterable):
        async for line in lines:
            yield line
        return
    for number, line in enumerate(lines, 1):
        yield line
        if number % 1000 == 0:  # A long file must not hold up live turns.
            await asyncio.sleep(0)
