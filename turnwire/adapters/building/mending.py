"""What an API's refusal teaches about its model, so that the request can be fitted again and sent.

A refusal is prose, so each reading of it is only a guess. A guess is kept once a request that it shaped is accepted.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from turnwire.adapters.building.fitting import is_reasoning, schema_key
from turnwire.adapters.building.parts import NOTHING, Key, LeftOut, anchor, new_message, pieces, reasoning_key
from turnwire.adapters.building.request import BUDGETS, Request, effort_of, is_forced, wire_settings
from turnwire.adapters.models.claude import PROPERTY_NAMES
from turnwire.adapters.wire import Wire
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.media import is_image
from turnwire.blocks.messages import History, is_media
from turnwire.classification.failure import Failure

MAX_LEFT_OUT = 256
"""How many refused images, files and pieces of reasoning are remembered for a model."""
_MAX_TEXT = 4096
_ONE_BY_ONE = 5
"""After so many tries, earlier media are no longer left out piece by piece, but all at once."""
_REFUSALS = ("PROVIDER_BAD_REQUEST", "PROVIDER_NOT_FOUND", "PROVIDER_PERMISSION")
_EFFORT = "|".join(BUDGETS)
_UNSUPPORTED = (
    r"(not|n't) (be )?(support|enabled|permitted|allowed|available|accept|compatible)|unsupported|unavailable"
    r"|unknown (param|field|name|variant|arg)|unrecogni[sz]ed|unexpected|deprecated|extra(neous| input)|no longer"
)
_OUT_OF_RANGE = r"above max|below min|between|range|greater than|less than|[<>]="
_MEDIA = r"image|audio|video|vision|multimodal|\bpdf|\bfile|document|media|mime|download|content must be a string"
# From DeepSeek, Mistral, OpenAI, Baseten, llama.cpp, OpenRouter, Groq and the hosts behind Hugging Face.
_TEXT_ONLY = (
    r"unknown variant .image_url|(image input|image_url|vision|multimodal inputs?) (is |are )?not (enabled|support)"
    r"|(not|n't|that) support (image(_url| input|s\b| content)|vision|multimodal)|not a multimodal|must be a string"
)
_STALE = r"signature|encrypted|reasoning_details|of type .reasoning|item with id .rs_|thinking. (or|blocks?) .*modif"
_FORMAT = (
    r"response_?format|json_?schema|output_?config(?!.effort)|text\.format|response.?mime|structured.out|json mode"
)
_FIXED = r"only .*(allowed|supported)|may only|must be unset|cannot be (set|used|specified)|should not be"


class Lessons(NamedTuple):
    """What a provider has learnt of a model from its API."""

    facts: Mapping[str, Any] = {}
    """Fields of `ModelInfo`."""
    left_out: LeftOut = NOTHING

    def joined(self, later: "Lessons") -> "Lessons":
        kept = list(self.left_out - later.left_out)[: max(MAX_LEFT_OUT - len(later.left_out), 0)]
        return Lessons({**self.facts, **later.facts}, later.left_out.union(kept))


def guesses(failure: Failure, history: History, sent: Request, body: Json, wire: Wire, tries: int) -> Iterator[Lessons]:
    """What the refusal of `sent` may mean, the likeliest first. `history` is the conversation before it was fitted."""
    is_too_large = failure.status == 413 and "token" not in failure.message.lower()  # Only media weigh so much.
    if failure.code not in _REFUSALS and not is_too_large:
        return
    error = failure.native.get("error", failure.native) if isinstance(failure.native, dict) else None
    details = [error.get("param"), error.get("metadata")] if isinstance(error, dict) else []
    said = " ".join([failure.message, *(str(detail) for detail in details if detail)])[:_MAX_TEXT]
    # A URL or the model's name may hold any word or number.
    text = re.sub(r"\w+://\S+", "", said.replace(sent.info.model, "")).lower()
    if re.search(_STALE, text) and "block_binding:" not in text:
        keys = (reasoning_key(history, place) for place in reversed(range(len(history))))
        yield _without(history, islice(filter(None, keys), 1))
    yield from (Lessons(facts) for facts in _facts(text, sent, body, wire))
    if sent.output_schema is not None and re.search(rf"{_FORMAT}|schema|grammar", text):
        yield Lessons(left_out=frozenset([schema_key(sent)]))
    if is_too_large or re.search(_MEDIA, text):
        yield from _media(said, history, sent, body, wire, tries)


def _facts(text: str, sent: Request, body: Json, wire: Wire) -> Iterator[Json]:
    def says(pattern: str) -> re.Match[str] | None:
        return re.search(pattern, text)

    info = sent.info
    if says("block_binding|anthropic.beta|adaptive"):
        yield {"binds_reasoning": False}
    yield from _settings(text, sent, wire)
    if says("tool_?choice|function.?calling.?(config|mode)") and is_forced(sent.tool_choice):
        if says("thinking|reasoning") and info.forced_call == "always":
            yield {"forced_call": "without_reasoning", "reasons_unasked": True}
        yield {"forced_call": "never"}
    if says("tools with reasoning"):
        yield {"tools": "without_reasoning", "reasons_unasked": True}
    if says("summar(y|ies)") and says("reasoning"):  # OpenAI gives them only to organisations that it has verified.
        yield {"refuses": (*info.refuses, "reasoning_summary")}
    if says("effort|thinking|reasoning|budget|encrypted content is not supported"):
        yield from _reasoning(text, sent)
    if says(r"max.?(output.?|completion.?|new.?)?tokens|maximum tokens"):
        yield from _limit(text, sent, body)
    if says(_FORMAT) and says(_UNSUPPORTED) and not says("schema.*(context=|property|keyword|contains|feature)"):
        if says(r"\btools?\b|function"):
            yield {"output_with_tools": False}
        yield from ({"output": way} for way in ("json", "words") if way == "words" or wire.dialect.startswith("openai"))
    if says("property keys should match"):
        yield {"property_names": PROPERTY_NAMES}
    if says("strict|schema"):
        yield {"strict_tools": False}
    if says("roles? must alternate|expected last role|after role .tool|in the same turn"):
        yield {"alternates": True, "system": info.system if info.system == "never" else "first"}
    if says(r"system (message|role|prompt)|'system'|developer instruction|role .system"):
        yield from ({"system": where} for where in ("first", "never"))
    if says("cache_?(control|point)|prompt_cach|prompt caching"):
        yield from ({"cache_lifetimes": ()}, {"cache_lifetimes": (), "cache_marks": False})
    if says("the status field"):
        yield {"result_status": False}
    if says("stream_options"):
        yield {"refuses": (*info.refuses, "stream_options")}


def _settings(text: str, sent: Request, wire: Wire) -> Iterator[Json]:
    """A setting that the refusal names, in our spelling or the wire's."""
    info, given = sent.info, [*wire_settings(sent), *(["temperature"] if sent.temperature is not None else ())]
    found = {}
    for name in given:
        spellings = {name, (wire.settings.get(name) or name).rpartition(".")[2].lower(), name.partition("_")[2] or name}
        words = "|".join(each.replace("_", "[_ ]?") for each in spellings if len(each) > 3 and each != "tool_calls")
        if match := re.search(rf"(?<![a-z])({words})(?![a-z])", text):
            found[name] = match.start()
    if found.keys() >= {"temperature", "top_p"} and re.search("both|only one", text):
        yield {"temperature_or_top_p": True}
    elif re.search(_OUT_OF_RANGE, text) and not re.search("only", text):
        # Any other value that is out of range is the user's mistake, and says nothing of the model.
        numbers = [float(number) for number in re.findall(r"(?<![\w.])[12](?:\.\d)?", text)]
        if "temperature" in found and (bounds := [number for number in numbers if number < (sent.temperature or 0)]):
            yield {"max_temperature": max(bounds)}
    elif re.search(f"{_UNSUPPORTED}|{_FIXED}", text) and (name := min(found, key=found.__getitem__, default=None)):
        if sent.reasoning is not None and is_reasoning(sent):
            yield {"refuses_when_reasoning": (*info.refuses_when_reasoning, name)}
        yield {"refuses": (*info.refuses, name)}


def _reasoning(text: str, sent: Request) -> Iterator[Json]:
    asked, info = sent.reasoning, sent.info
    if isinstance(asked, dict):
        return
    if asked is not None:
        effort, known = effort_of(asked), tuple(BUDGETS) if info.efforts is None else info.efforts
        listed = re.search(r"(supported (values|levels|types)|one of|should be|must be|valid values)(.*)", text, re.S)
        if listed and (efforts := re.findall(rf"\b({_EFFORT})\b", listed[3])):
            yield {"efforts": tuple(each for each in BUDGETS if each in efforts), "only_budgets": False}
        if found := re.search(r"between (\d+) and (\d+)", text):
            yield {"budgets": (int(found[1]), int(found[2]))}
        if "adaptive" in text:  # Claude names it both where it is missing and where it is needed.
            budgets = None if isinstance(asked, int) else (1024, BUDGETS["max"])
            yield {"budgets": budgets, "only_budgets": bool(budgets)}
        if re.search(r"thinking.?level", text) and not re.search(rf"\b{effort}\b", text):
            yield {"budgets": (128, BUDGETS["xhigh"]), "only_budgets": True}
        if effort == "none" or re.search(rf"\b{effort}\b", text):
            yield {"efforts": tuple(each for each in known if each != effort)}
    if re.search(_UNSUPPORTED, text):
        yield {"efforts": (), "budgets": None, "only_budgets": False, "reasons_unasked": False}


def _limit(text: str, sent: Request, body: Json) -> Iterator[Json]:
    if re.search(_UNSUPPORTED, text):
        yield {"limit_field": "max_tokens" if "max_completion_tokens" in body else "max_completion_tokens"}
    if least := re.search(r">= (\d{1,3})\b", text):
        yield {"least_output": int(least[1])}
    if re.search(r"\binput\b|prompt|messages", text):  # What is left of a window says nothing of the model.
        return
    limit = sent.max_tokens or body.get("max_tokens") or 0
    if lower := [number for each in re.findall(r"\b\d{3,7}\b", text) if 512 <= (number := int(each)) < limit]:
        yield {"max_output": max(lower) - ("exclusive" in text)}  # Gemini's range ends in "65537 (exclusive)".


def _media(said: str, history: History, sent: Request, body: Json, wire: Wire, tries: int) -> Iterator[Lessons]:
    new, taken = new_message(history), wire.media if sent.info.media is None else sent.info.media
    everything = [piece for piece in pieces(history) if is_media(piece.part)]
    old = [piece for piece in everything if piece.place != new]
    place = said + _pointed_at(said, body)
    # Gemini names the upload `files/abc` as "File abc".
    named = [piece for piece in everything if piece.source.removeprefix("files/") in place]
    if re.search(_TEXT_ONLY, said.lower()) and any(is_image(piece.part) for piece in everything):
        yield Lessons({"media": tuple(kind for kind in taken or () if not kind.startswith(("image/", "*")))})
    elif any(piece.place != new for piece in named) or not named:
        # What the model has answered was once accepted, so it is the last to be suspected.
        answered = max((at for at, message in enumerate(history) if message["role"] == "assistant"), default=0)
        suspects = named or [piece for piece in old if piece.place > answered]
        for each in (suspects, old) if tries <= _ONE_BY_ONE else (old,):
            yield _without(history, (piece.key for piece in each if piece.place != new))


def _without(history: History, keys: Iterable[Key]) -> Lessons:
    where = anchor(history, len(history) - 1)
    return Lessons(left_out=frozenset((key, where) for key in keys))


def _pointed_at(said: str, body: Json) -> str:
    """The part of the body that a path such as `messages.2.content.0` or `input[4].content[0]` names, as JSON."""
    if not (path := re.search(r"\b(messages|input|contents)(\.\d|\[\d)[\w.\[\]]*", said)):
        return ""
    value: Any = body
    for key in re.findall(r"\w+", path[0]):
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict):
            value = value.get(key, value)  # Anthropic's paths also name each block's type.
    return dumps(value)
