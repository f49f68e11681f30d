"""Tells what kind of file this is, and takes the captures out of it."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from turnwire.adapters.registry import detect
from turnwire.blocks.jsontext import encodable
from turnwire.recording.archives import exchanges_in, replies_in
from turnwire.recording.capture import GZIP, MAX_SIZE, SNIFFED, BadInput, Capture, check_size, inflate, unwrap
from turnwire.recording.tape import read_sidecar

_CURL_NOTES = re.compile(rb"^> [A-Z]+ \S+ HTTP/|^ *% Total +% Received", re.MULTILINE)
# A head may follow a body that has no last newline. It cannot lie inside a JSON string, which holds no raw newline.
_HTTP_HEAD = re.compile(
    rb'HTTP/\d(?:\.\d)? (\d{3})[^"<\r\n]{0,200}\r?\n'
    rb"((?:[\w!#$%&'*+.^`|~-]+:[^\n]*\n(?:[ \t]+\S[^\n]*\n)*+)*+)(?:\r?\n|\Z)"
)


def read_path(path: Path) -> list[Capture]:
    """The streams in a file, with their timing if `turnwire record` left it beside them."""
    with path.open("rb") as file:
        captures = read_file(file, encodable(str(path)))
    try:
        sidecar = read_sidecar(path)
    except ValueError as error:
        raise BadInput(str(error)) from error
    if sidecar and len(captures) == 1:
        (capture,) = captures
        capture.status, capture.headers = sidecar.status, sidecar.headers
        capture.exit_code, capture.dropped = sidecar.exit_code, sidecar.dropped
        if sum(size for _, size in sidecar.chunks) == len(capture.body):  # Else someone has edited the recording.
            capture.reads = sidecar.chunks
    return captures


def read_file(file: BinaryIO, source: str) -> list[Capture]:
    data = file.read(MAX_SIZE + 1)
    check_size(len(data), source)
    if not data.startswith(GZIP):
        return _captures(data, source)
    captures = _captures(inflate(data, source), source)
    for capture in captures:
        capture.relative_to = capture.relative_to or "the decompressed file"
    return captures


def _captures(data: bytes, source: str) -> list[Capture]:
    text = data.removeprefix(BOM_UTF8).lstrip()
    if text.startswith(b"HTTP/"):
        return _read_responses(data, source)
    head = text[:SNIFFED]
    if (exchanges := exchanges_in(data, source)) is not None:
        return [capture for _, capture in replies_in(exchanges, source)]
    if _CURL_NOTES.search(head):
        raise BadInput(f"{source} has the notes of curl -v, or curl's progress meter, mixed into it. Use curl -siN.")
    if text.startswith(b"[") and detect(head) == "claude-cli":
        return [_read_array(text, source) or Capture(source=source, body=data)]
    return [Capture(source=source, body=data)]


def _read_array(text: bytes, source: str) -> Capture | None:
    """What `claude --output-format json --verbose` prints. None if the bracket only opens a banner."""
    try:
        frames = msgspec.json.decode(text, type=list[msgspec.Raw])
    except (ValueError, RecursionError):
        return None
    body = b"".join(b" ".join(bytes(frame).splitlines()) + b"\n" for frame in frames)
    return Capture(source=source, body=body, relative_to="the array, with one element a line")


def _read_responses(data: bytes, source: str) -> list[Capture]:
    """The output of `curl -i`, without the responses that only led to the next."""
    responses = list(_responses(data, source))
    if not responses:
        raise BadInput(f"{source} begins like an HTTP response, but its headers do not end with a blank line.")
    return [unwrap(each) for each in responses if each is responses[-1] or not _is_interim(each)]


def _responses(data: bytes, source: str) -> Iterator[Capture]:
    heads = list(_HTTP_HEAD.finditer(data))
    line, counted = 1, 0
    for head, end in zip(heads, [*(head.start() for head in heads[1:]), len(data)], strict=False):
        line, counted = line + data.count(b"\n", counted, head.end()), head.end()
        fields = (field.partition(":") for field in head[2].decode("latin-1").split("\n"))
        yield Capture(
            source=source,
            body=data[head.end() : end],
            first_line=line,
            first_offset=head.end(),
            status=int(head[1]),
            headers={name.lower(): value.strip() for name, _, value in fields},
        )


def _is_interim(response: Capture) -> bool:
    """100 Continue, a proxy's answer to CONNECT, or a redirect."""
    return "location" in response.headers if response.refused else not response.body.strip()
