"""Sends the probes in order, and sums up what their replies show. `turnwire check --json` prints a `Checkup`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from turnwire.blocks.events import Usage, counts_only
from turnwire.blocks.jsontext import encodable
from turnwire.blocks.messages import History
from turnwire.blocks.state import fold
from turnwire.inspector.check.clients import Break, broken_by
from turnwire.inspector.check.departures import LAWFUL, departures, is_refusal
from turnwire.inspector.check.probes import CALL, FORCED_CALL, PROBES, Probe, calls_of, stop_of
from turnwire.inspector.check.server import NoAnswer, Server
from turnwire.inspector.report import PlacedFinding, StreamReport, report
from turnwire.inspector.trace import Trace
from turnwire.recording.capture import BadInput, Capture, SentRequest
from turnwire.recording.tape import read_sidecar

_SHUT_OUT = (401, 403, 404, 405)
_FAILURES = ("error", "http-error", "unreadable")
"""Kinds whose text holds the server's own words, so that two of them may have two causes."""


class ProbeResult(Struct, kw_only=True):
    probe: str
    outcome: Literal["passed", "failed", "inconclusive", "skipped"]
    note: str | None = None
    """Why it is inconclusive or was skipped."""
    file: str | None = None
    status: int | None = None
    seconds: float | None = None
    usage: Usage | None = None
    findings: list[PlacedFinding] = []
    remarks: list[PlacedFinding] = []


class Departure(Struct, kw_only=True):
    """One kind of finding, at the first place where it came."""

    kind: str
    text: str
    file: str | None
    line: int
    offset: int
    probes: list[str]
    breaks: list[Break] | None


class Checkup(Struct, kw_only=True):
    model: str
    dialect: str
    url: str
    evidence: str
    requests: int
    probes: list[ProbeResult]
    findings: list[Departure]
    remarks: list[Departure]


def run_probes(server: Server, folder: Path, max_tokens: int) -> Iterator[ProbeResult]:
    """Each probe's result, as it comes. Raises NoAnswer if the server does not answer even the first."""
    called: History = []
    skipping, is_up = None, False
    for probe in PROBES:
        if skipping:
            yield ProbeResult(probe=probe.name, outcome="skipped", note=skipping)
            continue
        request = probe.request(server.dialect, max_tokens, called)
        try:
            path, hung_up = server.send(request, folder)
            body = msgspec.json.format(msgspec.json.encode(server.body(request)))
            path.with_suffix(".request.json").write_bytes(body + b"\n")
            trace = _trace(path, server.dialect, SentRequest(server.url, {}, body))
        except (NoAnswer, BadInput) as error:
            if isinstance(error, NoAnswer) and probe is PROBES[0]:
                raise
            finding = PlacedFinding("dropped" if isinstance(error, NoAnswer) else "unreadable", str(error), 1, 0)
            yield ProbeResult(probe=probe.name, outcome="failed", findings=[finding])
            continue
        reply = report(trace)
        if probe in (CALL, FORCED_CALL) and not (called or reply.failure) and calls_of(reply):
            called = fold(trace.events)
        if probe is PROBES[0] and (reply.status in _SHUT_OUT or 300 <= (reply.status or 0) < 400):
            skipping = "Mend the key, the model's name or the URL first."
        found = departures(probe, trace, reply, request.max_tokens or 0, is_up=is_up)
        if hung_up:  # It was we who cut it.
            found = [each for each in found if each.kind not in ("cut", "arguments-cut")]
            found.append(PlacedFinding("unended", hung_up, trace.end.line, trace.end.offset))
        is_up = is_up or not reply.failure
        yield _judged(probe, reply, found)


def summed_up(server: Server, folder: Path, results: list[ProbeResult]) -> Checkup:
    return Checkup(
        model=encodable(server.model),
        dialect=server.dialect,
        url=server.url,
        evidence=encodable(str(folder)),
        requests=sum(result.outcome != "skipped" for result in results),
        probes=results,
        findings=_grouped(server.dialect, [(result, each) for result in results for each in result.findings]),
        remarks=_grouped(server.dialect, [(result, each) for result in results for each in result.remarks]),
    )


def _trace(path: Path, dialect: str, sent: SentRequest) -> Trace:
    """The recording is what is judged, so nothing can be shown that its masks have hidden."""
    sidecar = read_sidecar(path)
    assert sidecar
    capture = Capture(source=encodable(str(path)), body=path.read_bytes(), status=sidecar.status, sent=sent)
    capture.headers, capture.dropped, capture.wants_stream = sidecar.headers, sidecar.dropped, True
    capture.seconds = sidecar.chunks[-1][0] if sidecar.chunks else None
    return Trace(capture, dialect)


def _judged(probe: Probe, reply: StreamReport, found: list[PlacedFinding]) -> ProbeResult:
    lawful = LAWFUL | {remark.kind for remark in reply.remarks}
    result = ProbeResult(
        probe=probe.name,
        outcome="passed",
        file=reply.source,
        status=reply.status,
        seconds=reply.seconds,
        usage=counts_only(reply.usage),
        findings=[each for each in found if each.kind not in lawful],
        remarks=[each for each in found if each.kind in lawful],
    )
    if result.findings:
        result.outcome = "failed"
    elif not probe.shows(reply):
        result.outcome, result.note = "inconclusive", probe.otherwise
        if reply.failure and is_refusal(reply):
            result.note = f"The server refused it: {reply.failure.message}"
        elif stop_of(reply) == "length" and "max_tokens" not in probe.settings:
            result.note += " The reply ran to --max-tokens."
    return result


def _grouped(dialect: str, found: list[tuple[ProbeResult, PlacedFinding]]) -> list[Departure]:
    groups: dict[object, Departure] = {}
    for result, each in found:
        if (key := (each.kind, each.kind in _FAILURES and each.text)) not in groups:
            groups[key] = Departure(
                kind=each.kind,
                text=each.text,
                file=result.file,
                line=each.line,
                offset=each.offset,
                probes=[],
                breaks=broken_by(dialect, each.kind),
            )
        if result.probe not in groups[key].probes:
            groups[key].probes.append(result.probe)
    return list(groups.values())
