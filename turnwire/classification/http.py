"""The failure for a provider's error, in an HTTP response or inside a stream."""

import re
import string
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from turnwire.classification import tables
from turnwire.classification.delays import retry_after
from turnwire.classification.failure import RETRYABLE, Failure, ProviderCode
from turnwire.classification.redaction import redact
from turnwire.classification.report import Report

_MAX_EXCERPT = 1000
_KEY_CHARACTERS = string.ascii_letters + string.digits + "-_.+/="


def classify_http(status: int, headers: Mapping[str, str], body: bytes, vendor: str | None = None) -> Failure:
    """The failure for an HTTP error response. Any bytes will do as the body."""
    headers = {name.lower(): value for name, value in headers.items()}
    text = body.decode("utf-8-sig", "replace")
    try:
        native = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        native = text or None
    if re.match(r"(?i)\s*<(!doctype html|html|head|body|!--)", text):
        # Only the title is read: a page's scripts and links are full of words that mean something else here.
        title = re.search(r"(?i)<title[^<>]*>([^<]*)", text)
        report = Report(None)
        message = f"HTTP {status} with a web page" + (f": {_excerpt(title[1])}" if title else ".")
    else:
        report = Report(native)
        message = report.message if isinstance(native, (dict, list)) else ""
        message = message or f"HTTP {status}" + (f": {_excerpt(text)}" if text.strip() else " with no body.")
    if 300 <= status < 400 and "location" in headers:
        message = f"HTTP {status}, a redirect to {headers['location']}"
    if bedrock_name := headers.get("x-amzn-errortype"):
        report.names.append(bedrock_name.partition(":")[0])
    return _failure(report, message, native, status, headers, vendor)


def classify_error(error: Any, *, status: int | None = None, vendor: str | None = None) -> Failure:
    """The failure for an error inside a stream: an error object, an envelope that holds one, or a CLI's prose."""
    report = Report(error)
    message = report.message or f"The provider reported an error: {', '.join(report.names) or 'no details given'}."
    return _failure(report, message, error, status, {}, vendor)


def is_error_report(body: Any) -> bool:
    """Whether a body that came with a 200 holds a failing status object, as MiniMax, Z.ai and Cloudflare send."""
    if not isinstance(body, dict):
        return False
    status = body.get("base_resp")
    return body.get("success") is False or (isinstance(status, dict) and status.get("status_code") not in (None, 0))


def is_invalid_output(failure: Failure) -> bool:
    """Whether the server rejected what the model wrote, rather than the request."""
    return failure.cause == "provider" and bool(re.search(tables.INVALID_OUTPUT, Report(failure.native).text))


def _failure(
    report: Report, message: str, native: Any, status: int | None, headers: Mapping[str, str], vendor: str | None
) -> Failure:
    text = report.text
    code = _corrected(next(_readings(report, status, text), tables.FAILED), text, vendor)
    retryable = _is_retryable(code, status, headers.get("x-should-retry"), text)
    return redact(Failure("provider", code, message, retryable, retry_after(headers, report), status, native))


def _is_retryable(code: ProviderCode, status: int | None, should_retry: str | None, text: str) -> bool:
    if should_retry == "false" or re.search(tables.NEVER_FITS, text):
        return False
    # The official SDKs retry these two: a 409 is a lock that timed out. A known cause, such as spent credit, wins.
    invited = should_retry == "true" or status == 409
    return code in RETRYABLE or (invited and code in (tables.BAD_REQUEST, tables.FAILED))


def _readings(report: Report, status: int | None, text: str) -> Iterator[ProviderCode]:
    """What the error may mean, by the best evidence first."""
    names = [re.sub(r"[\W_]", "", name).lower() for name in report.names]
    yield from (tables.NAMES[name] for name in names if name in tables.NAMES)
    yield from (tables.STATUSES[number] for number in (status, *report.statuses) if number in tables.STATUSES)
    yield from (tables.BROAD_NAMES[name] for name in names if name in tables.BROAD_NAMES)
    yield from (hint.code for hint in tables.HINTS if re.search(hint.pattern, text))


def _corrected(code: ProviderCode, text: str, vendor: str | None) -> ProviderCode:
    for phrase in tables.CORRECTIONS:
        applies = code in phrase.corrects and (not phrase.vendors or vendor in phrase.vendors)
        if applies and re.search(phrase.pattern, text):
            return phrase.code
    return code


def _excerpt(text: str) -> str:
    """The start of the text, cut between words, because half of a key would slip past redaction."""
    text = text.strip()
    return text if len(text) <= _MAX_EXCERPT else text[:_MAX_EXCERPT].rstrip(_KEY_CHARACTERS) + "…"
