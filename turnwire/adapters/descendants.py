"""Finds what a program started. Its process group is not enough: agent CLIs give each command a group of its own."""

import asyncio
import os
from contextlib import suppress

import psutil


class Descendants:
    """Found by their parents while those live, and by a variable that they inherit once they are orphans."""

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
