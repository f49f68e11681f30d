"""Telling a recorded process group from a stranger that was given its id, and ending it."""

import asyncio
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec import Struct

from turnwire.adapters.agent_cli.process import Survivors

KILL_SECONDS = 5


class GroupLeader(Struct, frozen=True):
    """The leader of a process group."""

    pid: int
    machine: str
    boot: str | None
    """Only Linux has a boot id. Elsewhere `started` is a date, which no other boot repeats."""
    started: float | None
    """None if there is no such process."""
    mark: str | None = None
    """The variable that the process driver gave it, and that all it starts inherit."""


def identify(pid: int) -> GroupLeader:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip() if psutil.LINUX else None
    try:
        # Linux counts from the boot, and its dates move whenever the clock is set.
        started = round(psutil.Process(pid).create_time() - (psutil.boot_time() if psutil.LINUX else 0), 2)
    except psutil.Error:
        started = None
    return GroupLeader(pid, socket.gethostname(), boot, started, _mark_of(pid))


async def end(process: GroupLeader, *, one_machine: bool) -> str | None:
    """Make sure that nothing of the group is left. If that cannot be made sure, say why."""
    pid, now = process.pid, identify(process.pid)
    if not one_machine and now.machine != process.machine:
        return f"Process group {pid} on {process.machine} may still be running."
    if now.boot != process.boot or not psutil.POSIX:  # Windows starts no CLI, so the store came from elsewhere.
        return None
    leads = now.started is not None and now.started == process.started
    survivors = Survivors(process.mark)
    if leads:
        _kill_group(pid, survivors)
    try:
        async with asyncio.timeout(KILL_SECONDS):
            await survivors.gone(signal.SIGKILL)
            while leads and _group_lives(pid):  # noqa: ASYNC110 (only a parent is told of an exit)
                await asyncio.sleep(0.01)
    except TimeoutError:
        return f"Process group {pid}, or something that it started, is still running and could not be killed."
    # A stranger with the leader's id proves the group gone: an id is given out again only after that.
    if None in (now.started, process.started) and _group_lives(pid):
        return f"Process group {pid} is running without its leader, so nothing proves whose it is."
    return None


def _kill_group(leader: int, survivors: Survivors) -> None:
    """It is frozen first, so that it starts nothing more while its children are being found."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGSTOP)
        survivors.watch(leader)
        survivors.search()
        os.killpg(leader, signal.SIGKILL)


def _mark_of(pid: int) -> str | None:
    """A mark that this process carries too is an outer program's."""
    with suppress(psutil.Error):
        names = psutil.Process(pid).environ().keys() - os.environ.keys()
        return next((name for name in names if name.startswith("TURNWIRE_PROCESS_")), None)
    return None


def _group_lives(group: int) -> bool:
    """Zombies do not count: a container often has no init to reap them."""
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return True
    return False
