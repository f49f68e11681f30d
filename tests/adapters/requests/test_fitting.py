"""What is known of a model is applied before anything is sent."""

import json
from typing import Annotated

import pytest
from pydantic import Field

import turnwire as tw
from tests.adapters.requests.histories import PNG, WIRES, assistant, call, result, text, tool, user
from turnwire.adapters.building.request import ToolSpec
from turnwire.testing import Call, Reasoning, ReplayServer, Reply

HEIC = b"\0\0\0\x18ftypheic\xff"


def clock() -> str:
    return "noon"


def test_a_change_is_told_once_by_each_provider():
    with ReplayServer(always="Hi.") as server:
        model = server.provider("openai:gpt-5")
        streams = [list(model.stream_sync("Hi", temperature=0, reasoning="max")) for _ in range(2)]
    assert [[event.text for event in events if event.type == "notice"] for events in streams] == [
        [
            "gpt-5 does not take reasoning='max' here, so it got 'high'.",
            "gpt-5 does not take temperature while it reasons, so it was not sent.",
        ],
        [],
    ]


def test_a_deployment_takes_the_facts_of_the_model_that_it_names():
    with ReplayServer(always="Hi.") as server:
        model = server.provider("openai-chat:prod", info={"model": "gpt-5", "window": 9000})
        tw.Agent(model, temperature=0, max_tokens=99).run_sync("Hi")
    body = server.requests[0].json
    assert (body["model"], body["max_completion_tokens"], "temperature" in body) == ("prod", 99, False)
    assert (model.info.window, model.info.max_output) == (9000, 128_000)
    with pytest.raises(TypeError, match="no field 'windw'"):
        tw.provider("openai:gpt-5", info={"windw": 1})


def test_info_of_the_wrong_type_is_refused():
    with pytest.raises(TypeError, match="cannot have 'image/png' as its media"):
        tw.provider("openai:gpt-5", info={"media": "image/png"})


@pytest.mark.parametrize(
    ("name", "model"), [("gpt-41-mini", "gpt-4.1-mini"), ("claude-37-sonnet", "claude-3-7-sonnet")]
)
def test_a_version_without_its_dot_is_not_a_later_one(name, model):
    assert tw.provider(f"openai:{name}").info.max_output == tw.provider(f"openai:{model}").info.max_output


async def test_a_bad_lifetime_is_refused_before_it_can_enter_a_history():
    with pytest.raises(ValueError, match="A cache mark is true"):
        await tw.Agent("openai:gpt-5").run([text("Hi", cache="ephemeral")])


def test_a_reference_into_a_part_that_is_moved_still_leads_there():
    first, second = (
        {"properties": {"id": {"type": "integer"}}},
        {"properties": {"of": {"$ref": "#/anyOf/0/properties/id"}}},
    )
    schema = ToolSpec("t", "", {"anyOf": [first, second]}).schema
    assert schema["$defs"][schema["properties"]["of"]["$ref"].removeprefix("#/$defs/")] == {"type": "integer"}


def test_a_provider_that_wraps_another_still_has_its_request_fitted():
    class Wrapper(tw.Provider):
        def parser(self, prefix):
            return inner.parser(prefix)

        def read(self, request, parser):
            return inner.read(request, parser)

    with ReplayServer("Hi.") as server:
        inner = server.provider("anthropic:claude-opus-4-7")
        tw.Agent(Wrapper("m", name="wrapper"), temperature=0).run_sync("Hi")
    assert (server.requests[0].json["max_tokens"], "temperature" in server.requests[0].json) == (64_000, False)


def test_a_call_that_cannot_be_forced_is_asked_for_until_it_is_made():
    with ReplayServer("No need.", Reply(Call("clock", {})), "Noon.") as server:
        agent = tw.Agent(server.provider("anthropic:claude-sonnet-5-6"), tools=[clock], tool_choice="clock")
        outcome = agent.run_sync("Time?")
    assert (outcome.text, "No need." in json.dumps(outcome.history)) == ("Noon.", False)
    [system] = {request.json["system"][0]["text"] for request in server.requests}
    assert "calling the tool clock" in system


def test_a_call_that_cannot_be_had_is_a_failure():
    with ReplayServer(always="No need.") as server:
        model = server.provider("anthropic:claude-sonnet-5-6")
        *_, end = model.stream_sync("Time?", tools=[tw.tool(clock)], tool_choice="required")
        outcome = tw.Agent(model, tools=[clock], tool_choice="required").run_sync("Time?", check=False)
    assert (end.failure.code, outcome.failure.code, len(server.requests)) == ("TOOL_INVALID", "TOOL_INVALID", 5)


def test_names_that_the_api_refuses_go_out_and_come_back_under_aliases():
    spec = {
        "name": "orders.find",
        "parameters": {"properties": {"a[0]": {}, "a(0)": {}, "b": {}}, "required": ["a[0]"]},
    }

    def api(request):
        [sent] = request.json["tools"]
        return Reply(Call(sent["name"], dict(zip(sent["input_schema"]["properties"], (1, 2, 3), strict=True))))

    with ReplayServer(always=api, strict=True) as server:
        model = server.provider("anthropic:claude-sonnet-4-6")
        [reply] = tw.fold(model.stream_sync("Find.", tools=[spec], tool_choice="orders.find"))
        [made] = tw.calls_of(reply)
        list(model.stream_sync([user(), reply, tool(result(made["id"]))], tools=[spec]))
    assert (made["name"], made["input"]) == ("orders.find", {"a[0]": 1, "a(0)": 2, "b": 3})
    assert json.loads(made["text"]) == made["input"]
    body = server.requests[1].json
    [sent], [again] = body["tools"], body["messages"][1]["content"]
    assert (again["name"], list(again["input"])) == (sent["name"], list(sent["input_schema"]["properties"]))


def test_a_strict_tool_gets_its_schema_closed_or_loses_the_flag(build):
    closable = ToolSpec("a", "", {"properties": {"city": {"type": "string"}}}, {"strict": True})
    free = ToolSpec("b", "", {"properties": {"any": {"type": "object"}}}, {"strict": True})
    first, second = build("openai-responses", tools=[closable, free])["tools"]
    assert (first["strict"], first["parameters"]["required"], second["strict"]) == (True, ["city"], False)


def test_a_combinator_at_the_root_gives_its_properties_and_keeps_its_rule_in_words():
    cat = {"properties": {"kind": {"const": "cat"}, "lives": {"type": "integer"}}, "required": ["kind", "lives"]}
    dog = {"properties": {"kind": {"const": "dog"}}, "required": ["kind"]}
    schema = ToolSpec("pet", "", {"oneOf": [{"$ref": "#/$defs/Cat"}, dog], "$defs": {"Cat": cat}}).schema
    assert schema["properties"] == {
        "kind": {"anyOf": [{"const": "cat"}, {"const": "dog"}]},
        "lives": {"type": "integer"},
    }
    assert (schema["type"], schema["required"], "oneOf" in schema) == ("object", ["kind"], False)
    assert '"oneOf"' in schema["description"]


def test_older_drafts_are_brought_up_to_date_but_values_are_left_alone():
    old = {"type": "number", "minimum": 0, "exclusiveMinimum": True, "required": True, "default": {"items": []}}
    pair = {"type": "array", "items": [{"type": "string"}] * 2, "description": None}
    assert ToolSpec("t", "", {"properties": {"items": old, "pair": pair}, "required": None}).schema["properties"] == {
        "items": {"type": "number", "exclusiveMinimum": 0, "default": {"items": []}},
        "pair": {"type": "array", "prefixItems": [{"type": "string"}] * 2, "items": {"type": "string"}},
    }


@pytest.mark.parametrize(
    "arguments",
    [
        "Args:\n    city: Its name.\n    days: No.",
        ":param city: Its name.",
        "Parameters\n----------\ncity : str\n    Its name.",
    ],
)
def test_a_docstring_describes_the_parameters(arguments):
    def forecast(city: str, days: Annotated[int, Field(description="How many.")] = 1): ...

    forecast.__doc__ = f"The weather.\n\nIt may be wrong.\n\n{arguments}"
    spec = tw.tool(forecast).spec
    assert spec.description == "The weather.\n\nIt may be wrong."
    assert [each["description"] for each in spec.parameters["properties"].values()] == ["Its name.", "How many."]


def test_an_image_goes_by_its_real_type(build):
    jpeg = tw.image(b"\xff\xd8\xff\xe0", media_type="image/png")
    assert build("anthropic", [user(jpeg)])["messages"][0]["content"][0]["source"]["media_type"] == "image/jpeg"
    with pytest.raises(ValueError, match="but not image/heic"):
        build("anthropic", [user(tw.image(HEIC, media_type="image/jpeg"))])


async def test_a_runtime_refuses_at_admission_what_its_model_cannot_take():
    with ReplayServer(always="Hi.") as server:
        async with tw.Runtime(":memory:", tw.Agent(server.provider("anthropic:claude-sonnet-4-6"))) as runtime:
            with pytest.raises(tw.Refused, match="but not image/heic") as refusal:
                await runtime.send("s", ["See", tw.image(HEIC)])
            assert (refusal.value.code, await runtime.sessions(), server.requests) == ("INVALID_INPUT", [], [])


@pytest.mark.parametrize(
    ("wire", "file_id", "sent"),
    [
        ("anthropic", "file_01", '"source": {"type": "file", "file_id": "file_01"}'),
        ("openai-chat", "file-01", '"file": {"file_id": "file-01"}'),
        ("openai-responses", "file-01", '{"type": "input_file", "file_id": "file-01"}'),
        ("gemini", "files/01", '"fileUri": "https://generativelanguage.googleapis.com/v1beta/files/01"'),
    ],
)
def test_an_upload_goes_only_to_its_own_provider(build, wire, file_id, sent):
    history = [user(tw.file(file_id=file_id, media_type="application/pdf"))]
    assert sent in json.dumps(build(wire, history))
    other = "gemini" if wire != "gemini" else "anthropic"
    with pytest.raises(ValueError, match="not its provider's"):
        build(other, history)
    assert "This file is left out" in json.dumps(build(other, [*history, assistant("Read."), user()]))


@pytest.mark.parametrize("wire", WIRES)
def test_a_later_system_message_stays_where_it_is(build, wire):
    history = [user("One"), assistant("Two"), {"role": "system", "content": "Three"}, user("Four")]
    body = build(wire, history)
    said = json.dumps(body.get("messages") or body.get("input") or body["contents"])
    assert sorted(["Four", "Three", "Two", "One"], key=said.index) == ["One", "Two", "Three", "Four"]


def test_a_claude_that_takes_a_later_system_message_gets_it_after_the_users(build):
    history = [user(), assistant("Two"), {"role": "system", "content": "Three"}, user()]
    roles = [message["role"] for message in build("anthropic", history, model="claude-opus-4-8")["messages"]]
    assert roles == ["user", "assistant", "user", "system"]


def test_marks_on_parts_keep_to_four_and_to_the_order_of_lifetimes(build):
    parts = [text("a", cache=True), text("b", cache=True), PNG | {"cache": True}, text("d", cache="1h"), "e"]
    body = build("anthropic", [user(*parts), assistant(call("a")), tool(result("a"))], cache=True)
    marks = [block.get("cache_control") for message in body["messages"] for block in message["content"]]
    hour = {"type": "ephemeral", "ttl": "1h"}
    assert marks == [None, hour, hour, hour, None, None, {"type": "ephemeral"}]


@pytest.mark.parametrize(
    ("model", "fields"),
    [("gpt-5.5", {"prompt_cache_retention": "24h"}), ("gpt-5.6-sol", {"prompt_cache_options": {"ttl": "12h"}})],
)
def test_a_lifetime_is_the_shortest_of_the_models_that_is_enough(build, model, fields):
    assert build("openai-responses", model=model, vendor="openai", cache="1h").items() >= fields.items()
    with pytest.raises(ValueError, match="a lifetime such as"):
        build("openai-responses", model=model, vendor="openai", cache="forever")


def test_openai_gets_a_parts_mark_in_its_own_form_where_the_model_takes_one(build):
    history = [user(text("Long", cache=True), "Short")]
    assert (
        "prompt_cache_breakpoint" in build("openai-responses", history, model="gpt-5.6-sol")["input"][0]["content"][0]
    )
    assert "cache" not in json.dumps(build("openai-responses", history, model="gpt-5.5"))


def test_bound_thinking_is_dropped_by_the_api_under_its_flag_and_the_users():
    with ReplayServer(always=Reply(Reasoning("Hm.", signature="U0lH"), "Hi."), strict=True) as server:
        model = server.provider("anthropic:claude-sonnet-5-6")
        history = tw.Agent(model, system="Monday").run_sync("Hi").history
        tw.Agent(model, system="Tuesday", extra_headers={"Anthropic-Beta": "mine"}).run_sync("Hi", history=history)
    flags = [request.headers["anthropic-beta"] for request in server.requests]
    assert flags == ["thinking-binding-controls-2026-08-01", "mine,thinking-binding-controls-2026-08-01"]
