"""What people and Prometheus ask of the web process, timed over HTTP."""

import time
from collections.abc import Callable
from statistics import median

import httpx

from benchmarks import estates, figures
from benchmarks.estates import Estate
from benchmarks.sites import GPU_CLASS
from controlplane.sandbox.installation import Installation

WARM_UP = 3


def time_pages(product: Installation, estate: Estate, count: int) -> dict[str, float]:
    """The median seconds of each."""
    figures.progress("timing pages")
    hoster = product.api
    tenant = product.client(hoster.post("tokens", name="bench", tenant=estate.tenant(0))["token"])
    cookies = estates.inside(product, "records.prepare_pages")
    scraper = {"Authorization": f"Bearer {product.metrics_token}"}

    def timed(request: Callable[[], object], undo: Callable[[], object] = lambda: None) -> float:
        samples = []
        for _ in range(WARM_UP + count):
            started = time.monotonic()
            request()
            samples.append(time.monotonic() - started)
            undo()
        return median(samples[WARM_UP:])

    with httpx.Client(base_url=product.url, cookies=cookies, timeout=60, trust_env=False) as web:

        def scrape() -> str:
            return web.get("/metrics", headers=scraper).raise_for_status().text

        orders = []
        seconds = {
            "Catalogue": timed(lambda: tenant.list("gpu-classes")),
            "A page of 100 devices": timed(lambda: hoster.http.get("gpu-devices/").raise_for_status()),
            "An order": timed(
                lambda: orders.append(tenant.post("gpu-devices", name="new", gpu_class=GPU_CLASS, count=1)),
                undo=lambda: tenant.delete(f"gpu-devices/{orders.pop()['id']}"),
            ),
            "Admin home": timed(lambda: web.get("/admin/").raise_for_status()),
        }
        whole, series = timed(scrape), sum(not line.startswith("#") for line in scrape().splitlines())
        figures.progress(f"/metrics has {series} series and takes {figures.duration(whole)}")
        return seconds | {"/metrics, per series": whole / series}
