"""A stored turn with a retry, a subagent, an image and a long result."""

import asyncio
import struct
import zlib

import turnwire as tw
from turnwire.testing import Call, HttpError, Reply, ScriptedProvider

LOG = "\n".join(f'line {number}: "fine"' if number != 3000 else 'line 3000: "the needle"' for number in range(4000))


def png(colour):
    """A square of one colour, 60 pixels wide."""
    rows = (b"\0" + bytes(colour) * 60) * 60
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 60, 60, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows, 0), b"IEND"]
    sealed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(sealed)


def store_turn(location, colour=(60, 90, 220)):
    """Store it, and give the options with which `inspect` finds it."""

    def chart():
        """Draw the chart."""
        return tw.image(png(colour))

    def read(path: str):
        """Read a file."""
        return LOG

    helper = tw.Agent(ScriptedProvider("Sales rose.")).as_tool(name="research", description="Look it up.")
    calls = Call("research", {"input": "Sales?"}), Call("chart", {}), Call("read", {"path": "C:\\tmp\\log.txt"})
    model = ScriptedProvider(HttpError(429, "Slow down.", retry_after=0), Reply("Let me look.", *calls), "It rises.")

    async def store():
        async with tw.Runtime(location, tw.Agent(model, tools=[helper, chart, read])) as runtime:
            outcome = await (await runtime.send("s", "Draw the sales.")).outcome()
            assert outcome.text == "It rises.", outcome

    asyncio.run(store())
    return "--db", str(location), "--session", "s"
