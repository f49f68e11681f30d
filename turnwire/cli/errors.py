"""How a command ends when it cannot do its job."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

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


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that need an extra, so that a missing one gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise CommandError(f"This needs {error.name}. Install it with: pip install 'turnwire[{extra}]'") from error
