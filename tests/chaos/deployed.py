"""What each host of the rolling restart serves: a turn of many hops, whose tool leaves a line in a shared file."""

import asyncio
import os
from pathlib import Path

import turnwire as tw
from turnwire.testing import Call, Reply, ScriptedProvider

HOP_SECONDS = 1
"""Half of it is the model's, and half the tool's."""
ANSWER = "Every step has been taken."


async def step(number: int, call: tw.Call) -> str:
    with Path(os.environ["EFFECTS"]).open("a") as file:  # noqa: ASYNC230
        file.write(f"{call.session} {number}\n")
    await asyncio.sleep(HOP_SECONDS / 2)
    return f"took {number}"


def reply(request):
    """It goes on until the test says that the restarts are over."""
    if Path(os.environ["FINISH"]).exists():
        return ANSWER
    number = sum(message["role"] == "tool" for message in request.history)
    return Reply(f"Now step {number}.", Call("step", {"number": number})).pause(HOP_SECONDS / 2, "Now")


agent = tw.Agent(ScriptedProvider(always=reply), tools=[step], budget=tw.Budget(hops=None))
