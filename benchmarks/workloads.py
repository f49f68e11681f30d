"""The replies that the stream benchmarks read, and a server that plays them from another process."""

import asyncio
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache

from turnwire.testing import Call, HttpRequest, Reply, Text

PACE = 0.02
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_WORDS = (" The", " quick", " naïve", " fox,", ' "twice"', " jumps", " over", " it.\n")


def _text(deltas: int) -> Reply:
    return Reply(Text(*(_WORDS[index % len(_WORDS)] for index in range(deltas))))


def _arguments(size: int) -> Reply:
    return Reply(Call("write", {"content": ("def f(x):\n    return x + 1\n" * size)[: size * 27 // 29]}))


def _reply(workload: str) -> Reply:
    """A workload is named `text-DELTAS`, `paced-DELTAS` or `arguments-BYTES`. Requests give it as their model."""
    kind, size = workload.split("-")
    return _arguments(int(size)) if kind == "arguments" else _text(int(size))


@cache
def frames(workload: str, dialect: str) -> list[bytes]:
    return _reply(workload).chunks(dialect)


@contextmanager
def server() -> Iterator[str]:
    """The URL of a server whose CPU time is not ours."""
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()


@cache
def _writes(workload: str, dialect: str) -> list[bytes]:
    """Each frame is an HTTP chunk, as with the APIs. A burst is one write, so that the server never sets the pace."""
    chunks = [b"%x\r\n%s\r\n" % (len(frame), frame) for frame in (*frames(workload, dialect), b"")]
    return [_HEAD, *chunks] if workload.startswith("paced") else [_HEAD + b"".join(chunks)]


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            body = await reader.readexactly(int(re.search(r"content-length: (\d+)", head)[1]))
            request = HttpRequest("POST", head.split()[1].partition("?")[0], {}, {}, body)
            for index, data in enumerate(_writes(request.model, request.dialect)):
                await asyncio.sleep(PACE if index else 0)
                writer.write(data)


async def _serve() -> None:
    listener = await asyncio.start_server(_answer, "127.0.0.1", 0)
    print(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve())
