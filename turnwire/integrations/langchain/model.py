"""The chat model."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from functools import reduce
from operator import add, itemgetter
from typing import Any, Literal, TypeGuard

from langchain_core import exceptions
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput, ModelProfile
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage
from langchain_core.output_parsers import (
    JsonOutputKeyToolsParser,
    JsonOutputParser,
    PydanticOutputParser,
    PydanticToolsParser,
)
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableGenerator, RunnableMap, RunnablePassthrough
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import ConfigDict, Field, InstanceOf

from turnwire.adapters import blocking
from turnwire.adapters.building.request import present, sort_tools
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Json
from turnwire.blocks.stops import FINISHED
from turnwire.classification.failure import Code, ProviderError
from turnwire.integrations.bridge.hop import FrameworkHop
from turnwire.integrations.bridge.settings import count_tokens, provider_for, takes_forced_call, varied
from turnwire.integrations.langchain.answers import Chunks, message_of
from turnwire.integrations.langchain.request import (
    ADAPTER_SETTINGS,
    profile_of,
    reasoning_of,
    request_of,
)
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

_TOOL_OPTIONS = ("cache_control", "defer_loading", "allowed_callers", "eager_input_streaming", "input_examples")


class ChatTurnwire(BaseChatModel):
    """A LangChain chat model on any provider: `ChatTurnwire("anthropic:claude-sonnet-4-6")`.

    It takes a provider or its name, then its fields as keywords. The settings of LangChain's own models,
    such as `thinking`, are kept in `model_kwargs`. Other keywords go to `tw.provider`.

    Attributes:
        temperature: With `max_tokens`, `top_p`, `top_k`, `seed`, `presence_penalty`, `frequency_penalty`, `stop`,
            `reasoning`, `extra_body` and `extra_headers`, as in `tw.Settings`.
        prompt_cache: Turnwire's `cache` setting. `cache` itself is LangChain's cache of whole answers.
        max_retries: How often a failed request is sent again, or a `tw.Retry`.
        timeout: The provider's `idle_timeout`, in seconds.
        streaming: Stream the reply even for `invoke`.
        model_kwargs: Other settings, as a call's keywords would give them.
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
    extra_body: Json | None = None
    extra_headers: dict[str, str] | None = Field(default=None, repr=False, exclude=True)
    max_retries: int | InstanceOf[Retry] = 2
    timeout: float | None = None
    streaming: bool = False
    model_kwargs: Json = Field(default_factory=dict)

    def __init__(self, model: Provider | str | None = None, **keywords: Any) -> None:
        fields: Json = {name: keywords.pop(name) for name in keywords.keys() & type(self).model_fields.keys()}
        if headers := keywords.pop("default_headers", None):
            fields["extra_headers"] = {**headers, **(fields.get("extra_headers") or {})}
        others = {name: keywords.pop(name) for name in keywords.keys() & ADAPTER_SETTINGS}
        fields["model_kwargs"] = fields.get("model_kwargs", {}) | others
        # LangChain makes variants of a model by passing its fields back in.
        fields["provider"] = provider_for(fields.get("provider", "") if model is None else model, keywords)
        super().__init__(**fields)

    def _resolve_model_profile(self) -> ModelProfile | None:
        return profile_of(self.provider, forces_call=self._forces_call)

    @property
    def _forces_call(self) -> bool:
        return takes_forced_call(self.provider, reasoning_of({"reasoning": self.reasoning, **self.model_kwargs}))

    @property
    def model_name(self) -> str:
        """`create_agent` forces a call on an older model that has "gemini" in this name, and no CLI can do that."""
        return self.provider.model.removeprefix("gemini-") if self.provider.is_cli else self.provider.model

    @property
    def _llm_type(self) -> str:
        return "turnwire"

    @property
    def _identifying_params(self) -> Json:
        """LangChain's cache is keyed by these, and its traces show them."""
        settings = {name: getattr(self, name) for name in _SETTINGS if name != "extra_headers"}
        # The definition of an MCP server holds its token.
        settings |= {name: value for name, value in self.model_kwargs.items() if name != "mcp_servers"}
        return {"model": f"{self.provider.name}:{self.provider.model}", "host": self.provider.issuer, **settings}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop or self.stop, **kwargs)
        params["ls_provider"], params["ls_model_name"] = self.provider.name, kwargs.get("model") or self.provider.model
        return params

    def bind_tools(
        self,
        tools: Sequence[Json | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | bool | Json | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        return self.bind(tools=_schemas(tools, strict), tool_choice=tool_choice, **kwargs)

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
        method = method or ("function_calling" if self._forces_call else "json_schema")
        traced = {"kwargs": {"method": method}, "schema": schema}
        if method == "function_calling":
            model = self.bind_tools([schema], tool_choice="any", strict=strict, ls_structured_output_format=traced)
            parser = _checked(_called) | _call_parser(schema)
        else:
            response_format = {"type": "json_schema", "json_schema": {"schema": convert_to_json_schema(schema)}}
            model = self.bind(response_format=response_format, ls_structured_output_format=traced)
            reader = PydanticOutputParser(pydantic_object=schema) if _is_model(schema) else JsonOutputParser()
            parser = _checked(_whole) | reader
        return _with_raw(model, parser) if include_raw else model | parser

    def get_num_tokens(self, text: str) -> int:
        return self.get_num_tokens_from_messages([HumanMessage(text)]) if text.strip() else 0

    def get_num_tokens_from_messages(
        self, messages: list[BaseMessage], tools: Sequence[Any] | None = None, **kwargs: Any
    ) -> int:
        """The API's own count where it has one, and else an estimate."""
        hop = self._hop(messages, None, {"tools": _schemas(tools or ()), **kwargs})
        with _translated():
            return blocking.wait(count_tokens(hop.provider, hop.request)).tokens

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return blocking.wait(self._agenerate(messages, stop, **kwargs))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        hop = self._hop(messages, stop, kwargs)
        with _translated():
            answer = await hop.run(however_long=True)  # As LangChain's own models do.
        return ChatResult(generations=[ChatGeneration(message=message_of(answer, hop.provider))])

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
                    yield chunks.batch(deltas)
        yield chunks.ending(hop.answer(), hop.provider)

    def _hop(self, messages: list[BaseMessage], stop: list[str] | None, given: Json) -> FrameworkHop:
        settings: Json = {name: getattr(self, name) for name in _SETTINGS}
        settings |= {"cache": self.prompt_cache, **self.model_kwargs, **given, **present(stop=stop or None)}
        provider = varied(
            self.provider, model=settings.pop("model", None), timeout=settings.pop("timeout", self.timeout)
        )
        return FrameworkHop(provider, request_of(provider, messages, settings), self.max_retries)


def _schemas(tools: Sequence[Any], strict: bool | None = None) -> list[Json]:
    """A dict may be one of the provider's own tools, which LangChain's converter refuses."""
    return [tool if isinstance(tool, dict) and not sort_tools([tool])[0] else _function(tool, strict) for tool in tools]


def _function(tool: Any, strict: bool | None) -> Json:
    """The converter leaves out what is for one provider, such as `cache_control` and `defer_loading`."""
    given = tool if isinstance(tool, dict) else getattr(tool, "extras", None) or {}
    if own := given.get("provider_tool_definition"):
        return dict(own)
    function = convert_to_openai_tool(tool, strict=strict)
    if "function" not in function:
        return function
    return {
        **function,
        "function": {name: given[name] for name in _TOOL_OPTIONS if name in given} | function["function"],
    }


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


def _checked(check: Callable[[AIMessage], None]) -> Runnable[AIMessage, AIMessage]:
    """Passes chunks on as they come, so that a parser gives partial results, and then checks the whole message."""

    def transform(chunks: Iterator[AIMessage]) -> Iterator[AIMessage]:
        seen: list[AIMessage] = []
        for chunk in chunks:
            yield take(seen, chunk)

    async def atransform(chunks: AsyncIterator[AIMessage]) -> AsyncIterator[AIMessage]:
        seen: list[AIMessage] = []
        async for chunk in chunks:
            yield take(seen, chunk)

    def take(seen: list[AIMessage], chunk: AIMessage) -> AIMessage:
        seen.append(chunk)
        if not isinstance(chunk, AIMessageChunk) or chunk.chunk_position == "last":
            check(reduce(add, seen))
        return chunk

    return RunnableGenerator(transform, atransform, name=check.__name__)


def _called(message: AIMessage) -> None:
    """LangChain's call parsers would give None, and no word of why."""
    _whole(message)
    if not message.tool_calls:
        fault = next((call["error"] for call in message.invalid_tool_calls), None)
        raise OutputParserException(fault or "The model made no call that can be read.", llm_output=message.text)


def _whole(message: AIMessage) -> None:
    """LangChain's JSON parsers would close an answer that was cut off, and pass it for a whole one."""
    if (stop := message.response_metadata.get("stop")) not in FINISHED:
        cause = "The output limit" if stop == "length" else "A filter or a refusal"
        raise OutputParserException(f"{cause} cut the answer off.", llm_output=message.text)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        raise _ERRORS.get(error.failure.code, exceptions.ModelError)(str(error.failure)) from error
