"""JSON text as wires send it, read into values that every store and encoder downstream accepts."""

import json
import re
from typing import Any

import msgspec

MAX_DEPTH = 200
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPE = re.compile(r"\\.", re.DOTALL)

decode = msgspec.json.Decoder().decode
"""Fast, but it refuses the lone surrogates that real streams hold."""


def dumps(value: Any) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # Half a surrogate pair, which the next piece may complete.
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def encode(value: Any) -> bytes:
    """JSON in UTF-8, with U+FFFD for each lone half of a surrogate pair."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(encodable(value))


def decode_leniently(data: bytes | str) -> Any:
    """Decode JSON whose strings may hold half a surrogate pair. Raises ValueError."""
    text = data if isinstance(data, str) else data.decode()
    return json.loads(text, parse_constant=_refuse, parse_float=lambda digits: float(decode(digits)))


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def encodable(value: Any) -> Any:
    """The value with its surrogate pairs joined, and U+FFFD for each lone half."""
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    elif isinstance(value, dict):
        return {encodable(key): encodable(item) for key, item in value.items()}
    elif isinstance(value, list):
        return [encodable(item) for item in value]
    return value


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [item for item in level if isinstance(item, (dict, list))]
        if not level:
            return False
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return True


class Nesting:
    """Follows JSON text that comes in pieces, to tell when it is worth parsing."""

    def __init__(self) -> None:
        self._depth = 0
        self._unfinished = ""  # The quote of an open string, and the backslash of an open escape.

    @property
    def is_closed(self) -> bool:
        return self._depth <= 0 and not self._unfinished

    def read(self, piece: str) -> None:
        text = _ESCAPE.sub("", self._unfinished + piece)
        runs = text.split('"')
        outside = "".join(runs[::2])
        self._depth += outside.count("{") + outside.count("[") - outside.count("}") - outside.count("]")
        self._unfinished = ("" if len(runs) % 2 else '"') + ("\\" if text.endswith("\\") else "")


def parse(text: str) -> Any:
    """The value that the text holds. Raises ValueError if it is not whole JSON, or nests past `MAX_DEPTH`."""
    try:
        try:
            value = decode(text)
        except ValueError:
            if "\\ud" not in text and "\\uD" not in text:
                raise
            value = encodable(decode_leniently(text))
        if len(text) <= 2 * MAX_DEPTH or not too_deep(value):
            return value
    except RecursionError:
        pass
    raise ValueError(f"JSON nests deeper than {MAX_DEPTH} levels")


def is_json(text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True


def input_of(text: str, status: str) -> Any:
    """A call's `input`, given its argument text. Nothing is repaired."""
    if not text:
        return {} if status == "complete" else None
    try:
        return parse(text)
    except ValueError:
        return None


def label(value: object) -> str | None:
    """An id, name or reason as text. Blank means absent."""
    if isinstance(value, str):
        return value if value.strip() else None
    return str(value) if type(value) is int else None


def count_of(value: object) -> int | None:
    """A count, be it written 200, 200.0 or "200". Anything else says nothing."""
    if type(value) is str and value.isdecimal() and len(value) < 20:
        value = int(value)
    return int(value) if (type(value) is int or type(value) is float) and 0 <= value < 2**63 else None


def latest_figures(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """A wire's usage, brought up to date. A null or a zero is a placeholder, and erases nothing."""
    latest = earlier | later
    for key, figure in later.items():
        if (known := earlier.get(key)) is None:
            continue
        if not figure or figure == "0":
            latest[key] = known
        elif type(figure) is dict and type(known) is dict:
            latest[key] = latest_figures(known, figure)
    return latest


def text_only(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"expected text, but got {type(text).__name__}")
    return text
