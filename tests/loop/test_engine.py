import asyncio
import threading

import pytest

import turnwire as tw
from turnwire.classification.failure import aborted, interrupted
from turnwire.loop.engine import Engine
from turnwire.loop.hooks import Recorder
from turnwire.loop.limits import Halt
from turnwire.testing import Call, Reply, ScriptedProvider


class Log(Recorder):
    """Notes each step, and raises at the one named."""

    def __init__(self, fail_at=None):
        self.fail_at = fail_at
        self.steps = []
        self.results = []

    def step(self, name):
        self.steps.append(name)
        if name == self.fail_at:
            raise OSError("The disk is full.")

    def append(self, events):
        for event in events:
            self.results += [event.text] if event.type == "tool.result" else []
            self.step(event.type)

    async def pace(self):
        self.step("pace")

    async def call_started(self, call):
        self.step("call_started")

    async def call_finished(self, result):
        self.step("call_finished")

    async def process_started(self, pid):
        self.step("process_started")

    async def process_ended(self, pid):
        self.step("process_ended")


def engine_of(model, log, *tools, halt=None):
    return Engine(tw.Agent(model, tools=tools), log, halt or Halt(), tw.TurnStart("Hi"), history=[])


def calling(name):
    return ScriptedProvider(Reply(Call(name, {})), "Done.")


async def test_the_intent_is_recorded_before_a_tool_runs_and_the_result_after():
    log = Log()
    end = await engine_of(calling("act"), log, tw.tool(lambda: log.step("ran"), name="act")).run()
    place = log.steps.index("call_started")
    assert log.steps[place : place + 5] == ["call_started", "ran", "tool.result", "call_finished", "attempt.start"]
    assert {"turn.start", "turn.end", "stream.end"}.isdisjoint(log.steps)
    assert end.failure is None


@pytest.mark.parametrize("cli", [False, True])
@pytest.mark.parametrize(
    ("step", "runs"), [("message.start", 0), ("pace", 0), ("call_started", 0), ("tool.result", 1), ("call_finished", 1)]
)
async def test_a_recorders_error_stops_the_turn_and_is_raised(fake_cli, weather, ran, cli, step, runs):
    model = calling("weather")
    if cli:
        model = tw.provider("claude-cli:", binary=fake_cli("claude", always=Reply(Call("weather", {}), "Done.")).path)
    log, before = Log(step), asyncio.all_tasks()
    with pytest.raises(OSError, match="disk is full"):
        await engine_of(model, log, weather).run()
    assert (len(ran), asyncio.all_tasks()) == (runs, before)
    assert log.steps.count("process_ended") == log.steps.count("process_started") == cli


async def test_a_process_that_cannot_be_recorded_is_given_no_work(fake_cli):
    model = tw.provider("claude-cli:", binary=fake_cli("claude").path)
    with pytest.raises(OSError, match="disk is full"):
        await engine_of(model, Log("process_started")).run()


async def test_an_abort_while_the_intent_is_recorded_says_not_run(weather, ran):
    class Aborting(Log):
        async def call_started(self, call):
            halt.stop(aborted())

    log, halt = Aborting(), Halt()
    engine = engine_of(calling("weather"), log, weather, halt=halt)
    assert (await engine.run()).failure.code == "ABORTED"
    assert (ran, log.results) == ([], ["The tool was not run. The caller aborted the turn."])


async def test_the_first_abort_decides_even_before_the_run():
    log, halt = Log(), Halt()
    engine = engine_of(ScriptedProvider(), log, halt=halt)
    halt.stop(interrupted("Draining."))
    halt.stop(aborted())
    assert ((await engine.run()).failure.cause, log.steps) == ("interrupted", [])


async def test_stopped_waits_for_a_thread_that_outlives_the_turn_and_its_result_is_not_recorded():
    release, log = threading.Event(), Log()
    engine = engine_of(calling("slow"), log, tw.tool(lambda: release.wait(30), name="slow", timeout=0.01))
    await engine.run()
    stopped = asyncio.create_task(engine.executor.running.until_stopped())
    assert not (await asyncio.wait([stopped], timeout=0.02))[0]
    release.set()
    await stopped
    assert len(log.results) == 1
