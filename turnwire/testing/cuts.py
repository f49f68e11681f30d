"""Runs a test once for each point at which a stream can be cut."""

from typing import TYPE_CHECKING

from turnwire.testing.script import Script

if TYPE_CHECKING:
    import pytest


def every_cut(script: Script, dialect: str | None = None, *, every_byte: bool = False) -> "pytest.MarkDecorator":
    """Run the decorated test once for each place at which a script can be cut. The test takes the script as `cut`.

    Args:
        script: The script to cut short.
        dialect: The dialect in which its frames are counted. A recording has its own.
        every_byte: Cut before each byte, in place of each frame.
    """
    import pytest

    cuts = script.cuts(dialect, every_byte=every_byte)
    unit = "bytes" if every_byte else "frames"
    return pytest.mark.parametrize("cut", cuts, ids=[f"{count}-{unit}" for count in range(len(cuts))])
