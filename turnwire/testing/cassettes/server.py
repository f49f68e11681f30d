"""A cassette's HTTP servers: one that replays by content, and one that records on the way to an upstream."""

from pathlib import Path

from turnwire.adapters.registry import parser
from turnwire.blocks.state import TurnState
from turnwire.recording.cassette import Saved, SavedRequest
from turnwire.recording.rewriting import rewritten
from turnwire.recording.tape import MemoryTape, Sidecar
from turnwire.recording.whole import whole_reply
from turnwire.testing.cassettes.requests import Answers, saved_request, streams
from turnwire.testing.cassettes.shelf import CassetteMismatch, Shelf
from turnwire.testing.exchange import HttpRequest
from turnwire.testing.loopback import Connection
from turnwire.testing.parts import Cue, status_of
from turnwire.testing.proxy import Upstream, secrets_sent
from turnwire.testing.recording import Recording, recording_of
from turnwire.testing.reply import HttpError
from turnwire.testing.script import ResponseHead, Script
from turnwire.testing.server import ReplayServer
from turnwire.testing.steps import End, Pause, Send, Step
from turnwire.testing.waiting import PATIENCE

_PROBES = ("HEAD", "OPTIONS")
"""CLIs warm a connection with these, or not, as it happens."""


class PlayingServer(ReplayServer):
    def __init__(self, answers: Answers, port: int) -> None:
        self._answers = answers
        super().__init__(port=port)

    def _answer(self, request: HttpRequest) -> tuple[ResponseHead, list[Step]]:
        asked = _saved(request)
        cue = Cue(request.dialect or "anthropic", stream=streams(asked))
        script: Script
        try:
            if request.method in _PROBES or not (found := self._answers.take(asked, secrets_sent(request))):
                return super()._answer(request)
            saved, changes = found
            request.answered_by = str(saved.path)
            script = recording = recording_of(rewritten(saved.reply, changes), saved.sidecar, saved.path)
            if not request.dialect:
                return recording.head(cue), [Send(recording.body)]
            if not cue.stream and "event" in recording.head(cue).headers["content-type"]:
                script = self._unstreamed(recording, request.dialect)
        except CassetteMismatch as mismatch:
            request.mistake = str(mismatch)
            return self._response(HttpError(400, request.mistake), cue)
        # If the recorded client hung up, this one will too, and must not see an ending before it does.
        waiting: list[Step] = [Pause(PATIENCE), End(abrupt=True)] if saved.request.hung_up else []
        return script.head(cue), script.steps(cue) + waiting

    def _unstreamed(self, stream: Recording, dialect: str) -> Script:
        """What the API would have answered in place of a stream: the whole reply, an error, or nothing."""
        if (stream.sidecar.status or 200) >= 300:
            return stream
        if whole := whole_reply(stream.body, dialect):
            headers = stream.sidecar.headers | {"content-type": "application/json"}
            return recording_of(whole, Sidecar(headers=headers), stream.path or Path())
        reader = parser(dialect)
        if not (failure := TurnState([*reader.feed(stream.body), *reader.close()]).attempt.failure):
            raise self._answers.shelf.mismatch(f"{stream.path} cannot be joined for a client that does not stream.")
        return HttpError(status_of(failure), failure.message) if failure.native else Recording(b"{").drop(1)


class RecordingServer(ReplayServer):
    def __init__(self, shelf: Shelf, upstream: str, port: int) -> None:
        self._shelf = shelf
        self._upstream = Upstream(upstream)
        super().__init__(port=port)

    async def _respond(self, request: HttpRequest, client: Connection) -> None:
        if request.method in _PROBES:
            return await self._upstream.forward(request, client, None)
        if request.dialect:
            self.requests.append(request)
        tape, suffix = MemoryTape(()), {"converse": ".bin", None: ".body"}.get(request.dialect, ".sse")
        saved = Saved(_saved(request), b"", tape.sidecar, Path(f"new{suffix}"), tape.secrets)
        tape.sidecar.whole = not streams(saved.request)
        self._shelf.saved.append(saved)  # Now, so that a repeated request keeps its replies in order.
        is_whole = False
        try:
            await self._upstream.forward(request, client, tape)
            is_whole = True
        finally:
            saved.reply = bytes(tape.body)
            saved.request.hung_up = not (is_whole or _has_ended(saved.reply, request.dialect))
            if is_whole and tape.sidecar.status is None:  # The upstream was not reached.
                self._shelf.saved.remove(saved)
            request.status = tape.sidecar.status
            self.on_request(request)


def _saved(request: HttpRequest) -> SavedRequest:
    return saved_request(request.method, request.path, request.query, request.headers, request.body)


def _has_ended(reply: bytes, dialect: str | None) -> bool:
    """SDKs hang up at the wire's own ending, without waiting for HTTP's."""
    if dialect is None:
        return bool(reply)
    reader = parser(dialect)
    reader.feed(reply)
    return reader.ended or reply.endswith(b"}")
