"""HAR files and VCR cassettes. Of a request, only its method, host and path are kept."""

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from turnwire.adapters.dialects import detect
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import MAX_DEPTH, decode_leniently, dumps
from turnwire.classification.redaction import redact_text
from turnwire.inspector.capture import BadInput, Capture, unwrap

_MODEL_PATH = re.compile(r"(/v1/messages|/completions|/responses|[gG]enerateContent|[rR]awPredict)/?$")
_KEY_NAME = re.compile("auth|key|token|secret|password", re.IGNORECASE)
_KEY_VALUE = re.compile(r"[\w.~+/=-]{8,}")
_COOKIE_VALUE = re.compile(r'=\s*"?([^;,"\s]{16,})')  # Shorter ones are settings, and would blank ordinary words.
_HEAD = 256 * 1024

Fields = list[tuple[str, str]]


class _Exchange(NamedTuple):
    method: str
    url: str
    request_headers: Fields
    status: int
    headers: Fields
    body: str | bytes | None
    seconds: float | None = None


def read_har(data: bytes, source: str) -> list[Capture]:
    with _reading(source, "HAR file"):
        return _model_replies(map(_har_exchange, decode_leniently(data)["log"]["entries"]), source)


def read_cassette(data: bytes, source: str) -> list[Capture]:
    with _reading(source, "cassette"):
        cassette = decode_leniently(data) if data.lstrip().startswith(b"{") else _load_yaml(data)
        interactions = cassette.get("interactions") or cassette.get("http_interactions") or ()
        return _model_replies(map(_cassette_exchange, interactions), source)


@contextmanager
def _reading(source: str, kind: str) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        why = f"the key {error} is missing" if type(error) is KeyError else error
        raise BadInput(f"{source} is not a readable {kind}: {why}.") from error


def _har_exchange(entry: Json) -> _Exchange:
    request, response = entry["request"], entry["response"]
    content = response.get("content") or {}
    body = content.get("text")
    return _Exchange(
        request["method"],
        request["url"],
        _har_fields(request),
        response["status"],
        _har_fields(response),
        b64decode(body) if body and content.get("encoding") == "base64" else body,
        entry["time"] / 1000 if (entry.get("time") or 0) > 0 else None,
    )


def _har_fields(message: Json) -> Fields:
    headers = [(field["name"].lower(), field["value"]) for field in message.get("headers") or ()]
    return headers + [("cookie", f"={cookie['value']}") for cookie in message.get("cookies") or ()]


def _cassette_exchange(interaction: Json) -> _Exchange:
    """vcrpy's shapes, old and new, and those of Ruby's VCR and go-vcr."""
    request, response = interaction["request"], interaction["response"]
    status = response.get("status_code") or response.get("code") or response["status"]
    body = response.get("body", response.get("content"))
    if isinstance(body, dict):
        body = b64decode(body["base64_string"]) if "base64_string" in body else body.get("string")
    if "parsed_body" in response:
        body = dumps(response["parsed_body"])
    return _Exchange(
        request["method"],
        request.get("uri") or request["url"],
        _cassette_fields(request),
        status["code"] if isinstance(status, dict) else status,
        _cassette_fields(response),
        body,
    )


def _cassette_fields(message: Json) -> Fields:
    return [
        (name.lower(), value.decode("latin-1") if isinstance(value, bytes) else str(value))
        for name, values in (message.get("headers") or {}).items()
        for value in (values if isinstance(values, list) else [values])
    ]


def _load_yaml(data: bytes) -> Any:
    import yaml

    loader: Any = type("Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
    loader.add_constructor("!binary", loader.construct_yaml_binary)  # Ruby's spelling of !!binary.
    try:
        depth = 0
        for event in yaml.parse(data, loader):  # The C loader would overflow its stack instead of raising.
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise ValueError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
        return yaml.load(data, loader)
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a key.
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{error.problem}{line}") from None
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _model_replies(exchanges: Iterable[_Exchange], source: str) -> list[Capture]:
    captures = []
    for number, exchange in enumerate(exchanges, 1):
        streams = "event-stream" in dict(exchange.headers).get("content-type", "")
        if (exchange.method.upper() == "POST" or streams) and exchange.status not in (307, 308):
            capture = _capture(exchange, f"{source}, exchange {number}")
            if _MODEL_PATH.search(urlsplit(exchange.url).path) or detect(capture.body[:_HEAD]):
                captures.append(capture)
    if not captures:
        raise BadInput(f"{source} holds no reply from a model.")
    return captures


def _capture(exchange: _Exchange, source: str) -> Capture:
    url, body, secrets = urlsplit(exchange.url), exchange.body, list(_secrets(exchange))
    capture = Capture(
        source=source,
        body=body if isinstance(body, bytes) else (body or "").encode(errors="replace"),
        relative_to="the response's body",
        request=redact_text(f"{exchange.method.upper()} {url.netloc.rpartition('@')[2]}{url.path}", secrets),
        status=int(exchange.status) or None,
        headers=dict(exchange.headers),
        seconds=exchange.seconds,
        unreadable="The file does not hold this response's body." if body is None else None,
    )
    return unwrap(capture, secrets)


def _secrets(exchange: _Exchange) -> Iterator[str]:
    for name, value in (*exchange.request_headers, *parse_qsl(urlsplit(exchange.url).query)):
        if _KEY_NAME.search(name) and not name.startswith(":"):  # HTTP/2 calls the host :authority.
            yield from _KEY_VALUE.findall(value)
    for name, value in (*exchange.request_headers, *exchange.headers):
        if name in ("cookie", "set-cookie"):
            yield from _COOKIE_VALUE.findall(value if name == "cookie" else value.partition(";")[0])
