"""HAR files, as browsers and proxies save them."""

from base64 import b64decode
from collections.abc import Iterator

from msgspec import Struct, convert, field

from turnwire.blocks.jsontext import decode_leniently
from turnwire.inspector.archives.exchange import Exchange, Fields


class _Field(Struct):
    name: str
    value: str | None = None


class _Content(Struct):
    text: str | None = None
    encoding: str | None = None


class _Message(Struct, kw_only=True):
    headers: list[_Field] | None = None
    cookies: list[_Field] | None = None


class _Request(_Message, rename="camel"):
    method: str
    url: str
    post_data: _Content | None = None


class _Response(_Message):
    status: int
    content: _Content | None = None


class _ServerEvent(Struct, rename="camel"):
    event_name: str = "message"
    data: str | None = None


class _Entry(Struct):
    request: _Request
    response: _Response
    time: float | None = None
    events: list[_ServerEvent] | None = field(default=None, name="_eventSourceMessages")


class _Log(Struct):
    entries: list[_Entry]


class _Har(Struct):
    log: _Log


def har_exchanges(data: bytes) -> Iterator[Exchange]:
    for entry in convert(decode_leniently(data), _Har, strict=False).log.entries:
        request, response = entry.request, entry.response
        body = _body(response.content)
        yield Exchange(
            request.method,
            request.url,
            _fields(request),
            _body(request.post_data),
            response.status,
            _fields(response),
            _stream_of(entry.events) if entry.events and not body else body,
            entry.time / 1000 if entry.time and entry.time > 0 else None,
        )


def _fields(message: _Message) -> Fields:
    headers = [(each.name.lower(), each.value or "") for each in message.headers or ()]
    return headers + [("cookie", f"={cookie.value}") for cookie in message.cookies or ()]


def _body(content: _Content | None) -> bytes | None:
    if content is None or content.text is None:
        return None
    return b64decode(content.text) if content.encoding == "base64" else content.text.encode(errors="replace")


def _stream_of(events: list[_ServerEvent]) -> bytes | None:
    """Chrome may keep a stream's events and not its body. A sanitised export keeps only their names."""
    frames = (
        f"event: {event.event_name}\ndata: " + event.data.replace("\n", "\ndata: ") + "\n\n"
        for event in events
        if event.data
    )
    return "".join(frames).encode(errors="replace") or None
