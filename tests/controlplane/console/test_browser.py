"""The console in real Chromium, against the demo."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from controlplane.sandbox import manifests
from tenants import tokens
from tests.controlplane.console.browser import follow, logged_in, once_shown, press, visitors

LONGEST_NAME = "n" * 63


@pytest.fixture
def page(demo):
    with visitors(demo) as new_page:
        yield logged_in(new_page(), demo.summary["admin"])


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
    follow(page, home)
    expect(page.locator("main")).to_contain_text("safe to power off")

    follow(page, "Devices")
    page.get_by_label("Select pair").check()
    press(page, "Release")
    expect(page.get_by_text("goes on sale")).to_be_visible()
    press(page, "Release")
    expect(page.get_by_role("status")).to_contain_text("done for 1 of 1")
    demo.api.delete("gpu-classes/amd-gpu")
    demo.api.delete("tenants/initech")
    for node in nodes:
        demo.kube.delete(node)


def overflow(locator, side):
    return locator.evaluate(f"(box) => box.scroll{side} - box.client{side}")


def test_the_menu_fits_a_small_laptop_with_any_section_open(page):
    page.set_viewport_size({"width": 1280, "height": 650})
    sections = page.locator("aside summary").all()
    for section in sections:
        section.click()
        expect(page.locator("aside details[open]")).to_have_count(1)
        assert overflow(page.locator("aside nav"), "Height") == 0, section.inner_text()
    assert sections


@pytest.fixture
def order(demo):
    """Orders the only GPU of a class of its own, for a tenant with the longest name."""
    demo.api.post("tenants", name=LONGEST_NAME, default_cluster="sandbox")
    kind = {"vendor": "intel", "model": "gaudi", "mode": "container", "resource_name": "habana.ai/gaudi"}
    demo.api.post("gpu-classes", name="gaudi", **kind)
    node = demo.kube.create(manifests.node("gaudi-1", {"habana.ai/gaudi": 1}))
    what = {"tenant": LONGEST_NAME, "gpu_class": "gaudi", "count": 1}
    yield lambda name: demo.api.post("gpu-devices", name=name, **what)["id"]
    for device in demo.api.list("gpu-devices", tenant=LONGEST_NAME):
        demo.api.delete(f"gpu-devices/{device['id']}")
    demo.api.delete("gpu-classes/gaudi")
    demo.api.delete(f"tenants/{LONGEST_NAME}")
    demo.kube.delete(node)


def test_a_waiting_order_is_followed_until_it_is_placed_or_gone(page, demo, order):
    first, second = order("first"), order("second")
    page.goto(f"/admin/gpus/gpudevice/{second}/change/")
    heading = page.get_by_role("heading", level=1)
    expect(heading).to_contain_text("Pending")

    demo.api.delete(f"gpu-devices/{first}")
    expect(heading).to_contain_text("Bound")
    expect(page.locator("main[data-refreshes]")).to_have_count(0)

    third = order("third")
    page.goto(f"/admin/gpus/gpudevice/{third}/change/")
    demo.api.delete(f"gpu-devices/{third}")
    expect(page.get_by_role("status")).to_contain_text("is gone now")


def test_a_list_goes_on_refreshing_once_no_row_is_ticked(page, demo, order):
    first, _ = order("ahead"), order("ticked")
    page.goto("/admin/gpus/gpudevice/?q=ticked")
    page.get_by_label("Select ticked").check()
    page.get_by_label("Select ticked").uncheck()

    demo.api.delete(f"gpu-devices/{first}")

    expect(page.locator(".listing")).to_contain_text("Bound")


def test_a_double_click_makes_one_token_and_shows_it(page):
    follow(page, "API tokens", "Issue a token")
    page.get_by_label("Name").fill("double-click")
    page.get_by_label("Role").select_option("hoster")
    page.get_by_role("button", name="Issue a token").dblclick()
    expect(page.locator("main")).to_contain_text(tokens.PREFIX)

    page.reload()

    expect(page.get_by_role("status")).to_contain_text("sent before")
    page.get_by_role("searchbox").fill("double-click")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("q=double-click"))
    page.get_by_label("Select double-click").check()
    press(page, "Revoke")
    page.wait_for_url(re.compile("delete"))
    press(page, "Revoke")
    expect(page.get_by_role("status")).to_contain_text("done for 1 of 1")
    expect(page.get_by_role("searchbox")).to_have_value("double-click")


def test_neither_a_long_name_nor_a_phone_puts_a_column_out_of_view(page, order):
    order(LONGEST_NAME)
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        for path in ("/admin/gpus/gpudevice/", "/admin/gpus/usagerecord/"):
            page.goto(f"{path}?q={LONGEST_NAME}")
            once_shown(page, page.get_by_role("cell", name=LONGEST_NAME))
            assert overflow(page.locator(".listing .scroll"), "Width") == 0, (path, width)
            assert overflow(page.locator("html"), "Width") == 0, (path, width)


def test_a_slot_is_found_booked_seen_in_the_calendar_and_cancelled(page):
    follow(page, "Reservations", "Find a slot")
    page.get_by_label("Tenant").select_option("hooli")
    page.get_by_label("GPU class").select_option("h200")
    page.get_by_label("Not before").fill(f"{datetime.now(UTC) + timedelta(days=23):%F}T00:00")
    press(page, "Search")
    expect(page.get_by_role("row", name="sandbox")).to_contain_text("576.00 USD")

    follow(page, "Book this slot")
    page.get_by_label("Name", exact=True).fill("evaluate")
    press(page, "Reserve")
    expect(page.get_by_role("alert")).to_contain_text("576.00 USD in all")
    press(page, "Agree, and go ahead")
    expect(page.get_by_role("heading", level=1)).to_contain_text("evaluate Booked")

    page.set_viewport_size({"width": 390, "height": 800})
    for path in ("gpus/reservation/", "queue/", "map/?group=fabric", "calendar/?weeks=26"):
        page.goto(f"/admin/{path}")
        assert overflow(page.locator("html"), "Width") == 0, path
    follow(page, "hooli/evaluate", "Cancel reservation")
    press(page, "Cancel reservation")
    expect(page.get_by_role("heading", level=1)).to_contain_text("evaluate Ended")


def test_a_pool_is_made_from_the_providers_lists_and_shows_its_cost_before_it_buys(page, demo):
    [credential] = [each["name"] for each in demo.api.list("cloud-credentials")]
    follow(page, "Machine pools", "Add a machine pool")
    page.get_by_label("Credential").select_option(credential)
    press(page, "Continue")
    expect(page.get_by_label("Region").get_by_role("option")).to_have_text(["nyc2", "tor1"])
    press(page, "Continue")
    page.get_by_label("Name", exact=True).fill("priced")
    page.get_by_label("Cluster").select_option("sandbox")
    page.get_by_label("Instance type").select_option("gpu-h100x8-640gb")
    page.get_by_label("Image optional", exact=True).select_option("debian-12-x64")
    page.get_by_label("Replicas", exact=True).fill("2")
    press(page, "Add a machine pool")
    expect(page.get_by_role("alert")).to_contain_text("47.84 USD an hour")
    assert demo.api.list("machine-pools", name="priced") == []

    page.get_by_label("Replicas", exact=True).fill("0")
    press(page, "Agree, and go ahead")
    expect(page.get_by_role("alert")).to_contain_text("It keeps 0 machines")
    press(page, "Agree, and go ahead")

    expect(page.get_by_role("heading", level=1)).to_contain_text("priced")
    follow(page, "Delete")
    press(page, "Delete")
    expect(page.get_by_role("status")).to_contain_text("Deleted.")
