"""An agent whose tools come from an MCP server: python examples/with_mcp.py [PREFIX:MODEL]"""

import asyncio
import sys

from mcp.server import MCPServer

import turnwire as tw
from turnwire.integrations.mcp import mcp_tools
from turnwire.testing import Call, Reply, ScriptedProvider

SCRIPT = Reply(Call("weather", {"city": "Oslo"})), "Yes, take an umbrella."
model = sys.argv[1] if sys.argv[1:] else ScriptedProvider(*SCRIPT)
server = MCPServer("weather", log_level="WARNING")


@server.tool()
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}"


async def main() -> None:
    # A URL, or a command as a list, can stand in place of this server.
    async with mcp_tools(server) as tools, tw.Agent(model, tools=tools) as agent:
        print((await agent.run("Rain in Oslo?")).text)


asyncio.run(main())
