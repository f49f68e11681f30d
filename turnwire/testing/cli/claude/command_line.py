"""The command lines that `claude` takes, and its words for those that it rejects."""

import math
import os
from pathlib import Path

from turnwire.blocks.jsontext import is_json
from turnwire.testing.cli.arguments import Arguments, Grammar, Rejected, Unfaked, is_uuid
from turnwire.testing.cli.process import Invocation

MODES = ("acceptEdits", "auto", "bypassPermissions", "default", "dontAsk", "plan")
SOURCES = ("user", "project", "local")

GRAMMAR = Grammar(
    f"""--add-dir=... --agent= --agents= --allow-account-switch --allow-dangerously-skip-permissions
    --allowedTools|--allowed-tools=... --append-system-prompt= --append-system-prompt-file=
    --append-subagent-system-prompt= --autocompact= --await-initialize --ax-screen-reader --bare --betas=... --brief
    --channels=... --chrome --continue|-c --dangerously-skip-permissions --debug|-d=? --debug-file= --debug-to-stderr
    --disable-slash-commands --disallowedTools|--disallowed-tools=... --effort= --enable-auth-status
    --exclude-dynamic-system-prompt-sections --fallback-model= --file=... --fork-session --forward-subagent-text --ide
    --include-hook-events --include-partial-messages --init --input-format=text,stream-json --json-schema=
    --maintenance --managed-settings= --max-budget-usd= --max-thinking-tokens= --max-turns= --mcp-config=... --model=
    --name|-n= --no-chrome --no-session-persistence --output-format=text,json,stream-json
    --permission-mode=manual,{",".join(MODES)} --permission-prompt-tool= --permission-prompts=host,none
    --plan-mode-instructions= --plugin-dir= --plugin-dir-no-mcp= --plugin-url= --print|-p --project-config-root=
    --prompt-suggestions=? --remote-control-session-name-prefix= --replay-user-messages --resume|-r=?
    --resume-drops-turn= --resume-session-at= --safe-mode --session-id= --session-mirror --setting-sources= --settings=
    --strict-mcp-config --system-prompt= --system-prompt-file= --system-prompt-snapshot=on,off --task-budget=
    --teammate-mode= --thinking=enabled,adaptive,disabled --thinking-display= --tools=... --verbose --workload=
    --advisor= --agent-id= --agent-name= --team-name= --prefill= --enable-auto-mode""",
    unfaked="""--help -h --bg --background --cloud --desktop --environment --from-pr --init-only --remote-control
    --restricted --rewind-files --sdk-url --teleport --tmux --worktree -w --args-from-env --initialize-fields
    --managed-settings-in-initialize --remote --rc""",
    unknown="error: unknown option '{argument}'",
    missing="error: option '{name}' argument missing",
    invalid="error: option '{name}' argument '{value}' is invalid. Allowed choices are {choices}.",
    dashed_values=True,
)
_COMMANDS = """accept-program agents attach auth auto-mode doctor gateway import install logs mcp plugin plugins purge
    respawn rm setup-token stop kill ultrareview update upgrade"""
_FILES = {
    "--settings": "Settings file",
    "--mcp-config": "Invalid MCP configuration:\nMCP config file",
    "--system-prompt-file": "System prompt file",
    "--append-system-prompt-file": "Append system prompt file",
}


def read_command_line(invocation: Invocation, *, strict: bool) -> Arguments:
    """Raises `Rejected` where the real program would, unless the fake only stands in for another."""
    if strict and invocation.argv and invocation.argv[0] in _COMMANDS.split():
        raise Unfaked(f"run `claude {invocation.argv[0]}`")
    args = GRAMMAR.read(invocation.argv, strict=strict)
    if strict:
        _check_values(args, invocation.cwd)
        _check_combination(args)
    return args


def _check_values(args: Arguments, cwd: str) -> None:
    for name, least in (("--max-turns", -math.inf), ("--max-budget-usd", 0)):
        for value in args.all(name):
            if not (is_json(value) and value[-1:].isdigit() and float(value) > least):
                raise Rejected(f"error: option '{name}' argument '{value}' is invalid. must be a number")
    for name, what in _FILES.items():
        for value in args.all(name):
            if not ((value.lstrip().startswith("{") and is_json(value)) or _is_file(cwd, value)):
                raise Rejected(f"Error: {what} not found: {Path(cwd, value)}")
    if not all(map(is_json, args.all("--json-schema"))):
        raise Rejected("Error: --json-schema is not valid JSON")
    if not all(map(is_uuid, args.all("--session-id"))):
        raise Rejected("Error: Invalid session ID. Must be a valid UUID.")
    for source in filter(None, (args.last("--setting-sources") or "").split(",")):
        if source.strip() not in SOURCES:
            raise Rejected(f"Error processing --setting-sources: Invalid setting source: {source}.")


def _check_combination(args: Arguments) -> None:
    talks, streams = (args.last(name) == "stream-json" for name in ("--input-format", "--output-format"))
    resumes = "--resume" in args or "--continue" in args
    faults = {
        "--input-format=stream-json requires output-format=stream-json.": talks and not streams,
        "When using --print, --output-format=stream-json requires --verbose": streams and "--verbose" not in args,
        "--include-partial-messages requires --print and --output-format=stream-json.": (
            "--include-partial-messages" in args and not streams
        ),
        "--replay-user-messages requires both --input-format=stream-json and --output-format=stream-json.": (
            "--replay-user-messages" in args and not talks
        ),
        "--session-id with --continue or --resume also needs --fork-session.": (
            "--session-id" in args and resumes and "--fork-session" not in args
        ),
        "--resume requires a valid session ID or session title when used with --print.": (
            "--resume" in args and not args.last("--resume")
        ),
        "--resume-session-at requires --resume": "--resume-session-at" in args and not resumes,
    }
    for message, holds in faults.items():
        if holds:
            raise Rejected(f"Error: {message}")


def _is_file(cwd: str, name: str) -> bool:
    return os.path.exists(os.path.join(cwd, name))  # Unlike `Path.exists`, it takes a name that is too long.
