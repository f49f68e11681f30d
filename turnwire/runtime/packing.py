"""Many commits of events in one compressed row. At a model's pace a row holds one delta, and is mostly overhead."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec import msgpack

Commit = Sequence[Any]
"""Its first seq, last seq, time and lines."""

MAX_ROWS = 500
SMALL_BYTES = 2048
"""Larger rows stay as they are, so that a page of the log stays small once it is unpacked."""

_MARK = b"\0"  # Lines of JSON never begin with it.
_columns = msgpack.Decoder(tuple[list[int], list[float], list[bytes]])


def runs(rows: Sequence[Commit]) -> Iterator[list[Commit]]:
    """The consecutive rows that can be packed together. A large row comes with None for its lines."""
    for is_small, group in groupby(rows, lambda row: row[3] is not None and not row[3].startswith(_MARK)):
        if is_small and len(run := list(group)) > 1:
            yield run


def packed(run: Sequence[Commit]) -> bytes:
    """Like values lie together, which compresses better."""
    firsts, lasts, times, lines = zip(*run, strict=True)
    counts = [last - first + 1 for first, last in zip(firsts, lasts, strict=True)]
    return _MARK + zlib.compress(msgpack.encode((counts, times, lines)))


def commits(row: Commit) -> Iterator[Commit]:
    """What a row holds, whether it is packed or not."""
    seq, _, _, stored = row
    if not stored.startswith(_MARK):
        yield row
        return
    for count, time, lines in zip(*_columns.decode(zlib.decompress(stored[1:])), strict=True):
        yield seq, seq + count - 1, time, lines
        seq += count
