"""The real AG-UI and AI SDK clients run turns on a real host, and end with the right messages."""

import asyncio

import pytest

import turnwire as tw
from tests.host.conftest import start  # noqa: F401 (fixtures)
from tests.host.support import ONE_STORE
from tests.programs.front_ends.clients import drive, transcript
from tests.runtime.support import until
from turnwire.blocks.events import OUTCOME_UNKNOWN
from turnwire.testing import Call, Gate, Reasoning, Reply, ScriptedProvider

pytestmark = [pytest.mark.programs, ONE_STORE]

HI = {"say": "Hi"}


class Page:
    def __init__(self, protocol, site):
        self.protocol, self.site = protocol, site
        self.url = f"{site.url}/{protocol.replace('_', '-')}"
        self.reconnect = {"url": f"{self.url}/reconnect"} if protocol == "ag_ui" else {}

    async def play(self, *steps, **options):
        """`drive` also checks that each stream has exactly one closing event, as its last."""
        headers = {"authorization": self.site.headers["authorization"]}
        reports = await asyncio.to_thread(drive, self.protocol, self.url, *steps, headers=headers, **options)
        for report in reports:
            assert report["status"] == 200
            report["seen"] = transcript(self.protocol, report["messages"])
            if self.protocol == "ai_sdk":
                assert report["headers"]["x-vercel-ai-ui-message-stream"] == "v1"
                assert report["read"]["parts"] == report["messages"][-1]["parts"]
        return reports

    async def reloaded(self):
        return (await self.site.get(f"{self.url}/chat/messages")).json()["messages"]


@pytest.fixture(params=["ag_ui", "ai_sdk"])
def page(request, program, start):  # noqa: F811
    program("node_modules/@ag-ui/client"), program("node_modules/ai")

    async def page(*scripts, **options):
        agent = tw.Agent(ScriptedProvider(*scripts, **options.pop("wire", {})), **options)
        return Page(request.param, await start(agent, continue_interrupted=1))

    return page


def weather(city: str) -> str:
    return f"Rain in {city}"


async def test_a_tool_turn_with_repeated_native_ids_then_a_reload_and_another_turn(page):
    calls = [Call("weather", {"city": city}, id="same") for city in ("Oslo", "Bergen")]
    page = await page(Reply(Reasoning("Hm."), *calls), Reply("Wet.", "Very wet."), "Bye.", tools=[weather])
    [report] = await page.play(HI)
    assert report["errors"] == []
    assert report["seen"] == [
        ("user", "Hi"),
        ("reasoning", "Hm."),
        ("call", "weather", {"city": "Oslo"}, "Rain in Oslo"),
        ("call", "weather", {"city": "Bergen"}, "Rain in Bergen"),
        ("assistant", "Wet."),
        ("assistant", "Very wet."),
    ]
    [later] = await page.play({"say": "Thanks"}, messages=await page.reloaded())
    assert later["seen"] == [*report["seen"], ("user", "Thanks"), ("assistant", "Bye.")]


async def test_a_subagent_is_shown_the_same_live_after_a_reload_and_on_a_reconnect(page):
    helper = tw.Agent(ScriptedProvider(Reply(Call("weather", {"city": "Oslo"})), "Rain."), tools=[weather])
    page = await page(Reply(Call("ask", {"input": "Oslo?"})), "Wet.", "Bye.", tools=[helper.as_tool(name="ask")])
    _, live = await page.play(HI, {"say": "Thanks"})
    [back] = await page.play(page.reconnect, messages=await page.reloaded())
    assert ("subagent", "Rain.") in live["seen"]
    assert live["seen"] == back["seen"] == transcript(page.protocol, await page.reloaded())


async def test_a_replaced_block(page):
    wire = Reply("Final.").encode("openai-responses").replace(b"Final.", b"Draft.", 1)
    [report] = await (await page(wire, wire={"dialect": "openai-responses"})).play(HI)
    assert "Draft." in [chunk.get("delta") for chunk in report["chunks"]]
    assert (report["seen"], report["errors"]) == ([("user", "Hi"), ("assistant", "Final.")], [])


async def test_a_withdrawal(page):
    [report] = await (await page(Reply("Lost words.").cut("Lost"), "Kept.", retries=tw.Retry(1, delay=0))).play(HI)
    assert "Lost" in [chunk.get("delta") for chunk in report["chunks"]]
    assert (report["seen"], report["errors"]) == ([("user", "Hi"), ("assistant", "Kept.")], [])


async def test_a_failure_keeps_the_partial_text_and_names_only_its_code(page):
    [report] = await (await page(Reply("One two three.").error("two", status=400, message="secret"))).play(HI)
    assert report["seen"] == [("user", "Hi"), ("assistant", "One two")]
    assert ("PROVIDER_BAD_REQUEST" in str(report["chunks"]), "secret" in str(report["chunks"])) == (True, False)


async def test_an_approval(page):
    page = await page(Reply(Call("weather", {"city": "Oslo"})), "Wet.", tools=[tw.tool(approval=True)(weather)])
    asked, answered = await page.play(HI, {"answers": [True]})
    assert (len(asked["waiting"]), answered["waiting"], answered["errors"]) == (1, [], [])
    assert answered["seen"][1:] == [("call", "weather", {"city": "Oslo"}, "Rain in Oslo"), ("assistant", "Wet.")]


@pytest.mark.parametrize("protocol", ["ag_ui", "ai_sdk"])
@pytest.mark.parametrize("is_held", [True, False])
async def test_a_clis_commands_are_approved_one_by_one(protocol, is_held, start, fake_cli, monkeypatch):  # noqa: F811
    one, two = (Call("Bash", {"command": name}, result=f"Ran {name}", ask=True) for name in ("one", "two"))
    claude = fake_cli("claude", Reply("First.", one, two, "Done."))
    if not is_held:
        monkeypatch.setattr("turnwire.adapters.agent_cli.held.WAITING", 0)
        claude.add(Reply(one, two, "Done."), Reply(two, "Done."))
    page = Page(protocol, await start(tw.Agent(tw.provider("claude-cli:", permit="ask"))))
    *asked, last = await page.play(HI, {"answers": [True]}, {"answers": [True]})
    for report in asked:
        assert (len(report["waiting"]), report["errors"]) == (1, [])
        if protocol == "ai_sdk":  # `useChat` would not send the answer beside an open call.
            assert "input-available" not in [part.get("state") for part in report["messages"][-1]["parts"]]
    assert transcript(protocol, await page.reloaded()) == last["seen"]
    calls = [("call", "Bash", {"command": name}, f"Ran {name}") for name in ("one", "two")]
    assert (last["seen"], last["errors"]) == (
        [("user", "Hi"), ("assistant", "First."), *calls, ("assistant", "Done.")],
        [],
    )


@pytest.mark.parametrize("caught", ["text", "call", "idempotent call"])
async def test_a_turn_that_is_continued_is_one_reply_live_on_a_reconnect_and_after_a_reload(page, caught):
    calls = []

    async def pay() -> str:
        calls.append(None)
        if len(calls) == 1 and caught != "text":
            await asyncio.Event().wait()
        return "paid"

    gate, tool = Gate(), tw.Tool(pay, idempotent=caught != "call")
    cut = [Reply(Reasoning("Hm."), "All is paid.").hold(gate, "All")] * (caught == "text")
    page = await page(Reply("Paying.", Call("pay", {})), *cut, "All is paid.", tools=[tool])
    playing = asyncio.create_task(page.play(HI))
    await until(lambda: bool(gate.reached) if cut else calls)
    page.site.runtime._database.report_lapse()
    [live] = await playing
    [back] = await page.play(page.reconnect, messages=live["messages"][:1])
    result = OUTCOME_UNKNOWN if caught == "call" else "paid"
    whole = [("user", "Hi"), ("assistant", "Paying."), ("call", "pay", {}, result), ("assistant", "All is paid.")]
    assert live["seen"] == back["seen"] == transcript(page.protocol, await page.reloaded()) == whole
    assert (live["errors"], back["errors"], "INTERRUPTED" in str(live["chunks"] + back["chunks"])) == ([], [], False)
    assert len(await page.site.runtime.chain("chat", (await page.site.runtime.turn("chat")).id)) == 2


async def test_a_host_that_has_to_leave_a_stream_shows_no_error_and_the_next_gives_the_rest(page, monkeypatch):
    monkeypatch.setattr("turnwire.runtime.runtime.TAKE_UP_SECONDS", 0.01)
    gate = Gate()
    old = await page(Reply(Call("weather", {"city": "Oslo"})).hold(gate), tools=[weather])
    playing = asyncio.create_task(old.play(HI | {"leaveAfter": "reconnect"}))
    await gate.reached
    old.site.server.stop()
    await until(lambda: old.site.runtime.state == "draining")
    gate.open()
    [left] = await playing
    new = await page("Wet.", tools=[weather])
    [back] = await new.play(new.reconnect, messages=left["messages"])
    assert (left["errors"], back["errors"], "reconnect" in str(left["chunks"][-1])) == ([], [], True)
    assert back["seen"] == [
        ("user", "Hi"),
        ("call", "weather", {"city": "Oslo"}, "Rain in Oslo"),
        ("assistant", "Wet."),
    ]


@pytest.mark.parametrize("ends_meanwhile", [False, True])
async def test_a_reconnect(page, ends_meanwhile):
    gate = Gate()
    page = await page("Before.", Reply("One two three.").hold(gate, "two"))
    _, left = await page.play(HI, {"say": "Count", "leaveAfter": "two"})
    assert left["seen"][-1] == ("assistant", "One two")
    if ends_meanwhile:
        gate.open()
        await page.site.becomes("idle", "/sessions/chat")
    returning = asyncio.create_task(page.play(page.reconnect, messages=left["messages"]))
    await until(lambda: page.site.server.server_state.tasks or returning.done())
    gate.open()
    [back] = await returning
    assert back["errors"] == []
    assert back["seen"] == [*left["seen"][:-1], ("assistant", "One two three.")]
