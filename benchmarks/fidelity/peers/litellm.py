"""LiteLLM: `acompletion(stream=True)`, and `stream_chunk_builder` over its chunks."""

from typing import Any

import litellm

from benchmarks.fidelity.peers import KEY, MESSAGES, MODELS
from benchmarks.fidelity.peers.shapes import chat_reading
from benchmarks.fidelity.reading import Reading

PREFIXES = {
    "anthropic": "anthropic",
    "openai-chat": "openai",
    "openai-responses": "openai/responses",
    "gemini": "gemini",
}

litellm.telemetry = False


async def ask(dialect: str, address: str) -> Any:
    model = f"{PREFIXES[dialect]}/{MODELS[dialect]}"
    stream = await litellm.acompletion(model, MESSAGES, stream=True, api_base=address, api_key=KEY, max_retries=0)
    return litellm.stream_chunk_builder([chunk async for chunk in stream], messages=MESSAGES)


def reading(dialect: str, completion: Any) -> Reading:
    if completion is None:
        return Reading(failure="no completion")
    found = chat_reading(completion.model_dump(warnings=False))
    found.reasoning = getattr(completion.choices[0].message, "reasoning_content", None) or ""
    # It carries Gemini's thought signature at the end of the id on purpose, and takes it off in the next request.
    found.calls = [call._replace(id=call.id and call.id.partition("__thought__")[0]) for call in found.calls]
    return found
