"""From an invitation to an SSH line in real Chromium, against the demo."""

from playwright.sync_api import expect

from controlplane.sandbox import manifests
from controlplane.sandbox.kube import Kube, KubeError
from tests.controlplane.console.browser import follow, logged_in, once_shown, press, visitors
from tests.factories import public_key
from tests.live import wait_for

RESOURCE, PASSWORD = "example.com/rtx", "a long enough phrase"


def act(page, label):
    follow(page, label)
    press(page, label)


def becomes(page, phase):
    """The page refreshes itself."""
    expect(page.get_by_role("heading", level=1)).to_have_text(f"desk {phase}")


def test_an_invited_customer_gets_a_vm_that_keeps_its_gpus(demo, tmp_path):
    node = demo.kube.create(manifests.node("rtx-1", {RESOURCE: 4}, cpu=16, memory="128Gi"))
    share = {"cpu_per_gpu": "4", "memory_per_gpu": "32Gi", "price_per_gpu_hour": "0.75"}
    demo.api.post(
        "gpu-classes",
        name="rtx",
        vendor="any",
        model="RTX",
        mode="passthrough",
        resource_name=RESOURCE,
        **share,
    )
    with visitors(demo) as new_page:
        hoster, page = logged_in(new_page(), demo.summary["admin"]), new_page()
        follow(hoster, "Tenants", "Add a tenant")
        hoster.get_by_label("Name", exact=True).fill("umbrella")
        hoster.get_by_label("Owner's email").fill("owner@umbrella.example")
        press(hoster, "Add a tenant")

        page.goto(hoster.locator("#secret").inner_text())
        page.get_by_label("Password", exact=True).fill(PASSWORD)
        page.get_by_label("Password again").fill(PASSWORD)
        press(page, "Set my password and join")
        follow(page, "Add an SSH key, for your first VM")
        page.get_by_label("Name", exact=True).fill("laptop")
        page.get_by_label("Public key").fill(f"  {public_key()} me@laptop\r\n")
        press(page, "Add an SSH key")

        wait_for(lambda: demo.api.get("gpu-classes/rtx")["availability"][0]["free"] == 4)
        follow(page, "Create a VM")
        page.get_by_label("Name", exact=True).fill("desk")
        page.get_by_label("GPU class").select_option("rtx (RTX)")
        page.get_by_label("GPUs", exact=True).fill("2")
        for said in ("2 rtx GPUs, 8 vCPU, 62.25 GiB of memory", "1.50 USD an hour", "It would start now"):
            expect(page.locator(".quote")).to_contain_text(said)
        press(page, "Create a VM")
        becomes(page, "Running")
        expect(page.locator("#command")).to_contain_text("ssh ubuntu@203.0.113.")
        line = page.locator("#command").inner_text()

        act(page, "Stop")
        becomes(page, "Stopped")
        rival = demo.tenant("globex")
        theirs = [rival.post("gpu-devices", name=f"rtx-{n}", gpu_class="rtx", count=n) for n in (2, 1)]

        def rivals_states():
            return [(each["phase"], each["reason"]) for each in rival.list("gpu-devices", gpu_class="rtx")]

        wait_for(lambda: rivals_states() == [("Bound", ""), ("Pending", "NoCapacity")], "the cluster to fill")
        page.reload()
        expect(page.locator("section", has_text="Its GPUs").get_by_role("row", name="Bound")).to_be_visible()

        follow(page, "Resize")
        page.get_by_label("GPUs", exact=True).fill("1")
        expect(page.locator(".quote")).to_contain_text("0.75 USD an hour")
        press(page, "Resize")
        act(page, "Start")
        becomes(page, "Running")
        assert page.locator("#command").inner_text() == line
        assert rivals_states() == [("Bound", "")] * 2

        follow(page, "Delete")
        expect(page.locator("main")).to_contain_text("Its 20 GiB disk goes")
        press(page, "Delete")
        expect(page.locator("main")).to_contain_text("Nothing here yet")
        assert demo.api.list("gpu-devices", tenant="umbrella") == []
        for kind in ("VirtualMachine", "Service", "Secret", "DataVolume", "PersistentVolumeClaim"):
            assert demo.kube.list(kind, "umbrella") == [], kind

        follow(page, "Namespaces")
        page.get_by_role("row").get_by_role("link", name="umbrella").first.click()
        follow(page, "Download a kubeconfig")
        with page.expect_download() as download:
            press(page, "Download a kubeconfig")
        download.value.save_as(tmp_path / "kubeconfig")
        own = Kube(tmp_path / "kubeconfig")
        assert own.list("Pod", "umbrella") == []
        follow(hoster, "Members")
        once_shown(hoster, hoster.get_by_role("link", name="owner@umbrella.example")).click()
        act(hoster, "Remove")

    def is_refused():
        try:
            own.list("Pod", "umbrella")
        except KubeError as error:
            return error.status == 401

    wait_for(is_refused, "the removed member's kubeconfig to end")
    for device in theirs:
        rival.delete(f"gpu-devices/{device['id']}")
    demo.api.delete("gpu-classes/rtx")
    demo.kube.delete(node)
