"""The chat model."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from operator import itemgetter
from typing import Any, Literal, TypeGuard

from langchain_core import exceptions
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.output_parsers import (
    JsonOutputKeyToolsParser,
    JsonOutputParser,
    PydanticOutputParser,
    PydanticToolsParser,
)
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda, RunnableMap, RunnablePassthrough
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import ConfigDict, Field, InstanceOf

from turnwire.adapters import blocking
from turnwire.adapters.building.request import Request, sort_tools
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Json
from turnwire.blocks.stops import FINISHED
from turnwire.classification.failure import Code, ProviderError
from turnwire.integrations.bridge.hop import FrameworkHop
from turnwire.integrations.bridge.settings import (
    check_tools,
    provider_for,
    takes_forced_call,
    varied,
    with_settings,
)
from turnwire.integrations.langchain.messages import Chunks, has_cache_mark, history_of, message_of
from turnwire.loop.limits import Retry

_ERRORS: dict[Code, type[exceptions.ModelError]] = {
    "PROVIDER_BAD_REQUEST": exceptions.ModelInvalidRequestError,
    "PROVIDER_AUTH": exceptions.ModelAuthenticationError,
    "PROVIDER_PERMISSION": exceptions.ModelPermissionDeniedError,
    "PROVIDER_NOT_FOUND": exceptions.ModelNotFoundError,
    "PROVIDER_CONTEXT_OVERFLOW": exceptions.ContextOverflowError,
    "PROVIDER_RATE_LIMITED": exceptions.ModelRateLimitError,
    "PROVIDER_OVERLOADED": exceptions.ModelAPIError,
    "PROVIDER_SERVER_ERROR": exceptions.ModelAPIError,
    "PROVIDER_TIMEOUT": exceptions.ModelTimeoutError,
    "PROVIDER_CONTENT_FILTERED": exceptions.ModelRefusalError,
    "PROVIDER_UNREACHABLE": exceptions.ModelConnectionError,
    "PROVIDER_STREAM_CUT": exceptions.IncompleteStreamError,
}
_SETTINGS = (
    *("temperature", "max_tokens", "reasoning", "extra_body", "extra_headers"),
    *("top_p", "top_k", "seed", "presence_penalty", "frequency_penalty", "stop"),
)


class ChatTurnwire(BaseChatModel):
    """A LangChain chat model on any provider: `ChatTurnwire("anthropic:claude-sonnet-4-6")`.

    It takes a provider or its name, then its fields as keywords. Keywords that are no field go to `tw.provider`.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    provider: InstanceOf[Provider] = Field(exclude=True)
    temperature: float | None = None
    max_tokens: int | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop: list[str] | None = None
    reasoning: str | int | Json | None = None
    prompt_cache: bool = False
    """turnwire's `cache` setting. `cache` itself is LangChain's cache of whole answers."""
    extra_body: Json | None = None
    extra_headers: dict[str, str] | None = Field(default=None, repr=False, exclude=True)
    max_retries: int | InstanceOf[Retry] = 2
    timeout: float | None = None
    streaming: bool = False

    def __init__(self, model: Provider | str | None = None, **keywords: Any) -> None:
        fields: Json = {name: keywords.pop(name) for name in keywords.keys() & type(self).model_fields.keys()}
        # LangChain makes variants of a model by passing its fields back in.
        fields["provider"] = provider_for(fields.get("provider", "") if model is None else model, keywords)
        super().__init__(**fields)
        if self.profile is None and not takes_forced_call(self.provider, self.reasoning):
            self.profile = {"structured_output": True}  # Without it, `create_agent` forces a call.

    @property
    def model_name(self) -> str:
        return self.provider.model

    @property
    def _llm_type(self) -> str:
        return "turnwire"

    @property
    def _identifying_params(self) -> Json:
        """LangChain's cache is keyed by these, and its traces show them."""
        settings = {name: getattr(self, name) for name in _SETTINGS if name != "extra_headers"}
        return {"model": f"{self.provider.name}:{self.provider.model}", "host": self.provider.issuer, **settings}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop or self.stop, **kwargs)
        params["ls_provider"] = self.provider.name
        return params

    def bind_tools(
        self,
        tools: Sequence[Json | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | bool | Json | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        check_tools(self.provider, tools, ValueError)
        # A dict may be one of the provider's own tools, which LangChain's converter refuses.
        schemas = [
            tool
            if isinstance(tool, dict) and not sort_tools([tool])[0]
            else convert_to_openai_tool(tool, strict=strict)
            for tool in tools
        ]
        return self.bind(tools=schemas, tool_choice=_tool_choice(tool_choice), **kwargs)

    def with_structured_output(
        self,
        schema: Json | type,
        *,
        include_raw: bool = False,
        method: Literal["function_calling", "json_schema", "json_mode"] | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """By a forced call if the model takes one. Else, or with another `method`, by its own structured output."""
        if kwargs:
            raise ValueError(f"with_structured_output does not take {', '.join(kwargs)}.")
        method = method or ("function_calling" if takes_forced_call(self.provider, self.reasoning) else "json_schema")
        traced = {"kwargs": {"method": method}, "schema": schema}
        if method == "function_calling":
            model = self.bind_tools([schema], tool_choice="any", strict=strict, ls_structured_output_format=traced)
            parser = RunnableLambda(_called) | _call_parser(schema)
        else:
            response_format = {"type": "json_schema", "json_schema": {"schema": convert_to_json_schema(schema)}}
            model = self.bind(response_format=response_format, ls_structured_output_format=traced)
            reader = PydanticOutputParser(pydantic_object=schema) if _is_model(schema) else JsonOutputParser()
            parser = RunnableLambda(_whole) | reader
        return _with_raw(model, parser) if include_raw else model | parser

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return blocking.wait(self._agenerate(messages, stop, **kwargs))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        hop = self._hop(messages, stop, kwargs)
        with _translated():
            return ChatResult(generations=[ChatGeneration(message=message_of(await hop.run(), hop.provider))])

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        with closing(blocking.iterate(self._chunks(self._hop(messages, stop, kwargs), run_manager))) as batches:
            for batch in batches:
                yield from batch

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with aclosing(self._chunks(self._hop(messages, stop, kwargs), run_manager)) as batches:
            async for batch in batches:
                for chunk in batch:
                    yield chunk

    async def _chunks(self, hop: FrameworkHop, run_manager: Any) -> AsyncGenerator[Iterator[ChatGenerationChunk]]:
        # Only the event protocol passes a run manager. It can correct a block only if that has an index.
        chunks = Chunks(plain=run_manager is None and self.output_version != "v1")
        with _translated():
            async with aclosing(hop.deltas()) as batches:
                async for deltas in batches:
                    yield map(chunks.delta, deltas)
        yield chunks.ending(hop.answer(), hop.provider)

    def _hop(self, messages: list[BaseMessage], stop: list[str] | None, given: Json) -> FrameworkHop:
        settings: Json = {name: getattr(self, name) for name in _SETTINGS}
        settings |= {"cache": self.prompt_cache or has_cache_mark(messages), **given, "stop": stop or self.stop}
        for name in ("stream", "ls_structured_output_format"):
            settings.pop(name, None)
        provider = varied(
            self.provider, model=settings.pop("model", None), timeout=settings.pop("timeout", self.timeout)
        )
        tools = settings.pop("tools", None) or ()
        check_tools(provider, tools, ValueError)
        specs, native_tools = sort_tools(tools)
        request = Request(
            history=history_of(messages),
            tools=specs,
            native_tools=native_tools,
            output_schema=_output_schema_of(settings.pop("response_format", None)),
        )
        return FrameworkHop(provider, with_settings(request, settings), self.max_retries)


def _tool_choice(choice: str | bool | Json | None) -> str | None:
    if isinstance(choice, dict):
        choice = choice.get("function", choice).get("name") or choice["type"]
    return "required" if choice is True or choice == "any" else choice or None


def _output_schema_of(response_format: Json | type | None) -> Json | None:
    match response_format:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"json_schema": {"schema": dict(schema)}}:
            return schema
    return convert_to_json_schema(response_format)


def _with_raw(model: Runnable[Any, AIMessage], parser: Runnable[AIMessage, Any]) -> Runnable[Any, Any]:
    parsed = RunnablePassthrough.assign(parsed=itemgetter("raw") | parser, parsing_error=lambda _: None)
    unparsed = RunnablePassthrough.assign(parsed=lambda _: None)
    return RunnableMap(raw=model) | parsed.with_fallbacks([unparsed], exception_key="parsing_error")


def _call_parser(schema: Any) -> Runnable[AIMessage, Any]:
    if _is_model(schema):
        return PydanticToolsParser(tools=[schema], first_tool_only=True)
    return JsonOutputKeyToolsParser(key_name=convert_to_openai_tool(schema)["function"]["name"], first_tool_only=True)


def _is_model(schema: Any) -> TypeGuard[type[Any]]:
    return isinstance(schema, type) and is_basemodel_subclass(schema)


def _called(message: AIMessage) -> AIMessage:
    """LangChain's call parsers would give None, and no word of why."""
    if not _whole(message).tool_calls:
        fault = next((call["error"] for call in message.invalid_tool_calls), None)
        raise OutputParserException(fault or "The model made no call that can be read.", llm_output=message.text)
    return message


def _whole(message: AIMessage) -> AIMessage:
    """LangChain's JSON parsers would close an answer that was cut off, and pass it for a whole one."""
    if (stop := message.response_metadata.get("stop")) not in FINISHED:
        cause = "The output limit" if stop == "length" else "A filter or a refusal"
        raise OutputParserException(f"{cause} cut the answer off.", llm_output=message.text)
    return message


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        raise _ERRORS.get(error.failure.code, exceptions.ModelError)(str(error.failure)) from error
