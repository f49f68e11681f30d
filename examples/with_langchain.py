"""A LangChain agent on any provider, streamed: python examples/with_langchain.py [PREFIX:MODEL]"""

import sys

from langchain.agents import create_agent

from turnwire.integrations.langchain import ChatTurnwire
from turnwire.testing import Call, Reply, ScriptedProvider

SCRIPT = Reply(Call("weather", {"city": "Oslo"})), "Yes, take an umbrella."
model = sys.argv[1] if sys.argv[1:] else ScriptedProvider(*SCRIPT)


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}"


agent = create_agent(ChatTurnwire(model), [weather])
for message, metadata in agent.stream({"messages": "Rain in Oslo?"}, stream_mode="messages"):
    if metadata["langgraph_node"] == "model":
        print(message.text, end="", flush=True)
print()
