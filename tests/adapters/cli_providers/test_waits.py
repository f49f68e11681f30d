"""A CLI that waits at a call, and one that is kept warm, against fake binaries."""

import asyncio
import json

import psutil
import pytest

import turnwire as tw
from turnwire.adapters.agent_cli import held
from turnwire.testing import Call, Reply, Usage, check_events

SPECS = {"claude": "claude-cli:", "codex": "codex:", "gemini": "gemini-cli:"}
OSLO, BERGEN = (Call("weather", {"city": city}) for city in ("Oslo", "Bergen"))
WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(params=SPECS)
def cli(request):
    return request.param


@pytest.fixture(autouse=True)
async def nothing_stays_held():
    yield
    await held.end(lambda each: True)


def shell(command="touch made"):
    """Named after its command, since the fake Gemini tells only a call's name."""
    return Call(command, {"command": command}, result=f"Ran {command}.", ask=True)


def results(history):
    parts = (part for message in history for part in tw.parts_of(message))
    return [part["text"] for part in parts if part["type"] == "tool_result"]


def is_alive(invocation):
    return psutil.pid_exists(invocation.pid)


async def stream(model, history, **settings):
    """The history after one stream, through JSON, with a result for each call that it ends at; and its events."""
    events = [event async for event in model.stream(history, tools=[WEATHER], **settings)]
    check_events(events)
    assert events[-1].failure is None
    calls = [event for event in events if event.type == "tool_call.end" and event.executor == "client"]
    given = [{"type": "tool_result", "id": call.id, "text": f"Rain in {call.input['city']}."} for call in calls]
    answers = [{"role": "tool", "content": given}] if events[-1].waits else []
    return json.loads(json.dumps([*history, *tw.fold(events), *answers])), events


async def checked(turn):
    async with turn:
        check_events([event async for event in turn])
        return await turn.outcome()


async def answer(agent, outcome, given=True):
    return await checked(agent.turn_after(outcome, {each.block: given for each in outcome.waiting}))


async def test_a_stream_ends_at_the_calls_and_the_same_process_goes_on_from_their_results(fake_cli, cli):
    fake = fake_cli(cli, Reply("Looking.", OSLO, "And then.", BERGEN, "A coat.", usage=Usage(90, 30)), "Yes.")
    history, ends, tokens = HI, [], 0
    for _ in range(3):
        history, events = await stream(tw.provider(SPECS[cli]), history)
        ends.append((events[-1].waits, [event.stop for event in events if event.type == "message.end"][-1]))
        tokens += tw.Outcome.of([], events).usages[0].total_tokens if tw.Outcome.of([], events).usages else 0
    assert ends == [(True, "tool_use"), (True, "tool_use"), (False, "end")]
    assert (results(history), tw.text_of(history[-1])) == (["Rain in Oslo.", "Rain in Bergen."], "A coat.")
    assert (len(fake.invocations), is_alive(fake.invocations[0]), tokens) == (1, False, 120)
    await stream(tw.provider(SPECS[cli]), [*history, {"role": "user", "content": "Sure?"}])
    assert fake.invocations[1].prompt == "Sure?"


async def test_once_the_process_is_gone_the_results_go_to_the_stored_conversation(fake_cli, cli):
    fake = fake_cli(cli, Reply(OSLO, "Never said."), Reply(OSLO, "A coat."))
    async with tw.provider(SPECS[cli]) as model:
        history, _ = await stream(model, HI)
    assert not is_alive(fake.invocations[0])
    history, events = await stream(model, history)
    assert "Rain in Oslo." in fake.invocations[1].prompt
    assert any(event.type == "notice" for event in events) == (cli == "gemini")  # It starts from a recap.
    # The model has repeated its call, which is not offered again.
    assert (events[-1].waits, [tw.text_of(each) for each in history[2:]]) == (False, ["Rain in Oslo.", "A coat."])


async def test_other_settings_get_another_process(fake_cli):
    fake = fake_cli("claude", Reply(OSLO, "Never said."), "Billing here.")
    history, _ = await stream(tw.provider("claude-cli:"), HI, system="Triage.")
    history, _ = await stream(tw.provider("claude-cli:"), history, system="Billing.")
    assert (tw.text_of(history[-1]), is_alive(fake.invocations[0])) == ("Billing here.", False)


async def test_held_processes_are_bounded_in_number_and_time(fake_cli, monkeypatch):
    monkeypatch.setattr(held, "MAX_HELD", 1)
    fake = fake_cli("claude", always=Reply(OSLO, "Never said."))
    await stream(tw.provider("claude-cli:"), HI)
    monkeypatch.setattr(held, "WAITING", 0.3)
    await stream(tw.provider("claude-cli:"), HI)
    assert is_alive(fake.invocations[1])
    for run in fake.invocations:
        await run.exited


async def test_our_own_waits_work_on_a_cli(fake_cli, cli):
    ran = []

    @tw.tool(approval=True)
    def weather(city: str, ask: tw.Ask) -> str:
        day = ask.input("Which day?")
        ran.append(city)
        return f"Rain on {day}."

    fake = fake_cli(cli, Reply(OSLO, "And then.", Call("pick", {}), "Done."))
    agent = tw.Agent(SPECS[cli], tools=[weather, tw.Tool.external("pick", {"type": "object"})])
    outcome = await checked(agent.turn("Hi"))
    for kind, given in [("approval", True), ("input", "Monday"), ("result", "Blue.")]:
        assert [each.kind for each in outcome.waiting] == [kind]
        outcome = await answer(agent, outcome, given)
    assert (outcome.text, results(outcome.history), ran) == ("Done.", ["Rain on Monday.", "Blue."], ["Oslo"])
    assert len(fake.invocations) == 1


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (True, "Ran touch made."),
        (tw.Deny("Not there."), "The tool was not run. The user denied it, and said: Not there."),
    ],
)
async def test_a_permission_waits_for_its_answer(fake_cli, cli, given, said):
    fake = fake_cli(cli, Reply(shell(), "Done."), always="Done.")
    agent = tw.Agent(tw.provider(SPECS[cli], permit="ask"))
    outcome = await checked(agent.turn("Hi"))
    [waiting] = outcome.waiting
    assert (waiting.kind, waiting.block, results(outcome.history)) == ("approval", outcome.blocks[0].block, [])
    assert "touch made" in waiting.prompt
    outcome = await answer(agent, outcome, given)
    assert (outcome.text, results(outcome.history)) == ("Done.", [said])
    await agent.run("Sure?", history=outcome.history)
    assert fake.invocations[-1].prompt == "Sure?"


async def test_two_calls_of_one_message_are_approved_one_by_one(fake_cli, cli):
    fake = fake_cli(cli, Reply(shell("one"), shell("two"), "Done."))
    agent = tw.Agent(tw.provider(SPECS[cli], permit="ask"))
    outcome = await answer(agent, await checked(agent.turn("Hi")))
    assert (results(outcome.history), "two" in outcome.waiting[0].prompt) == (["Ran one."], True)
    outcome = await answer(agent, outcome)
    assert (outcome.text, results(outcome.history), len(fake.invocations)) == ("Done.", ["Ran one.", "Ran two."], 1)


async def test_after_a_restart_an_approval_runs_the_identical_call_once(fake_cli, cli):
    fake = fake_cli(cli, Reply(shell(), "Never said."), Reply(shell(), "Again.", shell(), "Never said."))
    async with tw.Agent(tw.provider(SPECS[cli], permit="ask")) as agent:
        outcome = await checked(agent.turn("Hi"))
    approved = outcome.waiting[0].block
    outcome = await answer(agent, outcome)
    assert "touch made" in fake.invocations[1].prompt
    assert [part["block"] for part in outcome.history[2]["content"]] == [approved]
    assert (results(outcome.history), len(outcome.waiting)) == (["Ran touch made."], 1)


@pytest.mark.parametrize(("reply", "waits"), [(Reply(shell("rm -rf made"), "Done."), 1), ("I would rather not.", 0)])
async def test_after_a_restart_an_approval_holds_for_no_other_call(fake_cli, cli, reply, waits):
    fake_cli(cli, Reply(shell(), "Never said."), reply)
    async with tw.Agent(tw.provider(SPECS[cli], permit="ask")) as agent:
        outcome = await checked(agent.turn("Hi"))
    outcome = await answer(agent, outcome)
    [said] = results(outcome.history)
    assert (said.startswith("The tool was not run. It was approved"), len(outcome.waiting)) == (True, waits)


async def test_a_new_message_denies_what_waits(fake_cli, cli):
    fake = fake_cli(cli, Reply(shell(), "Never said."), "Very well.")
    agent = tw.Agent(tw.provider(SPECS[cli], permit="ask"))
    outcome = await checked(agent.turn("Leave it.", history=(await agent.run("Hi")).history))
    assert results(outcome.history) == ["The tool was not run. The user sent a new message instead of answering."]
    assert (outcome.text, is_alive(fake.invocations[0])) == ("Very well.", False)
    assert fake.invocations[1].prompt.endswith("Leave it.")


async def test_calls_that_nobody_permitted_are_not_run_and_one_that_was_permitted_is_unknown(fake_cli):
    asked = asyncio.Event()

    async def permit(permission):
        asked.set()
        return permission.input["command"] == "sleep" or await asyncio.Future()

    fake_cli("claude", Reply(shell("one"), shell("two"), "Done."), Reply(shell("sleep")).stall("Ran sleep"))
    agent = tw.Agent(tw.provider("claude-cli:", permit=permit))
    async with agent.turn("Hi") as turn:
        await asked.wait()
        async for event in turn:
            if event.type == "message.end":
                turn.abort()
    assert [text[:20] for text in results((await turn.outcome()).history)] == ["The tool was not run"] * 2
    async with agent.turn("Hi") as turn:
        async for event in turn:
            if event.type == "attempt.update" and event.unstarted == []:
                turn.abort()
    assert [text[:20] for text in results((await turn.outcome()).history)] == ["Tool outcome unknown"]


async def test_permit_can_give_a_reason(fake_cli, cli):
    fake = fake_cli(cli, Reply(shell(), "Done."), always="Done.")
    outcome = await tw.Agent(tw.provider(SPECS[cli], permit=lambda _: tw.Deny("Use git."))).run("Hi")
    assert results(outcome.history) == ["The tool was not run. The user denied it, and said: Use git."]
    assert "Use git." in json.dumps(fake.invocations[0].messages)


async def test_a_cli_that_cannot_change_a_call_does_not_run_the_original(fake_cli):
    fake = fake_cli("codex", Reply(shell(), "Done."))
    outcome = await tw.Agent(tw.provider("codex:", permit=lambda _: tw.Allow({"command": "ls"}))).run("Hi")
    assert results(outcome.history)[0].startswith("The tool was not run. It was allowed only with other arguments")
    assert {"decision": "decline"} in [message.get("result") for message in fake.invocations[0].messages]


def test_an_agent_that_asks_is_refused_as_a_subagent():
    with pytest.raises(ValueError, match="a subagent cannot wait"):
        tw.Agent(tw.provider("claude-cli:", permit="ask")).as_tool(name="coder")


async def test_a_warm_process_serves_the_next_turn_but_not_an_older_history(fake_cli, cli):
    fake = fake_cli(cli, "One.", "Two.", "Three.")
    async with tw.Agent(tw.provider(SPECS[cli], keep_warm=60)) as agent:
        first = await checked(agent.turn("Hi"))
        second = await checked(agent.turn("More", history=first.history))
        assert (second.text, len(fake.invocations), is_alive(fake.invocations[0])) == ("Two.", 1, True)
        assert (await agent.run("Other", history=first.history)).text == "Three."
    assert [is_alive(run) for run in fake.invocations] == [False, False]


async def test_an_approval_does_not_hold_in_another_directory(fake_cli, cli, tmp_path):
    fake_cli(cli, Reply(shell(), "Done."), Reply(shell(), "Done."))
    for name in ("here", "there"):
        (tmp_path / name).mkdir()
    async with tw.Agent(tw.provider(SPECS[cli], permit="ask", cwd=tmp_path / "here")) as agent:
        outcome = await agent.run("Hi")
    async with tw.Agent(tw.provider(SPECS[cli], permit="ask", cwd=tmp_path / "there")) as agent:
        outcome = await answer(agent, outcome)
    [result] = results(outcome.history)
    assert (len(outcome.waiting), result.startswith("The tool was not run")) == (1, True)
