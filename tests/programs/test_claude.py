"""The real `claude` binary against a loopback server."""

import asyncio
import base64
import json
import shutil
from pathlib import Path

import psutil
import pytest
from pydantic import BaseModel

import turnwire as tw
from tests.programs.clis import PNG, run, texts, weather
from turnwire.testing import Call, Gate, HttpError, Reply

pytestmark = pytest.mark.programs

PDF = base64.b64encode(b"%PDF-1.4\n%%EOF\n").decode()
OSLO = Reply(Call("mcp__turnwire__weather", {"city": "Oslo"}))


@pytest.fixture
def server(replay_server):
    return replay_server()


@pytest.fixture
def cli(real_cli, server):
    return real_cli("claude", server.url)


@pytest.fixture
def claude(cli):
    def provider(model="", **options):
        where = {"binary": cli.binary, "cwd": cli.cwd, "env": cli.env, "inherit_env": False}
        return tw.provider(f"claude-cli:{model}", **where, **options)

    return provider


def sent(server, key="messages"):
    return json.dumps(server.requests[-1].json[key])


def answers_sent(server):
    """The assistant's text in the last request. A recap would be in a user's message instead."""
    replies = [message["content"] for message in server.requests[-1].json["messages"] if message["role"] == "assistant"]
    return [block["text"] for content in replies for block in content if block["type"] == "text"]


async def test_a_python_tool_runs_once_and_the_model_gets_its_result(claude, server):
    server.add(OSLO, "Take a coat.")
    outcome, events = await run(tw.Agent(claude(), tools=[weather]))
    assert (outcome.text, outcome.failure) == ("Take a coat.", None)
    assert texts(events, "tool.result") == ["Rain in Oslo."]
    assert "Today's weather in a city." in sent(server, "tools")
    assert "Rain in Oslo." in sent(server)


async def test_read_only_tools_run_in_parallel(claude, server):
    both = asyncio.Barrier(2)

    @tw.tool(read_only=True)
    async def meet() -> str:
        await asyncio.wait_for(both.wait(), 20)
        return "Met."

    server.add(Reply(Call("mcp__turnwire__meet", {}), Call("mcp__turnwire__meet", {})), "Done.")
    _, events = await run(tw.Agent(claude(), tools=[meet]))
    assert texts(events, "tool.result") == ["Met.", "Met."]


async def test_long_results_come_whole(claude, server):
    def dump() -> str:
        return "0123456789" * 20_000

    server.add(Reply(Call("mcp__turnwire__dump", {})), Reply(Call("Bash", {"command": "seq 20000"})), "Done.")
    _, events = await run(tw.Agent(claude(args=["--allowedTools", "Bash(seq *)"]), tools=[dump]))
    ours, theirs = texts(events, "tool.result")
    assert ours == dump()
    assert ours in sent(server)
    assert theirs.split() == [str(number) for number in range(1, 20_001)]


async def test_a_tools_error_and_image_reach_the_model(claude, server):
    def broken() -> str:
        raise OSError("no signal")

    def photo():
        return [{"type": "image", "data": PNG, "media_type": "image/png"}]

    server.add(Reply(Call("mcp__turnwire__broken", {}), Call("mcp__turnwire__photo", {})), "Done.")
    await run(tw.Agent(claude(), tools=[broken, photo]))
    assert '"is_error": true' in sent(server)
    assert "no signal" in sent(server)
    assert PNG in sent(server)


async def test_permission_checks_stay_on(claude, server, cli):
    server.add(Reply(Call("Bash", {"command": "touch made.txt"})), "Oh well.")
    _, events = await run(tw.Agent(claude(), tools=[weather]))
    assert [event.is_error for event in events if event.type == "tool.result"] == [True]
    assert not (cli.cwd / "made.txt").exists()


async def test_the_caller_decides_on_each_permission(claude, server, cli):
    server.add(*(Reply(Call("Bash", {"command": f"touch {name}"})) for name in ("no", "yes")), "Done.")
    await tw.Agent(claude(permit=lambda permission: permission.input["command"] == "touch yes")).run("Hi")
    assert [(cli.cwd / name).exists() for name in ("no", "yes")] == [False, True]


async def test_a_background_subagent_can_call_our_tool_after_the_first_result(claude, server):
    replied = Gate()
    task = {"description": "Look", "prompt": "SUBTASK", "subagent_type": "general-purpose"}
    main = iter([Reply(Call("Agent", task)), Reply("On its way."), Reply("It rains.")])
    subagent = iter([OSLO.hold(replied).pause(0.5), Reply("Rain.")])
    server.add(*[lambda request: next(main if b"MAIN TASK" in request.body else subagent)] * 5)
    async with tw.Agent(claude(), tools=[weather]).turn("MAIN TASK") as turn:
        events = []
        async for event in turn:
            events.append(event)
            if "On its way." in texts([event], "text.end"):
                replied.open()
        outcome = await turn.outcome()
    assert (outcome.text, outcome.failure) == ("It rains.", None)
    assert "Rain in Oslo." in texts(events, "tool.result")


async def test_the_model_can_call_our_tool_when_a_background_command_wakes_it(claude, server):
    server.add(Reply(Call("Bash", {"command": "sleep 1", "run_in_background": True})), "Waiting.", OSLO, "It rains.")
    outcome, events = await run(tw.Agent(claude(args=["--allowedTools", "Bash(sleep *)"]), tools=[weather]))
    assert (outcome.text, outcome.failure) == ("It rains.", None)
    assert texts(events, "tool.result")[-1] == "Rain in Oslo."


async def test_a_cut_stream_is_withdrawn_and_the_retry_stands(claude, server):
    server.add(Reply("First try, never finished.").pause(0.3, "try").drop("never"), "Second try.")
    outcome, events = await run(tw.Agent(claude()))
    assert (outcome.text, outcome.failure) == ("Second try.", None)
    assert [block.text for block in outcome.blocks] == ["Second try."]
    assert any(event.type == "blocks.withdrawn" for event in events)


async def test_an_abort_keeps_the_partial_text_and_the_next_turn_knows_it(claude, server):
    server.add(Reply("Partial words here").stall("Partial"), "Done.")
    agent = tw.Agent(claude())
    async with agent.turn("Hi") as turn:
        async for event in turn:
            if event.type == "text.delta":
                turn.abort()
        outcome = await turn.outcome()
    assert (outcome.failure.cause, outcome.text.strip()) == ("caller-abort", "Partial")
    await server.requests[0].closed
    await agent.run("Go on", history=outcome.history)
    assert "Partial" in sent(server)


@pytest.mark.parametrize("ending", ["abort", "crash"])
async def test_no_command_outlives_the_cli(claude, server, cli, ending):
    (cli.cwd / "work.sh").write_text(
        "trap '' TERM\n(setsid sleep 600 & echo $! > orphan)\necho $$ $(cat orphan) > ready\nmv ready pids\nsleep 600\n"
    )
    server.add(Reply(Call("Bash", {"command": "sh work.sh"})))
    async with tw.Agent(claude(args=["--allowedTools", "Bash(sh work.sh)"])).turn("Hi") as turn:
        async with asyncio.timeout(30):
            while not (cli.cwd / "pids").exists():  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        command, orphan = (psutil.Process(int(pid)) for pid in (cli.cwd / "pids").read_text().split())
        (leader,) = (parent for parent in command.parents() if parent.parent() == psutil.Process())
        turn.abort() if ending == "abort" else leader.kill()
        outcome = await turn.outcome()
    assert outcome.failure.code == ("ABORTED" if ending == "abort" else "PROVIDER_STREAM_CUT")
    assert not leader.is_running()
    assert not [left for left in (command, orphan) if left.is_running() and left.status() != psutil.STATUS_ZOMBIE]


async def test_a_bad_key_is_not_retried_ten_times(claude, replay_server):
    refusing = replay_server(always=HttpError(401))
    outcome, _ = await run(tw.Agent(claude(base_url=refusing.url, api_key="wrong")))
    assert outcome.failure.code == "PROVIDER_AUTH"
    assert refusing.requests[0].headers["x-api-key"] == "wrong"
    assert len(refusing.requests) <= 2


async def test_a_passing_error_gets_the_clis_retry(claude, server):
    server.add(HttpError(529), "Done.")
    outcome, events = await run(tw.Agent(claude()))
    assert (outcome.text, outcome.failure) == ("Done.", None)
    assert "retrying" in texts(events, "notice")[0]


async def test_an_unknown_argument_fails_with_the_clis_words(claude):
    outcome, _ = await run(tw.Agent(claude(args=["--no-such-flag"])))
    assert "unknown option '--no-such-flag'" in outcome.failure.message


@pytest.mark.parametrize("prompt", ["/usage", "--version", "Mail @notes.txt"])
async def test_a_prompt_stays_text(claude, server, cli, prompt):
    (cli.cwd / "notes.txt").write_text("PRIVATE NOTES")
    server.add("Done.")
    assert (await tw.Agent(claude()).run(prompt)).text == "Done."
    assert json.dumps(prompt) in sent(server)
    assert "PRIVATE NOTES" not in sent(server)


async def test_media_long_text_and_settings_reach_the_api(claude, server):
    server.add("Done.")
    system, text = "Be brief. " * 20_000, "word " * 30_000
    settings = {
        "max_tokens": 4000,
        "reasoning": 2000,
        "extra_body": {"service_tier": "auto"},
        "extra_headers": {"x-team": "a"},
    }
    image = {"type": "image", "data": PNG, "media_type": "image/png"}
    pdf = {"type": "file", "data": PDF, "media_type": "application/pdf"}
    agent = tw.Agent(claude("claude-sonnet-4-6"), system=system, **settings)
    await agent.run([image, pdf, {"type": "text", "text": text}])
    assert all(piece in sent(server) for piece in (PNG, PDF, text))
    assert system in sent(server, "system")
    request = server.requests[0]
    assert (request.json["model"], request.json["max_tokens"]) == ("claude-sonnet-4-6", 4000)
    assert (request.json["thinking"]["budget_tokens"], request.json["service_tier"]) == (2000, "auto")
    assert request.headers["x-team"] == "a"


@pytest.mark.parametrize(
    ("reasoning", "key", "value"),
    [("low", "output_config", {"effort": "low"}), ("none", "thinking", {"type": "disabled"})],
)
async def test_an_effort_reaches_the_api(claude, server, reasoning, key, value):
    server.add("Done.")
    await tw.Agent(claude("claude-sonnet-4-6"), reasoning=reasoning).run("Hi")
    assert server.requests[0].json[key] == value


async def test_structured_output(claude, server):
    class Forecast(BaseModel):
        rain: bool

    server.add(Reply(Call("StructuredOutput", {"rain": True})))
    assert (await tw.Agent(claude(), output=Forecast).run("Hi")).output == Forecast(rain=True)
    assert '"rain"' in sent(server, "tools")


async def test_a_turn_stopped_by_its_hops_resumes_in_the_same_conversation(claude, server):
    server.add(Reply("Looking.", Call("mcp__turnwire__weather", {"city": "Oslo"})), "Take a coat.")
    agent = tw.Agent(claude(), tools=[weather], budget=tw.Budget(hops=1))
    stopped = await agent.run("Hi", check=False)
    assert stopped.failure.cause == "budget-hop"
    assert (await agent.resume(stopped)).text == "Take a coat."
    assert answers_sent(server)[0] == "Looking."
    assert "Rain in Oslo." in sent(server)


async def test_a_turn_stopped_by_its_cost_can_be_resumed(claude, server):
    server.add(OSLO, "Take a coat.")
    stopped = await tw.Agent(claude(), tools=[weather], budget=tw.Budget(cost=1e-6)).run("Rain?", check=False)
    assert stopped.failure.cause == "budget-cost"
    assert (await tw.Agent(claude(), tools=[weather]).resume(stopped)).text == "Take a coat."
    assert "Rain?" in sent(server)


async def test_one_history_can_be_continued_twice_each_time_with_its_own_system_text(claude, server):
    server.add("Answer one.", "Answer two.", "Answer three.", "Answer four.")
    first = await tw.Agent(claude(), system="OLD RULES").run("Question one")
    agent = tw.Agent(claude(), system="NEW RULES")
    second = await agent.run("Question two", history=first.history)
    assert second.usage == first.usage
    assert second.cost_usd == first.cost_usd
    await agent.run("Question three", history=first.history)
    assert answers_sent(server) == ["Answer one."]
    assert "Question two" not in sent(server)
    assert ("NEW RULES" in sent(server, "system"), b"OLD RULES" in server.requests[-1].body) == (True, False)
    await agent.run("Question four", history=second.history)
    assert answers_sent(server) == ["Answer one.", "Answer two."]


async def test_a_conversation_that_the_cli_has_lost_starts_anew_with_its_context(claude, server, cli):
    server.add("Answer one.", "Answer two.", "Answer three.")
    agent = tw.Agent(claude(), tools=[weather])
    first = await agent.run("Question one")
    shutil.rmtree(Path(cli.env["HOME"], ".claude/projects"))
    second, events = await run(agent, "Question two", history=first.history)
    assert (second.text, second.failure) == ("Answer two.", None)
    assert "no longer has" in texts(events, "notice")[0]
    assert "Answer one." in sent(server)
    await agent.run("Question three", history=second.history)
    assert answers_sent(server) == ["Answer two."]
