"""Keeps secrets out of reports on files that hold more than a stream, such as logs and unknown archives.

A report can show every byte of its input. So a file that plainly holds HTTP headers is refused, and in any other,
whatever is not the conversation loses the values that may be secrets. They become asterisks, so nothing moves.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from turnwire.adapters.parsing.eventstream import payload_span, resealed
from turnwire.blocks.jsontext import input_of
from turnwire.classification.redaction import redact_text
from turnwire.recording.capture import Capture

_WORDS = (b"header", b"authorization", b"api-key", b"cookie", b"user-agent", b"content-type", b"anthropic-version")
# A first look, at the whole body. One search from hyphen to hyphen is quicker than one for each word that has one.
_UNBROKEN = (*(word for word in _WORDS if b"-" not in word), b"bearer ")
_HYPHENATED = re.compile(b"-(?:%b)" % b"|".join(word.partition(b"-")[2] for word in _WORDS if b"-" in word))
_NAMES = b"(?:%b)s?" % b"|".join(_WORDS)
_KEY = re.compile(rb"%b\Z" % _NAMES, re.IGNORECASE)
_IN_TEXT = re.compile(rb"""%b(?:\\?["'])?\s*[:=,>\t]|\bbearer +[\w.~+/-]{8}""" % _NAMES, re.IGNORECASE)
_DATA = re.compile(rb"(?:\A|[\r\n]+)data: ?")
# Under these keys lies what a model, a tool or a schema said, which may be about HTTP.
_CONTENT = frozenset({
    "args", "arguments", "content", "data", "error", "input", "native", "output", "partialArgs", "permission_denials",
    "rawInput", "rawOutput", "result", "schema", "structured_output", "tool_input", "tool_use_result", "tools",
    "parameters", "updatedInput", "waiting", "additionalDetails",
})  # fmt: skip

_SECRET = rb"(?:header|auth|authorization|bearer|cookie|credential|key|password|secret)s?|token"
_SECRET_NAME = re.compile(rb'"[\w.-]*(?:%b)"|"value"' % _SECRET, re.IGNORECASE)
_JSON_TOKEN = re.compile(rb'("(?>[^"\\\n]|\\.)*+"?)(\s*+(?::|=>))?|[][{},]')
_NESTED_SECRET = re.compile(rb'((?:%b)\\+":).*(?=")' % _SECRET, re.IGNORECASE)
_LABELLED_SECRET = re.compile(
    rb"""((?:%b)'? *[:=] *'?(?:basic +|bearer +)?|\bbearer +(?=\S{8}))[^\s"\\]+""" % _SECRET, re.IGNORECASE
)
_AFTER_LABEL = re.compile(  # A log's level labels no value, and a CLI's banners often begin with one.
    rb"""((?<![\w-])(?!(?:error|warn|warning|info|note|debug):)[a-z_][\w-]*+["']?[ \t]*[:=]|[ \t]--?[a-z]+)[^\r\n]*""",
    re.IGNORECASE,
)
_WORD = re.compile(rb'[^\s"\\]{12,}')
_RANDOM = re.compile(rb"(?<![^\W_])(?=[a-z]*+\d)(?=\d*+[a-z])[^\W_]{8}", re.IGNORECASE)
_SSE_FIELD = re.compile(rb"(?:event|id|retry):[^\r\n]*")
_JSON_START = re.compile(rb"data:|(?:error:)?[\s,]*+(?:\[\s*+)?\{")
_ASTERISKS = bytes(byte if byte in b"\r\n" else ord("*") for byte in range(256))


def blanked(capture: Capture, frames: Sequence[re.Match[bytes]], doubtful: Collection[int]) -> bytes:
    """The body, with asterisks for what may be a secret in the `doubtful` frames and in lines that are no frame."""
    body = capture.body
    # One document with lines that are not indented looks like many frames.
    if len(frames) > 1 and body.startswith((b"{\n", b"{\r")) and _json_of(body) is not None:
        return _blank_json(body) if 0 in doubtful else body
    is_sse = any(frame[1].startswith(b"data:") for frame in frames)
    opening = rb"(?:data|event):" if is_sse else rb"\{"
    ends = (end for end in (b"\n", b"\r") if end in body)
    has_other_lines = any(re.search(rb"%b(?!%b|[\r\n]|\Z)" % (end, opening), body) for end in ends)
    if re.match(opening, body) and not (doubtful or has_other_lines):  # A healthy stream is not walked.
        return body
    safe = bytearray(body)
    for number, frame in enumerate(frames):
        text = body[frame.start(1) : frame.end()].rstrip(b"\r\n")
        if number not in doubtful and text.lstrip(b" ").startswith(b"data:" if is_sse else b"{") and b"\n" not in text:
            continue
        if start := _JSON_START.match(text) or (text.endswith(b"}") and re.search(rb'\{"', text)):
            before, rest = text[: start.start()], text[start.start() :]
            is_frame = number not in doubtful and rest.startswith(b"data:") == is_sse and _json_of(rest) is not None
            text = blank_text(before) + (rest if is_frame else _blank_json(rest))
        elif text.startswith(b"<") or (capture.refused and not number):  # An error's own words.
            text = _blank_words(text, even_random=not capture.refused)
        elif not _SSE_FIELD.fullmatch(text):
            text = blank_text(text)
        safe[frame.start(1) : frame.start(1) + len(text)] = text
    return bytes(safe)


def blanked_binary(body: bytes, frames: Iterable[re.Match[bytes]]) -> bytes:
    """An AWS event stream, with asterisks for what may be a secret in the payloads of these frames."""
    safe = bytearray(body)
    for frame in frames:
        start, end = payload_span(body, *frame.span())
        safe[start:end] = _blank_json(body[start:end])
    return resealed(body, bytes(safe))


def blank_text(text: bytes) -> bytes:
    """No list of names would be complete, so a line loses all that follows its first label or flag."""
    if b"\0" in text:  # UTF-16, which no pattern here can read.
        return text.translate(_ASTERISKS)
    return _blank_words(_AFTER_LABEL.sub(_blank_value, text), even_random=True)


def _blank_words(text: bytes, *, even_random: bool = False) -> bytes:
    """Prose loses the word after a secret's name, and the words that are shaped like keys."""

    def blank(match: re.Match[bytes]) -> bytes:
        word = match[0].decode("latin-1")
        is_key = (even_random and _RANDOM.search(match[0])) or redact_text(word) != word
        return match[0].translate(_ASTERISKS) if is_key else match[0]

    return _WORD.sub(blank, _LABELLED_SECRET.sub(_blank_value, text))


def _blank_json(text: bytes) -> bytes:
    """JSON, whole or broken, loses the strings under a secret's name, or just after one in a list."""
    depth = 0
    hidden_at: int | None = None  # The depth of the key whose value is being blanked.
    follows_name = False

    def blank(token: re.Match[bytes]) -> bytes:
        nonlocal depth, hidden_at, follows_name
        if not (string := token[1]):
            if token[0] in b",]}" and depth == hidden_at:
                hidden_at = None
            depth += (token[0] in b"[{") - (token[0] in b"]}")
            return token[0]
        is_name = bool(_SECRET_NAME.fullmatch(string))
        is_secret, follows_name = follows_name or hidden_at is not None, is_name and not token[2]
        if token[2]:  # A key.
            hidden_at = depth if is_name and hidden_at is None else hidden_at
            return token[0]
        if is_secret:
            return b'"' + string[1:-1].translate(_ASTERISKS) + string[1:][-1:]
        return _blank_words(_NESTED_SECRET.sub(_blank_value, string))

    return _LABELLED_SECRET.sub(_blank_value, _JSON_TOKEN.sub(blank, text))


def _blank_value(match: re.Match[bytes]) -> bytes:
    return match[1] + match[0][len(match[1]) :].translate(_ASTERISKS)


def _json_of(frame: bytes) -> Any:
    text = _DATA.sub(b"", frame) if frame.startswith(b"data:") else frame.strip().strip(b",")
    return input_of(text.decode(errors="replace").removeprefix("[").removesuffix("]"), "cut")


def first_with_headers(frames: Sequence[re.Match[bytes]], capture: Capture) -> int | None:
    """The number of the first frame that holds headers outside the conversation's own content."""
    lowered = capture.body.lower()
    if not (any(word in lowered for word in _UNBROKEN) or _HYPHENATED.search(lowered)):
        return None
    for number, frame in enumerate(frames):
        if _IN_TEXT.search(frame[0]) and _has_headers(frame[1], capture, is_last=frame is frames[-1]):
            return number
    return None


def _has_headers(frame: bytes, capture: Capture, *, is_last: bool) -> bool:
    if (value := _json_of(frame)) is not None:
        return _has_header_keys(value)
    is_sse = frame.startswith(b"data:")
    was_cut = is_last and re.match(rb'\{"(type|jsonrpc|method|id)":', frame.strip().strip(b","))
    return not (is_sse or was_cut or capture.status)  # With a status, it is known to be a response's body.


def _has_header_keys(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_header_keys, value))
    return isinstance(value, dict) and any(
        bool(item) if _KEY.search(key.encode()) else key not in _CONTENT and _has_header_keys(item)
        for key, item in value.items()
    )
