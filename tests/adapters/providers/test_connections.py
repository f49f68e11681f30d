import asyncio
import gc
import os
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from turnwire.testing import Gate, Reply

HELLO = Reply("Hello there.")


async def test_streams_share_a_connection_until_the_provider_is_closed(replay_server, spec, ask):
    server = replay_server(always=HELLO)
    async with server.provider(spec) as provider:
        await ask(provider)
        await ask(provider)
    await server.requests[0].closed
    assert await ask(provider) == ("Hello there.", None)
    assert [request.connection for request in server.requests] == [1, 1, 2]


async def test_a_kept_connection_that_the_server_has_closed_is_no_failure(replay_server, spec, ask):
    first = replay_server(HELLO)
    async with first.provider(spec) as provider:
        await ask(provider)
        first.close()  # This blocks the loop, so the client does not hear of it.
        second = replay_server(HELLO, port=first.port)
        assert await ask(provider) == ("Hello there.", None)
    assert len(second.requests) == 1


async def test_leaving_early_closes_the_connection(replay_server, spec):
    server = replay_server(HELLO.stall("Hello"))
    provider = server.provider(spec)
    async with aclosing(provider.stream("Hi")) as events:
        async for event in events:
            if event.type == "text.delta":
                break
    await server.requests[0].closed
    assert server.requests[0].left_early


def test_leaving_a_blocking_stream_early_closes_the_connection(replay_server, spec):
    server = replay_server(HELLO.stall("Hello"))
    provider = server.provider(spec)
    for event in provider.stream_sync("Hi"):
        if event.type == "text.delta":
            break
    server.requests[0].closed.wait()
    assert server.requests[0].left_early


async def test_cancelling_the_reader_closes_the_connection(replay_server, spec, ask):
    server = replay_server(HELLO.hold(gate := Gate(), "Hello"))
    provider = server.provider(spec)
    reader = asyncio.create_task(ask(provider))
    await gate.reached
    reader.cancel()
    await server.requests[0].closed
    with pytest.raises(asyncio.CancelledError):
        await reader


async def test_closing_the_provider_cuts_a_stream_that_is_being_read(replay_server, spec):
    provider = replay_server(HELLO.stall("Hello")).provider(spec, idle_timeout=10)
    async for event in provider.stream("Hi"):
        if event.type == "text.delta":
            closing = asyncio.create_task(provider.aclose())
    await closing
    assert event.failure.code == "PROVIDER_STREAM_CUT"


@pytest.mark.slow
async def test_no_cap_holds_back_concurrent_streams(replay_server, ask, spec):
    gate, count = Gate(), 500

    def open_for_the_last(request):
        if len(server.requests) == count:
            gate.open()
        return HELLO.hold(gate, "Hello")

    server = replay_server(always=open_for_the_last)
    async with server.provider(spec) as provider:
        assert set(await asyncio.gather(*(ask(provider) for _ in range(count)))) == {("Hello there.", None)}


def test_each_event_loop_gets_connections_that_end_with_it(replay_server, spec, ask):
    server = replay_server(always=HELLO)
    provider = server.provider(spec)
    answers = [asyncio.run(ask(provider)) for _ in range(2)]
    with ThreadPoolExecutor(4) as threads:
        answers += threads.map(lambda _: asyncio.run(ask(provider)), range(4))
    assert answers == [("Hello there.", None)] * 6
    for request in server.requests:
        request.closed.wait()
    assert list(provider.stream_sync("Hi"))[-1].failure is None


async def test_closing_spares_a_stream_on_another_loop(replay_server, spec, ask):
    provider = replay_server(HELLO.hold(gate := Gate(), "Hello")).provider(spec)
    other = asyncio.create_task(asyncio.to_thread(asyncio.run, ask(provider)))
    await gate.reached
    await provider.aclose()
    gate.open()
    assert await other == ("Hello there.", None)


async def test_a_forgotten_provider_closes_its_connections(replay_server, spec, ask, recwarn, caplog):
    server = replay_server(HELLO)
    await ask(server.provider(spec))
    gc.collect()
    await server.requests[0].closed
    assert not [warning for warning in recwarn if "aiohttp" in str(warning.message)]
    assert not caplog.records


def run_program(source, url):
    """Run it in a fresh interpreter that reports everything left unclosed."""
    prelude = f"""
import asyncio, atexit, sys, turnwire as tw
def make(spec, **options): return tw.provider(spec, base_url={url!r}, api_key="k", **options)
async def ask(provider): assert [event async for event in provider.stream("Hi")][-1].failure is None
"""
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", prelude + source]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.slow
def test_an_unclosed_provider_prints_nothing_at_exit(replay_server):
    source = """
async def leave(provider):
    async for event in provider.stream("Hi"): break
loop = asyncio.new_event_loop()
atexit.register(loop.close)
kept = [make(spec) for spec in ("anthropic:m", "openai:m", "gemini:m")]
for provider in kept:
    asyncio.run(ask(provider))
    asyncio.run(leave(provider))
    asyncio.run(ask(make(f"{provider.name}:m")))
    list(make(f"{provider.name}:m").stream_sync("Hi"))
    list(provider.stream_sync("Hi"))
    loop.run_until_complete(ask(provider))
unfinished = [provider.stream_sync("Hi") for provider in kept]
for events in unfinished:
    next(events)
"""
    run_program(source, replay_server(always=HELLO.delay(0.001)).url)


@pytest.fixture
async def self_signed(tmp_path, monkeypatch):
    """The URL of a server that says hello over TLS, and the file of its certificate."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    async def hello(request):
        return web.Response(body=HELLO.encode("openai-chat"))

    server = RawTestServer(hello)
    await server.start_server(ssl=context)
    yield str(server.make_url("")), str(certificate)
    await server.close()


@pytest.mark.parametrize(
    "steps",
    [
        "refused(); name(); accepted()",
        "name(); accepted(); forget(); refused()",
        "name(); import aiohttp; forget(); refused()",
    ],
)
@pytest.mark.slow
async def test_a_new_client_trusts_what_the_environment_names_at_the_time(self_signed, steps):
    url, certificate = self_signed
    source = f"""
import os
def name(): os.environ["SSL_CERT_FILE"] = {certificate!r}
def forget(): del os.environ["SSL_CERT_FILE"]
def accepted(): asyncio.run(ask(make("openai-chat:m")))
def refused(): assert "certificate" in list(make("openai-chat:m").stream_sync("Hi"))[-1].failure.message
{steps}
"""
    await asyncio.to_thread(run_program, source, url)


@pytest.mark.skipif(
    sys.platform != "linux" or not os.path.isfile(ssl.get_default_verify_paths().openssl_cafile),
    reason="Only on Linux does httpx2 trust OpenSSL's own store.",
)
async def test_the_systems_certificates_are_loaded_once_and_are_the_sdks(self_signed):
    source = """
import ssl
contexts, wrap = [], ssl.SSLContext.wrap_bio
ssl.SSLContext.wrap_bio = lambda context, *args, **options: contexts.append(context) or wrap(context, *args, **options)
list(make("openai-chat:m").stream_sync("Hi"))
assert "httpx2" not in sys.modules
import httpx2
ours, theirs = contexts[0], httpx2.create_ssl_context()
if type(theirs) is not ssl.SSLContext:  # That of truststore cannot list OpenSSL's store, which it loads too.
    theirs = ssl.create_default_context()
assert set(ours.get_ca_certs(True)) == set(theirs.get_ca_certs(True))
assert (ours.verify_mode, ours.check_hostname) == (ssl.CERT_REQUIRED, True)
"""
    await asyncio.to_thread(run_program, source, self_signed[0])


@pytest.mark.slow
def test_the_client_is_imported_on_first_use_off_the_loop_and_is_no_silence(replay_server):
    source = """
import threading, time
class SlowImport:
    def find_spec(self, name, *_):
        if name == "aiohttp":
            assert threading.current_thread() is not threading.main_thread()
            time.sleep(2.5)
sys.meta_path.insert(0, SlowImport())
provider = make("anthropic:m", idle_timeout=2)
assert not {"anthropic", "openai", "httpx", "pydantic"} & set(sys.modules)
asyncio.run(ask(provider))
assert "aiohttp" in sys.modules and not {"anthropic", "openai", "httpx", "pydantic"} & set(sys.modules)
"""
    run_program(source, replay_server(HELLO).url)


@pytest.mark.slow
def test_first_streams_of_different_providers_can_start_together(replay_server):
    source = """
async def main():
    await asyncio.gather(*(ask(make(spec)) for spec in ("openai:m", "gemini:m", "anthropic:m")))
asyncio.run(main())
"""
    run_program(source, replay_server(always=HELLO).url)
