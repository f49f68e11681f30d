"""What a real CLI is told. No program runs: the test makes its request."""

import sys

import pytest

from turnwire.blocks.events import ToolCallEnd
from turnwire.testing import Call, RealCli, Reply

ANSWER = {"rain": True}


@pytest.mark.parametrize("parts", [[], [Call("StructuredOutput", ANSWER, result="Done.")]])
def test_a_structured_answer_is_one_call_even_if_the_script_has_that_call(parts):
    with RealCli("claude", Reply(*parts, structured_output=ANSWER), binary=sys.executable) as real:
        calls = [event for event in real.provider().stream_sync("Rain?") if isinstance(event, ToolCallEnd)]
    assert [(call.name, call.input) for call in calls] == [("StructuredOutput", ANSWER)]
