"""Durable turns on a SQLite file, beside DBOS, LangGraph's saver and the OpenAI Agents SDK's session.

The turn has two hops, one tool and 200 deltas. These are wall times, since waiting for the disk is the point.
"""

import asyncio
import itertools
import sqlite3
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from functools import partial
from inspect import isawaitable
from pathlib import Path

import msgspec

import turnwire as tw
from benchmarks import durable_peers as peers
from benchmarks.measure import compare, duration, print_table

TURNS = 40
SESSIONS = 100
TURNS_EACH = 5
PEERS = {"DBOS": peers.dbos, "LangGraph, SQLite saver": peers.langgraph, "OpenAI Agents SDK": peers.openai_agents}

_ids = (f"session-{number}" for number in itertools.count())


def replay_agent(folder: Path) -> tw.Agent:
    folder.mkdir()
    for number, hop in enumerate(peers.HOPS, 1):
        (folder / f"{number}.sse").write_bytes(hop)
    return tw.Agent(f"replay:{folder}", tools=[peers.weather])


async def run_turn(runtime: tw.Runtime, session: str) -> str:
    turn = await runtime.send(session, peers.PROMPT, request_id=next(_ids))
    return (await turn.outcome()).text


async def floor(agent: tw.Agent, connection: sqlite3.Connection, session: str) -> str:
    """The agent, and the design's four commits as one bare insert each, on the loop's own thread."""

    def commit() -> None:
        connection.execute("INSERT INTO log VALUES (?, ?)", (session, msgspec.json.encode(events)))
        events.clear()

    events: list[tw.Event] = []
    async with agent.turn(peers.PROMPT) as turn:
        async for event in turn:
            events.append(event)
            if isinstance(event, tw.TurnStart | tw.ToolCallEnd | tw.ToolResult | tw.TurnEnd):
                commit()
    return (await turn.outcome()).text


async def repeat(run: peers.RunTurn, turns: int, session: str | None = None) -> None:
    for _ in range(turns):
        answer = run(session or next(_ids))
        assert (await answer if isawaitable(answer) else answer) == "".join(peers.SECOND)


async def timed(runs: dict[str, Callable[[], Awaitable[object]]], rounds: int = 5) -> dict[str, float]:
    return await compare(runs, rounds=rounds, clock=time.perf_counter)


async def one_at_a_time(runtime: tw.Runtime, folder: Path) -> None:
    async with AsyncExitStack() as stack:
        runs: dict[str, peers.RunTurn] = {"Turnwire": partial(run_turn, runtime)}
        for name, peer in PEERS.items():
            runs[name] = await stack.enter_async_context(peer(folder / f"{peer.__name__}.db"))
        bare = stack.enter_context(closing(sqlite3.connect(folder / "bare.db", isolation_level=None)))
        bare.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (session, events)")
        runs["Our agent and four bare commits"] = partial(floor, replay_agent(folder / "bare"), bare)
        seconds = await timed({name: partial(repeat, run, TURNS) for name, run in runs.items()}, rounds=15)
    print_table(
        "One turn at a time. Only Turnwire stores the deltas. The target is 3x.",
        ["Runtime", "Turns a second", "Turnwire's lead"],
        [[name, f"{TURNS / spent:,.0f}", f"{spent / seconds['Turnwire']:.2f}x"] for name, spent in seconds.items()],
    )


async def many_at_once(runtime: tw.Runtime) -> None:
    run, sample = partial(run_turn, runtime), next(_ids)
    await run(sample)
    events = (await runtime.snapshot(sample)).last_seq

    async def burst() -> None:
        await asyncio.gather(*(repeat(run, TURNS_EACH, next(_ids)) for _ in range(SESSIONS)))

    turns = SESSIONS * TURNS_EACH / (await timed({"burst": burst}))["burst"]
    print_table(
        f"{SESSIONS} sessions at once. The target is 100,000 durable events a second.",
        ["Events a turn", "Turns a second", "Durable events a second"],
        [[events, f"{turns:,.0f}", f"{turns * events:,.0f}"]],
    )


async def as_the_log_grows(runtime: tw.Runtime) -> None:
    session, rows, done = next(_ids), [], 0
    for turns in (50, 500, 2500):
        await repeat(partial(run_turn, runtime), turns - done, session)
        stored, admitting, done = (await runtime.snapshot(session)).last_seq, [], turns + 21
        for _ in range(21):
            began = time.perf_counter()
            turn = await runtime.send(session, peers.PROMPT, request_id=next(_ids))
            admitting.append(time.perf_counter() - began)
            await turn.outcome()
        last_seq = (await runtime.snapshot(session)).last_seq
        reads = {
            "snapshot": partial(runtime.snapshot, session),
            "tail": partial(tail, runtime, session, last_seq - 200),
        }
        seconds = await timed(reads, rounds=21)
        rows.append([f"{stored:,}", *map(duration, (sorted(admitting)[10], seconds["snapshot"], seconds["tail"]))])
    print_table("One session as it grows.", ["Events stored", "Admission", "Snapshot", "The last 200 entries"], rows)


async def tail(runtime: tw.Runtime, session: str, after: int) -> None:
    assert len([entry async for entry in runtime.events(session, after=after)]) == 200


async def run_all(folder: Path) -> None:
    async with tw.Runtime(folder / "turnwire.db", replay_agent(folder / "hops")) as runtime:
        await many_at_once(runtime)
        await one_at_a_time(runtime, folder)
        await as_the_log_grows(runtime)


def main() -> None:
    # Beside the project, since the usual temporary folder may be in memory, where a commit costs nothing.
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as folder:
        asyncio.run(run_all(Path(folder).resolve()))


if __name__ == "__main__":
    main()
