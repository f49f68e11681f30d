import asyncio
from contextlib import suppress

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
        """Drops the next write's connection "before" or "after" its COMMIT has reached the server."""
        self._port = port
        self.tasks = set()

    async def serve(self, client_reader, client):
        self.tasks.add(asyncio.current_task())
        server_reader, server = await asyncio.open_connection("127.0.0.1", self._port)
        state = {"writing": False, "doomed": False}

        def passes_up(data):
            if b"BEGIN" in data:
                state["writing"] = b"application_name" in data
            elif state["writing"] and b"COMMIT\0" in data and self.cut_commit:
                state["doomed"], when, self.cut_commit = True, self.cut_commit, None
                return when == "after"
            return True

        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                self._pipe(client_reader, server, passes_up),
                self._pipe(server_reader, client, lambda data: not state["doomed"]),
            )

    async def _pipe(self, reader, writer, passes):
        try:
            with suppress(ConnectionError):
                while (data := await reader.read(65536)) and await self.flowing.wait() and passes(data):
                    writer.write(data)
        finally:
            writer.close()


@pytest.fixture
async def link(cluster, location, stack):
    link = Link(cluster.port)
    server = await asyncio.start_server(link.serve, "127.0.0.1", 0)
    link.url = location.replace(f":{cluster.port}/", f":{server.sockets[0].getsockname()[1]}/")
    stack.callback(server.close)
    stack.callback(lambda: [task.cancel() for task in link.tasks])
    return link
