"""An abort, a drain and a crash at the same event leave the same turn."""

import asyncio
import os
import random
import re
from pathlib import Path

import pytest

import turnwire as tw
from turnwire.testing import Call, Reasoning, Reply, check_events

FIXTURES = Path(__file__).parents[2] / "fixtures"
APIS = ("anthropic", "openai-chat", "openai-responses", "gemini", "converse")
CLIS = ("claude-cli", "codex-cli", "codex-app-server", "gemini-cli", "gemini-acp")
SEEDS = range(int(os.environ.get("TURNWIRE_SEEDS", 40)))
STALLED = tw.Notice("Stalled.")


class Stalling(tw.Provider):
    """Plays a body for each attempt, a frame at a time, and stalls for good before frame number `at`."""

    def __init__(self, dialect, bodies, at):
        super().__init__("m", name="stalling", info={"price": {"input": 3, "output": 15}})
        self.dialect, self.bodies, self.at, self.is_cli = dialect, list(bodies), at, dialect in CLIS

    def parser(self, prefix):
        return tw.parser(self.dialect, prefix=f"a{len(self.bodies)}-")

    async def read(self, request, parser):
        for frame in frames_of(self.bodies.pop(0)) if self.bodies else ():
            self.at -= 1
            if self.at < 0:
                break
            yield parser.feed(frame)
        else:
            if self.bodies:
                return
        yield [STALLED]
        await asyncio.Event().wait()


def frames_of(body):
    is_binary = body.startswith(b"\0")  # Converse has no lines, so any pieces will do.
    return re.findall(rb"(?s).{1,150}" if is_binary else rb"[^\n]*\n+|[^\n]+", body)


@tw.tool
async def weather(city: str = "") -> str:
    return f"Rain in {city}"


def scenario(seed):
    """Recorded and scripted bodies. Some stop half way, so that they are retried and withdrawn."""
    chance = random.Random(seed)
    dialect = (APIS + CLIS)[seed % len(APIS + CLIS)]
    recordings = sorted(path for path in (FIXTURES / dialect).iterdir() if path.suffix in (".sse", ".jsonl", ".bin"))
    bodies = [chance.choice(recordings).read_bytes()]
    if dialect in APIS:
        calls = [Call("weather", {"city": city}) for city in ("Oslo", "Bergen")]
        calling = Reply(Reasoning("Look it up."), "One moment.", *calls).encode(dialect)
        broken = b"".join(frames_of(calling)[: chance.randrange(1, len(frames_of(calling)) - 4)])
        bodies = [*chance.choices([calling, broken], k=chance.randrange(3)), *bodies]
    total = sum(len(frames_of(body)) for body in bodies)
    return dialect, bodies, chance.randrange(total + 1)


async def left_by_each(folder, agent_for, has_stalled=lambda event: event == STALLED):
    """What an abort, a drain and a crash leave of a turn that has stalled, apart from the words for the cause."""
    left = {}
    for how in ("abort", "drain"):
        async with tw.Runtime(folder / f"{how}.db", agent_for()) as runtime:
            turn = await runtime.send("s", "Rain?")
            async for event in turn:
                if has_stalled(event):
                    break
            if how == "abort":
                await runtime.backup(folder / "crashed.db")
                turn.abort()
            else:
                await runtime.drain(0)
            await turn.outcome()
            left[how] = await what_is_left(runtime)
    async with tw.Runtime(folder / "crashed.db", agent_for()) as runtime:
        left["crash"] = await what_is_left(runtime)
    assert left["abort"] == left["drain"] == left["crash"]
    return left["crash"]


async def what_is_left(runtime):
    check_events([entry.event async for entry in runtime.events("s")])
    outcome, snapshot = await runtime.outcome("s", (await runtime.turn("s")).id), await runtime.snapshot("s")
    assert (snapshot.messages, snapshot.usage) == (outcome.history, outcome.usage)
    for part in (part for message in outcome.history for part in message["content"]):
        if part["type"] == "tool_result":
            part["text"] = part["text"].removesuffix(outcome.failure.message)
    cost = outcome.cost_usd, outcome.known_cost_usd
    assert (snapshot.cost_usd, snapshot.known_cost_usd) == cost
    return outcome.history, outcome.usage, cost, outcome.text, outcome.cut, outcome.stop


def results_in(left):
    parts = (part for message in left[0] for part in message["content"])
    return [part["text"].split(":")[0].strip() for part in parts if part["type"] == "tool_result"]


def agent_on(dialect, bodies, at, tools=(weather,)):
    return lambda: tw.Agent(Stalling(dialect, bodies, at), tools=tools, retries=tw.Retry(9, delay=0))


@pytest.mark.parametrize("seed", SEEDS)
async def test_they_leave_the_same_history_and_usage(tmp_path, seed):
    await left_by_each(tmp_path, agent_on(*scenario(seed)))


async def test_the_usage_of_a_withdrawn_and_of_an_unfinished_attempt_is_kept(tmp_path):
    body = Reply("It rains.").encode("anthropic")
    cut = b"".join(frames_of(body)[:6])
    history, usage, (cost, _), *_ = await left_by_each(tmp_path, agent_on("anthropic", [cut, body], 12))
    assert (len(history), usage.input_tokens) == (2, 20)
    assert cost == pytest.approx((20 * 3 + usage.output_tokens * 15) / 10**6)


async def test_a_call_that_had_started_is_unknown_and_one_that_had_not_was_not_run(tmp_path):
    @tw.tool
    async def hang():
        await asyncio.Event().wait()

    @tw.tool(approval=True)
    async def book(): ...

    @tw.tool
    async def quick():
        await asyncio.sleep(0)
        return "Done"

    body = Reply(Call("hang", {}), Call("book", {}), Call("quick", {})).encode("anthropic")
    agent = agent_on("anthropic", [body, b""], 999, [hang, book, quick])
    left = await left_by_each(tmp_path, agent, lambda event: event.type == "tool.result")
    assert results_in(left) == ["Tool outcome unknown", "The tool was not run.", "Done"]


def until_its_result(dialect):
    frames = frames_of(Reply(Call("web_search", {"query": "rain"}, result="Rain."), "Yes.").encode(dialect))
    parser = tw.parser(dialect)
    return frames[: next(n for n, frame in enumerate(frames) if "tool.result" in [e.type for e in parser.feed(frame)])]


@pytest.mark.parametrize(("dialect", "results"), [("claude-cli", ["Tool outcome unknown"]), ("anthropic", [])])
async def test_only_a_cli_takes_its_own_running_tool_with_it(tmp_path, dialect, results):
    left = await left_by_each(tmp_path, agent_on(dialect, [b"".join(until_its_result(dialect))], 999))
    assert results_in(left) == results


@pytest.mark.parametrize(
    ("subtype", "results"), [("error_max_turns", 0), ("error_max_budget_usd", 0), ("error_during_execution", 1)]
)
async def test_a_cli_that_stops_at_a_limit_of_its_own_leaves_no_unknown_outcome(subtype, results):
    ending = b'{"type": "result", "subtype": "%b", "is_error": true}\n' % subtype.encode()
    body = b"".join(until_its_result("claude-cli")) + ending
    outcome = await agent_on("claude-cli", [body, b""], 999)().run("Rain?", check=False)
    assert len(results_in([outcome.history])) == results
