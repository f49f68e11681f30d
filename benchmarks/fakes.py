"""How long a fake binary takes, from its start to its exit, beside a hand-written stub and an idle Python."""

import statistics
import subprocess
import sys
import time

from turnwire.testing import FakeCli, Reply

RUNS = 60
TARGET_MS = 50
STUB = "import json, sys; sys.stdin.read(); print(json.dumps({'type': 'result', 'result': 'Hello there.'}))"


def milliseconds(argv: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(argv, input=b"Hi", stdout=subprocess.PIPE, check=True)
    return (time.perf_counter() - started) * 1000


def main() -> None:
    with FakeCli("claude", always=Reply("Hello there.")) as fake:
        turn = ["-p", "--output-format", "stream-json", "--verbose", "--include-partial-messages"]
        programs = {
            "Fake `claude --version`": [str(fake.path), "--version"],
            "Fake `claude`, a whole turn": [str(fake.path), *turn],
            "A one-line Python stub that prints JSON": [sys.executable, "-c", STUB],
            "`python -IS -c pass`, the floor": [sys.executable, "-IS", "-c", "pass"],
        }
        # Taken in turns, so that a busy moment slows them all alike.
        rounds = [[milliseconds(argv) for argv in programs.values()] for _ in range(RUNS)]
    print(f"| Start to exit, {RUNS} runs (target for a fake: {TARGET_MS} ms) | Median, ms | Best, ms |")
    print("| --- | ---: | ---: |")
    for name, times in zip(programs, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {statistics.median(times):.1f} | {min(times):.1f} |")


if __name__ == "__main__":
    main()
