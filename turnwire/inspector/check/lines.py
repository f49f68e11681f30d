"""Lays a check out as lines of coloured spans: a line for each probe as it ends, and then the departures."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from turnwire.inspector.check.checkup import Checkup, Departure, ProbeResult
from turnwire.inspector.check.probes import PROBES
from turnwire.inspector.terminal import QUIET, Line, dotted, paragraph, tokens, verdict

_MARKS = {"passed": ("✓", "green"), "failed": ("✗", "red"), "inconclusive": ("?", "yellow"), "skipped": ("-", QUIET)}
_NAME_WIDTH = max(len(probe.name) for probe in PROBES) + 2


def result_lines(result: ProbeResult, width: int) -> Iterator[Line]:
    mark, colour = _MARKS[result.outcome]
    kinds = ", ".join(dict.fromkeys(finding.kind for finding in result.findings))
    status = None if result.status in (None, 200) else f"HTTP {result.status}"
    facts = dotted([status, None if result.seconds is None else f"{result.seconds:.2f} s", *tokens(result.usage)])
    said: Line = [(kinds, colour)] if kinds else [(result.note[: 4 * width], None)] if result.note else [(facts, QUIET)]
    yield [(f"{mark} ", colour), (result.probe.ljust(_NAME_WIDTH), "bold"), *said]


def checkup_lines(checkup: Checkup, width: int) -> Iterator[Line]:
    yield []
    for finding in checkup.findings:
        yield from _departure(finding, "✗", "red", width)
    for remark in checkup.remarks:
        yield from _departure(remark, "○", "yellow", width)
    outcomes = Counter[str](result.outcome for result in checkup.probes)
    tally = dotted(["", *(f"{outcomes[outcome]} {outcome}" for outcome in _MARKS if outcomes[outcome])])
    yield [verdict(len(checkup.findings)), (tally, QUIET)]
    yield [(f"The requests and replies are in {checkup.evidence}, and turnwire inspect opens each.", QUIET)]


def _departure(departure: Departure, mark: str, colour: str, width: int) -> Iterator[Line]:
    where = departure.file and f"{departure.file}, line {departure.line}"
    yield [(f"{mark} {departure.kind}", colour), (dotted(["", where]), QUIET)]
    yield from paragraph(departure.text, width)
    clients = defaultdict(list)
    for each in departure.breaks or ():
        clients[each.effect].append(each.client)
    for effect, names in clients.items():
        yield from paragraph(f"{effect.capitalize()}: {', '.join(names)}", width, colour)
    if departure.breaks == []:
        yield from paragraph("None of the clients that were tried misreads it.", width, QUIET)
    yield []
