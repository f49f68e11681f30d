"""An agent of the OpenAI Agents SDK on any provider: python examples/with_openai_agents.py [PREFIX:MODEL]"""

import sys

from agents import Agent, RunConfig, Runner, function_tool

from turnwire.integrations.openai_agents import TurnwireModel
from turnwire.testing import Call, Reply, ScriptedProvider

SCRIPT = Reply(Call("weather", {"city": "Oslo"})), "Yes, take an umbrella."
model = sys.argv[1] if sys.argv[1:] else ScriptedProvider(*SCRIPT)


@function_tool
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}"


agent = Agent(name="forecaster", model=TurnwireModel(model), tools=[weather])
print(Runner.run_sync(agent, "Rain in Oslo?", run_config=RunConfig(tracing_disabled=True)).final_output)
