"""What all three CLI providers promise, against fake binaries."""

from typing import NamedTuple

import psutil
import pytest

import turnwire as tw
from turnwire.adapters.agent_cli import dialogue, process
from turnwire.testing import Call, Reply, Usage, check_events


class Cli(NamedTuple):
    program: str
    spec: str
    dialect: str


CLIS = [
    Cli("claude", "claude-cli:", "claude-cli"),
    Cli("codex", "codex:", "codex-app-server"),
    Cli("gemini", "gemini-cli:", "gemini-acp"),
]
OSLO, BERGEN = (Call("weather", {"city": city}) for city in ("Oslo", "Bergen"))

pytestmark = pytest.mark.parametrize("cli", CLIS, ids=lambda cli: cli.program)


@pytest.fixture
def asked():
    return []


@pytest.fixture
def agent(cli, asked):
    def weather(city: str) -> str:
        asked.append(city)
        return f"Rain in {city}."

    return tw.Agent(cli.spec, tools=[weather])


@pytest.fixture
def shell_script(cli, tmp_path):
    """An agent on a program that knows no protocol, which the kit's fakes cannot be. `$TURN` is a whole turn."""

    def write(script, turn=None):
        (tmp_path / "turn").write_bytes(turn or Reply("Done.").encode(cli.dialect))
        binary = tmp_path / cli.program
        binary.write_text(f"#!/bin/sh\n{script}\n")
        binary.chmod(0o700)
        return tw.Agent(tw.provider(cli.spec, binary=binary, env={"TURN": str(tmp_path / "turn")}))

    return write


async def run(agent, *, abort_at=None, **options):
    events = []
    async with agent.turn("Hi", **options) as turn:
        async for event in turn:
            events.append(event)
            if event.type == abort_at:
                turn.abort()
        check_events(events)
        return await turn.outcome(), events


def texts(events, kind):
    return [event.text for event in events if event.type == kind]


async def test_python_tools_run_once_each_under_their_plain_name(fake_cli, cli, agent, asked):
    fake_cli(cli.program, Reply("Looking.", OSLO, "And then.", BERGEN, "Take a coat.", usage=Usage(100, 20)))
    outcome, events = await run(agent)
    assert (outcome.text, outcome.failure, asked) == ("Take a coat.", None, ["Oslo", "Bergen"])
    calls = [(event.name, event.executor, event.input) for event in events if event.type == "tool_call.end"]
    assert calls == [("weather", "client", call.input) for call in (OSLO, BERGEN)]
    assert (texts(events, "tool.result"), texts(events, "notice")) == (["Rain in Oslo.", "Rain in Bergen."], [])
    assert (outcome.usage.input_tokens, outcome.usage.output_tokens) == (100, 20)


async def test_a_cut_keeps_the_results_and_the_partial_text(fake_cli, cli, agent, asked):
    fake_cli(cli.program, Reply(OSLO, "Partial words").cut("Partial"))
    outcome, events = await run(agent)
    assert (outcome.failure.code, outcome.text, asked) == ("PROVIDER_STREAM_CUT", "Partial", ["Oslo"])
    assert (texts(events, "tool.result"), outcome.blocks[-1].status) == (["Rain in Oslo."], "cut")


@pytest.mark.parametrize(("lost", "code"), [(1, None), (20, "PROVIDER_STREAM_CUT")])
async def test_a_fake_exits_where_its_recording_stops(fake_cli, cli, agent, lost, code):
    fake_cli(cli.program, Reply("Done.").encode(cli.dialect)[:-lost])
    outcome, _ = await run(agent)
    assert (outcome.text, outcome.failure and outcome.failure.code) == ("Done.", code)


async def test_an_abort_keeps_the_partial_text_and_leaves_no_process(fake_cli, cli, agent):
    fake = fake_cli(cli.program, Reply("Partial words").ignore_signals().stall("Partial"))
    outcome, _ = await run(agent, abort_at="text.delta")
    assert (outcome.failure.code, outcome.text) == ("ABORTED", "Partial")
    assert not psutil.pid_exists(fake.invocations[0].pid)


async def test_a_resumed_turn_sends_and_reports_only_what_is_new(fake_cli, cli, agent):
    fake = fake_cli(cli.program, "Answer one.", Reply(OSLO, "Answer two."))
    first, _ = await run(agent)
    second, events = await run(agent, history=first.history)
    assert (fake.invocations[1].prompt, texts(events, "notice")) == ("Hi", [])
    assert (texts(events, "text.end"), second.usage.total_tokens) == (["Answer two."], 15)


async def test_a_cli_that_does_not_exit_after_its_turn_is_stopped(fake_cli, cli, agent, monkeypatch):
    monkeypatch.setattr(process, "EXITING", 0.05)
    fake = fake_cli(cli.program, Reply("Done.").ignore_signals().stall(None))
    outcome, events = await run(agent)
    assert (outcome.text, outcome.failure) == ("Done.", None)
    assert texts(events, "notice") == [f"{cli.program} did not exit after its turn, and was stopped."]
    assert not psutil.pid_exists(fake.invocations[0].pid)


@pytest.mark.parametrize(
    "script",
    ['cat "$TURN"', 'read -r line; cat "$TURN"; cat >/dev/null', 'echo Warning >&2; printf %s "$(cat "$TURN")"'],
    ids=["reads nothing", "exits when its input ends", "no last line break"],
)
async def test_a_program_that_only_prints_a_turn_is_understood(shell_script, script):
    outcome, _ = await run(shell_script(script))
    assert (outcome.text, outcome.failure) == ("Done.", None)


async def test_a_program_that_closes_its_output_is_not_waited_for(shell_script, cli, monkeypatch):
    monkeypatch.setattr(process, "EXITING", 0.05)
    outcome, _ = await run(shell_script("""sed '$d' "$TURN"; exec sleep 600 >&-"""))
    assert outcome.failure.code == "PROVIDER_STREAM_CUT"
    assert outcome.failure.message == f"{cli.program} closed its output before its turn ended."


async def test_a_program_that_never_answers_times_out(shell_script, monkeypatch):
    monkeypatch.setattr(dialogue, "STARTING", 0.05)
    outcome, _ = await run(shell_script("echo Welcome; exec sleep 600"))
    assert (outcome.failure.code, "`initialize`" in outcome.failure.message) == ("PROVIDER_TIMEOUT", True)


async def test_a_program_that_speaks_another_dialect_is_named_as_such(shell_script, cli):
    outcome, _ = await run(shell_script('cat "$TURN"', Reply("Done.").encode("codex-cli")))
    assert (outcome.failure.code, cli.dialect in outcome.failure.message) == ("PROVIDER_PROTOCOL", True)
