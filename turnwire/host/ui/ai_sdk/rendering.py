"""The AI SDK's messages: one from the assistant for each of the user's, with a part for each block."""

from collections.abc import Iterable
from typing import Any, cast

from turnwire.blocks.events import Json, Waiting
from turnwire.blocks.media import media_type_of, url_of
from turnwire.blocks.messages import History, MediaPart
from turnwire.host.ui.run_request import question_id, without_none
from turnwire.host.ui.shown import Block, Result, exchanges

CUT_CALL = "The call was cut off before its arguments were whole."


def messages(history: History, waiting: Iterable[Waiting] = (), *, details: bool = False) -> list[Json]:
    """A whole history as the chat's `messages`. `details` shows what failed tools said."""
    questions = {item.block: item for item in waiting}
    found: list[Json] = []
    for exchange in exchanges(history, details):
        if exchange.input:
            parts = [_user_part(part) for part in exchange.input]
            found.append({"id": f"user-{exchange.number}", "role": "user", "parts": parts})
        if exchange.replies:
            parts = [part for reply in exchange.replies for part in _step(reply, questions)]
            found.append({"id": reply_id(exchange.number), "role": "assistant", "parts": parts})
    return found


def reply_id(number: int) -> str:
    return f"assistant-{number}"


def part_type(block: Block) -> str:
    return "reasoning" if block.kind == "reasoning" else "text"


def marks(block: Block) -> Json:
    return {"providerMetadata": {"turnwire": block.marks}} if block.marks else {}


def sources(block: Block) -> list[Json]:
    """These are both chunks and parts."""
    return [{"type": "source-url", "sourceId": f"{block.id}-{n}", **page} for n, page in enumerate(block.sources)]


def call_input(call: Block) -> Any:
    return call.text if call.input is None else call.input


def outcome(result: Result) -> Json:
    """The fields that hold a result, in a chunk or a part."""
    if result.is_error:
        return {"errorText": result.text}
    if not (result.media or result.truncated):
        return {"output": result.text}
    files = [_file(part) for part in result.media]
    return {"output": without_none(text=result.text, files=files or None, truncated=result.truncated or None)}


def _step(blocks: list[Block], questions: dict[str, Waiting]) -> list[Json]:
    parts: list[Json] = [{"type": "step-start"}]
    for block in blocks:
        if block.kind == "tool_call":
            parts.append(_call_part(block, questions.get(block.id)))
        else:
            parts += [{"type": part_type(block), "text": block.text, "state": "done", **marks(block)}, *sources(block)]
    return parts


def _call_part(call: Block, waiting: Waiting | None) -> Json:
    part = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call_input(call)}
    part |= without_none(providerExecuted=call.by_provider or None)
    if call.result:
        return part | outcome(call.result) | {"state": "output-error" if call.result.is_error else "output-available"}
    if call.is_cut:
        return part | {"state": "output-error", "errorText": CUT_CALL}
    if waiting:
        approval = {"id": question_id(waiting), "descriptor": {"kind": waiting.kind}, "requestReason": waiting.prompt}
        return part | {"state": "approval-requested", "approval": approval}
    return part | {"state": "input-available"}


def _user_part(part: Json) -> Json:
    return {"type": "text", "text": part["text"]} if part["type"] == "text" else _file(part)


def _file(part: Json) -> Json:
    media = cast(MediaPart, part)
    media_type = media_type_of(media) or ("image/*" if part["type"] == "image" else "application/octet-stream")
    return without_none(type="file", mediaType=media_type, url=url_of(media), filename=part.get("name"))
