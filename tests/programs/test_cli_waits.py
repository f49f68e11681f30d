"""Waiting, going on in place, steering and interrupting, on the real CLIs against a loopback server."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import turnwire as tw
from tests.programs.clis import Claude, Codex, Gemini, of_type, run, texts, weather
from turnwire.runtime.store import Store
from turnwire.testing import Call, Reply

pytestmark = pytest.mark.programs
every_cli = pytest.mark.parametrize("rig", [Claude, Codex, Gemini], indirect=True)

VICTIM = """
import asyncio, json, sys
import turnwire as tw

async def main(store, spec, options):
    async with tw.Runtime(store, tw.Agent(tw.provider(spec, permit="ask", **json.loads(options)))) as runtime:
        outcome = await (await runtime.send("s", "Opening words.")).outcome()
        print(outcome.waiting or outcome, flush=True)
        await asyncio.Future()

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def rig(request, real_cli, replay_server):
    server = replay_server()
    return request.param(real_cli(request.param.program, server.url), server)


def restarts(events):
    return [text for text in texts(events, "notice") if "recap" in text]


def results(history):
    parts = (part for message in history for part in tw.parts_of(message))
    return [part for part in parts if part["type"] == "tool_result"]


@every_cli
async def test_a_stream_ends_at_the_calls_and_goes_on_from_their_results(rig):
    rig.server.add("Hello.", Reply("Looking.", rig.forecast("Oslo"), rig.forecast("Bergen")), "Take a coat.")
    history, tokens = [], 0
    async with rig.provider() as model:
        for prompt in ("Hi", "Weather?"):
            history.append({"role": "user", "content": prompt})
            while history[-1]["role"] != "assistant":
                events = [event async for event in model.stream(history, tools=[weather])]
                assert (events[-1].failure, restarts(events)) == (None, [])
                tokens += sum(usage.total_tokens for usage in tw.Outcome.of([], events).usages)
                history += tw.fold(events)
                for call in of_type(events, "tool_call.end"):
                    result = {"type": "tool_result", "id": call.id, "text": weather(**call.input)}
                    history.append({"role": "tool", "content": [result]})
    assert (tw.text_of(history[-1]), len(rig.server.requests), tokens) == ("Take a coat.", 3, 45)
    assert all(said in rig.sent for said in ("Rain in Oslo.", "Rain in Bergen."))
    assert "restarted" not in rig.sent


@every_cli
async def test_an_approval_runs_the_command_in_the_process_that_asked(rig):
    rig.server.add(rig.shell("echo ran >> made"), rig.shell("echo denied >> made"), "Done.")
    async with tw.Agent(rig.provider(permit="ask")) as agent:
        outcome = await agent.run("Opening words.")
        assert "echo ran >> made" in outcome.waiting[0].prompt
        assert not (rig.cli.cwd / "made").exists()
        outcome = await agent.answer(outcome, {outcome.waiting[0].block: True})
        outcome = await agent.answer(outcome, {outcome.waiting[0].block: tw.Deny("Once is enough.")})
    assert (outcome.text, (rig.cli.cwd / "made").read_text()) == ("Done.", "ran\n")
    assert [result.get("denied") for result in results(outcome.history)] == [None, True]
    assert all(said in rig.sent for said in ("Opening words.", "echo ran >> made", "Once is enough."))


@every_cli
async def test_an_approval_of_the_clis_own_shell_survives_kill_9(rig, tmp_path):
    command = rig.shell("echo ran >> made")
    rig.server.add(command, command, "Done.", "Still here.")
    store, cli = tmp_path / "store.db", rig.cli
    options = {"binary": str(cli.binary), "cwd": str(cli.cwd), "env": cli.env, "inherit_env": False, "args": rig.args}
    argv = [sys.executable, "-c", VICTIM, store, rig.spec, json.dumps(options)]
    victim = await asyncio.create_subprocess_exec(*argv, stdout=subprocess.PIPE)
    try:
        assert b"approval" in await victim.stdout.readline()
        left = psutil.Process(victim.pid).children(recursive=True)
    finally:
        victim.kill()
        await victim.wait()
    async with asyncio.timeout(30):
        while any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in left):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    assert (bool(left), len(rig.server.requests), (cli.cwd / "made").exists()) == (True, 1, False)

    async with tw.Runtime(store, tw.Agent(rig.provider(permit="ask"))) as runtime:
        [waiting] = (await runtime.snapshot("s")).waiting
        outcome = await (await runtime.answer("s", {waiting.block: True})).outcome()
        assert (outcome.text, outcome.waiting, (cli.cwd / "made").read_text()) == ("Done.", [], "ran\n")
        assert [(each["block"], each.get("is_error")) for each in results(outcome.history)] == [(waiting.block, None)]
        assert "Opening words." in rig.sent
        assert restarts([event async for event in await runtime.send("s", "More")]) == []


@pytest.mark.parametrize("rig", [Claude], indirect=True)
async def test_a_command_approved_after_a_cd_does_not_run_where_a_new_shell_starts(rig):
    (rig.cli.cwd / "build").mkdir()
    command = rig.shell("touch made")
    rig.server.add(rig.shell("cd build"), command, command)
    async with tw.Agent(rig.provider(permit="ask")) as agent:
        outcome = await agent.run("Hi")
        assert str(rig.cli.cwd.resolve() / "build") in outcome.waiting[0].prompt
        await agent.aclose()
        outcome = await agent.answer(outcome, {outcome.waiting[0].block: True})
    assert (len(outcome.waiting), list(rig.cli.cwd.rglob("made"))) == (1, [])


@pytest.mark.parametrize("rig", [Gemini], indirect=True)
async def test_geminis_prompt_says_where_a_command_would_run(rig):
    (rig.cli.cwd / "build").mkdir()
    rig.server.add(Reply(Call("run_shell_command", {"command": "touch made", "dir_path": "build"})))
    async with tw.Agent(rig.provider(permit="ask")) as agent:
        assert "[in build]" in (await agent.run("Hi")).waiting[0].prompt


@pytest.mark.parametrize("rig", [Codex], indirect=True)
async def test_what_codex_types_into_an_approved_terminal_is_a_request_of_its_own(rig):
    def types(word):
        def reply(request):
            terminal = int(re.findall(r"session ID (\d+)", request.body.decode())[0])
            return Reply(Call("write_stdin", {"session_id": terminal, "chars": f"echo {word} >> made; exit\n"}))

        return reply

    shell = {"cmd": "sh", "tty": True, "yield_time_ms": 250, "sandbox_permissions": "require_escalated"}
    rig.server.add(Reply(Call("exec_command", shell)), types("denied"), types("ran"), "Done.")
    async with tw.Agent(rig.provider(permit="ask")) as agent:
        outcome = await agent.run("Hi")
        for shown, answer in (("-lc sh", True), ("echo denied", False), ("echo ran", True)):
            [asked] = outcome.waiting
            assert shown in asked.prompt
            outcome = await agent.answer(outcome, {asked.block: answer})
    assert (outcome.text, (rig.cli.cwd / "made").read_text()) == ("Done.", "ran\n")
    names = {call["block"]: call["name"] for message in outcome.history for call in tw.calls_of(message)}
    assert [names[each["block"]] for each in results(outcome.history) if each.get("denied")] == ["write_stdin"]


@pytest.mark.parametrize("rig", [Claude], indirect=True)
async def test_claudes_question_and_a_subagents_command_wait(rig):
    options = [{"label": label, "description": "A database"} for label in ("PostgreSQL", "SQLite")]
    question = {"question": "Which one?", "header": "Database", "multiSelect": False, "options": options}
    task = {
        "description": "Set up",
        "prompt": "Make it.",
        "subagent_type": "general-purpose",
        "run_in_background": False,
    }
    rig.server.add(Reply(Call("AskUserQuestion", {"questions": [question]})), Reply(Call("Agent", task)))
    rig.server.add(rig.shell("echo ran >> made"), "Made.", "Done.", "Yes.")
    async with tw.Agent(rig.provider(permit="ask")) as agent:
        outcome = await agent.run("Hi")
        assert [(each.kind, each.prompt) for each in outcome.waiting] == [("input", "Which one? (PostgreSQL / SQLite)")]
        outcome = await agent.answer(outcome, {outcome.waiting[0].block: "SQLite"})
        assert "SQLite" in results(outcome.history)[0]["text"]
        outcome = await agent.answer(outcome, {outcome.waiting[0].block: tw.Allow({"command": "echo other >> made"})})
        assert (outcome.text, (rig.cli.cwd / "made").read_text()) == ("Done.", "other\n")
        assert [each.get("is_error") for each in results(outcome.history)] == [None] * 3
        _, events = await run(agent, history=outcome.history)
    assert restarts(events) == []


@pytest.mark.parametrize("rig", [Codex], indirect=True)
async def test_codexs_question_waits(rig):
    options = [{"label": label, "description": "A database"} for label in ("PostgreSQL", "SQLite")]
    question = {"id": "db", "question": "Which one?", "header": "Database", "options": options}
    rig.server.add(Reply(Call("request_user_input", {"questions": [question]})), "Done.")
    args = [*rig.args, "-c", "features.default_mode_request_user_input=true"]
    async with tw.Agent(rig.provider(permit="ask", args=args)) as agent:
        outcome = await agent.run("Hi")
        outcome = await agent.answer(outcome, {outcome.waiting[0].block: "Neither of them."})
    assert (outcome.text, "Neither of them." in rig.body["input"][-1]["output"]) == ("Done.", True)


@every_cli
async def test_a_warm_process_serves_each_turn(rig):
    rig.server.add("One.", Reply(rig.forecast()), "Two.", "Other.")
    async with tw.Agent(rig.provider(keep_warm=60), tools=[weather]) as agent:
        first, _ = await run(agent)
        before = psutil.Process().children()
        second, events = await run(agent, history=first.history)
        assert (second.text, second.usage.total_tokens, restarts(events)) == ("Two.", 30, [])
        assert psutil.Process().children() == before
        await run(agent, history=first.history)
    assert "Two." not in rig.sent
    assert not set(before) & {each for each in psutil.Process().children() if "TURNWIRE_PROCESS" in str(each.environ())}


@pytest.mark.parametrize("rig", [Claude, Codex], indirect=True)
async def test_a_message_steers_the_turn_before_its_next_hop(rig):
    rig.server.add(rig.shell("touch begun; while [ ! -e go ]; do sleep 0.05; done"), "Done.", "Yes.")
    async with tw.Runtime(":memory:", tw.Agent(rig.provider(permit=lambda _: True))) as runtime:
        turn = await runtime.send("s", "Hi")
        async for event in turn:
            if event.type == "tool_call.end":
                await runtime.send("s", "In Norwegian.", if_busy="steer")
            elif event.type == "turn.steered":
                (rig.cli.cwd / "go").touch()
        outcome = await turn.outcome()
        assert [message["role"] for message in outcome.history] == ["user", "assistant", "tool", "user", "assistant"]
        assert ("In Norwegian." in rig.sent, len(rig.server.requests)) == (True, 2)
        assert restarts([event async for event in await runtime.send("s", "More")]) == []


@every_cli
async def test_an_interrupted_conversation_goes_on_with_nothing_lost(rig):
    rig.server.add("One.", Reply("Partial words").stall("Partial"), "Done.")
    agent = tw.Agent(rig.provider())
    async with agent.turn("Second words.", history=(await agent.run("Hi")).history) as turn:
        async for event in turn:
            if event.type == "text.delta":
                turn.abort()
    outcome, events = await run(agent, "Third words.", history=(await turn.outcome()).history)
    assert (outcome.text, bool(restarts(events))) == ("Done.", rig.program == "gemini")
    assert all(said in rig.sent for said in ("One.", "Second words.", "Partial"))


def holding(rig, words):
    """The CLI's files of conversations that hold these words."""
    return [file for file in Path(rig.cli.env["HOME"]).rglob("*.jsonl") if words in file.read_text()]


@every_cli
async def test_deleting_a_session_deletes_its_conversations_once_no_other_uses_them(rig, tmp_path):
    rig.server.add(*["Done."] * 5)
    async with tw.Runtime(tmp_path / "store.db", tw.Agent(rig.provider(keep_warm=60))) as runtime:
        first = await (await runtime.send("a", "First words.")).outcome()
        second = await runtime.send("a", "Replaced words.")
        await second.outcome()
        events = [event async for event in await runtime.send("a", "Edited words.", replace=second.id)]
        assert ("Replaced words." in rig.sent, bool(restarts(events))) == (False, rig.program == "gemini")
        await (await runtime.send("b", "Other words.", history=first.history)).outcome()
        await runtime.delete("a")
        assert (holding(rig, "Edited words."), len(holding(rig, "Other words."))) == ([], 1)
        assert restarts([event async for event in await runtime.send("b", "More")]) == []
    async with Store(tmp_path / "store.db") as store:
        await store.delete("b")
    assert holding(rig, "words.") == []
