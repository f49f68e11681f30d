"""examples/chat, started by its one command and used in headless Chromium."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.programs.test_page import HOSTILE, browser  # noqa: F401 (fixtures)

pytestmark = pytest.mark.programs

EXAMPLE = Path(__file__).parents[2] / "examples/chat"


@pytest.fixture(scope="module")
def url(program):
    modules = program("node_modules/@ai-sdk/react").parents[1]
    command = [sys.executable, EXAMPLE, "--port", "0", "--node-modules", modules]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={"PATH": os.environ["PATH"]}) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


@pytest.fixture
def sign_in(browser, url):  # noqa: F811
    """Open a browser of one user's own. Its page must raise nothing, and fetch nothing from elsewhere."""
    pages, problems = [], []

    def sign_in(name):
        pages.append(page := browser.new_page())
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
        page.goto(url)
        page.get_by_label("Name").fill(name)
        press(page, "Sign in")
        return page

    yield sign_in
    for page in pages:
        page.close()
    assert not problems


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def say(page, text, button="Send"):
    page.get_by_label("Message").fill(text)
    press(page, button)


def at_rest(page):
    expect(page.get_by_role("button", name="Regenerate")).to_be_visible()


def test_the_backend_is_short():
    assert len((EXAMPLE / "app.py").read_text().splitlines()) < 60


def test_an_approval_outlasts_a_reload_and_so_does_a_denial(sign_in):
    page = sign_in("user-1")
    say(page, "Refund order A7.")
    at_rest(page)
    page.reload()
    press(page, "Approve")
    expect(page.locator(".call")).to_contain_text('"refunded_to":"user-1"')
    say(page, "Refund order B2.")
    at_rest(page)
    press(page, "Deny")
    expect(page.locator("article").last).to_contain_text("Denied.Then I will leave it as it is.")
    at_rest(page)
    live = page.locator("article").all_text_contents()
    page.reload()
    expect(page.locator("article")).to_have_text(live)


def test_each_user_has_their_own_list_with_the_latest_first(sign_in):
    page = sign_in("user-2")
    say(page, "First")
    expect(page.get_by_role("link")).to_have_text(["First"])
    press(page, "New chat")
    expect(page.locator("article")).to_have_count(0)
    say(page, "Second")
    expect(page.get_by_role("link")).to_have_text(["Second", "First"])
    page.get_by_role("link", name="First").click()
    expect(page.locator("article").last).to_contain_text("You said: First")

    other = sign_in("user-3")
    say(other, "Mine")
    expect(other.get_by_role("link")).to_have_text(["Mine"])
    other.goto(page.url)
    expect(other.locator("article")).to_have_count(0)
    say(other, "Whose is this?")
    expect(other.get_by_role("alert")).to_contain_text("SESSION_NOT_FOUND")


def test_stop_edit_and_regenerate_and_text_stays_text(sign_in):
    page = sign_in("user-4")
    say(page, "word " * 500)
    expect(page.locator(".assistant")).to_contain_text("You said: word")
    press(page, "Stop")
    say(page, "Never mind.")
    expect(page.locator(".assistant").last).to_contain_text("You said: Never mind.")
    at_rest(page)
    press(page, "Edit")
    say(page, HOSTILE, "Save")
    expect(page.locator(".assistant").last).to_contain_text(HOSTILE)
    with page.expect_response("**/ai-sdk"):
        press(page, "Regenerate")
    at_rest(page)
    page.reload()
    expect(page.locator("article")).to_have_count(4)
    expect(page.locator(".assistant").last).to_contain_text(HOSTILE)
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]
