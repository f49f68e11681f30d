"""One request, from its token to its last byte. Whatever the catalog does not declare fails closed."""

import asyncio
import logging
import math
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass
from urllib.parse import unquote

from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from turnwire.blocks.events import Json
from turnwire.host.disclosure import Disclosure
from turnwire.host.errors import STATUSES, HostError, invalid
from turnwire.host.routes.operation import ENTRIES, AnyOperation, Visit
from turnwire.host.routes.shapes import Error, ErrorBody, Model, Nothing, explain, model_of
from turnwire.host.security import Access, Guard
from turnwire.host.streams import JSON, Body, StreamResponse, until_disconnect
from turnwire.host.ui.run_request import parse_body, shaped
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import IfBusy
from turnwire.runtime.runtime import Runtime

UPLOAD_SECONDS = 30
UPLOAD_RATE = 8192
"""A body has so many seconds, and one more for every so many bytes that came, but never more than that in silence."""

logger = logging.getLogger("turnwire.host")

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}}
_UNAVAILABLE = {
    "starting": ("HOST_NOT_READY", "The host is starting: it waits for its store, or is recovering it."),
    "draining": ("DRAINING", "The host is shutting down, and takes no new work."),
}


@dataclass(frozen=True)
class Dispatcher:
    runtime: Runtime
    guard: Guard
    disclosure: Disclosure
    operations: tuple[AnyOperation, ...]
    max_body: int
    max_import: int
    max_chat: int
    keep_alive: float
    if_busy: IfBusy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, operation = Request(scope, receive), None
        try:
            self.guard.authenticate(request)
            operation, path = self._route(request)
            access, input = await self._let_in(request, operation, path)
            runtime = await self._runtime_for(access, operation)
        except ClientDisconnect:
            return
        except Exception as error:
            await self._refusal(request, operation, error)(scope, receive, send)
            return
        gone = asyncio.create_task(until_disconnect(receive))
        visit = Visit(runtime, self.guard, self.disclosure, access, self.operations, gone, self.max_body, self.if_busy)
        try:
            answer = await self._answer(visit, operation, input)
            if isinstance(answer, StreamResponse):
                await answer.play(send, gone, self.keep_alive)
            else:
                await answer(scope, receive, send)
        finally:
            gone.cancel()

    def _at(self, request: Request) -> dict[str, tuple[AnyOperation, dict[str, str]]]:
        """The operations at the request's path, by method, each with the fields in that path."""
        segments = segments_of(request.scope)
        return {each.method: (each, path) for each in self.operations if (path := each.match(segments)) is not None}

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
            await self.guard.require_access(access)
            return access

        # Where the session is not in the body, no body is read from a caller who is to be refused.
        in_body = "session" in operation.model.model_fields and "session" not in path
        access = None if in_body else await authorize(path.get("session"))
        if operation.permission:
            self.guard.require(operation.permission)
        if self.runtime.state not in operation.states:
            raise HostError(*_UNAVAILABLE[self.runtime.state])
        limit = self.max_import if operation.permission == "import" else self.max_body
        if operation.document and operation.document.less:
            limit = max(limit, self.max_chat)
        input = await read_input(request, operation, path, limit)
        return access or await authorize(dict(input)["session"]), input

    async def _runtime_for(self, access: Access, operation: AnyOperation) -> Runtime:
        """A handler gets only its caller's view of the runtime, so none can forget to check an owner."""
        owner = None if operation.model is Nothing else await self.guard.owner(access)
        return self.runtime if owner is None else self.runtime.for_owner(owner)

    async def _answer(self, visit: Visit, operation: AnyOperation, input: Model) -> Response | StreamResponse:
        try:
            result = await operation.handler(visit, input)
            if isinstance(result, StreamResponse):
                return self._stream(operation, result)
            return _response(operation, result)
        except Exception as error:
            return self._refusal(visit.access.request, operation, error)

    def _stream(self, operation: AnyOperation, stream: StreamResponse) -> StreamResponse:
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
        if status in (429, 503):
            seconds = cause.retry_after if isinstance(cause, HostError) else None
            headers = {"retry-after": str(1 if seconds is None else max(math.ceil(seconds), 0))}
        return Response(_error_json(error), status, _HEADERS | headers, JSON)

    def _declared(self, operation: AnyOperation | None, error: Exception) -> Error:
        if isinstance(error, Refused) and error.code in (operation.errors if operation else STATUSES):
            message = self.disclosure.refusal(error)
            if message != error.message:
                logger.warning("A request was refused: %r", str(error))
            return Error(code=error.code, message=message, turn_id=error.turn_id)
        logger.error("The operation %s failed.", operation and operation.name, exc_info=error)
        return Error(code="INTERNAL", message="The server failed. Its log says why.")


def _response(operation: AnyOperation, result: object) -> Response:
    for status, shape in operation.outputs.items():
        model = model_of(shape)
        if type(result) is shape:
            body = model.model_validate(result, from_attributes=True).model_dump_json()
            return Response(None, status, _HEADERS) if status == 204 else Response(body, status, _HEADERS, JSON)
    raise TypeError(f"The operation {operation.name} declares no result of type {type(result).__name__}.")


def _error_json(error: Error) -> bytes:
    return ErrorBody(error=error).model_dump_json(exclude_none=True).encode()


def segments_of(scope: Scope) -> list[str]:
    """The path below the host's prefix. It is split before it is decoded, so that an id may hold a slash."""
    path, prefix = scope["path"], scope.get("root_path", "")
    below = path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path
    try:
        raw = (scope.get("raw_path") or b"").decode().split("/")
        segments = [unquote(segment, errors="strict") for segment in raw]
    except UnicodeDecodeError:
        raise invalid("The path is not UTF-8.") from None
    tail: list[str] = []
    slashes = below.count("/")
    while segments and slashes > 0:
        tail.append(segments.pop())
        slashes -= 1 + tail[-1].count("/")
    tail.reverse()
    # They differ where a middleware has rewritten the path.
    return tail if "/".join(["", *tail]) == below else list(below.split("/")[1:])


async def read_input(request: Request, operation: AnyOperation, path: dict[str, str], limit: int) -> Model:
    body = await _body(request, limit, operation.document.less if operation.document else None)
    query = _query(request.query_params.multi_items())
    is_post = operation.method == "POST"
    if is_post and query:
        raise invalid("This operation takes no query.")
    if body and not is_post:
        raise invalid("This operation takes no body.")
    fields = _posted(operation, body) if is_post else query
    if repeated := fields.keys() & path.keys():
        raise invalid(f"{min(repeated)}: It is given by the path.")
    # A browser that reconnects keeps its URL, so the header is the newer of the two.
    fields |= {name: request.headers[key] for key, name in operation.headers.items() if request.headers.get(key)}
    try:
        return operation.model.model_validate(fields | path, strict=is_post)
    except ValidationError as error:
        raise invalid(explain(error)) from None


async def _body(request: Request, limit: int, advice: str | None) -> bytes:
    too_large = HostError("TOO_LARGE", f"The body is over the limit of {limit} bytes. {advice or ''}".strip())
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    clock = asyncio.get_running_loop().time
    began = clock()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS) as deadline:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
                deadline.reschedule(min(began + len(body) / UPLOAD_RATE, clock()) + UPLOAD_SECONDS)
    except TimeoutError:
        raise HostError(
            "UPLOAD_STALLED", f"The body stopped coming, or came too slowly, after {len(body)} bytes."
        ) from None
    return bytes(body)


def _query(pairs: Iterable[tuple[str, str]]) -> Json:
    fields: Json = {}
    for name, value in pairs:
        if name in fields:
            raise invalid(f"{name:.80}: It is given twice.")
        fields[name] = value
    return fields


def _posted(operation: AnyOperation, body: bytes) -> Json:
    try:
        if operation.document:
            return operation.document.read(body)
        return shaped(parse_body(body), Json, "The body is not an object") if body else {}
    except ValueError as error:
        raise invalid(error) from None
