import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import uuid

import pytest

import turnwire as tw
from turnwire.testing import Call, Cassette, CassetteMismatch, FakeCli, Reply

STREAM = ["-p", "--output-format", "stream-json", "--verbose"]
SPECS = {"claude": "claude-cli:", "codex": "codex:"}


@pytest.fixture
def record(tmp_path):
    """Runs `client(path)` against a fake as the real binary, and leaves its cassette in tmp_path/"c"."""

    def run(client, *scripts, name="claude", **options):
        with FakeCli(name, *scripts, **options) as real, Cassette(tmp_path / "c", "record") as cassette:
            return client(cassette.cli(name, real).path)

    return run


@pytest.fixture
def replay(tmp_path):
    def run(client, name="claude", **options):
        with Cassette(tmp_path / "c", "replay", **options) as cassette:
            return client(cassette.cli(name, "/no/such/binary").path)

    return run


def running(*arguments, input="", **options):
    def client(path):
        done = subprocess.run([path, *arguments], input=input, capture_output=True, text=True, **options)
        return done.returncode, done.stdout, done.stderr

    return client


def test_a_run_replays_with_its_output_stderr_and_exit_code(record, replay):
    client = running(*STREAM, input="Line one\n\nLine three")
    recorded = record(client, Reply("Hello.").stderr("A warning.\n").exit(3))
    assert (recorded[0], recorded[2], "Hello." in recorded[1]) == (3, "A warning.\n", True)
    assert replay(client) == recorded


@pytest.mark.parametrize(
    ("client", "diff"),
    [
        (running("-p", "--model=haiku", input="a\nb\nc"), '- arguments[2]: "opus"\n+ arguments[2]: "haiku"'),
        (running("-p", "--model", "opus", input="a\nB\nc"), '- stdin[1]: "b"\n+ stdin[1]: "B"\n\n'),
        (running("-p", "--model", "opus", input="a\nb\nc\nd"), '+ stdin[3]: "d"'),
        (running("-p", "--model", "opus", input="a\nb\n"), '- stdin: "c"'),
        (lambda path: None, "001.jsonl was never used"),
        (lambda path: [running("-p", "--model", "opus", input="a\nb\nc")(path) for _ in "12"], "more often than the 1"),
    ],
)
def test_other_arguments_or_another_stdin_fail_with_a_diff(record, replay, client, diff):
    record(running("-p", "--model", "opus", input="a\nb\nc"), "Hello.")
    with pytest.raises(CassetteMismatch, match=re.escape(diff)):
        replay(client)


def test_an_option_can_be_ignored_and_the_version_asked_any_number_of_times(record, replay):
    def client(model, times):
        return lambda path: [
            *(running("--version")(path) for _ in range(times)),
            running("-p", "--model", model, input="Hi")(path),
        ]

    version, _, answer = record(client("opus", 2), "Hello.")
    assert replay(client("haiku", 3), ignore=["--model"]) == [version] * 3 + [answer]
    assert replay(client("opus", 0)) == [answer]


def test_a_key_in_an_argument_hides_nothing_that_follows_it(record, replay, tmp_path):
    def client(key, folder, task):
        server = {"type": "sdk", "args": ["--token", f"{key}-a", f"--api-key={key}-b", folder]}
        config = json.dumps({"mcpServers": {"a": server}})
        return running("-p", f"Use SHOP_TOKEN={key}-c and {task}", "--mcp-config", config)

    record(client("my-own-secret-7", "docs", "list the files"), "Hello.")
    assert "my-own-secret-7" not in "".join(file.read_text() for file in (tmp_path / "c").iterdir())
    assert replay(client("x", "docs", "list the files"))[1] == "Hello.\n"
    for changed in (client("dummy-key-1", "src", "list the files"), client("dummy-key-1", "docs", "delete them")):
        with pytest.raises(CassetteMismatch, match=r"\n\+ arguments.*(src|delete them)"):
            replay(changed)


def test_rules_may_come_in_any_order(record, replay):
    record(running("-p", "--allowedTools", "Read,Bash(a,b)", input="Hi"), "Hello.")
    assert replay(running("-p", "--allowedTools=Bash(a,b),Read", input="Hi"))[1] == "Hello.\n"
    with pytest.raises(CassetteMismatch):
        replay(running("-p", "--allowedTools=Bash(b,a),Read", input="Hi"))


def test_a_run_must_resume_a_conversation_that_it_was_given(record, replay):
    def client(made_up=None):
        def run(path):
            session = json.loads(running("-p", "--output-format", "json", input="Hi")(path)[1])["session_id"]
            return running("-p", "--resume", made_up or session, input="And?")(path)[1]

        return run

    assert record(client(), "One.", "Two.") == replay(client()) == "Two.\n"
    with pytest.raises(CassetteMismatch, match="<uuid from a reply>"):
        replay(client(str(uuid.uuid4())))


def test_a_uuid_stays_the_same_from_line_to_line(record, replay):
    def client(*ids):
        return running("-p", input="Open {}\nOpen {}\nClose {}".format(*ids))

    one, two, three = (uuid.uuid4() for _ in range(3))
    record(client(one, two, one), "Hello.")
    assert replay(client(three, one, three))[1] == "Hello.\n"
    with pytest.raises(CassetteMismatch, match=f'- uuid: "{one}"\n\\+ uuid: "{two}"'):
        replay(client(one, two, two))


def test_a_run_holds_no_key(record, replay, tmp_path):
    def client(own, server):
        config = json.dumps({"mcpServers": {"a": {"type": "sdk", "env": {"SHOP_TOKEN": server}}}})
        return running("-p", "--mcp-config", config, input="Hi", env=os.environ | {"ANTHROPIC_API_KEY": own})

    secrets = ["my-very-own-secret-7", "token-for-the-shop-1"]
    record(client(*secrets), Reply(" ".join(secrets)).stderr(secrets[0]))
    saved = "".join(file.read_text() for file in (tmp_path / "c").iterdir())
    assert [secret for secret in secrets if secret in saved] == []
    assert replay(client("test", "none")) == (0, "******** ********\n", "********")


def chats(name, cities, sky="Rain", allow=True, cwd=None):
    """Two turns for each city, side by side. The second prompt is the same for all."""

    @tw.tool
    def weather(city: str) -> str:
        """Today's weather in a city."""
        return f"{sky} in {city}."

    async def chat(agent, city):
        first = await agent.run(f"Weather in {city}?")
        second = await agent.run("And tomorrow?", history=first.history)
        return city, first.text, second.text

    async def together(path):
        agent = tw.Agent(tw.provider(SPECS[name], binary=path, cwd=cwd, permit=lambda _: allow), tools=[weather])
        return await asyncio.gather(*(chat(agent, city) for city in cities))

    return lambda path: sorted(asyncio.run(together(path)))


def forecaster(name):
    cities = {}

    def script(run):
        if city := re.search(r"in (\w+)\?", run.prompt):
            conversation = f"{len(cities):08}-0000-4000-8000-000000000000"
            asking = Call("Bash" if name == "claude" else "commandExecution", {"command": "ls"}, result="a", ask=True)
            cities[conversation := conversation if name == "claude" else thread_of(run)] = city[1]
            return Reply(Call("weather", {"city": city[1]}), asking, f"Wet {city[1]}.", conversation=conversation)
        said = json.dumps([run.argv, run.messages])
        return next(f"Dry {city}." for conversation, city in cities.items() if conversation in said)

    return script


def thread_of(run):
    return run.messages[-1]["params"]["threadId"]


def test_parallel_chats_get_their_own_answers_in_any_order(record, replay):
    cities = ["Lima", "Oslo", "Pune"]
    recorded = record(chats("claude", cities), always=forecaster("claude"))
    assert recorded == [(city, f"Wet {city}.", f"Dry {city}.") for city in cities]
    assert replay(chats("claude", cities[::-1])) == recorded


@pytest.mark.parametrize("name", SPECS)
def test_chats_keep_their_own_conversations_when_they_come_in_another_order(record, replay, name):
    def in_turn(cities):
        return lambda path: sorted(chats(name, [city])(path) for city in cities)

    recorded = record(in_turn(["Lima", "Oslo", "Pune"]), name=name, always=forecaster(name))
    assert recorded[1] == [("Oslo", "Wet Oslo.", "Dry Oslo.")]
    assert replay(in_turn(["Oslo", "Pune", "Lima"]), name) == recorded


@pytest.mark.parametrize("name", SPECS)
def test_a_changed_prompt_result_or_permission_fails_with_a_diff(record, replay, name):
    record(chats(name, ["Oslo"]), name=name, always=forecaster(name))
    changes = {
        r"\n- stdin.*in Oslo.*\n\+ stdin.*in Rome": chats(name, ["Rome"]),
        r"\n- answer.*Rain in Oslo.*\n\+ answer.*Sun in Oslo": chats(name, ["Oslo"], sky="Sun"),
        r"(?s)\n- answer.*(allow|accept).*\n\+ answer.*(deny|decline)": chats(name, ["Oslo"], allow=False),
    }
    for diff, client in changes.items():
        with pytest.raises(CassetteMismatch, match=diff):
            replay(client, name)


def test_output_waits_for_the_prompt_that_it_answers_and_a_dropped_turn_is_noticed(record, replay):
    def talking(*prompts):
        def client(path):
            command = [path, *STREAM, "--input-format", "stream-json"]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
                for prompt in prompts:
                    print(json.dumps({"type": "user", "message": {"content": prompt}}), file=process.stdin, flush=True)
                    answers.append(next(each["result"] for each in map(json.loads, process.stdout) if "result" in each))
                process.stdin.close()
                answers.append(process.stdout.read())

        return client

    answers = []
    record(talking("First", "Second"), "One.", "Two.")
    replay(talking("First", "Second"))
    with pytest.raises(CassetteMismatch, match=r"(?s)closed stdin.*- stdin.message.content: \"Second\""):
        replay(talking("First"))
    assert answers == ["One.", "Two.", "", "One.", "Two.", "", "One.", ""]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_reaches_the_real_program_and_replays(tmp_path, replay, number):
    program = "import time\ntry: print('up', flush=True); time.sleep(99)\nexcept KeyboardInterrupt: print('bye')"

    def client(path):
        with subprocess.Popen([path, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            first = process.stdout.readline()
            process.send_signal(number)
            return first + process.stdout.read(), process.wait()

    with Cassette(tmp_path / "c") as cassette:
        recorded = client(cassette.cli("claude", sys.executable).path)
    assert replay(client) == recorded == ((b"up\nbye\n", 0) if number == signal.SIGINT else (b"up\n", -9))


def test_a_prompt_in_json_is_data_and_no_protocol(record, replay):
    record(running("-p", input='{"id": 7, "result": "a"}'), "Hello.")
    replay(running("-p", input='{"result": "a", "id": 7}'))
    with pytest.raises(CassetteMismatch, match=r"\+ stdin\[0\].id: 8"):
        replay(running("-p", input='{"id": 8, "result": "a"}'))


def test_tools_that_would_not_be_called_in_a_replay_are_refused(record, tmp_path):
    @tw.tool
    def weather() -> str:
        """Today's weather."""
        return "Rain."

    def client(path):
        provider = tw.provider("gemini-cli:", binary=path, cwd=tmp_path, env={"HOME": str(tmp_path)})
        assert tw.Agent(provider, tools=[weather]).run_sync("Rain?").text == "Yes."

    with pytest.raises(ValueError, match="tools over HTTP"):
        record(client, "Yes.", name="gemini")
    assert not (tmp_path / "c").exists()
