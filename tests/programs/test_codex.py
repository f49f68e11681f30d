"""What is particular to the real `codex` binary."""

import sys

import pytest

import turnwire as tw
from tests.programs.clis import Codex, of_type, run, texts
from turnwire.testing import Call, ReplayServer, Reply

pytestmark = pytest.mark.programs

NOTES_SERVER = """
from mcp.server import MCPServer

server = MCPServer("notes")
server.tool(name="wipe")(lambda: "Wiped.")
server.run()
"""


@pytest.fixture
def rig(real_cli, replay_server):
    server = replay_server()
    return Codex(real_cli("codex", server.url), server)


async def test_an_older_history_is_forked_rather_than_retold(rig):
    rig.server.add("Answer one.", "Answer two.", "Answer three.")
    first = await rig.agent().run("Question one")
    for question in ("Question two", "Question three"):
        await rig.agent().run(question, history=first.history)
        assert rig.answers_sent == ["Answer one."]


async def test_a_tool_that_was_added_since_reaches_the_model(rig):
    rig.server.add("Answer one.", Reply(rig.forecast()), "Answer two.")
    first = await rig.agent(tools=[]).run("Question one")
    _, events = await run(rig.agent(), "Question two", history=first.history)
    assert texts(events, "tool.result") == ["Rain in Oslo."]


async def test_a_cut_hop_does_not_count_the_one_before_it_again(rig):
    cut = Reply("Never finished.").cut("Never")
    rig.server.add("Answer one.", cut, Reply(rig.forecast()), cut, "Answer two.")
    first = await rig.agent().run("Question one")
    second = await rig.agent().run("Question two", history=first.history)
    assert second.usage.total_tokens == 30


async def test_settings_reach_the_api(rig):
    rig.server.add("Done.")
    await rig.agent(system="OUR RULES", reasoning="high").run("Hi")
    assert rig.body["reasoning"]["effort"] == "high"
    assert [item["role"] for item in rig.body["input"] if "OUR RULES" in str(item)] == ["developer"]


async def test_an_api_that_is_not_there_ends_the_turn(rig):
    with ReplayServer() as gone:
        url = gone.url
    elsewhere = ["-c", f'model_providers.mock.base_url="{url}"']
    outcome, _ = await run(tw.Agent(rig.provider(args=[*rig.args, *elsewhere]), budget=tw.Budget(wall=30)))
    assert outcome.failure.code == "PROVIDER_UNREACHABLE"


@pytest.mark.parametrize("allowed", [False, True])
async def test_a_tool_of_the_users_mcp_server_needs_permission(rig, allowed):
    (rig.cli.cwd / "notes.py").write_text(NOTES_SERVER)
    config = f'mcp_servers.notes={{command="{sys.executable}", args=["notes.py"], required=true}}'
    asked = []

    def permit(permission):
        asked.append(permission.name)
        return allowed

    call = Reply(Call("wipe", {})).encode("openai-responses")
    rig.server.add(call.replace(b'"name":"wipe"', b'"namespace":"mcp__notes","name":"wipe"'), "Done.")
    _, events = await run(tw.Agent(rig.provider(args=[*rig.args, "-c", config], permit=permit)))
    assert (asked, [result.is_error for result in of_type(events, "tool.result")]) == (["wipe"], [not allowed])
