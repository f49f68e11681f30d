"""The real AG-UI and AI SDK clients read the encoders' bytes over HTTP, and end with the right messages."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import turnwire as tw
from tests.host.ui.turns import AWKWARD, PROTOCOLS, START, block, message
from tests.programs.front_ends.clients import DENIED, drive, transcript
from turnwire.blocks import events as ev
from turnwire.classification.failure import aborted
from turnwire.host.ui.run_request import RunRequest
from turnwire.loop.tools import Ask
from turnwire.testing import Call, HttpError, Reasoning, Reply, ScriptedProvider

pytestmark = pytest.mark.programs

HI = {"say": "Hi"}


class Site:
    """A run endpoint with one session. Its turns come from an agent, or from lists of events."""

    def __init__(self, protocol, database):
        self.protocol = protocol
        self.module, self.encoder = PROTOCOLS[protocol]
        self.database = database
        self.url = self.agent = None
        self.scripted, self.before, self.events = [], [], []

    @property
    def history(self):
        return self.before + tw.fold(self.events)

    def respond(self, path, body):
        """`/again/N` is a reconnect to the last turn, of which N events had happened."""
        if path.startswith("/again/"):
            seen = int(path.removeprefix("/again/"))
            encoder = self.encoder(RunRequest("chat", "again"), self.before, details=True)
            chunks = encoder.resume(self.events[:seen])
        else:
            request, self.before = self.module.read_request(body), self.history
            self.events = self.scripted.pop(0) if self.scripted else asyncio.run(self._run(request))
            encoder, seen, chunks = self.encoder(request, self.before, details=True), 0, []
        chunks += [chunk for event in self.events[seen:] for chunk in encoder.feed(event)]
        return encoder.sse(chunks + encoder.close())

    async def _run(self, request):
        async with tw.Runtime(self.database, self.agent) as runtime:
            start = runtime.answer if request.answers else runtime.send
            turn = await start(request.session, request.answers or request.input, request_id=request.request_id)
            return [event async for event in turn]

    def plays(self, *scripts, tools=()):
        self.agent = tw.Agent(ScriptedProvider(*scripts), tools=tools, retries=tw.Retry(1, delay=0))

    def drive(self, *steps, **options):
        reports = drive(self.protocol, self.url, *steps, **options)
        for report in reports:
            report["seen"] = transcript(self.protocol, report["messages"])
            if "read" in report:
                assert report["read"]["parts"] == report["messages"][-1]["parts"]
        return reports

    def again(self, seen):
        return {"url": f"{self.url}/again/{seen}"}


@pytest.fixture(params=PROTOCOLS)
def site(request, program, tmp_path):
    program("node_modules/@ag-ui/client"), program("node_modules/ai")
    site = Site(request.param, tmp_path / "chat.db")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = site.respond(self.path, self.rfile.read(int(self.headers.get("content-length", 0))))
            self.send_response(200)
            for header in site.module.HEADERS.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        site.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield site
        server.shutdown()


def weather(city: str) -> str:
    return f"Rain in {city}"


@tw.tool(approval=True)
def pay(amount: int) -> str:
    return f"Paid {amount}"


def book(ask: Ask) -> str:
    return f"Booked for {ask.input('Which day?')} as {ask.authorisation('Sign in.')}"


def test_a_tool_turn_keeps_calls_apart_when_native_ids_repeat_and_reloads_the_same(site):
    calls = [Call("weather", {"city": city}, id="same") for city in ("Oslo", "Bergen")]
    site.plays(Reply(Reasoning("Hm."), "Let me look.", *calls), Reply("Wet.", "Very wet."), "Bye.", tools=[weather])
    [report] = site.drive(HI)
    assert report["errors"] == []
    assert report["seen"] == [
        ("user", "Hi"),
        ("reasoning", "Hm."),
        ("assistant", "Let me look."),
        ("call", "weather", {"city": "Oslo"}, "Rain in Oslo"),
        ("call", "weather", {"city": "Bergen"}, "Rain in Bergen"),
        ("assistant", "Wet."),
        ("assistant", "Very wet."),
    ]
    [reloaded] = site.drive({"say": "Thanks"}, messages=site.module.messages(site.history))
    assert reloaded["seen"] == [*report["seen"], ("user", "Thanks"), ("assistant", "Bye.")]


def test_a_retry_withdraws_its_attempt_and_leaves_earlier_hops_and_turns(site):
    lost = Reply(Reasoning("Doubt."), "Wrong words here").cut("words")
    site.plays("Hello.", Reply("Looking.", Call("weather", {"city": "Oslo"})), lost, "Right.", tools=[weather])
    first, second = site.drive(HI, {"say": "Rain?"})
    assert "Wrong" in str(second["chunks"])
    assert second["messages"][:2] == first["messages"]
    assert second["seen"][2:] == [
        ("user", "Rain?"),
        ("assistant", "Looking."),
        ("call", "weather", {"city": "Oslo"}, "Rain in Oslo"),
        ("assistant", "Right."),
    ]


AWKWARD_SEEN = [
    ("user", "Hi"),
    ("assistant", "Standing."),
    ("call", "Task", {"job": "count"}, "Three."),
    ("subagent", "Counting."),
    ("reasoning", "Still thinking."),
    ("assistant", "Final."),
    ("call", "search", {"q": "rain"}, "Found."),
    ("call", "patch", "*** not JSON", "Patched."),
    ("call", "unknown", {}, "Stray."),
    ("assistant", "I cannot."),
]


def test_replaced_withdrawn_overlapping_and_late_blocks_end_as_they_stand(site):
    site.scripted = [AWKWARD]
    [report] = site.drive(HI)
    assert report["errors"] == []
    assert report["seen"] == AWKWARD_SEEN


def test_a_reconnect_early_or_late_ends_with_the_same_messages(site):
    site.scripted = [[START, *message("m0", *block("b0", "Earlier.")), ev.TurnEnd()], AWKWARD]
    steps = []
    for seen in [*range(0, len(AWKWARD), 3), len(AWKWARD)]:
        steps += [site.again(0) | {"leaveAfter": "Draft"}, site.again(seen)]
    _, left, *reports = site.drive(HI, HI | {"leaveAfter": "Draft"}, *steps)
    assert left["seen"][-1] == ("assistant", "Draft")
    for report in reports[1::2]:
        assert report["errors"] == []
        assert report["seen"] == [("user", "Hi"), ("assistant", "Earlier."), *AWKWARD_SEEN]


def test_a_page_reloaded_in_mid_turn_shows_nothing_twice(site):
    site.events = AWKWARD
    [report] = site.drive(site.again(20), messages=site.module.messages(tw.fold(AWKWARD[:20])))
    assert report["seen"] == AWKWARD_SEEN


def test_a_failure_keeps_the_partial_text_and_names_its_code(site):
    site.plays(Reply("Half a thought").error("Half", status=400), HttpError(401), "Better.")
    cut, refused, better = site.drive(HI, HI, HI)
    assert cut["seen"] == [("user", "Hi"), ("assistant", "Half")]
    for report, code in ((cut, "PROVIDER_BAD_REQUEST"), (refused, "PROVIDER_AUTH")):
        if site.protocol == "ag_ui":
            assert (report["errors"], report["chunks"][-1]["code"]) == ([], code)
        else:
            assert report["errors"][0].startswith(code)
            assert report["messages"][-1]["metadata"]["failure"]["code"] == code
    assert (better["errors"], better["seen"][-1]) == ([], ("assistant", "Better."))


@pytest.mark.parametrize("ending", [[ev.TurnEnd(failure=aborted())], []], ids=["abort", "no ending"])
def test_whatever_is_open_is_closed_before_the_closing_event(site, ending):
    site.scripted = [AWKWARD[:seen] + ending for seen in range(1, len(AWKWARD))]
    for report in site.drive(*[HI | {"forget": True}] * len(site.scripted)):
        assert [error for error in report["errors"] if not error.startswith("EXECUTION_INTERRUPTED")] == []
        states = {part.get("state") for part in report["messages"][-1].get("parts", ())}
        assert states <= {None, "done", "output-available", "output-error"}


def test_approvals_are_answered_and_their_results_reach_the_earlier_calls(site):
    calls = Call("pay", {"amount": 1}), Call("pay", {"amount": 2})
    site.plays(Reply("Paying.", *calls), Reply("Lost words").cut("Lost"), "Done.", tools=[pay])
    asked, answered, again = site.drive(HI, {"answers": [True, False]}, site.again(3))
    assert len(asked["waiting"]) == 2
    expected = [("user", "Hi"), ("assistant", "Paying."), ("call", "pay", {"amount": 1}, "Paid 1")]
    assert again["seen"] == [*expected, ("call", "pay", {"amount": 2}, DENIED), ("assistant", "Done.")]
    assert answered["errors"] == answered["waiting"] == []
    if site.protocol == "ai_sdk":
        assert answered["messages"][-1]["parts"][3]["state"] == "output-denied"
    assert answered["seen"] == again["seen"]


def test_a_tool_gets_its_input_and_its_authorisation(site):
    site.plays(Reply(Call("book", {})), "Done.", tools=[book])
    day, sign_in, done = site.drive(HI, {"answers": ["Monday"]}, {"answers": ["Ada"]})
    assert "Which day?" in day["waiting"][0].values()
    assert "Sign in." in sign_in["waiting"][0].values()
    assert done["seen"][1][3] == "Booked for Monday as Ada"


def test_a_new_message_denies_what_waits_without_upsetting_the_client(site):
    site.plays(Reply(Call("pay", {"amount": 1})), "As you wish.", tools=[pay])
    _, report = site.drive(HI, {"say": "Stop"})
    assert report["errors"] == report["waiting"] == []
    assert report["seen"][2:] == [("user", "Stop"), ("assistant", "As you wish.")]
    assert "sent a new message" in str(report["chunks"])
