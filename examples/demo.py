"""A recorded turn with tool calls, then the same turn killed half-way, which finishes. It needs no key or network."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

import turnwire as tw
from turnwire.cli.render import Renderer

RECORDINGS = Path(__file__).parents[1] / "fixtures" / "demo"
QUESTION = "Should I walk in Oslo or in Bergen today?"
FORECASTS = {"Oslo": "Dry and clear, 14 °C", "Bergen": "Heavy rain, 9 °C"}


@tw.tool
async def weather(city: str) -> str:
    """Today's weather in a city."""
    return FORECASTS[city]


def runtime_on(database: str, pace: float = 0.005) -> tw.Runtime:
    agent = tw.Agent(tw.provider(f"replay:{RECORDINGS}", pace=pace), tools=[weather])
    return tw.Runtime(database, agent, continue_interrupted=3)


async def whole_turn(database: str) -> None:
    screen = Renderer()
    async with runtime_on(database) as runtime:
        async for event in await runtime.send("first", QUESTION):
            screen.show([event])


async def doomed_turn(database: str) -> None:
    """Show a turn until a few words into its answer, say so on stderr, and go on until the kill comes."""
    screen, deltas_to_go = Renderer(), None
    async with runtime_on(database, pace=0.01) as runtime:
        async for event in await runtime.send("second", QUESTION):
            screen.show([event])
            if isinstance(event, tw.ToolResult):
                deltas_to_go = 8
            elif isinstance(event, tw.TextDelta) and deltas_to_go is not None:
                deltas_to_go -= 1
                if deltas_to_go == 0:
                    print("now", file=sys.stderr, flush=True)


def kill_half_way(database: str) -> None:
    with subprocess.Popen([sys.executable, __file__, database], stderr=subprocess.PIPE, text=True) as child:
        word = child.stderr.readline()
        if word != "now\n":
            sys.exit(word + child.stderr.read())
        child.kill()


async def recover(database: str) -> None:
    screen = Renderer()
    async with runtime_on(database) as runtime:
        [first, *_] = await runtime.chain("second", (await runtime.turn("second")).id)
        async for entry in runtime.events("second", turn=first, follow=True):
            screen.show([entry.event])
        snapshot = await runtime.snapshot("second")
    roles = ", ".join(message["role"] for message in snapshot.messages)
    print(f"\nThe log has {snapshot.last_seq} entries. The next turn starts from these messages: {roles}.")


def heading(text: str) -> None:
    print(f"\n== {text}\n", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        database = f"{folder}/demo.db"
        heading("A turn. Each event is committed to SQLite before it is shown")
        asyncio.run(whole_turn(database))
        heading("The same turn in another process, which gets kill -9 in the middle of its answer")
        kill_half_way(database)
        print()
        heading("A new runtime opens the file, reads that turn back, and finishes it. No tool runs again")
        asyncio.run(recover(database))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        asyncio.run(doomed_turn(sys.argv[1]))
    else:
        main()
