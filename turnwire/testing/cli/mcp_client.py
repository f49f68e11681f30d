"""How a fake binary finds and calls its client's tools over MCP."""

from collections.abc import Awaitable, Callable
from functools import partial

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import parse
from turnwire.testing.wires.framing import mcp_result

_GREETING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "fake-cli", "version": "1"}}


async def list_tools(ask: Callable[[Json], Awaitable[Json]]) -> list[str]:
    """Greet a server and learn its tools' names. `ask` sends it a message, and gives the result."""
    await ask({"method": "initialize", "params": _GREETING, "id": 0})
    await ask({"method": "notifications/initialized"})
    return [tool["name"] for tool in (await ask({"method": "tools/list", "id": 1})).get("tools", [])]


class McpClient:
    """For the HTTP servers that an ACP client names."""

    def __init__(self) -> None:
        self.full_names: dict[str, str] = {}
        """What the Gemini CLI calls each tool."""
        self._homes: dict[str, tuple[Json, str]] = {}  # The server and the plain name, by full name.

    async def connect(self, servers: list[Json]) -> None:
        for server in (server for server in servers if "url" in server):
            for name in await list_tools(partial(_post, server)):
                self.full_names[name] = f"mcp_{server['name']}_{name}"
                self._homes[self.full_names[name]] = server, name

    async def call(self, params: Json) -> Json:
        """The tool's result, which is empty if no server has that tool."""
        if params["name"] not in self._homes:
            return {}
        server, name = self._homes[params["name"]]
        return await _post(server, {"method": "tools/call", "params": params | {"name": name}, "id": 2})


async def _post(server: Json, message: Json) -> Json:
    import aiohttp

    headers = {header["name"]: header["value"] for header in server.get("headers", [])}
    headers["accept"] = "application/json, text/event-stream"
    body, no_limit = {"jsonrpc": "2.0"} | message, aiohttp.ClientTimeout()
    async with aiohttp.request("POST", server["url"], json=body, headers=headers, timeout=no_limit) as response:
        response.raise_for_status()
        text = await response.text()
    if response.content_type == "text/event-stream":
        text = [line for line in text.splitlines() if line.startswith("data:")][-1].removeprefix("data:")
    return mcp_result(parse(text)) if "id" in message else {}
