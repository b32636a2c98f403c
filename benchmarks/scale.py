"""A large hoster against the Python client, and against a tenth and a hundredth of itself."""

import time
from collections.abc import Iterator
from statistics import median

from kubernetes import client, config

from benchmarks import estates, figures, meters, pages, starts
from benchmarks.estates import Estate
from benchmarks.figures import Figure
from benchmarks.sites import DATABASES, Site
from controlplane.processes.process import stop_all
from controlplane.sandbox.installation import Installation

FULL_PASSES = 10
PAGE_SIZE = 500


def run(tenants: int, database: str, count: int) -> Iterator[Figure]:
    whole, tenth, hundredth = (Estate(max(1, tenants // part)) for part in (1, 10, 100))
    with estates.built(hundredth, database) as (site, product):
        small_pages = pages.time_pages(product, hundredth, count)
    with estates.built(tenth, database) as (site, product):
        small_start = median(starts.time_starts(site.kube, count, tenth.tenant(0)))
        # Ten times as many, so that both medians span as much of the machine's changing speed.
        small_pass, _ = full_pass(product, tenth, 10 * FULL_PASSES)
    with estates.built(whole, database) as (site, product):
        name = f"{whole.nodes} nodes, {DATABASES[database]}"
        start = median(starts.time_starts(site.kube, count, whole.tenant(0)))
        yield figures.ratio(f"{name}: one pod's start", start, "at a tenth", small_start, at_most=5)
        for page, seconds in pages.time_pages(product, whole, count).items():
            yield figures.ratio(f"{name}: {page}", seconds, "at a hundredth", small_pages[page], at_most=3)
        yield memory(name, product)
        seconds, writes = full_pass(product, whole, FULL_PASSES)
        yield Figure(f"{name}: device writes, idle", str(writes), "", "none", not writes)
        yield figures.ratio(f"{name}: full pass", seconds, "at a tenth", small_pass, at_most=12)
        stop_all(product.roles)
        yield figures.ratio(f"{name}: full pass", seconds, "the client's listing", listing(site), at_most=0.2)


def memory(name: str, product: Installation) -> Figure:
    peaks = {process.name: meters.peak_mib(process) for process in product.roles}
    figures.progress("peak MiB: " + ", ".join(f"{role} {peak:.0f}" for role, peak in peaks.items()))
    largest = max(peaks, key=peaks.__getitem__)
    measured = f"{peaks[largest]:.0f} MiB ({largest})"
    return Figure(f"{name}: peak memory", measured, "", "under 1024 MiB each", peaks[largest] < 1024)


def full_pass(product: Installation, estate: Estate, count: int) -> tuple[float, int]:
    """The median seconds of a full pass when nothing has changed, and how many device writes they all made."""
    figures.progress("timing full passes")
    product.processes["placement"].stop()
    result = estates.inside(product, "records.time_full_passes", count)
    if result["devices"] != estate.pods + estate.holds:
        raise RuntimeError(f"There are {result['devices']} devices, not {estate.pods + estate.holds}.")
    return median(result["seconds"]), result["device_writes"]


def listing(site: Site) -> float:
    """The seconds it takes to read every node and pod once, a page at a time, into the client's models."""
    pod_bytes = len(site.cluster.kubectl("get", "--raw", "/api/v1/pods?limit=10")) // 10
    figures.progress(f"listing through the Python client; a pod is {pod_bytes} bytes")
    with config.new_client_from_config(str(site.cluster.kubeconfig)) as connection:
        api, started = client.CoreV1Api(connection), time.monotonic()
        for list_page in (api.list_node, api.list_pod_for_all_namespaces):
            page = list_page(limit=PAGE_SIZE, _request_timeout=60)
            while cursor := page.metadata._continue:
                page = list_page(limit=PAGE_SIZE, _continue=cursor, _request_timeout=60)
        return time.monotonic() - started
