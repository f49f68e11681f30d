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
    aborted: set[str] = field(default_factory=set)
    """The turns that a client asked to have aborted."""


def check(logs, records):
    """`logs` holds each session's entries."""
    for log in logs.values():
        assert [entry["seq"] for entry in log] == list(range(1, len(log) + 1)), "a gap in seq"
        _check_turns(log, records.aborted)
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
    """Of each order's turns together. Only an interruption excuses a call that has an unknown outcome."""
    orders = _orders(log)
    for order, group in itertools.groupby(log, lambda entry: orders[entry["turn"]]):
        entries = list(group)
        if (end := entries[-1]["event"])["type"] == "turn.end" and not end.get("failure"):
            words = "".join(event["delta"] for event in _standing(entries, "text.delta"))
            results = list({event.get("block"): event["text"] for event in _standing(entries, "tool.result")}.values())
            was_interrupted = entries[0]["turn"] != entries[-1]["turn"]
            is_unknown = was_interrupted and len(results) == 1 and "outcome unknown" in results[0]
            assert (words, is_unknown or results == [f"paid {order}"]) == (PROMISE + ANSWER, True), "a false success"


def _standing(entries, type):
    withdrawn = {block for entry in _of_type(entries, "blocks.withdrawn") for block in entry["event"]["blocks"]}
    return [entry["event"] for entry in _of_type(entries, type) if entry["event"].get("block") not in withdrawn]


def _check_turns(log, aborted):
    turns = [(turn, [entry["event"] for entry in group]) for turn, group in itertools.groupby(log, _turn_of)]
    assert len(turns) == len(dict(turns)), "turns overlap"
    previous, is_owed, was_aborted = None, False, False
    for turn, events in turns:
        types = [event["type"] for event in events]
        assert (types[0], events[0].get("previous")) == ("turn.start", previous), "turns overlap"
        assert (types.count("turn.end"), types[-1]) == (1, "turn.end"), "not exactly one ending"
        assert ("retried" in events[0]) == is_owed, "a successor that was not promised, or none that was"
        was_aborted = turn in aborted or (is_owed and was_aborted)
        previous, is_owed = turn, bool(events[-1].get("continues"))
        assert is_owed or _is_finished(events[-1], was_aborted), "an admitted turn did not finish"
    assert not is_owed, "a successor that was not promised, or none that was"


def _is_finished(end, was_aborted):
    """A turn that a client aborted may have died before it could say so."""
    code = (end.get("failure") or {}).get("code")
    return code in (None, "ABORTED") or (code == "EXECUTION_INTERRUPTED" and was_aborted)


def _check_admissions(kept, lost, admitted):
    started = _orders(kept)
    requests = [entry["event"].get("request_id") for entry in _of_type(kept, "turn.start")]
    assert len(list(filter(None, requests))) == len(set(started.values())), "a request admitted twice"
    assert {(turn, order) for order, turn in admitted} <= _orders(kept + lost).items(), "admitted and then lost"


def _check_effects(kept, lost, effects):
    """A call that a failover lost may have run, and its order may have been sent again."""
    orders = _orders(kept + lost)
    results = [(orders[entry["turn"]], entry["event"]["text"]) for entry in _of_type(kept, "tool.result")]
    paid = {order for order, text in results if text == f"paid {order}"}
    unknown = {order for order, text in results if "outcome unknown" in text}
    runs = Counter(effects) - Counter(orders[entry["turn"]] for entry in _of_type(lost, "tool_call.end"))
    assert max(runs.values(), default=1) == 1, "a tool ran twice"
    assert paid <= set(effects), "the log is wrong about a tool"
    assert runs.keys() <= paid | unknown, "the log is wrong about a tool"


def _orders(entries):
    """By turn. A successor's is that of the turn which it continues."""
    orders = {}
    for entry in _of_type(entries, "turn.start"):
        orders[entry["turn"]] = entry["event"].get("request_id") or orders[entry["event"]["previous"]]
    return orders


def _of_type(entries, type):
    return [entry for entry in entries if entry["event"]["type"] == type]


def _turn_of(entry):
    return entry["turn"]
