"""A store's files, as other code in this process and other processes meet them."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, refused, talk
from turnwire.runtime.reader import Reader
from turnwire.testing import Reply

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere a dropped lock is noticed, not prevented.")


def read_files(folder):
    for file in folder.glob("store.db*"):
        file.read_bytes()


def outsider(location, sql):
    """Run a statement in another process, and give its error."""
    code = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1], timeout=0); c.executescript(sys.argv[2]); c.close()"
    return subprocess.run([sys.executable, "-I", "-S", "-c", code, location, sql], capture_output=True).stderr.decode()


@on_linux
async def test_a_visit_after_the_files_were_read_takes_no_commit_away(start, passively, location, tmp_path):
    runtime, reader = await start(), await passively()
    await talk(runtime)
    read_files(tmp_path)
    assert outsider(location, "SELECT * FROM turnwire_turns") == ""
    await talk(runtime)
    (crashed := tmp_path / "crashed").mkdir()
    for suffix in ("", "-wal"):
        shutil.copy(f"{location}{suffix}", crashed)
    log = await check_session(runtime)
    assert await check_session(await start(database=crashed / "store.db")) == await check_session(reader) == log


@on_linux
async def test_no_other_writer_gets_into_a_transaction_during_which_the_files_are_read(start, location, tmp_path):
    async def meddle(tx):
        read_files(tmp_path)
        return outsider(location, "CREATE TABLE mine (a)")

    runtime = await start()
    assert "database is locked" in await runtime.write("s", meddle)
    assert outsider(location, "CREATE TABLE mine (a)") == ""


@pytest.mark.parametrize("suffix", ["", "-wal"])
async def test_no_turn_is_acknowledged_once_a_file_has_gone(start, location, suffix):
    runtime = await start()
    await talk(runtime)
    os.remove(f"{location}{suffix}")
    with refused("SESSION_POISONED", "deleted or replaced"):
        await runtime.send("s", "Hi")
    with refused("OWNERSHIP_LOST", "deleted or replaced"):
        await runtime.send("other", "Hi")


async def test_readers_come_and_go_without_leaving_descriptors_or_a_wal(start, location, tmp_path):
    runtime = await start()
    held = []
    for _ in range(4):
        async with Reader(location):
            pass
        held.append(sum(file.path.startswith(location) for file in psutil.Process().open_files()))
    assert len(set(held)) == 1
    await runtime.close()
    assert [file for file in psutil.Process().open_files() if file.path.startswith(location)] == []
    assert sorted(file.name for file in tmp_path.iterdir()) == ["store.db", "store.db-executor"]


async def test_a_backup_of_a_busy_store_is_one_private_file_that_opens_whole(start, tmp_path):
    runtime = await start(agent("Hello.", Reply("Half and more").stall("Half")), drain_timeout=0)
    await talk(runtime)
    await runtime.write("s", lambda tx: tx.execute("CREATE TABLE mine AS SELECT 7"))
    await runtime.send("live", "Hi")
    (folder := tmp_path / "backups").mkdir()
    (backup := folder / "copy.db").write_text("An older one.")
    await runtime.backup(backup)
    async with Reader(backup) as reader:
        assert await check_session(reader) == await check_session(runtime)
    assert [(file, file.stat().st_mode & 0o777) for file in folder.iterdir()] == [(backup, 0o600)]
    restored = await start(database=backup)
    assert (await restored.turn("live")).end.failure.cause == "interrupted"
    assert await restored.read(lambda tx: tx.fetch("SELECT * FROM mine")) == [(7,)]


async def test_a_backup_replaces_no_store_and_names_what_is_wrong(start, location, tmp_path):
    runtime = await start()
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE a (b)")
        for target, reason in [(location, "itself"), (f"{location}-wal", "itself"), (other, "in use"), ("/", "plain")]:
            with refused("INVALID_INPUT", reason):
                await runtime.backup(target)
    with refused("STORAGE_FAILED", "No such file"):
        await runtime.backup(tmp_path / "missing" / "copy.db")
    with refused("STORE_UNUSABLE", "no Turnwire store"):
        await Reader(tmp_path / "typo.db").backup(tmp_path / "copy.db")
    for place, advice in [(":memory:", "Export"), ("postgresql://localhost/db", "pg_dump")]:
        with refused("INVALID_INPUT", advice):
            await Reader(place).backup(tmp_path / "copy.db")


@pytest.mark.parametrize("in_memory", [False, True])
def test_another_event_loop_can_read_and_close_a_runtime_but_start_nothing(location, in_memory):
    runtime = tw.Runtime(":memory:" if in_memory else location, agent())

    async def first():
        await runtime.open()
        await talk(runtime)

    asyncio.run(first())
    following = runtime.events("s", follow=True)
    for call in (runtime.send("t", "Hi"), runtime.abort("s"), runtime.delete("s"), runtime.open(), anext(following)):
        with pytest.raises(RuntimeError, match="another event loop"):
            asyncio.run(awaited(call))
    assert [summary.id for summary in asyncio.run(runtime.sessions())] == ["s"]
    asyncio.run(runtime.close())

    async def successor():
        async with tw.Runtime(location, agent()) as successor:
            return (await talk(successor)).text

    assert asyncio.run(successor()) == "Hello."


async def awaited(call):
    return await call
