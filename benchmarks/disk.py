"""What a SQLite store takes on disk for deltas that come at a model's pace, and for a photo."""

import asyncio
import base64
import random
import sqlite3
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import turnwire as tw
from benchmarks.measure import print_table
from turnwire.testing import Reply, ScriptedProvider, Text

SESSIONS, TURNS, DELTAS, DELTAS_A_SECOND = 20, 2, 300, 50
PHOTOS, PHOTO_BYTES = 20, 2_000_000
WORDS = Path(__file__).parents[1].joinpath("docs/runtime.md").read_text().split()


def reply(_: object) -> Reply:
    start = random.randrange(len(WORDS) - DELTAS)
    return Reply(Text(*(f" {word}" for word in WORDS[start : start + DELTAS]))).delay(1 / DELTAS_A_SECOND)


async def growth(model: ScriptedProvider, work: Callable[[tw.Runtime], Awaitable[object]]) -> list[int]:
    """By how many bytes the work grows a store's pages in use, and its file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "agent.db")
        async with tw.Runtime(path, tw.Agent(model)):
            pass
        empty = sizes(path)
        async with tw.Runtime(path, tw.Agent(model)) as runtime:
            await work(runtime)
        return [after - before for after, before in zip(sizes(path), empty, strict=True)]


def sizes(path: Path) -> tuple[int, int]:
    with closing(sqlite3.connect(path)) as connection:
        sql = "SELECT page_size * freelist_count FROM pragma_page_size, pragma_freelist_count"
        return path.stat().st_size - connection.execute(sql).fetchone()[0], path.stat().st_size


async def chat(runtime: tw.Runtime, session: int) -> None:
    await asyncio.sleep(session * DELTAS / DELTAS_A_SECOND / SESSIONS)
    for _ in range(TURNS):
        assert not (await (await runtime.send(str(session), "Go on.")).outcome()).failure


async def send_photos(runtime: tw.Runtime, count: int) -> None:
    for number in range(count):
        data = base64.b64encode(b"\xff\xd8\xff\xe0" + random.randbytes(PHOTO_BYTES)).decode()
        turn = await runtime.send(str(number), [{"type": "image", "media_type": "image/jpeg", "data": data}])
        assert not (await turn.outcome()).failure


async def measure() -> None:
    deltas = await growth(
        ScriptedProvider(always=reply), lambda runtime: asyncio.gather(*(chat(runtime, n) for n in range(SESSIONS)))
    )
    photo, photos = [
        await growth(ScriptedProvider(always="A photo."), partial(send_photos, count=count)) for count in (1, PHOTOS)
    ]
    print_table(
        f"{SESSIONS} sessions each take {TURNS} turns of {DELTAS} deltas.",
        ["Stored", "Pages in use", "With free pages, which later turns use"],
        [
            [
                f"A delta, at {DELTAS_A_SECOND} a second",
                *(f"{n / (SESSIONS * TURNS * DELTAS):.0f} bytes" for n in deltas),
            ],
            ["A photo of 2 MB", *(f"{n / PHOTO_BYTES:.2f}x its size" for n in photo)],
            [f"Each of {PHOTOS} such photos", *(f"{n / PHOTO_BYTES / PHOTOS:.2f}x its size" for n in photos)],
        ],
    )


def main() -> None:
    asyncio.run(measure())


if __name__ == "__main__":
    main()
