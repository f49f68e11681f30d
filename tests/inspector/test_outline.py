import asyncio
import re

from tests.inspector.turns import png, store_turn
from turnwire.inspector.stored import read_turn


def test_a_stored_turn_is_told_in_order_on_either_database(location, inspect, reports):
    turn = store_turn(location)
    shown = inspect(*turn).output
    size = f"{len(png((0, 0, 0))):,}"
    story = [
        "^↺ Retry 1 .*Slow down",
        r"^  \S+ call research",
        "^    ◆ .*subagent",
        "^      │ Sales rose",
        r"^  \S+ call chart",
        rf"^  ↳ image \(image/png, {size} bytes\)",
        "^  │ It rises",
        "^✓ No findings",
    ]
    assert re.search("(?s:.*)".join(story), shown, re.MULTILINE), shown
    assert (shown.count("Slow down"), "empty" in shown) == (1, False)
    (retry,) = reports(*turn)[0]["notices"]
    assert retry["attempt"]["line"] < retry["place"]["line"] < retry["retry"]["line"]


def test_results_that_differ_only_in_their_images_differ(tmp_path, reports):
    red, blue = store_turn(tmp_path / "a.db", (255, 0, 0)), store_turn(tmp_path / "b.db", (0, 0, 255))
    log = asyncio.run(read_turn(blue[1], "s")).body
    assert reports(*blue, log)[0]["differences"] == []
    (difference,) = reports(*red, log)[0]["differences"]
    assert difference["text"].startswith("The media in the result of the call chart is image (image/png")
