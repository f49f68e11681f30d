"""A request in the Claude CLI's terms: flags, variables and the first lines of stdin. No I/O."""

from collections.abc import Sequence

from turnwire.adapters.agent_cli import settings
from turnwire.adapters.agent_cli.conversation import Opening
from turnwire.adapters.agent_cli.jsonrpc import SERVER
from turnwire.adapters.agent_cli.settings import option
from turnwire.adapters.building.request import Reasoning, Request, effort_of
from turnwire.adapters.wires.anthropic.request import user_blocks
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.messages import Part

HOST_PREFIX = f"mcp__{SERVER}__"

LIMITS = {
    "BASH_MAX_OUTPUT_LENGTH": "150000",
    "MAX_MCP_OUTPUT_TOKENS": "100000000",
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": "1000000",
}
"""Under its own limits the CLI prints only a part of a long result, and shortens a tool's description."""

TOOL_META = {"anthropic/alwaysLoad": True, "anthropic/maxResultSizeChars": 500_000}
"""Without these, the model has to search for a tool before it sees its schema, and gets a preview of a long result."""

_SHELLS = "Bash|Monitor|PowerShell"
_STREAMING = ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]


def check(request: Request) -> None:
    settings.check(request, "Claude", {})
    for name, value in (request.extra_headers or {}).items():
        if not (name + value).isprintable():
            raise ValueError(f"The header {name!r} holds a line break or another control character.")


def arguments(model: str, request: Request, opening: Opening, extra: Sequence[str]) -> list[str]:
    """Of a repeated flag the last counts, so the caller's own arguments come last."""
    args = [*_STREAMING, "--include-partial-messages", *_reasoning(request.reasoning)]
    if model:
        args += option("--model", model)
    limits = [("--max-turns", "hops", request.max_hops), ("--max-budget-usd", "cost", request.max_cost)]
    for flag, name, limit in limits:
        if limit is None:
            continue
        if any(argument.partition("=")[0] == flag for argument in extra):
            raise ValueError(f"{flag} in args would override the budget. Use Budget({name}=) instead.")
        args += option(flag, limit)
    if request.tools:
        args += option("--mcp-config", dumps({"mcpServers": {SERVER: {"type": "sdk", "name": SERVER}}}))
        args += option("--allowedTools", ",".join(HOST_PREFIX + tool.name for tool in request.tools))
    if opening.conversation:
        args += option("--resume", opening.conversation)
        if opening.position:  # Even at the head, since someone may have gone on with it in a terminal.
            args += option("--resume-session-at", opening.position)
        if opening.forks:
            args.append("--fork-session")
    return [*args, *extra]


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
    if request.max_tokens is not None:
        env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(request.max_tokens)
    if isinstance(request.reasoning, int):
        env["CLAUDE_CODE_DISABLE_ADAPTIVE_THINKING"] = "1"  # Adaptive thinking takes no budget.
    if request.extra_body:
        env["CLAUDE_CODE_EXTRA_BODY"] = dumps(dict(request.extra_body))
    if request.extra_headers:
        env["ANTHROPIC_CUSTOM_HEADERS"] = "\n".join(f"{name}: {value}" for name, value in request.extra_headers.items())
    return env


def initialize_line(request: Request, *, tells_directories: bool = False) -> Json:
    """System text and the schema go here rather than in argv, which is short and which every user can read."""
    # With a snapshot, a resumed conversation would keep the system text of its first turn.
    body: Json = {"subtype": "initialize", "systemPromptSnapshot": False}
    if system := settings.system_text(request):
        body["appendSystemPrompt"] = system
    if request.output_schema is not None:
        body["jsonSchema"] = request.output_schema
    if tells_directories:  # A `cd` lasts from call to call, and only a hook is told where the shell stands.
        body["hooks"] = {"PreToolUse": [{"matcher": _SHELLS, "hookCallbackIds": ["directory"], "timeout": 3600}]}
    return {"type": "control_request", "request_id": "initialize", "request": body}


def prompt_line(prompt: list[Part]) -> Json:
    return {
        "type": "user",
        "message": {"role": "user", "content": user_blocks(prompt)},
        "parent_tool_use_id": None,
        "client_composed": True,  # Otherwise a leading / runs a command, and @path reads that file into the prompt.
    }
