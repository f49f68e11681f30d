import asyncio
import json

import pytest

import turnwire as tw
from tests.host.support import ONE_STORE, read_until, refusal
from tests.runtime.support import agent, until
from turnwire.testing import Call, Gate, Reply, ScriptedProvider

PICTURE = "https://example.com/a.png"
TEXT = {"type": "text", "text": "Hi"}


def ag_ui(*parts):
    return {"threadId": "s", "runId": "r", "messages": [{"id": "m", "role": "user", "content": list(parts)}]}


def ai_sdk(*parts):
    return {"id": "s", "messages": [{"id": "m", "role": "user", "parts": list(parts)}]}


RUNS = pytest.mark.parametrize(
    ("path", "body", "closing"), [("/ag-ui", ag_ui(TEXT), "RUN_FINISHED"), ("/ai-sdk", ai_sdk(TEXT), "[DONE]")]
)


@RUNS
async def test_a_run_that_is_posted_again_is_shown_again_and_runs_once(start, path, body, closing):
    site = await start(bot := agent())
    for _ in range(2):
        text = (await site.post(path, json=body)).text
        assert (text.count("Hello."), text.count(closing)) == (1, 1)
    assert len(bot.model.requests) == 1


@RUNS
async def test_a_run_does_not_close_until_its_ending_is_committed(start, path, body, closing):
    failed, healed = asyncio.Event(), []
    loop = asyncio.get_running_loop()

    async def settle(tx, turn):
        if not healed:
            loop.call_soon_threadsafe(failed.set)
            raise RuntimeError("The ledger is locked.")

    site = await start(on_settle=settle, keep_alive=0.05)
    async with site.stream("POST", path, json=body) as response:
        pieces = response.aiter_text()
        await failed.wait()
        text = await read_until(pieces, "Hello.") + await read_until(pieces, "keep-alive")
        assert closing not in text
        healed.append(True)
        text += await read_until(pieces, closing)
    assert "INTERRUPTED" not in text


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/ag-ui", ag_ui({"type": "image", "source": {"type": "url", "value": PICTURE}})),
        ("/ai-sdk", ai_sdk({"type": "file", "url": PICTURE, "mediaType": "image/png"})),
    ],
)
async def test_a_run_cannot_name_a_url_by_default(start, path, body):
    assert refusal(await (await start()).post(path, json=body)) == (403, "FORBIDDEN")


async def test_there_is_nothing_to_reconnect_to_in_a_new_session(start):
    site = await start()
    assert (await site.get("/ai-sdk/s/stream")).status_code == 204
    assert refusal(await site.post("/ag-ui/reconnect", json=ag_ui())) == (404, "SESSION_NOT_FOUND")


class Page:
    """Posts what a stock client would, in either protocol."""

    def __init__(self, path, site):
        self.path, self.site, self.runs = path, site, 0

    def body(self, id, text, *, again=False, earlier=(), **fields):
        self.runs += 1
        if self.path == "/ag-ui":
            message = {"id": id, "role": "user", "content": text}
            return {"threadId": "s", "runId": f"r{self.runs}", "messages": [*earlier, message], **fields}
        message = {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}
        return {"id": "s", "messages": [*earlier, message], "messageId": id if again else None, **fields}

    async def post(self, *message, **options):
        return await self.site.post(self.path, json=self.body(*message, **options))

    async def reloaded(self):
        return (await self.site.get(f"{self.path}/s/messages")).json()

    async def ids(self):
        return [message["id"] for message in (await self.reloaded())["messages"]]

    async def said(self):
        return [text for message in (await self.site.runtime.snapshot("s")).messages if (text := tw.text_of(message))]

    async def queued(self):
        async def queue():
            return (await self.site.runtime.snapshot("s")).queue

        await until(queue)
        return (await queue())[0].id


@pytest.fixture(params=["/ag-ui", "/ai-sdk"])
def page(request, start):
    async def page(*scripts, tools=(), budget=None, **options):
        model = ScriptedProvider(*scripts, always="Hello.")
        return Page(request.param, await start(tw.Agent(model, tools=tools, budget=budget, retries=0), **options))

    return page


def chunks(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


def look() -> str:
    return "Seen."


async def test_an_edit_and_a_regeneration_keep_the_clients_id_and_repeat_none_of_ours(page):
    page = await page("Old", "Later", "New", "Newer")
    await page.post("u1", "Q1")
    await page.post("u2", "Q2")
    ids = await page.ids()
    for trigger in ("submit-message", "regenerate-message"):
        await page.post("u1", "Edited", again=True, trigger=trigger)
        ids += await page.ids()
    assert await page.said() == ["Edited", "Newer"]
    assert (ids[::2], len(set(ids[1::2]))) == (["u1", "u2", "u1", "u1"], 4)


@ONE_STORE
@pytest.mark.parametrize("page", ["/ai-sdk"], indirect=True)
async def test_a_retry_of_a_reply_that_ended_unseen_shows_it_and_runs_no_tool_again(page):
    page = await page(Reply(Call("look", {})), "Done.", tools=[look])
    await page.post("u1", "Q1")
    assert "Done." in (await page.post("u1", "Q1", again=True)).text
    assert await page.said() == ["Q1", "Seen.", "Done."]


@ONE_STORE
@pytest.mark.parametrize("page", ["/ai-sdk"], indirect=True)
async def test_an_edit_of_a_lost_message_is_refused_if_the_page_has_dropped_a_stored_one(page):
    page = await page()
    for id in ("u1", "u3"):
        await page.post(id, "Q")
    first, third = (typed(page, id, "Q") for id in ("u1", "u3"))
    assert refusal(await page.post("u2", "Edited", again=True, earlier=[first])) == (409, "STALE_TURN")
    await page.post("u4", "Lost", again=True, earlier=[first, third])
    assert (await page.said())[::2] == ["Q", "Q", "Lost"]


@ONE_STORE
@pytest.mark.parametrize("text", ["Q2", "Edited"])
async def test_a_queued_message_that_is_retried_or_edited_runs_once(page, text):
    page = await page(Reply("One.").hold(gate := Gate()), if_busy="queue")
    await page.site.say("Q1", wait=False)
    await page.site.say("Q2", wait=False, if_busy="queue", message_id="u2")
    async with page.site.stream("POST", page.path, json=page.body("u2", text, again=True)) as response:
        assert [each.input for each in (await page.site.runtime.snapshot("s")).queue] == [text]
        gate.open()
        assert b"Hello." in await response.aread()
    assert await page.said() == ["Q1", "One.", text, "Hello."]


@ONE_STORE
@pytest.mark.parametrize("page", ["/ai-sdk"], indirect=True)
async def test_a_retry_from_half_a_reply_takes_that_half_back_before_it_sends_the_whole(page):
    page = await page("One two.")
    await page.post("u1", "Q1")
    body = page.body("u1", "Q1")
    body["messages"].append(
        {"id": "a1", "role": "assistant", "parts": [{"type": "step-start"}, {**TEXT, "text": "One"}]}
    )
    types = [chunk["type"] for chunk in chunks(await page.site.post(page.path, json=body))]
    assert types.index("reset-step") < types.index("text-start")


@ONE_STORE
async def test_a_fork_is_edited_by_the_same_message_ids(page):
    page = await page()
    await page.site.say("Q1", session="source", message_id="u1")
    await page.site.runtime.fork("source", "s")
    await page.post("u1", "Edited", again=True)
    assert await page.said() == ["Edited", "Hello."]


@ONE_STORE
async def test_a_message_that_was_sent_some_other_way_is_edited_by_the_id_that_a_reload_gave_it(page):
    page = await page(allow=["history"])
    await page.site.say("Q1", history=[{"role": "user", "content": "Q0"}, {"role": "assistant", "content": "A0"}])
    supplied, _, sent, _ = await page.ids()
    assert refusal(await page.post(supplied, "Edited", again=True)) == (400, "INVALID_INPUT")
    await page.post(sent, "Edited", again=True)
    assert await page.said() == ["Q0", "A0", "Edited", "Hello."]


@ONE_STORE
@pytest.mark.parametrize(("scripts", "hops"), [([Reply("Half lost").cut("Half")], 9), ([], 1)], ids=["cut", "budget"])
async def test_to_regenerate_a_reply_that_failed_goes_on_with_it(page, scripts, hops):
    page = await page(Reply(Call("look", {})), *scripts, tools=[look], budget=tw.Budget(hops=hops))
    await page.post("u1", "Q1")
    reloaded = await page.reloaded()
    assert reloaded.get("failure") or reloaded["messages"][-1]["metadata"]["failure"]
    response = await page.post("u1", "Q1", again=True)
    assert await page.said() == ["Q1", "Seen.", "Hello."]
    assert ("Seen." in response.text, "tool-input-available" in response.text) == (True, False)


@ONE_STORE
@pytest.mark.parametrize("if_busy", ["queue", "steer", "interrupt"])
async def test_a_message_for_a_busy_session_gets_its_own_reply(page, if_busy):
    gate = Gate()
    page = await page(
        Reply("Looking.", Call("look", {})).hold(gate, "Looking."),
        *["Done."] * (if_busy == "queue"),
        tools=[look],
        if_busy=if_busy,
    )
    first = asyncio.create_task(page.post("u1", "Q1"))
    await gate.reached
    second = asyncio.create_task(page.post("u2", "Q2"))
    if if_busy != "interrupt":
        await page.queued()
        gate.open()
    first, second, ids = await first, await second, await page.ids()
    assert (await page.said())[-2:] == ["Q2", "Hello."]
    assert (first.text.count("Hello."), second.text.count("Hello.")) == (0, 1)
    assert [chunks(each)[-1]["type"] in ("finish", "abort", "RUN_FINISHED") for each in (first, second)] == [True] * 2
    if page.path == "/ai-sdk":
        assert ids == ["u1", chunks(first)[0]["messageId"], "u2", chunks(second)[0]["messageId"]]


@ONE_STORE
async def test_the_response_to_a_message_that_is_withdrawn_ends_as_aborted(page):
    page = await page(Reply("Never.").hold(gate := Gate()), if_busy="queue")
    await page.site.say(wait=False)
    waiting = asyncio.create_task(page.post("u2", "Q2"))
    await page.site.runtime.withdraw("s", await page.queued())
    last = chunks(await waiting)[-1]
    assert last.get("outcome", last)["type"] in ("cancelled", "abort")
    gate.open()


@ONE_STORE
async def test_a_chat_may_outgrow_the_limit_of_a_message_and_past_its_own_is_told_how_to_send_less(page):
    page = await page(max_body=1000, max_chat=5000)
    old = {"id": "u0", "role": "user", "content": "x" * 2000, "size": 1}
    undecodable = json.dumps(page.body("u1", "Q1", earlier=[old])).replace('"size": 1', '"size": 1e999')
    assert "Hello." in (await page.site.post(page.path, content=undecodable)).text
    assert refusal(await page.post("u2", "x" * 2000)) == (413, "TOO_LARGE")
    response = await page.post("u2", "Q2", earlier=[old] * 3)
    assert refusal(response) == (413, "TOO_LARGE")
    assert {"/ag-ui": "agent.use", "/ai-sdk": "prepareSendMessagesRequest"}[page.path] in response.text


@ONE_STORE
@pytest.mark.parametrize("is_allowed", [False, True])
async def test_a_clients_tools_reach_the_model_only_through_the_application(start, is_allowed):
    model = ScriptedProvider(always="Hello.")
    context = {"context": lambda access: access.tools} if is_allowed else {}
    site = await start(
        lambda tools: tw.Agent(model, tools=[tw.Tool.external(**each) for each in tools or ()]), **context
    )
    await Page("/ag-ui", site).post("u1", "Q1", tools=[{"name": "theme"}, {"name": "no good"}, 7])
    assert [tool.name for tool in model.requests[0].tools] == ["theme"] * is_allowed


@ONE_STORE
async def test_an_ag_ui_client_is_sent_a_snapshot_only_when_it_lacks_something(start):
    page = Page("/ag-ui", await start(agent(always="Hello.")))
    await page.post("u0", "Q0")
    for id, lost, snapshots in (("u1", 0, False), ("u2", 1, True), ("u3", 2, True)):
        held = (await page.reloaded())["messages"]
        response = await page.post(id, "Q", earlier=held[: len(held) - lost])
        assert ("MESSAGES_SNAPSHOT" in response.text) == snapshots


def typed(page, id, text):
    return page.body(id, text)["messages"][0]


async def last_asked(page):
    message = (await page.site.runtime.snapshot("s")).messages[-2]
    return [part["text"] for part in tw.parts_of(message)]


@ONE_STORE
@pytest.mark.parametrize("is_first", [True, False])
async def test_a_message_that_never_arrived_goes_with_the_next_one_and_only_once(page, is_first):
    page, earlier = await page(), []
    if not is_first:
        await page.post("u1", "Q1")
        earlier = (await page.reloaded())["messages"]
    earlier.append(typed(page, "lost", "My order is 17."))
    for options in ({}, {"trigger": "regenerate-message"}):
        await page.post("u2", "Where is it?", earlier=earlier, **options)
        assert await last_asked(page) == ["My order is 17.", "Where is it?"]
    await page.post("u3", "Hello?", earlier=[*earlier, typed(page, "u2", "Where is it?")])
    assert await last_asked(page) == ["Hello?"]
    assert len(await page.said()) == (4 if is_first else 6)


@ONE_STORE
@pytest.mark.parametrize(
    ("id", "text"), [("u1", "Edited"), ("u9", "Edited"), ("u1", "Q1"), ("u2", "Old"), ("u2", "Q")], ids=str
)
async def test_a_page_that_may_have_taken_stored_words_back_is_asked_to_reload(page, id, text):
    page = await page()
    await page.post("u1", "Q1")
    await page.post("u2", "Q2")
    assert refusal(await page.post("u3", "More", earlier=[typed(page, id, text)])) == (409, "STALE_TURN")
    assert (await page.said())[::2] == ["Q1", "Q2"]


@ONE_STORE
@pytest.mark.parametrize(("edited", "asked"), [("lost", ["New"]), ("u2", ["Lost", "New"]), ("lost & u2", ["New"])])
async def test_either_of_two_messages_that_were_stored_as_one_can_be_edited(page, edited, asked):
    page = await page()
    await page.post("u2", "Next", earlier=(earlier := [typed(page, "lost", "Lost")]))
    assert (await page.ids())[0] == "lost & u2"
    await page.post(edited, "New", again=True, earlier=earlier if edited == "u2" else [])
    assert (await last_asked(page), len(await page.said())) == (asked, 2)


@ONE_STORE
@pytest.mark.parametrize("if_busy", ["queue", "steer"])
async def test_an_edit_takes_back_what_was_queued_and_a_later_message_follows_it(page, if_busy):
    page = await page(Reply(Call("look", {})).hold(gate := Gate()), tools=[look], if_busy=if_busy)
    await page.site.say("Q1", wait=False, message_id="u1")
    await page.site.say("Pay", wait=False, if_busy="queue", message_id="u2")
    assert [message["id"] for message in (await page.reloaded())["queue"]] == ["u2"]
    async with (
        page.site.stream("POST", page.path, json=page.body("u1", "Edited", again=True)),
        page.site.stream("POST", page.path, json=page.body("u3", "Q3")) as last,
    ):
        assert [each.input for each in (await page.site.runtime.snapshot("s")).queue] == ["Edited", "Q3"]
        gate.open()
        await last.aread()
    assert (await page.said())[::2] == ["Edited", "Q3"]


async def test_a_message_that_is_queued_behind_a_turn_which_then_asks_for_approval_gets_its_reply(page):
    careful = tw.tool(approval=True)(look)
    page = await page(Reply(Call("look", {})).hold(gate := Gate()), tools=[careful], if_busy="queue")
    await page.site.say("Q1", wait=False)
    async with page.site.stream("POST", page.path, json=page.body("u2", "Q2")) as response:
        gate.open()
        assert b"Hello." in await response.aread()
    assert "Seen." not in await page.said()


@ONE_STORE
async def test_a_message_that_steered_a_turn_can_be_edited(page):
    page = await page(Reply(Call("look", {})).hold(gate := Gate()), tools=[look])
    await page.site.say("Q1", wait=False)
    await until(lambda: page.site.runtime._agent.model.requests)
    steer = await page.site.runtime.send("s", "Secret", if_busy="steer", message_id="u2")
    gate.open()
    await steer.outcome()
    await page.post("u2", "Edited", again=True)
    assert await page.said() == ["Q1", "Seen.", "Edited", "Hello."]


@ONE_STORE
async def test_a_result_of_the_pages_tool_counts_when_it_comes_with_a_new_message(page):
    page = await page(Reply(Call("theme", {})), tools=[tw.Tool.external("theme", {"type": "object"})])
    await page.post("u1", "Q1")
    [waiting], earlier = (await page.site.runtime.snapshot("s")).waiting, (await page.reloaded())["messages"]
    if page.path == "/ag-ui":
        earlier.append({"id": "t", "role": "tool", "toolCallId": waiting.block, "content": "Dark"})
    else:
        earlier[-1]["parts"][-1] |= {"state": "output-available", "output": "Dark"}
    await page.post("u2", "Q2", earlier=earlier)
    assert await page.said() == ["Q1", "Dark", "Q2", "Hello."]
    assert [tw.text_of(each) for each in page.site.runtime._agent.model.requests[-1].history][2:] == ["Dark", "Q2"]


@ONE_STORE
@pytest.mark.parametrize("refused", ["x" * 2000, ""])
async def test_a_message_that_was_refused_does_not_spoil_the_next(page, refused):
    page = await page(max_body=1000)
    assert (await page.post("u1", refused)).status_code in (400, 413)
    await page.post("u2", "Short", earlier=[typed(page, "u1", refused)])
    assert await page.said() == ["Short", "Hello."]
