"""The server under test. A provider writes each request, but its client would hide the bytes, so httpx sends it."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx
import msgspec

from turnwire.adapters.building.request import Request
from turnwire.adapters.http.driver import CONNECT_TIMEOUT, HttpProvider, certificates
from turnwire.adapters.registry import provider
from turnwire.adapters.wire import registered
from turnwire.blocks.events import Json
from turnwire.classification.redaction import redact_text
from turnwire.recording.tape import SAVED_HEADER, Tape, next_tape

DIALECTS = ("openai-chat", "openai-responses", "anthropic", "gemini")
MAX_REPLY = 8 * 2**20
_OTHER_PREFIXES = ("vertex", "bedrock")


class NoAnswer(Exception):
    """The server sent no response, not even a status."""


class Server:
    """Raises ValueError for a model or a URL that cannot be checked. A model with no known prefix is Chat's."""

    def __init__(self, spec: str, base_url: str, *, headers: Mapping[str, str], timeout: float) -> None:
        prefix, colon, _ = spec.partition(":")
        if not (colon and prefix in registered("turnwire.providers")):
            prefix, spec = "openai-chat", f"openai-chat:{spec}"
        try:
            url = httpx.URL(base_url)
            made = None if prefix in _OTHER_PREFIXES else provider(spec, base_url=base_url)
        except httpx.InvalidURL as error:
            raise ValueError(f"The base URL is not valid: {error}.") from error
        except TypeError:  # It takes no base URL.
            made = None
        if not (isinstance(made, HttpProvider) and made.wire and made.wire.dialect in DIALECTS):
            raise ValueError(f"{prefix}: cannot be checked. Use openai-chat:, openai:, anthropic: or gemini:.")
        self._provider: HttpProvider[Any] = made
        self.model, self.dialect = made.model, made.wire.dialect
        self.url = str(url.copy_with(userinfo=b""))
        key = next((secret for secret in made.secrets() if secret != url.password), None)
        self._headers = {"content-type": "application/json", **_identity(self.dialect, key), **headers}
        if not all((name + value).isascii() and (name + value).isprintable() for name, value in self._headers.items()):
            raise ValueError("The key or a header holds a line break or a character outside ASCII.")
        self._secrets = [*made.secrets(), *(value.rpartition(" ")[2] for value in headers.values())]
        self._timeout = timeout
        waits = httpx.Timeout(timeout, connect=min(CONNECT_TIMEOUT, timeout))
        # llama-server closes a connection after a stream without saying so, and the next probe would be lost on it.
        limits = httpx.Limits(max_keepalive_connections=0)
        self._client = httpx.Client(timeout=waits, limits=limits, verify=certificates(httpx.create_ssl_context))

    def close(self) -> None:
        self._client.close()

    def body(self, request: Request) -> Json:
        return self._provider.body(request)

    def send(self, request: Request, folder: Path) -> tuple[Path, str | None]:
        """Record the reply in `folder`. Gives its file, and why we hung up if we did. Raises NoAnswer."""
        body, tape = self.body(request), next_tape(folder, ".sse", self._secrets)
        headers = self._provider.headers(body, dict(self._headers))
        post = self._client.build_request(
            "POST", self._provider.endpoint(request), content=msgspec.json.encode(body), headers=headers
        )
        too_slow = f"The reply had not ended after {self._timeout:g} seconds."
        try:
            return tape.path, self._record(post, tape, too_slow)
        except httpx.RequestError as error:
            if tape.sidecar.status is None:
                cause = redact_text(f"{type(error).__name__}: {error}")
                raise NoAnswer(f"No answer came from {self.url} ({cause}).") from error
            tape.sidecar.dropped = not isinstance(error, httpx.TimeoutException)
            return tape.path, None if tape.sidecar.dropped else too_slow
        finally:
            tape.save_response()

    def _record(self, post: httpx.Request, tape: Tape, too_slow: str) -> str | None:
        deadline = time.monotonic() + self._timeout
        response = self._client.send(post, stream=True)
        try:
            tape.sidecar.status = response.status_code
            tape.sidecar.headers = {
                name: text for name, text in response.headers.items() if SAVED_HEADER.fullmatch(name)
            }
            for chunk in response.iter_bytes():
                tape.add(chunk)
                if len(tape.body) > MAX_REPLY:
                    return f"The reply had not ended after {MAX_REPLY >> 20} MiB."
                if time.monotonic() > deadline:
                    return too_slow
        finally:
            response.close()
        return None


def _identity(dialect: str, key: str | None) -> dict[str, str]:
    """With no key the request is sent all the same, since a local server often needs none."""
    version = {"anthropic-version": "2023-06-01"} if dialect == "anthropic" else {}
    name = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(dialect)
    if not key:
        return version
    if name and key != os.environ.get("ANTHROPIC_AUTH_TOKEN"):
        return version | {name: key}
    return version | {"authorization": f"Bearer {key}"}
