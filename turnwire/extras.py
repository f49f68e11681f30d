"""What happens when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, error_type: type[Exception] = ImportError) -> Iterator[None]:
    """Wrap the imports that need an extra, so that a missing one gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise error_type(f"This needs {error.name}. Install it with: pip install 'turnwire[{extra}]'") from error
