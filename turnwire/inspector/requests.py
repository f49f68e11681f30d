"""Says why an API refuses a request, whether that is a file of its own or lies in an archive."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import decode_leniently, dumps, encodable, too_deep
from turnwire.classification.failure import Failure
from turnwire.classification.redaction import redact_text
from turnwire.recording.capture import SNIFFED, BadInput, Capture

_JSON_OBJECT = re.compile(r'\s*\{(?!\s*"log")')  # A HAR file is too large to parse twice.
_LOG_START = re.compile(r'\s*\{"time": ?[\d.]+, ?"method": ?"\w+", ?"path":')
_REQUEST_START = re.compile(r'\s*\{[^{[]*?"(messages|contents|input)"\s*:\s*["[]')
_NOT_A_REQUEST = re.compile(r'"(type|projectHash)"')  # Frames have a type, and a chat of Gemini CLI has messages too.
_PATHS = {
    "/v1/messages": "anthropic",
    "/chat/completions": "openai-chat",
    "/responses": "openai-responses",
    "enerateContent": "gemini",
    "/converse": "converse",
    "/converse-stream": "converse",
}
_MODEL_IN_PATH = re.compile(r"/models/([^/:]+)|/model/(.+)/[^/]+$")
_POINTER = re.compile(r"\b(messages|contents|input)(?:\.\[?|\[)(\d{1,9})")
_SETTINGS = ("model", "modelId", "max_tokens", "stream", "tools", "generationConfig", "inferenceConfig")
_REFUSALS = (400, 413, 422)
_EXCERPT = 200


class RequestNote(Struct, frozen=True):
    kind: str
    path: str
    text: str


class RequestReport(Struct):
    source: str
    dialect: str
    vendor: str | None
    model: str | None
    findings: list[RequestNote]
    remarks: list[RequestNote]


class RequestFile(NamedTuple):
    source: str
    body: Json
    dialect: str
    vendor: str | None = None
    model: str | None = None
    """Where the body names none, or is overruled."""
    secrets: Sequence[str] = ()

    @property
    def model_name(self) -> str | None:
        named = self.body.get("model") or self.body.get("modelId")
        return self.model or (named if isinstance(named, str) else None)

    def note(self, kind: str, path: str, text: str) -> RequestNote:
        return RequestNote(kind, self.harmless(path), self.harmless(text))

    def harmless(self, text: str) -> str:
        """Blank the keys in a part of this request. Do so before it is shortened, which could leave half of one."""
        return redact_text(encodable(text), self.secrets)


def requests_in(data: bytes, source: str, *, has_dialect: bool = False) -> list[RequestFile]:
    """The requests in a body or a replay server's log, and none in another file. One who names a dialect knows best."""
    head = data[:SNIFFED].decode("utf-8-sig", "replace")
    if _LOG_START.match(head):
        if not (logged := list(_logged(data, source))):
            raise BadInput(f"{source} is a replay server's log, but holds no request to a model.")
        return logged
    if not _JSON_OBJECT.match(head) or _NOT_A_REQUEST.search(re.split(r"[\[{]", head, maxsplit=2)[1]):
        return []
    try:
        body = decode_leniently(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        if _REQUEST_START.match(head):
            raise BadInput(f"{source} begins as a request, but is not one JSON object: {error}.") from error
        return []
    from turnwire.testing.referee.detection import dialect_of  # A stream, the usual input, needs no referee.

    dialect = dialect_of(body) if "projectHash" not in body and (has_dialect or _is_for_a_model(body)) else None
    return [RequestFile(source, body, dialect)] if dialect else []


def _logged(log: bytes, source: str) -> Iterator[RequestFile]:
    for number, line in enumerate(log.splitlines(), 1):
        if not line.strip():
            continue
        try:
            entry = decode_leniently(line.decode("utf-8-sig"))
            path, body = entry["path"], entry["body"]
        except (ValueError, RecursionError, KeyError, TypeError) as error:
            raise BadInput(f"{source} is a replay server's log, but line {number} is no request.") from error
        if isinstance(body, dict) and (request := _request_to(str(path), body, f"{source}:{number}")):
            yield request


def _is_for_a_model(body: Json) -> bool:
    """Many files have `messages`, `contents` or an `input`: a chat's export, a translation, a build's settings."""
    lists = [value for key in ("messages", "contents", "input") if isinstance(value := body.get(key), list)]
    items = (item for each in lists for item in each if isinstance(item, dict))
    return not body.keys().isdisjoint(_SETTINGS) or any("role" in item or "parts" in item for item in items)


def sent_request(capture: Capture) -> RequestFile | None:
    """The request that a capture answers, if that is known and in one of the APIs' dialects."""
    if not (capture.sent and (body := _body_of(capture))):
        return None
    return _request_to(capture.sent.url, body, capture.source, capture.sent.secrets)


def _request_to(address: str, body: Json, source: str, secrets: Sequence[str] = ()) -> RequestFile | None:
    from turnwire.testing.referee.detection import dialect_of, vendor_at

    url = urlsplit(address)
    path = unquote(url.path).rstrip("/")
    dialect = next((name for end, name in _PATHS.items() if path.endswith(end)), None)
    if not (dialect := dialect or (None if path.lower().endswith("tokens") else dialect_of(body))):  # Nor a count.
        return None
    model = _MODEL_IN_PATH.search(path)
    host = url.hostname or ""
    vendor = "bedrock" if host.startswith("bedrock") else vendor_at(host)
    return RequestFile(source, body, dialect, vendor, model and (model[1] or model[2]), secrets)


def forces_a_call(capture: Capture) -> bool | None:
    """Whether a Chat Completions request leaves the model no choice but to call. None if it is not known."""
    if not (body := _body_of(capture)):
        return None
    return (body.get("tool_choice") or body.get("function_call")) not in (None, "auto", "none")


def refusal_notes(capture: Capture, failure: Failure | None) -> Iterator[RequestNote]:
    """For a request that was refused: the referee's findings, and the messages that it or the API points at."""
    if not (failure and capture.status in _REFUSALS and (request := sent_request(capture))):
        return
    verdict = verdict_on(request)
    for note in verdict:
        yield RequestNote(note.kind, note.path, f"In the request, at {note.path or 'the top'}: {note.text}")
    by_api = _POINTER.findall(capture.body.decode(errors="replace"))
    for key, index in dict.fromkeys(by_api or [each for note in verdict for each in _POINTER.findall(note.path)]):
        messages = request.body.get(key)
        if isinstance(messages, list) and int(index) < len(messages):
            text = request.harmless(dumps(messages[int(index)]))
            shown = text[:_EXCERPT] + "…" * (len(text) > _EXCERPT)
            who = "The API points at" if by_api else "The referee points at"
            yield RequestNote("message-refused", f"{key}[{index}]", f"{who} {key}[{index}] of the request: {shown}")


def verdict_on(request: RequestFile) -> list[RequestNote]:
    from turnwire.testing.referee.verdict import check_request

    body = _blanked(request.body, request) if request.secrets else request.body
    found = check_request(request.dialect, body, request.vendor, model=request.model_name)
    return [request.note(each.kind, each.path, each.text) for each in found]


def _blanked(body: Json, request: RequestFile) -> Any:
    """The referee shortens the values that it quotes, so a key must be gone before it reads them."""
    text = dumps(body)
    for secret in request.secrets:
        text = text.replace(secret, "*" * len(secret))
    try:
        return decode_leniently(text)
    except ValueError:  # A key of digits alone was one of the body's numbers.
        return body


def _body_of(capture: Capture) -> Json | None:
    try:
        body = decode_leniently(capture.sent.body) if capture.sent else None
    except (ValueError, RecursionError):
        return None
    return body if isinstance(body, dict) and not too_deep(body) else None
