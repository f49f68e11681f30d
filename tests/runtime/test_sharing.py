"""An ended turn keeps one copy of each long text, and nobody who reads it can tell."""

import base64
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import turnwire as tw
from tests.runtime.support import agent, check_session, entries, exported, talk, until
from turnwire.runtime import sharing
from turnwire.runtime.sql import reading
from turnwire.testing import Call, Gate, Reply

PHOTO = base64.b64encode(b"\xff\xd8\xff\xe0" + random.Random(1).randbytes(90_000)).decode()
INPUT = [{"type": "text", "text": "What is it?"}, {"type": "image", "media_type": "image/jpeg", "data": PHOTO}]
TABLE = json.dumps([{"row": number, "path": "C:\\é\n"} for number in range(3000)], ensure_ascii=False)


@tw.tool
async def table() -> str:
    """Gives a long text that is full of quotes."""
    return TABLE


@pytest.fixture
async def runtime(start):
    return await start(agent(Reply(Call("table")), always="A table.", tools=[table]))


async def is_shared(runtime, session="s"):
    sql = (
        "SELECT max(length(lines)) FROM turnwire_batches WHERE session = ?"
        " UNION ALL SELECT max(length(result)) FROM turnwire_calls WHERE session = ?"
    )
    return all((size or 0) < 5000 for (size,) in await runtime.read(lambda tx: tx.fetch(sql, session, session)))


async def test_a_photo_and_a_result_are_read_whole_from_any_cursor(runtime, passively):
    turn = await runtime.send("s", INPUT)
    live = await entries(runtime, turn=turn.id, follow=True)
    await until(lambda: is_shared(runtime))
    assert live[0].event.input == INPUT
    assert await check_session(runtime) == live == await entries(await passively())
    for after in range(len(live) + 1):
        assert await entries(runtime, after=after) == live[after:]
    assert [call.result.text for call in await runtime.calls("s", turn.id)] == [TABLE]


async def test_a_copy_shares_its_own_texts_and_outlives_its_source(runtime):
    turn = await runtime.send("s", INPUT)
    await turn.outcome()
    await until(lambda: is_shared(runtime))
    log, history = await entries(runtime), (await runtime.snapshot("s")).messages
    await runtime.import_session(await exported(runtime), session="copy")
    await runtime.fork("s", "fork")
    await runtime.delete("s")
    assert await entries(runtime, "copy") == log
    for session in ("copy", "fork"):
        assert await is_shared(runtime, session)
        assert (await runtime.snapshot(session)).messages == history
        assert (await entries(runtime, session))[0].event.input == INPUT
        assert [call.result.text for call in await runtime.calls(session, turn.id)] == [TABLE]


async def test_a_long_result_is_written_once_while_its_turn_runs(start):
    runtime = await start(agent(Reply(Call("table"), Call("table")), Reply("A.").hold(gate := Gate()), tools=[table]))
    turn = await runtime.send("s", "Two tables, please.")
    await gate.reached
    assert await runtime.read(lambda tx: tx.fetch("SELECT length(result) FROM turnwire_calls")) == [(1,), (1,)]
    calls = await runtime.calls("s", turn.id)
    assert [(call.result.block, call.result.text) for call in calls] == [(call.call.block, TABLE) for call in calls]
    gate.open()
    await turn.outcome()
    assert await runtime.calls("s", turn.id) == calls


async def test_a_subagents_long_result_is_read_whole(start):
    reader = agent(Reply(Call("table")), "It is long.", tools=[table]).as_tool(name="reader", description="Reads.")
    runtime = await start(agent(Reply(Call("reader", {"input": "Read."})), "Done.", tools=[reader]))
    await (turn := await runtime.send("s", "Hi")).outcome()
    await runtime.fork("s", "fork")
    for session in ("s", "fork"):
        assert {call.result.text for call in await runtime.calls(session, turn.id)} == {TABLE, "It is long."}


async def test_a_replaced_turn_keeps_its_photo(runtime):
    turn = await runtime.send("s", INPUT)
    live = await entries(runtime, turn=turn.id, follow=True)
    await talk(runtime, text="Never mind.", replace=turn.id)
    await until(lambda: is_shared(runtime))
    assert await entries(runtime, turn=turn.id) == live


async def test_a_page_of_photos_stays_small(start, monkeypatch):
    monkeypatch.setattr("turnwire.runtime.log.PAGE_BYTES", 200_000)
    runtime = await start()
    for _ in range(6):
        await talk(runtime, text=INPUT)
    await until(lambda: is_shared(runtime))
    page = await runtime.read(lambda tx: reading.page(tx, "s", 0, None))
    assert (sum(PHOTO.encode() in batch.lines for batch in page.batches), page.last) == (2, False)
    await check_session(runtime)


@given(st.lists(st.text('ab"\\', max_size=12), max_size=6), st.data())
def test_any_json_comes_back_as_it_was(texts, data):
    class Rows:
        async def fetch(self, *_):
            return [(messages,)]

    messages = json.dumps(texts).encode()
    value = json.dumps({"a": data.draw(st.permutations([*texts, "other"]))}).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sharing, "LONG_BYTES", 3)
        stored = sharing.Originals(messages).shared(value)
    if sharing.is_shared(stored):
        with pytest.raises(StopIteration) as done:
            sharing.Restorer(Rows(), "s").whole("t", stored).send(None)
        stored = done.value.value
    assert stored == value
