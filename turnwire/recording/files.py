"""Tells what kind of file this is, and takes the captures out of it, for `inspect`, `parse` and `replay:`."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec

from turnwire.adapters.parsing.eventstream import is_event_stream
from turnwire.adapters.registry import detect
from turnwire.blocks.jsontext import encodable, input_of
from turnwire.recording.archives import exchanges_in, replies_in
from turnwire.recording.bodies import decompressed, unframe, unwrap
from turnwire.recording.capture import (
    HEAD,
    LINE,
    MAX_SIZE,
    SNIFFED,
    BadInput,
    Capture,
    check_size,
    divided,
    is_indented,
    objects_in,
)
from turnwire.recording.events import events_capture
from turnwire.recording.logs import container_output, leading_json, streams_in_log
from turnwire.recording.tape import read_sidecar
from turnwire.recording.transcripts import GEMINI_OUTPUT, turns_in

_CURL_NOTES = re.compile(rb"^> [A-Z]+ \S+ HTTP/|^ *% Total +% Received", re.MULTILINE)
# A head may follow a body that has no last newline. It cannot lie inside a JSON string, which holds no raw newline.
_HTTP_HEAD = re.compile(
    rb'HTTP/\d(?:\.\d)? (\d{3})[^"<\r\n]{0,200}\r?\n'
    rb"((?>[\w!#$%&'*+.^`|~-]+:[^\n]*\n(?>[ \t]+\S[^\n]*\n)*+)*+)(?:\r?\n|\Z)"
)
_OBJECT = re.compile(rb"^(?:\xef\xbb\xbf)?(?=\{)", re.MULTILINE)
_ARRAY = re.compile(rb"\[\s*\{")
_TRANSCRIPT_KEY = re.compile(rb'"(parentUuid|session_meta|projectHash)"')
_GEMINI_CHAT = re.compile(rb'\{\s+"sessionId":[^{[]*"projectHash":[^{[]*"messages":')
_FIRST_LINES = 5


class _GeminiChat(msgspec.Struct, rename="camel"):
    session_id: str
    project_hash: str
    messages: list[msgspec.Raw]


def read_path(path: Path) -> list[Capture]:
    """The streams in a file, with their timing if `turnwire record` left it beside them."""
    source = encodable(str(path))
    with path.open("rb") as file:
        return beside(path, captures_in(*decoded(file.read(MAX_SIZE + 1), source), source))


def beside(path: Path, captures: list[Capture]) -> list[Capture]:
    """Add to a file's captures what its sidecar says."""
    try:
        sidecar = read_sidecar(path)
    except ValueError as error:
        raise BadInput(str(error)) from error
    if sidecar and len(captures) == 1:
        (capture,) = captures
        capture.status, capture.headers = sidecar.status, sidecar.headers
        capture.exit_code, capture.dropped = sidecar.exit_code, sidecar.dropped
        capture.wants_stream = False if sidecar.whole else capture.wants_stream
        if sum(size for _, size in sidecar.chunks) == len(capture.body):  # Else someone has edited the recording.
            capture.reads = sidecar.chunks
    return captures


def decoded(data: bytes, source: str) -> tuple[bytes, str | None]:
    """A file's bytes, decompressed and in UTF-8. If they changed, also what places in them count from."""
    check_size(len(data), source)
    plain = decompressed(data, source, "br" if source.endswith(".br") else "")
    encoding = json.detect_encoding(plain)
    if encoding.startswith("utf-8") or is_event_stream(plain):
        return _with_line_feeds(plain), None if plain is data else "the decompressed file"
    return _with_line_feeds(plain.decode(encoding, "replace").encode()), "the file as UTF-8"


def _with_line_feeds(data: bytes) -> bytes:
    """A CR ends lines only in a text that has no other ending, apart from one that an editor put last."""
    has_only_returns = data.find(b"\n", 0, -2) < 0 <= data.find(b"\r", 0, -2)
    return data.replace(b"\r", b"\n") if has_only_returns and not is_event_stream(data) else data


def captures_in(data: bytes, relative_to: str | None, source: str) -> list[Capture]:
    """The streams in what `decoded` gave."""
    if (printed := container_output(data.removeprefix(BOM_UTF8), source)) is not None:
        data, relative_to = printed, "what the container printed"
    captures = _captures(data, source)
    for capture in captures:
        capture.relative_to = capture.relative_to or relative_to
        if not capture.sent:  # Only its name or its content type can show that a stream was expected.
            capture.wants_stream = (
                source.endswith(".sse") or "stream" in capture.headers.get("content-type", "") or None
            )
    return captures


def is_bare(head: bytes) -> bool:
    """Whether input that begins so is a stream and nothing else, which a parser can take as it arrives."""
    try:
        first, *others = captures_in(*decoded(head, ""), "")
    except BadInput:
        return False
    is_document = is_indented(head) or head.removeprefix(BOM_UTF8).lstrip().startswith(b"[{")
    return first.body is head and not (others or first.wire or (is_document and detect(head) != "gemini"))


def _captures(data: bytes, source: str) -> list[Capture]:
    text = data.removeprefix(BOM_UTF8).lstrip()
    head, whole = text[:SNIFFED], Capture(source=source, body=data)
    if not text:
        return [Capture(source=source, body=b"")]
    if is_event_stream(data) or text.startswith((b"data:", b"event:")):
        return [unframe(whole)]
    if text.startswith(b"HTTP/"):
        return _read_responses(data, source)
    if (exchanges := exchanges_in(data, source)) is not None:
        return [capture for _, capture in replies_in(exchanges, source)]
    if _CURL_NOTES.search(head):
        raise BadInput(f"{source} has the notes of curl -v, or curl's progress meter, mixed into it. Use curl -siN.")
    if _ARRAY.match(text) and (detect(head) == "claude-cli" or _TRANSCRIPT_KEY.search(head) or _has_replies(text)):
        return _read_array(text, source)
    if b'"projectHash"' in head + text[-SNIFFED:] and (turns := _read_chat(text, source)):
        return turns
    if events := events_capture(data, source):
        return [events]
    if turns := turns_in(data, source):
        return turns
    if _is_gemini_output(data):
        whole.wire = GEMINI_OUTPUT
        return [whole]
    return [reply for capture in streams_in_log(data, source) or [whole] for reply in _replies_apart(capture)]


def _is_whole_reply(value: object) -> bool:
    match value:
        case {"choices": [{"message": dict()} as choice, *_]}:
            return "delta" not in choice
        case {"type": "message", "content": list(), "stop_reason": _} | {"object": "response"}:
            return True
        case {"output": {"message": dict()}, "stopReason": _}:
            return True
    return False


def _replies_apart(capture: Capture) -> list[Capture]:
    """A script may save or log one whole reply after another. To a parser they would be snapshots of the first."""
    if not any(_is_whole_reply(value) for _, value in islice(objects_in(capture.body), _FIRST_LINES)):
        return [capture]
    starts, is_over = [], False
    for line, value in objects_in(capture.body):
        is_whole = _is_whole_reply(value)
        if is_over and (is_whole or detect(line[1])):
            starts.append(line.start(1))
            is_over = False
        is_over = is_over or is_whole
    return divided(capture, starts, "reply")


def _has_replies(array: bytes) -> bool:
    return _is_whole_reply(leading_json(array[1:HEAD].lstrip())[0])


def _is_gemini_output(data: bytes) -> bool:
    """Whether the first object is what `gemini --output-format json` prints. Its stderr may come before that."""
    start = _OBJECT.search(data, 0, HEAD)
    line = LINE.match(data, start.end()) if start else None
    match input_of(line[1].decode(errors="replace"), "cut") if line else None:
        case {"response": str(), "stats": dict()}:
            return True
        case {"session_id": str(), "error": dict(), **others}:
            return "type" not in others
    return False


def _read_array(text: bytes, source: str) -> list[Capture]:
    """What `claude --output-format json --verbose` prints, or a transcript or whole replies that were gathered."""
    try:
        body = _one_a_line(msgspec.json.decode(text, type=list[msgspec.Raw]))
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{source} begins as an array of replies or of a CLI's lines, but is not whole: {error}."
        ) from error
    captures = turns_in(body, source) or _replies_apart(Capture(source=source, body=body))
    for capture in captures:
        capture.relative_to = "the array, with one element a line"
    return captures


def _read_chat(text: bytes, source: str) -> list[Capture]:
    """Older releases of Gemini CLI keep a chat as one object. There are no turns in anything else."""
    try:
        chat = msgspec.json.decode(text, type=_GeminiChat)
    except (ValueError, RecursionError) as error:
        if _GEMINI_CHAT.match(text):
            raise BadInput(f"{source} is not a readable chat of Gemini CLI: {error}.") from error
        return []
    header = msgspec.json.encode(_GeminiChat(chat.session_id, chat.project_hash, []))
    turns = turns_in(header + b"\n" + _one_a_line(chat.messages), source)
    for turn in turns:
        turn.relative_to = "the chat, with one message a line after the first"
    return turns


def _one_a_line(values: list[msgspec.Raw]) -> bytes:
    return b"".join(b" ".join(bytes(value).splitlines()) + b"\n" for value in values)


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
