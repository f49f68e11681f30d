"""The host of the random sequences: python killable.py MODEL_URL PORT TOKEN"""

import asyncio
import sys

import turnwire as tw
from turnwire.host import Host
from turnwire.host.server import HostServer

upstream, port, token = sys.argv[1:]
model = tw.provider("anthropic:claude-sonnet-4-6", base_url=upstream, api_key="dummy")


async def note(key: str, call: tw.Call) -> dict:
    call.progress({"percent": 50})
    print(key, flush=True)
    return {"noted": key}


def agent(offered):
    """AG-UI's client offers its own tool. The AI SDK's cannot."""
    theme = [tw.Tool.external(**each) for each in offered] or [tw.Tool.external("theme", {"type": "object"})]
    return tw.Agent(model, tools=[note, tw.Tool(note, name="pay", approval=True), *theme], retries=0)


async def main():
    host = Host(
        tw.Runtime("chats.db", agent), token=token, if_busy="interrupt", context=lambda access: list(access.tools)
    )
    server = HostServer(host, port=int(port))
    await server.until_drained(lambda: print(server.url, flush=True))


asyncio.run(main())
