"""A stored turn with retries, as each command shows it."""

import json
import re

from turnwire.testing import HttpError, Reply


def test_every_command_shows_the_retries_and_one_answer(turnwire, replay_server, tmp_path):
    lost = Reply("Lost words here.").error("words", message="Busy now.")
    server = replay_server(HttpError(429, "Slow down.", retry_after=0), lost, "Hello.")
    store, page = ("--db", tmp_path / "store.db"), tmp_path / "page.html"
    run = turnwire(
        "run", "anthropic:m", "Hi", "--base-url", server.url, *store, "--session", "s", ANTHROPIC_API_KEY="k"
    )
    tail = turnwire("sessions", "tail", "s", *store)
    inspect = turnwire("inspect", *store, "--session", "s", "--html", page)
    assert [(each.returncode, each.stderr) for each in (run, tail, inspect)] == [(0, "")] * 3

    assert tail.stdout == "┌ user\n│ Hi\n└\n" + run.stdout
    story = "PROVIDER_RATE_LIMITED.*Lost words.*PROVIDER_OVERLOADED.*withdrawn.*Hello\\..*✓ done · 20 in · 6 out\n$"
    assert re.search(story, run.stdout, re.DOTALL), run.stdout
    assert re.search("PROVIDER_RATE_LIMITED.*withdrawn.*PROVIDER_OVERLOADED.*Hello", inspect.stdout, re.DOTALL)
    assert re.findall(r"^✗ (\S+)", inspect.stdout, re.MULTILINE) == ["withdrawn"]

    [[stream]] = json.loads(re.search(r'>(\{"sides".*\})</script>', page.read_text())[1])["sides"]
    blocks = [(block["text"], "withdrawn" in block) for lane in stream["lanes"] if (block := lane.get("block"))]
    assert blocks == [("Lost words", True), ("Hello.", False)]
    assert stream["totals"][-2:] == ["20 in", "6 out"]
    assert sum('"attempt.start"' in event for event in stream["events"]) == 3
