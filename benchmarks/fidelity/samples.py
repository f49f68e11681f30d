"""One reply, spoilt in each way that `turnwire check` names, and in one way at a time."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from turnwire.testing import Call, Reply, Text
from turnwire.testing.parts import Cue

WORDS = ("Let", " me", " look", " at", " both", " 🌱.")
CALLS = (Call("weather", {"city": "Oslo"}, id="call_a"), Call("weather", {"city": "Lima"}, id="call_b"))
REPLY = Reply(Text(*WORDS), *CALLS)
PAGE = b"<!doctype html><html><body>Sign in</body></html>"

Frame = dict[str, Any]


class Sample(NamedTuple):
    dialect: str
    kind: str
    body: bytes
    fails: bool = False
    """A client should report a failure. Otherwise it should read what the unspoilt reply holds."""
    calls: tuple[Call, ...] = CALLS
    content_type: str | None = None


def samples() -> Iterator[Sample]:
    for dialect in ("openai-chat", "openai-responses", "anthropic", "gemini"):
        yield from _of_any_dialect(dialect)
    yield from _of_chat()
    yield from _of_responses()
    yield from _of_anthropic()
    yield Sample("gemini", "stop-abnormal", REPLY.encode("gemini").replace(b'"STOP"', b'"OTHER"'), fails=True)


def _of_any_dialect(dialect: str) -> Iterator[Sample]:
    clean, frames = REPLY.encode(dialect), _frames(dialect)
    as_text = [f"<tool_call>{json.dumps({'name': call.name, 'arguments': call.input})}</tool_call>" for call in CALLS]
    yield Sample(dialect, "cut", REPLY.cut("look").encode(dialect), fails=True)
    yield Sample(dialect, "error", REPLY.error("look").encode(dialect), fails=True)
    yield Sample(dialect, "unreadable", PAGE, fails=True)
    yield Sample(dialect, "frame-hidden", b"\xef\xbb\xbf" + _sse(dialect, _with_text_first(dialect, frames)))
    yield Sample(dialect, "content-type", clean, content_type="text/plain")
    yield Sample(dialect, "blank-line-missing", clean.replace(b"\r", b"").replace(b"\n\n", b"\n"))
    yield Sample(dialect, "not-sse", "".join(f"{json.dumps(frame)}\n" for frame in frames).encode())
    if dialect != "anthropic":
        yield Sample(dialect, "data-not-json", clean.replace(b"\r", b"").replace(b"\n\n", b"\n\ndata: ping\n\n", 1))
    yield Sample(dialect, "not-streamed", _whole(dialect))
    yield Sample(dialect, "unknown-frame", _sse(dialect, [frames[0], {"type": "gateway.note", "at": 1}, *frames[1:]]))
    yield Sample(dialect, "call-as-text", Reply(Text(*WORDS, *as_text)).encode(dialect))
    yield Sample(
        dialect, "reasoning-as-text", Reply(Text("<think>", "Hm.", "</think>", *WORDS), *CALLS).encode(dialect)
    )
    so_far = ("".join(WORDS[:end]) for end in range(1, len(WORDS) + 1))
    yield Sample(dialect, "text-resent", Reply(Text(*so_far), *CALLS).encode(dialect))
    if dialect != "gemini":
        yield Sample(dialect, "id-repeated", clean.replace(b"call_b", b"call_a"))
        yield Sample(dialect, "arguments-cut", REPLY.cut("Osl").encode(dialect), fails=True)
        malformed = Reply(Text(*WORDS), Call("weather", "{'city': 'Oslo'}"), CALLS[1])
        yield Sample(dialect, "arguments-not-json", malformed.encode(dialect))
    yield Sample(dialect, "usage-missing", _edited(dialect, _without_usage))


def _of_chat() -> Iterator[Sample]:
    def fragments(kind: str, edit: Callable[[Frame, Call, bool], object]) -> Sample:
        """`edit` is given each fragment of a call, that call, and whether the fragment is its first."""

        def each(frame: Frame) -> None:
            for fragment in _delta(frame).get("tool_calls", ()):
                edit(fragment, CALLS[fragment["index"]], "id" in fragment)

        return Sample("openai-chat", kind, _edited("openai-chat", each))

    def renaming(id: Callable[[Frame, Call], str], name: str | None) -> Callable[[Frame, Call, bool], None]:
        def edit(fragment: Frame, call: Call, is_first: bool) -> None:
            if not is_first:
                fragment["id"] = id(fragment, call)
                fragment["function"] |= {} if name is None else {"name": name}

        return edit

    def resend(fragment: Frame, call: Call, is_first: bool) -> None:
        sent[call.id] = fragment["function"]["arguments"] = sent.get(call.id, "") + fragment["function"]["arguments"]

    def sample(kind: str, frames: list[Frame]) -> Sample:
        return Sample("openai-chat", kind, _sse("openai-chat", frames))

    sent: dict[str | None, str] = {}
    clean, frames = REPLY.encode("openai-chat"), _frames("openai-chat")
    yield fragments("index-missing", lambda fragment, *_: fragment.pop("index"))
    yield fragments("index-reused", lambda fragment, *_: fragment.update(index=0))
    yield fragments("index-gap", lambda fragment, *_: fragment.update(index=fragment["index"] + 1))
    yield fragments("id-missing", lambda fragment, *_: fragment.pop("id", None))
    yield fragments("name-missing", lambda fragment, *_: fragment["function"].pop("name", None))
    yield fragments("id-blank", renaming(lambda *_: "", ""))
    yield fragments("id-resent", renaming(lambda _, call: call.id, "weather"))
    yield fragments("id-changed", renaming(lambda each, call: f"{call.id}{len(each['function']['arguments'])}", None))
    yield fragments("arguments-resent", resend)
    yield Sample("openai-chat", "stop-mismatch", clean.replace(b'reason":"tool_calls"', b'reason":"stop"'))
    yield Sample("openai-chat", "stop-abnormal", clean.replace(b'reason":"tool_calls"', b'reason":"abort"'), fails=True)
    yield Sample("openai-chat", "done-missing", clean.replace(b"data: [DONE]\n\n", b""))
    yield Sample("openai-chat", "sdk-helper", clean.replace(b"chat.completion.chunk", b"chat.completion"))
    parts = b'"content":[{"type":"text","text":" me"}]'
    yield Sample("openai-chat", "content-parts", clean.replace(b'"content":" me"', parts))
    bare = (Call("weather", {}, id="call_a"),)
    without = Reply(Text(*WORDS), *bare).encode("openai-chat").replace(b'"arguments":"{}"', b'"arguments":""')
    yield Sample("openai-chat", "arguments-empty", without, calls=bare)

    *said, stop, usage = frames
    text, calls = said[: len(WORDS) + 1], said[len(WORDS) + 1 :]
    first, second = calls[: len(calls) // 2], calls[len(calls) // 2 :]
    whole = [
        _chunk(
            stop, tool_calls=[_delta(start)["tool_calls"][0] | {"function": {"name": "weather", "arguments": given}}]
        )
        for start, given in ((first[0], CALLS[0].input), (second[0], CALLS[1].input))
    ]
    halves = [_chunk(stop, content=half) for half in (" \ud83c", "\udf31.")]
    note = stop | {"choices": [{"index": 0, "finish_reason": None, "content_filter_results": {}}]}
    yield sample("arguments-object", [*text, *whole, stop, usage])
    yield sample("half-surrogate", [*text[:-1], *halves, *calls, stop, usage])
    yield sample("choice-without-delta", [*text, note, *calls, stop, usage])
    yield sample("filter-chunk", [*text, note | {"object": "", "id": "", "model": ""}, *calls, stop, usage])
    yield sample("usage-repeated", [frame | {"usage": usage["usage"]} for frame in frames])
    yield sample(
        "calls-interleaved", [*text, *(each for pair in zip(first, second, strict=True) for each in pair), stop, usage]
    )


def _of_responses() -> Iterator[Sample]:
    def sample(kind: str, frames: list[Frame]) -> Sample:
        return Sample("openai-responses", kind, _sse("openai-responses", frames))

    *items, end = frames = _frames("openai-responses")
    yield sample("deltas-missing", [frame for frame in frames if not frame["type"].endswith("arguments.delta")])
    yield sample("output-missing", [*items, end | {"response": end["response"] | {"output": []}}])
    for number, frame in enumerate(frames):
        if "item_id" in frame:
            frame["item_id"] += f"_{number}"
        elif "item" in frame:
            frame["item"]["id"] += f"_{number}"
    yield sample("id-changed", frames)


def _of_anthropic() -> Iterator[Sample]:
    def sample(kind: str, frames: list[Frame]) -> Sample:
        return Sample("anthropic", kind, _sse("anthropic", frames))

    clean, frames = REPLY.encode("anthropic"), _frames("anthropic")
    yield Sample("anthropic", "event-unnamed", _sse("gemini", frames))
    yield Sample("anthropic", "stop-mismatch", clean.replace(b'"stop_reason":"tool_use"', b'"stop_reason":"end_turn"'))
    yield sample(
        "index-gap", [frame | {"index": frame["index"] + 1} if frame.get("index") else frame for frame in frames]
    )
    yield sample("unclosed-block", [frame for frame in frames if frame["type"] != "content_block_stop"])
    for frame in frames:
        if frame["type"] == "content_block_start" and frame["index"]:
            frame["content_block"]["input"] = CALLS[frame["index"] - 1].input
    yield sample("deltas-missing", [frame for frame in frames if "partial_json" not in frame.get("delta", ())])


def _frames(dialect: str) -> list[Frame]:
    lines = REPLY.encode(dialect).splitlines()
    return [json.loads(line.removeprefix(b"data:")) for line in lines if line.startswith(b"data: {")]


def _sse(dialect: str, frames: list[Frame]) -> bytes:
    is_named = dialect in ("anthropic", "openai-responses")
    events = [(f"event: {frame['type']}\n" if is_named else "") + f"data: {json.dumps(frame)}\n\n" for frame in frames]
    return "".join([*events, "data: [DONE]\n\n" * (dialect == "openai-chat")]).encode()


def _whole(dialect: str) -> bytes:
    return b"".join(step.data for step in REPLY.frames(Cue(dialect, stream=False)))


def _edited(dialect: str, edit: Callable[[Frame], object]) -> bytes:
    frames = _frames(dialect)
    for frame in frames:
        edit(frame)
    return _sse(dialect, [frame for frame in frames if frame.get("choices") != [] or "usage" in frame])


def _without_usage(frame: Frame) -> None:
    for holder in (frame, frame.get("message", {}), frame.get("response", {})):
        holder.pop("usage", None)
        holder.pop("usageMetadata", None)


def _with_text_first(dialect: str, frames: list[Frame]) -> list[Frame]:
    """Many servers put the first word in the chunk that has the role."""
    return [_chunk(frames[0], role="assistant", content=WORDS[0]), *frames[2:]] if dialect == "openai-chat" else frames


def _chunk(like: Frame, **delta: object) -> Frame:
    return like | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}


def _delta(frame: Frame) -> Frame:
    return frame["choices"][0]["delta"] if frame["choices"] else {}
