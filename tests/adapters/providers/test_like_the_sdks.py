"""With a plain key we use no SDK, and still send what it would."""

import anthropic
import openai
import pytest

import turnwire as tw

CLIENTS = {"anthropic:m": anthropic.AsyncAnthropic, "openai:m": openai.AsyncOpenAI, "openai-chat:m": openai.AsyncOpenAI}
OF_THE_LIBRARY = ("x-stainless-", "user-agent", "accept-encoding", "connection")
KEYS = {"ANTHROPIC_API_KEY": "key-a", "OPENAI_API_KEY": "key-o"}
CUSTOM = "X-Team: blue\nno colon\nX-Url : http://a:1"
ENVIRONMENTS = {
    "keys": KEYS,
    "a token": {"ANTHROPIC_AUTH_TOKEN": "token", "OPENAI_API_KEY": "key-o", "OPENAI_ADMIN_KEY": "admin"},
    "a key and a token": KEYS | {"ANTHROPIC_AUTH_TOKEN": "token"},
    "an organisation": KEYS | {"OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "project-1"},
    "headers": KEYS | {"ANTHROPIC_CUSTOM_HEADERS": CUSTOM, "OPENAI_CUSTOM_HEADERS": CUSTOM},
    "another authorization": KEYS
    | dict.fromkeys(("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"), "Authorization: Gateway x"),
    "a proxy": KEYS | {"HTTP_PROXY": "{proxy}"},
    "a proxy for all": KEYS | {"ALL_PROXY": "{proxy}"},
    "no proxy for this host": KEYS | {"HTTP_PROXY": "{proxy}", "NO_PROXY": "example.com, 127.0.0.1"},
}


@pytest.mark.parametrize("spec", CLIENTS)
@pytest.mark.parametrize("login", ["", "me:p%40ss@"])
@pytest.mark.parametrize("environment", ENVIRONMENTS)
async def test_the_same_request_reaches_the_same_server(replay_server, ask, monkeypatch, spec, login, environment):
    origin, proxy = replay_server(always="Hello."), replay_server(always="Hello.")
    for name, value in ENVIRONMENTS[environment].items():
        monkeypatch.setenv(name, value.format(proxy=proxy.url))
    url = origin.url.replace("//", f"//{login}")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{url}/gateway")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/gateway/v1/")
    async with CLIENTS[spec]() as client:
        for model in (tw.provider(spec), tw.provider(spec, client=client)):
            assert await ask(model, extra_headers={"X-Team": "red", "X-Own": "1"}) == ("Hello.", None)
    ours, theirs = (
        (
            each.path,
            each.json,
            {k.lower(): v for k, v in each.headers.items() if not k.lower().startswith(OF_THE_LIBRARY)},
        )
        for each in origin.requests or proxy.requests
    )
    assert ours == theirs
