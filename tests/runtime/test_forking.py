"""A fork begins with a copy of its source's history, and shares nothing with it."""

import turnwire as tw
from tests.runtime.support import agent, exported, refused, talk
from turnwire.testing import Call, Gate, Reply


async def test_a_fork_outlives_its_source_and_deleting_both_leaves_nothing(start):
    runtime = await start(agent(always="Yes."))
    await talk(runtime, text="one", owner="ann", metadata={"title": "Rain"}, request_id="r")
    await talk(runtime, text="secret")
    first, _ = await runtime.line("s")
    await runtime.fork("s", "f", at=first.id)
    with refused("SESSION_EXISTS"):
        await runtime.fork("s", "f")
    with refused("TURN_NOT_FOUND"):
        await runtime.fork("s", "g", at="none")
    await runtime.delete("s")
    fork = await runtime.summary("f")
    assert (fork.state, fork.owner, fork.metadata, fork.usage) == ("idle", "ann", {"title": "Rain"}, tw.Usage())
    history = (await talk(runtime, "f", "two", request_id="r")).history
    assert [tw.text_of(message) for message in history] == ["one", "Yes.", "two", "Yes."]
    lines = await exported(runtime, "f")
    assert b"secret" not in b"".join(lines)
    await runtime.delete("f")
    for table in ("sessions", "turns", "batches", "calls", "queue"):
        assert not await runtime.read(lambda tx, table=table: tx.fetch(f"SELECT 1 FROM turnwire_{table}"))
    await runtime.import_session(lines)
    copy = await runtime.snapshot("f")
    assert (copy.messages, copy.owner, copy.metadata) == (history, "ann", {"title": "Rain"})


async def test_a_fork_takes_only_turns_that_have_ended_and_no_approval(start):
    gate, pay = Gate(), tw.Tool(lambda: "Paid.", name="pay", approval=True)
    runtime = await start(agent(Reply(Call("pay", {})), Reply("One two").hold(gate, "One"), tools=[pay]))
    asked = await runtime.send("s", "Pay")
    [waiting] = (await asked.outcome()).waiting
    await runtime.answer("s", {waiting.block: True})
    with refused("SESSION_BUSY"):
        await runtime.fork("s", "f")
    await runtime.fork("s", "f", at=asked.id)
    with refused("NOTHING_TO_ANSWER"):
        await runtime.answer("f", {waiting.block: True})
    gate.open()
