"""A runtime over HTTP: the operation catalog, the ASGI app, its client, and the protocols of front ends."""

from importlib import import_module
from typing import TYPE_CHECKING

from turnwire.extras import needs_extra

# Imported on first use, because the encoders and the client work without the `host` extra.
_MODULES = {
    "Host": "app",
    "HostError": "errors",
    "Permission": "permissions",
    **dict.fromkeys(["Access", "Authorize", "MakeContext"], "security"),
    **dict.fromkeys(["Client", "UndeclaredResponse"], "client"),
    "Nothing": "routes.shapes",
    "Sessions": "routes.sessions",
    "Status": "routes.service",
    **dict.fromkeys(["Aborted", "Accepted", "Attachment", "TurnInfo", "TurnOutcome"], "routes.turns"),
}

if TYPE_CHECKING:
    from turnwire.host.app import Host as Host
    from turnwire.host.client import Client as Client
    from turnwire.host.client import UndeclaredResponse as UndeclaredResponse
    from turnwire.host.errors import HostError as HostError
    from turnwire.host.permissions import Permission as Permission
    from turnwire.host.routes.service import Status as Status
    from turnwire.host.routes.sessions import Sessions as Sessions
    from turnwire.host.routes.shapes import Nothing as Nothing
    from turnwire.host.routes.turns import Aborted as Aborted
    from turnwire.host.routes.turns import Accepted as Accepted
    from turnwire.host.routes.turns import Attachment as Attachment
    from turnwire.host.routes.turns import TurnInfo as TurnInfo
    from turnwire.host.routes.turns import TurnOutcome as TurnOutcome
    from turnwire.host.security import Access as Access
    from turnwire.host.security import Authorize as Authorize
    from turnwire.host.security import MakeContext as MakeContext
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with needs_extra("host"):
            return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
