"""What a type checker tells a user. Each `type: ignore` marks a mistake that it must catch."""

from typing import assert_type

import pydantic

import turnwire as tw


class Forecast(pydantic.BaseModel):
    rain: bool


@tw.tool
def weather(city: str) -> str:
    return city


class Shop:
    @tw.tool(timeout=1)
    async def price(self, item: str) -> int:
        return len(item)


async def main() -> None:
    tools = [weather, Shop().price]
    agent = tw.Agent("anthropic:m", output=Forecast, tools=tools)
    outcome = await agent.run("Rain?")
    assert_type(outcome.output, Forecast | None)
    assert_type((await agent.turn_after(outcome).outcome()).output, Forecast | None)
    assert_type(weather("Oslo"), str)
    assert_type(await Shop().price("tea"), int)
    assert_type(tw.text_of(outcome.history[-1]), str)
    assert_type([block.name for block in outcome.blocks if block.type == "tool_call.end"], list[str | None])
    weather(town="Oslo")  # type: ignore[call-arg]
    tw.Agent("anthropic:m", temprature=0)  # type: ignore[call-arg]
