import asyncio
import gzip
import warnings

import pytest

import turnwire as tw
from turnwire.adapters.http import driver
from turnwire.testing import Call, Gate, HttpError, Reasoning, Recording, Reply, Text

HELLO = Reply("Hello there, friend.")


async def test_a_tool_turn_completes(replay_server, spec):
    @tw.tool
    def weather(city: str) -> str:
        """Today's weather."""
        return f"drizzle in {city}"

    server = replay_server(Reply(Reasoning("Look."), Call("weather", {"city": "Oslo"})), "It rains.")
    outcome = await tw.Agent(server.provider(spec), tools=[weather]).run("Rain?")
    assert outcome.text == "It rains."
    assert b"drizzle in Oslo" in server.requests[1].body
    assert outcome.history[1]["issuer"] == "127.0.0.1"


async def test_extra_fields_and_headers_are_sent(replay_server, spec, ask):
    server = replay_server(HELLO)
    await ask(server.provider(spec), extra_body={"seed": 7}, extra_headers={"X-Team": "blue"})
    (request,) = server.requests
    assert (request.json["seed"], request.headers["x-team"]) == (7, "blue")
    assert request.headers["content-type"] == "application/json"


async def test_an_http_error_is_classified_and_not_retried(replay_server, spec, ask):
    server = replay_server(HttpError(429, "Slow down.", retry_after=3))
    _, failure = await ask(server.provider(spec))
    assert (failure.code, failure.status, failure.retry_after) == ("PROVIDER_RATE_LIMITED", 429, 3)
    assert failure.message == "Slow down."
    assert len(server.requests) == 1


async def test_a_path_that_is_not_found_is_named(replay_server, spec, ask):
    server = replay_server(HttpError(404, "Not found"), HttpError(404, "No such model."))
    provider = server.provider(spec)
    _, failure = await ask(provider)
    assert server.url + server.requests[0].path in failure.message
    assert (await ask(provider))[1].message == "No such model."


async def test_a_password_in_the_base_url_is_sent_as_basic_auth(replay_server, spec, ask):
    server = replay_server(HELLO)
    provider = server.provider(spec, base_url=server.url.replace("://", "://me:secret@"))
    assert (await ask(provider))[1] is None
    assert server.requests[0].headers["authorization"] == "Basic bWU6c2VjcmV0"


def test_a_base_url_with_a_query_is_refused(spec):
    with pytest.raises(ValueError, match="cannot hold a query"):
        tw.provider(spec, base_url="http://localhost/v1?api-version=1")


@pytest.mark.parametrize("url", ["http://localhost/v1#x", "http://localhost:99999", "http://me:se/cret@localhost"])
def test_a_base_url_that_would_lose_its_route_is_refused(spec, url):
    with pytest.raises(ValueError, match=r"base URL(?!.*cret)"):
        tw.provider(spec, base_url=url)


async def test_long_and_many_headers_are_read(replay_server, spec, ask):
    headers = {"content-security-policy": "a" * 20_000} | {f"x-{number}": "a" for number in range(200)}
    server = replay_server(lambda request: HttpError(200, headers=headers, body=HELLO.encode(request.dialect)))
    assert (await ask(server.provider(spec)))[1] is None


async def test_headers_past_the_limit_are_a_reply_that_cannot_be_read(replay_server, ask):
    server = replay_server(HttpError(200, headers={"x-long": "a" * 200_000}))
    assert (await ask(server.provider("anthropic:m")))[1].code == "PROVIDER_PROTOCOL"


async def test_certificates_that_cannot_be_read_are_named(spec, ask, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    _, failure = await ask(tw.provider(spec, base_url="https://127.0.0.1:1", api_key="test"))
    assert "SSL_CERT_FILE" in failure.message
    assert not failure.retryable


async def test_a_compressed_reply_and_error_are_read(replay_server, spec, ask):
    def compressed(status, script):
        headers = {"content-encoding": "gzip"}
        return lambda request: HttpError(status, headers=headers, body=gzip.compress(script.encode(request.dialect)))

    provider = replay_server(compressed(200, HELLO), compressed(400, HttpError(400, "No good."))).provider(spec)
    assert await ask(provider) == ("Hello there, friend.", None)
    assert (await ask(provider))[1].message == "No good."


@pytest.mark.parametrize("script", [HELLO.drop("there"), HELLO.cut("there")], ids=["dropped", "cut"])
async def test_a_stream_that_stops_keeps_its_text(replay_server, spec, ask, script):
    text, failure = await ask(replay_server(script).provider(spec))
    assert (text, failure.code, failure.retryable) == ("Hello there,", "PROVIDER_STREAM_CUT", True)
    assert "400, message" not in failure.message


async def test_a_slow_reader_gets_all_that_came_before_the_connection_broke(replay_server, spec):
    server, text = replay_server(HELLO.hold(gate := Gate(), "Hello").drop("friend")), ""
    async for event in server.provider(spec).stream("Hi"):
        if event.type == "text.delta":
            text += event.delta
            gate.open()
            await server.requests[0].closed
            for _ in range(10):  # Enough turns of the loop for the transport to learn of it.
                await asyncio.sleep(0)
    assert (text, event.failure.code) == ("Hello there, friend.", "PROVIDER_STREAM_CUT")


async def test_a_reply_far_larger_than_the_transports_buffer_waits_for_a_slow_reader(replay_server, spec):
    server, size = replay_server(Reply(Text(*["x" * 1000] * 2000))), 0
    async for event in server.provider(spec).stream("Hi"):
        size += len(getattr(event, "delta", ""))
        await asyncio.sleep(0)
    assert (size, event.failure) == (2_000_000, None)


async def test_a_connection_that_breaks_after_the_ending_has_lost_nothing(replay_server, spec, ask):
    assert await ask(replay_server(HELLO.drop(None)).provider(spec)) == ("Hello there, friend.", None)


async def test_a_server_that_has_gone_is_unreachable(replay_server, spec, ask):
    server = replay_server()
    server.close()
    assert (await ask(server.provider(spec)))[1].code == "PROVIDER_UNREACHABLE"


async def test_a_web_page_is_a_protocol_failure(replay_server, spec, ask):
    _, failure = await ask(replay_server(Recording(b"<html><title>Log in</title></html>")).provider(spec))
    assert failure.code == "PROVIDER_PROTOCOL"


@pytest.mark.parametrize(
    ("limit", "keep_alive", "words"), [("idle_timeout", None, "nothing"), ("progress_timeout", 0.02, "no output")]
)
async def test_silence_is_a_timeout_and_closes_the_connection(replay_server, spec, ask, limit, keep_alive, words):
    server = replay_server(HELLO, HELLO.stall("there", keep_alive=keep_alive))
    provider = server.provider(spec)
    await ask(provider)
    setattr(provider, limit, 0.3)
    text, failure = await ask(provider)
    assert (text, failure.code) == ("Hello there,", "PROVIDER_TIMEOUT")
    assert words in failure.message
    await server.requests[1].closed


async def test_an_endless_error_body_is_left_unread(replay_server, spec, ask, monkeypatch):
    monkeypatch.setattr("turnwire.adapters.http.driver.ERROR_BODY_TIMEOUT", None)
    server = replay_server(HttpError(500, body=b"x" * 2 * driver.MAX_ERROR_BYTES).stall(None))
    _, failure = await ask(server.provider(spec))
    assert (failure.code, len(failure.native)) == ("PROVIDER_SERVER_ERROR", driver.MAX_ERROR_BYTES)
    await server.requests[0].closed


@pytest.mark.parametrize("script", [HttpError(429).stall(0), HttpError(429).drop(byte=9)], ids=["stalls", "breaks"])
async def test_an_unfinished_error_body_does_not_hide_the_status(replay_server, spec, ask, monkeypatch, script):
    monkeypatch.setattr("turnwire.adapters.http.driver.ERROR_BODY_TIMEOUT", 0.05)
    assert (await ask(replay_server(script).provider(spec)))[1].code == "PROVIDER_RATE_LIMITED"


@pytest.mark.parametrize(
    ("history", "settings", "cause"),
    [
        ([{"role": "narrator", "content": "Hi"}], {}, "narrator"),
        ("Hi", {"extra_body": {"seed": object()}}, "object"),
        ("Hi", {"extra_headers": {"x-team": "blue\r\nx-admin: yes"}}, "'x-team' must be one line"),
        ("Hi", {"system": ["Be brief."]}, "system is a string"),
        ("x" * 2000, {}, "the limit is 1,000"),
    ],
    ids=["history", "body", "header", "system", "size"],
)
async def test_a_bad_request_is_not_sent(replay_server, spec, ask, monkeypatch, history, settings, cause):
    monkeypatch.setattr("turnwire.adapters.http.driver.MAX_REQUEST_BYTES", 1000)
    server = replay_server()
    _, failure = await ask(server.provider(spec), history, **settings)
    assert (failure.code, server.requests) == ("PROVIDER_BAD_REQUEST", [])
    assert cause in failure.message


async def test_an_unknown_setting_points_to_extra_body(spec, ask):
    with pytest.raises(TypeError, match=r"'min_p'.*extra_body"):
        await ask(tw.provider(spec), min_p=1)


async def test_a_large_request_arrives_whole_and_without_a_warning(replay_server, spec, ask):
    server, prompt = replay_server(HELLO), "0123456789" * 300_000
    with warnings.catch_warnings(action="error", category=ResourceWarning):
        assert (await ask(server.provider(spec), prompt))[1] is None
    (request,) = server.requests
    assert prompt.encode() in request.body
    assert request.headers["content-length"] == str(len(request.body))


async def test_half_a_surrogate_pair_can_be_sent(replay_server, spec, ask):
    server = replay_server(HELLO)
    await ask(server.provider(spec), "a\ud83db")
    assert "a\ufffdb" in server.requests[0].body.decode()


async def test_a_proxy_is_taken_from_the_environment(replay_server, spec, ask, monkeypatch):
    proxy, origin = replay_server("By proxy."), replay_server("Direct.")
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert await ask(origin.provider(spec)) == ("By proxy.", None)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert await ask(origin.provider(spec)) == ("Direct.", None)


@pytest.mark.parametrize(
    ("suffix", "model", "path"),
    [
        ("", "gemini-3", "/v1beta/models/gemini-3"),
        ("/v1/", "models/gemini-3", "/v1/models/gemini-3"),
        ("/gateway", "tunedModels/mine", "/gateway/v1beta/tunedModels/mine"),
        ("", "a?b#c", "/v1beta/models/a?b#c"),
    ],
)
async def test_geminis_model_goes_in_the_path_and_its_key_in_a_header(replay_server, ask, suffix, model, path):
    server = replay_server(HELLO)
    await ask(server.provider(f"gemini:{model}", base_url=server.url + suffix))
    (request,) = server.requests
    assert (request.path, request.query) == (f"{path}:streamGenerateContent", {"alt": "sse"})
    assert request.headers["x-goog-api-key"] == "test-key"


async def test_a_temperature_asks_for_the_version_of_anthropics_api_that_takes_one(replay_server, ask):
    server = replay_server(always=HELLO)
    provider = server.provider("anthropic:claude-sonnet-4-6")
    await ask(provider)
    await ask(provider, temperature=0)
    await ask(provider, temperature=0, extra_headers={"Anthropic-Version": "mine"})
    plain, warm, chosen = (request.headers["anthropic-version"] for request in server.requests)
    assert plain > warm == "2023-06-01"
    assert chosen == "mine"


@pytest.mark.parametrize(
    ("spec", "options", "text"),
    [
        ("openai-chat:m", {}, "<think>Hm.</think>Yes."),
        ("openai-chat:m", {"think_tags": True}, "Yes."),
        ("ollama:m", {}, "Yes."),
        ("ollama:m", {"think_tags": False}, "<think>Hm.</think>Yes."),
    ],
)
async def test_think_tags_follow_the_vendor_unless_overridden(replay_server, ask, spec, options, text):
    assert await ask(replay_server("<think>Hm.</think>Yes.").provider(spec, **options)) == (text, None)
