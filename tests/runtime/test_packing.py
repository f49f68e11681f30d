"""An ended turn's rows are packed, and nobody who reads the log can tell."""

import pytest

from tests.runtime.support import agent, check_session, entries, exported, recovered, talk, until
from turnwire.runtime import packing
from turnwire.runtime.live import run
from turnwire.testing import Reply, Text

WORDS = [f"word{number} " for number in range(60)]
DELTAS = [*WORDS[:30], "x" * 5000, *WORDS[30:]]


@pytest.fixture
async def runtime(start, monkeypatch):
    """Commits each delta by itself, as at a model's pace."""
    monkeypatch.setattr(run, "MAX_BACKLOG", 1)
    monkeypatch.setattr(packing, "MAX_ROWS", 25)
    return await start(agent(always=Reply(Text(*DELTAS)).delay(0.001)))


async def is_packed(runtime):
    [(rows,)] = await runtime.read(lambda tx: tx.fetch("SELECT count(*) FROM turnwire_batches WHERE session = 's'"))
    return rows < 10


async def test_every_entry_keeps_its_seq_and_its_time_from_any_cursor(runtime):
    turn = await runtime.send("s", "Hi")
    live = await entries(runtime, turn=turn.id, follow=True)
    await until(lambda: is_packed(runtime))
    assert len({entry.time for entry in live}) > 30
    assert await check_session(runtime) == live
    for after in range(len(live) + 1):
        assert await entries(runtime, after=after) == live[after:]


async def test_a_follower_whose_last_entry_has_been_packed_goes_on(runtime, monkeypatch):
    monkeypatch.setattr("turnwire.runtime.log.PAGE", 5)
    turn = await runtime.send("s", "Hi")
    follower = runtime.events("s", turn=turn.id, follow=True)
    seen = [await anext(follower) for _ in range(10)]
    await until(lambda: is_packed(runtime))
    assert seen + [entry async for entry in follower] == await entries(runtime)


async def test_a_turn_that_a_crash_ended_is_packed_too(start, victim):
    dying = await victim("after_many_commits")
    shown = await dying.until("ready")
    await dying.kill()
    await recovered(runtime := await start())
    await until(lambda: is_packed(runtime))
    log = await check_session(runtime)
    assert [(entry.seq, entry.time) for entry in log[: len(shown)]] == [(each["seq"], each["time"]) for each in shown]


async def test_a_packed_session_is_exported_forked_and_deleted(runtime):
    await talk(runtime)
    await until(lambda: is_packed(runtime))
    await runtime.import_session(await exported(runtime), session="copy")
    await runtime.fork("s", "fork")
    assert await entries(runtime, "copy") == await entries(runtime)
    assert (await runtime.snapshot("fork")).messages == (await runtime.snapshot("s")).messages
    for session in ("s", "copy", "fork"):
        await runtime.delete(session)
    assert await runtime.read(lambda tx: tx.fetch("SELECT 1 FROM turnwire_batches")) == []
