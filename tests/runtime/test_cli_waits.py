"""A CLI's waits and conversations on a runtime, against a fake binary."""

from functools import partial

import psutil
import pytest

import turnwire as tw
from tests.runtime.support import talk
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import interrupted
from turnwire.testing import Call, Reply, check_request

TOUCH = Call("Bash", {"command": "touch made"}, result="Made.", ask=True)
ID = "0a1b2c3d-0000-4000-8000-000000000001"


@pytest.fixture
def claude(tmp_path):
    home = tmp_path / "home"
    env = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "CLAUDE_CONFIG_DIR": str(home)}
    (tmp_path / "project").mkdir()
    return partial(tw.provider, "claude-cli:", cwd=tmp_path / "project", env=env)


async def test_a_wait_outlasts_its_runtime_but_its_process_does_not(start, fake_cli, claude):
    fake = fake_cli("claude", always=Reply(TOUCH, "Done."))
    runtime = await start(tw.Agent(claude(permit="ask")))
    [waiting] = (await talk(runtime)).waiting
    assert psutil.pid_exists(fake.invocations[0].pid)
    await runtime.close()
    assert not psutil.pid_exists(fake.invocations[0].pid)
    runtime = await start(tw.Agent(claude(permit="ask")))
    outcome = await (await runtime.answer("s", {waiting.block: True})).outcome()
    assert [tw.text_of(message) for message in outcome.history[1:]] == ["", "Made.", "Done."]


async def test_wherever_an_answering_turn_dies_its_call_is_unknown_only_once_it_was_let_go(fake_cli, claude):
    fake_cli("claude", Reply(TOUCH, "Done."))
    agent = tw.Agent(claude(permit="ask"))
    asked = await agent.run("Hi")
    block = asked.waiting[0].block
    events = [event async for event in agent.turn_after(asked, {block: True})]
    said = []
    for count in range(1, len(events)):
        state = TurnState(events[:count], asked.history)
        state.close(interrupted("It died."))
        said.append(state.results[block].text[:20])
    assert list(dict.fromkeys(said)) == ["The tool was not run", "Tool outcome unknown", "Made."]
    assert events[said.index("Tool outcome unknown")].unstarted == []


async def test_a_history_with_waits_suits_an_api(fake_cli, claude, replay_server):
    fake_cli("claude", Reply(TOUCH, Call("Bash", {"command": "ls"}, result="made", ask=True), "Done."))
    agent = tw.Agent(claude(permit="ask"))
    outcome = await agent.run("Hi")
    while outcome.waiting:
        outcome = await agent.answer(outcome, {outcome.waiting[0].block: True})
    server = replay_server("Yes.")
    async with tw.Agent(tw.provider("anthropic:claude-sonnet-4-6", base_url=server.url, api_key="dummy")) as api:
        await api.run("Sure?", history=outcome.history)
    assert (check_request("anthropic", server.requests[0].json), b"Made." in server.requests[0].body) == ([], True)


async def test_a_conversation_goes_with_the_last_session_that_has_used_it(start, fake_cli, claude, tmp_path):
    fake = fake_cli("claude", always=Reply("Yes.", conversation=ID))
    runtime = await start(tw.Agent(claude(keep_warm=60)))
    await talk(runtime, "other", history=(await talk(runtime)).history)
    stored, strangers = (tmp_path / f"home/projects/p/{id}.jsonl" for id in (ID, ID[:-1] + "2"))
    stored.parent.mkdir(parents=True)
    stored.touch(), strangers.touch()
    await runtime.delete("s")
    assert (stored.exists(), psutil.pid_exists(fake.invocations[0].pid)) == (True, True)
    await runtime.delete("other")
    assert (stored.exists(), strangers.exists(), psutil.pid_exists(fake.invocations[0].pid)) == (False, True, False)
    assert not await runtime.read(lambda tx: tx.fetch("SELECT 1 FROM turnwire_conversations"))


@pytest.mark.parametrize(("cli", "spec"), [("claude", "claude-cli:"), ("codex", "codex:")])
async def test_a_steer_reaches_the_cli_before_the_result_of_its_call(start, fake_cli, claude, cli, spec):
    async def weather() -> str:
        await runtime.send("s", "In Norwegian.", if_busy="steer")
        return "Rain."

    fake = fake_cli(cli, Reply(Call("weather", {}), "Done."), always="Done.")
    runtime = await start(tw.Agent(tw.provider(spec, **claude.keywords), tools=[weather]))
    outcome = await talk(runtime)
    assert (outcome.text, tw.text_of(outcome.history[3])) == ("Done.", "In Norwegian.")
    sent = str(fake.invocations[0].messages)
    assert sent.index("In Norwegian.") < sent.index("Rain.")
