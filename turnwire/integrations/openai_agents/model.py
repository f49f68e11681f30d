"""The model."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

import httpx2
import openai
from agents import AgentOutputSchemaBase, FunctionTool, Handoff, ModelResponse, ModelSettings, Tool
from agents.exceptions import MaxTurnsExceeded, ModelBehaviorError, UserError
from agents.items import TResponseInputItem, TResponseStreamEvent
from agents.models.interface import Model, ModelTracing
from agents.retry import ModelRetryAdvice, ModelRetryAdviceRequest
from agents.tracing import SpanError, generation_span
from agents.usage import model_usage_to_span_usage

from turnwire.adapters.building.request import Request, ToolSpec
from turnwire.adapters.provider import Provider
from turnwire.classification.failure import Failure, ProviderError
from turnwire.integrations.bridge.hop import FrameworkHop
from turnwire.integrations.bridge.settings import check_tools, provider_for, with_settings
from turnwire.integrations.openai_agents.items import StreamEvents, history_of, items_of, usage_of
from turnwire.loop.limits import Retry

_WIRE_SETTINGS = (
    "top_p",
    "frequency_penalty",
    "presence_penalty",
    "parallel_tool_calls",
    "truncation",
    "verbosity",
    "metadata",
    "store",
    "prompt_cache_retention",
    "top_logprobs",
    "response_include",
    "context_management",
    "prompt_cache_options",
    "extra_query",
)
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
        request = self._request(system_instructions, input, model_settings, [*tools, *handoffs], output_schema, stored)
        with self._hop(request, tracing) as hop:
            answer = await hop.run()
            items = items_of(answer, self.provider.model)
            return ModelResponse(list(items.values()), usage_of(answer), answer.native_id)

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
        request = self._request(system_instructions, input, model_settings, [*tools, *handoffs], output_schema, stored)
        events = StreamEvents(self.provider.model)
        with self._hop(request, tracing) as hop:
            async with aclosing(hop.deltas()) as batches:
                deltas = await anext(batches, None)  # The SDK retries a stream only if it has had no event from it.
                yield events.created()
                while deltas:
                    for delta in deltas:
                        for event in events.delta(delta):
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

    def _request(
        self,
        system: str | None,
        input: str | list[TResponseInputItem],
        settings: ModelSettings,
        tools: list[Tool | Handoff],
        output: AgentOutputSchemaBase | None,
        stored: dict[str, Any],
    ) -> Request:
        if names := [name for name, value in stored.items() if value]:
            raise UserError(f"{names[0]} names something stored at OpenAI. With turnwire, use a session instead.")
        check_tools(self.provider, tools, UserError)
        given: Any = settings
        request = Request(
            history=history_of(input),
            system=system,
            tools=[_spec_of(tool, self.provider) for tool in tools],
            tool_choice=given.tool_choice,
            output_schema=output.json_schema() if output and not output.is_plain_text() else None,
            max_tokens=settings.max_tokens,
            temperature=settings.temperature,
            reasoning=settings.reasoning.effort if settings.reasoning else None,
            extra_body={**(settings.extra_args or {}), **(given.extra_body or {})},
            extra_headers=given.extra_headers,
        )
        others = {name: getattr(settings, name) for name in _WIRE_SETTINGS}
        others["reasoning_summary"] = settings.reasoning and settings.reasoning.summary
        return with_settings(request, others)


def _spec_of(tool: Tool | Handoff, model: Provider) -> ToolSpec:
    # The SDK's schemas are strict by OpenAI's rules, which are not those of other providers.
    strict = {"strict": True} if model.name == "openai" and getattr(tool, "strict_json_schema", False) else {}
    if isinstance(tool, Handoff):
        return ToolSpec(tool.tool_name, tool.tool_description, tool.input_json_schema, strict)
    if isinstance(tool, FunctionTool):
        return ToolSpec(tool.name, tool.description, tool.params_json_schema, strict)
    raise UserError(f"{type(tool).__name__} needs OpenAI's own model. turnwire takes function tools and handoffs.")


def _exception_for(failure: Failure) -> Exception:
    request = httpx2.Request("POST", "turnwire:")  # The openai package's exceptions each demand one.
    if failure.status:
        headers = {} if failure.retry_after is None else {"retry-after": f"{failure.retry_after:g}"}
        response = httpx2.Response(failure.status, headers=headers, request=request)
        other = openai.InternalServerError if failure.status >= 500 else openai.APIStatusError
        return _STATUS_ERRORS.get(failure.status, other)(str(failure), response=response, body=failure.native)
    if failure.code == "PROVIDER_TIMEOUT":
        return openai.APITimeoutError(request)
    if failure.code in ("PROVIDER_UNREACHABLE", "PROVIDER_STREAM_CUT"):
        return openai.APIConnectionError(message=str(failure), request=request)
    return MaxTurnsExceeded(str(failure)) if failure.cause == "budget-hop" else ModelBehaviorError(str(failure))
