"""`inspect`, `parse` and `replay:` open the same files, however they were saved."""

import asyncio
import gzip
import json
import re
import sys
from base64 import b64encode

import brotli
import pytest
import yaml
from click.testing import CliRunner

import turnwire as tw
from turnwire.cli.main import main
from turnwire.recording.whole import whole_reply
from turnwire.testing import Call, HttpError, Reply, ScriptedProvider
from turnwire.testing.wires.converse import event

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TEXT = "Héllo there."
BODY, LOG = Reply(TEXT).encode("anthropic"), Reply(TEXT).encode("claude-cli")
FRAMES = re.findall(rb"^data: (.*)", BODY, re.MULTILINE)


def run(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def prefixed(prefix, data):
    numbered = enumerate(data.splitlines(keepends=True), 8)
    return b"Run the tests\n" + b"".join(prefix.replace(b"#", b"%d" % at) + line for at, line in numbered) + b"Done\n"


def bedrock(payload):
    return event("chunk", {"bytes": b64encode(payload).decode()}).data


def archive(*bodies, path="/v1/messages", headers=None):
    request = {"method": "POST", "uri": f"https://api.example{path}", "body": '{"stream": true}'}
    replies = (each if isinstance(each, tuple) else (200, each) for each in bodies)
    responses = ({"status": {"code": code}, "headers": headers, "body": {"string": body}} for code, body in replies)
    return yaml.safe_dump({"interactions": [{"request": request, "response": each} for each in responses]}).encode()


def docker(data):
    pieces = re.findall(r".{1,100}\n?|\n", data.decode())
    return "".join(json.dumps({"log": piece, "stream": "stdout"}) + "\n" for piece in pieces).encode()


def kubernetes(data):
    return b"".join(b"t stdout P %b\nt stdout F %b\n" % (line[:9], line[9:]) for line in data.splitlines())


METRICS = b'{"amazon-bedrock-invocationMetrics":{"inputTokenCount":1}}'
INVOKED = b"".join(map(bedrock, [*FRAMES, METRICS]))
PICKLED = b"headers: {? !!python/object/apply:multidict._multidict.istr [Accept] : [a]}"
SINGLE = {
    "request": {"method": "POST", "url": "https://a.test/invoke"},
    "response": {"status": {"code": 200}, "body": f"base64:{b64encode(INVOKED).decode()}"},
}
FILES = {
    "utf-16": BODY.decode().replace("\n", "\r\n").encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + LOG.decode()).encode("utf-16-be"),
    "a cassette in utf-16": archive(BODY).decode().encode("utf-16"),
    "gzip": gzip.compress(BODY),
    "zstd": zstd.compress(LOG[:50]) + zstd.compress(LOG[50:]),
    "curl, brotli": b"HTTP/2 200\r\ncontent-encoding: br\r\n\r\n" + brotli.compress(BODY),
    "curl, brotli already decoded": b"HTTP/2 200\r\ncontent-encoding: br\r\n\r\n" + BODY,
    "a cassette, zstd": archive(zstd.compress(BODY), headers={"Content-Encoding": ["zstd"]}),
    "a cassette of aiohttp": archive(BODY).replace(b"headers: null", PICKLED),
    "one interaction": json.dumps(SINGLE).encode(),
    "bedrock": INVOKED,
    "bedrock in a cassette": archive(INVOKED, path="/model/m/invoke-with-response-stream"),
    "claude's array": json.dumps([json.loads(line) for line in LOG.splitlines()]).encode(),
    "jq": "".join(json.dumps(json.loads(line), indent=2) + "\n" for line in LOG.splitlines()).encode(),
    "github": prefixed(b"test\tRun\t2026-05-04T10:15:#.1234567Z ", LOG),
    "compose": prefixed(b"\x1b[36mweb-1  | \x1b[0m", BODY),
    "a logger that drops blank lines": prefixed(b"10:15:#,123 DEBUG [app]: ", BODY.replace(b"\n\n", b"\n")),
    "a logger that adds its place": prefixed(b"10:15:# INFO ", BODY.replace(b"}\n", b"} (app.py:12) {tid}\n")),
    "lines that end in CR": LOG.replace(b"\n", b"\r"),
    "a log whose lines end in CR": prefixed(b"web-1 | ", BODY).replace(b"\n", b"\r") + b"\n",
    "docker's own file": docker(BODY),
    "kubernetes' own file": kubernetes(LOG),
}


@pytest.mark.parametrize("name", FILES)
def test_every_command_reads_every_form(name, reports, tmp_path):
    (path := tmp_path / "file").write_bytes(FILES[name])
    (report,) = reports(path)
    assert (report["messages"][0]["blocks"][0]["text"], report["findings"]) == (TEXT, [])
    for parsed in (run("parse", path), run("parse", "-", input=FILES[name])):
        assert (parsed.exit_code, TEXT in parsed.stdout) == (0, True)
    assert asyncio.run(tw.Agent(f"replay:{path}").run("Hi")).text == TEXT


@pytest.mark.parametrize(
    "join",
    [
        b"\n".join,
        lambda replies: b"[%b]" % b", ".join(replies),
        lambda replies: b"\n".join(json.dumps(json.loads(each), indent=2).encode() for each in replies),
        lambda replies: prefixed(b"10:15:# INFO reply: ", b"\n".join(replies) + b"\n"),
    ],
    ids=["lines", "array", "indented", "log"],
)
@pytest.mark.parametrize("dialect", ["openai-chat", "anthropic", "openai-responses"])
def test_whole_replies_in_one_file_are_kept_apart(dialect, join, reports):
    data = join([whole_reply(Reply(text).encode(dialect), dialect) for text in ("One.", "Two.")])
    found = reports(data)
    assert [(each["messages"][0]["blocks"][0]["text"], each["findings"]) for each in found] == [
        ("One.", []),
        ("Two.", []),
    ]
    place = found[1]["messages"][0]["start"]
    if not found[1]["relative_to"]:
        assert data.index(b"One.") < place["offset"] < data.index(b"Two.")
        assert (data[place["offset"] :][:1], place["line"]) == (b"{", data.count(b"\n", 0, place["offset"]) + 1)


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b'{"ok": true, "messages": [{"user": "U1", "text": "Hi"}]}', "no stream in a known dialect"),
        (b'{"name": "site", "contents": [{"path": "a"}]}', "no stream in a known dialect"),
        (b'{"type":"step_start"}\n{"type":"tool_use","timestamp":1}\n{"type":"step_finish"}\n', "in no known dialect"),
        (b'{"type":"system","content":"Be brief."}\n{"type":"user","content":[]}\n', "in no known dialect"),
        ("\n".join(map(repr, Reply(TEXT).encode("openai-chat").splitlines())).encode(), "quoted strings"),
    ],
    ids=["a chat's export", "settings", "another CLI", "another CLI's history", "repr"],
)
def test_a_file_that_only_resembles_a_known_kind_is_refused(data, why, inspect):
    result = inspect(data)
    assert (result.exit_code, why in result.stderr) == (2, True), result.output


@pytest.mark.parametrize(
    ("charset", "saved", "read"),
    [("", "Ã© â€\x9d ðŸŒ±", "é ” 🌱"), ("", "é ” 🌱", "é ” 🌱"), ("", "é", "é"), ("; charset=utf-8", "Ã©", "Ã©")],
)
def test_a_stream_that_chrome_saved_as_windows_1252_reads_as_it_was_sent(charset, saved, read, reports):
    response = {
        "status": 200,
        "headers": [{"name": "Content-Type", "value": f"text/event-stream{charset}"}],
        "content": {"text": Reply("WORDS").encode("anthropic").decode().replace("WORDS", saved)},
    }
    entry = {"request": {"method": "POST", "url": "https://a.test/v1/messages"}, "response": response}
    (report,) = reports(json.dumps({"log": {"entries": [entry]}}).encode())
    assert (report["messages"][0]["blocks"][0]["text"], report["findings"]) == (read, [])


def test_parse_quotes_no_key_from_a_command_that_was_pasted_with_its_stream():
    result = run("parse", "-", input=b'$ curl -N https://a.test -u "sk-proj-0123456789abcdefghij"\n' + BODY)
    assert (result.exit_code, "$ curl" in result.output, "0123456789" in result.output) == (1, True, False)


def test_a_finding_in_a_log_points_into_the_file(reports):
    data = prefixed(b"10:15:# web-1 | ", BODY.replace(b"event: message_delta", b"data: {oops}\n\nevent: message_delta"))
    (finding,) = reports(data)[0]["findings"]
    offset = data.index(b"data: {oops}")
    assert (finding["offset"], finding["line"]) == (offset, data.count(b"\n", 0, offset) + 1)
    assert f"at byte {offset:,}:" in finding["text"]


def test_the_writers_of_a_log_are_kept_apart_and_its_other_lines_never_shown(inspect, reports, tmp_path):
    pairs = zip(*(Reply(text).encode("anthropic").splitlines() for text in ("One.", "Two.")), strict=True)
    data = b"".join(b'web-1 | %b\nweb-2 | %b\ndb-1 | {"pass": "opensesame"}\n' % pair for pair in pairs)
    assert [report["messages"][0]["blocks"][0]["text"] for report in reports(data)] == ["One.", "Two."]
    inspect(data, "--html", tmp_path / "page.html")
    assert "opensesame" not in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(("tail", "kind"), [(bedrock(b"{}")[:-3], "cut"), (bedrock(b"{}")[:-1] + b"?", "unreadable")])
def test_a_broken_frame_of_bedrock_is_a_finding(tail, kind, reports):
    (report,) = reports(b"".join(map(bedrock, FRAMES[:-1])) + tail)
    assert (report["messages"][0]["blocks"][0]["text"], [each["kind"] for each in report["findings"]]) == (TEXT, [kind])


def test_a_damaged_body_costs_an_archive_no_other_reply(reports):
    damaged, sound = reports(archive(b"\xff" * 40, brotli.compress(BODY), headers={"content-encoding": "br"}))
    assert ("damaged" in damaged["findings"][0]["text"], sound["findings"]) == (True, [])


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress, brotli.compress])
def test_no_body_may_grow_past_the_limit(compress, inspect, monkeypatch):
    for module in ("bodies", "capture"):
        monkeypatch.setattr(f"turnwire.recording.{module}.MAX_SIZE", 2**20)
    result = inspect(archive(compress(b"a" * 2**21), headers={"content-encoding": "br"}))
    assert (result.exit_code, "limit of 1 MiB" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b'data: {"type":"text-delta","delta":"Hi"}\n\ndata: [DONE]\n\n', "no known dialect"),
        (b'{"id":"b1","response":{"body":{"choices":[{"message":{"content":"Hi"}}]}}}\n', "no known dialect"),
        (b'{"embeddings":[{"values":[0.5]}],"usageMetadata":{"promptTokenCount":1}}', "no known dialect"),
        (b'{"type":"assistant","sessionId":"s","message":{"parts":[{"text":"Hi"}]}}\n', "no reply from a model"),
        (b"$ curl localhost\n" + BODY, "among other text"),
        (b"log: " + json.dumps(LOG.decode()).encode() + b' "type":"system"\n', "among other text"),
        (FILES["claude's array"][:-9], "not whole"),
        (bedrock(b'{"generation":"Hi"}'), "no known dialect"),
        (archive(b'{"text":"Hi"}', path="/v2/chat"), "POST api.example/v2/chat"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_understood_is_refused_by_name(data, why, inspect):
    result = inspect(data)
    assert (result.exit_code, result.stdout) == (2, "")
    assert re.search(f"input-0 .*{why}", result.stderr)


@tw.tool
def weather(city: str) -> str:
    """Look the weather up."""
    return f"Rain in {city}"


SCRIPTS = [
    HttpError(503, retry_after=0),
    Reply(Call("weather", {"city": "Oslo"})),
    Reply("It rains."),
    Reply("Welcome."),
]


@pytest.fixture
def store(tmp_path):
    async def fill():
        async with tw.Runtime(tmp_path / "a.db", tw.Agent(ScriptedProvider(*SCRIPTS), tools=[weather])) as runtime:
            for text in ("Weather?", "Thanks"):
                await (await runtime.send("s", text)).outcome()

    asyncio.run(fill())
    return tmp_path / "a.db"


def assert_replays_both_turns(path):
    agent = tw.Agent(f"replay:{path}", tools=[weather])
    first = asyncio.run(agent.run("Weather?"))
    assert (first.text, "Rain in Oslo" in str(first.history)) == ("It rains.", True)
    assert asyncio.run(agent.run("Thanks", history=first.history)).text == "Welcome."


@pytest.mark.parametrize("command", [["export"], ["tail", "--json", "--after", "0"]])
def test_a_sessions_own_files_are_inspected_parsed_and_replayed(command, store, reports, tmp_path):
    (path := tmp_path / "s.jsonl").write_bytes(data := run("sessions", *command, "--db", store, "s").stdout_bytes)
    (report,) = reports(path)
    call, _, last = (message["blocks"][0] for message in report["messages"])
    assert (call["result"]["text"], last["text"], report["findings"]) == ("Rain in Oslo", "Welcome.", [])
    start = last["start"]
    assert data[start["offset"] :].startswith(b'{"type":"text.start"')
    assert data.count(b"\n", 0, start["offset"]) + 1 == start["line"]
    assert "Welcome." in run("parse", path).stdout
    assert_replays_both_turns(path)
    by_jq = "".join(json.dumps(json.loads(line), sort_keys=True, indent=2) + "\n" for line in data.splitlines())
    assert reports(by_jq.encode())[0]["messages"][-1]["blocks"][0]["text"] == "Welcome."
    assert reports(data[: start["offset"] + 5])[0]["findings"][-1]["kind"] == "cut"


def test_an_export_of_the_first_format_is_replayed(pytestconfig):
    agent = tw.Agent(f"replay:{pytestconfig.rootpath}/fixtures/stores/1.jsonl", tools=[weather])
    outcome = asyncio.run(agent.run("Rain in Oslo?"))
    assert (outcome.failure, [message["role"] for message in outcome.history][-1], bool(outcome.text)) == (
        None,
        "assistant",
        True,
    )
    assert "Rain in Oslo" in str(outcome.history[2])


def test_an_archive_is_replayed_without_its_failed_attempts(tmp_path):
    bodies = [(503 if isinstance(each, HttpError) else 200, each.encode("anthropic")) for each in SCRIPTS]
    (path := tmp_path / "a.yaml").write_bytes(archive(*bodies))
    assert_replays_both_turns(path)
    parsed = run("parse", path)
    assert (parsed.exit_code, "Welcome." in parsed.stdout) == (1, True)
