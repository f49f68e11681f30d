"""The program behind a fake binary. It passes its stdin to the test over a socket, and does what it is told.

It runs as `python -IS` and imports only modules that are built in, because `os`, `json`, `socket` and `signal` would
double its start time. A message is a four-byte length, then a marshalled `(action, argument)`.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import marshal
import posix as os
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


def report_signals(link: int) -> None:
    for number in SIGNALS:  # On a thread, since a handler may interrupt this one while it holds the lock.
        _signal.signal(number, lambda number, _: _thread.start_new_thread(send, (link, "signal", number)))


class Recorded:
    """The real CLI behind a cassette. All that goes in or out passes through the test, which so sees it in order."""

    def __init__(self, link: int, binary: str, env: dict[str, str]) -> None:
        from queue import SimpleQueue
        from subprocess import PIPE, Popen
        from threading import Thread

        self.link = link
        self.input: SimpleQueue[bytes] = SimpleQueue()
        # In a session of its own, or a signal to our group would reach it twice.
        command = [binary, *sys.argv[2:]]
        self.process = Popen(command, 0, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, start_new_session=True)
        send(link, "child", self.process.pid)
        self.readers = [Thread(target=self.read, args=[name], daemon=True) for name in ("stdout", "stderr")]
        for thread in (*self.readers, Thread(target=self.feed, daemon=True), Thread(target=self.wait, daemon=True)):
            thread.start()

    def read(self, name: str) -> None:
        while data := getattr(self.process, name).read(65536):
            send(self.link, name, data)

    def feed(self) -> None:
        assert self.process.stdin
        with self.process.stdin as stdin:
            try:
                while data := self.input.get():
                    write(stdin.fileno(), data)
            except BrokenPipeError:
                return

    def wait(self) -> None:
        code = self.process.wait()
        for reader in self.readers:
            reader.join(1)  # A child of its own may hold the pipe open.
        send(self.link, "exited", code)


def end(code: int) -> None:
    """Exit with a code, or by a signal if it is negative."""
    if code < 0:
        if -code != _signal.SIGKILL:
            _signal.signal(-code, _signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code & 255)


def connect() -> int:
    link = _socket.socket(_socket.AF_UNIX)
    link.connect(sys.argv[1])
    return link.detach()


def main() -> None:
    for number in (_signal.SIGINT, _signal.SIGPIPE):
        _signal.signal(number, _signal.SIG_DFL)
    link = connect()
    codec = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
    env = {name.decode(*codec): value.decode(*codec) for name, value in os.environ.items()}
    send(link, "start", (sys.argv[2:], env, os.getcwd(), os.getpid()))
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
                end(argument)
            elif action == "report_signals":
                report_signals(link)
            elif action == "spawn":
                _signal.signal(_signal.SIGPIPE, _signal.SIG_IGN)  # The real CLI may close its stdin.
                recorded = Recorded(link, *argument)
            elif action == "feed":
                recorded.input.put(argument)
            elif action == "pass_signal":
                recorded.process.send_signal(argument)
            if action in ("ignore_signals", "leave_child"):
                send(link, "done", None)
    os._exit(1)


if __name__ == "__main__":
    main()
