"""A real browser, signed in through a real `skmeans console`."""

import shutil
import subprocess
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import SKMEANS

PATIENCE_MS = 120_000  # it only ends a test that would hang


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # The second flag maps every name to nothing, so that the browser reaches only our own ports.
        arguments = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


@pytest.fixture
def console(browser, tmp_path):
    """Opens a person's console, in a browser profile of their own. No page may fail, or load from elsewhere."""
    problems = []

    def open_as(credential, **options):
        command = [SKMEANS, "console", "--no-browser", "--credential", credential]
        relay = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path))
        stack.callback(relay.terminate)
        link = relay.stdout.readline().strip()
        origin = link.partition("/sign-in")[0]
        page = stack.enter_context(browser.new_context(base_url=origin, **options)).new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith(origin) or problems.append(request.url))
        page.goto(link)
        page.link, page.origin = link, origin
        return page

    with ExitStack() as stack:
        yield open_as
    assert problems == []
