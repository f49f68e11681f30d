"""An HTTP/1.1 listener on the loopback interface, with a thread of its own.

It sits right on llhttp because a fake decides where each chunk ends and when the socket drops. A web framework would
also cost three times the CPU for each request.
"""

import asyncio
import itertools
import logging
import socket
import zlib
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from functools import lru_cache
from http.client import responses
from typing import Any, NamedTuple, cast
from urllib.parse import parse_qsl, unquote, urlsplit

import httptools
from multidict import CIMultiDict

from turnwire.recording.bodies import decompressed, join_chunks
from turnwire.recording.capture import MAX_SIZE
from turnwire.testing.background import Background
from turnwire.testing.exchange import HttpRequest
from turnwire.testing.waiting import Flag

BACKLOG = 4096
"""Load tests connect hundreds of clients at once."""
_LAST_CHUNK = b"0\r\n\r\n"
_SURELY_TAKEN = 64 * 1024
"""A transport takes so many bytes without asking its writer to wait."""

Headers = Iterable[tuple[str, str]]
Rest = Coroutine[Any, Any, None]
Handler = Callable[[HttpRequest, "Connection"], Rest | None]
"""It answers at once, or gives the rest of its work, which is cancelled if the client hangs up."""

logger = logging.getLogger("turnwire.testing")


class Loopback:
    """Listens from the moment that it is made."""

    def __init__(self, handler: Handler, port: int) -> None:
        listener = socket.create_server(("127.0.0.1", port), backlog=BACKLOG)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._open: set[asyncio.Transport] = set()
        self._background = Background()
        self._background.run(self._start(handler, listener))

    def close(self) -> None:
        self._background.close(self._stop)

    async def _start(self, handler: Handler, listener: socket.socket) -> None:
        numbers = itertools.count(1)
        self._listener = await asyncio.get_running_loop().create_server(
            lambda: Connection(handler, next(numbers), self._open), sock=listener, backlog=BACKLOG
        )

    def _stop(self) -> None:
        self._listener.close()
        for transport in list(self._open):
            transport.abort()


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


class _Received(NamedTuple):
    method: str
    target: str
    headers: CIMultiDict[str]
    body: bytes
    reads_chunks: bool
    keeps_alive: bool


class _Inbox:
    """Turns a client's bytes into requests. The parser calls each `on_` method."""

    def __init__(self, reply: Callable[[bytes], None]) -> None:
        self.received: deque[_Received] = deque()
        self._reply = reply
        self._parser = httptools.HttpRequestParser(self)

    def feed(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # Java offers HTTP/2 on each POST. The parser skips such a body, so it reads the request again without that.
            method, target, headers, *_ = self.received.pop()
            if headers.popall("upgrade", None) is None:
                raise httptools.HttpParserError("This is no proxy, so it opens no tunnel") from None
            self._parser = httptools.HttpRequestParser(self)
            self.feed(_encoded(f"{method} {target} HTTP/1.1", headers.items()) + data[upgrade.args[0] :])

    def on_message_begin(self) -> None:
        self._target, self._headers, self._body = b"", CIMultiDict[str](), list[bytes]()
        self._in_head = True

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:  # A trailer is no header.
            self._headers.add(name.decode(), value.rstrip(b" \t").decode(errors="surrogateescape"))

    def on_headers_complete(self) -> None:
        self._in_head, parser = False, self._parser
        if "expect" in self._headers and parser.get_http_version() == "1.1" and not parser.should_upgrade():
            self._reply(b"HTTP/1.1 100 Continue\r\n\r\n")  # curl waits for this before a large body.

    def on_body(self, piece: bytes) -> None:
        self._body.append(piece)

    def on_message_complete(self) -> None:
        parser, body = self._parser, b"".join(self._body)
        target = self._target.decode(errors="surrogateescape")
        abilities = parser.get_http_version() == "1.1", parser.should_keep_alive()
        self.received.append(_Received(parser.get_method().decode(), target, self._headers, body, *abilities))


class Connection(asyncio.Protocol):
    """One client's socket. Its requests are answered in order, with `send`, or with `begin` and then `write`."""

    def __init__(self, handler: Handler, number: int, others: set[asyncio.Transport]) -> None:
        self._handler = handler
        self._number = number
        self._others = others
        self._closed = Flag()
        self._has_room = asyncio.Event()
        self._request: HttpRequest | None = None
        self._rest: asyncio.Task[None] | None = None
        self._has_begun = False
        """The response's head has been written."""
        self._end = b""
        """What is left to write once the handler is done."""
        self._stays = False
        """The socket stays open after this response."""

    @property
    def target(self) -> str:
        """The request's path and query, as they were sent."""
        return _split(self._received.target)[0]

    def send(self, status: int, headers: Headers, chunks: bytes) -> None:
        """Answer in one system call, with a body that is already in chunks."""
        head = self._head(status, headers)
        if self._has_body:
            head += chunks if self._in_chunks else join_chunks(chunks)
        self._end = head + self._end

    def begin(self, status: int, headers: Headers) -> None:
        self._transport.write(self._head(status, headers))
        self._has_begun = True

    async def write(self, data: bytes) -> None:
        if self._transport.is_closing():
            raise asyncio.CancelledError
        if self._has_body:
            self._transport.write(chunk(data) if self._in_chunks else data)
            await self._has_room.wait()

    def drop(self) -> None:
        """Close the socket once what was written has gone, so that the response never ends."""
        self._end, self._stays = b"", False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._inbox = _Inbox(self._transport.write)
        self._others.add(self._transport)
        self._has_room.set()
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def connection_lost(self, error: Exception | None) -> None:
        self._others.discard(self._transport)
        if self._request and not self._request.finished:
            self._request.left_early = True
            if self._rest:
                self._rest.cancel()
            else:
                self._request.finished.set()
        self._closed.set()

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()
        if self._request and not self._rest:  # A slow client has caught up with a response that was written whole.
            self._request.finished.set()
            asyncio.get_running_loop().call_soon(self._answer_waiting)  # A transport must not be closed from here.

    def data_received(self, data: bytes) -> None:
        try:
            self._inbox.feed(data)
        except httptools.HttpParserError as error:
            self._refuse(400, f"The request is not valid HTTP: {error}.")
        self._answer_waiting()

    def _answer_waiting(self) -> None:
        while self._inbox.received and not self._transport.is_closing():
            if self._request and not self._request.finished:
                return
            method, target, headers, body, *_ = self._received = self._inbox.received.popleft()
            try:
                _, path, query = _split(target)
                if encoding := headers.get("content-encoding"):
                    body = _decoded(body, encoding.lower())
            except ValueError as error:
                self._refuse(400, str(error))
                return
            self._request = request = HttpRequest(method, path, dict(query), headers, body, self._number, self._closed)
            self._has_begun = False
            self.drop()  # Unless the handler answers.
            try:
                rest = self._handler(request, self)
            except Exception as error:
                rest = None
                self._fail(error)
            if rest:
                self._rest = asyncio.create_task(rest)
                self._rest.add_done_callback(self._rest_done)
            else:
                self._finish()

    def _rest_done(self, rest: asyncio.Task[None]) -> None:
        self._rest = None
        if rest.cancelled():
            cast(HttpRequest, self._request).left_early = True
            self.drop()
        elif error := rest.exception():
            self._fail(error)
        self._finish()
        self._answer_waiting()

    def _fail(self, error: BaseException) -> None:
        """Answer for a handler that raised. Without an answer, the client would blame the network."""
        logger.error("The %r could not be answered.", self._request, exc_info=error)
        self.drop()
        if not self._has_begun:  # The error's own words may quote a key.
            self._refuse(500, f"Turnwire's server failed with {type(error).__name__}. Its log says why.")

    def _finish(self) -> None:
        request = cast(HttpRequest, self._request)
        if len(self._end) <= _SURELY_TAKEN and self._has_room.is_set():
            request.finished.set()  # First, so that a client which has its answer finds the flag set.
        self._transport.write(self._end)
        if self._has_room.is_set() or self._closed:
            request.finished.set()
        if not self._stays:
            self._transport.close()

    def _head(self, status: int, headers: Headers) -> bytes:
        """Encode a response's head, and decide how its body is to end."""
        method, *_, reads_chunks, keeps_alive = self._received
        self._has_body = method != "HEAD" and status not in (204, 304)
        head, self._in_chunks, self._stays = _response_head(
            status, tuple(headers), self._has_body, reads_chunks, keeps_alive
        )
        self._end = _LAST_CHUNK if self._in_chunks else b""
        return head

    def _refuse(self, status: int, reason: str) -> None:
        head = _encoded(_status_line(status), [("content-type", "text/plain"), ("connection", "close")])
        self._transport.write(head + reason.encode())
        self._transport.close()


@lru_cache(64)
def _split(target: str) -> tuple[str, str, list[tuple[str, str]]]:
    """Give a target without the host that a proxy's client puts first, and then its path and query, decoded."""
    url = urlsplit(f"//host{target}" if target.startswith("/") else target)  # A path may start with two slashes.
    local = f"/{url.path.removeprefix('/')}{'?' * bool(url.query)}{url.query}"
    return local, unquote(url.path), parse_qsl(url.query, keep_blank_values=True)


def _decoded(body: bytes, encoding: str) -> bytes:
    if encoding == "deflate":  # Some clients leave out zlib's wrapper.
        with suppress(zlib.error):
            stream = zlib.decompressobj(-zlib.MAX_WBITS)
            if (plain := stream.decompress(body, MAX_SIZE)) and stream.eof:
                return plain
    return decompressed(body, "The request", encoding)


@lru_cache(64)
def _response_head(
    status: int, headers: Headers, has_body: bool, reads_chunks: bool, keeps_alive: bool
) -> tuple[bytes, bool, bool]:
    """Encode a head. Say whether its body goes in chunks, and whether the socket stays: any other body ends with it."""
    given = CIMultiDict(headers)
    given.popall("transfer-encoding", None)
    if in_chunks := has_body and reads_chunks and "content-length" not in given:
        given["transfer-encoding"] = "chunked"
    if not (stays := keeps_alive and reads_chunks and (in_chunks or not has_body)):
        given["connection"] = "close"
    return _encoded(_status_line(status), given.items()), in_chunks, stays


def _status_line(status: int) -> str:
    return f"HTTP/1.1 {status} {responses.get(status, '')}"


def _encoded(first_line: str, headers: Headers) -> bytes:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers)]
    if broken := next((line for line in lines if "\r" in line or "\n" in line), None):
        raise ValueError(f"A header cannot hold a line break, as {broken!r} does.")
    return "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape")
