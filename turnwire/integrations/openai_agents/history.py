"""The SDK's input items as our messages."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from agents.exceptions import UserError

from turnwire.adapters.settings import present
from turnwire.blocks.events import Json
from turnwire.blocks.media import from_url
from turnwire.blocks.messages import Message
from turnwire.integrations.bridge.answer import RECORD
from turnwire.integrations.bridge.history import call_part, recalled, result_message, said, text_part


@dataclass(slots=True)
class _Assistant:
    """A run of items that make one assistant message."""

    record: Json | None
    texts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)

    def add(self, item: Json) -> None:
        if item.get("type") == "function_call":
            self.calls.append(call_part(item["call_id"], item["name"], item["arguments"]))
        elif isinstance(item["content"], str):
            self.texts.append(item["content"])
        else:
            self.texts += [part["text"] for part in item["content"] if "text" in part]


def history_of(input: str | Iterable[Any]) -> list[Message]:
    entries: list[_Assistant | Message] = []
    items: Iterable[Any] = [{"role": "user", "content": input}] if isinstance(input, str) else input
    for given in items:
        item = given if isinstance(given, dict) else given.model_dump(exclude_unset=True)
        if item.get("type") == "function_call" or item.get("role") == "assistant":
            record, last = (item.get("provider_data") or {}).get(RECORD), entries[-1] if entries else None
            if record or not isinstance(last, _Assistant):
                entries.append(last := _Assistant(record))
            last.add(item)
        elif item.get("type") != "reasoning":  # Ours is in the record, and another model's is of no use.
            entries.append(_message_of(item))
    history: list[Message] = []
    for entry in entries:
        history += recalled(entry.record, entry.texts, entry.calls) if isinstance(entry, _Assistant) else [entry]
    return history


def _message_of(item: Json) -> Message:
    match item:
        case {"type": "function_call_output"}:
            return result_message(item["call_id"], _parts(item["output"]))
        case {"role": "user" | "system" | "developer" as role}:
            return said("user" if role == "user" else "system", _parts(item["content"]))
    raise UserError(f"turnwire cannot send an item of type {item.get('type')!r}, which only OpenAI's own model reads.")


def _parts(content: str | list[Json]) -> list[Json]:
    return [text_part(content)] if isinstance(content, str) else [_part_of(part) for part in content]


def _part_of(part: Json) -> Json:
    match part:
        case {"text": str(text)}:
            return text_part(text)
        case {"image_url": str(url)}:
            return dict(from_url("image", url))
        case {"file_url": str(url)} | {"file_data": str(url)}:
            url = url if ":" in url else f"data:application/pdf;base64,{url}"
            return {**from_url("file", url), **present(name=part.get("filename"))}
    raise UserError(f"This {part.get('type')!r} part holds no text, URL or data that turnwire could send.")
