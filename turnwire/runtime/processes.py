"""Telling a recorded process group from a stranger that was given its id, and ending it."""

import asyncio
import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

KILL_SECONDS = 5


class Process(Struct, frozen=True):
    """The leader of a process group. Without Linux's /proc, `boot` and `started` are unknown."""

    pid: int
    machine: str
    boot: str | None
    started: int | None
    """In clock ticks since the boot."""


class _Stat(NamedTuple):
    alive: bool
    group: int
    started: int


def identify(pid: int) -> Process:
    stat = _stat(pid)
    return Process(pid, socket.gethostname(), _boot(), stat.started if stat else None)


async def end(process: Process, *, one_machine: bool) -> str | None:
    """Make sure that nothing of the group is left. If that cannot be made sure, say why."""
    pid, now = process.pid, identify(process.pid)
    if now.boot != process.boot or not now.boot:
        if not one_machine and now.machine != process.machine:
            return f"Process group {pid} on {process.machine} may still be running."
        if now.boot != process.boot:
            return None
    if not _group_lives(pid):
        return None
    if now.started is None or process.started is None:
        return f"A process group {pid} is running, and nothing proves whether it is this session's."
    if now.started != process.started:  # An id is given out again only once its whole group has gone.
        return None
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    deadline = time.monotonic() + KILL_SECONDS
    while _group_lives(pid):
        if time.monotonic() > deadline:
            return f"Process group {pid} is still running, and could not be killed."
        await asyncio.sleep(0.01)
    return None


def _boot() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


def _stat(pid: int | str) -> _Stat | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return _Stat(alive=fields[0] != b"Z", group=int(fields[2]), started=int(fields[19]))


def _group_lives(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    if not _boot():
        return True
    # Zombies take signals too, and a container often has no init to reap them.
    stats = (_stat(name) for name in os.listdir("/proc") if name.isdigit())
    return any(stat and stat.alive and stat.group == group for stat in stats)
