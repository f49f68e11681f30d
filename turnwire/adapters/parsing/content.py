"""The content of a tool's result, in the forms that Anthropic and MCP give it."""

from typing import Any, NamedTuple

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps


class ResultContent(NamedTuple):
    text: str
    parts: list[Json] | None = None
    """Images and files, as content parts."""
    has_more: bool = False
    """It also held something that is neither."""


def read_content(content: Any) -> ResultContent:
    """Text parts are joined by newlines, and anything that is not a string or a list of parts is its JSON."""
    if content is None or isinstance(content, str):
        return ResultContent(content or "")
    if type(content) is list and len(content) == 1:  # Nearly every result is one text part.
        part = content[0]
        if type(part) is dict and part.get("type") == "text" and type(text := part.get("text")) is str:
            return ResultContent(text)
    if not isinstance(content, list) or not all(isinstance(part, dict) and "type" in part for part in content):
        return ResultContent(dumps(content))
    texts = [part["text"] for part in content if isinstance(part.get("text"), str)]
    parts = [media for part in content if (media := _media(part))]
    return ResultContent("\n".join(texts), parts or None, len(texts) + len(parts) < len(content))


def whole_content(content: Any) -> ResultContent:
    """The same, but with the JSON of it all as the text where text and media would leave something out."""
    read = read_content(content)
    return ResultContent(dumps(content), read.parts) if read.has_more else read


def _media(part: Json) -> Json | None:
    if part["type"] not in ("image", "document"):
        return None
    kind = "image" if part["type"] == "image" else "file"
    source = part.get("source") or part
    if source.get("url"):
        return {"type": kind, "url": source["url"]}
    if source.get("data") and source.get("type") != "text":
        return {"type": kind, "data": source["data"], "media_type": source.get("media_type") or source.get("mimeType")}
    return None
