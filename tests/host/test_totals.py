"""What a session has spent, and what a client is told of it."""

import pytest

import turnwire as tw
from turnwire.cli.commands.sessions import _row
from turnwire.testing import HttpError, Reply, ScriptedProvider


def agent(*scripts):
    model = ScriptedProvider(*scripts, dialect="openai-chat", info={"price": {"input": 1000, "output": 2000}})
    return tw.Agent(model, retries=0)


async def test_a_session_adds_up_its_turns_and_says_when_a_part_is_unknown(start):
    site = await start(agent("One.", HttpError(500), "Two.", Reply("Cut short").cut("Cut"), "Three."))
    totals, rows = [], []
    for _ in range(5):
        await site.say()
        snapshot = await site.client.snapshot(session="s")
        totals.append((snapshot.usage.input_tokens, snapshot.cost_usd, snapshot.known_cost_usd))
        rows.append(_row(snapshot).split()[-1])
    assert totals == [(10, 0.02, 0.02), (10, 0.02, 0.02), (20, 0.04, 0.04), (20, None, 0.04), (30, None, 0.06)]
    assert rows[2:4] == ["$0.0400", "$0.0400+"]


@pytest.mark.parametrize("details", [False, True])
async def test_the_wires_usage_and_the_request_id_are_details(start, details):
    site = await start(
        agent("One.", HttpError(500, headers={"x-request-id": "req_1"})), allow=["history", *["details"] * details]
    )
    replies = [await site.say(), await site.say(), await site.get("/sessions/s")]
    replies.append(await site.get("/sessions/s/events?follow=false"))
    told = "".join(reply.text for reply in replies)
    assert ("prompt_tokens" in told, "req_1" in told) == (details, details)
