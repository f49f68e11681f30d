import json

import anthropic
import httpx
import openai
import pytest

import turnwire as tw
from turnwire.testing import Call, Reasoning, ReplayServer, Replies, Reply

HI = [{"role": "user", "content": "Hi"}]
CHAT = "/v1/chat/completions"
BINDING = "claude-sonnet-5-6"


def post(server, path, body, **headers):
    return httpx.post(server.url + path, json=body, headers=headers, verify=False)


def test_a_server_takes_anything_unless_it_is_strict(replay_server):
    server = replay_server("Hello.", strict=False)
    assert post(server, CHAT, {"model": "gpt-5", "messages": HI, "temperature": 0}).status_code == 200
    assert server.requests[0].findings == []
    assert not Replies().strict


def test_a_refusal_reaches_the_sdk_with_its_param_and_code_and_uses_no_script(replay_server):
    server = replay_server("Hello.", strict=True)
    with openai.OpenAI(base_url=server.url, api_key="test") as client:
        with pytest.raises(openai.BadRequestError, match="does not support 0 with this model") as raised:
            client.chat.completions.create(model="gpt-5", messages=HI, temperature=0)
        assert (raised.value.param, raised.value.code) == ("temperature", "unsupported_value")
        assert client.chat.completions.create(model="gpt-5", messages=HI).choices[0].message.content == "Hello."
    assert [[finding.path for finding in request.findings] for request in server.requests] == [["temperature"], []]


def test_anthropics_refusal_has_its_own_words_and_no_more(replay_server):
    client = anthropic.Anthropic(base_url=replay_server(strict=True).url, api_key="test")
    with client, pytest.raises(anthropic.BadRequestError) as raised:
        client.messages.create(model="m", max_tokens=9, messages=HI, extra_body={"seed": 7})
    error = {"type": "invalid_request_error", "message": "seed: Extra inputs are not permitted"}
    assert raised.value.body == {"type": "error", "error": error}


def test_a_model_in_the_path_is_held_to_its_own_rules(replay_server):
    server = replay_server(strict=True)
    body = {"contents": [{"parts": [{"text": "Hi"}]}], "generationConfig": {"thinkingConfig": {"thinkingBudget": 0}}}
    error = post(server, "/v1beta/models/gemini-2.5-pro:generateContent", body).json()["error"]
    assert (error["code"], error["status"]) == (400, "INVALID_ARGUMENT")

    body = {"messages": [{"role": "user", "content": [{"text": "Hi"}]}], "inferenceConfig": {"temperature": 0}}
    response = post(server, "/model/us.anthropic.claude-opus-4-7/converse-stream", body)
    assert response.headers["x-amzn-errortype"].startswith("ValidationException")
    assert response.json() == {"message": "`temperature` is deprecated for this model."}


def test_a_body_that_is_not_json_is_refused_and_fails_no_test(replay_server):
    response = httpx.post(replay_server(strict=True).url + CHAT, content=b"{", verify=False)
    assert response.status_code == 400
    assert "not valid JSON" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    "prefix",
    ["anthropic", "openai", "openai-chat", "gemini", "deepseek", "groq", "llama.cpp", "mistral", "openrouter", "xai"],
)
def test_a_request_over_the_window_is_read_as_an_overflow(replay_server, prefix):
    model = replay_server("Hello.", window=500, strict=False).provider(f"{prefix}:m")
    *_, end = model.stream_sync("word " * 500)
    assert end.failure.code == "PROVIDER_CONTEXT_OVERFLOW"
    *_, end = model.stream_sync("Hi")
    assert not end.failure


def test_the_window_counts_four_bytes_to_a_token(replay_server):
    server = replay_server(always="Hello.", window=25, strict=False)
    body = json.dumps({"model": "m", "max_tokens": 9, "messages": HI})
    fits, over = (httpx.post(f"{server.url}/v1/messages", content=body.ljust(n), verify=False) for n in (100, 101))
    assert fits.status_code == 200
    assert over.json()["error"]["message"] == "prompt is too long: 26 tokens > 25 maximum"
    with pytest.raises(ValueError, match="at least 1"):
        ReplayServer(window=0)


def test_each_provider_is_held_to_its_own_vendors_rules(replay_server):
    server = replay_server(always="Hello.", strict=True)
    models = [server.provider(f"{prefix}:m") for prefix in ("groq", "together", "mistral")]
    failures = [list(model.stream_sync("Hi", extra_body={"top_k": 3}))[-1].failure for model in models]
    assert [bool(failure) for failure in failures] == [True, False, True]
    assert [[finding.status for finding in request.findings] for request in server.requests] == [[400], [], [422]]


def test_any_other_client_is_held_to_the_servers_vendor(replay_server):
    server = replay_server(strict=True, vendor="mistral")
    response = post(server, CHAT, {"model": "m", "messages": HI, "seed": 7})
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", "seed"])


def test_a_mocked_route_is_held_to_its_hosts_rules(model_mock):
    model_mock.post().mock(side_effect=Replies("Hello.", strict=True))
    body = {"model": "m", "messages": HI, "n": 2}
    assert "n = 1" in httpx.post("https://api.deepseek.com/chat/completions", json=body, verify=False).text
    assert httpx.post("https://api.openai.com" + CHAT, json=body, verify=False).status_code == 200


def second_turn(server, model, question="Hi", headers=None, **changes):
    first = {"model": model, "max_tokens": 9, "system": "It is Monday.", "messages": HI}
    reply = {"role": "assistant", "content": post(server, "/v1/messages", first).json()["content"]}
    second = first | {"messages": [{"role": "user", "content": question}, reply, *HI]} | changes
    return post(server, "/v1/messages", second, **headers or {})


@pytest.fixture
def thinker(replay_server):
    return replay_server(always=Reply(Reasoning("Hm."), "Fine."), strict=True)


@pytest.mark.parametrize(
    "change",
    [{"system": "It is Tuesday."}, {"tools": [{"name": "a", "input_schema": {"type": "object"}}]}, {"question": "Ho"}],
)
def test_signed_thinking_goes_stale_when_its_prefix_changes(thinker, change):
    assert "bound to a different conversation" in second_turn(thinker, BINDING, **change).json()["error"]["message"]
    assert second_turn(thinker, "claude-sonnet-4-6", **change).status_code == 200


def test_signed_thinking_outlives_cache_marks_and_may_be_dropped_on_request(thinker):
    marked = [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]
    assert second_turn(thinker, BINDING, marked).status_code == 200
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    beta = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
    assert second_turn(thinker, BINDING, "Ho", beta, thinking=thinking).status_code == 200


def test_an_agent_that_only_appends_is_never_refused(replay_server):
    def clock() -> str:
        return "noon"

    replies = [Reply(Reasoning("Hm.", signature=f"s{n}"), Call("clock", {})) for n in range(2)]
    server = replay_server(*replies, "Noon.", strict=True)
    agent = tw.Agent(server.provider(f"anthropic:{BINDING}"), system="Be brief.", tools=[clock], cache=True)
    assert agent.run_sync("When?").text == "Noon."
    assert [request.findings for request in server.requests] == [[], [], []]
