"""From a framework's messages back to ours.

A framework has no place for much that providers need back, so each of its messages holds a record of ours. But
frameworks and their users also edit messages, so where the text or the calls differ from the record, they win.
"""

from collections.abc import Sequence
from typing import Any, cast

from turnwire.adapters.settings import present
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps, input_of
from turnwire.blocks.messages import Message
from turnwire.integrations.bridge.answer import digest


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def call_part(id: str, name: str, arguments: str | Json | None) -> Json:
    text = arguments if isinstance(arguments, str) else dumps(arguments or {})
    facts = {"block": id, "id": id, "name": name, "text": text, "input": input_of(text, "complete")}
    return {"type": "tool_call", **facts, "executor": "client"}


def said(role: str, parts: list[Json]) -> Message:
    return cast(Message, {"role": role, "content": parts})


def result_message(id: str, parts: Sequence[Json], *, is_error: bool = False) -> Message:
    text = "\n".join(part["text"] for part in parts if part["type"] == "text")
    media = [part for part in parts if part["type"] != "text"]
    result = present(type="tool_result", block=id, id=id, text=text, is_error=is_error or None, parts=media or None)
    return said("tool", [result])


def recalled(record: Json | None, texts: Sequence[str], calls: Sequence[Json]) -> list[Message]:
    """Our messages for a framework's assistant message, which shows these texts and these `call_part`s."""
    shown = [text_part(text) for text in texts if text]
    if not record or not record["messages"]:
        return [said("assistant", [*shown, *calls])]
    messages: list[Any] = [{**message, "content": list(message["content"])} for message in record["messages"]]
    last = next(message for message in reversed(messages) if message["role"] == "assistant")
    if digest("".join(texts)) != record["text"]:
        for message in messages:
            message["content"] = [part for part in message["content"] if part["type"] != "text"]
        first_call = next((place for place, part in enumerate(last["content"]) if _is_ours(part)), len(last["content"]))
        last["content"][first_call:first_call] = shown
    standing = {record["calls"].get(call["id"], call["id"]): call for call in calls}
    for message in messages:
        message["content"] = [
            _as_edited(part, standing.pop(part["block"])) if _is_ours(part) else part
            for part in message["content"]
            if not _is_ours(part) or part["block"] in standing
        ]
    last["content"] += standing.values()
    return messages


def _is_ours(part: Json) -> bool:
    return bool(part["type"] == "tool_call" and part["executor"] == "client")


def _as_edited(recorded: Json, shown: Json) -> Json:
    """The recorded call, with its native id and signature, under the name by which results will look for it."""
    call = {**recorded, "block": shown["block"]}
    is_runnable = isinstance(shown["input"], dict) and call.get("status") != "cut"
    if is_runnable and (shown["name"], shown["input"]) != (call.get("name"), call.get("input")):
        call |= {key: shown[key] for key in ("name", "text", "input")}
    return call
