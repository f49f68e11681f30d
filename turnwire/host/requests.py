"""From an HTTP request to an operation's input."""

import asyncio
from collections.abc import Iterable
from urllib.parse import unquote

from pydantic import ValidationError
from starlette.requests import Request
from starlette.types import Scope

from turnwire.blocks.events import Json
from turnwire.host.catalog.operation import AnyOperation
from turnwire.host.catalog.shapes import Model, explain
from turnwire.host.errors import HostError, invalid
from turnwire.host.ui.run_request import parse_body, shaped

UPLOAD_SECONDS = 30
UPLOAD_RATE = 8192
"""A body has so many seconds, and one more for every so many bytes that came, but never more than that in silence."""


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
    body = await _body(request, limit)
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


async def _body(request: Request, limit: int) -> bytes:
    too_large = HostError("TOO_LARGE", f"The body is over the limit of {limit} bytes.")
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
        return operation.document.read(body) if operation.document else _object(body)
    except ValueError as error:
        raise invalid(error) from None


def _object(body: bytes) -> Json:
    return shaped(parse_body(body), Json, "The body is not an object") if body else {}
