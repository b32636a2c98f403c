"""A large hoster against the Python client, and against a tenth and a hundredth of itself."""

import time
from collections.abc import Iterator
from statistics import median

from kubernetes import client, config

from benchmarks import arrivals, estates, figures, meters, pages, starts
from benchmarks.estates import Estate
from benchmarks.figures import Figure
from benchmarks.sites import DATABASES, GPU_CLASS, Site
from controlplane.processes.process import stop_all
from controlplane.sandbox.installation import Installation
from controlplane.sandbox.kube import Json

FULL_PASSES = 5
PAGE_SIZE = 500


def run(tenants: int, database: str, count: int) -> Iterator[Figure]:
    whole, tenth, hundredth = (Estate(max(1, tenants // part)) for part in (1, 10, 100))
    with estates.built(hundredth, database) as (site, product):
        small_pages = pages.time_pages(product, hundredth, count)
    with estates.built(tenth, database) as (site, product):
        small_start = median(starts.time_starts(site.kube, count, tenth.tenant(0)))
        # Ten times as many, so that both medians span as much of the machine's changing speed.
        small_passes = time_passes(product, tenth, 10 * FULL_PASSES)
    with estates.built(whole, database) as (site, product):
        name = f"{whole.nodes} nodes, {DATABASES[database]}"
        start = median(starts.time_starts(site.kube, count, whole.tenant(0)))
        yield figures.ratio(f"{name}: a start", start, "at a tenth", small_start, at_most=5)
        for page, took in pages.time_pages(product, whole, count).items():
            yield figures.ratio(f"{name}: {page}", took, "at a hundredth", small_pages[page], at_most=3)
        yield memory(name, product)
        passes = time_passes(product, whole, FULL_PASSES)
        writes, full = passes["device_writes"], passes["full"]
        yield Figure(f"{name}: device writes, idle", str(writes), "", "none", not writes)
        yield figures.ratio(f"{name}: full pass", full, "at a tenth", small_passes["full"], at_most=12)
        yield from with_bookings(f"{name}, booked", site, whole, passes, count)
        stop_all(product.roles)
        yield figures.ratio(f"{name}: full pass", full, "the client's listing", listing(site), at_most=0.2)


def with_bookings(name: str, site: Site, estate: Estate, without: Json, count: int) -> Iterator[Figure]:
    product = site.gpuplane
    figures.progress(f"adding {estate.bookings} bookings")
    estates.inside(product, "records.book", estate.bookings)
    passes = time_passes(product, estate, FULL_PASSES)
    if passes["bookings"] != estate.bookings:
        raise RuntimeError(f"{passes['bookings']} bookings stand, not {estate.bookings}.")
    for kind in ("usual", "full"):
        yield figures.ratio(f"{name}: {kind} pass", passes[kind], "with none", without[kind], at_most=2)
    # More nodes than are left unbooked, so the answer lies beyond the bookings.
    nodes = max(1, estate.tenants // 2)
    search = estates.inside(product, "passes.time_search", nodes, FULL_PASSES)
    yield figures.ratio(f"{name}: slot search", search, "a full pass with none", without["full"], at_most=1)
    product.processes["placement"].start()
    product.api.get("reservations/slots", gpu_class=GPU_CLASS, nodes=nodes, gpus_per_node=1, hours=24)
    # The first waits for the worker's first reading.
    starts.time_starts(site.kube, 1, estate.tenant(0))
    yield arrivals.tail(f"{name}: a start", arrivals.time_arrivals(site.kube, count, estate.tenant(0)))
    yield memory(name, product)


def memory(name: str, product: Installation) -> Figure:
    peaks = {process.name: meters.peak_mib(process) for process in product.roles}
    figures.progress("peak MiB: " + ", ".join(f"{role} {peak:.0f}" for role, peak in peaks.items()))
    largest = max(peaks, key=peaks.__getitem__)
    measured = f"{peaks[largest]:.0f} MiB ({largest})"
    return Figure(f"{name}: peak memory", measured, "", "under 1024 MiB each", peaks[largest] < 1024)


def time_passes(product: Installation, estate: Estate, count: int) -> Json:
    """It stops the placement worker, and returns what `benchmarks.passes.time_passes` does."""
    figures.progress("timing passes")
    product.processes["placement"].stop()
    result = estates.inside(product, "passes.time_passes", count)
    if result["devices"] != estate.pods + estate.holds:
        raise RuntimeError(f"There are {result['devices']} devices, not {estate.pods + estate.holds}.")
    return result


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
