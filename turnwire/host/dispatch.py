"""One request, from its token to its last byte. Whatever the catalog does not declare fails closed."""

import asyncio
import logging
from contextlib import aclosing
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from turnwire.host.catalog.operation import ENTRIES, JSON, AnyOperation
from turnwire.host.catalog.shapes import Error, ErrorBody, Model
from turnwire.host.disclosure import Disclosure
from turnwire.host.errors import STATUSES, HostError
from turnwire.host.guard import Access, Guard
from turnwire.host.handlers.handler import Handler, Visit
from turnwire.host.requests import read_input, segments_of
from turnwire.host.streams import Body, Stream, until_disconnect
from turnwire.runtime.refused import Refused
from turnwire.runtime.runtime import Runtime

logger = logging.getLogger("turnwire.host")

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}, 503: {"retry-after": "1"}}
_UNAVAILABLE = {
    "starting": ("HOST_NOT_READY", "The host is starting: it waits for its store, or is recovering it."),
    "draining": ("DRAINING", "The host is shutting down, and takes no new work."),
}


@dataclass(frozen=True)
class Dispatcher:
    runtime: Runtime
    guard: Guard
    disclosure: Disclosure
    handlers: dict[AnyOperation, Handler]
    max_body: int
    max_import: int
    keep_alive: float

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, operation = Request(scope, receive), None
        try:
            self.guard.authenticate(request)
            operation, path = self._route(request)
            access, input = await self._let_in(request, operation, path)
        except ClientDisconnect:
            return
        except Exception as error:
            await self._refusal(request, operation, error)(scope, receive, send)
            return
        gone = asyncio.create_task(until_disconnect(receive))
        try:
            answer = await self._answer(
                Visit(self.runtime, self.guard, self.disclosure, access, gone), operation, input
            )
            if isinstance(answer, Stream):
                await answer.play(send, gone, self.keep_alive)
            else:
                await answer(scope, receive, send)
        finally:
            gone.cancel()

    def _at(self, request: Request) -> dict[str, tuple[AnyOperation, dict[str, str]]]:
        """The operations at the request's path, by method, each with the fields in that path."""
        segments = segments_of(request.scope)
        return {each.method: (each, path) for each in self.handlers if (path := each.match(segments)) is not None}

    def _route(self, request: Request) -> tuple[AnyOperation, dict[str, str]]:
        found = self._at(request)
        if not found:
            raise HostError("UNKNOWN_OPERATION", "No operation has this path. /openapi.json lists them all.")
        if request.method not in found:
            raise HostError("METHOD_NOT_ALLOWED", f"This path takes {' or '.join(found)}.")
        return found[request.method]

    async def _let_in(self, request: Request, operation: AnyOperation, path: dict[str, str]) -> tuple[Access, Model]:
        async def authorize(session: str | None) -> Access:
            access = Access(request, operation.name, operation.kind, session)
            if not await self.guard.admits(access):
                raise HostError("FORBIDDEN", "You may not do this.")
            return access

        # Where the session is not in the body, no body is read from a caller who is to be refused.
        in_body = "session" in operation.model.model_fields and "session" not in path
        access = None if in_body else await authorize(path.get("session"))
        if operation.permission:
            self.guard.require(operation.permission)
        if self.runtime.state not in operation.states:
            raise HostError(*_UNAVAILABLE[self.runtime.state])
        limit = self.max_import if operation.permission == "import" else self.max_body
        input = await read_input(request, operation, path, limit)
        return access or await authorize(dict(input)["session"]), input

    async def _answer(self, visit: Visit, operation: AnyOperation, input: Model) -> Response | Stream:
        try:
            result = await self.handlers[operation](visit, input)
            return self._stream(operation, result) if isinstance(result, Stream) else _response(operation, result)
        except Exception as error:
            return self._refusal(visit.access.request, operation, error)

    def _stream(self, operation: AnyOperation, stream: Stream) -> Stream:
        if not operation.streamed or stream.media_type != operation.streamed.media_type:
            raise TypeError(f"The operation {operation.name} declares no stream of {stream.media_type}.")
        if operation.streamed is ENTRIES:
            stream.body = self._with_error_event(operation, stream.body)
        return stream

    async def _with_error_event(self, operation: AnyOperation, body: Body) -> Body:
        try:
            async with aclosing(body):
                async for piece in body:
                    yield piece
        except Exception as error:
            yield b"event: error\ndata: %b\n\n" % _error_json(self._declared(operation, error))

    def _refusal(self, request: Request, operation: AnyOperation | None, cause: Exception) -> Response:
        error = self._declared(operation, cause)
        status = STATUSES[error.code]
        headers = {"allow": ", ".join(self._at(request))} if status == 405 else _ERROR_HEADERS.get(status, {})
        return Response(_error_json(error), status, _HEADERS | headers, JSON)

    def _declared(self, operation: AnyOperation | None, error: Exception) -> Error:
        if isinstance(error, Refused) and error.code in (operation.errors if operation else STATUSES):
            message = self.disclosure.refusal(error)
            if message != error.message:
                logger.warning("A request was refused: %r", str(error))
            return Error(code=error.code, message=message, turn_id=error.turn_id)
        logger.error("The operation %s failed.", operation and operation.name, exc_info=error)
        return Error(code="INTERNAL", message="The server failed. Its log says why.")


def _response(operation: AnyOperation, result: Model) -> Response:
    for status, model in operation.outputs.items():
        if type(result) is model:
            body = model.model_validate(result).model_dump_json()
            return Response(None, status, _HEADERS) if status == 204 else Response(body, status, _HEADERS, JSON)
    raise TypeError(f"The operation {operation.name} declares no result of type {type(result).__name__}.")


def _error_json(error: Error) -> bytes:
    return ErrorBody(error=error).model_dump_json(exclude_none=True).encode()
