"""From command-line options to the objects that they describe."""

import re
from typing import TYPE_CHECKING, Any

from turnwire.cli.errors import CommandError

if TYPE_CHECKING:
    from turnwire.adapters.provider import Provider


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user set, so that the rest keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def open_provider(spec: str, **options: Any) -> "Provider":
    from turnwire.adapters.registry import provider

    try:
        return provider(spec, **given(options))
    except (ValueError, OSError) as error:
        raise CommandError(error) from error
    except TypeError as error:
        if refused := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
            raise CommandError(f"--{refused[1].replace('_', '-')} does not apply to {spec}.") from error
        raise
