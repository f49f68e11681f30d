"""turnwire's providers, with no vendor profile, and `fold`."""

from functools import cache

import turnwire as tw
from benchmarks.fidelity.peers import KEY, MODELS, PROMPT
from benchmarks.fidelity.reading import Call, Reading, parsed


@cache
def _provider(dialect: str, address: str) -> tw.Provider:
    if dialect == "claude-cli":
        return tw.provider("claude-cli:", binary=address)
    prefix = "openai" if dialect == "openai-responses" else dialect
    return tw.provider(f"{prefix}:{MODELS[dialect]}", base_url=address, api_key=KEY)


async def ask(dialect: str, address: str) -> list[tw.Event]:
    return [event async for event in _provider(dialect, address).stream(PROMPT)]


def reading(dialect: str, events: list[tw.Event]) -> Reading:
    failure = events[-1].failure
    found = Reading(failure=failure and f"{failure.code}: {failure.message}")
    for part in (part for message in tw.fold(events) for part in message["content"]):
        if part["type"] == "text":
            found.text += part["text"]
        elif part["type"] == "reasoning":
            found.reasoning += part["text"]
        elif part["type"] == "tool_call" and (part["executor"] == "client" or dialect == "claude-cli"):
            found.calls.append(Call(part.get("id"), part.get("name"), parsed(part.get("input", part["text"]))))
    return found
