"""What is said of the replies in an archive, and of the requests that they answer."""

import json

import httpx
import pytest
from click.testing import CliRunner

import turnwire as tw
from turnwire.cli.main import main
from turnwire.testing import Call, Cassette, CassetteMismatch, HttpError, Recording, Reply, ScriptedProvider

KEY = "plain-key-0123"
HI = {"role": "user", "content": "Hi"}
CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"


def cassette(*exchanges):
    """Each is a path, a request, a reply and perhaps a status."""
    interactions = []
    for path, asked, reply, *status in exchanges:
        method, body = "POST" if asked is not None else "GET", asked and json.dumps(asked)
        request = {"method": method, "uri": f"https://a.test{path}", "headers": {"x-api-key": KEY}, "body": body}
        text = reply.decode() if isinstance(reply, bytes) else json.dumps(reply)
        interactions.append({"request": request, "response": {"status": [*status, 200][0], "body": text}})
    return json.dumps({"interactions": interactions}).encode()


def sse(*frames):
    return "".join(f"data: {json.dumps(frame)}\n\n" for frame in frames).encode()


def chat(*choices, **more):
    return {"object": "chat.completion", "choices": [{"finish_reason": "stop"} | each for each in choices]} | more


def kinds(report, of="findings"):
    return [finding["kind"] for finding in report[of]]


def texts(report):
    return [block["text"] for message in report["messages"] for block in message["blocks"]]


def candidate(index, text):
    return {"index": index, "content": {"parts": [{"text": text}]}, "finishReason": "STOP"}


def delta(index, text, finish=None):
    choice = {"index": index, "delta": {"content": text}, "finish_reason": finish}
    return {"object": "chat.completion.chunk", "choices": [choice]}


LONG = "a" * 70_000
FUNCTION = {"name": "f", "arguments": "{}"}
HEALTHY = {
    "completion": ("/v1/completions", chat({"text": "Rainy"}), ["Rainy"]),
    "streamed completion": ("/v1/completions", sse({"choices": [{"text": "Rai"}]}, chat({"text": "ny"})), ["Rainy"]),
    "anthropic's completion": ("/v1/complete", {"completion": "Rainy", "stop_reason": "stop_sequence"}, ["Rainy"]),
    "function_call": (CHAT, chat({"message": {"function_call": FUNCTION}, "finish_reason": "function_call"}), ["{}"]),
    "choices": (CHAT, chat({"message": {"content": "A"}}, {"index": 1, "message": {"content": "B"}}), ["A", "B"]),
    "streamed choices": (
        CHAT,
        sse(delta(0, "A"), delta(1, "B"), delta(1, "b", "stop"), delta(0, "a", "stop")),
        ["Aa", "Bb"],
    ),
    "candidates": ("/m:generateContent", {"candidates": [candidate(0, "A"), candidate(1, "B")]}, ["A", "B"]),
    "late marks": (
        MESSAGES,
        {"content": [{"type": "text", "text": LONG}], "stop_sequence": None, "type": "message"},
        [LONG],
    ),
    "queued": ("/v1/responses", {"object": "response", "status": "queued", "output": []}, []),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_reply_has_all_its_text_and_no_finding(name, reports):
    path, reply, expected = HEALTHY[name]
    (report,) = reports(cassette((path, {"model": "m"}, reply)))
    assert (texts(report), kinds(report), report["failure"]) == (expected, [], None)


def test_only_replies_from_a_model_get_reports(reports):
    message = {"type": "message", "content": [{"type": "output_text", "text": "Done."}]}
    found = reports(
        cassette(
            ("/m:batchEmbedContents", {"requests": []}, {"embeddings": [], "usageMetadata": {"promptTokenCount": 1}}),
            ("/v1/files", {"name": "a"}, {"error": {"message": "No."}}, 404),
            ("/v1/responses/r1", None, {"object": "response", "status": "in_progress", "output": []}),
            ("/v1/responses/r1", None, {"object": "response", "status": "completed", "output": [message]}),
        )
    )
    assert [(texts(report), kinds(report)) for report in found] == [(["Done."], [])]


def spoken(piece):
    return {
        "object": "chat.completion.chunk",
        "choices": [{"delta": {"audio": {"transcript": piece, "data": "A" * 400}}}],
    }


@pytest.mark.parametrize(
    ("reply", "data"),
    [
        (
            sse(spoken("It "), spoken("rains."), delta(0, "", "stop")),
            {"transcript": "It rains.", "data": "(800 characters of base64)"},
        ),
        (chat({"message": {"content": "Hi", "annotations": [{"url": "https://a.test"}]}}), [{"url": "https://a.test"}]),
        (chat({"message": {"new_field": "Words"}}), "Words"),
        (
            {"type": "message", "stop_sequence": None, "content": [{"type": "new", "words": "Hi"}]},
            {"type": "new", "words": "Hi"},
        ),
    ],
    ids=["audio", "citations", "field", "block"],
)
def test_content_that_is_no_block_is_in_a_remark(reply, data, reports):
    (report,) = reports(cassette((CHAT, {"model": "m"}, reply)))
    assert (kinds(report), [each["data"] for each in report["remarks"]]) == ([], [data])


@pytest.mark.parametrize(("name", "expected"), [("a.json", []), ("a.sse", ["not-streamed"])])
def test_a_whole_reply_is_a_fault_only_where_a_stream_was_expected(name, expected, reports, tmp_path):
    (path := tmp_path / name).write_text(json.dumps(chat({"message": {"content": "Hi"}})))
    assert kinds(*reports(path)) == expected


@pytest.mark.parametrize(("choice", "expected"), [("auto", ["stop-mismatch"]), ({"function": {"name": "f"}}, [])])
def test_a_forced_call_may_end_with_stop(choice, expected, reports):
    reply = Reply(Call("f", {}), stop="end").encode("openai-chat")
    assert kinds(*reports(cassette((CHAT, {"tool_choice": choice}, reply)))) == expected


STREAM = Reply("Hello there.").encode("openai-chat")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (STREAM.replace(b"\n\n", b"\n"), "blank-line-missing"),
        (STREAM.replace(b"\n\n", b"\r\n"), "blank-line-missing"),
        (STREAM.replace(b"\n\n", b"\n\ndata: keep-alive\n\n", 1), "data-not-json"),
        (STREAM.replace(b"\n\n", b"\n\n ", 1), "frame-hidden"),
        (b"\xef\xbb\xbf" + STREAM, "frame-hidden"),
        (STREAM.replace(b"data: [DONE]", b"").replace(b"data: ", b""), "not-sse"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_breaks_the_official_sdk_is_a_finding_though_the_text_is_read(body, kind, reports):
    import httpx2
    import openai

    def read_by_sdk(body):
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=body))
        client = openai.OpenAI(api_key="k", base_url="http://localhost", http_client=httpx2.Client(transport=transport))
        try:
            return list(client.chat.completions.create(model="m", messages=[], stream=True))
        except ValueError:
            return None

    assert read_by_sdk(body) != read_by_sdk(STREAM)
    (report,) = reports(cassette((CHAT, {"stream": True}, body)))
    assert (texts(report), kinds(report)) == (["Hello there."], [kind])


def test_missing_blank_lines_are_placed_at_the_frame_that_follows(reports):
    first, second, third, *rest = Reply("Hi").chunks("anthropic")
    data = b"".join([first, second[:-1], third, *rest])
    (finding,) = reports(data)[0]["findings"]
    assert (finding["kind"], finding["line"]) == ("blank-line-missing", 7)


def claude(*messages, **more):
    return {"model": "claude-haiku-4-5", "max_tokens": 9, "messages": list(messages)} | more


def test_a_refused_request_goes_to_the_referee_without_its_key(inspect, reports):
    use = {"type": "tool_use", "id": "toolu_1", "name": "f", "input": {"with": KEY}}
    data = cassette(
        (MESSAGES, claude(HI, {"role": "assistant", "content": [use]}, HI), {"error": {"message": "No."}}, 400)
    )
    _, pairing, message = reports(data)[0]["findings"]
    assert (pairing["kind"], "toolu_1" in pairing["text"]) == ("pairing", True)
    assert (message["kind"], message["path"], '"name":"f"' in message["text"]) == (
        "message-refused",
        "messages[1]",
        True,
    )
    assert KEY not in inspect(data).output + inspect(data, "--json").output


def test_the_apis_own_pointer_is_followed_where_the_referee_sees_nothing(reports):
    asked = claude(HI, {"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "This one"})
    refusal = HttpError(400, "messages.2.content: not today").encode("anthropic")
    _, message = reports(cassette((MESSAGES, asked, refusal, 400)))[0]["findings"]
    assert (message["path"], "This one" in message["text"]) == ("messages[2]", True)


YES, MORE = {"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "More"}
MARKED = {"role": "user", "content": [{"type": "text", "text": "More", "cache_control": {"type": "ephemeral"}}]}
TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in "ab"]
EARLIER = claude(HI, YES, MARKED, system="It is 10:15.", tools=TOOLS)
LATER = EARLIER | {"messages": [HI, YES, MORE, YES, MARKED]}


@pytest.mark.parametrize(
    ("change", "path", "words"),
    [
        ({}, None, None),
        ({"max_tokens": 99}, None, None),
        ({"system": "It is 10:16."}, "system", '"It is 10:15." became "It is 10:16."'),
        ({"system": f"It is {KEY}."}, "system", "[redacted]"),
        ({"tools": TOOLS[::-1], "system": "Other"}, "tools[0].name", '"a" became "b"'),
        ({"model": "claude-sonnet-4-6"}, "model", "sonnet"),
        ({"messages": [HI, YES | {"content": "No?"}, MORE, YES, MORE]}, "messages[1].content", '"No?"'),
    ],
)
def test_where_the_cached_prefix_broke(change, path, words, reports):
    reply, aside = Reply("Hi").encode("anthropic"), claude({"role": "user", "content": "A title?"}, model="other")
    in_archive = reports(cassette(*((MESSAGES, each, reply) for each in (EARLIER, aside, LATER | change))))
    assert [len(report["remarks"]) for report in in_archive] == [0, 0, bool(path)]
    as_files = reports(*(json.dumps(each).encode() for each in (EARLIER, LATER | change)))
    for report in (in_archive[-1], as_files[-1]):
        assert [(each["kind"], each["path"]) for each in report["remarks"]] == [("cache-broken", path)] * bool(path)
    assert all(words in each["text"] for each in in_archive[-1]["remarks"])


def test_an_exchange_in_another_dialect_is_named(reports, tmp_path):
    data = cassette(
        ("/v2/chat", {"model": "c", "messages": [HI]}, {"message": {"content": [{"text": "Hello."}]}}),
        (CHAT, {"model": "m"}, chat({"message": {"content": "Hi"}})),
        ("/v1/embeddings", {"model": "e", "input": "Hi"}, {"data": []}),
        ("/telemetry", {"clicks": 1}, {}),
        ("/hooks/a1b2c3d4e5f6g7h8i9j0", {"message": "Done."}, {}),
    )
    (remark,) = reports(data)[0]["remarks"]
    assert remark["kind"] == "passed-over"
    assert remark["text"].endswith(f"in exchange 1 (POST a.test/v2/chat), exchange 5 (POST a.test/hooks/{'*' * 20}).")
    parsed = CliRunner().invoke(main, ["parse", "-"], input=data)
    assert (parsed.exit_code, "exchange 1 (POST a.test/v2/chat)" in parsed.stderr) == (0, True)


def after(first, folder):
    """An archive with this exchange, and then a reply in a known dialect."""
    path = folder / "a.json"
    path.write_bytes(cassette(first, (CHAT, {"model": "m"}, Reply("Second.").encode("openai-chat"))))
    return path


FOREIGN = {"message": {"content": [{"text": "First."}]}}
ELSEWHERE = "/v2/chat", {"model": "c", "messages": [HI]}, FOREIGN


@pytest.mark.parametrize("play", [lambda path: tw.provider(f"replay:{path}"), ScriptedProvider, Recording])
def test_what_plays_an_archive_in_order_warns_of_an_exchange_in_another_dialect(play, tmp_path):
    with pytest.warns(UserWarning, match=r"known dialect in exchange 1 \(POST a.test/v2/chat\)"):
        play(after(ELSEWHERE, tmp_path))


def test_a_cassette_says_why_it_lacks_an_exchange_in_another_dialect(tmp_path):
    cause = r"known dialect in exchange 1 \(POST a.test/v2/chat\)"
    with pytest.raises(CassetteMismatch, match=cause), Cassette(after(ELSEWHERE, tmp_path)) as archive:
        httpx.post(f"{archive.server().url}/v2/chat", json=ELSEWHERE[1])


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(FOREIGN, "not a stream of openai-chat"), (sse(FOREIGN), "not a stream of openai-chat"), (None, "does not hold")],
)
async def test_a_reply_that_cannot_be_read_fails_its_own_turn_in_a_replay(reply, cause, tmp_path):
    path = after((CHAT, {"model": "m"}, reply), tmp_path)
    path.write_bytes(path.read_bytes().replace(b'"body": "null"', b'"body": null'))
    agent = tw.Agent(f"replay:{path}")
    assert cause in (await agent.run("Hi", check=False)).failure.message
    assert (await agent.run("Again", history=[HI, {"role": "assistant", "content": "First."}])).text == "Second."


@pytest.mark.parametrize("attempt", [(b"",), (b'data: {"id',), (b"<html>Wait</html>",), (FOREIGN, 500)])
async def test_an_archives_failed_attempt_is_skipped_in_a_replay(attempt, tmp_path):
    path = after((CHAT, {"model": "m"}, *attempt), tmp_path)
    assert (await tw.Agent(f"replay:{path}").run("Hi")).text == "Second."


@pytest.mark.parametrize("stream", [False, True])
def test_only_the_requests_own_field_asks_for_a_stream(stream, reports):
    asked = {"model": "m", "messages": [HI], "metadata": {"stream": True}, "stream": stream}
    (report,) = reports(cassette((CHAT, asked, chat({"message": {"content": "Hi"}}))))
    assert kinds(report) == ["not-streamed"] * stream


def test_a_preflight_is_no_reply(reports):
    data = cassette(("/v1/responses/", None, b"", 403), (CHAT, {"model": "m"}, chat({"message": {"content": "Hi"}})))
    data = data.replace(b'"GET"', b'"OPTIONS"').replace(b'"status": 403', b'"status": 204')
    assert [texts(report) for report in reports(data)] == [["Hi"]]


def test_a_password_in_the_url_is_blanked(inspect):
    data = cassette((CHAT, {"model": "m"}, {"error": {"message": "open-sesame is wrong."}}, 401))
    shown = inspect(data.replace(b"//a.test", b"//bob:open%2Dsesame@a.test")).stdout
    assert ("is wrong" in shown, "sesame" in shown) == (True, False)


def test_arguments_that_are_encoded_twice_are_a_finding(reports):
    reply = Reply(Call("f", json.dumps('{"a": 1}'))).encode("openai-chat")
    assert kinds(*reports(reply)) == ["arguments-quoted"]
