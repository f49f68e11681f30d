"""The promises, proved from the final log and from what clients and tools wrote down."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

PROMISE, ANSWER = "One moment while I pay that.", "That order has now been paid in full."
"""What the model says in a turn's two hops."""


@dataclass
class Records:
    """An entry is the JSON `{seq, turn, event}`. Each order is one request's id, text and tool argument."""

    admitted: list[tuple[str, str]] = field(default_factory=list)
    """Each order that a host said it had admitted, with the turn that it named."""
    streams: list[tuple[str, list[dict]]] = field(default_factory=list)
    """A session, and the entries that one client was shown of it."""
    effects: list[str] = field(default_factory=list)
    """An order for each time that the tool ran."""
    lost: list[tuple[str, list[dict]]] = field(default_factory=list)
    """A session, and the entries that a primary held beyond the standby that replaced it. Only these may be missing."""


def check(logs, records):
    """`logs` holds each session's entries."""
    for log in logs.values():
        assert [entry["seq"] for entry in log] == list(range(1, len(log) + 1)), "a gap in seq"
        _check_turns(log)
    kept = [entry for log in logs.values() for entry in log]
    lost = [entry for _, tail in records.lost for entry in tail]
    _check_admissions(kept, lost, records.admitted)
    _check_effects(kept, lost, records.effects)
    versions = {session: [log] for session, log in logs.items()}
    for session, tail in records.lost:
        versions[session].append(logs[session][: tail[0]["seq"] - 1] + tail)
    for log in itertools.chain(*versions.values()):
        _check_successes(log)
    for session, shown in records.streams:
        first = shown[0]["seq"] - 1 if shown else 0
        assert any(shown == log[first : first + len(shown)] for log in versions[session]), "shown and then lost"


def _check_successes(log):
    for _, group in itertools.groupby(log, _turn_of):
        events = [entry["event"] for entry in group]
        if events[-1]["type"] == "turn.end" and not events[-1].get("failure"):
            words = "".join(event["delta"] for event in events if event["type"] == "text.delta")
            results = [event["text"] for event in events if event["type"] == "tool.result"]
            assert (words, results) == (PROMISE + ANSWER, [f"paid {events[0]['request_id']}"]), "a false success"


def _check_turns(log):
    turns = [(turn, [entry["event"] for entry in group]) for turn, group in itertools.groupby(log, _turn_of)]
    assert len(turns) == len(dict(turns)), "turns overlap"
    previous = None
    for turn, events in turns:
        types = [event["type"] for event in events]
        assert (types[0], events[0].get("previous")) == ("turn.start", previous), "turns overlap"
        assert (types.count("turn.end"), types[-1]) == (1, "turn.end"), "not exactly one ending"
        previous = turn


def _check_admissions(kept, lost, admitted):
    started = _orders(kept)
    assert len(started) == len(set(started.values())), "a request admitted twice"
    assert {(turn, order) for order, turn in admitted} <= (started | _orders(lost)).items(), "admitted and then lost"


def _check_effects(kept, lost, effects):
    """A call that a failover lost may have run, and its order may have been sent again."""
    orders = _orders(kept + lost)
    results = {orders[entry["turn"]]: entry["event"]["text"] for entry in _of_type(kept, "tool.result")}
    paid = {order for order, text in results.items() if text == f"paid {order}"}
    unknown = {order for order, text in results.items() if "outcome unknown" in text}
    runs = Counter(effects) - Counter(orders[entry["turn"]] for entry in _of_type(lost, "tool_call.end"))
    assert max(runs.values(), default=1) == 1, "a tool ran twice"
    assert paid <= set(effects), "the log is wrong about a tool"
    assert runs.keys() <= paid | unknown, "the log is wrong about a tool"


def _orders(entries):
    return {entry["turn"]: entry["event"]["request_id"] for entry in _of_type(entries, "turn.start")}


def _of_type(entries, type):
    return [entry for entry in entries if entry["event"]["type"] == type]


def _turn_of(entry):
    return entry["turn"]
