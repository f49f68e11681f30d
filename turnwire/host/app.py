"""The ASGI app, and its life."""

import asyncio
import logging
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from types import FrameType
from typing import Any, Self, get_args

from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from turnwire.host.disclosure import Disclosure
from turnwire.host.dispatch import Dispatcher
from turnwire.host.permissions import Permission
from turnwire.host.routes import front_ends, service, sessions, turns
from turnwire.host.routes.operation import Operation
from turnwire.host.security import Authorize, FindOwner, Guard, MakeContext
from turnwire.runtime.rows import IfBusy
from turnwire.runtime.runtime import Runtime

_DOMAINS = (service, turns, sessions, front_ends)
OPERATIONS = tuple(each for domain in _DOMAINS for each in vars(domain).values() if isinstance(each, Operation))
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
OPENING_SECONDS = 0.5
"""How long a start waits for the runtime. After that the host serves, as `starting`."""
PATIENT_SECONDS = 5
"""After so long as `starting`, the host says why it may be waiting."""

_STILL_STARTING = (
    "The host answers 503 because it still waits for its store. A SQLite file serves one process at a time: "
    "stop the other one, or use PostgreSQL to run several workers."
)

logger = logging.getLogger("turnwire.host")


class Host:
    """Serves a runtime over HTTP. Run it as an ASGI app of its own, or `mount` it in yours.

    Args:
        runtime: The runtime to serve. The host opens and closes it.
        token: What requests send as `Authorization: Bearer`. By default $TURNWIRE_TOKEN, or else one that is made and
            printed. With `authorize` there is no default.
        authorize: The application's own check of each request, plain or async. Anything but True gives 403.
        owner: Gives the id of the request's user, plain or async, who then has only their own sessions. None gives 401.
        context: Gives each turn's context, such as the signed-in user. Plain or async.
        if_busy: What the front ends' routes do with a message for a busy session, as in `Runtime.send`.
        allow: What clients may do beyond the default, such as "details" or "export".
        cors: The origins whose pages may call.
        max_body: The largest body, in bytes.
        max_import: The largest body of an import, in bytes.
        max_chat: The largest body from a front end, which repeats the whole chat. Its new message has `max_body`.
        keep_alive: The seconds of silence after which a stream gets a comment.
    """

    def __init__(
        self,
        runtime: Runtime,
        *,
        token: str | None = None,
        authorize: Authorize | None = None,
        owner: FindOwner | None = None,
        context: MakeContext | None = None,
        if_busy: IfBusy = "refuse",
        allow: Iterable[Permission] = (),
        cors: Iterable[str] = (),
        max_body: int = 10 * 2**20,
        max_import: int = 100 * 2**20,
        max_chat: int = 64 * 2**20,
        keep_alive: float = 10,
    ) -> None:
        if not isinstance(runtime, Runtime):
            raise TypeError(f"A host needs a runtime, as in Host(Runtime('agent.db', agent)); got {runtime!r:.80}.")
        if not min(max_body, max_import, max_chat, keep_alive) > 0:
            raise ValueError("max_body, max_import, max_chat and keep_alive must be positive.")
        if if_busy not in get_args(IfBusy):
            raise ValueError(f"if_busy must be one of {', '.join(get_args(IfBusy))}; got {if_busy!r:.80}.")
        guard = Guard(token, authorize, context, allow, owner)
        self.runtime = runtime
        self.token = guard.token
        self._opening: asyncio.Task[None] | None = None
        self._draining: asyncio.Task[None] | None = None
        disclosure = Disclosure("details" in guard.allowed)
        self._http: ASGIApp = Dispatcher(
            runtime, guard, disclosure, OPERATIONS, max_body, max_import, max_chat, keep_alive, if_busy
        )
        if origins := [cors] if isinstance(cors, str) else list(cors):
            self._http = CORSMiddleware(
                self._http, origins, ["GET", "POST", "DELETE"], allow_headers=["*"], expose_headers=["Retry-After"]
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # An empty router runs the lifespan, and turns WebSockets away.
            await Router(lifespan=self.lifespan)(scope, receive, send)
            return
        if self.runtime.state == "starting" and not self._opening:
            raise RuntimeError(
                "The host was not started, as a mounted app gets no lifespan. Use host.mount(app, prefix)."
            )
        await self._http(scope, receive, send)

    def mount(self, app: Starlette, prefix: str) -> None:
        """Serve under `prefix` of a FastAPI or Starlette `app`. The host lives inside the app's own lifespan."""
        outer = app.router.lifespan_context

        @asynccontextmanager
        async def both(app: Any) -> AsyncIterator[Any]:
            async with outer(app) as state, self.lifespan(app):
                yield state

        app.mount(prefix, self)
        app.router.lifespan_context = both

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Open the runtime and drain it at the end, as the lifespan of an `app` whose server handles the signals."""
        async with self:
            # A server ends its lifespan only once every response has, and a followed stream ends with the drain.
            with _also_on_stop_signals(self.drain):
                yield

    async def __aenter__(self) -> Self:
        self._opening = asyncio.create_task(self.runtime.open())
        try:
            await asyncio.wait([self._opening], timeout=OPENING_SECONDS)
            if self._opening.done() and not self._draining:
                self._opening.result()
        except BaseException:
            await self.runtime.close()
            raise
        self._opening.add_done_callback(self._log_failed_opening)
        timer = asyncio.get_running_loop().call_later(PATIENT_SECONDS, logger.warning, _STILL_STARTING)
        self._opening.add_done_callback(lambda _: timer.cancel())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.runtime.__aexit__(*exc_info)

    def drain(self) -> asyncio.Task[None]:
        """Begin to drain the runtime, if that has not begun. Await the result to wait for its end."""
        self._draining = self._draining or asyncio.create_task(self.runtime.drain())
        return self._draining

    def _log_failed_opening(self, opening: asyncio.Task[None]) -> None:
        if not opening.cancelled() and (error := opening.exception()) and self.runtime.state == "starting":
            logger.error("The host cannot start: %s", error)


@contextmanager
def _also_on_stop_signals(action: Callable[[], object]) -> Iterator[None]:
    """Act on the signals that the server handles, and then pass them on to it."""
    loop = asyncio.get_running_loop()
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    servers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}

    def handle(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(action)
        servers[signal.Signals(number)](number, frame)

    for number in servers:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in servers.items():
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)
