"""What a provider knows of one model: the catalog's facts, the user's, and the lessons of its API's refusals."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from turnwire.adapters.building.fitting import Fitted, fit
from turnwire.adapters.building.mending import Lessons, guesses
from turnwire.adapters.building.parts import fit_history
from turnwire.adapters.building.request import Request
from turnwire.adapters.models.info import ModelInfo
from turnwire.adapters.wire import Wire
from turnwire.blocks.events import Event, Json, Notice
from turnwire.classification.failure import Failure, ProviderError

MAX_TOLD = 4096
"""How many notices it remembers having given."""


class Fitter:
    """Fits requests to one model, and remembers what that takes. With no `wire`, it leaves them as they are."""

    def __init__(self, info: ModelInfo, wire: Wire | None) -> None:
        self.info = info
        self._wire = wire
        self._lessons = Lessons()
        self._told: set[object] = set()

    def fit(self, request: Request, trial: Lessons | None = None) -> Fitted:
        """Fit a request, also to a `trial` of lessons that are not yet proven. Raises ValueError."""
        if self._wire is None:
            return Fitted(request, {})
        if self._wire.is_cli:  # It sees to its model's settings by itself.
            history, notices = fit_history(request.history, ModelInfo(model=self._wire.dialect), self._wire)
            return Fitted(replace(request, history=history), notices)
        info = self.info.overridden(trial.facts) if trial else self.info
        return fit(request, info, self._wire, (trial or self._lessons).left_out)

    def mend(
        self, request: Request, sent: Request, trial: Lessons | None, failure: Failure, body: Callable[[Request], Json]
    ) -> Lessons | None:
        """The next trial for a request that was refused as `sent`, or None if no guess would change its `body`."""
        if not (self._wire and self._wire.build):
            return None
        known = self._lessons.joined(trial or Lessons())
        with suppress(ProviderError):  # It was our own builder that refused it.
            refused = body(sent)
            for guess in guesses(failure, request.history, sent, refused, self._wire):
                with suppress(ValueError, ProviderError):
                    if body(self.fit(request, trial := known.joined(guess)).request) != refused:
                        return trial
        return None

    def learn(self, lessons: Lessons) -> None:
        self._lessons = self._lessons.joined(lessons)
        self.info = self.info.overridden(lessons.facts)

    def untold(self, notices: Mapping[Any, str]) -> list[Event]:
        """Those of these notices that it has not given yet."""
        if len(self._told) > MAX_TOLD:
            self._told.clear()
        events: list[Event] = [Notice(text) for key, text in notices.items() if key not in self._told]
        self._told.update(notices)
        return events
