"""Draws demo.svg from what the demo prints on a terminal: the killed turn, beside the end of its recovery."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.terminal_theme import MONOKAI
from rich.text import Text

HERE = Path(__file__).parent
LINES = 16
PAGE = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">
<style>
.{unique_id}-matrix {{ font: {char_height}px Menlo, "DejaVu Sans Mono", Consolas, monospace; white-space: pre; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""
"""In place of rich's own, which loads a font from the network."""


def demo_output() -> str:
    screen, terminal = pty.openpty()
    command = [sys.executable, HERE.parents[1] / "examples/demo.py"]
    with subprocess.Popen(command, stdout=terminal, env={"TERM": "xterm", "PYTHONUTF8": "1"}) as demo:
        os.close(terminal)
        output = b""
        with suppress(OSError):  # Linux ends a terminal's output with EIO.
            while chunk := os.read(screen, 4096):
                output += chunk
    if demo.returncode:
        sys.exit("The demo failed.")
    return output.decode()


def last_lines(act: str) -> Text:
    heading, *lines = act.strip().splitlines()
    return Text.assemble((heading, "bold"), "\n⋮\n", Text.from_ansi("\n".join(lines[-LINES:])))


_, _, killed, recovered = demo_output().split("\n== ")
columns = Table.grid(padding=(0, 4))
columns.add_column(width=44)
columns.add_row(last_lines(killed), last_lines(recovered))
console = Console(record=True, width=150)
console.print(columns)
console.save_svg(str(HERE / "demo.svg"), title="make demo", theme=MONOKAI, code_format=PAGE, unique_id="demo")
