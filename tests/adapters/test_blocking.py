import contextvars
import signal
import subprocess
import sys

import pytest

import turnwire as tw
from turnwire.testing import Call, Reply, ScriptedProvider


def calling(tool):
    return tw.Agent(ScriptedProvider(Reply(Call(tool.__name__, {})), "Done."), tools=[tool])


def result_of(outcome):
    return outcome.history[2]["content"][0]["text"]


def test_leaving_a_sync_stream_early_closes_it():
    model = ScriptedProvider(Reply("It rains a lot").stall("rains"))
    for _ in model.stream_sync("Hi"):
        assert model.active == 1
        break
    assert model.active == 0


async def test_a_blocking_call_works_where_a_loop_is_running():
    assert tw.Agent(ScriptedProvider("Done.")).run_sync("Hi").text == "Done."


def test_errors_and_context_variables_cross_the_thread():
    user = contextvars.ContextVar("user")
    user.set("me")

    def who():
        return user.get()

    assert result_of(calling(who).run_sync("Hi")) == "me"
    with pytest.raises(ValueError, match="empty"):
        calling(who).run_sync("")


def test_a_sync_tool_may_block_on_another_agent_and_an_async_one_is_told_not_to():
    def delegate():
        return tw.Agent(ScriptedProvider("Inner.")).run_sync("Hi").text

    async def deadlock():
        return delegate()

    assert result_of(calling(delegate).run_sync("Hi")) == "Inner."
    assert "Await the async form" in result_of(calling(deadlock).run_sync("Hi"))


def test_ctrl_c_cleans_up_before_it_goes_on():
    program = """
import asyncio, signal, turnwire as tw
from turnwire.testing import Call, Reply, ScriptedProvider
signal.signal(signal.SIGINT, signal.default_int_handler)
async def hang():
    try:
        print("started", flush=True)
        await asyncio.Event().wait()
    finally:
        print("unwound")
try:
    tw.Agent(ScriptedProvider(Reply(Call("hang", {}))), tools=[hang]).run_sync("Hi")
except KeyboardInterrupt:
    print("interrupted")
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == "unwound\ninterrupted\n"
