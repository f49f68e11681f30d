"""`qwen:MODEL` runs `qwen --acp`, which by itself lets a model approve calls and trusts every folder."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from turnwire.adapters.agent_cli.conversation import Opening
from turnwire.adapters.agent_cli.jsonrpc import SERVER
from turnwire.adapters.agent_cli.provider import Launch
from turnwire.adapters.agent_cli.settings import delete_all, home_of, option, read_settings, setting, values_of
from turnwire.adapters.building.request import Request, present
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wires.acp.agent_parser import AgentParser
from turnwire.adapters.wires.acp.command import ProfileProvider, private_folder
from turnwire.adapters.wires.acp.dialogue import AgentDialogue, Record, Setup
from turnwire.adapters.wires.acp.folders import found_from, is_trusted_by, merged, named_mode, tools_need_trust
from turnwire.adapters.wires.acp.parser import Evidence
from turnwire.adapters.wires.acp.telemetry_file import TelemetryFile
from turnwire.blocks.events import Json, Notice, Usage
from turnwire.blocks.jsontext import count_of, label
from turnwire.blocks.tracker import Charge
from turnwire.classification.failure import ProviderError

CONNECTING = 20.0
"""Seconds in which the CLI asks for our tools."""
REGISTERING = 0.3
"""Seconds that it then gets to take them in. Nothing says when it has."""

_OBEYED = (".qwen", ".agents", ".env", ".mcp.json")
_SYSTEM = (Path("/etc/qwen-code"), Path("/Library/Application Support/QwenCode"))
_COUNTS = (
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.output_tokens",
    "thoughts_token_count",
    "gen_ai.usage.cache_read.input_tokens",
)
_NO_SIDE_REQUESTS = {
    "ui": {"enableFollowupSuggestions": False},
    "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False},
}
"""Each costs a request after the turn, and the memory would carry one session's words into another."""


class RequestSpans(Record):
    """The CLI's telemetry, which has each request's finish reason, and the usage of those that it made again."""

    def __init__(self, file: TelemetryFile) -> None:
        self._file = file
        self._evidence = Evidence()
        self._last: Json = {}

    def read(self) -> Evidence:
        for span in self._file.new_attributes(b'"llm_request.context"'):
            counts: list[Any] = [count_of(span.get(name)) for name in _COUNTS]
            self._evidence.add(Charge(Usage(*counts), label(span.get("gen_ai.request.model"))))
            if span.get("llm_request.source") == "main":
                if self._starts_over(span):
                    self._evidence.discarded.add(str(self._last.get("execution_id")))
                self._evidence.reason, self._last = label(span.get("finish_reason")), span
        return self._evidence

    def _starts_over(self, span: Json) -> bool:
        """It does after a reply with no ending, and with a higher token limit. Otherwise the model goes on."""
        limits = [each.get("gen_ai.request.max_tokens") or 0 for each in (self._last, span)]
        reason = self._last.get("finish_reason")
        return bool(limits[1] > limits[0] if reason == "length" else self._last.get("success") and not reason)


class QwenDialogue(AgentDialogue):
    agent_name, package, oldest = "qwen-code", "@qwen-code/qwen-code", "0.35.1"

    async def configure(self, opened: Json) -> None:
        """The CLI connects to MCP servers in the background, and would send its first request without our tools."""
        await super().configure(opened)
        if self.request.tools:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.listed.wait(), CONNECTING)
                await asyncio.sleep(REGISTERING)


class QwenProvider(ProfileProvider):
    """Runs one turn of Qwen Code for each request."""

    title, program, package = "Qwen Code", "qwen", QwenDialogue.package
    own_keys = ("QWEN_", "DASHSCOPE_", "OPENAI_")
    longest_name = 63 - len(f"mcp__{SERVER}__")
    can_keep_warm = False
    home_variables = ("QWEN_HOME", "QWEN_RUNTIME_DIR")

    def environment(self) -> dict[str, str]:
        given = present(OPENAI_BASE_URL=self.base_url, OPENAI_API_KEY=self._api_key)
        return {"QWEN_CODE_NO_RELAUNCH": "true"} | super().environment() | given

    async def forget(self, conversations: set[str]) -> set[str]:
        env = self.environment()
        home = Path(self.directory(), env.get("QWEN_RUNTIME_DIR") or env.get("QWEN_HOME") or home_of(env) / ".qwen")
        await asyncio.to_thread(delete_all, chain(*map(home.glob, (f"projects/*/*/{id}*" for id in conversations))))
        return set()

    def start(self, request: Request, opening: Opening, parser: Parser, resources: AsyncExitStack) -> Launch:
        assert isinstance(parser, AgentParser)
        env, folder, private = self.environment_for(request), Path(self.directory()), private_folder(resources)
        home = Path(env.get("QWEN_HOME") or home_of(env) / ".qwen")
        system = next(filter(Path.is_dir, _SYSTEM), _SYSTEM[0]) / "settings.json"
        system = Path(env.get("QWEN_CODE_SYSTEM_SETTINGS_PATH") or system)
        files = (home / "settings.json", folder / ".qwen/settings.json", system)
        users, own, administrators = map(read_settings, files)

        obeyed = next(found_from(folder, _OBEYED, home_of(env)), None)
        trusted = Path(env.get("QWEN_CODE_TRUSTED_FOLDERS_PATH") or home / "trustedFolders.json")
        is_trusted = not obeyed or self.trust_folder or is_trusted_by(trusted, folder)
        if request.tools and not is_trusted:
            raise ProviderError(tools_need_trust(self.title, folder, obeyed, "trust_folder=True"))

        named = named_mode(self.args)
        plans = any(setting(each, "tools", "approvalMode") == "plan" for each in (users, own, administrators))
        mode = self.mode or named or ("plan" if plans else "default")
        settings = _settings(request, own, is_trusted=is_trusted, asks=mode != "yolo")
        (private / "settings.json").write_text(json.dumps(merged([administrators, settings])))
        env.setdefault("QWEN_CODE_SYSTEM_DEFAULTS_PATH", str(system.with_name("system-defaults.json")))
        env["QWEN_CODE_SYSTEM_SETTINGS_PATH"] = str(private / "settings.json")

        telemetry = TelemetryFile(private, "QWEN")
        if not _has_telemetry(env, merged([users, own if is_trusted else {}, administrators])):
            env |= telemetry.variables()
        args = ["--acp", *(option("--model", self.model) if self.model else ())]
        args += [] if named else option("--approval-mode", mode)
        if (self.base_url or self._api_key) and not values_of(self.args, "--auth-type"):
            args += ["--auth-type", "openai"]
        setup = Setup(str(folder), mode=mode, record=RequestSpans(telemetry))
        notice = None if is_trusted else Notice(f"Qwen Code leaves out {obeyed}, as the folder is not trusted.")
        return Launch(QwenDialogue(request, opening, parser, self.permit, setup), [*args, *self.args], env, notice)


def _settings(request: Request, own: Json, *, is_trusted: bool, asks: bool) -> Json:
    """Unasked, the CLI runs any command that only reads, such as `cat`, on any file."""
    rules = {kind: setting(own, "permissions", kind) for kind in ("deny", "ask")}
    rules = {kind: listed if isinstance(listed, list) else [] for kind, listed in rules.items()}
    return _NO_SIDE_REQUESTS | {
        "security": {"folderTrust": {"enabled": not is_trusted}},
        "permissions": merged([rules, {"ask": ["run_shell_command", "monitor"] if asks else []}]),
        "tools": {"visible": [f"mcp__{SERVER}__{tool.name}" for tool in request.tools]},
    }


def _has_telemetry(env: Mapping[str, str], settings: Json) -> bool:
    """The user sends telemetry somewhere, and the CLI has only one place to send it."""
    switch = env.get("QWEN_TELEMETRY_ENABLED")
    return setting(settings, "telemetry", "enabled") is True if switch is None else switch.lower() in ("true", "1")
