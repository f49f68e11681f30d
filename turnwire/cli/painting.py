"""Prints the debugger's results: as lines of coloured spans, or as JSON."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import click
import msgspec

from turnwire.cli.escaping import printable, printable_json
from turnwire.inspector.terminal import Line

T = TypeVar("T")
_NARROWEST, _WIDEST = 60, 160


def show(
    results: Sequence[T], lines_of: Callable[[T, int], Iterator[Line]], *, as_json: bool = False, err: bool = False
) -> None:
    """Print each result, laid out by `lines_of` for the terminal's width. With `err`, on stderr."""
    if as_json:
        click.echo(printable_json(msgspec.json.Encoder().encode_lines(results).decode()).encode(), nl=False, err=err)
        return
    out = sys.stderr if err else sys.stdout
    width = min(max(shutil.get_terminal_size((120, 24)).columns, _NARROWEST), _WIDEST)
    coloured = out.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    text = "\n\n".join("\n".join(_paint(line, coloured) for line in lines_of(each, width)) for each in results)
    click.echo(text.encode(out.encoding, "replace").decode(out.encoding), err=err)


def _paint(line: Line, coloured: bool) -> str:
    """Every span passes through here, and none can begin a line, so a stream cannot forge one of ours."""
    pieces = []
    for text, colour in line:
        if not text.isprintable():
            text = printable(text.replace("\n", "↵"))
        if coloured and colour and text:
            text = click.style(text, bold=True) if colour == "bold" else click.style(text, fg=colour)
        pieces.append(text)
    return "".join(pieces)
