"""OpenTelemetry spans and metrics for turns, attempts and tools, by the GenAI semantic conventions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from urllib.parse import urlsplit

from turnwire.adapters.building.request import Request, present, wire_settings
from turnwire.adapters.provider import Attempt, Provider
from turnwire.blocks.attempt import MessageState
from turnwire.blocks.events import AttemptEnd, Json, StreamEnd, ToolCallEnd, TurnEnd, Usage
from turnwire.blocks.state import TurnState
from turnwire.extras import needs_extra
from turnwire.integrations.otel_content import attempt_content, finish_reason, turn_content
from turnwire.loop import hooks
from turnwire.loop.tools import Tool

with needs_extra("otel"):
    from opentelemetry import metrics, trace

_PROVIDER_NAMES = {"openai-chat": "openai", "gemini": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}
_PROVIDER_NAMES |= {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai", "moonshot": "moonshot_ai"}
_OPENAI_APIS = {"openai": "responses", "openai-chat": "chat_completions"}
_SETTINGS = {name: name for name in ("top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")}
_SETTINGS |= {"stop": "stop_sequences"}
_SECONDS = [0.01 * 2**step for step in range(14)]
_TOKENS = [4**step for step in range(14)]

_session: ContextVar[str | None] = ContextVar("turnwire.session", default=None)


def instrument(
    tracer_provider: trace.TracerProvider | None = None,
    *,
    meter_provider: metrics.MeterProvider | None = None,
    content: bool = False,
) -> None:
    """Trace and measure every agent and runtime in this process.

    Args:
        tracer_provider: Where the spans go. By default, the global one.
        meter_provider: Where the metrics go. By default, the global one.
        content: Whether spans also hold messages, tools' definitions, arguments and results.
    """
    tracer = trace.get_tracer("turnwire", tracer_provider=tracer_provider)
    hooks.observer = _Spans(tracer, _Metrics(metrics.get_meter("turnwire", meter_provider=meter_provider)), content)


def uninstrument() -> None:
    """Stop tracing."""
    hooks.observer = hooks.Observer()


class _Metrics:
    """The histograms of attempts. They take every one, whether or not its span is sampled."""

    def __init__(self, meter: metrics.Meter) -> None:
        def histogram(name: str, unit: str, bounds: list[float]) -> metrics.Histogram:
            return meter.create_histogram(f"gen_ai.client.{name}", unit, explicit_bucket_boundaries_advisory=bounds)

        self._duration = histogram("operation.duration", "s", _SECONDS)
        self._first_chunk = histogram("operation.time_to_first_chunk", "s", _SECONDS)
        self._tokens = histogram("token.usage", "{token}", _TOKENS)

    def record(self, state: TurnState, target: Json, seconds: float, first_chunk: float | None) -> None:
        reply, failure, usage = state.attempt.reply, state.attempt.failure, state.attempt.usage or Usage()
        model = reply.start.model if reply else None
        labels = present(**target, **{"gen_ai.operation.name": "chat", "gen_ai.response.model": model})
        self._duration.record(seconds, labels | ({"error.type": failure.code} if failure else {}))
        if first_chunk is not None:
            self._first_chunk.record(first_chunk, labels)
        for kind, count in present(input=usage.input_tokens, output=usage.output_tokens).items():
            self._tokens.record(count, labels | {"gen_ai.token.type": kind})


class _Spans(hooks.Observer):
    def __init__(self, tracer: trace.Tracer, metrics: _Metrics, content: bool) -> None:
        self._tracer = tracer
        self._metrics = metrics
        self._content = content

    @contextmanager
    def turn(self, state: TurnState, provider: Provider, session: str | None) -> Iterator[None]:
        def describe(span: trace.Span) -> None:
            if end := state.end:
                self._describe_ending(span, end, end.usage)
                _set(span, {"turnwire.waiting": [each.kind for each in end.waiting] if end.waiting else None})
                reason = finish_reason(None if end.failure else state.stop)
                _set(span, {"gen_ai.response.finish_reasons": [reason] if state.reply else None})
                _set(span, turn_content(state, reason) if self._content else {})

        token = _session.set(session)
        try:
            with self._span("invoke_agent", None, trace.SpanKind.INTERNAL, _model(provider), describe):
                yield
        finally:
            _session.reset(token)

    @contextmanager
    def attempt(self, state: TurnState, provider: Provider, request: Request, attempt: Attempt) -> Iterator[None]:
        def first_chunk() -> float | None:
            return None if attempt.first_chunk_at is None or request.whole else attempt.first_chunk_at - began

        def describe(span: trace.Span) -> None:
            _set(span, _settings(attempt.sent, provider) | {"gen_ai.response.time_to_first_chunk": first_chunk()})
            if end := state.attempt.end:
                self._describe_ending(span, end, state.attempt.usage)
                _set(span, _response(state.attempt.reply) | (attempt_content(request, state) if self._content else {}))

        target = _model(provider) | _server(provider)
        attributes = target | {"openai.api.type": _OPENAI_APIS.get(provider.name)}
        with self._span("chat", provider.model, trace.SpanKind.CLIENT, attributes, describe):
            began = monotonic()
            try:
                yield
            finally:
                self._metrics.record(state, target, monotonic() - began, first_chunk())

    @contextmanager
    def call(self, state: TurnState, call: ToolCallEnd, tool: Tool) -> Iterator[None]:
        def describe(span: trace.Span) -> None:
            if result := state.results.get(call.block):
                _set(span, {"gen_ai.tool.call.result": result.text if self._content else None})
                if result.is_error:
                    self._fail(span, "tool_error", result.text)

        attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.description": tool.spec.description or None,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.call.arguments": call.text if self._content else None,
        }
        with self._span("execute_tool", call.name, trace.SpanKind.INTERNAL, attributes, describe):
            yield

    @contextmanager
    def _span(
        self,
        operation: str,
        subject: str | None,
        kind: trace.SpanKind,
        attributes: Json,
        describe: Callable[[trace.Span], None],
    ) -> Iterator[None]:
        # An exception's message may quote content, so only its type is kept.
        with self._tracer.start_as_current_span(
            f"{operation} {subject}" if subject else operation,
            kind=kind,
            attributes=present(
                **{"gen_ai.operation.name": operation, "gen_ai.conversation.id": _session.get()} | attributes
            ),
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except BaseException as error:
                self._fail(span, type(error).__name__, str(error))
                raise
            finally:
                if span.is_recording():
                    describe(span)

    def _describe_ending(self, span: trace.Span, end: TurnEnd | AttemptEnd | StreamEnd, usage: Usage | None) -> None:
        _set(span, _usage(usage or Usage()) | {"turnwire.cost_usd": end.cost_usd})
        if end.failure:
            span.set_attribute("turnwire.cause", end.failure.cause)
            self._fail(span, end.failure.code, end.failure.message)

    def _fail(self, span: trace.Span, error_type: str, message: str) -> None:
        span.set_attribute("error.type", error_type)
        span.set_status(trace.StatusCode.ERROR, message if self._content else error_type)


def _set(span: trace.Span, attributes: Json) -> None:
    span.set_attributes(present(**attributes))


def _model(provider: Provider) -> Json:
    name = _PROVIDER_NAMES.get(provider.name, provider.name)
    return {"gen_ai.provider.name": name, "gen_ai.request.model": provider.model or None}


def _server(provider: Provider) -> Json:
    url = urlsplit(getattr(provider, "base_url", None) or "")
    return {"server.address": url.hostname, "server.port": url.port or {"https": 443, "http": 80}.get(url.scheme)}


def _settings(request: Request, provider: Provider) -> Json:
    """Those that were sent: a wire may lack one, and a model may refuse it."""
    taken = _SETTINGS.keys() & (provider.wire.settings if provider.wire else ())
    given = {
        f"gen_ai.request.{_SETTINGS[name]}": value for name, value in wire_settings(request).items() if name in taken
    }
    return given | {
        "gen_ai.request.stream": None if request.whole else True,
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.request.temperature": request.temperature,
        "gen_ai.output.type": "json" if request.output_schema else None,
    }


def _response(reply: MessageState | None) -> Json:
    if not reply:
        return {}
    return {
        "gen_ai.response.id": reply.start.native_id,
        "gen_ai.response.model": reply.start.model,
        "gen_ai.response.finish_reasons": [finish_reason(reply.final.stop)],
    }


def _usage(usage: Usage) -> Json:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }
