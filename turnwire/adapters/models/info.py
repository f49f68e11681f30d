"""What one model takes, where one vendor serves it. The defaults say that nothing is known, and change no request."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

import msgspec

from turnwire.adapters.models.prices import Listing, checked_price, cost_of, list_price
from turnwire.blocks.events import Usage
from turnwire.blocks.tracker import Charge

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
When = Literal["always", "without_reasoning", "never"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelInfo:
    """Describes what a model takes. It is `provider.info`, and `tw.provider(..., info={...})` overrides any field.

    Attributes:
        model: The name by which the facts were found. Set it for a deployment whose own name tells nothing.
        vendor: Who serves it, if that is known.
        window: The tokens of input and output that one request can hold. Here as below, None is unknown.
        max_output: The largest `max_tokens`.
        stated_price: What `info={"price": ...}` gave.
        host: Where requests go. A cloud or a reseller that is known by its address has prices of its own.
        efforts: The efforts that it takes, with "none" if its reasoning can be turned off. Empty if it takes none.
        budgets: The least and the most tokens that it takes as a budget for reasoning, if it takes a budget.
        only_budgets: Each of its `efforts`, other than "none", has to be sent as a budget.
        reasons_unasked: It reasons when the request says nothing of reasoning.
        reasoning_off: Claude's type of `thinking` for the effort "none".
        reasoning_field: What sets its reasoning on Chat Completions: an effort, OpenRouter's object, or a switch.
        effort_with_thinking: `reasoning_effort` goes beside the switch.
        binds_reasoning: Its signed reasoning is valid only after the very prefix that it was written after.
        refuses: The settings that it does not take, by our names, such as "temperature" or "stop".
        refuses_when_reasoning: Those that it does not take while it reasons.
        temperature_or_top_p: It takes either, but not both.
        top_p_when_greedy: It takes `top_p` at a temperature of 0, where that has no effect.
        max_temperature: The highest `temperature`.
        max_stops: How many texts `stop` may hold.
        limit_field: How Chat Completions spells `max_tokens` for it.
        least_output: The smallest `max_tokens`.
        default_output: The limit that we send where the wire demands one.
        max_whole_output: The largest limit with which Anthropic's SDK asks it for a reply that is not streamed.
        tools: When it takes functions. Without an effort, it may still reason unasked.
        forced_call: When `tool_choice` may demand a call.
        reasons_before_forced_call: It still reasons when `tool_choice` demands a call.
        strict_tools: A tool may be marked `strict`.
        property_names: A regular expression that each parameter's name must match.
        output: How structured output is asked for: by an enforced schema, by JSON mode and words, or by words alone.
        output_with_tools: Where false, only words will do beside tools.
        schema_limits: How many optional parameters, and how many with a union of types, its enforced schemas may have
            in all.
        media: The types of image and file that it takes, such as "image/png" or "audio/*". Empty for only text.
        urls: The types among `media` that it fetches from a URL.
        max_image_bytes: The size of the largest image, in base64.
        max_file_bytes: The same for a file.
        media_in_results: A call's result may hold media, on a wire that has a place for it. Else they follow in a
            user's message.
        system: Where a system message may stand. None leaves it to the wire. Elsewhere, it is sent as the user's.
        alternates: A user's message may follow neither another, nor a call's result.
        caches_instructions: The Responses API caches its `instructions`. Where false, the system text has to lead the
            input.
        cache_marks: It takes marks that say how far to cache. Other models cache unasked, or not at all.
        cache_lifetimes: The lifetimes that a cache can be asked for, shortest first, such as "5m", "1h" or "24h".
        signs_calls: Each reply's first call must come back with a signature, as Gemini 3 demands.
        converse_form: How Converse's `additionalModelRequestFields` are spelled: in a maker's own way, or with this for
            the effort.
        result_status: Converse may mark its calls' results as errors. Else their text says so.
    """

    model: str = ""
    vendor: str | None = None
    window: int | None = None
    max_output: int | None = None
    stated_price: Mapping[str, Any] | None = None
    host: str | None = field(default=None, compare=False)

    efforts: tuple[Effort, ...] | None = None
    budgets: tuple[int, int] | None = None
    only_budgets: bool = False
    reasons_unasked: bool = False
    reasoning_off: str = "disabled"
    reasoning_field: Literal["reasoning_effort", "reasoning", "thinking"] = "reasoning_effort"
    effort_with_thinking: bool = False
    binds_reasoning: bool = False

    refuses: tuple[str, ...] = ()
    refuses_when_reasoning: tuple[str, ...] = ()
    temperature_or_top_p: bool = False
    top_p_when_greedy: bool = True
    max_temperature: float | None = None
    max_stops: int | None = None
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    least_output: int = 1
    default_output: int = 8192
    max_whole_output: int = 21_333

    tools: When | Literal["without_effort"] = "always"
    forced_call: When = "always"
    reasons_before_forced_call: bool = True
    strict_tools: bool = True
    property_names: str | None = None
    output: Literal["schema", "json", "words"] = "schema"
    output_with_tools: bool = True
    schema_limits: tuple[int, int] | None = None

    media: tuple[str, ...] | None = None
    urls: tuple[str, ...] | None = None
    max_image_bytes: int | None = None
    max_file_bytes: int | None = None
    media_in_results: bool = True

    system: Literal["anywhere", "first", "never"] | None = None
    alternates: bool = False
    caches_instructions: bool = True
    cache_marks: bool = False
    cache_lifetimes: tuple[str, ...] = ()
    signs_calls: bool = False
    converse_form: Literal["claude", "nova", "reasoning", "reasoning_effort", "reasoning_config"] | None = None
    result_status: bool = True

    @property
    def price(self) -> Mapping[str, Any] | None:
        """US dollars for a million tokens: `input`, `output`, `cache_read`, `cache_write` and so on, or None."""
        return self.stated_price or list_price(Listing(self.model, self.vendor, self.host))

    def cost(self, *usages: Usage | Charge) -> float | None:
        """Give the US dollars for `usages`, each that of one request to this model, or None if that is unknown."""
        charges = (each if isinstance(each, Charge) else Charge(each) for each in usages)
        return cost_of(charges, Listing(self.model, self.vendor, self.host), self.stated_price)

    def overridden(self, facts: Mapping[str, Any]) -> Self:
        """This, with other `facts` for some of its fields."""
        return replace(self, **facts)


UNKNOWN = ModelInfo()


def checked_info(given: Mapping[str, Any]) -> dict[str, Any]:
    """A user's `info=`, as fields of `ModelInfo`. Raises TypeError for one that there is not, or of the wrong type."""
    types = {field.name: field.type for field in fields(ModelInfo) if field.name != "stated_price"}
    facts: dict[str, Any] = {}
    for name, value in given.items():
        if name == "price":
            facts["stated_price"] = None if value is None else checked_price(value)
        elif name not in types:
            raise TypeError(f"info= has no field {name!r}. Its fields are {', '.join(sorted([*types, 'price']))}.")
        else:
            try:
                facts[name] = msgspec.convert(value, types[name])
            except msgspec.ValidationError as error:
                raise TypeError(f"info= cannot have {value!r:.80} as its {name}: {error}.") from None
    return facts
