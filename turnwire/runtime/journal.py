"""A live turn's way into the log. One commit is in flight at a time, and all that arrives meanwhile joins the next."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from turnwire.blocks.events import Event, ToolCallEnd, ToolResult
from turnwire.loop.hooks import Recorder
from turnwire.runtime import processes
from turnwire.runtime.codec import encode, encode_events
from turnwire.runtime.database import Writing
from turnwire.runtime.rows import Claim, WorkerRow
from turnwire.runtime.transactions import running
from turnwire.runtime.transactions.log import Append

TICK = 0.02
"""Seconds between commits of streamed events. All turns keep the same beat, so that they share a commit and a wake-up.

A call's intent, a result and the ending do not wait for it.
"""
MAX_BACKLOG = 2000
MAX_BACKLOG_BYTES = 2**20
"""The provider's stream is held back while so many events, or bytes, wait."""


class Journal(Recorder):
    def __init__(self, claim: Claim, last_seq: int, commit: Callable[[Append], Awaitable[None]]) -> None:
        self._claim = claim
        self._last_seq = last_seq
        self._commit = commit
        self._loop = asyncio.get_running_loop()
        self._lines: list[bytes] = []
        self._backlog = 0
        self._bytes = 0
        self._steps: list[Writing[None]] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._flushing: asyncio.Task[None] | None = None
        self._error: Exception | None = None

    def append(self, events: Sequence[Event]) -> None:
        self._lines.append(encode_events(events))
        self._backlog += len(events)
        self._bytes += len(self._lines[-1])
        self._flush_on_the_tick()

    async def pace(self) -> None:
        if self._backlog >= MAX_BACKLOG or self._bytes >= MAX_BACKLOG_BYTES:
            await self.record()

    async def call_started(self, call: ToolCallEnd) -> None:
        await self.record(partial(running.start_call, turn=self._claim.turn, block=call.block, intent=encode(call)))

    async def call_finished(self, result: ToolResult) -> None:
        turn, block = self._claim.turn, result.block or ""
        await self.record(partial(running.finish_call, turn=turn, block=block, result=encode(result)))

    async def process_started(self, pid: int) -> None:
        await self.record(partial(running.start_worker, worker=self._process(pid, processes.identify(pid))))

    async def process_ended(self, pid: int) -> None:
        await self.record(partial(running.end_worker, worker=self._process(pid)))

    async def record(self, *steps: Writing[None]) -> None:
        """Commit these steps after the events so far, and wait. To cancel the wait does not take them back."""
        self._steps += steps
        self._waiters.append(waiter := self._loop.create_future())
        self._flush()
        await waiter

    async def close(self, *steps: Writing[None]) -> Append:
        """Give the last commit, with these steps, to a caller that will make it."""
        if self._flushing:
            await self._flushing
        self._cancel_timer()
        if self._error:
            raise self._error
        self._steps += steps
        return self._take()

    def _process(self, pid: int, identity: processes.Process | None = None) -> WorkerRow:
        return WorkerRow(self._claim.session, self._claim.turn, "process", str(pid), detail=encode(identity))

    def _flush_on_the_tick(self) -> None:
        if self._backlog and not (self._flushing or self._timer):
            self._timer = self._loop.call_at((self._loop.time() // TICK + 1) * TICK, self._flush)

    def _flush(self) -> None:
        self._cancel_timer()
        self._flushing = self._flushing or self._loop.create_task(self._commit_all())

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def _commit_all(self) -> None:
        while self._flushing:
            append, waiters = self._take(), self._waiters
            self._waiters = []
            if not self._error:  # Nothing may follow a gap.
                try:
                    await self._commit(append)
                except Exception as error:
                    self._error = error
            for waiter in waiters:
                self._answer(waiter)
            if not self._waiters:
                self._flushing = None
        self._flush_on_the_tick()

    def _take(self) -> Append:
        after, self._last_seq = self._last_seq, self._last_seq + self._backlog
        append = Append(self._claim, after, self._last_seq, b"".join(self._lines), self._steps)
        self._backlog, self._bytes, self._lines, self._steps = 0, 0, [], []
        return append

    def _answer(self, waiter: asyncio.Future[None]) -> None:
        if waiter.cancelled():
            return
        if self._error:
            waiter.set_exception(self._error)
        else:
            waiter.set_result(None)
