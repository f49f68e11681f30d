"""CPU for everyday requests over a loopback socket, beside the official SDKs' `create(stream=True)`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

import aiohttp

import turnwire as tw
from benchmarks import readers, workloads
from benchmarks.measure import compare, duration, print_table, ratio
from benchmarks.readers import HELLO, PREFIXES

COUNT = 40
ROUNDS = 7
LENGTH = 201

Read = Callable[[Any], Awaitable[None]]


def conversation(name: object, length: int = LENGTH) -> list[dict[str, str]]:
    words = "Some ordinary words. " * 20
    return [
        {"role": "assistant" if index % 2 else "user", "content": f"Message {index} of {name}. {words}"}
        for index in range(length)
    ]


def growing(number: int) -> list[Any]:
    """One round's histories: a new conversation that gains a reply and a question each time, around `LENGTH`."""
    whole = conversation(number, LENGTH + COUNT)
    return [whole[:length] for length in range(LENGTH - COUNT, LENGTH + COUNT, 2)]


def unseen(number: int) -> list[Any]:
    """One round's histories, each of another conversation."""
    return [conversation((number, each)) for each in range(COUNT)]


def hellos(number: int) -> list[Any]:
    return [HELLO] * COUNT


async def together(read: Read, rounds: Iterator[list[Any]]) -> None:
    await asyncio.gather(*map(read, next(rounds)))


async def in_turn(read: Read, rounds: Iterator[list[Any]]) -> None:
    for history in next(rounds):
        await read(history)


CASES: dict[str, tuple[str, Callable[[int], list[Any]], Callable[..., Awaitable[None]]]] = {
    f"{COUNT} live streams, 100 deltas 20 ms apart": ("paced-100", hellos, together),
    "A reply of 20 deltas": ("text-20", hellos, in_turn),
    "The same as a chat grows from 160 to 240 messages": ("text-20", growing, in_turn),
    "The same after 200 messages never seen before": ("text-20", unseen, in_turn),
}


async def row(url: str, dialect: str, case: str) -> list[str]:
    workload, histories, repeat = CASES[case]
    rounds = [histories(number) for number in range(ROUNDS + 1)]  # The first warms up.
    target = 0.3 if repeat is together else 0.25
    provider = tw.provider(f"{PREFIXES[dialect]}:{workload}", base_url=url, api_key="dummy")
    async with provider, readers.sdk_client(dialect, base_url=url) as client, aiohttp.ClientSession(url) as session:
        runs = {
            "ours": partial(repeat, partial(readers.read_turnwire, provider), iter(rounds)),
            "raw": partial(repeat, partial(readers.read_raw, client, dialect, workload), iter(rounds)),
            "floor": partial(repeat, partial(readers.read_floor, session, dialect, workload), iter(rounds)),
        }
        ours, raw, floor = (await compare(runs, rounds=ROUNDS)).values()
    costs = duration(ours / COUNT), duration(raw / COUNT)
    return [dialect, case, *costs, ratio(ours, raw, target=target), ratio(floor, raw)]


def main() -> None:
    with workloads.server() as url:
        rows = [asyncio.run(row(url, dialect, case)) for case in CASES for dialect in PREFIXES]
    header = ("Wire", "Case", "Turnwire", "SDK `create`", "Against `create`", "aiohttp and the parser alone")
    print_table("CPU for each request, with default clients:", header, rows)


if __name__ == "__main__":
    main()
