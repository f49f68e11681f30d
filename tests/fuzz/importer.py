"""Fuzz the import of a session. It needs `pip install atheris`, and is no part of the plain suite.

    python -m tests.fuzz.importer -max_total_time=120 -artifact_prefix=/tmp/

A checkpoint is either refused, or stored so that it can be read and exported again.
"""

import asyncio
import random
import sys

import atheris

with atheris.instrument_imports(include=["turnwire"]):
    from tests.streams import FIXTURES, damaged
    from turnwire.runtime.refused import Refused
    from turnwire.runtime.store import Store

SEED = (FIXTURES / "stores/1.jsonl").read_bytes()


async def check(data):
    async with Store(":memory:") as store:
        try:
            session = await store.import_session(data.splitlines())
        except Refused as refusal:
            code = refusal.code
        else:
            entries = [entry.seq async for entry in store.events(session)]
            assert entries == list(range(1, (await store.snapshot(session)).last_seq + 1))
            assert await store.import_session([line async for line in store.export_session(session)], session="copy")
            return
        assert (code, await store.sessions()) == ("INVALID_IMPORT", [])


def mutate(data, max_size, seed):
    """Few damaged checkpoints get past their first fault, so half the changes start again from a sound one."""
    chance = random.Random(seed)
    data = data if data and chance.random() < 0.5 else SEED
    return atheris.Mutate(data, max_size) if chance.random() < 0.3 else damaged(data, chance)[:max_size]


def main():
    options = [f"-max_len={2 * len(SEED)}", "-len_control=0"]
    atheris.Setup([*sys.argv, *options], lambda data: asyncio.run(check(data)), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
