"""The cassette itself: it decides whether to record, hands out servers and binaries, and gives its verdict."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, get_args

from turnwire.recording.archives import ARCHIVE_SUFFIXES
from turnwire.recording.cassette import Saved, is_cassette, read_cassette, write_cassette
from turnwire.testing.cassettes.cli import CassetteCli
from turnwire.testing.cassettes.requests import Answers, read_archive
from turnwire.testing.cassettes.runs import Runs
from turnwire.testing.cassettes.server import PlayingServer, RecordingServer
from turnwire.testing.cassettes.shelf import Shelf
from turnwire.testing.cli.real import find_real
from turnwire.testing.cli.relayed import VERSION_QUERIES
from turnwire.testing.lookups import is_lookup
from turnwire.testing.prompts import last_message
from turnwire.testing.server import ReplayServer

Mode = Literal["once", "replay", "record"]


class Cassette:
    """Records requests with their replies, and later answers the same requests with no API and no binary.

    Leaving its `with` block saves what it recorded, unless the block raised. In a replay, it raises `CassetteMismatch`
    for a request that was not recorded and for a recording that was not used.

    Args:
        folder: Where the recordings are. A HAR file or a VCR cassette can be replayed too.
        mode: "once" records if there are no recordings yet, and else replays. "replay" never records, and "record"
            replaces what was there.
        ignore: What else to leave out when requests are compared: the name of a field at any depth, a CLI's option such
            as "--model", or a compiled pattern of text.

    Attributes:
        recording: Whether it records now, so that a test needs its real key or binary.
        ignore: As the argument. Add to it before the first call of `server` or `cli`.
        on_cli: Called with each executable that `cli` makes.
    """

    def __init__(
        self, folder: str | os.PathLike[str], mode: Mode = "once", *, ignore: Iterable[str | re.Pattern[str]] = ()
    ) -> None:
        if mode not in get_args(Mode):
            raise ValueError(f"A cassette's mode is one of {', '.join(get_args(Mode))}; not {mode!r}.")
        self.path = Path(folder).absolute()
        # An archive's mistyped name must not start a recording, which would reach the real API.
        is_archive = self.path.is_file() or (self.path.suffix.lower() in ARCHIVE_SUFFIXES and not self.path.is_dir())
        if is_archive and mode == "record":
            raise ValueError(f"{self.path} is a file, which can only be replayed. A cassette records into a folder.")
        self.recording = not is_archive and (mode == "record" or (mode == "once" and not is_cassette(self.path)))
        self.ignore = [ignore] if isinstance(ignore, str | re.Pattern) else list(ignore)
        if self.recording and not is_cassette(self.path):
            read_cassette(self.path)  # It refuses a folder of plain recordings, which saving would overwrite.
        if is_archive:
            self._saved, self._passed_over = read_archive(self.path)
        else:
            self._saved, self._passed_over = [] if self.recording else read_cassette(self.path), []
        self.on_cli: Callable[[CassetteCli], None] = lambda cli: None
        self._fakes = ExitStack()
        self._is_closed = False

    def server(self, upstream: str | None = None, *, port: int = 0) -> ReplayServer:
        """Start a server, whose `url` is the base URL for any client.

        Args:
            upstream: The API to record: anthropic, openai, gemini, vertex or a URL. A replay never reaches it.
            port: The port to listen on. By default, a free one.
        """
        if not self.recording:
            return self._fakes.enter_context(PlayingServer(self._answers, port))
        if upstream is None:
            raise ValueError(f"{self.path} is being recorded, so its server needs an upstream.")
        return self._fakes.enter_context(RecordingServer(self._shelf, str(upstream), port))

    def cli(self, name: str, binary: str | os.PathLike[str] | None = None) -> CassetteCli:
        """Make an executable, whose `path` takes the place of an agent CLI's.

        Args:
            name: Its name, such as "claude".
            binary: The program to record. By default, the one on PATH or in claude-agent-sdk. A replay never runs it.
        """
        cli = CassetteCli(name, self._shelf, self._real(name, binary) if self.recording else self._runs)
        self._fakes.callback(cli.close)
        self.on_cli(cli)
        return cli

    def verify(self) -> None:
        """Raise `CassetteMismatch`, once, for the requests so far that were not recorded."""
        __tracebackhide__ = True
        self._shelf.verify()

    def close(self, *, complete: bool = True) -> None:
        """Stop its servers and binaries, then save or give the verdict.

        Args:
            complete: False if the test did not run to its end. Nothing is then saved, and no recording is missed.
        """
        __tracebackhide__ = True
        if self._is_closed:
            return
        self._is_closed = True
        self._fakes.close()
        if not self.recording:
            self._shelf.verify(self._unused() if complete else ())
        elif complete and (self._saved or self.path.exists()):
            if "mcpServers" not in self.ignore:
                _refuse_tools_over_http(self._saved)
            write_cassette(self.path, self._saved)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        __tracebackhide__ = True
        self.close(complete=error_type is None)

    @cached_property
    def _shelf(self) -> Shelf:
        return Shelf(self.path, self._saved, self.ignore, self._passed_over)

    @cached_property
    def _answers(self) -> Answers:
        return Answers(self._shelf)

    @cached_property
    def _runs(self) -> Runs:
        return Runs(self._shelf)

    def _real(self, name: str, binary: str | os.PathLike[str] | None) -> str:
        """A fake is never taken for the real program, unless it is asked for by its path."""
        if binary and os.sep in os.fspath(binary) and (found := shutil.which(os.fspath(binary))):
            return os.path.abspath(found)
        return str(find_real(name, binary))

    def _unused(self) -> Iterator[str]:
        for saved in self._saved:
            request = saved.request
            is_optional = request.argv in VERSION_QUERIES or is_lookup(request.method, request.path)
            if not (is_optional or saved in self._shelf.played):
                yield f"The recording {saved.path} was never used: {_gist(saved)}"


def _refuse_tools_over_http(saved: list[Saved]) -> None:
    """Their calls pass the pipes by, so a replay would neither run them nor notice that their results had changed."""
    for each in saved:
        for said in each.request.stdin:
            match said.line:
                case {"params": {"mcpServers": list(servers)}} if re.search(r"//(127\.|localhost)", str(servers)):
                    raise ValueError(
                        f"`{each.request.program}` reaches its client's tools over HTTP, which a cassette of a CLI "
                        "cannot replay. Put `cassette.server` behind the real binary, or ignore 'mcpServers' to "
                        "replay without those tools."
                    )


def _gist(saved: Saved) -> str:
    request = saved.request
    if not request.program:
        return f"{request.method} {request.path}, whose last message ends {last_message(request.body)[-200:]!r}."
    lines = (said.line for said in request.stdin)
    texts = (last_message({"messages": [each.get("message")]}) if isinstance(each, dict) else each for each in lines)
    return f"`{request.program}` with {(next(filter(None, texts), None) or ' '.join(request.argv))[-200:]!r}."
