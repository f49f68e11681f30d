"""Messages in the style of Chat Completions, to and from ours."""

import re
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, cast

from turnwire.adapters.building.caching import marked
from turnwire.adapters.building.history import IdRule, PairedCall, PromptStep, ReplyStep, Step, Target, arrange
from turnwire.adapters.building.request import own_fields, present, text_part
from turnwire.adapters.models.info import UNKNOWN, ModelInfo
from turnwire.adapters.models.vendors import COMPATIBLE, Vendor
from turnwire.adapters.wires.openai_chat.fields import with_breakpoint
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps, input_of
from turnwire.blocks.media import from_url, is_image, media_type_of, named_text, url_of
from turnwire.blocks.messages import History, Message

IDS = IdRule(re.compile(r".{1,40}"), stem=31)
_NOT_IN_A_NAME = re.compile(r"[\s<|\\/>]")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_NATIVE_FIELDS = ("reasoning_details", "reasoning_opaque", "audio")


def to_openai(history: History) -> list[Json]:
    """A history, or the newest part of one, as Chat Completions messages.

    Calls in the last message stay unanswered, so that a loop of your own can append their results.
    """
    unsigned = [cast(Message, {**m, "issuer": None}) if isinstance(m, dict) else m for m in history]
    steps = arrange(unsigned, Target("openai-chat", None, IDS))
    if steps and isinstance(last := steps[-1], ReplyStep):
        last.calls = [call for call in last.calls if call.result]
    leading = takewhile(lambda message: message["role"] == "tool", history)
    results: list[Any] = [part for message in leading for part in message["content"]]
    earlier_calls = [
        PairedCall({"type": "tool_call"}, id=part["id"], result=part) for part in results if part.get("id")
    ]
    return _results(earlier_calls, _part) + spell(steps)


def spell(steps: list[Step], vendor: Vendor = COMPATIBLE, info: ModelInfo = UNKNOWN) -> list[Json]:
    messages: list[Json] = []
    mark = marked if vendor.cache_control else with_breakpoint

    def encode(part: Any) -> Json:
        return mark(_part(part, vendor), part, info)

    for step in steps:
        if isinstance(step, PromptStep):
            messages.append({"role": step.role, "content": step.content(encode), **_speaker(step)})
        elif message := _assistant(step, vendor):
            messages.append(message | _speaker(step))
            messages += _results(step.calls, encode)
    return messages


def _speaker(step: Step) -> Json:
    name = step.message and step.message.get("speaker")
    return {"name": _NOT_IN_A_NAME.sub("_", name)} if name else {}


def _assistant(reply: ReplyStep, vendor: Vendor) -> Json | None:
    texts, calls = [], []
    reasoning: dict[str, str] = {}
    for part in reply.parts:
        if isinstance(part, PairedCall):
            calls += [] if part.hosted else [_call(part, reply)]
        elif isinstance(part, dict) and part["type"] == "reasoning":
            field = reply.native(part).get("field", "reasoning_content")
            if (taken := vendor.reasoning_fields) is not None and field not in taken:  # As in an imported history.
                field = taken[0] if taken else "none"
            reasoning[field] = reasoning.get(field, "") + part["text"]
        elif isinstance(part, dict) and part["type"] != "native":
            texts.append(part["text"])
    text = ("" if reply.own else "\n\n").join(texts)  # This wire's own blocks were one string to begin with.
    if not calls and not text.strip():
        return None
    message: Json = {"role": "assistant", "content": text or None}
    if reply.own:
        message |= _reasoning(reasoning, text, reply.native(reply.message))
    if calls:
        message["tool_calls"] = calls
        if vendor.needs_reasoning and not message.get("reasoning_content"):
            message["reasoning_content"] = message.pop("reasoning", None) or " "  # Kimi takes "" for missing.
    return message


def _reasoning(reasoning: dict[str, str], text: str, native: Json) -> Json:
    """Reasoning goes back the way that it came."""
    fields: Json = {field: reasoning[field] for field in _REASONING_FIELDS if field in reasoning}
    fields |= {key: native[key] for key in _NATIVE_FIELDS if native.get(key)}
    if "reasoning_details" in fields:
        fields["reasoning_details"] = [detail for detail in fields["reasoning_details"] if not _is_unsigned(detail)]
        fields.pop("reasoning", None)  # It is a gateway's unsigned copy of the details.
    if "think_tags" in reasoning:
        fields["content"] = f"<think>{reasoning['think_tags']}</think>{text}"
    elif "content" in reasoning:
        thinking = {"type": "thinking", "thinking": [text_part(reasoning["content"])]}
        fields["content"] = [thinking, text_part(text)] if text else [thinking]
    return fields


def _is_unsigned(detail: Json) -> bool:
    """A gateway passes Claude's thinking on, and Claude refuses it without its signature."""
    from_claude = (detail.get("format") or "").startswith("anthropic")
    return from_claude and detail.get("type") == "reasoning.text" and not detail.get("signature")


def _call(call: PairedCall, reply: ReplyStep) -> Json:
    native = reply.native(call.part)
    if native.get("type") == "custom":
        return {**native, "id": call.id, "custom": {"name": call.name, "input": call.part.get("text", "")}}
    return {**native, "id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _results(calls: list[PairedCall], encode: Callable[[Any], Json]) -> list[Json]:
    """A tool message holds only text, so images and files follow in a user message."""
    messages: list[Json] = []
    attached: list[Json] = []
    for call in calls:
        cache = call.result and call.result.get("cache")
        content = [encode({**text_part(call.output), "cache": cache})] if cache and call.output else call.output
        messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
        if call.media:
            attached += [text_part(f"The result of call {call.id} includes:"), *map(encode, call.media)]
    return [*messages, {"role": "user", "content": attached}] if attached else messages


def _part(part: Any, vendor: Vendor = COMPATIBLE) -> Json:
    if part["type"] == "text":
        return text_part(part["text"])
    media_type = media_type_of(part) or ""
    if "file_id" in part:
        return {"type": "file", "file": {"file_id": part["file_id"]}}
    if is_image(part):
        return {"type": "image_url", "image_url": {"url": url_of(part), **own_fields(part, "openai-chat")}}
    if (text := named_text(part)) is not None:
        return text_part(text)
    if media_type.startswith("audio/") and "data" in part:
        sound = "mp3" if media_type == "audio/mpeg" else media_type.removeprefix("audio/").removeprefix("x-")
        return {"type": "input_audio", "input_audio": {"data": part["data"], "format": sound}}
    if media_type.startswith("video/"):
        return {"type": "video_url", "video_url": {"url": url_of(part)}}
    if vendor.document_urls:
        return {"type": "document_url", "document_url": url_of(part)}
    return {"type": "file", "file": {"filename": part.get("name", "document.pdf"), "file_data": url_of(part)}}


def from_openai(messages: Iterable[Any]) -> list[Message]:
    """Chat Completions messages, as dicts or as the SDK's objects, as a history."""
    history: list[Any] = []
    for index, given in enumerate(messages):
        try:
            message = _read_message(given.model_dump(exclude_none=True) if hasattr(given, "model_dump") else given)
        except KeyError as error:
            raise ValueError(f"OpenAI message {index} lacks the key {error}.") from error
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"OpenAI message {index} cannot be read: {error}") from error
        if message["role"] == "tool" and history and history[-1]["role"] == "tool":
            history[-1]["content"] += message["content"]
        else:
            history.append(message)
    return history


def _read_message(message: Json) -> Json:
    role, content = message["role"], message.get("content") or []
    parts = [text_part(content)] if isinstance(content, str) else [_read_part(part) for part in content]
    if role in ("system", "developer", "user"):
        return {"role": "user" if role == "user" else "system", "content": parts}
    if role == "tool":
        text = "".join(part["text"] for part in parts if "text" in part)
        media = [part for part in parts if "text" not in part]
        result = present(type="tool_result", id=message["tool_call_id"], text=text, parts=media or None)
        return {"role": "tool", "content": [result]}
    if role != "assistant" or message.get("function_call"):
        raise ValueError("only system, developer, user, assistant and tool messages with tool_calls convert.")
    if field := next((field for field in _REASONING_FIELDS if message.get(field)), None):
        parts.insert(0, {"type": "reasoning", "text": message[field], "native": {"field": field}})
    if message.get("refusal"):
        parts.append({"type": "refusal", "text": message["refusal"]})
    parts += map(_read_call, message.get("tool_calls") or ())
    native = {key: message[key] for key in _NATIVE_FIELDS if message.get(key)}
    if "audio" in native:
        native["audio"] = {"id": native["audio"]["id"]}
    has_native = native or any("native" in part for part in parts)
    return present(role=role, content=parts, dialect="openai-chat" if has_native else None, native=native or None)


def _read_part(part: Json) -> Any:
    kind = part["type"]
    body: Any = part.get(kind)
    match kind, body:
        case (("text" | "refusal"), str()):
            return {"type": kind, "text": body}
        case "thinking", list():
            text = "".join(chunk["text"] for chunk in body)
            return {"type": "reasoning", "text": text, "native": {"field": "content"}}
        case ("image_url", {"url": str(url)}) | ("image_url", str(url)):
            return from_url("image", url)
        case "input_audio", {"data": data, "format": sound}:
            return {"type": "file", "data": data, "media_type": "audio/mpeg" if sound == "mp3" else f"audio/{sound}"}
        case "file", {"file_id": str(file_id)}:
            return {"type": "file", "file_id": file_id}
        case "file", {"file_data": str(data)}:
            url = data if ":" in data else f"data:application/pdf;base64,{data}"
            return {**from_url("file", url), **present(name=body.get("filename"))}
    raise ValueError(f"its {kind!r} part holds no text, URL or data that another provider could use.")


def _read_call(call: Json) -> Json:
    native = {key: value for key, value in call.items() if key not in ("id", "type", "index", "function", "custom")}
    if call.get("type") == "custom":
        name, text, native = call["custom"]["name"], call["custom"]["input"], {**native, "type": "custom"}
    else:
        name, text = call["function"]["name"], call["function"].get("arguments") or ""
    text = text if isinstance(text, str) else dumps(text)
    facts = present(id=call.get("id"), name=name, text=text, input=input_of(text, "complete"), native=native or None)
    return {"type": "tool_call", **facts, "executor": "client"}
