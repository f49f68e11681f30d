"""The SDK's items, as our messages."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from agents.exceptions import UserError

from turnwire.adapters.building.request import present
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.media import from_url
from turnwire.blocks.messages import Message
from turnwire.integrations.bridge.answer import RECORD
from turnwire.integrations.bridge.history import adopted, call_part, in_item, plain_text, recalled, result_message, said

_DIALECT = "openai-responses"
_LOCAL_CALLS = ("computer_call", "shell_call", "local_shell_call", "apply_patch_call", "custom_tool_call")
_LOCAL_OUTPUTS = tuple(f"{kind}_output" for kind in _LOCAL_CALLS)
_SDK_FIELDS = ("provider_data", "shell_output", "created_by")


@dataclass(slots=True)
class _Assistant:
    """A run of items that make one assistant message."""

    record: Json | None = None
    texts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    parts: list[Json] = field(default_factory=list)
    """All of it in order, for a run that OpenAI's own model wrote."""
    is_foreign: bool = False

    def add(self, item: Json) -> None:
        kind, is_ours = item.get("type", "message"), "provider_data" in item
        self.is_foreign |= not is_ours
        id = None if is_ours else item.get("id")
        if kind == "message":
            content = item["content"]
            texts = [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]
            self.texts += texts
            self.parts += (in_item(plain_text(text), id, item.get("phase")) for text in texts)
        elif kind == "function_call" or (kind in _LOCAL_CALLS and not _is_hosted(item)):
            call = call_part(item["call_id"], item.get("name") or kind, item.get("arguments", item.get("input", "")))
            if kind != "function_call":
                call |= {"native": _bare(item), "input": None}
            self.calls.append(call)
            self.parts.append(in_item(call, id))
        elif kind == "reasoning" and not is_ours:
            self.parts.append({"type": "reasoning", "text": "", "native": item})
        elif not is_ours:  # Ours are in the record.
            self.parts.append({"type": "native", "data": item})

    def messages(self) -> list[Message]:
        if self.record or not any("native" in part or part["type"] == "native" for part in self.parts):
            return recalled(self.record, self.texts, self.calls)
        return adopted(_DIALECT, self.parts)


def history_of(input: str | Iterable[Any]) -> list[Message]:
    history: list[Message] = []
    run = None
    items: Iterable[Any] = [{"role": "user", "content": input}] if isinstance(input, str) else input
    for given in items:
        item = given if isinstance(given, dict) else given.model_dump(exclude_unset=True)
        record, message = (item.get("provider_data") or {}).get(RECORD), _message_of(item)
        is_approval = item.get("type") == "mcp_approval_response"
        if run and (message or is_approval or (record and (run.record or run.is_foreign))):
            history += run.messages()
            run = None
        if message:
            history.append(message)
        elif is_approval:
            _add_approval(history, item)
        else:
            run = run or _Assistant()
            run.record = record or run.record
            run.add(item)
    return [*history, *run.messages()] if run else history


def stored_calls(history: list[Message]) -> list[Message]:
    """Where a history opens with results, a message that stands for their calls, which OpenAI holds."""
    results: list[Any] = [part for message in history for part in message["content"] if message["role"] == "tool"]
    if not results or any(message["role"] == "assistant" for message in history):
        return []
    kinds = ((result.get("native") or {}).get("type", "function_call").removesuffix("_output") for result in results)
    calls = [
        call_part(each["id"], kind, "") | {"native": {"type": kind}} for each, kind in zip(results, kinds, strict=True)
    ]
    return adopted(_DIALECT, calls)


def _add_approval(history: list[Message], item: Json) -> None:
    """It goes with the request that it answers, which would otherwise be denied."""
    last: Any = next((message for message in reversed(history) if message["role"] == "assistant"), None)
    part = {"type": "native", "data": _bare(item)}
    if last:
        last["content"].append(part)
    else:
        history += adopted(_DIALECT, [part])


def _is_hosted(item: Json) -> bool:
    return str((item.get("environment") or {}).get("type")).startswith("container")


def _bare(item: Json) -> Json:
    return {key: value for key, value in item.items() if key not in _SDK_FIELDS}


def _message_of(item: Json) -> Message | None:
    """None for an item that the model wrote."""
    match item:
        case {"type": "function_call_output"}:
            return result_message(item["call_id"], _parts(item["output"]))
        case {"type": kind} if kind in _LOCAL_OUTPUTS and "provider_data" not in item:
            output = item.get("output") or ""
            text = output if isinstance(output, str) else "" if kind == "computer_call_output" else dumps(output)
            message: Any = result_message(item.get("call_id") or item["id"], [plain_text(text)])
            message["content"][0]["native"] = _bare(item)
            return said("tool", message["content"])
        case {"role": "user" | "system" | "developer" as role}:
            return said("user" if role == "user" else "system", _parts(item["content"]))
        case {"type": "item_reference"}:
            raise UserError("turnwire cannot send an item_reference. Pass the item itself.")
    return None


def _parts(content: str | list[Json]) -> list[Json]:
    return [plain_text(content)] if isinstance(content, str) else [_part_of(part) for part in content]


def _part_of(part: Json) -> Json:
    detail = present(detail=part.get("detail") if part.get("detail") != "auto" else None)
    fields = {"fields": {"openai-chat": detail, _DIALECT: detail}} if detail else {}
    match part:
        case {"text": str(text)}:
            return plain_text(text)
        case {"image_url": str(url)}:
            return {**from_url("image", url), **fields}
        case {"file_url": str(url)} | {"file_data": str(url)}:
            url = url if ":" in url else f"data:application/pdf;base64,{url}"
            return {**from_url("file", url), **present(name=part.get("filename"))}
        case {"file_id": str(id)}:
            return {"type": "image" if part.get("type") == "input_image" else "file", "file_id": id, **fields}
    raise UserError(f"This {part.get('type')!r} part holds no text, URL, file id or data that turnwire could send.")
