import asyncio
import re
from contextlib import closing, suppress

import pytest


@pytest.fixture
def new_location(cluster):
    return lambda name: cluster.new_location()


class Link:
    """The network between one host and the cluster, which a test can break."""

    def __init__(self, port):
        self.flowing = asyncio.Event()
        self.flowing.set()
        self.cut_commit = None
        """Drops a connection "before" or "after" the next commit of events reaches the server, or sends it "late"."""
        self.arrive = asyncio.Event()
        """Lets a late commit through."""
        self.cut = None
        """The task of the connection that was dropped. It ends once the server has finished with it."""
        self.tasks = set()
        self._port = port

    async def serve(self, client_reader, client):
        self.tasks.add(serving := asyncio.current_task())
        server_reader, server = await asyncio.open_connection("127.0.0.1", self._port)
        with closing(server), suppress(asyncio.CancelledError, ConnectionError):
            await asyncio.gather(self._up(client_reader, client, server, serving), self._down(server_reader, client))

    async def _up(self, reader, client, server, serving):
        in_transaction = has_events = False
        try:
            while (data := await reader.read(65536)) and await self.flowing.wait():
                has_events = b'{"type":"' in data or (has_events and in_transaction)
                in_transaction = (in_transaction or b"BEGIN" in data) and not re.search(rb"COMMIT\b|ROLLBACK", data)
                if self.cut_commit and has_events and not in_transaction:
                    self.cut = serving
                    await self._cut(data, client, server)
                    return
                server.write(data)
        finally:
            with suppress(OSError):
                server.write_eof()  # The server finishes what it was sent, and then hangs up.

    async def _cut(self, commit, client, server):
        when, self.cut_commit = self.cut_commit, None
        client.close()
        if when == "late":
            await self.arrive.wait()
        if when != "before":
            server.write(commit)

    async def _down(self, reader, client):
        with closing(client):
            while (data := await reader.read(65536)) and await self.flowing.wait():
                client.write(data)


@pytest.fixture
async def link(cluster, location, stack):
    link = Link(cluster.port)
    server = await asyncio.start_server(link.serve, "127.0.0.1", 0)
    link.url = location.replace(f":{cluster.port}/", f":{server.sockets[0].getsockname()[1]}/")
    stack.callback(server.close)
    stack.callback(lambda: [task.cancel() for task in link.tasks])
    return link
