import json
from contextlib import aclosing

import msgspec
import pytest

import turnwire as tw
from tests.runtime.support import agent, check_session, entries, exported, refused, talk
from turnwire.testing import Call, Reply, Text

PAY = tw.Tool(lambda: "paid \0", name="pay", approval=True)
LOOK = tw.Tool(lambda: "seen", name="look")


@pytest.fixture
async def source(start, new_location):
    """A session of two turns, the second with its own history, a finished call and a waiting one."""
    scripts = "Hello.", Reply("Hm.", Call("look", {}), Call("pay", {}))
    runtime = await start(agent(*scripts, always="More.", tools=[LOOK, PAY]), database=new_location("source"))
    await talk(runtime, request_id="r")
    await talk(runtime, context={"user": "é"}, history=[{"role": "system", "content": "Be brief."}])
    return runtime


async def test_a_session_moves_whole_and_goes_on_where_it_was(start, source):
    runtime = await start(agent("Paid.", tools=[PAY]))
    assert await runtime.import_session(lines := await exported(source)) == "s"
    assert (await entries(runtime), await exported(runtime)) == (await entries(source), lines)
    there, here = await source.snapshot("s"), await runtime.snapshot("s")
    assert msgspec.structs.replace(here, updated=there.updated, active=there.active) == there
    assert await runtime.turn("s") == await source.turn("s")
    assert await runtime.calls("s", here.last_turn) == await source.calls("s", here.last_turn) != []
    with refused("REQUEST_ALREADY_ADMITTED"):
        await runtime.send("s", "Hi", request_id="r")
    assert (await (await runtime.answer("s", {here.waiting[0].block: True})).outcome()).text == "Paid."


async def test_a_resumable_turn_and_a_long_log_move_too(start):
    reply = Reply(Text(*"x" * 5000), Call("look", {}))
    runtime = await start(agent(reply, "Done.", tools=[LOOK], budget=tw.Budget(hops=1)))
    await talk(runtime)
    await runtime.import_session(await exported(runtime), session="copy")
    assert await check_session(runtime, "copy") == await entries(runtime)
    assert (await (await runtime.resume("copy")).outcome()).text == "Done."


async def test_importing_again_changes_nothing_and_never_replaces_another_session(start, source):
    runtime, lines = await start(), await exported(source)
    await runtime.import_session(lines)
    await talk(runtime)
    log = await entries(runtime)
    await runtime.import_session(lines)
    assert await entries(runtime) == log
    await talk(runtime, "other")
    with refused("SESSION_EXISTS"):
        await runtime.import_session(lines, session="other")


async def test_an_export_stays_at_its_boundary_while_the_session_goes_on(source):
    before = await exported(source)
    async with aclosing(source.export_session("s")) as lines:
        first = await anext(lines)
        await talk(source)
        assert [first] + [line async for line in lines] == before


async def test_an_import_that_fails_in_the_store_leaves_nothing(start, source, faults):
    runtime = await start(database=faults.database)
    faults.fail("restore")
    with refused("STORAGE_FAILED"):
        await runtime.import_session(await exported(source))
    assert await runtime.sessions() == []


async def test_a_file_with_a_bom_crlf_and_blank_lines_reads_like_a_clean_one(start, source):
    runtime = await start()
    text = "\ufeff" + "\r\n\r\n".join(line.decode().strip() for line in await exported(source))
    await runtime.import_session(text.encode().splitlines(keepends=True))
    assert await entries(runtime) == await entries(source)


async def test_an_export_that_is_cut_anywhere_is_refused(start, source):
    runtime, lines = await start(), await exported(source)
    for length in range(len(lines)):
        with refused("INVALID_IMPORT", f"line {length + 1}:"):
            await runtime.import_session(lines[:length])
    assert await runtime.sessions() == []


def changed(line, **fields):
    return json.dumps(json.loads(line) | fields)


@pytest.mark.parametrize(
    ("number", "spoil", "cause"),
    [
        (1, lambda line: b"<html>", "malformed"),
        (1, lambda line: changed(line, format=3), "format"),
        (1, lambda line: changed(line, id=""), "session id"),
        (1, lambda line: changed(line, quarantine="\0"), "quarantine"),
        (2, lambda line: changed(line, supplied=[{"role": "user"}]), "Message 0"),
        (3, lambda line: changed(line, event={"type": "turn.start", "previous": "x"}), "predecessor"),
        (3, lambda line: changed(line, event={"type": "notice", "text": ""}), "turn.start"),
        (4, lambda line: b"\xff", "utf-8"),
        (4, lambda line: changed(line, seq=9), "seq should be 2"),
        (4, lambda line: changed(line, turn="other"), "no open turn"),
        (4, lambda line: changed(line, time=1e300), "time"),
        (5, lambda line: changed(line, event={"type": "text.start"}), "block"),
        (6, lambda line: changed(line, event={"type": "text.delta", "block": "x", "delta": "a"}), "not open"),
        (9, lambda line: line.replace(b"Hello.", b"Edited."), "deltas"),
        (5, lambda line: "[" * 100_000, "object"),
    ],
)
async def test_bad_input_is_named_by_its_line_and_stores_nothing(start, source, number, spoil, cause):
    runtime, lines = await start(), await exported(source)
    lines[number - 1] = spoil(lines[number - 1])
    with refused("INVALID_IMPORT", f"line {number}: .*{cause}"):
        await runtime.import_session(lines)
    assert await runtime.sessions() == []


async def test_a_session_that_was_deleted_and_imported_with_a_secret_struck_out_never_sends_it_again(start):
    runtime = await start(model := agent())
    await talk(runtime, text="My PIN is secret.")
    lines = [line.replace(b"secret", b"gone") for line in await exported(runtime)]
    await runtime.delete("s")
    await runtime.import_session(lines)
    await talk(runtime)
    assert model.model.requests[-1].history[0]["content"][0]["text"] == "My PIN is gone."
