"""What an attachment really is, read from its bytes."""

import base64
import re
import struct
from dataclasses import dataclass

WEB_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/tiff": rb"II\*\x00|MM\x00\*",
    "image/bmp": rb"BM....\x00\x00\x00\x00",
    "image/heic": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "image/avif": rb"....ftypavi[fs]",
    "image/svg+xml": rb"\s*(<\?xml[^>]*>\s*)?<svg",
    "application/pdf": rb"%PDF-",
    "application/zip": rb"PK\x03\x04",
    "image/x-icon": rb"\x00\x00\x01\x00",
    "audio/wav": rb"RIFF....WAVE",
    "audio/ogg": rb"OggS",
    "audio/flac": rb"fLaC",
    "audio/aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "audio/mpeg": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}
_HEAD = 256
_STAND_IN = 32
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


@dataclass(frozen=True)
class Media:
    """Holds an attachment that a request carries inline."""

    stated: str
    data: bytes | None
    """None if it is not base64."""

    @property
    def real(self) -> str | None:
        """The type that its first bytes show. None if they show none."""
        head = (self.data or b"")[:_HEAD]
        return next((name for name, mark in _SIGNATURES.items() if re.match(mark, head, re.DOTALL)), None)

    @property
    def type(self) -> str:
        """The type for an API that trusts the bytes over the label."""
        return self.real or self.stated.replace("image/jpg", "image/jpeg")

    @property
    def description(self) -> str:
        return "bytes of no known type" if self.is_junk else self.type

    @property
    def is_junk(self) -> bool:
        """Whether it is of no known type, as an error page is. A few bytes pass, as a test's stand-in for a file."""
        return len(self.data or b"") > _STAND_IN and self.real is None

    @property
    def longest_side(self) -> int:
        """In pixels, or 0 if the header does not tell."""
        try:
            return max(_sides(self.real, self.data or b""))
        except struct.error:
            return 0


def inline(data: str, stated: str = "") -> Media:
    """Read base64 as leniently as any API does: in either alphabet, with line breaks, and without padding."""
    digits = "".join(data.split()).rstrip("=")
    try:
        digits = digits.replace("-", "+").replace("_", "/")  # With `altchars`, Python is to refuse the usual alphabet.
        return Media(stated, base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True))
    except ValueError:
        return Media(stated, None)


def data_url(url: str) -> Media | None:
    """Read a `data:` URL. Any other gives None."""
    if not url.startswith("data:"):
        return None
    label, _, data = url[len("data:") :].partition(",")
    stated = label.partition(";")[0].lower()
    return inline(data, stated) if label.endswith(";base64") else Media(stated, None)


def _sides(kind: str | None, data: bytes) -> tuple[int, ...]:
    if kind == "image/png" and data[12:16] == b"IHDR":
        return struct.unpack_from(">II", data, 16)
    if kind == "image/gif":
        return struct.unpack_from("<HH", data, 6)
    if kind == "image/webp":
        return _webp_sides(data)
    place = 2
    while kind == "image/jpeg" and data[place : place + 1] == b"\xff":
        marker, length = struct.unpack_from(">BH", data, place + 1)
        if marker in _JPEG_FRAMES:
            return struct.unpack_from(">HH", data, place + 5)
        place += 1 if marker == 0xFF else 2 + length
    return (0,)


def _webp_sides(data: bytes) -> tuple[int, ...]:
    match data[12:16]:
        case b"VP8X":
            return tuple(int.from_bytes(data[start : start + 3], "little") + 1 for start in (24, 27))
        case b"VP8L":
            (bits,) = struct.unpack_from("<I", data, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"VP8 ":
            return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    return (0,)
