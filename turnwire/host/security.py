"""Who may ask for what."""

import inspect
import os
import re
import secrets
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from starlette.requests import Request

from turnwire.adapters.agent_cli.secrets import hide_token
from turnwire.host.errors import HostError, invalid
from turnwire.host.permissions import PERMISSIONS, Permission
from turnwire.host.streams import BYTES, JSON

TOKEN_VARIABLE = "TURNWIRE_TOKEN"


@dataclass(frozen=True)
class Access:
    """Describes what a request asks for, to the application's `authorize` and `context` functions.

    Args:
        request: The Starlette request, for its headers, cookies and state. The body is the host's to read.
        operation: The operation's name, such as "send".
        kind: Whether the operation changes anything.
        session: The session's id. None for the status, the OpenAPI document and the list of sessions.
        tools: For `context`, those that an AG-UI client offers to run, each with the arguments of `Tool.external`.
    """

    request: Request
    operation: str
    kind: Literal["command", "query"]
    session: str | None
    tools: tuple[dict[str, Any], ...] = ()


Authorize = Callable[[Access], bool | Awaitable[bool]]
"""The application's check of a request. Only True lets it in."""
FindOwner = Callable[[Access], str | Awaitable[str | None] | None]
"""Gives the id of the user who makes a request, or None if nobody is signed in."""
MakeContext = Callable[[Access], Any]
"""Gives the context of the turn that a request starts."""


class Guard:
    def __init__(
        self,
        token: str | None,
        authorize: Authorize | None,
        context: MakeContext | None,
        allow: Iterable[Permission],
        owner: FindOwner | None = None,
    ) -> None:
        self.allowed = frozenset([allow] if isinstance(allow, str) else allow)
        if unknown := self.allowed - PERMISSIONS.keys():
            raise ValueError(f"There is no permission {min(unknown)!r}. There are: {', '.join(PERMISSIONS)}.")
        if context and "context" in self.allowed:
            raise ValueError("A turn's context comes from your function or from the client. Choose one of the two.")
        self.token = None if token is None and authorize else _token(token)
        self._authorize = authorize
        self._context = context
        self._owner = owner

    def authenticate(self, request: Request) -> None:
        """What can be checked before anything is read."""
        if not self.token:
            _refuse_forms(request)
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if not (secrets.compare_digest(given.strip().encode(), self.token.encode()) and scheme.lower() == "bearer"):
            raise HostError("UNAUTHORIZED", "Send this host's token as `Authorization: Bearer TOKEN`.")

    async def admits(self, access: Access) -> bool:
        return not self._authorize or await _result(self._authorize(access)) is True

    async def require_access(self, access: Access) -> None:
        if not await self.admits(access):
            raise HostError("FORBIDDEN", "You may not do this.")

    async def owner(self, access: Access) -> str | None:
        """The user to whose sessions the request is kept. None only if the host has no owners."""
        if not self._owner:
            return None
        owner = await _result(self._owner(access))
        if owner is None or owner == "":
            raise HostError("UNAUTHORIZED", "Sign in first.")
        if not isinstance(owner, str):
            raise TypeError(f"The host's owner function must give a string or None; it gave {owner!r:.80}.")
        return owner

    def require(self, permission: Permission) -> None:
        if permission not in self.allowed:
            action = PERMISSIONS[permission]
            raise HostError("FORBIDDEN", f"Clients may not {action}, unless the host allows `{permission}`.")

    async def context(self, access: Access, sent: Any = None) -> Any:
        """A context may choose the agent, and tools trust it, so by default it is not the client's to give."""
        if sent is not None:
            self.require("context")
        return await _result(self._context(access)) if self._context else sent


def _token(given: str | None) -> str:
    token = os.environ.get(TOKEN_VARIABLE) if given is None else given
    if token is None:
        token = secrets.token_hex(24)
        print(f"Token: {token}", flush=True)
    if not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise ValueError("A token must be one or more visible ASCII characters, with no space.")
    hide_token(token)
    return token


def _refuse_forms(request: Request) -> None:
    """Any web page can post a form with the user's cookies. To post JSON, it needs CORS."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if request.method == "POST" and media_type not in (JSON, BYTES):
        raise invalid(f"A POST needs `Content-Type: {JSON}`, or {BYTES} for an import.")


async def _result(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
