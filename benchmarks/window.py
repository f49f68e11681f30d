"""CPU for a hop while a session or a turn grows far past its model's window, on a strict server."""

import asyncio
import tempfile
import time
from pathlib import Path

import turnwire as tw
from benchmarks.measure import duration, print_table
from turnwire.testing import Call, HttpRequest, ReplayServer, Reply

WINDOW = 20_000
TURNS, HOPS = 2000, 500
PARTS = 4
MODELS = (
    "anthropic:claude-sonnet-4-6",
    "openai:gpt-5",
    "openai-chat:gpt-4.1",
    "gemini:gemini-3-flash",
    "bedrock:nova-pro",
)
TEXT = "It rained all day. " * 20


async def session(model: tw.Provider, is_durable: bool) -> list[float]:
    """This thread's time after each turn. The server has another thread."""
    agent, times, history = tw.Agent(model), [time.thread_time()], None
    with tempfile.TemporaryDirectory() as folder:
        async with tw.Runtime(Path(folder) / "agent.db", agent) as runtime:
            for _ in range(TURNS):
                if not is_durable:
                    history = (await agent.run(TEXT, history=history)).history
                elif (outcome := await (await runtime.send("s", TEXT)).outcome()).failure:
                    raise tw.TurnFailed(outcome)
                times.append(time.thread_time())
    return times


async def measure(spec: str) -> list[list[str]]:
    times: list[float] = []

    async def read() -> str:
        times.append(time.thread_time())
        return TEXT

    def reply(request: HttpRequest) -> Reply:
        server.requests.clear()  # Or the garbage collector would walk them all on this thread's time.
        is_reading = b"Read the book." in request.body and b"You summarise" not in request.body
        return Reply(Call("read", {}) if is_reading and len(times) <= HOPS else "Noted.")

    with ReplayServer(always=reply, strict=True, window=WINDOW) as server:
        async with server.provider(spec) as model:
            await tw.Agent(model, tools=[read], budget=tw.Budget(hops=None)).run("Read the book.")
            runs = {"One turn": times, "Runtime": await session(model, True), "Agent": await session(model, False)}
    return [[spec.partition(":")[0], name, *map(duration, quarters(each))] for name, each in runs.items()]


def quarters(times: list[float]) -> list[float]:
    step = (len(times) - 1) // PARTS
    return [(times[start + step] - times[start]) / step for start in range(0, PARTS * step, step)]


def main() -> None:
    rows = [row for spec in MODELS for row in asyncio.run(measure(spec))]
    title = f"Mean CPU for a hop, compactions included, in each quarter of {HOPS} hops or {TURNS:,} turns:"
    print_table(title, ("Wire", "Through", "First", "Second", "Third", "Last"), rows)


if __name__ == "__main__":
    main()
