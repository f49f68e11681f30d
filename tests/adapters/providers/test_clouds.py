"""`bedrock:` and `vertex:`, without any search for credentials. tests/programs has those."""

import asyncio
import sys
import threading

import google.auth.credentials
import httpx
import pytest

import turnwire as tw
from turnwire.testing import Call, HttpError, Reasoning, Reply, check_provider

CLAUDE = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"
IN_PROJECT = "projects/p/locations/global"


@tw.tool
def weather(city: str) -> str:
    """Today's weather."""
    return "Rain"


class Credentials(google.auth.credentials.Credentials):
    """Gives a new token at each refresh, once the test lets it."""

    def __init__(self):
        super().__init__()
        self.threads, self.may_go = [], threading.Event()
        self.may_go.set()

    def refresh(self, request):
        self.threads.append(threading.current_thread())
        assert self.may_go.wait(30)
        self.token = f"plain-token-{len(self.threads)}"


def capturing(dialect, urls):
    def answer(request):
        urls.append(str(request.url))
        return httpx.Response(200, content=Reply("Hi").encode(dialect))

    return httpx.AsyncClient(transport=httpx.MockTransport(answer))


@pytest.mark.parametrize(("spec", "dialect"), [("bedrock:m", "converse"), ("vertex:m", "gemini")])
def test_it_keeps_a_providers_promises(spec, dialect):
    key = "plain-key-0123"
    check_provider(lambda url: tw.provider(spec, base_url=url, api_key=key), Reply("Hi").encode(dialect), key=key)


async def test_an_agent_runs_on_bedrock_with_a_key_and_reads_no_configuration(replay_server, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    server = replay_server(
        Reply(Reasoning("Hm.", signature="s"), Call("weather", {"city": "Oslo"})), "Wet.", strict=True
    )
    outcome = await tw.Agent(server.provider(f"bedrock:{CLAUDE}"), tools=[weather], reasoning="low").run("Rain?")
    last = server.requests[-1]
    assert (outcome.text, last.path) == ("Wet.", f"/model/{CLAUDE}/converse-stream")
    assert last.headers["authorization"] == "Bearer test-key"
    assert last.json["messages"][1]["content"][0]["reasoningContent"]["reasoningText"]["signature"] == "s"


async def test_an_arn_is_one_segment_of_the_path_and_names_the_region(ask, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "k")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    urls = []
    provider = tw.provider(f"bedrock:{ARN}", base_url="http://here/gateway/", client=capturing("converse", urls))
    assert (await ask(provider), provider.region) == (("Hi", None), "eu-west-1")
    assert urls == [f"http://here/gateway/model/{ARN.replace(':', '%3A').replace('/', '%2F')}/converse-stream"]


async def test_bedrocks_error_is_known_by_its_header(replay_server, ask):
    server = replay_server(HttpError(429, code="ModelNotReadyException", headers={"x-amzn-requestid": "r1"}))
    _, failure = await ask(server.provider("bedrock:m"))
    assert (failure.code, failure.request_id) == ("PROVIDER_OVERLOADED", "r1")


async def test_bedrock_counts_tokens_by_the_models_own_id(replay_server):
    server = replay_server()
    count = await server.provider(f"bedrock:{CLAUDE}").count_tokens("Hi")
    (request,) = server.counted
    assert (count, request.path) == ((request.tokens, False), f"/model/{CLAUDE.removeprefix('us.')}/count-tokens")
    assert request.json == {"input": {"converse": {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}}}


async def test_a_model_that_bedrock_cannot_count_for_gets_an_estimate():
    refusal = httpx.Response(400, json={"message": "The provided model doesn't support counting tokens."})
    client = httpx.AsyncClient(transport=httpx.MockTransport(lambda request: refusal), base_url="http://here")
    assert (await tw.provider("bedrock:m", api_key="k", client=client).count_tokens("Hi")).estimated


def test_bedrock_names_its_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "turnwire.adapters.wires.converse.provider", raising=False)
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(ImportError, match=r"pip install 'turnwire\[bedrock\]'"):
        tw.provider("bedrock:m")


def test_vertex_names_its_extra_unless_it_has_a_key(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.auth", None)
    assert tw.provider("vertex:m", api_key="k").vendor == "vertex"
    with pytest.raises(ImportError, match=r"pip install 'turnwire\[vertex\]'"):
        tw.provider("vertex:m", project="p")


@pytest.mark.parametrize(
    ("model", "location", "host", "path"),
    [
        ("m", None, "aiplatform", f"{IN_PROJECT}/publishers/google/models/m"),
        ("models/m", "eu", "aiplatform.eu.rep", "projects/p/locations/eu/publishers/google/models/m"),
        ("acme/m@1", "us-east5", "us-east5-aiplatform", "projects/p/locations/us-east5/publishers/acme/models/m@1"),
        ("endpoints/1", None, "aiplatform", f"{IN_PROJECT}/endpoints/1"),
        ("projects/q/locations/r/endpoints/1", "us", "r-aiplatform", "projects/q/locations/r/endpoints/1"),
    ],
)
async def test_vertexs_hosts_and_paths(ask, model, location, host, path):
    urls = []
    options = {"project": "p", "location": location, "credentials": Credentials(), "client": capturing("gemini", urls)}
    assert await ask(tw.provider(f"vertex:{model}", **options)) == ("Hi", None)
    assert urls == [f"https://{host}.googleapis.com/v1beta1/{path}:streamGenerateContent?alt=sse"]


async def test_a_key_that_is_given_means_express_mode_whatever_the_environment_says(replay_server, ask, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    server = replay_server("Hi")
    await ask(server.provider("vertex:m"))
    assert server.requests[0].path == "/v1beta1/publishers/google/models/m:streamGenerateContent"
    assert server.requests[0].headers["x-goog-api-key"] == "test-key"


async def test_concurrent_streams_share_one_refresh_off_the_loop_even_if_one_leaves(replay_server, ask, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    server, credentials = replay_server(always="Hi"), Credentials()
    credentials.may_go.clear()
    provider = server.provider("vertex:m", credentials=credentials)
    first, *others = [asyncio.create_task(ask(provider)) for _ in range(8)]
    while not credentials.threads:  # noqa: ASYNC110 (another thread sets it)
        await asyncio.sleep(0.01)
    first.cancel()
    await asyncio.wait([first])
    credentials.may_go.set()
    assert await asyncio.gather(*others) == [("Hi", None)] * 7
    assert [thread is threading.current_thread() for thread in credentials.threads] == [False]
    assert {(each.headers["authorization"], "x-goog-api-key" in each.headers) for each in server.requests} == {
        ("Bearer plain-token-1", False)
    }


async def test_an_expired_token_is_refreshed_and_no_token_is_in_a_failure(replay_server, ask):
    server, credentials = replay_server("Hi", HttpError(403, "Not plain-token-1 or plain-token-2.")), Credentials()
    provider = server.provider("vertex:m", project="p", credentials=credentials)
    await ask(provider)
    credentials.token = None
    _, failure = await ask(provider)
    assert server.requests[1].headers["authorization"] == "Bearer plain-token-2"
    assert failure.message == "Not [redacted] or [redacted]."


async def test_without_a_project_nothing_is_sent(replay_server, ask):
    _, failure = await ask(replay_server().provider("vertex:m", credentials=Credentials()))
    assert "Set GOOGLE_CLOUD_PROJECT, or pass project=" in failure.message


async def test_vertex_is_not_sent_the_gemini_apis_flag_for_mixed_tools(replay_server, ask):
    server = replay_server(always="Hi")
    for prefix in ("gemini", "vertex"):
        await ask(server.provider(f"{prefix}:gemini-3-flash"), tools=[weather, {"googleSearch": {}}])
    assert ["toolConfig" in request.json for request in server.requests] == [True, False]


@pytest.mark.parametrize(("options", "error"), [({"location": "a.b/"}, ValueError), ({"credentials": "x"}, TypeError)])
def test_a_wrong_option_is_refused_at_once(options, error):
    with pytest.raises(error, match=r"not a location|credentials= takes"):
        tw.provider("vertex:m", **options)
