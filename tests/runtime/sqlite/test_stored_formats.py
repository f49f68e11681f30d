"""What each format version stored still opens, whole. A new version adds its own pair of files to fixtures/stores."""

import sqlite3
from contextlib import closing

import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, events, refused
from turnwire.runtime.sql.schema import MIGRATIONS

every_version = pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))


@tw.tool(approval=True)
def book(city: str) -> str:
    return f"Booked {city}"


async def check_the_stored_session(runtime):
    texts = [end.text for end in await events(runtime, kind=tw.BlockEnd)]
    assert texts == ["Look first.", '{"city":"Oslo"}', "It rains.", '{"city":"Bergen"}']
    [waiting] = (await runtime.snapshot("s")).waiting
    outcome = await (await runtime.answer("s", {waiting.block: True})).outcome()
    results = [message["content"][0]["text"] for message in outcome.history if message["role"] == "tool"]
    assert (results, outcome.text) == (["Rain in Oslo", "Booked Bergen"], "Done.")
    with refused("REQUEST_ALREADY_ADMITTED"):
        await runtime.send("s", "Rain in Oslo?", request_id="r1")
    await check_session(runtime)


@every_version
async def test_a_stored_file_opens_and_its_session_goes_on(fixtures, tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((fixtures / f"stores/{version}.sql").read_text())
    async with tw.Runtime(tmp_path / "old.db", agent("Done.", tools=[book])) as runtime:
        await check_the_stored_session(runtime)


@every_version
async def test_an_export_imports_and_its_session_goes_on(fixtures, version):
    async with tw.Runtime(":memory:", agent("Done.", tools=[book])) as runtime:
        await runtime.import_session((fixtures / f"stores/{version}.jsonl").read_bytes().splitlines())
        await check_the_stored_session(runtime)
