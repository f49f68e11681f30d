import dataclasses
import json
import re
from typing import get_args

import httpx
import pytest

from tests.host.support import ONE_STORE, TOKEN, refusal
from tests.runtime.support import agent, until
from turnwire.host import Client, app
from turnwire.host.app import OPERATIONS
from turnwire.host.client import UndeclaredResponse
from turnwire.host.errors import STATUSES
from turnwire.host.permissions import PERMISSIONS, Permission
from turnwire.host.routes import service
from turnwire.host.routes.service import Status
from turnwire.host.routes.turns import Accepted
from turnwire.runtime.refused import RefusalCode, Refused
from turnwire.testing import Gate, Reply


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"{", b"[]", b"null", b"\xff", b"[" * 100_000),
        *(b'{"text": 1}', b'{"text": ""}', b'{"text": " "}', b'{"text": "Hi", "wait": "no"}'),
        *(b'{"text": "Hi", "%b": "x"}' % name for name in (b"model", b"system", b"binary", b"base_url", b"session")),
        b'{"text": "Hi", "request_id": ""}',
        b'{"text": "Hi", "wait": false, "abort_on_disconnect": true}',
        b'{"text": "Hi", "attachments": [{"type": "image"}]}',
        b'{"text": "Hi", "attachments": [{"type": "image", "data": "?", "media_type": "image/png"}]}',
        b'{"text": "Hi", "attachments": [{"type": "file", "data": "/w==", "media_type": "text/plain"}]}',
        b'{"text": "Hi", "attachments": [{"type": "file", "url": "file:///a.txt"}]}',
    ],
    ids=lambda body: repr(body[:50]),
)
@ONE_STORE
async def test_a_bad_body_is_refused_and_leaves_nothing(start, body):
    site = await start()
    assert refusal(await site.post("/sessions/s/messages", content=body)) == (400, "INVALID_INPUT")
    assert await site.runtime.sessions() == []


@ONE_STORE
async def test_a_body_may_have_a_bom_half_a_surrogate_pair_and_an_attachment(start):
    site = await start(bot := agent())
    picture = {"type": "image", "data": "aGk=", "media_type": "image/png"}
    body = "\ufeff" + json.dumps({"text": "a\ud83d", "attachments": [picture]})
    assert (await site.post("/sessions/s/messages", content=body)).status_code == 200
    assert bot.model.requests[0].history[0]["content"] == [{"type": "text", "text": "a\ufffd"}, picture]


@ONE_STORE
async def test_the_document_describes_fields_where_their_class_does(start):
    document = await (await start()).get("/openapi.json")
    outcome = document.json()["components"]["schemas"]["TurnOutcome"]
    assert outcome["description"] == "How a turn ended, without its history."
    assert outcome["properties"]["cut"]["description"].startswith("The token limit, a filter or a failure stopped")
    usage = outcome["properties"]["usage"]["properties"]
    assert usage["input_tokens"]["description"] == "All that the model read, cached tokens included."
    assert "Attributes:" not in document.text


async def test_what_the_catalog_lacks_is_refused(start):
    site = await start()
    assert refusal(await site.get("/sessions/s/nothing")) == (404, "UNKNOWN_OPERATION")
    assert refusal(response := await site.put("/sessions/s")) == (405, "METHOD_NOT_ALLOWED")
    assert response.headers["allow"] == "GET, DELETE"
    for query in ("colour=red", "limit=1&limit=2", "limit=0", "after=%00"):
        assert refusal(await site.get(f"/sessions?{query}")) == (400, "INVALID_INPUT")


@pytest.mark.parametrize(
    "result",
    [{"state": "ready"}, Accepted(turn_id="t"), Status.model_construct(state="odd"), Refused("SESSION_BUSY", "No.")],
    ids=["no model", "another model", "a malformed model", "an undeclared error"],
)
@ONE_STORE
async def test_an_undeclared_result_fails_closed(start, monkeypatch, result):
    async def handler(visit, input) -> Status:
        if isinstance(result, Exception):
            raise result
        return result

    monkeypatch.setattr(app, "OPERATIONS", (dataclasses.replace(service.status, handler=handler),))
    assert refusal(await (await start()).get("/status")) == (500, "INTERNAL")


def test_no_name_or_route_is_declared_twice():
    assert len({each.name for each in OPERATIONS}) == len(OPERATIONS)
    assert len({(each.method, re.sub(r"{\w+}", "{}", each.path)) for each in OPERATIONS}) == len(OPERATIONS)


@ONE_STORE
async def test_a_field_that_the_runtime_gains_is_not_sent_unnoticed(start):
    """Before a new field is added here, it must be safe for any client, concealed, or listed as unsent."""
    gate = Gate()
    site = await start(agent(Reply("One two").hold(gate, "One")))
    await site.say(wait=False)

    async def has_an_open_block():
        return (await site.get("/sessions/s")).json()["open_blocks"]

    await until(has_an_open_block)
    summary = {"id", "state", "last_seq", "live_turn", "last_turn", "failure", "waiting", "resumable", "quarantine"}
    summary |= {"usage", "cost_usd", "known_cost_usd", "created", "updated", "active", "owner", "metadata"}
    snapshot = (await site.get("/sessions/s")).json()
    assert (await site.get("/sessions")).json()["sessions"][0].keys() == summary
    assert snapshot.keys() == summary | {"messages", "first_message", "open_blocks", "entries", "queue"}
    assert snapshot["open_blocks"][0].keys() == {"start", "text"}
    assert snapshot["entries"][0].keys() == (await site.log())[0].keys() == {"seq", "turn", "event"}

    ours, theirs = await site.runtime.snapshot("s"), await site.client.snapshot(session="s")
    assert (type(theirs), type(theirs.entries[0])) == (type(ours), type(ours.entries[0]))
    assert theirs.open_blocks[0].start == ours.open_blocks[0].start
    gate.open()


@ONE_STORE
async def test_the_client_works_without_the_host_extra(start, spawn):
    site = await start()
    program = f"""
import asyncio, sys
sys.modules.update(starlette=None, uvicorn=None)
from turnwire.host import Client

async def main():
    async with Client({site.url!r}, {TOKEN!r}) as client:
        print((await client.send(session="s", text="Hi")).text, (await client.snapshot(session="s")).state)

asyncio.run(main())
"""
    out, errors = await (await spawn("-c", program)).communicate()
    assert out == b"Hello. idle\n", errors


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (200, {"state": "odd"}),
        (200, {"state": "ready", "extra": 1}),
        (201, {"state": "ready"}),
        (409, {"error": {"code": "SESSION_BUSY", "message": "Undeclared here."}}),
        (500, {"error": {"code": "UNAUTHORIZED", "message": "Under another status."}}),
        (502, "Bad gateway"),
    ],
)
async def test_the_client_refuses_an_undeclared_answer(status, body):
    async with httpx.AsyncClient(transport=httpx.MockTransport(lambda _: httpx.Response(status, json=body))) as http:
        with pytest.raises(UndeclaredResponse):
            await Client("http://host.test", http=http).status()


def test_every_code_and_permission_is_declared_and_used():
    declared = {code for operation in OPERATIONS for code in operation.errors}
    assert declared | {"METHOD_NOT_ALLOWED"} == STATUSES.keys()
    assert set(get_args(RefusalCode)) - declared == {"EXECUTOR_ACTIVE", "STORE_UNUSABLE"}
    assert set(get_args(Permission)) == PERMISSIONS.keys()


@pytest.mark.slow
async def test_schemathesis_finds_no_500_and_no_undeclared_answer(start, spawn, tmp_path):
    site = await start(allow=list(PERMISSIONS))
    turn = await site.client.send(session="known", text="Hi")
    # A follower never ends, and random ids alone would only ever meet 404.
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        [[operations]]
        include-operation-id = "events"
        parameters = {{ "query.follow" = "false" }}
        [[operations]]
        include-operation-id = ["snapshot", "export_session", "resume", "answer", "abort", "release"]
        parameters = {{ "path.session" = "known" }}
        [[operations]]
        include-operation-id = ["ag_ui_messages", "ai_sdk_messages", "ai_sdk_reconnect"]
        parameters = {{ "path.session" = "known" }}
        [[operations]]
        include-operation-id = "turn"
        parameters = {{ "path.session" = "known", "path.turn" = "{turn.turn_id}" }}
        """
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    process = await spawn(
        *("-c", "from schemathesis.cli import schemathesis; schemathesis()", "run", f"{site.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {TOKEN}", "--checks", checks, "--phases", "coverage,fuzzing"),
        *("--max-examples", "20", "--generation-deterministic", "--no-color"),
    )
    report = (await process.communicate())[0].decode()
    assert process.returncode == 0, report
    assert f"Tested: {len(OPERATIONS) - 1}" in report, report  # It leaves out the document's own path.
