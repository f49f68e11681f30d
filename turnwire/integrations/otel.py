"""OpenTelemetry spans for turns, attempts and tools, by the GenAI semantic conventions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from turnwire.adapters.building.request import Request, present
from turnwire.adapters.provider import Provider
from turnwire.blocks.attempt import MessageState
from turnwire.blocks.context import context_of
from turnwire.blocks.events import (
    AttemptEnd,
    Json,
    StreamEnd,
    ToolCallEnd,
    TurnEnd,
    Usage,
)
from turnwire.blocks.jsontext import dumps, encodable
from turnwire.blocks.messages import History, parts_of
from turnwire.blocks.state import TurnState
from turnwire.extras import needs_extra
from turnwire.loop import hooks

with needs_extra("otel"):
    from opentelemetry import trace

_PROVIDER_NAMES = {"openai-chat": "openai", "gemini": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}
_PROVIDER_NAMES |= {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai"}
_FINISH_REASONS = {"end": "stop", "tool_use": "tool_call", "refusal": "content_filter", "filtered": "content_filter"}


def instrument(tracer_provider: trace.TracerProvider | None = None, *, content: bool = False) -> None:
    """Trace every agent and runtime in this process.

    Args:
        tracer_provider: Where the spans go. By default, the global one.
        content: Whether spans also hold messages, arguments and results.
    """
    hooks.observer = _Spans(trace.get_tracer("turnwire", tracer_provider=tracer_provider), content)


def uninstrument() -> None:
    """Stop tracing."""
    hooks.observer = hooks.Observer()


class _Spans(hooks.Observer):
    def __init__(self, tracer: trace.Tracer, content: bool) -> None:
        self._tracer = tracer
        self._content = content

    @contextmanager
    def turn(self, state: TurnState, provider: Provider, session: str | None) -> Iterator[None]:
        def describe(span: trace.Span) -> None:
            if end := state.end:
                self._describe_ending(span, end, end.usage)
                _set(span, {"turnwire.waiting": [each.kind for each in end.waiting] if end.waiting else None})

        attributes = _model(provider) | {"gen_ai.conversation.id": session}
        with self._span("invoke_agent", None, trace.SpanKind.INTERNAL, attributes, describe):
            yield

    @contextmanager
    def attempt(self, state: TurnState, provider: Provider, request: Request) -> Iterator[None]:
        def describe(span: trace.Span) -> None:
            if end := state.attempt.end:
                self._describe_ending(span, end, state.attempt.usage)
                _set(span, _response(state.attempt.reply) | (_conversation(request, state) if self._content else {}))

        attributes = _model(provider) | _server(provider) | _settings(request)
        with self._span("chat", provider.model, trace.SpanKind.CLIENT, attributes, describe):
            yield

    @contextmanager
    def call(self, state: TurnState, call: ToolCallEnd) -> Iterator[None]:
        def describe(span: trace.Span) -> None:
            if result := state.results.get(call.block):
                _set(span, {"gen_ai.tool.call.result": result.text if self._content else None})
                if result.is_error:
                    self._fail(span, "tool_error", result.text)

        attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.type": "function",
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
            attributes=present(**{"gen_ai.operation.name": operation}, **attributes),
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
    return {"gen_ai.provider.name": name, "gen_ai.request.model": provider.model}


def _server(provider: Provider) -> Json:
    url = urlsplit(getattr(provider, "base_url", None) or "")
    return {"server.address": url.hostname, "server.port": url.port or {"https": 443, "http": 80}.get(url.scheme)}


def _settings(request: Request) -> Json:
    return {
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
        "gen_ai.response.finish_reasons": [_finish_reason(reply.final.stop)],
    }


def _finish_reason(stop: str | None) -> str:
    return _FINISH_REASONS.get(stop, stop) if stop and stop not in ("invalid", "other") else "error"


def _usage(usage: Usage) -> Json:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }


def _conversation(request: Request, state: TurnState) -> Json:
    said = [
        said for message in state.attempt.messages if not message.start.parent for said in state.messages_of(message)
    ]
    output = [
        {**converted, "finish_reason": _finish_reason(message.get("stop"))}
        for message, converted in zip(said, _messages(said), strict=True)
    ]
    system = [{"type": "text", "content": request.system}] if request.system else None
    return {
        "gen_ai.system_instructions": system and dumps(encodable(system)),
        "gen_ai.input.messages": dumps(encodable(_messages(context_of(request.history)))),
        "gen_ai.output.messages": dumps(output),
    }


def _messages(history: History) -> list[Json]:
    return [
        {"role": message["role"], "parts": [_part(part) for part in parts_of(message) if part["type"] != "native"]}
        for message in history
    ]


def _part(part: Any) -> Json:
    """The conventions' form of a part. A file's bytes are left out."""
    match part["type"]:
        case "tool_call":
            arguments = part.get("input", part.get("text"))
            return present(type="tool_call", id=part.get("id"), name=part.get("name"), arguments=arguments)
        case "tool_result":
            return present(type="tool_call_response", id=part.get("id"), response=part["text"])
        case "image" | "file":
            return present(type=part["type"], mime_type=part.get("media_type"), uri=part.get("url"))
    return {"type": "reasoning" if part["type"] == "reasoning" else "text", "content": part["text"]}
