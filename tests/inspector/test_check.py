import json
import socket
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.fidelity.samples import samples
from turnwire.cli.main import main
from turnwire.inspector.check.clients import broken_by
from turnwire.testing import Call, HttpError, Reasoning, Recording, Reply, Usage

pytestmark = pytest.mark.usefixtures("stub_requests")

FIXTURES = Path(__file__).parents[2] / "fixtures"
PREFIXES = {"openai-chat": "openai-chat", "openai-responses": "openai", "anthropic": "anthropic", "gemini": "gemini"}
QUIRKS = [path for dialect in PREFIXES for path in sorted((FIXTURES / dialect).glob("*.sse"))]
SAMPLES = list(samples())
COMPANIONS = {"arguments-cut": {"cut"}}
KEY = "sk-proj-0123456789abcdefghij"


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(url, *options, model="m", **env):
        command = ["check", model, "--base-url", url, *options]
        return CliRunner().invoke(main, command, env={"no_proxy": "127.0.0.1", **env}, catch_exceptions=False)

    return run


@pytest.fixture
def checkup(check):
    def run(server, *options, dialect="openai-chat"):
        result = check(server.url, "--json", *options, model=f"{PREFIXES[dialect]}:m")
        found = json.loads(result.stdout)
        assert result.exit_code == bool(found["findings"])
        return found

    return run


def kinds(found):
    return {each["kind"] for each in [*found["findings"], *found["remarks"]]}


def outcomes(found):
    return {result["probe"]: result["outcome"] for result in found["probes"]}


def answers(**others):
    """What a sound server says to each probe, in order."""
    oslo, lima = (Call("weather", {"city": city}) for city in ("Oslo", "Lima"))
    replies = {
        "text": "Grüße from 北京, where seedlings 🌱 grow.",
        "call": Reply(Reasoning("I need the tool."), oslo),
        "forced": Reply(oslo),
        "parallel": Reply(oslo, lima),
        "follow_up": "Hail.",
        "reasoning": Reply(Reasoning("17 times 23."), "No."),
        "limit": Reply("1 2 3 4", stop="length", usage=Usage(10, 16)),
        "error": HttpError(400, "That is no temperature."),
    }
    return (replies | others).values()


@pytest.mark.parametrize("dialect", PREFIXES)
def test_a_sound_server_passes_every_probe_and_would_accept_each_request(dialect, replay_server, check):
    server = replay_server(*answers(), strict=True)
    result = check(server.url, model=f"{PREFIXES[dialect]}:m")
    assert (result.exit_code, len(server.requests)) == (0, 8), result.output
    assert result.stdout.startswith("Sending 8 requests")
    assert "✓ No findings · 8 passed\n" in result.stdout
    assert b"Hail, and 7" in server.requests[4].body
    assert dialect == "gemini" or b"call_1" not in server.requests[4].body  # It got its own call back.


def test_a_model_that_only_talks_is_no_fault_of_the_servers(replay_server, checkup):
    found = checkup(replay_server(always="Hello."))
    assert (kinds(found), list(outcomes(found).values())) == (set(), ["passed"] + ["inconclusive"] * 7)


@pytest.mark.parametrize("path", QUIRKS, ids=lambda path: path.stem)
def test_each_quirk_gets_the_findings_that_inspect_gives_it(path, replay_server, checkup, reports):
    found = checkup(replay_server(always=path), dialect=path.parent.name)
    (report,) = reports(path)
    assert {each["kind"] for each in report["findings"]} <= {each["kind"] for each in found["findings"]}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: f"{sample.dialect}-{sample.kind}")
@pytest.mark.slow
def test_each_sample_that_clients_were_measured_on_has_its_one_departure(sample, replay_server, checkup):
    recording = Recording(sample.body, dialect=sample.dialect)
    recording.sidecar.headers = {"content-type": sample.content_type} if sample.content_type else {}
    found = checkup(replay_server(*answers(parallel=recording)), dialect=sample.dialect)
    assert kinds(found) == {sample.kind, *COMPANIONS.get(sample.kind, ())}
    assert broken_by(sample.dialect, sample.kind) is not None


def test_a_finding_names_the_clients_that_it_breaks_and_its_evidence(replay_server, check, checkup, reports):
    server = replay_server(always=FIXTURES / "openai-chat/args-as-object.sse")
    assert "Fails: LangChain" in check(server.url).stdout
    (finding,) = checkup(server)["findings"]
    assert {each["client"]: each["effect"] for each in finding["breaks"]}["LangChain"] == "fails"
    assert finding["file"] == "turnwire-check/2/001.sse"
    assert reports(finding["file"])[0]["findings"][0]["offset"] == finding["offset"]
    assert json.loads(Path("turnwire-check/2/001.request.json").read_bytes()) == server.requests[8].json


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({"limit": " ".join(map(str, range(1, 201)))}, {"limit-ignored"}),
        ({"limit": Reply("1 2 3", usage=Usage(10, 16))}, {"limit-unreported"}),
        ({"limit": Reply("1", stop="length", usage=Usage(10, 0))}, set()),
        ({"error": HttpError(500)}, {"error-status"}),
        ({"error": Reply("Hi").error()}, {"error", "error-status"}),
        ({"error": HttpError(422, body=b'{"detail": []}')}, {"error-shape"}),
        ({"follow_up": HttpError(400, "Unknown role: tool")}, {"http-error"}),
        ({"text": Reply("Hi there").drop("Hi")}, {"cut", "dropped"}),
        ({"text": "Grüße from 北京".encode().decode("latin-1")}, {"text-garbled"}),
        ({"text": "Grüße from 北京".encode().decode("ascii", "replace")}, {"text-garbled"}),
        ({"text": "Grüße<|im_end|>"}, {"end-as-text"}),
        ({"call": Reply(Call("functions.weather", {}))}, {"name-garbled"}),
        ({"call": Reply(Call("get_weather", {}))}, set()),
        ({"reasoning": HttpError(400, "This model does not reason.")}, set()),
        ({"call": Reply(Call("weather", '{"ci'), stop="length", usage=Usage(10, 512))}, set()),
    ],
)
def test_limits_errors_and_refusals_are_judged_by_what_was_asked(others, expected, replay_server, checkup):
    assert kinds(checkup(replay_server(*answers(**others)))) == expected


@pytest.mark.parametrize(
    ("kind", "sound", "spoilt"),
    [
        ("role-missing", b'"role":"assistant"', b'"refusal":null'),
        ("stop-missing", b'"finish_reason":"tool_calls"', b'"finish_reason":null'),
        ("choices-missing", b'"choices":[]', b'"choices":null'),
        ("name-resent", b'"function":{"arguments"', b'"function":{"name":"weather","arguments"'),
    ],
)
def test_a_field_that_chat_completions_needs_once_is_missing_or_repeated(kind, sound, spoilt, replay_server, checkup):
    body = Reply(Call("weather", {"city": "Oslo"})).encode("openai-chat").replace(sound, spoilt)
    assert kinds(checkup(replay_server(*answers(call=Recording(body, dialect="openai-chat"))))) == {kind}


@pytest.mark.parametrize("keep_alive", [None, 0.05])
def test_a_reply_that_never_ends_is_given_up(keep_alive, replay_server, checkup):
    server = replay_server(Reply("Hi there").stall("Hi", keep_alive=keep_alive), always="Hello.")
    assert [each["kind"] for each in checkup(server, "--timeout", "1")["probes"][0]["findings"]] == ["unended"]


def test_a_wrong_key_ends_the_check_and_is_never_shown_or_kept(replay_server, check, tmp_path):
    server = replay_server(HttpError(401, f"\x1b[2J{KEY} or gateway-pass is wrong."))
    result = check(server.url, "-H", "X-Pass: gateway-pass", model="llama3:8b", OPENAI_API_KEY=KEY)
    (request,) = server.requests
    assert (request.headers["authorization"], request.headers["x-pass"]) == (f"Bearer {KEY}", "gateway-pass")
    assert (request.model, result.exit_code, "7 skipped" in result.stdout) == ("llama3:8b", 1, True)
    kept = result.output + "".join(file.read_text() for file in tmp_path.glob("turnwire-check/1/*"))
    assert [each in kept for each in ("is wrong", KEY, "gateway-pass", "\x1b")] == [True, False, False, False]


def test_what_cannot_be_checked_is_refused_in_a_line(check):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        for result, words in [
            (check(url), "No answer came"),
            (check(url.removeprefix("http://")), "needs http://"),
            (check(url, model="claude-cli:sonnet"), "cannot be checked"),
            (check(url, model="bedrock:m"), "cannot be checked"),
            (check(url, "-H", "no colon"), "NAME: VALUE"),
            (check(url, OPENAI_API_KEY="two\nlines"), "line break"),
        ]:
            assert (result.exit_code, words in result.stderr) == (2, True), result.output
