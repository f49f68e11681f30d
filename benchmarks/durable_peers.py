"""The same turn on other durable runtimes.

Each is in its leanest form: no model client, plain dicts for messages, and the recording read by our own parser. A
runtime that can pass deltas to its caller without storing them does so. None stores them unless asked.
"""

import json
import operator
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict

import turnwire as tw
from turnwire.testing import Call, Reply, Text

PROMPT = "Rain in Oslo?"
FIRST = [f"look{n} " for n in range(99)]
SECOND = [f"rain{n} " for n in range(100)]
ARGUMENTS = '{"city": "Oslo"}'
HOPS = [
    Reply(Text(*FIRST), Call("weather", ARGUMENTS)).encode("anthropic"),
    Reply(Text(*SECOND)).encode("anthropic"),
]

RunTurn = Callable[[str], Awaitable[str] | str]
"""Runs one turn in a new session with the given id, and gives its answer once that is durable."""


async def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}"


def stream(*, after_tool: bool) -> list[tw.Event]:
    parser = tw.parser("anthropic")
    return parser.feed(HOPS[after_tool]) + parser.close()


def reply_to(messages: list[dict], show: Callable[[str], object] = len) -> dict:
    reply = {"role": "assistant"}
    for event in stream(after_tool=messages[-1]["role"] == "tool"):
        if isinstance(event, tw.BlockDelta):
            show(event.delta)
        elif isinstance(event, tw.TextEnd):
            reply["content"] = event.text
        elif isinstance(event, tw.ToolCallEnd):
            reply["call"] = {"name": event.name, "arguments": event.text}
    return reply


def result_for(message: dict) -> dict:
    return {"role": "tool", "content": f"Rain in {json.loads(message['call']['arguments'])['city']}"}


@asynccontextmanager
async def dbos(database: Path | str, *, store_deltas: bool = False) -> AsyncIterator[RunTurn]:
    from dbos import DBOS, SetWorkflowID

    url = f"sqlite:///{database}" if isinstance(database, Path) else database
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
    tool = DBOS.step()(result_for)

    @DBOS.step()
    def model(messages: list[dict]) -> dict:
        return reply_to(messages, partial(DBOS.write_stream, "deltas")) if store_deltas else reply_to(messages)

    @DBOS.workflow()
    def workflow(prompt: str) -> str:
        messages = [{"role": "user", "content": prompt}]
        while "call" in (reply := model(messages)):
            messages += [reply, tool(reply)]
        return reply["content"]

    def run(session: str) -> str:
        with SetWorkflowID(session):
            return workflow(PROMPT)

    DBOS.launch()
    try:
        yield run
    finally:
        DBOS.destroy(destroy_registry=True)


class _State(TypedDict):
    messages: Annotated[list[dict], operator.add]


@asynccontextmanager
async def langgraph(path: Path) -> AsyncIterator[RunTurn]:
    os.environ["LANGSMITH_TRACING"] = "false"
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.config import get_stream_writer
    from langgraph.graph import END, START, StateGraph

    graph = StateGraph(_State)
    graph.add_node("model", lambda state: {"messages": [reply_to(state["messages"], get_stream_writer())]})
    graph.add_node("tool", lambda state: {"messages": [result_for(state["messages"][-1])]})
    graph.add_edge(START, "model")
    graph.add_edge("tool", "model")
    graph.add_conditional_edges("model", lambda state: "tool" if "call" in state["messages"][-1] else END)
    with SqliteSaver.from_conn_string(str(path)) as saver:
        app = graph.compile(checkpointer=saver)

        def run(session: str) -> str:
            start = {"messages": [{"role": "user", "content": PROMPT}]}
            config = {"configurable": {"thread_id": session}}
            *_, (_, state) = app.stream(start, config, stream_mode=["custom", "values"], durability="sync")
            return state["messages"][-1]["content"]

        yield run


@asynccontextmanager
async def openai_agents(path: Path) -> AsyncIterator[RunTurn]:
    import agents
    from openai.types import responses

    def events_of(event: tw.Event, output: list) -> Iterator[object]:
        if isinstance(event, tw.BlockDelta):
            place = {"item_id": "m", "output_index": 0, "content_index": 0, "sequence_number": 0, "logprobs": []}
            yield responses.ResponseTextDeltaEvent(type="response.output_text.delta", delta=event.delta, **place)
        elif isinstance(event, tw.TextEnd):
            text = responses.ResponseOutputText(type="output_text", text=event.text, annotations=[])
            facts = {"id": "m", "role": "assistant", "status": "completed"}
            output.append(responses.ResponseOutputMessage(type="message", content=[text], **facts))
        elif isinstance(event, tw.ToolCallEnd):
            facts = {"call_id": event.id, "name": event.name, "arguments": event.text}
            output.append(responses.ResponseFunctionToolCall(type="function_call", **facts))
        elif isinstance(event, tw.StreamEnd):
            response = empty.model_copy(update={"output": output})
            yield responses.ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)

    class Model(agents.Model):
        async def get_response(self, *args, **kwargs):
            raise NotImplementedError

        async def stream_response(self, system_instructions, input, *args, **kwargs):
            output = []
            for event in stream(after_tool=input[-1].get("type") == "function_call_output"):
                for converted in events_of(event, output):
                    yield converted

    empty = responses.Response.model_construct(id="r")
    agents.set_tracing_disabled(True)
    agent = agents.Agent(name="benchmark", model=Model(), tools=[agents.function_tool(weather)])
    store = agents.SQLiteSession("", path)

    async def run(session: str) -> str:
        store.session_id = session  # One object keeps its connections, as the other runtimes do.
        result = agents.Runner.run_streamed(agent, PROMPT, session=store)
        async for _ in result.stream_events():
            pass
        return result.final_output

    try:
        yield run
    finally:
        store.close()
