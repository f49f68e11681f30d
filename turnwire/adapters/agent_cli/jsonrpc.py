"""JSON-RPC, which MCP, ACP and Codex's app-server all speak."""

from turnwire.blocks.events import Json

_METHOD_NOT_FOUND = -32601


def reply_to(request: Json, result: Json | None) -> Json:
    """With no result, the error for an unknown method: whoever asked would wait for ever for an answer."""
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if result is None:
        return reply | {"error": {"code": _METHOD_NOT_FOUND, "message": f"There is no method {request.get('method')}."}}
    return reply | {"result": result}
