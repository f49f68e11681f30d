import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import turnwire as tw
from tests import postgres
from tests.runtime import support
from turnwire.runtime.reader import Reader, database_at


@pytest.fixture
def start(location, stack):
    """Open a runtime, which is closed when the test ends. Keywords named for a registration take its callback."""

    async def start(agent=None, *, database=location, drain_timeout=5, **options):
        names = options.keys() & {"on_admit", "on_settle", "on_delete", "after_turn"}
        callbacks = {name: options.pop(name) for name in names}
        runtime = tw.Runtime(database, agent or support.agent(), drain_timeout=drain_timeout, **options)
        for name, callback in callbacks.items():
            getattr(runtime, name)(callback)
        return await stack.enter_async_context(runtime)

    return start


@pytest.fixture
def passively(location, stack):
    return lambda: stack.enter_async_context(Reader(location))


@pytest.fixture
def faults(location):
    return support.Faults(location)


@pytest.fixture
def tamper(location):
    """Run a statement behind the runtime's back, while none is open."""

    async def tamper(sql, *args, then=()):
        async def run(tx, _):
            await tx.execute(sql, *args)
            for statement in then:
                await tx.execute(statement)

        database = database_at(location)
        try:
            await database.open(wait=False)
            await database.write("", run)
        finally:
            await database.close()

    return tamper


class Victim:
    def __init__(self, process, location):
        self.process = process
        self._location = location

    async def next(self):
        """What it reported next, or None once it has gone."""
        line = await self.process.stdout.readline()
        return json.loads(line) if line.endswith(b"\n") else None

    async def until(self, key):
        while key not in (report := await self.next()):
            pass
        return report[key]

    async def rest(self):
        reports = []
        while report := await self.next():
            reports.append(report)
        await self.process.wait()
        await postgres.end_lease(self._location, self.process.pid)
        return reports

    async def kill(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        return await self.rest()


@pytest.fixture
def victim(location, stack):
    """Run a scenario from `victim.py` in a process of its own."""

    async def victim(scenario, *, database=location, **options):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tests.runtime.victim", database, scenario, json.dumps(options)),
            cwd=Path(__file__).parents[2],
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        started = Victim(process, database)
        stack.push_async_callback(started.kill)
        return started

    return victim
