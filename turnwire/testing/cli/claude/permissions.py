"""Whether `claude` offers a tool, and whether it runs a call, asks about it or denies it. No I/O."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from turnwire.blocks.events import Json
from turnwire.testing.cli.arguments import Arguments, Unfaked
from turnwire.testing.cli.claude.settings import ObeyedSettings

BUILT_IN = (
    *("Task", "AskUserQuestion", "Bash", "Edit", "EnterPlanMode", "ExitPlanMode", "Glob", "Grep", "NotebookEdit"),
    *("Read", "Skill", "TaskStop", "WebFetch", "WebSearch", "Write"),
)
_READERS = ("Read", "Glob", "Grep")
_WRITERS = ("Edit", "Write", "NotebookEdit")
_FOR_A_PERSON = ("AskUserQuestion", "ExitPlanMode")
_RULE = re.compile(r"([^\s,(]+)(?:\((.*?)\)(?=[\s,]|$))?", re.DOTALL)
_READ_ONLY = re.compile(
    r"(basename|cat|cd|cut|date|df|diff|dirname|du|echo|false|file|grep|head|id|ls|printf|pwd|realpath|rg|seq|sleep"
    r"|sort|stat|tail|tr|true|uname|uniq|wc|which|whoami|sed -n|git (blame|diff|log|ls-files|rev-parse|show|status)"
    r"|find(?!.* -(delete|exec|ok|fprint)))( .*)?|git branch|(node|python3?) --version",
    re.DOTALL,
)
_EDITING = ("cp", "mkdir", "mv", "rm", "rmdir", "touch")
_WORD = re.compile(r"""[();<>|&\n]+|(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s();<>|&])+""", re.DOTALL)
_HARMLESS_REDIRECT = re.compile(r"\d?>&\d|[\d&]?>\s*/dev/null")


class Decision(NamedTuple):
    kind: Literal["allow", "ask", "deny"]
    message: str = ""
    """What the model is told if the call is not run."""


ALLOW = Decision("allow")


class Permissions:
    def __init__(self, args: Arguments, settings: ObeyedSettings, cwd: str, home: str) -> None:
        self._settings, self._cwd, self._home = settings, cwd, home
        mode = args.last("--permission-mode") or settings.value("permissions", "defaultMode") or "default"
        self.set_mode("bypassPermissions" if "--dangerously-skip-permissions" in args else mode)
        self.may_bypass = self.mode == "bypassPermissions" or "--allow-dangerously-skip-permissions" in args
        self._rules = {"allow": [*args.all("--allowedTools")], "deny": [*args.all("--disallowedTools")], "ask": []}
        self._folders = [cwd, *args.all("--add-dir")]
        chosen = [name for name, _ in _rules_in(args.all("--tools"))]
        self._chosen = chosen if "--tools" in args and "default" not in chosen else BUILT_IN

    def set_mode(self, mode: str) -> None:
        self.mode = "default" if mode == "manual" else mode

    def update(self, change: Json) -> None:
        """Apply one of the `updatedPermissions` that came with a client's answer."""
        match change:
            case {"type": "setMode", "mode": mode}:
                self.set_mode(mode)
            case {"type": "addDirectories", "directories": folders}:
                self._folders += folders
            case {"type": "addRules", "behavior": kind, "rules": rules}:
                self._rules[kind] += (f"{rule['toolName']}({rule.get('ruleContent') or '*'})" for rule in rules)
            case _:
                raise Unfaked(f"apply the permission update {change.get('type')}")

    def offers(self, name: str) -> bool:
        is_chosen = not is_built_in(name) or _canonical(name) in self._chosen
        return is_chosen and "*" not in self._patterns("deny", name)

    def with_full_path(self, name: str, arguments: Json) -> Json:
        """A call's input as hooks and the client are shown it."""
        if name in _READERS + _WRITERS and isinstance(path := arguments.get("file_path"), str):
            return arguments | {"file_path": self._full(path)}
        return arguments

    def decide(self, name: str, arguments: Json, *, must_ask: bool, hook: str | None) -> Decision:
        """`must_ask` says that the call needs permission, whatever it is. `hook` is a PreToolUse hook's decision."""
        command = str(arguments.get("command", ""))
        if self._covers("deny", name, arguments):
            if name in _READERS + _WRITERS:
                denied = "File is in a directory that is denied by your permission settings."
                return Decision("deny", f"<tool_use_error>{denied}</tool_use_error>")
            what = f"Bash with command {command}" if name == "Bash" else name
            return Decision("deny", f"Permission to use {what} has been denied.")
        if hook == "ask" or name in _FOR_A_PERSON or self._covers("ask", name, arguments):
            return self._asking(name, arguments)
        if hook == "allow" or self.mode == "bypassPermissions":
            return ALLOW
        if self.mode == "plan" and (name in _WRITERS or name.startswith("mcp__")):
            what = f"write to {self._path_in(arguments)}" if name in _WRITERS else f"call {name}"
            return Decision("ask", f"Cannot {what} while in plan mode.")
        if name == "Bash":
            is_free = all(self._may_run(part, must_ask=must_ask) for part in _simple_commands(command))
        else:
            is_free = self._covers("allow", name, arguments) or (not must_ask and self._is_harmless(name, arguments))
        if not is_free and self.mode == "auto":
            raise Unfaked(f"decide about {name} in the permission mode `auto`, where a model does")
        return ALLOW if is_free else self._asking(name, arguments)

    def _asking(self, name: str, arguments: Json) -> Decision:
        if self.mode == "dontAsk":
            why = "because Claude Code is running in don't ask mode."
            return Decision("deny", f"Permission to use {name} has been denied {why}")
        if name == "Bash":
            return Decision("ask", "This command requires approval")
        verbs = dict.fromkeys(_READERS, "read from") | dict.fromkeys(_WRITERS, "write to")
        what = f"{verbs[name]} {self._path_in(arguments)}" if name in verbs else f"use {name}"
        return Decision("ask", f"Claude requested permissions to {what}, but you haven't granted it yet.")

    def _is_harmless(self, name: str, arguments: Json) -> bool:
        if name in _READERS + _WRITERS:
            return self._is_inside(self._path_in(arguments)) and (name in _READERS or self.mode == "acceptEdits")
        return name not in ("WebFetch", "WebSearch") and not name.startswith("mcp__")

    def _may_run(self, words: list[str], *, must_ask: bool) -> bool:
        command = " ".join(words)
        if any(_matches_command(pattern, command) for pattern in self._patterns("allow", "Bash")):
            return True
        if must_ask or re.search("[$`]", command):
            return False
        names_files = words[:1] not in (["echo"], ["printf"]) or ">" in command
        if names_files and not all(map(self._is_inside, words[1:])):
            return False
        edits = self.mode == "acceptEdits"
        if _READ_ONLY.fullmatch(command):
            return edits or not {">", ">>"}.intersection(words)
        return not words or (edits and words[0] in _EDITING)

    def _covers(self, kind: str, name: str, arguments: Json) -> bool:
        return any(self._matches(pattern, name, arguments) for pattern in self._patterns(kind, name))

    def _patterns(self, kind: str, name: str) -> list[str]:
        """What is in the brackets of each rule for a tool, or `*`. A path under Read or Edit holds for their like."""
        family = "Read" if name in _READERS else "Edit" if name in _WRITERS else None
        return [
            pattern or "*"
            for tool, pattern in _rules_in([*self._rules[kind], *self._settings.joined("permissions", kind)])
            if fnmatchcase(_canonical(name), _canonical(tool))
            or (tool.startswith("mcp__") and name.startswith(f"{tool}__"))
            or (pattern and tool == family)
        ]

    def _matches(self, pattern: str, name: str, arguments: Json) -> bool:
        if pattern == "*":
            return True
        if name == "Bash":
            parts = _simple_commands(str(arguments.get("command", "")))
            return any(_matches_command(pattern, " ".join(words)) for words in parts)
        if name in _READERS + _WRITERS:
            return self._matches_path(pattern, self._path_in(arguments))
        if name == "WebFetch":
            host = re.sub(r"^\w+://([^/:]*).*", r"\1", str(arguments.get("url")))
            return fnmatchcase(f"domain:{host}", pattern)
        return pattern in (arguments.get("subagent_type"), arguments.get("skill"))

    def _matches_path(self, pattern: str, path: str) -> bool:
        """`//` starts at the root, `~/` at home and `/` at the project. A bare name matches at any depth."""
        relative = pattern.removeprefix("/") if "/" in pattern.rstrip("/") else f"**/{pattern}"
        wildcards = {r"\*\*/": "(.*/)?", r"\*\*": ".*", r"\*": "[^/]*", r"\?": "[^/]"}
        regex = re.sub(r"\\\*\\\*/?|\\[*?]", lambda found: wildcards[found[0]], re.escape(self._full(relative)))
        return bool(re.fullmatch(f"{regex}(/.*)?", path))

    def _path_in(self, arguments: Json) -> str:
        return self._full(
            str(arguments.get("file_path") or arguments.get("notebook_path") or arguments.get("path", ""))
        )

    def _full(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._cwd, self._home + path[1:] if path.startswith("~") else path))

    def _is_inside(self, path: str) -> bool:
        folders = [*self._folders, *self._settings.joined("permissions", "additionalDirectories")]
        return any(f"{self._full(path)}/".startswith(f"{self._full(folder).rstrip('/')}/") for folder in folders)


def is_built_in(name: str) -> bool:
    return _canonical(name) in BUILT_IN


def _canonical(name: str) -> str:
    return "Task" if name == "Agent" else name


def _rules_in(lists: Iterable[str]) -> list[tuple[str, str]]:
    return [rule for text in lists for rule in _RULE.findall(text)]


def _matches_command(pattern: str, command: str) -> bool:
    """A pattern that ends in ` *` or `:*` takes any further words, or none."""
    start, is_prefix = re.subn(r"[ :]\*$", "", " ".join(_words(pattern)))
    regex = ".*".join(map(re.escape, start.split("*"))) + "( .*)?" * is_prefix
    return bool(re.fullmatch(regex, command, re.DOTALL))


def _words(command: str) -> list[str]:
    """A command's words without their quotes, and its operators."""
    words = _WORD.findall(_HARMLESS_REDIRECT.sub("", command))
    return [re.sub(r"""'([^']*)'|"([^"]*)"|\\(.)""", r"\1\2\3", word) for word in words]


def _simple_commands(command: str) -> list[list[str]]:
    """The words of each command in a list or a pipeline, since each needs its own permission."""
    commands: list[list[str]] = [[]]
    for word in _words(command):
        if word and not word.strip("();|&\n"):
            commands.append([])
        else:
            commands[-1].append(word)
    return [words for words in commands if words] or [[]]
