"""The files in which the CLIs keep conversations. tests/programs/test_transcripts.py has the real ones write them."""

import json

import pytest

import turnwire as tw


def lines(*frames):
    return "".join(json.dumps(frame) + "\n" for frame in frames).encode()


def user(content, **more):
    return {"parentUuid": None, "type": "user", "message": {"role": "user", "content": content}} | more


def said(id, part, stop="end_turn", **more):
    part = {"type": "text", "text": part} if isinstance(part, str) else part
    message = {"id": id, "model": "m", "content": [part], "stop_reason": stop, "usage": {"input_tokens": 10}}
    return {"parentUuid": None, "type": "assistant", "message": message} | more


def use(id, input):
    return {"type": "tool_use", "id": id, "name": "shell", "input": input}


def result(id, text):
    return user([{"type": "tool_result", "tool_use_id": id, "content": text}])


def item(type, **fields):
    return {"type": "response_item", "payload": {"type": type, **fields}}


def event(type, **fields):
    return {"type": "event_msg", "payload": {"type": type, **fields}}


def words(role, text):
    return item("message", role=role, content=[{"type": "output_text", "text": text}])


CLAUDE = [
    {"type": "queue-operation", "sessionId": "s"},
    user("Weather?"),
    {"type": "a-kind-of-next-year", "request": {"headers": {"a": "b"}}},
    said("a", use("c1", {"cmd": "look"}), "tool_use"),
    result("c1", "rain"),
    said("b", "It rains."),
    user("<command-name>/cost</command-name>"),
    user("Thanks"),
    said("c", "Welcome."),
]
TOKENS = {"input_tokens": 10}
CODEX = [
    {"type": "session_meta", "payload": {"id": "s"}},
    event("task_started"),
    words("user", "<environment_context>"),
    words("user", "Weather?"),
    item("function_call", name="shell", call_id="c1", arguments='{"cmd":"look"}'),
    item("function_call_output", call_id="c1", output="rain"),
    event("token_count", info={"total_token_usage": TOKENS, "last_token_usage": TOKENS}),
    event("agent_message", message="It rains."),
    words("assistant", "It rains."),
    *[event("token_count", info={"total_token_usage": {"input_tokens": 20}, "last_token_usage": TOKENS})] * 2,
    event("task_complete"),
    event("task_started"),
    words("user", "Thanks"),
    words("assistant", "Welcome."),
]
CALL = {"id": "c1", "name": "shell", "args": {"cmd": "look"}, "status": "scheduled"}
ANSWERED = CALL | {"status": "success", "result": [{"functionResponse": {"id": "c1", "response": {"output": "rain"}}}]}
FIRST = {"id": "a", "type": "gemini", "content": "", "tokens": {"input": 10}}
HEADER = {"sessionId": "s", "projectHash": "h"}
GEMINI = [
    HEADER,
    {"id": "u", "type": "user", "content": [{"text": "Weather?"}]},
    FIRST,
    FIRST | {"toolCalls": [CALL]},
    FIRST | {"toolCalls": [ANSWERED]},
    {"id": "b", "type": "gemini", "content": "It rains.", "tokens": {"input": 10}},
    {"$set": {"lastUpdated": "now"}},
    {"id": "v", "type": "user", "content": "Thanks"},
    {"id": "c", "type": "gemini", "content": "Welcome."},
]
OLD_CHAT = HEADER | {"messages": [GEMINI[1], *GEMINI[4:6], *GEMINI[7:]]}
FILES = {
    "claude": lines(*CLAUDE),
    "claude, by jq": "".join(json.dumps(line, indent=2) + "\n" for line in CLAUDE).encode(),
    "claude, in a code fence": b"```json\n" + lines(*CLAUDE),
    "codex": lines(*CODEX),
    "codex, as an array": json.dumps(CODEX, indent=2).encode(),
    "codex, with no marks of turns": lines(*(line for line in CODEX if "task_" not in str(line))),
    "gemini": lines(*GEMINI),
    "gemini, as one object": json.dumps(OLD_CHAT, indent=2).encode(),
    "gemini, with sorted keys": json.dumps(OLD_CHAT, sort_keys=True).encode(),
}


def kinds(report, of="findings"):
    return [finding["kind"] for finding in report[of]]


@pytest.mark.parametrize("save", [bytes, lambda data: data.decode().replace("\n", "\r\n").encode("utf-8-sig")])
@pytest.mark.parametrize("name", FILES)
def test_each_turn_has_its_prompt_calls_results_answer_and_usage(name, save, reports):
    first, second = reports(save(FILES[name]))
    (call,), (answer,) = (message["blocks"] for message in first["messages"])
    assert (call["name"], call["text"], call["result"]["text"]) == ("shell", '{"cmd":"look"}', "rain")
    assert (answer["text"], first["usage"]["input_tokens"]) == ("It rains.", 20)
    assert [each["text"] for report in (first, second) for each in report["notices"] if "User" in each["text"]] == [
        "User: Weather?",
        "User: Thanks",
    ]
    assert (second["messages"][0]["blocks"][0]["text"], kinds(first), kinds(second)) == ("Welcome.", [], [])


@pytest.mark.parametrize("name", FILES)
async def test_a_transcript_is_replayed_a_turn_at_a_time(name, tmp_path):
    (path := tmp_path / "file").write_bytes(FILES[name])
    agent = tw.Agent(f"replay:{path}")
    first = await agent.run("Weather?")
    assert (first.text, (await agent.run("Thanks", history=first.history)).text) == ("It rains.", "Welcome.")


@pytest.mark.parametrize("transcript", [CLAUDE[:4], CODEX[:5], GEMINI[:4]])
def test_a_turn_that_stops_at_a_call_is_cut(transcript, reports):
    assert kinds(*reports(lines(*transcript))) == ["result-missing", "cut"]


@pytest.mark.parametrize(
    "transcript",
    [
        [*CLAUDE[:-1], said("e", "API Error: 429", isApiErrorMessage=True, apiErrorStatus=429)],
        [*CODEX[:-1], event("task_complete", error={"message": "429 Too Many Requests"})],
        [*GEMINI[:-1], {"id": "e", "type": "error", "content": "429 Too Many Requests"}],
    ],
)
def test_an_error_belongs_to_its_own_turn_and_line(transcript, reports):
    data = lines(*transcript)
    first, second = reports(data)
    (error,) = second["findings"]
    assert (kinds(first), error["kind"], error["line"]) == ([], "error", len(transcript))
    assert data[error["offset"] :] == lines(transcript[-1])


@pytest.mark.parametrize(
    "transcript",
    [
        [*CLAUDE[:5], user([{"type": "text", "text": "[Request interrupted by user]"}])],
        [*CODEX[:6], event("turn_aborted", reason="interrupted")],
        [*GEMINI[:5], {"id": "i", "type": "info", "content": "Request cancelled."}],
    ],
)
def test_the_escape_key_is_no_fault(transcript, reports):
    (report,) = reports(lines(*transcript))
    assert (kinds(report), kinds(report, "remarks")) == ([], ["interrupted"])


@pytest.mark.parametrize("damaged", [b'{"type":"assistant","mess\n', lines(said("x", {"no": "type"}))])
def test_a_damaged_line_is_a_finding_and_costs_no_other(damaged, reports):
    (report,) = reports(lines(*CLAUDE[:3]) + damaged + lines(*CLAUDE[3:6]))
    assert [(each["kind"], each["line"]) for each in report["findings"]] == [("unreadable", 4)]
    assert report["messages"][-1]["blocks"][0]["text"] == "It rains."


def test_subagents_in_the_same_file_are_under_their_own_calls(reports):
    calls = [said("a", use(id, {"prompt": id}), "tool_use") for id in ("one", "two")]
    prompts = [user(id, isSidechain=True, uuid=id) for id in ("two", "one")]
    answers = [said(f"m-{id}", f"Of {id}.", isSidechain=True, parentUuid=id) for id in ("two", "one")]
    ending = [result("one", "1"), result("two", "2"), said("b", "Done.")]
    (report,) = reports(lines(user("Go"), *calls, *prompts, *answers, *ending))
    parents = {message["blocks"][0]["text"]: message.get("parent") for message in report["messages"][1:]}
    assert (parents, kinds(report)) == ({"Of one.": "b1", "Of two.": "b2", "Done.": None}, [])


def test_the_items_of_codex_that_are_no_function_calls(reports):
    patch = item("custom_tool_call", name="apply_patch", call_id="p", input="*** Begin Patch")
    image = item(
        "custom_tool_call_output", call_id="p", output=[{"type": "input_image", "image_url": "https://a.test"}]
    )
    others = [item("web_search_call", action={"query": "rain"}), item("new_item", note="Look here")]
    (report,) = reports(lines(*CODEX[:4], patch, image, *others, words("assistant", "Done.")))
    blocks = [block for message in report["messages"] for block in message["blocks"]]
    assert [block["text"] for block in blocks] == ["*** Begin Patch", '{"query":"rain"}', "Done."]
    assert (blocks[0]["result"]["parts"][0]["name"], kinds(report)) == ("https://a.test", [])
    assert report["remarks"][0]["data"] == {"type": "new_item", "note": "Look here"}


STATS = {"models": {"m": {"tokens": {"prompt": 10, "candidates": 5}}}}


@pytest.mark.parametrize(
    "printed",
    [
        json.dumps({"session_id": "s", "response": "Hi.", "stats": STATS}, indent=2),
        json.dumps({"stats": STATS, "response": "Hi."}),
        "Loaded cached credentials.\n" + json.dumps({"response": "Hi.", "stats": STATS}, indent=2),
        json.dumps({"type": "result", "subtype": "success", "is_error": False, "result": "Hi.", "usage": TOKENS}),
    ],
    ids=["gemini", "gemini, in another order", "gemini, with a banner", "claude"],
)
def test_the_json_output_of_a_cli_shows_its_answer(printed, reports):
    (report,) = reports(printed.encode())
    assert (report["messages"][0]["blocks"][0]["text"], report["usage"]["input_tokens"]) == ("Hi.", 10)
    assert kinds(report) == []


def test_a_rollouts_events_are_shown_only_where_no_item_repeats_them(reports):
    first, second = reports(
        lines(
            words("user", "Rain?"),
            event("user_message", message="Rain?"),
            words("user", "Rain?"),
            event("agent_message", message="Yes."),
            words("assistant", "Yes."),
            event("user_message", message="Snow?"),
            event("agent_reasoning", text="It is July."),
            {"type": "response_item", "payload": {"role": "assistant", "content": [{"text": "No."}]}},
        )
    )
    assert [each["text"] for each in first["notices"]] == ["User: Rain?"] * 2
    assert [each["text"].rpartition(": ")[2] for each in second["notices"]] == ["Snow?", "It is July."]
    assert (second["messages"][0]["blocks"][0]["text"], second["findings"]) == ("No.", [])
