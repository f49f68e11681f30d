"""The promises, proved from the final log and from what clients and tools wrote down."""

import itertools
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Records:
    """An entry is the JSON `{seq, turn, event}`. Each order is one request's id, text and tool argument."""

    admitted: list[tuple[str, str]] = field(default_factory=list)
    """Each order that a host said it had admitted, with the turn that it named."""
    streams: list[tuple[str, list[dict]]] = field(default_factory=list)
    """A session, and the entries that one client was shown of it."""
    effects: list[str] = field(default_factory=list)
    """An order for each time that the tool ran."""


def check(logs, records):
    """`logs` holds each session's entries."""
    for log in logs.values():
        assert [entry["seq"] for entry in log] == list(range(1, len(log) + 1)), "a gap in seq"
        _check_turns(log)
    everything = [entry for log in logs.values() for entry in log]
    _check_admissions(everything, records.admitted)
    _check_effects(everything, records.effects)
    for session, shown in records.streams:
        first = shown[0]["seq"] - 1 if shown else 0
        assert shown == logs[session][first : first + len(shown)], "shown and then lost"


def _check_turns(log):
    turns = [(turn, [entry["event"] for entry in group]) for turn, group in itertools.groupby(log, _turn_of)]
    assert len(turns) == len(dict(turns)), "turns overlap"
    previous = None
    for turn, events in turns:
        types = [event["type"] for event in events]
        assert (types[0], events[0].get("previous")) == ("turn.start", previous), "turns overlap"
        assert (types.count("turn.end"), types[-1]) == (1, "turn.end"), "not exactly one ending"
        previous = turn


def _check_admissions(entries, admitted):
    started = [(entry["event"]["request_id"], entry["turn"]) for entry in _of_type(entries, "turn.start")]
    assert len(started) == len(dict(started)), "a request admitted twice"
    assert set(admitted) <= set(started), "admitted and then lost"


def _check_effects(entries, effects):
    assert max(Counter(effects).values(), default=1) == 1, "a tool ran twice"
    orders = {entry["turn"]: entry["event"]["request_id"] for entry in _of_type(entries, "turn.start")}
    results = {orders[entry["turn"]]: entry["event"]["text"] for entry in _of_type(entries, "tool.result")}
    paid = {order for order, text in results.items() if text == f"paid {order}"}
    unknown = {order for order, text in results.items() if "outcome unknown" in text}
    assert paid <= set(effects) <= paid | unknown, "the log is wrong about a tool"


def _of_type(entries, type):
    return [entry for entry in entries if entry["event"]["type"] == type]


def _turn_of(entry):
    return entry["turn"]
