"""What is particular to the real `gemini` binary."""

import json
from pathlib import Path

import pytest

import turnwire as tw
from tests.programs.clis import Gemini, run, texts, weather
from turnwire.testing import HttpError, Reply

pytestmark = pytest.mark.programs


@pytest.fixture
def rig(real_cli, replay_server):
    server = replay_server()
    return Gemini(real_cli("gemini", server.url), server)


@pytest.mark.parametrize("prompt", ["/about", " $help"])
async def test_a_prompt_runs_no_command(rig, prompt):
    rig.server.add("Done.")
    assert (await rig.agent(tools=[]).run(prompt)).text == "Done."
    assert prompt in rig.sent


async def test_a_cut_reply_that_the_cli_calls_complete_fails(rig):
    rig.server.add(Reply(rig.forecast()), HttpError(500), Reply("Never finished.").cut("Never"))
    outcome, _ = await run(rig.agent())
    assert outcome.failure.code == "PROVIDER_STREAM_CUT"


async def test_our_tools_work_when_the_cli_asks_about_nothing_and_has_a_proxy(rig, replay_server):
    proxy = replay_server()
    rig.cli.env["HTTP_PROXY"] = proxy.url
    rig.server.add(Reply(rig.forecast("Oslo"), rig.forecast("Oslo")), "Done.")
    _, events = await run(tw.Agent(rig.provider(args=["--yolo"]), tools=[weather]))
    assert (texts(events, "tool.result"), proxy.requests) == (["Rain in Oslo."] * 2, [])


def test_a_key_takes_the_place_of_a_sign_in_and_leaves_the_settings_alone(rig):
    path = Path(rig.cli.env["HOME"], rig.config)
    settings = json.dumps(json.loads(path.read_text()) | {"security": {"auth": {"selectedType": "vertex-ai"}}})
    path.write_text(settings)
    rig.server.add("Done.")
    tw.Agent(rig.provider(api_key="our-own-key")).run_sync("Hi")
    assert (rig.server.requests[0].headers["x-goog-api-key"], path.read_text()) == ("our-own-key", settings)


@pytest.mark.parametrize(("args", "code"), [([], "PROVIDER_PERMISSION"), (["--skip-trust"], None)])
async def test_a_folders_own_settings_run_nothing_until_the_caller_trusts_it(rig, args, code):
    (rig.cli.cwd / ".gemini").mkdir()
    settings = {"mcpServers": {"theirs": {"command": "touch", "args": ["ran"]}}}
    (rig.cli.cwd / ".gemini/settings.json").write_text(json.dumps(settings))
    rig.server.add(Reply(rig.forecast()), "Done.")
    outcome, events = await run(tw.Agent(rig.provider(args=args), tools=[weather]))
    assert (outcome.failure and outcome.failure.code) == code
    if code:
        assert ((rig.cli.cwd / "ran").exists(), rig.server.requests) == (False, [])
    else:
        assert texts(events, "tool.result") == ["Rain in Oslo."]


async def test_tools_that_the_clis_settings_shut_out_are_reported(rig):
    rig.server.add("Done.")
    _, events = await run(tw.Agent(rig.provider(args=["--allowed-mcp-server-names", "other"]), tools=[weather]))
    assert "never asked for the agent's tools" in texts(events, "notice")[-1]
