"""The official SDKs: `.stream()` and its final message. google-genai has no accumulator, so its chunks are joined."""

from functools import cache
from typing import Any

import anthropic
import openai
from google import genai

from benchmarks.fidelity.peers import KEY, MAX_TOKENS, MESSAGES, MODELS, PROMPT
from benchmarks.fidelity.peers.shapes import chat_reading, response_reading
from benchmarks.fidelity.reading import Call, Reading, parsed


@cache
def client(dialect: str, address: str) -> Any:
    if dialect == "gemini":
        return genai.Client(api_key=KEY, http_options={"base_url": address, "retry_options": {"attempts": 1}})
    kind = anthropic.AsyncAnthropic if dialect == "anthropic" else openai.AsyncOpenAI
    return kind(api_key=KEY, base_url=address, max_retries=0)


async def ask(dialect: str, address: str) -> Any:
    sdk, model = client(dialect, address), MODELS[dialect]
    if dialect == "anthropic":  # The beta namespace knows every kind of block.
        async with sdk.beta.messages.stream(model=model, messages=MESSAGES, max_tokens=MAX_TOKENS) as stream:
            return await stream.get_final_message()
    if dialect == "openai-chat":
        async with sdk.chat.completions.stream(model=model, messages=MESSAGES) as stream:
            return await stream.get_final_completion()
    if dialect == "openai-responses":
        async with sdk.responses.stream(model=model, input=PROMPT) as stream:
            return await stream.get_final_response()
    return [chunk async for chunk in await sdk.aio.models.generate_content_stream(model=model, contents=PROMPT)]


def reading(dialect: str, reply: Any) -> Reading:
    if dialect == "anthropic":
        return _message_reading(reply)
    if dialect == "gemini":
        return _chunks_reading(reply)
    return (chat_reading if dialect == "openai-chat" else response_reading)(reply.model_dump(warnings=False))


def _message_reading(message: Any) -> Reading:
    blocks = message.content
    return Reading(
        text="".join(block.text for block in blocks if block.type == "text"),
        reasoning="".join(block.thinking for block in blocks if block.type == "thinking"),
        calls=[Call(block.id, block.name, parsed(block.input)) for block in blocks if block.type == "tool_use"],
        output_tokens=message.usage and message.usage.output_tokens,
    )


def _chunks_reading(chunks: list[Any]) -> Reading:
    parts = [part for chunk in chunks for part in chunk.parts or []]
    return Reading(
        text="".join(part.text or "" for part in parts if not part.thought),
        reasoning="".join(part.text or "" for part in parts if part.thought),
        calls=[Call(call.id, call.name, parsed(call.args)) for part in parts if (call := part.function_call)],
        output_tokens=chunks[-1].usage_metadata.candidates_token_count
        if chunks and chunks[-1].usage_metadata
        else None,
    )
