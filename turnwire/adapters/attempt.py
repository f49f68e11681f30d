"""One request to a provider, from its first byte to its `stream.end`."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

from msgspec.structs import replace

from turnwire.adapters.request import Request
from turnwire.adapters.watchdog import Silence, Watchdog
from turnwire.blocks.events import Event, StreamEnd
from turnwire.classification.failure import Failure, ProviderError
from turnwire.classification.redaction import redact

if TYPE_CHECKING:
    from turnwire.adapters.provider import Provider

LINGER = 5.0
"""Seconds that an API may stay silent after its own ending. Some gateways never close the response."""


class Attempt:
    def __init__(self, provider: "Provider", request: Request) -> None:
        self._provider = provider
        self._request = request
        self._parser = provider.parser(os.urandom(6).hex() + "-")

    async def batches(self) -> AsyncGenerator[list[Event]]:
        """The events, as many at a time as arrived together. The last is `stream.end`, and nothing is raised."""
        provider, parser = self._provider, self._parser
        watchdog = Watchdog(provider.idle_timeout, provider.progress_timeout)
        failure = None
        try:
            async with aclosing(provider.read(self._request, parser)) as reads:
                while not parser.closed:
                    with watchdog:
                        batch = await anext(reads, None)
                    if batch is None:
                        break
                    if not provider.is_cli:
                        watchdog.linger(LINGER if parser.ended else None)
                    if batch:
                        watchdog.progress()
                        yield self._redacted(batch) if parser.closed else batch
        except ProviderError as error:
            failure = error.failure
        except Exception as error:
            # A connection that breaks or idles after the wire's own ending has lost nothing.
            if provider.is_cli or not parser.ended:
                failure = error.failure if isinstance(error, Silence) else provider.classify(error)
        finally:
            watchdog.stop()
        if batch := self.close(failure):
            yield batch

    def close(self, failure: Failure | None) -> list[Event]:
        """End the stream now. A reader that left `batches` early gets the cut blocks and the usage so far here."""
        return self._redacted(self._parser.close(failure))

    def _redacted(self, batch: list[Event]) -> list[Event]:
        if batch and isinstance(end := batch[-1], StreamEnd) and end.failure:
            batch[-1] = replace(end, failure=redact(end.failure, self._provider.secrets()))
        return batch
