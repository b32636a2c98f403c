"""The console in real Chromium, against the demo."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from controlplane.sandbox import manifests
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


@pytest.fixture
def page(demo):
    """Logged in. The test fails if the browser logs an error or asks another host for anything."""
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        page = browser.new_page(base_url=demo.url, viewport={"width": 1440, "height": 1000})
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith(demo.url) or problems.append(request.url))
        page.goto("/")
        page.get_by_label("Username").fill(demo.summary["admin"]["username"])
        page.get_by_label("Password").fill(demo.summary["admin"]["password"])
        press(page, "Log in")
        yield page
        browser.close()
    assert problems == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, *names):
    for name in names:
        page.get_by_role("link", name=name, exact=True).first.click()


def once_shown(page, locator):
    def is_shown():
        page.reload()
        return locator.count()

    wait_for(is_shown, str(locator))
    return locator


def test_a_hoster_sells_a_discovered_gpu_and_drains_its_node(page, demo):
    nodes = [demo.kube.create(manifests.node(name, {"amd.com/gpu": 4})) for name in ("amd-1", "amd-2")]
    demo.api.post("tenants", name="initech", default_cluster="sandbox")

    follow(page, "GPU classes", "Discover GPUs")
    page.wait_for_url("**/discover/")
    once_shown(page, page.get_by_role("row", name="amd.com/gpu 2 8")).get_by_role("button").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("amd-gpu")

    follow(page, "Tenants", "initech", "Set a quota")
    page.get_by_label("GPU class").select_option("amd-gpu")
    page.get_by_label("Limit").fill("2")
    press(page, "Set a quota")

    follow(page, "Devices", "Order a device")
    page.get_by_label("Tenant").select_option("initech")
    page.get_by_label("Name").fill("pair")
    page.get_by_label("GPU class").select_option("amd-gpu")
    page.get_by_label("Count").fill("3")
    press(page, "Order a device")
    expect(page.get_by_role("alert")).to_contain_text("The quota of initech for amd-gpu is 2 GPUs")
    page.get_by_label("Count").fill("2")
    press(page, "Order a device")

    follow(page, "Fleet map")
    page.get_by_label("Class", exact=True).select_option("amd-gpu")
    page.wait_for_url(re.compile("class=amd-gpu"))
    device = page.get_by_role("link", name="initech: pair")
    once_shown(page, device).hover()
    expect(page.locator(".tip")).to_have_text("initech: pair, 2 amd-gpu GPUs, held idle")
    home = page.locator("[data-node]", has=device).get_attribute("data-node")

    follow(page, home, "Drain")
    expect(page.get_by_role("row", name="initech pair 2 amd-gpu GPUs")).to_be_visible()
    press(page, "Drain")
    follow(page, "Fleet map")
    page.wait_for_url("**/map/")
    (other,) = {"amd-1", "amd-2"} - {home}
    once_shown(page, page.locator(f"[data-node={other}]", has=device))
    expect(page.locator(f"[data-node={home}]")).to_contain_text("Draining")

    follow(page, "Devices")
    page.get_by_label("Select pair").check()
    press(page, "Release")
    expect(page.get_by_text("go on sale at once")).to_be_visible()
    press(page, "Release")
    expect(page.get_by_role("status")).to_contain_text("done for 1 of 1")
    demo.api.delete("gpu-classes/amd-gpu")
    demo.api.delete("tenants/initech")
    for node in nodes:
        demo.kube.delete(node)
