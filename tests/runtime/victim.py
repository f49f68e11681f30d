"""A runtime in a process that tests race or kill: `victim LOCATION SCENARIO OPTIONS`. It reports in JSON lines."""

import asyncio
import itertools
import json
import os
import random
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

import turnwire as tw
from turnwire.adapters.agent_cli.process import CliProcess, running
from turnwire.runtime.reader import database_at
from turnwire.testing import Call, Reasoning, Reply, ScriptedProvider


def report(**facts):
    print(msgspec.json.encode(facts).decode(), flush=True)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def campaign_agent(seed, effects):
    """Three hops and three calls. The seed decides where the streams pause, and so where commits fall."""
    chance = random.Random(seed)

    async def pay(who: str, call: tw.Call) -> str:
        with Path(effects).open("a") as file:  # noqa: ASYNC230
            file.write(f"{call.key}\n")
        await asyncio.sleep(chance.choice([0, 0.005]))
        return f"paid {who}"

    replies = [
        Reply(Reasoning("Two are owed."), "Paying both now.", Call("pay", {"who": "a"}), Call("pay", {"who": "b"})),
        Reply("One more to go.", Call("pay", {"who": "c"})),
        Reply("All three have been paid."),
    ]
    return tw.Agent(ScriptedProvider(*(reply.pause(0.005, chance.randint(2, 7)) for reply in replies)), tools=[pay])


async def show(runtime, turn):
    async for entry in runtime.events("s", turn=turn.id, follow=True):
        report(shown=entry)


def long_agent(url, effects):
    """Its model is a server's, and of its tools only `look` is idempotent."""

    async def pay(who: str, call: tw.Call) -> str:
        with Path(effects).open("a") as file:  # noqa: ASYNC230
            file.write(f"{call.name} {who} {call.key}\n")
        await asyncio.sleep(0.005 * len(who))
        return f"done for {who}"

    model = tw.provider("gemini:m", base_url=url, api_key="dummy")
    return tw.Agent(model, tools=[pay, tw.Tool(pay, name="look", idempotent=True)])


def fatal_database(location, commit, committed):
    """It dies at one commit: either with its writes made but not committed, or before its reply."""
    database, numbers = database_at(location), itertools.count(1)
    write = database.write

    async def fatal_write(session, work, *, pure=False):
        async def die_inside(tx, row):
            await work(tx, row)
            die()

        if next(numbers) == commit:
            await write(session, work if committed else die_inside, pure=pure and committed)
            die()
        return await write(session, work, pure=pure)

    database.write = fatal_write
    database.append_all = lambda _: None  # So that the commits of deltas are counted too.
    return database


async def long_campaign(location, *, url, effects, commit, committed):
    database = fatal_database(location, commit, committed)
    async with tw.Runtime(database, long_agent(url, effects), continue_interrupted=1) as runtime:
        await show(runtime, await runtime.send("s", "Pay them.", request_id="r"))


async def campaign(location, *, seed, effects, commit, committed):
    async def count(tx, turn):
        await tx.execute("CREATE TABLE IF NOT EXISTS endings (turn TEXT)")
        await tx.execute("INSERT INTO endings VALUES (?)", turn.id)

    runtime = tw.Runtime(fatal_database(location, commit, committed), campaign_agent(seed, effects))
    if seed % 2:
        runtime.on_settle(count)
    runtime.after_turn(lambda turn: report(hooked=turn.id), name="hook")
    async with runtime:
        await show(runtime, await runtime.send("s", "Pay them.", request_id="r"))


async def after_many_commits(location):
    model = ScriptedProvider(Reply("word " * 30 + "Last rest").delay(0.025).stall("Last"))
    async with tw.Runtime(location, tw.Agent(model)) as runtime:
        turn = await runtime.send("s", "Hi")
        async for event in turn:
            if event.type == "text.delta" and "Last" in event.delta:
                report(ready=[entry async for entry in runtime.events("s")])


async def mid_text(location):
    model = ScriptedProvider(Reply("Half of it and the rest").stall("Half"))
    async with tw.Runtime(location, tw.Agent(model)) as runtime:
        async for event in await runtime.send("s", "Hi", request_id="r"):
            if event.type == "text.delta":
                report(ready=event.delta)


async def mid_tool(location, *, approval=False):
    """One call has finished and one is running."""

    async def quick() -> str:
        return "done"

    async def slow() -> str:
        while "tool.result" not in [entry.event.type async for entry in runtime.events("s")]:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        report(ready=True)
        await asyncio.Event().wait()

    model = ScriptedProvider(Reply(Call("quick", {}, id="q"), Call("slow", {}, id="w")))
    async with tw.Runtime(location, tw.Agent(model, tools=[quick, tw.Tool(slow, approval=approval)])) as runtime:
        outcome = await (await runtime.send("s", "Hi")).outcome()
        await (await runtime.answer("s", {outcome.waiting[0].block: True})).outcome()


async def forked(location):
    async with tw.Runtime(location, tw.Agent(ScriptedProvider())):
        if not os.fork():
            report(ready=os.getpid())
            os.closerange(0, 3)
            signal.pause()
        await asyncio.Event().wait()


async def settling(location):
    runtime = tw.Runtime(location, tw.Agent(ScriptedProvider("Hello.")))

    @runtime.on_settle
    async def fatal(tx, turn):
        die()

    async with runtime:
        await runtime.send("s", "Hi")


async def in_hook(location):
    runtime = tw.Runtime(location, tw.Agent(ScriptedProvider("Hello.")))
    runtime.after_turn(lambda turn: die(), name="hook")
    async with runtime:
        await runtime.send("s", "Hi")


async def with_process(location, *, pid):
    """Record a process group that the test has started, as a CLI provider would."""

    class Cli(ScriptedProvider):
        is_cli = True

        async def read(self, request, parser):
            await request.supervisor.process_started(pid)
            report(ready=True)
            yield await asyncio.Event().wait()

    async with tw.Runtime(location, tw.Agent(Cli())) as runtime:
        await (await runtime.send("s", "Hi")).outcome()


def without_guards():
    """As if they were killed too, which leaves the CLIs to recovery."""
    CliProcess.guard = lambda self: None


async def with_claude(location, *, binary):
    without_guards()
    async with tw.Runtime(location, tw.Agent(tw.provider("claude-cli:m", binary=binary))) as runtime:
        async for event in await runtime.send("s", "Hi"):
            if event.type == "text.delta":
                report(ready=True)


async def paused(location, *, lease, locked):
    """Stop in the middle of a tool, as a suspended machine would, and go on when the test says."""

    async def pause(*_):
        report(ready=True)
        os.kill(os.getpid(), signal.SIGSTOP)

    async def slow() -> str:
        try:
            with suppress(tw.Refused):
                await (database.write("s", pause) if locked else pause())
            await asyncio.Event().wait()
        finally:
            report(tool="cancelled")

    database = database_at(location, lease)
    model = ScriptedProvider(Reply(Call("slow", {})), always="Hello.")
    async with tw.Runtime(database, tw.Agent(model, tools=[slow])) as runtime:
        try:
            await (await runtime.send("s", "Hi")).outcome()
        except tw.Refused as refusal:
            report(refused=refusal.code)
        report(next=(await (await runtime.send("other", "Hi")).outcome()).text)


async def with_detached_command(location):
    """Its program starts a command in a group of its own, and exits once its input has closed, as agent CLIs do."""
    without_guards()
    start = "subprocess.Popen(['sleep', '600'], start_new_session=True, stdout=subprocess.DEVNULL)"
    program = [sys.executable, "-c", f"import subprocess, sys; print({start}.pid, flush=True); sys.stdin.read()"]

    class Cli(ScriptedProvider):
        is_cli = True

        async def read(self, request, parser):
            async with running(program, cwd=None, env=os.environ, supervisor=request.supervisor) as process:
                report(ready=[process.pid, int(await process.read())])
                yield await asyncio.Event().wait()

    async with tw.Runtime(location, tw.Agent(Cli())) as runtime:
        await (await runtime.send("s", "Hi")).outcome()


async def race(location):
    """Wait for a line on stdin, then open the store and send. Whoever gets through stays in its turn."""
    runtime = tw.Runtime(location, tw.Agent(ScriptedProvider(Reply("Hello").stall("Hello"))))
    report(ready=True)
    sys.stdin.readline()
    try:
        async with runtime:
            turn = await runtime.send("s", "Hi")
            report(result="admitted")
            await turn.outcome()
    except tw.Refused as refusal:
        report(result=refusal.code)


async def queued(location):
    """Stay in a turn, with two messages behind it."""
    async with tw.Runtime(location, tw.Agent(ScriptedProvider(Reply("Hello").stall("Hello")))) as runtime:
        turn = await runtime.send("s", "one")
        await anext(event async for event in turn if event.type == "text.delta")
        await runtime.send("s", "later", if_busy="queue")
        await runtime.send("s", "left", if_busy="steer")
        report(queued=True)
        await turn.outcome()


async def fill_disk(location, *, limit):
    """Send until the operating system lets the files grow no further."""
    agent = tw.Agent(ScriptedProvider(always="A few words. " * 100))
    async with tw.Runtime(location, agent, drain_timeout=0) as runtime:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        try:
            while True:
                await show(runtime, await runtime.send("s", "Hi"))
        except tw.Refused as refusal:
            report(refused=str(refusal))


if __name__ == "__main__":
    location, scenario, options = sys.argv[1:]
    asyncio.run(globals()[scenario](location, **json.loads(options)))
