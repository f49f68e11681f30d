"""Clients that the user passes, the clouds' among them. Every credential is a dummy that is given explicitly."""

import base64
import json

import anthropic
import httpx
import httpx2
import openai
import pytest

import turnwire as tw
from turnwire.testing import HttpError, Recording, Reply
from turnwire.testing.wires import converse

HELLO = Reply("Hello there.")
CLIENTS = {"anthropic:m": anthropic.AsyncAnthropic, "openai:m": openai.AsyncOpenAI, "groq:m": openai.AsyncOpenAI}


@pytest.mark.parametrize(("spec", "kind"), CLIENTS.items())
async def test_a_client_makes_one_attempt_and_is_neither_changed_nor_closed(replay_server, ask, spec, kind):
    server = replay_server(HttpError(500, "Down for their-own-secret."), HELLO)
    async with kind(base_url=server.url, api_key="their-own-secret", max_retries=5) as client:
        async with tw.provider(spec, client=client) as provider:
            assert (await ask(provider))[1].message == "Down for [redacted]."
            assert await ask(provider) == ("Hello there.", None)
        assert (client.max_retries, client.is_closed(), len(server.requests)) == (5, False, 2)


@pytest.mark.parametrize(("spec", "kind"), CLIENTS.items())
async def test_the_sdks_default_timeout_gives_way_to_ours_and_a_chosen_one_stays(replay_server, ask, spec, kind):
    read_timeouts = []

    async def note(request):
        read_timeouts.append(request.extensions["timeout"]["read"])

    server = replay_server(HELLO, HELLO.stall("Hello"))
    async with httpx2.AsyncClient(event_hooks={"request": [note]}) as transport:
        client = kind(base_url=server.url, api_key="k", http_client=transport)
        await ask(tw.provider(spec, client=client))
        _, failure = await ask(tw.provider(spec, client=client.with_options(timeout=0.2)))
    assert (read_timeouts, failure.code) == ([None, 0.2], "PROVIDER_TIMEOUT")


@pytest.mark.parametrize(
    ("spec", "make"),
    [
        ("anthropic:m", lambda: anthropic.Anthropic(api_key="k")),
        ("anthropic:m", lambda: openai.AsyncOpenAI(api_key="k")),
        ("openai:m", lambda: openai.OpenAI(api_key="k")),
        ("openai-chat:m", httpx.AsyncClient),
        ("gemini:m", httpx.Client),
    ],
)
def test_a_sync_or_foreign_client_is_refused(spec, make):
    with pytest.raises(TypeError, match=r"client= takes an .*Async"):
        tw.provider(spec, client=make())


def test_a_key_beside_a_client_is_refused_rather_than_ignored():
    with pytest.raises(ValueError, match="on the client itself"):
        tw.provider("openai:m", client=openai.AsyncOpenAI(api_key="k"), api_key="other")


async def test_geminis_client_may_bring_its_own_address_and_credentials(replay_server, ask):
    server = replay_server(HELLO)
    base_url = f"{server.url}/v1/projects/p/locations/global/publishers/google"
    async with httpx.AsyncClient(base_url=base_url, headers={"authorization": "Bearer t"}) as client:
        async with tw.provider("gemini:m", client=client) as provider:
            assert await ask(provider) == ("Hello there.", None)
        assert not client.is_closed
    assert server.requests[0].path.startswith("/v1/projects/p/locations/global/publishers/google/models/m:")


@pytest.mark.parametrize(
    ("spec", "path"),
    [("openai-chat:mine", "/openai/deployments/mine/chat/completions"), ("openai:mine", "/openai/responses")],
)
async def test_azure(replay_server, ask, spec, path):
    server = replay_server(HELLO)
    async with openai.AsyncAzureOpenAI(azure_endpoint=server.url, api_key="dummy", api_version="v") as client:
        assert await ask(tw.provider(spec, client=client)) == ("Hello there.", None)
    (request,) = server.requests
    assert (request.path, request.query, request.headers["api-key"]) == (path, {"api-version": "v"}, "dummy")


async def test_azure_and_vertex_give_whole_replies(replay_server, ask):
    server = replay_server(always=HELLO)
    azure = openai.AsyncAzureOpenAI(azure_endpoint=server.url, api_key="dummy", api_version="v")
    vertex = anthropic.AsyncAnthropicVertex(project_id="p", region="r", access_token="dummy", base_url=server.url)
    async with azure, vertex:
        for spec, client in {"openai-chat:m": azure, "openai:m": azure, "anthropic:m": vertex}.items():
            assert await ask(tw.provider(spec, client=client), whole=True) == ("Hello there.", None)
    assert [request.json["stream"] for request in server.requests] == [False] * 3
    assert server.requests[-1].path.endswith("/m:rawPredict")


async def test_vertex(replay_server, ask):
    server = replay_server(always=HELLO)
    options = {"project_id": "p", "region": "r", "access_token": "dummy", "base_url": server.url}
    async with anthropic.AsyncAnthropicVertex(**options) as client:
        provider = tw.provider("anthropic:claude-sonnet-4-6", client=client)
        assert await ask(provider) == ("Hello there.", None)
        await ask(provider, temperature=0)
    plain, warm = server.requests
    assert plain.path == "/projects/p/locations/r/publishers/anthropic/models/claude-sonnet-4-6:streamRawPredict"
    assert plain.headers["authorization"] == "Bearer dummy"
    assert "model" not in plain.json
    assert plain.json["anthropic_version"] != warm.json["anthropic_version"] == "vertex-2023-10-16"


def frame(payload, **headers):
    named = {":" + name.replace("_", "-"): value for name, value in headers.items()}
    return converse.frame(json.dumps(payload).encode(), named)


FRAMES = [
    frame({"bytes": base64.b64encode(line[6:]).decode(), "p": "abc"}, message_type="event", event_type="chunk")
    for line in HELLO.encode("anthropic").splitlines()
    if line.startswith(b"data: ")
]
WHOLE, UNTIL_TEXT = b"".join(FRAMES), b"".join(FRAMES[:-3])


@pytest.fixture
def bedrock(replay_server, ask):
    """Gives the text, the failure and the request, for a reply that Bedrock's own client fetches."""

    async def to_messages(request):  # The replay server chooses a dialect by the path, and has none for Bedrock's.
        request.url = request.url.copy_with(path=request.url.path + "/messages")

    async def bedrock(script, model="anthropic.claude-sonnet-4-6", *, whole=False, **options):
        server = replay_server(script)
        options |= {"aws_access_key": "dummy", "aws_secret_key": "dummy", "aws_region": "r", "base_url": server.url}
        transport = httpx2.AsyncClient(event_hooks={"request": [to_messages]})
        async with anthropic.AsyncAnthropicBedrock(**options, http_client=transport) as client:
            return *await ask(tw.provider(f"anthropic:{model}", client=client), whole=whole), server.requests[0]

    return bedrock


@pytest.mark.parametrize("size", [7, 100_000])
async def test_bedrocks_binary_frames_read_like_the_plain_api(bedrock, size):
    text, failure, request = await bedrock(Recording(WHOLE).rechunk(size))
    assert (text, failure) == ("Hello there.", None)
    assert request.path.startswith("/model/anthropic.claude-sonnet-4-6/invoke-with-response-stream")
    assert request.headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=dummy/")


async def test_middleware_sees_the_body_and_bedrocks_reply_is_still_read(bedrock):
    async def middleware(request, call_next):
        models.append(request.json["model"])
        return await call_next(request)

    models = []
    text, failure, _ = await bedrock(Recording(WHOLE), "m", middleware=[middleware])
    assert (text, failure, models) == ("Hello there.", None, ["m"])


async def pass_on(request, call_next):
    return await call_next(request)


@pytest.mark.parametrize("middleware", [[], [pass_on]])
async def test_bedrocks_whole_reply_is_plain_json(bedrock, middleware):
    text, failure, request = await bedrock(HELLO, "m", whole=True, middleware=middleware)
    assert (text, failure, request.path) == ("Hello there.", None, "/model/m/invoke/messages")


@pytest.mark.parametrize(("model", "first"), [("anthropic.claude-sonnet-4-6", True), ("claude-opus-4-7", False)])
async def test_bedrocks_older_models_get_the_version_that_they_take(bedrock, model, first):
    *_, request = await bedrock(Recording(WHOLE), model)
    assert (request.json["anthropic_version"] == "bedrock-2023-05-31") is first


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (
            UNTIL_TEXT + frame({"message": "No."}, message_type="exception", exception_type="throttlingException"),
            "PROVIDER_RATE_LIMITED",
        ),
        (
            UNTIL_TEXT + frame({}, message_type="error", error_code="InternalServerException", error_message="No."),
            "PROVIDER_SERVER_ERROR",
        ),
        (UNTIL_TEXT, "PROVIDER_STREAM_CUT"),
        (WHOLE + FRAMES[0][:20], "PROVIDER_STREAM_CUT"),
        (UNTIL_TEXT + FRAMES[-3][:-1] + bytes([FRAMES[-3][-1] ^ 1]), "PROVIDER_PROTOCOL"),
    ],
    ids=["exception", "error", "cut between frames", "cut inside a frame", "bad checksum"],
)
async def test_a_fault_in_bedrocks_frames_keeps_the_text_before_it(bedrock, body, code):
    text, failure, _ = await bedrock(Recording(body))
    assert (text, failure.code) == ("Hello there.", code)


async def test_bedrocks_http_error_is_classified(bedrock):
    refusal = HttpError(400, body=b'{"message":"Input is too long for requested model."}')
    assert (await bedrock(refusal))[1].code == "PROVIDER_CONTEXT_OVERFLOW"


async def test_a_client_s_own_url_and_key_may_be_repeated(replay_server, ask):
    options = {"base_url": replay_server("Hello.").url, "api_key": "test-key"}
    async with anthropic.AsyncAnthropic(**options) as client:
        assert await ask(tw.provider("anthropic:m", client=client, **options)) == ("Hello.", None)
