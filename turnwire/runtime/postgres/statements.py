"""The runtime's portable SQL, as PostgreSQL takes it."""

import itertools
import re
from functools import lru_cache

CLOCK = "date_part('epoch', clock_timestamp())"
"""Not `now()`, which stands still while a transaction waits for its lock."""
VALID_SECONDS = 1
"""How far a host's estimate of that clock may be out. A batched append that arrives any later does nothing."""

_OWN_WRITE = re.compile(r"(?:INSERT INTO|UPDATE|DELETE FROM) (turnwire_\w+) (?!.*SELECT)", re.DOTALL)
_MARK_OR_QUOTED = re.compile(r"""\?|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(\$\w*\$).*?\1""", re.DOTALL)


@lru_cache(1024)
def table_written(sql: str) -> str | None:
    """Our table, if the statement writes it and reads no other."""
    match = _OWN_WRITE.match(sql)
    return match[1] if match else None


@lru_cache(1024)
def combined(*statements: str) -> str:
    """One statement that does them all. None sees another's rows, but each can read `part0`, the first's result."""
    *others, last = statements
    parts = ", ".join(f"part{number} AS ({sql})" for number, sql in enumerate(others))
    return numbered(f"WITH {parts} {last}" if others else last)


@lru_cache(1024)
def numbered(sql: str) -> str:
    """Turn each `?` into `$1`, `$2` and so on, except in quotes and comments."""
    numbers = itertools.count(1)
    return _MARK_OR_QUOTED.sub(lambda match: f"${next(numbers)}" if match[0] == "?" else match[0], sql)
