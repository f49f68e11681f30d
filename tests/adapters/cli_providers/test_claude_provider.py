"""The Claude CLI provider against a fake binary."""

import asyncio
import copy
import json
import shutil

import pytest

import turnwire as tw
from turnwire.adapters.agent_cli import process
from turnwire.testing import Call, Gate, Recording, Reply, Text, check_events


@tw.tool
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}."


async def stream(history="Hi", model=None, **settings):
    events = [event async for event in (model or tw.provider("claude-cli:")).stream(history, **settings)]
    check_events(events)
    return events


def of_type(events, kind):
    return [event for event in events if event.type == kind]


def lines_of(reply):
    return [json.loads(line) for line in reply.chunks("claude-cli")]


def recording(lines):
    return Recording("".join(json.dumps(line) + "\n" for line in lines).encode())


async def test_a_snapshot_that_extends_its_deltas_adds_only_the_tail(fake_cli):
    lines = lines_of(Reply(Text("de")))
    (snapshot,) = (line for line in lines if line["type"] == "assistant")
    snapshot["message"]["content"][0]["text"] = "develop"
    fake_cli("claude", recording(lines))
    events = await stream()
    assert [event.delta for event in of_type(events, "text.delta")] == ["de", "velop"]
    assert [(event.text, event.replaced) for event in of_type(events, "text.end")] == [("develop", False)]


async def test_text_comes_once_but_equal_messages_are_both_kept(fake_cli):
    fake_cli("claude", Reply("Again.", Call("Bash", {"command": "ls"}, result="a.py"), "Again."))
    assert [event.delta for event in of_type(await stream(), "text.delta")] == ["Again.", "Again."]


async def test_our_tool_runs_in_the_loop_and_only_it_is_allowed(fake_cli):
    claude = fake_cli("claude", Reply(Call("weather", {"city": "Oslo"}), "Take a coat."))
    async with tw.Agent("claude-cli:", tools=[weather]).turn("Hi") as turn:
        events = [event async for event in turn]
    check_events(events)
    assert [(call.name, call.executor) for call in of_type(events, "tool_call.end")] == [("weather", "client")]
    assert [result.text for result in of_type(events, "tool.result")] == ["Rain in Oslo."]
    assert events[-1].failure is None
    assert not any(event.data["type"].startswith("control") for event in of_type(events, "native"))
    run = claude.invocations[0]
    assert run.option("--allowedTools") == "mcp__turnwire__weather"
    assert (run.option("--permission-mode"), run.option("--permission-prompt-tool")) == ("default", None)


@pytest.mark.parametrize("args", [["--max-turns", "500"], ["--max-turns=500"], ["--max-budget-usd", "9"]])
async def test_arguments_cannot_override_the_budget(fake_cli, args):
    claude = fake_cli("claude")
    agent = tw.Agent(tw.provider("claude-cli:", args=args), budget=tw.Budget(hops=3, cost=1))
    outcome = await agent.run("Hi", check=False)
    assert (outcome.failure.code, claude.invocations) == ("PROVIDER_BAD_REQUEST", [])
    assert "Use Budget(" in outcome.failure.message


async def test_calls_that_share_a_native_id_each_run_once(fake_cli):
    oslo, bergen = (Call("weather", {"city": city}, id="same") for city in ("Oslo", "Bergen"))
    fake_cli("claude", Reply(oslo, "And then:", bergen, "Done."))
    async with tw.Agent("claude-cli:", tools=[weather]).turn("Hi") as turn:
        results = [event.text async for event in turn if event.type == "tool.result"]
    assert results == ["Rain in Oslo.", "Rain in Bergen."]


async def test_a_background_command_that_wakes_nobody_does_not_hang_the_turn(fake_cli, monkeypatch):
    monkeypatch.setattr("turnwire.adapters.wires.claude_cli.provider.WAKING", 0.05)
    changed = {"type": "system", "subtype": "background_tasks_changed"}
    *turn, result = lines_of(Reply("Started."))
    lines = [*turn, changed | {"tasks": [{"task_type": "local_bash"}]}, result, changed | {"tasks": []}]
    fake_cli("claude", recording(lines))
    assert (await tw.Agent("claude-cli:", tools=[weather]).run("Hi")).text == "Started."


async def test_a_request_for_permission_is_denied(fake_cli):
    fake_cli("claude", Reply(Call("Bash", {"command": "touch x"}, result="ran", ask=True), "Oh well."))
    async with tw.Agent("claude-cli:", tools=[weather]).turn("Hi") as turn:
        results = [(event.text, event.is_error) async for event in turn if event.type == "tool.result"]
    assert results == [("This tool has not been allowed.", True)]


async def test_a_request_to_call_our_own_tool_is_granted(fake_cli):
    fake_cli("claude", Reply(Call("weather", {"city": "Oslo"}, ask=True), "Take a coat."))
    async with tw.Agent("claude-cli:", tools=[weather]).turn("Hi") as turn:
        assert [event.text async for event in turn if event.type == "tool.result"] == ["Rain in Oslo."]


async def test_a_subagent_in_the_background_is_waited_for_after_a_result(fake_cli, monkeypatch):
    monkeypatch.setattr(process, "EXITING", 0.05)
    changed = {"type": "system", "subtype": "background_tasks_changed", "tasks": [{"task_type": "local_agent"}]}
    first = [changed, *lines_of(Reply("Started."))]
    fake_cli("claude", recording([*first, *lines_of(Reply("Finished."))]).pause(0.3, len(first)))
    assert (await tw.Agent("claude-cli:").run("Hi")).text == "Finished."


async def test_a_slow_reader_loses_nothing_that_follows_a_result(fake_cli, monkeypatch):
    monkeypatch.setattr(process, "EXITING", 0.2)
    first, gate = lines_of(Reply("Started.")), Gate()
    script = recording([*first, *lines_of(Reply("Finished."))])
    fake_cli("claude", script.pause(0.05, len(first)).hold(gate, len(first) + 1))
    events = []
    async for event in tw.provider("claude-cli:").stream("Hi"):
        if event.type == "native" and event.data.get("subtype") == "init" and events:
            await asyncio.sleep(0.3)
            gate.open()
        events.append(event)
    assert ([event.text for event in of_type(events, "text.end")], events[-1].failure) == (
        ["Started.", "Finished."],
        None,
    )


async def test_nothing_private_is_in_argv_and_a_model_never_becomes_a_flag(fake_cli, monkeypatch):
    claude = fake_cli("claude", "Done.")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "for-another-host")
    model = tw.provider("claude-cli:--version", api_key="private-key", args=["--add-dir", "/srv"])
    await stream("--private prompt", model, system="private system text")
    run = claude.invocations[0]
    assert "private" not in " ".join(run.argv)
    assert "--model=--version" in run.argv
    assert (run.prompt, run.option("--add-dir")) == ("--private prompt", "/srv")
    assert (run.env["ANTHROPIC_API_KEY"], run.env.get("ANTHROPIC_AUTH_TOKEN")) == ("private-key", None)


async def test_an_empty_model_is_the_clis_default(fake_cli):
    claude = fake_cli("claude", "Done.")
    await stream()
    assert claude.invocations[0].option("--model") is None


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model": tw.provider("claude-cli:", permit="ask")}, "Agent"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "own form"),
        ({"temperature": 0}, "temperature"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"reasoning": {"type": "adaptive"}}, "reasoning"),
        ({"reasoning": "lots"}, "lots"),
        ({"extra_headers": {"x-a": "b\nx-c: d"}}, "line break"),
        ({"history": " "}, "blank"),
        ({"history": []}, "nothing to send"),
        ({"history": [{"role": "robot", "content": "Hi"}]}, "robot"),
    ],
)
async def test_what_the_cli_cannot_honour_is_refused_before_it_starts(fake_cli, settings, named):
    claude = fake_cli("claude")
    failure = (await stream(**settings))[-1].failure
    assert (failure.code, claude.invocations) == ("PROVIDER_BAD_REQUEST", [])
    assert named in failure.message


async def test_a_bad_key_fails_without_waiting_for_the_clis_retries(fake_cli, fixtures):
    fake_cli("claude", Recording(fixtures / "claude-cli/http_401.jsonl").stall("api_retry"))
    failure = (await stream(model=tw.provider("claude-cli:", api_key="wrong")))[-1].failure
    assert (failure.code, failure.status) == ("PROVIDER_AUTH", 401)


@pytest.mark.parametrize("status", [401, 529])
async def test_a_retry_that_succeeds_is_only_a_notice(fake_cli, status):
    """With no key given, one 401 may be a sign-in that the CLI then refreshes."""
    retry = {"type": "system", "subtype": "api_retry", "attempt": 1, "max_retries": 10, "error_status": status}
    init, *rest = lines_of(Reply("Done."))
    fake_cli("claude", recording([init, retry, *rest]))
    events = await stream(model=tw.provider("claude-cli:", inherit_env=False))
    assert (len(of_type(events, "notice")), events[-1].failure) == (1, None)


@pytest.fixture
async def first_turn(fake_cli):
    reply = Reply(Call("weather", {"city": "Oslo"}), "Take a coat.", conversation="first")
    claude = fake_cli("claude", reply, always="Done.")
    agent = tw.Agent("claude-cli:", tools=[weather])
    outcome = await agent.run("What shall I wear?")
    return claude, agent, json.loads(json.dumps(outcome.history))


async def notices(agent, history):
    async with agent.turn("And tomorrow?", history=history) as turn:
        events = [event async for event in turn]
    assert events[-1].failure is None
    return [event.text for event in of_type(events, "notice")]


async def test_a_stored_history_goes_on_in_place_once_and_then_in_a_fork(first_turn):
    claude, agent, history = first_turn
    for forks in (False, True):
        assert await notices(agent, [{"role": "system", "content": "New rules."}, *history]) == []
        run = claude.invocations[-1]
        assert (run.option("--resume"), "--fork-session" in run.argv, run.prompt) == ("first", forks, "And tomorrow?")
        assert run.option("--resume-session-at") == history[-1]["content"][-1]["data"]["position"] is not None


async def test_of_two_turns_that_race_from_one_head_only_one_goes_on_in_place(first_turn):
    claude, agent, history = first_turn
    await asyncio.gather(notices(agent, history), notices(agent, history))
    assert sorted("--fork-session" in run.argv for run in claude.invocations[1:]) == [False, True]


async def test_a_history_of_the_first_release_is_forked_whole(first_turn, cache):
    claude, agent, history = first_turn
    del history[-1]["content"][-1]["data"]["position"]
    shutil.rmtree(cache)
    assert await notices(agent, history) == []
    run = claude.invocations[1]
    assert (run.option("--resume"), run.option("--resume-session-at"), "--fork-session" in run.argv) == (
        "first",
        None,
        True,
    )


async def test_a_folded_stream_resumes_too(fake_cli):
    claude = fake_cli("claude", Reply("Hello.", conversation="first"), "Done.")
    events = await stream("Hi")
    assert events[-1].conversation == "first"
    await stream([{"role": "user", "content": "Hi"}, *tw.fold(events), {"role": "user", "content": "More"}])
    assert claude.invocations[1].option("--resume") == "first"


def edited(index):
    def edit(history):
        history = copy.deepcopy(history)
        history[index]["content"][0]["text"] = "Edited."
        return history

    return edit


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        pytest.param(edited(0), "Edited.", id="prompt"),
        pytest.param(edited(2), "Edited.", id="result"),
        pytest.param(edited(-1), "Edited.", id="answer"),
        pytest.param(lambda history: history[-1:], "Take a coat.", id="start trimmed"),
        pytest.param(lambda history: history[:-1], "Rain in Oslo.", id="end trimmed"),
        pytest.param(lambda history: [*history, {"role": "assistant", "content": "Or not."}], "Or not.", id="added"),
    ],
)
async def test_a_changed_history_starts_anew_from_its_recap(first_turn, change, shown):
    claude, agent, history = first_turn
    (notice,) = await notices(agent, change(history))
    assert "recap" in notice
    run = claude.invocations[1]
    assert run.option("--resume") is None
    assert shown in run.prompt
    assert run.prompt.endswith("And tomorrow?")


async def test_a_conversation_that_the_cli_has_lost_starts_anew(first_turn, fixtures):
    claude, agent, history = first_turn
    claude.add(Recording(fixtures / "claude-cli/resume_unknown.jsonl").rechunk(7).exit(1))
    (notice,) = await notices(agent, history)
    assert "no longer has" in notice
    assert [run.option("--resume") for run in claude.invocations] == [None, "first", None]
    assert "Take a coat." in claude.invocations[2].prompt


async def test_a_conversations_id_never_becomes_a_flag(first_turn):
    claude, agent, history = first_turn
    history[-1]["conversation"] = "--version"
    await notices(agent, history)
    assert "--resume=--version" in claude.invocations[1].argv
