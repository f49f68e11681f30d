"""Thirty turns of one conversation on the real `claude`, beside `ClaudeSDKClient`: a later turn's time, and the disk.

The three take each turn in rotation, on a loopback server that answers at once. Run it under `.ci/offline`.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage, StreamEvent

import turnwire as tw
from benchmarks.measure import duration, print_table, ratio
from turnwire.testing import ReplayServer
from turnwire.testing.cli.real import isolate

CLAUDE = Path(__file__).parents[1] / ".programs/node_modules/.bin/claude"
TURNS = 30
ANSWER = "The handler returns early when the request has no body, so the test never reaches the check. " * 10
PEER = "`ClaudeSDKClient`"

Talk = Callable[[str], Awaitable[float]]
"""Takes one turn, and gives the moment of its first text."""


@asynccontextmanager
async def with_turnwire(env: dict[str, str], cwd: Path, keep_warm: float) -> AsyncIterator[Talk]:
    model = tw.provider("claude-cli:", binary=CLAUDE, cwd=cwd, env=env, inherit_env=False, keep_warm=keep_warm)
    history: list[tw.Message] = []

    async def talk(prompt: str) -> float:
        async with agent.turn(prompt, history=history) as turn:
            texts = [time.perf_counter() async for event in turn if event.type == "text.delta"]
            outcome = await turn.outcome()
        assert (outcome.text, outcome.failure) == (ANSWER, None), outcome
        history[:] = outcome.history
        return texts[0]

    async with tw.Agent(model) as agent:
        yield talk


@asynccontextmanager
async def with_sdk(env: dict[str, str], cwd: Path) -> AsyncIterator[Talk]:
    # With Claude Code's own system prompt, as Turnwire runs it.
    options = ClaudeAgentOptions(
        cli_path=CLAUDE,
        cwd=cwd,
        env=env,
        include_partial_messages=True,
        system_prompt={"type": "preset", "preset": "claude_code"},
    )

    async def talk(prompt: str) -> float:
        await client.query(prompt)
        texts = []
        async for message in client.receive_response():
            if isinstance(message, StreamEvent) and message.event["type"] == "content_block_delta":
                texts.append(time.perf_counter())
        assert isinstance(message, ResultMessage), message
        assert (message.result or "").strip() == ANSWER.strip(), message
        return texts[0]

    async with ClaudeSDKClient(options) as client:
        yield talk


def stored(home: Path) -> int:
    return sum(file.stat().st_size for file in home.glob(".claude/projects/**/*.jsonl"))


async def rows(folder: Path, server: ReplayServer) -> list[list[str]]:
    names = {"`keep_warm=60`": 60, "No `keep_warm`": 0, PEER: None}
    async with AsyncExitStack() as stack:
        talks, homes = {}, {}
        for number, (name, keep_warm) in enumerate(names.items()):
            env, cwd = isolate("claude", server.url, folder / str(number))
            opened = with_sdk(env, cwd) if keep_warm is None else with_turnwire(env, cwd, keep_warm)
            talks[name], homes[name] = await stack.enter_async_context(opened), Path(env["HOME"])
        firsts, wholes, sizes = ({name: list[float]() for name in names} for _ in range(3))
        for turn in range(1, TURNS + 1):
            for name, talk in talks.items():
                began = time.perf_counter()
                firsts[name].append(await talk(f"Question {turn}: why does it fail?") - began)
                wholes[name].append(time.perf_counter() - began)
                await asyncio.sleep(0.3)  # A CLI writes its files a little after its turn.
                sizes[name] += [] if turn % 10 else [stored(homes[name])]
    first, whole = ({name: median(times[1:]) for name, times in each.items()} for each in (firsts, wholes))
    return [
        [
            name,
            duration(first[name]),
            duration(whole[name]),
            ratio(whole[name], whole[PEER], target=1.2) if keep_warm else f"{whole[name] / whole[PEER]:.2f}x",
            *(f"{size / 1000:,.0f} kB" for size in sizes[name]),
        ]
        for name, keep_warm in names.items()
    ]


def main() -> None:
    path = os.environ["PATH"]
    os.environ.clear()  # The SDK passes all of it on to the CLI.
    os.environ["PATH"] = path
    with TemporaryDirectory() as folder, ReplayServer(always=ANSWER) as server:
        os.environ["HOME"] = folder
        table = asyncio.run(rows(Path(folder), server))
    header = ["Client", "First text", "Whole turn", "Ratio", *(f"Disk after {turn}" for turn in (10, 20, 30))]
    print_table(f"Median of turns 2 to {TURNS} of one conversation on Claude Code", header, table)


if __name__ == "__main__":
    main()
