"""One request to a provider, from its first byte to its `stream.end`."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec

from turnwire.adapters.request import Request, Supervisor
from turnwire.adapters.watchdog import Silence, Watchdog
from turnwire.blocks.events import Event, StreamEnd, ToolCallEnd, ToolResult
from turnwire.classification.failure import ProviderError
from turnwire.classification.redaction import redact

if TYPE_CHECKING:
    from turnwire.adapters.provider import Provider

LINGER = 5.0
"""Seconds that an API may stay silent after its own ending. Some gateways never close the response."""


class Attempt:
    """With `updates`, its events include `attempt.update`."""

    def __init__(self, provider: "Provider", request: Request, *, updates: bool = False) -> None:
        self._provider = provider
        self._request = request
        self._updates = updates
        self._parser = provider.parser(os.urandom(6).hex() + "-")

    async def batches(self) -> AsyncGenerator[list[Event]]:
        """The events, as many at a time as arrived together. The last is `stream.end`, and nothing is raised."""
        provider, parser, request = self._provider, self._parser, self._request
        idle_timeout = provider.idle_timeout
        if request.whole:  # It is silent until it is finished, so silence is no sign of a fault.
            idle_timeout = provider.progress_timeout or idle_timeout
        watchdog = Watchdog(idle_timeout, provider.progress_timeout)
        if request.supervisor:
            request = replace(request, supervisor=_Unhurried(request.supervisor, watchdog))
        failure = None
        try:
            async with aclosing(provider.read(request, parser)) as reads:
                while not parser.closed:
                    with watchdog:
                        batch = await anext(reads, None)
                    if batch is None:
                        break
                    if not provider.is_cli:
                        watchdog.linger(LINGER if parser.ended else None)
                    if batch:
                        watchdog.progress()
                    if self._updates and not parser.closed and (update := parser.take_update()):
                        batch = [*batch, update]
                    if batch:
                        yield self._redacted(batch) if parser.closed else batch
        except ProviderError as error:
            failure = error.failure
        except Exception as error:
            # A connection that breaks or idles after the wire's own ending has lost nothing.
            if provider.is_cli or not parser.ended:
                failure = error.failure if isinstance(error, Silence) else provider.classify(error)
        finally:
            watchdog.stop()
        if batch := self._redacted(parser.close(failure)):
            yield batch

    def _redacted(self, batch: list[Event]) -> list[Event]:
        if batch and isinstance(end := batch[-1], StreamEnd) and end.failure:
            batch[-1] = msgspec.structs.replace(end, failure=redact(end.failure, self._provider.secrets()))
        return batch


class _Unhurried:
    """A CLI is silent while it waits for one of our tools, and that is no fault of its own."""

    def __init__(self, supervisor: Supervisor, watchdog: Watchdog) -> None:
        self._supervisor = supervisor
        self._watchdog = watchdog

    async def call_tool(self, call: ToolCallEnd) -> ToolResult:
        with self._watchdog.paused():
            return await self._supervisor.call_tool(call)

    async def process_started(self, pid: int) -> None:
        with self._watchdog.paused():
            await self._supervisor.process_started(pid)

    async def process_ended(self, pid: int) -> None:
        with self._watchdog.paused():
            await self._supervisor.process_ended(pid)
