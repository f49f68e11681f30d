"""Events from a request that you made yourself, with the anthropic or openai package or with httpx."""

import os
from collections.abc import AsyncGenerator, Generator
from functools import partial
from typing import Any

from turnwire.adapters import registry
from turnwire.adapters.http.driver import MAX_ERROR_BYTES
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.provider import redacted
from turnwire.blocks.events import Event, StreamEnd
from turnwire.classification.exceptions import classify, request_keys
from turnwire.classification.http import classify_http


def events_of(response: Any, dialect: str | None = None, **options: Any) -> "ResponseEvents":
    """Read the events of a response that you requested yourself. Use `for` if its client is sync, or else `async for`.

    The response is closed at the end, and a failure comes in `stream.end`.

    Args:
        response: What the anthropic or openai package or httpx gave, still unread.
        dialect: Detected if left out.
        options: Those of `tw.parser`.
    """
    holders = (response, *(getattr(response, name, None) for name in ("http_response", "response", "_response")))
    for holder in holders:
        if hasattr(holder, "aiter_raw"):
            return ResponseEvents(holder, dialect, options, response)
    raise TypeError(
        f"This {type(response).__name__} holds no HTTP response. Pass what create(stream=True) returns, once awaited, "
        "or what a streaming `with` block gives."
    )


class ResponseEvents:
    """The events of one response, to iterate once. `events_of` makes it."""

    def __init__(self, response: Any, dialect: str | None, options: dict[str, Any], owner: object) -> None:
        if response.is_stream_consumed and not hasattr(response, "_content"):
            raise ValueError("This response has already been read, at least in part. Pass it before you iterate it.")
        self._response = response
        self._keys = partial(request_keys, response)
        self._owner = owner  # An SDK's stream may close the response when it is collected.
        self._options = {"prefix": os.urandom(6).hex() + "-", **options}
        self._parser = self._new_parser(dialect) if dialect else None
        self._detector = registry.Detector()
        self._error_body = bytearray()

    def __iter__(self) -> Generator[Event]:
        response = self._response
        if not (response.is_closed or hasattr(response.stream, "__iter__")):
            raise TypeError("This response is from an async client. Read its events with `async for`.")
        error = None
        try:
            for chunk in response.iter_bytes():
                yield from redacted(self._feed(chunk), self._keys)
                if self._has_enough():
                    break
        except Exception as caught:
            error = caught
        finally:
            if not response.is_closed:
                response.close()
        yield from redacted(self._close(error), self._keys)

    async def __aiter__(self) -> AsyncGenerator[Event]:
        response = self._response
        if not (response.is_closed or hasattr(response.stream, "__aiter__")):
            raise TypeError("This response is from a sync client. Read its events with a plain `for`.")
        error = None
        try:
            async for chunk in response.aiter_bytes():
                for event in redacted(self._feed(chunk), self._keys):
                    yield event
                if self._has_enough():
                    break
        except Exception as caught:
            error = caught
        finally:
            if not response.is_closed:
                await response.aclose()
        for event in redacted(self._close(error), self._keys):
            yield event

    def _feed(self, chunk: bytes) -> list[Event]:
        if not self._response.is_success:
            self._error_body += chunk
            return []
        if self._parser:
            return self._parser.feed(chunk)
        return self._begin()[1] if self._detector.feed(chunk) else []

    def _begin(self) -> tuple[Parser, list[Event]]:
        head, dialect = self._detector.close()
        # Where no dialect fits, any parser will say that the bytes are not a model's stream.
        self._parser = self._new_parser(dialect or "openai-chat")
        return self._parser, self._parser.feed(head)

    def _new_parser(self, dialect: str) -> Parser:
        parser = registry.parser(dialect, **self._options)
        parser.tracker.headers = self._response.headers
        return parser

    def _has_enough(self) -> bool:
        if self._response.is_success:
            return bool(self._parser and self._parser.closed)
        return len(self._error_body) >= MAX_ERROR_BYTES

    def _close(self, error: Exception | None) -> list[Event]:
        response, vendor = self._response, self._options.get("vendor")
        if not response.is_success:
            return [StreamEnd(classify_http(response.status_code, response.headers, bytes(self._error_body), vendor))]
        parser, events = (self._parser, []) if self._parser else self._begin()
        return events + parser.close(classify(error) if error and not parser.ended else None)
