"""Plays streams to one library, which runs in a process of its own with an empty environment."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.fidelity.reading import PIPE_TEXT, Call, Reading
from benchmarks.fidelity.streams import API_DIALECTS, DIALECTS, Stream
from benchmarks.fidelity.verdict import Grade, Verdict, judge
from turnwire import testing
from turnwire.recording.tape import Sidecar

ROOT = Path(__file__).parents[2]
QUIET = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # Or it would fetch its prices.
    "LITELLM_MODE": "PRODUCTION",  # Or it would load the nearest .env file.
}


@dataclass(frozen=True)
class Library:
    name: str
    module: str
    dialects: tuple[str, ...]
    packages: tuple[str, ...]


TURNWIRE = Library("turnwire", "turnwire", DIALECTS, ("turnwire",))
LIBRARIES = (
    TURNWIRE,
    Library("official SDKs", "sdks", API_DIALECTS, ("anthropic", "openai", "google-genai")),
    Library("pydantic-ai", "pydantic_ai", API_DIALECTS, ("pydantic-ai-slim",)),
    Library("LiteLLM", "litellm", API_DIALECTS, ("litellm",)),
    Library(
        "LangChain",
        "langchain",
        API_DIALECTS,
        ("langchain-core", "langchain-anthropic", "langchain-openai", "langchain-google-genai"),
    ),
    Library("claude-agent-sdk", "claude_agent_sdk", ("claude-cli",), ("claude-agent-sdk",)),
)


class HarnessError(Exception):
    """The trial itself went wrong, so no verdict can be trusted."""


class Trial:
    def __init__(
        self,
        library: Library,
        worker: subprocess.Popen[str],
        log: Path,
        server: testing.ReplayServer,
        cli: testing.FakeCli,
    ) -> None:
        self._library, self._worker, self._log, self._server, self._cli = library, worker, log, server, cli
        self.versions: dict[str, str] = self._answer()

    def check_setup(self, dialect: str) -> None:
        """A library that cannot read a plain reply is being used wrongly."""
        call = testing.Call(
            "weather", {"city": "Oslo"}, id="call_1", result="Rain" if dialect == "claude-cli" else None
        )
        body = testing.Reply("Let me look.", call).encode(dialect)
        expected = Reading("Let me look.", calls=[Call(None, "weather", {"city": "Oslo"})])
        verdict = self.verdict(Stream("a plain reply", dialect, body, expected))
        if verdict.grade != Grade.RIGHT:
            raise HarnessError(f"{self._library.name} cannot read a plain {dialect} reply: {verdict.why}")

    def verdict(self, stream: Stream) -> Verdict:
        return judge(stream, self.reading(stream, {}))

    def reading(self, stream: Stream, headers: dict[str, str]) -> Reading:
        fake, address = (
            (self._server, self._server.url) if stream.dialect in API_DIALECTS else (self._cli, self._cli.path)
        )
        fake.always = recording = testing.Recording(stream.body, dialect=stream.dialect)
        recording.sidecar = Sidecar(exit_code=stream.exit_code, headers=headers)
        before = fake.played
        print(json.dumps([stream.dialect, str(address)]), file=self._worker.stdin, flush=True)
        answer = self._answer()
        if (requests := fake.played - before) != 1:
            raise HarnessError(f"{self._library.name} made {requests} requests for {stream.name}: {answer['failure']}")
        return Reading(**answer | {"calls": [Call(*call) for call in answer["calls"]]})

    def _answer(self) -> Any:
        if line := self._worker.stdout.readline():
            return json.loads(line)
        raise HarnessError(f"The process for {self._library.name} stopped:\n{self._log.read_text()[-2000:]}")


@contextmanager
def trial_of(library: Library, python: Path, program: list[str] | None = None) -> Iterator[Trial]:
    """`program` takes the place of the worker in Python."""
    command = [*(program or [python.absolute(), "-m", "benchmarks.fidelity.worker"]), library.module, *library.packages]
    with (
        tempfile.TemporaryDirectory() as home,
        testing.ReplayServer() as server,
        testing.FakeCli("claude") as cli,
        (log := Path(home, "stderr")).open("w") as stderr,
    ):
        env = QUIET | {"HOME": home, "PATH": os.defpath, "PYTHONPATH": str(ROOT)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        with subprocess.Popen(command, cwd=home, env=env, **pipes, **PIPE_TEXT) as worker:
            yield Trial(library, worker, log, server, cli)
