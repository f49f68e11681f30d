"""What the real `codex` and `gemini` binaries both promise, against a loopback server."""

import asyncio
import shutil
from pathlib import Path

import psutil
import pytest
from pydantic import BaseModel

import turnwire as tw
from tests.programs.clis import IMAGE, PNG, Codex, Gemini, of_type, run, texts, weather
from turnwire.testing import Call, HttpError, Reply

pytestmark = pytest.mark.programs


@pytest.fixture(params=[Codex, Gemini], ids=["codex", "gemini"])
def rig(request, real_cli, replay_server):
    server = replay_server()
    rig = request.param(real_cli(request.param.program, server.url), server)
    config = Path(rig.cli.env["HOME"], rig.config)
    before = config.read_bytes()
    yield rig
    assert config.read_bytes() == before


async def test_python_tools_run_once_each_under_their_plain_name(rig):
    rig.server.add(Reply("Looking.", rig.forecast("Oslo"), rig.forecast("Bergen")), "Take a coat.")
    outcome, events = await run(rig.agent())
    assert (outcome.text, outcome.failure) == ("Take a coat.", None)
    calls = of_type(events, "tool_call.end")
    assert [(call.name, call.executor, call.input["city"]) for call in calls] == [
        ("weather", "client", "Oslo"),
        ("weather", "client", "Bergen"),
    ]
    assert [(result.id, result.text) for result in of_type(events, "tool.result")] == [
        (calls[0].id, "Rain in Oslo."),
        (calls[1].id, "Rain in Bergen."),
    ]
    assert all(piece in rig.sent for piece in ("Today's weather in a city.", "Rain in Oslo.", "Rain in Bergen."))
    assert (outcome.usage.input_tokens, outcome.usage.output_tokens) == (20, 10)


async def test_a_tools_error_and_image_reach_the_model(rig):
    def broken() -> str:
        raise OSError("no signal")

    def photo():
        return [IMAGE]

    rig.server.add(Reply(Call(rig.prefix + "broken", {}), Call(rig.prefix + "photo", {})), "Done.")
    _, events = await run(rig.agent(tools=[broken, photo]))
    assert sorted(result.is_error for result in of_type(events, "tool.result")) == [False, True]  # They run together.
    assert "no signal" in rig.sent
    assert PNG in rig.sent


async def test_a_cut_stream_is_withdrawn_and_the_retry_stands(rig):
    rig.server.add(Reply("First try, never finished.").pause(0.3, "try").cut("never"), "Second try.")
    outcome, events = await run(rig.agent(tools=[]))
    assert (outcome.failure, [block.text for block in outcome.blocks]) == (None, ["Second try."])
    assert of_type(events, "blocks.withdrawn")
    assert outcome.usage.output_tokens == 5


async def test_a_stream_that_is_cut_every_time_fails(rig):
    rig.server.add(*[Reply("A try, never finished.").pause(0.1, "try").cut("never")] * 3)
    outcome, _ = await run(rig.agent(tools=[]))
    assert outcome.failure.code == "PROVIDER_STREAM_CUT"
    assert [block.status for block in outcome.blocks] == ["cut"]


async def test_an_abort_keeps_the_partial_text(rig):
    rig.server.add(Reply("Partial words here").stall("Partial"))
    async with rig.agent().turn("Hi") as turn:
        async for event in turn:
            if event.type == "text.delta":
                turn.abort()
        outcome = await turn.outcome()
    assert (outcome.failure.cause, outcome.text.strip()) == ("caller-abort", "Partial")
    await rig.server.requests[0].closed


async def test_an_abort_leaves_no_process(rig):
    (rig.cli.cwd / "work.sh").write_text("trap '' TERM HUP\necho $$ > ready\nmv ready pid\nsleep 600\n")
    rig.server.add(rig.shell("sh work.sh"))
    others = set(psutil.Process().children(recursive=True))
    async with tw.Agent(rig.provider(permit=lambda permission: True), tools=[weather]).turn("Hi") as turn:
        async with asyncio.timeout(60):
            while not (rig.cli.cwd / "pid").exists():  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        started = set(psutil.Process().children(recursive=True)) - others
        assert int((rig.cli.cwd / "pid").read_text()) in [process.pid for process in started]
        turn.abort()
        assert (await turn.outcome()).failure.code == "ABORTED"
    assert not [left for left in started if left.is_running() and left.status() != psutil.STATUS_ZOMBIE]


async def test_a_permission_is_refused_by_default(rig):
    rig.server.add(rig.shell("touch made.txt"), "Oh well.")
    outcome, events = await run(rig.agent())
    assert (outcome.failure, [result.is_error for result in of_type(events, "tool.result")]) == (None, [True])
    assert not (rig.cli.cwd / "made.txt").exists()


async def test_the_caller_decides_on_each_permission(rig):
    async def permit(permission):
        return "touch yes" in str(permission.input)

    rig.server.add(rig.shell("touch no"), rig.shell("touch yes"), "Done.")
    await tw.Agent(rig.provider(permit=permit), tools=[weather]).run("Hi")
    assert [(rig.cli.cwd / name).exists() for name in ("no", "yes")] == [False, True]


async def test_no_request_is_made_past_the_hops_and_the_turn_can_be_resumed(rig):
    rig.server.add(Reply(rig.forecast("Oslo")), Reply(rig.forecast("Bergen")), "Take a coat.")
    agent = rig.agent(budget=tw.Budget(hops=2))
    stopped, events = await run(agent)
    assert (stopped.failure.cause, len(rig.server.requests)) == ("budget-hop", 2)
    assert texts(events, "tool.result") == ["Rain in Oslo.", "Rain in Bergen."]
    assert stopped.usage.total_tokens == 30
    assert (await agent.resume(stopped)).text == "Take a coat."
    assert "Rain in Bergen." in rig.sent


async def test_hops_also_limit_the_clis_own_tools(rig):
    rig.server.add(*(rig.shell(f"touch {number}") for number in range(4)))
    model = rig.provider(permit=lambda permission: True)
    outcome, _ = await run(tw.Agent(model, tools=[weather], budget=tw.Budget(hops=2)))
    assert outcome.failure.cause == "budget-hop"
    assert sorted(path.name for path in rig.cli.cwd.glob("[0-9]")) == ["0", "1"]


async def test_no_tool_runs_once_the_tokens_are_spent(rig):
    rig.server.add(*(Reply(rig.forecast(city)) for city in "ABCD"))
    outcome, events = await run(rig.agent(budget=tw.Budget(tokens=20)))
    assert outcome.failure.cause == "budget-token"
    assert [text for text in texts(events, "tool.result") if "Rain" in text] == ["Rain in A.", "Rain in B."]


async def test_a_conversation_is_resumed_with_its_tools_and_nothing_is_repeated(rig):
    rig.server.add(Reply(rig.forecast()), "Answer one.", Reply(rig.forecast("Bergen")), "Answer two.", "Answer three.")
    agent = rig.agent(system="OUR RULES")
    first = await agent.run("Question one")
    second, events = await run(agent, "Question two", history=first.history)
    assert (texts(events, "text.end"), texts(events, "tool.result")) == (["Answer two."], ["Rain in Bergen."])
    assert second.usage == first.usage
    await agent.run("Question three", history=second.history)
    assert rig.answers_sent == ["Answer one.", "Answer two."]
    assert rig.sent.count("OUR RULES") == 1


async def test_a_history_that_is_continued_twice_never_sees_the_other_branch(rig):
    rig.server.add("Answer one.", "Answer two.", "Answer three.")
    agent = rig.agent(tools=[])
    first = await agent.run("Question one")
    await agent.run("Question two", history=first.history)
    await agent.run("Question three", history=first.history)
    assert ("Answer one." in rig.sent, "Question two" in rig.sent) == (True, False)


async def test_new_system_text_takes_the_place_of_the_old(rig):
    rig.server.add("Answer one.", "Answer two.")
    first = await rig.agent(system="OLD RULES").run("Question one")
    await rig.agent(system="NEW RULES").run("Question two", history=first.history)
    assert [piece in rig.sent for piece in ("Answer one.", "NEW RULES", "OLD RULES")] == [True, True, False]


async def test_a_conversation_that_the_cli_has_lost_starts_anew_with_its_context(rig):
    rig.server.add("Answer one.", "Answer two.")
    first = await rig.agent().run("Question one")
    shutil.rmtree(Path(rig.cli.env["HOME"], {"codex": ".codex/sessions", "gemini": ".gemini/tmp"}[rig.program]))
    second, events = await run(rig.agent(), "Question two", history=first.history)
    assert (second.text, second.failure) == ("Answer two.", None)
    assert any("no longer has" in text for text in texts(events, "notice"))
    assert "Answer one." in rig.sent


async def test_an_image_goes_in_and_structured_output_comes_out(rig):
    class Forecast(BaseModel):
        rain_falls: bool

    rig.server.add('{"rain_falls": true}')
    outcome = await rig.agent(tools=[], output=Forecast).run([IMAGE, {"type": "text", "text": "Rain?"}])
    assert outcome.output == Forecast(rain_falls=True)
    assert ("rain_falls" in rig.sent, PNG in rig.sent) == (True, True)


async def test_a_bad_key_fails_with_its_cause(rig, replay_server):
    refusing = replay_server(always=HttpError(401))
    outcome, _ = await run(tw.Agent(rig.provider(base_url=refusing.url + rig.api_path, api_key="wrong-key")))
    assert outcome.failure.code == "PROVIDER_AUTH"
    assert "wrong-key" in str(refusing.requests[0].headers)


async def test_a_missing_key_fails_with_its_cause(rig):
    del rig.cli.env[{"codex": "MOCK_API_KEY", "gemini": "GEMINI_API_KEY"}[rig.program]]
    outcome, _ = await run(rig.agent())
    assert (outcome.failure.code, rig.server.requests) == ("PROVIDER_AUTH", [])
