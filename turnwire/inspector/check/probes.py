"""The requests that a check sends. Each is small, and asks for one thing that agents rely on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from turnwire.adapters.building.request import Request, Settings, ToolSpec
from turnwire.blocks.events import Json
from turnwire.blocks.messages import History, unanswered_calls
from turnwire.inspector.outline import BlockOutline
from turnwire.inspector.report import StreamReport

LIMIT = 16
"""The lowest limit on tokens that the Responses API takes."""
COUNT_TO = 200
WEATHER = ToolSpec(
    "weather",
    "Get today's weather in one city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
_ASK_WEATHER = "What is the weather in Oslo? Use the weather tool."
_RESULT = "Hail, and 7 degrees."
_THINKING = 1024
_OUR_CALL: Any = {
    "role": "assistant",
    "content": [{"type": "tool_call", "id": "call_1", "name": "weather", "input": {"city": "Oslo"}}],
}


@dataclass(frozen=True)
class Probe:
    name: str
    prompt: str
    shows: Callable[[StreamReport], object]
    """Whether the reply holds what the probe is there to test. A model is free not to, so that is no finding."""
    otherwise: str
    """What to say if it does not."""
    has_tool: bool = False
    settings: Settings = field(default_factory=Settings)

    def request(self, dialect: str, max_tokens: int, called: History) -> Request:
        """`called` is the model's own reply with a call, if it has made one, whose ids and signatures must go back."""
        history: list[Any] = [{"role": "user", "content": self.prompt}]
        settings: Json = {"max_tokens": max_tokens + (_THINKING if self is REASONING else 0), **self.settings}
        if self is FOLLOW_UP:
            history += called or [_OUR_CALL]
            answers = [
                {"type": "tool_result", "block": call.block, "id": call.id, "text": _RESULT}
                for call in unanswered_calls(history)
            ]
            history.append({"role": "tool", "content": answers})
        elif self is ERROR:
            wrong = {"temperature": "warm"}  # llama-server passes over that, and refuses only the choice.
            settings["extra_body"] = (
                {"generationConfig": wrong} if dialect == "gemini" else wrong | {"tool_choice": "sometimes"}
            )
        return Request(history=history, tools=[WEATHER] if self.has_tool else [], **settings)


def blocks_of(reply: StreamReport, kind: str) -> list[BlockOutline]:
    return [block for message in reply.messages for block in message.blocks if block.kind == kind]


def text_of(reply: StreamReport) -> str:
    return "".join(block.text for block in blocks_of(reply, "text"))


def calls_of(reply: StreamReport) -> list[BlockOutline]:
    return [call for call in blocks_of(reply, "tool_call") if call.status == "complete" and call.executor == "client"]


def stop_of(reply: StreamReport) -> str | None:
    return reply.messages[-1].stop if reply.messages else None


TEXT = Probe("text", "Repeat this line exactly: Grüße from 北京, where seedlings 🌱 grow.", text_of, "No text came.")
CALL = Probe("tool call", _ASK_WEATHER, calls_of, "The model made no call.", has_tool=True)
FORCED_CALL = Probe(
    "forced call",
    _ASK_WEATHER,
    calls_of,
    "No call came, though one was required.",
    has_tool=True,
    settings={"tool_choice": "required"},
)
PARALLEL_CALLS = Probe(
    "parallel calls",
    "What is the weather in Oslo, and in Lima? Call the weather tool for both cities at once.",
    lambda reply: len(calls_of(reply)) > 1,
    "The model made fewer than two calls.",
    has_tool=True,
)
FOLLOW_UP = Probe(
    "follow-up",
    _ASK_WEATHER,
    lambda reply: "hail" in text_of(reply).lower(),
    "The server took the tool's result, but the answer does not show that the model saw it.",
    has_tool=True,
)
REASONING = Probe(
    "reasoning",
    "Is 391 a prime? Think first, then answer in one word.",
    lambda reply: blocks_of(reply, "reasoning"),
    "No reasoning came.",
    settings={"reasoning": _THINKING},
)
TOKEN_LIMIT = Probe(
    "token limit",
    f"Count from 1 to {COUNT_TO}, with a space between the numbers, and write nothing else.",
    lambda reply: stop_of(reply) == "length",
    "The limit did not stop the reply.",
    settings={"max_tokens": LIMIT},
)
ERROR = Probe(
    "error",
    "Say hello.",
    lambda reply: reply.failure,
    "The server accepted an invalid request, so its errors were not seen.",
    settings={"max_tokens": LIMIT},
)
PROBES = (TEXT, CALL, FORCED_CALL, PARALLEL_CALLS, FOLLOW_UP, REASONING, TOKEN_LIMIT, ERROR)
