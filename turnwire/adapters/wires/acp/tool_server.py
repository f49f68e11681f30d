"""Our tools over HTTP, since ACP has no way to carry them."""

import asyncio
import hmac
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from turnwire.adapters.agent_cli.jsonrpc import SERVER, McpServer
from turnwire.adapters.parsing.framing import MAX_FRAME
from turnwire.blocks.events import Json

HOST = "127.0.0.1"
KEEP_ALIVE = 15.0
"""Seconds between signs of life. The CLI's HTTP client gives up on a reply that is silent for five minutes."""


@asynccontextmanager
async def serving(server: McpServer) -> AsyncIterator[Json]:
    """Serve one run, and give its entry for `mcpServers`.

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
