import asyncio

import pytest

from tests.host.support import entries_in, read_until, refusal
from tests.runtime.support import agent, refused, talk, until
from turnwire.testing import Reply, Text


async def test_a_stream_resumes_from_any_cursor_and_the_header_wins(start):
    site = await start()
    await site.say()
    log = await site.log()
    assert [entry["seq"] for entry in log] == list(range(1, len(log) + 1))
    for after in range(len(log) + 2):
        assert await site.log(after=after) == log[after:]
        again = await site.get("/sessions/s/events?after=1&follow=false", headers={"Last-Event-ID": str(after)})
        assert entries_in(again.text) == log[after:]
    assert refusal(await site.get("/sessions/s/events", headers={"Last-Event-ID": "x"})) == (400, "INVALID_INPUT")
    assert refusal(await site.get("/sessions/s/events?turn=other")) == (404, "TURN_NOT_FOUND")


async def test_a_follower_gets_keep_alives_then_later_turns_and_ends_with_the_drain(start):
    site = await start(keep_alive=0.02)
    async with site.stream("GET", "/sessions/s/events") as response:
        pieces = response.aiter_text()
        text = await read_until(pieces, ": keep-alive\n\n")
        await site.say()
        await site.say()
        log = await site.log()
        site.server.stop()
        text += "".join([piece async for piece in pieces])
    assert entries_in(text) == log


@pytest.mark.slow
async def test_a_reader_that_stalls_holds_up_no_turn_and_misses_nothing(start):
    deltas = [f"{number:<10000}" for number in range(1500)]
    site = await start(agent(Reply(Text(*deltas))))
    async with site.stream("GET", "/sessions/s/events") as response:
        assert (await talk(site.runtime)).failure is None
        assert site.server.server_state.tasks
        await site.runtime.drain()
        events = [entry["event"] for entry in entries_in((await response.aread()).decode())]
    assert [event["delta"] for event in events if "delta" in event] == deltas
    assert events[-1]["type"] == "turn.end"


async def test_a_reader_that_leaves_is_forgotten(start):
    site = await start()
    before = len(asyncio.all_tasks())
    async with site.stream("GET", "/sessions/s/events"):
        assert len(asyncio.all_tasks()) > before
    await until(lambda: len(asyncio.all_tasks()) <= before)


async def test_a_follower_is_told_when_its_session_is_deleted(start):
    site = await start()
    await site.say()
    with refused("SESSION_DELETED"):
        async for entry in site.client.events(session="s"):
            if entry.event.type == "turn.end":
                await site.client.delete(session="s")


async def test_text_that_looks_like_framing_stays_text(start):
    text = 'a\n\ndata: {"seq":9}\r\n\nevent: error\u2028\x85\x0c\x00😀'
    site = await start(agent(Reply(Text(text, text))))
    events = [entry.event async for entry in site.client.stream_send(session="s", text=text)]
    assert (events[0].input, [event.delta for event in events if event.type == "text.delta"]) == (text, [text] * 2)
