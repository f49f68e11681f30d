"""Verdicts as Markdown tables."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.fidelity.verdict import Grade
from benchmarks.measure import print_table

LONGEST_LINE = 500


class Row(NamedTuple):
    library: str
    stream: str
    dialect: str
    source: str
    verdict: Grade
    why: str


def print_tables(rows: list[Row], left_out: dict[str, str], versions: dict[str, str]) -> None:
    _print_counts("Streams", rows, lambda row: "Claude Code" if row.dialect == "claude-cli" else "All APIs")
    _print_counts("Dialect", rows, lambda row: row.dialect)
    if any(row.source != row.dialect for row in rows):
        _print_counts("Source", rows, lambda row: row.source)
    print("Left out:", ", ".join(f"{why} ({count})" for why, count in Counter(left_out.values()).items()) or "none")
    print("Versions:", ", ".join(f"{package} {version}" for package, version in versions.items()))


def _print_counts(heading: str, rows: list[Row], group_of: Callable[[Row], str]) -> None:
    counts: dict[str, dict[str, Counter[Grade]]] = {}
    for row in rows:
        counts.setdefault(group_of(row), {}).setdefault(row.library, Counter())[row.verdict] += 1
    libraries = list(dict.fromkeys(row.library for row in rows))
    table = []
    for group, by_library in sorted(counts.items()):
        total = max(count.total() for count in by_library.values())
        table.append([f"{group} ({total})", *(_cell(by_library.get(library)) for library in libraries)])
    print_table(" / ".join(Grade).capitalize(), [heading, *libraries], table)


def _cell(count: Counter[Grade] | None) -> str:
    return " / ".join(str(count[grade]) for grade in Grade) if count else ""


def print_details(rows: list[Row], left_out: dict[str, str]) -> None:
    lines = [f"left out: {stream}: {why}" for stream, why in left_out.items()]
    lines += [f"{row.library}: {row.verdict}: {row.stream}: {row.why}" for row in rows if row.verdict != Grade.RIGHT]
    for line in lines:
        # A stream's words must not drive the terminal.
        print("".join(char if char.isprintable() else ascii(char)[1:-1] for char in line[:LONGEST_LINE]))
    print()
