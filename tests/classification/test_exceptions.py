"""The exceptions here are real ones, from real clients. A raw server gives the faults that lie below HTTP."""

import asyncio
import socket
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager

import aiohttp
import anthropic
import botocore.exceptions
import google.auth.exceptions
import httpx
import httpx2
import openai
import pytest

from turnwire.classification.exceptions import classify
from turnwire.classification.failure import ProviderError, over_budget
from turnwire.testing import HttpError, Reply

pytestmark = pytest.mark.usefixtures("stub_requests")

KEY = "an-unshaped-secret"
STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
CUT = STREAM + b"transfer-encoding: chunked\r\n\r\n6\r\n: hi\n\n\r\n"


@asynccontextmanager
async def raw_server(reply, *, stall=False, tls=None):
    async def answer(reader, writer):
        try:
            await reader.readuntil(b"}")
            writer.write(reply)
            if stall:
                await reader.read()
        finally:
            writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as listener:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{listener.sockets[0].getsockname()[1]}"


def through_httpx(library):
    async def call(url, timeout):
        async with library.AsyncClient(timeout=timeout, trust_env=False) as client:
            (await client.post(f"{url}/v1/messages", json={}, headers={"x-api-key": KEY})).raise_for_status()

    return call


def through_sdk(sdk, transport):
    async def call(url, timeout):
        options = {"api_key": KEY, "base_url": url, "max_retries": 0, "timeout": timeout}
        options["http_client"] = getattr(sdk, transport)(trust_env=False)
        async with sdk.AsyncClient(**options) as client:
            api = client.messages if sdk is anthropic else client.chat.completions
            async for _ in await api.create(model="m", messages=[], max_tokens=1, stream=True):
                pass

    return call


async def through_aiohttp(url, timeout):
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=timeout), raise_for_status=True) as session,
        session.post(f"{url}/v1/messages", json={}) as reply,
    ):
        await reply.read()


SDKS = {
    f"{sdk.__name__}-{transport}": through_sdk(sdk, transport)
    for sdk in (anthropic, openai)
    for transport in ("DefaultAsyncHttpxClient", "DefaultAioHttpClient")
}
KEEP_BODIES = SDKS | {"httpx": through_httpx(httpx), "httpx2": through_httpx(httpx2)}
CLIENTS = KEEP_BODIES | {"aiohttp": through_aiohttp}
every_client = pytest.mark.parametrize("client", CLIENTS)


async def failure_of(client, url, timeout=30):
    try:
        await CLIENTS[client](url, timeout)
    except Exception as error:
        return classify(error)
    pytest.fail("The call succeeded.")


@every_client
@pytest.mark.parametrize(
    ("reply", "code"),
    [
        pytest.param(CUT, "STREAM_CUT", id="cut"),
        pytest.param(STREAM + b"content-length: 99\r\n\r\n: hi\n\n", "STREAM_CUT", id="short"),
        pytest.param(b"", "UNREACHABLE", id="hang-up"),
        pytest.param(b"SSH-2.0-OpenSSH\r\n\r\n", "PROTOCOL", id="not-http"),
        pytest.param(STREAM + b"content-encoding: gzip\r\ncontent-length: 4\r\n\r\nnope", "PROTOCOL", id="bad-gzip"),
    ],
)
async def test_a_broken_reply_is_named_for_how_it_broke(client, reply, code):
    async with raw_server(reply) as url:
        failure = await failure_of(client, url)
    assert (failure.code, failure.retryable) == (f"PROVIDER_{code}", code != "PROTOCOL"), failure


@every_client
@pytest.mark.parametrize("reply", [b"", CUT], ids=["before", "during"])
async def test_silence_is_a_timeout(client, reply):
    async with raw_server(reply, stall=True) as url:
        failure = await failure_of(client, url, timeout=0.05)
    assert (failure.code, failure.retryable) == ("PROVIDER_TIMEOUT", True), failure


@every_client
async def test_a_refused_connection_names_the_address(client):
    with socket.socket() as bound:  # Ours, and not listening.
        bound.bind(("127.0.0.1", 0))
        port = bound.getsockname()[1]
        failure = await failure_of(client, f"http://127.0.0.1:{port}")
    assert (failure.code, failure.retryable) == ("PROVIDER_UNREACHABLE", True)
    assert "ConnectionRefusedError" in failure.message
    assert str(port) in failure.message


@pytest.fixture(scope="module")
def self_signed(tmp_path_factory):
    pem = tmp_path_factory.mktemp("tls") / "cert.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*command, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    return context


@every_client
async def test_a_bad_certificate_is_not_worth_a_retry(client, self_signed):
    async with raw_server(b"", tls=self_signed) as url:
        failure = await failure_of(client, url)
    assert (failure.code, failure.retryable) == ("PROVIDER_UNREACHABLE", False)
    assert "certificate" in failure.message


@every_client
async def test_a_bad_url_is_not_worth_a_retry(client, replay_server):
    failure = await failure_of(client, replay_server().url.replace("http", "htp"))
    assert (failure.code, failure.retryable) == ("PROVIDER_UNREACHABLE", False), failure


@every_client
async def test_a_status_error_keeps_its_status_and_delay(client, replay_server):
    failure = await failure_of(client, replay_server(HttpError(429, retry_after=7)).url)
    assert (failure.code, failure.status, failure.retry_after) == ("PROVIDER_RATE_LIMITED", 429, 7)


@pytest.mark.parametrize("client", KEEP_BODIES)
async def test_the_body_is_read_and_the_key_of_the_request_removed(client, replay_server, monkeypatch):
    if client.startswith("openai"):  # Its exceptions do not hold the key.
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
    failure = await failure_of(client, replay_server(HttpError(400, f"prompt is too long, {KEY}")).url)
    assert (failure.code, failure.message) == ("PROVIDER_CONTEXT_OVERFLOW", "prompt is too long, [redacted]")
    assert KEY not in repr(failure)


@pytest.mark.parametrize("client", SDKS)
async def test_an_error_that_an_sdk_raises_in_mid_stream_is_read(client, replay_server):
    failure = await failure_of(client, replay_server(Reply("one two").error("one", message="Busy")).url)
    assert (failure.code, failure.message, failure.status) == ("PROVIDER_OVERLOADED", "Busy", None)


async def test_a_streamed_response_that_was_never_read_is_known_by_its_status(replay_server):
    url = f"{replay_server(HttpError(503)).url}/v1/messages"
    async with httpx.AsyncClient(trust_env=False) as client, client.stream("POST", url, json={}) as reply:
        with pytest.raises(httpx.HTTPStatusError) as raised:
            reply.raise_for_status()
    assert classify(raised.value).code == "PROVIDER_OVERLOADED"


async def test_a_missing_key_is_an_auth_failure(replay_server, monkeypatch, tmp_path):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(openai.OpenAIError) as no_openai_key:
        openai.OpenAI()
    async with anthropic.AsyncAnthropic(base_url=replay_server().url) as client:
        with pytest.raises(TypeError) as no_anthropic_key:
            await client.messages.create(model="m", messages=[], max_tokens=1)
    assert classify(no_openai_key.value).code == classify(no_anthropic_key.value).code == "PROVIDER_AUTH"


THROTTLED = {"Error": {"Code": "ThrottlingException", "Message": "Wait"}, "ResponseMetadata": {"HTTPStatusCode": 400}}


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (botocore.exceptions.NoCredentialsError(), "PROVIDER_AUTH"),
        (botocore.exceptions.ClientError(THROTTLED, "InvokeModel"), "PROVIDER_RATE_LIMITED"),
        (google.auth.exceptions.DefaultCredentialsError("None found"), "PROVIDER_AUTH"),
        (socket.gaierror(-2, "Name or service not known"), "PROVIDER_UNREACHABLE"),
        (ConnectionResetError(), "PROVIDER_STREAM_CUT"),
        (TimeoutError(), "PROVIDER_TIMEOUT"),
        (httpx.ConnectTimeout("slow"), "PROVIDER_TIMEOUT"),
        (asyncio.CancelledError(), "ABORTED"),
        (ProviderError(over_budget("budget-hop", "Enough")), "BUDGET_EXCEEDED"),
        (ExceptionGroup("", [KeyError(), ExceptionGroup("", [TimeoutError()])]), "PROVIDER_TIMEOUT"),
        (ValueError("timeout must be positive"), "PROVIDER_FAILED"),
    ],
    ids=repr,
)
def test_other_exceptions(error, code):
    assert classify(error).code == code


def test_causes_that_form_a_ring_are_read_once():
    outer, inner = RuntimeError("outer"), KeyError("inner")
    outer.__cause__, inner.__cause__ = inner, outer
    assert classify(outer).message == "RuntimeError: outer (from KeyError: 'inner')"


def test_no_client_library_is_imported():
    program = "import sys, turnwire; turnwire.classify(OSError()); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout.split()
    assert not {"anthropic", "openai", "httpx", "httpx2", "aiohttp", "botocore"} & set(loaded)
