"""The model."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

import httpx2
import openai
from agents import AgentOutputSchemaBase, Handoff, ModelResponse, ModelSettings, Tool
from agents.exceptions import MaxTurnsExceeded, ModelBehaviorError
from agents.items import TResponseInputItem, TResponseStreamEvent
from agents.models.interface import Model, ModelTracing
from agents.retry import ModelRetryAdvice, ModelRetryAdviceRequest
from agents.tracing import SpanError, generation_span
from agents.usage import model_usage_to_span_usage

from turnwire.adapters.building.request import Request
from turnwire.adapters.provider import Provider
from turnwire.classification.failure import Failure, ProviderError
from turnwire.integrations.bridge.content import openai_error_body
from turnwire.integrations.bridge.hop import Delta, FrameworkHop
from turnwire.integrations.bridge.settings import dialect_of, provider_for
from turnwire.integrations.openai_agents.answers import StreamEvents, items_of, usage_of
from turnwire.integrations.openai_agents.request import request_of
from turnwire.loop.limits import Retry

_STATUS_ERRORS: dict[int, type[openai.APIStatusError]] = {
    400: openai.BadRequestError,
    401: openai.AuthenticationError,
    403: openai.PermissionDeniedError,
    404: openai.NotFoundError,
    409: openai.ConflictError,
    422: openai.UnprocessableEntityError,
    429: openai.RateLimitError,
}


class TurnwireModel(Model):
    """Makes any provider a model for the OpenAI Agents SDK: `Agent(name=..., model=TurnwireModel(...))`.

    Args:
        model: A provider, or a name such as `anthropic:claude-sonnet-4-6`.
        retries: How often to repeat a request that failed before any output, or a `tw.Retry`.
        options: Those of `tw.provider`, for a model that is given by its name.
    """

    def __init__(self, model: Provider | str, *, retries: int | Retry = 2, **options: Any) -> None:
        self.provider = provider_for(model, options)
        self._retries = retries

    async def close(self) -> None:
        await self.provider.aclose()

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        if not isinstance(cause := request.error.__cause__, ProviderError):
            return None
        if self.provider.is_cli:
            return ModelRetryAdvice(suggested=False, replay_safety="unsafe", reason="A CLI may have run its tools.")
        return ModelRetryAdvice(cause.failure.retryable, cause.failure.retry_after, reason=cause.failure.code)

    async def get_response(
        self,
        system_instructions: str | None,
        input: str | list[TResponseInputItem],
        model_settings: ModelSettings,
        tools: list[Tool],
        output_schema: AgentOutputSchemaBase | None,
        handoffs: list[Handoff],
        tracing: ModelTracing,
        **stored: Any,
    ) -> ModelResponse:
        request = request_of(
            self.provider, system_instructions, input, model_settings, [*tools, *handoffs], output_schema, stored
        )
        with self._hop(request, tracing) as hop:
            answer = await hop.run()
            items = items_of(answer, self.provider.model)
            raw = answer.usage.native if answer.usage and model_settings.preserve_raw_usage else None
            return ModelResponse(list(items.values()), usage_of(answer), answer.native_id, raw_usage=raw)

    async def stream_response(
        self,
        system_instructions: str | None,
        input: str | list[TResponseInputItem],
        model_settings: ModelSettings,
        tools: list[Tool],
        output_schema: AgentOutputSchemaBase | None,
        handoffs: list[Handoff],
        tracing: ModelTracing,
        **stored: Any,
    ) -> AsyncIterator[TResponseStreamEvent]:
        request = request_of(
            self.provider, system_instructions, input, model_settings, [*tools, *handoffs], output_schema, stored
        )
        events = StreamEvents(self.provider.model, dialect_of(self.provider))
        with self._hop(request, tracing) as hop:
            async with aclosing(hop.deltas()) as batches:
                deltas = await anext(batches, None)  # The SDK retries a stream only if it has had no event from it.
                yield events.created()
                while deltas:
                    for delta in deltas:
                        for event in events.delta(delta) if isinstance(delta, Delta) else events.provider_run(delta):
                            yield event
                    deltas = await anext(batches, None)
            for event in events.ending(hop.answer()):
                yield event

    @contextmanager
    def _hop(self, request: Request, tracing: ModelTracing) -> Iterator[FrameworkHop]:
        """A hop inside the SDK's span for it, whose failure is raised as the SDK's own model would raise it."""
        hop = FrameworkHop(self.provider, request, self._retries)
        with generation_span(model=self.provider.model, disabled=tracing.is_disabled()) as span:
            try:
                yield hop
            except ProviderError as error:
                span.set_error(SpanError(message=error.failure.code, data=None))
                raise _exception_for(error.failure) from error
            if not tracing.is_disabled():
                answer = hop.answer()
                span.span_data.usage = model_usage_to_span_usage(usage_of(answer))
                if tracing.include_data():
                    span.span_data.input, span.span_data.output = request.history, answer.record["messages"]


def _exception_for(failure: Failure) -> Exception:
    request = httpx2.Request("POST", "turnwire:")  # The openai package's exceptions each demand one.
    if failure.status:
        headers = {} if failure.retry_after is None else {"retry-after": f"{failure.retry_after:g}"}
        response = httpx2.Response(failure.status, headers=headers, request=request)
        other = openai.InternalServerError if failure.status >= 500 else openai.APIStatusError
        return _STATUS_ERRORS.get(failure.status, other)(
            str(failure), response=response, body=openai_error_body(failure)
        )
    if failure.code == "PROVIDER_TIMEOUT":
        return openai.APITimeoutError(request)
    if failure.code in ("PROVIDER_UNREACHABLE", "PROVIDER_STREAM_CUT"):
        return openai.APIConnectionError(message=str(failure), request=request)
    return MaxTurnsExceeded(str(failure)) if failure.cause == "budget-hop" else ModelBehaviorError(str(failure))
