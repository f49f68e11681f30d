"""CPU to import Turnwire, and to reach the end of a first reply, beside the SDKs, each in a fresh interpreter."""

import sys

from benchmarks.measure import command_cpu, duration, print_table, ratio
from turnwire.testing import ReplayServer, Reply, Text

TARGETS = {
    "import turnwire": 0.08,
    "import turnwire; turnwire.parser('anthropic')": None,
    "import turnwire; turnwire.provider('anthropic:m')": None,
    "import anthropic": None,
}


# An https URL makes us load the trust store, which an SDK does for any URL. So the program takes that step itself.
OURS = """
import asyncio, turnwire as tw
async def main():
    provider = tw.provider({spec!r}, base_url={url!r}, api_key="dummy")
    provider.direct_tls()
    events = [event async for event in provider.stream("Hi")]
    assert not events[-1].failure
asyncio.run(main())
"""
THEIRS = """
import asyncio, {package}
async def main():
    client = {package}.{kind}(base_url={url!r}, api_key="dummy")
    assert [event async for event in await client.{call}, model="m", stream=True)]
asyncio.run(main())
"""
MESSAGES = 'messages=[{"role": "user", "content": "Hi"}]'
FIRST_REPLIES = [
    ("anthropic:m", "", "anthropic", "AsyncAnthropic", f"messages.create({MESSAGES}, max_tokens=99", 0.2),
    ("openai-chat:m", "/v1", "openai", "AsyncOpenAI", f"chat.completions.create({MESSAGES}", 0.4),
    ("openai:m", "/v1", "openai", "AsyncOpenAI", 'responses.create(input="Hi"', 0.4),
]


def first_replies() -> None:
    rows = []
    with ReplayServer(always=Reply(Text(*["word "] * 20))) as server:
        for spec, path, package, kind, call, target in FIRST_REPLIES:
            fields = {"spec": spec, "url": server.url + path, "package": package, "kind": kind, "call": call}
            ours, theirs = (command_cpu([sys.executable, "-c", code.format(**fields)]) for code in (OURS, THEIRS))
            rows.append((f"`{spec[:-1]}`", duration(ours), duration(theirs), ratio(ours, theirs, target=target)))
    print_table(
        "CPU of a new process, to the end of its first reply:", ("Prefix", "Turnwire", "The SDK", "Ratio"), rows
    )


def main() -> None:
    first_replies()
    start = command_cpu([sys.executable, "-c", "pass"])
    seconds = {code: command_cpu([sys.executable, "-c", code]) - start for code in TARGETS}
    sdk = seconds["import anthropic"]
    rows = [(f"`{code}`", duration(cpu), ratio(cpu, sdk, target=TARGETS[code])) for code, cpu in seconds.items()]
    print_table("CPU beyond the interpreter's own start:", ("Program", "CPU", "Against `import anthropic`"), rows)


if __name__ == "__main__":
    main()
