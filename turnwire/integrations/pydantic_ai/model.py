"""The model, with its errors and its streamed response."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self

from pydantic_ai import RunContext
from pydantic_ai import exceptions as ai
from pydantic_ai.messages import (
    CompactionPart,
    ModelMessage,
    ModelResponse,
    ModelResponseStreamEvent,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models import (
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
    check_allow_model_requests,
)
from pydantic_ai.native_tools import AbstractNativeTool
from pydantic_ai.profiles import ModelProfile, ModelProfileSpec
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from turnwire.adapters.provider import Provider
from turnwire.classification.failure import Code, Failure, ProviderError
from turnwire.integrations.bridge.content import openai_error_body
from turnwire.integrations.bridge.hop import Batch, FrameworkHop, ProviderRun
from turnwire.integrations.bridge.settings import count_tokens, dialect_of, provider_for, takes_forced_call, varied
from turnwire.integrations.pydantic_ai.messages import history_of, with_provider_runs_sorted
from turnwire.integrations.pydantic_ai.native_tools import ALL_TOOLS, NativeTools, tool_facts
from turnwire.integrations.pydantic_ai.request import RequestMaker
from turnwire.integrations.pydantic_ai.response import keyed_parts, provider_run, response_of, url_of
from turnwire.loop.limits import Retry

# The exceptions that pydantic-ai's fallbacks and retries look for.
_CATEGORIES: dict[Code, Any] = {
    "PROVIDER_BAD_REQUEST": ai.ModelRequestRejectedError,
    "PROVIDER_AUTH": ai.ModelAuthenticationError,
    "PROVIDER_PERMISSION": ai.ModelAuthenticationError,
    "PROVIDER_NOT_FOUND": ai.ModelNotFoundError,
    "PROVIDER_CONTEXT_OVERFLOW": ai.ModelContextWindowExceededError,
    "PROVIDER_RATE_LIMITED": ai.ModelRateLimitError,
    "PROVIDER_QUOTA_EXHAUSTED": ai.ModelQuotaExceededError,
    "PROVIDER_OVERLOADED": ai.ModelOverloadedError,
    "PROVIDER_SERVER_ERROR": ai.ModelServerError,
    "PROVIDER_TIMEOUT": ai.ModelTimeoutError,
}


class TurnwireModel(Model):
    """Makes any provider a model for pydantic-ai: `Agent(TurnwireModel(...))`.

    Args:
        model: A provider, or a name such as `anthropic:claude-sonnet-4-6`.
        settings: pydantic-ai's default settings for this model.
        profile: Facts about the model that take the place of ours, as for pydantic-ai's own models.
        retries: How often to repeat a request that failed before any output, or a `tw.Retry`.
        options: Those of `tw.provider`, for a model that is given by its name.
    """

    def __init__(
        self,
        model: Provider | str,
        *,
        settings: ModelSettings | None = None,
        profile: ModelProfileSpec | None = None,
        retries: int | Retry = 2,
        **options: Any,
    ) -> None:
        self._model = provider_for(model, options)
        self._retries = retries
        self._entered = 0
        super().__init__(settings=settings, profile=profile)

    @property
    def model_name(self) -> str:
        return self._model.model

    @property
    def base_url(self) -> str | None:
        return url_of(self._model)

    @classmethod
    def supported_native_tools(cls) -> frozenset[type[AbstractNativeTool]]:
        return ALL_TOOLS

    def unsupported_native_tool_settings(self, native_tool: AbstractNativeTool) -> frozenset[str]:
        unread = NativeTools(self._model, self.profile, {}, ModelRequestParameters()).unread(native_tool)
        return unread & native_tool.restricting_settings

    def _instance_profile_defaults(self, profile: ModelProfile) -> ModelProfile:
        model, window = self._model, self._model.info.window
        ours = ModelProfile(
            supports_json_schema_output=True,
            supports_thinking=True,
            supports_cache=True,
            supported_cache_retentions=("5m", "30m", "1h", "12h"),  # Each request is fitted to the model's own.
            default_structured_output_mode="tool" if takes_forced_call(model) else "native",
            forced_tool_choice_disables_thinking=not takes_forced_call(model, "medium"),
            context_window=window or profile.get("context_window"),
        )
        return profile | ours | tool_facts(model)

    def _request_thinks(self, model_settings: ModelSettings | None, parameters: ModelRequestParameters) -> bool:
        given: Any = model_settings or {}
        if thinking := given.get("anthropic_thinking"):
            return bool(thinking["type"] != "disabled")
        return super()._request_thinks(model_settings, parameters)

    def _default_structured_output_mode(
        self, model_settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> Any:
        if parameters.native_tools and dialect_of(self._model) == "gemini" and not self._model.info.signs_calls:
            return "prompted"  # Before Gemini 3, neither a function nor a schema can stand beside its own tools.
        return super()._default_structured_output_mode(model_settings, parameters)

    @property
    def system(self) -> str:
        return self._model.name

    def __eq__(self, other: object) -> bool:
        return self is other  # The base class compares dataclass fields, and would find any two of ours equal.

    async def __aenter__(self) -> Self:
        self._entered += 1
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._entered -= 1
        if not self._entered:  # Several agents may share one model.
            await self._model.aclose()

    def prepare_messages(self, messages: list[ModelMessage], *args: Any, **kwargs: Any) -> list[ModelMessage]:
        return super().prepare_messages([with_provider_runs_sorted(message) for message in messages], *args, **kwargs)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        hop = await self._hop(messages, *self.prepare_request(model_settings, model_request_parameters))
        with _translated(self._model):
            return response_of(await hop.run(), hop)

    async def count_tokens(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> RequestUsage:
        hop = await self._hop(messages, *self.prepare_request(model_settings, model_request_parameters))
        with _translated(self._model):
            count = await count_tokens(hop.provider, hop.request)
        return RequestUsage(input_tokens=count.tokens, details={"estimated": 1} if count.estimated else None)

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        if not self.profile.get("supports_compaction_on_demand"):
            raise ai.UserError(f"{self.model_name} cannot be asked to compact a history.")
        settings, parameters = self.prepare_request(
            request_context.model_settings, request_context.model_request_parameters
        )
        hop = await self._hop(list(request_context.messages), settings, parameters)
        with _translated(self._model):
            response = response_of(await hop.compact(instructions), hop)
        if not any(isinstance(part, CompactionPart) for part in response.parts):
            raise ai.UnexpectedModelBehavior(f"{self.model_name} gave no compaction.")
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        settings, parameters = self.prepare_request(model_settings, model_request_parameters)
        async with aclosing(TurnwireStream(parameters, await self._hop(messages, settings, parameters))) as stream:
            await stream.read()  # A fallback model moves on only for what is raised before the stream is handed over.
            yield stream

    async def _hop(
        self, messages: list[ModelMessage], given: ModelSettings | None, parameters: ModelRequestParameters
    ) -> FrameworkHop:
        check_allow_model_requests()
        settings: dict[str, Any] = dict(given or {})
        instructions = self._get_instruction_parts(messages, parameters) or ()
        history = await history_of(messages, self._model)
        request = RequestMaker(self._model, self.profile, messages, settings, parameters, history, instructions).make()
        timeout = settings.get("timeout")  # A number, or an httpx.Timeout.
        model = varied(self._model, timeout=getattr(timeout, "read", timeout))
        return FrameworkHop(model, request, settings.get("max_retries", self._retries))


class TurnwireStream(StreamedResponse):
    def __init__(self, parameters: ModelRequestParameters, hop: FrameworkHop) -> None:
        super().__init__(parameters)
        self._model = hop.provider
        self._hop = hop
        self._deltas = hop.deltas()
        self._batch: Batch | None = None
        self._reading: asyncio.Future[Batch | None] | None = None
        self._began = datetime.now(UTC)
        self._final: ModelResponse | None = None
        self._is_over = False

    @property
    def model_name(self) -> str:
        return (self._final and self._final.model_name) or self._model.model

    @property
    def provider_name(self) -> str:
        return self._model.name

    @property
    def provider_url(self) -> str | None:
        return url_of(self._model)

    @property
    def timestamp(self) -> datetime:
        return self._began

    def get(self) -> ModelResponse:
        """The parts manager can neither drop a part nor put one between others, so the answer overrules it."""
        response = super().get()
        if self._final:
            return replace(response, parts=self._final.parts)
        if self._is_over:  # A later run would take the calls of a reply that never finished, and run them.
            return replace(response, parts=[part for part in response.parts if not isinstance(part, ToolCallPart)])
        return response

    async def read(self) -> None:
        """Wait for the next deltas, in a task that `aclose` can cancel from another."""
        self._reading = asyncio.ensure_future(anext(self._deltas, None))
        with _translated(self._model):
            try:
                self._batch = await self._reading
            except BaseException as error:
                is_ours = isinstance(error, asyncio.CancelledError) and self._is_over
                self._is_over, task = True, asyncio.current_task()
                if not is_ours or (task and task.cancelling()):
                    raise

    async def aclose(self) -> None:
        self._is_over = True
        if self._reading and self._reading.cancel():
            await asyncio.wait([self._reading])
        await self._deltas.aclose()

    async def close_stream(self) -> None:
        await self.aclose()

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        parts = self._parts_manager
        streamed: set[str] = set()
        while self._batch and not self._is_over:
            for delta in self._batch:
                if isinstance(delta, ProviderRun):
                    for key, part in provider_run(*delta, dialect_of(self._model), self._model.name):
                        if key not in streamed:
                            streamed.add(key)
                            yield parts.handle_part(vendor_part_id=key, part=part)
                    continue
                streamed.add(delta.block)
                if delta.kind != "tool_call":
                    handle = parts.handle_text_delta if delta.kind == "text" else parts.handle_thinking_delta
                    for event in handle(vendor_part_id=delta.block, content=delta.text):
                        yield event
                elif delta.call:
                    id, name = delta.call
                    yield parts.handle_tool_call_part(
                        vendor_part_id=delta.block, tool_name=name, args="", tool_call_id=id
                    )
                elif more := parts.handle_tool_call_delta(vendor_part_id=delta.block, args=delta.text):
                    yield more
            await self.read()
        if not self._is_over:
            for event in self._ending(streamed):
                yield event

    def _ending(self, streamed: set[str]) -> Iterator[ModelResponseStreamEvent]:
        answer, self._is_over = self._hop.answer(), True
        final = response_of(answer, self._hop)
        self._usage, self.finish_reason = final.usage, final.finish_reason
        self.provider_response_id, self.provider_details = final.provider_response_id, final.provider_details
        self._final = final
        for key, part in keyed_parts(answer, self._model.name):
            if key in streamed and isinstance(part, TextPart) and part.provider_details:
                facts: Any = {"provider_name": part.provider_name, "provider_details": part.provider_details}
                yield from self._parts_manager.handle_text_delta(vendor_part_id=key, content="", **facts)
            start = self._parts_manager.handle_part(vendor_part_id=key, part=part)
            if key not in streamed:  # Readers would take a second start for more text.
                yield start


@contextmanager
def _translated(model: Provider) -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        raise _exception_for(error.failure, model) from error


def _exception_for(failure: Failure, provider: Provider) -> Exception:
    model = provider.model
    if failure.code == "BUDGET_EXCEEDED":
        return ai.UsageLimitExceeded(str(failure))
    if failure.code == "TOOL_INVALID":
        return ai.UnexpectedModelBehavior(str(failure))
    if failure.code == "PROVIDER_CONTENT_FILTERED":
        return ai.ContentFilterError(str(failure))
    if failure.code in ("PROVIDER_UNREACHABLE", "PROVIDER_STREAM_CUT"):
        return ai.ModelConnectionError(model, str(failure))
    category = _CATEGORIES.get(failure.code)
    body = openai_error_body(failure) if dialect_of(provider).startswith("openai") else failure.native
    facts: dict[str, Any] = {"body": body or failure.message, "retry_after": failure.retry_after}
    if failure.status:
        return ai.ModelHTTPError.for_category(category, status_code=failure.status, model_name=model, **facts)
    error: Exception = (category or ai.ModelAPIError)(model, str(failure), **facts)
    return error
