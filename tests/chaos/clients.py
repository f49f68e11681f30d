"""A bounded load: each client has one request in flight, to whichever host the dice choose."""

import asyncio
import itertools
import json
from contextlib import suppress

import httpx

from tests.chaos.checker import Records
from tests.host.support import STREAM, TOKEN

SESSIONS = [f"s{number}" for number in range(6)]
ABORTED_SESSIONS = SESSIONS[:2]
"""In the others, nothing excuses a turn that does not succeed."""
SENDERS = 8
"""More than there are sessions, so that hosts race for them."""


class Clients:
    def __init__(self, hosts, chance):
        self.records = Records()
        self.endings = 0
        self._hosts = hosts
        self._chance = chance
        self._orders = (f"order-{number}" for number in itertools.count())
        self._http = httpx.AsyncClient(headers={"authorization": f"Bearer {TOKEN}"}, timeout=3, trust_env=False)

    async def run(self):
        """Until it is cancelled."""
        async with self._http, asyncio.TaskGroup() as group:
            for client in [self._abort(), *map(self._follow, SESSIONS), *(self._send() for _ in range(SENDERS))]:
                group.create_task(client)

    async def _send(self):
        for order in self._orders:
            session = self._chance.choice(SESSIONS)
            while not await self._offer(session, order):  # noqa: ASYNC110
                await asyncio.sleep(0.1)

    async def _offer(self, session, order):
        """Say whether the order's turn was seen to end, or is known to have been admitted before."""
        request = {"json": {"text": order, "request_id": order}, "headers": STREAM}
        with suppress(httpx.TransportError):
            async with self._http.stream("POST", self._url(session, "messages"), **request) as response:
                if response.status_code != 200:
                    return self._already_admitted(order, json.loads(await response.aread())["error"])
                self.records.streams.append((session, shown := []))
                async for entry in entries_of(response):
                    shown.append(entry)
                    if entry["event"].get("request_id"):
                        self.records.admitted.append((order, entry["turn"]))
                    elif entry["event"]["type"] == "turn.end" and not entry["event"].get("continues"):
                        self.endings += 1
                        return True
        return False

    def _already_admitted(self, order, error):
        if error["code"] == "REQUEST_ALREADY_ADMITTED":
            self.records.admitted.append((order, error["turn_id"]))
            return True
        assert error["code"] in ("SESSION_BUSY", "FINALIZATION_PENDING", "STORAGE_FAILED", "HOST_NOT_READY"), error
        return False

    async def _follow(self, session):
        """Each connection is a stream of its own, since a cursor cannot tell a host which entry it stands for."""
        after = 0
        while True:
            self.records.streams.append((session, shown := []))
            with suppress(httpx.TransportError):
                async with self._http.stream("GET", self._url(session, "events"), params={"after": after}) as response:
                    async for entry in entries_of(response):
                        shown.append(entry)
                        after = entry["seq"]
            await asyncio.sleep(0.1)

    async def _abort(self):
        """It names the turn, so that the record holds even if the answer is lost."""
        while True:
            await asyncio.sleep(0.5)
            session = self._chance.choice(ABORTED_SESSIONS)
            if seen := next(
                (shown for each, shown in reversed(self.records.streams) if each == session and shown), None
            ):
                self.records.aborted.add(turn := seen[-1]["turn"])
                with suppress(httpx.TransportError):
                    await self._http.post(self._url(session, "abort"), json={"expected_turn_id": turn})

    def _url(self, session, operation):
        return f"{self._chance.choice(self._hosts).url}/sessions/{session}/{operation}"


async def entries_of(response):
    async for line in response.aiter_lines():
        if line.startswith("data: ") and "seq" in (data := json.loads(line.removeprefix("data: "))):
            yield data
