import asyncio
import contextvars
import datetime
import enum
import functools
import inspect
import subprocess
import sys
import threading
from typing import Annotated

import pydantic
import pytest

import turnwire as tw
from turnwire.testing import Call, Reply, ScriptedProvider

IMAGE = {"type": "image", "data": "aGk=", "media_type": "image/png"}


class Place(pydantic.BaseModel):
    city: str


class Colour(enum.StrEnum):
    RED = "red"


def agent_calling(tool, *calls):
    return tw.Agent(ScriptedProvider(Reply(*calls), "Done."), tools=[tool])


def test_a_signature_becomes_the_schema_without_the_loops_own_parameters():
    @tw.tool
    def find(schema: Annotated[str, pydantic.Field(description="Where")], call: tw.Call, _limit: int = 3):
        """Find things."""

    assert find.spec == tw.ToolSpec(
        "find",
        "Find things.",
        {
            "type": "object",
            "properties": {
                "schema": {"type": "string", "description": "Where"},
                "_limit": {"type": "integer", "default": 3},
            },
            "required": ["schema"],
            "additionalProperties": False,
        },
    )


async def test_arguments_arrive_as_their_annotated_types(play):
    seen = []

    def book(place: Place, day: datetime.date, nights: int = pydantic.Field(2, gt=0)):
        seen.append((place, day, nights))

    await play(agent_calling(book, Call("book", {"place": {"city": "Oslo"}, "day": "2027-01-02"})))
    assert seen == [(Place(city="Oslo"), datetime.date(2027, 1, 2), 2)]


@pytest.mark.parametrize(
    ("value", "text", "parts"),
    [
        ("  as it is\n", "  as it is\n", None),
        (None, "", None),
        (Colour.RED, "red", None),
        (0, "0", None),
        ([], "[]", None),
        (["a", "b"], '["a","b"]', None),
        ({"at": Place(city="Tromsø"), "odd": float("nan")}, '{"at":{"city":"Tromsø"},"odd":null}', None),
        ("half \ud83d", "half \ufffd", None),
        ({"\ud83d": ("\ud83d",)}, '{"\ufffd":["\ufffd"]}', None),
        ({"type": "file", "url": "a", "size": 1}, '{"type":"file","url":"a","size":1}', None),
        (IMAGE, "", [IMAGE]),
        (["A chart:", IMAGE], "A chart:", [IMAGE]),
        pytest.param("x" * 3_000_000, "x" * 3_000_000, None, id="large"),
    ],
    ids=ascii,
)
async def test_a_result_is_whole_and_encodable(play, value, text, parts):
    played = await play(agent_calling(tw.tool(lambda: value, name="get"), Call("get", {})))
    assert [(result.text, type(result.text), result.parts, result.is_error) for result in played.results] == [
        (text, str, parts, False)
    ]


async def test_a_result_that_is_not_json_says_that_the_tool_ran(play):
    loop = []
    loop.append(loop)
    [result] = (await play(agent_calling(tw.tool(lambda: loop, name="get"), Call("get", {})))).results
    assert result.is_error
    assert result.text.startswith("The tool ran")


@pytest.mark.parametrize("error", [KeyError("city"), TimeoutError("city"), SystemExit("city")])
async def test_a_tool_that_raises_gives_an_error_result_and_the_turn_goes_on(play, error):
    def fail():
        raise error

    played = await play(agent_calling(fail, Call("fail", {})))
    assert [(result.is_error, result.text) for result in played.results] == [(True, f"{type(error).__name__}: {error}")]
    assert played.outcome.text == "Done."


async def test_a_tool_that_cancels_itself_does_not_end_the_turn(play):
    async def give_up():
        raise asyncio.CancelledError

    played = await play(agent_calling(give_up, Call("give_up", {})))
    assert played.results[0].is_error
    assert played.cause is None


async def test_sync_tools_run_in_parallel_off_the_event_loop_with_the_callers_variables(play):
    user, everyone = contextvars.ContextVar("user"), threading.Barrier(40, timeout=30)
    user.set("me")

    def meet():
        everyone.wait()
        return user.get()

    played = await play(agent_calling(meet, *[Call("meet", {})] * 40))
    assert [result.text for result in played.results] == ["me"] * 40


async def test_a_great_many_calls_all_run_at_once(play):
    everyone = asyncio.Barrier(600)

    async def meet():
        await everyone.wait()
        return "met"

    played = await play(agent_calling(meet, *[Call("meet", {})] * 600))
    assert [result.text for result in played.results] == ["met"] * 600


async def test_an_abort_while_many_calls_are_being_started_gives_each_one_result(play):
    ran = []

    async def stop(call: tw.Call):
        ran.append(call.block)
        raise tw.Abort("Enough.")

    played = await play(agent_calling(stop, *[Call("stop", {})] * 600))
    assert len({result.block for result in played.results}) == len(played.results) == 600
    assert len(ran) == 1
    assert [result.block for result in played.results if result.unfinished != "not_run"] == ran


async def test_calls_with_one_id_are_separate_invocations_with_separate_keys(play):
    calls = []

    async def note(call: tw.Call):
        calls.append(call)

    played = await play(agent_calling(note, *[Call("note", {}, id="same")] * 2), context={"user": 7})
    assert [(call.id, call.context, call.session) for call in calls] == [("same", {"user": 7}, None)] * 2
    assert calls[0].key != calls[1].key
    assert [result.block for result in played.results] == [call.block for call in calls]


async def test_results_enter_the_history_in_the_order_of_their_calls(play):
    second_ended = asyncio.Event()

    async def race(first: bool):
        await second_ended.wait() if first else second_ended.set()
        return first

    played = await play(agent_calling(race, Call("race", {"first": True}), Call("race", {"first": False})))
    assert [result.text for result in played.results] == ["false", "true"]
    assert [part["text"] for part in played.outcome.history[2]["content"]] == ["true", "false"]


async def test_a_tool_cannot_change_the_stored_call(play):
    async def spoil(**arguments):
        arguments["items"].clear()

    tool = tw.Tool(spoil, schema={"type": "object"})
    played = await play(agent_calling(tool, Call("spoil", {"items": [1]})))
    assert not played.results[0].is_error
    assert played.outcome.history[1]["content"][0]["input"] == {"items": [1]}


async def test_a_timeout_says_that_the_outcome_is_unknown(play, hang):
    played = await play(agent_calling(tw.tool(hang.function, timeout=0.01), Call("hang", {})))
    assert played.results[0].is_error
    assert "outcome unknown" in played.results[0].text
    assert hang.unwound.is_set()
    assert played.outcome.text == "Done."


async def test_a_tool_that_ignores_its_cancellation_does_not_hold_the_turn(play):
    release = asyncio.Event()

    @tw.tool(timeout=0.01)
    async def stubborn():
        try:
            await release.wait()
        except asyncio.CancelledError:
            await release.wait()

    played = await play(agent_calling(stubborn, Call("stubborn", {})))
    release.set()
    assert "outcome unknown" in played.results[0].text


def test_a_hung_thread_does_not_hold_the_interpreter():
    program = """
import threading, turnwire as tw
from turnwire.testing import Call, Reply, ScriptedProvider
hang = tw.tool(lambda: threading.Event().wait(), name="hang", timeout=0.01)
print(tw.Agent(ScriptedProvider(Reply(Call("hang", {})), "Done."), tools=[hang]).run_sync("Hi").text)
"""
    run = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True, timeout=60)
    assert (run.stdout, run.stderr, run.returncode) == ("Done.\n", "", 0)


async def test_methods_and_partials_are_tools(play):
    class Shop:
        stock = 3

        @tw.tool
        async def count(self, extra: int):
            return self.stock + extra

    def times(a: int, b: int):
        return a * b

    model = ScriptedProvider(Reply(Call("count", {"extra": 1})), Reply(Call("times", {"b": 5})), "Done.")
    played = await play(tw.Agent(model, tools=[Shop().count, functools.partial(times, 2)]))
    assert [result.text for result in played.results] == ["4", "10"]


async def test_a_decorated_function_can_still_be_called(weather):
    assert await weather("Oslo") == "Rain in Oslo"


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda: None, {}, "name="),
        (lambda *cities: None, {"name": "a"}, "by position"),
        (lambda: None, {"name": "a", "timeout": 0}, "above zero"),
        (lambda: None, {"name": "a", "approval": asyncio.sleep}, "plain function"),
        ("weather", {}, "must be a function"),
    ],
)
def test_a_tool_that_cannot_work_is_refused_with_the_cause(function, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        tw.tool(function, **options)


@pytest.mark.parametrize(
    ("content", "text", "parts"),
    [("No such city.", "No such city.", None), (["Blank", IMAGE], "Blank", [IMAGE]), ({"code": 4}, '{"code":4}', None)],
)
async def test_a_tool_error_holds_just_its_content(play, content, text, parts):
    def look():
        raise tw.ToolError(content)

    played = await play(agent_calling(look, Call("look", {})))
    assert [(result.is_error, result.text, result.parts) for result in played.results] == [(True, text, parts)]
    assert played.outcome.text == "Done."


def test_a_decorated_tool_keeps_its_signature(weather):
    assert inspect.signature(weather) == inspect.signature(weather.function)
