"""The model, with its choice of tools, its errors and its streamed response."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self

from pydantic_ai import RunContext
from pydantic_ai import exceptions as ai
from pydantic_ai.messages import ModelMessage, ModelResponse, ModelResponseStreamEvent
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, check_allow_model_requests
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ModelSettings, ToolChoice, ToolOrOutput
from pydantic_ai.tools import ToolDefinition

from turnwire.adapters.building.request import Reasoning, Request, ToolSpec, present
from turnwire.adapters.provider import Provider
from turnwire.classification.failure import Code, Failure, ProviderError
from turnwire.integrations.bridge.hop import Delta, FrameworkHop
from turnwire.integrations.bridge.settings import (
    check_tools,
    provider_for,
    takes_forced_call,
    varied,
    with_settings,
)
from turnwire.integrations.pydantic_ai.messages import (
    has_cache_point,
    history_of,
    keyed_parts,
    response_of,
    without_provider_runs,
)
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
_WIRE_SETTINGS = (
    "top_p",
    "top_k",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "parallel_tool_calls",
    "service_tier",
    "citations",
    "thinking_summary",
)


class TurnwireModel(Model):
    """Makes any provider a model for pydantic-ai: `Agent(TurnwireModel(...))`.

    Args:
        model: A provider, or a name such as `anthropic:claude-sonnet-4-6`.
        settings: pydantic-ai's default settings for this model.
        retries: How often to repeat a request that failed before any output, or a `tw.Retry`.
        options: Those of `tw.provider`, for a model that is given by its name.
    """

    def __init__(
        self, model: Provider | str, *, settings: ModelSettings | None = None, retries: int | Retry = 2, **options: Any
    ) -> None:
        self._model = provider_for(model, options)
        self._retries = retries
        self._entered = 0
        profile = ModelProfile(
            supports_json_schema_output=True,
            supports_thinking=True,
            supports_cache=True,
            default_structured_output_mode="tool" if takes_forced_call(self._model) else "native",
            forced_tool_choice_disables_thinking=not takes_forced_call(self._model, "medium"),
        )
        super().__init__(settings=settings, profile=profile)

    @property
    def model_name(self) -> str:
        return self._model.model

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
        return super().prepare_messages([without_provider_runs(message) for message in messages], *args, **kwargs)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        hop = self._hop(messages, *self.prepare_request(model_settings, model_request_parameters))
        with _translated(self.model_name):
            return response_of(await hop.run(), self.model_name, self.system)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        settings, parameters = self.prepare_request(model_settings, model_request_parameters)
        async with aclosing(
            TurnwireStream(parameters, self._model, self._hop(messages, settings, parameters))
        ) as stream:
            await stream.read()  # A fallback model moves on only for what is raised before the stream is handed over.
            yield stream

    def _hop(
        self, messages: list[ModelMessage], given: ModelSettings | None, parameters: ModelRequestParameters
    ) -> FrameworkHop:
        check_allow_model_requests()
        settings: dict[str, Any] = dict(given or {})
        tools, choice = _tools_of(self._model, settings.get("tool_choice"), parameters)
        check_tools(self._model, tools, ai.UserError)
        output = parameters.output_object if parameters.output_mode == "native" else None
        instructions = self._get_instruction_parts(messages, parameters) or ()
        request = Request(
            history=history_of(messages),
            system="\n\n".join(part.content for part in instructions) or None,
            tools=tools,
            tool_choice=choice,
            output_schema=output.json_schema if output else None,
            max_tokens=settings.get("max_tokens"),
            temperature=settings.get("temperature"),
            reasoning=_reasoning(parameters),
            cache=bool(parameters.cache) or has_cache_point(messages),
            extra_body=settings.get("extra_body"),
            extra_headers=settings.get("extra_headers"),
        )
        others = {name: settings.get(name) for name in _WIRE_SETTINGS} | {"stop": settings.get("stop_sequences")}
        timeout = settings.get("timeout")  # A number, or an httpx.Timeout.
        model = varied(self._model, timeout=getattr(timeout, "read", timeout))
        return FrameworkHop(model, with_settings(request, others), settings.get("max_retries", self._retries))


class TurnwireStream(StreamedResponse):
    def __init__(self, parameters: ModelRequestParameters, model: Provider, hop: FrameworkHop) -> None:
        super().__init__(parameters)
        self._model = model
        self._hop = hop
        self._deltas = hop.deltas()
        self._batch: list[Delta] | None = None
        self._reading: asyncio.Future[list[Delta] | None] | None = None
        self._began = datetime.now(UTC)
        self._final: ModelResponse | None = None

    @property
    def model_name(self) -> str:
        return (self._final and self._final.model_name) or self._model.model

    @property
    def provider_name(self) -> str:
        return self._model.name

    @property
    def provider_url(self) -> None:
        return None

    @property
    def timestamp(self) -> datetime:
        return self._began

    def get(self) -> ModelResponse:
        """The parts manager can neither drop a part nor put one between others, so the answer overrules it."""
        response = super().get()
        return replace(response, parts=self._final.parts) if self._final else response

    async def read(self) -> None:
        """Wait for the next deltas, in a task that `aclose` can cancel from another."""
        self._reading = asyncio.ensure_future(anext(self._deltas, None))
        with _translated(self._model.model):
            try:
                self._batch = await self._reading
            except asyncio.CancelledError:
                task = asyncio.current_task()
                if not self.cancelled or (task and task.cancelling()):
                    raise

    async def aclose(self) -> None:
        if self._reading and self._reading.cancel():
            await asyncio.wait([self._reading])
        await self._deltas.aclose()

    async def close_stream(self) -> None:
        await self.aclose()

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        parts = self._parts_manager
        streamed: set[str] = set()
        while self._batch and not self.cancelled:
            for delta in self._batch:
                streamed.add(delta.block)
                handle = parts.handle_text_delta if delta.kind == "text" else parts.handle_thinking_delta
                for event in handle(vendor_part_id=delta.block, content=delta.text):
                    yield event
            await self.read()
        if not self.cancelled:
            for event in self._ending(streamed):
                yield event

    def _ending(self, streamed: set[str]) -> Iterator[ModelResponseStreamEvent]:
        answer = self._hop.answer()
        final = response_of(answer, self._model.model, self._model.name)
        self._usage, self.finish_reason = final.usage, final.finish_reason
        self.provider_response_id, self.provider_details = final.provider_response_id, final.provider_details
        for key, part in keyed_parts(answer, self._model.name):
            start = self._parts_manager.handle_part(vendor_part_id=key, part=part)
            if key not in streamed:  # Readers would take a second start for more text.
                yield start
        self._final = final


def _tools_of(
    model: Provider, choice: ToolChoice, parameters: ModelRequestParameters
) -> tuple[list[ToolSpec], str | None]:
    """A request's `tools` and `tool_choice`."""
    declared = {name: _spec_of(tool) for name, tool in parameters.declared_tool_defs.items()}
    outputs = [tool.name for tool in parameters.output_tools]
    match choice:
        case "required":
            return list(declared.values()), "required"
        case [_, *_]:
            return _among(declared, choice), "required"
        case "none" | []:
            names = outputs
        case ToolOrOutput():
            names = [*choice.function_tools, *outputs]
        case _:
            names = list(declared)
    if not names:  # The tools stay, since the history may hold calls to them.
        return list(declared.values()), "none" if declared else None
    must_call = not parameters.allow_text_output and takes_forced_call(model)
    return _among(declared, names), "required" if must_call else None


def _among(declared: dict[str, ToolSpec], names: list[str]) -> list[ToolSpec]:
    """A name may be absent, since a toolset can offer other tools at each step."""
    if tools := [tool for name, tool in declared.items() if name in names]:
        return tools
    raise ai.UserError(f"tool_choice names {names}, but the tools are {list(declared)}.")


def _spec_of(tool: ToolDefinition) -> ToolSpec:
    return ToolSpec(tool.name, tool.description or "", tool.parameters_json_schema, present(strict=tool.strict or None))


def _reasoning(parameters: ModelRequestParameters) -> Reasoning | None:
    thinking = parameters.thinking
    if isinstance(thinking, bool):
        return "medium" if thinking else "none"
    return thinking


@contextmanager
def _translated(model: str) -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        raise _exception_for(error.failure, model) from error


def _exception_for(failure: Failure, model: str) -> Exception:
    if failure.code == "BUDGET_EXCEEDED":
        return ai.UsageLimitExceeded(str(failure))
    if failure.code == "TOOL_INVALID":
        return ai.UnexpectedModelBehavior(str(failure))
    if failure.code == "PROVIDER_CONTENT_FILTERED":
        return ai.ContentFilterError(str(failure))
    if failure.code in ("PROVIDER_UNREACHABLE", "PROVIDER_STREAM_CUT"):
        return ai.ModelConnectionError(model, str(failure))
    category = _CATEGORIES.get(failure.code)
    facts: dict[str, Any] = {"body": failure.native or failure.message, "retry_after": failure.retry_after}
    if failure.status:
        return ai.ModelHTTPError.for_category(category, status_code=failure.status, model_name=model, **facts)
    error: Exception = (category or ai.ModelAPIError)(model, str(failure), **facts)
    return error
