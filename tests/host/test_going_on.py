"""Retries, hand-overs and load, over HTTP."""

import asyncio
import json

import pytest

import turnwire as tw
from tests.host.support import ONE_STORE, refusal
from tests.runtime.support import agent, events, refused, until
from turnwire.host import HostError
from turnwire.runtime import runtime as runtime_module
from turnwire.testing import Call, Gate, HttpError, Reply, ScriptedProvider

pytestmark = ONE_STORE

BODIES = {
    "ag-ui": {"threadId": "s", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi"}]},
    "ai-sdk": {"id": "s", "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]},
}


def chunks_in(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


async def test_a_failed_turn_is_retried(start):
    client = (await start(agent(HttpError(400), HttpError(400), "Hello."))).client
    failed = await client.send(session="s", text="Hi")
    [*_, last] = [entry async for entry in client.stream_retry(session="s", expected_turn_id=failed.turn_id)]
    assert (last.event.failure.code, (await client.retry(session="s")).text) == ("PROVIDER_BAD_REQUEST", "Hello.")
    with refused("NOTHING_TO_RETRY"):
        await client.retry(session="s")


async def test_a_full_host_and_an_applications_own_limit_answer_429(start):
    def authorize(access):
        if access.session == "greedy":
            raise HostError("TOO_BUSY", "Slow down.", retry_after=29.5)
        return True

    site = await start(agent(Reply("Hello").stall()), max_turns=1, authorize=authorize)
    await site.say(wait=False)
    for response in (await site.say(session="other"), await site.post("/ag-ui", json=BODIES["ag-ui"])):
        assert (*refusal(response), response.headers["retry-after"]) == (429, "TOO_BUSY", "1")
    with refused("TOO_BUSY") as caught:
        await site.client.snapshot(session="greedy")
    assert (caught.value.retry_after, len(await site.runtime.sessions())) == (30, 1)


async def test_a_request_that_waits_gets_the_outcome_of_the_successor(start):
    gate = Gate()
    site = await start(agent(Reply("Half and the rest.").hold(gate, "Half"), "Whole."), continue_interrupted=1)
    waiting = asyncio.create_task(site.client.send(session="s", text="Hi"))
    await gate.reached
    site.runtime._database.report_lapse()
    outcome = await waiting
    first = await site.client.turn(session="s", turn=outcome.turn_id)
    last = await site.client.turn(session="s", turn=first.successor)
    assert (outcome.text, outcome.failure, first.outcome.continues) == ("Whole.", None, True)
    assert (last.successor, outcome.usage) == (None, first.outcome.usage + last.outcome.usage)


@pytest.mark.parametrize("protocol", BODIES)
async def test_a_front_end_is_shown_neither_the_interruption_nor_a_superseded_result(start, protocol):
    calls = []

    async def look() -> str:
        calls.append(None)
        return "seen" if calls[1:] else await asyncio.Event().wait()

    tools = [tw.Tool(look, idempotent=True)]
    site = await start(agent(Reply(Call("look", {})), "Done.", tools=tools), continue_interrupted=1)
    running = asyncio.create_task(site.post(f"/{protocol}", json=BODIES[protocol]))
    await until(lambda: calls)
    site.runtime._database.report_lapse()
    for response in (await running, await site.post(f"/{protocol}", json=BODIES[protocol])):
        types = [chunk["type"].lower() for chunk in chunks_in(response)]
        assert (types[-1] in ("finish", "run_finished"), any("error" in each for each in types)) == (True, False)
        assert (response.text.count('"seen"'), response.text.count("Done."), "unknown" in response.text) == (
            1,
            1,
            False,
        )
        assert '"inputTokens":20' in response.text or '"input_tokens":20' in response.text


@pytest.mark.parametrize("protocol", BODIES)
async def test_a_stream_that_a_draining_host_must_leave_asks_for_a_reconnect(start, protocol, monkeypatch):
    monkeypatch.setattr(runtime_module, "TAKE_UP_SECONDS", 0.01)
    gate = Gate()
    site = await start(agent(Reply(Call("look", {})).hold(gate)), continue_interrupted=1)
    running = asyncio.create_task(site.post(f"/{protocol}", json=BODIES[protocol]))
    await gate.reached
    site.server.stop()
    await until(lambda: site.runtime.state == "draining")
    gate.open()
    last = chunks_in(await running)[-1]
    assert last.get("name", last["type"]) in ("turnwire.reconnect", "data-reconnect")


@pytest.mark.parametrize("protocol", BODIES)
async def test_a_compacted_session_is_shown_whole_and_without_its_marker(start, protocol):
    model = ScriptedProvider(always=lambda request: "Digest." if request.system else "Long words. " * 50)
    site = await start(tw.Agent(model, compact=tw.Compact(at=200, keep=0)))
    for _ in range(3):
        await site.say()
    live = await site.post(f"/{protocol}", json=BODIES[protocol])
    again = await site.post(f"/{protocol}", json=BODIES[protocol])
    page, snapshot = await site.get(f"/{protocol}/s/messages"), await site.get("/sessions/s")
    assert any(each.summary for each in await events(site.runtime, kind=tw.Compacted))
    assert [message["role"] for message in page.json()["messages"]] == ["user", "assistant"] * 4
    assert [message["role"] for message in snapshot.json()["messages"] if message["content"]] == [
        "user",
        "assistant",
    ] * 4
    for response in (live, again, page, snapshot):
        assert ("Long" in response.text, "Digest" in response.text, "compacted" in response.text) == (
            True,
            False,
            False,
        )
