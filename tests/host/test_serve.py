import asyncio
import signal

import httpx
import pytest

from tests import postgres
from tests.host.support import ONE_STORE, STREAM, entries_in, read_until, refusal
from tests.runtime.support import until
from turnwire.host.app import OPERATIONS
from turnwire.testing import Gate, Reply

pytestmark = pytest.mark.slow


async def test_after_a_kill_all_that_was_seen_is_there_and_a_repeated_request_runs_nothing(
    serve, replay_server, location
):
    upstream = replay_server(Reply("One two three.").stall("two"), "Again.")
    site = await serve("served:agent", UPSTREAM=upstream.url)
    body = {"text": "Hi", "request_id": "r1"}
    async with site.stream("POST", "/sessions/s/messages", json=body, headers=STREAM) as response:
        pieces = response.aiter_text()
        seen = entries_in(await read_until(pieces, "two"))
        site.process.kill()
    await site.process.wait()
    await postgres.end_lease(location, site.process.pid)
    site = await serve("served:agent", UPSTREAM=upstream.url)
    await site.becomes("error", "/sessions/s")
    assert (await site.log())[: len(seen)] == seen
    again = await site.say(**body)
    assert refusal(again) == (409, "REQUEST_ALREADY_ADMITTED")
    outcome = (await site.client.turn(session="s", turn=again.json()["error"]["turn_id"])).outcome
    assert (outcome.text, outcome.failure.code, len(upstream.requests)) == ("One two", "EXECUTION_INTERRUPTED", 1)
    assert (await site.say()).json()["text"] == "Again."


@ONE_STORE
async def test_sigterm_drains_and_a_second_host_waits_as_starting(serve, replay_server, tmp_path):
    gate, file = Gate(), str(tmp_path / "shared.db")  # Only SQLite has an election.
    upstream = replay_server(Reply("One two three.").hold(gate, "two"))
    first = await serve("served:agent", db=file, UPSTREAM=upstream.url)
    second = await serve("served:agent", db=file, state="starting")
    for operation in OPERATIONS:
        if operation.name != "status" and not operation.permission:
            assert refusal(await second.request(operation.method, operation.path)) == (503, "HOST_NOT_READY")
    sending = asyncio.create_task(first.say())
    await gate.reached
    first.process.terminate()
    await first.becomes("draining")
    assert refusal(await first.say(session="other")) == (503, "DRAINING")
    gate.open()
    assert (await sending).json()["text"] == "One two three."
    assert (await first.process.wait(), await first.process.stderr.read()) == (0, b"")
    await second.becomes("ready")
    assert (await second.client.snapshot(session="s")).state == "idle"


@ONE_STORE
async def test_on_postgresql_any_host_follows_and_aborts_any_turn(serve, replay_server, cluster):
    upstream, shared = replay_server(Reply("One two three.").stall("two"), "Again."), cluster.new_location()
    owner, other = [await serve("served:agent", db=shared, UPSTREAM=upstream.url) for _ in range(2)]
    turn = (await owner.client.send(session="s", text="Hi", wait=False)).turn_id
    assert refusal(await other.say()) == (409, "SESSION_BUSY")
    async for entry in other.client.events(session="s", turn=turn):
        if getattr(entry.event, "delta", None) == " two":
            assert (await other.client.abort(session="s")).turn_id == turn
    assert entry.event.failure.code == "ABORTED"
    assert (await other.say()).json()["text"] == "Again."


@ONE_STORE
async def test_a_host_that_waits_for_the_election_stops_on_a_signal(serve, tmp_path):
    await serve("served:stuck", db=str(tmp_path / "shared.db"))
    second = await serve("served:stuck", db=str(tmp_path / "shared.db"), state="starting")
    second.process.send_signal(signal.SIGINT)
    assert await second.process.wait() == 0
    assert all(b"Waiting for the store" in line for line in (await second.process.stderr.read()).splitlines())


async def test_a_second_signal_stops_at_once_even_under_a_blocked_tool(serve):
    site = await serve("served:stuck", "--drain-timeout", "600")
    await site.say(wait=False)

    async def called():
        return any(entry["event"]["type"] == "message.end" for entry in await site.log())

    await until(called)
    site.process.terminate()
    await site.becomes("draining")
    site.process.terminate()
    assert await site.process.wait() == 128 + signal.SIGTERM
    site = await serve("served:stuck")
    assert (await site.client.snapshot(session="s")).failure.code == "EXECUTION_INTERRUPTED"


@ONE_STORE
async def test_a_model_is_served_from_memory_with_a_token_that_is_made(serve, tmp_path):
    (tmp_path / "hello.sse").write_bytes(Reply("Hello.").encode("anthropic"))
    site = await serve("--model", "replay:hello.sse", db=":memory:", token=None)
    assert (await site.say()).json()["text"] == "Hello."
    assert len(site.headers["authorization"]) > 40
    assert not list(tmp_path.glob("*.db*"))
    async with httpx.AsyncClient(trust_env=False) as stranger:
        assert (await stranger.get(f"{site.url}/status")).status_code == 401


@ONE_STORE
async def test_the_token_comes_from_the_environment_and_is_taken_out_of_it(serve):
    site = await serve("served:nosy", token=None, TURNWIRE_TOKEN="from-the-environment")
    await site.say()
    assert [each["event"]["text"] for each in await site.log() if each["event"]["type"] == "tool.result"] == ["unset"]


@ONE_STORE
async def test_a_runtime_is_served_as_it_is(serve):
    assert (await (await serve("served:runtime", db=None)).say()).json()["text"] == "Mine."


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ([], "either MODULE:AGENT or --model"),
        (["served.py"], "is not MODULE:AGENT"),
        (["missing:agent"], "no module missing"),
        (["served:missing"], "has no missing"),
        (["served:number"], "not an agent"),
        (["served:runtime", "--db", "x.db"], "its own settings"),
        (["served:runtime", "--lease", "5"], "its own settings"),
        (["served:stuck", "--lease", "1e9"], "lease must be"),
        (["served:stuck", "--token", ""], "A token must be"),
        (["served:stuck", "--db", "served.py"], "STORE_UNUSABLE"),
        (["served:stuck", "--port", "TAKEN"], "in use"),
    ],
)
async def test_bad_usage_names_its_cause(spawn, replay_server, arguments, fault):
    arguments = [str(replay_server().port) if each == "TAKEN" else each for each in arguments]
    process = await spawn("-m", "turnwire", "serve", "--port", "0", *arguments)
    out, error = (text.decode() for text in await process.communicate())
    assert (process.returncode, fault in error, "Traceback" in error, "Serving" in out) == (2, True, False, False), (
        error
    )
