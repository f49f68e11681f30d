import logging

import pytest

import turnwire as tw
from turnwire.testing import HttpError, Reply

KEY = "plain-words-with-no-known-shape"
VARIABLES = {
    "anthropic:m": "ANTHROPIC_API_KEY",
    "openai:m": "OPENAI_API_KEY",
    "gemini:m": "GEMINI_API_KEY",
    "groq:m": "GROQ_API_KEY",
}


def header_text(request):
    return "\n".join(f"{name}: {value}" for name, value in request.headers.items())


@pytest.mark.parametrize(("spec", "variable"), VARIABLES.items())
async def test_a_missing_key_names_its_variable_and_sends_nothing(replay_server, ask, spec, variable):
    server = replay_server()
    provider = server.provider(spec, api_key=None)
    for _ in range(2):
        _, failure = await ask(provider)
        assert (failure.code, failure.retryable) == ("PROVIDER_AUTH", False)
        assert variable in failure.message
    assert server.requests == []


@pytest.mark.parametrize(("spec", "variable"), VARIABLES.items())
async def test_a_key_comes_from_its_variable_without_its_newline(replay_server, ask, monkeypatch, spec, variable):
    monkeypatch.setenv(variable, KEY + "\r\n")
    server = replay_server("Hello.")
    assert await ask(server.provider(spec, api_key=None)) == ("Hello.", None)
    assert KEY in header_text(server.requests[0])


async def test_anthropics_token_serves_as_a_key(replay_server, ask, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    server = replay_server(HttpError(401, f"{KEY} has expired."))
    _, failure = await ask(server.provider("anthropic:m", api_key=None))
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert failure.message == "[redacted] has expired."


@pytest.mark.parametrize("key", [f"{KEY}\n{KEY}", f"{KEY}\u200b"])
async def test_a_key_that_no_header_can_hold_is_refused(replay_server, spec, ask, key):
    _, failure = await ask(replay_server().provider(spec, api_key=key))
    assert failure.code == "PROVIDER_AUTH"
    assert KEY not in repr(failure)


@pytest.mark.parametrize("spec", ["ollama:m", "vllm:m", "llama.cpp:m", "openai-chat:m"])
async def test_a_local_server_needs_no_key(replay_server, ask, spec):
    server = replay_server("Hello.")
    assert await ask(server.provider(spec, api_key=None)) == ("Hello.", None)
    assert "authorization" not in server.requests[0].headers


@pytest.mark.parametrize(("spec", "key"), [("groq:m", KEY), ("vllm:m", KEY), ("ollama:m", None)])
async def test_a_vendor_gets_nothing_that_was_meant_for_openai(replay_server, ask, monkeypatch, spec, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private\nauthorization: Bearer private")
    server = replay_server("Hello.")
    assert await ask(server.provider(spec, api_key=key)) == ("Hello.", None)
    assert "private" not in header_text(server.requests[0])
    assert server.requests[0].headers.get("authorization") == (key and f"Bearer {key}")


@pytest.mark.parametrize("spec", ["openai:m", "openai-chat:m"])
def test_a_vendors_host_selects_its_profile_and_key(monkeypatch, spec):
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    provider = tw.provider(spec, base_url="https://api.groq.com/openai/v1")
    assert (provider.vendor, provider.secrets()) == ("groq", [KEY])


def test_a_vendors_prefix_ignores_openais_base_url(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:1/v1")
    assert (tw.provider("groq:m").issuer, tw.provider("openai:m").issuer) == ("api.groq.com", "localhost")


@pytest.mark.parametrize("script", [HttpError(401, f"Bad: {KEY}"), Reply("a b").error(message=f"Bad: {KEY}")])
async def test_a_key_is_in_no_failure_log_or_repr(replay_server, spec, ask, caplog, script):
    caplog.set_level(logging.DEBUG)
    provider = replay_server(script).provider(spec, api_key=KEY)
    _, failure = await ask(provider)
    assert "Bad: [redacted]" in failure.message
    assert KEY not in repr(failure) + repr(provider) + caplog.text


async def test_a_redirect_carries_no_key_elsewhere(replay_server, spec, ask):
    elsewhere = replay_server()
    server = replay_server(lambda request: HttpError(307, body=b"", headers={"location": elsewhere.url + request.path}))
    _, failure = await ask(server.provider(spec))
    assert (failure.status, failure.retryable, elsewhere.requests) == (307, False, [])


async def test_geminis_key_variables_rank_as_in_googles_sdk(replay_server, ask, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "second")
    monkeypatch.setenv("GOOGLE_API_KEY", "first")
    server = replay_server("Hello.")
    await ask(tw.provider("gemini:m", base_url=server.url))
    assert server.requests[0].headers["x-goog-api-key"] == "first"
