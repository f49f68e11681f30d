"""Each bridge tells its framework what a request cost."""

from decimal import Decimal

import pytest

from turnwire.testing import HttpError, ScriptedProvider


@pytest.fixture
def provider():
    return ScriptedProvider(HttpError(503, retry_after=0), "Hi.", info={"price": {"input": 1000, "output": 2000}})


async def test_pydantic_ai_has_it_in_its_usage(provider):
    agent = pytest.importorskip("pydantic_ai").Agent
    from turnwire.integrations.pydantic_ai import TurnwireModel

    response = (await agent(TurnwireModel(provider)).run("Hi")).response
    assert (response.usage.cost, response.provider_details["cost_usd"]) == (Decimal("0.02"), 0.02)


async def test_langchain_has_it_in_the_metadata(provider):
    pytest.importorskip("langchain_core")
    from turnwire.integrations.langchain import ChatTurnwire

    assert (await ChatTurnwire(provider).ainvoke("Hi")).response_metadata["cost_usd"] == 0.02
