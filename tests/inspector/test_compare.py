import pytest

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
    diff = comparison["differences"][0]["diff"]
    assert diff == {"at": 6, "before": "It is ", "removed": "raining", "added": "rainy", "after": " now."}
