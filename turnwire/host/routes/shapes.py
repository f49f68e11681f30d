"""The models that several domains share, and the way in which the library's own values sit in a model."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import CoreSchema, core_schema

from turnwire.blocks import events
from turnwire.blocks.events import Json
from turnwire.classification import failure
from turnwire.runtime.refused import MAX_ID_LENGTH
from turnwire.runtime.sql.log import MAX_SEQ


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, revalidate_instances="always", use_attribute_docstrings=True, defer_build=True
    )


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


@dataclass(frozen=True)
class _Struct:
    """Lets a field hold one of the library's Structs, so that its shape is not declared a second time."""

    type: Any

    def __get_pydantic_core_schema__(self, *_: object) -> CoreSchema:
        as_json = core_schema.plain_serializer_function_ser_schema(lambda value: msgspec.to_builtins(value))
        return core_schema.no_info_plain_validator_function(self._read, serialization=as_json)

    def __get_pydantic_json_schema__(self, *_: object) -> Json:
        return schema_of(self.type)

    def _read(self, value: object) -> object:
        fields = msgspec.to_builtins(value)
        if self.type is events.Event and (event := events.from_dict(fields)).type != fields["type"]:
            return event  # A later release's.
        struct = msgspec.convert(fields, self.type)
        if extra := fields.keys() - {*struct.__struct_fields__, struct.__struct_config__.tag_field}:
            raise ValueError(f"there is no field {min(extra)!r}")
        return struct


def _printable(id: str) -> str:
    if not id.isprintable():
        raise ValueError("an id must be printable")
    return id


Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH), AfterValidator(_printable)]
Position = Annotated[int, Field(ge=0, le=MAX_SEQ)]
PageSize = Annotated[int, Field(ge=1, le=1000)]

Event = Annotated[events.Event, _Struct(events.Event)]
Failure = Annotated[failure.Failure, _Struct(failure.Failure)]
Usage = Annotated[events.Usage, _Struct(events.Usage)]
Waiting = Annotated[events.Waiting, _Struct(events.Waiting)]


class Nothing(Model):
    """No input, or no body."""


class InSession(Model):
    session: Id


class Entry(Model):
    seq: int
    turn: str
    event: Event


class Error(Model):
    code: str
    message: str
    turn_id: str | None = None
    """The turn that stands in the way, or that the request already started."""


class ErrorBody(Model):
    error: Error
