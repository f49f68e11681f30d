"""The processes beside the host: an upstream that stamps its deltas, and pydantic-ai's AG-UI adapter in front of it."""

import asyncio
import os
import re
import socket
import sys
import time
from contextlib import closing, suppress

import uvloop

import turnwire as tw
from benchmarks.workloads import PACE
from turnwire.testing import Reply, Text

MODEL = "claude-sonnet-4-6"
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
_FRAMES = Reply(Text("STAMP")).chunks("anthropic")
_DELTA = next(place for place, frame in enumerate(_FRAMES) if b"STAMP" in frame)

agent = tw.Agent(tw.provider(f"anthropic:{MODEL}", base_url=os.environ.get("UPSTREAM"), api_key="dummy"))


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """The prompt says how many deltas to send. Each is `NUMBER@TIME `, on a clock that all processes share."""
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        writer.write(_HEAD + b"".join(_FRAMES[:_DELTA]))
        began = time.monotonic()
        for number in range(int(re.search(rb"(\d+) deltas", body)[1])):
            await asyncio.sleep(began + number * PACE - time.monotonic())
            writer.write(_FRAMES[_DELTA].replace(b"STAMP", b"%d@%f " % (number, time.monotonic())))
        writer.write(b"".join(_FRAMES[_DELTA + 1 :]))


async def upstream(listener: socket.socket) -> None:
    await (await asyncio.start_server(_answer, sock=listener, backlog=4096)).serve_forever()


async def peer(listener: socket.socket) -> None:
    import uvicorn
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.ui.ag_ui import AGUIAdapter
    from starlette.applications import Starlette
    from starlette.routing import Route

    theirs = Agent(AnthropicModel(MODEL, provider=AnthropicProvider(base_url=os.environ["UPSTREAM"], api_key="dummy")))

    async def run(request):
        return await AGUIAdapter.dispatch_request(request, agent=theirs)

    app = Starlette(routes=[Route("/ag-ui", run, methods=["POST"])])
    await uvicorn.Server(uvicorn.Config(app, log_level="warning")).serve([listener])


if __name__ == "__main__":
    listening = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(f"Serving on http://127.0.0.1:{listening.getsockname()[1]}", flush=True)
    uvloop.run({"upstream": upstream, "peer": peer}[sys.argv[1]](listening))
