"""The catalog as a typed client. It checks what it sends and what it reads, and needs no extra."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from functools import reduce
from inspect import Parameter, Signature
from operator import or_
from typing import Any, Concatenate, Literal, Protocol, Self, cast, get_args, get_type_hints, overload
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from turnwire.host.errors import STATUSES, HostError
from turnwire.host.routes import service, turns
from turnwire.host.routes import sessions as session_routes
from turnwire.host.routes.operation import AnyOperation, Operation, Out, P
from turnwire.host.routes.shapes import ErrorBody, InSession, Model, explain, model_of, restored
from turnwire.host.routes.turns import Accepted, TurnOutcome
from turnwire.host.streams import JSON, StreamResponse
from turnwire.runtime.log import Entry


class UndeclaredResponse(Exception):
    """Raised by `Client` when the server answers with something that the catalog does not declare."""


def _single(operation: Operation[P, Out]) -> Callable[Concatenate["Client", P], Coroutine[Any, Any, Out]]:
    async def method(client: "Client", /, *args: P.args, **fields: P.kwargs) -> Out:
        async with client._request(operation, operation.input(*args, **fields), JSON) as response:
            body = await response.aread()
        if response.status_code not in operation.outputs:
            raise _error(operation, body, response)
        shape = operation.outputs[response.status_code]
        return cast(Out, _read(operation, shape, b"{}" if response.status_code == 204 else body))

    returned = operation.handler.__annotations__["return"]
    results = (shape for shape in get_args(returned) or [returned] if shape is not StreamResponse)
    _introduce(method, operation, operation.name, reduce(or_, results))
    return method


class _StartsTurn(Protocol[P]):
    """A method whose result depends on `wait`."""

    @overload
    async def __call__(self, *, wait: Literal[False], **fields: Any) -> Accepted: ...  # type: ignore[overload-overlap]
    @overload
    async def __call__(self, *, wait: Literal[True], **fields: Any) -> TurnOutcome: ...
    @overload
    async def __call__(self, *, wait: bool, **fields: Any) -> TurnOutcome | Accepted: ...  # type: ignore[overload-overlap]
    @overload
    async def __call__(self, *args: P.args, **fields: P.kwargs) -> TurnOutcome: ...


def _starting(operation: Operation[P, Any]) -> _StartsTurn[P]:
    return cast(_StartsTurn[P], _single(operation))


def _entries(operation: Operation[P, Any]) -> Callable[Concatenate["Client", P], AsyncGenerator[Entry, None]]:
    async def method(client: "Client", /, *args: P.args, **fields: P.kwargs) -> AsyncGenerator[Entry, None]:
        async with client._lines(operation, operation.input(*args, **fields)) as lines:
            is_error = False
            async for line in lines:
                name, _, value = line.partition(b":")
                if name == b"event":
                    is_error = value.strip() == b"error"
                elif name == b"data" and is_error:
                    raise _error(operation, value)
                elif name == b"data":
                    yield _read(operation, Entry, value)

    name = f"stream_{operation.name}" if operation.kind == "command" else operation.name
    _introduce(method, operation, name, AsyncGenerator[Entry, None])
    return method


def _introduce(method: Any, operation: AnyOperation, name: str, returns: Any) -> None:
    """Give a method the name, signature and docstring that `help` shows."""
    fields, hints, summary = dict(operation.model.model_fields), get_type_hints(operation.model), operation.summary
    if name != operation.name:
        del fields["wait"]
        summary += " Yields its entries as they are committed."
    parameters = [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)]
    for key, field in fields.items():
        default = Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
        parameters.append(Parameter(key, Parameter.KEYWORD_ONLY, default=default, annotation=hints[key]))
    arguments = "".join(f"\n    {key}: {field.description}" for key, field in fields.items())
    method.__name__, method.__qualname__ = name, f"Client.{name}"
    method.__signature__ = Signature(parameters, return_annotation=returns)
    method.__doc__ = f"{summary}\n\nArgs:{arguments}" if fields else summary


class Client:
    """Calls a host over HTTP, with a method for each operation that takes the operation's fields as keywords.

    A refusal is raised as `HostError`, which is a `tw.Refused`.

    Args:
        url: Where the host is served, with its prefix if it is mounted.
        token: The host's token.
        http: A client with settings of your own, such as cookies or a proxy. It is then yours to close.
    """

    def __init__(self, url: str, token: str | None = None, *, http: httpx.AsyncClient | None = None) -> None:
        self._url = url.rstrip("/")
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        self._owns_http = http is None
        # A turn may take any time, and an abort must not queue behind the requests that wait for one.
        self._http = http or httpx.AsyncClient(
            timeout=httpx.Timeout(10, read=None), limits=httpx.Limits(max_keepalive_connections=20)
        )

    status = _single(service.status)
    send = _starting(turns.send)
    resume = _starting(turns.resume)
    retry = _starting(turns.retry)
    answer = _starting(turns.answer)
    abort = _single(turns.abort)
    withdraw = _single(turns.withdraw)
    turn = _single(turns.turn)
    stream_send = _entries(turns.send)
    stream_resume = _entries(turns.resume)
    stream_retry = _entries(turns.retry)
    stream_answer = _entries(turns.answer)
    sessions = _single(session_routes.sessions)
    snapshot = _single(session_routes.snapshot)
    events = _entries(session_routes.events)
    update = _single(session_routes.update)
    fork = _single(session_routes.fork)
    delete = _single(session_routes.delete)
    import_session = _single(session_routes.import_session)
    release = _single(session_routes.release)

    async def export_session(self, *, session: str) -> bytes:
        """Fetch an export of `session`, as `import_session` takes it."""
        async with self._lines(session_routes.export_session, InSession(session=session)) as lines:
            return b"".join([line + b"\n" async for line in lines])

    async def aclose(self) -> None:
        """Close the connections, unless `http` was given."""
        if self._owns_http:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def _request(
        self, operation: AnyOperation, input: Model, accept: str
    ) -> AbstractAsyncContextManager[httpx.Response]:
        fields = input.model_dump(exclude_none=True)
        # A dot is escaped too, or the ids "." and ".." would be taken for steps in the path.
        ids = {name: quote(fields.pop(name), safe="").replace(".", "%2E") for name in operation.path_fields}
        headers = self._headers | {"accept": accept}
        payload: dict[str, Any] = {"json" if operation.method == "POST" else "params": fields}
        if operation.document:
            headers["content-type"] = operation.document.media_type
            payload = {"content": fields.popitem()[1]}
        return self._http.stream(operation.method, self._url + operation.path.format(**ids), headers=headers, **payload)

    @asynccontextmanager
    async def _lines(self, operation: AnyOperation, input: Model) -> AsyncIterator[AsyncIterator[bytes]]:
        assert operation.streamed
        if not getattr(input, "wait", True):
            raise ValueError("A stream cannot have wait=False.")
        async with self._request(operation, input, operation.streamed.media_type) as response:
            if response.status_code != 200:
                raise _error(operation, await response.aread(), response)
            if not response.headers.get("content-type", "").startswith(operation.streamed.media_type):
                raise UndeclaredResponse(f"The answer to {operation.name} is not {operation.streamed.media_type}.")
            async with aclosing(_split(response)) as lines:
                yield lines


async def _split(response: httpx.Response) -> AsyncGenerator[bytes, None]:
    """httpx's own `aiter_lines` also splits at U+2028 and its kin, which JSON holds unescaped."""
    rest = bytearray()
    async for chunk in response.aiter_bytes():
        *lines, tail = chunk.split(b"\n")
        for line in lines:
            yield bytes(rest + line)
            rest.clear()
        rest += tail
    if rest:
        raise UndeclaredResponse("The stream stopped inside a line.")


def _read(operation: AnyOperation, shape: type, body: bytes) -> Any:
    try:
        return restored(model_of(shape).model_validate_json(body, strict=True))
    except ValidationError as error:
        raise UndeclaredResponse(f"The answer to {operation.name} is no {shape.__name__}. {explain(error)}") from None


def _error(operation: AnyOperation, body: bytes, response: httpx.Response | None = None) -> Exception:
    """`response` is None for an error inside a stream."""
    status, wait = (response.status_code, response.headers.get("retry-after", "")) if response else (None, "")
    undeclared = UndeclaredResponse(f"{operation.name} declares no such answer: {status or 'error'} {body[:200]!r}")
    try:
        error = ErrorBody.model_validate_json(body).error
    except ValidationError:
        return undeclared
    if error.code not in operation.errors or status not in (None, STATUSES[error.code]):
        return undeclared
    return HostError(error.code, error.message, error.turn_id, retry_after=int(wait) if wait.isdecimal() else None)
