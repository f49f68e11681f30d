"""CPU for `turnwire inspect` to read 10 MB, start included, beside `turnwire parse` on the same file."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import command_cpu, duration, print_table
from benchmarks.workloads import frames

SIZE = 10_000_000
DIALECTS = ("anthropic", "openai-chat", "openai-responses", "claude-cli")


def main() -> None:
    rows = []
    with TemporaryDirectory() as folder:
        stream, page = Path(folder, "stream"), Path(folder, "page.html")
        for dialect in DIALECTS:
            deltas = SIZE * 1000 // sum(map(len, frames("text-1000", dialect)))
            size = stream.write_bytes(b"".join(frames(f"text-{deltas}", dialect)))
            commands = (["inspect", "--strict"], ["inspect", "--html", str(page)], ["parse", "--json"])
            cpu = [command_cpu([sys.executable, "-m", "turnwire", *each, str(stream)], rounds=3) for each in commands]
            rows.append((dialect, f"{size / 1e6:.1f} MB", f"{deltas:,}", *map(duration, cpu)))
    header = ("Dialect", "Size", "Deltas", "`inspect`", "`inspect --html`", "`parse --json`")
    print_table("CPU for the whole command:", header, rows)


if __name__ == "__main__":
    main()
