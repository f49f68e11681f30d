"""The fakes of `codex` and `gemini`, driven by a bare client."""

import json
import subprocess
from contextlib import contextmanager

import pytest

import turnwire as tw
from turnwire.testing import Call, HttpError, Recording, Reply, Usage, check_events

PROMPT = [{"type": "text", "text": "Go"}]


class Client:
    def __init__(self, process):
        self.process = process
        self.printed = []

    def send(self, **message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def until(self, **wanted):
        for line in self.process.stdout:
            self.printed.append(line)
            if wanted.items() <= (frame := json.loads(line)).items():
                return frame
        raise AssertionError(f"The output ended without {wanted}.")

    def call(self, method, **params):
        self.send(id=method, method=method, params=params)
        return self.until(id=method)

    def events(self, dialect):
        parser = tw.parser(dialect)
        events = parser.feed(b"".join(self.printed)) + parser.close()
        check_events(events)
        return events


@contextmanager
def running(*argv):
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        client = Client(process)
        client.call("initialize")
        yield client


def results(events):
    return [(event.text, event.is_error) for event in events if event.type == "tool.result"]


@pytest.mark.parametrize(
    ("argv", "dialect"),
    [(["codex", "exec", "--json", "-"], "codex-cli"), (["gemini", "--output-format", "stream-json"], "gemini-cli")],
)
def test_a_one_shot_cli_prints_its_own_dialect(fake_cli, argv, dialect):
    fake = fake_cli(argv[0], Reply("Hello there.", conversation="c1"))
    parser = tw.parser(dialect)
    events = parser.feed(subprocess.run(argv, input=b"Hi", capture_output=True).stdout) + parser.close()
    assert [event.text for event in events if event.type == "text.end"] == ["Hello there."]
    assert (events[-1].conversation, fake.invocations[0].prompt) == ("c1", "Hi")


def test_codex_calls_a_host_tool_and_asks_about_a_command(fake_cli):
    reply = Reply(
        Call("lookup", {"word": "heron"}), Call("shell", {"command": "rm"}, ask=True), "Done.", conversation="t1"
    )
    codex = fake_cli("codex", reply)
    with running("codex", "app-server") as client:
        assert client.call("thread/start")["result"]["thread"]["id"] == "t1"
        client.call("turn/start", threadId="t1", input=PROMPT)
        call = client.until(method="item/tool/call")
        assert call["params"]["arguments"] == {"word": "heron"}
        client.send(id=call["id"], result={"success": True, "contentItems": [{"type": "inputText", "text": "a bird"}]})
        client.send(
            id=client.until(method="item/commandExecution/requestApproval")["id"], result={"decision": "decline"}
        )
        client.until(method="turn/completed")
    assert results(client.events("codex-app-server")) == [("a bird", False), ("", True)]
    assert (client.process.returncode, codex.invocations[0].prompt) == (0, "Go")


def test_a_codex_recording_takes_the_clients_ids_and_thread(fake_cli, fixtures):
    fake_cli("codex", fixtures / "codex-app-server/host_tool.jsonl")
    with running("codex", "app-server") as client:
        client.call("thread/resume", threadId="mine")
        assert "turn" in client.call("turn/start", threadId="mine", input=PROMPT)["result"]
        client.send(id=client.until(method="item/tool/call")["id"], result={})
        assert client.until(method="turn/completed")["params"]["threadId"] == "mine"


def test_codex_can_be_interrupted(fake_cli):
    fake_cli("codex", Reply("one two").stall("one"))
    with running("codex", "app-server") as client:
        client.call("thread/start")
        client.call("turn/start", input=PROMPT)
        client.until(method="item/agentMessage/delta")
        client.call("turn/interrupt")
        assert client.until(method="turn/completed")["params"]["turn"]["status"] == "interrupted"


@pytest.mark.parametrize(("option", "is_error"), [("proceed_once", False), ("cancel", True)])
def test_gemini_asks_for_permission(fake_cli, option, is_error):
    fake_cli("gemini", Reply(Call("run_shell_command", result="made", ask=True), "Done."))
    with running("gemini", "--acp") as client:
        session = client.call("session/new")["result"]["sessionId"]
        client.send(id=77, method="session/prompt", params={"sessionId": session, "prompt": PROMPT})
        question = client.until(method="session/request_permission")
        client.send(id=question["id"], result={"outcome": {"outcome": "selected", "optionId": option}})
        assert client.until(id=77)["result"]["stopReason"] == "end_turn"
    ((text, failed),) = results(client.events("gemini-acp"))
    assert (failed, text == "made") == (is_error, not is_error)


def test_every_ending_of_gemini_answers_the_prompts_own_id(fake_cli):
    fake_cli("gemini", Recording(Reply("Hi").encode("gemini-acp")), HttpError(429), Reply("one two").stall("one"))
    with running("gemini", "--acp") as client:
        client.call("session/new")
        assert client.call("session/prompt", prompt=PROMPT)["result"]["stopReason"] == "end_turn"
        assert client.call("session/prompt", prompt=PROMPT)["error"]["code"] == 429
        client.send(id=9, method="session/prompt", params={"prompt": PROMPT})
        client.until(method="session/update")
        client.send(method="session/cancel")
        assert client.until(id=9)["result"] == {"stopReason": "cancelled"}


def test_gemini_tells_a_conversation_again_when_it_is_loaded(fake_cli):
    fake_cli("gemini", "Earlier answer.")
    with running("gemini", "--acp") as client:
        conversation = client.call("session/new")["result"]["sessionId"]
        client.call("session/prompt", prompt=PROMPT)
    with running("gemini", "--acp") as client:
        client.call("session/load", sessionId=conversation)
    told = [json.loads(line)["params"]["update"]["content"]["text"] for line in client.printed[1:-1]]
    assert told == ["Go", "Earlier answer."]


def test_codex_counts_each_hop_and_keeps_a_running_total():
    reply = Reply(Call("f", result="ok"), "Done.", usage=Usage(input_tokens=11, output_tokens=4))
    lines = map(json.loads, reply.chunks("codex-app-server"))
    counts = [line["params"]["tokenUsage"] for line in lines if line.get("method") == "thread/tokenUsage/updated"]
    assert [(count["last"]["totalTokens"], count["total"]["totalTokens"]) for count in counts] == [(7, 7), (8, 15)]
