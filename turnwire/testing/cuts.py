"""Runs a test once for each point at which a stream can be cut."""

from typing import TYPE_CHECKING

from turnwire.testing.script import Script

if TYPE_CHECKING:
    import pytest


def every_cut(script: Script, dialect: str | None = None, *, every_byte: bool = False) -> "pytest.MarkDecorator":
    """Decorate a test that takes `cut`: the script, cut short before each frame or each byte in turn."""
    import pytest

    cuts = script.cuts(dialect, every_byte=every_byte)
    unit = "bytes" if every_byte else "frames"
    return pytest.mark.parametrize("cut", cuts, ids=[f"{count}-{unit}" for count in range(len(cuts))])
