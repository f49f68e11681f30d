"""pydantic-ai's direct API: `model_request_stream`, and the response that it has built at the end."""

from functools import cache

from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.fidelity.peers import MODELS, PROMPT
from benchmarks.fidelity.peers.sdks import client
from benchmarks.fidelity.reading import Call, Reading, parsed


@cache
def _model(dialect: str, address: str) -> Model:
    sdk, name = client(dialect, address), MODELS[dialect]
    if dialect == "anthropic":
        return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=sdk))
    if dialect == "gemini":
        return GoogleModel(name, provider=GoogleProvider(client=sdk))
    kind = OpenAIChatModel if dialect == "openai-chat" else OpenAIResponsesModel
    return kind(name, provider=OpenAIProvider(openai_client=sdk))


async def ask(dialect: str, address: str) -> ModelResponse:
    async with model_request_stream(_model(dialect, address), [ModelRequest.user_text_prompt(PROMPT)]) as stream:
        async for _ in stream:
            pass
    return stream.get()


def reading(dialect: str, response: ModelResponse) -> Reading:
    found = Reading(output_tokens=response.usage.output_tokens)
    if response.state in ("incomplete", "interrupted") or response.finish_reason == "error":
        found.failure = f"state is {response.state}, finish_reason is {response.finish_reason}"
    for part in response.parts:
        if isinstance(part, TextPart):
            found.text += part.content
        elif isinstance(part, ThinkingPart):  # Reasoning that is no summary is documented to go in `raw_content`.
            found.reasoning += part.content + "".join((part.provider_details or {}).get("raw_content", []))
        elif isinstance(part, ToolCallPart):
            found.calls.append(Call(part.tool_call_id, part.tool_name, parsed(part.args)))
    return found
