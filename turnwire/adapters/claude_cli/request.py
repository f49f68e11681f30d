"""A request in the Claude CLI's terms: flags, variables and the first lines of stdin. No I/O."""

import re

from turnwire.adapters.anthropic.request import user_blocks
from turnwire.adapters.cli_provider import option
from turnwire.adapters.conversation import Opening
from turnwire.adapters.mcp_server import SERVER
from turnwire.adapters.request import Reasoning, Request
from turnwire.adapters.settings import effort_of
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.messages import Part, parts_of

HOST_PREFIX = f"mcp__{SERVER}__"

LIMITS = {
    "BASH_MAX_OUTPUT_LENGTH": "150000",
    "MAX_MCP_OUTPUT_TOKENS": "100000000",
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": "1000000",
}
"""Under its own limits the CLI prints only a part of a long result, and shortens a tool's description."""

TOOL_META = {"anthropic/alwaysLoad": True, "anthropic/maxResultSizeChars": 500_000}
"""Without these, the model has to search for a tool before it sees its schema, and gets a preview of a long result."""

_STREAMING = ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]


def check(request: Request) -> None:
    """Refuse what the CLI would silently ignore or change."""
    unsupported = {
        "temperature": request.temperature is not None,
        f"tool_choice={request.tool_choice!r}": request.tool_choice not in (None, "auto"),
        "tools in a wire's own form": bool(request.native_tools),
        "reasoning other than an effort or a number of tokens": isinstance(request.reasoning, dict),
    }
    if given := [name for name, is_given in unsupported.items() if is_given]:
        raise ValueError(f"The Claude CLI cannot honour {' or '.join(given)}.")
    for tool in request.tools:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", tool.name):
            raise ValueError(f"The Claude CLI would rename the tool {tool.name!r}. Use only letters, digits, _ and -.")
    for name, value in (request.extra_headers or {}).items():
        if not (name + value).isprintable():
            raise ValueError(f"The header {name!r} holds a line break or another control character.")


def arguments(model: str, request: Request, opening: Opening) -> list[str]:
    args = [*_STREAMING, "--include-partial-messages", *_reasoning(request.reasoning)]
    values = {"--model": model or None, "--max-turns": request.max_hops, "--max-budget-usd": request.max_cost}
    for flag, value in values.items():
        if value is not None:
            args += option(flag, value)
    if request.tools:
        args += option("--mcp-config", dumps({"mcpServers": {SERVER: {"type": "sdk", "name": SERVER}}}))
        args += option("--allowedTools", ",".join(HOST_PREFIX + tool.name for tool in request.tools))
    if opening.conversation:
        # A fork leaves the conversation as it is, so that its history can be continued again.
        args += [*option("--resume", opening.conversation), "--fork-session"]
    return args


def _reasoning(reasoning: Reasoning | None) -> list[str]:
    match reasoning:
        case None:
            return []
        case str() | int() if effort_of(reasoning) == "none":
            return ["--thinking", "disabled"]
        case int():
            return option("--max-thinking-tokens", reasoning)
        case _:
            return option("--effort", "low" if reasoning == "minimal" else reasoning)


def variables(request: Request) -> dict[str, str]:
    env = {}
    if request.tools:
        env["CLAUDE_CODE_SDK_READS_SESSION_STATE"] = "1"
    if request.max_tokens is not None:
        env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(request.max_tokens)
    if isinstance(request.reasoning, int):
        env["CLAUDE_CODE_DISABLE_ADAPTIVE_THINKING"] = "1"  # Adaptive thinking takes no budget.
    if request.extra_body:
        env["CLAUDE_CODE_EXTRA_BODY"] = dumps(dict(request.extra_body))
    if request.extra_headers:
        env["ANTHROPIC_CUSTOM_HEADERS"] = "\n".join(f"{name}: {value}" for name, value in request.extra_headers.items())
    return env


def initialize_line(request: Request) -> Json:
    """System text and the schema go here rather than in argv, which is short and which every user can read."""
    # With a snapshot, a resumed conversation would keep the system text of its first turn.
    body: Json = {"subtype": "initialize", "systemPromptSnapshot": False}
    in_history = (part for message in request.history if message["role"] == "system" for part in parts_of(message))
    texts = [request.system, *(part["text"] for part in in_history if part["type"] == "text")]
    if system := "\n\n".join(filter(None, texts)):
        body["appendSystemPrompt"] = system
    if request.output_schema is not None:
        body["jsonSchema"] = request.output_schema
    return {"type": "control_request", "request_id": "initialize", "request": body}


def prompt_line(prompt: list[Part]) -> Json:
    if not (content := user_blocks(prompt)):
        raise ValueError("There is nothing to send: the prompt is blank.")
    return {
        "type": "user",
        "message": {"role": "user", "content": content},
        "parent_tool_use_id": None,
        "client_composed": True,  # Otherwise a leading / runs a command, and @path reads that file into the prompt.
    }
