"""CPU as a session grows, what the loop adds to a bare stream, and how calls and results scale.

The provider is the real Anthropic one, with its request builder and SDK client. Only the socket is left out.
"""

import asyncio
import gc
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from itertools import cycle, pairwise
from pathlib import Path
from statistics import median

import anthropic
import httpx2

import turnwire as tw
from benchmarks import workloads
from benchmarks.measure import compare, duration, print_table, ratio
from turnwire.blocks.events import ToolResult
from turnwire.testing import Call, Reply

HOPS = 1000
MARKS = (20, 250, 500, 980)
AROUND = 15
"""A mark's figure is the median of so many hops on each side."""
REPEATS = 100
DOORS = ("Agent", "Runtime")
ANSWER = Reply("It rains.")


class Wire:
    """A provider whose replies repeat in order. It notes the CPU time and the size of each request."""

    def __init__(self, *replies: Reply) -> None:
        self.sent: list[tuple[float, int]] = []
        self._bodies = cycle([reply.encode("anthropic") for reply in replies])
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._answer))
        self.provider = tw.provider("anthropic:m", client=anthropic.AsyncAnthropic(api_key="dummy", http_client=http))

    def _answer(self, request: httpx2.Request) -> httpx2.Response:
        self.sent.append((time.process_time(), len(request.content)))
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=next(self._bodies))

    def around(self, hop: int) -> tuple[float, int]:
        """A hop's CPU seconds, and its request's bytes."""
        pairs = pairwise(self.sent[hop - AROUND : hop + AROUND])
        return median(later - earlier for (earlier, _), (later, _) in pairs), self.sent[hop][1]


@tw.tool
async def look_up(size: int) -> str:
    return "x" * size


def calls(count: int, size: int) -> Reply:
    return Reply(*(Call("look_up", {"size": size}) for _ in range(count)))


@asynccontextmanager
async def door(name: str, wire: Wire) -> AsyncIterator[Callable]:
    """A function that runs the next turn of a session."""
    agent = tw.Agent(wire.provider, tools=[look_up], budget=tw.Budget(hops=HOPS + 1))
    histories: dict[object, list] = {}

    async def run(session: object) -> None:
        histories[session] = (await agent.run("Rain?", history=histories.get(session))).history

    async def send(session: object) -> None:
        outcome = await (await runtime.send(str(session), "Rain?")).outcome()
        if outcome.failure:
            raise tw.TurnFailed(outcome)

    with tempfile.TemporaryDirectory() as folder:
        async with tw.Runtime(Path(folder) / "agent.db", agent) as runtime:
            yield run if name == "Agent" else send


async def read(provider: tw.Provider, history: str | list) -> None:
    async for _ in provider.stream(history):
        pass


async def bare_hops(replies: list[Reply], turns: int) -> Wire:
    """The same requests from `provider.stream` alone: the cost of the bytes that must be sent."""
    wire, history = Wire(*replies), []
    for hop in range(HOPS):
        if hop < turns:
            history.append({"role": "user", "content": [{"type": "text", "text": "Rain?"}]})
        events = [event async for event in wire.provider.stream(history, tools=[look_up])]
        for call in [event for event in events if event.type == "tool_call.end"]:
            events.append(ToolResult(block=call.block, id=call.id, text=await look_up(**call.input)))
        history += tw.fold(events)
    return wire


async def hops_through(name: str, replies: list[Reply], turns: int) -> Wire:
    wire = Wire(*replies)
    async with door(name, wire) as turn:
        for _ in range(turns):
            await turn("long")
    return wire


async def growth() -> None:
    asks = [Reply(Call("look_up", {"size": 200}, id=f"toolu_{hop}")) for hop in range(HOPS)]
    shapes = {"One turn of calls": ([*asks, ANSWER], 1), f"{HOPS:,} turns": ([ANSWER], HOPS)}
    rows = []
    for shape, session in shapes.items():
        wires = {"`provider.stream`": await bare_hops(*session)}
        wires |= {name: await hops_through(name, *session) for name in DOORS}
        for name, wire in wires.items():
            hops = [wire.around(mark) for mark in MARKS]
            (first, first_bytes), *_, (last, last_bytes) = hops
            slope = duration((last - first) / (last_bytes - first_bytes) * 1000)
            rows.append([shape, name, *(f"{duration(cpu)}, {size // 1000} KB" for cpu, size in hops), slope])
    header = ("Session", "Through", *(f"Hop {mark}" for mark in MARKS), "For each KB more")
    print_table("CPU for a hop, and the size of its request:", header, rows)


async def overhead() -> None:
    rows = []
    with workloads.server() as url:
        for workload, repeats in (("text-20", REPEATS), ("text-5000", 10)):
            async with tw.Agent(tw.provider(f"anthropic:{workload}", base_url=url, api_key="dummy")) as agent:
                runs = {"stream": partial(read, agent.model), "run": agent.run, "sync": agent.run_sync}
                seconds = await compare({name: partial(repeat, run, repeats) for name, run in runs.items()})
            bare, *others = (total / repeats for total in seconds.values())
            rows.append([workload, duration(bare), *(f"{duration(cost)}, {ratio(cost, bare)}" for cost in others)])
    header = ("Reply", "`provider.stream`", "`Agent.run`", "`Agent.run_sync`")
    print_table("CPU for a reply over a loopback socket:", header, rows)


async def repeat(run: Callable, times: int) -> None:
    for _ in range(times):
        if asyncio.iscoroutine(result := run("Hello")):
            await result


async def turn_cpu(name: str, asks: Reply) -> float:
    async with door(name, Wire(asks, ANSWER)) as turn:
        return (await compare({"turn": lambda: turn(time.monotonic_ns())}, rounds=3))["turn"]


async def scale() -> None:
    cases = {
        "500 and 5,000 parallel calls": (calls(500, 20), calls(5000, 20)),
        "A result of 2 MB and of 20 MB": (calls(1, 2 * 10**6), calls(1, 20 * 10**6)),
    }
    gc.freeze()  # A full collection walks the SDK's modules too, and only the larger turn would meet one.
    rows = []
    for case, replies in cases.items():
        for name in DOORS:
            small, large = [await turn_cpu(name, asks) for asks in replies]
            rows.append([case, name, duration(small), duration(large), ratio(large, 10 * small)])
    print_table(
        "CPU for a turn, with the imported modules frozen out of garbage collection:",
        ("Case", "Through", "Small", "Ten times", "Against linear"),
        rows,
    )


def main() -> None:
    for benchmark in (growth, overhead, scale):
        asyncio.run(benchmark())


if __name__ == "__main__":
    main()
