"""A pydantic-ai agent on any provider: python examples/with_pydantic_ai.py [PREFIX:MODEL]"""

import sys

from pydantic_ai import Agent

from turnwire.integrations.pydantic_ai import TurnwireModel
from turnwire.testing import Call, Reply, ScriptedProvider

SCRIPT = Reply(Call("weather", {"city": "Oslo"})), "Yes, take an umbrella."
model = sys.argv[1] if sys.argv[1:] else ScriptedProvider(*SCRIPT)


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}"


agent = Agent(TurnwireModel(model), tools=[weather])
print(agent.run_sync("Rain in Oslo?").output)
