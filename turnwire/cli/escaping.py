"""Makes text from a model, a tool or a server harmless to a terminal."""

import re

# Controls other than tab and newline, line separators, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""The text with whatever a terminal would obey spelt out, as in `\x1b`."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def printable_json(text: str) -> str:
    """Equal JSON, with the same characters escaped. Encoders leave those past U+001F as they are."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
