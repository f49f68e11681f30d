import json
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, RootModel

from tests.adapters.requests.histories import WEATHER


class Rain(BaseModel):
    kind: Literal["rain"]
    default: int = Field(3, ge=1)


class Sun(BaseModel):
    kind: Literal["sun"]


class Forecast(BaseModel):
    city: str = Field(min_length=2)
    sky: Annotated[Rain | Sun, Field(discriminator="kind")]
    later: Sun = Field(description="Tomorrow.")
    notes: list[str] | None = None


class Tree(BaseModel):
    children: list["Tree"]


class Counts(BaseModel):
    by_city: dict[str, int]


class Anything(BaseModel):
    value: Any


def enforced(wire, body):
    match wire:
        case "anthropic":
            return body["output_config"]["format"]["schema"]
        case "gemini":
            return body["generationConfig"]["responseJsonSchema"]
    json_schema = body["text"]["format"] if wire == "openai-responses" else body["response_format"]["json_schema"]
    assert json_schema["strict"]
    return json_schema["schema"]


@pytest.mark.parametrize("wire", ["anthropic", "openai-chat", "openai-responses", "gemini"])
def test_the_schema_sent_takes_right_answers_refuses_wrong_ones_and_loses_no_constraint(build, wire):
    schema = enforced(wire, build(wire, output_schema=Forecast.model_json_schema()))
    answer = {"city": "Oslo", "sky": {"kind": "rain", "default": 2}, "later": {"kind": "sun"}, "notes": None}
    jsonschema.validate(answer, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(answer | {"sky": {"kind": "snow"}}, schema)
    assert "minLength" in json.dumps(schema["properties"]["city"])


def test_openai_enforces_a_recursive_schema(build):
    schema = enforced("openai-responses", build("openai-responses", output_schema=Tree.model_json_schema()))
    jsonschema.validate({"children": [{"children": []}]}, schema)


@pytest.mark.parametrize("model", [Counts, Anything])
def test_a_schema_that_closing_would_change_is_sent_to_openai_as_it_is(build, model):
    sent = build("openai-chat", output_schema=model.model_json_schema())["response_format"]["json_schema"]
    assert (sent["strict"], sent["schema"]) == (False, model.model_json_schema())


@pytest.mark.parametrize(
    ("wire", "model", "options"),
    [
        ("anthropic", Counts, {}),
        ("anthropic", Tree, {}),
        ("anthropic", Sun, {"model": "claude-sonnet-4-0"}),
        ("openai-responses", RootModel[list[int]], {}),
        ("openai-chat", Sun, {"vendor": "deepseek"}),
        ("openai-chat", Sun, {"vendor": "llama.cpp", "tools": [WEATHER]}),
        ("gemini", Sun, {"model": "gemini-2.5-flash", "tools": [WEATHER]}),
    ],
)
def test_a_schema_that_the_wire_cannot_enforce_is_asked_for_in_words(build, wire, model, options):
    sent = json.dumps(build(wire, system="Be brief.", output_schema=model.model_json_schema(), **options))
    assert "Be brief.\\n\\nGive your final answer as JSON" in sent
    assert model.__name__ in sent
    assert "json_schema" not in sent
    assert "responseJsonSchema" not in sent
