"""The one process driver: it starts a program, drains both of its pipes, and ends it with all that it started."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import IO, cast

import psutil

from turnwire.adapters.building.request import Supervisor


class Descendants:
    """What a program started. Its process group is not enough: agent CLIs give each command a group of its own.

    They are found by their parents while those live, and by a variable that they inherit once they are orphans.
    """

    def __init__(self) -> None:
        self.mark = f"TURNWIRE_PROCESS_{os.urandom(8).hex().upper()}"
        """The variable to put in the program's environment."""
        self._known: set[psutil.Process] = set()
        self._since = psutil.Process().create_time()

    def watch(self, pid: int) -> None:
        self._leader = pid
        with suppress(psutil.Error):
            leader = psutil.Process(pid)
            self._known.add(leader)
            self._since = leader.create_time()

    def send(self, number: int) -> bool:
        """Signal every one that lives, and say whether there was any. psutil checks that no pid has been reused."""
        self.search()
        signalled = False
        for process in self._known:
            with suppress(psutil.Error):
                if process.pid != self._leader and process.status() != psutil.STATUS_ZOMBIE:
                    process.send_signal(number)
                    signalled = True
        return signalled

    async def gone(self, number: int = 0) -> None:
        """Wait until none is left. A signal is repeated meanwhile, since one may fork just as it is killed."""
        while self.send(number):  # noqa: ASYNC110 (only a parent is told of an exit)
            await asyncio.sleep(0.05)

    def search(self) -> None:
        for pid in psutil.pids():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.create_time() >= self._since and self._owns(process):
                    self._known.add(process)

    def _owns(self, process: psutil.Process) -> bool:
        return not self._known.isdisjoint(process.parents()) or self.mark in process.environ()


class Survivors(Descendants):
    """What a dead owner's program started. Agent CLIs give each command a group of its own, and may exit before it."""

    def __init__(self, mark: str | None) -> None:
        super().__init__()
        self.mark = mark or self.mark
        self._leader, self._since = 0, 0  # They are older than this process, and their leader may be gone.


def kill_marked(mark: str) -> None:
    asyncio.run(asyncio.wait_for(Survivors(mark).gone(signal.SIGKILL), GRACE))


GRACE = 2.0
"""Seconds between SIGTERM and SIGKILL."""
LAST_DRAIN = 1.0
"""Seconds to read on after the exit, since a grandchild may hold the pipes open for ever."""
EXITING = 3.0
"""Seconds to wait for the exit of a program that has nothing more to say."""
STDERR_TAIL = 8192
UNREAD_LIMIT = 1 << 20
"""Bytes of unread output at which the program is made to wait for its reader."""

_STDIN, _STDOUT = 0, 1
_GUARD = """
while read -r _; do exec >/dev/null; done
kill -s TERM -- "-$0" && sleep 1 && kill -s KILL -- "-$0"
exec "$@"
"""
"""A line on the guard's stdin has it let go of its stdout. The end of its stdin means that this process is gone."""
_SWEEP = f"import sys, {__name__} as process; process.kill_marked(sys.argv[1])"
_lifelines: set[IO[bytes]] = set()


class ProcessGuard:
    """A shell that ends a program, with all that it started, if this process dies.

    It shares the program's stdin. If that closed, a CLI would take its request for refused and carry on unwatched.
    """

    def __init__(self, pid: int, mark: str, stdin: int) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, str(pid), sys.executable, "-c", _SWEEP, mark],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=stdin,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath, "PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))},
            cwd="/",
            start_new_session=True,
        )
        self._lifeline = cast(IO[bytes], self._shell.stdin)
        _lifelines.add(self._lifeline)

    def let_input_end(self) -> None:
        with suppress(BrokenPipeError):
            self._lifeline.write(b"\n")

    def dismiss(self) -> None:
        with self._shell:
            self._shell.kill()
        _lifelines.discard(self._lifeline)


def _drop_lifelines() -> None:
    """A forked child, such as a pool's worker, would keep the guards from seeing that their owner has died."""
    while _lifelines:
        _lifelines.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_lifelines)


class CliProcess(asyncio.SubprocessProtocol):
    """A running program. asyncio's own `CliProcess` will not do: its `wait` also waits for whoever holds the pipes."""

    def __init__(self, mark: str, cwd: str | None) -> None:
        self.directory = os.path.realpath(cwd or ".")
        """Where it was started."""
        self.status: int | None = None
        """The exit status. A negative one is a signal."""
        self._mark = mark
        self._guard: ProcessGuard | None = None
        self._supervisor: Supervisor | None = None
        self._unread = bytearray()
        self._ready = 0  # How much of it `read` may return.
        self._stderr = b""
        self._error: BaseException | None = None
        self._drained = False
        self._given_up = False  # On pipes that are still open.
        self._exit_timer: asyncio.TimerHandle | None = None
        self._overdue = False
        self._woken = False
        self._news = asyncio.Event()
        self._exited = asyncio.Event()

    @property
    def stderr(self) -> str:
        """The end of what the program wrote to stderr."""
        return self._stderr.decode(errors="replace")

    @property
    def at_end(self) -> bool:
        """`read` has returned all the output that there will be."""
        return self._drained and not self._unread

    @property
    def unread(self) -> bytes:
        return bytes(self._unread)

    @property
    def is_listening(self) -> bool:
        """It lives, and both it and we can still be heard."""
        return self.status is None and not (self._error or self._stdin.is_closing() or self._stdout.is_closing())

    async def work_for(self, supervisor: Supervisor | None) -> None:
        """Tell the turn that it has worked for that it does so no longer, and the next that it does."""
        earlier, self._supervisor = self._supervisor, supervisor
        if earlier:
            await earlier.process_ended(self.pid)
        if supervisor:
            await supervisor.process_started(self.pid)

    def guard(self) -> None:
        """Have it ended if this process dies."""
        if self.status is None and not self._stdin.is_closing():
            pipe = self._stdin.get_extra_info("pipe") or self._stdin.get_extra_info("socket")  # uvloop's is a socket.
            self._guard = ProcessGuard(self.pid, self._mark, pipe.fileno())

    def _dismiss_guard(self) -> None:
        if guard := self._guard:
            self._guard = None
            guard.dismiss()

    def write(self, data: bytes) -> None:
        """Queue input. It never blocks, so a program that writes before it reads cannot deadlock us."""
        if not self._stdin.is_closing():
            self._stdin.write(data)

    def end_input(self) -> None:
        """Close stdin once all that is queued has been written."""
        if self._guard and not self._stdin.is_closing():
            self._guard.let_input_end()
        self._stdin.close()

    def expect_exit(self, expected: bool = True) -> None:
        """Have `read` wait for the exit no longer than `EXITING`, or take that back."""
        if expected or self._stdout.is_closing():
            self._exit_timer = self._exit_timer or asyncio.get_running_loop().call_later(EXITING, self._exit_overdue)
        elif self._exit_timer:
            self._exit_timer.cancel()
            self._exit_timer, self._overdue = None, False

    async def read(self) -> bytes | None:
        """The lines that have arrived, split only past `UNREAD_LIMIT`. None at the exit, or when that is overdue."""
        while not (self._ready or self._drained or self._error or self._woken):
            self._news.clear()
            if self._overdue:
                self._give_up()
            await self._news.wait()
        self._woken = False
        if self._error and not self._ready:
            raise self._error
        if not (self._ready or self._drained):
            return b""
        size, self._ready = self._ready or len(self._unread), 0
        lines = bytes(self._unread[:size])
        del self._unread[:size]
        self._stdout.resume_reading()
        return lines or None

    def wake(self) -> None:
        """Make `read` return, even with no lines."""
        self._woken = True
        self._news.set()

    def fail(self, error: BaseException) -> None:
        """Take no more output, and make `read` raise when it has returned the lines so far."""
        self._error = self._error or error
        self._news.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(_STDIN))
        self._stdout = cast(asyncio.ReadTransport, self._transport.get_pipe_transport(_STDOUT))
        self.pid = self._transport.get_pid()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != _STDOUT:
            self._stderr = (self._stderr + data)[-STDERR_TAIL:]
        elif not (self._error or self._given_up):
            self._take(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == _STDOUT:
            self.expect_exit()

    def _take(self, data: bytes) -> None:
        if end := data.rfind(b"\n") + 1:
            self._ready = len(self._unread) + end
        self._unread += data
        if len(self._unread) > UNREAD_LIMIT and self.status is None:
            self._ready = len(self._unread)
            self._stdout.pause_reading()
        self._news.set()

    def process_exited(self) -> None:
        self._signal_group(signal.SIGKILL)  # Now or never: later, the id may be another group's.
        self._dismiss_guard()
        self.status = self._transport.get_returncode()
        self._exited.set()
        self._stdout.resume_reading()
        asyncio.get_running_loop().call_later(LAST_DRAIN, self._give_up)

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained = True
        self._news.set()

    async def stop(self, descendants: Descendants) -> None:
        """End the program and all that it started. After a clean exit, a daemon that let go of our pipes is left."""
        if self.status == 0 and self._drained and not self._given_up:
            self._close()
            return
        try:
            descendants.search()
            async with _at_most(GRACE):
                # The program goes first. If it saw a command die, it would tell the model so in one more request.
                self._signal_group(signal.SIGTERM)
                await self._exited.wait()
                descendants.send(signal.SIGTERM)
                await descendants.gone()
        finally:  # A second cancellation shortens the grace, but spares nobody.
            self._signal_group(signal.SIGKILL)
            descendants.send(signal.SIGKILL)
            try:
                async with _at_most(GRACE):
                    await self._exited.wait()
                    await descendants.gone(signal.SIGKILL)
            finally:
                self._close()

    def _exit_overdue(self) -> None:
        """Only `read` gives up: a slow reader may yet find that the program had more to say."""
        self._overdue = True
        self._news.set()

    def _give_up(self) -> None:
        if not self._drained:
            self._given_up = self._drained = True
            self._news.set()

    def _signal_group(self, number: signal.Signals) -> None:
        if self.status is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def _close(self) -> None:
        self._dismiss_guard()
        if self._stdin.get_write_buffer_size():
            self._stdin.abort()  # Closing would wait for a reader.
        self._transport.close()


@asynccontextmanager
async def _at_most(seconds: float) -> AsyncIterator[None]:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            yield


@asynccontextmanager
async def running(
    argv: Sequence[str], *, cwd: str | None, env: Mapping[str, str], supervisor: Supervisor | None
) -> AsyncIterator[CliProcess]:
    """Run a program as the leader of a new process group, which is gone when the block is left."""
    descendants = Descendants()
    _, process = await asyncio.get_running_loop().subprocess_exec(
        partial(CliProcess, descendants.mark, cwd),
        *argv,
        cwd=cwd,
        env={**env, descendants.mark: "1"},
        start_new_session=True,
    )
    try:
        descendants.watch(process.pid)
        process.guard()
        await process.work_for(supervisor)
        yield process
    finally:
        await process.stop(descendants)
        await process.work_for(None)
