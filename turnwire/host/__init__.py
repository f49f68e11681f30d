"""A runtime over HTTP: the operation catalog, the ASGI app, its client, and the protocols of front ends."""

from importlib import import_module
from typing import TYPE_CHECKING

from turnwire.extras import needs_extra

# Imported on first use, because the encoders and the client work without the `host` extra.
_MODULES = {"Access": "security", "Client": "client", "Host": "app", "HostError": "errors"}

if TYPE_CHECKING:
    from turnwire.host.app import Host as Host
    from turnwire.host.client import Client as Client
    from turnwire.host.errors import HostError as HostError
    from turnwire.host.security import Access as Access
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with needs_extra("host"):
            return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
