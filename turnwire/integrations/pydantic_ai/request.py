"""pydantic-ai's settings and tools, as a request."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import CompactionPart, InstructionPart, ModelMessage, ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ToolChoice, ToolOrOutput
from pydantic_ai.tools import ToolDefinition

from turnwire.adapters.building.request import Request, ToolSpec, merged, present, text_part
from turnwire.adapters.provider import Provider
from turnwire.adapters.wires.openai_chat.fields import JSON_MODE
from turnwire.blocks.events import Json
from turnwire.blocks.messages import Message
from turnwire.integrations.bridge.answer import RECORD
from turnwire.integrations.bridge.history import said
from turnwire.integrations.bridge.settings import dialect_of, in_camel_case, takes, takes_forced_call, with_settings
from turnwire.integrations.pydantic_ai.messages import has_cache_point
from turnwire.integrations.pydantic_ai.native_tools import NativeTools

_PREFIXES = {"anthropic": "anthropic_", "openai-chat": "openai_", "openai-responses": "openai_", "gemini": "google_"}
_RENAMED = {"text_verbosity": "verbosity", "video_resolution": "media_resolution"}
_NOT_FOR_THE_API = ("timeout", "max_retries", "request_timeout", "first_event_timeout", "framing_announcement")
_NO_REASONING = ("none", {"type": "disabled"}, {"thinkingBudget": 0})
_INCLUDES = {
    "openai_include_code_execution_outputs": "code_interpreter_call.outputs",
    "openai_include_web_search_sources": "web_search_call.action.sources",
    "openai_include_web_search_results": "web_search_call.results",
    "openai_include_file_search_results": "file_search_call.results",
}
_JSON_MODES: dict[str, Json] = {
    "openai-chat": {"response_format": JSON_MODE},
    "openai-responses": {"text": {"format": JSON_MODE}},
    "gemini": {"generationConfig": {"responseMimeType": "application/json"}},
}
_TIERS: dict[str, Json] = {
    "anthropic": {"auto": "auto", "default": "standard_only"},
    "gemini": {"auto": None, "default": "standard", "flex": "flex", "priority": "priority"},
}
_VERTEX_TIERS = {
    **dict.fromkeys(("auto", "default", "pt_then_on_demand"), (None, None)),
    **{name: (None, tier) for tier in ("flex", "priority") for name in (tier, f"pt_then_{tier}")},
    **{f"{tier}_only": ("shared", tier) for tier in ("flex", "priority")},
    "pt_only": ("dedicated", None),
    "on_demand": ("shared", None),
}
_VERTEX_HEADERS = ("x-vertex-ai-llm-request-type", "x-vertex-ai-llm-shared-request-type")


class RequestMaker:
    """Makes one request. Each step takes the settings that it honours, and any that are left are warned of."""

    def __init__(
        self,
        model: Provider,
        profile: ModelProfile,
        messages: Sequence[ModelMessage],
        settings: Json,
        parameters: ModelRequestParameters,
        history: list[Message],
        instructions: Sequence[InstructionPart],
    ) -> None:
        """`history` is `messages` in our form. It is changed in place."""
        self._model, self._dialect = model, dialect_of(model)
        self._profile = profile
        self._messages = messages
        self._parameters = parameters
        self._settings = {name: value for name, value in settings.items() if name not in _NOT_FOR_THE_API}
        self._history, self._instructions = history, instructions
        self._prompts = sum(1 for _ in takewhile(lambda message: message["role"] == "system", history))
        """How many system prompts open the history."""
        self._prefix_lifetime: object = None
        self._needs_system_in_history = False
        self._tools, self._settings["tool_choice"] = _tools_of(model, settings.get("tool_choice"), parameters)
        self._unsent: Json = {}
        self._is_stored = False

    def make(self) -> Request:
        settings, parameters, history = self._settings, self._parameters, self._history
        settings["stop"] = settings.pop("stop_sequences", None)
        thinking = parameters.thinking
        settings["reasoning"] = ("medium" if thinking else "none") if isinstance(thinking, bool) else thinking
        self._cache()
        self._tier()
        native = NativeTools(self._model, self._profile, settings, parameters)
        native_tools = native.spelled(self._tools, history)
        self._unsent |= native.unsent
        match self._dialect:
            case "anthropic":
                self._anthropic(native_tools)
            case "gemini":
                self._gemini(native_tools)
            case "openai-chat" | "openai-responses":
                self._openai()
        if parameters.output_mode == "prompted" and not (native_tools or self._is_stored):
            self._json_mode()
        self._by_the_apis_names()
        output = parameters.output_object if parameters.output_mode == "native" else None
        system = self._place_instructions()
        request = Request(
            history=history,
            system=system,
            tools=self._tools,
            native_tools=native_tools,
            output_schema=_schema_of(output) if output else None,
            other_settings=self._unsent,
            is_stored=self._is_stored,
        )
        return with_settings(request, self._model, settings)

    def _by_the_apis_names(self) -> None:
        """Most of a provider's own settings are a field's name after a prefix."""
        prefix = _PREFIXES.get(self._dialect)
        for name in [name for name in self._settings if prefix and name.startswith(prefix)]:
            field = name.removeprefix(prefix or "")
            if takes(self._model, field := _RENAMED.get(field, field)):
                self._settings[field] = self._settings.pop(name)

    def _json_mode(self) -> None:
        """The schema is in the instructions, and a model that we know can at least be held to JSON."""
        info = self._model.info
        if self._dialect == "gemini" and (self._tools or self._profile.get("supports_image_output")):
            return
        if info.window and info.output != "words" and info.vendor in (None, "openai", "google", "vertex"):
            self._add_to_body(_JSON_MODES.get(self._dialect, {}))
            if self._dialect == "openai-responses":  # It looks for the word in the input alone.
                self._needs_system_in_history = True

    def _cache(self) -> None:
        cache = self._parameters.cache
        if isinstance(cache, dict):  # It asks for the fixed prefix alone.
            self._prefix_lifetime = cache.get("retention", True)
        else:
            self._settings["cache"] = cache or has_cache_point(self._messages)

    def _place_instructions(self) -> str | None:
        """The request's `system`, unless the instructions have to stand in the history.

        They follow the system prompts, and a cache's mark comes before the first that can change from run to run.
        """
        instructions, at = self._instructions, self._prompts
        has_own_field = self._model.is_cli or self._dialect == "openai-responses"
        is_marked = self._prefix_lifetime and not (self._model.is_cli or self._is_stored)
        if not (is_marked or self._needs_system_in_history or (at and not has_own_field)):
            return _joined(instructions) or None
        fixed = list(takewhile(lambda part: not (is_marked and part.dynamic), instructions))
        texts = _joined(fixed), _joined(instructions[len(fixed) :])
        self._history[at:at] = [said("system", [text_part(text)]) for text in texts if text]
        if is_marked and (end := at + bool(texts[0])):
            _mark(self._history[end - 1], self._prefix_lifetime)
        return None

    def _tier(self) -> None:
        settings = self._settings
        if self._model.vendor == "vertex" and self._dialect == "gemini":
            tier = settings.pop("google_cloud_service_tier", settings.pop("service_tier", "auto"))
            headers = present(**dict(zip(_VERTEX_HEADERS, _VERTEX_TIERS[tier], strict=True)))
            settings["extra_headers"] = headers | (settings.get("extra_headers") or {})
        elif (tiers := _TIERS.get(self._dialect)) and (tier := settings.pop("service_tier", None)):
            (settings if tier in tiers else self._unsent)["service_tier"] = tiers.get(tier, tier)

    def _anthropic(self, native_tools: list[Json]) -> None:
        settings, pop = self._settings, self._settings.pop
        settings["reasoning"] = pop("anthropic_thinking", None) or settings["reasoning"]
        summary = {True: "summarized", False: "omitted"}.get(pop("thinking_summary", None))
        if (display := pop("anthropic_thinking_display", summary)) and self._reasons():
            is_unasked = settings["reasoning"] is None
            self._add_to_body({"thinking": present(type="adaptive" if is_unasked else None, display=display)})
        if lifetime := pop("anthropic_cache", None):
            settings["cache_control"] = _cache_control(lifetime)
        if lifetime := pop("anthropic_cache_instructions", None):
            self._prefix_lifetime = lifetime
        if (lifetime := pop("anthropic_cache_messages", None)) and self._history:
            _mark(self._history[-1], lifetime)
        if (lifetime := pop("anthropic_cache_tool_definitions", None)) and self._tools:
            self._tools[-1].options["cache_control"] = _cache_control(lifetime)
        for tool in self._tools if pop("anthropic_eager_input_streaming", None) else ():
            tool.options["eager_input_streaming"] = True
        if pop("anthropic_cache_diagnostics", None):
            last = self._last_response()
            self._add_to_body({"diagnostics": {"previous_message_id": last and last.provider_response_id}})
        container = pop("anthropic_container", None)
        if container is None and any(tool.get("name") == "code_execution" for tool in native_tools):
            container = self._latest("container_id")
        settings["container"] = container or None
        if pop("citations", None) and self._parameters.output_mode == "text":
            parts: list[Any] = [part for message in self._history for part in message["content"]]
            for media in (each for part in parts for each in part.get("parts", [part])):
                if media["type"] == "file":
                    media["fields"] = {"anthropic": {"citations": {"enabled": True}}} | media.get("fields", {})

    def _gemini(self, native_tools: list[Json]) -> None:
        settings = self._settings
        settings.pop("citations", None)  # It cites unasked.
        if config := settings.pop("google_thinking_config", None):
            settings["reasoning"] = in_camel_case(config)
        if (summary := settings.pop("thinking_summary", None)) is not None and self._reasons():
            settings["include_thoughts"] = summary
        if self._profile.get("supports_image_output"):
            settings["response_modalities"] = ["TEXT", "IMAGE"] if self._parameters.allow_text_output else ["IMAGE"]
        if settings.get("google_cached_content"):  # The cache holds these, and the API refuses them beside it.
            opening = [message for message in self._history if message["role"] == "system"]
            given = {"instructions": self._instructions or opening, "tools": self._tools or native_tools}
            self._unsent |= {name: True for name, value in given.items() if value}
            self._history[:] = [message for message in self._history if message["role"] != "system"]
            self._instructions, self._tools, native_tools[:], settings["tool_choice"] = (), [], [], None
            self._prompts = 0

    def _openai(self) -> None:
        settings, pop = self._settings, self._settings.pop
        pop("citations", None)  # It cites unasked.
        pop("openai_include_raw_annotations", None)  # They always are.
        if pop("openai_send_reasoning_ids", None) is False:
            self._unsent["openai_send_reasoning_ids"] = False
        settings["reasoning"] = pop("openai_reasoning_effort", None) or settings["reasoning"]
        settings["logprobs"] = pop("openai_logprobs", None)
        if pop("openai_cache_instructions", None):
            self._prefix_lifetime = True
        if self._dialect == "openai-chat":
            return
        if (summary := pop("thinking_summary", None)) is not None and self._reasons():
            if summary:
                settings["reasoning_summary"] = "auto"
            elif settings["reasoning"] and "openai_reasoning_summary" not in settings:
                settings["reasoning"] = {"effort": settings["reasoning"]}
        settings["include"] = [value for name, value in _INCLUDES.items() if pop(name, None)] or None
        self._stored_state()

    def _stored_state(self) -> None:
        """Go on from a response or a conversation that OpenAI holds, and send only what it lacks."""
        settings, last = self._settings, self._last_response()
        previous, conversation = (
            settings.pop(f"openai_{name}_id", None) for name in ("previous_response", "conversation")
        )
        if previous and conversation:
            raise UserError("openai_previous_response_id and openai_conversation_id cannot both be set.")
        details = (last.provider_details if last else None) or {}
        if last and any(isinstance(part, CompactionPart) for part in last.parts):
            previous = previous and "auto"  # The compaction stands for all that came before.
        elif last and previous and details.get("stored", RECORD not in details):  # pydantic-ai's own model stores.
            previous, self._is_stored = last.provider_response_id, True
        if last and (held := details.get("conversation_id")):
            is_same_chat = self._messages[-1].conversation_id in (None, last.conversation_id)
            if conversation == held or (conversation == "auto" and is_same_chat):
                conversation, self._is_stored = held, True
        if previous or conversation or settings.get("openai_background"):
            settings.setdefault("openai_store", True)
        settings["previous_response_id"] = None if previous == "auto" else previous
        settings["conversation"] = None if conversation == "auto" else conversation

    def _reasons(self) -> bool:
        reasoning = self._settings["reasoning"]
        return self._model.info.reasons_unasked if reasoning is None else reasoning not in _NO_REASONING

    def _add_to_body(self, fields: Json) -> None:
        self._settings["extra_body"] = merged(fields, self._settings.get("extra_body"))

    def _last_response(self) -> ModelResponse | None:
        last = next((message for message in reversed(self._messages) if isinstance(message, ModelResponse)), None)
        return last if last and last.provider_name == self._model.name else None

    def _latest(self, detail: str) -> Any:
        responses = (message for message in reversed(self._messages) if isinstance(message, ModelResponse))
        return next(filter(None, ((response.provider_details or {}).get(detail) for response in responses)), None)


def _schema_of(output: OutputObjectDefinition) -> Json:
    """Not every API has a field for the output's name or its description, and all read them in the schema."""
    return present(description=output.description) | output.json_schema | present(title=output.name)


def _joined(instructions: Sequence[InstructionPart]) -> str:
    return "\n\n".join(str.__str__(part.content) for part in instructions)


def _mark(message: Any, lifetime: object) -> None:
    if parts := message["content"]:
        parts[-1] = {**parts[-1], "cache": lifetime}


def _cache_control(lifetime: object) -> Json:
    return {"type": "ephemeral", "ttl": "5m" if lifetime is True else lifetime}


def _tools_of(
    model: Provider, choice: ToolChoice, parameters: ModelRequestParameters
) -> tuple[list[ToolSpec], str | None]:
    """A request's `tools` and `tool_choice`."""
    declared = {name: _spec_of(tool) for name, tool in parameters.declared_tool_defs.items()}
    outputs = [tool.name for tool in parameters.output_tools]
    match choice:
        case "required":
            return list(declared.values()), "required"
        case [_, *_]:
            return _among(declared, choice), "required"
        case "none" | []:
            names = outputs
        case ToolOrOutput():
            names = [*choice.function_tools, *outputs]
        case _:
            names = list(declared)
    if not names:  # The tools stay, since the history may hold calls to them.
        return ([], None) if model.is_cli else (list(declared.values()), "none" if declared else None)
    must_call = not parameters.allow_text_output and takes_forced_call(model)
    return _among(declared, names), "required" if must_call else None


def _among(declared: dict[str, ToolSpec], names: list[str]) -> list[ToolSpec]:
    """A name may be absent, since a toolset can offer other tools at each step."""
    if tools := [tool for name, tool in declared.items() if name in names]:
        return tools
    raise UserError(f"tool_choice names {names}, but the tools are {list(declared)}.")


def _spec_of(tool: ToolDefinition) -> ToolSpec:
    return ToolSpec(tool.name, tool.description or "", tool.parameters_json_schema, present(strict=tool.strict or None))
