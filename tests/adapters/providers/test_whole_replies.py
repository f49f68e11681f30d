"""Replies that are asked for as one JSON body."""

import anthropic
import httpx
import openai
import pytest

import turnwire as tw
from turnwire.adapters.building.request import Request, ToolSpec
from turnwire.testing import Recording, Reply

HELLO = Reply("Hello there.")


def answers_whole(provider, **settings):
    return provider.answers_whole(Request(history=[], **settings))


async def test_the_request_has_no_trace_of_a_stream(replay_server, ask, spec):
    server = replay_server(HELLO)
    async with server.provider(spec) as provider:
        assert answers_whole(provider)
        assert await ask(provider, whole=True) == ("Hello there.", None)
    (request,) = server.requests
    assert not request.json.get("stream")
    assert "stream_options" not in request.json
    assert ("stream" in request.path, request.query) == (False, {})


async def test_a_server_that_streams_anyway_is_read(replay_server, ask, spec):
    server = replay_server(lambda request: Recording(HELLO.encode(request.dialect)))
    async with server.provider(spec) as provider:
        assert await ask(provider, whole=True) == ("Hello there.", None)


async def test_a_body_that_stops_short_is_a_failure(replay_server, ask, spec):
    async with replay_server(Recording(b'{"id": "a", "content": [{"type": "text", "te')).provider(spec) as provider:
        assert (await ask(provider, whole=True))[1].code == "PROVIDER_STREAM_CUT"


async def test_the_wait_is_limited_by_progress_and_not_by_silence(replay_server, ask):
    server = replay_server(HELLO, HELLO.stall(0))
    async with server.provider("openai:m") as provider:
        await ask(provider)  # The SDK's import is no part of the wait.
        provider.idle_timeout, provider.progress_timeout = 0.01, 0.2
        _, failure = await ask(provider, whole=True)
    assert failure.code == "PROVIDER_TIMEOUT"
    assert "for 0.2 seconds" in failure.message


@pytest.mark.parametrize(
    ("limits", "whole"),
    [
        ({"idle_timeout": None, "progress_timeout": None}, True),
        ({"progress_timeout": 7200}, True),
        ({"idle_timeout": 30}, False),
        ({"idle_timeout": 900}, False),
        ({"progress_timeout": 30}, False),
    ],
)
def test_a_chosen_limit_on_silence_keeps_the_stream(spec, limits, whole):
    assert answers_whole(tw.provider(spec, **limits)) is whole


@pytest.mark.parametrize(
    ("spec", "make"),
    [
        ("anthropic:m", lambda **options: anthropic.AsyncAnthropic(api_key="k", **options)),
        ("openai:m", lambda **options: openai.AsyncOpenAI(api_key="k", **options)),
        ("gemini:m", httpx.AsyncClient),
    ],
)
def test_a_timeout_on_the_users_client_keeps_the_stream(spec, make):
    assert answers_whole(tw.provider(spec, client=make()))
    assert not answers_whole(tw.provider(spec, client=make(timeout=30)))


@pytest.mark.parametrize("extra", [{"stream": True}, {"stream_options": {"include_usage": True}}, {"background": True}])
def test_a_field_that_counts_on_a_stream_keeps_it(extra):
    assert not answers_whole(tw.provider("openai:m"), extra_body=extra)


@pytest.mark.parametrize(
    ("model", "settings", "is_short"),
    [
        ("claude-sonnet-4-6", {}, False),
        ("claude-sonnet-4-6", {"max_tokens": 21_333, "reasoning": "low"}, True),
        ("claude-sonnet-4-6", {"max_tokens": 21_334}, False),
        ("claude-sonnet-4-6", {"max_tokens": 100, "extra_body": {"max_tokens": 50_000}}, False),
        ("claude-opus-4-1", {"max_tokens": 8193}, False),
        ("claude-3-5-haiku", {}, True),
        ("m", {"reasoning": 30_000}, False),
        ("m", {"tools": [ToolSpec("weather", "", {})]}, True),
    ],
)
def test_anthropic_says_which_replies_may_take_too_long_to_come_whole(model, settings, is_short):
    assert tw.provider(f"anthropic:{model}").may_outlast_whole(Request(history=[], **settings)) is not is_short
