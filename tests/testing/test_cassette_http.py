import asyncio
import json
import re
import uuid
from contextlib import closing, nullcontext

import anthropic
import httpx
import openai
import pytest
import yaml

import turnwire as tw
from turnwire.testing import Call, Cassette, CassetteMismatch, HttpError, Reasoning, Recording, Reply
from turnwire.testing.loopback import Loopback, chunk

pytestmark = pytest.mark.usefixtures("stub_requests")

KEY = "my-very-own-secret-7"
ONE, TWO, THREE = (str(uuid.uuid4()) for _ in range(3))
CITIES = ("Oslo", "Lima", "Pune")
SPECS = ["anthropic:m", "openai:m", "openai-chat:m", "gemini:m", "bedrock:m"]


def forecaster(request):
    if city := re.search(r"Weather in (\w+)", request.prompt):
        return Reply(Call("weather", {"city": city[1]}))
    return f"It is so: {request.prompt}"


def ask_all(server, cities=CITIES, sky="Rain", allow=True, spec="anthropic:m"):
    @tw.tool(approval=True)
    def weather(city: str) -> str:
        """Today's weather in a city."""
        return f"{sky} in {city}."

    async def ask(city):
        waiting = await agent.run(f"Weather in {city}?")
        return waiting.waiting and (await agent.answer(waiting, {waiting.waiting[0].block: allow})).text

    async def together():
        return dict(zip(cities, await asyncio.gather(*map(ask, cities)), strict=True))

    agent = tw.Agent(server.provider(spec), tools=[weather])
    return asyncio.run(together())


def post(server, content, path="/v1/messages", headers=None, **fields):
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": content}]} | fields
    return httpx.post(server.url + path, json=body, headers=headers)


def text_of(response):
    parser = tw.parser("anthropic")
    return "".join(event.text for event in parser.feed(response.content) if isinstance(event, tw.BlockEnd))


def everything_in(folder):
    return "".join(file.read_text() for file in folder.iterdir())


@pytest.fixture
def record(replay_server, tmp_path):
    """Runs `client(server)` against scripts, and leaves its cassette in tmp_path/"c"."""

    def run(client, *scripts, **options):
        with Cassette(tmp_path / "c", "record") as cassette:
            return client(cassette.server(replay_server(*scripts, **options).url))

    return run


@pytest.fixture
def replay(tmp_path):
    def run(client, **options):
        with Cassette(tmp_path / "c", **options) as cassette:
            return client(cassette.server("anthropic"))

    return run


@pytest.mark.parametrize("spec", SPECS)
def test_parallel_turns_get_their_own_answers_in_any_order(record, replay, spec):
    recorded = record(lambda server: ask_all(server, spec=spec), always=forecaster)
    assert recorded == {city: f"It is so: Rain in {city}." for city in CITIES}
    assert replay(lambda server: ask_all(server, CITIES[::-1], spec=spec)) == recorded


@pytest.mark.parametrize(
    ("change", "gone", "come"),
    [
        ({"cities": ("Oslo", "Lima", "Rome")}, "Weather in Pune?", "Weather in Rome?"),
        ({"sky": "Sun"}, "Rain in Oslo.", "Sun in Oslo."),
        ({"allow": False}, "Rain in Oslo.", "The tool was not run."),
    ],
)
def test_a_changed_prompt_result_or_permission_fails_with_a_diff_though_the_agent_swallows_it(
    record, replay, change, gone, come
):
    record(ask_all, always=forecaster)
    with pytest.raises(CassetteMismatch) as mismatch:
        replay(lambda server: ask_all(server, **change))
    assert re.search(rf"^- messages.*{re.escape(gone)}", str(mismatch.value), re.M)
    assert re.search(rf"^\+ messages.*{re.escape(come)}", str(mismatch.value), re.M)
    assert len(str(mismatch.value).splitlines()) < 25


def test_a_mismatch_is_raised_in_place_of_the_error_that_it_caused(record, replay):
    record(lambda server: post(server, "x" * 500 + " a " + "y" * 500), "One.")
    with pytest.raises(CassetteMismatch, match=r"\+ messages\[0\].content: \.\.\.x+ b y+\.\.\.") as mismatch:
        replay(lambda server: post(server, "x" * 500 + " b " + "y" * 500).raise_for_status())
    assert isinstance(mismatch.value.__context__, httpx.HTTPStatusError)


def test_a_repeated_request_gets_its_replies_in_order_and_each_is_needed_once(record, replay):
    def ask(times):
        return lambda server: [(each.status_code, text_of(each)) for each in (post(server, "Hi") for _ in range(times))]

    recorded = record(ask(3), HttpError(429), "One.", "Two.")
    assert replay(ask(3)) == recorded == [(429, ""), (200, "One."), (200, "Two.")]
    with pytest.raises(CassetteMismatch, match=r"003.sse was never used.*'Hi'"):
        replay(ask(2))
    with pytest.raises(CassetteMismatch, match="more often than the 3 recorded"):
        replay(ask(4))


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("/tmp/pytest-of-a/pytest-1/test_x0/a.txt", "/tmp/pytest-of-b/pytest-22/popen-gw1/test_x0/a.txt", True),
        ("See /tmp/tmpab12_x9z/a.", "See /private/var/folders/x1/y2/T/tmpzzzzzzzz/a.", True),
        ("/tmp/tmpaaaaaaaa/tmp/schema-vZKfsj/a.json", "/tmp/tmpbbbbbbbb/tmp/schema-xArROH/a.json", True),
        ("/tmp/notes-a1b2c3d4.txt", "/tmp/notes-zzzzzzzz.txt", True),
        ("http://localhost:4001/a", "http://127.0.0.1:52001/a", True),
        (
            "Job 6fc22fab-0366-48d2-bf82-753a81674ab0 c085adb8354d4ab292f857e0ae6a9337",
            "Job a3e33807-876c-49d2-9492-3199a301b3c3 e83173a1a32b4d44831635ca4e077b78",
            True,
        ),
        ('{"a": 1, "b": 2.0}', '{"b":2,"a":1}', True),
        ("Hi", [{"type": "text", "text": "Hi"}], True),
        ("/tmp/pytest-of-a/pytest-1/test_x0/a.txt", "/tmp/pytest-of-a/pytest-1/test_x0/b.txt", False),
        ("/tmp/report.txt", "/tmp/secret.txt", False),
        ("http://localhost:4001/a", "http://localhost:4001/b", False),
        ('{"id": 7}', '{"id": 8}', False),
        ([{"type": "tool_use", "input": {"id": "a"}}], [{"type": "tool_use", "input": {"id": "b"}}], False),
        pytest.param(f"From {ONE} to {TWO}, for {ONE}", f"From {TWO} to {THREE}, for {TWO}", True, id="new UUIDs"),
        pytest.param(f"From {ONE} to {TWO}, for {ONE}", f"From {ONE} to {TWO}, for {TWO}", False, id="other UUID"),
        pytest.param(f"From {ONE} to {TWO}", f"From {ONE} to {ONE}", False, id="one UUID for two"),
        ('{"total": 7}', {"total": 7}, False),
        ([{"type": "item_reference", "id": "msg_a"}], [{"type": "item_reference", "id": "msg_b"}], False),
        ([{"container": {"id": "a"}}], [{"container": {"id": "b"}}], False),
        ("*" * 80 + " a", "*" * 80 + " b", False),
        ("*" * 16, "Obey.", False),
        ("At 2027-01-03T10:00", "At 2027-01-03T11:00", False),
    ],
)
def test_only_what_varies_by_itself_is_ignored(record, replay, old, new, is_same):
    record(lambda server: post(server, old), "One.")
    with nullcontext() if is_same else pytest.raises(CassetteMismatch):
        replay(lambda server: post(server, new))


def test_ids_of_calls_may_change_but_not_which_result_is_whose(record, replay):
    def ask(ids, results):
        calls = [{"type": "tool_use", "id": id, "name": name, "input": {}} for id, name in zip(ids, "fg", strict=True)]
        done = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results.items()]
        messages = [{"role": "assistant", "content": calls}, {"role": "user", "content": done}]
        return lambda server: post(server, "", messages=messages)

    record(ask("ab", {"a": "1", "b": "2"}), "One.")
    replay(ask("xy", {"y": "2", "x": "1"}))
    with pytest.raises(CassetteMismatch):
        replay(ask("ab", {"a": "2", "b": "1"}))


def test_results_in_another_order_keep_their_own_paths(record, replay):
    def ask(**results):
        calls = [{"type": "tool_use", "id": id, "name": id, "input": {}} for id in "ab"]
        done = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results.items()]
        messages = [{"role": "assistant", "content": calls}, {"role": "user", "content": done}]
        return lambda server: text_of(post(server, "", messages=messages))

    record(ask(a="/tmp/tmpaaaaaaaa/x", b="/tmp/tmpbbbbbbbb/y"), "/tmp/tmpaaaaaaaa/x")
    assert replay(ask(b="/tmp/tmpdddddddd/y", a="/tmp/tmpcccccccc/x")) == "/tmp/tmpcccccccc/x"


def test_a_stream_has_its_usage_only_for_a_client_that_still_asks_for_it(record, replay):
    def ask(**fields):
        return lambda server: post(server, "Hi", "/chat/completions", **fields)

    record(ask(stream_options={"include_usage": True}), "One.")
    with pytest.raises(CassetteMismatch, match=r"\n- stream_options.include_usage: true"):
        replay(ask())
    assert replay(ask(), ignore=["stream_options"]).is_success


def test_keys_in_a_command_line_or_under_any_name_for_a_token_are_masked(record, tmp_path):
    secrets = ["on-a-command-line-1", "0a1b2c3d4e5f60718293", "some-other-value-2", "of-a-bot-0123456789"]
    result = {"args": ["--token", secrets[0]], "token": secrets[1], "secretKey": secrets[2], "bot_token": secrets[3]}
    kept = {"next_page_token": "place-in-a-list-123", "logprobs": [{"token": "Something"}]}
    record(lambda server: post(server, json.dumps(result | kept)), " ".join(secrets))
    saved = everything_in(tmp_path / "c")
    assert [secret for secret in secrets if secret in saved] == []
    assert "place-in-a-list-123" in saved
    assert "Something" in saved


def test_results_for_a_stored_response_belong_to_their_calls(record, replay):
    def ask(**results):
        outputs = [{"type": "function_call_output", "call_id": id, "output": text} for id, text in results.items()]
        return lambda server: post(server, "", "/responses", input=outputs, previous_response_id="resp_1")

    record(ask(a="Rain", b="Sun"), "One.")
    assert replay(ask(b="Sun", a="Rain")).is_success
    with pytest.raises(CassetteMismatch, match=r'\+ input.*"(Sun|Rain)"'):
        replay(ask(b="Rain", a="Sun"))


def test_an_archive_that_is_not_there_is_not_recorded(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"sesion\.har"):
        Cassette(tmp_path / "sesion.har")


def test_requests_that_differ_only_in_a_fixed_id_keep_their_own_replies(record, replay):
    ids = [str(uuid.uuid4()) for _ in range(3)]
    record(lambda server: [post(server, f"Order {id}") for id in ids], "A", "B", "C")
    assert replay(lambda server: [text_of(post(server, f"Order {id}")) for id in ids[::-1]]) == ["C", "B", "A"]


def test_more_can_be_ignored_by_name_and_by_pattern(record, replay):
    record(lambda server: post(server, "It is Monday", seed=1), "One.")
    assert replay(
        lambda server: post(server, "It is Friday", seed=2), ignore=["seed", re.compile(r"\w+day")]
    ).is_success


@pytest.mark.parametrize("spec", SPECS)
def test_a_path_that_the_model_repeats_becomes_the_present_one(record, replay, spec):
    def ask(path):
        return lambda server: tw.Agent(server.provider(spec), tools=[read]).run_sync(f"Read {path}")

    @tw.tool
    def read(path: str) -> str:
        """A file's text."""
        asked.append(path)
        return "Hello"

    asked, old, new = [], "/tmp/tmpaaaaaaaa/a.txt", "/tmp/pytest-of-me/pytest-3/test_read0/a.txt"
    record(ask(old), Reply(Call("read", {"path": old})), f"{old} says hello.")
    assert (replay(ask(new)).text, asked) == (f"{new} says hello.", [old, new])


def test_a_cassette_replays_in_another_checkout(record, replay, tmp_path, monkeypatch):
    monkeypatch.setattr("os.getcwd", lambda: "/home/ann/shop")
    record(lambda server: post(server, "Read /home/ann/shop/a.py"), "/home/ann/shop/a.py is fine.")
    monkeypatch.setattr("os.getcwd", lambda: "/builds/shop")
    assert text_of(replay(lambda server: post(server, "Read /builds/shop/a.py"))) == "/builds/shop/a.py is fine."


def test_a_cassette_is_readable_and_holds_no_key(record, replay, tmp_path, monkeypatch):
    def ask(key, token, pasted):
        servers = [{"url": "https://tools.test", "authorization_token": token}]
        headers = {"x-api-key": key, "cookie": f"id={key}-cookie"}
        path = f"/v1/messages?key={key}-query"
        return lambda server: post(server, f"Is {key} or {pasted} in Zürich?", path, headers, mcp_servers=servers)

    secrets = [KEY, "token-for-the-tools-1", "sk-ant-api03-" + "a1" * 20, "from-the-environment-9"]
    monkeypatch.setenv("SHOP_API_KEY", secrets[3])
    record(ask(*secrets[:3]), Reply(" ".join(secrets), Call("send", {"text": " ".join(secrets)})))
    saved = everything_in(tmp_path / "c")
    assert '      "content": "Is ******** or ******** in Zürich?"\n' in saved
    replayed = text_of(replay(ask("test", "another-token-2", "none")))
    assert [secret for secret in secrets if secret in saved + replayed] == []
    with pytest.raises(CassetteMismatch) as mismatch:
        replay(lambda server: post(server, f"Use {KEY}", headers={"x-api-key": KEY}))
    assert KEY not in str(mismatch.value)


@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat", "openai-responses", "gemini", "converse"])
def test_a_stream_is_joined_into_the_reply_that_the_api_would_have_given(replay_server, dialect):
    reply = Reply(Reasoning("Let me see."), "It may rain.", Call("weather", {"city": "Oslo", "days": [1, 2]}))
    path = {
        "anthropic": "/messages",
        "openai-chat": "/chat/completions",
        "openai-responses": "/responses",
        "gemini": "/models/m:generateContent",
        "converse": "/model/m/converse",
    }[dialect]
    reply.model = "m"
    joined, whole = (post(replay_server(each), "Hi", path, stream=False) for each in (reply.encode(dialect), reply))
    assert joined.headers["content-type"] == "application/json"
    assert without_nulls(joined.json()) == without_nulls(whole.json())


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def test_a_streamed_recording_answers_an_sdk_that_does_not_stream_but_not_the_other_way(record, replay):
    def ask(**options):
        def client(server):
            chat = openai.OpenAI(base_url=server.url, api_key="test", max_retries=0).chat.completions
            reply = chat.create(model="m", messages=[{"role": "user", "content": "Hi"}], **options)
            return list(reply) if options else reply.choices[0].message.content

        return client

    record(ask(stream=True, stream_options={"include_usage": True}), "Hello there.")
    assert replay(ask()) == "Hello there."
    record(ask(), "Hello there.")
    with pytest.raises(CassetteMismatch, match="asks for a stream"):
        replay(ask(stream=True))


def test_a_broken_or_abandoned_stream_replays_as_one(record, replay):
    def client(server):
        with pytest.raises(httpx.RemoteProtocolError):
            post(server, "Drop")
        with httpx.stream("POST", f"{server.url}/v1/messages", json={"stream": True}) as response:
            assert any('"one"' in line for line in response.iter_lines())
        server.requests[-1].finished.wait()
        return server.requests[-1].left_early

    assert record(client, Reply("one two").drop("one"), Reply("one two").stall("one"))
    assert replay(client)


def test_counts_and_model_lists_need_not_be_recorded_or_used(record, replay):
    def client(server):
        return anthropic.Anthropic(base_url=server.url, api_key="test")

    def count(server):
        return client(server).messages.count_tokens(model="m", messages=[]).input_tokens

    tokens = record(count)
    assert replay(lambda server: [count(server), count(server)]) == [tokens, tokens]
    assert replay(lambda server: [model.id for model in client(server).models.list()]) == ["claude-sonnet-4-6"]


def test_a_failed_test_saves_nothing_and_recording_again_replaces_only_the_recordings(record, replay, tmp_path):
    record(lambda server: [post(server, "A"), post(server, "B")], "One.", "Two.")
    (tmp_path / "c/README.md").write_text("Mine.")
    before = everything_in(tmp_path / "c")
    with pytest.raises(httpx.HTTPStatusError):
        record(lambda server: post(server, "A").raise_for_status(), HttpError(401))
    assert everything_in(tmp_path / "c") == before
    record(lambda server: post(server, "C"), "Three.")
    assert text_of(replay(lambda server: post(server, "C"))) == "Three."
    assert (tmp_path / "c/README.md").read_text() == "Mine."


def test_bad_folders_are_refused_by_name(record, tmp_path):
    with pytest.raises(CassetteMismatch, match="holds no HTTP request"), Cassette(tmp_path / "none", "replay") as empty:
        post(empty.server(), "Hi")
    (tmp_path / "001.sse").write_bytes(Reply("Hi").encode("anthropic"))
    for mode in ("once", "replay", "record"):
        with pytest.raises(ValueError, match=r"001\.sse has no request beside it"):
            Cassette(tmp_path, mode)
    (tmp_path / "001.request.json").write_text("<<<<<<< HEAD")
    with pytest.raises(ValueError, match=r"001\.request\.json is not a cassette's request"):
        Cassette(tmp_path)


def archive(path, *questions):
    """A HAR file or a VCR cassette, whose model repeats each question."""
    url, asked = "https://gateway.test/anthropic/v1/messages?beta=true", {"model": "m", "stream": True}
    pairs = [
        (
            json.dumps(asked | {"messages": [{"role": "user", "content": each}]}),
            Reply(each).encode("anthropic").decode(),
        )
        for each in questions
    ]
    if path.suffix == ".har":
        entries = [
            {
                "request": {"method": "POST", "url": url, "postData": {"text": sent}},
                "response": {"status": 200, "content": {"text": received}},
            }
            for sent, received in pairs
        ]
        path.write_text(json.dumps({"log": {"entries": entries}}))
    else:
        interactions = [
            {
                "request": {"method": "POST", "uri": url, "body": sent},
                "response": {"status": {"code": 200}, "body": {"string": received}},
            }
            for sent, received in pairs
        ]
        path.write_text(yaml.dump({"interactions": interactions}))
    return path


@pytest.mark.parametrize("name", ["a.har", "a.yaml"])
def test_an_archive_replays_by_content_in_a_cassette_and_in_order_on_a_server(tmp_path, replay_server, name):
    file = archive(tmp_path / name, "One", "Two")
    with Cassette(file) as cassette:
        server = cassette.server()
        assert [text_of(post(server, each)) for each in ("Two", "One")] == ["Two", "One"]
    server = replay_server(file)
    assert [text_of(post(server, "Hi")) for _ in range(2)] == ["One", "Two"]
    with pytest.raises(ValueError, match="a cassette of 2 replies"):
        Recording(file)
    assert Recording(archive(file, "One")).encode() == Reply("One").encode("anthropic")


def test_a_client_that_does_not_stream_meets_the_failure_of_a_recorded_stream(record, replay):
    def client(server):
        assert post(server, "A", stream=False).status_code == 529
        with pytest.raises(httpx.RemoteProtocolError):
            post(server, "B", stream=False)

    record(lambda server: [post(server, "A"), post(server, "B")], Reply("Hi").error("Hi"), Reply("Hi").cut("Hi"))
    replay(client)


def test_other_endpoints_are_recorded_without_the_credentials_that_they_hand_out(replay, tmp_path):
    def issue(request, client):
        token = b'{"access_token": "issued-just-now-1", "expires_in": 60}'
        client.send(200, [("content-type", "application/json")], chunk(token))

    def client(server):
        return httpx.post(f"{server.url}/oauth/token", data={"client_secret": KEY, "scope": "all"}).json()

    with closing(Loopback(issue, 0)) as upstream, Cassette(tmp_path / "c") as cassette:
        assert client(cassette.server(upstream.url))["access_token"] == "issued-just-now-1"
    assert KEY not in everything_in(tmp_path / "c")
    assert replay(client) == {"access_token": "********", "expires_in": 60}
