"""Finds streams inside a log that puts something before each line, as Docker, CI services and loggers do."""

import json
import re
from collections import defaultdict

from turnwire.adapters.registry import detect
from turnwire.adapters.wire import built_in
from turnwire.blocks.jsontext import decode_leniently
from turnwire.recording.capture import HEAD, BadInput, Capture, excerpted

_COLOUR = rb"\x1b\[[\d;]*m"
_FRAME = re.compile(
    rb'^(?P<prefix>(?:[^{"\n]{0,300}?(?:[ \t|\]>]|%b))??)' % _COLOUR
    + rb'(?P<frame>(?:data: ?(?:[{\[]|$)|event: ?[\w.]+\r?$|\{ ?")[^\x1b\r\n]*+)',
    re.MULTILINE,
)
# Times and counters differ from line to line. A number that ends a name, as in `web-1`, tells two writers apart.
_VARYING = re.compile(rb"%b|([a-z][-_]?\d+\b)|\d+|\s+" % _COLOUR)
_QUOTED = re.compile(rb"""['"](?:data: ?)?\Z""")
_DOCKER = re.compile(rb'\{"log":\s*"')
_KUBERNETES = re.compile(rb"^\S+ std(?:out|err) (?:P (.*)\n|F ?(.*\n?))", re.MULTILINE)


def container_output(text: bytes, source: str) -> bytes | None:
    """What a container printed, from the file in which Docker or Kubernetes keeps it. Both split long lines."""
    if _KUBERNETES.match(text):
        return b"".join(part or line for part, line in _KUBERNETES.findall(text))
    if not _DOCKER.match(text):
        return None
    try:
        printed = "".join(decode_leniently(line)["log"] for line in text.splitlines() if line.strip())
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise BadInput(f"{source} is not a readable Docker log: {error}.") from error
    return printed.encode(errors="replace")


def streams_in_log(data: bytes, source: str) -> list[Capture]:
    """One capture for each writer whose lines are in a known dialect. None if any such line has no prefix."""
    writers: defaultdict[bytes, list[re.Match[bytes]]] = defaultdict(list)
    for line in _FRAME.finditer(data):
        if re.search(rb"[A-Za-z0-9]", line["prefix"]):
            writers[_VARYING.sub(rb"\1", line["prefix"])].append(line)
        elif detect(line["frame"]):
            return []
    captures = [excerpted(data, (_span(line, source) for line in lines), source) for lines in writers.values()]
    # A plug-in's own framing may look like a prefix.
    return [capture for capture in captures if detect(capture.body.lstrip()[:HEAD]) in built_in()]


def leading_json(text: bytes) -> tuple[object, int]:
    """The value with which a text begins, and its number of bytes. None and 0 if it begins with none."""
    try:
        return json.JSONDecoder().raw_decode(text.decode("latin-1"))
    except (ValueError, RecursionError):
        return None, 0


def _span(line: re.Match[bytes], source: str) -> tuple[int, int]:
    """Where a line's frame lies, without what a logger put after it, such as the place in its program."""
    (start, end), frame = line.span("frame"), line["frame"]
    if _QUOTED.search(line["prefix"]) and b"\\" in frame and detect(frame):
        raise BadInput(f"{source} holds frames as quoted strings, as repr() writes them. Save the bytes themselves.")
    if done := re.match(rb"data: ?\[DONE\]", frame):
        return start, start + done.end()
    if (brace := frame.find(b"{")) >= 0 and not (frame.endswith(b"}") and b"} " not in frame):
        size = leading_json(frame[brace:])[1]
        if size and re.match(rb"""[\s'"]""", frame[brace + size :]):
            return start, start + brace + size
    return start, end
