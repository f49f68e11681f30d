"""Which clients a departure breaks. `python -m benchmarks.fidelity.departures` runs them, and writes the table."""

from functools import cache
from importlib.resources import files

import msgspec


class Break(msgspec.Struct, frozen=True):
    client: str
    version: str
    effect: str


class _Table(msgspec.Struct):
    versions: dict[str, str]
    effects: dict[str, dict[str, dict[str, str]]]
    """By dialect, kind and client. A client that reads the sample right is left out."""


def broken_by(dialect: str, kind: str) -> list[Break] | None:
    """The clients that misread a sample of this departure, or None if that has not been measured."""
    table = _table()
    if (effects := table.effects.get(dialect, {}).get(kind)) is None:
        return None
    return [Break(client, table.versions[client], effect) for client, effect in effects.items()]


@cache
def _table() -> _Table:
    return msgspec.json.decode(files(__package__).joinpath("clients.json").read_bytes(), type=_Table)
