"""What replaying costs: a CLI's turn beside the real binary, the server beside aimock, and matching at any size."""

import asyncio
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import psutil

import turnwire as tw
from benchmarks.measure import duration, print_table, ratio
from turnwire.recording.cassette import Said, Saved, SavedRequest, write_cassette
from turnwire.recording.tape import Sidecar
from turnwire.testing import Cassette, ReplayServer, Reply
from turnwire.testing.cli.real import isolate

PROGRAMS = Path(__file__).parents[1] / ".programs/node_modules"
AIMOCK = PROGRAMS.parent / "aimock/node_modules/@copilotkit/aimock"
TURNS = 7
ROUNDS = 5
REQUESTS = 3000
"""In a round. A process's CPU time is counted in steps of 10 ms."""
PATHS = {"anthropic": "/v1/messages", "openai-chat": "/v1/chat/completions"}
WORD = "rain "
"""aimock is told to stream this many characters at a time, so that both servers send the same deltas."""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for part in (cli_turns, servers, matching, matching_runs):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part(Path(folder))


def cli_turns(folder: Path) -> None:
    rows = []
    for name, spec in (("claude", "claude-cli:"), ("codex", "codex:gpt-5.5")):
        with ReplayServer(always="It rains all day.") as server:
            env, cwd = isolate(name, server.url, folder / name)
            real = PROGRAMS / ".bin" / name
            turn = partial(_turn, spec, cwd=cwd, env=env, inherit_env=False)
            with Cassette(folder / f"{name}-cassette") as cassette:
                turn(binary=cassette.cli(name, real).path)
            rounds = [(turn(binary=real), *_replayed(cassette.path, name, turn)) for _ in range(TURNS)]
        theirs, ours, rest = map(median, zip(*rounds, strict=True))
        rows.append((f"`{name}`", duration(theirs), duration(ours), ratio(ours, theirs, target=0.1), duration(rest)))
    header = ("CLI", "Real, on a loopback server", "Replayed", "Ratio", "Opening and closing the cassette")
    print_table(f"An agent's turn on a CLI, median wall time of {TURNS}", header, rows)


def _turn(spec: str, **options: object) -> float:
    began = time.perf_counter()
    assert asyncio.run(tw.Agent(tw.provider(spec, **options)).run("Rain?")).text == "It rains all day."
    return time.perf_counter() - began


def _replayed(folder: Path, name: str, turn: Callable[..., float]) -> tuple[float, float]:
    began = time.perf_counter()
    with Cassette(folder, "replay") as cassette:
        seconds = turn(binary=cassette.cli(name).path)
    return seconds, time.perf_counter() - began - seconds


def servers(folder: Path) -> None:
    texts = {f"Say {words} words.": (WORD * words).strip() for words in (10, 100, 1000)}
    (folder / "script.json").write_text(json.dumps([{"when": ask, "reply": text} for ask, text in texts.items()]))
    fixtures = [{"match": {"userMessage": ask}, "response": {"content": text}} for ask, text in texts.items()]
    (folder / "aimock.json").write_text(json.dumps({"fixtures": fixtures}))
    options = ["--port", "0", "--chunk-size", str(len(WORD)), "--fixtures", folder / "aimock.json"]
    commands = [
        [sys.executable, "-m", "turnwire", "replay", folder / "script.json"],
        ["node", AIMOCK / "dist/cli.js", *options],
    ]
    rows = []
    with ExitStack() as stack:
        running = [stack.enter_context(_listening(command)) for command in commands]
        for dialect, path in PATHS.items():
            for (ask, text), stream in [*((each, True) for each in texts.items()), ([*texts.items()][1], False)]:
                words = len(text.split())
                count = REQUESTS // 10 if words > 100 else REQUESTS
                load = partial(_cpu_of, path=path, body=_body(ask, stream), count=count, words=words)
                rounds = [[load(*server) for server in running] for _ in range(ROUNDS + 1)][1:]
                ours, theirs = map(median, zip(*rounds, strict=True))
                reply = f"{words:,} deltas" if stream else "whole"
                rows.append((f"`{dialect}`", reply, duration(ours), duration(theirs), ratio(ours, theirs, target=0.7)))
    version = json.loads((AIMOCK / "package.json").read_text())["version"]
    header = ("Dialect", "Reply", "`turnwire replay`", f"aimock {version}", "Ratio")
    print_table(f"The server's CPU for each request, median of {ROUNDS} rounds after a warm-up", header, rows)


@contextmanager
def _listening(command: list[object]) -> Iterator[tuple[psutil.Process, str]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={"PATH": os.environ["PATH"]}) as process:
        try:
            url = next(found[0] for line in process.stdout if (found := re.search(r"http://[\d.:]+", line)))
            yield psutil.Process(process.pid), url
        finally:
            process.terminate()


def _body(prompt: str, stream: bool = True) -> dict[str, object]:
    return {"model": "m", "max_tokens": 4096, "stream": stream, "messages": [{"role": "user", "content": prompt}]}


def _post(connection: http.client.HTTPConnection, path: str, body: object) -> bytes:
    connection.request("POST", path, json.dumps(body).encode(), {"content-type": "application/json"})
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return response.read()


def _cpu_of(server: psutil.Process, url: str, *, path: str, body: object, count: int, words: int) -> float:
    began = sum(server.cpu_times()[:2])
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        for _ in range(count):
            assert _post(connection, path, body).count(b"rain") == words
    return (sum(server.cpu_times()[:2]) - began) / count


def matching(folder: Path) -> None:
    """Requests are asked in reverse order. Those with a new id each time all have the same meaning."""
    prompts = {"Other words": lambda number: f"Question {number}", "Only a new id": lambda _: f"Job {uuid.uuid4()}"}
    reply, rows = Reply("It rains all day.").encode("anthropic"), []
    for kind, prompt in prompts.items():
        figures = {}
        for size in (10, 1000):
            requests = (SavedRequest("POST", "/v1/messages", body=_body(prompt(number))) for number in range(size))
            saved = [Saved(request, reply, Sidecar(status=200), Path("new.sse")) for request in requests]
            write_cassette(folder / "many", saved)
            runs = [_replay_all(folder / "many", size, prompt) for _ in range(ROUNDS if size > 10 else 20 * ROUNDS)]
            figures[size] = [median(each) for each in zip(*runs, strict=True)]
        (_, few), (opening, many) = figures.values()
        rows.append((kind, duration(few), duration(many), ratio(many, few, target=1.2), duration(opening)))
    header = ("Requests differ in", "10 recordings", "1,000 recordings", "Ratio", "Opening 1,000")
    print_table("CPU for each request to a cassette's server, its client included", header, rows)


def _replay_all(folder: Path, size: int, prompt: Callable[[int], str]) -> tuple[float, float]:
    began = time.process_time()
    with Cassette(folder, "replay") as cassette:
        connection = http.client.HTTPConnection(urlsplit(cassette.server().url).netloc)
        opening = time.process_time() - began
        with closing(connection):
            _post(connection, "/v1/messages", _body(prompt(size - 1)))  # It pays for the connection.
            began = time.process_time()
            for number in reversed(range(size - 1)):
                _post(connection, "/v1/messages", _body(prompt(number)))
            return opening, (time.process_time() - began) / (size - 1)


def matching_runs(folder: Path) -> None:
    """The runs have the same arguments, and differ only in the prompt on stdin."""
    cassettes = []
    for size in (10, 1000):
        stdins = ([Said(0, f"Question {number}"), Said(0, closed=True)] for number in reversed(range(size)))
        requests = (SavedRequest(program="claude", argv=["-p"], stdin=stdin) for stdin in stdins)
        write_cassette(folder / str(size), [Saved(one, b"Rain.\n", Sidecar(), Path("new.jsonl")) for one in requests])
        cassettes.append(Cassette(folder / str(size), "replay"))

    def run(binary: Path, number: int) -> float:
        began = time.perf_counter()
        assert subprocess.check_output([binary, "-p"], input=f"Question {number}", text=True) == "Rain.\n"
        return time.perf_counter() - began

    binaries = [cassette.cli("claude").path for cassette in cassettes]
    few, many = map(median, zip(*([run(binary, number) for binary in binaries] for number in range(10)), strict=True))
    for cassette in cassettes:
        cassette.close(complete=False)
    row = (duration(few), duration(many), ratio(many, few, target=1.2))
    print_table(
        "Wall time of a replayed CLI's run, median of 10", ("10 recordings", "1,000 recordings", "Ratio"), [row]
    )


if __name__ == "__main__":
    main()
