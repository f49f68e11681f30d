"""What the parsers of transcripts share. A transcript has no line that ends it, so its last lines must show that."""

from abc import abstractmethod
from typing import Literal

from turnwire.adapters.parsing.parser import WRONG_SHAPE, Parser
from turnwire.blocks.events import Json
from turnwire.classification.failure import Failure, provider_failure

Phase = Literal["started", "asked", "busy", "done"]
"""How a turn stands after a line: the CLI has begun a new one, the user has spoken, or the agent works or rests."""


class TranscriptParser(Parser):
    """Reads one turn. Each release of a CLI adds kinds of line for its own books, so unknown ones are only kept."""

    _phase: Phase | None = None

    @staticmethod
    @abstractmethod
    def phase_of(line: Json) -> Phase | None:
        """Say how the turn stands after a line of any shape, or give None if the line does not change that."""

    @abstractmethod
    def read(self, line: Json) -> None:
        """Tell the tracker what a line says."""

    def translate(self, frame: Json) -> None:
        self._phase = self.phase_of(frame) or self._phase
        try:
            self.read(frame)
        except WRONG_SHAPE as error:  # Each line stands by itself, so the rest of the turn can still be read.
            self.tracker.find("unreadable", f"This line has a shape that is not known ({error!r}).")
            self.tracker.keep(frame)

    def prompt(self, text: str) -> None:
        self.tracker.notice(f"User: {text}")

    def _missing_ending(self) -> Failure | None:
        if self._phase == "done":
            return None
        return provider_failure("PROVIDER_STREAM_CUT", "The file holds no answer to this turn. Is it still running?")
