"""What the tests give to `turnwire serve` and to uvicorn."""

import asyncio
import os
import time

import turnwire as tw
from turnwire.testing import Call, Reply, ScriptedProvider


def agent(context):
    return tw.Agent(tw.provider("anthropic:test-model", base_url=os.environ["UPSTREAM"], api_key="dummy"))


def sleep() -> str:
    time.sleep(600)


async def block_the_loop() -> str:
    print("Called.", flush=True)
    time.sleep(600)  # noqa: ASYNC251


@tw.tool(timeout=0.01)
async def leave_a_thread() -> str:
    print("Called.", flush=True)
    await asyncio.to_thread(time.sleep, 600)


def token() -> str:
    return os.environ.get("TURNWIRE_TOKEN", "unset")


stuck = tw.Agent(ScriptedProvider(Reply(Call("sleep", {}))), tools=[sleep])
blocking = tw.Agent(ScriptedProvider(Reply(Call("block_the_loop", {}))), tools=[block_the_loop])
leaving = tw.Agent(ScriptedProvider(Reply(Call("leave_a_thread", {})), "Done."), tools=[leave_a_thread])
nosy = tw.Agent(ScriptedProvider(Reply(Call("token", {})), "Done."), tools=[token])
runtime = tw.Runtime(":memory:", tw.Agent(ScriptedProvider(always="Mine.")))
number = 7


def mounted():
    from fastapi import FastAPI

    from turnwire.host import Host

    app = FastAPI()
    Host(runtime).mount(app, "/agent")
    return app
