"""A replay server's requests as JSON lines, for tests in other languages to check."""

import time
from typing import BinaryIO

from turnwire.blocks.jsontext import input_of
from turnwire.recording.masking import MASK
from turnwire.testing.exchange import HttpRequest
from turnwire.testing.proxy import is_secret_name
from turnwire.testing.wires.framing import line


def log_request(file: BinaryIO, request: HttpRequest) -> None:
    """Add a line to an unbuffered `file`. The keys and cookies in the headers and the query are masked."""
    text = request.body.decode(errors="replace")
    body = input_of(text, "cut")
    entry = {
        "time": round(time.time(), 3),
        "method": request.method,
        "path": request.path,
        "query": {name: MASK if is_secret_name(name) else value for name, value in request.query.items()},
        "headers": {name.lower(): MASK if is_secret_name(name) else value for name, value in request.headers.items()},
        "body": text or None if body is None else body,
        "dialect": request.dialect,
        "model": request.model if request.dialect else None,
        "prompt": request.prompt if isinstance(body, dict) else "",
        "status": request.status,
        "answered_by": request.answered_by,
        "mistake": request.mistake,
    }
    file.write(line(entry).data)
