"""The debugger's page, in headless Chromium."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from turnwire.testing import Call, Reply, Text

pytestmark = pytest.mark.programs

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
REWRITTEN = Path(__file__).parents[2] / "fixtures/claude-cli/tool_input_rewritten.jsonl"
HOSTILE = "</script><script>window.ran=1</script><img src=x onerror='window.ran=1'><!--<script> $data"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*FLAGS, "--no-first-run", "--disable-sync"])


@pytest.fixture
def show(browser, tmp_path):
    """Open a stream's page. It must raise nothing, log nothing and fetch nothing."""
    out, page, problems = tmp_path / "page.html", browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.url == out.as_uri() or problems.append(request.url))

    def show(body, *files):
        command = [sys.executable, "-m", "turnwire", "inspect", *(files or ["-"]), "--html", out]
        subprocess.run(command, input=body, check=True, capture_output=True)
        page.goto(out.as_uri())
        return page

    yield show
    page.close()
    assert not problems


def test_hostile_text_stays_text(show):
    page = show(Reply(Text(HOSTILE), Call(HOSTILE, HOSTILE, id=HOSTILE), model=HOSTILE).encode("openai-chat"))
    expect(page.locator("#findings")).to_contain_text(HOSTILE)
    page.locator(".lane-block").first.click()
    expect(page.locator("#detail pre").first).to_have_text(HOSTILE)
    page.fill("#search", "<img")
    expect(page.locator("mark").first).to_have_text("<img")
    assert page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_a_frame_an_event_and_a_finding_lead_to_each_other(show):
    page = show(REWRITTEN.read_bytes())
    page.locator(".finding").last.click()
    expect(page.locator("#where")).to_contain_text("line 32")
    expect(page.locator(".event.selected")).to_contain_text("tool_call.end")
    page.locator(".event", has_text="File created").click()
    expect(page.locator(".frame.selected")).to_contain_text('"type":"user"')
    page.locator(".frame", has_text="b.py").first.click()
    expect(page.locator(".event.selected")).to_contain_text("b.py")


def test_a_recording_with_timing_is_drawn_against_time(show, tmp_path):
    chunks = Reply(Text("Early", " late")).chunks("anthropic")
    late = next(number for number, chunk in enumerate(chunks) if b" late" in chunk)
    reads = [[1 if number < late else 4, len(chunk)] for number, chunk in enumerate(chunks)]
    (tmp_path / "a.sse").write_bytes(b"".join(chunks))
    (tmp_path / "a.sse.timing.json").write_text(json.dumps({"chunks": reads}))
    page = show(b"", tmp_path / "a.sse")
    expect(page.locator("#axis span")).to_have_text(["0.00 s", "1.00 s", "2.00 s", "3.00 s", "4.00 s"])
    track, span = (page.locator(f".lane-block .{name}").bounding_box() for name in ("track", "span"))
    assert (span["x"] - track["x"], span["width"]) == pytest.approx((track["width"] / 4, track["width"] * 3 / 4), abs=2)
    page.locator(".event", has_text='" late"').click()
    expect(page.locator("#where")).to_contain_text("at 4.000 s")


def test_the_picker_changes_the_stream_in_every_panel(show, tmp_path):
    clean, cut = tmp_path / "clean.sse", tmp_path / "<img src=x onerror=alert(1)>.sse"
    clean.write_bytes(Reply("Sunny.").encode("gemini"))
    cut.write_bytes(Reply("Rainy.").cut(-2).encode("anthropic"))
    page = show(b"", clean, cut)
    expect(page.locator("#streams option")).to_have_text([f"✓ {clean}", f"✗ {cut}"])
    page.fill("#search", "Sunny")
    page.select_option("#streams", index=1)
    expect(page.locator("#source")).to_have_text(str(cut))
    expect(page.locator(".finding .chip")).to_have_text("cut")
    expect(page.locator(".lane-block")).to_contain_text("Rainy.")
    expect(page.locator("#frames")).to_contain_text("Rainy.")
    expect(page.locator("main")).not_to_contain_text("Sunny.")


def test_the_theme_follows_the_system_until_it_is_switched(show):
    page = show(b"")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(12, 14, 19)")
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(243, 244, 247)")


def test_of_50_000_events_only_those_in_view_are_drawn(show):
    page = show(Reply(Text(*(f" w{number}." for number in range(50_000)))).encode("anthropic"))
    expect(page.locator("#frames .row").first).to_be_visible()
    assert page.locator("*").count() < 3000
    page.fill("#search", "W49000.")
    expect(page.locator("#matches")).to_have_text("2 found")  # Its delta, and the end of its block.
    page.locator("#frames .row").first.click()
    page.fill("#search", "")
    expect(page.locator(".event.selected")).to_be_in_viewport()
