"""The built-in wires' records. They name their code, so that detecting a dialect imports none of it.

Inside a JSON string a quote is escaped, so the text that a model or a tool wrote cannot pass for one of the marks.
"""

from typing import Any

from turnwire.adapters.models.formats import CONVERSE_FORMATS
from turnwire.adapters.parsing.framing import AwsFramer, LineFramer
from turnwire.adapters.wire import Wire

_SCHEMAS = "turnwire.adapters.building.schemas"
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_PDF = "application/pdf"
_TOOL_NAMES = r"[a-zA-Z0-9_-]{1,64}"


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def _cli(dialect: str, parser: str, marks: bytes, **media: Any) -> Wire:
    return Wire(dialect, f"{__name__}.{parser}", LineFramer, marks, is_cli=True, **media)


_OPENAI_SETTINGS = _same(
    "top_p", "parallel_tool_calls", "service_tier", "metadata", "store", "top_logprobs", "prompt_cache_retention"
)

ANTHROPIC = Wire(
    "anthropic",
    parser=f"{__name__}.anthropic.parser:AnthropicParser",
    marks=rb'("type":\s*"|^event:\s*)(message_(start|delta|stop)|content_block_\w+)\b|"stop_sequence":'
    rb'|^(?=.*"completion":\s*")(?=.*"stop_reason":)',
    build=f"{__name__}.anthropic.request:build",
    settings={**_same("top_p", "top_k"), "stop": "stop_sequences", "parallel_tool_calls": None},
    strict_schema=f"{_SCHEMAS}:strict_for_anthropic",
    resumes_pause=True,
    media=(*_IMAGES, _PDF),
    file_ids="file_",
    tool_names=r"[a-zA-Z0-9_-]{1,128}",
)
OPENAI_CHAT = Wire(
    "openai-chat",
    parser=f"{__name__}.openai_chat.parser:ChatParser",
    marks=rb'"choices":|"object":\s*"chat\.completion',
    build=f"{__name__}.openai_chat.request:build",
    settings=_OPENAI_SETTINGS
    | _same("top_k", "stop", "presence_penalty", "frequency_penalty", "logit_bias", "verbosity")
    | {"seed": None},
    strict_schema=f"{_SCHEMAS}:strict_for_openai",
    media=(*_IMAGES, _PDF, "audio/wav", "audio/x-wav", "audio/mpeg"),
    file_ids="file-|assistant-",  # The second is Azure's.
    tool_names=_TOOL_NAMES,
)
OPENAI_RESPONSES = Wire(
    "openai-responses",
    parser=f"{__name__}.openai_responses.parser:ResponsesParser",
    marks=rb'"type":\s*"response\.|^event:\s*response\.|"object":\s*"response"|"(sequence_number|output_index)":',
    build=f"{__name__}.openai_responses.request:build",
    settings=_OPENAI_SETTINGS
    | {"truncation": "truncation", "verbosity": "text.verbosity", "reasoning_summary": "reasoning.summary"},
    joined=("include",),  # Asking for one more thing must not lose the reasoning.
    strict_schema=f"{_SCHEMAS}:strict_for_openai",
    media=(*_IMAGES, "application/*"),
    file_ids="file-|assistant-",
    tool_names=_TOOL_NAMES,
)
GEMINI = Wire(
    "gemini",
    parser=f"{__name__}.gemini.parser:GeminiParser",
    marks=rb'"(candidates|promptFeedback|usageMetadata)":',
    build=f"{__name__}.gemini.request:build",
    settings={
        "top_p": "generationConfig.topP",
        "top_k": "generationConfig.topK",
        "stop": "generationConfig.stopSequences",
        "seed": "generationConfig.seed",
        "presence_penalty": "generationConfig.presencePenalty",
        "frequency_penalty": "generationConfig.frequencyPenalty",
    },
    media=(*_IMAGES, "image/hei[cf]", "audio/*", "video/*", _PDF),
    file_ids="files/",
    tool_names=r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}",
)
CONVERSE = Wire(
    "converse",
    parser=f"{__name__}.converse.parser:ConverseParser",
    framer=AwsFramer,
    # A binary frame's header, an event as boto3 gives it, or a whole reply.
    marks=rb":event-type\x07\x00.(message|contentBlock|metadata)|:(exception-type|error-code)\x07\x00"
    rb'|\{\s*"(messageStart|contentBlockDelta)":|"output":\s*\{\s*"message":|^\s*"latencyMs":',
    build=f"{__name__}.converse.request:build",
    settings={
        "top_p": "inferenceConfig.topP",
        "stop": "inferenceConfig.stopSequences",
        "service_tier": "serviceTier.type",
        "top_k": None,
        "parallel_tool_calls": None,
    },
    strict_schema=f"{_SCHEMAS}:strict_for_anthropic",
    media=tuple(CONVERSE_FORMATS),
    urls=(),
    file_ids="s3://",
    tool_names=_TOOL_NAMES,
)

CLAUDE_CLI = _cli(
    "claude-cli",
    "claude_cli.parser:ClaudeParser",
    rb'"type":\s*"(stream_event|system|assistant|control_request|control_response)"'
    rb'|"parent_tool_use_id":|^(?=.*"(session_id|subtype)":)(?=.*"is_error":)',
    media=(*_IMAGES, _PDF),
)
CODEX_APP_SERVER = _cli(
    "codex-app-server",
    "codex.parser:AppServerParser",
    rb'"method":\s*"(thread|turn|item)/|"result":\s*\{\s*"(userAgent|thread)"',
    media=("image/*",),
)
CODEX_CLI = _cli("codex-cli", "codex.parser:ExecParser", rb'"type":\s*"(thread|turn|item)\.\w+"')
ACP = _cli("acp", "acp.agent_parser:AgentParser", rb'"agentCapabilities"', media=("*",), urls=())
GEMINI_ACP = _cli(
    "gemini-acp",
    "acp.gemini.parser:GeminiAcpParser",
    # Only a greeting tells the two apart. A log that has lost it is read as Gemini's.
    rb'"method":\s*"session/|^(?=.*"agentCapabilities")(?=.*"gemini-(cli|api-key)")'
    rb'|^(?=.*"stopReason":)(?=.*"jsonrpc":)',
    media=("*",),
    urls=(),
)
GEMINI_CLI = _cli(
    "gemini-cli",
    "acp.gemini.stream_json:StreamJsonParser",
    rb'"type":\s*"(init|message|tool_use|tool_result|result)",\s*"timestamp"',
)
