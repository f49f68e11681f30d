"""Each library reading one streamed reply to its end, the way that its documentation shows."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp
import anthropic
import httpx2
import msgspec
import openai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import turnwire as tw

PREFIXES = {"anthropic": "anthropic", "openai-chat": "openai-chat", "openai-responses": "openai"}
PATHS = {"anthropic": "/v1/messages", "openai-chat": "/chat/completions", "openai-responses": "/responses"}
HELLO = [{"role": "user", "content": "Hello"}]
READ_SIZE = 16 * 1024

Reader = Callable[[], Awaitable[None]]


def sdk_client(dialect: str, **options: Any) -> Any:
    return (anthropic.AsyncAnthropic if dialect == "anthropic" else openai.AsyncOpenAI)(api_key="dummy", **options)


def in_memory(body: bytes | list[bytes], http: Any = httpx2) -> Any:
    """An HTTP client that answers every request with these reads, or with this body in a socket's largest reads."""
    reads = body if isinstance(body, list) else [body[at : at + READ_SIZE] for at in range(0, len(body), READ_SIZE)]

    async def chunks() -> AsyncIterator[bytes]:
        for read in reads:
            yield read

    headers = {"content-type": "text/event-stream"}
    transport = http.MockTransport(lambda request: http.Response(200, headers=headers, content=chunks()))
    return http.AsyncClient(transport=transport)


async def drain(events: AsyncIterable[object]) -> None:
    async for _ in events:
        pass


async def read_turnwire(provider: tw.Provider, history: Any = HELLO) -> None:
    async for event in provider.stream(history, max_tokens=1000):  # noqa: B007 (only the last one is checked)
        pass
    if event.failure:
        raise RuntimeError(event.failure)


async def read_floor(session: aiohttp.ClientSession, dialect: str, model: str, history: Any) -> None:
    """aiohttp straight into our parser: no request is built or checked, and there is no timeout and no generator."""
    body, parser = msgspec.json.encode({"model": model, "stream": True, "messages": history}), tw.parser(dialect)
    async with session.post(PATHS[dialect], data=body) as response:
        while chunk := await response.content.readany():
            parser.feed(chunk)
    if failure := parser.close()[-1].failure:
        raise RuntimeError(failure)


async def read_raw(client: Any, dialect: str, model: str, history: Any = HELLO) -> None:
    """`create(stream=True)`, which accumulates nothing."""
    resource, arguments = _endpoint(client, dialect, history)
    await drain(await resource.create(model=model, stream=True, **arguments))


async def read_helper(client: Any, dialect: str, model: str) -> None:
    """`.stream()`, which builds the message as it goes."""
    resource, arguments = _endpoint(client, dialect, HELLO)
    async with resource.stream(model=model, **arguments) as events:
        await drain(events)


def pydantic_ai_reader(client: Any, dialect: str, model: str) -> Reader:
    if dialect == "anthropic":
        return partial(_read_pydantic_ai, AnthropicModel(model, provider=AnthropicProvider(anthropic_client=client)))
    kind = OpenAIChatModel if dialect == "openai-chat" else OpenAIResponsesModel
    return partial(_read_pydantic_ai, kind(model, provider=OpenAIProvider(openai_client=client)))


async def _read_pydantic_ai(model: Any) -> None:
    async with model_request_stream(model, [ModelRequest.user_text_prompt("Hello")]) as events:
        await drain(events)


def _endpoint(client: Any, dialect: str, history: Any) -> tuple[Any, dict[str, Any]]:
    if dialect == "openai-responses":
        return client.responses, {"input": history, "max_output_tokens": 1000}
    resource = client.messages if dialect == "anthropic" else client.chat.completions
    return resource, {"messages": history, "max_tokens": 1000}
