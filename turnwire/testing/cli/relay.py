"""The program behind a fake binary. It passes its stdin to the test over a socket, and does what it is told.

It runs as `python -IS` and imports only modules that are built in, because `json`, `socket` and `signal` would
double its start time. A message is a four-byte length, then a marshalled `(action, argument)`.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP)
sending = _thread.allocate_lock()


def send(link: int, action: str, argument: "Any") -> None:
    message = marshal.dumps((action, argument))
    with sending:
        write(link, len(message).to_bytes(4, "big") + message)


def write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def forward_stdin(link: int) -> None:
    try:
        while not os.isatty(0) and (data := os.read(0, 65536)):
            send(link, "stdin", data)
    finally:
        send(link, "stdin", b"")


def leave_child(link: int, detached: bool) -> None:
    import warnings

    # From Python 3.12 a fork beside a thread warns on stderr. The child takes no lock, so it is safe.
    warnings.simplefilter("ignore", DeprecationWarning)
    ready, done = os.pipe()
    if child := os.fork():
        os.close(done)
        os.read(ready, 1)
        send(link, "child", child)
        return
    if detached:
        os.setsid()
    os.close(link)
    os.close(done)
    # It lives until the test ends, which closes this second link.
    os.read(connect(), 1)
    os._exit(0)


def connect() -> int:
    link = _socket.socket(_socket.AF_UNIX)
    link.connect(sys.argv[1])
    return link.detach()


def main() -> None:
    for number in (_signal.SIGINT, _signal.SIGPIPE):
        _signal.signal(number, _signal.SIG_DFL)
    link = connect()
    send(link, "start", (sys.argv[2:], dict(os.environ), os.getcwd(), os.getpid()))
    _thread.start_new_thread(forward_stdin, (link,))
    with open(link, "rb", closefd=False) as orders:
        while size := orders.read(4):
            action, argument = marshal.loads(orders.read(int.from_bytes(size, "big")))
            if action == "stdout":
                write(1, argument)
            elif action == "stderr":
                write(2, argument)
            elif action == "ignore_signals":
                for number in SIGNALS:
                    _signal.signal(number, _signal.SIG_IGN)
            elif action == "leave_child":
                leave_child(link, argument)
            elif action == "die":
                os.kill(os.getpid(), _signal.SIGKILL)
            elif action == "exit":
                os._exit(argument)
            if action in ("ignore_signals", "leave_child"):
                send(link, "done", None)
    os._exit(1)


if __name__ == "__main__":
    main()
