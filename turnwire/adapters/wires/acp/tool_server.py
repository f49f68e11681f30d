"""Our tools over HTTP, since ACP has no way to carry them."""

import asyncio
import hmac
import json
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from turnwire.adapters.agent_cli.jsonrpc import SERVER, McpServer
from turnwire.adapters.parsing.framing import MAX_FRAME
from turnwire.blocks.events import Json

HOST = "127.0.0.1"
KEEP_ALIVE = 15.0
"""Seconds between signs of life. The CLI's HTTP client gives up on a reply that is silent for five minutes."""


@asynccontextmanager
async def serving(server: McpServer, listed: asyncio.Event | None = None) -> AsyncIterator[Json]:
    """Serve one run, and give its entry for `mcpServers`. `listed` is set when the CLI asks for the tools.

    Every local user can reach the port, but the token goes only to the CLI's stdin.
    """
    from aiohttp import web

    token = f"Bearer {secrets.token_hex(32)}"

    async def handle(request: web.Request) -> web.StreamResponse:
        if not hmac.compare_digest(request.headers.get("Authorization", "").encode(errors="replace"), token.encode()):
            return web.Response(status=403)
        message = await request.json()
        if message.get("method") != "tools/call":
            reply = await server.answer(message)
            if listed and message.get("method") == "tools/list":
                listed.set()
            return web.json_response(reply) if reply else web.Response(status=202)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        await response.prepare(request)
        answering = asyncio.create_task(server.answer(message))
        try:
            with suppress(ConnectionError):
                while not (await asyncio.wait([answering], timeout=KEEP_ALIVE))[0]:
                    await response.write(b": keep-alive\n\n")
                await response.write(f"data: {json.dumps(answering.result())}\n\n".encode())
        finally:
            answering.cancel()
        return response

    app = web.Application(client_max_size=MAX_FRAME)
    app.router.add_post("/mcp", handle)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, HOST, 0).start()
        url = f"http://{HOST}:{runner.addresses[0][1]}/mcp"
        yield {"type": "http", "name": SERVER, "url": url, "headers": [{"name": "Authorization", "value": token}]}
    finally:
        await runner.cleanup()


def over_stdio(entry: Json) -> Json:
    """The same server's entry for an agent that can only start a program."""
    relay, token = Path(__file__).with_name("stdio_relay.py"), entry["headers"][0]["value"]
    env = [{"name": "TURNWIRE_MCP_AUTHORIZATION", "value": token}]
    return {"name": SERVER, "command": sys.executable, "args": ["-I", str(relay), entry["url"]], "env": env}
