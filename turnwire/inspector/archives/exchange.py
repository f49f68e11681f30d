"""Picks the replies of models out of an archive's exchanges, and blanks the keys in them."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from turnwire.adapters.registry import detect
from turnwire.blocks.jsontext import mend
from turnwire.classification.redaction import redact_text
from turnwire.inspector.capture import HEAD, BadInput, Capture, unwrap

_MODEL_PATH = re.compile(r"(/v1/messages|/completions|/responses|[gG]enerateContent|[rR]awPredict)/?$")
_STREAM_ASKED = re.compile(rb'"stream":\s*true')
_KEY_NAME = re.compile("auth|key|token|secret|password", re.IGNORECASE)
_KEY_VALUE = re.compile(r"[\w.~+/=-]{8,}")
_COOKIE_VALUE = re.compile(r'=\s*"?([^;,"\s]{16,})')  # Shorter ones are settings, and would blank ordinary words.

Fields = list[tuple[str, str]]
"""Headers, with their names in lower case."""


class Exchange(NamedTuple):
    method: str
    url: str
    request_headers: Fields
    request_body: bytes | None
    status: int
    headers: Fields
    body: bytes | None
    seconds: float | None = None


def read_archive(read: Callable[[bytes], Iterable[Exchange]], data: bytes, source: str, kind: str) -> list[Capture]:
    try:
        captures = list(_model_replies(read(data), source))
    except BadInput:
        raise
    except (RecursionError, ValueError) as error:
        raise BadInput(f"{source} is not a readable {kind}: {error}.") from error
    if not captures:
        raise BadInput(f"{source} holds no reply from a model.")
    return captures


def _model_replies(exchanges: Iterable[Exchange], source: str) -> Iterator[Capture]:
    for number, exchange in enumerate(exchanges, 1):
        streams = "event-stream" in dict(exchange.headers).get("content-type", "")
        if (exchange.method.upper() == "POST" or streams) and exchange.status not in (307, 308):
            capture = _capture(exchange, f"{source}, exchange {number}")
            if _MODEL_PATH.search(urlsplit(exchange.url).path) or detect(capture.body[:HEAD]):
                yield capture


def _capture(exchange: Exchange, source: str) -> Capture:
    url, secrets = urlsplit(mend(exchange.url)), list(_secrets(exchange))
    request = f"{mend(exchange.method).upper()} {url.netloc.rpartition('@')[2]}{url.path}"
    asked = exchange.request_body
    capture = Capture(
        source=source,
        body=exchange.body or b"",
        relative_to="the response's body",
        request=redact_text(request, secrets),
        wants_stream=not asked or ":stream" in url.path or bool(_STREAM_ASKED.search(asked)),
        status=exchange.status or None,
        headers=dict(exchange.headers),
        seconds=exchange.seconds,
        unreadable="The file does not hold this response's body." if exchange.body is None else None,
    )
    return unwrap(capture, secrets)


def _secrets(exchange: Exchange) -> Iterator[str]:
    for name, value in (*exchange.request_headers, *parse_qsl(urlsplit(exchange.url).query)):
        if _KEY_NAME.search(name) and not name.startswith(":"):  # HTTP/2 calls the host :authority.
            yield from _KEY_VALUE.findall(value)
    for name, value in (*exchange.request_headers, *exchange.headers):
        if name in ("cookie", "set-cookie"):
            yield from _COOKIE_VALUE.findall(value if name == "cookie" else value.partition(";")[0])
