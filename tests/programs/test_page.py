"""The debugger's page, in headless Chromium."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.inspector.turns import store_turn
from turnwire.testing import Call, Reply, Text

pytestmark = pytest.mark.programs

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
REWRITTEN = Path(__file__).parents[2] / "fixtures/claude-cli/tool_input_rewritten.jsonl"
HOSTILE = "</script><script>window.ran=1</script><img src=x onerror='window.ran=1'><!--<script> $data"

# For each text on the screen, its contrast as WCAG works it out, with every tint that lies beneath it.
CONTRASTS = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((c) => linear(c / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  return [...document.body.querySelectorAll("*")].filter((e) => e.checkVisibility() && hasText(e)).map((element) => {
    const styles = [];
    for (let each = element; each; each = each.parentElement) styles.unshift(getComputedStyle(each));
    const layers = styles.map((style) => style.backgroundColor);
    const opacity = styles.reduce((product, style) => product * style.opacity, 1);
    const colour = `color-mix(in srgb, ${styles.at(-1).color} ${opacity * 100}%, transparent)`;
    const [ground, ink] = [luminance(layers), luminance([...layers, colour])];
    return [Math.max(ground / ink, ink / ground), element.outerHTML.slice(0, 80)];
  });
}"""


@pytest.fixture(scope="module")
def turn(tmp_path_factory):
    with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop.
        return pool.submit(store_turn, tmp_path_factory.mktemp("turn") / "store.db").result()


@pytest.fixture
def pair(tmp_path):
    """Two streams whose calls differ in two distant places."""

    def stream(name, dialect, first, second):
        lines = [f"setting_{number} = {number}" for number in range(400)]
        lines[20], lines[380] = f"colour = {first}", f"shape = {second}"
        (tmp_path / name).write_bytes(Reply("Hm.", Call("write", {"text": "\n".join(lines)})).encode(dialect))
        return tmp_path / name

    return stream("a.sse", "anthropic", "crimson", "square"), stream("<img src=x>.sse", "openai-chat", "teal", "oval")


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
    page.on("request", lambda request: request.url.startswith((out.as_uri(), "data:")) or problems.append(request.url))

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


def timed(folder, early, late):
    chunks = Reply(Text("Early", " late")).chunks("anthropic")
    turn = next(number for number, chunk in enumerate(chunks) if b" late" in chunk)
    reads = [[early if number < turn else late, len(chunk)] for number, chunk in enumerate(chunks)]
    (folder / "a.sse").write_bytes(b"".join(chunks))
    (folder / "a.sse.timing.json").write_text(json.dumps({"chunks": reads}))
    return folder / "a.sse"


def test_a_fast_turn_is_measured_in_milliseconds(show, tmp_path):
    page = show(b"", timed(tmp_path, 0.001, 0.004))
    expect(page.locator("#axis span")).to_have_text(["0 ms", "1 ms", "2 ms", "3 ms"])
    page.click("#scale")
    expect(page.locator("#axis span").first).to_have_text("line 2")


def test_a_recording_with_timing_is_drawn_against_time(show, tmp_path):
    page = show(b"", timed(tmp_path, 1, 4))
    expect(page.locator("#axis span")).to_have_text(["0 s", "1 s", "2 s", "3 s"])
    track, span = (page.locator(f".lane-block .{name}").bounding_box() for name in ("track", "span"))
    assert (span["x"] - track["x"], span["width"]) == pytest.approx((track["width"] / 4, track["width"] * 3 / 4), abs=2)
    page.locator(".event", has_text='" late"').click()
    expect(page.locator("#where")).to_contain_text("at 4.000 s")


def test_the_picker_changes_the_stream_in_every_panel(show):
    bodies = Reply("Sunny.").encode("gemini"), Reply("Rainy.").cut(-2).encode("anthropic")
    page = show(b"".join(b"HTTP/2 200 \r\n\r\n" + body for body in bodies))
    expect(page.locator("#streams option")).to_contain_text(["✓", "✗"])
    page.fill("#search", "Sunny")
    page.select_option("#streams", index=1)
    expect(page.locator(".finding .chip")).to_have_text("cut")
    expect(page.locator(".lane-block")).to_contain_text("Rainy.")
    expect(page.locator("#frames")).to_contain_text("Rainy.")
    expect(page.locator("#stream")).not_to_contain_text("Sunny.")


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


def test_differences_stand_side_by_side_and_lead_to_both_frames(show, pair):
    page = show(b"", *pair)
    expect(page.locator("#totals")).to_contain_text("1 difference in meaning")
    expect(page.locator("body")).not_to_contain_text("✓", use_inner_text=True)
    expect(page.locator(".side-head b")).to_have_text([str(each) for each in pair])
    expect(page.locator("#comparison del")).to_have_text(["crimson", "square"])
    expect(page.locator("#comparison ins")).to_have_text(["teal", "oval"])
    a, b = (page.locator(f".change:has({tag})").first.bounding_box() for tag in ("del", "ins"))
    assert (a["y"], a["x"] + a["width"] < b["x"]) == (b["y"], True)
    for side, path in enumerate(pair):
        link = page.locator(".difference").first.locator(".link").nth(side)
        where = link.inner_text().removesuffix(" →")
        link.click()
        expect(page.locator("#source")).to_have_text(str(path))
        expect(page.locator("#where")).to_have_text(where)
        expect(page.locator(".event.selected", has_text="tool_call.start")).to_be_in_viewport()
        page.get_by_role("button", name="Comparison").click()
    page.locator("#comparison ins").last.click()
    expect(page.locator(".event.selected")).to_contain_text("tool_call.delta")
    expect(page.locator("#detail")).to_contain_text("ov")


def test_a_snapshots_diff_says_which_text_is_which(show):
    page = show(REWRITTEN.read_bytes())
    expect(page.locator(".diff").last.locator("> *")).to_contain_text(["deltas", "x = 1 ", "snapshot", "x = 1"])


def test_a_hit_in_a_result_is_shown_as_text_at_the_match(show, turn):
    page = show(b"", *turn)
    page.keyboard.type('/"the needle"\n')
    expect(page.locator("#matches")).to_have_text("1 of 1")
    expect(page.locator("#detail mark").first).to_have_text('"the needle"')
    expect(page.locator("#detail mark").first).to_be_in_viewport()
    assert 'line 2999: "fine"\nline 3000' in page.locator("#detail pre").first.inner_text()


def test_an_argument_is_found_as_it_would_be_typed(show, turn):
    page = show(b"", *turn)
    page.keyboard.type("/C:\\tmp\\log.txt")
    page.keyboard.press("Shift+Enter")
    expect(page.locator("#detail pre").first).to_have_text("C:\\tmp\\log.txt")
    expect(page.locator("#detail mark").first).to_be_in_viewport()


def test_enter_starts_at_the_first_match_and_wraps(show):
    page = show(Reply(Text("one", " cat", " two", " cat", " three")).encode("openai-chat"))
    page.keyboard.press("End")
    page.keyboard.type("/cat")
    for key, place in [("Enter", 1), ("Enter", 2), ("ArrowDown", 3), ("Enter", 1), ("Shift+Enter", 3)]:
        page.keyboard.press(key)
        expect(page.locator("#matches")).to_have_text(f"{place} of 3")
        expect(page.locator(".event.selected mark").first).to_be_in_viewport()
    page.keyboard.press("Escape")
    expect(page.locator("#frames")).to_contain_text('" two"')


def test_the_keyboard_walks_a_timeline_of_retries_subagents_and_images(show, turn):
    page = show(b"", *turn)
    labels = ["↺ retry", "tool_use", "Let me look", "research", "subagent", "Sales rose", "chart", "read", "end", "It"]
    expect(page.locator("#timeline .label")).to_contain_text(labels)
    expect(page.locator("#timeline .nested")).to_have_count(2)
    expect(page.locator(".lane-notice .wait")).to_have_count(1)
    page.focus("#search")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(page.locator("#timeline")).to_be_focused()
    for label in labels[:7]:
        page.keyboard.press("ArrowDown")
        expect(page.locator("#timeline .selected")).to_contain_text(label)
    expect(page.locator("#detail img")).to_have_js_property("naturalWidth", 60)


def test_at_400_px_a_click_changes_what_is_on_screen(show, pair):
    page = show(REWRITTEN.read_bytes())
    page.set_viewport_size({"width": 400, "height": 700})
    for target, shown in [(".finding", "b.py"), (".lane-block", "Edited."), ("#frames .row", "stream.end")]:
        page.locator(target).last.click()
        expect(page.locator("#detail")).to_contain_text(shown)
        expect(page.locator("#detail-panel")).to_be_in_viewport(ratio=0.99)
        assert page.evaluate("document.documentElement.scrollWidth") == 400
        page.click("#close")
    page = show(b"", *pair)
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    page.locator("#comparison ins").first.click()
    expect(page.locator("#detail-panel")).to_be_in_viewport(ratio=0.99)


def test_every_text_has_enough_contrast_in_both_themes(show, pair, turn):
    for inputs in ([REWRITTEN], pair, turn):
        page = show(b"", *inputs)
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            contrasts = page.evaluate(CONTRASTS)
            assert len(contrasts) > 20
            assert min(contrasts)[0] >= 4.5, min(contrasts)
