"""Where two streams differ in meaning. Framing, chunking, spacing in JSON and withdrawn blocks mean nothing."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, zip_longest

from msgspec import Struct

from turnwire.blocks.events import Usage
from turnwire.inspector.diff import Diff, canonical, diff
from turnwire.inspector.outline import BlockOutline, PartOutline
from turnwire.inspector.report import StreamReport
from turnwire.inspector.trace import Place

_DETAILS = frozenset({"id", "model", "boundaries", "usage-detail"})
_SIGNATURES = ("signature", "encrypted")

Run = list[BlockOutline]
"""A call, or neighbouring blocks of one kind. Some wires cannot keep those apart."""
Facts = dict[tuple[str, str], object]
"""Values to compare, by the kind of difference that each makes and the words that name it."""


class Difference(Struct, frozen=True, omit_defaults=True):
    kind: str
    text: str
    a: Place | None = None
    b: Place | None = None
    diff: Diff | None = None


class Comparison(Struct):
    a: str
    b: str
    differences: list[Difference]
    details: list[Difference]
    """What changed without changing the meaning, or had to change between two dialects."""


def compare(first: Sequence[StreamReport], second: Sequence[StreamReport]) -> Iterator[Comparison]:
    """Compare two files' streams, pair by pair in their order."""
    for a, b in zip_longest(first, second):
        if a and b:
            yield _compare(a, b)
        else:
            lone = Difference("stream", f"Only {'A' if a else 'B'} has this stream.")
            yield Comparison(a.source if a else "nothing", b.source if b else "nothing", [lone], [])


def _compare(a: StreamReport, b: StreamReport) -> Comparison:
    ends = [report.messages[-1].end if report.messages else None for report in (a, b)]
    found = [*_run_differences(_standing(a), _standing(b)), *_changes(_stream_facts(a), _stream_facts(b), ends)]
    details = _DETAILS if a.dialect == b.dialect else _DETAILS | {"signature", "citations"}
    return Comparison(
        a.source,
        b.source,
        differences=[each for each in found if each.kind not in details],
        details=[each for each in found if each.kind in details],
    )


def _standing(report: StreamReport) -> list[Run]:
    blocks = (block for message in report.messages for block in message.blocks if not block.withdrawn)
    telling = (block for block in blocks if block.text or block.kind == "tool_call" or _is_signed(block))
    return [list(run) for _, run in groupby(telling, lambda each: id(each) if each.kind == "tool_call" else each.kind)]


def _run_differences(a: list[Run], b: list[Run]) -> Iterator[Difference]:
    partners = _partners(a, b)
    for place, run in enumerate(a):
        yield from _block_differences(run, b[partners[place]] if place in partners else [])
    for place in sorted(set(range(len(b))) - set(partners.values())):
        yield from _block_differences([], b[place])
    for earlier, later in pairwise(sorted(partners)):
        if partners[earlier] > partners[later]:
            text = f"The {a[earlier][0].title} comes before the {a[later][0].title} in A, and after it in B."
            yield Difference("order", text, a[earlier][0].start, b[partners[earlier]][0].start)
            break


def _partners(a: list[Run], b: list[Run]) -> dict[int, int]:
    """Where each of A's runs is in B. The closest likeness is matched first, and what is left by looser ones."""
    partners: dict[int, int] = {}
    for keys_a, keys_b in zip(_likenesses(a), _likenesses(b), strict=True):
        taken = set(partners.values())
        free: dict[object, deque[int]] = defaultdict(deque)
        for place, key in enumerate(keys_b):
            if place not in taken:
                free[key].append(place)
        for place, key in enumerate(keys_a):
            if place not in partners and free[key]:
                partners[place] = free[key].popleft()
    return partners


def _likenesses(runs: list[Run]) -> Iterator[Sequence[object]]:
    titles = [run[0].title for run in runs]
    contents = list(zip(titles, map(_content, runs), strict=True))
    yield list(pairwise([None, *contents]))  # What came before tells equal runs apart.
    yield contents
    yield list(zip([None, *contents], titles, strict=False))
    yield titles
    yield [run[0].kind for run in runs]


def _content(run: Run) -> str:
    text = "".join(block.text for block in run)
    return canonical(text) if run[0].kind == "tool_call" else text


def _is_signed(block: BlockOutline) -> bool:
    return any(word in key.lower() for key, value in (block.native or {}).items() if value for word in _SIGNATURES)


def _block_differences(a: Run, b: Run) -> Iterator[Difference]:
    first, places = (a or b)[0], (a[0].start if a else None, b[0].start if b else None)
    old, new = _content(a) if a else "", _content(b) if b else ""
    if not (a and b):
        text = f"Only {'A' if a else 'B'} has this {first.title}."
        kind, change = ("block", diff(old, new)) if old or new else ("signature", None)
        yield Difference(kind, text, *places, change)
        return
    if old != new and first.kind == "tool_call":
        yield Difference("arguments", f"The arguments of the {first.title} differ.", *places, diff(old, new))
    elif old != new:
        yield Difference(first.kind, f"The {first.title} differs.", *places, diff(old, new))
    if (x := a[0].result) and (y := b[0].result) and x.text != y.text:
        yield Difference("result", f"The result of the {first.title} differs.", x.place, y.place, diff(x.text, y.text))
    yield from _changes(_run_facts(a), _run_facts(b), places, f" of the {first.title}")


def _changes(a: Facts, b: Facts, places: Sequence[Place | None], whose: str = "") -> Iterator[Difference]:
    for (kind, subject), in_a in a.items():
        if in_a != (in_b := b[kind, subject]):
            old, new = ("missing" if value is None else value for value in (in_a, in_b))
            yield Difference(kind, f"The {subject}{whose} is {old} in A and {new} in B.", places[0], places[1])


def _run_facts(run: Run) -> Facts:
    result = run[0].result
    return {
        ("name", "name"): run[0].name,
        ("id", "id"): run[0].id,
        ("status", "status"): run[-1].status,
        ("boundaries", "number of blocks"): len(run),
        ("citations", "number of citations"): sum(block.citations for block in run),
        ("signature", "signature"): "present" if any(map(_is_signed, run)) else None,
        ("result", "result"): result and ("an error" if result.is_error else "a success"),
        ("result", "media in the result"): (result and ", ".join(map(_named, result.parts))) or None,
    }


def _named(part: PartOutline) -> str:
    return f"{part.title} #{part.digest}" if part.digest else part.title


def _stream_facts(report: StreamReport) -> Facts:
    last = next((message for message in reversed(report.messages) if not message.parent), None)
    facts: Facts = {
        ("stop", "stop reason"): last and last.stop,
        ("failure", "failure"): report.failure and report.failure.code,
        ("model", "model"): last and last.model,
    }
    for name, count in zip(Usage.__struct_fields__, (report.usage or Usage()).counts, strict=False):
        is_total = name in ("input_tokens", "output_tokens")
        subject = f"count of {name.replace('_', ' ')}"
        facts["usage" if is_total else "usage-detail", subject] = count if is_total else count or 0
    return facts
