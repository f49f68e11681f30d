"""Handlers for the host itself."""

from turnwire.host.catalog.service import OPENAPI, STATUS, OpenApi, Status
from turnwire.host.catalog.shapes import Nothing
from turnwire.host.handlers.handler import Handlers, Visit
from turnwire.host.openapi import document

handles = Handlers()


@handles(STATUS)
async def status(visit: Visit, _: Nothing) -> Status:
    runtime = visit.runtime
    return Status(state="store_away" if runtime.state == "ready" and runtime.store_away else runtime.state)


@handles(OPENAPI)
async def openapi(visit: Visit, _: Nothing) -> OpenApi:
    return document(visit.access.request.scope.get("root_path") or "/")
