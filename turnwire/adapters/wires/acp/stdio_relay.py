"""A program that carries MCP between its stdio and our tool server, for an agent that has no HTTP transport.

It is run by its path and imports nothing of Turnwire's, so that it starts at once.
"""

import os
import sys
import threading
from urllib.request import ProxyHandler, Request, build_opener

_writing = threading.Lock()


def _relay(message: bytes) -> None:
    headers = {"Authorization": os.environ["TURNWIRE_MCP_AUTHORIZATION"], "Content-Type": "application/json"}
    with build_opener(ProxyHandler({})).open(Request(sys.argv[1], message, headers)) as response:
        for line in response:
            if (reply := line.removeprefix(b"data: ").strip()).startswith(b"{"):
                with _writing:
                    sys.stdout.buffer.write(reply + b"\n")
                    sys.stdout.buffer.flush()


if __name__ == "__main__":
    for request in filter(bytes.strip, sys.stdin.buffer):
        threading.Thread(target=_relay, args=[request], daemon=True).start()
