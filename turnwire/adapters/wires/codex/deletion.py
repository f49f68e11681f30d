"""Deleting Codex's threads. Only Codex can: its databases hold their text too, and a fork reads its source's file."""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path

from turnwire.adapters.agent_cli.dialogue import frame_in
from turnwire.adapters.agent_cli.process import CliProcess, running
from turnwire.adapters.agent_cli.rpc_dialogue import CLIENT
from turnwire.blocks.events import Json

DELETING = 60.0
"""Seconds for one run."""


def stored_in(home: Path, threads: set[str]) -> set[str]:
    names = [file.name for folder in ("sessions", "archived_sessions") for file in home.glob(f"{folder}/**/rollout-*")]
    return {thread for thread in threads if any(thread in name for name in names)}


async def delete(binary: str, env: Mapping[str, str], threads: set[str]) -> None:
    """Codex refuses to delete a thread that has a fork. Ids grow with time, so each fork goes before its source."""
    argv = [binary, "app-server", "-c", "features.plugins=false"]
    async with asyncio.timeout(DELETING), running(argv, cwd="/", env=env, supervisor=None) as process:
        await _ask(process, "initialize", {"clientInfo": CLIENT})
        for thread in sorted(threads, reverse=True):
            await _ask(process, "thread/delete", {"threadId": thread})
        process.end_input()
        process.expect_exit()
        while await process.read() is not None:
            pass


async def _ask(process: CliProcess, method: str, params: Json) -> None:
    process.write(json.dumps({"id": method, "method": method, "params": params}).encode() + b"\n")
    while (lines := await process.read()) is not None:
        if any(frame_in(line).get("id") == method for line in lines.splitlines()):
            return
