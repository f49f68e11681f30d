"""Keeps keys out of failures, which are logged, stored and sent to clients."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from turnwire.classification.failure import Failure

REDACTED = "[redacted]"
KEY_HEADERS = frozenset(
    {"authorization", "proxy-authorization", "x-api-key", "api-key", "x-goog-api-key", "x-amz-security-token"}
)
_KEY_FIELDS = KEY_HEADERS | {"api_key", "apikey"}
_MAX_DEPTH = 100
_SHORTEST_KEY = 8

_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2}))"  # A repr or a URL escapes the space before a key.
_SECRET_NAME = r"(?:passw(?:or)?d|secret|(?:account|access|secret|private)[_-]?key)"

# `re` compiles these on first use. Group 1 is the label, which stays.
_KEY_SHAPES = (
    _START + r"()(?:(?:c?sk|xai|pplx|nvapi|glpat|xox[a-z])-|(?:sk|gsk|hf|fw|tgp|gh[oprsu]|github_pat)_)[\w-]{16,}",
    _START + r"()(?:(?:AIza|ABSK|ya29\.)[\w-]{16,}|(?:AKIA|ASIA)[0-9A-Z]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    rf"(?i)((?:\b|{_START})bearer(?: +|%20)|api[ _-]?key(?: provided)?[\"']?[:=] ?[\"']?)"
    r"(?=[\w.~+/=-]{0,40}\d)[\w.~+/=-]{15,}[\w=]",
    r"(?i)(authorization[\"']?[:=] ?[\"']?(?:basic|token) +)[\w.~+/=-]{8,}",
    r"(?i)(cookie[\"']?: ?[\"']?)[^\s=\"']{1,100}=[^\r\n\"']+",
    rf"(?i)((?:{_SECRET_NAME}|pwd(?!=/))=|--{_SECRET_NAME} )(?![\"'-])[^\s;&\"')]+",
    rf"(?i)({_SECRET_NAME}(?:=|[\"']: ?)[\"']|--{_SECRET_NAME}[\"'], ?[\"'])[^\"'\r\n]+",
    r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)(?:[\w\s+/=:,\\]|-(?!----))+",
    r"(://[^\s/:@]*:)[^\s/]+(?=@)",
    r"(https?://)[\w-]{16,}(?=@)",
    r"(?i)([?&](?:(?:api[_-]?)?key|(?:access_)?token|password|sig|x-amz-(?:signature|security-token))=)[^\s&#\"')]+",
)


def redact(failure: Failure, secrets: Sequence[str] = ()) -> Failure:
    """The failure without these secrets, or anything shaped like a key, in what the provider wrote."""
    message, native = redact_text(failure.message, secrets), _redact_json(failure.native, secrets)
    return replace(failure, message=message, native=native, request_id=_redact_json(failure.request_id, secrets))


def redact_text(text: str, secrets: Sequence[str] = ()) -> str:
    # Stripped, because a key read from a file with its newline is quoted back with that newline escaped.
    for secret in sorted((secret.strip() for secret in secrets if secret), key=len, reverse=True):
        if len(secret) >= _SHORTEST_KEY:
            text = text.replace(secret, REDACTED)
        elif secret:  # A placeholder such as "x" must not be cut out of other words.
            text = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", REDACTED, text)
    for shape in _KEY_SHAPES:
        text = re.sub(shape, rf"\1{REDACTED}", text)
    return text


def keys_in_text(text: str) -> Iterator[str]:
    """The keys in a text that must otherwise stay exact. Code such as `password=form.password` holds none."""
    for shape in _KEY_SHAPES:
        for match in re.finditer(shape, text):
            label, key = match[1], match[0][len(match[1]) :]
            if "PRIVATE KEY" in label:
                yield from re.findall(r"[\w+/=]{16,}", key)
            elif not label or re.fullmatch(r"(?=.*\d)[\w.~+/=%-]+", key):
                yield key


def _redact_json(value: Any, secrets: Sequence[str], depth: int = 0) -> Any:
    if isinstance(value, str):
        return redact_text(value, secrets)
    if not isinstance(value, (dict, list)):
        return value
    if depth == _MAX_DEPTH:  # What cannot be checked cannot be kept.
        return REDACTED
    if isinstance(value, list):
        return [_redact_json(item, secrets, depth + 1) for item in value]
    kept = {}
    for name, item in value.items():
        is_key = isinstance(item, str) and str(name).lower() in _KEY_FIELDS
        kept[_redact_json(name, secrets)] = REDACTED if is_key else _redact_json(item, secrets, depth + 1)
    return kept


def keys_in(headers: Mapping[str, object]) -> list[str]:
    """The keys among a request's headers."""
    values = [str(value) for name, value in headers.items() if name.lower() in KEY_HEADERS]
    return [word for value in values for word in value.split() if word not in ("Bearer", "Basic")]
