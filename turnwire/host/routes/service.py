"""Operations on the host itself, and the catalog as an OpenAPI document."""

from collections import defaultdict
from functools import cache
from importlib.metadata import version
from itertools import groupby
from typing import Literal

from pydantic.json_schema import models_json_schema

from turnwire.blocks.events import Json
from turnwire.host.errors import STATUSES
from turnwire.host.routes.operation import ALWAYS, AnyOperation, Visit, operation
from turnwire.host.routes.shapes import ErrorBody, Model, Nothing, model_of, with_described_fields
from turnwire.host.streams import JSON
from turnwire.runtime.log import Entry
from turnwire.runtime.reader import State

_REFERENCE = "#/components/schemas/{model}"


class Status(Model):
    """Whether the host takes work.

    Attributes:
        state: "starting", "ready" or "draining", or "store_away" while a ready host cannot reach its database.
    """

    state: State | Literal["store_away"]


class OpenApi(Model):
    openapi: str
    info: Json
    servers: list[Json]
    security: list[Json]
    paths: Json
    components: Json


@operation("GET", "/status", Nothing, states=ALWAYS)
async def status(visit: Visit, _: Nothing) -> Status:
    """Whether the host takes work."""
    runtime = visit.runtime
    return Status(state="store_away" if runtime.state == "ready" and runtime.store_away else runtime.state)


@operation("GET", "/openapi.json", Nothing)
async def openapi(visit: Visit, _: Nothing) -> OpenApi:
    """This document."""
    paths, schemas = _described(visit.operations)
    return OpenApi(
        openapi="3.1.0",
        info={"title": "Turnwire host", "version": version("turnwire")},
        servers=[{"url": visit.access.request.scope.get("root_path") or "/"}],
        security=[{"token": []}],
        paths=paths,
        components={"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    )


@cache
def _described(operations: tuple[AnyOperation, ...]) -> tuple[Json, Json]:
    shapes = [Entry, ErrorBody, *(shape for each in operations for shape in each.outputs.values())]
    _, schemas = models_json_schema([(model_of(shape), "validation") for shape in shapes], ref_template=_REFERENCE)
    definitions: Json = schemas["$defs"]
    paths: Json = defaultdict(dict)
    for each in operations:
        input = each.model.model_json_schema(ref_template=_REFERENCE)
        definitions |= input.pop("$defs", {})
        paths[each.path][each.method.lower()] = _operation(each, input)
    return with_described_fields(paths), with_described_fields(definitions)


def _operation(operation: AnyOperation, input: Json) -> Json:
    fields, is_post = input["properties"], operation.method == "POST"
    rest = {name: schema for name, schema in fields.items() if name not in operation.path_fields}
    parameters = [_parameter(name, "path", fields[name]) for name in operation.path_fields]
    parameters += [] if is_post else [_parameter(name, "query", schema) for name, schema in rest.items()]
    parameters += [_parameter(header, "header", fields[name]) for header, name in operation.headers.items()]
    described = {
        "operationId": operation.name,
        "summary": operation.summary,
        "parameters": parameters,
        "responses": _successes(operation) | _errors(operation),
        "x-kind": operation.kind,
        "x-states": list(operation.states),
    }
    if operation.permission:
        described["x-permission"] = operation.permission
    if body := operation.document:
        described["requestBody"] = {"required": True, "content": {body.media_type: {"schema": body.schema}}}
    elif is_post:
        required = [name for name in input["required"] if name in rest]
        schema = input | {"properties": rest, "required": required}
        described["requestBody"] = {"required": bool(required), "content": {JSON: {"schema": schema}}}
    return described


def _parameter(name: str, place: str, schema: Json) -> Json:
    """A URL has no null: an optional field is left out."""
    return {"name": name, "in": place, "required": place == "path", "schema": schema.get("anyOf", [schema])[0]}


def _successes(operation: AnyOperation) -> Json:
    responses: Json = {}
    for status, model in operation.outputs.items():
        content = {} if status == 204 else {"content": {JSON: {"schema": _reference(model)}}}
        responses[str(status)] = {"description": model.__name__, **content}
    if streamed := operation.streamed:
        response = responses.setdefault("200", {"description": streamed.description, "content": {}})
        item = {"x-event-data": _reference(streamed.item)} if streamed.item else {}
        response["content"][streamed.media_type] = item
    return responses


def _errors(operation: AnyOperation) -> Json:
    codes = sorted(operation.errors, key=lambda code: (STATUSES[code], code))
    return {str(status): _error(list(alike)) for status, alike in groupby(codes, STATUSES.get)}


def _error(codes: list[str]) -> Json:
    narrowed = {"properties": {"error": {"properties": {"code": {"enum": codes}}}}}
    return {
        "description": ", ".join(codes),
        "content": {JSON: {"schema": {"allOf": [_reference(ErrorBody), narrowed]}}},
    }


def _reference(model: type) -> Json:
    return {"$ref": _REFERENCE.format(model=model.__name__)}
