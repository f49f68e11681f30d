"""Finds the recorded reply to an HTTP request, in a time that does not grow with the number of recordings."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import parse
from turnwire.recording.archives import exchanges_in, replies_in
from turnwire.recording.bodies import decompressed
from turnwire.recording.cassette import Saved, SavedRequest
from turnwire.recording.difference import difference, nearest
from turnwire.recording.masking import MASK, maskable, masked, secrets_in
from turnwire.recording.meaning import RequestMeaning
from turnwire.testing.cassettes.shelf import Shelf
from turnwire.testing.lookups import is_lookup
from turnwire.testing.recording import sidecar_of

_ENDPOINT = re.compile(
    r"(/deployments/[^/]+)?/(messages(/count_tokens)?|chat/completions|responses(/input_tokens)?|embeddings)$"
    r"|/models?(/.*)?$"
)
"""What is left of a path without its base URL, which differs between a client's upstream and its replay."""
_STREAMING = {":streamGenerateContent": ":generateContent", ":streamRawPredict": ":rawPredict", "-stream": ""}
_STREAMING_PATH = re.compile(r"(:streamGenerateContent|:streamRawPredict|(?<=/converse)-stream)$")
_NOT_ASKED = re.compile(r"alt|beta|api-version|x-amz-.*|.*(key|secret|auth|sig|(?<!page)token).*", re.IGNORECASE)
"""Parameters that say who asks or in what form, and not what is asked."""
_LARGEST_TEXT = 1 << 20


def saved_request(
    method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str], body: bytes | None
) -> SavedRequest:
    asked = {name: value for name, value in query.items() if not _NOT_ASKED.fullmatch(name)}
    return SavedRequest(method.upper(), path, asked, _readable(body, headers.get("content-type", "")) if body else None)


def read_archive(path: Path) -> tuple[list[Saved], list[str]]:
    """The exchanges with a model in a HAR file or a VCR cassette, and the names of those that were passed over."""
    exchanges = exchanges_in(path.read_bytes(), str(path))
    if exchanges is None:
        raise ValueError(f"{path} is neither a cassette's folder, a HAR file nor a VCR cassette.")
    saved: list[Saved] = []
    passed_over: list[str] = []
    for exchange, reply in replies_in(exchanges, str(path)):
        url, (headers, body) = urlsplit(exchange.url), exchange.request
        body = body and decompressed(body, reply.source, dict(headers).get("content-encoding", ""))
        request = saved_request(exchange.method, unquote(url.path), dict(parse_qsl(url.query)), dict(headers), body)
        request.body = masked(request.body, maskable(secrets_in(request.body)))
        saved.append(Saved(request, reply.body, sidecar_of(reply), Path(reply.source)))
        passed_over += reply.passed_over
    return saved, passed_over


def _readable(body: bytes, content_type: str) -> Any:
    """JSON as its value, a form as its fields, and a file as its digest."""
    if boundary := re.search(r'boundary="?([^";]+)', content_type):
        body = body.replace(boundary[1].encode(), b"boundary")
    try:
        return parse(body.decode("utf-8-sig"))
    except UnicodeDecodeError:
        pass
    except ValueError:
        if "x-www-form-urlencoded" in content_type:
            return dict(parse_qsl(body.decode()))
        if len(body) <= _LARGEST_TEXT:
            return body.decode()
    return {"sha256": hashlib.sha256(body).hexdigest()}


def streams(request: SavedRequest) -> bool:
    asks = isinstance(request.body, dict) and request.body.get("stream")
    return bool(asks or _STREAMING_PATH.search(request.path))


def _asks_for_usage(request: SavedRequest) -> bool:
    options = request.body.get("stream_options") if isinstance(request.body, dict) else None
    return isinstance(options, dict) and bool(options.get("include_usage"))


@dataclass(eq=False)
class Answer:
    saved: Saved
    meaning: RequestMeaning

    def suits(self, live: SavedRequest, *, any_usage: bool) -> bool:
        """A stream can be joined for a client that does not stream, but a whole reply has no deltas to give."""
        recorded = self.saved.request
        is_error = (self.saved.sidecar.status or 200) >= 300
        if not streams(live) or is_error or recorded.body is None:
            return True
        return streams(recorded) and (any_usage or _asks_for_usage(recorded) == _asks_for_usage(live))


class Answers:
    """A shelf's HTTP recordings, by the meaning of their requests."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self._all = [Answer(each, self._meaning(each.request)) for each in shelf.saved if not each.request.program]
        self._by_key: dict[str, list[Answer]] = defaultdict(list)
        # Dicts serve as ordered sets. A key alone lists every reply that is left for it.
        self._left: dict[tuple[str, ...], dict[Answer, None]] = defaultdict(dict)
        for answer in self._all:
            self._by_key[answer.meaning.key].append(answer)
        self._masked = [answers[0].meaning for key, answers in self._by_key.items() if MASK in key]
        self._restock(self._all)

    def take(self, request: SavedRequest, secrets: Iterable[str]) -> tuple[Saved, dict[str, str]] | None:
        """The next reply, and what its ids and paths have become. None for a look-up that was never recorded."""
        with self.shelf.lock:
            live = self._meaning(request)
            if (key := live.key) not in self._by_key:
                hidden = maskable(secrets_in(request.body), secrets)
                request = SavedRequest(request.method, request.path, request.query, masked(request.body, hidden))
                live = self._meaning(request)
                key = self._loose_key(request, live)
            recorded = self._by_key.get(key, [])
            if not recorded and is_lookup(request.method, request.path):
                return None
            if not self._left.get((key,)) and is_lookup(request.method, request.path):
                self._restock(recorded)
            if not (answer := self._next(request, live._replace(key=key))):
                raise self.shelf.mismatch(self._explain(request, live, recorded))
            for entry in _entries(answer.meaning):
                self._left[entry].pop(answer, None)
            self.shelf.played.add(answer.saved)
            return answer.saved, answer.meaning.changes_to(live)

    def _meaning(self, request: SavedRequest) -> RequestMeaning:
        path = _STREAMING_PATH.sub(lambda match: _STREAMING[match[0]], request.path)
        endpoint = match[0] if (match := _ENDPOINT.search(path)) else re.sub(r".*/v\d\w*/", "/", path)
        asked: Json = {"endpoint": f"{request.method} {endpoint}", "query": request.query or None}
        if not isinstance(request.body, dict):
            return self.shelf.interpreter.meaning(asked | {"body": request.body})
        fields = {name: value for name, value in request.body.items() if name not in ("stream", "stream_options")}
        return self.shelf.interpreter.meaning(fields | {f"({name})": value for name, value in asked.items()})

    def _loose_key(self, request: SavedRequest, live: RequestMeaning) -> str:
        """That of a recording with a masked secret, or of one whose archive did not keep its body."""
        if live.key in self._by_key:
            return live.key
        bodiless = self._meaning(SavedRequest(request.method, request.path, request.query)).key
        return next((each.key for each in self._masked if each.covers(live)), bodiless)

    def _next(self, request: SavedRequest, live: RequestMeaning) -> Answer | None:
        """Of requests that differ only in their ids, one with the same ids is the best. The rarest id tells most."""
        every, *by_value = (self._left.get(entry, {}) for entry in _entries(live))
        any_usage = not self.shelf.interpreter.fields.isdisjoint(("stream_options", "include_usage"))
        for answers in (*sorted(filter(None, by_value), key=len), every):
            same = (each for each in answers if streams(each.saved.request) == streams(request))
            if answer := next(
                (each for each in chain(same, answers) if each.suits(request, any_usage=any_usage)), None
            ):
                return answer
        return None

    def _restock(self, answers: list[Answer]) -> None:
        for answer in answers:
            for entry in _entries(answer.meaning):
                self._left[entry][answer] = None

    def _explain(self, request: SavedRequest, live: RequestMeaning, recorded: list[Answer]) -> str:
        asked = f"{request.method} {request.path}"
        if left := [each for each in recorded if each in self._left[(each.meaning.key,)]]:
            near = next((each for each in left if streams(each.saved.request)), None)
            if not near:
                return f"{asked} asks for a stream, but {left[0].saved.path} was recorded without one."
            sign = "+" if _asks_for_usage(request) else "-"
            return f"{asked} differs from {near.saved.path}:\n{sign} stream_options.include_usage: true"
        if recorded:
            last = recorded[-1].saved.path
            return f"{asked} was made more often than the {len(recorded)} recorded. Its last reply was {last}."
        if not self._all:
            everything = difference(RequestMeaning("{}", ()), live)
            return f"{asked} is not in the cassette, which holds no HTTP request.\n{everything}"
        unplayed_first = sorted(self._all, key=lambda each: each.saved in self.shelf.played)
        near = unplayed_first[nearest(live, [each.meaning for each in unplayed_first])]
        missing = f"{asked} is not in the cassette."
        if others := ", ".join(self.shelf.passed_over):
            missing += f" It holds no reply in a known dialect in {others}, so that cannot be replayed."
        return f"{missing} The nearest is {near.saved.path}:\n{difference(near.meaning, live)}"


def _entries(meaning: RequestMeaning) -> list[tuple[str, ...]]:
    return [(meaning.key,), *((meaning.key, value) for value in meaning.varying)]
