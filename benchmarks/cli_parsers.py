"""Each CLI's parser beside claude-agent-sdk's own reading of a Claude stream of the same size, in memory."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, cast

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage
from claude_agent_sdk._internal.message_parser import parse_message
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

import turnwire as tw
from benchmarks.measure import compare, duration, print_table, ratio
from turnwire.testing import Call, Reply

DIALECTS = ("claude-cli", "codex-cli", "codex-app-server", "gemini-cli", "gemini-acp")
SIZE = 2_000_000
PIPE = 65_536
NARRATION = "Let me look at the next file, since the last one did not explain the failure. " * 8
OUTPUT = "def handle(request):\n    return respond(request)\n" * 20


def turn(dialect: str, hops: int) -> bytes:
    hop: list[str | Call] = [NARRATION, Call("Bash", {"command": "cat handler.py"}, result=OUTPUT)]
    return Reply(*hop * hops, "Done.").encode(dialect)


def stream_of(dialect: str) -> bytes:
    """A turn of about `SIZE` bytes. A terse wire needs more hops for that."""
    return turn(dialect, round(SIZE / len(turn(dialect, 20)) * 20))


def reads(stream: bytes) -> list[bytes]:
    return [stream[start : start + PIPE] for start in range(0, len(stream), PIPE)]


def read_with_turnwire(dialect: str, chunks: list[bytes]) -> None:
    parser = tw.parser(dialect)
    for chunk in chunks:
        parser.feed(chunk)
    end = tw.to_dict(parser.close()[-1])
    assert not end.get("failure"), end


class Exited:
    async def wait(self) -> int:
        return 0


async def read_with_sdk(chunks: list[bytes]) -> None:
    """The SDK's transport and message parser, with its process replaced. Its queue between the two is left out."""

    async def stdout() -> AsyncIterator[str]:
        for chunk in chunks:
            yield chunk.decode()

    transport = cast(Any, SubprocessCLITransport("", ClaudeAgentOptions()))
    transport._process, transport._stdout_stream = Exited(), stdout()
    async for line in transport.read_messages():
        message = parse_message(line)
    assert isinstance(message, ResultMessage), message


async def rows() -> list[list[str]]:
    streams = {dialect: stream_of(dialect) for dialect in DIALECTS}
    ours = {dialect: partial(read_with_turnwire, dialect, reads(stream)) for dialect, stream in streams.items()}
    seconds = await compare({**ours, "sdk": partial(read_with_sdk, reads(streams["claude-cli"]))}, rounds=9)
    theirs = seconds["sdk"] / len(streams["claude-cli"]) * SIZE
    table = []
    for dialect, stream in streams.items():
        cost, lines = seconds[dialect] / len(stream) * SIZE, stream.count(b"\n")
        table.append([f"`{dialect}`", f"{lines:,}", duration(cost), duration(theirs), ratio(cost, theirs, target=1)])
    return table


def main() -> None:
    header = ["Dialect", "Lines", "Turnwire", "claude-agent-sdk", "Ratio"]
    print_table(f"CPU time to read {SIZE / 1e6:g} MB of a CLI's output", header, asyncio.run(rows()))


if __name__ == "__main__":
    main()
