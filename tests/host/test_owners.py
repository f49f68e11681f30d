"""A host with owners, and the chat features of the plain operations."""

import pytest

from tests.host.support import ONE_STORE, STREAM, entries_in, refusal
from tests.runtime.support import agent, exported, talk
from turnwire.host import HostError
from turnwire.host.app import OPERATIONS
from turnwire.host.permissions import PERMISSIONS
from turnwire.testing import Gate, Reply

ANN, BOB = {"x-user": "ann"}, {"x-user": "bob"}
NOT_ABOUT_A_SESSION = {"status", "openapi", "sessions"}
MAY_MAKE_THE_SESSION = {"send", "import_session", "ag_ui_run", "ai_sdk_run"}


def owner(access):
    return access.request.headers.get("x-user")


def body_for(operation, session, export):
    """A valid request for each operation that needs a body. A new one fails below until it is here."""
    ag_ui = {"threadId": session, "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi"}]}
    chat = {"id": session, "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]}
    bodies = {
        "send": {"text": "Hi", "request_id": "r", "if_busy": "interrupt"},
        "answer": {"answers": {"b": True}},
        "update": {"metadata": {"title": "Mine"}},
        "fork": {"new_session": "stolen"},
        "release": {"reason": "Mine"},
        "ag_ui_run": ag_ui,
        "ag_ui_reconnect": ag_ui,
        "ai_sdk_run": chat,
    }
    if operation.name == "import_session":
        return {"content": export}
    if operation.method == "POST":
        return {"json": bodies.get(operation.name, {})}
    return {"params": {"follow": False}} if operation.name == "events" else {}


async def test_every_operation_treats_the_session_of_another_owner_or_of_none_as_absent(start):
    gate = Gate()
    bot = agent("Hello.", "Hello.", Reply("One two").hold(gate, "One"), always="Hello.")
    site = await start(bot, owner=owner, allow=list(PERMISSIONS), if_busy="interrupt")
    runtime = site.runtime
    await talk(runtime, "unowned", request_id="r")
    await talk(runtime, "resting", owner="ann", request_id="r")
    live = await runtime.send("running", "Hi", owner="ann", request_id="r")
    queued = await runtime.send("running", "Later", if_busy="queue")
    export, before = b"".join(await exported(runtime, "resting")), await runtime.sessions()
    turns = {each.id: each.last_turn for each in before}

    async def ask(operation, session, turn):
        path = operation.path.format(session=session, turn=turn)
        response = await site.request(operation.method, path, headers=BOB, **body_for(operation, session, export))
        return response.status_code, response.text.replace(session, "ID")

    for operation in (each for each in OPERATIONS if each.name not in NOT_ABOUT_A_SESSION):
        absent = await ask(operation, f"new-{operation.name}", live.id)
        assert absent[0] in (200, 204, 404), (operation.name, absent)
        if operation.name in MAY_MAKE_THE_SESSION:
            assert (await runtime.summary(f"new-{operation.name}")).owner == "bob"
            absent = 404, """{"error":{"code":"SESSION_NOT_FOUND","message":"There is no session 'ID'."}}"""
        for session, turn in [*turns.items(), ("running", queued.id)]:
            assert await ask(operation, session, turn) == absent, operation.name

    onto = await site.post("/sessions/new-send/fork", json={"new_session": "resting"}, headers=BOB)
    assert refusal(onto) == (404, "SESSION_NOT_FOUND")
    listed = (await site.get("/sessions", headers=BOB)).json()["sessions"]
    assert {each["id"] for each in listed} == {f"new-{name}" for name in MAY_MAKE_THE_SESSION}
    after = [await runtime.summary(each.id) for each in before]
    assert [(each.owner, each.metadata, each.active) for each in after] == [
        (each.owner, each.metadata, each.active) for each in before
    ]
    gate.open()
    assert ((await live.outcome()).text, (await queued.outcome()).text) == ("One two", "Hello.")


@ONE_STORE
async def test_a_user_pages_through_their_own_sessions_by_recency(start):
    site = await start(owner=owner, authorize=lambda access: access.session != "forbidden")
    assert refusal(await site.say()) == (401, "UNAUTHORIZED")
    assert (await site.get("/status")).status_code == 200
    site.headers.update(ANN)
    assert refusal(await site.say(owner="bob")) == (400, "INVALID_INPUT")
    await site.client.send(session="a", text="Hi", metadata={"title": "Rain"})
    assert (await site.client.fork(session="a", new_session="b")).metadata == {"title": "Rain"}
    assert refusal(await site.post("/sessions/a/fork", json={"new_session": "forbidden"})) == (403, "FORBIDDEN")
    assert (await site.client.update(session="a", metadata={"title": "Sun"})).metadata == {"title": "Sun"}
    first = await site.client.sessions(order="updated", limit=1)
    await site.client.delete(session="a")
    second = await site.client.sessions(order="updated", limit=1, after=first.next)
    assert ([each.id for each in first.sessions + second.sessions], second.next) == (["a", "b"], None)
    assert refusal(await site.get("/sessions?order=updated&after=a")) == (400, "INVALID_INPUT")


@ONE_STORE
async def test_a_message_can_be_queued_withdrawn_and_made_to_interrupt_and_replace(start):
    site = await start(agent(Reply("One two").hold(gate := Gate(), "One"), always="Yes."), if_busy="interrupt")
    client = site.client
    first = await client.send(session="s", text="one", wait=False)
    await gate.reached
    assert refusal(await site.say()) == (409, "SESSION_BUSY")
    later = await client.send(session="s", text="later", wait=False, if_busy="queue")
    assert [each.input for each in (await client.snapshot(session="s")).queue] == ["later"]
    assert (await client.turn(session="s", turn=later.turn_id)).state == "queued"
    await client.withdraw(session="s", turn=later.turn_id)
    with pytest.raises(HostError, match="withdrawn"):
        await client.turn(session="s", turn=later.turn_id)
    edit = {"text": "ONE", "if_busy": "interrupt", "replace": first.turn_id, "message_id": "m"}
    start, *_, end = entries_in((await site.post("/sessions/s/messages", json=edit, headers=STREAM)).text)
    assert (start["event"]["replaces"], end["event"]["type"]) == (first.turn_id, "turn.end")
    assert [message.get("id") for message in (await client.snapshot(session="s")).messages] == ["m", None]
