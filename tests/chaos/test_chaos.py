"""Three hosts under load meet kill -9, SIGSTOP past the lease, a crash of the database, and two kinds of failover.

A round has each fault once, in a seeded order. TURNWIRE_CHAOS_ROUNDS=N runs more, and TURNWIRE_CHAOS_SEED=N others.
"""

import asyncio
import json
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
from tests.postgres import Cluster, query, url_at
from tests.runtime.support import check_session, recovered, until
from turnwire.host.disclosure import Disclosure
from turnwire.runtime.reader import Reader

ROUNDS = int(os.environ.get("TURNWIRE_CHAOS_ROUNDS", 2))
SEED = int(os.environ.get("TURNWIRE_CHAOS_SEED", 1))
LEASE = 2
TURNS_BETWEEN_FAULTS = 15


class Servers:
    def __init__(self, stack):
        self.primary = stack.enter_context(Cluster())
        self.standby = stack.enter_context(Cluster(primary=self.primary))

    def swap(self):
        """The standby has been promoted. Make the former primary its standby."""
        self.primary, self.standby = self.standby, self.primary
        self.standby.crash()
        self.standby.follow(self.primary)


class Host:
    def __init__(self, servers, effects):
        self._servers = servers
        store = url_at(servers.primary.port, servers.standby.port)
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
        return bool(await query(self._servers.primary.url, sql, f"turnwire-{self.process.pid}-%"))

    async def has_lost_all(self):
        sql = "SELECT 1 FROM turnwire_leases WHERE name LIKE $1"
        leased = await query(self._servers.primary.url, sql, f"turnwire-{self.process.pid}-%")
        return not (leased or await self.has_live_turns())


async def progress(clients, turns=TURNS_BETWEEN_FAULTS):
    target = clients.endings + turns
    await until(lambda: clients.endings >= target)


async def kill(host, servers, clients, chance):
    await host.kill()
    await host.start()


async def pause(host, servers, clients, chance):
    """Until the other hosts have taken over all that it had."""
    host.process.send_signal(signal.SIGSTOP)
    await until(host.has_lost_all)
    host.process.send_signal(signal.SIGCONT)


async def crash_the_database(host, servers, clients, chance):
    await asyncio.to_thread(servers.primary.crash)
    await asyncio.sleep(chance.choice([0, 1.5 * LEASE]))
    await asyncio.to_thread(servers.primary.start)


async def promote_a_lagging_standby(host, servers, clients, chance):
    """The dead primary is then started where no host finds it, to learn exactly what was lost."""
    await asyncio.to_thread(servers.standby.fall_behind)
    await progress(clients, chance.choice([0, 1, 6]))
    await asyncio.to_thread(servers.primary.crash)
    kept = dict(await query(servers.standby.url, "SELECT id, last_seq FROM turnwire_sessions"))
    await asyncio.to_thread(servers.standby.promote)
    await asyncio.to_thread(servers.primary.start, hidden=True)
    as_shown = Disclosure(details=False).batch
    async with Reader(servers.primary.socket_url) as reader:
        for session in SESSIONS:
            batches = [as_shown(batch) async for batch in reader.batches(session, after=kept.get(session, 0))]
            if tail := [json.loads(line) for batch in batches for _, line in batch.encoded()]:
                clients.records.lost.append((session, tail))
    await asyncio.to_thread(servers.swap)


async def demote_the_primary(host, servers, clients, chance):
    """Nothing may be lost. The former primary stays up, read-only, until the hosts have moved on."""
    await until(lambda: query(servers.primary.url, "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"))
    await asyncio.to_thread(servers.primary.demote)
    await asyncio.sleep(chance.choice([0, 1.5 * LEASE]))
    await asyncio.to_thread(servers.standby.promote)
    await progress(clients)
    await asyncio.to_thread(servers.swap)


FAULTS = [kill, pause, crash_the_database, promote_a_lagging_standby, demote_the_primary]


async def make_trouble(hosts, servers, clients):
    chance = random.Random(SEED)
    for _ in range(ROUNDS):
        for fault in chance.sample(FAULTS, len(FAULTS)):
            await progress(clients)
            host = chance.choice(hosts)
            await until(host.has_live_turns)
            await fault(host, servers, clients, chance)
    await progress(clients)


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
        servers = Servers(stack)
        hosts = [Host(servers, effects) for _ in range(3)]
        for host in hosts:
            stack.push_async_callback(host.kill)
        await asyncio.gather(*(host.start() for host in hosts))
        clients = Clients(hosts, random.Random(SEED))
        async with asyncio.TaskGroup() as group:
            load = group.create_task(clients.run())
            await make_trouble(hosts, servers, clients)
            load.cancel()
        for host in hosts[1:]:  # A request may still be on its way in, and a drain waits for it.
            host.process.terminate()
            assert await host.process.wait() == 0
        logs = await final_logs(servers.primary.url, hosts[0])

    clients.records.effects = effects.read_text().split()
    check(logs, clients.records)
    ends = [entry["event"] for log in logs.values() for entry in log if entry["event"]["type"] == "turn.end"]
    endings = Counter(
        "continued" if end.get("continues") else end.get("failure", {}).get("code", "success") for end in ends
    )
    kept, lost = sum(map(len, logs.values())), sum(len(tail) for _, tail in clients.records.lost)
    print(f"Seed {SEED}, {len(FAULTS) * ROUNDS} faults, {kept} entries kept and {lost} lost: {dict(endings)}")
    assert lost, "a standby must have lagged"
    assert min(endings["success"], endings["continued"]) >= ROUNDS, "the faults must have hit live turns"
