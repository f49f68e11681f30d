"""JSON-RPC, which MCP, ACP and Codex's app-server all speak."""

from collections.abc import Awaitable, Callable, Sequence

from turnwire.adapters.building.request import ToolSpec
from turnwire.blocks.events import Json, ToolResult

SERVER = "turnwire"
_METHOD_NOT_FOUND = -32601


def reply_to(request: Json, result: Json | None) -> Json:
    """With no result, the error for an unknown method: whoever asked would wait for ever for an answer."""
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if result is None:
        return reply | {"error": {"code": _METHOD_NOT_FOUND, "message": f"There is no method {request.get('method')}."}}
    return reply | {"result": result}


class McpServer:
    """Answers the few MCP messages with which a CLI lists and calls our tools, over the CLI's own transport."""

    def __init__(self, tools: Sequence[ToolSpec], call: Callable[[Json], Awaitable[ToolResult]], *, meta: Json) -> None:
        """`call` takes the params of `tools/call`, and `meta` holds one CLI's own settings for every tool."""
        self._tools = tools
        self._call = call
        self._meta = meta
        self.was_asked = False

    async def answer(self, message: Json) -> Json | None:
        """The reply to a JSON-RPC message, or None for a notification."""
        self.was_asked = True
        if "id" not in message:
            return None
        return reply_to(message, await self._result(message.get("method"), message.get("params") or {}))

    async def _result(self, method: str | None, params: Json) -> Json | None:
        match method:
            case "initialize":
                server = {"capabilities": {"tools": {}}, "serverInfo": {"name": SERVER, "version": "1"}}
                return {"protocolVersion": params.get("protocolVersion"), **server}
            case "ping":
                return {}
            case "tools/list":
                return {"tools": [self._listing(tool) for tool in self._tools]}
            case "tools/call":
                result = await self._call(params)
                return {"content": _content(result), "isError": result.is_error}
        return None

    def _listing(self, tool: ToolSpec) -> Json:
        return {
            "name": tool.name,
            "description": tool.description,
            "inputSchema": tool.parameters,
            # A CLI runs a tool with this hint in its plan mode, and in parallel with others.
            "annotations": {"readOnlyHint": tool.read_only},
            "_meta": self._meta,
        }


def _content(result: ToolResult) -> list[Json]:
    text = result.text if result.shown is None else result.shown
    return [{"type": "text", "text": text}, *map(_media, result.parts or ())]


def _media(part: Json) -> Json:
    name = part.get("name", part["type"])
    if "data" not in part:
        return {"type": "resource_link", "uri": part.get("url") or part["file_id"], "name": name}
    if part["type"] == "image":
        return {"type": "image", "data": part["data"], "mimeType": part["media_type"]}
    return {
        "type": "resource",
        "resource": {"uri": f"{SERVER}:{name}", "blob": part["data"], "mimeType": part["media_type"]},
    }
