"""One driver for each framework, so that a promise is written once and held against them all."""

import os
from dataclasses import dataclass

os.environ |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1"}


@dataclass
class Run:
    text: str
    history: object
    """The framework's own history, after a trip through its own JSON."""
    tokens: tuple[int, int, int, int]
    """Input, output, cached and reasoning."""
    output: object = None
    streamed: str = ""


async def run_pydantic_ai(model, prompt, *, stream, tools=(), history=None, output=None, image=None, **settings):
    from pydantic_ai import Agent, BinaryContent, NativeOutput, messages

    from turnwire.integrations.pydantic_ai import TurnwireModel

    deltas = []

    async def read(context, events):
        async for event in events:
            match event:
                case messages.PartStartEvent(part=messages.TextPart(content=text)):
                    deltas.append(text)
                case messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text)):
                    deltas.append(text)

    output_type = NativeOutput(output) if output else str
    agent = Agent(TurnwireModel(model), tools=tools, instructions="Be brief.", output_type=output_type)
    prompt = [prompt, BinaryContent(image, media_type="image/png")] if image else prompt
    result = await agent.run(
        prompt, message_history=history, model_settings=settings, event_stream_handler=read if stream else None
    )
    usage = result.usage
    tokens = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.output_reasoning_tokens
    history = messages.ModelMessagesTypeAdapter.validate_json(result.all_messages_json())
    return Run(result.output, history, tokens, result.output, "".join(deltas))


async def run_langchain(model, prompt, *, stream, tools=(), history=None, output=None, image=None, **settings):
    import json
    from base64 import b64encode

    from langchain.agents import create_agent
    from langchain.agents.structured_output import ProviderStrategy
    from langchain_core.messages import messages_from_dict, messages_to_dict

    from turnwire.integrations.langchain import ChatTurnwire

    chat = ChatTurnwire(model, **settings)
    agent = create_agent(chat, tools, system_prompt="Be brief.", response_format=output and ProviderStrategy(output))
    if image:
        prompt = [prompt, {"type": "image", "base64": b64encode(image).decode(), "mime_type": "image/png"}]
    given = {"messages": [*(history or ()), {"role": "user", "content": prompt}]}
    streamed = ""
    async for mode, value in agent.astream(given, stream_mode=["values", "messages"] if stream else ["values"]):
        if mode == "values":
            state = value
        elif value[0].type != "tool":
            streamed += value[0].text
    messages = state["messages"]
    usages = [message.usage_metadata for message in messages if getattr(message, "usage_metadata", None)]
    tokens = (
        sum(usage["input_tokens"] for usage in usages),
        sum(usage["output_tokens"] for usage in usages),
        sum(usage["input_token_details"].get("cache_read", 0) for usage in usages),
        sum(usage["output_token_details"].get("reasoning", 0) for usage in usages),
    )
    history = messages_from_dict(json.loads(json.dumps(messages_to_dict(messages))))
    return Run(messages[-1].text, history, tokens, state.get("structured_response"), streamed)


async def run_openai_agents(model, prompt, *, stream, tools=(), history=None, output=None, image=None, **settings):
    import json
    from base64 import b64encode

    from agents import Agent, ModelSettings, Runner, function_tool

    from turnwire.integrations.openai_agents import TurnwireModel

    agent = Agent(
        name="test",
        model=TurnwireModel(model),
        instructions="Be brief.",
        tools=[function_tool(tool) for tool in tools],
        output_type=output,
        model_settings=ModelSettings(**settings),
    )
    if image:
        url = f"data:image/png;base64,{b64encode(image).decode()}"
        prompt = [{"type": "input_text", "text": prompt}, {"type": "input_image", "image_url": url}]
    given = [*(history or ()), {"role": "user", "content": prompt}]
    streamed = ""
    if stream:
        result = Runner.run_streamed(agent, given)
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                streamed += event.data.delta
    else:
        result = await Runner.run(agent, given)
    usage = result.context_wrapper.usage
    details = usage.input_tokens_details.cached_tokens, usage.output_tokens_details.reasoning_tokens
    history = json.loads(json.dumps(result.to_input_list()))
    tokens = usage.input_tokens, usage.output_tokens, *details
    return Run(result.final_output, history, tokens, result.final_output, streamed)


DRIVERS = {"pydantic_ai": run_pydantic_ai, "langchain": run_langchain, "openai_agents": run_openai_agents}
