"""Operations on the host itself."""

from typing import Literal

from turnwire.blocks.events import Json
from turnwire.host.catalog.operation import ALWAYS, OPEN, AnyOperation, Operation
from turnwire.host.catalog.shapes import Model, Nothing
from turnwire.runtime.reader import State


class Status(Model):
    state: State | Literal["store_away"]


class OpenApi(Model):
    openapi: str
    info: Json
    servers: list[Json]
    security: list[Json]
    paths: Json
    components: Json


STATUS = Operation(
    name="status",
    summary="Whether the host takes work.",
    kind="query",
    method="GET",
    path="/status",
    states=ALWAYS,
    input=Nothing,
    outputs={200: Status},
)
OPENAPI = Operation(
    name="openapi",
    summary="This document.",
    kind="query",
    method="GET",
    path="/openapi.json",
    states=OPEN,
    input=Nothing,
    outputs={200: OpenApi},
)

OPERATIONS: tuple[AnyOperation, ...] = (STATUS, OPENAPI)
