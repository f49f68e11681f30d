import asyncio
import logging
import signal

import pytest

import turnwire as tw
from tests.host.support import ONE_STORE, TOKEN
from tests.runtime.support import until
from turnwire.host import Host, app
from turnwire.testing import FakeCli, Reply, ScriptedProvider

pytestmark = [ONE_STORE, pytest.mark.slow]


async def test_an_answer_that_was_cut_says_so(start):
    site = await start(tw.Agent(ScriptedProvider("Whole.", Reply("Hal", stop="length"))))
    answers = [(await site.say()).json() for _ in range(2)]
    assert [answer["cut"] for answer in answers] == [False, True]
    assert (await site.client.turn(session="s", turn=answers[1]["turn_id"])).outcome.cut


@pytest.mark.parametrize("drip", [False, True])
async def test_a_stalled_or_dripping_upload_is_refused_and_closed(start, monkeypatch, drip):
    monkeypatch.setattr("turnwire.host.dispatch.UPLOAD_SECONDS", 0.1)
    site = await start()
    reader, writer = await asyncio.open_connection("127.0.0.1", site.base_url.port)
    head = f"POST /sessions/s/messages HTTP/1.1\r\nhost: h\r\nauthorization: Bearer {TOKEN}\r\n"
    writer.write(head.encode() + b"content-length: 99999\r\n\r\n{")
    answer = asyncio.create_task(reader.readuntil(b"}}"))
    while drip and not (await asyncio.wait([answer], timeout=0.03))[0]:
        writer.write(b" ")
    refusal = await answer
    assert all(word in refusal for word in (b" 408 ", b"connection: close", b"UPLOAD_STALLED"))
    writer.close()


async def test_a_host_that_waits_for_its_store_says_why(location, monkeypatch, caplog):
    monkeypatch.setattr(app, "OPENING_SECONDS", 0)
    monkeypatch.setattr(app, "PATIENT_SECONDS", 0)
    agent = tw.Agent(ScriptedProvider())
    async with tw.Runtime(location, agent), Host(tw.Runtime(location, agent, wait=True), token=TOKEN):
        await until(lambda: ("turnwire.host", logging.WARNING, app._STILL_STARTING) in caplog.record_tuples)


async def test_a_hung_thread_keeps_neither_serve_nor_its_store(serve, tmp_path):
    (tmp_path / "quick.py").write_text(
        "from served import stuck\nfrom turnwire.host import server\nserver.OVERDUE_SECONDS = 1\n"
    )
    old = await serve("quick:stuck", "--drain-timeout", "0")
    turn = (await old.client.send(session="s", text="Hi", wait=False)).turn_id
    async for entry in old.client.events(session="s"):
        if entry.event.type == "message.end":
            break
    old.process.terminate()
    assert await old.process.wait() == 0
    new = await serve("quick:stuck")
    assert (await new.client.turn(session="s", turn=turn)).outcome.failure.code == "EXECUTION_INTERRUPTED"


async def call_the_tool(site):
    """The answer is not awaited, as a blocked loop may never send it."""
    sending = asyncio.create_task(site.say(wait=False))
    assert await site.process.stdout.readline() == b"Called.\n"
    sending.cancel()


@pytest.mark.parametrize("agent", ["blocking", "leaving"])
async def test_serve_exits_at_its_deadline_whatever_a_tool_does(serve, tmp_path, agent):
    (tmp_path / "quick.py").write_text(
        "from served import *\nfrom turnwire.host import server\nserver.OVERDUE_SECONDS = 0.5\n"
    )
    site = await serve(f"quick:{agent}", "--drain-timeout", "0")
    await call_the_tool(site)
    site.process.terminate()
    assert await site.process.wait() == 0


async def test_a_second_signal_ends_serve_while_a_tool_blocks_its_loop(serve):
    site = await serve("served:blocking", "--drain-timeout", "600")
    await call_the_tool(site)
    site.process.send_signal(signal.SIGINT)
    await asyncio.sleep(0.5)  # While one is pending, the kernel gives the next to a thread that runs no handlers.
    site.process.terminate()
    assert await site.process.wait() in (128 + signal.SIGINT, 128 + signal.SIGTERM)


@pytest.mark.parametrize("target", ["cli:agent", "cli:choose"])
async def test_the_default_store_of_a_cli_agent_is_out_of_its_reach(serve, tmp_path_factory, tmp_path, target):
    state = tmp_path_factory.mktemp("state")
    with FakeCli("claude", "Hello.") as claude:
        (tmp_path / "cli.py").write_text(
            f"import turnwire as tw\nagent = tw.Agent(tw.provider('claude-cli:', binary={str(claude.path)!r}))\n"
            "choose = lambda context: agent\n"
        )
        site = await serve(target, db=None, XDG_STATE_HOME=str(state))
        assert (await site.say()).json()["text"] == "Hello."
    assert (len(list(state.glob("turnwire/*.db"))), list(tmp_path.glob("*.db"))) == (1, [])
