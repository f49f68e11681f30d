import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

import turnwire as tw
from tests.host.support import TOKEN, Site, serving
from tests.runtime import support
from turnwire.host import Host


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    """uvicorn looks for a stop ten times a second, and then waits as long again."""
    quick = vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 20)}
    monkeypatch.setattr("uvicorn.server.asyncio", SimpleNamespace(**quick))


@pytest.fixture
def start(location, stack):
    """Serve an agent on a loopback port, in this process. Keywords named for a registration take its callback."""

    async def start(agent=None, *, database=location, **options):
        limits = {name: options.pop(name) for name in options.keys() & {"continue_interrupted", "max_turns"}}
        runtime = tw.Runtime(database, agent or support.agent(), wait=True, drain_timeout=5, **limits)
        for name in options.keys() & {"on_admit", "on_settle", "after_turn"}:
            getattr(runtime, name)(options.pop(name))
        site = await stack.enter_async_context(serving(Host(runtime, **{"token": TOKEN} | options)))
        await support.until(lambda: runtime.state == "ready")
        return site

    return start


@pytest.fixture
def spawn(stack, tmp_path):
    """Start a program in a folder that holds `served.py`."""
    (tmp_path / "served.py").write_text(Path(__file__).with_name("served.py").read_text())

    async def end(process):
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()

    async def spawn(*arguments, **env):
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        env = {"PATH": os.environ["PATH"], **env}
        process = await asyncio.create_subprocess_exec(sys.executable, "-P", *arguments, cwd=tmp_path, env=env, **pipes)
        stack.push_async_callback(end, process)
        return process

    return spawn


@pytest.fixture
def serve(spawn, location, stack):
    """Run `turnwire serve` until it reports `state`."""

    async def serve(*arguments, state="ready", db=location, token=TOKEN, **env):
        options = [*(["--db", db] if db else []), *(["--token", token] if token else [])]
        process = await spawn("-m", "turnwire", "serve", *arguments, "--port", "0", *options, **env)
        token = token or env.get("TURNWIRE_TOKEN")
        while (line := (await process.stdout.readline()).decode()).startswith("Token: "):
            token = line.split()[-1]
        assert line.startswith("Serving on http://127.0.0.1:"), await process.stderr.read()
        site = await stack.enter_async_context(Site(line.split()[-1], token))
        site.process = process
        await site.becomes(state)
        return site

    return serve
