"""Tools as people really write them, under postponed annotations."""

from __future__ import annotations

import asyncio
import functools
import gc
import threading
from typing import TYPE_CHECKING

import pydantic
import pytest

import turnwire as tw
from turnwire.testing import Call, Reply, ScriptedProvider

if TYPE_CHECKING:
    from decimal import Decimal

UNSET = object()


class Place(pydantic.BaseModel):
    city: str


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def result_of(function, arguments=None, **options):
    model = ScriptedProvider(Reply(Call("odd", arguments or {})), "Done.")
    outcome = tw.Agent(model, tools=[tw.Tool(function, name="odd", **options)]).run_sync("Hi")
    assert outcome.text == "Done."
    return outcome.history[2]["content"][0]


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    ("error", "text"),
    [
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (GeneratorExit(), "GeneratorExit"),
        (Unprintable(), "Unprintable"),
        (ExceptionGroup("tasks", [OSError("full"), KeyError("id")]), "OSError: full; KeyError: 'id'"),
    ],
)
def test_whatever_a_tool_raises_is_its_result(error, text, asynchronous):
    def fail():
        raise error

    async def fail_later():
        raise error

    result = result_of(fail_later if asynchronous else fail)
    assert (result["text"], result["is_error"]) == (text, True)


def test_ctrl_c_inside_an_async_tool_stops_the_program():
    async def odd():
        raise KeyboardInterrupt

    agent = tw.Agent(ScriptedProvider(Reply(Call("odd", {})), "Done."), tools=[odd])
    with pytest.raises(KeyboardInterrupt):
        asyncio.run(agent.run("Hi"))
    gc.collect()  # The task logs as it is collected, which breaks Python 3.11 if a later test is in `ast.parse` then.


def test_a_generator_is_run_to_its_end_where_its_function_would_run():
    def threads():
        yield threading.current_thread().name

    async def numbers():
        yield 1
        yield 2

    assert result_of(threads)["text"] == '["turnwire-tool"]'
    assert result_of(numbers)["text"] == "[1,2]"


def test_the_model_neither_sees_nor_sets_a_partials_keywords():
    def orders(status: str, user: str):
        return user

    def lookup(**fields):
        return fields["user"]

    mine, theirs = functools.partial(orders, user="me"), {"status": "open", "user": "them"}
    assert list(tw.tool(mine).spec.parameters["properties"]) == ["status"]
    assert result_of(mine, {"status": "open"})["text"] == "me"
    assert result_of(mine, theirs)["text"].startswith("The tool was not run")
    assert result_of(functools.partial(lookup, user="me"), theirs)["text"] == "me"
    assert result_of(mine, theirs, schema={"type": "object"})["text"] == "me"


def test_only_the_parameters_annotations_have_to_exist():
    class Finder:
        def __call__(self, places: list[Place], call: tw.Call) -> Decimal:
            return places[0].city

    assert result_of(Finder(), {"places": [{"city": "Oslo"}]})["text"] == "Oslo"


def test_an_annotation_that_does_not_exist_is_named():
    def pay(amount: Decimal): ...

    with pytest.raises(TypeError, match="pay annotates amount with Decimal"):
        tw.tool(pay)


@pytest.mark.filterwarnings("error")
def test_a_default_need_not_be_json():
    assert result_of(lambda limit=UNSET: limit is UNSET)["text"] == "true"


def test_wrapping_a_tool_cannot_lose_its_approval():
    guarded = tw.tool(lambda: None, name="wipe", approval=True)
    for wrapped in (guarded, functools.partial(guarded)):
        with pytest.raises(TypeError, match="wipe is a tool already"):
            tw.tool(wrapped, name="other")


def test_json_that_only_looks_like_an_image_stays_json():
    assert result_of(lambda: {"type": "image", "url": ""})["text"] == '{"type":"image","url":""}'
