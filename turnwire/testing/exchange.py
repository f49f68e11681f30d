"""An HTTP request to a fake, and the choice of its answer."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import decode, decode_leniently
from turnwire.testing.lookups import count_answer, is_count, is_lookup, models_answer
from turnwire.testing.parts import Cue
from turnwire.testing.playlist import Item, Playlist
from turnwire.testing.prompts import last_message
from turnwire.testing.referee import RequestFinding, check_request
from turnwire.testing.referee.binding import Signatures
from turnwire.testing.referee.detection import vendor_at
from turnwire.testing.referee.refusals import error_body, overflow
from turnwire.testing.referee.review import Node
from turnwire.testing.referee.verdict import vendor_of
from turnwire.testing.reply import HttpError, Reply
from turnwire.testing.script import ResponseHead, Script
from turnwire.testing.steps import Send, Step
from turnwire.testing.waiting import Flag
from turnwire.testing.wires.framing import encode

_BYTES_PER_TOKEN = 4
_SIGNING = ("anthropic", "converse")
"""The dialects that reach Claude, whose signed thinking can go stale."""
_DIALECT_BY_ENDING = {
    "/messages": "anthropic",
    ":rawPredict": "anthropic",
    ":streamRawPredict": "anthropic",
    "/chat/completions": "openai-chat",
    "/responses": "openai-responses",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
    "/converse": "converse",
    "/converse-stream": "converse",
}


@dataclass(eq=False, repr=False)
class HttpRequest:
    """Records one request to a fake API, for the test to check. `ReplayServer.requests` holds them.

    Attributes:
        method: With `path`, `query` and `body`, the request as it came.
        headers: Its headers, whose names are looked up in any case.
        connection: Requests that shared a connection share this number.
        closed: The connection has closed.
        finished: The response is over, for whatever reason.
        left_early: The client hung up before the response had ended.
        findings: Why the fake refused it. Only one that is strict or has a window refuses any.
        status: The status of its response.
        answered_by: The file of the recording that answered it, or the file and line of the script.
        mistake: Why nothing could answer it, which fails the test.
    """

    method: str
    path: str
    query: dict[str, str]
    headers: Mapping[str, str]
    body: bytes
    connection: int = 0
    closed: Flag = field(default_factory=Flag)
    finished: Flag = field(default_factory=Flag)
    left_early: bool = False
    findings: list[RequestFinding] = field(default_factory=list)
    status: int | None = None
    answered_by: str | None = None
    mistake: str | None = None

    @cached_property
    def json(self) -> Any:
        """The body, parsed."""
        try:
            return decode(self.body)
        except ValueError:  # Half a surrogate pair, or else no JSON at all.
            return decode_leniently(self.body)

    @property
    def dialect(self) -> str | None:
        """The dialect that its path names. None if this is no request for a model's reply."""
        return _dialect_at(self.path) if self.method == "POST" else None

    @property
    def model(self) -> str | None:
        """The model that its path or its body names."""
        if self.dialect == "converse":
            return self.path.partition("/model/")[2].rpartition("/")[0]
        if not self.path.endswith(("/messages", "/completions", "/responses")):
            return self.path.rpartition("/")[2].rpartition(":")[0] or None
        try:
            return Node(self.json, [])["model"].text or None
        except (ValueError, RecursionError):
            return None

    @property
    def prompt(self) -> str:
        """The text of its last message, which may be a round of tools' results."""
        return last_message(self.json) if self.body else ""

    @property
    def tokens(self) -> int:
        """Its size as a fake counts it, at four bytes of the body to a token."""
        return math.ceil(len(self.body) / _BYTES_PER_TOKEN)

    def __repr__(self) -> str:
        return f"request {self.method} {self.path}"


class HttpPlaylist(Playlist[HttpRequest]):
    """Answers HTTP requests with its scripts, or with the API's own refusal. `ReplayServer` describes the arguments."""

    def __init__(
        self,
        *scripts: Item[HttpRequest],
        always: Item[HttpRequest] | None = None,
        strict: bool = False,
        window: int | None = None,
        vendor: str | None = None,
    ) -> None:
        if window is not None and window < 1:
            raise ValueError(f"A window is a number of tokens, at least 1; not {window}.")
        super().__init__(*scripts, always=always)
        self.strict = strict
        self.window = window
        self.vendor = vendor
        self.counted: list[HttpRequest] = []
        self._signatures = Signatures()

    def _answer(self, request: HttpRequest) -> tuple[ResponseHead, list[Step]]:
        """Give the next script's response. Refusals use no script, nor do probes of other paths, which CLIs make."""
        dialect = request.dialect
        if dialect is None and is_lookup(request.method, request.path):
            return ResponseHead(headers={"content-type": "application/json"}), [Send(encode(self._look_up(request)))]
        if dialect is None:
            advice = f"Replies are given to a POST whose path ends in one of {', '.join(_DIALECT_BY_ENDING)}."
            return self._response(HttpError(404, advice), Cue("anthropic"))
        try:
            if refusal := self._refusal(request, dialect):
                return self._response(refusal, Cue(dialect))
            script = self.take(request)
            request.answered_by = script.origin
            head, steps = self._response(script, _cue(request, dialect, self.played))
            if self.strict and dialect in _SIGNING:
                reply = b"".join(step.data for step in steps if isinstance(step, Send))
                self._signatures.issue(Node(request.json, []), request.model or "", reply)
            return head, steps
        except Exception as mistake:
            self.report(mistake)
            request.mistake = str(mistake)
            return self._response(HttpError(400, str(mistake)), Cue(dialect))

    def _response(self, script: Script, cue: Cue) -> tuple[ResponseHead, list[Step]]:
        return script.head(cue), script.steps(cue)

    def _look_up(self, request: HttpRequest) -> Json:
        if is_count(request.path):
            self.counted.append(request)
            return count_answer(request.path, request.tokens)
        scripts = (*self._when.values(), *self.unplayed, self.always)
        named = [script.model for script in scripts if isinstance(script, Reply) and script.model]
        return models_answer(request.path, request.headers, named)

    def _vendor_of(self, request: HttpRequest) -> str | None:
        is_vertex = "/publishers/" in request.path
        return self.vendor or ("vertex" if is_vertex else vendor_at(request.headers.get("host", "")))

    def _refusal(self, request: HttpRequest, dialect: str) -> HttpError | None:
        if not self.strict and self.window is None:
            return None
        named = self._vendor_of(request)
        vendor = vendor_of(dialect, named, request.model or "")
        request.findings = self._findings(request, dialect, named) if self.strict else []
        tokens = request.tokens
        if self.window is not None and tokens > self.window:
            request.findings.append(overflow(dialect, vendor, tokens, self.window))
        if not request.findings:
            return None
        first = request.findings[0]
        return HttpError(first.status, first.message, body=json.dumps(error_body(dialect, vendor, first)).encode())

    def _findings(self, request: HttpRequest, dialect: str, vendor: str | None) -> list[RequestFinding]:
        try:
            body = request.json
        except (ValueError, RecursionError) as error:
            words = f"The request body is not valid JSON: {error}"
            return [RequestFinding("shape", "", words, words)]
        findings = check_request(dialect, body, vendor, model=request.model, headers=request.headers)
        if dialect in _SIGNING and not findings:
            self._signatures.check(Node(body, findings), request.model or "")
        return findings


@lru_cache(64)
def _dialect_at(path: str) -> str | None:
    endings = () if is_count(path) else _DIALECT_BY_ENDING.items()
    return next((dialect for ending, dialect in endings if path.endswith(ending)), None)


def _cue(request: HttpRequest, dialect: str, serial: int) -> Cue:
    if not request.body:
        return Cue(dialect, serial)
    body = request.json
    if dialect in ("gemini", "converse"):
        is_streamed = request.path.endswith((":streamGenerateContent", "/converse-stream"))
        return Cue(dialect, serial, request.model, stream=is_streamed)
    usage = (body.get("stream_options") or {}).get("include_usage", False)
    return Cue(dialect, serial, body.get("model"), stream=bool(body.get("stream")), usage=usage)
