"""The fakes' listener speaks HTTP as clients in other languages do."""

import gzip
import http.client
import socket
import zlib
from contextlib import closing

import httpx
import pytest

from turnwire.testing import HttpError, Recording, Reply
from turnwire.testing.proxy import RecordingProxy

pytestmark = pytest.mark.usefixtures("stub_requests")

BODY = b'{"stream": true}'
REPLY = Reply("one two three")
PACED = REPLY.pause(0, after=1)
REPLIES = pytest.mark.parametrize("reply", [REPLY, PACED], ids=["at once", "paced"])


def head(*lines, version="1.1", length=True):
    lines = [f"POST /v1/messages HTTP/{version}", "Host: x", *lines, *[f"Content-Length: {len(BODY)}"] * length]
    return "\r\n".join([*lines, "", ""]).encode()


def connect(server):
    return socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=30)


@pytest.fixture
def behind_proxy(replay_server, tmp_path):
    server = replay_server()
    with closing(RecordingProxy(server.url, tmp_path, port=0, on_save=lambda path: None)) as proxy:
        yield server, proxy


def response_on(client):
    with closing(http.client.HTTPResponse(client)) as response:
        response.begin()
        return response.status, response.read()


def all_of(client):
    return b"".join(iter(lambda: client.recv(65536), b""))


H2C = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA")
IN_CHUNKS = b"5\r\n%b\r\nb\r\n%b\r\n0\r\n\r\n" % (BODY[:5], BODY[5:])
SENT = {
    "plain": head() + BODY,
    "in chunks": head("Transfer-Encoding: chunked", length=False) + IN_CHUNKS,
    "offering HTTP/2": head(*H2C) + BODY,
    "offering HTTP/2, in chunks": head(*H2C, "Transfer-Encoding: chunked", length=False) + IN_CHUNKS,
    "to a proxy": head().replace(b"/v1", b"http://api.example/v1") + BODY,
}


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("form", SENT)
def test_a_request_is_read_in_any_form_and_any_pieces(replay_server, form, size):
    server = replay_server(always=REPLY)
    with connect(server) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            for at in range(0, len(SENT[form]), size):
                client.sendall(SENT[form][at : at + size])
            status, body = response_on(client)
            assert (status, b"message_stop" in body) == (200, True)
    assert [(request.path, request.body) for request in server.requests] == [("/v1/messages", BODY)] * 2


def test_a_client_that_asks_before_it_sends_is_told_to_go_on(replay_server):
    with connect(replay_server(REPLY)) as client:
        client.sendall(head("Expect: 100-continue"))
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(BODY)
        assert response_on(client) == (200, REPLY.encode("anthropic"))


@REPLIES
@pytest.mark.parametrize("sent", [head(version="1.0"), head("Connection: close")], ids=["HTTP/1.0", "close"])
def test_a_client_that_keeps_no_connection_gets_the_body_and_then_the_close(replay_server, reply, sent):
    with connect(replay_server(reply)) as client:
        client.sendall(sent + BODY)
        assert response_on(client) == (200, REPLY.encode("anthropic"))
        assert all_of(client) == b""


def test_requests_sent_together_are_answered_in_order(replay_server):
    with connect(replay_server(Reply("first").pause(0.01, after=1), "second")) as client:
        client.sendall(head() + BODY + head("Connection: close") + BODY)
        _, first, second = all_of(client).split(b"HTTP/1.1 200 OK")
    assert (b"first" in first, first.endswith(b"0\r\n\r\n"), b"second" in second) == (True, True, True)


def test_a_drop_is_seen_by_a_client_that_keeps_no_connection(replay_server):
    server = replay_server(REPLY.drop("two"))
    with pytest.raises(httpx.RemoteProtocolError):
        httpx.post(f"{server.url}/v1/messages", content=BODY, headers={"connection": "close"})


def test_a_response_to_head_has_no_body(replay_server):
    server = replay_server(REPLY)
    with httpx.Client(base_url=server.url) as client:
        assert client.head("/").status_code == 404
        assert client.post("/v1/messages", content=BODY).content == REPLY.encode("anthropic")
    assert server.requests[0].connection == 1


def test_a_compressed_body_is_undone_and_a_damaged_one_refused(replay_server):
    server = replay_server(REPLY)
    url, headers, packed = f"{server.url}/v1/messages", {"content-encoding": "gzip"}, gzip.compress(BODY)
    refusal = httpx.post(url, content=packed[:10] + b"\xff" * 20, headers=headers)
    assert (refusal.status_code, "damaged" in refusal.text) == (400, True)
    httpx.post(url, content=packed, headers=headers)
    assert [request.body for request in server.requests] == [BODY]


@pytest.mark.parametrize("sent", [b"\x16\x03\x01\x02\x00", b"CONNECT a:443 HTTP/1.1\r\nHost: a\r\n\r\n"])
def test_what_is_no_request_is_refused(replay_server, sent):
    with connect(replay_server()) as client:
        client.sendall(sent)
        status, body = response_on(client)
    assert (status, b"not valid HTTP" in body) == (400, True)


def test_a_line_break_in_a_scripts_header_makes_no_second_header(replay_server, caplog):
    server = replay_server(HttpError(429, headers={"x-note": "a\r\nset-cookie: b"}))
    response = httpx.post(f"{server.url}/v1/messages", content=BODY)
    assert (response.status_code, "set-cookie" in response.headers) == (500, False)
    assert "cannot hold a line break" in caplog.text


def long_burst():
    return Recording(b"data: %b\n\n" % (b"x" * 30_000_000))


def test_a_client_that_leaves_in_a_long_burst_is_seen(replay_server):
    server = replay_server(long_burst())
    with connect(server) as client:
        client.sendall(head() + BODY)
        client.recv(100)
        assert not server.requests[0].finished
    server.requests[0].finished.wait()
    assert server.requests[0].left_early


@pytest.mark.parametrize("last", [head("Connection: close"), head(version="1.0")], ids=["close", "HTTP/1.0"])
def test_a_slow_client_gets_each_long_burst_to_its_end(replay_server, last):
    server = replay_server(always=long_burst())
    with connect(server) as client:
        client.sendall(head() + BODY + last + BODY)
        assert all_of(client).count(b"x" * 1_000_000) == 60
    for request in server.requests:
        request.closed.wait()
        assert (bool(request.finished), request.left_early) == (True, False)


@pytest.mark.parametrize("wbits", [15, -15], ids=["zlib", "bare"])
def test_a_deflated_body_is_undone(replay_server, wbits):
    server = replay_server(REPLY)
    packed = zlib.compress(BODY, wbits=wbits)
    httpx.post(f"{server.url}/v1/messages", content=packed, headers={"content-encoding": "deflate"})
    assert server.requests[0].body == BODY


def test_an_old_client_is_not_told_to_go_on(replay_server):
    with connect(replay_server(REPLY)) as client:
        client.sendall(head("Expect: 100-continue", version="1.0") + BODY)
        assert all_of(client).startswith(b"HTTP/1.1 200")


def test_a_target_that_is_no_url_is_refused(replay_server):
    with connect(replay_server()) as client:
        client.sendall(b"GET http://[x/ HTTP/1.1\r\nHost: x\r\n\r\n")
        assert response_on(client)[0] == 400


def test_a_handler_that_raises_gives_a_500_and_finishes_the_request(replay_server, caplog):
    server = replay_server(REPLY)
    server.on_request = lambda request: 1 / 0
    assert httpx.post(f"{server.url}/v1/messages", content=BODY).status_code == 500
    server.requests[0].finished.wait()
    assert "division by zero" in caplog.text


def test_a_proxy_that_raises_gives_a_500(behind_proxy, monkeypatch):
    monkeypatch.setattr("turnwire.testing.proxy.next_tape", lambda *_: 1 / 0)
    assert httpx.post(f"{behind_proxy[1].url}/v1/messages", content=BODY).status_code == 500


@pytest.mark.parametrize("form", SENT)
def test_a_proxy_passes_on_a_request_in_any_form(behind_proxy, form):
    server, proxy = behind_proxy
    server.add(REPLY)
    with connect(proxy) as client:
        client.sendall(SENT[form].replace(b"/messages", b"/messages?a=%26"))
        assert response_on(client) == (200, REPLY.encode("anthropic"))
    assert [(each.path, each.query, each.body) for each in server.requests] == [("/v1/messages", {"a": "&"}, BODY)]


def test_a_proxy_passes_on_headers_as_they_were_meant(behind_proxy):
    server, proxy = behind_proxy
    server.add(HttpError(429, headers={"x-latin": "caf\udce9"}))
    sent = head("X-Title: Café", "X-Padded: a \t", "Transfer-Encoding: chunked", "Connection: close", length=False)
    with connect(proxy) as client:
        client.sendall(sent + IN_CHUNKS.removesuffix(b"\r\n") + b"X-Trailer: 1\r\n\r\n")
        assert b"x-latin: caf\xe9\r\n" in all_of(client)
    headers = server.requests[0].headers
    assert [headers.get(name) for name in ("x-title", "x-padded", "x-trailer")] == ["Café", "a", None]


@pytest.mark.parametrize("status", [204, 304])
def test_a_response_with_no_body_announces_none(behind_proxy, status):
    """Java's client fails on a 204 that does."""
    server, proxy = behind_proxy
    server.add(Recording(b""), REPLY)
    server.unplayed[0].sidecar.status = status
    with httpx.Client(base_url=proxy.url) as client:
        response = client.post("/v1/messages", content=BODY)
        assert (response.status_code, response.headers.keys() & {"transfer-encoding", "connection"}) == (status, set())
        assert client.post("/v1/messages", content=BODY).status_code == 200
