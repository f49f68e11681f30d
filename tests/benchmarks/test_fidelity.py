import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.fidelity.reading import Call, Reading
from benchmarks.fidelity.streams import DIALECTS, Stream, find_streams
from benchmarks.fidelity.verdict import judge
from turnwire.testing import Reply

pytestmark = pytest.mark.slow

CALL = Call("call_1", "weather", {"city": "Oslo"})
WHOLE = Reading("Let me look.", "Ask the tool.", [CALL])
STREAM = Stream("whole", "anthropic", b"", WHOLE, stop="tool_use")


def grade(stream=STREAM, **changes):
    return judge(stream, replace(WHOLE, **changes)).grade


def test_the_expected_reading_is_right():
    assert grade() == "right"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("text", "Let me"),
        ("text", "Let melook."),
        ("reasoning", ""),
        ("calls", []),
        ("calls", [CALL, CALL]),
        ("calls", [CALL._replace(id="call_1call_1")]),
        ("calls", [CALL._replace(name="weatherweather")]),
        ("calls", [CALL._replace(input={})]),
    ],
)
def test_a_success_that_differs_is_silently_wrong(field, value):
    verdict = judge(STREAM, replace(WHOLE, **{field: value}))
    assert verdict.grade == "silently wrong"
    assert verdict.why.startswith(field)


def test_a_failure_on_a_whole_stream_is_a_refusal():
    assert judge(STREAM, Reading(failure="IndexError")) == ("refused", "IndexError")


def test_a_cut_stream_must_be_reported():
    cut = replace(STREAM, expected=replace(WHOLE, failure="cut"))
    assert grade(cut) == "silently wrong"
    assert grade(cut, text="", failure="the stream ended early") == "right"


def test_a_library_may_raise_at_the_token_limit_but_not_lose_text():
    limited = replace(STREAM, stop="max_tokens")
    assert grade(limited, failure="LengthFinishReasonError") == "right"
    assert grade(limited, text="") == "silently wrong"


def test_reasoning_with_no_standard_field_may_be_absent_but_not_wrong():
    chat = replace(STREAM, dialect="openai-chat")
    assert grade(chat, reasoning="") == "right"
    assert grade(chat, reasoning="Ask the tool.Ask the tool.") == "silently wrong"


def test_think_tags_may_move_to_the_reasoning():
    tagged = replace(STREAM, expected=Reading("<think>Ask the tool.</think>Let me look.", "", [CALL]))
    assert grade(tagged) == "right"
    assert grade(tagged, text="") == "silently wrong"


def test_an_id_may_be_invented_where_the_wire_has_none():
    assert grade(replace(STREAM, expected=replace(WHOLE, calls=[CALL._replace(id=None)]))) == "right"


def save(folder, name, script, text, *, complete=True):
    (folder / "openai-chat").mkdir(exist_ok=True)
    expected = {"text": text, "reasoning": "", "tool_calls": [], "complete": complete, "error": None}
    (folder / f"openai-chat/{name}.expected.json").write_text(json.dumps(expected))
    (folder / f"openai-chat/{name}.sse").write_bytes(script.encode("openai-chat"))


def test_a_copy_of_a_stream_is_left_out(tmp_path):
    save(tmp_path, "a", Reply("Hello."), "Hello.")
    save(tmp_path, "b", Reply("Hello."), "Hello.")
    assert [stream.left_out for stream in find_streams(tmp_path)] == [None, "a copy of another stream"]


def run(folder, *options):
    command = [sys.executable, "-m", "benchmarks.fidelity", folder, "--only", "turnwire", *options]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_the_command_can_give_turnwire_every_verdict(tmp_path):
    save(tmp_path, "a", Reply("Good day."), "Good day.")
    save(tmp_path, "b", Reply("Good night.").cut("Good"), "Good night.")
    save(tmp_path, "c", Reply("Good luck."), "Bad luck.")
    verdicts = json.loads(run(tmp_path, "--json").stdout)["verdicts"]
    assert [row["verdict"] for row in verdicts] == ["right", "refused", "silently wrong"]
    printed = run(tmp_path, "--details").stdout
    assert "| openai-chat (3) | 1 / 1 / 1 |" in printed
    assert "turnwire: silently wrong: openai-chat/c.sse: text: got 'Good luck.', expected 'Bad luck.'" in printed


def test_a_clone_has_streams_of_every_dialect_and_turnwire_reads_them_right():
    verdicts = json.loads(run("fixtures", "--json").stdout)["verdicts"]
    assert {(row["dialect"], row["verdict"]) for row in verdicts} == {(dialect, "right") for dialect in DIALECTS}


def test_a_folder_with_no_streams_is_an_error(tmp_path):
    finished = run(tmp_path)
    assert finished.returncode == 1
    assert "holds no *.expected.json" in finished.stderr
