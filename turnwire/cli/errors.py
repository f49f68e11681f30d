"""How a command ends when it cannot do its job, as when its options name no provider."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import click

from turnwire import extras
from turnwire.cli.escaping import one_line

if TYPE_CHECKING:
    from turnwire.adapters.provider import Provider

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
def ending_on(*errors: type[Exception]) -> Iterator[None]:
    """End the command with the words of any of these `errors`."""
    try:
        yield
    except errors as error:
        raise CommandError(error) from error


def needs_extra(extra: str) -> AbstractContextManager[None]:
    """Wrap a command's imports, so that a missing extra ends it with the install command."""
    return extras.needs_extra(extra, CommandError)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user set, so that the rest keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def open_provider(spec: str, **options: Any) -> "Provider":
    from turnwire.adapters.registry import UnknownOption, provider

    try:
        return provider(spec, **given(options))
    except (ValueError, OSError) as error:
        raise CommandError(error) from error
    except UnknownOption as error:
        raise CommandError(f"--{error.option.replace('_', '-')} does not apply to {spec}.") from error
