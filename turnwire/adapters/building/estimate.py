"""A request's size in tokens, estimated with no tokenizer. It is cheap enough to ask before every hop."""

import base64
import re
from collections.abc import Mapping
from math import ceil
from struct import error as StructError
from struct import unpack_from
from typing import Any

from turnwire.adapters.building.request import Request
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.media import TEXT_TYPES
from turnwire.blocks.messages import Message, parts_of, shown_text

FRAMING = 4
"""What a wire wraps each message, call or result in."""
IMAGE = 1600
"""The most that an image takes, since the APIs scale larger ones down. One of unknown size counts as that."""
PIXELS_A_TOKEN = 750
PAGE = 2000
"""A page of a PDF, which the model gets both as text and as an image."""
_HEADER = 2**16
"""The characters of base64 within which a JPEG states its size, unless it carries a large thumbnail."""

# A kind of UTF-8 byte, and the tokens that one adds. A character outside ASCII is counted by its first byte.
_WEIGHTS = (
    (bytes(range(65, 91)), 0.4),  # Capitals, which also mark identifiers and base64.
    (b"0123456789", 0.7),
    (b"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~\n", 0.6),
    (b" \t\r", 0.15),
    (bytes(range(0xC2, 0xCE)), 1.2),  # Latin letters with accents, which split their word.
    (bytes(range(0xCE, 0xE1)), 0.45),  # Greek, Cyrillic, Hebrew, Arabic, the Indic scripts and Thai.
    (bytes(range(0xE1, 0xF0)), 0.9),  # Chinese, Japanese, Korean and symbols.
    (bytes(range(0xF0, 0xF8)), 2.0),  # Emoji.
    (bytes(range(97, 123)), 0.21),
)
_KINDS = bytes(next((kind for kind, (of, _) in enumerate(_WEIGHTS) if byte in of), 255) for byte in range(256))
_SAMPLES, _SAMPLE = 32, 128


def estimate_tokens(request: Request) -> int:
    """Estimate the input tokens of a request: its system text, tools, output schema and history."""
    tools = [[tool.name, tool.description, tool.parameters] for tool in request.tools]
    definitions = [each for each in (*tools, *request.native_tools, request.output_schema) if each]
    fixed = text_tokens(request.system or "") + sum(FRAMING + text_tokens(dumps(each)) for each in definitions)
    return FRAMING + fixed + sum(map(message_tokens, request.history))


def message_tokens(message: Message) -> int:
    """Estimate what one message adds to a request."""
    return FRAMING + sum(map(_part_tokens, parts_of(message)))


def text_tokens(text: str) -> int:
    """Estimate the tokens of a text, in any script. A long one is judged by evenly spaced samples."""
    sample = text
    if len(text) > _SAMPLES * _SAMPLE:
        sample = "".join(text[start : start + _SAMPLE] for start in range(0, len(text), len(text) // _SAMPLES))
    kinds = sample.encode(errors="replace").translate(_KINDS)
    tokens = sum(weight * kinds.count(kind) for kind, (_, weight) in enumerate(_WEIGHTS))
    return ceil(tokens * len(text) / len(sample)) if text else 0


def _part_tokens(part: Mapping[str, Any]) -> int:
    match part["type"]:
        case "image":
            size = _image_size(part.get("data", ""))
            return min(max(ceil(size[0] * size[1] / PIXELS_A_TOKEN), 85), IMAGE) if size else IMAGE
        case "file":
            return _file_tokens(part.get("data", ""), part.get("media_type") or "")
        case "tool_call":
            return FRAMING + text_tokens(f"{part.get('name')} {part.get('text') or dumps(part.get('input'))}")
        case "tool_result":
            return FRAMING + text_tokens(shown_text(part)) + sum(map(_part_tokens, part.get("parts") or ()))
        case "native":
            return min(text_tokens(dumps(part.get("data"))), PAGE)  # A large one is media, or encrypted.
    return text_tokens(part.get("text", ""))


def _file_tokens(data: str, media_type: str) -> int:
    size = len(data) * 3 // 4
    if not data:
        return PAGE
    if media_type.startswith(TEXT_TYPES):
        head = _decoded(data[:_HEADER])
        return text_tokens(head.decode(errors="ignore")) * size // max(len(head), 1)
    if media_type.startswith(("audio/", "video/")):  # Gemini takes 32 tokens a second of sound, and 300 of video.
        return ceil(size / (500 if media_type.startswith("audio/") else 1000))
    # A PDF states its pages at either end, unless it has compressed that too.
    ends = _decoded(data[:_HEADER]) + _decoded(data[max(len(data) - _HEADER, 0) // 4 * 4 :])
    counts = re.findall(rb"/Type ?/Pages\b[^>]{0,9999}?/Count (\d{1,5})|/Linearized [^>]{0,200}/N (\d{1,5})", ends)
    return PAGE * max((int(b"".join(count)) for count in counts), default=ceil(size / 50_000))


def _image_size(data: str) -> tuple[int, ...] | None:
    """The width and the height, in either order, of a PNG, a GIF or a JPEG."""
    head = _decoded(data[:32])
    try:
        if head.startswith(b"\x89PNG"):
            return unpack_from(">II", head, 16)
        if head.startswith(b"GIF8"):
            return unpack_from("<HH", head, 6)
        if head.startswith(b"\xff\xd8"):
            head, place = _decoded(data[:_HEADER]), 2
            while (segment := unpack_from(">HH", head, place))[0] not in (0xFFC0, 0xFFC1, 0xFFC2):
                place += 2 + segment[1]
            return unpack_from(">HH", head, place + 5)
    except StructError:
        pass
    return None


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        return b""
