"""Joins a recorded stream into the reply that the API gives a client which does not stream.

It works on frames and not on events, so that ids, signatures, citations and unknown fields all stay.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from turnwire.adapters.parsing.framing import MAX_FRAME, Unreadable
from turnwire.adapters.wire import wire_of
from turnwire.blocks.events import Json, ToolCallEnd
from turnwire.blocks.jsontext import dumps, encodable, input_of

_LABELS = {"role", "id", "type", "name", "format", "channel"}
"""A delta may repeat these, so they are not joined."""
_IN_PIECES = ("delta", "message", "logprobs")


def whole_reply(body: bytes, dialect: str) -> bytes | None:
    """None if the stream has no such twin: it was cut, held an error, or is in another dialect."""
    if dialect not in _JOINERS:
        return None
    wire = wire_of(dialect)
    framer = wire.framer(wire.new_parser().tracker, MAX_FRAME)
    with suppress(Unreadable, EOFError, ValueError, LookupError, TypeError, AttributeError):
        frames = [frame for frame in (*framer.feed(body), *framer.close()) if isinstance(frame, dict)]
        if not any(frame.get("error") for frame in frames) and (reply := _JOINERS[dialect](frames, body)):
            return dumps(encodable(reply)).encode()
    return None


def _anthropic(frames: list[Json], body: bytes) -> Json | None:
    message: Json = {}
    blocks: dict[int, Json] = {}
    for frame in frames:
        match frame:
            case {"type": "message_start"}:
                message = frame["message"]
            case {"type": "content_block_start"}:
                blocks[frame["index"]] = frame["content_block"]
            case {"type": "content_block_delta"}:
                _add(blocks[frame["index"]], frame["delta"])
            case {"type": "message_delta", "delta": delta, **rest}:
                counts = {name: count for name, count in (rest.get("usage") or {}).items() if count is not None}
                message |= delta | rest | {"usage": message.get("usage", {}) | counts}
            case {"type": "message_stop"}:
                for block in blocks.values():
                    if text := block.pop("partial_json", ""):
                        block["input"] = input_of(text, "complete") or {}
                return message | {"content": [*(message.get("content") or ()), *blocks.values()]}
    return None


def _chat(frames: list[Json], body: bytes) -> Json | None:
    reply: Json = {}
    choices: dict[int, Json] = {}
    for frame in frames:
        reply |= {name: value for name, value in frame.items() if value and name != "obfuscation"}
        for part in frame.get("choices") or ():
            index = part.get("index") or 0
            choice = choices.setdefault(index, {"index": index, "message": {"role": "assistant", "content": None}})
            _add(choice["message"], part.get("delta") or {})
            _add(choice, {"logprobs": part.get("logprobs")})
            choice |= {name: value for name, value in part.items() if value and name not in _IN_PIECES}
    if not choices or not (b"[DONE]" in body[-32:] or all("finish_reason" in each for each in choices.values())):
        return None
    if len(choices) == 1 and (pieces := next(iter(choices.values()))["message"].get("tool_calls")):
        pieces[:] = _chat_calls(pieces, body)
    for choice in choices.values():
        choice.setdefault("finish_reason", None)
        for call in choice["message"].get("tool_calls") or ():
            call.pop("index", None)
    return reply | {"object": "chat.completion", "choices": [choices[index] for index in sorted(choices)]}


def _chat_calls(pieces: list[Json], body: bytes) -> list[Json]:
    """Servers number and repeat the pieces of calls in many ways, all of which the parser knows."""
    parser = wire_of("openai-chat").new_parser()
    calls = [event for event in (*parser.feed(body), *parser.close()) if isinstance(event, ToolCallEnd)]
    by_id = {piece.get("id"): piece for piece in pieces}
    joined = []
    for call in (call for call in calls if call.executor == "client"):
        piece = by_id.get(call.id, {})
        function = {"function": {"name": call.name, "arguments": call.text}}
        joined.append(piece if "custom" in piece else piece | {"id": call.id, "type": "function"} | function)
    return joined


def _responses(frames: list[Json], body: bytes) -> Json | None:
    endings = ("response.completed", "response.incomplete", "response.failed")
    response: Json | None = next((frame["response"] for frame in frames if frame.get("type") in endings), None)
    items = [frame["item"] for frame in frames if frame.get("type") == "response.output_item.done"]
    return response and response | {"output": response.get("output") or items}  # Codex's backend leaves it empty.


def _gemini(frames: list[Json], body: bytes) -> Json | None:
    reply: Json = {}
    candidates: dict[int, Json] = {}
    for frame in frames:
        reply |= frame
        for piece in frame.get("candidates") or ():
            candidate = candidates.setdefault(piece.get("index", 0), {"content": {"parts": [], "role": "model"}})
            candidate |= {name: value for name, value in piece.items() if name != "content"}
            for part in (piece.get("content") or {}).get("parts") or ():
                if part.get("functionCall", {}).keys() & {"willContinue", "partialArgs"}:
                    return None
                _add_part(candidate["content"]["parts"], part)
    if not candidates:
        return reply if "promptFeedback" in reply else None
    is_over = all(candidate.get("finishReason") for candidate in candidates.values())
    return reply | {"candidates": list(candidates.values())} if is_over else None


def _add_part(parts: list[Json], part: Json) -> None:
    last = parts[-1] if parts else {}
    goes_on = "text" in part and "text" in last and bool(part.get("thought")) == bool(last.get("thought"))
    if goes_on and not ("thoughtSignature" in part and "thoughtSignature" in last):
        _add(last, part)
    elif part != {"text": ""}:
        parts.append(part)


def _converse(frames: list[Json], body: bytes) -> Json | None:
    reply: Json = {}
    blocks: dict[int, Json] = {}
    for frame in frames:
        match frame:
            case {"contentBlockStart": {"start": piece} as event} | {"contentBlockDelta": {"delta": piece} as event}:
                if isinstance(piece.get("toolResult"), list):
                    piece = {"toolResult": {"content": piece["toolResult"]}}
                _add(blocks.setdefault(event.get("contentBlockIndex", 0), {}), piece)
            case {"messageStop": fields} | {"metadata": fields}:
                reply |= {name: value for name, value in fields.items() if name != "p"}  # Bedrock's padding.
    for block in blocks.values():
        match block:
            case {"toolUse": call}:
                call["input"] = input_of(call.get("input", ""), "complete") or {}
            case {"reasoningContent": {"redactedContent": _}}:
                pass
            case {"reasoningContent": reasoning}:
                block["reasoningContent"] = {"reasoningText": {"text": ""} | reasoning}
            case {"citations": citations}:
                cited = {"content": [{"text": block.get("text", "")}], "citations": citations}
                block.clear()
                block["citationsContent"] = cited
    message = {"role": "assistant", "content": list(blocks.values())}
    return {"output": {"message": message}} | reply if "stopReason" in reply else None


def _add(whole: Json, delta: Json) -> None:
    """Text is joined, objects are merged, and a list's items are added, or merged with those of their `index`."""
    for name, value in delta.items():
        if name == "citation":
            name, value = "citations", [value]
        known = whole.get(name)
        if isinstance(value, list):
            items = whole[name] = [{"type": "text", "text": known}] if known and isinstance(known, str) else known or []
            for item in value:
                _add_item(items, item)
        elif not known:
            whole[name] = known if value is None else value
        elif isinstance(value, dict):
            _add(known, value)
        elif isinstance(value, str) and value and name not in _LABELS:
            whole[name] = known + value if isinstance(known, str) else [*known, {"type": "text", "text": value}]


def _add_item(items: list[Any], item: Any) -> None:
    def goes_on(known: Json) -> bool:
        return known.get("index") == item["index"] and all(
            item.get(label) in (None, "", known.get(label)) for label in ("id", "type")
        )

    if isinstance(item, dict) and "index" in item and (known := next(filter(goes_on, reversed(items)), None)):
        _add(known, item)
    else:
        items.append(item)


_JOINERS: dict[str, Callable[[list[Json], bytes], Json | None]] = {
    "anthropic": _anthropic,
    "openai-chat": _chat,
    "openai-responses": _responses,
    "gemini": _gemini,
    "converse": _converse,
}
