"""What the runtime's tests share. Nothing here depends on the kind of database."""

import asyncio
import itertools
from contextlib import contextmanager
from inspect import isawaitable

import pytest

import turnwire as tw
from turnwire.runtime.database import AmbiguousCommit, StorageError
from turnwire.runtime.reader import database_at
from turnwire.testing import ScriptedProvider, check_events
from turnwire.testing.waiting import PATIENCE


def agent(*scripts, always=None, **options):
    """With no scripts, it always says "Hello."."""
    return tw.Agent(ScriptedProvider(*scripts, always=always or (None if scripts else "Hello.")), **options)


async def talk(runtime, session="s", text="Hi", **options):
    return await (await runtime.send(session, text, **options)).outcome()


async def entries(reader, session="s", **options):
    return [entry async for entry in reader.events(session, **options)]


async def events(reader, session="s", kind=tw.Event):
    return [entry.event for entry in await entries(reader, session) if isinstance(entry.event, kind)]


async def exported(reader, session="s"):
    return [line async for line in reader.export_session(session)]


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not (await met if isawaitable(met := condition()) else met):  # noqa: ASYNC110
            await asyncio.sleep(0.005)


async def reaches(reader, *states, session="s"):
    async def reached():
        return (await reader.snapshot(session)).state in states

    await until(reached)
    return await reader.snapshot(session)


async def recovered(runtime, session="s"):
    """A dead owner's lease may have to run out first."""
    return await reaches(runtime, "idle", "error", "waiting", "quarantined", session=session)


@contextmanager
def refused(code, match=None):
    with pytest.raises(tw.Refused, match=match) as caught:
        yield caught
    assert caught.value.code == code, caught.value


async def check_session(reader, session="s"):
    """The invariants of a session at rest."""
    log, snapshot = await entries(reader, session), await reader.snapshot(session, limit=10_000)
    assert [entry.seq for entry in log] == list(range(1, snapshot.last_seq + 1))
    previous, history, usage = None, [], tw.Usage()
    for turn, group in itertools.groupby(log, lambda entry: entry.turn):
        start, *_, end = happened = [entry.event for entry in group]
        check_events(happened)
        assert (start.type, start.previous, end.type) == ("turn.start", previous, "turn.end")
        history = tw.Outcome.of(history, happened).stored_history() if start.retried else history + tw.fold(happened)
        previous, usage = turn, usage + (end.usage or tw.Usage())
    assert (snapshot.messages, snapshot.usage, snapshot.last_turn) == (history, usage, previous)
    calls = [entry.event.block for entry in log if entry.event.type == "tool_call.end" and entry.event.status != "cut"]
    results = [entry.event.block for entry in log if entry.event.type == "tool.result"]
    calls += [
        block for entry in log if (retried := getattr(entry.event, "retried", None)) for block in retried.reopened
    ]
    assert sorted(calls) == sorted([*results, *(waiting.block for waiting in snapshot.waiting)])
    return log


class Faults:
    """Opens a database whose writes go wrong as `rule(name)` says, where the name is the transaction's.

    A rule gives None, "rolled back", or a commit that reports failure: "committed" or "lost".
    """

    def __init__(self, location):
        self.rule = lambda name: None
        self.names = []
        self.database = database_at(location)
        self._write, self.database.write = self.database.write, self._faulty_write
        if hasattr(self.database, "append_all"):
            self._append_all, self.database.append_all = self.database.append_all, self._faulty_append_all

    def fail(self, name, fault="rolled back", *, times=None):
        left = itertools.repeat(fault) if times is None else itertools.repeat(fault, times)
        self.rule = lambda seen: next(left, None) if name in seen else None

    def heal(self):
        self.rule = lambda name: None

    def _faulty_append_all(self, appends):
        self.names.append("commit")
        if not (fault := self.rule("commit")):
            return self._append_all(appends)

        async def fail():
            if fault == "committed":
                await self._append_all(appends)
            raise (StorageError if fault == "rolled back" else AmbiguousCommit)("The disk failed.")

        return asyncio.create_task(fail())

    async def _faulty_write(self, session, work, *, pure=False):
        self.names.append(name := getattr(work, "func", work).__name__)
        fault = self.rule(name)

        async def doomed(tx, row):
            await work(tx, row)
            raise (AmbiguousCommit if fault == "lost" else StorageError)("The disk failed.")

        result = await self._write(session, doomed if fault in ("rolled back", "lost") else work, pure=pure)
        if fault == "committed":
            raise AmbiguousCommit("The disk failed.")
        return result
