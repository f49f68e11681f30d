"""Edit and regenerate: a turn takes the place of others in the history, and the log keeps them."""

import pytest

import turnwire as tw
from tests.runtime.support import agent, exported, refused, talk
from turnwire.testing import Call, Gate, Reply


def texts(messages):
    return [tw.text_of(message) for message in messages]


async def say(runtime, text, session="s", **options):
    turn = await runtime.send(session, text, **options)
    await turn.outcome()
    return turn.id


async def check_history(runtime, expected):
    """Every page of it, and the same after an export and an import."""
    await runtime.delete("copy")
    await runtime.import_session(await exported(runtime), session="copy")
    assert await runtime.line("copy") == await runtime.line("s")
    for session in ("s", "copy"):
        assert texts((await runtime.snapshot(session)).messages) == expected
    for stop in range(1, len(expected) + 1):
        assert texts((await runtime.snapshot("s", before=stop, limit=2)).messages) == expected[max(stop - 2, 0) : stop]


async def test_an_edit_hides_the_turns_from_the_model_and_keeps_their_records_and_cost(start):
    runtime = await start(bot := agent(always="Yes."))
    one, two, three = [await say(runtime, text, message_id=text) for text in ("one", "two", "three")]
    edit = await say(runtime, "TWO", replace=two, message_id="two")
    assert texts(bot.model.requests[-1].history) == ["one", "Yes.", "TWO"]
    await check_history(runtime, ["one", "Yes.", "TWO", "Yes."])
    line, snapshot = await runtime.line("s"), await runtime.snapshot("s")
    assert [(turn.id, turn.message_id, turn.first_message) for turn in line] == [(one, "one", 0), (edit, "two", 2)]
    assert [message.get("id") for message in snapshot.messages] == ["one", None, "two", None]
    assert snapshot.usage.total_tokens == 4 * line[0].end.usage.total_tokens
    assert (await runtime.turn("s", three)).replaced
    assert texts((await runtime.outcome("s", three)).history)[::2] == ["one", "two", "three"]
    with refused("STALE_TURN"):
        await runtime.send("s", "Again", replace=three)
    with refused("TURN_NOT_FOUND"):
        await runtime.send("s", "Again", replace="none")
    with refused("SESSION_NOT_FOUND"):
        await runtime.send("new", "Again", replace=one)
    await say(runtime, "ONE", replace=one)
    await say(runtime, "more")
    await check_history(runtime, ["ONE", "Yes.", "more", "Yes."])


async def test_an_edit_keeps_the_history_that_its_turn_was_given_and_undoes_a_later_one(start):
    runtime = await start(agent(always="Yes."))
    await say(runtime, "one")
    two = await say(runtime, "two")
    three = await say(runtime, "three", history=[{"role": "user", "content": "given"}])
    await say(runtime, "THREE", replace=three)
    await check_history(runtime, ["given", "THREE", "Yes."])
    await say(runtime, "TWO", replace=two)
    await check_history(runtime, ["one", "Yes.", "TWO", "Yes."])


async def test_an_edit_takes_retries_and_what_is_waiting_with_it(start):
    pay = tw.Tool(lambda: "Paid.", name="pay", approval=True)
    broken = Reply("Half an answer").error("an", status=400)
    runtime = await start(agent("Yes.", broken, Reply(Call("pay", {})), "No.", tools=[pay]))
    await talk(runtime, text="one")
    two = await say(runtime, "two")
    assert (await (await runtime.retry("s")).outcome()).waiting
    assert [turn.has_input for turn in await runtime.line("s")] == [True, True, False]
    await say(runtime, "TWO", replace=two)
    await check_history(runtime, ["one", "Yes.", "TWO", "No."])
    assert (await runtime.snapshot("s")).state == "idle"


async def test_replacing_an_answer_goes_back_to_its_question_so_no_call_that_ran_is_said_not_to_have(start):
    pay = tw.Tool(lambda: "Paid.", name="pay", approval=True)
    runtime = await start(agent(Reply(Call("pay", {})), "Done.", "No.", tools=[pay]))
    [waiting] = (await (await runtime.send("s", "Pay.")).outcome()).waiting
    answer = await runtime.answer("s", {waiting.block: True})
    await answer.outcome()
    await say(runtime, "Do not pay.", replace=answer.id)
    await check_history(runtime, ["Do not pay.", "No."])


@pytest.mark.parametrize(("edited", "expected"), [(0, ["second edit"]), (1, ["first edit", "second edit"])])
async def test_a_queued_edit_replaces_an_edit_of_its_own_turn_and_never_one_of_an_earlier_turn(start, edited, expected):
    gate = Gate()
    runtime = await start(agent("Yes.", Reply("One two").hold(gate, "One"), always="Yes."))
    turns = [await say(runtime, "one"), (await runtime.send("s", "two")).id]
    await runtime.send("s", "first edit", replace=turns[0], if_busy="queue")
    last = await runtime.send("s", "second edit", replace=turns[edited], if_busy="queue")
    gate.open()
    assert texts((await last.outcome()).history)[::2] == expected
