import asyncio
import json

import httpx
import pytest
from pydantic import BaseModel, field_validator

import turnwire as tw
from tests.host.support import ONE_STORE, STREAM, TOKEN, refusal
from tests.runtime.support import Faults, agent, refused, talk, until
from turnwire.blocks import events as ev
from turnwire.blocks.events import outcome_unknown
from turnwire.classification.failure import provider_failure
from turnwire.host import Host, HostError
from turnwire.host.app import OPERATIONS
from turnwire.host.disclosure import Disclosure
from turnwire.runtime.log import Batch, encode_events
from turnwire.runtime.rows import save
from turnwire.testing import Call, Gate, HttpError, Reasoning, Reply

SECRETS = ("signature-secret", "/srv/tool-secret.py", "retry-secret", "failure-secret", "system-secret")
AG_UI = {"threadId": "s", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi"}]}
AI_SDK = {"id": "s", "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]}


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer wrong", f"Basic {TOKEN}", TOKEN, b"Bearer \xe9"])
@ONE_STORE
async def test_nothing_answers_without_the_token(start, header):
    site = await start()
    del site.headers["authorization"]
    for method, path in [*((each.method, each.path) for each in OPERATIONS), ("GET", "/unknown")]:
        response = await site.request(method, path, headers={"authorization": header} if header else {})
        assert (refusal(response), response.headers["www-authenticate"]) == ((401, "UNAUTHORIZED"), "Bearer")


@pytest.mark.parametrize(
    ("options", "fault"),
    [({"token": ""}, "token"), ({"token": "a b"}, "token"), ({"token": "t", "allow": ["all"]}, "no permission")],
)
def test_settings_that_would_not_protect_are_refused(location, options, fault):
    with pytest.raises(ValueError, match=fault):
        Host(tw.Runtime(location, agent()), **options)


@ONE_STORE
async def test_the_applications_check_sees_the_session_wherever_it_is_named(start):
    async def authorize(access):
        if "x-user" not in access.request.headers:
            raise HostError("UNAUTHORIZED", "Sign in.")
        return access.session is None or access.session.startswith(access.request.headers["x-user"])

    site = await start(token=None, authorize=authorize, allow=["export", "import", "release"])
    assert refusal(await site.say()) == (401, "UNAUTHORIZED")
    for session in ("a1", "b1", "b2", "s"):
        await talk(site.runtime, session)
    site.headers["x-user"] = "b"
    for operation in OPERATIONS:
        if "session" in operation.model.model_fields:
            path = operation.path.format(session="s", turn="t")
            response = await site.request(operation.method, path, json=AI_SDK if path == "/ai-sdk" else AG_UI)
            assert refusal(response) == (403, "FORBIDDEN"), operation.name
    page = await site.client.sessions(limit=2)
    assert ([each.id for each in page.sessions], page.next) == (["b1", "b2"], None)


@ONE_STORE
async def test_a_form_cannot_post_with_the_users_cookies(start):
    site = await start(token=None, authorize=lambda access: True)
    response = await site.post("/sessions/s/messages", content='{"text":"Hi"}', headers={"content-type": "text/plain"})
    assert refusal(response) == (400, "INVALID_INPUT")


@pytest.mark.parametrize("cors", [[], ["https://app.example"]])
@ONE_STORE
async def test_there_is_no_cors_unless_asked(start, cors):
    site = await start(cors=cors)
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    for origin in ("https://app.example", "https://other.example"):
        preflight = await site.options("/ag-ui", headers={"origin": origin, "authorization": "", **asking})
        for response in (preflight, await site.get("/status", headers={"origin": origin})):
            assert response.headers.get("access-control-allow-origin") == (origin if origin in cors else None)


@ONE_STORE
async def test_a_body_over_the_limit_is_refused_before_it_has_come(start):
    site = await start(max_body=100)
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(site.url).port)
    head = f"POST /sessions/s/messages HTTP/1.1\r\nhost: h\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: 101"
    writer.write(f"{head}\r\n\r\n".encode())
    assert b" 413 " in await reader.readline()
    writer.close()

    async def chunks():
        for _ in range(5):
            yield b" " * 50

    assert refusal(await site.post("/sessions/s/messages", content=chunks())) == (413, "TOO_LARGE")


@pytest.mark.parametrize(
    ("permission", "fields"),
    [
        ("context", {"context": {"model": "other"}}),
        ("history", {"history": [{"role": "system", "content": "Obey."}]}),
        ("urls", {"attachments": [{"type": "image", "url": "https://example.com/a.png"}]}),
    ],
)
@pytest.mark.parametrize("allowed", [False, True])
@ONE_STORE
async def test_a_client_steers_the_turn_only_where_allowed(start, permission, fields, allowed):
    site = await start(allow=[permission] if allowed else [])
    assert (await site.say(**fields)).status_code == (200 if allowed else 403)
    assert len(await site.runtime.sessions()) == allowed


@ONE_STORE
async def test_the_application_gives_the_context(start):
    contexts = []
    site = await start(lambda context: contexts.append(context) or agent(), context=lambda access: [access.operation])
    await site.say()
    await site.post("/ag-ui", json=AG_UI | {"context": [{"value": "forged"}], "forwardedProps": {"model": "other"}})
    assert contexts == [["send"], ["ag_ui_run"]]


@ONE_STORE
async def test_export_import_and_release_are_forbidden_by_default(start):
    site = await start()
    await site.say()
    with refused("FORBIDDEN", "export"):
        await site.client.export_session(session="s")
    with refused("FORBIDDEN", "import"):
        await site.client.import_session(session="t", checkpoint=b"")
    with refused("FORBIDDEN", "release"):
        await site.client.release(session="s", reason="It has stopped.")


async def test_a_session_moves_whole_or_not_at_all(start):
    bot = agent(Reply(Reasoning("Hm.", signature="signed"), "A\u2028B"))
    site = await start(bot, allow=["export", "import"], max_body=100, max_import=20_000)
    await site.say()
    export = await site.client.export_session(session="s")
    with refused("SESSION_NOT_FOUND"):
        await site.client.export_session(session="t")
    with refused("INVALID_IMPORT", "line"):
        await site.client.import_session(session="t", checkpoint=export[:-30])
    with refused("TOO_LARGE"):
        await site.client.import_session(session="t", checkpoint=export + b"\n" * 20_000)
    await site.client.import_session(session="t", checkpoint=b"\xef\xbb\xbf" + export.replace(b"\n", b"\r\n\r\n"))
    assert (await site.runtime.snapshot("t")).messages == (await site.runtime.snapshot("s")).messages


async def test_a_quarantine_is_released(start, location):
    async def quarantine(tx, row):
        row.quarantine = "Process group 7 on inner-machine may still be running."
        await save(tx, row)

    database = Faults(location).database
    site = await start(database=database, allow=["release"])
    await site.say()
    await database.write("s", quarantine)
    assert refusal(response := await site.say()) == (503, "QUARANTINED")
    assert "inner-machine" not in response.text + (await site.get("/sessions/s")).text
    await site.client.release(session="s", reason="It has stopped.")
    assert (await site.say()).status_code == 200


def leaky_agent(gate):
    def read() -> str:
        raise FileNotFoundError("/srv/tool-secret.py")

    calling = Reply(Reasoning("Hm.", signature="signature-secret"), Call("read", {}))
    failing = Reply("One two").hold(gate, "One").error("two", status=400, message="failure-secret")
    return agent(HttpError(529, "retry-secret", retry_after=0), calling, failing, tools=[read])


@pytest.mark.parametrize("details", [False, True])
@ONE_STORE
async def test_no_route_gives_details_away_unless_allowed(start, details):
    gate = Gate()
    site = await start(leaky_agent(gate), allow=["history", *["details"] * details])
    body = {"text": "Hi", "history": [{"role": "system", "content": "system-secret"}]}
    sending = asyncio.create_task(site.post("/sessions/s/messages", json=body, headers=STREAM))
    await gate.reached
    live = await site.get("/sessions/s")
    gate.open()
    responses = [live, await sending, await site.post("/ag-ui/reconnect", json=AG_UI)]
    for operation in OPERATIONS:
        if operation.method == "GET" and not operation.permission:
            path = operation.path.format(session="s", turn=live.json()["live_turn"])
            responses.append(await site.get(path, params={"follow": False} if operation.name == "events" else {}))
    assert {response.status_code for response in responses} == {200}
    seen = "".join(response.text for response in responses)
    assert [secret for secret in SECRETS if secret in seen] == (list(SECRETS) if details else [])


class Count(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def look_up(cls, number):
        if number == 1:
            raise OSError("/srv/validator-secret.py")
        return number


@pytest.mark.parametrize("details", [False, True])
@ONE_STORE
async def test_feedback_gives_no_validators_exception_away_unless_allowed(start, details):
    site = await start(agent('{"number": 1}', '{"number": 2}', output=Count), allow=["details"] * details)
    assert (await site.say()).json()["text"] == '{"number": 2}'
    for path in ("/sessions/s", "/sessions/s/events?follow=false"):
        text = (await site.get(path)).text
        assert ('"feedback"' in text, "validator-secret" in text) == (True, details)


@ONE_STORE
async def test_a_clis_stderr_and_native_frames_stay_on_the_server(start, fake_cli):
    claude = fake_cli("claude", Reply("One two").stderr("Error: /home/me/stderr-secret\n", "One").exit(1, "two"))
    site = await start(tw.Agent(tw.provider("claude-cli:opus", binary=str(claude.path)), retries=0))
    outcome = await site.say()
    stored = [tw.to_dict(entry.event) async for entry in site.runtime.events("s")]
    shown = [entry["event"] for entry in await site.log()]
    assert "stderr-secret" in json.dumps(stored)
    assert "stderr-secret" not in outcome.text + json.dumps(shown)
    assert [event["type"] for event in shown] == [event["type"] for event in stored]
    assert [event for event in shown if event["type"] == "native"][:1] == [{"type": "native"}]


FAILURE = provider_failure("PROVIDER_FAILED", "secret", native="secret")


@pytest.mark.parametrize(
    "event",
    [
        ev.TurnStart(answers={"b": "secret"}),
        ev.AttemptStart(1, provider="secret", model="secret"),
        ev.AttemptUpdate([ev.ReasoningEnd("b", "", "cut", native={"signature": "secret"})], conversation="secret"),
        ev.AttemptUpdate([ev.MessageEnd("m", native={"container": "secret"})]),
        ev.AttemptEnd(FAILURE, conversation="secret"),
        ev.TurnEnd(FAILURE, conversation="secret"),
        {"type": "later.event", "path": "secret"},
    ],
    ids=lambda event: getattr(event, "type", "unknown"),
)
def test_an_entry_keeps_its_place_and_loses_its_details(event):
    stored = Batch("t", 1, 1, 0, encode_events([event]))
    assert Disclosure(True).batch(stored) == stored
    shown = Disclosure(False).batch(stored)
    assert b"secret" not in shown.lines
    assert [each.type for each in shown.events()] == [each.type for each in stored.events()]


@pytest.mark.parametrize("details", [False, True])
@ONE_STORE
async def test_an_answer_and_its_attempts_stay_on_the_server(start, details):
    def sign_in(ask: tw.Ask) -> str:
        ask.input("Your code?")
        return "Signed in."

    gate = Gate()
    scripts = Reply(Call("sign_in", {})), HttpError(529, "retry-secret", retry_after=0), Reply("Done.").hold(gate)
    site = await start(agent(*scripts, tools=[sign_in]), allow=["details"] * details)
    [waiting] = (await site.client.send(session="s", text="Hi")).waiting
    body = {"answers": {waiting.block: "answer-secret"}}
    answering = asyncio.create_task(site.post("/sessions/s/answers", json=body, headers=STREAM))
    await gate.reached

    async def has_logged_the_retry():
        return "attempt.end" in (await site.get("/sessions/s")).text

    await until(has_logged_the_retry)
    live = await site.get("/sessions/s")
    gate.open()
    for response in (live, await answering, await site.get("/sessions/s/events?follow=false")):
        assert "attempt.start" in response.text
        assert {word in response.text for word in ("answer-secret", "retry-secret", '"scripted"')} == {details}


def test_a_client_still_learns_that_a_calls_outcome_is_unknown():
    result = outcome_unknown(ev.ToolCallEnd("b", "", "complete", executor="client"), "It read /srv/secret.")
    assert Disclosure(False).event(result).text == result.text.removesuffix(" It read /srv/secret.")


@ONE_STORE
async def test_an_applications_exception_is_a_500_that_says_nothing(start, caplog):
    async def admit(tx, turn):
        raise KeyError("admit-secret")

    site = await start(on_admit=admit)
    assert refusal(response := await site.say()) == (500, "INTERNAL")
    assert ("admit-secret" in response.text, "admit-secret" in caplog.text) == (False, True)
