import json
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnwire.classification import tables
from turnwire.classification.http import classify_error, classify_http


def http(status, error, headers=None, vendor=None):
    error = {"message": error} if isinstance(error, str) else error
    return classify_http(status, headers or {}, json.dumps({"error": error}).encode(), vendor)


def google_quota(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "21s"}]
    return {"message": "You exceeded your current quota.", "status": "RESOURCE_EXHAUSTED", "details": details}


ERRORS = [
    (400, {"type": "invalid_request_error", "message": "prompt is too long: 9 > 8"}, "CONTEXT_OVERFLOW"),
    (400, {"type": "invalid_request_error", "message": "Your credit balance is too low"}, "QUOTA_EXHAUSTED"),
    (400, {"type": "invalid_request_error", "message": "Download multimodal file timed out"}, "BAD_REQUEST"),
    (400, {"message": "Invalid 'messages[3].tool_calls[0].id': string too long."}, "BAD_REQUEST"),
    (400, {"message": "Invalid schema for function 'rate_limit_per_day'"}, "BAD_REQUEST"),
    (400, {"code": "tool_use_failed", "message": "No", "failed_generation": "prompt is too long"}, "BAD_REQUEST"),
    (400, {"message": "No", "metadata": {"raw": '{"error": {"code": "content_filter"}}'}}, "CONTENT_FILTERED"),
    (400, {"message": "No", "status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]}, "AUTH"),
    (400, {"code": "model_not_found", "message": "No", "type": "invalid_request_error"}, "NOT_FOUND"),
    (401, {"type": "api_error", "message": "No"}, "AUTH"),
    (403, {"message": "Key limit exceeded"}, "QUOTA_EXHAUSTED"),
    (403, {"type": "invalid_request_error", "message": "Forbidden"}, "PERMISSION"),
    (429, {"message": "Too many tokens, please wait before trying again."}, "RATE_LIMITED"),
    (429, {"message": "Limit on tokens per minute. Upgrade at https://example.com/billing"}, "RATE_LIMITED"),
    (429, {"type": "rate_limit_error", "message": "Insufficient balance"}, "QUOTA_EXHAUSTED"),
    (429, {"type": "engine_overloaded_error", "message": "Later"}, "OVERLOADED"),
    (429, google_quota("GenerateRequestsPerMinutePerProject"), "RATE_LIMITED"),
    (429, google_quota("GenerateRequestsPerDayPerProject"), "QUOTA_EXHAUSTED"),
    (500, {"type": "server_error", "message": "Context size has been exceeded."}, "CONTEXT_OVERFLOW"),
    (500, {"type": "api_error", "message": "No"}, "SERVER_ERROR"),
    (504, {"message": "No"}, "TIMEOUT"),
]


@pytest.mark.parametrize(("status", "error", "code"), ERRORS)
def test_an_error_means_the_same_in_a_response_and_in_a_stream(status, error, code):
    response, streamed = http(status, error), classify_error(error | {"status_code": status})
    assert response.code == streamed.code == f"PROVIDER_{code}"
    assert response.retryable is (code in ("RATE_LIMITED", "OVERLOADED", "SERVER_ERROR", "TIMEOUT"))
    assert (response.status, response.native) == (status, {"error": error})
    assert error["message"] in response.message


@pytest.mark.parametrize("phrase", [*tables.CORRECTIONS, *tables.HINTS], ids=lambda phrase: phrase.example[:40])
def test_each_phrase_gives_its_code_for_its_own_example(phrase):
    assert re.search(phrase.pattern, phrase.example.lower())
    assert classify_error(phrase.example, vendor=next(iter(phrase.vendors), None)).code == phrase.code


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ('API Error: 529 {"type":"error","error":{"type":"overloaded_error","message":"Busy"}}', "OVERLOADED"),
        ("unexpected status 401 Unauthorized: No., url: http://127.0.0.1:404/v1", "AUTH"),
        ("exceeded retry limit, last status: 429", "RATE_LIMITED"),
        ("API Error: 400 messages: roles must alternate", "BAD_REQUEST"),
        ("stream disconnected before completion: Your input exceeds the context window", "CONTEXT_OVERFLOW"),
        ("It used 500 tokens and gave up", "FAILED"),
        ("authentication_failed", "AUTH"),
        ({"error": "billing_error", "message": "No"}, "QUOTA_EXHAUSTED"),
        ({"type": "error", "code": "rate_limit_exceeded", "message": "No"}, "RATE_LIMITED"),
        ({"type": "response.failed", "response": {"error": {"code": "server_error"}}}, "SERVER_ERROR"),
        ({"type": "modelStreamErrorException", "message": "No"}, "SERVER_ERROR"),
        ({"message": "No", "codexErrorInfo": "usageLimitExceeded"}, "QUOTA_EXHAUSTED"),
        ({"message": "No", "codexErrorInfo": {"httpConnectionFailed": {"httpStatusCode": 401}}}, "AUTH"),
        ([{"error": {"code": 503}}], "OVERLOADED"),
        (None, "FAILED"),
    ],
)
def test_errors_in_streams_come_in_any_shape(error, code):
    failure = classify_error(error)
    assert (failure.code, failure.native, failure.status) == (f"PROVIDER_{code}", error, None)
    assert failure.message


def test_the_same_words_mean_what_their_vendor_means():
    error = {"code": "insufficient_quota", "message": "You exceeded your current quota"}
    assert http(429, error, vendor="openai").code == "PROVIDER_QUOTA_EXHAUSTED"
    assert http(429, error, vendor="dashscope").code == "PROVIDER_RATE_LIMITED"


def test_bedrock_names_its_error_in_a_header():
    headers = {"X-Amzn-ErrorType": "ExpiredTokenException:http://internal.amazon.com/"}
    assert classify_http(403, headers, b'{"Message": "No"}').code == "PROVIDER_AUTH"


@pytest.mark.parametrize(
    ("headers", "error", "seconds"),
    [
        ({"Retry-After": "17"}, "No", 17),
        ({"retry-after": "2", "retry-after-ms": "1820"}, "No", 1.82),
        ({"retry-after": "1", "retry-after-ms": "0"}, "No", 1),
        ({"retry-after": "0"}, "No", 0),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:30 GMT", "date": "Wed, 21 Oct 2015 07:28:00 GMT"}, "No", 30),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:30 GMT"}, "No", 0),
        ({"retry-after": "nan", "retry-after-ms": "-5"}, "No", None),
        ({}, google_quota("PerMinute"), 21),
        ({}, "Please try again in 1.8s.", 1.8),
        ({}, "Please try again in 250ms.", 0.25),
        ({}, "Please try again in 6m12.5s.", 372.5),
        ({}, "Please retry after 2 minutes.", 120),
    ],
)
def test_the_stated_delay_is_kept(headers, error, seconds):
    assert http(429, error, headers).retry_after == seconds


def test_a_retry_that_cannot_help_is_not_offered():
    assert not http(500, "No", {"x-should-retry": "false"}).retryable
    assert not http(429, "Request too large for gpt on tokens per min (TPM): Limit 30000, Requested 50000.").retryable


def test_a_retry_that_the_server_invites_is_offered_unless_the_cause_is_known():
    invited = {"x-should-retry": "true"}
    assert http(400, "No", invited).retryable
    assert http(409, "Could not take the lock").retryable
    assert not http(400, "Your credit balance is too low.", invited).retryable


def test_a_redirect_says_where_it_leads():
    failure = classify_http(308, {"Location": "https://example.com/v1?key=hunter2"}, b"")
    assert failure.message == "HTTP 308, a redirect to https://example.com/v1?key=[redacted]"


def test_a_web_page_is_known_by_its_status_and_title():
    page = b"\xef\xbb\xbf<!DOCTYPE html><title>Bad Gateway</title>" + b"<script>overloaded</script>" * 10_000
    failure = classify_http(502, {}, page)
    assert (failure.code, failure.message) == ("PROVIDER_SERVER_ERROR", "HTTP 502 with a web page: Bad Gateway")


def test_a_gateway_does_not_hide_the_upstream_message():
    failure = http(429, {"message": "Provider returned error", "metadata": {"raw": "Slow down"}})
    assert failure.message == "Provider returned error | Slow down"


@pytest.mark.parametrize(
    "body",
    [b"", b"\xff\x00", b"[" * 100_000, b"[" * 900 + b"]" * 900, b'{"message": "\\ud83d"}', b"9" * 9000, b"null"],
    ids=lambda body: str(body[:12]),
)
def test_any_body_gives_a_failure_that_can_be_stored(body):
    failure = classify_http(500, {}, body)
    assert failure.code == "PROVIDER_SERVER_ERROR"
    assert 0 < len(msgspec.json.decode(msgspec.json.encode(failure))["message"]) < 1100


KEYS = st.sampled_from(["error", "message", "msg", "loc", "code", "status", "details", "retryDelay", "codexErrorInfo"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@settings(derandomize=True, deadline=None, database=None)
@given(VALUES, st.text())
def test_no_shape_of_error_raises(error, header):
    assert classify_error(error).message
    assert classify_http(400, {"retry-after": header}, json.dumps(error).encode()).message


@pytest.mark.parametrize(
    ("field", "code"),
    [
        ("messages[3].content", "PROVIDER_CONTEXT_OVERFLOW"),
        ("input[3].content[0].text", "PROVIDER_CONTEXT_OVERFLOW"),
        ("input[3].call_id", "PROVIDER_BAD_REQUEST"),
        ("tools[0].name", "PROVIDER_BAD_REQUEST"),
    ],
)
def test_a_string_that_is_too_long_is_an_overflow_only_in_the_conversation(field, code):
    assert classify_http(400, {}, f"Invalid '{field}': string too long.".encode()).code == code
