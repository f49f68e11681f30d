"""A turn that gave output with no usage makes the whole cost unknown, whoever adds the turns up."""

import json

import pytest

import turnwire as tw
from turnwire.blocks.spending import Spending

PRICED = tw.TurnEnd(usage=tw.Usage(10, 5), cost_usd=0.02)
CASES = [
    pytest.param(tw.TurnEnd(), 0.02, 0.02, id="nothing spent"),
    pytest.param(PRICED, 0.04, 0.04, id="priced"),
    pytest.param(tw.TurnEnd(known_cost_usd=0.0), None, 0.02, id="output with no usage"),
    pytest.param(tw.TurnEnd(usage=tw.Usage(1, 1)), None, 0.02, id="tokens with no price"),
    pytest.param(tw.TurnEnd(usage=tw.Usage(1, 1), known_cost_usd=0.02), None, 0.04, id="partly priced"),
]


@pytest.mark.parametrize(("first", "cost", "known"), CASES)
def test_a_session_a_successor_and_the_inspector_agree(first, cost, known, tmp_path, reports):
    spent = Spending().after([first]).after([PRICED])
    assert (spent.cost_usd, spent.known_cost_usd) == (cost, known)

    turns = [[tw.TurnStart("Hi"), end] for end in (first, PRICED)]
    earlier, outcome = (tw.Outcome.of([], events) for events in turns)
    outcome.add_spending(earlier)
    assert (outcome.cost_usd, outcome.known_cost_usd, outcome.usage) == (cost, known, spent.usage)

    (log := tmp_path / "log.jsonl").write_text("".join(json.dumps(tw.to_dict(e)) + "\n" for t in turns for e in t))
    assert [report.get("cost_usd") for report in reports(log)] == [cost]
