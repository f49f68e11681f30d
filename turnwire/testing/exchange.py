"""An HTTP request to a fake, and the choice of its answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from turnwire.blocks.jsontext import decode_leniently
from turnwire.testing.parts import Cue
from turnwire.testing.playlist import Playlist
from turnwire.testing.reply import HttpError
from turnwire.testing.script import Head, Script
from turnwire.testing.steps import Step
from turnwire.testing.waiting import Flag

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
    """Records one request to a fake API, for the test to check. `ReplayServer.requests` holds them."""

    method: str
    path: str
    query: dict[str, str]
    headers: Mapping[str, str]
    """Looked up in any case."""
    body: bytes
    connection: int = 0
    """Requests that shared a connection share this number."""
    closed: Flag = field(default_factory=Flag)
    """The connection has closed."""
    finished: Flag = field(default_factory=Flag)
    """The response is over, for whatever reason."""
    left_early: bool = False
    """The client hung up before the response had ended."""

    @cached_property
    def json(self) -> Any:
        """The body, parsed."""
        return decode_leniently(self.body)

    @property
    def dialect(self) -> str | None:
        """The dialect that its path names. None if this is no request for a model's reply."""
        endings = _DIALECT_BY_ENDING.items() if self.method == "POST" else ()
        return next((dialect for ending, dialect in endings if self.path.endswith(ending)), None)

    def __repr__(self) -> str:
        return f"request {self.method} {self.path}"


def answer(playlist: Playlist[HttpRequest], request: HttpRequest) -> tuple[Head, list[Step]]:
    """The next script's response. Probes of other paths, which CLIs make, get a 404 and use no script."""
    if request.dialect is None:
        advice = f"Replies are given to a POST whose path ends in one of {', '.join(_DIALECT_BY_ENDING)}."
        return _response(HttpError(404, advice), Cue("anthropic"))
    try:
        script = playlist.take(request)
        return _response(script, _cue(request, request.dialect, playlist.played))
    except Exception as mistake:
        playlist.report(mistake)
        return _response(HttpError(400, str(mistake)), Cue(request.dialect))


def _response(script: Script, cue: Cue) -> tuple[Head, list[Step]]:
    return script.head(cue), script.steps(cue)


def _cue(request: HttpRequest, dialect: str, serial: int) -> Cue:
    if not request.body:
        return Cue(dialect, serial)
    body = request.json
    if dialect == "gemini":
        model, _, action = request.path.rpartition("/")[2].rpartition(":")
        return Cue(dialect, serial, model, stream=action == "streamGenerateContent")
    if dialect == "converse":
        model, _, action = request.path.partition("/model/")[2].rpartition("/")
        return Cue(dialect, serial, model, stream=action == "converse-stream")
    usage = (body.get("stream_options") or {}).get("include_usage", False)
    return Cue(dialect, serial, body.get("model"), stream=bool(body.get("stream")), usage=usage)
