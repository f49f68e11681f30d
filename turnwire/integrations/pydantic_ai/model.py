"""The model and its streamed response."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self

from pydantic_ai import RunContext
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelMessage, ModelResponse, ModelResponseStreamEvent
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, check_allow_model_requests
from pydantic_ai.models._tool_choice import resolve_tool_choice
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ModelSettings

from turnwire.adapters.provider import Provider
from turnwire.adapters.request import Reasoning, Request, ToolSpec
from turnwire.integrations.bridge.answer import Delta
from turnwire.integrations.bridge.hop import Hop
from turnwire.integrations.bridge.settings import check_tools, provider_for, wire_fields
from turnwire.integrations.pydantic_ai.errors import translated
from turnwire.integrations.pydantic_ai.messages import history_of, parts_of, response_of, without_provider_runs
from turnwire.loop.retry import Retry

_WIRE_SETTINGS = (
    "top_p",
    "top_k",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "parallel_tool_calls",
    "service_tier",
    "timeout",
    "citations",
    "thinking_summary",
)


class TurnwireModel(Model):
    """`Agent(TurnwireModel("anthropic:claude-sonnet-4-6"))`. Other keywords go to `tw.provider`."""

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
            default_structured_output_mode="native" if self._model.is_cli else "tool",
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
        with translated(self.model_name):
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
        async with aclosing(_Stream(parameters, self._model, self._hop(messages, settings, parameters))) as stream:
            await stream.read()  # A fallback model moves on only for what is raised before the stream is handed over.
            yield stream

    def _hop(
        self, messages: list[ModelMessage], given: ModelSettings | None, parameters: ModelRequestParameters
    ) -> Hop:
        check_allow_model_requests()
        settings: dict[str, Any] = dict(given or {})
        tools, choice = _tools(given, parameters)
        check_tools(self._model, tools, UserError)
        output = parameters.output_object if parameters.output_mode == "native" else None
        request = Request(
            history=history_of(messages),
            system="\n\n".join(part.content for part in self._get_instruction_parts(messages, parameters) or ())
            or None,
            tools=tools,
            tool_choice=choice,
            output_schema=output.json_schema if output else None,
            max_tokens=settings.get("max_tokens"),
            temperature=settings.get("temperature"),
            reasoning=_reasoning(parameters),
            cache=bool(parameters.cache),
            extra_body=settings.get("extra_body"),
            extra_headers=settings.get("extra_headers"),
        )
        others = {name: settings.get(name) for name in _WIRE_SETTINGS} | {"stop": settings.get("stop_sequences")}
        request = replace(request, extra_body=wire_fields(self._model, request, others))
        return Hop(self._model, request, settings.get("max_retries", self._retries))


def _tools(settings: ModelSettings | None, parameters: ModelRequestParameters) -> tuple[list[ToolSpec], str | None]:
    resolved = resolve_tool_choice(settings, parameters)
    mode, names = resolved if isinstance(resolved, tuple) else (resolved, None)
    tools = [
        ToolSpec(tool.name, tool.description or "", tool.parameters_json_schema)
        for tool in parameters.declared_tool_defs.values()
        if names is None or tool.name in names
    ]
    return tools, mode if tools and mode != "auto" else None


def _reasoning(parameters: ModelRequestParameters) -> Reasoning | None:
    thinking = parameters.thinking
    if isinstance(thinking, bool):
        return "medium" if thinking else "none"
    return thinking


class _Stream(StreamedResponse):
    def __init__(self, parameters: ModelRequestParameters, model: Provider, hop: Hop) -> None:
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
        with translated(self._model.model):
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
        for key, part in parts_of(answer, self._model.name):
            start = self._parts_manager.handle_part(vendor_part_id=key, part=part)
            if key not in streamed:  # Readers would take a second start for more text.
                yield start
        self._final = final
