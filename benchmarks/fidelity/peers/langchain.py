"""LangChain's chat models: `astream`, with the chunks added together."""

from functools import cache, reduce
from operator import add

from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI

from benchmarks.fidelity.peers import KEY, MODELS, PROMPT
from benchmarks.fidelity.reading import Call, Reading, parsed


@cache
def _model(dialect: str, address: str) -> BaseChatModel:
    options = {"model": MODELS[dialect], "base_url": address, "api_key": KEY}
    if dialect == "anthropic":
        # Any beta makes it use the SDK's beta namespace, without which it cannot read `context_management`.
        return ChatAnthropic(**options, max_retries=0, betas=["context-management-2025-06-27"])
    if dialect == "gemini":
        return ChatGoogleGenerativeAI(**options, max_retries=1)  # It counts attempts.
    return ChatOpenAI(**options, max_retries=0, use_responses_api=dialect == "openai-responses")


async def ask(dialect: str, address: str) -> AIMessageChunk:
    return reduce(add, [chunk async for chunk in _model(dialect, address).astream(PROMPT)])


def reading(dialect: str, message: AIMessageChunk) -> Reading:
    found = Reading(text=str(message.text), output_tokens=(message.usage_metadata or {}).get("output_tokens"))
    found.reasoning = "".join(b.get("reasoning", "") for b in message.content_blocks if b["type"] == "reasoning")
    found.calls = [Call(call["id"], call["name"], parsed(call["args"])) for call in message.tool_calls]
    metadata = message.response_metadata
    if message.invalid_tool_calls:
        found.failure = f"invalid_tool_calls: {message.invalid_tool_calls}"
    elif metadata.get("finish_reason") == "error" or metadata.get("status") == "failed":
        found.failure = "response_metadata reports an error"
    return found
