"""Wires: their settings, a plug-in's dialect, and what a plug-in is handed."""

import json
import shutil
import subprocess
import sys
import warnings

import httpx
import pytest

import turnwire as tw
from tests.streams import lines, sse
from turnwire.testing import Call, ReplayServer, Reply, ScriptedProvider, check_parser, check_provider

TOOL = {"name": "weather", "parameters": {"type": "object", "properties": {}}}
SAMPLING = {"top_p": 0.5, "top_k": 3, "stop": "END"}
PLUGIN = """
import turnwire as tw

class AcmeParser(tw.Parser):
    def translate(self, frame):
        if "say" in frame:
            self.tracker.message().block(0, "text").add(frame["say"])
        else:
            self.tracker.finish(frame["done"])

ACME = tw.Wire("acme", "acme:AcmeParser", tw.LineFramer, marks=rb'"(say|done)":')
"""


def body_of(spec, **settings):
    with ReplayServer("Hi") as server:
        *_, end = server.provider(spec).stream_sync("Hi", **settings)
    assert end.failure is None
    return server.requests[0].json


@pytest.mark.parametrize(
    ("spec", "settings", "fields"),
    [
        ("anthropic:m", SAMPLING, {"top_p": 0.5, "top_k": 3, "stop_sequences": ["END"]}),
        ("vllm:m", SAMPLING | {"seed": 0}, {"top_p": 0.5, "top_k": 3, "stop": ["END"], "seed": 0}),
        ("openai:m", {"parallel_tool_calls": False, "tools": [TOOL]}, {"parallel_tool_calls": False}),
        (
            "gemini:m",
            {"top_p": 0.5, "seed": 1, "max_tokens": 9},
            {"generationConfig": {"topP": 0.5, "seed": 1, "maxOutputTokens": 9}},
        ),
        (
            "anthropic:m",
            {"parallel_tool_calls": False, "tools": [TOOL], "tool_choice": "required"},
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
        ),
        ("openai:m", {"parallel_tool_calls": False}, {"parallel_tool_calls": None}),
        ("vllm:m", SAMPLING | {"extra_body": {"top_p": 1, "top_k": None}}, {"top_p": 1, "top_k": None}),
    ],
)
def test_each_wire_spells_its_settings(spec, settings, fields):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*was not sent")
        body = body_of(spec, **settings)
    assert {key: body.get(key) for key in fields} == fields


def test_an_agents_setting_that_the_wire_lacks_warns_and_is_not_sent():
    with ReplayServer("Hi") as server, pytest.warns(UserWarning, match="'seed' was not sent to anthropic"):
        tw.Agent(server.provider(), seed=1, top_p=0.5).run_sync("Hi")
    assert ("seed" in server.requests[0].json, server.requests[0].json["top_p"]) == (False, 0.5)


@pytest.mark.parametrize(
    "prefix", ["anthropic", "openai", "openai-chat", "groq", "gemini", "claude-cli", "codex", "gemini-cli", "replay"]
)
def test_a_misspelt_option_is_an_error(prefix):
    with pytest.raises(TypeError, match="idle_timout"):
        tw.provider(f"{prefix}:m", idle_timout=1)


@pytest.fixture
def installed(tmp_path):
    """Runs Python beside a plug-in with one sound wire and one that cannot be imported."""
    (tmp_path / "acme.py").write_text(PLUGIN)
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[turnwire.wires]\nacme = acme:ACME\nbroken = missing:WIRE\n")
    (tmp_path / "1.jsonl").write_bytes(lines({"say": "Hello there."}, {"done": "stop"}))
    return lambda *args: subprocess.run([sys.executable, *args], cwd=tmp_path, capture_output=True, text=True)


@pytest.mark.parametrize(
    "command", [["parse", "1.jsonl"], ["inspect", "--dialect", "acme", "1.jsonl"], ["run", "replay:1.jsonl", "Hi"]]
)
def test_a_plug_ins_dialect_works_in_the_commands(installed, command):
    run = installed("-m", "turnwire", *command)
    assert (run.returncode, "Hello there." in run.stdout) == (0, True), run.stderr


def test_reading_one_dialect_imports_no_other_wires_code(installed):
    program = """import sys, turnwire as tw
tw.parser("anthropic")
assert "acme" not in sys.modules
print(tw.detect(b'data: {"choices": []}'), *sys.modules)"""
    run = installed("-c", program)
    dialect, *modules = run.stdout.split()
    wires = {name.split(".")[3] for name in modules if name.startswith("turnwire.adapters.wires.")}
    assert (dialect, wires, "asyncio" in modules) == ("openai-chat", {"anthropic"}, False)
    unmarked = installed("-c", "import turnwire as tw; print(tw.detect(b'{\"odd\": 1}'))")
    assert (unmarked.stdout, "The dialect 'broken' cannot be loaded" in unmarked.stderr) == ("None\n", True)


def test_a_plug_in_is_found_in_a_zip_file_too(installed, tmp_path):
    archive = shutil.make_archive(str(tmp_path.with_suffix(".plugin")), "zip", tmp_path)
    program = f"import sys; sys.path[0] = {archive!r}; import turnwire as tw; print(tw.parser('acme').dialect)"
    assert installed("-c", program).stdout == "acme\n"


def test_every_built_in_wire_is_registered_as_a_plug_ins_is():
    from turnwire.adapters.wire import built_in, imported, registered

    assert {name: imported(target) for name, target in registered("turnwire.wires").items()} == built_in()


class SayParser(tw.Parser):
    dialect = "say"

    def translate(self, frame):
        if "think" in frame:
            block = self.tracker.message().block(0, "reasoning")
            block.add(frame["think"])
            block.native["signature"] = "signed"
        elif "say" in frame:
            self.tracker.message().block(1, "text").add(frame["say"])
        else:
            self.tracker.finish(frame["done"])


SAID = sse({"think": "Hm."}, {"say": "Hello."}, {"done": "stop"})


class Plugin(tw.Provider):
    """It has no wire."""

    def parser(self, prefix):
        return SayParser(prefix=prefix, issuer=self.name)

    async def read(self, request, parser):
        self.handed = request.history
        yield parser.feed(SAID)


def handed(history, name="plugin"):
    plugin = Plugin("m", name=name)
    *_, end = plugin.stream_sync(history)
    assert end.failure is None
    return plugin.handed


def test_a_plug_in_is_handed_whole_calls_with_one_result_each():
    def call(id, **facts):
        return {"type": "tool_call", "id": id, "name": "weather", "input": {}, **facts}

    def result(id, text, **facts):
        return {"type": "tool_result", "id": id, "text": text, **facts}

    cut = {"status": "cut", "input": None, "text": '{"ci'}
    history = [
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "content": [call("a"), call("a"), call("b", **cut), call("c", **cut)]},
        {"role": "tool", "content": [result("stray", "?"), result("a", "Long", shown="Short"), result("c", "Cut")]},
        {"role": "assistant", "content": " "},
    ]
    before = json.dumps(history)
    question, calls, results = handed(history)
    assert (question, json.dumps(history)) == (history[0], before)
    ids = [part["id"] for part in calls["content"]]
    assert ids == [part["id"] for part in results["content"]]
    assert len(set(ids)) == 3
    assert all("status" not in part and part["input"] == json.loads(part["text"]) for part in calls["content"])
    said = [(part["text"][:23], part.get("is_error")) for part in results["content"]]
    assert said == [("Short", None), ("This call has no result", True), ("Cut", None)]


def test_a_cut_call_stays_in_the_history_and_in_a_scripted_providers_requests():
    cut = Reply(Call("weather", {"city": "Oslo, which is far away"})).cut(3)
    model = ScriptedProvider(cut, "Hi")
    history = tw.Agent(model, retries=0).run_sync("Rain?", check=False).history
    tw.Agent(model).run_sync("Again.", history=history)
    assert model.requests[1].history[1]["content"][0]["status"] == "cut"
    assert [message["role"] for message in handed(history)] == ["user"]


def test_a_signature_goes_back_only_to_its_issuer():
    history = tw.Agent(Plugin("m", name="plugin")).run_sync("Hi").history
    assert handed(history)[1]["content"][0]["native"] == {"signature": "signed"}
    assert handed(history, "other")[1]["content"] == [{"type": "text", "text": "Hello."}]


def test_a_malformed_history_never_reaches_a_plug_in():
    [end] = Plugin("m", name="plugin").stream_sync([{"role": "robot", "content": "Hi"}])
    assert end.failure.code == "PROVIDER_BAD_REQUEST"


def test_a_wire_may_bring_its_own_framer():
    class Pairs(tw.Framer):
        def frames(self, lines):
            for line in lines:
                key, value = line.decode().strip().split("=")
                yield {key: value}
                self.offset += len(line)

    wire = tw.Wire("pairs", SayParser, Pairs)
    [message] = tw.fold(check_parser(wire, b"say=Hello.\ndone=stop\n", samples=None))
    assert (message["dialect"], message["content"]) == ("pairs", [{"type": "text", "text": "Hello."}])
    assert wire.new_parser().feed(b"nonsense\n")[-1].failure.code == "PROVIDER_PROTOCOL"


def test_a_stream_is_measured_even_if_its_framer_keeps_no_offset():
    class Words(tw.Framer):
        def frames(self, lines):
            return ({"say": line.decode()} for line in lines)

    wire, line = tw.Wire("words", SayParser, Words), b"x" * 999 + b"\n"
    parser = wire.new_parser(max_stream=2000)
    parser.feed(line * 2)
    assert not parser.closed
    assert parser.feed(line)[-1].failure.message == "The words stream ran past the limit of 2,000 bytes."

    parser = wire.new_parser()
    parser.feed(line)
    assert parser.close()[-1].failure.message == "The stream stopped after 1,000 bytes, before its ending."


def test_a_parser_with_no_dialect_says_so():
    class Nameless(tw.Parser):
        def translate(self, frame): ...

    with pytest.raises(TypeError, match="Nameless has no dialect"):
        check_parser(Nameless, b"")


def test_check_parser_passes_a_stream_that_ends_in_a_failure():
    assert check_parser(tw.Wire("say", SayParser), sse({"say": "Hel"}))[-1].failure.code == "PROVIDER_STREAM_CUT"


@pytest.mark.parametrize("name", ["topp", "temperature"])
def test_a_wire_refuses_a_setting_that_it_would_never_send(name):
    with pytest.raises(ValueError, match=f"The say wire cannot list '{name}' in its settings. It may list top_p, "):
        tw.Wire("say", SayParser, settings={"top_p": "p", name: "x"})
    assert "min_p" in tw.Wire("say", SayParser, settings={"min_p": "min_p"}).settings


@pytest.mark.parametrize("prefix", ["anthropic", "groq", "claude-cli"])
def test_a_misspelt_option_is_refused_with_its_providers_name(prefix):
    with pytest.raises(TypeError, match=f"^The provider '{prefix}' has no option 'idle_timout'.$"):
        tw.provider(f"{prefix}:m", idle_timout=3)


@pytest.mark.parametrize(
    ("prefix", "dialect"), [("anthropic", "anthropic"), ("openai", "openai-responses"), ("gemini", "gemini")]
)
def test_the_built_in_providers_pass_check_provider(prefix, dialect):
    def make(url):
        return tw.provider(f"{prefix}:m", base_url=url, api_key="plain-words")

    events = check_provider(make, Reply("Hello.").encode(dialect), key="plain-words")
    assert tw.fold(events)[0]["content"][0]["text"] == "Hello."


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("status", "PROVIDER_AUTH is due"),
        ("key", "holds the key"),
        ("retries", "one request, not 2"),
        ("history", "signature was sent"),
    ],
)
def test_check_provider_names_a_providers_fault(fault, complaint):
    class Faulty(Plugin):
        takes_stored_history = fault == "history"

        async def read(self, request, parser):
            async with httpx.AsyncClient(verify=False) as client:
                if fault == "retries":
                    await client.post(self.model)
                async with client.stream("POST", self.model, json=request.history) as reply:
                    if reply.is_error and fault != "status":
                        raise tw.ProviderError(tw.classify_http(reply.status_code, reply.headers, await reply.aread()))
                    async for chunk in reply.aiter_bytes():
                        yield parser.feed(chunk)

    with pytest.raises(AssertionError, match=complaint):
        check_provider(lambda url: Faulty(url, name="faulty"), SAID, key="plain-words")
