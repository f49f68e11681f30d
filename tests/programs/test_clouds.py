"""botocore and google-auth themselves, with an empty environment, dummy keys and a loopback server."""

import json
import os
import sys
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import boto3
import httpx
import pytest
from botocore.config import Config
from botocore.exceptions import EventStreamError

import turnwire as tw
from turnwire.testing import Call, HttpError, Reasoning, Reply

pytestmark = pytest.mark.programs

KEYS = {"AWS_ACCESS_KEY_ID": "dummy-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret", "AWS_SESSION_TOKEN": "dummy-token"}
HELLO = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
REPLY = Reply(Reasoning("Hm."), "Let me look.", Call("weather", {"city": "Oslo"}, id="a"))


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    """Empties the environment, and gives a function that sets variables."""

    def add(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    add(HOME=tmp_path, PATH=tmp_path, AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
    return add


def boto(server):
    session = boto3.Session(*KEYS.values(), region_name="eu-west-1")
    return session.client("bedrock-runtime", endpoint_url=server.url, config=Config(retries={"total_max_attempts": 1}))


async def failure_of(provider):
    async with provider:
        return [event async for event in provider.stream("Hi")][-1].failure


def write_config(home, text):
    (home / ".aws").mkdir()
    (home / ".aws/config").write_text(text)


def test_boto3_reads_the_kits_stream_and_its_whole_reply(replay_server):
    client = boto(replay_server(always=REPLY))
    events = list(client.converse_stream(**HELLO)["stream"])
    deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
    assert "".join(delta.get("text", "") for delta in deltas) == "Let me look."
    assert (events[-2], events[-1]["metadata"]["usage"]["totalTokens"]) == (
        {"messageStop": {"stopReason": "tool_use"}},
        15,
    )
    assert client.converse(**HELLO)["output"]["message"]["content"] == [
        {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "c2lnbmF0dXJl"}}},
        {"text": "Let me look."},
        {"toolUse": {"toolUseId": "a", "name": "weather", "input": {"city": "Oslo"}}},
    ]


def test_boto3_raises_the_kits_errors_by_their_names(replay_server):
    client = boto(replay_server(HttpError(429, "Slow down."), REPLY.error(2, status=503), strict=True))
    with pytest.raises(client.exceptions.ValidationException, match="must start with a user message"):
        client.converse(modelId="m", messages=[])
    with pytest.raises(client.exceptions.ThrottlingException, match="Slow down"):
        client.converse(**HELLO)
    with pytest.raises(EventStreamError, match="serviceUnavailableException"):
        list(client.converse_stream(**HELLO)["stream"])


@pytest.mark.parametrize(
    "model", ["us.amazon.nova-pro-v1:0", "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"]
)
async def test_the_signature_is_botocores_own_for_the_same_request(replay_server, environment, monkeypatch, model):
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime(2026, 1, 1, tzinfo=UTC))
    server = replay_server(always="Hi")
    environment(**KEYS, AWS_REGION="eu-west-1", AWS_ENDPOINT_URL_BEDROCK_RUNTIME=server.url)
    assert await failure_of(tw.provider(f"bedrock:{model}")) is None
    client = boto(server)
    same_bytes = server.requests[0].body
    client.meta.events.register("before-call.*.*", lambda params, **_: params.update(body=same_bytes))
    list(client.converse_stream(**HELLO | {"modelId": model})["stream"])
    ours, theirs = ([each.path, each.headers["authorization"], each.headers["x-amz-date"]] for each in server.requests)
    assert ours == theirs


@pytest.mark.parametrize(
    ("variables", "host"),
    [
        ({"AWS_DEFAULT_REGION": "us-west-2"}, "bedrock-runtime.us-west-2.amazonaws.com"),
        ({"AWS_REGION": "cn-north-1"}, "bedrock-runtime.cn-north-1.amazonaws.com.cn"),
        ({"AWS_REGION": "us-east-1", "AWS_USE_FIPS_ENDPOINT": "true"}, "bedrock-runtime-fips.us-east-1.amazonaws.com"),
    ],
)
async def test_botocore_names_the_endpoint_and_a_key_needs_no_credentials(environment, monkeypatch, variables, host):
    monkeypatch.delattr("botocore.session.Session.get_credentials")
    environment(**variables, AWS_BEARER_TOKEN_BEDROCK="dummy")
    transport = httpx.MockTransport(lambda request: httpx.Response(500, text=request.url.host))
    assert (await failure_of(tw.provider("bedrock:m", client=httpx.AsyncClient(transport=transport)))).native == host


async def test_a_profile_gives_the_region_and_keys_that_are_renewed_and_kept_secret(
    replay_server, environment, tmp_path
):
    (script := tmp_path / "keys.py").write_text(
        "import json, os, time; print(json.dumps({'Version': 1, 'AccessKeyId': f'dummy-{os.getpid()}', "
        "'SecretAccessKey': 'dummy-secret', 'SessionToken': 'dummy-token', "
        "'Expiration': time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(time.time() + 300))}))"
    )
    write_config(tmp_path, f"[profile work]\nregion = ap-south-1\ncredential_process = {sys.executable} {script}\n")
    environment(AWS_BEARER_TOKEN_BEDROCK="unused")
    server = replay_server("Hi", HttpError(403, "Not dummy-token with dummy-secret."))
    provider = tw.provider("bedrock:m", profile="work", base_url=server.url)
    assert await failure_of(provider) is None
    assert (await failure_of(provider)).message == "Not [redacted] with [redacted]."
    first, second = (request.headers["authorization"].split("/") for request in server.requests)
    assert (first[0] != second[0], first[2]) == (True, "ap-south-1")


@pytest.mark.parametrize(
    ("spec", "options", "code", "words"),
    [
        ("bedrock:m", {}, "PROVIDER_BAD_REQUEST", "Set AWS_REGION, or pass region="),
        ("bedrock:m", {"region": "us-east-1"}, "PROVIDER_AUTH", "There are no AWS credentials"),
        ("bedrock:m", {"profile": "absent"}, "PROVIDER_AUTH", "(absent) could not be found"),
        ("vertex:m", {"project": "p"}, "PROVIDER_AUTH", "gcloud auth application-default login"),
    ],
)
async def test_what_is_missing_is_named_and_nothing_is_sent(replay_server, spec, options, code, words):
    failure = await failure_of(tw.provider(spec, base_url=replay_server().url, **options))
    assert (failure.code, failure.retryable, words in failure.message) == (code, False, True)


class TokenServer(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"access_token": "dummy-token", "expires_in": 3600}')


async def test_googles_default_credentials_give_the_token_and_the_project(replay_server, environment, tmp_path):
    server = replay_server(always="Hi")
    with HTTPServer(("127.0.0.1", 0), TokenServer) as tokens:
        Thread(target=tokens.handle_request, daemon=True).start()  # A second refresh would never be answered.
        user = {"type": "external_account_authorized_user", "audience": "dummy", "quota_project_id": "p"}
        user |= dict.fromkeys(("client_id", "client_secret", "refresh_token"), "dummy")
        (path := tmp_path / "adc.json").write_text(
            json.dumps(user | {"token_url": f"http://127.0.0.1:{tokens.server_port}"})
        )
        environment(
            GOOGLE_APPLICATION_CREDENTIALS=path, GOOGLE_CLOUD_LOCATION="us-east5", GOOGLE_VERTEX_BASE_URL=server.url
        )
        provider = tw.provider("vertex:m")
        assert [await failure_of(provider) for _ in range(2)] == [None, None]
    request = server.requests[1]
    assert (request.headers["authorization"], request.headers["x-goog-user-project"]) == ("Bearer dummy-token", "p")
    assert request.path.startswith("/v1beta1/projects/p/locations/us-east5/publishers/google/models/m:")
