"""`turnwire serve` on a file under many live turns: delivery, latency, memory, and CPU beside pydantic-ai's AG-UI."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import quantiles

import psutil
import uvloop

from benchmarks.measure import duration, print_table, ratio

DELTAS = 500
RAMP_SECONDS = 2
TOKEN = "benchmark"
_STAMP = re.compile(rb'"(?:delta|text)": ?"(\d+)@([\d.]+) "')
_ENDINGS = {"upstream": b'"message_stop"', "entries": b'"event":{"type":"turn.end","usage"', "ag-ui": b'"RUN_FINISHED"'}


@dataclass
class Server:
    url: str
    process: psutil.Process

    def cpu(self) -> float:
        return sum(self.process.cpu_times()[:2])


@dataclass
class Load:
    p50: float
    p99: float
    cpu: float
    """Seconds for each delta."""
    idle_memory: int
    peak_memory: int


class Response(asyncio.Protocol):
    """Only notes when bytes came, so that the readers take little CPU from the server."""

    def __init__(self) -> None:
        self.pieces: list[tuple[float, bytes]] = []
        self.closed = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.pieces.append((time.monotonic(), data))

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()

    def delays(self, route: str, deltas: int) -> list[float]:
        """How long each delta took from the upstream. Raises unless every event came once and in order."""
        numbers, delays, rest = [], [], b""
        for arrival, data in self.pieces:
            frames, _, rest = (rest + data).rpartition(b"\n\n")
            for number, stamp in _STAMP.findall(frames):
                numbers.append(int(number))
                delays.append(arrival - float(stamp))
        body = b"".join(data for _, data in self.pieces)
        seqs = [int(seq) for seq in re.findall(rb"^id: (\d+)$", body, re.MULTILINE)]
        gapless = route != "entries" or (len(seqs) > deltas and seqs == list(range(1, len(seqs) + 1)))
        if not (numbers == list(range(deltas)) and gapless and body.count(_ENDINGS[route]) == 1):
            raise RuntimeError(f"A stream lost, repeated or reordered events. It ends with {body[-400:]!r}.")
        return delays


@contextmanager
def started(*arguments: str, upstream: str = "") -> Iterator[Server]:
    env = {"PATH": os.environ["PATH"], "UPSTREAM": upstream}
    with subprocess.Popen([sys.executable, "-m", *arguments], env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process.stdout.readline().split()[-1], psutil.Process(process.pid))
        finally:
            process.kill()


@contextmanager
def host(upstream: Server) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        options = ("--db", f"{folder}/agent.db", "--port", "0", "--token", TOKEN)
        with started("turnwire", "serve", "benchmarks.host_servers:agent", *options, upstream=upstream.url) as server:
            yield server


def request(route: str, deltas: int) -> bytes:
    session, text = uuid.uuid4().hex, f"{deltas} deltas"
    path, fields = f"/sessions/{session}/messages", {"text": text}
    if route == "ag-ui":
        path, messages = "/ag-ui", [{"id": "m", "role": "user", "content": text}]
        fields = {"threadId": session, "runId": "r", "messages": messages, "tools": [], "context": []}
    body = json.dumps(fields)
    return (
        f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {TOKEN}\r\naccept: text/event-stream\r\n"
        f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n{body}"
    ).encode()


async def turn(server: Server, route: str, deltas: int, after: float = 0) -> Response:
    await asyncio.sleep(after)
    port = int(server.url.rpartition(":")[2])
    transport, response = await asyncio.get_running_loop().create_connection(Response, "127.0.0.1", port)
    transport.write(request(route, deltas))
    await response.closed.wait()
    return response


async def load(server: Server, route: str, turns: int) -> Load:
    (await turn(server, route, 10)).delays(route, 10)  # The first turn imports the SDK.
    memory, began = [server.process.memory_info().rss], server.cpu()
    running = asyncio.gather(*(turn(server, route, DELTAS, RAMP_SECONDS * n / turns) for n in range(turns)))
    while not running.done():
        await asyncio.wait([running], timeout=0.1)
        memory.append(server.process.memory_info().rss)
    cpu = (server.cpu() - began) / (turns * DELTAS)
    cuts = quantiles([delay for response in running.result() for delay in response.delays(route, DELTAS)], n=100)
    return Load(cuts[49], cuts[98], cpu, memory[0], max(memory))


async def latency(upstream: Server) -> None:
    rows = []
    for turns in (200, 300, 400):
        direct = await load(upstream, "upstream", turns)
        with host(upstream) as server:
            ours = await load(server, "entries", turns)
        missed = " (over 100 ms)" if ours.p99 > 0.1 else ""
        times = duration(ours.p50), duration(ours.p99) + missed, f"{duration(direct.p50)}, {duration(direct.p99)}"
        memory = f"{ours.idle_memory / 1e6:.0f} MB, {ours.peak_memory / 1e6:.0f} MB"
        rows.append([turns, *times, memory, duration(ours.cpu)])
    header = ("Turns", "p50", "p99", "With no host: p50, p99", "Memory: idle, peak", "CPU for each delta")
    print_table(f"From upstream to client, {DELTAS} deltas a turn at 50 a second, all once and in order:", header, rows)


async def beside_the_peer(upstream: Server) -> None:
    rows = []
    for turns in (20, 100):
        with host(upstream) as server:
            ours = await load(server, "ag-ui", turns)
        with started("benchmarks.host_servers", "peer", upstream=upstream.url) as server:
            theirs = await load(server, "ag-ui", turns)
        costs = duration(ours.cpu), duration(theirs.cpu), ratio(ours.cpu, theirs.cpu, target=0.5)
        rows.append([turns, *costs, f"{duration(ours.p99)}, {duration(theirs.p99)}"])
    header = ("Turns", "Turnwire, stored", "pydantic-ai, not stored", "Ratio", "p99: ours, theirs")
    print_table("The server's CPU for each delta sent as AG-UI:", header, rows)


def main() -> None:
    with started("benchmarks.host_servers", "upstream") as upstream:
        for benchmark in (latency, beside_the_peer):
            uvloop.run(benchmark(upstream))


if __name__ == "__main__":
    main()
