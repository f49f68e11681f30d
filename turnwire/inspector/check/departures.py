"""What is wrong with the reply to a probe: `inspect`'s findings, and those that need to know what was asked."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import groupby, pairwise

from turnwire.blocks.events import BlockDelta, Json, TextDelta
from turnwire.blocks.jsontext import input_of
from turnwire.inspector.check import probes
from turnwire.inspector.check.probes import COUNT_TO, LIMIT, WEATHER, Probe, blocks_of, calls_of, stop_of, text_of
from turnwire.inspector.report import PlacedFinding, StreamReport
from turnwire.inspector.trace import Trace

LAWFUL = frozenset({"arguments-empty", "calls-interleaved", "done-missing", "filter-chunk"})
"""Kinds that are remarks, because the dialect's own maker or its clients allow them."""

_NOT_ABOUT_THE_REQUEST = (401, 403, 404, 405, 408, 429)
# The marks of Hermes and Qwen, Mistral, Llama, Qwen3-Coder, DeepSeek, Kimi and gpt-oss, and bare JSON.
_CALL_IN_TEXT = re.compile(
    r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=|tool\u2581call|<\|tool_call|to=functions\."
    r'|"name"\s*:\s*"weather"'
)
_REASONING_IN_TEXT = re.compile(r"</?think>|\[/?THINK\]|<\|channel\|>analysis")
_END_IN_TEXT = re.compile(r"<\|(im_end|eot_id|eom_id|end|endoftext|return)\|>|<end_of_turn>|</s>\s*\Z")
# The text probe's own characters, read as Latin-1 or decoded a byte at a time.
_GARBLED = re.compile(r"Gr\xc3\xbc|from \xe5[\x8c\u0152]|seedlings \xf0[\x9f\u0178]|(Gr|from |seedlings )\ufffd{2}")

Found = Iterator[tuple[str, str, int | None]]
"""A kind, its text and its frame. None is the end of the reply."""


def departures(probe: Probe, trace: Trace, reply: StreamReport, max_tokens: int, *, is_up: bool) -> list[PlacedFinding]:
    """The findings and the remarks together. `is_up` says that the server has answered an earlier probe well."""
    known = [*reply.findings, *reply.remarks]
    if is_refusal(reply) and probe in (probes.ERROR, probes.REASONING):  # A model need not be able to reason.
        known, ours = [], list(_error_shape(trace))
    elif probe is probes.ERROR and is_up and reply.failure and (reply.status or 0) not in _NOT_ABOUT_THE_REQUEST:
        ours = list(_error_status(reply))
        known = [each for each in known if each.kind != "http-error" or not ours]
    elif trace.capture.refused:
        ours = []
    else:
        ours = [*_framing(trace, reply), *_content(probe, trace, reply), *_usage(probe, reply)]
        if trace.dialect == "openai-chat":
            chunks = dict(_chunks(trace))
            ours += (*_chat_chunks(chunks), *_chat_fields(chunks, reply))
    if stop_of(reply) == "length":  # Our own limit, which is no fault of the server's.
        is_ours = not (reply.usage and reply.usage.output_tokens) or reply.usage.output_tokens >= max_tokens - 1
        known = [each for each in known if each.kind not in ("stopped-early", "arguments-cut" if is_ours else "")]
    named = {each.kind for each in known}
    for kind, text, frame in ours:
        if kind not in named:
            named.add(kind)
            place = trace.end if frame is None else trace.place(frame)
            known.append(PlacedFinding(kind, text, place.line, place.offset, place.frame))
    return [each for each in known if not (each.kind == "sdk-helper" and "content-parts" in named)]  # Said twice.


def is_refusal(reply: StreamReport) -> bool:
    """The server said, as it should, that it does not take this request."""
    return 400 <= (reply.status or 0) < 500 and reply.status not in _NOT_ABOUT_THE_REQUEST


def _error_status(reply: StreamReport) -> Found:
    if (reply.status or 0) >= 500:
        text = f"A bad request got HTTP {reply.status}, not 400. The SDKs take that for an outage, and send it again."
        yield "error-status", text, 0
    elif any(each.kind == "error" for each in reply.findings):
        yield "error-status", "A bad request got HTTP 200 and an error in the body, not 400.", 0


def _error_shape(trace: Trace) -> Found:
    match input_of(trace.capture.body.decode(errors="replace"), "cut"):
        case {"error": {"message": str()}} | [{"error": {"message": str()}}]:
            return
    yield "error-shape", 'The error\'s body is not JSON of the form {"error": {"message": ...}}.', 0


def _framing(trace: Trace, reply: StreamReport) -> Found:
    capture = trace.capture
    if not reply.messages or any(each.kind in ("not-streamed", "not-sse") for each in reply.findings):
        return
    if capture.body.startswith(b"{") and len(trace.frames) == 1:  # A whole reply of Gemini's is just like a chunk.
        yield "not-streamed", "The server sent the whole reply as one JSON object, not as a stream.", 0
    elif not (given := capture.headers.get("content-type", "")).lower().startswith("text/event-stream"):
        yield "content-type", f"The stream's content type is {given[:80] or 'missing'}, not text/event-stream.", 0
    if capture.body.startswith(BOM_UTF8):
        yield (
            "frame-hidden",
            "The stream begins with a byte-order mark, which the Python SDKs take for a part of its first line.",
            0,
        )
    if trace.dialect == "openai-chat" and not reply.failure and b"[DONE]" not in capture.body[-256:]:
        yield "done-missing", "The stream does not end with data: [DONE].", None


def _content(probe: Probe, trace: Trace, reply: StreamReport) -> Found:
    text, calls = text_of(reply), blocks_of(reply, "tool_call")
    start = next((block.start.frame for block in blocks_of(reply, "text")), None)
    if probe.has_tool and not calls and (mark := _CALL_IN_TEXT.search(text)):
        yield "call-as-text", f"A call came as text, with {mark[0]}. Is the server's parser for tool calls on?", start
    if mark := _REASONING_IN_TEXT.search(text):
        yield "reasoning-as-text", f"Reasoning came as text, with {mark[0]}. Is the server's parser for it on?", start
    if mark := _END_IN_TEXT.search(text):
        yield "end-as-text", f"The model's end mark came as text: {mark[0]}. Is the server's template right?", start
    if probe is probes.TEXT and _GARBLED.search(text):
        yield (
            "text-garbled",
            "Characters beyond ASCII came damaged. Is each token decoded by itself, or not as UTF-8?",
            start,
        )
    for call in calls_of(reply):  # A model may make a name up, but does not spell ours so.
        if WEATHER.name in (name := call.name or "") and re.search(r"[^\w-]|(weather){2}", name):
            yield "name-garbled", f"The call names {name[:80]!r}, where the tool is {WEATHER.name}.", call.start.frame
    deltas = [event.delta for event in trace.events if isinstance(event, TextDelta)]
    if len(deltas) > 3 and all(b.startswith(a) for a, b in pairwise(deltas)) and len(set(deltas[-1].split())) > 2:
        yield "text-resent", "Each delta holds all the text so far, not only what is new.", start
    if trace.dialect == "openai-chat" and (empty := next((call for call in calls_of(reply) if not call.text), None)):
        yield "arguments-empty", "A call has no argument text, not even {}.", empty.start.frame
    ids = {call.block for call in calls}
    turns = [block for block, _ in groupby(each.block for each in trace.events if isinstance(each, BlockDelta))]
    if len(taken := [block for block in turns if block in ids]) > len(set(taken)) > 1:
        yield "calls-interleaved", "The fragments of two calls alternate.", calls[1].start.frame


def _usage(probe: Probe, reply: StreamReport) -> Found:
    if reply.failure or not any(message.blocks for message in reply.messages):
        return
    usage, words = reply.usage, text_of(reply).split()
    # OpenAI and Anthropic themselves count no output for some replies that stopped early.
    if not (usage and usage.input_tokens and (usage.output_tokens or stop_of(reply) in ("length", "refusal"))):
        yield "usage-missing", "The stream does not count its tokens in and out.", None
    if probe is not probes.TOKEN_LIMIT:
        return
    spent = (usage and usage.output_tokens) or 0
    # A word takes a token or more. Counts alone prove nothing, since some servers leave reasoning out of the limit.
    if len(words) > 2 * LIMIT and (spent > LIMIT or words[1:3] == ["2", "3"]):
        yield "limit-ignored", f"The reply has {len(words):,} words, where the limit was {LIMIT} tokens.", None
    elif stop_of(reply) == "end" and spent == LIMIT and str(COUNT_TO) not in words:
        reason = reply.messages[-1].native_stop
        text = f"The token limit cut the reply, but its stop reason is {reason}. It passes for a whole answer."
        yield "limit-unreported", text, reply.messages[-1].end.frame


def _chat_chunks(chunks: dict[int, Json]) -> Found:
    """Shapes that our parser takes without a word, since one vendor or another has always sent them."""
    counted = 0
    for number, chunk in chunks.items():
        match chunk:
            case {"choices": [{"delta": {"content": list()}}, *_]}:
                yield "content-parts", "A delta's content is a list of parts, not text.", number
            case {"choices": [dict() as choice, *_]} if choice.get("delta") is None and "message" not in choice:
                if chunk.get("object") == "":  # The openai SDK skips Azure's notes by this.
                    yield "filter-chunk", "A content filter's note came as a choice with no delta.", number
                else:
                    yield "choice-without-delta", "A choice has no delta.", number
        counted += isinstance(usage := chunk.get("usage"), dict) and bool(usage.get("prompt_tokens"))
        if counted == 2:
            yield (
                "usage-repeated",
                "More than one chunk has a usage, so a client that adds them counts too much.",
                number,
            )


def _chat_fields(chunks: dict[int, Json], reply: StreamReport) -> Found:
    """What a reply must say once: its role, why it stopped, and each call's name."""
    deltas, named = [], set()
    for number, chunk in chunks.items():
        match chunk:
            case {"choices": [{"delta": dict(delta)}, *_]}:
                deltas.append(delta)
            case {"usage": dict()} if chunk.get("choices") is None:
                yield (
                    "choices-missing",
                    "The chunk with the usage has no list of choices, not even an empty one.",
                    number,
                )
                continue
            case _:
                continue
        for fragment in calls if isinstance(calls := delta.get("tool_calls"), list) else ():
            match fragment:
                case {"index": int(index), "function": {"name": str(name)}} if name:
                    if (index, name) in named and not fragment.get("id"):  # With its id, that is `id-resent`.
                        yield (
                            "name-resent",
                            "A call's name comes again, so a client that joins it has it twice.",
                            number,
                        )
                    named.add((index, name))
    if reply.failure or not deltas:
        return
    if not any(delta.get("role") for delta in deltas):
        yield "role-missing", "No delta has a role, so stream() in OpenAI's Node SDK fails.", 0
    if not any(message.native_stop for message in reply.messages):
        yield "stop-missing", "No chunk has a finish_reason, so stream() in OpenAI's Node SDK fails.", None


def _chunks(trace: Trace) -> Iterator[tuple[int, Json]]:
    for number, frame in enumerate(trace.frames):
        if isinstance(chunk := input_of(trace.text_of(frame).partition("data:")[2], "cut"), dict):
            yield number, chunk
