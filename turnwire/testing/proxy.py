"""A loopback proxy that passes every request to one upstream, and records the model's replies."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import httpx

from turnwire.classification.redaction import KEY_HEADERS
from turnwire.recording.archives import asks_for_stream
from turnwire.recording.tape import SAVED_HEADER, MemoryTape, make_folder, next_tape
from turnwire.testing.exchange import HttpRequest
from turnwire.testing.loopback import Connection, Loopback, chunk

UPSTREAMS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com",
    "gemini": "https://generativelanguage.googleapis.com",
    "vertex": "https://aiplatform.googleapis.com",
}
# These describe one connection or one encoding of the body, and the proxy has its own of each.
_NOT_FORWARDED = {
    *("host", "connection", "keep-alive", "transfer-encoding", "upgrade", "te", "expect", "proxy-authorization"),
    *("content-length", "content-encoding", "accept-encoding"),
}
_SECRET_NAME = re.compile(r"key|token|secret|auth|sig", re.IGNORECASE)
_TIMEOUT = httpx.Timeout(None, connect=30)


class Upstream:
    """The API behind a proxy: one of `UPSTREAMS` by name, or a URL."""

    def __init__(self, upstream: str) -> None:
        try:
            self.url = httpx.URL(UPSTREAMS.get(upstream, upstream))
        except httpx.InvalidURL as error:
            raise ValueError(f"The upstream is not a URL: {error}") from error
        if self.url.scheme not in ("http", "https") or not self.url.host or self.url.query:
            raise ValueError(f"The upstream is one of {', '.join(UPSTREAMS)}, or an http(s) URL with no query.")
        self._tls = httpx.create_ssl_context()  # Slow to make, so that is not left to each request.

    async def forward(self, request: HttpRequest, client: Connection, tape: MemoryTape | None) -> None:
        """Pass a request on and its reply back, which also goes to `tape`."""
        target = self.url.raw_path.rstrip(b"/") + client.target.encode(errors="surrogateescape")
        sent = [*_forwarded(request.headers.items()), ("accept-encoding", "identity")]
        headers = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in sent]
        outgoing = httpx.Request(
            request.method, self.url.copy_with(raw_path=target), headers=headers, content=request.body
        )
        if tape:
            tape.secrets.update([*secrets_sent(request), self.url.password])
        try:
            async with httpx.AsyncClient(verify=self._tls, timeout=_TIMEOUT) as api:
                await _relay(await api.send(outgoing, stream=True), client, tape)
        except httpx.TransportError as error:
            message = f"turnwire record cannot reach {self.url.host}: {type(error).__name__}."
            body = json.dumps({"error": {"type": "api_error", "message": message}}).encode()
            client.send(502, [("content-type", "application/json")], chunk(body))


class RecordingProxy:
    def __init__(self, upstream: str, folder: Path, *, port: int, on_save: Callable[[Path], None]) -> None:
        self._upstream = Upstream(upstream)
        self.upstream = self._upstream.url
        make_folder(folder)
        self._folder = folder
        self._on_save = on_save
        self._loopback = Loopback(self._forward, port)
        self.url = self._loopback.url

    def close(self) -> None:
        """Replies that are still streaming are saved as far as they came."""
        self._loopback.close()

    async def _forward(self, request: HttpRequest, client: Connection) -> None:
        # Other endpoints are never saved: some of them hand out credentials.
        suffix = ".bin" if request.dialect == "converse" else ".sse"
        tape = next_tape(self._folder, suffix, []) if request.dialect else None
        if tape:
            tape.sidecar.whole = not asks_for_stream(request.path, request.body)
        try:
            await self._upstream.forward(request, client, tape)
        finally:
            if tape and tape.save_response():
                self._on_save(tape.path)


async def _relay(upstream: httpx.Response, client: Connection, tape: MemoryTape | None) -> None:
    if tape:
        tape.secrets.update(_cookie_value(line.partition(";")[0]) for line in upstream.headers.get_list("set-cookie"))
        tape.sidecar.status = upstream.status_code
        tape.sidecar.headers = {name: value for name, value in upstream.headers.items() if SAVED_HEADER.fullmatch(name)}
    headers = ((name.decode(), value.decode(errors="surrogateescape")) for name, value in upstream.headers.raw)
    client.begin(upstream.status_code, _forwarded(headers))
    try:
        async for data in upstream.aiter_bytes():
            if tape:
                tape.add(data)
            await client.write(data)
    except httpx.RequestError:
        if tape:
            tape.sidecar.dropped = True
        client.drop()


def _forwarded(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers if name.lower() not in _NOT_FORWARDED]


def _cookie_value(cookie: str) -> str:
    return cookie.partition("=")[2].strip(' "')


def is_secret_name(name: str) -> bool:
    """Whether a header or a parameter of this name may hold a credential."""
    return name.lower() in (*KEY_HEADERS, "cookie") or bool(_SECRET_NAME.search(name))


def secrets_sent(request: HttpRequest) -> Iterator[str]:
    for name, value in [*request.headers.items(), *request.query.items()]:
        if name.lower() == "cookie":
            yield from map(_cookie_value, value.split(";"))
        elif is_secret_name(name):
            yield value.rpartition(" ")[2]  # Without a scheme such as `Bearer`.
