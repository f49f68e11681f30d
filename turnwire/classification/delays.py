"""How long a provider asked us to wait."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from turnwire.classification.report import Report

_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hou": 3600, "day": 86400}
_AMOUNT = r"(\d{1,12}(?:\.\d+)?) ?(ms|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hours?|days?)(?![a-z])"
_STATED = rf"(?:try again|retry|resets?) (?:in|after) ((?:{_AMOUNT} ?)+)"


def retry_after(headers: Mapping[str, str], report: Report) -> float | None:
    """The stated delay in seconds. Header names are in lower case."""
    delays = [delay for delay in _stated_delays(headers, report) if delay is not None]
    # Azure sends `retry-after-ms: 0` beside `retry-after: 1`, so zero counts only when it stands alone.
    return next(filter(None, delays), 0.0) if delays else None


def _stated_delays(headers: Mapping[str, str], report: Report) -> Iterator[float | None]:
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
