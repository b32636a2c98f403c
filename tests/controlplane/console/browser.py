"""Real Chromium, against the demo."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.live import wait_for

PATIENCE_MS = 60_000


def find_chromium():
    """The system's, installed if we may. None means Playwright's own download."""
    if not shutil.which("chromium") and os.geteuid() == 0 and shutil.which("apt-get"):
        for step in (["update"], ["install", "--yes", "--no-install-recommends", "chromium"]):
            quietly = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            subprocess.run(["apt-get", *step], env=quietly, timeout=900, check=False)
    if found := shutil.which("chromium") or shutil.which("google-chrome"):
        return found
    if subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], timeout=900).returncode:
        pytest.fail(
            "This test needs Chromium, and neither apt-get nor Playwright could fetch it. Install it."
        )
    return None


@contextmanager
def visitors(demo):
    """Makes pages that share no cookies. The test fails if one logs an error or asks another host for anything."""
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        expect.set_options(timeout=PATIENCE_MS)

        def new_page():
            page = browser.new_page(base_url=demo.url, viewport={"width": 1440, "height": 1000})
            page.set_default_timeout(PATIENCE_MS)
            page.on("console", lambda message: message.type == "error" and problems.append(message.text))
            page.on("pageerror", problems.append)
            page.on(
                "request", lambda request: request.url.startswith(demo.url) or problems.append(request.url)
            )
            return page

        yield new_page
        browser.close()
    assert problems == []


def logged_in(page, login):
    page.goto("/")
    page.get_by_label("Username").fill(login["username"])
    page.get_by_label("Password").fill(login["password"])
    press(page, "Log in")
    return page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, *names):
    for name in names:
        link = page.get_by_role("link", name=name, exact=True, include_hidden=True)
        page.wait_for_load_state()
        for folded in page.locator("aside details:not([open])", has=link).all():
            folded.locator("summary").click()
        link.filter(visible=True).first.click()


def once_shown(page, locator):
    def is_shown():
        page.reload()
        return locator.count()

    wait_for(is_shown, str(locator))
    return locator
