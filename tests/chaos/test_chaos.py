"""Three hosts under load meet kill -9, SIGSTOP past the lease, and a crash of the database.

A round has each fault once, in a seeded order. TURNWIRE_CHAOS_ROUNDS=N runs more, and TURNWIRE_CHAOS_SEED=N others.
"""

import asyncio
import os
import random
import signal
import sys
from collections import Counter
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest

from tests.chaos.checker import check
from tests.chaos.clients import SESSIONS, Clients
from tests.host.support import TOKEN, Site
from tests.postgres import Cluster, query
from tests.runtime.support import check_session, recovered, until
from turnwire.runtime.reader import Reader

ROUNDS = int(os.environ.get("TURNWIRE_CHAOS_ROUNDS", 2))
SEED = int(os.environ.get("TURNWIRE_CHAOS_SEED", 1))
LEASE = 2
TURNS_BETWEEN_FAULTS = 15


class Host:
    def __init__(self, store, effects):
        self._store = store
        self._env = {"STORE": store, "EFFECTS": str(effects), "LEASE": str(LEASE)}

    async def start(self):
        command = [sys.executable, "-m", "turnwire", "serve", "tests.chaos.served:runtime", "--port", "0"]
        self.process = await asyncio.create_subprocess_exec(
            *command, "--token", TOKEN, cwd=Path(__file__).parents[2], env=self._env, stdout=asyncio.subprocess.PIPE
        )
        self.url = (await self.process.stdout.readline()).decode().split()[-1]

    async def kill(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.communicate()

    async def has_live_turns(self):
        sql = "SELECT 1 FROM turnwire_sessions WHERE phase <> 'settled' AND owner LIKE $1"
        return bool(await query(self._store, sql, f"turnwire-{self.process.pid}-%"))

    async def has_lost_all(self):
        sql = "SELECT 1 FROM turnwire_leases WHERE name LIKE $1"
        leased = await query(self._store, sql, f"turnwire-{self.process.pid}-%")
        return not (leased or await self.has_live_turns())


async def kill(host, cluster, chance):
    await host.kill()
    await host.start()


async def pause(host, cluster, chance):
    """Until the other hosts have taken over all that it had."""
    host.process.send_signal(signal.SIGSTOP)
    await until(host.has_lost_all)
    host.process.send_signal(signal.SIGCONT)


async def crash_the_database(host, cluster, chance):
    await asyncio.to_thread(cluster.crash)
    await asyncio.sleep(chance.choice([0, 1.5 * LEASE]))
    await asyncio.to_thread(cluster.start)


async def make_trouble(hosts, cluster, clients):
    chance = random.Random(SEED)

    async def progress():
        target = clients.endings + TURNS_BETWEEN_FAULTS
        await until(lambda: clients.endings >= target)

    for _ in range(ROUNDS):
        for fault in chance.sample([kill, pause, crash_the_database], 3):
            await progress()
            host = chance.choice(hosts)
            await until(host.has_live_turns)
            await fault(host, cluster, chance)
    await progress()


async def final_logs(url, host):
    """No operator is at hand: the hosts alone must bring every session to rest."""
    async with Reader(url) as reader, Site(host.url) as site:
        for session in SESSIONS:
            assert (await recovered(reader, session)).state != "quarantined"
            await check_session(reader, session)
        return {session: await site.log(session) for session in SESSIONS}


@pytest.mark.programs
@pytest.mark.timeout(120 + 60 * ROUNDS)
async def test_three_hosts_keep_one_truth(tmp_path):
    effects = tmp_path / "effects"
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(Cluster())
        hosts = [Host(cluster.url, effects) for _ in range(3)]
        for host in hosts:
            stack.push_async_callback(host.kill)
        await asyncio.gather(*(host.start() for host in hosts))
        clients = Clients(hosts, random.Random(SEED))
        async with asyncio.TaskGroup() as group:
            load = group.create_task(clients.run())
            await make_trouble(hosts, cluster, clients)
            load.cancel()
        for host in hosts[1:]:  # A request may still be on its way in, and a drain waits for it.
            host.process.terminate()
            assert await host.process.wait() == 0
        logs = await final_logs(cluster.url, hosts[0])

    clients.records.effects = effects.read_text().split()
    check(logs, clients.records)
    ends = [entry["event"] for log in logs.values() for entry in log if entry["event"]["type"] == "turn.end"]
    endings = Counter((end.get("failure") or {}).get("code", "success") for end in ends)
    print(f"Seed {SEED}, {3 * ROUNDS} faults, {sum(map(len, logs.values()))} entries: {dict(endings)}")
    assert endings.keys() <= {"success", "ABORTED", "EXECUTION_INTERRUPTED"}
    assert min(endings["success"], endings["EXECUTION_INTERRUPTED"]) >= ROUNDS, "the faults must have hit live turns"
