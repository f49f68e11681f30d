"""The keys that a program is given, which it may print again."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|COOKIE)(_|$)", re.IGNORECASE)


def secrets_of(args: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """The values of the variables, `--flag value` and `name=value` arguments whose names say that they are secret."""
    named = [
        *env.items(),
        *((flag, value) for flag, value in pairwise(args) if flag.startswith("--") and "=" not in flag),
        *(argument.split("=", 1) for argument in args if "=" in argument),
    ]
    return [value.strip("\"'") for name, value in named if _SECRET_NAME.search(name) and not value.isdecimal()]
