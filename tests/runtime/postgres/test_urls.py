"""The URLs that services and other clients hand out, and the poolers that they lead to."""

import asyncio
import socket
from urllib.parse import parse_qs, urlsplit

import asyncpg
import pytest

from tests.postgres import PASSWORD, query, url_at
from tests.runtime.support import agent, check_session, entries, refused, talk, until
from turnwire.runtime.postgres.url import parse_url
from turnwire.runtime.reader import Reader
from turnwire.testing import Gate, Reply


async def test_each_clients_parameters_reach_the_same_store(start, cluster, location):
    await talk(await start())
    schema = location.rpartition("=")[2]
    sqlalchemy = f"postgresql+asyncpg://turnwire:{PASSWORD}@/postgres?host=127.0.0.1:{cluster.port}&host=/no/folder"
    for url in (
        f"{location}&channel_binding=require&connect_timeout=5&keepalives=1&keepalives_idle=30&gssencmode=disable",
        f"{cluster.url}?schema={schema}&pgbouncer=true&connection_limit=1&pool_timeout=0&supa=base-pooler.x",
        f"{cluster.url}?options=-c%20search_path%3D{schema}%20--statement-timeout%3D5s&application_name=mine",
        f"{cluster.url}?currentSchema={schema}&ssl=false&target_session_attrs=prefer-standby",
        f"{sqlalchemy}&search_path={schema}&prepared_statement_cache_size=0&ssl=prefer",
    ):
        async with Reader(url) as reader:
            assert (await reader.snapshot("s")).state == "idle"


async def test_a_host_that_never_answers_is_passed_over(start, cluster, location):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{url_at(silent.getsockname()[1], cluster.port)}?{location.partition('?')[2]}&connect_timeout=1"
        assert (await talk(await start(database=url))).text == "Hello."


@pytest.mark.parametrize(
    ("url", "mode"),
    [
        ("ep-a-pooler.aws.neon.tech/db?sslmode=require&channel_binding=require", "verify-full"),
        ("db.test/db?sslmode=verify-full&sslrootcert=system", "verify-full"),
        ("db.test/db?sslmode=require&sslaccept=strict", "verify-full"),
        ("db.test/db?sslmode=no-verify", "require"),
        ("db.test/db?ssl=verify-full", "verify-full"),
    ],
)
def test_no_spelling_weakens_tls(url, mode, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    given = parse_qs(urlsplit(parse_url(f"postgres://me:pw@{url}").urls[0]).query)
    assert given["sslmode"] == [mode]
    assert given.get("sslrootcert", ["system"])[0].endswith((".pem", ".crt")) == (mode == "verify-full")


def test_options_for_a_proxy_are_sent_on_connecting_and_settings_after():
    address = parse_url(r"postgres://db.test/db?options=endpoint%3Dep-a -c search_path%3Da,\ b")
    assert address.urls == ["postgresql://db.test/db?options=endpoint%3Dep-a"]
    assert address.settings == {"search_path": "a, b"}


@pytest.mark.parametrize(
    ("mode", "settings"), [("session", {}), ("transaction", {}), ("transaction", {"server_round_robin": 1})]
)
async def test_hosts_work_behind_a_pooler_and_leave_no_setting_to_its_other_clients(
    start, stack, cluster, location, mode, settings
):
    port = stack.enter_context(cluster.pooler(mode, default_pool_size=30 if mode == "session" else 3, **settings))
    url = f"{url_at(port)}?{location.partition('?')[2]}"
    here = await start(agent(Reply("Hello.").hold(gate := Gate(), 0), always="Hello."), database=url, lease=3600)
    there = await start(database=url, lease=3600)
    turn = await here.send("s", "Hi")
    following = asyncio.create_task(entries(there, turn=turn.id, follow=True))
    await gate.reached
    outcomes = await asyncio.gather(*(talk(host, f"s{number}") for number, host in enumerate([here, there] * 10)))
    gate.open()
    assert {outcome.text for outcome in outcomes} == {"Hello."}
    assert await following == await check_session(here)
    assert await query(location, "SELECT count(*) FROM turnwire_sessions") == [(21,)]
    assert await query(url_at(port), "SHOW idle_in_transaction_session_timeout") == [("0",)]


async def test_a_pooler_in_statement_mode_is_refused_by_name(start, cluster):
    words = "connection was closed" if asyncpg.__version__ == "0.30.0" else "statement pooling"  # It drops the reason.
    with cluster.pooler("statement") as port, refused("STORE_UNUSABLE", words):
        await start(database=url_at(port))


async def burst(runtime):
    outcomes = await asyncio.gather(*(talk(runtime, f"s{number}") for number in range(20)))
    await asyncio.gather(*(runtime.snapshot(f"s{number}") for number in range(20)))
    assert {outcome.text for outcome in outcomes} == {"Hello."}


async def test_a_host_works_with_the_few_slots_that_a_session_pooler_has(start, stack, cluster, location):
    port = stack.enter_context(cluster.pooler("session", default_pool_size=3))
    await burst(await start(database=f"{url_at(port)}?{location.partition('?')[2]}&connect_timeout=3600"))


async def test_a_host_keeps_to_its_connection_limit_and_gives_up_spare_connections(start, location, monkeypatch):
    async def connections(name):
        return len(await query(location, "SELECT FROM pg_stat_activity WHERE application_name = $1", name))

    async def has_shrunk():
        return await connections("free") <= 3

    await burst(await start(database=f"{location}&application_name=limited&connection_limit=4"))
    assert await connections("limited") <= 4
    monkeypatch.setattr("turnwire.runtime.postgres.connections.SPARE_SECONDS", 0.05)
    await burst(await start(database=f"{location}&application_name=free"))
    await until(has_shrunk)
