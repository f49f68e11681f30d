"""Durable turns on PostgreSQL, beside DBOS on the same server, and what an event costs.

The server is a throwaway cluster on loopback with its default settings, so every commit waits for the disk.
"""

import asyncio
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

import turnwire as tw
from benchmarks import durable
from benchmarks import durable_peers as peers
from benchmarks.measure import duration, print_table
from tests.postgres import Cluster, query
from turnwire.testing import Reply, ScriptedProvider, Text

TURNS = 40
SESSIONS = 100
TURNS_EACH = 3
THREADS = (4, 16, 100)
"""DBOS runs a workflow on a thread. It is given whichever number of them suits it best."""
DELTAS_A_SECOND = 50
LIVE_TURNS = (10, 100, 500)
FLEET = 10_000


async def sessions_of(runtime: tw.Runtime, sessions: int, turns: int) -> None:
    run = partial(durable.run_turn, runtime)
    await asyncio.gather(*(durable.repeat(run, turns, secrets.token_hex(8)) for _ in range(sessions)))


def workflows(run: peers.RunTurn, threads: int, turns: int) -> None:
    with ThreadPoolExecutor(threads) as pool:
        assert set(pool.map(run, (secrets.token_hex(8) for _ in range(turns)))) == {"".join(peers.SECOND)}


async def beside_dbos(runtime: tw.Runtime, url: str, *, store_deltas: bool) -> None:
    rows = []
    async with peers.dbos(url, store_deltas=store_deltas) as dbos:
        for sessions, each, threads in (1, TURNS, [1]), (SESSIONS, TURNS_EACH, THREADS):
            turns = sessions * each
            their_turns = turns // 10 if store_deltas else turns  # It then makes a commit for each delta.
            runs = {f"{n} threads": partial(asyncio.to_thread, workflows, dbos, n, their_turns) for n in threads}
            runs["ours"] = partial(sessions_of, runtime, sessions, each)
            seconds = await durable.timed(runs, rounds=1 if store_deltas else 7)
            ours = turns / seconds.pop("ours")
            theirs = their_turns / min(seconds.values())
            rows.append([sessions, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}x"])
    storing = "Both store the deltas." if store_deltas else "Only Turnwire stores the deltas. The target is 2x."
    print_table(
        f"Turns a second, with two hops, one tool and 200 deltas. {storing}",
        ["Sessions at once", "Turnwire", "DBOS", "Turnwire's lead"],
        rows,
    )


class Spent(NamedTuple):
    """Running totals."""

    events: float
    wal_bytes: float
    table_bytes: float
    host_cpu: float
    server_cpu: float
    seconds: float


async def spent(cluster: Cluster) -> Spent:
    [totals] = await query(
        cluster.url,
        "SELECT coalesce(sum(last_seq - first_seq + 1), 0), pg_current_wal_insert_lsn() - '0/0',"
        " pg_total_relation_size('turnwire_batches') FROM turnwire_batches",
    )
    return Spent(*map(float, totals), time.process_time(), server_cpu(cluster), time.perf_counter())


def server_cpu(cluster: Cluster) -> float:
    postmaster = psutil.Process(int((cluster.folder / "data" / "postmaster.pid").read_text().split()[0]))
    seconds = sum(postmaster.cpu_times()[:4])  # That includes the children that have exited.
    for child in postmaster.children():
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:2])
    return seconds


async def cost_of_an_event(cluster: Cluster) -> None:
    """At a model's pace few events share a row, so each costs far more than in a burst."""
    reply = Reply(Text(*peers.FIRST, *peers.SECOND)).delay(1 / DELTAS_A_SECOND)
    rows = []
    async with tw.Runtime(cluster.url, tw.Agent(ScriptedProvider(always=reply))) as runtime:
        for live in LIVE_TURNS:
            before = await spent(cluster)
            turns = await asyncio.gather(*(runtime.send(secrets.token_hex(8), "Hi") for _ in range(live)))
            assert not any(outcome.failure for outcome in await asyncio.gather(*(turn.outcome() for turn in turns)))
            cost = Spent(*(now - then for now, then in zip(await spent(cluster), before, strict=True)))
            rows.append([live, *cost_cells(cost)])
    print_table(
        f"The cost of an event on one host, with each turn paced at {DELTAS_A_SECOND} deltas a second.",
        ["Live turns", "Events a second", "Host CPU", "Server CPU", "WAL", "Table"],
        rows,
    )
    rate = FLEET * DELTAS_A_SECOND
    host, server, wal, table = (
        total / cost.events * rate for total in (cost.host_cpu, cost.server_cpu, cost.wal_bytes, cost.table_bytes)
    )
    print_table(
        f"The last row, multiplied out to {FLEET:,} live turns. This is arithmetic, not a measurement.",
        ["Events a second", "Host cores", "Server cores", "WAL", "Table"],
        [[f"{rate:,}", f"{host:.0f}", f"{server:.0f}", f"{wal / 1e6:.0f} MB/s", f"{table * 3600 / 1e9:.0f} GB/h"]],
    )


def cost_cells(cost: Spent) -> list[str]:
    return [
        f"{cost.events / cost.seconds:,.0f}",
        *(duration(seconds / cost.events) for seconds in (cost.host_cpu, cost.server_cpu)),
        *(f"{size / cost.events:.0f} B" for size in (cost.wal_bytes, cost.table_bytes)),
    ]


async def run_all(cluster: Cluster, folder: Path) -> None:
    async with tw.Runtime(cluster.url, durable.replay_agent(folder)) as runtime:
        await beside_dbos(runtime, cluster.url, store_deltas=False)
        await beside_dbos(runtime, cluster.url, store_deltas=True)
        await durable.as_the_log_grows(runtime)
    await cost_of_an_event(cluster)


def main() -> None:
    # The usual temporary folder may be in memory, where a commit costs nothing.
    with Cluster(parent="/var/tmp") as cluster:
        asyncio.run(run_all(cluster, cluster.folder / "hops"))


if __name__ == "__main__":
    main()
