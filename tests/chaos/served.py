"""What each host of the chaos run serves: a turn of two hops, whose tool leaves a line in a shared file."""

import asyncio
import os
from pathlib import Path

import turnwire as tw
from tests.chaos.checker import ANSWER, PROMISE
from turnwire.blocks.messages import parts_of
from turnwire.testing import Call, Reply, ScriptedProvider


async def pay(order: str) -> str:
    with Path(os.environ["EFFECTS"]).open("a") as file:  # noqa: ASYNC230
        file.write(f"{order}\n")
    await asyncio.sleep(0.05)
    return f"paid {order}"


def reply(request):
    last = parts_of(request.history[-1])[-1]
    if last["type"] == "tool_result":
        return Reply(ANSWER).delay(0.01)
    return Reply(PROMISE, Call("pay", {"order": last["text"]})).delay(0.01)


agent = tw.Agent(ScriptedProvider(always=reply), tools=[pay])
runtime = tw.Runtime(os.environ["STORE"], agent, lease=float(os.environ["LEASE"]), continue_interrupted=10)
