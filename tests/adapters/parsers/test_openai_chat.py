import pytest

import turnwire as tw
from tests.streams import Reading, sse


def chunk(finish=None, **delta):
    return {"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(index, id, name, arguments):
    function = {key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None}
    labels = {key: value for key, value in {"index": index, "id": id}.items() if value is not None}
    return chunk(tool_calls=[labels | {"function": function}])


def read(*frames, **options):
    return Reading("openai-chat", sse(*frames), **options)


_ = None
X, Y = {"x": 1}, {"y": 2}
ONE, TWO, TWINS = [("a", "f", X)], [("a", "f", X), ("b", "g", Y)], [("a", "f", X), ("b", "f", Y)]
NO_IDS = [(_, "f", X), (_, "f", Y)]
IDENTITIES = {
    "interleaved": (TWO, (0, "a", "f", '{"x"'), (1, "b", "g", '{"y"'), (0, _, _, ":1}"), (1, _, _, ":2}")),
    "interleaved by id": (TWINS, (_, "a", "f", '{"x"'), (_, "b", "f", '{"y"'), (_, "a", _, ":1}"), (_, "b", _, ":2}")),
    "blank later": (ONE, (0, "a", "f", ""), (0, "", "", '{"x":1}'), (0, " ", "", "")),
    "all repeated": (ONE, (0, "a", "f", ""), (0, "a", "f", '{"x"'), (0, "a", "f", ":1}"), (0, "a", "f", "")),
    "drifting id": (ONE, (0, "a", "f", ""), (0, "b", _, '{"x"'), (0, "c", _, ":1}"), (0, "d", _, "")),
    "drifting id, named": (ONE, (0, "a", "f", ""), (0, "b", "f", '{"x"'), (0, "c", "f", ":1}")),
    "drifting index": (ONE, (0, "a", "f", ""), (1, _, _, '{"x"'), (2, _, _, ":1}")),
    "drifting index, named": (ONE, (0, "a", "f", ""), (1, "a", "f", '{"x"'), (2, "a", "f", ":1}")),
    "both drifting": (ONE, (0, "a", "f", ""), (1, "b", _, '{"x"'), (2, "c", _, ":1}")),
    "one index": (TWINS, (0, "a", "f", '{"x":1}'), (0, "b", "f", ""), (0, _, _, '{"y":2}')),
    "heads at one index": (TWO, (0, "a", "f", ""), (0, _, _, '{"x":1}'), (0, "b", "g", ""), (1, _, _, '{"y":2}')),
    "negative index": (TWO, (-1, "a", "f", '{"x"'), (-1, _, _, ":1}"), (-1, "b", "g", '{"y":2}')),
    "no index": (TWINS, (_, "a", "f", '{"x"'), (_, _, _, ":1}"), (_, "b", "f", '{"y":2}')),
    "no ids": (NO_IDS, (0, _, "f", '{"x":1}'), (0, _, "f", '{"y":2}')),
    "one id": (
        [("a", "f", X), ("a", "f", Y)],
        (0, "a", "f", ""),
        (1, "a", "f", ""),
        (0, "a", _, '{"x":1}'),
        (1, "a", _, '{"y":2}'),
    ),
    "equal twins": ([("a", "f", X), ("b", "f", X)], (0, "a", "f", '{"x":1}'), (0, "b", "f", '{"x":1}')),
    "no arguments": ([("a", "f", {}), ("b", "f", {})], (0, "a", "f", ""), (0, "b", "f", "")),
    "late names": (TWO, (0, "a", _, '{"x":1}'), (0, _, "f", _), (1, "b", _, ""), (1, _, "g", '{"y":2}')),
    "late id": (ONE, (0, _, "f", '{"x"'), (0, "a", _, ":1}")),
    "name in pieces": ([("a", "get_x", X)], (0, "a", "get", ""), (0, _, "_x", ""), (0, _, _, '{"x":1}')),
    "cumulative": (ONE, (0, "a", "f", '{"x'), (0, _, _, '{"x":'), (0, _, _, '{"x":1}')),
    "resent": (ONE, (0, "a", "f", '{"x"'), (0, _, _, ":1}"), (0, "a", "f", '{"x": 1}')),
    "resent with no index": (TWO, (0, "a", "f", '{"x":1}'), (1, "b", "g", '{"y":2}'), (_, "a", "f", '{"x":1}')),
    "placeholder first": (ONE, (0, "a", "f", "{}"), (0, _, _, '{"x":1}')),
    "placeholder before fragments": (ONE, (0, "a", "f", "{}"), (0, "a", "f", '{"x"'), (0, _, _, ":1}")),
    "placeholder last": (ONE, (0, "a", "f", '{"x":1}'), (0, "a", "f", "{}")),
    "cumulative, then resent": (ONE, (0, "a", "f", '{"x'), (0, "a", "f", '{"x":1}'), (0, "a", "f", '{"x":1}')),
    "drifting id, no index": (ONE, (_, "a", "f", ""), (_, "b", _, ""), (_, "c", _, '{"x":1}'), (_, "d", _, "")),
    "drifting id to the last": (ONE, (0, "a", "f", ""), (0, "b", "f", '{"x":1}'), (0, "c", "f", "")),
    "drifting ids at one index": (TWINS, (0, "a", "f", ""), (0, "c", _, '{"x":1}'), (0, "b", "f", ""), (0, "d", _, Y)),
    "equal twins, unlabelled": ([(_, "f", X), (_, "f", X)], (_, "", "f", '{"x":1}'), (_, "", "f", '{"x":1}')),
    "a head in pieces": (TWO, (0, "a", "f", '{"x":1}'), (0, "b", _, ""), (0, _, "g", ""), (0, _, _, '{"y":2}')),
    "no ids, names first": (NO_IDS, (0, _, "f", '{"x":1}'), (0, _, "f", ""), (0, _, _, '{"y":2}')),
    "no ids, alike at first": (NO_IDS, (0, _, "f", '{"x":1}'), (0, _, "f", '{"'), (0, _, _, 'y":2}')),
    "braces in a string": ([("a", "f", {"x": '"}{'})], (0, "a", "f", '{"x":"\\"}'), (0, "a", "f", '{"}')),
    "an object": (ONE, (0, "a", "f", X)),
    "a nested lookalike": ([("a", "f", {"x": X})], (0, "a", "f", '{"x":'), (0, "a", "f", '{"x":1}'), (0, _, _, "}")),
    "never repaired": ([("a", "f", None)], (0, "a", "f", '{"x":1}'), (0, _, _, '{"y":2}')),
}


@pytest.mark.parametrize("case", IDENTITIES)
def test_fragments_find_their_calls(case):
    calls, *fragments = IDENTITIES[case]
    reading = read(*(fragment(*each) for each in fragments), chunk("tool_calls"), "[DONE]")
    assert reading.calls == calls
    assert {call.status for call in reading.standing("tool_call")} == {"complete"}


@pytest.mark.parametrize("arguments", ["", '{"y":'])
def test_the_token_limit_cuts_only_the_unfinished_call(arguments):
    reading = read(fragment(0, "a", "f", ""), fragment(1, "b", "g", arguments), chunk("length"))
    assert [(call.status, call.input) for call in reading.standing("tool_call")] == [("complete", {}), ("cut", None)]
    assert (reading.code, reading.message.stop) == (None, "length")


def test_a_cut_stream_finishes_only_whole_calls_that_a_later_one_followed():
    reading = read(fragment(0, "a", "f", "{}"), fragment(1, "b", "f", "{"), fragment(2, "c", "f", "{}"))
    assert [call.status for call in reading.standing("tool_call")] == ["complete", "cut", "cut"]


@pytest.mark.parametrize("ending", [chunk("stop"), "[DONE]"])
def test_either_ending_is_enough(ending):
    assert read(chunk(content="a"), ending).code is None


def test_output_after_the_finish_reason_reopens_the_stream():
    reading = read(chunk("stop", content="a"), chunk(content="b"))
    assert (reading.code, reading.texts()) == ("PROVIDER_STREAM_CUT", ["ab"])


def test_an_empty_chunk_after_done_does_not():
    assert read(chunk(content="a"), "[DONE]", chunk(content=""), {"choices": [], "cost": "0"}).code is None


def test_reading_goes_on_after_an_error():
    usage = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}
    errors = [{"error": {"message": "first", "code": 429}}, {"error": {"message": "second"}}]
    reading = read(chunk(content="a"), *errors, chunk("error"), usage, "[DONE]")
    assert (reading.code, reading.end.failure.native["message"]) == ("PROVIDER_RATE_LIMITED", "first")
    assert (reading.message.native_stop, reading.message.usage) == ("error", tw.Usage(3, 1))
    assert reading.standing("text")[0].status == "cut"


@pytest.mark.parametrize(("total", "output"), [(30, 20), (45, 35)])
def test_reasoning_is_added_where_the_total_counts_it_apart(total, output):
    usage = {"prompt_tokens": 10, "completion_tokens": 20, "total_tokens": total, "prompt_cache_hit_tokens": 4}
    usage["completion_tokens_details"] = {"reasoning_tokens": 15}
    assert read(chunk("stop") | {"usage": usage}).message.usage == tw.Usage(10, output, 15, 4, None)


def test_reasoning_counts_once_and_its_details_come_back_whole():
    def thought(text, **more):
        return chunk(reasoning=text, reasoning_details=[{"type": "reasoning.text", "index": 0, "text": text, **more}])

    reading = read(thought("a"), thought("b"), thought("", signature="s"), chunk("stop", content="c"))
    assert (reading.texts("reasoning"), reading.texts()) == (["ab"], ["c"])
    detail = {"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}
    assert reading.message.native == {"reasoning_details": [detail]}


def test_think_tags_are_text_unless_asked_for():
    frames = [chunk(content=piece) for piece in ("<th", "ink>a<", "b</thi", "nk>c<think>")] + ["[DONE]"]
    assert read(*frames).texts() == ["<think>a<b</think>c<think>"]
    tagged = read(*frames, think_tags=True)
    assert (tagged.texts("reasoning"), tagged.texts()) == (["a<b"], ["c<think>"])
    assert read(chunk("stop", content="<th"), think_tags=True).texts() == ["<th"]


def test_text_is_cumulative_only_when_asked():
    frames = [chunk(content="ha"), chunk(content="haha"), "[DONE]"]
    assert read(*frames).deltas() == ["ha", "haha"]
    assert read(*frames, cumulative_text=True).deltas() == ["ha", "ha"]


def test_other_choices_and_audio_are_kept_but_are_not_the_answer():
    other, audio = {"choices": [{"index": 1, "delta": {"content": "b"}}]}, chunk(audio={"transcript": "c"})
    reading = read(chunk(content="a"), other, audio, "[DONE]")
    assert reading.texts() == ["a"]
    assert [event.data for event in reading.all("native")] == [other, audio]


def test_a_final_message_completes_its_deltas():
    whole = {"choices": [{"index": 0, "message": {"content": "develop"}, "finish_reason": "stop"}]}
    assert read(chunk(content="de"), whole).deltas() == ["de", "velop"]


def test_a_token_that_comes_as_a_number_is_text():
    reading = read(chunk(reasoning=0), chunk(content="$"), chunk(content=0), chunk("stop", content=0.5))
    assert (reading.texts("reasoning"), reading.texts()) == (["0"], ["$00.5"])


@pytest.mark.parametrize(
    "said",
    [
        {"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "a"}]}]},
        {"content": [{"type": "thinking", "thinking": "a"}]},
        {"reasoning": [{"type": "text", "text": "a"}]},
        {"reasoning": {"text": "a"}},
    ],
)
def test_reasoning_may_come_as_parts(said):
    reading = read(chunk(**said), chunk("stop", content=["b"]))
    assert (reading.texts("reasoning"), reading.texts()) == (["a"], ["b"])


def test_usage_counts_inside_a_delta():
    assert read(chunk("stop", usage={"completion_tokens": 2})).message.usage == tw.Usage(output_tokens=2)


def test_a_finish_reason_that_spells_null_is_no_ending():
    assert read(chunk("null", content="a")).code == "PROVIDER_STREAM_CUT"


def test_a_choice_with_no_delta_is_kept():
    note = {"choices": [{"index": 0, "content_filter_results": {"hate": {"filtered": False}}}]}
    assert [event.data for event in read(chunk("stop", content="a"), note).all("native")] == [note]
