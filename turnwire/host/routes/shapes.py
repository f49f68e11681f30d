"""The JSON that operations take and give: shared models, and how the library's own Structs are sent and read."""

import re
from functools import cache
from inspect import cleandoc
from typing import Annotated, Any, ClassVar, get_args, get_origin, get_type_hints

import msgspec
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError, create_model
from pydantic_core import core_schema

from turnwire.blocks import events
from turnwire.blocks.events import Json
from turnwire.blocks.messages import Message
from turnwire.classification import failure
from turnwire.runtime.log import MAX_SEQ, Entry
from turnwire.runtime.refused import MAX_ID_LENGTH
from turnwire.runtime.views import Snapshot


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, revalidate_instances="always", use_attribute_docstrings=True, defer_build=True
    )
    http_status: ClassVar[int] = 200


def explain(error: ValidationError) -> str:
    """The first few faults, each with its place. The values are left out, as they may be large."""
    faults = error.errors(include_input=False)[:3]
    return " ".join(f"{'.'.join(map(str, fault['loc'])) or 'body':.80}: {fault['msg']}." for fault in faults)


def schema_of(type: Any) -> Json:
    """The JSON schema of a msgspec type, with no references."""
    (schema,), definitions = msgspec.json.schema_components([type], ref_template="{name}")

    def inlined(node: Any) -> Any:
        if isinstance(node, list):
            return [inlined(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inlined(definitions[node["$ref"]])
        return {key: inlined(value) for key, value in node.items() if key != "discriminator"}

    return dict(inlined(schema))


def with_described_fields(node: Any) -> Any:
    """A copy of a schema, with the `Attributes` of each class's docstring as its properties' descriptions."""
    if isinstance(node, list):
        return [with_described_fields(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: with_described_fields(value) for key, value in node.items()}
    if "properties" in node and isinstance(docstring := node.get("description"), str):
        node["description"], _, attributes = cleandoc(docstring).partition("\n\nAttributes:\n")
        for name, text in re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", attributes, re.MULTILINE):
            if name in node["properties"]:
                node["properties"][name]["description"] = " ".join(text.split())
    return node


def _whole(shape: Any) -> GetPydanticSchema:
    """Lets a model's field hold an event, or a part of one, in the JSON form that it has everywhere."""

    def read(value: object) -> object:
        fields = msgspec.to_builtins(value)
        if shape is events.Event and (event := events.from_dict(fields)).type != fields["type"]:
            return event  # A later release's.
        struct = msgspec.convert(fields, shape)
        if extra := fields.keys() - {*struct.__struct_fields__, struct.__struct_config__.tag_field}:
            raise ValueError(f"there is no field {min(extra)!r}")
        return struct

    as_json = core_schema.plain_serializer_function_ser_schema(lambda value: msgspec.to_builtins(value))
    return GetPydanticSchema(
        lambda *_: core_schema.no_info_plain_validator_function(read, serialization=as_json),
        lambda *_: schema_of(shape),
    )


def _printable(id: str) -> str:
    if not id.isprintable():
        raise ValueError("an id must be printable")
    return id


Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH), AfterValidator(_printable)]
Position = Annotated[int, Field(ge=0, le=MAX_SEQ)]
PageSize = Annotated[int, Field(ge=1, le=1000)]

Event = Annotated[events.Event, _whole(events.Event)]
Failure = Annotated[failure.Failure, _whole(failure.Failure)]
Usage = Annotated[events.Usage, _whole(events.Usage)]
Waiting = Annotated[events.Waiting, _whole(events.Waiting)]


class Nothing(Model):
    """No input, or no body."""

    http_status = 204


class InSession(Model):
    session: Id
    """The session's id."""


class Error(Model):
    code: str
    message: str
    turn_id: str | None = None
    """The turn that stands in the way, or that the request already started."""


class ErrorBody(Model):
    error: Error


_UNSENT: dict[type, Json] = {Entry: {"time": 0.0}, Snapshot: {"workers": [], "releases": []}}
"""The fields of the runtime's views that stay on the server, with the values that a client gets in their place."""
_SENT_AS = {
    events.Event: Event,
    events.BlockStart: Event,
    events.Usage: Usage,
    events.Waiting: Waiting,
    failure.Failure | None: Failure | None,
    Message: Json,
}
_STRUCTS: dict[type, type] = {}  # By the model that was made from each.


@cache
def model_of(shape: type) -> type[Model]:
    """The model that checks and describes a result's JSON. For a Struct, it is made from that Struct's fields."""
    if issubclass(shape, Model):
        return shape
    hints, unsent = get_type_hints(shape), _UNSENT.get(shape, {})
    fields: Json = {name: (_sent_as(hint), ...) for name, hint in hints.items() if name not in unsent}
    model = create_model(shape.__name__, __base__=Model, **fields)
    _STRUCTS[model] = shape
    return model


def restored(value: Any) -> Any:
    """A checked result, with each model that `model_of` made turned back into its Struct."""
    if isinstance(value, list):
        return [restored(item) for item in value]
    if struct := _STRUCTS.get(type(value)):
        return struct(**{name: restored(item) for name, item in [*value, *_UNSENT.get(struct, {}).items()]})
    return value


def _sent_as(hint: Any) -> Any:
    if get_origin(hint) is list:
        return list[_sent_as(*get_args(hint))]  # type: ignore[misc]
    is_struct = isinstance(hint, type) and issubclass(hint, msgspec.Struct)
    return _SENT_AS.get(hint) or (model_of(hint) if is_struct else hint)
