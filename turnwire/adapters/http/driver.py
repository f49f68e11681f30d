"""The HTTP driver: one request out, raw bytes in."""

import asyncio
import dataclasses
import os
from abc import abstractmethod
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Mapping,
    Sequence,
)
from contextlib import aclosing, suppress
from functools import cache
from ssl import SSLContext
from typing import Any, Generic, Protocol
from urllib.parse import urlsplit

from msgspec.structs import replace

from turnwire.adapters.building.request import Request
from turnwire.adapters.http.pool import Client, ClientPool
from turnwire.adapters.http.reuse import Passages
from turnwire.adapters.parsing.count import CountParser
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Event, Json
from turnwire.blocks.jsontext import encode
from turnwire.classification.failure import Failure, ProviderError, provider_failure
from turnwire.classification.redaction import redact

MAX_REQUEST_BYTES = 128 * 2**20
MAX_ERROR_BYTES = 64 * 2**10
ERROR_BODY_TIMEOUT = 5.0
CONNECT_TIMEOUT = 10.0
USUAL_WAIT = 600
"""Seconds that the SDKs wait for a whole reply, and that we wait for a byte unless told otherwise."""

_STREAM_FIELDS = frozenset({"stream", "stream_options", "background"})
"""Fields of an `extra_body` that count on a stream. In the background, Responses would answer only `queued`."""


class RawResponse(Protocol):
    """What we use of a streaming response, whether from our own client, httpx or the SDKs' httpx2."""

    @property
    def status_code(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]: ...

    def aiter_bytes(self) -> AsyncIterator[bytes]: ...

    async def aclose(self) -> None: ...


class HttpProvider(Provider, Generic[Client]):
    """A provider of a model API. A subclass says where that is, how to build a client, and how to send a body."""

    takes_stored_history = True

    def __init__(
        self,
        model: str,
        *,
        name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Client | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, name=name, **options)
        self._given_client = client
        self.base_url, api_key = self.locate(base_url, api_key)
        if not model:
            raise ValueError(f"Name a model: {name}:MODEL.")
        self.issuer = _host_of(self.base_url)
        self._api_key = (api_key or "").strip()  # A key that was read from a file ends in a newline.
        self._pool: ClientPool[Client] = ClientPool()
        self._passages = Passages()

    @abstractmethod
    def locate(self, base_url: str | None, api_key: str | None) -> tuple[str, str | None]:
        """The base URL and the key: as given, or else from the user's client or the environment."""

    @abstractmethod
    def endpoint(self, request: Request) -> str:
        """The URL that the request goes to."""

    @abstractmethod
    def connect(self) -> Client:
        """Build a client. It runs in a thread, so it may import what it needs."""

    @staticmethod
    @abstractmethod
    async def disconnect(client: Any) -> None:
        """Close a client that `connect` built."""

    @abstractmethod
    async def send(self, client: Client, request: Request, content: bytes, headers: Mapping[str, str]) -> RawResponse:
        """Post the body, once. Return a successful response with its body unread, or raise."""

    @abstractmethod
    def has_own_timeout(self, client: Client) -> bool:
        """The user set a timeout on the client. Its library's default gives way to the watchdog."""

    def headers(self, body: Json, given: dict[str, str]) -> dict[str, str]:
        """The user's headers, with those that this body calls for."""
        return given

    def counts_tokens(self) -> bool:
        """Whether it has a route for a request that `only_counts`."""
        return False

    def count_body(self, body: Json) -> Json:
        """What that route takes of a request's body."""
        return body

    def chunks(self, request: Request, response: RawResponse) -> AsyncIterator[bytes]:
        """The bytes for the parser."""
        raw: Any = response
        if getattr(raw, "is_stream_consumed", True) or "content-encoding" in response.headers:
            return response.aiter_bytes()
        stream: AsyncIterable[bytes] = raw.stream  # httpx has nothing to decode, and each layer costs on each read.
        return aiter(stream)

    def answers_whole(self, request: Request) -> bool:
        """Whether a reader that wants only the finished reply loses nothing by setting `request.whole`."""
        return not self._limits_silence() and _STREAM_FIELDS.isdisjoint(request.extra_body or ())

    def may_outlast_whole(self, request: Request) -> bool:
        """Whether the reply may take longer than the API keeps a request open that is not streamed."""
        return False

    async def read(self, request: Request, parser: Parser) -> AsyncGenerator[list[Event]]:
        content, headers = self._encode(request)
        client, lease = self._given_client, None
        try:
            if client is None:
                lease = await self._pool.lease(self.connect, self.disconnect)
                lease.streams += 1
                while not lease.client.done():
                    await asyncio.wait([lease.client], timeout=0.02)
                    yield []  # A keep-alive: the time that an import takes is not the provider's silence.
                client = lease.client.result()
            response = await self._request(client, request, content, headers)
            parser.tracker.headers = response.headers
            if lease:
                lease.responses.add(response)
            try:
                async for chunk in self.chunks(request, response):
                    yield parser.feed(chunk)
            finally:
                with suppress(Exception):  # A failure to close must not replace the reason for leaving.
                    await response.aclose()
        finally:
            if lease:
                lease.streams -= 1

    def secrets(self) -> Sequence[str]:
        return [secret for secret in (self._api_key, urlsplit(self.base_url).password) if secret]

    async def aclose(self) -> None:
        """Close the clients that we built, and drop the kept passages. A client passed as `client=` stays open."""
        self._passages = Passages()
        await self._pool.aclose()

    def require_key(self, variable: str) -> str:
        if not self._api_key:
            fault = f"There is no key for {self.name}. Set {variable}, or pass api_key=."
        elif not (self._api_key.isascii() and self._api_key.isprintable()):
            fault = f"The key for {self.name} holds a line break or a character outside ASCII. Check {variable}."
        else:
            return self._api_key
        raise ProviderError(provider_failure("PROVIDER_AUTH", fault))

    async def _count(self, request: Request) -> int | None:
        if not self.counts_tokens():
            return None
        parser = CountParser(dialect="count", vendor=self.vendor)
        request = dataclasses.replace(request, whole=True, only_counts=True)
        try:
            async with asyncio.timeout(self.idle_timeout), aclosing(self.read(request, parser)) as reads:
                async for _ in reads:
                    if parser.ended or parser.closed:
                        break
        except Exception as error:
            failure = error.failure if isinstance(error, ProviderError) else self.classify(error)
            is_unknown_model = f"model: {self.model}" in failure.message  # As Anthropic says it.
            if failure.status in (404, 405, 501) and not is_unknown_model:  # Few gateways pass the route on.
                return None
            raise ProviderError(redact(failure, self.secrets())) from None
        parser.close()
        return parser.tokens

    def _limits_silence(self) -> bool:
        """The user chose a limit on silence, and a whole reply could break it with nothing amiss."""
        if self._given_client is not None and self.has_own_timeout(self._given_client):
            return True
        return self.idle_timeout not in (None, USUAL_WAIT) or (self.progress_timeout or USUAL_WAIT) < USUAL_WAIT

    async def _request(
        self, client: Client, request: Request, content: bytes, headers: Mapping[str, str]
    ) -> RawResponse:
        try:
            return await self.send(client, request, content, headers)
        except Exception as error:
            failure = self.classify(error)
            # A server says only "Not found" of a path with `/v1` once too often, or once too few.
            wrong_path = failure.status in (404, 405) and "model" not in failure.message.lower()
            if wrong_path and self._given_client is None:  # A cloud's client rewrites the path.
                failure = replace(failure, message=f"{failure.message} (the request went to {self.endpoint(request)})")
            raise ProviderError(failure) from error

    def _encode(self, request: Request) -> tuple[bytes, dict[str, str]]:
        try:
            if request.only_counts:
                body = self.count_body(self.body(request))
            elif type(self).__module__.startswith("turnwire."):
                body = self._passages.body(request, self.body, (self.model, self.issuer))
            else:  # Someone's subclass may read or change any message of a body.
                body = self.body(request)
            headers = self.headers(body, checked_headers(request.extra_headers or {}))
            if len(content := encode(body)) > MAX_REQUEST_BYTES:
                raise ValueError(f"It is {len(content):,} bytes, and the limit is {MAX_REQUEST_BYTES:,}.")
        except (ValueError, TypeError) as error:
            raise ProviderError(
                provider_failure("PROVIDER_BAD_REQUEST", f"The request was not sent. {error}")
            ) from error
        return content, headers


def given_or_env(given: object, *variables: str) -> str | None:
    """The value that was given, or else the first of these environment variables that is set."""
    return str(given) if given is not None else next(filter(None, map(os.environ.get, variables)), None)


def _host_of(base_url: str) -> str:
    """Raises ValueError for a URL that no route can be added to. The URL may hold a password, so it is not shown."""
    url = urlsplit(base_url)
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("The base URL needs http:// or https:// and a host, as in http://localhost:8000/v1.")
    if "?" in base_url:
        raise ValueError("The base URL cannot hold a query. Set that on a client, and pass it as client=.")
    if "#" in base_url:
        raise ValueError("The base URL cannot hold a #. In a password, write it as %23.")
    try:
        _ = url.port
    except ValueError:
        raise ValueError("The base URL's port must be a number up to 65535. In a password, write / as %2F.") from None
    return url.hostname


def certificates(load: Callable[[], SSLContext]) -> SSLContext:
    """The result of httpx's `create_ssl_context`. It takes as long as thirty requests, so clients share it."""
    return _certificates(load, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _certificates(load: Callable[[], SSLContext], file: str | None, folder: str | None) -> SSLContext:
    try:
        return load()
    except OSError as error:  # It names neither the file nor the variable.
        if not file:
            raise
        message = f"The certificates in SSL_CERT_FILE, {file}, cannot be read: {error}"
        raise ProviderError(Failure("provider", "PROVIDER_UNREACHABLE", message, False)) from error


async def read_error_body(chunks: AsyncIterable[bytes]) -> bytes:
    """The start of an error's body. The status is the news, so a body that is endless, slow or cut cannot hide it."""
    body = bytearray()
    with suppress(Exception):
        async with asyncio.timeout(ERROR_BODY_TIMEOUT):
            async for chunk in chunks:
                body += chunk
                if len(body) >= MAX_ERROR_BYTES:
                    break
    return bytes(body[:MAX_ERROR_BYTES])


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The transports refuse these too, but as a failure to connect, and with the value in their message."""
    for name, value in headers.items():
        if not (isinstance(value, str) and (line := name + value).isascii() and line.isprintable()):
            raise ValueError(f"The header {name!r} must be one line of ASCII text.")
    return {name.lower(): value for name, value in headers.items()}
