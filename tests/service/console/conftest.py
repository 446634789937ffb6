"""A real browser, signed in through a real `skmeans console`."""

import subprocess
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import SKMEANS, program

PATIENCE_MS = 120_000  # it only ends a test that would hang
HOST_NAME = "node.hospital.test"


@pytest.fixture(scope="module")
def playwright():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright


def launch(playwright, **options):
    """Every name but that of the tests maps to nothing, so that the browser reaches only our own ports."""
    names = f"MAP {HOST_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    arguments = ["--no-proxy-server", f"--host-resolver-rules={names}"]
    return playwright.chromium.launch(executable_path=program("chromium"), args=arguments, **options)


@pytest.fixture(scope="module")
def browser(playwright):
    return launch(playwright)


@pytest.fixture
def link_for(tmp_path):
    """Starts a person's `skmeans console`, and gives its link."""

    def start(credential):
        command = [SKMEANS, "console", "--no-browser", "--credential", credential]
        relay = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path))
        stack.callback(relay.terminate)
        return relay.stdout.readline().strip()

    with ExitStack() as stack:
        yield start


@pytest.fixture
def console(browser, link_for):
    """Opens a person's console, in a browser profile of their own. No page may fail, or load from elsewhere."""
    problems = []

    def open_as(credential, **options):
        link = link_for(credential)
        origin = link.partition("/sign-in")[0]
        page = stack.enter_context(browser.new_context(base_url=origin, **options)).new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or problems.append(request.url))
        page.goto(link)
        page.link, page.origin = link, origin
        return page

    with ExitStack() as stack:
        yield open_as
    assert problems == []


def offer_everywhere(sites, **settings):
    for name in sites.names:
        sites.offer(name, **{"max_jobs": 1_000, "columns": ["c1", "c2"]} | settings)


def tab_to(page, target):
    for _ in range(250):
        if target.evaluate("element => element === document.activeElement"):
            assert target.evaluate("element => getComputedStyle(element).outlineStyle") != "none"
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the Tab key never reaches {target}")


def submit(page, k):
    page.get_by_label("Number of clusters", exact=True).fill(k)
    page.get_by_role("button", name="Submit").click()


def sign_in(page, credential):
    page.get_by_label("Your credential").set_input_files(credential)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()
