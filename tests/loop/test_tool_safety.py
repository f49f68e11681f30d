import threading
from functools import partial
from typing import Annotated

import pydantic
import pytest

import turnwire as tw
from turnwire.loop import executor
from turnwire.testing import Call, Reply, ScriptedProvider

SHAPED, PLAIN, FIXED = "sk-" + "a1" * 12, "correct-horse-battery", "fixed-by-a-partial"


def leak(*_, **__):
    raise RuntimeError(f"refused {SHAPED}, {PLAIN} and {FIXED}")


def in_the_body(city: str, api_key: str):
    leak()


def in_a_validator(city: Annotated[str, pydantic.AfterValidator(lambda city: leak())], api_key: str):
    pass


@pytest.mark.parametrize(("function", "approval"), [(in_the_body, False), (in_a_validator, False), (in_the_body, leak)])
async def test_an_exception_is_logged_with_its_traceback_and_never_with_a_key(
    play, caplog, monkeypatch, function, approval
):
    monkeypatch.setenv("MAPS_API_KEY", PLAIN)
    tool = tw.Tool(partial(function, api_key=FIXED), name="maps", approval=approval)
    played = await play(tw.Agent(ScriptedProvider(Reply(Call("maps", {"city": "Oslo"})), "Sorry."), tools=[tool]))
    for text in (played.results[0].text, caplog.text):
        assert "RuntimeError: refused [redacted], [redacted] and [redacted]" in text
        assert not any(secret in text for secret in (SHAPED, PLAIN, FIXED))
    assert ", in leak\n" in caplog.text


async def test_only_a_tool_that_says_so_is_read_only():
    class Files:
        @tw.tool(read_only=True)
        def read(self): ...

        @tw.tool
        def write(self): ...

    assert (Files().read.spec.read_only, Files().write.spec.read_only) == (True, False)


async def test_a_turn_runs_its_plain_calls_a_few_at_a_time(play, monkeypatch):
    monkeypatch.setattr(executor, "MAX_THREADS_OF_A_TURN", 3)
    together, running, seen = threading.Barrier(3), set(), []

    def step(call: tw.Call):
        running.add(call.key)
        together.wait(30)
        seen.append(len(running))
        together.wait(30)
        running.remove(call.key)

    played = await play(tw.Agent(ScriptedProvider(Reply(*[Call("step", {})] * 9), "Done."), tools=[step]))
    assert (seen, any(result.is_error for result in played.results)) == ([3] * 9, False)


async def test_hung_threads_are_limited(play, monkeypatch):
    monkeypatch.setattr(executor, "_free_threads", threading.Semaphore(1))
    monkeypatch.setattr(executor, "GRACE", 0)
    release = threading.Event()
    tool = tw.Tool(lambda: release.wait(), name="hang", timeout=0.01)
    try:
        played = await play(tw.Agent(ScriptedProvider(*[Reply(Call("hang", {}))] * 2, "Done."), tools=[tool]))
    finally:
        release.set()
    assert played.results[0].text.startswith("Tool outcome unknown")
    assert played.results[1].text.startswith("The tool was not run. The limit of")


async def test_a_question_is_not_logged_as_an_exception(play, caplog):
    def ask_first(ask: tw.Ask):
        return ask.input("Sure?")

    played = await play(tw.Agent(ScriptedProvider(Reply(Call("ask_first", {}))), tools=[ask_first]))
    assert (len(played.outcome.waiting), caplog.text) == (1, "")


class Keyed(ScriptedProvider):
    def secrets(self):
        return [PLAIN, FIXED]


async def test_no_other_way_takes_an_exceptions_key_to_the_model(play):
    class Checked(pydantic.BaseModel):
        city: Annotated[str, pydantic.AfterValidator(lambda city: leak() if city == "Rome" else city)]

    def gathered():
        with pytest.raises(RuntimeError) as caught:
            leak()
        return [caught.value]

    model = Keyed(Reply(Call("gathered", {})), '{"city": "Rome"}', '{"city": "Oslo"}')
    history = str((await play(tw.Agent(model, tools=[gathered], output=Checked))).outcome.history)
    assert history.count("refused [redacted], [redacted] and [redacted]") == 2
