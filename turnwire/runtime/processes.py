"""Telling a recorded process group from a stranger that was given its id, and ending it."""

import asyncio
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path
from time import monotonic

import psutil
from msgspec import Struct

from turnwire.adapters.descendants import Descendants

KILL_SECONDS = 5


class Process(Struct, frozen=True):
    """The leader of a process group."""

    pid: int
    machine: str
    boot: str | None
    """Only Linux has a boot id. Elsewhere `started` is a date, which no other boot repeats."""
    started: float | None
    """None if there is no such process."""


def identify(pid: int) -> Process:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip() if psutil.LINUX else None
    try:
        # Linux counts from the boot, and its dates move whenever the clock is set.
        started = round(psutil.Process(pid).create_time() - (psutil.boot_time() if psutil.LINUX else 0), 2)
    except psutil.Error:
        started = None
    return Process(pid, socket.gethostname(), boot, started)


async def end(process: Process, *, one_machine: bool) -> str | None:
    """Make sure that nothing of the group is left. If that cannot be made sure, say why."""
    pid, now = process.pid, identify(process.pid)
    if not one_machine and now.machine != process.machine:
        return f"Process group {pid} on {process.machine} may still be running."
    if now.boot != process.boot or not _group_lives(pid):
        return None
    if now.started is None or process.started is None:
        return f"Process group {pid} is running without its leader, so nothing proves whose it is."
    if now.started != process.started:  # An id is given out again only once its whole group has gone.
        return None
    _kill(pid)
    deadline = monotonic() + KILL_SECONDS
    while _group_lives(pid):
        if monotonic() > deadline:
            return f"Process group {pid} is still running, and could not be killed."
        await asyncio.sleep(0.01)
    return None


def _kill(leader: int) -> None:
    """Agent CLIs give each command a group of its own, which only a living leader leads us to."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGSTOP)
        descendants = Descendants()
        descendants.watch(leader)
        descendants.send(signal.SIGKILL)
        os.killpg(leader, signal.SIGKILL)


def _group_lives(group: int) -> bool:
    """Zombies do not count: a container often has no init to reap them."""
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return True
    return False
