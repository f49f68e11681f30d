"""CPU for one request in each framework, through our bridge and through the framework's own adapter."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import agents
import pydantic_ai
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import turnwire as tw
from benchmarks.measure import compare, duration, print_table, ratio
from benchmarks.readers import PREFIXES, drain, sdk_client
from turnwire.integrations import langchain, openai_agents
from turnwire.integrations.pydantic_ai import TurnwireModel
from turnwire.testing import ReplayServer, Reply, Text

LENGTHS = (20, 1000)
"""Of a reply, in deltas."""
MODEL = "test-model"
CLAUDE = "claude-sonnet-4-6"
"""Its default output limit is too high for a whole reply, so our bridges stream it even when the framework does not."""
Ask = Callable[[bool], Awaitable[str]]


async def ask_pydantic_ai(agent: pydantic_ai.Agent, stream: bool) -> str:
    return (await agent.run("Hello", event_stream_handler=(lambda _, events: drain(events)) if stream else None)).output


async def ask_langchain(chat: Any, stream: bool) -> str:
    if stream:
        return "".join([chunk.text async for chunk in chat.astream("Hello")])
    return (await chat.ainvoke("Hello")).text


async def ask_openai_agents(agent: agents.Agent, stream: bool) -> str:
    if not stream:
        return (await agents.Runner.run(agent, "Hello")).final_output
    result = agents.Runner.run_streamed(agent, "Hello")
    await drain(result.stream_events())
    return result.final_output


def contenders(provider: tw.Provider, client: Any, dialect: str, url: str) -> dict[str, list[Ask]]:
    """For each framework that has an adapter for this wire: our bridge, then that adapter."""
    name = provider.model
    options = {"model": name, "base_url": url, "api_key": "dummy"}
    if dialect == "anthropic":
        model = AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))
        chat, own = ChatAnthropic(**options), None
    else:
        is_chat = dialect == "openai-chat"
        kind = OpenAIChatModel if is_chat else OpenAIResponsesModel
        model = kind(name, provider=OpenAIProvider(openai_client=client))
        chat = ChatOpenAI(**options, use_responses_api=not is_chat)
        own = (agents.OpenAIChatCompletionsModel if is_chat else agents.OpenAIResponsesModel)(name, client)
    found = {
        "pydantic-ai": [partial(ask_pydantic_ai, pydantic_ai.Agent(each)) for each in (TurnwireModel(provider), model)],
        "LangChain": [partial(ask_langchain, each) for each in (langchain.ChatTurnwire(provider), chat)],
    }
    if own:
        models = openai_agents.TurnwireModel(provider), own
        found["Agents SDK"] = [partial(ask_openai_agents, agents.Agent(name="a", model=each)) for each in models]
    return found


async def costs(asks: list[Ask], stream: bool, expected: str, requests: int) -> list[str]:
    async def repeat(ask: Ask) -> None:
        for _ in range(requests):
            if await ask(stream) != expected:
                raise AssertionError(f"{ask} gave the wrong text.")

    runs = {"ours": partial(repeat, asks[0]), "theirs": partial(repeat, asks[1])}
    # This thread's time alone, because the server has another in this process.
    ours, theirs = (await compare(runs, rounds=3, clock=time.thread_time)).values()
    return [duration(ours / requests), duration(theirs / requests), ratio(ours, theirs, target=1)]


async def measure(deltas: int) -> None:
    words = [f"word{number} " for number in range(deltas)]
    rows: dict[bool, list[list[str]]] = {True: [], False: []}
    for dialect, model in [*((dialect, MODEL) for dialect in PREFIXES), ("anthropic", CLAUDE)]:
        wire = f"{dialect}, {model}" if model == CLAUDE else dialect
        with ReplayServer(always=Reply(Text(*words))) as server:
            client = sdk_client(dialect, base_url=server.url)
            async with server.provider(f"{PREFIXES[dialect]}:{model}") as provider, client:
                for framework, asks in contenders(provider, client, dialect, server.url).items():
                    for stream, table in rows.items():
                        requests = 1 if stream and deltas > 100 else 10
                        table.append([framework, wire, *await costs(asks, stream, "".join(words), requests)])
    header = ("Framework", "Wire", "Our bridge", "Its own adapter", "Ratio")
    print_table(
        f"CPU for a streamed reply of {deltas:,} deltas, written frame by frame to a loopback socket:",
        header,
        sorted(rows[True]),
    )
    title = f"The same reply asked for whole. We still read a stream from {CLAUDE}, whose output limit is high:"
    print_table(title, header, sorted(rows[False]))


async def measure_all() -> None:
    for deltas in LENGTHS:
        await measure(deltas)


def main() -> None:
    os.environ["LANGSMITH_TRACING"] = "false"
    agents.set_tracing_disabled(True)
    asyncio.run(measure_all())


if __name__ == "__main__":
    main()
