"""The one rule by which every library is judged. It is not told whose reading it has."""

import re
from collections.abc import Iterator
from enum import StrEnum
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from benchmarks.fidelity.reading import Call, Reading
from benchmarks.fidelity.streams import Stream

SHORT_STOPS = {
    *("max_tokens", "length", "max_output_tokens", "MAX_TOKENS"),
    *("refusal", "content_filter", "SAFETY", "PROHIBITED_CONTENT", "RECITATION", "MALFORMED_FUNCTION_CALL"),
}
"""The stream ended properly, but the model did not finish. Some libraries raise for these on purpose."""
_THINK = re.compile(r"<think>(.*?)(?:</think>|$)", re.DOTALL)


class Grade(StrEnum):
    RIGHT = "right"
    REFUSED = "refused"
    WRONG = "silently wrong"


class Verdict(NamedTuple):
    grade: Grade
    why: str = ""


def judge(stream: Stream, reading: Reading) -> Verdict:
    if stream.expected.failure:
        if reading.failure:
            return Verdict(Grade.RIGHT)
        return Verdict(Grade.WRONG, f"passed a {stream.expected.failure} stream as a success")
    if reading.failure:
        return Verdict(Grade.RIGHT) if stream.stop in SHORT_STOPS else Verdict(Grade.REFUSED, reading.failure)
    why = "; ".join(_differences(stream, reading))
    return Verdict(Grade.WRONG, why) if why else Verdict(Grade.RIGHT)


def _differences(stream: Stream, reading: Reading) -> Iterator[str]:
    text, reasoning = stream.expected.text, stream.expected.reasoning
    if "<think>" in text and "<think>" not in reading.text:  # Moved to the reasoning, as some libraries document.
        text, reasoning = _THINK.sub("", text), reasoning + "".join(_THINK.findall(text))
    if reading.text.strip() not in (text.strip(), (text + stream.refusal).strip()):
        yield _difference("text", reading.text.strip(), text.strip())

    if reading.reasoning or _has_standard_reasoning(stream):
        got, want = "".join(reading.reasoning.split()), "".join(reasoning.split())
        if got != want:
            yield _difference("reasoning", got, want)

    got, want = _comparable_calls(stream, reading.calls)
    if got != want:
        yield _difference("calls", repr(got), repr(want))


def _has_standard_reasoning(stream: Stream) -> bool:
    """Chat Completions has no field for reasoning, and several libraries offer only the summaries of Responses."""
    if stream.dialect == "openai-responses":
        return b"reasoning_text" not in stream.body
    return stream.dialect != "openai-chat"


def _comparable_calls(stream: Stream, calls: list[Call]) -> tuple[list[tuple], list[tuple]]:
    """The function calls that were read and expected. An id counts only if the wire has one."""
    expected = stream.expected.calls
    unjudged = {*stream.provider_calls, *(call.id for call in expected if not _is_function_call(stream, call))} - {None}
    want = [tuple(call) for call in expected if call.id not in unjudged]
    has_ids = all(call.id for call in expected)
    got = [(call.id if has_ids else None, call.name, call.input) for call in calls if call.id not in unjudged]
    return got, want if has_ids else [(None, *call[1:]) for call in want]


def _is_function_call(stream: Stream, call: Call) -> bool:
    """False for arguments that are cut or free-form, and for built-in tools, which go by their item's type."""
    item = re.compile(rb'"type":\s*"%s"' % re.escape(str(call.name).encode()))
    is_built_in = stream.dialect == "openai-responses" and item.search(stream.body)
    return not (isinstance(call.input, str) or is_built_in)


def _difference(what: str, got: str, want: str) -> str:
    shared = sum(1 for _ in takewhile(bool, map(eq, got, want)))
    start = max(0, shared - 30)
    return f"{what}: got {got[start : start + 100]!r}, expected {want[start : start + 100]!r}"
