"""pydantic-ai's native tools, in each API's own form."""

from collections.abc import Sequence
from dataclasses import MISSING, fields
from typing import Any, cast

from pydantic_ai import native_tools as ai
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.profiles.anthropic import anthropic_model_profile
from pydantic_ai.profiles.google import google_model_profile
from pydantic_ai.profiles.openai import openai_model_profile

from turnwire.adapters.building.request import ToolSpec, present
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Json
from turnwire.blocks.messages import Message, is_users
from turnwire.integrations.bridge.settings import dialect_of

_EVERYWHERE = (ai.WebSearchTool, ai.CodeExecutionTool)
_TOOLS: dict[str, tuple[type[ai.AbstractNativeTool], ...]] = {
    "anthropic": (*_EVERYWHERE, ai.WebFetchTool, ai.MCPServerTool, ai.MemoryTool, ai.AdvisorTool),
    "openai-responses": (*_EVERYWHERE, ai.FileSearchTool, ai.MCPServerTool, ai.ImageGenerationTool),
    "openai-chat": (ai.WebSearchTool,),
    "gemini": (*_EVERYWHERE, ai.WebFetchTool, ai.FileSearchTool, ai.ImageGenerationTool),
}
ALL_TOOLS = frozenset(tool for tools in _TOOLS.values() for tool in tools)
_PROFILES = {"anthropic": anthropic_model_profile, "gemini": google_model_profile}
_FACTS = (
    "supports_image_output",
    "anthropic_supports_dynamic_filtering",
    "anthropic_default_code_execution_tool_version",
)
_WEB_FIELDS = ("max_uses", "allowed_domains", "blocked_domains")
_IMAGE_FIELDS = (
    *("action", "background", "input_fidelity", "moderation", "model", "partial_images", "quality"),
    *("output_compression", "output_format", "size"),
)
_SIZES = {"1:1": "1024x1024", "2:3": "1024x1536", "3:2": "1536x1024"}
_CONNECTOR = "x-openai-connector:"


def tool_facts(model: Provider) -> ModelProfile:
    """Which native tools a model has, and in which versions, by pydantic-ai's own profile of it."""
    dialect = dialect_of(model)
    tools = frozenset(_TOOLS.get(dialect, ()))
    known: Any = (tools and _PROFILES.get(dialect, openai_model_profile)(model.info.model or model.model)) or {}
    facts = {name: known[name] for name in _FACTS if name in known}
    if dialect == "openai-chat":
        facts, tools = {}, tools if known.get("openai_chat_supports_web_search") else frozenset()
    elif dialect == "openai-responses" and model.vendor in (None, "openai"):
        facts |= {"supports_compaction_on_demand": True, "compaction_instructions": "system_prompt"}
    elif facts.get("anthropic_supports_dynamic_filtering"):  # The same models, from Claude 4.6 on, have both.
        facts |= {"supports_compaction_on_demand": True, "compaction_instructions": "replaces_prompt"}
    elif dialect == "gemini" and not facts.get("supports_image_output"):
        tools -= {ai.ImageGenerationTool}
    return cast(ModelProfile, facts | {"supported_native_tools": tools & known.get("supported_native_tools", tools)})


class NativeTools:
    """Spells one request's native tools. Some of them become `settings`, and some settings are taken from there."""

    def __init__(
        self, model: Provider, profile: ModelProfile, settings: Json, parameters: ModelRequestParameters
    ) -> None:
        self._model, self._dialect = model, dialect_of(model)
        self._profile: Any = profile
        self._settings = settings
        self._parameters = parameters
        self._uploads: list[str] = []
        self.unsent: Json = {}
        """The options that the API has no place for."""

    def spelled(self, functions: list[ToolSpec], history: Sequence[Message]) -> list[Json]:
        """The tools. It takes from `functions` one that a native tool stands for, and adds uploads to `history`."""
        settings, parameters = self._settings, self._parameters
        tools = [*settings.pop("openai_native_tools", ())] if self._dialect == "openai-responses" else []
        for tool in parameters.native_tools:
            options = _options_of(tool, self._dialect)
            tools += filter(None, [self._spell(tool, options)])
            self.unsent |= {f"{type(tool).__name__}.{name}": True for name in options}
            if isinstance(tool, ai.MemoryTool):
                if all(function.name != "memory" for function in functions):
                    raise UserError("Native `MemoryTool` requires a 'memory' tool to be defined.")
                functions[:] = [function for function in functions if function.name != "memory"]
        draws = any(tool.get("type") in ("image_generation", "code_interpreter") for tool in tools)
        if parameters.allow_image_output and self._dialect == "openai-responses" and not draws:
            tools.append({"type": "image_generation"})
        if self._dialect == "anthropic":
            settings.pop("anthropic_code_execution_tool_version", None)
            settings.pop("anthropic_web_tools_allowed_callers", None)
            first: Any = next(filter(is_users, history), None) if self._uploads else None
            for id in self._uploads if first else ():
                upload = {"type": "container_upload", "file_id": id, "source": None}
                first["content"].append({"type": "file", "file_id": id, "fields": {"anthropic": upload}})
        return tools

    def unread(self, tool: ai.AbstractNativeTool) -> frozenset[str]:
        """The options of this tool that are set, and that the API has no place for."""
        self._spell(tool, options := _options_of(tool, self._dialect))
        return frozenset(options)

    def _spell(self, tool: ai.AbstractNativeTool, options: Json) -> Json | None:
        """Takes from `options` each that it has a place for."""
        match self._dialect:
            case "anthropic":
                return self._anthropic(tool, options)
            case "openai-responses":
                return self._responses(tool, options)
            case "gemini":
                return self._gemini(tool, options)
        location = options.pop("user_location", None)
        self._settings["web_search_options"] = _taken(options, "search_context_size") | present(
            user_location=location and {"type": "approximate", "approximate": location}
        )
        return None

    def _anthropic(self, tool: ai.AbstractNativeTool, options: Json) -> Json | None:
        match tool:
            case ai.WebSearchTool():
                return self._web_tool("web_search", "20250305", options) | _location(options)
            case ai.WebFetchTool():
                spelled = self._web_tool("web_fetch", "20250910", options)
                if options.pop("enable_citations", None) or self._settings.get("citations"):
                    spelled["citations"] = {"enabled": True}
                return spelled | _taken(options, "max_content_tokens", "use_cache")
            case ai.CodeExecutionTool():
                self._uploads = _file_ids(options, "anthropic")
                version = self._settings.get("anthropic_code_execution_tool_version", "auto")
                if version == "auto":
                    version = self._profile.get("anthropic_default_code_execution_tool_version", "20250825")
                return {"type": f"code_execution_{version}", "name": "code_execution"}
            case ai.AdvisorTool():
                lifetime = options.pop("caching", None)
                caching = present(caching=lifetime and {"type": "ephemeral", "ttl": lifetime})
                limits = _taken(options, "model", "max_uses", "max_tokens")
                return {"type": "advisor_20260301", "name": "advisor", **limits, **caching}
            case ai.MCPServerTool():
                server = {"type": "url", "name": options.pop("id"), **_taken(options, "url", "authorization_token")}
                if (allowed := options.pop("allowed_tools", None)) is not None:
                    server["tool_configuration"] = {"enabled": bool(allowed), "allowed_tools": allowed}
                self._settings.setdefault("mcp_servers", []).append(server)
                return None
        return {"type": "memory_20250818", "name": "memory"}

    def _web_tool(self, name: str, first_version: str, options: Json) -> Json:
        """Later versions filter what they find in code, which not every model can, and which loses the citations."""
        filters = self._profile.get("anthropic_supports_dynamic_filtering")
        version = "20260209" if filters else first_version
        if options.keys() & {"response_inclusion", "use_cache"}:
            version = "20260318"
        cites = self._settings.get("citations") or options.get("enable_citations")
        callers = ["direct"] if version != first_version and (cites or not filters) else None
        callers = self._settings.get("anthropic_web_tools_allowed_callers", callers)
        tool = present(type=f"{name}_{version}", name=name, allowed_callers=callers)
        return tool | _taken(options, *_WEB_FIELDS, "response_inclusion")

    def _responses(self, tool: ai.AbstractNativeTool, options: Json) -> Json:
        match tool:
            case ai.WebSearchTool():
                filters = present(filters=_taken(options, "allowed_domains", "blocked_domains") or None)
                others = _taken(options, "search_context_size", "external_web_access")
                return {"type": "web_search", **filters, **others, **_location(options)}
            case ai.FileSearchTool():
                stores = list(options.pop("file_store_ids"))
                return {"type": "file_search", "vector_store_ids": stores, **_taken(options, "max_num_results")}
            case ai.CodeExecutionTool():
                container = present(type="auto", file_ids=_file_ids(options, "openai") or None)
                return {"type": "code_interpreter", "container": container}
            case ai.MCPServerTool():
                url = options.pop("url")
                where = {"connector_id" if url.startswith(_CONNECTOR) else "server_url": url.removeprefix(_CONNECTOR)}
                server = present(
                    server_label=options.pop("id"),
                    authorization=options.pop("authorization_token", None),
                    server_description=options.pop("description", None),
                )
                others = _taken(options, "allowed_tools", "headers")
                return {"type": "mcp", "require_approval": "never", **where, **server, **others}
        if options.get("size", "auto") == "auto" and options.get("aspect_ratio") in _SIZES:
            options["size"] = _SIZES[options.pop("aspect_ratio")]
        return {"type": "image_generation", **_taken(options, *_IMAGE_FIELDS)}

    def _gemini(self, tool: ai.AbstractNativeTool, options: Json) -> Json | None:
        match tool:
            case ai.WebSearchTool():
                return {"googleSearch": {}}
            case ai.WebFetchTool():
                return {"urlContext": {}}
            case ai.CodeExecutionTool():
                return {"codeExecution": {}}
            case ai.FileSearchTool():
                return {"fileSearch": {"fileSearchStoreNames": list(options.pop("file_store_ids"))}}
        config = _taken(options, "aspect_ratio") | present(image_size=options.pop("size", None))
        if self._model.vendor == "vertex" and options.keys() & {"output_format", "output_compression"}:
            config["image_output_options"] = present(
                mime_type=f"image/{options.pop('output_format', 'jpeg')}",
                compression_quality=options.pop("output_compression", None),
            )
        self._settings["image_config"] = config or None
        return None


def _options_of(tool: ai.AbstractNativeTool, dialect: str) -> Json:
    """The fields that the user set, with those that are for this provider alone."""
    given = {field.name: getattr(tool, field.name) for field in fields(tool) if field.name not in ("kind", "optional")}
    defaults = {field.name: field.default for field in fields(tool)}
    options = {name: value for name, value in given.items() if defaults[name] is MISSING or value != defaults[name]}
    own: Json = options.pop("provider_settings", {}).get(dialect.partition("-")[0], {})
    return options | own


def _taken(options: Json, *names: str) -> Json:
    return {name: options.pop(name) for name in names if name in options}


def _location(options: Json) -> Json:
    location = options.pop("user_location", None)
    return {"user_location": {"type": "approximate", **location}} if location else {}


def _file_ids(options: Json, provider: str) -> list[str]:
    """One tool may list an upload for each of several providers."""
    return [file.file_id for file in options.pop("files", ()) if file.provider_name == provider]
