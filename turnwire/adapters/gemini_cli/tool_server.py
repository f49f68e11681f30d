"""Our tools over HTTP, since ACP has no way to carry them."""

import hmac
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from turnwire.adapters.agent_cli.mcp_server import SERVER, McpServer
from turnwire.adapters.framing import MAX_FRAME
from turnwire.blocks.events import Json

HOST = "127.0.0.1"


@asynccontextmanager
async def serving(server: McpServer) -> AsyncIterator[Json]:
    """Serve one run, and give its entry for `mcpServers`.

    Every local user can reach the port, but the token goes only to the CLI's stdin.
    """
    from aiohttp import web

    token = f"Bearer {secrets.token_hex(32)}"

    async def handle(request: web.Request) -> web.Response:
        if not hmac.compare_digest(request.headers.get("Authorization", "").encode(errors="replace"), token.encode()):
            return web.Response(status=403)
        reply = await server.answer(await request.json())
        return web.json_response(reply) if reply else web.Response(status=202)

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
