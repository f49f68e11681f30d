"""From a framework's messages back to ours.

A framework has no place for much that providers need back, so each of its messages holds a record of ours. But
frameworks and their users also edit messages, so where the text or the calls differ from the record, they win.
"""

from collections.abc import Sequence
from typing import Any, cast

from turnwire.adapters.building.request import present, text_part
from turnwire.blocks.context import marker
from turnwire.blocks.events import Compacted, Json
from turnwire.blocks.jsontext import dumps, input_of
from turnwire.blocks.messages import Message
from turnwire.integrations.bridge.answer import digest, takes_plain_text


def call_part(id: str, name: str, arguments: str | Json | None) -> Json:
    text = arguments if isinstance(arguments, str) else dumps(arguments or {})
    facts = {"block": id, "id": id, "name": name, "text": text, "input": input_of(text, "complete")}
    return {"type": "tool_call", **facts, "executor": "client"}


def plain_text(text: str) -> Json:
    """A text part. Frameworks have subclasses of `str`, which no encoder takes."""
    return text_part(str.__str__(text))


def said(role: str, parts: list[Json]) -> Message:
    return cast(Message, {"role": role, "content": parts})


def result_message(id: str, parts: Sequence[Json], *, is_error: bool = False) -> Message:
    text = "\n".join(part["text"] for part in parts if part["type"] == "text")
    cache = next((part["cache"] for part in parts if "cache" in part), None)
    media = [part for part in parts if part["type"] != "text"]
    result = present(type="tool_result", block=id, id=id, text=text, is_error=is_error or None, parts=media or None)
    return said("tool", [result | present(cache=cache)])


def reasoning_part(dialect: str, text: str, signature: str, id: str | None) -> Json:
    """Signed reasoning that a framework's own adapter stored."""
    if dialect == "openai-responses":
        summary = [{"type": "summary_text", "text": text}] if text else []
        native = present(type="reasoning", id=id, summary=summary, encrypted_content=signature)
    elif dialect == "gemini":
        native = {"thoughtSignature": signature}
    elif id == "redacted_thinking":
        native = {"type": id, "data": signature}
    else:
        native = {"type": "thinking", "signature": signature}
    return {"type": "reasoning", "text": text, "native": native}


def in_item(part: Json, id: str | None, phase: str | None = None) -> Json:
    """A text or a call for `adopted`, with what OpenAI's own item for it held."""
    return part | {"item": present(id=id, phase=phase)}


def adopted(dialect: str, parts: list[Json]) -> list[Message]:
    """Our messages for one that a framework's own adapter for this dialect wrote, before the user changed to ours."""
    # OpenAI pairs reasoning with the id of the item that it led to, and may refuse either without the other.
    has_reasoning = dialect == "openai-responses" and any(part["type"] == "reasoning" for part in parts)
    for part in parts:
        if (item := part.pop("item", None)) and has_reasoning:
            part.setdefault("native", item)
    message: Any = {"role": "assistant", "content": parts, "dialect": dialect}
    blocks = (part["data"] for part in parts if part["type"] == "native")
    if not (compaction := next((block for block in blocks if block.get("type") == "compaction"), None)):
        return [message]
    return [message, marker(Compacted(summary=compaction.get("content"), kept=1, dialect=dialect))]


def recalled(record: Json | None, texts: Sequence[str], calls: Sequence[Json]) -> list[Message]:
    """Our messages for a framework's assistant message, which shows these texts and these `call_part`s."""
    is_edited = not record or digest("".join(texts)) != record["text"]
    if record and not (is_edited or calls or record["calls"]) and record["messages"]:  # As most of a long history is.
        return [cast(Message, {**message, "content": [*message["content"]]}) for message in record["messages"]]
    shown = [plain_text(text) for text in texts if text]
    if not record or all(message["role"] != "assistant" for message in record["messages"]):
        return [said("assistant", [*shown, *calls])]
    offered = set(record["calls"].values())
    standing = {record["calls"].get(call["id"], call["id"]): call for call in calls}
    messages: list[Any] = [{**message, "content": []} for message in record["messages"]]
    for message, recorded in zip(messages, record["messages"], strict=True):
        for part in recorded["content"]:
            if part.get("block") in offered:
                if call := standing.pop(part["block"], None):
                    message["content"].append(_as_edited(part, call))
            elif not (is_edited and part["type"] == "text" and message["role"] == "assistant"):
                message["content"].append(part)
    last = next(message for message in reversed(messages) if message["role"] == "assistant")["content"]
    last += standing.values()
    if is_edited:
        first_call = next((place for place, part in enumerate(last) if part.get("executor") == "client"), len(last))
        last[first_call:first_call] = shown
    return messages


def _as_edited(recorded: Json, shown: Json) -> Json:
    """The recorded call, with its native id and signature, under the name by which results will look for it."""
    call = {**recorded, "block": shown["block"]}
    is_runnable = isinstance(shown["input"], dict) and call.get("status") != "cut"
    if is_runnable and takes_plain_text(call.get("native")):
        call["text"] = shown["input"].get("__arg1", shown["text"])  # As LangChain holds it.
    elif is_runnable and (shown["name"], shown["input"]) != (call.get("name"), call.get("input")):
        call |= {key: shown[key] for key in ("name", "text", "input")}
    return call
