"""The cassettes of vcrpy, old and new, and those of Ruby's VCR and go-vcr."""

from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, convert

from turnwire.blocks.jsontext import MAX_DEPTH, decode_leniently, dumps
from turnwire.inspector.archives.exchange import Exchange, Fields


class _Message(Struct, kw_only=True):
    headers: dict[str, Any] | None = None
    body: Any = None
    content: Any = None
    parsed_body: Any = None


class _Request(_Message):
    method: str
    uri: str = ""
    url: str = ""


class _Status(Struct):
    code: int


class _Response(_Message):
    status: _Status | int | str = 0
    """go-vcr's is a phrase, beside `code`."""
    code: int = 0
    status_code: int = 0


class _Interaction(Struct):
    request: _Request
    response: _Response


class _Cassette(Struct):
    interactions: list[_Interaction] | None = None
    http_interactions: list[_Interaction] | None = None


def cassette_exchanges(data: bytes) -> Iterator[Exchange]:
    loaded = decode_leniently(data) if data.lstrip().startswith(b"{") else _load_yaml(data)
    cassette = convert(loaded, _Cassette, strict=False)
    for interaction in cassette.interactions or cassette.http_interactions or ():
        request, response = interaction.request, interaction.response
        status = response.status.code if isinstance(response.status, _Status) else response.status
        yield Exchange(
            request.method,
            request.uri or request.url,
            _fields(request),
            _body(request),
            response.code or response.status_code or int(status),
            _fields(response),
            _body(response),
        )


def _fields(message: _Message) -> Fields:
    return [
        (name.lower(), value.decode("latin-1") if isinstance(value, bytes) else str(value))
        for name, values in (message.headers or {}).items()
        for value in (values if isinstance(values, list) else [values])
    ]


def _body(message: _Message) -> bytes | None:
    if message.parsed_body is not None:
        try:
            return dumps(message.parsed_body).encode(errors="replace")
        except TypeError as error:  # YAML has values, such as dates, that JSON lacks.
            raise ValueError(f"a parsed_body is not JSON: {error}") from None
    match message.content if message.body is None else message.body:
        case {"base64_string": str(encoded)}:
            return b64decode(encoded)
        case {"string": str(text)} | str(text):
            return text.encode(errors="replace")
        case {"string": bytes(data)} | bytes(data):
            return data
    return None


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
