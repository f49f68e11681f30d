import anthropic
import httpx
import openai
import pytest

import turnwire as tw
from turnwire.integrations.responses import events_of
from turnwire.testing import Call, HttpError, Reply, check_events

pytestmark = pytest.mark.usefixtures("stub_requests")

REPLY = Reply("Let me look.", Call("weather", {"city": "Oslo"}))
ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
PATHS = ["/v1/messages", "/v1/chat/completions", "/v1/responses", "/v1beta/models/m:streamGenerateContent?alt=sse"]


def assert_is_the_reply(events):
    check_events(events)
    text, call = tw.fold(events)[0]["content"]
    assert (text["text"], call["input"], events[-1].failure) == ("Let me look.", {"city": "Oslo"}, None)


def post(server, path=PATHS[0]):
    return httpx.stream("POST", server.url + path, json={**ASK, "stream": True}, trust_env=False)


def test_each_form_of_a_sync_sdk_call(replay_server):
    options = {"base_url": replay_server(always=REPLY).url, "api_key": "test"}
    with anthropic.Anthropic(**options) as claude, openai.OpenAI(**options) as gpt:
        for manager in (
            claude.messages.create(**ASK, max_tokens=9, stream=True),
            claude.messages.stream(**ASK, max_tokens=9),
            claude.messages.with_streaming_response.create(**ASK, max_tokens=9, stream=True),
            gpt.chat.completions.create(**ASK, stream=True),
            gpt.chat.completions.stream(**ASK),
            gpt.responses.create(model="m", input="Hi", stream=True),
            gpt.responses.stream(model="m", input="Hi"),
        ):
            with manager as response:
                assert_is_the_reply(list(events_of(response)))
        assert_is_the_reply(list(events_of(gpt.chat.completions.with_raw_response.create(**ASK))))


async def test_async_sdk_calls(replay_server):
    options = {"base_url": replay_server(always=REPLY).url, "api_key": "test"}
    async with anthropic.AsyncAnthropic(**options) as claude, openai.AsyncOpenAI(**options) as gpt:
        for call in (
            claude.messages.create(**ASK, max_tokens=9, stream=True),
            gpt.chat.completions.create(**ASK, stream=True),
        ):
            events = events_of(await call)
            with pytest.raises(TypeError, match="async for"):
                list(events)
            assert_is_the_reply([event async for event in events])


@pytest.mark.parametrize("path", PATHS)
def test_the_dialect_is_found_however_the_bytes_are_split(replay_server, path):
    with post(replay_server(REPLY.rechunk(7)), path) as response:
        assert_is_the_reply(list(events_of(response)))


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (HttpError(429), "PROVIDER_RATE_LIMITED"),
        (REPLY.drop("look"), "PROVIDER_STREAM_CUT"),
        (REPLY.cut(byte=5), "PROVIDER_STREAM_CUT"),
    ],
)
def test_a_failure_comes_in_the_ending(replay_server, script, code):
    with post(replay_server(script)) as response:
        events = list(events_of(response))
    check_events(events)
    assert events[-1].failure.code == code


def test_a_reader_that_leaves_early_closes_the_response(replay_server):
    with post(replay_server(REPLY.stall("look"))) as response:
        for _ in events_of(response):
            break
        assert response.is_closed


def test_what_cannot_be_read_is_refused(replay_server):
    with pytest.raises(TypeError, match="holds no HTTP response"):
        events_of("data: {}")
    with post(replay_server(REPLY)) as response:
        next(response.iter_bytes())
        with pytest.raises(ValueError, match="already been read"):
            events_of(response)


def test_a_key_that_the_server_echoes_is_redacted():
    request = httpx.Request("POST", "http://localhost", headers={"x-api-key": "a-plain-secret"})
    [end] = events_of(httpx.Response(401, json={"error": "Wrong: a-plain-secret"}, request=request))
    assert "a-plain-secret" not in repr(end)


@pytest.mark.parametrize("dialect", [None, "anthropic"])
def test_a_failure_names_its_request_whether_the_dialect_is_given_or_found(dialect):
    cut = b'event: message_start\ndata: {"type": "message_start", "message": {"id": "m", "content": []}}\n\n'
    *_, end = events_of(httpx.Response(200, content=cut, headers={"request-id": "req_1"}), dialect)
    assert (end.failure.code, end.failure.request_id) == ("PROVIDER_STREAM_CUT", "req_1")


@pytest.mark.parametrize(("vendor", "code"), [(None, "QUOTA_EXHAUSTED"), ("dashscope", "RATE_LIMITED")])
def test_an_error_response_is_read_as_its_vendor_means_it(vendor, code):
    [end] = events_of(httpx.Response(429, json={"error": "You exceeded your current quota"}), vendor=vendor)
    assert end.failure.code == f"PROVIDER_{code}"
