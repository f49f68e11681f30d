"""Command lines, read as the real programs read them, and the ways in which a fake says no."""

import re
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Rejected(Exception):
    """The real program would print this on stderr and exit with `code`. The test does not fail for that alone."""

    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


class Unfaked(AssertionError):
    """The real program would do something that a fake cannot. It fails the test."""

    def __init__(self, what: str) -> None:
        super().__init__(f"A fake binary cannot {what}. The `real_cli` fixture plays scripts to the real one.")


class VersionAsked(Exception):
    """The program would print its version, whatever else the command line says."""


@dataclass
class Arguments:
    """A command line that has been read. An option is under its first name."""

    options: dict[str, list[str]] = field(default_factory=dict)
    words: list[str] = field(default_factory=list)
    """What is neither an option nor an option's value."""

    def __contains__(self, name: str) -> bool:
        return name in self.options

    def all(self, name: str) -> list[str]:
        return self.options.get(name, [])

    def last(self, name: str) -> str | None:
        return next(reversed(self.all(name)), None)


class _Option(NamedTuple):
    name: str
    takes: str | None


@dataclass
class Grammar:
    """A program's options, and its words for what is wrong with a command line."""

    table: str
    """Entries such as `--print|-p`. One that takes a value ends in `=`, `=?` if that is optional, `=...` if there may
    be several, or `=a,b` if it is one of those."""
    unfaked: str
    """Options that ask for what a fake cannot do."""
    unknown: str
    missing: str
    invalid: str
    code: int = 1
    dashed_values: bool = False
    """Whether the argument after an option is its value even if it looks like another option."""
    loose: bool = False
    """Whether, as in yargs, `--a-b` may be written `--aB`, and a switch `--a-b=true` or `--no-a-b`."""

    def __post_init__(self) -> None:
        self.options: dict[str, _Option] = {}
        for entry in self.table.split():
            names, equals, takes = entry.partition("=")
            option = _Option(names.split("|")[0], takes if equals else None)
            self.options |= dict.fromkeys(names.split("|"), option)

    def read(self, argv: list[str], *, strict: bool = True) -> Arguments:
        """Raises `Rejected` where the program would. Unless `strict`, an unknown option is passed over."""
        found, rest = Arguments(), deque(argv)
        while rest:
            argument = rest.popleft()
            if argument == "--":
                found.words += rest
                break
            if argument in ("--version", "-v", "-V"):
                raise VersionAsked
            if not _is_option(argument):
                found.words.append(argument)
                continue
            try:
                name, values = self._option(argument, rest)
            except Rejected:
                if strict:
                    raise
            else:
                found.options.setdefault(name, []).extend(values)
        if strict and (asked := [name for name in self.unfaked.split() if name in found]):
            raise Unfaked(f"follow {asked[0]}")
        return found

    def _option(self, argument: str, rest: deque[str]) -> tuple[str, list[str]]:
        name, equals, joined = argument.partition("=")
        if self.loose and name.startswith("--"):
            name = re.sub("[A-Z]", lambda capital: f"-{capital[0].lower()}", name)
            if name.startswith("--no-") and f"--{name[5:]}" in self.options:
                return name, []
        if name not in self.options and argument[:2] in self.options:  # Such as `-pc` and `-mopus`.
            name, equals, joined = argument[:2], "=", argument[2:]
            if self.options[name].takes is None:
                rest.appendleft(f"-{joined}")
                equals = ""
        if name in self.unfaked.split():
            return name, []
        option = self.options.get(name)
        if option is None or (equals and option.takes is None and not self.loose):
            raise Rejected(self.unknown.format(argument=argument, bare=name.lstrip("-")), self.code)
        if option.takes is None:
            return option.name, []
        values = [joined] if equals else self._values(option, rest)
        choices = option.takes.split(",")
        if len(choices) > 1 and values[0] not in choices:
            raise Rejected(self.invalid.format(name=name, value=values[0], choices=", ".join(choices)), self.code)
        return option.name, values

    def _values(self, option: _Option, rest: deque[str]) -> list[str]:
        is_optional = option.takes == "?"
        if not rest or (_is_option(rest[0]) and (is_optional or not self.dashed_values)):
            if is_optional:
                return []
            raise Rejected(self.missing.format(name=option.name), self.code)
        values = [rest.popleft()]
        while option.takes == "..." and rest and not _is_option(rest[0]):
            values.append(rest.popleft())
        return values


def is_uuid(text: str) -> bool:
    return bool(_UUID.fullmatch(text))


def _is_option(argument: str) -> bool:
    return argument.startswith("-") and argument != "-"
