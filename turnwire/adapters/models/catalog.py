"""Finding what a model takes from its name, its vendor and the wire on which it is reached."""

import re
from functools import lru_cache

from turnwire.adapters.models import claude, gemini, hosts, openai, others
from turnwire.adapters.models.info import ModelInfo
from turnwire.adapters.models.rules import Family, Served, Version, facts_of

FAMILIES = (claude.CLAUDE, *openai.FAMILIES, gemini.GEMINI, gemini.GEMMA, *others.FAMILIES)

# 4, 4.5, 4-5 and Fireworks' 4p5. Neither a date nor a size, such as 8b, is part of a version.
_VERSION = r"(\d\d?)(?![\db])(?:[.p](\d\d?)|-(\d\d?)\b(?!\.\d+b))?"


@lru_cache(maxsize=512)
def info_for(model: str, vendor: str | None, dialect: str | None) -> ModelInfo:
    """The facts of the model's family, as this vendor serves it. `vendor` is None for a server that we do not know."""
    name = _plain(model)
    family, version = _family_of(name)
    if family is None and dialect == "gemini":  # Such as a tuned model's endpoint.
        family, version = gemini.GEMINI, gemini.GEMINI.unversioned
    rules = (*hosts.DEFAULTS, *(family.rules if family else ()), *hosts.OVERRIDES)
    facts = facts_of(Served(name, version, vendor or "unknown", dialect), rules)
    if vendor == "openrouter":
        facts = hosts.through_openrouter(facts)
    elif dialect == "converse":
        facts = hosts.through_converse(facts)
    return ModelInfo(model=model, vendor=vendor, **facts)


def _plain(model: str) -> str:
    """The name without the words that its owner chose: a path, an ARN's account, or a fine-tune's suffix."""
    name = re.split(r"[/\\]", model.lower().rstrip("/"))[-1].replace("_", "-")
    name = name.split(":")[1] if name.startswith("ft:") else name
    return re.sub(r"\b((?:gpt|claude|gemini|sonnet|opus|haiku)-[2-9])(\d)\b", r"\1.\2", name)  # Azure's gpt-35, gpt-41.


def _family_of(name: str) -> tuple[Family | None, Version | None]:
    """The family that is named first, since a distilled model is also named after its teacher, and the version."""
    found = [(match, each) for each in FAMILIES if (match := re.search(rf"\b(?:{each.stem})", name))]
    if not found:
        return None, None
    stem, family = min(found, key=lambda pair: pair[0].start())
    number = re.match(_VERSION, name[stem.end() :])
    return family, (int(number[1]), int(number[2] or number[3] or 0)) if number else family.unversioned
