import json

import pytest

import turnwire as tw
from turnwire.testing import Call, Reply, ScriptedProvider

PAY = Call("pay", {"amount": 5})


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tw.tool(approval=True)
    def pay(amount: int):
        paid.append(amount)
        return "Paid."

    return pay


def results(outcome):
    return [part["text"] for message in outcome.history if message["role"] == "tool" for part in message["content"]]


async def test_an_approved_call_runs_once_and_its_siblings_are_kept(play, pay, paid, weather, ran):
    agent = tw.Agent(ScriptedProvider(Reply(PAY, Call("weather", {})), "Done."), tools=[pay, weather])
    outcome = (await play(agent)).outcome
    [waiting] = outcome.waiting
    assert waiting == tw.Waiting(outcome.blocks[0].block, "approval", 'Run pay with {"amount":5}?', "INPUT_REQUIRED")
    assert (outcome.failure, paid) == (None, [])

    answered = await agent.answer(outcome, {waiting.block: True})
    assert (answered.text, answered.waiting, results(answered)) == ("Done.", [], ["Rain in Nowhere", "Paid."])
    with pytest.raises(ValueError, match="answered already"):
        await agent.answer(outcome, {waiting.block: True})
    assert (paid, ran) == ([5], ["Nowhere"])


async def test_unanswered_calls_go_on_waiting_and_a_denied_one_never_runs(pay, paid):
    model = ScriptedProvider(Reply(PAY, Call("pay", {"amount": 6})), "Done.")
    agent = tw.Agent(model, tools=[pay])
    outcome = await agent.run("Hi")
    first, second = outcome.waiting
    outcome = await agent.answer(outcome, {first.block: False})
    assert (outcome.waiting, len(model.requests)) == ([second], 1)
    outcome = await agent.answer(outcome, {second.block: True})
    assert (paid, results(outcome)) == ([6], ["The tool was not run. The user denied it.", "Paid."])


async def test_a_new_message_denies_what_is_pending(play, pay, paid):
    model = ScriptedProvider(Reply(PAY), "Very well.")
    agent = tw.Agent(model, tools=[pay])
    played = await play(agent, "Never mind", history=(await agent.run("Hi")).history)
    assert [message["role"] for message in model.requests[1].history] == ["user", "assistant", "tool", "user"]
    assert ([result.is_error for result in played.results], paid) == ([True], [])


@pytest.mark.parametrize(
    ("approval", "prompts"),
    [("Sure?", ["Sure?"]), (lambda amount: amount > 9, []), (lambda amount: f"Pay {amount}?", ["Pay 5?"])],
)
async def test_approval_may_be_a_prompt_or_depend_on_the_arguments(pay, paid, approval, prompts):
    agent = tw.Agent(ScriptedProvider(Reply(PAY), "Done."), tools=[tw.tool(pay.function, approval=approval)])
    assert [waiting.prompt for waiting in (await agent.run("Hi")).waiting] == prompts
    assert paid == ([] if prompts else [5])


async def test_an_approval_check_that_raises_lets_nothing_run(pay, paid):
    agent = tw.Agent(
        ScriptedProvider(Reply(PAY), "Done."), tools=[tw.tool(pay.function, approval=lambda amount: 1 / 0)]
    )
    assert "ZeroDivisionError" in results(await agent.run("Hi"))[0]
    assert paid == []


async def test_a_tool_gets_each_earlier_answer_with_the_same_key_and_context():
    calls = []

    @tw.tool(approval=True)
    def book(city: str, ask: tw.Ask, call: tw.Call):
        calls.append((call.key, call.context))
        try:
            return [city, ask.input("When?"), ask.authorisation("Sign in.")]
        except Exception:
            return "A question is no error."

    agent = tw.Agent(ScriptedProvider(Reply(Call("book", {"city": "Oslo"})), "Booked."), tools=[book])
    outcome, asked = await agent.run("Hi", context=7), []
    for answer in (True, None, {"token": "t"}):
        [waiting] = outcome.waiting
        asked.append((waiting.kind, waiting.code))
        outcome = await agent.answer(outcome, {waiting.block: answer})
    assert asked == [("approval", "INPUT_REQUIRED"), ("input", "INPUT_REQUIRED"), ("authorisation", "AUTH_REQUIRED")]
    assert results(outcome) == ['["Oslo",null,{"token":"t"}]']
    assert calls == [(waiting.block, 7)] * 3


async def test_bad_answers_are_refused_and_do_not_use_up_the_outcome(pay, paid):
    agent = tw.Agent(ScriptedProvider(Reply(PAY), "Done."), tools=[pay])
    outcome = await agent.run("Hi")
    block = outcome.waiting[0].block
    for answers, cause in [
        ({}, "at least one"),
        (True, "must map"),
        ({"x": True}, "not waiting"),
        ({block: "no"}, "true or false"),
    ]:
        with pytest.raises(ValueError, match=cause):
            await agent.answer(outcome, answers)
    outcome = await agent.answer(outcome, {block: True})
    with pytest.raises(ValueError, match="Nothing is waiting"):
        await agent.answer(outcome, {block: True})
    assert paid == [5]


async def test_an_aborted_turn_leaves_nothing_waiting(play, pay, hang):
    agent = tw.Agent(ScriptedProvider(Reply(PAY, Call("hang", {}))), tools=[pay, hang])
    played = await play(agent, abort_at=hang.started.wait())
    assert (played.outcome.waiting, len(played.results)) == ([], 2)
    assert "not run" in results(played.outcome)[0]


async def test_an_answer_can_be_streamed_and_is_still_given_once(weather, ran):
    model = ScriptedProvider(Reply(Call("weather", {"city": "Oslo"})), "Yes.")
    agent = tw.Agent(model, tools=[tw.tool(weather.function, approval=True)])
    waiting = await agent.run("Rain?")
    answers = {waiting.waiting[0].block: True}
    with pytest.raises(ValueError, match="waiting for answers"):
        agent.turn_after(waiting)
    async with agent.turn_after(waiting, answers) as turn:
        types = [event.type async for event in turn]
    assert types[:3] == ["turn.start", "tool.result", "attempt.start"]
    with pytest.raises(ValueError, match="answered already"):
        await agent.answer(waiting, answers)
    assert ran == ["Oslo"]


async def test_a_waiting_turn_can_be_stored_as_json_and_answered_elsewhere(play):
    @tw.tool(approval=True)
    def whoami(call: tw.Call):
        return call.context

    agent = tw.Agent(ScriptedProvider(Reply(Call("whoami", {})), "Done."), tools=[whoami])
    stored = json.dumps([tw.to_dict(event) for event in (await play(agent)).events])
    waiting = tw.Outcome.of([], map(tw.from_dict, json.loads(stored)), context="me")
    outcome = await agent.answer(waiting, {waiting.waiting[0].block: True})
    assert outcome.history[2]["content"][0]["text"] == "me"
