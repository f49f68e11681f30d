"""Hosts are replaced under 100 live turns, each of which a real npm client is showing. `-s` prints the figures."""

import asyncio
import statistics
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest

from tests.chaos.deployed import ANSWER, HOP_SECONDS
from tests.host.support import TOKEN, Site
from tests.programs.front_ends.clients import drive_many, transcript
from tests.runtime.support import check_session, until
from turnwire.runtime.reader import Reader

pytestmark = [pytest.mark.programs, pytest.mark.timeout(300)]

SESSIONS = {protocol: [f"{protocol}-{number}" for number in range(50)] for protocol in ("ag_ui", "ai_sdk")}
EVERY_SESSION = [session for sessions in SESSIONS.values() for session in sessions]


class Fleet:
    def __init__(self, location, folder, stack):
        self._location, self._stack = location, stack
        self._effects, self._finish = folder / "effects", folder / "finish"
        self._effects.touch()

    async def start(self):
        command = [sys.executable, "-m", "turnwire", "serve", "tests.chaos.deployed:agent", "--db", self._location]
        command += ["--port", "0", "--token", TOKEN, "--continue-interrupted", "1", "--drain-timeout", "120"]
        env = {"EFFECTS": str(self._effects), "FINISH": str(self._finish)}
        process = await asyncio.create_subprocess_exec(
            *command, cwd=Path(__file__).parents[2], env=env, stdout=asyncio.subprocess.PIPE
        )
        self._stack.push_async_callback(end, process)
        site = await self._stack.enter_async_context(Site((await process.stdout.readline()).decode().split()[-1]))
        site.process = process
        return site

    def open_chats(self, hosts):
        """Each client sends one message, to one of these hosts, and stays for the reply."""

        def chats(protocol, sessions):
            path = protocol.replace("_", "-")
            urls = {session: f"{hosts[n % len(hosts)].url}/{path}" for n, session in enumerate(sessions)}
            return drive_many(protocol, urls, {"say": "Go"}, headers={"authorization": f"Bearer {TOKEN}"})

        return asyncio.gather(*(asyncio.to_thread(chats, *each) for each in SESSIONS.items()))

    def steps(self):
        return [line.split() for line in self._effects.read_text().splitlines()]

    async def progress(self):
        """Wait until every turn has begun two more steps."""
        before = Counter(session for session, _ in self.steps())
        for session in EVERY_SESSION:
            await until(lambda id=session: sum(each == id for each, _ in self.steps()) >= before[id] + 2)

    async def finish(self, chats):
        """Let the turns answer, and check all that was shown and done. Describes the hand-overs."""
        self._finish.touch()
        shown, steps, pauses = await chats, self.steps(), []
        for protocol, reports in zip(SESSIONS, shown, strict=True):
            for session, [report] in reports.items():
                numbers = [int(number) for each, number in steps if each == session]
                assert numbers == list(range(len(numbers))), "a tool ran twice, or not at all"
                hops = [
                    [("assistant", f"Now step {n}."), ("call", "step", {"number": n}, f"took {n}")] for n in numbers
                ]
                whole = [("user", "Go"), *(line for hop in hops for line in hop), ("assistant", ANSWER)]
                assert (report["status"], report["errors"], transcript(protocol, report["messages"])) == (
                    200,
                    [],
                    whole,
                )
                assert not [chunk for chunk in report["chunks"] if "error" in chunk["type"].lower()]
        async with Reader(self._location) as reader:
            for session in EVERY_SESSION:
                log = await check_session(reader, session)
                assert not any(entry.event.is_error for entry in log if entry.event.type == "tool.result")
                changes = [after.time - before.time for before, after in pairwise(log) if before.turn != after.turn]
                assert changes, "every turn must have been handed over"
                pauses += changes
        median, longest = statistics.median(pauses), max(pauses)
        return f"{len(pauses)} hand-overs, with a median pause of {median:.2f} s and at most {longest:.2f} s"


async def end(process):
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate()


@pytest.mark.parametrize("new_location", ["postgres"], indirect=True)
async def test_a_rolling_restart_of_three_hosts_loses_nothing_and_shows_no_error(location, tmp_path, stack):
    fleet = Fleet(location, tmp_path, stack)
    old = await asyncio.gather(*(fleet.start() for _ in range(3)))
    for host in old:
        await host.becomes("ready")
    chats = fleet.open_chats(old)
    await fleet.progress()
    for host in old:
        await (await fleet.start()).becomes("ready")
        host.process.terminate()
        await fleet.progress()
    print(f"\nPostgreSQL: {await fleet.finish(chats)}.")
    assert [await host.process.wait() for host in old] == [0, 0, 0]


@pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)
async def test_on_sqlite_the_new_host_takes_over_while_the_turns_are_still_live(location, tmp_path, stack):
    fleet = Fleet(location, tmp_path, stack)
    await (old := await fleet.start()).becomes("ready")
    chats = fleet.open_chats([old])
    new = await fleet.start()
    await fleet.progress()
    old.process.terminate()
    signalled = time.monotonic()
    await new.becomes("ready")
    gap = time.monotonic() - signalled
    await fleet.progress()
    print(f"\nSQLite: a gap of {gap:.2f} s, with hops of {HOP_SECONDS} s. {await fleet.finish(chats)}.")
    assert await old.process.wait() == 0
