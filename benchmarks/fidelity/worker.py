"""One library in a process of its own: a line that names a stream comes in, and a line with its reading goes out."""

import asyncio
import json
import os
import sys
from dataclasses import asdict
from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from benchmarks.fidelity.reading import PIPE_TEXT, Reading

TIMEOUT = 120


async def read(peer: ModuleType, dialect: str, address: str) -> Reading:
    async with asyncio.timeout(TIMEOUT):
        try:
            reply = await peer.ask(dialect, address)
        except Exception as error:
            return Reading(failure=f"{type(error).__name__}: {error}")
    # Outside the `try`: a mistake of ours stops the run, and is never counted against the library.
    return peer.reading(dialect, reply)


def main(module: str, *packages: str) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1, **PIPE_TEXT)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Some libraries print advice.
    peer = import_module(f"benchmarks.fidelity.peers.{module}")
    print(json.dumps({package: version(package) for package in packages}), file=answers)
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            reading = runner.run(read(peer, *json.loads(line)))
            print(json.dumps(asdict(reading), ensure_ascii=False), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
