"""Each framework with a real CLI as its model, against a loopback server."""

import agents
import pytest

from tests.integrations.drivers import DRIVERS
from tests.programs.clis import Claude, Codex, Gemini
from turnwire.integrations.openai_agents import TurnwireModel
from turnwire.testing import Call, Reply

pytestmark = pytest.mark.programs


@pytest.fixture(params=[Claude, Codex, Gemini])
def rig(request, real_cli, replay_server):
    server = replay_server()
    return request.param(real_cli(request.param.program, server.url), server)


@pytest.mark.parametrize(
    ("framework", "stream"), [("pydantic_ai", True), ("langchain", False), ("openai_agents", True)]
)
async def test_a_framework_runs_a_tool_turn(rig, framework, stream):
    asked = []

    def weather(city: str) -> str:
        """Today's weather in a city."""
        asked.append(city)
        return f"Sleet in {city}"

    rig.server.add(Reply("Looking.", rig.forecast("Oslo"), rig.forecast("Bergen")), "Take a coat.")
    async with rig.provider() as model:
        result = await DRIVERS[framework](model, "Rain?", stream=stream, tools=[weather])
    assert (result.text, sorted(asked)) == ("Take a coat.", ["Bergen", "Oslo"])
    assert [rig.sent.count(words) for words in ("Sleet in Oslo", "Sleet in Bergen", "Rain?")] == [1, 1, 1]


async def test_a_handoff_gives_the_cli_another_agents_instructions_and_tools(rig):
    @agents.function_tool
    def weather(city: str) -> str:
        return f"Sleet in {city}"

    rig.server.add(Reply(Call(rig.prefix + "transfer_to_expert", {})), Reply(rig.forecast()), "Take a coat.")
    async with rig.provider() as provider:
        model = TurnwireModel(provider)
        expert = agents.Agent(name="expert", model=model, instructions="You forecast.", tools=[weather])
        result = await agents.Runner.run(agents.Agent(name="desk", model=model, handoffs=[expert]), "Rain?")
    assert (result.last_agent, result.final_output) == (expert, "Take a coat.")
    assert all(words in rig.sent for words in ("You forecast.", "Sleet in Oslo", "Rain?"))
