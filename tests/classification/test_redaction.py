import json

import pytest

from turnwire.classification.failure import provider_failure
from turnwire.classification.http import classify_http
from turnwire.classification.redaction import redact, redact_text

TAIL = "a1B2" * 8


@pytest.mark.parametrize(
    "template",
    [
        "got sk-ant-api03-{}.",
        "got gsk_{}",
        "got AIza{}",
        "Authorization: Bearer {}",
        "Incorrect API key provided: {}. See the docs",
        "https://user:{}@proxy.test/v1",
        "https://api.test/v1?alt=sse&key={}&b=1",
        "'a\\nsk-proj-{}'",
        "Bearer%20{}",
        "host=db password={}",
        "Uid=u;Pwd={};",
        "AccountKey={}==",
        "https://x.test/?client_secret={}",
        "['mysql', '--password', '{}']",
        '"password": "{}"',
        "Authorization: Basic {}==",
        "Cookie: a=1; session={}",
        "https://{}@git.test/x",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
        "ghp_{}",
        "github_pat_{}",
        "xoxb-1-{}",
        "glpat-{}",
    ],
)
def test_a_key_echoed_by_a_server_is_in_neither_message_nor_native(template):
    failure = classify_http(401, {}, json.dumps({"error": {"message": template.format(TAIL)}}).encode())
    assert TAIL[:8] not in repr(failure)
    assert "[redacted]" in failure.message


def test_given_secrets_and_echoed_headers_are_removed_at_any_depth():
    native = {"a": [{"b": "is plain-secret", "plain-secret": 1, "X-Api-Key": "other"}]}
    failure = redact(provider_failure("PROVIDER_AUTH", "plain-secret!", native=native), ["plain-secret\n", ""])
    assert failure.message == "[redacted]!"
    assert failure.native == {"a": [{"b": "is [redacted]", "[redacted]": 1, "X-Api-Key": "[redacted]"}]}
    assert native["a"][0]["b"] == "is plain-secret"


@pytest.mark.parametrize(
    "text",
    [
        "Incorrect API key provided: sk-inval**************-key.",
        "The task-management-system-for-everyone tool failed",
        "Missing bearer authentication_header_value",
        "http://localhost:8080/a@b",
        "password: Field required",
        "PWD=/srv/shop",
    ],
)
def test_ordinary_words_are_left_alone(text):
    assert redact_text(text) == text


def test_a_short_placeholder_key_is_not_cut_out_of_other_words():
    assert redact_text("Bad key x: max x-api-key", ["x"]) == "Bad key [redacted]: max x-api-key"


def test_shortening_a_long_body_leaves_no_part_of_a_key():
    failure = classify_http(500, {}, b"x " * 492 + TAIL.encode())
    assert TAIL[:4] not in redact(failure, [TAIL]).message
