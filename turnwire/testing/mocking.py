"""Scripts as respx side effects, and a respx router that sees every client of a model API."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from unittest import mock

import httpcore
import httpcore2
import httpx
import respx
from respx.mocks import HTTPCoreMocker

from turnwire.adapters import blocking
from turnwire.adapters.http.plain import PlainProvider
from turnwire.testing.exchange import HttpPlaylist, HttpRequest
from turnwire.testing.steps import End, Send, Step, play


class Replies(HttpPlaylist):
    """Plays scripts as the side effect of any respx route: `route.mock(side_effect=Replies("Hello."))`.

    Args:
        *scripts: What to play, once each and in order. A string is a reply's text, bytes and paths are recordings, and
            a function is given the `HttpRequest` and returns any of these.
        always: What to play for ever after those. Without it, one request too many is an error.
        strict: Refuse what the real API would, with its own error and without using a script. See `check_request`.
        window: Refuse a request of more tokens than this, at 4 bytes each, with the API's overflow error.
        vendor: Whose rules hold, such as `groq`. By default, the host's, or else the dialect's maker's.
    """

    def __call__(self, request: httpx.Request) -> httpx.Response:
        sent = HttpRequest(request.method, request.url.path, dict(request.url.params), request.headers, request.content)
        head, steps = self._answer(sent)
        self.verify()  # In process, a mistake can be raised where it is made.
        return httpx.Response(head.status, headers=head.headers, stream=_Playback(steps))


@contextmanager
def mock_models() -> Iterator[respx.Router]:
    """Mock model APIs in a `with` block. Its respx router sees httpx, the official SDKs and turnwire's providers."""
    with providers_on_httpx(), respx.mock(using=_EveryClient.name, assert_all_called=False) as router:
        yield router


@contextmanager
def providers_on_httpx() -> Iterator[None]:
    """Make providers build clients that respx can see. Theirs use aiohttp, which would go out to the real API."""
    with mock.patch.object(PlainProvider, "goes_direct", return_value=False):
        yield


class _EveryClient(HTTPCoreMocker):
    name = "turnwire"
    targets = [  # noqa: RUF012 (respx declares it)
        target.replace("httpcore", package)
        for package in ("httpcore", "httpcore2")
        for target in HTTPCoreMocker.targets
    ]


class _Dropped(httpcore.RemoteProtocolError, httpcore2.RemoteProtocolError):
    """Whichever library is reading turns this into its own error."""


class _Playback(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps

    def __iter__(self) -> Iterator[bytes]:
        return blocking.iterate(self.__aiter__())

    async def __aiter__(self) -> AsyncGenerator[bytes]:
        async with aclosing(play(self._steps)) as playback:
            async for step in playback:
                if isinstance(step, Send):
                    yield step.data
                elif isinstance(step, End) and step.abrupt:
                    raise _Dropped("The peer closed the connection without sending the whole body.")
