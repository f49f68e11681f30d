import asyncio
import socket
import time

import aiohttp
import anthropic
import httpx
import openai
import pytest

from turnwire.testing import Call, Gate, HttpError, Recording, ReplayServer, Reply
from turnwire.testing.parts import Cue
from turnwire.testing.steps import body_of

pytestmark = pytest.mark.usefixtures("stub_requests")

PATHS = {
    "anthropic": "/v1/messages?beta=true",
    "openai-chat": "/openai/deployments/d/chat/completions",
    "openai-responses": "/v1/responses",
    "gemini": "/v1beta/models/gemini-3.1-pro-preview:streamGenerateContent?alt=sse",
}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
REPLY = Reply("one two three")


def post(server, client=httpx):
    return client.post(f"{server.url}/v1/messages", json=STREAM)


def stream(server):
    return httpx.stream("POST", f"{server.url}/v1/messages", json=STREAM)


@pytest.mark.parametrize("dialect", PATHS)
def test_the_path_picks_the_dialect(replay_server, dialect):
    server = replay_server(REPLY)
    response = httpx.post(server.url + PATHS[dialect], json=STREAM, headers={"X-Trace": "7"})
    assert (response.content, response.headers["content-type"]) == (REPLY.encode(dialect), "text/event-stream")
    (request,) = server.requests
    assert (request.dialect, request.json, request.headers["x-trace"]) == (dialect, STREAM, "7")


def test_scripts_play_in_order_and_then_the_standing_one(replay_server):
    server = replay_server(b"data: 1\n\n", lambda request: request.path.encode(), always=Recording(b"data: n\n\n"))
    server.add(b"data: 3\n\n")
    bodies = [post(server).content for _ in range(5)]
    assert bodies == [b"data: 1\n\n", b"/v1/messages", b"data: 3\n\n", b"data: n\n\n", b"data: n\n\n"]


def test_a_request_too_many_gets_an_error_and_fails_the_test():
    with pytest.raises(AssertionError, match="Unexpected request POST /v1/messages"), ReplayServer() as server:
        response = post(server)
    assert response.status_code == 400


def test_an_assertion_in_a_script_function_reaches_the_test(replay_server):
    def check(request):
        assert "tools" in request.json, "no tools were sent"

    server = replay_server(check)
    post(server)
    with pytest.raises(AssertionError, match="no tools were sent"):
        server.verify()


def test_a_probe_uses_no_script(replay_server):
    server = replay_server("Hi")
    assert httpx.head(server.url).status_code == 404
    assert httpx.post(f"{server.url}/v1/messages/batches", json={}).status_code == 404
    assert httpx.post(f"{server.url}/v1/messages/count_tokens", content=b"{}").json() == {"input_tokens": 1}
    assert (post(server).status_code, len(server.requests)) == (200, 1)


def test_a_connection_is_kept_alive_until_the_client_closes_it(replay_server):
    server = replay_server(always=REPLY)
    with httpx.Client() as client:
        post(server, client)
        post(server, client)
        first, second = server.requests
        assert first.connection == second.connection
        assert not first.closed
    first.closed.wait()
    assert not second.left_early


def test_a_client_that_hangs_up_on_a_stall_is_seen(replay_server):
    server = replay_server(REPLY.stall("one", keep_alive=0.01))
    with stream(server) as response:
        assert "event: ping" in response.iter_lines()
    server.requests[0].closed.wait()
    assert server.requests[0].left_early


def test_a_held_stream_goes_on_when_the_gate_opens(replay_server):
    gate = Gate()
    server = replay_server(REPLY.hold(gate, "two"))
    with stream(server) as response:
        lines = response.iter_lines()
        assert any("two" in line for line in lines)
        gate.reached.wait()
        assert not server.requests[0].finished
        gate.open()
        assert any("three" in line for line in lines)


def test_a_cut_ends_cleanly_and_a_drop_does_not(replay_server):
    server = replay_server(REPLY.cut("two"), REPLY.drop("two"))
    cut = post(server).content
    assert cut.endswith(b'" two"}}\n\n')
    received = bytearray()
    with pytest.raises(httpx.RemoteProtocolError), stream(server) as response:  # noqa: PT012
        for chunk in response.iter_raw():
            received += chunk
    assert len(received) == len(cut)
    assert not server.requests[1].left_early


def test_waits_take_their_time(replay_server):
    server = replay_server(Recording(b"data: 1\n\ndata: 2\n\n").delay(0.05).pause(0.1, 1))
    started = time.monotonic()
    post(server)
    assert time.monotonic() - started >= 0.2


def test_the_sdks_retry_after_an_http_error_and_raise_their_own_types(replay_server):
    server = replay_server(HttpError(529, retry_after=0.01), "Hello.", HttpError(401, "Bad key."))
    client = anthropic.Anthropic(base_url=server.url, api_key="k")
    assert client.messages.create(model="m", max_tokens=9, messages=[]).content[0].text == "Hello."
    with pytest.raises(openai.AuthenticationError, match="Bad key") as raised:
        openai.OpenAI(base_url=server.url, api_key="k").responses.create(model="m", input="Hi")
    assert raised.value.code == "invalid_api_key"


async def test_hundreds_of_streams_are_open_at_once(replay_server):
    gate = Gate()
    server = replay_server(always=REPLY.delay(0.001).hold(gate, 1))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        responses = await asyncio.gather(*(post(server, client) for _ in range(300)))
        assert not any(request.finished for request in server.requests)
        gate.open()
        bodies = await asyncio.gather(*(response.read() for response in responses))
    assert all(body.endswith(b'{"type":"message_stop"}\n\n') for body in bodies)
    assert len({request.connection for request in server.requests}) == 300


@pytest.mark.parametrize("dialect", ["anthropic", "openai-responses", "gemini"])
def test_a_repeated_reply_has_its_own_ids_and_a_chunk_for_each_frame(replay_server, dialect):
    reply = Reply("one two", Call("weather"), model="m")
    path = {"anthropic": "/messages", "openai-responses": "/responses", "gemini": "/m:streamGenerateContent"}[dialect]
    server = replay_server(always=reply, strict=False)
    server.played = 98
    for serial in (99, 100):
        with httpx.stream("POST", server.url + path, json={"stream": True}) as response:
            assert list(response.iter_raw()) == [step.data for step in reply.steps(Cue(dialect, serial))]
    with socket.create_connection(("127.0.0.1", server.port)) as old_client:
        old_client.sendall(f"POST {path} HTTP/1.0\r\n\r\n".encode())
        assert old_client.makefile("rb").read().endswith(b"\r\n\r\n" + body_of(reply.steps(Cue(dialect, 101))))
