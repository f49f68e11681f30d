"""Takes the replies of models out of files that hold whole HTTP exchanges, and blanks the keys in them.

A request's headers and query are never shown.
"""

import re
import warnings
from base64 import b64decode
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Struct, convert, field, json

from turnwire.adapters.registry import detect, parser
from turnwire.blocks.jsontext import MAX_DEPTH, decode_leniently, dumps, encodable
from turnwire.classification.redaction import redact_text
from turnwire.recording.bodies import decompressed, unwrap
from turnwire.recording.capture import SNIFFED, BadInput, Capture, SentRequest

ARCHIVE_SUFFIXES = (".har", ".yaml", ".yml", ".json")
_MODEL_PATH = re.compile(
    r"(/v1/messages|/chat/completions|/responses|:(generate|streamGenerate)Content|/converse(-stream)?)/?$"
)
_MODEL_REQUEST = re.compile(rb'"(messages|contents|prompt)":')
_ANY_MODEL_REQUEST = re.compile(rb'"(model|messages?|contents|prompt|inputs?)":')
_NO_REPLY = re.compile(r"embed|rerank|tokens$", re.IGNORECASE)
_KEY_IN_PATH = re.compile(r"(?<=[/:])(?=[\w-]*\d)(?=[\w-]*[A-Za-z\d]{12})[\w-]{20,}")
_STREAM_PATH = re.compile(r":stream|[/-]stream$")
_STREAM_ASKED = re.compile(rb'"stream":\s*true')
_NAMED_REQUESTS = 3
_PYTHON = "tag:yaml.org,2002:python/"
_KEY_NAME = re.compile("auth|key|token|secret|password", re.IGNORECASE)
_KEY_VALUE = re.compile(r"[\w.~+/=-]{8,}")
_COOKIE_VALUE = re.compile(r'=\s*"?([^;,"\s]{16,})')  # Shorter ones are settings, and would blank ordinary words.
# A damaged archive must not pass for a stream, whose every line the page would show, headers included.
_HAR = re.compile(rb'\{\s*"log"\s*:')
_HAR_ANYWHERE = re.compile(rb'"log"\s*:\s*\{\s*"(version|creator|pages|entries)"')
_CASSETTE = re.compile(rb'^(http_)?interactions:|\A\{\s*("\w+":\s*[^\s,]+,\s*)*"(http_)?interactions":', re.MULTILINE)
_ONE_INTERACTION = re.compile(rb'\{\s*"request":\s*\{\s*"method":')  # As Datadog's test agent saves each.


class HttpMessage(NamedTuple):
    headers: list[tuple[str, str]]
    """With their names in lower case."""
    body: bytes | None

    @property
    def content_type(self) -> str:
        return dict(self.headers).get("content-type", "")


class HttpExchange(NamedTuple):
    method: str
    url: str
    request: HttpMessage
    status: int
    response: HttpMessage
    seconds: float | None = None


def archive_kind(data: bytes) -> Literal["HAR file", "cassette"] | None:
    """Tell an archive by its first bytes. None for another kind of file."""
    head = data.removeprefix(BOM_UTF8).lstrip()[:SNIFFED]
    if _HAR.match(head) or (_HAR_ANYWHERE.search(head) and not detect(head)):  # A call's input may have such a key.
        return "HAR file"
    return "cassette" if _CASSETTE.search(head) or _ONE_INTERACTION.match(head) else None


def exchanges_in(data: bytes, source: str) -> list[HttpExchange] | None:
    """Every exchange in a HAR file or a cassette, as it was stored. None for another kind of file."""
    if not (kind := archive_kind(data)):
        return None
    read = _har_exchanges if kind == "HAR file" else _cassette_exchanges
    try:
        return list(read(data.removeprefix(BOM_UTF8)))
    except (RecursionError, ValueError) as error:
        raise BadInput(f"{source} is not a readable {kind}: {error}.") from error


def replies_in(exchanges: Sequence[HttpExchange], source: str) -> list[tuple[HttpExchange, Capture]]:
    """The exchanges with a model, each with its reply, which is decompressed and has its keys blanked."""
    try:
        candidates = [
            (exchange, _capture(exchange, f"{source}, exchange {number}"))
            for number, exchange in enumerate(exchanges, 1)
            if _may_be_to_a_model(exchange)
        ]
    except BadInput:
        raise
    except ValueError as error:
        raise BadInput(f"{source} holds a URL that cannot be read: {error}.") from error
    replies, passed_over = [], []
    for exchange, capture in candidates:
        if _is_reply(exchange, capture):
            replies.append((exchange, capture))
        elif _may_hold_a_reply(capture):
            passed_over.append(f"{capture.source.removeprefix(f'{source}, ')} ({_name_of(capture)})")
    if replies:
        replies[-1][1].passed_over = passed_over
        return replies
    others = list(dict.fromkeys(_name_of(capture) for _, capture in candidates))[:_NAMED_REQUESTS]
    which = f" in a known dialect. It has {', '.join(others)}" if others else ""
    raise BadInput(f"{source} holds no reply from a model{which}.")


def warn_of_gaps(replies: Sequence[Capture], source: str) -> None:
    """For whoever plays replies in order. It is no error, since what was passed over may be only a webhook."""
    if others := ", ".join(other for reply in replies for other in reply.passed_over):
        warnings.warn(
            f"{source} holds no reply in a known dialect in {others}. The replies after that play in its place.",
            stacklevel=1,
        )


def _may_be_to_a_model(exchange: HttpExchange) -> bool:
    """A response that ran in the background is fetched with GET."""
    is_fetched = "/responses/" in exchange.url or re.search("event-?stream", exchange.response.content_type)
    method = exchange.method.upper()
    return exchange.status not in (307, 308) and (method == "POST" or (method == "GET" and bool(is_fetched)))


def _may_hold_a_reply(capture: Capture) -> bool:
    """It is in no known dialect, but it streams or was asked as a model is. A page's telemetry does neither."""
    path, asked = str(capture.request), capture.sent.body if capture.sent else b""
    is_streamed = re.search("stream|ndjson", capture.headers.get("content-type", ""))
    return bool(is_streamed or "/model" in path or _ANY_MODEL_REQUEST.search(asked)) and not _NO_REPLY.search(path)


def _name_of(capture: Capture) -> str:
    """The path of another service, such as a webhook's, may be its key."""
    return _KEY_IN_PATH.sub(lambda key: "*" * len(key[0]), str(capture.request))


def _is_reply(exchange: HttpExchange, capture: Capture) -> bool:
    """At a dialect's own path anything is. Elsewhere it must hold a message, which an embedding or a batch does not."""
    if _MODEL_PATH.search(urlsplit(exchange.url).path):
        return True
    if capture.refused or capture.unreadable:
        return bool(_MODEL_REQUEST.search(exchange.request.body or b""))
    if not (dialect := capture.dialect()):
        return False
    reader = parser(dialect)
    reader.feed(capture.body)
    reader.close()
    is_asked = exchange.method.upper() == "POST" and _MODEL_REQUEST.search(exchange.request.body or b"")
    return any(each.blocks or each.stop for each in reader.tracker.messages) or bool(
        is_asked and reader.tracker.failure
    )


class _Asked(Struct):
    stream: Any = None


def asks_for_stream(path: str, body: bytes) -> bool:
    if _STREAM_PATH.search(path):
        return True
    try:  # Only the outer field counts: a call's input may have one of that name.
        return json.decode(body, type=_Asked).stream is True
    except (ValueError, RecursionError):  # An archive may hold only the start of a long body.
        return bool(_STREAM_ASKED.search(body))


def _capture(exchange: HttpExchange, source: str) -> Capture:
    url, secrets = urlsplit(encodable(exchange.url)), list(_secrets(exchange))
    request = f"{encodable(exchange.method).upper()} {url.netloc.rpartition('@')[2]}{url.path}"
    headers = dict(exchange.request.headers)
    try:
        asked = decompressed(exchange.request.body or b"", source, headers.get("content-encoding", ""))
    except BadInput:  # The reply can be read without it.
        asked = b""
    wants_stream = asks_for_stream(url.path, asked)
    capture = Capture(
        source=source,
        body=exchange.response.body or b"",
        relative_to="the response's body",
        request=redact_text(request, secrets),
        sent=SentRequest(exchange.url, headers, asked, secrets),
        wants_stream=wants_stream or (False if asked or exchange.method.upper() == "GET" else None),
        status=exchange.status or None,
        headers=dict(exchange.response.headers),
        seconds=exchange.seconds,
        unreadable="The file does not hold this response's body." if exchange.response.body is None else None,
    )
    return unwrap(capture, secrets)


def _secrets(exchange: HttpExchange) -> Iterator[str]:
    url = urlsplit(exchange.url)
    for name, value in (*exchange.request.headers, *parse_qsl(url.query), ("password", unquote(url.password or ""))):
        if _KEY_NAME.search(name) and not name.startswith(":"):  # HTTP/2 calls the host :authority.
            yield from _KEY_VALUE.findall(value)
    for name, value in (*exchange.request.headers, *exchange.response.headers):
        if name in ("cookie", "set-cookie"):
            yield from _COOKIE_VALUE.findall(value if name == "cookie" else value.partition(";")[0])


# HAR files, as browsers and proxies save them.

# Browsers keep the five bytes that Python's codec leaves undefined.
_FROM_1252 = {ord(bytes([byte]).decode("cp1252", "ignore") or chr(byte)): byte for byte in range(0x80, 0xA0)}


class _HarField(Struct):
    name: str
    value: str | None = None


class _HarContent(Struct):
    text: str | None = None
    encoding: str | None = None


class _HarMessage(Struct, kw_only=True):
    headers: list[_HarField] | None = None
    cookies: list[_HarField] | None = None


class _HarRequest(_HarMessage, rename="camel"):
    method: str
    url: str
    post_data: _HarContent | None = None


class _HarResponse(_HarMessage):
    status: int
    content: _HarContent | None = None


class _HarEvent(Struct, rename="camel"):
    event_name: str = "message"
    data: str | None = None


class _HarEntry(Struct):
    request: _HarRequest
    response: _HarResponse
    time: float | None = None
    events: list[_HarEvent] | None = field(default=None, name="_eventSourceMessages")


class _HarLog(Struct):
    entries: list[_HarEntry]


class _Har(Struct):
    log: _HarLog


def _har_exchanges(data: bytes) -> Iterator[HttpExchange]:
    for entry in convert(decode_leniently(data), _Har, strict=False).log.entries:
        request, response = entry.request, entry.response
        sent, received = _har_message(request, request.post_data), _har_message(response, response.content)
        if entry.events and not received.body:
            received = received._replace(body=_stream_of(entry.events))
        if received.body and not (response.content and response.content.encoding):
            received = received._replace(body=_as_sent(received.body, received.content_type))
        seconds = entry.time / 1000 if entry.time and entry.time > 0 else None
        yield HttpExchange(request.method, request.url, sent, response.status, received, seconds)


def _har_message(message: _HarMessage, content: _HarContent | None) -> HttpMessage:
    headers = [(each.name.lower(), each.value or "") for each in message.headers or ()]
    cookies = [("cookie", f"={cookie.value}") for cookie in message.cookies or ()]
    return HttpMessage(headers + cookies, _har_body(content))


def _har_body(content: _HarContent | None) -> bytes | None:
    if content is None or content.text is None:
        return None
    return b64decode(content.text) if content.encoding == "base64" else content.text.encode(errors="replace")


def _as_sent(body: bytes, content_type: str) -> bytes:
    """Chrome saves a stream that names no charset as if it were Windows-1252, which turns é into Ã©."""
    if not body.isascii() and content_type.startswith("text/") and "charset" not in content_type.lower():
        with suppress(UnicodeError):  # It was saved rightly.
            return body.decode().translate(_FROM_1252).encode("latin-1").decode().encode()
    return body


def _stream_of(events: list[_HarEvent]) -> bytes | None:
    """Chrome may keep a stream's events and not its body. A sanitised export keeps only their names."""
    frames = (
        f"event: {event.event_name}\ndata: " + event.data.replace("\n", "\ndata: ") + "\n\n"
        for event in events
        if event.data
    )
    return "".join(frames).encode(errors="replace") or None


# The cassettes of vcrpy, old and new, and those of Ruby's VCR and go-vcr.


class _VcrMessage(Struct, kw_only=True):
    headers: dict[str, Any] | None = None
    body: Any = None
    content: Any = None
    parsed_body: Any = None


class _VcrRequest(_VcrMessage):
    method: str
    uri: str = ""
    url: str = ""


class _VcrStatus(Struct):
    code: int


class _VcrResponse(_VcrMessage):
    status: _VcrStatus | int | str = 0
    """go-vcr's is a phrase, beside `code`."""
    code: int = 0
    status_code: int = 0


class _VcrInteraction(Struct):
    request: _VcrRequest
    response: _VcrResponse


class _VcrCassette(Struct):
    interactions: list[_VcrInteraction] | None = None
    http_interactions: list[_VcrInteraction] | None = None


def _cassette_exchanges(data: bytes) -> Iterator[HttpExchange]:
    loaded = decode_leniently(data) if data.lstrip().startswith(b"{") else _load_yaml(data)
    is_single = isinstance(loaded, dict) and "request" in loaded
    cassette = convert({"interactions": [loaded]} if is_single else loaded, _VcrCassette, strict=False)
    for interaction in cassette.interactions or cassette.http_interactions or ():
        request, response = interaction.request, interaction.response
        status = response.status.code if isinstance(response.status, _VcrStatus) else response.status
        status = response.code or response.status_code or int(status)
        url = request.uri or request.url
        yield HttpExchange(request.method, url, _vcr_message(request), status, _vcr_message(response))


def _vcr_message(message: _VcrMessage) -> HttpMessage:
    headers = [
        (name.lower(), value.decode("latin-1") if isinstance(value, bytes) else str(value))
        for name, values in (message.headers or {}).items()
        for value in (values if isinstance(values, list) else [values])
    ]
    return HttpMessage(headers, _vcr_body(message))


def _vcr_body(message: _VcrMessage) -> bytes | None:
    if message.parsed_body is not None:
        try:
            return dumps(message.parsed_body).encode(errors="replace")
        except TypeError as error:  # YAML has values, such as dates, that JSON lacks.
            raise ValueError(f"a parsed_body is not JSON: {error}") from None
    match message.content if message.body is None else message.body:
        case {"base64_string": str(encoded)}:
            return b64decode(encoded)
        case str(text) if text.startswith("base64:"):
            return b64decode(text.removeprefix("base64:"))
        case {"string": str(text)} | str(text):
            return text.encode(errors="replace")
        case {"string": bytes(data)} | bytes(data):
            return data
    return None


def _header_name(loader: Any, _: str, node: Any) -> str:
    fields = loader.construct_mapping(node, deep=True) if node.id == "mapping" else {}
    return "".join(map(str, fields.get("args") or loader.construct_sequence(node)))


def _load_yaml(data: bytes) -> Any:
    import yaml

    loader: Any = type("Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
    loader.add_constructor("!binary", loader.construct_yaml_binary)  # Ruby's spelling of !!binary.
    loader.add_constructor(f"{_PYTHON}unicode", loader.construct_yaml_str)
    for way in ("apply", "new"):  # vcrpy pickles the names of aiohttp's headers. Only their text is taken.
        loader.add_multi_constructor(f"{_PYTHON}object/{way}:multidict.", _header_name)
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
