"""How a command ends when it cannot do its job."""

from contextlib import AbstractContextManager

import click

from turnwire import extras
from turnwire.cli.escaping import one_line

FAILED = 1
BAD_USAGE = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


class CommandError(click.ClickException):
    """One line on stderr, with no traceback and no usage text."""

    exit_code = BAD_USAGE

    def __init__(self, message: object) -> None:
        super().__init__(one_line(str(message)))


def needs_extra(extra: str) -> AbstractContextManager[None]:
    """Wrap a command's imports, so that a missing extra ends it with the install command."""
    return extras.needs_extra(extra, CommandError)
