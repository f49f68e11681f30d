import re
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.testclient import TestClient

import turnwire as tw
from tests.host.support import TOKEN, Site
from tests.runtime.support import agent, refused
from turnwire.host import Host

HEADERS = {"authorization": f"Bearer {TOKEN}"}


def say(client, prefix):
    while client.get(f"{prefix}/status").json()["state"] != "ready":
        pass
    return client.post(f"{prefix}/sessions/a%2Fb/messages", json={"text": "Hi"}).json()["text"]


@pytest.mark.parametrize("framework", [FastAPI, Starlette])
def test_a_mounted_host_lives_inside_the_applications_lifespan(location, framework):
    states = []

    @asynccontextmanager
    async def lifespan(app):
        states.append(host.runtime.state)
        yield {"greeting": "Hello."}
        states.append(host.runtime.state)

    host = Host(tw.Runtime(location, lambda text: agent(text)), token=TOKEN, context=lambda a: a.request.state.greeting)
    host.mount(app := framework(lifespan=lifespan), "/api/agent")
    with TestClient(app, headers=HEADERS) as client:
        assert say(client, "/api/agent") == "Hello."
        assert client.get("/api/agent/openapi.json").json()["servers"] == [{"url": "/api/agent"}]
    assert states == ["starting", "draining"]


def test_a_host_is_an_app_of_its_own_with_one_life(location):
    host = Host(tw.Runtime(location, agent()), token=TOKEN)
    with TestClient(host, headers=HEADERS) as client:
        assert say(client, "") == "Hello."
    with refused("DRAINING"), TestClient(host):
        pass


def test_a_store_that_cannot_be_opened_fails_the_start_up(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with refused("STORE_UNUSABLE"), TestClient(Host(tw.Runtime(tmp_path / "notes.txt", agent()), token=TOKEN)):
        pass


def test_a_host_that_nothing_starts_says_how_to_start_it(location):
    (app := FastAPI()).mount("/agent", Host(tw.Runtime(location, agent()), token=TOKEN))
    with TestClient(app, headers=HEADERS) as client, pytest.raises(RuntimeError, match=r"host\.mount\(app, prefix\)"):
        client.get("/agent/status")


async def test_a_follower_does_not_keep_the_applications_server_from_stopping(spawn):
    arguments = ("-m", "uvicorn", "--app-dir", ".", "--factory", "served:mounted", "--port", "0")
    process = await spawn(*arguments, TURNWIRE_TOKEN=TOKEN)
    url = re.search(r"http://\S+", (await process.stderr.readuntil(b"to quit")).decode())[0]
    async with Site(f"{url}/agent") as site:
        await site.becomes("ready")
        assert (await site.client.send(session="a/b", text="Hi")).text == "Mine."
        async with site.stream("GET", "/sessions/a%2Fb/events") as response:
            process.terminate()
            assert b"turn.end" in await response.aread()
    assert b"Application shutdown complete" in (await process.communicate())[1]
