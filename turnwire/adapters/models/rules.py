"""The form in which facts about models are written: rules, applied in order, each over those before it."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple, get_args

from turnwire.adapters.models.info import Effort

Version = tuple[int, int]

EFFORTS: tuple[Effort, ...] = get_args(Effort)
IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
PDF = "application/pdf"
DOCUMENTS = (PDF, "application/msword", "application/rtf", "application/vnd.*")
PENALTIES = ("presence_penalty", "frequency_penalty")
MB = 2**20


def span(least: Effort, most: Effort) -> tuple[Effort, ...]:
    """The efforts from one to another, both included."""
    return EFFORTS[EFFORTS.index(least) : EFFORTS.index(most) + 1]


class Served(NamedTuple):
    """A model as it is reached. `name` is in lower case, and `vendor` is "unknown" for a server that we do not know."""

    name: str
    version: Version | None
    vendor: str
    dialect: str | None


class Rule:
    """Gives fields of `ModelInfo` to the models that meet all of its conditions.

    A fact replaces an earlier one, except that `refuses` adds to the earlier settings.

    Args:
        named: A regular expression to be found in the model's name.
        unless: One that must not be found there.
        since: The first version. With no `before`, the rule holds for versions that are yet to come.
        before: The first version that is left out. A name with no version meets neither bound.
        at: Vendors, with spaces between.
        on: Dialects, with spaces between.
    """

    def __init__(
        self,
        named: str = "",
        *,
        unless: str = "",
        since: Version | None = None,
        before: Version | None = None,
        at: str = "",
        on: str = "",
        **facts: Any,
    ) -> None:
        self.named, self.unless = named, unless
        self.since, self.before = since, before
        self.vendors, self.dialects = at.split(), on.split()
        self.facts = facts

    def holds_for(self, model: Served) -> bool:
        return (
            (not self.vendors or model.vendor in self.vendors)
            and (not self.dialects or model.dialect in self.dialects)
            and (not self.since or (model.version is not None and model.version >= self.since))
            and (not self.before or (model.version is not None and model.version < self.before))
            and re.search(self.named, model.name) is not None
            and not (self.unless and re.search(self.unless, model.name))
        )


class Family:
    """Models that share a name, and the rules for them.

    Args:
        stem: A regular expression for the family's name, up to where a version would stand.
        unversioned: The version to assume where the name has none.
    """

    def __init__(self, stem: str, *rules: Rule, unversioned: Version | None = None) -> None:
        self.stem, self.rules, self.unversioned = stem, rules, unversioned


def facts_of(model: Served, rules: Iterable[Rule]) -> dict[str, Any]:
    """What the rules say of this model."""
    facts: dict[str, Any] = {}
    for rule in rules:
        if rule.holds_for(model):
            refused = (*facts.get("refuses", ()), *rule.facts.get("refuses", ()))
            facts |= rule.facts | {"refuses": tuple(dict.fromkeys(refused))}
    return facts
