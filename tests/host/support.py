"""A running host, as its tests see it."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx
import pytest

from tests.runtime.support import until
from turnwire.host import Client
from turnwire.host.server import HostServer
from turnwire.testing.waiting import PATIENCE

TOKEN = "test-token"
STREAM = {"accept": "text/event-stream"}
ONE_STORE = pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)
"""For a test that names its own store, or in which the store plays no part."""


class Site(httpx.AsyncClient):
    """Plain HTTP with the token, and the typed `client` beside it."""

    def __init__(self, url, token=TOKEN):
        super().__init__(base_url=url, headers={"authorization": f"Bearer {token}"}, timeout=PATIENCE, trust_env=False)
        self.url = url
        self.client = Client(url, http=self)

    async def say(self, text="Hi", session="s", **fields):
        return await self.post(f"/sessions/{session}/messages", json={"text": text, **fields})

    async def log(self, session="s", **query):
        return entries_in((await self.get(f"/sessions/{session}/events", params={"follow": False, **query})).text)

    async def becomes(self, state, path="/status"):
        async def reached():
            return (await self.get(path)).json().get("state") == state

        await until(reached)


@asynccontextmanager
async def serving(host):
    server = HostServer(host)
    running = asyncio.create_task(server.until_drained())
    try:
        async with Site(server.url) as site:
            site.runtime, site.server, site.running = host.runtime, server, running
            yield site
    finally:
        server.stop()
        await host.runtime.drain(0)
        await running


def entries_in(text):
    """The entries in a stream's text, each checked against its `id`."""
    frames = [dict(line.split(": ", 1) for line in frame.split("\n")) for frame in text.split("\n\n") if frame]
    entries = [json.loads(frame["data"]) for frame in frames if "id" in frame]
    assert [entry["seq"] for entry in entries] == [int(frame["id"]) for frame in frames if "id" in frame]
    return entries


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


async def read_until(pieces, marker):
    """Read on from an iterator of a response's text, until it has given the marker."""
    text = ""
    while marker not in text:
        text += await anext(pieces)
    return text
