"""A fork begins with a copy of its source's history, and shares nothing with it."""

import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, exported, refused, talk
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
    await check_session(runtime, "f")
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


async def test_a_fork_has_the_turns_that_stood_and_they_can_be_edited_there(start):
    broken, look = Reply("Half an answer").error("an", status=400), tw.Tool(lambda: "Seen.", name="look")
    runtime = await start(agent("Yes.", "Gone.", Reply(Call("look", {})), broken, always="Yes.", tools=[look]))
    await talk(runtime, text="one", history=[{"role": "user", "content": "given"}])
    await talk(runtime, text="secret")
    gone = (await runtime.turn("s")).id
    await talk(runtime, text="two", replace=gone, message_id="m")
    await (await runtime.retry("s")).outcome()
    await runtime.fork("s", "f")
    assert (await runtime.snapshot("f")).messages == (await runtime.snapshot("s")).messages
    assert b"secret" not in b"".join(await exported(runtime, "f"))
    _, two, _ = line = await runtime.line("f")
    assert [(each.id, each.first_message) for each in line] == [
        (t.id, t.first_message) for t in await runtime.line("s")
    ]
    assert await runtime.calls("f", two.id) == await runtime.calls("s", two.id) != []
    edited = await talk(runtime, "f", "TWO", replace=two.id)
    assert [tw.text_of(message) for message in edited.history] == ["given", "one", "Yes.", "TWO", "Yes."]
    await runtime.fork("s", "old", at=gone)
    assert tw.text_of((await runtime.snapshot("old")).messages[-1]) == "Gone."


@pytest.mark.slow
@pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)
async def test_a_fork_leaves_a_clis_conversation_alone_and_an_edit_forks_it_before_what_was_taken_back(start, fake_cli):
    claude = fake_cli("claude", *["Yes."] * 5)
    runtime = await start(tw.Agent("claude-cli:"))
    for text in ("one", "two"):
        await talk(runtime, text=text)
    await runtime.fork("s", "f")
    await talk(runtime, "f")
    await talk(runtime, text="TWO", replace=(await runtime.turn("s")).id)
    await talk(runtime, text="three")
    assert [bool(each.option("--resume")) for each in claude.invocations] == [False, True, False, True, True]
    _, second, _, edit, _ = claude.invocations
    assert ["--fork-session" in each.argv for each in claude.invocations] == [False, False, False, True, False]
    assert edit.option("--resume-session-at") == second.option("--resume-session-at") is not None
