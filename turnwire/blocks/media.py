"""Images and files as content parts."""

import base64
import mimetypes
import re
from os import PathLike
from pathlib import Path
from typing import Literal
from urllib.parse import unquote_to_bytes, urlsplit

from turnwire.blocks.messages import MediaPart

Source = str | PathLike[str] | bytes

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_SIGNATURES = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBP": "image/webp",
    rb"%PDF-": "application/pdf",
    rb"....ftyp(hei[cxms]|hev[cx])": "image/heic",
    rb"....ftypavi[fs]": "image/avif",
    rb"....ftypm[is]f1": "image/heif",
    rb"II\*\x00|MM\x00\*": "image/tiff",
    rb"BM....\x00\x00\x00\x00": "image/bmp",
}
_ALIASES = {"image/jpg": "image/jpeg", "audio/mp3": "audio/mpeg", "audio/wave": "audio/wav"}
TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml", "application/x-yaml")


def image(source: Source | None = None, *, media_type: str | None = None, file_id: str | None = None) -> MediaPart:
    """Make an image part from a `source`: a path, which is read now, bytes, or a URL, which the provider fetches.

    `media_type` is needed only where the bytes and the name do not show it. In place of a source, `file_id` names an
    image that you have uploaded to the provider.
    """
    part = _part("image", source, media_type, file_id)
    if "data" in part and not part["media_type"].startswith("image/"):
        raise ValueError(f"This is {part['media_type']}, not an image. Use file() for it.")
    return part


def file(
    source: Source | None = None, *, media_type: str | None = None, name: str | None = None, file_id: str | None = None
) -> MediaPart:
    """Make a part for a PDF or other file from a `source`: a path, bytes or a URL.

    `name` is what the model sees it called. `media_type` is needed only where the bytes and the name do not show it.
    In place of a source, `file_id` names a file that you have uploaded to the provider.
    """
    part = _part("file", source, media_type, file_id)
    if name := name or (None if source is None or isinstance(source, bytes) or _is_url(source) else Path(source).name):
        part["name"] = name
    return part


def from_url(kind: Literal["image", "file"], url: str) -> MediaPart:
    """The part that a URL names or, as a data URL, holds. It never opens a file."""
    if not url.startswith("data:"):
        return {"type": kind, "url": url}
    header, _, data = url.removeprefix("data:").partition(",")
    if not header.endswith(";base64"):
        data = base64.b64encode(unquote_to_bytes(data)).decode()
    return {"type": kind, "data": data, "media_type": header.partition(";")[0] or "text/plain"}


def url_of(part: MediaPart) -> str:
    return part.get("url") or part.get("file_id") or f"data:{part['media_type']};base64,{part['data']}"


def media_type_of(part: MediaPart) -> str | None:
    """As stated, or else as the URL's ending suggests."""
    return part.get("media_type") or mimetypes.guess_type(urlsplit(part.get("url", "")).path)[0]


def is_image(part: MediaPart) -> bool:
    return part["type"] == "image" or (media_type_of(part) or "").startswith("image/")


def real_type(part: MediaPart) -> str:
    """The type of a part with data. The bytes come before the label, since APIs refuse a JPEG that is called a PNG."""
    stated = part["media_type"].partition(";")[0].strip().lower()
    if stated.startswith("text/"):
        return stated
    try:
        return _signed_type(base64.b64decode(part["data"][:24], validate=True)) or _ALIASES.get(stated, stated)
    except ValueError:
        raise ValueError(f"The data of this {part['type']} is not base64.") from None


def file_text(part: MediaPart) -> str | None:
    """What a text file says, or None for any other part."""
    if "data" in part and part["media_type"].startswith(TEXT_TYPES):
        try:
            return base64.b64decode(part["data"]).decode("utf-8-sig")
        except ValueError as error:
            raise ValueError(f"{part.get('name', 'A text file')} is not UTF-8 text: {error}") from error
    return None


def named_text(part: MediaPart) -> str | None:
    """What a text file says, under its name, for a wire that takes it only as text."""
    text = file_text(part)
    return f"{part['name']}:\n{text}" if text is not None and "name" in part else text


def _signed_type(data: bytes) -> str | None:
    return next((found for signature, found in _SIGNATURES.items() if re.match(signature, data, re.DOTALL)), None)


def _is_url(source: Source) -> bool:
    return isinstance(source, str) and (source.startswith("data:") or bool(_URL.match(source)))


def _part(
    kind: Literal["image", "file"], source: Source | None, media_type: str | None, file_id: str | None
) -> MediaPart:
    if (source is None) == (not file_id):
        raise TypeError(f"{kind}() takes either a source or file_id=.")
    if source is None or (isinstance(source, str) and _is_url(source)):
        part: MediaPart = {"type": kind, "file_id": str(file_id)} if source is None else from_url(kind, source)
        if media_type:
            part["media_type"] = media_type
        return part
    data, name = (source, "") if isinstance(source, bytes) else (Path(source).read_bytes(), Path(source).name)
    if not data:
        raise ValueError(f"{name or f'The {kind}'} is empty.")
    media_type = media_type or _signed_type(data) or mimetypes.guess_type(name)[0]
    if not media_type:
        raise ValueError(f"Cannot tell the media type of {name or 'these bytes'}. Pass media_type=.")
    return {"type": kind, "data": base64.b64encode(data).decode(), "media_type": media_type}
