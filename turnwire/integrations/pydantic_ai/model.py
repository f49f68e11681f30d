"""The model."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, asynccontextmanager
from typing import Any, Self

from pydantic_ai import RunContext
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, check_allow_model_requests
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ModelSettings

from turnwire.adapters.provider import Provider
from turnwire.adapters.request import Reasoning, Request
from turnwire.integrations.bridge.hop import Hop
from turnwire.integrations.bridge.settings import (
    check_tools,
    provider_for,
    takes_forced_call,
    varied,
    with_wire_settings,
)
from turnwire.integrations.pydantic_ai.errors import translated
from turnwire.integrations.pydantic_ai.messages import has_cache_point, history_of, response_of, without_provider_runs
from turnwire.integrations.pydantic_ai.stream import Stream
from turnwire.integrations.pydantic_ai.tools import tools_of
from turnwire.loop.limits import Retry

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
        async with aclosing(Stream(parameters, self._model, self._hop(messages, settings, parameters))) as stream:
            await stream.read()  # A fallback model moves on only for what is raised before the stream is handed over.
            yield stream

    def _hop(
        self, messages: list[ModelMessage], given: ModelSettings | None, parameters: ModelRequestParameters
    ) -> Hop:
        check_allow_model_requests()
        settings: dict[str, Any] = dict(given or {})
        tools, choice = tools_of(self._model, settings.get("tool_choice"), parameters)
        check_tools(self._model, tools, UserError)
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
        return Hop(model, with_wire_settings(model, request, others), settings.get("max_retries", self._retries))


def _reasoning(parameters: ModelRequestParameters) -> Reasoning | None:
    thinking = parameters.thinking
    if isinstance(thinking, bool):
        return "medium" if thinking else "none"
    return thinking
