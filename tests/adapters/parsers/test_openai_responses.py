import pytest

from tests.streams import Reading, sse


def item(phase, index, type, **fields):
    return {"type": f"response.output_item.{phase}", "output_index": index, "item": {"type": type, **fields}}


def message(phase, index, id, text):
    return item(phase, index, "message", id=id, content=[{"type": "output_text", "text": text}])


def delta(index, id, text, family="output_text", **more):
    return {"type": f"response.{family}.delta", "output_index": index, "item_id": id, "delta": text, **more}


def completed(*output):
    return {"type": "response.completed", "response": {"status": "completed", "output": [f["item"] for f in output]}}


def read(*frames):
    return Reading("openai-responses", sse(*frames))


@pytest.mark.parametrize(
    ("streamed", "snapshot", "deltas", "text", "replaced"),
    [
        ("de", "de", ["de"], "de", False),
        ("de", "develop", ["de", "velop"], "develop", False),
        ("de", "other", ["de"], "other", True),
        ("de", "d", ["de"], "d", True),
        ("de", "", ["de"], "de", False),
        ("", "develop", ["develop"], "develop", False),
    ],
)
def test_a_snapshot_replaces_or_completes(streamed, snapshot, deltas, text, replaced):
    reading = read(
        message("added", 0, "m", ""), delta(0, "m", streamed), message("done", 0, "m", snapshot), completed()
    )
    [end] = reading.standing("text")
    assert (reading.deltas(), end.text, end.replaced) == (deltas, text, replaced)


@pytest.mark.parametrize("type", ["shell_call", "apply_patch_call", "computer_call", "never_seen_call"])
def test_a_call_is_the_providers_when_the_response_holds_its_output(type):
    call = item("done", 0, type, id="i", call_id="c", action={"do": 1}, status="completed")
    output = item("done", 1, f"{type}_output", id="o", call_id="c", output="done")
    ours, theirs = read(call, completed(call)), read(call, output, completed(call, output))
    assert ours.calls == theirs.calls == [("c", type, {"do": 1})]
    assert (ours.standing("tool_call")[0].executor, ours.message.stop) == ("client", "tool_use")
    assert (theirs.standing("tool_call")[0].executor, theirs.message.stop) == ("provider", "end")
    [result] = theirs.all("tool.result")
    assert (result.block, result.text) == (theirs.standing("tool_call")[0].block, "done")


def test_an_item_that_holds_its_own_output_gives_a_result():
    reading = read(item("done", 0, "mcp_call", id="i", name="f", arguments="{}", error="refused"), completed())
    [result] = reading.all("tool.result")
    assert (result.id, result.text, result.is_error) == ("i", "refused", True)


def test_a_free_form_call_keeps_its_text():
    [call] = read(item("done", 0, "custom_tool_call", call_id="c", name="sql", input="SELECT 1"), completed()).standing(
        "tool_call"
    )
    assert (call.text, call.input, call.status, call.executor) == ("SELECT 1", None, "complete", "client")


def test_items_that_share_an_index_stay_apart():
    heads = message("added", 0, "a", ""), message("added", 0, "b", "")
    ends = message("done", 0, "a", "1"), message("done", 0, "b", "2")
    assert read(*heads, delta(0, "a", "1"), delta(0, "b", "2"), *ends, completed(*ends)).texts() == ["1", "2"]
    assert read(*ends, completed(*ends)).texts() == ["1", "2"]


def test_items_whose_ids_rotate_stay_together():
    frames = message("added", 0, "a", ""), delta(0, "b", "1"), message("done", 0, "c", "1")
    assert read(*frames, completed(message("done", 0, "d", "1"))).texts() == ["1"]


def test_a_resumed_stream_gets_whole_blocks_from_its_snapshots():
    call = item("done", 2, "function_call", id="i", call_id="c", name="f", arguments='{"x":1}')
    reading = read(delta(2, "i", ":1}", "function_call_arguments"), call, completed(message("done", 0, "m", "a"), call))
    assert (reading.code, reading.calls, reading.texts()) == (None, [("c", "f", {"x": 1})], ["a"])


def test_each_summary_part_is_a_block_and_the_last_carries_the_item():
    done = item("done", 0, "reasoning", id="r", summary=[{"text": "a"}, {"text": "b"}], encrypted_content="e")
    parts = (delta(0, "r", text, "reasoning_summary_text", summary_index=place) for place, text in enumerate("ab"))
    first, last = read(*parts, done, completed(done)).standing("reasoning")
    assert (first.text, first.native, last.text, last.native) == ("a", None, "b", done["item"])


def test_reasoning_streamed_as_text_and_listed_as_a_summary_counts_once():
    done = item("done", 0, "reasoning", id="r", summary=[{"text": "a"}])
    assert read(delta(0, "r", "a", "reasoning_text"), done, completed(done)).texts("reasoning") == ["a"]


@pytest.mark.parametrize("status", ["incomplete", "completed"])
def test_a_call_that_the_token_limit_stopped_is_cut(status):
    call = item("done", 0, "function_call", call_id="c", name="f", arguments="", status=status)
    response = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    reading = read(call, {"type": "response.incomplete", "response": response})
    assert (reading.code, reading.message.stop, reading.standing("tool_call")[0].status) == (None, "length", "cut")


def test_a_failed_response_keeps_its_partial_text():
    reading = Reading.of("openai-responses/failed-after-text")
    assert (reading.code, reading.message.native_stop) == ("PROVIDER_SERVER_ERROR", "failed")
    assert [end.status for end in reading.standing("text")] == ["cut"]


def test_a_frame_finds_its_item_by_family_when_all_share_an_index():
    thought = item("added", 0, "reasoning", id="r")
    call = item("added", 0, "function_call", id="i", call_id="c", name="f")
    frames = thought, delta(0, "m", "a"), call, delta(0, "m", "b"), delta(0, "x", "{}", "function_call_arguments")
    reading = read(*frames, completed(thought, message("done", 0, "m", "ab"), call))
    assert (reading.texts(), reading.deltas(), reading.calls) == (["ab"], ["a", "b"], [("c", "f", {})])


def test_a_delta_that_names_no_item_belongs_to_the_latest():
    done = message("done", 1, "m", "a")
    assert read(message("added", 1, "m", ""), delta(None, None, "a"), done, completed(done)).texts() == ["a"]


def test_deltas_may_come_before_their_item_or_name_it_by_its_call_id():
    call = item("added", 0, "function_call", id="i", call_id="c", name="f")
    early = delta(0, "i", '{"x"', "function_call_arguments")
    assert read(early, call, delta(0, "i", ":1}", "function_call_arguments"), completed()).calls == [
        ("c", "f", {"x": 1})
    ]
    by_call_id = delta(None, None, '{"x":1}', "function_call_arguments", call_id="c")
    other = item("added", 1, "function_call", id="j", call_id="d", name="g")
    assert read(call, other, by_call_id, completed()).calls == [("c", "f", {"x": 1}), ("d", "g", {})]


def test_text_that_the_item_lists_under_other_indexes_counts_once():
    done = message("done", 0, "m", "ab")
    frames = delta(0, "m", "a", content_index=1), delta(0, "m", "b", content_index=2)
    assert read(*frames, done, completed(done)).texts() == ["a", "b"]


def test_missing_objects_and_plain_text_parts_are_no_fault():
    nothing = {"type": "response.output_item.added", "output_index": 0, "item": None}
    thought, answer = item("done", 0, "reasoning", summary=["a"]), item("done", 1, "message", content="b")
    reading = read({"type": "response.created"}, nothing, thought, answer, completed())
    assert (reading.code, reading.texts("reasoning"), reading.texts()) == (None, ["a"], ["b"])


def test_a_hosted_search_is_the_providers_even_with_a_call_id():
    [call] = read(item("done", 0, "web_search_call", id="i", call_id="c"), completed()).standing("tool_call")
    assert call.executor == "provider"


def test_a_failure_after_the_ending_is_not_lost():
    failed = {"type": "response.failed", "response": {"error": {"code": "server_error", "message": "No."}}}
    assert read(completed(), failed).code == "PROVIDER_SERVER_ERROR"


def test_a_reasoning_items_part_may_be_announced_as_output_text():
    part = {"type": "response.content_part.added", "output_index": 0, "item_id": "r", "part": {"type": "output_text"}}
    thought = item("added", 0, "reasoning", id="r"), part, delta(0, "r", "a", "reasoning_text")
    reading = read(*thought, delta(1, "m", "b"), completed(message("done", 1, "new", "b")))
    assert (reading.texts("reasoning"), reading.texts()) == (["a"], ["b"])
