"""A history as the messages of a Converse request."""

import mimetypes
import re
from collections.abc import Iterator
from typing import Any

from turnwire.adapters.building.caching import marked
from turnwire.adapters.building.history import HostedResult, PairedCall, PromptStep, ReplyStep, Step
from turnwire.adapters.models.catalog import info_for
from turnwire.adapters.models.formats import CONVERSE_FORMATS
from turnwire.adapters.models.info import ModelInfo
from turnwire.blocks.events import Json
from turnwire.blocks.media import is_image, named_text
from turnwire.blocks.messages import MediaPart

_RECEIVED = "I have the results."
"""Said for the model, where results may not share a message with what follows them."""
_ATTACHED = "See the attached file."
_NO_OUTPUT = "(no output)"
_FORMATS = CONVERSE_FORMATS | {"text/plain": "txt", "text/csv": "csv", "text/html": "html", "text/markdown": "md"}
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9()\[\]-]+")


class MessageWriter:
    """Spells one request's messages.

    Args:
        has_tools: The request has a `toolConfig`. Converse refuses calls and results without one, so they become text.
    """

    def __init__(self, model: str, info: ModelInfo, *, has_tools: bool) -> None:
        self._model, self._info, self._has_tools = model, info, has_tools
        self._messages: list[Json] = []
        self._names: set[str] = set()

    def messages(self, steps: list[Step]) -> list[Json]:
        for step in steps:
            if isinstance(step, PromptStep):
                self._add(step.role, self.prompt(step.parts))
                continue
            self._add("assistant", self.reply(step))
            if step.calls:
                self._add_results(step)
        last = self._messages[-1]
        if last["role"] == "assistant" and "text" in last["content"][-1]:  # It may not end in whitespace.
            last["content"][-1]["text"] = last["content"][-1]["text"].rstrip()
        return self._messages

    def prompt(self, parts: list[Any]) -> list[Json]:
        """A user's text, images and files as content blocks."""
        blocks = [
            marked({"text": part["text"]} if "text" in part else self._media(part), part, self._info)
            for part in parts
            if "text" not in part or part["text"].strip()
        ]
        if _holds(blocks, "document") and not _holds(blocks, "text"):  # "A text block must be included".
            blocks.insert(0, {"text": _ATTACHED})
        return blocks

    def reply(self, step: ReplyStep) -> list[Json]:
        """A model's message as content blocks. The calls come last, since their results must follow at once."""
        blocks = list(self._said(step))
        if not self._has_tools:
            blocks += ({"text": f"[Call {call.id} to {call.name}: {call.arguments}]"} for call in step.calls)
        elif self._info.alternates and step.calls:
            # Such models say "Conversation blocks and tool use blocks cannot be provided in the same turn".
            blocks = [_use(call) for call in step.calls]
        else:
            blocks += map(_use, step.calls)
        while blocks and "reasoningContent" in blocks[-1]:  # An abort can leave this, and a message may not end in it.
            blocks.pop()
        return blocks

    def _said(self, step: ReplyStep) -> Iterator[Json]:
        is_own = self._is_own(step)
        keeps_hosted = is_own and self._has_tools
        for part in step.parts:
            if isinstance(part, PairedCall):
                if keeps_hosted and part.hosted and _answers_inside(step, part):
                    yield _use(part, type="server_tool_use")
            elif isinstance(part, HostedResult):
                if keeps_hosted and any(part.call is other for other in step.parts):
                    yield {"toolResult": {**part.native, "toolUseId": part.call.id}}
            elif part["type"] == "reasoning":
                # A signature does not hold once the calls beside it have become text.
                if is_own and (self._has_tools or not step.calls) and (content := _reasoning(part)):
                    yield {"reasoningContent": content}
            elif part["type"] != "native" and part["text"].strip():
                yield marked({"text": part["text"]}, part, self._info)

    def _is_own(self, step: ReplyStep) -> bool:
        """Bedrock serves many makers at one address, and each refuses the others' signatures and tools."""
        writer, form = step.message.get("model"), self._info.converse_form
        if not step.own or writer in (None, self._model):
            return step.own
        return form in ("claude", "nova") and form == info_for(writer, self._info.vendor, "converse").converse_form

    def _add(self, role: str, blocks: list[Json]) -> None:
        """Roles must alternate, so neighbours of one role share a message."""
        if not blocks:
            return
        last = self._messages[-1] if self._messages else None
        if last and last["role"] == role == "user" and "toolResult" in last["content"][0] and self._must_part(blocks):
            self._add("assistant", [{"text": _RECEIVED}])
        elif last and last["role"] == role:
            last["content"] += blocks
            return
        self._messages.append({"role": role, "content": blocks})

    def _must_part(self, blocks: list[Json]) -> bool:
        """Some models take nothing beside a result, and only Nova takes a document there."""
        return self._info.alternates or (self._info.converse_form != "nova" and _holds(blocks, "document"))

    def _add_results(self, step: ReplyStep) -> None:
        results, attached = [], []
        for call in step.calls:
            content = [{"text": call.output}] if call.output.strip() else []
            outside: list[Json] = []
            for block in map(self._media, call.media):
                (content if self._fits_inside(block, call) else outside).append(block)
            results.append(marked(self._result(call, content or [{"text": _NO_OUTPUT}]), call.result, self._info))
            attached += [{"text": f"The result of call {call.id} includes:"}, *outside] if outside else []
        self._add("user", results)
        self._add("user", attached)

    def _fits_inside(self, block: Json, call: PairedCall) -> bool:
        info = self._info
        if "text" in block:
            return True
        takes_kind = "image" in block or ("document" in block and info.converse_form == "claude")
        return takes_kind and self._has_tools and info.media_in_results and not call.is_error

    def _result(self, call: PairedCall, content: list[Json]) -> Json:
        if not self._has_tools:
            text = "\n".join(block["text"] for block in content)
            return {"text": f"[{'Error' if call.is_error else 'Result'} of call {call.id}: {text}]"}
        result: Json = {"toolUseId": call.id, "content": content}
        if call.is_error and self._info.result_status:
            result["status"] = "error"
        elif call.is_error:
            content[0]["text"] = f"Error: {content[0]['text']}"
        return {"toolResult": result}

    def _media(self, part: MediaPart) -> Json:
        # As text, since not every model takes a document, and a request may hold only five.
        if (text := named_text(part)) is not None:
            return {"text": text if text.strip() else "(an empty file)"}
        if "url" in part:
            raise ValueError(f"Converse cannot fetch this {part['type']} by its URL. Pass its path or its bytes.")
        media_type = part.get("media_type") or mimetypes.guess_type(part["file_id"])[0] or ""
        if "file_id" in part and media_type not in _FORMATS:
            media_type = "image/png" if is_image(part) else "application/pdf"
        if media_type not in _FORMATS:
            raise ValueError(f"Converse has no format for {media_type}.")
        source = {"s3Location": {"uri": part["file_id"]}} if "file_id" in part else {"bytes": part["data"]}
        block, kind = {"format": _FORMATS[media_type], "source": source}, media_type.partition("/")[0]
        if kind in ("image", "video", "audio"):
            return {kind: block}
        return {"document": {"name": self._unique_name(part.get("name", "")), **block}}

    def _unique_name(self, name: str) -> str:
        """A name has no dot and no run of spaces, and is not used twice. It depends only on the names before it."""
        stem = _NOT_IN_A_NAME.sub(" ", name)[:180].strip() or "Document"
        name, count = stem, 1
        while name in self._names:
            count += 1
            name = f"{stem} ({count})"
        self._names.add(name)
        return name


def _holds(blocks: list[Json], kind: str) -> bool:
    return any(kind in block for block in blocks)


def _answers_inside(step: ReplyStep, call: PairedCall) -> bool:
    return any(isinstance(part, HostedResult) and part.call is call for part in step.parts)


def _use(call: PairedCall, **facts: str) -> Json:
    return {"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.input, **facts}}


def _reasoning(part: Json) -> Json | None:
    """Only signed reasoning goes back. The models that sign none refuse it, or have no use for it."""
    native = {} if part.get("status") == "cut" else part.get("native") or {}
    if native.get("redactedContent"):
        return {"redactedContent": native["redactedContent"]}
    if native.get("signature"):
        return {"reasoningText": {"text": part["text"], "signature": native["signature"]}}
    return None
