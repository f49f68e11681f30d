"""CPU for everyday requests over a loopback socket, beside the official SDKs' `create(stream=True)`."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp

import turnwire as tw
from benchmarks import readers, workloads
from benchmarks.measure import compare, duration, print_table, ratio
from benchmarks.readers import HELLO, PREFIXES, Reader

COUNT = 40
LONG_HISTORY = [
    {"role": "user" if index % 2 else "assistant", "content": f"Message {index}. " + "Some ordinary words. " * 20}
    for index in range(200)
]
LONG_HISTORY[0]["role"] = "user"


async def together(read: Reader) -> None:
    await asyncio.gather(*(read() for _ in range(COUNT)))


async def in_turn(read: Reader) -> None:
    for _ in range(COUNT):
        await read()


CASES: dict[str, tuple[str, Any, Callable[[Reader], Awaitable[None]]]] = {
    f"{COUNT} live streams, 100 deltas 20 ms apart": ("paced-100", HELLO, together),
    "A reply of 20 deltas": ("text-20", HELLO, in_turn),
    "The same after 200 messages": ("text-20", LONG_HISTORY, in_turn),
}


async def row(url: str, dialect: str, case: str) -> list[str]:
    workload, history, repeat = CASES[case]
    target = 0.3 if repeat is together else 0.25
    provider = tw.provider(f"{PREFIXES[dialect]}:{workload}", base_url=url, api_key="dummy")
    async with provider, readers.sdk_client(dialect, base_url=url) as client, aiohttp.ClientSession(url) as session:
        runs = {
            "ours": partial(repeat, partial(readers.read_turnwire, provider, history)),
            "raw": partial(repeat, partial(readers.read_raw, client, dialect, workload, history)),
            "floor": partial(repeat, partial(readers.read_floor, session, dialect, workload, history)),
        }
        ours, raw, floor = (await compare(runs, rounds=7)).values()
    costs = duration(ours / COUNT), duration(raw / COUNT)
    return [dialect, case, *costs, ratio(ours, raw, target=target), ratio(floor, raw)]


def main() -> None:
    with workloads.server() as url:
        rows = [asyncio.run(row(url, dialect, case)) for case in CASES for dialect in PREFIXES]
    header = ("Wire", "Case", "Turnwire", "SDK `create`", "Against `create`", "aiohttp and the parser alone")
    print_table("CPU for each request, with default clients:", header, rows)


if __name__ == "__main__":
    main()
