from typing import Annotated, Literal

import pydantic
import pytest

import turnwire as tw
from turnwire.testing import Call, Reply, ScriptedProvider


class Address(pydantic.BaseModel):
    city: str
    floor: int = 0
    next: "Address | None" = None


async def given(play, tool, arguments):
    """The tool's result, once it is known that the events kept what came."""
    played = await play(tw.Agent(ScriptedProvider(Reply(Call(tool.name, arguments)), "Done."), tools=[tool]))
    (call,) = played.of("tool_call.end")
    assert arguments in (call.text, call.input)
    return played.results[0].text


@tw.tool
def ship(to: Address | None = None, stops: list[Address] = (), note: str | list[str] = "-", size: int | None = 1):
    return repr((to and (to.city, to.floor, to.next and to.next.city), [stop.floor for stop in stops], note, size))


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        ("null", (None, [], "-", 1)),
        ('"{\\"size\\": 2}"', (None, [], "-", 2)),
        ({"stops": None, "note": None, "size": None}, (None, [], "-", None)),
        ({"to": {"city": "Oslo", "floor": None, "next": '{"city": "Bergen"}'}}, (("Oslo", 0, "Bergen"), [], "-", 1)),
        ({"stops": '["{\\"city\\": \\"A\\", \\"floor\\": 3}"]', "note": '["a"]'}, (None, [3], '["a"]', 1)),
    ],
)
async def test_arguments_with_one_meaning_are_read(play, arguments, meant):
    assert await given(play, ship, arguments) == repr(meant)


@pytest.mark.parametrize(
    "arguments",
    [{"to": {"city": None}}, {"to": '{"city": "Os'}, {"stops": "[None]"}, {"stops": [None]}, '{"size": ', "[]"],
)
async def test_nothing_is_repaired_or_guessed(play, arguments):
    assert (await given(play, ship, arguments)).startswith("The tool was not run")


async def test_a_validator_gets_what_came(play):
    @tw.tool
    def count(items: Annotated[list[str], pydantic.BeforeValidator(str.split)]):
        return items

    assert await given(play, count, {"items": '["a", "b"]'}) == '["[\\"a\\",","\\"b\\"]"]'


async def test_a_tool_with_a_schema_is_read_in_the_same_way(play):
    properties = {"a": {"type": "array"}, "b": {"type": "integer"}, "c": {"type": "string", "nullable": True}, "d": {}}
    tool = tw.Tool(lambda **got: got, name="echo", schema={"properties": properties})
    assert await given(play, tool, {"a": "[1]", "b": None, "c": None, "d": "[2]"}) == '{"a":[1],"c":null,"d":"[2]"}'


@pytest.mark.parametrize(
    ("answer", "requests"),
    [
        ('```json\n{"city": "Oslo"}\n```\n', 1),
        ('````\r\n{"city": "Oslo", "floor": null}\r\n````', 1),
        ('```json\n{"city": "Rome"}', 2),
        ('```json\n{"city": "Rome"}\n```\nor\n```json\n{"city": "Paris"}\n```', 2),
    ],
)
async def test_an_answer_in_one_whole_fence_is_the_output(answer, requests):
    model = ScriptedProvider(answer, '{"city": "Oslo"}')
    outcome = await tw.Agent(model, output=Address).run("Where?")
    assert (outcome.output, len(model.requests)) == (Address(city="Oslo"), requests)
    assert outcome.structured_output == ({"city": "Oslo"} if requests == 1 else None)


async def test_null_is_the_default_of_the_unions_member_that_was_named(play):
    class Cat(pydantic.BaseModel):
        kind: Literal["cat"]
        lives: int = 9

    class Dog(pydantic.BaseModel):
        kind: Literal["dog"]
        lives: int | None = None

    @tw.tool
    def adopt(pet: Cat | Dog, count: Annotated[int, pydantic.Field(default=4)]):
        return [pet.lives, count]

    assert await given(play, adopt, {"pet": {"kind": "cat", "lives": None}, "count": None}) == "[9,4]"
