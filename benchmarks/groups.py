"""A large group, from its last pod until all are bound, against as many pods that start one by one."""

import time
from collections.abc import Iterator

from benchmarks import figures, meters, sites
from benchmarks.figures import Figure
from benchmarks.fleets import SMALL_TASK, Fleet
from benchmarks.sites import NAMESPACE, Site
from clusters.objects import names
from controlplane.processes.process import Process
from controlplane.sandbox.kube import Json, KubeError
from controlplane.sandbox.waiting import wait_for
from gpus.domain.reasons import Reason


def run(fleet: Fleet, size: int, database: str) -> Iterator[Figure]:
    with sites.managed(fleet, database) as site:
        lone, together = measure(site, size)
    name = f"A group of {size}, {sites.DATABASES[database]}"
    yield figures.ratio(name, together, f"{size} lone pods at the gate", lone, at_most=1.5)


def measure(site: Site, size: int) -> tuple[float, float]:
    """The seconds for lone pods that are all at the gate, and for a group once its last pod has come."""
    product = site.gpuplane
    figures.progress(f"starting {size} lone pods, then a group of as many")
    placement = product.processes["placement"]
    wait_for(
        lambda: _pause_outside_a_transaction(placement, site),
        "placement to pause",
        timeout=sites.PATIENCE_SECONDS,
    )
    try:
        sites.create_all(site.kube, (SMALL_TASK.pod(f"lone-{n}", NAMESPACE) for n in range(size)))
        events = _watch(site)
        with meters.profiled("Lone pods", site.processes):
            placement.resume()
            lone = _until_bound(events, size, time.monotonic())
    finally:
        placement.resume()

    *others, last = (_member(number, size) for number in range(size))
    sites.create_all(site.kube, others)
    wait_for(
        lambda: len(product.api.list("workloads", reason=Reason.WAITING_FOR_GROUP)) == len(others),
        "the group to wait for its last pod",
        timeout=sites.PATIENCE_SECONDS,
    )
    with meters.profiled("The group", site.processes):
        events, started = _watch(site), time.monotonic()
        site.kube.create(last)
        return lone, _until_bound(events, size, started)


def _pause_outside_a_transaction(placement: Process, site: Site) -> bool:
    """Inside one it would keep a lock that admission needs. A dry run takes the same locks."""
    placement.pause()
    try:
        site.kube.create(SMALL_TASK.pod("probe", NAMESPACE), dryRun="All")
    except KubeError:
        placement.resume()
        return False
    return True


def _member(number: int, size: int) -> Json:
    pod = SMALL_TASK.pod(f"member-{number}", NAMESPACE)
    pod["metadata"]["annotations"] = {names.GROUP: "training", names.GROUP_SIZE: str(size)}
    return pod


def _watch(site: Site) -> Iterator[Json]:
    return sites.watch_pods(site.kube, NAMESPACE, fieldSelector="spec.nodeName!=")


def _until_bound(events: Iterator[Json], count: int, started: float) -> float:
    bound = set()
    for event in events:
        bound.add(event["object"]["metadata"]["name"])
        if len(bound) == count:
            return time.monotonic() - started
    raise TimeoutError(f"The watch ended with {count - len(bound)} pods not bound.")
