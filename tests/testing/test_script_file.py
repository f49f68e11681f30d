import json
import subprocess

import httpx
import pytest

import turnwire as tw
from turnwire.testing import Call, HttpError, Reasoning, Refusal, Reply, ScriptedProvider, Text, Usage
from turnwire.testing.parts import Cue
from turnwire.testing.script_file import is_script_file, read_script_file

pytestmark = pytest.mark.usefixtures("stub_requests")

WEATHER = """\
- when: Oslo
  reply: ["Let me look.", {call: weather, input: {city: Oslo}}]
- reply: It rains.
- when: Bergen
  reply: As ever.
"""


@pytest.fixture
def script(tmp_path):
    def write(text, name="script.yaml"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write


@tw.tool
def weather(city: str) -> str:
    """Today's weather in a city."""
    return "Rain."


WORDS = Reply("one two")


@pytest.mark.parametrize(
    ("row", "same"),
    [
        ("Hello.", Reply("Hello.")),
        ("reply: 42", Reply("42")),
        ("reply: [{text: [so, me]}, {refusal: No.}]", Reply(Text("so", "me"), Refusal("No."))),
        ("reply: {reasoning: Hmm., signature: abc}", Reply(Reasoning("Hmm.", signature="abc"))),
        ("reply: {call: f, input: '{\"a\":', id: c1}", Reply(Call("f", '{"a":', id="c1"))),
        (
            "reply: {call: f, input: {land: NO, day: 2027-01-01, at: 1:30, n: 1e3, on: true, zip: 01234}}",
            Reply(Call("f", {"land": "NO", "day": "2027-01-01", "at": "1:30", "n": 1e3, "on": True, "zip": "01234"})),
        ),
        (
            "reply: {call: f, result: no, is_error: true, ask: true}",
            Reply(Call("f", result="no", is_error=True, ask=True)),
        ),
        (
            "{reply: Hi, usage: {input_tokens: 3}, stop: length, model: m, conversation: c, cost_usd: 1}",
            Reply("Hi", usage=Usage(3), stop="length", model="m", conversation="c", cost_usd=1.0),
        ),
        ("{reply: Hi, structured_output: {a: 1}}", Reply("Hi", structured_output={"a": 1})),
        ("error: 429", HttpError(429)),
        ("{error: 429, message: Slow., retry_after: 2}", HttpError(429, "Slow.", retry_after=2)),
        ("error: {status: 400, code: c, headers: {a: 1}}", HttpError(400, code="c", headers={"a": "1"})),
        ("{error: 502, body: <html>}", HttpError(502, body=b"<html>")),
        ("{reply: one two, faults: [cut]}", WORDS.cut()),
        ("{reply: one two, faults: [{cut: {byte: 9}}, {rechunk: 2}]}", WORDS.cut(byte=9).rechunk(2)),
        ("{reply: one two, faults: {drop: one}}", WORDS.drop("one")),
        ("{reply: one two, faults: [{error: {after: 2, status: 500}}]}", WORDS.error(2, status=500)),
        (
            "{reply: one two, faults: [{delay: 0.5}, {pause: {seconds: 1, after: one}}]}",
            WORDS.delay(0.5).pause(1, "one"),
        ),
        ("{reply: one two, faults: [{stderr: Oops}, {exit: 3}]}", WORDS.stderr("Oops").exit(3)),
        (
            "{reply: one two, faults: [ignore_signals, {leave_child: {detached: true}}]}",
            WORDS.ignore_signals().leave_child(detached=True),
        ),
    ],
)
def test_a_row_plays_what_its_python_twin_does(script, row, same):
    (read,) = read_script_file(script(f"- {row}"))
    for cue in (Cue("anthropic"), Cue("codex-cli")):
        assert (read.script.head(cue), read.script.steps(cue)) == (same.head(cue), same.steps(cue))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("reply: Hi", 1, "a list of rows"),
        ("", 1, "a list of rows"),
        ("- Hi\n- replay: Hi", 2, "Did you mean `reply`?"),
        ("- reply: Hi\n  fault: [cut]", 2, "Did you mean `faults`?"),
        ("- Hi\n- when: Oslo\n  faults: []", 2, "needs one of reply, error, recording"),
        ("- reply: Hi\n  reply: Ho", 2, "given twice"),
        ("- reply: Hi\n  error: 429", 2, "not both"),
        ("- Hi # A comment.\n- reply: Blå issue #4 is open", 2, "from `#4` on as a comment"),
        ("- &row {reply: Hi}\n- reply:\n    call: f\n    input: {<<: *row}", 4, "does not merge"),
        ("- reply:\n  - Hi\n  - call: f\n    inptu: {}", 4, "Did you mean `input`?"),
        ("- reply: Hi\n  faults:\n  - cut\n  - explode: 1", 4, "Expected one of cut, drop"),
        ("- reply: Hi\n  faults:\n  - drop: banana", 3, "No frame holds 'banana'"),
        ("- reply: Hi\n  faults:\n  - rechunk: 0", 3, "at least one byte"),
        ("- reply: Hi\n  faults:\n  - delay: soon", 3, "Expected `float`"),
        ("- reply: Hi\n  faults:\n  - delay", 3, "`seconds` is missing"),
        ("- reply: Hi\n  faults:\n  - pause: 1\n    after: Hi", 4, "under its name"),
        ("- reply: Hi\n  stop: done", 2, "'done'"),
        ("- reply: Hi\n  usage:\n    input: 3", 3, "`input` is unknown"),
        ("- Hi\n- error:\xa0429", 2, "needs a plain space"),
        ("- Hi\n- error: 42", 2, "not an HTTP status"),
        ("- Hi\n- reply: 1.10", 2, "in quotes"),
        ("- Hi\n- reply:", 2, "Expected text"),
        ("- Hi\n- recording: gone.sse", 2, "No such file"),
        ("- Hi\n- reply: Note: this", 2, "not allowed"),
        ("- {reply: a, always: true}\n- {reply: b, always: true}", 2, "Only one row"),
        (b"- Hi\n- caf\xe9", 2, "not UTF-8"),
        ("- Hi\n- " + "[" * 300, 2, "nests deeper"),
        ("- Hi\n- \x07", 2, "not allowed"),
    ],
)
def test_a_mistake_names_its_line(script, text, line, words):
    with pytest.raises(ValueError, match=rf"script\.yaml, line {line}: ") as mistake:
        read_script_file(script(text))
    assert words in str(mistake.value)


def test_json_is_read_as_json_and_its_mistakes_name_their_line(script):
    rows = [{"reply": "😀 \u2028 \\u"}, {"error": 429}]
    for text in (json.dumps(rows, indent="\t"), "\ufeff" + json.dumps(rows, ensure_ascii=False)):
        first, _ = read_script_file(script(text, "s.json"))
        assert first.script.parts[0].text == rows[0]["reply"]
    for text in ('[\n\t"Hi",\n\t{"eror": 429}\n]', '[\n"Hi",\n{"error" 429}]', '[\n{"error": 429,\n"error": 500}]'):
        with pytest.raises(ValueError, match=r"s\.json, line 3: "):
            read_script_file(script(text, "s.json"))


def test_a_recorded_reply_in_json_is_not_taken_for_a_script(script):
    assert is_script_file(script('[{"error": 429}]', "s.json"))
    assert is_script_file(script('[{"replay": "Hi"}]', "s.json"))
    assert not is_script_file(script('[{"error": {"code": 429}}]', "s.json"))
    assert is_script_file(script('// Rows\n[{"reply": "Hi"}]', "s.json"))
    assert not is_script_file(script('[{"candidates": []}]', "s.json"))
    assert not is_script_file(script("version: 1\ninteractions: []"))


@pytest.mark.parametrize("spec", ["anthropic:m", "openai:m", "openai-chat:m", "gemini:m", "bedrock:m", None])
def test_a_row_with_when_serves_every_request_whose_last_message_holds_its_text(script, replay_server, spec):
    fake = replay_server(script(WEATHER)) if spec else ScriptedProvider(script(WEATHER))
    agent = tw.Agent(fake.provider(spec) if spec else fake, tools=[weather], system="Bergen is wet.")
    assert [agent.run_sync(city).text for city in ("Bergen?", "Oslo?", "Bergen?")] == [
        "As ever.",
        "It rains.",
        "As ever.",
    ]
    assert fake.unplayed == []


def test_a_fake_binary_takes_a_script_file(script, fake_cli):
    fake_cli("claude", script(WEATHER + "- {reply: Again., always: true}"))
    said = [subprocess.check_output(["claude", "-p"], input=text, text=True) for text in ("Bergen", "a", "b", "c")]
    assert said == ["As ever.\n", "It rains.\n", "Again.\n", "Again.\n"]


def test_what_only_one_dialect_cannot_play_names_its_line_when_it_is_asked_for(script, replay_server):
    server = replay_server(script("\n- {reply: Hi, stop: pause}"))
    assert httpx.post(f"{server.url}/chat/completions").status_code == 400
    with pytest.raises(ValueError, match="line 2: openai-chat has no way to pause"):
        server.verify()


def test_a_hold_waits_for_a_file(script, replay_server, tmp_path):
    server = replay_server(script("- {reply: Hi, faults: {hold: {until: go, reached: there, keep_alive: 0.01}}}"))
    with httpx.stream("POST", f"{server.url}/v1/messages") as response:
        lines = response.iter_lines()
        assert (next(lines), (tmp_path / "there").exists()) == ("event: ping", True)
        (tmp_path / "go").touch()
        assert "event: message_stop" in list(lines)


@pytest.mark.parametrize("text", ["", '// Ours.\n[{"error": 429}]', '```json\n[{"reply": "Hi"}]\n```'])
def test_a_json_script_that_starts_wrongly_is_not_served_as_a_reply(tmp_path, replay_server, text):
    (tmp_path / "script.json").write_text(text)
    with pytest.raises(ValueError, match=r"script\.json, line 1"):
        replay_server(tmp_path / "script.json")
