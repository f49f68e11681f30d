"""A failure names the provider's request."""

from dataclasses import replace

import httpx
import pytest

import turnwire as tw
from tests.streams import Reading, sse
from turnwire.testing import HttpError, ReplayServer, Reply


class Named(Reply):
    def head(self, cue):
        return replace(head := super().head(cue), headers=head.headers | {"X-Request-Id": "req_1"})


@pytest.mark.parametrize("spec", ["anthropic:m", "openai:m", "openai-chat:m", "gemini:m", "bedrock:m"])
async def test_it_comes_from_the_headers_before_and_inside_a_stream(spec):
    scripts = HttpError(500, headers={"X-Request-Id": "req_1"}), Named("One two").error(2), Named("One two").drop(2)
    with ReplayServer(*scripts) as server:
        async with server.provider(spec) as provider:
            ends = [[event async for event in provider.stream("Hi")][-1] for _ in scripts]
    assert [end.failure.request_id for end in ends] == ["req_1"] * 3


def test_it_comes_from_the_body_where_no_header_has_it():
    body = b'{"type": "error", "error": {"type": "overloaded_error"}, "request_id": "req_2"}'
    assert tw.classify_http(529, {}, body).request_id == "req_2"
    assert tw.classify_http(529, {"x-request-id": "proxy", "Request-Id": "req_1"}, body).request_id == "req_1"
    assert Reading("anthropic", sse(body.decode())).end.failure.request_id == "req_2"
    assert tw.classify_http(500, {}, b'{"request_id": {"not": "one"}}').request_id is None


def test_an_exception_of_any_client_has_it():
    response = httpx.Response(500, headers={"x-request-id": "req_1"}, request=httpx.Request("POST", "http://a"))
    assert tw.classify(httpx.HTTPStatusError("", request=response.request, response=response)).request_id == "req_1"
    botocore = Exception()
    botocore.response = {"Error": {"Code": "ThrottlingException"}, "ResponseMetadata": {"RequestId": "abc"}}
    assert tw.classify(botocore).request_id == "abc"
