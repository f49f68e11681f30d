"""Owners and metadata, and the view that holds one owner's sessions."""

import asyncio

import pytest

import turnwire as tw
from tests.runtime.support import agent, refused, talk, until
from turnwire.runtime.sql.owners import SessionQuery, listed
from turnwire.testing import Gate, Reply


async def test_an_owners_list_is_by_recency_and_its_pages_keep_their_place(start):
    runtime = await start()
    for session in "abcd":
        await talk(runtime, session, owner="ann")
    await talk(runtime, "x", owner="bob")
    await talk(runtime, "a")

    async def ids(**options):
        return "".join(each.id for each in await runtime.sessions(**options))

    assert (await ids(owner="ann"), await ids(order="updated")) == ("abcd", "axdcb")
    _, last = await runtime.sessions(owner="ann", order="updated", limit=2)
    assert await ids(owner="ann", order="updated", after=last.id) == "cb"
    await runtime.update(last.id, metadata={"pinned": True})
    assert await ids(owner="ann", order="updated", after=(last.active, last.id)) == "cb"
    assert await ids(owner="ann", order="updated") == "dacb"


@pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)
@pytest.mark.parametrize("order", ["id", "updated"])
async def test_an_owners_page_is_read_from_an_index_with_no_sorting(start, order):
    plans = []

    async def explain(tx):
        class Explaining:
            async def fetch(self, sql, *args):
                plans.extend(row[-1] for row in await tx.fetch(f"EXPLAIN QUERY PLAN {sql}", *args))
                return []

        await listed(Explaining(), SessionQuery("ann", order, (1.0, "a"), 10))

    await (await start()).read(explain)
    [plan] = plans
    assert "USING INDEX" in plan
    assert "belongs_to=? AND " in plan


async def test_a_session_changes_hands_while_its_turn_runs(start):
    gate = Gate()
    runtime = await start(agent(Reply("One two").hold(gate, "One")))
    ann, bob = runtime.for_owner("ann"), runtime.for_owner("bob")
    turn = await ann.send("s", "Hi")
    follower = ann.events("s", follow=True)
    await anext(follower)
    await runtime.update("s", owner="bob", metadata={"title": "Rain"})
    with refused("SESSION_DELETED"):
        async for _ in follower:
            pass
    with refused("SESSION_NOT_FOUND"):
        await runtime.send("s", "Hi", owner="ann", if_busy="interrupt")
    with refused("INVALID_INPUT"):
        await bob.update("s", owner="ann")
    for metadata in ([1], {"text": "x" * 20_000}):
        with refused("INVALID_INPUT"):
            await bob.update("s", metadata=metadata)
    gate.open()
    assert (await turn.outcome()).text == "One two"
    assert ([(each.owner, each.metadata) for each in await bob.sessions()], await ann.sessions()) == (
        [("bob", {"title": "Rain"})],
        [],
    )


async def test_one_owner_wins_a_race_for_a_new_id(start, location):
    hosts = [runtime := await start(), await start() if "://" in str(location) else runtime]
    sends = [
        talk(host.for_owner(name), text=name, if_busy="queue") for host, name in zip(hosts, ("ann", "bob"), strict=True)
    ]
    [lost] = [each for each in await asyncio.gather(*sends, return_exceptions=True) if isinstance(each, tw.Refused)]
    snapshot = await runtime.snapshot("s")
    assert (lost.code, lost.turn_id) == ("SESSION_NOT_FOUND", None)
    assert [tw.text_of(message) for message in snapshot.messages] == [snapshot.owner, "Hello."]


@pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)
async def test_a_follower_sees_nothing_of_a_session_that_takes_its_id_even_if_no_wake_up_says_so(start, monkeypatch):
    runtime = await start()
    ann, bob = runtime.for_owner("ann"), runtime.for_owner("bob")
    await talk(ann)
    seen, last_seq = [], (await ann.summary("s")).last_seq

    async def follow():
        async for entry in ann.events("s", follow=True):
            seen.append(entry)

    following = asyncio.create_task(follow())
    await until(lambda: len(seen) == last_seq)
    with monkeypatch.context() as patch:
        patch.setattr(runtime._database.feed, "announce", lambda *_: None)
        await ann.delete("s")
    for _ in range(2):
        await talk(bob)
    with refused("SESSION_DELETED"):
        await following
    assert len(seen) == last_seq
