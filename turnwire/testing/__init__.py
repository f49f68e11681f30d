"""The replay kit: script a reply once, and play it through a server, a fake binary or a provider.

Names load on first use, because pytest imports this package for its plugin in every run.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from turnwire.blocks.events import Usage as Usage
    from turnwire.testing.cassettes.cassette import Cassette as Cassette
    from turnwire.testing.cassettes.cli import CassetteCli as CassetteCli
    from turnwire.testing.cassettes.shelf import CassetteMismatch as CassetteMismatch
    from turnwire.testing.cli.fake import FakeCli as FakeCli
    from turnwire.testing.cli.process import Invocation as Invocation
    from turnwire.testing.cli.real import RealCli as RealCli
    from turnwire.testing.conformance import check_events as check_events
    from turnwire.testing.conformance import check_parser as check_parser
    from turnwire.testing.conformance import check_provider as check_provider
    from turnwire.testing.cuts import every_cut as every_cut
    from turnwire.testing.exchange import HttpRequest as HttpRequest
    from turnwire.testing.mocking import Replies as Replies
    from turnwire.testing.mocking import mock_models as mock_models
    from turnwire.testing.parts import Call as Call
    from turnwire.testing.parts import Reasoning as Reasoning
    from turnwire.testing.parts import Refusal as Refusal
    from turnwire.testing.parts import Text as Text
    from turnwire.testing.provider import ScriptedProvider as ScriptedProvider
    from turnwire.testing.recording import Recording as Recording
    from turnwire.testing.referee import RequestFinding as RequestFinding
    from turnwire.testing.referee import check_request as check_request
    from turnwire.testing.reply import HttpError as HttpError
    from turnwire.testing.reply import Reply as Reply
    from turnwire.testing.script import Script as Script
    from turnwire.testing.server import ReplayServer as ReplayServer
    from turnwire.testing.snapshots import EventSnapshot as EventSnapshot
    from turnwire.testing.waiting import Flag as Flag
    from turnwire.testing.waiting import Gate as Gate

_EXPORTS = {
    "..blocks.events": ["Usage"],
    ".cassettes.cassette": ["Cassette"],
    ".cassettes.cli": ["CassetteCli"],
    ".cassettes.shelf": ["CassetteMismatch"],
    ".cli.fake": ["FakeCli"],
    ".cli.process": ["Invocation"],
    ".cli.real": ["RealCli"],
    ".conformance": ["check_events", "check_parser", "check_provider"],
    ".cuts": ["every_cut"],
    ".exchange": ["HttpRequest"],
    ".mocking": ["Replies", "mock_models"],
    ".parts": ["Call", "Reasoning", "Refusal", "Text"],
    ".provider": ["ScriptedProvider"],
    ".recording": ["Recording"],
    ".referee": ["RequestFinding", "check_request"],
    ".reply": ["HttpError", "Reply"],
    ".script": ["Script"],
    ".server": ["ReplayServer"],
    ".snapshots": ["EventSnapshot"],
    ".waiting": ["Flag", "Gate"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
