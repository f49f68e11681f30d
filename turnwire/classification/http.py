"""The failure for a provider's error, in an HTTP response or inside a stream."""

import json
import math
import re
import string
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from turnwire.classification import tables
from turnwire.classification.failure import RETRYABLE, Failure, ProviderCode
from turnwire.classification.redaction import redact

_MESSAGE_KEYS = ("message", "Message", "msg", "status_msg", "errorMessage", "error_description", "originalMessage")
_NAME_KEYS = ("code", "reason", "error_type", "error_code", "codexErrorInfo", "type", "__type", "status", "quotaId")
_STATUS_KEYS = (
    *("code", "status", "status_code", "statusCode", "httpStatusCode", "api_error_status", "error_status"),
    "originalStatusCode",  # Bedrock, for the model behind it.
)
# Only these are followed, because other keys quote the request or the model's output.
_INNER_KEYS = (
    *("error", "errors", "Error", "detail", "details", "additionalDetails", "innererror", "inner_error"),
    *("metadata", "raw", "violations", "response", "base_resp", "data"),
)
# The makers' own come first, since a gateway in front of one may add an `x-request-id`.
_REQUEST_ID_HEADERS = (
    *("request-id", "x-amzn-requestid", "mistral-correlation-id", "x-generation-id"),
    *("x-request-id", "apim-request-id", "x-ms-request-id"),
)
_REQUEST_ID_KEYS = ("request_id", "requestId", "RequestId")
_STATUS_IN_PROSE = r"(?i)(?:^|\b(?:error|status|http|code)\b[ :=]{0,3}|rejected \(|repeated )([45]\d\d)\b(?![.,]\d)"
_MAX_VALUES = 200
_MAX_SEARCHED = 10_000
_MAX_EXCERPT = 1000
_KEY_CHARACTERS = string.ascii_letters + string.digits + "-_.+/="
_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hou": 3600, "day": 86400}
_AMOUNT = r"(\d{1,12}(?:\.\d+)?) ?(ms|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hours?|days?)(?![a-z])"
_STATED = rf"(?:try again|retry|resets?) (?:in|after) ((?:{_AMOUNT} ?)+)"


def classify_http(status: int, headers: Mapping[str, str], body: bytes, vendor: str | None = None) -> Failure:
    """Say what an HTTP error response means, as a failure.

    Args:
        status: The response's status.
        headers: Its headers, in any case. They may state a delay, and name the request.
        body: Its body. Any bytes will do.
        vendor: Whose server it is, such as `groq`, for errors that vendors word alike but mean differently.
    """
    headers = {name.lower(): value for name, value in headers.items()}
    text = body.decode("utf-8-sig", "replace")
    try:
        native = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        native = text or None
    if re.match(r"(?i)\s*<(!doctype html|html|head|body|!--)", text):
        # Only the title is read: a page's scripts and links are full of words that mean something else here.
        title = re.search(r"(?i)<title[^<>]*>([^<]*)", text)
        report = ErrorReport(None)
        message = f"HTTP {status} with a web page" + (f": {_excerpt(title[1])}" if title else ".")
    else:
        report = ErrorReport(native)
        message = report.message if isinstance(native, (dict, list)) else ""
        message = message or f"HTTP {status}" + (f": {_excerpt(text)}" if text.strip() else " with no body.")
    if 300 <= status < 400 and "location" in headers:
        message = f"HTTP {status}, a redirect to {headers['location']}"
    if bedrock_name := headers.get("x-amzn-errortype"):
        report.names.append(bedrock_name.partition(":")[0])
    return _failure(report, message, native, status, headers, vendor)


def classify_error(
    error: Any, *, status: int | None = None, vendor: str | None = None, request_id: object = None
) -> Failure:
    """The failure for an error inside a stream: an error object, an envelope that holds one, or a CLI's prose."""
    report = ErrorReport(error)
    report.request_ids.append(request_id)
    message = report.message or f"The provider reported an error: {', '.join(report.names) or 'no details given'}."
    return _failure(report, message, error, status, {}, vendor)


def request_id_in(headers: Mapping[str, str], *others: object) -> str | None:
    """The provider's id for a request: from its response's headers, or else the first of `others` that can be one."""
    headers = {name.lower(): value for name, value in headers.items()}
    ids = (*map(headers.get, _REQUEST_ID_HEADERS), *others)
    return next((id for id in ids if isinstance(id, str) and re.fullmatch(r"[!-~]{1,200}", id)), None)


def is_error_report(body: Any) -> bool:
    """Whether a body or a frame that came with a 200 reports a failure, in a form other than its wire's own."""
    match body:
        case {"success": False}:  # Z.ai and Cloudflare.
            return True
        case {"base_resp": {"status_code": code}} if code:  # MiniMax.
            return True
        case {"type": _} | {"choices": [_, *_]}:  # In an ordinary frame, the keys below may mean anything.
            return False
        case {"code": code, "message": str()} if re.fullmatch(r"[45]\d\d", str(code)):
            return True
        case dict():  # Databricks, Cloudflare and FastAPI.
            return bool(body.get("error_code") or body.get("errors") or (len(body) == 1 and body.get("detail")))
    return False


def is_invalid_output(failure: Failure) -> bool:
    """Whether the server rejected what the model wrote, rather than the request."""
    return failure.cause == "provider" and bool(re.search(tables.INVALID_OUTPUT, ErrorReport(failure.native).text))


class ErrorReport:
    """What an error says, whatever its shape, outermost first."""

    def __init__(self, error: Any) -> None:
        self.messages: list[str] = []
        self.names: list[str] = []
        self.statuses: list[int] = []
        self.delays: list[Any] = []
        self.request_ids: list[object] = []
        self._quoted: list[str] = []  # Messages inside JSON that is itself inside a message.
        self._allowance = _MAX_VALUES
        self._read(error, self.messages)

    @property
    def message(self) -> str:
        """The provider's message, then those inside it: OpenRouter's own is only "Provider returned error"."""
        return " | ".join(dict.fromkeys(self.messages))

    @property
    def text(self) -> str:
        """The messages and names in lower case, for patterns to search."""
        pieces = (*self.messages, *self._quoted, *self.names)
        return "\n".join(piece[:_MAX_SEARCHED] for piece in pieces).lower()

    def _read(self, value: Any, messages: list[str]) -> None:
        self._allowance -= 1
        if self._allowance < 0:
            return
        if isinstance(value, str):
            self._read_prose(value, messages)
        elif isinstance(value, list):
            for item in value[:_MAX_VALUES]:
                self._read(item, messages)
        elif isinstance(value, dict):
            self._read_object(value, messages)

    def _read_object(self, error: dict[str, Any], messages: list[str]) -> None:
        for name in map(error.get, _NAME_KEYS):
            if isinstance(name, str):
                self.names.append(name)
        if isinstance(info := error.get("codexErrorInfo"), dict):  # {"httpConnectionFailed": {"httpStatusCode": 401}}
            self.names += info
            self._read(list(info.values()), messages)
        if isinstance(base := error.get("base_resp"), dict) and base.get("status_code"):
            self.names.append(f"base_resp_{base['status_code']}")
        for status in map(error.get, _STATUS_KEYS):
            if isinstance(status, (int, str)) and re.fullmatch(r"[45]\d\d", str(status)):
                self.statuses.append(int(status))
        self.request_ids += [error[key] for key in _REQUEST_ID_KEYS if key in error]
        self.delays += [error[key] for key in ("retryDelay", "retry_after", "resets_in_seconds") if key in error]
        if isinstance(place := error.get("loc"), list) and isinstance(error.get("msg"), str):  # FastAPI's validation.
            messages.append(f"{'.'.join(str(step) for step in place if isinstance(step, (int, str)))}: {error['msg']}")
            return
        for key in (*_MESSAGE_KEYS, *_INNER_KEYS):
            if key in error:
                self._read(error[key], messages)

    def _read_prose(self, prose: str, messages: list[str]) -> None:
        if not prose.strip():
            return
        messages.append(prose)
        if re.fullmatch(r"\w{1,60}", prose):  # The Claude CLI's `error` is a bare name.
            self.names.append(prose)
        if status := re.search(_STATUS_IN_PROSE, prose[:_MAX_SEARCHED]):
            self.statuses.append(int(status[1]))
        if (start := prose.find("{")) >= 0:
            with suppress(ValueError, RecursionError):
                self._read(json.JSONDecoder().raw_decode(prose, start)[0], self._quoted)


def _failure(
    report: ErrorReport, message: str, native: Any, status: int | None, headers: Mapping[str, str], vendor: str | None
) -> Failure:
    text = report.text
    code = _corrected(next(_readings(report, status, text), tables.FAILED), text, vendor)
    retryable = _is_retryable(code, status, headers.get("x-should-retry"), text)
    delay, request_id = retry_after(headers, report), request_id_in(headers, *report.request_ids)
    return redact(Failure("provider", code, message, retryable, delay, status, native, request_id))


def _is_retryable(code: ProviderCode, status: int | None, should_retry: str | None, text: str) -> bool:
    if should_retry == "false" or re.search(tables.NEVER_FITS, text):
        return False
    # The official SDKs retry these two: a 409 is a lock that timed out. A known cause, such as spent credit, wins.
    invited = should_retry == "true" or status == 409
    return code in RETRYABLE or (invited and code in (tables.BAD_REQUEST, tables.FAILED))


def _readings(report: ErrorReport, status: int | None, text: str) -> Iterator[ProviderCode]:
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


def retry_after(headers: Mapping[str, str], report: ErrorReport) -> float | None:
    """How long the provider asked us to wait, in seconds. Header names are in lower case."""
    delays = [delay for delay in _stated_delays(headers, report) if delay is not None]
    # Azure sends `retry-after-ms: 0` beside `retry-after: 1`, so zero counts only when it stands alone.
    return next(filter(None, delays), 0.0) if delays else None


def _stated_delays(headers: Mapping[str, str], report: ErrorReport) -> Iterator[float | None]:
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        if (milliseconds := _number(headers.get(name))) is not None:
            yield milliseconds / 1000
    if header := headers.get("retry-after"):
        yield _seconds(header)
        if (then := _timestamp(header)) is not None:
            # The server's own clock, where it is given, so that ours need not agree with it.
            yield max(0.0, then - (_timestamp(headers.get("date", "")) or time.time()))
    yield from map(_seconds, report.delays)
    if stated := re.search(_STATED, report.text):
        yield _seconds(stated[1])


def _seconds(value: Any) -> float | None:
    """Read a number of seconds, or a duration such as `6m12.5s`."""
    if isinstance(value, str) and re.fullmatch(rf"(?:{_AMOUNT} ?)+", value):
        return sum(float(amount) * _SECONDS[unit[:3]] for amount, unit in re.findall(_AMOUNT, value))
    return _number(value)


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number < math.inf else None


def _timestamp(date: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and seldom needed.

    try:
        return mktime_tz(parsed) if (parsed := parsedate_tz(date)) else None
    except (ValueError, OverflowError):
        return None
