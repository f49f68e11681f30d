"""Turns with aborts and faults, through an agent and a runtime, and what the process holds afterwards.

The suite runs a few hundred. `python -m tests.soak.soak` runs 10,000, or as many as its argument says.
"""

import asyncio
import gc
import random
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import psutil

import turnwire as tw
from turnwire.testing import Call, FakeCli, HttpError, Reasoning, ReplayServer, Reply, check_events

PARALLEL = 10
ROUND = 100
"""Turns between two clear-outs of the sessions and of what the fakes remember."""
PATIENCE = 30
"""Seconds after which a round is taken to hang."""
WALL = 0.05
SPECS = ("anthropic:m", "openai:m", "openai-chat:m", "gemini:m")
ANSWER = Reply(Reasoning("Hmm."), "It pours all day.")
STALL = partial(ANSWER.stall, "pours")
"""Made anew for each request, because a stall's gate remembers everyone who has waited at it."""
SLACK_BLOCKS = 5000
"""Allocated blocks that bounded caches may gain. One more is allowed for every two turns, so one a turn is a leak."""


class Case(NamedTuple):
    script: object
    code: str | None = None
    stop: str | None = None
    """`abort`, `cancel`, `leave` or `wall`."""
    at: str = "text.delta"


CASES = {
    "answer": Case(ANSWER),
    "tools": Case(Reply(Call("quick", {}), Call("threaded", {}), Call("broken", {}), Call("missing", {}))),
    "timeout": Case(Reply(Call("late", {}))),
    "approval": Case(Reply(Call("guarded", {}))),
    "cut": Case(ANSWER.cut("pours"), "PROVIDER_STREAM_CUT"),
    "dropped": Case(ANSWER.drop("pours"), "PROVIDER_STREAM_CUT"),
    "overloaded": Case(HttpError(529, retry_after=0), "PROVIDER_OVERLOADED"),
    "unauthorised": Case(HttpError(401), "PROVIDER_AUTH"),
    "abort at once": Case(STALL, "ABORTED", "abort", "turn.start"),
    "abort in a stream": Case(STALL, "ABORTED", "abort"),
    "abort in a tool": Case(Reply(Call("quick", {}), Call("hung", {})), "ABORTED", "abort", "tool.result"),
    "abort in a wait": Case(HttpError(429, retry_after=60), "ABORTED", "abort", "notice"),
    "leave": Case(STALL, "ABORTED", "leave"),
    "cancel": Case(STALL, "ABORTED", "cancel"),
    "wall": Case(STALL, "BUDGET_EXCEEDED", "wall"),
}
CLI_CASES = {
    "cli tool": Case(Reply(Call("quick", {}), "Done.")),
    "cli killed": Case(ANSWER.drop("pours"), "PROVIDER_STREAM_CUT"),
    "cli abort with a child": Case(lambda: STALL().leave_child(), "ABORTED", "abort"),
}
ALL_CASES = CASES | CLI_CASES


async def quick():
    return "Rain"


def threaded():
    return {"rain": "x" * 10_000}


def broken():
    raise OSError("No forecast.")


async def hung():
    await asyncio.Event().wait()


TOOLS = [quick, threaded, broken, hung, tw.tool(hung, name="late", timeout=0.001)]
GUARDED = tw.tool(quick, name="guarded", approval=True)


class Held(NamedTuple):
    tasks: int
    threads: int
    descriptors: int
    processes: int
    blocks: int
    megabytes: int

    @classmethod
    def now(cls):
        gc.collect()
        us = psutil.Process()
        # asyncio's own pool has a fixed bound, and grows towards it whenever two jobs happen to overlap.
        threads = [thread for thread in threading.enumerate() if not thread.name.startswith("asyncio_")]
        counts = len(asyncio.all_tasks()), len(threads), us.num_fds(), len(us.children(recursive=True))
        return cls(*counts, sys.getallocatedblocks(), us.memory_info().rss >> 20)

    def leaks(self, before, turns):
        """Resident memory is only shown: the allocator keeps what it likes."""
        allowed = before._replace(blocks=before.blocks + SLACK_BLOCKS + turns // 2, megabytes=self.megabytes)
        return {
            name: now - then
            for name, now, then, most in zip(self._fields, self, before, allowed, strict=True)
            if now > most
        }


def script_for(body):
    """Each input names its case in brackets. Once a call has its result, the model answers."""
    name, _, since = body.rpartition("[[")[2].partition("]]")
    answered = any(mark in since for mark in ("tool_result", "tool_call_id", "call_output", "functionResponse"))
    script = ANSWER if answered else ALL_CASES[name].script
    return script() if callable(script) else script


class Soak:
    def __init__(self, server, cli):
        self.server, self.cli = server, cli
        self.endings = Counter()
        self.random = random.Random(0)
        self.agents = {"cli": tw.Agent(tw.provider("claude-cli:", binary=str(cli.path)), tools=TOOLS)}
        for spec in SPECS:
            model, options = server.provider(spec), {"tools": [*TOOLS, GUARDED], "retries": tw.Retry(1, delay=0)}
            self.agents[spec] = tw.Agent(model, **options)
            self.agents[f"{spec} wall"] = tw.Agent(model, budget=tw.Budget(wall=WALL), **options)
        self.runtime = tw.Runtime(cli.path.with_name("soak.db"), self.agents.__getitem__)

    async def run(self, turns):
        for _ in range(turns // ROUND):
            names = [*self.random.choices(list(CASES), k=ROUND - len(CLI_CASES)), *CLI_CASES]
            self.random.shuffle(names)
            async with asyncio.timeout(PATIENCE):
                await asyncio.gather(*(self._session(f"s{n}", names[n::PARALLEL], n % 2) for n in range(PARALLEL)))
            for fake, seen in ((self.server, self.server.requests), (self.cli, self.cli.invocations)):
                fake.verify()
                seen.clear()

    async def held(self):
        """With the pools empty, since they may keep any number of connections up to their limit."""
        for agent in self.agents.values():
            await agent.aclose()
        return Held.now()

    async def _session(self, session, names, durable):
        history = []
        for name in names:
            case, text = ALL_CASES[name], f"[[{name}]]"
            key = "cli" if name in CLI_CASES else self.random.choice(SPECS) + (" wall" if name == "wall" else "")
            agent = self.agents[key]
            turn = await self.runtime.send(session, text, context=key) if durable else agent.turn(text, history=history)
            with suppress(asyncio.CancelledError):
                await asyncio.create_task(_read(turn, case))
            outcome = await turn.outcome()
            check_events([event async for event in turn])
            if answers := {each.block: True for each in outcome.waiting}:
                turn = await self.runtime.answer(session, answers) if durable else agent.turn_after(outcome, answers)
                outcome = await turn.outcome()
            assert (outcome.failure and outcome.failure.code) == case.code, (name, key, outcome)
            self.endings[case.code or "no failure"] += 1
            history = outcome.history
        if durable:
            await self.runtime.delete(session)


async def _read(turn, case):
    async with turn:
        async for event in turn:
            if event.type != case.at:
                continue
            if case.stop == "abort":
                turn.abort()
            elif case.stop == "cancel":
                asyncio.current_task().cancel()
            elif case.stop == "leave":
                break


async def soak(turns, *, warm_up):
    """What the process held after the warm-up and after the turns, and how they ended."""
    with (
        ReplayServer(always=lambda request: script_for(request.body.decode())) as server,
        FakeCli("claude", always=lambda invocation: script_for(invocation.prompt)) as cli,
    ):
        running = Soak(server, cli)
        async with running.runtime:
            await running.run(warm_up)
            before = await running.held()
            running.endings.clear()
            await running.run(turns)
            after, deadline = await running.held(), time.monotonic() + 5
            while (
                after.leaks(before, turns) and time.monotonic() < deadline
            ):  # The fakes close their ends a little later.
                await asyncio.sleep(0.1)
                after = Held.now()
    return before, after, running.endings


def main():
    turns = int(sys.argv[1]) if sys.argv[1:] else 10_000
    before, after, endings = asyncio.run(soak(turns, warm_up=500))
    print(f"{endings.total()} turns: {dict(endings)}\nBefore: {before}\nAfter:  {after}")
    if leaks := after.leaks(before, turns):
        sys.exit(f"Leaked: {leaks}")


if __name__ == "__main__":
    main()
