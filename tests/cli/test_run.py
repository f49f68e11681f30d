import json
import signal

import pytest

from turnwire.testing import Reply

pytestmark = pytest.mark.slow

KEY = {"ANTHROPIC_API_KEY": "test-key"}


def events_of(output):
    return [json.loads(line) for line in output.splitlines()]


def test_the_options_and_a_prompt_from_stdin_reach_the_provider(turnwire, replay_server):
    server = replay_server("Hello there.")
    options = ["--base-url", server.url, "--system", "Be brief.", "--max-tokens", 4000, "--reasoning", 2000]
    result = turnwire("run", "anthropic:m", "-", *options, stdin="\ufeffHé".encode(), **KEY)
    assert (result.returncode, result.stderr) == (0, "")
    assert "│ Hello there.\n" in result.stdout
    body = server.requests[0].json
    assert (body["max_tokens"], body["thinking"]["budget_tokens"]) == (4000, 2000)
    assert "Be brief." in str(body["system"])
    assert "'Hé'" in str(body["messages"])


def test_json_is_one_whole_turn_from_the_given_binary(turnwire, fake_cli):
    binary = fake_cli("other", "Hello.", like="claude").path
    result = turnwire("run", "claude-cli:m", "Hi", "--binary", binary, "--json")
    events = events_of(result.stdout)
    assert (result.returncode, events[0]["type"], events[-1]["type"]) == (0, "turn.start", "turn.end")
    assert [event["text"] for event in events if event["type"] == "text.end"] == ["Hello."]


def test_a_spent_budget_exits_with_1(turnwire, replay_server):
    server = replay_server(always=Reply("Hello").stall("Hello"))
    result = turnwire("run", "anthropic:m", "Hi", "--base-url", server.url, "--wall", 0.1, "--json", **KEY)
    assert (result.returncode, events_of(result.stdout)[-1]["failure"]["cause"]) == (1, "budget-wall")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_aborts_the_turn_and_leaves_no_process(start, fake_cli, number):
    claude = fake_cli("claude", Reply("Hello there").stall("Hello"))
    process = start("run", "claude-cli:m", "Hi", "--json")
    assert any(b"text.delta" in line for line in process.stdout)
    process.send_signal(number)
    events = events_of(process.stdout.read())
    assert (process.wait(), process.stderr.read()) == (128 + number, b"")
    assert (
        next(event["status"] for event in events if event["type"] == "text.end"),
        events[-1]["failure"]["code"],
    ) == ("cut", "ABORTED")
    claude.invocations[0].exited.wait()


def test_a_closed_pipe_ends_the_turn_quietly(start, fake_cli):
    fake_cli("claude", always=Reply("Hello there").stall("Hello"))
    process = start("run", "claude-cli:m", "Hi")
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (141, b"")


def test_a_missing_key_names_its_variable(turnwire, replay_server):
    result = turnwire("run", "anthropic:m", "Hi", "--base-url", replay_server().url)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "ANTHROPIC_API_KEY" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nobody:m", "Hi"], "'nobody'"),
        (["replay:absent.sse", "Hi"], "absent.sse"),
        (["anthropic:m", "-"], "prompt is empty"),
        (["anthropic:m", "Hi", "--binary", "x"], "--binary does not apply"),
        (["anthropic:m", "Hi", "--cost", "1"], "cost budget"),
    ],
)
def test_bad_usage_gets_one_line_that_names_the_cause(turnwire, replay_server, arguments, cause):
    result = turnwire("run", *arguments, ANTHROPIC_BASE_URL=replay_server().url)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr
