"""`opencode:VENDOR/MODEL` runs `opencode acp`, which by itself allows every tool."""

import json
import os
import re
import secrets
import sqlite3
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack, closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from turnwire.adapters.agent_cli.conversation import Opening
from turnwire.adapters.agent_cli.jsonrpc import SERVER
from turnwire.adapters.agent_cli.permission import Permission
from turnwire.adapters.agent_cli.provider import Launch
from turnwire.adapters.agent_cli.secrets import inheritable
from turnwire.adapters.agent_cli.settings import home_of, read_settings, read_text, setting
from turnwire.adapters.building.request import Request, present
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires.acp.agent_parser import AgentParser
from turnwire.adapters.wires.acp.command import ProfileProvider
from turnwire.adapters.wires.acp.dialogue import AgentDialogue, Record, Setup
from turnwire.adapters.wires.acp.folders import found_from, merged, needs_trust
from turnwire.adapters.wires.acp.parser import Evidence
from turnwire.blocks.events import Event, Json, MessageStart, Notice, ToolCallEnd, Usage
from turnwire.blocks.tracker import Charge
from turnwire.classification.failure import Failure, ProviderError
from turnwire.classification.http import classify_error

_FILES = ("opencode.json", "opencode.jsonc")
_HARMLESS: Json = dict.fromkeys(("glob", "grep", "list", "todowrite", "skill", "invalid"), "allow") | {
    "read": {"*": "allow", "*.env": "ask", "*.env.*": "ask", "*.env.example": "allow"}
}
_ASKED_ABOUT = ("bash", "edit", "write", "apply_patch", "webfetch")
_EXTENSIONS = ("agent", "agents", "mode", "modes", "plugin", "plugins")
"""Folders whose files can change what is allowed."""
_ALLOWANCE = re.compile(r'"(allow|plugins?|tools)"')
_NEVER = ("task", "question", "plan_enter", "plan_exit")
"""A subagent's request for permission does not reach an ACP client, so its turn would hang. Nor does a question."""
_COMMENT_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/|,(?=\s*[}\]])', re.DOTALL)
"""It takes two passes, since a comment may follow the comma."""
_KEYS = {"google": ("GOOGLE_", "GEMINI_"), "huggingface": ("HF_",), "moonshotai": ("MOONSHOT_",)}


class StoredMessages(Record):
    """opencode reports only the last hop's usage, no token limit and no error's status. Its database has them."""

    def __init__(self, env: Mapping[str, str]) -> None:
        data = Path(env.get("XDG_DATA_HOME") or home_of(env) / ".local/share", "opencode")
        self._path = data / (env.get("OPENCODE_DB") or "opencode.db")
        self._conversation, self._after = "", ""

    def begin(self, conversation: str) -> None:
        self._conversation = conversation
        query = "SELECT id, data FROM message WHERE session_id = ? ORDER BY id DESC LIMIT 1"
        if latest := self._rows(query, conversation):
            self._after = latest[0][0]

    def read(self) -> Evidence:
        evidence, texts = Evidence(), list[str]()
        query = "SELECT id, data FROM message WHERE session_id = ? AND id > ? ORDER BY id"
        for id, message in self._rows(query, self._conversation, self._after):
            if message.get("role") != "assistant":
                continue
            if usage := _usage_of(message.get("tokens")):
                evidence.add(Charge(usage, message.get("modelID")))
                evidence.cost = (evidence.cost or 0) + (message.get("cost") or 0) or None
            if message.get("summary"):  # A compaction, which it streams as if it were a reply.
                continue
            evidence.reason = str(message.get("finish") or "").replace("-", "_") or None
            evidence.failure = None if evidence.reason in ("length", "content_filter") else _failure_of(message)
            evidence.hops += [evidence.usage] if evidence.reason == "tool_calls" else []
            # After a reply that was cut, the model goes on from its text.
            texts = [] if evidence.reason == "tool_calls" else [*texts, id]
        evidence.text = self._text_of(texts) if texts else None
        return evidence

    def _text_of(self, messages: list[str]) -> str | None:
        """The text of a try that failed is stored as empty."""
        query = "SELECT id, data FROM part WHERE message_id = ? ORDER BY id"
        parts = [part for id in messages for _, part in self._rows(query, id)]
        texts: list[str] = []
        for part in parts:
            if part.get("type") == "tool":
                texts = []
            elif part.get("type") == "text":
                texts.append(part.get("text", ""))
        return "".join(texts) if parts else None

    def _rows(self, query: str, *values: str) -> list[tuple[str, Json]]:
        uri = f"{self._path.absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error, ValueError), closing(sqlite3.connect(uri, uri=True, timeout=0.5)) as database:
            return [(id, json.loads(data)) for id, data in database.execute(query, values)]
        return []


def _failure_of(message: Json) -> Failure | None:
    if not isinstance(error := setting(message, "error", "data"), dict):
        return None
    body = read_settings(str(error.get("responseBody")))
    return classify_error(body or str(error.get("message")), status=error.get("statusCode"))


def _usage_of(tokens: Any) -> Usage | None:
    match tokens:
        case {"input": int(prompt), "output": int(answer), "reasoning": int(thoughts), "cache": dict(cache)}:
            read, written = cache.get("read", 0), cache.get("write", 0)
            return Usage(prompt + read + written, answer + thoughts, thoughts, read, written)
    return None


class OpenCodeDialogue(AgentDialogue):
    agent_name, package, oldest = "OpenCode", "opencode-ai", "1.19.5"
    has_allowances = True
    """The user's settings may let a command or an edit run unasked."""
    _refused_too: Collection[str | None] = ()

    def must_ask(self, call: ToolCallEnd) -> bool:
        """It starts all of a hop's calls at once, but passes on their requests one at a time."""
        return call.executor == "provider" and call.name in _ASKED_ABOUT and not self.has_allowances

    async def is_permitted(self, permission: Permission) -> bool:
        """With one request it refuses all that are pending, and then passes those on although no answer counts."""
        if permission.id in self._refused_too:
            await self._calls.refuse(permission, "opencode refused it together with another call.")
            return False
        if not (allowed := await super().is_permitted(permission)):
            self._refused_too = {call.id for call in self.running.values()}
        return allowed

    def follow(self, events: list[Event]) -> None:
        if any(isinstance(event, MessageStart) for event in events):  # A server may use a call's id again.
            self._refused_too = ()
        super().follow(events)


class OpenCodeProvider(ProfileProvider):
    """Runs one turn of opencode for each request."""

    title = program = "opencode"
    package = OpenCodeDialogue.package
    longest_name = 64 - len(f"{SERVER}_")

    def environment(self) -> dict[str, str]:
        """Its own vendor is the one in the model's name."""
        vendor = self.model.partition("/")[0]
        own = _KEYS.get(vendor, (f"{vendor.upper().replace('-', '_')}_",))
        return (inheritable(os.environ, own) if self._inherit_env else {}) | self._env

    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Launch:
        assert isinstance(parser, AgentParser)
        env = self.environment_for(request)
        folder, home = Path(self.directory()), home_of(env)
        files = list(found_from(folder, (*_FILES, *(f".opencode/{name}" for name in _FILES)), home))
        folders = [_config_in(file) for file in reversed(files)]
        has_allowances = self.trust_folder or _may_allow(env)
        env["OPENCODE_PERMISSION"] = json.dumps(_rules(env, folders, is_trusted=self.trust_folder))
        env["OPENCODE_CONFIG_CONTENT"] = json.dumps(self._config(env))
        env["OPENCODE_SERVER_PASSWORD"] = secrets.token_hex(32)  # It listens on a port that any local user can reach.
        notice = None
        if not self.trust_folder:
            env["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
            # Its plug-ins are loaded all the same.
            plugins = chain(
                found_from(folder, (".opencode/plugin", ".opencode/plugins"), home), filter(_may_name_plugins, files)
            )
            if obeyed := next(plugins, None):
                raise ProviderError(needs_trust(self.title, obeyed))
            if left := next(found_from(folder, (*_FILES, ".opencode", "AGENTS.md"), home), None):
                notice = Notice(f"opencode leaves out {left} and the folder's other settings. See trust_folder.")
        setup = Setup(self.directory(), self.model, self.mode, StoredMessages(env))
        dialogue = OpenCodeDialogue(request, opening, parser, self.permit, setup)
        dialogue.has_allowances = has_allowances
        return Launch(dialogue, ["acp", *self.args], env, notice)

    def _config(self, env: Mapping[str, str]) -> Json:
        """Our rules come after each built-in agent's own, so the plan agent's is said again."""
        ours: Json = {
            "experimental": {"continue_loop_on_deny": True},
            "agent": {"plan": {"permission": {"edit": "deny"}}, "title": {"disable": True}},
        }
        if options := present(baseURL=self.base_url, apiKey=self._api_key):
            vendor, slash, _ = self.model.partition("/")
            if not slash:
                raise ValueError("base_url and api_key need a model with its vendor, such as opencode:openai/gpt-5.")
            ours["provider"] = {vendor: {"options": options}}
        return merged([read_settings(env.get("OPENCODE_CONFIG_CONTENT", "")), ours])


def _config_in(file: Path) -> Json:
    """JSON with comments, and with commas after the last items."""
    return read_settings(_COMMENT_OR_LAST_COMMA.sub(r"\1", _COMMENT_OR_LAST_COMMA.sub(r"\1", read_text(file))))


def _may_name_plugins(file: Path) -> bool:
    config = _config_in(file)
    return bool(config.get("plugin") or config.get("plugins") if config else '"' in read_text(file))


def _users_folders(env: Mapping[str, str]) -> list[Path]:
    home = home_of(env)
    config = Path(env.get("XDG_CONFIG_HOME") or home / ".config", "opencode")
    return [config, home / ".opencode", *map(Path, filter(None, [env.get("OPENCODE_CONFIG_DIR")]))]


def _users_files(env: Mapping[str, str]) -> list[Path]:
    places = _users_folders(env)
    files = [places[0] / "config.json", *(place / name for place in places for name in _FILES)]
    return [*files, *map(Path, filter(None, [env.get("OPENCODE_CONFIG")]))]


def _may_allow(env: Mapping[str, str]) -> bool:
    """In doubt, yes: a call that may have started must not be reported as not run."""
    texts = [env.get(name, "") for name in ("OPENCODE_CONFIG_CONTENT", "OPENCODE_PERMISSION")]
    texts += map(read_text, _users_files(env))
    is_extended = any((place / name).exists() for place in _users_folders(env) for name in _EXTENSIONS)
    return is_extended or any(_ALLOWANCE.search(text) for text in texts)


def _rules(env: Mapping[str, str], folders: list[Json], *, is_trusted: bool) -> Json:
    """Rules that ask about everything, followed by the user's own. The last that matches counts.

    opencode keeps a key where it first saw it. So each gets ` *` added, which matches the same and makes a new key.
    """
    sources = [*map(_config_in, _users_files(env)), *(folders if is_trusted else ())]
    sources += [read_settings(env.get("OPENCODE_CONFIG_CONTENT", ""))]
    users = merged([*map(_rules_in, sources), read_settings(env.get("OPENCODE_PERMISSION", ""))])
    if users.get("*") in ("allow", {"*": "allow"}):  # That is a mode, not a rule.
        del users["*"]
    rules: Json = {"**": "ask"}
    for name, rule in (*({} if "*" in users else _HARMLESS).items(), *users.items()):
        _add(rules, f"{name} *", _patterns(rule))
    # A denial goes last under a wider key, such as `bash*`, so that the rules for its tool stay where they are.
    for name, rule in (item for config in (() if is_trusted else folders) for item in _rules_in(config).items()):
        _add(rules, f"{name}***", {pattern: "deny" for pattern, action in _patterns(rule).items() if action == "deny"})
    for name in _NEVER:
        _add(rules, f"{name} *", {"*": "deny"})
    return rules


def _add(rules: Json, key: str, patterns: Json) -> None:
    """Put these after all the rules so far."""
    earlier = rules.pop(key, {})
    rules[key] = {pattern: action for pattern, action in earlier.items() if pattern not in patterns} | patterns


def _patterns(rule: Any) -> Json:
    return rule if isinstance(rule, dict) else {"*": rule}


def _rules_in(config: Json) -> Json:
    switches = config.get("tools") if isinstance(config.get("tools"), dict) else None
    off = {"edit" if name in ("write", "patch") else name: "deny" for name, on in (switches or {}).items() if not on}
    return off | _patterns(config.get("permission") or {})
