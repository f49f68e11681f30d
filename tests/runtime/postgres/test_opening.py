"""URLs, migrations, and sharing a database with an application."""

import asyncio
import sys
import traceback
from contextlib import suppress

import pytest

import turnwire as tw
from tests.postgres import PASSWORD, query
from tests.runtime.support import agent, refused, talk
from turnwire.runtime.reader import Reader
from turnwire.runtime.sql import schema

TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"


async def test_hosts_that_start_together_migrate_once(start, location):
    for host in await asyncio.gather(*(start() for _ in range(3))):
        await host.close()
    schema.MIGRATIONS.append(["CREATE TABLE turnwire_later (n BIGINT)", "INSERT INTO turnwire_later VALUES (1)"])
    try:
        with refused("STORE_UNUSABLE", "older format"):
            await Reader(location).__aenter__()
        await asyncio.gather(*(start() for _ in range(3)))
    finally:
        schema.MIGRATIONS.pop()
    assert await query(location, "SELECT n FROM turnwire_later") == [(1,)]
    with refused("STORE_UNUSABLE", "Upgrade Turnwire"):
        await start()


async def test_a_reader_makes_no_store_and_a_table_in_the_way_is_refused_untouched(start, passively, location):
    with refused("STORE_UNUSABLE", "no Turnwire store"):
        await passively()
    await query(location, "CREATE TABLE turnwire_calls (mine TEXT)")
    with refused("STORE_UNUSABLE", "turnwire_calls"):
        await start()
    assert await query(location, TABLES) == [("turnwire_calls",)]


async def test_an_applications_own_sessions_table_is_the_one_that_its_callbacks_see(start, location):
    async def remember(tx, turn):
        await tx.execute("INSERT INTO sessions VALUES (? || ' ?' || $$?$$) -- Why?", turn.session)

    await query(location, "CREATE TABLE sessions (name TEXT)")
    runtime = await start(on_admit=remember)
    await talk(runtime)
    await runtime.delete("s")
    assert await query(location, "SELECT name FROM sessions") == [("s ??",)]


async def test_a_callback_that_swallows_a_failed_statement_cannot_fake_a_commit(start):
    async def careless(tx, turn):
        with suppress(tw.Refused):
            await tx.execute("INSERT INTO missing VALUES (1)")

    runtime = await start(model := agent(), on_admit=careless)
    with refused("STORAGE_FAILED", "rolled the transaction back"):
        await runtime.send("s", "Hi")
    assert (await runtime.sessions(), model.model.requests) == ([], [])


async def test_commits_wait_for_the_disk_even_where_the_default_is_not_to(start, location):
    runtime = await start(database=f"{location}&synchronous_commit=off")
    assert await runtime.read(lambda tx: tx.fetch("SHOW synchronous_commit")) == [("on",)]


async def test_each_form_of_url_reaches_the_same_store(start, cluster, location):
    await talk(await start())
    options = location.partition("?")[2]
    short, plain = location.replace("postgresql:", "postgres:"), f"{location}&sslmode=disable"
    for url in short, plain, f"{cluster.socket_url}&{options}":
        async with Reader(url) as reader:
            assert (await reader.snapshot("s")).state == "idle"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://turnwire:hush@HOST/postgres", "password authentication failed"),
        ("postgresql://turnwire:PASSWORD@HOST/missing", '"missing" does not exist'),
        ("postgresql://turnwire:PASSWORD@HOST/postgres?sslmode=require", "SSL"),
        ("postgresql://turnwire:PASSWORD@HOST/postgres?sslmode=perhaps", "malformed"),
        ("postgresql:///postgres?host=/no/such/folder&password=hush", "cannot be reached"),
        ("postgresql://turnwire:hush/hush@HOST/postgres", "percent-encoded"),
        ("postgresql://turnwire:hush@hush@HOST/postgres", "percent-encoded"),
        ("postgresql://turnwire:hush#hush@HOST/postgres", "percent-encoded"),
        ("postgresql://turnwire:hush?hush@HOST/postgres", "percent-encoded"),
        # The first releases of Python 3.11 let brackets pass, so the server gets the password as it is.
        ("postgresql://turnwire:[hush]@HOST/postgres", "percent-encoded|authentication failed"),
        ("postgresql://turnwire:hush", "malformed"),
        ("postgresql:/turnwire:hush@HOST/postgres", "malformed"),
        ("mysql://turnwire:hush@HOST/postgres", "postgresql://"),
        ("postgresql://turnwire:PASSWORD@HOST/postgres?serch_path=a", "serch_path"),
        ("postgresql://turnwire:PASSWORD@HOST/postgres?require_auth=md5", "require_auth"),
        ("postgresql://turnwire:PASSWORD@HOST/postgres?gssencmode=require", "gssencmode"),
        ("postgresql://turnwire:PASSWORD@HOST/postgres?ssl=true", "SSL"),
        ("postgresql://turnwire:PASSWORD@HOST/postgres?sslmode=verify-ca&sslrootcert=/no/such/file", "sslrootcert"),
        ("postgresql://turnwire:PASSWORD@HOST/postgres?connect_timeout=soon", "malformed"),
        ("postgresql://me@server:hush@HOST/postgres", 'for user "me@server"'),
        ("host=HOST password=hush", "postgresql://"),
    ],
)
async def test_a_bad_url_names_its_cause_and_never_its_password(start, cluster, url, cause):
    with refused("STORE_UNUSABLE", cause) as caught:
        await start(database=url.replace("HOST", f"127.0.0.1:{cluster.port}").replace("PASSWORD", PASSWORD))
    assert "hush" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_driver_gives_the_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("turnwire.runtime.postgres.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    with refused("STORE_UNUSABLE", r"pip install 'turnwire\[postgres\]'"):
        Reader("postgresql:///agent")


@pytest.mark.parametrize("lease", [0, -1, float("nan"), float("inf")])
def test_a_lease_must_be_a_length_of_time(lease):
    with pytest.raises(ValueError, match="lease"):
        tw.Runtime(":memory:", agent(), lease=lease)
