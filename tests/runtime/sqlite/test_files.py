import asyncio
import sqlite3
import threading
from contextlib import closing

import msgspec
import pytest

from tests.runtime.support import agent, check_session, entries, exported, reaches, refused, talk, until
from turnwire.runtime.log import Entry
from turnwire.runtime.sql import schema
from turnwire.runtime.sqlite.database import SqliteWriter
from turnwire.testing import Gate, Reply, Text


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def run_sql(location, script):
    with closing(sqlite3.connect(location)) as connection:
        connection.executescript(script)


async def test_files_are_private_and_commits_reach_the_disk_off_the_event_loop(start, tmp_path):
    async def settings(tx):
        sql = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
        return await tx.fetch(sql), threading.current_thread() is threading.main_thread()

    runtime = await start()
    await talk(runtime)
    assert await runtime.write("s", settings) == ([("wal", 2)], False)
    modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    assert modes == {f"store.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm", "-executor")}


@pytest.mark.parametrize("kind", ["newer", "another program's", "not a database"])
async def test_a_newer_or_foreign_file_is_refused_untouched(start, passively, location, tmp_path, kind):
    if kind == "newer":
        await (await start()).close()
        run_sql(location, "PRAGMA user_version = 99")
    elif kind == "another program's":
        run_sql(location, "PRAGMA journal_mode = WAL; CREATE TABLE turnwire_sessions (id)")
    else:
        (tmp_path / "store.db").write_text("Dear diary, " * 100)
    before = contents(tmp_path)
    for opening in (start, passively):
        with refused("STORE_UNUSABLE", "Upgrade" if kind == "newer" else kind):
            await opening()
    assert contents(tmp_path) == before


async def test_a_path_that_cannot_hold_a_store_is_named_and_a_reader_makes_none(start, passively, tmp_path):
    with refused("STORE_UNUSABLE", "no Turnwire store"):
        await passively()
    for path in (tmp_path / "missing" / "a.db", tmp_path):
        with refused("STORE_UNUSABLE", str(path)):
            await start(database=path)
    assert contents(tmp_path) == {}


async def test_a_name_that_looks_like_a_uri_is_just_a_name(start, tmp_path):
    await talk(await start(database=tmp_path / "a b?mode=memory#é%20.db"))
    assert (tmp_path / "a b?mode=memory#é%20.db").exists()


async def test_an_appended_migration_runs_once_and_whole_or_not_at_all(start, passively):
    runtime = await start()
    await talk(runtime)
    await runtime.close()
    schema.MIGRATIONS.append(["CREATE TABLE added (a TEXT)", "NONSENSE"])
    try:
        with refused("STORE_UNUSABLE"):
            await start()
        with refused("STORE_UNUSABLE", "older"):
            await passively()
        schema.MIGRATIONS[-1].pop()
        await (await start()).close()
        await check_session(await start())
    finally:
        schema.MIGRATIONS.pop()


async def test_memory_works_through_the_same_code(start):
    runtime, other = await start(database=":memory:"), await start(database=":memory:")
    await talk(runtime)
    await other.import_session(await exported(runtime), session="copy")
    assert await check_session(other, "copy") == await check_session(runtime)


async def test_many_sessions_share_a_commit(start, monkeypatch):
    runtime, commits = await start(), []
    monkeypatch.setattr(
        SqliteWriter, "_commit", lambda writer, commit=SqliteWriter._commit: commits.append(commit(writer))
    )
    await asyncio.gather(*(talk(runtime, f"s{number}") for number in range(200)))
    assert len(commits) < 200


async def test_a_callback_that_awaits_anything_else_is_told_so(start):
    runtime = await start(on_admit=lambda tx, turn: asyncio.sleep(0))
    with pytest.raises(RuntimeError, match="only the transaction"):
        await runtime.send("s", "Hi")
    assert await runtime.sessions() == []


async def test_a_full_database_gives_a_clear_error_loses_nothing_and_heals(start, faults):
    faults.database.patience = 0.02
    runtime = await start(agent("Hello.", Reply(Text("x" * 200_000)).hold(gate := Gate(), 0)), database=faults.database)
    await talk(runtime)
    turn = await runtime.send("s", "Hi")
    log = await entries(runtime)
    await runtime.write("other", lambda tx: tx.fetch("PRAGMA max_page_count = 1"))
    gate.open()
    with refused("FINALIZATION_PENDING", "disk is full"):
        await turn.outcome()
    with refused("STORAGE_FAILED", "disk is full"):
        await runtime.send("other", "x" * 200_000)
    await runtime.write("other", lambda tx: tx.fetch("PRAGMA max_page_count = 1000000"))
    await reaches(runtime, "idle", "error")
    assert (await check_session(runtime))[: len(log)] == log
    assert [summary.id for summary in await runtime.sessions()] == ["s"]


@pytest.mark.parametrize("limit", [300_000, 450_000])
async def test_files_that_cannot_grow_give_a_clear_error_and_lose_nothing_shown(start, victim, limit):
    *shown, last = await (await victim("fill_disk", limit=limit)).rest()
    assert "disk I/O error" in last["refused"]
    log = await check_session(await start())
    assert log[: len(shown)] == [msgspec.convert(report["shown"], Entry) for report in shown] != []


async def test_a_deleted_session_leaves_none_of_its_text_in_the_files(start, tmp_path):
    runtime = await start()
    await talk(runtime, text="secret " * 10_000)
    await runtime.delete("s")
    await runtime.close()
    assert b"secret" not in b"".join(contents(tmp_path).values())


@pytest.mark.parametrize("reading", [False, True], ids=["at once", "once a reader has finished"])
async def test_a_deletion_leaves_the_text_in_none_of_the_files(start, location, tmp_path, monkeypatch, reading):
    def is_gone():
        return not any(b"a secret" in file.read_bytes() for file in tmp_path.iterdir())

    monkeypatch.setattr("turnwire.runtime.sqlite.database.SWEEP_SECONDS", 0.01)
    runtime = await start()
    await talk(runtime, text="a secret")
    with closing(sqlite3.connect(location)) as reader:
        if reading:
            reader.executescript("BEGIN; SELECT * FROM turnwire_sessions")
        await runtime.delete("s")
        assert is_gone() != reading
    await until(is_gone)
    assert (await talk(runtime)).text == "Hello."


async def test_a_deletion_gives_its_space_back_and_harms_no_other_session(start, tmp_path):
    runtime = await start()
    await talk(runtime, "large", "x" * 2_000_000)
    await talk(runtime)
    await runtime.delete("large")
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 300_000
    await check_session(runtime)
