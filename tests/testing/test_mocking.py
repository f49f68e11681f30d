import anthropic
import httpx2
import openai
import pytest

import turnwire as tw
from turnwire.testing import HttpError, Replies, Reply

# If a mock were missed, the request would go to the test's own server, which has no script and fails the test.


@pytest.mark.parametrize("prefix", ["anthropic", "openai", "openai-chat", "gemini", "bedrock", "vertex"])
async def test_providers_are_answered_in_process(model_mock, replay_server, prefix):
    route = model_mock.post().mock(side_effect=Replies(HttpError(529, retry_after=0), "Hello there."))
    async with replay_server().provider(f"{prefix}:m") as model:
        assert (await tw.Agent(model).run("Hi")).text == "Hello there."
    assert route.call_count == 2


async def test_the_fixture_of_pytest_httpx2_catches_providers_too(httpx2_mock, replay_server):
    httpx2_mock.post().mock(side_effect=Replies("Hello."))
    async with replay_server().provider() as model:
        assert (await tw.Agent(model).run("Hi")).text == "Hello."


def test_sync_sdks_are_answered_with_faults_and_all(model_mock, replay_server):
    url = replay_server().url
    model_mock.post().mock(side_effect=Replies("Hello.", Reply("one two").drop("one")))
    assert openai.OpenAI(base_url=url, api_key="k").responses.create(model="m", input="Hi").output_text == "Hello."
    stream = anthropic.Anthropic(base_url=url, api_key="k").messages.create(
        model="m", max_tokens=9, messages=[], stream=True
    )
    assert [next(stream).type for _ in range(3)][-1] == "content_block_delta"
    with pytest.raises((httpx2.RemoteProtocolError, anthropic.APIConnectionError)):
        next(stream)
