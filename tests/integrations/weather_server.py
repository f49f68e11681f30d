"""An MCP server that lists one tool a page, and gives each shape of result. Run it to serve stdio."""

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

RAIN = {"type": "text", "text": "Rain"}
IMAGE = {"type": "image", "data": "iVBORw==", "mimeType": "image/png"}
RESULTS = {
    "long": {"content": [{"type": "text", "text": "x" * 300_000}]},
    "empty": {"content": []},
    "image": {"content": [RAIN, IMAGE]},
    "structured": {"content": [RAIN], "structuredContent": {"mm": 3}},
    "repeated": {"content": [{"type": "text", "text": '{"mm": 3}'}], "structuredContent": {"mm": 3}},
    "wrapped": {"content": [RAIN], "structuredContent": {"result": "Rain"}},
    "error": {"content": [RAIN, IMAGE], "isError": True},
    "link": {"content": [{"type": "resource_link", "name": "map", "uri": "maps://oslo"}]},
    "maps.pdf": {
        "content": [
            {"type": "resource", "resource": {"uri": "maps://a", "blob": "JVBERg==", "mimeType": "application/pdf"}}
        ]
    },
}


async def list_tools(context, params):
    page, names = int((params and params.cursor) or 0), list(RESULTS)
    tool = types.Tool(name=names[page], input_schema={"type": "object"})
    return types.ListToolsResult(tools=[tool], next_cursor=str(page + 1) if page + 1 < len(names) else None)


async def call_tool(context, params):
    assert params.arguments == {"city": "Oslo"}
    return types.CallToolResult.model_validate(RESULTS[params.name])


def make_server():
    return Server("weather", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    server = make_server()
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(serve_stdio)
