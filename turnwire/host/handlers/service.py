"""Handlers for the host itself."""

from turnwire.host.catalog.service import OPENAPI, STATUS, OpenApi, Status
from turnwire.host.catalog.shapes import Nothing
from turnwire.host.handlers.handler import Handlers, Visit
from turnwire.host.openapi import document

handles = Handlers()


@handles(STATUS)
async def status(visit: Visit, _: Nothing) -> Status:
    return Status(state=visit.runtime.state)


@handles(OPENAPI)
async def openapi(visit: Visit, _: Nothing) -> OpenApi:
    return document(visit.access.request.scope.get("root_path") or "/")
