import random

import pytest

from turnwire.inspector.diff import diff
from turnwire.testing import Call, Reasoning, Reply, Usage

CALL = Call("weather", {"city": "Oslo", "days": 2})
REPLY = Reply("Let me look.", CALL)


@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat", "openai-responses", "gemini", "converse"])
def test_one_reply_means_the_same_in_every_dialect(dialect, inspect):
    respelt = Reply("Let me ", "look.", Call("weather", '{"days":2,  "city":"Oslo"}'))
    result = inspect(REPLY.encode(dialect), respelt.encode("anthropic"), "--strict")
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("other", "kinds"),
    [
        (Reply("Let me see.", CALL), ["text"]),
        (Reply("Let me look.", Call("weather", {"city": "Bergen", "days": 2})), ["arguments"]),
        (Reply(CALL, "Let me look."), ["order"]),
        (Reply("Let me look."), ["block", "stop"]),
        (Reply(Reasoning("Hm."), "Let me look.", CALL), ["block"]),
        (Reply("Let me look.", CALL, usage=Usage(input_tokens=10, output_tokens=9)), ["usage"]),
    ],
)
def test_what_a_gateway_changed_is_named(other, kinds, inspect, reports):
    streams = REPLY.encode("openai-chat"), other.encode("anthropic")
    assert [each["kind"] for each in reports(*streams)[0]["differences"]] == kinds
    assert inspect(*streams, "--strict").exit_code == 1


@pytest.mark.parametrize(
    ("a", "b", "kinds"),
    [
        ((Call("f", {"n": 1}), Call("g", {})), (Call("g", {}), Call("f", {"n": 2})), ["arguments", "order"]),
        (("One.", CALL, "Two."), (CALL, "Too."), ["block", "text"]),
        ((CALL, Call("g", {}), CALL), (Call("g", {}), CALL), ["block"]),
        ((Call("f", {}),), (Call("g", {}),), ["name"]),
    ],
)
def test_each_block_is_set_against_its_likest(a, b, kinds, reports):
    (comparison,) = reports(Reply(*a).encode("anthropic"), Reply(*b).encode("anthropic"))
    assert [each["kind"] for each in comparison["differences"]] == kinds


def test_a_difference_shows_the_words_that_changed(reports):
    (comparison,) = reports(Reply("It is raining now.").encode("gemini"), Reply("It is rainy now.").encode("gemini"))
    change = comparison["differences"][0]["diff"]
    assert change == {"at": 6, "before": "It is ", "removed": "raining", "added": "rainy", "after": " now."}


@pytest.mark.parametrize("line", ["setting_{0} = {0}", "the same line again"])
def test_distant_changes_are_shown_apart(line, inspect, reports):
    def written(first, second):
        lines = [line.format(number) for number in range(400)]
        lines[20], lines[380] = f"colour = {first}", f"shape = {second}"
        return Reply(Call("write", {"content": "\n".join(lines)})).encode("anthropic")

    streams = written("crimson", "square"), written("teal", "oval")
    change = reports(*streams)[0]["differences"][0]["diff"]
    pairs = [(each["removed"], each["added"]) for each in [change, *change["more"]]]
    assert pairs == [("crimson", "teal"), ("square", "oval")]
    assert "setting_200" not in (shown := inspect(*streams).output)
    assert "shape = oval" in shown


def test_a_large_insertion_does_not_swallow_a_small_change():
    old = " ".join(f"word{number}" for number in range(2000))
    new = old.replace("word10 ", "word10 " + "new " * 9000).replace("word1900", "other")
    assert [len(each.removed) < 10 for each in diff(old, new).stretches] == [True, True]


@pytest.mark.parametrize("words", [["a", " "], ["one ", "two\n", "3", ", ", "é"], [f"w{n} " for n in range(500)]])
def test_the_stretches_always_turn_the_old_text_into_the_new(words):
    chance = random.Random(0)
    for _ in range(200):
        old = chance.choices(words, k=chance.randrange(300))
        new = list(old)
        for _ in range(chance.randrange(8)):
            at = chance.randrange(len(new) + 1)
            new[at : at + chance.randrange(20)] = chance.choices(words, k=chance.randrange(20))
        text, limit = "".join(old), len("".join(old))
        for each in reversed(diff(text, "".join(new)).stretches):
            end = each.at + len(each.removed)
            assert (text[each.at : end], end <= limit) == (each.removed, True)
            text, limit = text[: each.at] + each.added + text[end:], each.at
        assert text == "".join(new)
