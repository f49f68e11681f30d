"""The provider protocol. A provider says how to get bytes; an attempt reads them, within its time limits."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, contextmanager
from dataclasses import replace
from math import inf
from time import monotonic
from typing import Any, Self, Unpack

import msgspec

from turnwire.adapters import blocking
from turnwire.adapters.building.estimate import estimate_tokens
from turnwire.adapters.building.fitter import Fitter, Trial
from turnwire.adapters.building.fitting import Fitted, fit
from turnwire.adapters.building.history import valid_history
from turnwire.adapters.building.mending import Lessons
from turnwire.adapters.building.request import (
    HasSpec,
    Request,
    Settings,
    Supervisor,
    ToolSpec,
    body_for,
    sort_tools,
    warn_of_unsent,
)
from turnwire.adapters.meter import Meter
from turnwire.adapters.models.catalog import info_for
from turnwire.adapters.models.info import UNKNOWN, ModelInfo, checked_info
from turnwire.adapters.models.prices import STATE_THEIR_COST
from turnwire.adapters.parsing.count import TokenCount
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wire import Wire
from turnwire.blocks.events import Event, Json, MessageEnd, Steered, StreamEnd, ToolCallEnd, ToolResult, Waiting
from turnwire.blocks.messages import History, Input, parts_from
from turnwire.classification.exceptions import classify
from turnwire.classification.failure import Failure, ProviderError, provider_failure, tool_invalid
from turnwire.classification.redaction import redact

BLOCKED = 0.05
"""A timer this many seconds late means that our own event loop was blocked, as by an SDK's import, and read nothing.

The provider is then given its time again, but only once: a loop that is always busy must still notice a dead stream.
"""
LINGER = 5.0
"""Seconds that an API may stay silent after its own ending. Some gateways never close the response."""


class Provider(ABC):
    """A model behind one wire: stream from it, or give it to an agent.

    `tw.provider("NAME:MODEL", **options)` calls `cls(MODEL, name=NAME, **options)`. A subclass sets `wire` and writes
    `read`.

    Args:
        model: The model's name on its wire.
        name: The prefix under which the provider was made.
        info: Facts about the model that take the place of ours, by the fields of `ModelInfo`.
        idle_timeout: Seconds without a byte, after which an attempt fails. None for no limit.
        progress_timeout: Seconds without an event. Keep-alives do not reset it.

    Attributes:
        wire: Its dialect's record. A provider without one overrides `parser`, and has none of a wire's settings.
        issuer: Who writes its replies, such as the API's host. Signatures and other native data go back only there.
        vendor: Who serves the model, such as "groq", or None for a server that we do not know.
        takes_stored_history: `read` gets the history as it is stored, with cut calls and stray results, and has to make
            it valid itself.
        takes_any_request: It only stands in for a model, so a request is not fitted to what that model takes.
        is_cli: One attempt is a whole turn, or all of it up to a wait, with tools that the provider runs. It is not
            retried.
        may_wait: It can end a turn as waiting by itself, for a permission or with a question.
        enforces_cost: It stops by itself at a limit in dollars, so a cost budget needs no price.
    """

    wire: Wire | None = None
    issuer: str | None = None
    vendor: str | None = None
    takes_stored_history = False
    takes_any_request = False
    is_cli = False
    may_wait = False
    enforces_cost = False

    def __init__(
        self,
        model: str,
        *,
        name: str,
        info: Mapping[str, Any] | None = None,
        idle_timeout: float | None = 600,
        progress_timeout: float | None = 1800,
    ) -> None:
        self.model = model
        self.name = name
        self._given_info = {model: checked_info(info or {})}
        self._fitters: dict[str, Fitter] = {}  # By model, since a framework may ask a copy of this for another.
        self.idle_timeout = idle_timeout
        self.progress_timeout = progress_timeout

    @property
    def info(self) -> ModelInfo:
        """What the model takes and costs: what is known of it, then `info=`, then what its API has since refused."""
        return self._fitter.info

    @property
    def has_cost(self) -> bool:
        """Whether its replies have a cost, by its price or by the wire's own word. A cost budget needs that."""
        return self.enforces_cost or self.vendor in STATE_THEIR_COST or self.info.price is not None

    def learn_window(self, tokens: int) -> None:
        """Take the window that the API has stated, in `tokens`, in place of the one in `info`."""
        self._fitter.learn(Lessons({"window": tokens}))

    def check_input(self, input: Input) -> None:
        """Raise ValueError, naming the cause, if the model cannot take an image or a file in this `input`."""
        message: Any = {"role": "user", "content": input if isinstance(input, str) else parts_from(input)}
        self._fitter.fit(Request(history=[message]))

    def parser(self, prefix: str) -> Parser:
        """Make a parser for one attempt, whose ids start with `prefix`."""
        return self._required_wire().new_parser(prefix=prefix, issuer=self.issuer, **self.parser_options())

    def parser_options(self) -> Json:
        """Give the options that this provider's parsers take beyond `prefix` and `issuer`."""
        return {}

    def body(self, request: Request) -> Json:
        """Write a request in the wire's form, with its settings and `extra_body`, or fail as a bad request."""
        wire = self._required_wire()
        with refusing():
            if request.info is UNKNOWN:  # A provider that wraps this one has handed it on as it was.
                request = fit(request, self.info, wire, rename=False).request
            return body_for(wire, request, self.model, issuer=self.issuer)

    @abstractmethod
    def read(self, request: Request, parser: Parser) -> AsyncGenerator[list[Event]]:
        """Send the request, and yield `parser.feed(chunk)` for each chunk of the reply, even if that is empty.

        Raise to fail: a `ProviderError`, or whatever the transport raised. Do not close the parser.
        """

    def classify(self, error: Exception) -> Failure:
        """Give the failure for an `error` that `read` raised."""
        return classify(error, vendor=self.name)

    def secrets(self) -> Sequence[str]:
        """Give the keys that must never appear in a failure."""
        return ()

    def conversations_place(self) -> Json | None:
        """Give what a later process needs to delete the conversations that a CLI stores, or None if it cannot."""
        return None

    async def stream(
        self, history: str | History, *, tools: Sequence[ToolSpec | HasSpec | Json] = (), **settings: Unpack[Settings]
    ) -> AsyncGenerator[Event]:
        """Ask the model once, and yield the reply's events. It runs no tool, and a failure comes in `stream.end`.

        Args:
            history: The conversation so far, or the text of one user's message.
            tools: Functions under `@tw.tool`, definitions as dicts, or the provider's own tools.
            settings: `system`, `max_tokens`, `temperature`, `top_p` and the other `Settings`.
        """
        async with aclosing(Attempt(self, _request(history, tools, settings)).batches()) as batches:
            async for batch in batches:
                for event in batch:
                    yield event

    def stream_sync(
        self, history: str | History, *, tools: Sequence[ToolSpec | HasSpec | Json] = (), **settings: Unpack[Settings]
    ) -> Generator[Event]:
        """Do what `stream` does, with the same arguments, in code that has no event loop."""
        with closing(blocking.iterate(Attempt(self, _request(history, tools, settings)).batches())) as batches:
            for batch in batches:
                yield from batch

    async def count_tokens(
        self, history: str | History, *, tools: Sequence[ToolSpec | HasSpec | Json] = (), **settings: Unpack[Settings]
    ) -> TokenCount:
        """Count the input tokens of the request that `stream` would send for the same arguments.

        It is the API's own count where that has one, and else an estimate. A failure raises `ProviderError`.
        """
        with refusing():
            request = self._fitter.fit(_request(history, tools, settings)).request
        if (tokens := await self._count(request)) is not None:
            return TokenCount(tokens, estimated=False)
        with refusing():
            request = _with_valid_history(request, self.parser(""))
        return TokenCount(estimate_tokens(request), estimated=True)

    async def _count(self, request: Request) -> int | None:
        """The API's count, or None if it gives none."""
        return None

    async def aclose(self) -> None:  # noqa: B027 (most providers hold nothing between attempts)
        """Release connections. The provider can still be used, and opens new ones."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<provider {self.name}:{self.model}>"

    @property
    def _fitter(self) -> Fitter:
        if (fitter := self._fitters.get(self.model)) is None:
            given, wire = {"host": self.issuer, **self._given_info.get(self.model, {})}, self.wire
            info = info_for(given.get("model") or self.model, self.vendor, wire.dialect if wire else None)
            fitter = self._fitters[self.model] = Fitter(
                info.overridden(given), None if self.takes_any_request else wire
            )
        return fitter

    def _required_wire(self) -> Wire:
        if self.wire is None:
            raise TypeError(f"{type(self).__name__} has no wire. Set its `wire` to a tw.Wire.")
        return self.wire


def _request(history: str | History, tools: Sequence[ToolSpec | HasSpec | Json], settings: Settings) -> Request:
    if not settings.keys() <= Request.__dataclass_fields__.keys():
        unknown = min(settings.keys() - Request.__dataclass_fields__.keys())
        raise TypeError(f"A stream has no setting {unknown!r}. A field of the wire's own goes in extra_body.")
    if isinstance(history, str):
        history = [{"role": "user", "content": history}]
    specs, native_tools = sort_tools(tools)
    return Request(history=history, tools=specs, native_tools=native_tools, **settings)


def _with_valid_history(request: Request, parser: Parser) -> Request:
    names = {tool.name for tool in request.tools}
    return replace(request, history=valid_history(request.history, parser.dialect, parser.issuer, names))


@contextmanager
def refusing() -> Iterator[None]:
    """Around code that raises ValueError for a request that cannot be sent."""
    try:
        yield
    except ValueError as error:
        raise ProviderError(provider_failure("PROVIDER_BAD_REQUEST", str(error))) from error


class Attempt:
    """One request to a provider, from its first byte to its `stream.end`. With `updates`, it gives `attempt.update`.

    Only if it is `priced` does it look up a price, since that needs a slow import.

    It does not linger until a turn's `wall`, by `time.monotonic`, which would then be blamed for the wire's own ending.
    """

    def __init__(
        self,
        provider: Provider,
        request: Request,
        *,
        updates: bool = False,
        priced: bool = False,
        wall: float = inf,
        trial: Trial | None = None,
    ) -> None:
        self._provider = provider
        self._request = request
        self._updates = updates
        self._wall = wall
        self._trial = trial
        self._fitter = provider._fitter
        self._fitted: Fitted | None = None
        self._owed: str | None = None
        self._parser = provider.parser(os.urandom(6).hex() + "-")
        self._meter = Meter(provider.info, self._parser, may_import=priced)
        self.first_chunk_at: float | None = None
        """When the reply began, by `time.monotonic`."""
        warn_of_unsent(request, provider.wire, provider.name)

    @property
    def sent(self) -> Request:
        """The request, as it was fitted to the model if it got that far."""
        return self._fitted.request if self._fitted else self._request

    @property
    def labels(self) -> Json:
        """Those of its last message, with the `service_tier` that served it."""
        if not (messages := self._parser.tracker.messages):
            return {}
        last = messages[-1]
        tier = last.tier or ((last.usage and last.usage.native) or {}).get("service_tier")
        return {name: value for name, value in {"service_tier": tier, **last.labels}.items() if value}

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
            with refusing():
                self._fitted = fitted = self._fitter.fit(request, self._trial)
                request, self._owed = fitted.request, fitted.owed_call
                if not provider.takes_stored_history:
                    request = _with_valid_history(request, parser)
            if fitted.notices and (notices := self._fitter.untold(fitted.notices)):
                yield notices
            is_plain = not (fitted.aliases or fitted.owed_call)
            async with aclosing(provider.read(request, parser)) as reads:
                with watchdog:
                    self._meter.expect_reply()
                    watchdog.begin_read()
                    async for batch in reads:
                        watchdog.end_read(batch)
                        if self.first_chunk_at is None:
                            self._note_beginning()
                        if parser.closed:
                            if batch := await self._meter.ending(batch):
                                yield self._finished(batch)
                            break
                        if (parser.ended or watchdog.lingering is not None) and not provider.is_cli:
                            watchdog.linger(min(LINGER, (self._wall - monotonic()) / 2) if parser.ended else None)
                        if self._updates and parser.tracker.changed and (update := await self._meter.update()):
                            batch = [*batch, update]
                        if batch:
                            yield batch if is_plain else self._finished(batch)
                        watchdog.begin_read()
        except ProviderError as error:
            failure = error.failure
        except Exception as error:
            # A connection that breaks or idles after the wire's own ending has lost nothing.
            if provider.is_cli or not parser.ended:
                failure = error.failure if isinstance(error, Silence) else provider.classify(error)
        finally:
            watchdog.stop()
            self._meter.stop()
        if batch := await self._meter.ending(parser.close(failure)):
            yield self._finished(batch)

    def mended(self, failure: Failure) -> Trial | None:
        """The trial by which this request may be accepted, now that it has been refused. None if there is none."""
        return self._fitter.mend(self._request, self._trial, failure, self._provider.body) if failure.native else None

    def _note_beginning(self) -> None:
        if self._parser.tracker.messages:
            self.first_chunk_at = monotonic()
        else:
            self._meter.expect_reply()

    def _finished(self, batch: list[Event]) -> list[Event]:
        """The batch under the user's own names, and with the ending that it may close on judged and redacted."""
        if self._fitted and (aliases := self._fitted.aliases):
            batch = [aliases.restored(event) for event in batch]
        for event in batch if self._owed else ():
            is_met = isinstance(event, ToolCallEnd) and self._owed in ("required", event.name)
            if is_met or (isinstance(event, MessageEnd) and event.stop not in ("end", "tool_use")):
                self._owed = None
        if isinstance(end := batch[-1], StreamEnd) and not end.failure:
            if self._trial:
                self._fitter.learn(self._trial.lessons)
            if self._owed:
                tool = "a tool" if self._owed == "required" else self._owed
                batch[-1] = msgspec.structs.replace(end, failure=tool_invalid(f"The reply had to call {tool}."))
        return redacted(batch, self._provider.secrets)


def redacted(batch: list[Event], secrets: Callable[[], Sequence[str]]) -> list[Event]:
    """The batch, with no key in the failure of the `stream.end` that it may close on."""
    if batch and isinstance(end := batch[-1], StreamEnd) and end.failure:
        batch[-1] = msgspec.structs.replace(end, failure=redact(end.failure, secrets()))
    return batch


class _Unhurried:
    """A CLI is silent while it waits for one of our tools, and that is no fault of its own."""

    def __init__(self, supervisor: Supervisor, watchdog: "Watchdog") -> None:
        self._supervisor = supervisor
        self._watchdog = watchdog

    async def call_tool(self, call: ToolCallEnd) -> ToolResult | Waiting:
        with self._watchdog.paused():
            return await self._supervisor.call_tool(call)

    async def note_unstarted(self, blocks: list[str]) -> None:
        with self._watchdog.paused():
            await self._supervisor.note_unstarted(blocks)

    async def steer(self) -> list[Steered]:
        return await self._supervisor.steer()

    def wait_for(self, waiting: Sequence[Waiting]) -> None:
        self._supervisor.wait_for(waiting)

    def record(self, events: Sequence[Event]) -> None:
        self._supervisor.record(events)

    async def process_started(self, pid: int) -> None:
        with self._watchdog.paused():
            await self._supervisor.process_started(pid)

    async def process_ended(self, pid: int) -> None:
        with self._watchdog.paused():
            await self._supervisor.process_ended(pid)


class Silence(Exception):
    def __init__(self, what: str, seconds: float) -> None:
        self.failure = provider_failure("PROVIDER_TIMEOUT", f"The provider sent {what} for {seconds:g} seconds.")


class Watchdog:
    """Keeps the limits on a stream's silence with one timer: a timeout around each read would triple a stream's cost.

    Enter it around all the reads, and mark where each begins and ends. Only the time between those marks counts, so a
    slow reader is never blamed on the provider.
    """

    def __init__(self, idle_timeout: float | None, progress_timeout: float | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle_timeout = inf if idle_timeout is None else idle_timeout
        self._progress_timeout = inf if progress_timeout is None else progress_timeout
        self.lingering: float | None = None
        self._reader: asyncio.Task[Any] | None = None
        self._cancelling = 0  # The reader's count before this read, to tell our cancellation from anyone else's.
        self._read_began = 0.0
        self._waited = 0.0  # In finished reads, since the last progress.
        self._pauses = 0
        self._forgiven = False
        self._silence: Silence | None = None
        self._arm(min(self._limits()))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exc_info: object) -> None:
        self.end_read(())

    def begin_read(self) -> None:
        self._reader = reader = asyncio.current_task(self._loop)
        self._cancelling = reader.cancelling() if reader else 0
        self._read_began = monotonic()

    def end_read(self, events: Sequence[Event]) -> None:
        """Any event is progress. Raises Silence, in place of the cancellation by which it broke the read off."""
        reader, self._reader = self._reader, None
        if events:
            self._waited, self._forgiven = 0.0, False
        else:
            self._waited += monotonic() - self._read_began
        if self._silence and reader and reader.uncancel() <= self._cancelling:
            raise self._silence from None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While the provider waits for us. Both limits start again afterwards."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self._read_began, self._waited, self._forgiven = monotonic(), 0.0, False

    def linger(self, seconds: float | None) -> None:
        """Wait at most this long for progress, or with None, as long as before."""
        if seconds != self.lingering:
            self.lingering = seconds
            self.stop()
            self._arm(min(self._limits()))

    def stop(self) -> None:
        self._timer.cancel()

    def _limits(self) -> tuple[float, float]:
        return self._idle_timeout, min(self._progress_timeout, self.lingering or inf)

    def _arm(self, seconds: float) -> None:
        self._timer = self._loop.call_later(seconds, self._check, monotonic() + seconds)

    def _check(self, due: float) -> None:
        idle_limit, progress_limit = self._limits()
        now = monotonic()
        if now - due > BLOCKED and not self._forgiven:
            self._forgiven, self._read_began = True, now
        reader = None if self._pauses else self._reader
        idle = now - self._read_began if reader else 0.0
        left = min(idle_limit - idle, progress_limit - self._waited - idle)
        if left > 0 or not reader:
            self._arm(max(left, 0.01))
            return
        self._silence = Silence("nothing", idle_limit) if idle >= idle_limit else Silence("no output", progress_limit)
        reader.cancel()
