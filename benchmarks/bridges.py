"""CPU for one request in each framework, through our bridge and through the framework's own adapter."""

import asyncio
import gc
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import agents
import pydantic_ai
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

import turnwire as tw
from benchmarks.measure import compare, duration, print_table, ratio
from benchmarks.readers import PREFIXES, drain, sdk_client
from turnwire.integrations import langchain, openai_agents
from turnwire.integrations.pydantic_ai import TurnwireModel
from turnwire.testing import Call, ReplayServer, Reply, Text

LENGTHS = (20, 1000)
"""Of a reply, in deltas."""
CALL_LENGTH = 200
EARLIER_TURNS = 50
MODEL = "test-model"
CLAUDE = "claude-sonnet-4-6"
"""Its default output limit is too high for a whole reply, so only LangChain asks for one."""
GEMINI = "gemini-3.5-flash"
Answer = tuple[str, Callable[[], list[Any]]]
"""The text, and a way to the history that ends with it."""
Ask = Callable[[bool, list[Any]], Awaitable[Answer]]


def note(text: str) -> str:
    """Write a note."""
    return "Noted."


def with_a_call(words: list[str]) -> Callable[[Any], Reply]:
    """A turn of two requests: a call with these words as its argument, and then the words."""
    call, answer = Reply(Call("note", {"text": "".join(words)})), Reply(Text(*words))
    return lambda request: answer if b"Noted." in request.body else call


async def ask_pydantic_ai(agent: pydantic_ai.Agent, stream: bool, history: list[Any]) -> Answer:
    handler = (lambda _, events: drain(events)) if stream else None
    result = await agent.run("Hello", message_history=history, event_stream_handler=handler)
    return result.output, result.all_messages


async def ask_langchain(chat: Any, stream: bool, history: list[Any]) -> Answer:
    messages = [*history, HumanMessage("Hello")]
    while True:
        if stream:
            first, *rest = [chunk async for chunk in chat.astream(messages)]
        messages.append(message := first + rest if stream else await chat.ainvoke(messages))
        if not message.tool_calls:
            return message.text, messages.copy
        messages += (ToolMessage(note(**call["args"]), tool_call_id=call["id"]) for call in message.tool_calls)


async def ask_openai_agents(agent: agents.Agent, stream: bool, history: list[Any]) -> Answer:
    items = [*history, {"role": "user", "content": "Hello"}]
    if stream:
        await drain((result := agents.Runner.run_streamed(agent, items)).stream_events())
    else:
        result = await agents.Runner.run(agent, items)
    return result.final_output, result.to_input_list


def contenders(provider: tw.Provider, client: Any, dialect: str, url: str, tools: list[Any]) -> dict[str, list[Ask]]:
    """For each framework that has an adapter for this wire: our bridge, then that adapter."""
    name, chat, own = provider.model, None, None
    options = {"model": name, "base_url": url, "api_key": "dummy"}
    if dialect == "gemini":
        model = GoogleModel(name, provider=GoogleProvider(api_key="dummy", base_url=url))
    elif dialect == "anthropic":
        model = AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))
        chat = ChatAnthropic(**options)
    else:
        is_chat = dialect == "openai-chat"
        kind = OpenAIChatModel if is_chat else OpenAIResponsesModel
        model = kind(name, provider=OpenAIProvider(openai_client=client))
        chat = ChatOpenAI(**options, use_responses_api=not is_chat)
        own = (agents.OpenAIChatCompletionsModel if is_chat else agents.OpenAIResponsesModel)(name, client)
    models = TurnwireModel(provider), model
    found = {"pydantic-ai": [partial(ask_pydantic_ai, pydantic_ai.Agent(each, tools=tools)) for each in models]}
    if chat:
        chats = langchain.ChatTurnwire(provider), chat
        found["LangChain"] = [partial(ask_langchain, each.bind_tools(tools) if tools else each) for each in chats]
    if own:
        functions, models = list(map(agents.function_tool, tools)), (openai_agents.TurnwireModel(provider), own)
        found["Agents SDK"] = [
            partial(ask_openai_agents, agents.Agent(name="a", model=each, tools=functions)) for each in models
        ]
    return found


async def costs(asks: list[Ask], stream: bool, expected: str, requests: int, earlier: int) -> list[str]:
    async def repeat(ask: Ask, history: list[Any]) -> None:
        for _ in range(requests):
            if (await ask(stream, history))[0] != expected:
                raise AssertionError(f"{ask} gave the wrong text.")

    runs = {}
    for name, ask in zip(("ours", "theirs"), asks, strict=True):
        _, turn = await ask(False, [])
        runs[name] = partial(repeat, ask, turn() * earlier)
    # This thread's time alone, because the server has another in this process.
    ours, theirs = (await compare(runs, rounds=7, clock=time.thread_time)).values()
    return [duration(ours / requests), duration(theirs / requests), ratio(ours, theirs, target=1)]


async def measure(deltas: int, tools: list[Any], earlier: int = 0) -> None:
    words = [f"word{number} " for number in range(deltas)]
    rows: dict[bool, list[list[str]]] = {True: [], False: []}
    for dialect, model in [*((dialect, MODEL) for dialect in PREFIXES), ("anthropic", CLAUDE), ("gemini", GEMINI)]:
        wire = f"{dialect}, {model}" if model == CLAUDE else dialect
        with ReplayServer(always=with_a_call(words) if tools else Reply(Text(*words))) as server:
            client = sdk_client(dialect, base_url=server.url)
            async with server.provider(f"{PREFIXES.get(dialect, dialect)}:{model}") as provider, client:
                for framework, asks in contenders(provider, client, dialect, server.url, tools).items():
                    for stream, table in rows.items():
                        requests = 1 if stream and deltas > 100 else 10
                        table.append([framework, wire, *await costs(asks, stream, "".join(words), requests, earlier)])
    header = ("Framework", "Wire", "Our bridge", "Its own adapter", "Ratio")
    work = f"a turn with a call and a reply, each of {deltas:,} words" if tools else f"a reply of {deltas:,} deltas"
    work += f" after {earlier} turns" if earlier else ""
    print_table(f"CPU for {work}, streamed frame by frame over a loopback socket:", header, sorted(rows[True]))
    print_table("The same, where the framework does not stream:", header, sorted(rows[False]))


async def measure_all() -> None:
    for deltas in LENGTHS:
        await measure(deltas, [])
    await measure(CALL_LENGTH, [note])
    await measure(LENGTHS[0], [], EARLIER_TURNS)


def main() -> None:
    os.environ["LANGSMITH_TRACING"] = "false"
    agents.set_tracing_disabled(True)
    gc.freeze()  # Or each collection between rounds goes through three frameworks, which takes longer than the work.
    asyncio.run(measure_all())


if __name__ == "__main__":
    main()
