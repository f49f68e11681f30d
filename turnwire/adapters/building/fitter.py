"""What a provider knows of one model: the catalog's facts, the user's, and the lessons of its API's refusals."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from turnwire.adapters.building.fitting import Fitted, fit
from turnwire.adapters.building.mending import Lessons, guesses
from turnwire.adapters.building.parts import fit_history
from turnwire.adapters.building.request import Request
from turnwire.adapters.models.info import ModelInfo
from turnwire.adapters.wire import Wire
from turnwire.blocks.context import context_of
from turnwire.blocks.events import Event, Json, Notice
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.messages import validate
from turnwire.classification.failure import Failure, ProviderError

MAX_MENDS = 10
"""How many times one request is changed by what the API said in refusing it."""
MAX_TOLD = 4096
"""How many notices it remembers having given."""


class Trial(NamedTuple):
    """A `guess` at what a `refusal` meant, on top of the lessons that seem to hold, and the bodies `tried` so far."""

    base: Lessons
    guess: Lessons
    refusal: str
    tried: frozenset[int]

    @property
    def lessons(self) -> Lessons:
        return self.base.joined(self.guess)


class Fitter:
    """Fits requests to one model, and remembers what that takes. With no `wire`, it leaves them as they are."""

    def __init__(self, info: ModelInfo, wire: Wire | None) -> None:
        self.info = info
        self._wire = wire
        self._lessons = Lessons()
        self._told: set[object] = set()

    def fit(self, request: Request, trial: Trial | None = None) -> Fitted:
        """Fit a request, also to the lessons of a `trial` that are not yet proven. Raises ValueError."""
        request = self._with_context(request)
        if self._wire is None:
            return Fitted(request, {})
        if self._wire.is_cli:  # It sees to its model's settings by itself.
            history, notices = fit_history(request.history, ModelInfo(model=self._wire.dialect), self._wire)
            return Fitted(replace(request, history=history, info=self.info), notices)
        if not trial:
            return fit(request, self.info, self._wire, self._lessons.left_out)
        fitted = fit(request, self.info.overridden(trial.lessons.facts), self._wire, trial.lessons.left_out)
        if self._told.issuperset(fitted.notices) and trial.guess.facts:  # It changes only how the request is spelled.
            facts = ", ".join(f"{name}={value!r}" for name, value in trial.guess.facts.items())
            fitted.notices[facts] = (
                f"The API refused a request for {self.info.model}, which is now sent as for {facts}."
            )
        return fitted

    def mend(
        self, request: Request, trial: Trial | None, failure: Failure, body: Callable[[Request], Json]
    ) -> Trial | None:
        """The next trial for a request that was refused, or None if no guess gives a `body` that was not yet tried."""
        if not (self._wire and self._wire.build) or (trial and len(trial.tried) > MAX_MENDS):
            return None
        known = self._lessons
        if trial:  # A guess after which the same refusal came back was wrong.
            known = trial.base if trial.refusal == failure.message else trial.lessons
        request, start = self._with_context(request), Trial(known, Lessons(), failure.message, frozenset())
        with suppress(ValueError, ProviderError):  # It was we who refused it.
            sent = self.fit(request, start).request
            tried = (trial.tried if trial else start.tried) | {hash(dumps(refused := body(sent)))}
            for guess in guesses(failure, request.history, sent, refused, self._wire, len(tried)):
                with suppress(ValueError, ProviderError):
                    key = hash(dumps(body(self.fit(request, start._replace(guess=guess)).request)))
                    if key not in tried:
                        return start._replace(guess=guess, tried=tried | {key})
        return None

    def _with_context(self, request: Request) -> Request:
        try:
            context = context_of(request.history, self._wire.dialect if self._wire else None, self.info.host)
        except (AttributeError, KeyError, TypeError):
            validate(request.history)
            raise
        return request if context is request.history else replace(request, history=context)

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
