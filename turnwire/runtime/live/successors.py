"""Taking up interrupted turns and queued messages, as fast as this process has room for them."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from functools import partial

from turnwire.runtime.database import logger
from turnwire.runtime.live.hooks import Hooks
from turnwire.runtime.live.run import Work
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import Transaction
from turnwire.runtime.sql import admission, succession
from turnwire.runtime.sql.admission import Admission
from turnwire.runtime.sql.ending import Settled
from turnwire.runtime.sql.succession import Owed

MAX_FAILURES = 3
"""How often an application's agent function or `on_admit` may fail for a successor, before that is given up."""
FAILURE_SECONDS = 1
UNWANTED_SECONDS = 10
"""How long a runtime that continues no turns leaves a successor to one that does."""

_FAILED = "The turn could not be continued. The runtime's log says why."
_NOT_STARTED = "The queued message's turn could not be started. The runtime's log says why."
_UNWANTED = "No runtime that continues interrupted turns took this one up."
_OVERTAKEN = ("STALE_TURN", "SESSION_BUSY", "FINALIZATION_PENDING", "SESSION_NOT_FOUND", "SESSION_DELETED")
"""Another host has taken the turn up, or it was aborted or deleted."""
_NOT_NOW = ("SESSION_POISONED", "QUARANTINED", "OWNERSHIP_LOST", "STORAGE_FAILED", "DRAINING", "TOO_BUSY")


class Successors:
    """`start` admits a turn and runs it. It counts the turn among the live ones before it returns."""

    def __init__(self, work: Work, hooks: Hooks, start: Callable[[Admission], Awaitable[object]]) -> None:
        self._work = work
        self._database = work.database
        self._hooks = hooks
        self._start = start
        self._starting: set[str] = set()
        self._failures: dict[str, tuple[int, float]] = {}  # By turn: how many, and when to try again.

    async def note_backlog(self) -> None:
        """Learn, before any request is taken, whether there are successors that come ahead of it."""
        if self._work.continue_interrupted and self._work.max_turns is not None:
            self._work.has_backlog = len(await self._database.read(self._owed)) >= self._work.max_turns

    async def take_up(self) -> None:
        """Start as many owed turns as there is room for, and end those that are not to run."""
        work, owed = self._work, await self._database.read(self._owed)
        self._failures = {each.turn: self._failures[each.turn] for each in owed if each.turn in self._failures}
        due, ending = [], []
        for each in owed:
            failures, when = self._failures.get(each.turn, (0, 0))
            is_wanted = each.queued or work.continue_interrupted
            if each.queued and failures >= MAX_FAILURES:
                ending.append(
                    self._end(each.session, partial(succession.give_up_queued, request=each.queued), _NOT_STARTED)
                )
            elif each.aborting or failures >= MAX_FAILURES:
                ending.append(self.give_up(each.session, each.turn))
            elif not is_wanted and each.seconds > UNWANTED_SECONDS:
                ending.append(self.give_up(each.session, each.turn, _UNWANTED))
            elif each.queued and each.turn in work.live_turns:  # Its sender has yet to hear that it is queued.
                continue
            elif is_wanted and each.turn not in self._starting and when <= time.monotonic():
                due.append(each)
        taken = [] if work.is_draining else due[: work.room]
        work.has_backlog = len(taken) < len(due)
        for each in random.sample(taken, len(taken)):  # Hosts that went in one order would race for the same turns.
            self._starting.add(each.turn)
            work.spawn(
                self._follow_up(each, self._start(each.queued or admission.continuation(each.session, each.turn)))
            )
        for error in filter(None, await asyncio.gather(*ending, return_exceptions=True)):
            raise error

    async def give_up(self, session: str, turn: str, why: str = _FAILED) -> None:
        """End the successor that this turn is owed, if any, without running it: as aborted, or else for this reason."""
        await self._end(session, partial(succession.give_up, turn=turn), why)

    async def _end(self, session: str, write: Callable[..., Awaitable[Settled | None]], why: str) -> None:
        if settled := await self._database.write(session, partial(write, why=why, callbacks=self._work.callbacks)):
            self._database.feed.announce(session)
            self._hooks.deliver(settled.turn)
            if settled.has_queue:
                self._work.call_for_take_up()

    async def _owed(self, tx: Transaction) -> list[Owed]:
        """A guest leaves them to the store's application, if that has callbacks."""
        owed = await succession.owed(tx)
        return [] if owed and await self._work.callbacks.lacking(tx, "on_admit", "on_settle", "after_turn") else owed

    async def _follow_up(self, owed: Owed, started: Awaitable[object]) -> None:
        try:
            await started
        except Exception as error:
            if not (isinstance(error, Refused) and error.code in _OVERTAKEN + _NOT_NOW):
                verb = "started" if owed.queued else "continued"
                logger.exception("Turn %s of session %r could not be %s.", owed.turn, owed.session, verb)
                failures, _ = self._failures.get(owed.turn, (0, 0))
                self._failures[owed.turn] = failures + 1, time.monotonic() + FAILURE_SECONDS
        finally:
            self._starting.remove(owed.turn)
