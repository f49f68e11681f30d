"""Each wire's own usage object is kept, beside the counts."""

import pytest

import turnwire as tw
from tests.streams import Reading, sse
from turnwire.adapters.wire import built_in
from turnwire.testing import Reply


@pytest.mark.parametrize("dialect", built_in())
def test_every_wire_keeps_its_usage_object(dialect):
    reading = Reading(dialect, Reply("Hi.", usage=tw.Usage(123, 45)).encode(dialect))
    usages = [event.usage for event in (*reading.all("message.end"), reading.end) if event.usage]
    assert usages
    assert all({123, 45} <= {value for value in usage.native.values() if type(value) is int} for usage in usages)


def test_the_frames_are_laid_over_each_other_and_a_placeholder_erases_nothing():
    first = {"prompt_tokens": 9, "cost": 0.25, "prompt_tokens_details": {"cached_tokens": 4}}
    last = {"prompt_tokens": 0, "completion_tokens": 2, "cost": 0.5, "prompt_tokens_details": {"audio_tokens": 1}}
    reading = Reading("openai-chat", sse({"choices": [], "usage": first}, {"choices": [], "usage": last}, "[DONE]"))
    details = {"cached_tokens": 4, "audio_tokens": 1}
    assert reading.all("message.end")[0].usage.native == last | {"prompt_tokens": 9, "prompt_tokens_details": details}


def test_native_is_no_part_of_a_comparison_or_a_sum():
    usage, counts = tw.Usage(1, 2, native={"tier": "flex"}), tw.Usage(1, 2)
    assert (usage == counts, usage != counts, {usage, counts}, repr(usage)) == (True, False, {counts}, repr(counts))
    assert (usage != tw.Usage(1, 3), (usage + usage).native) == (True, None)


def test_updates_do_not_repeat_it():
    parser = tw.parser("gemini")
    parser.feed(Reply("One two").chunks("gemini")[0])
    [end] = parser.take_update().ends
    assert (end.usage.input_tokens, end.usage.native) == (10, None)
