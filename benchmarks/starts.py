"""One pod at a time, from the request that creates it to the watch event that shows it bound."""

import time
from collections.abc import Iterator, Sequence
from statistics import median

from benchmarks import commits, figures, sites
from benchmarks.figures import Figure
from benchmarks.fill import fill
from benchmarks.fleets import SMALL_TASK, Fleet
from benchmarks.sites import NAMESPACE
from controlplane.sandbox.kube import Kube

STARTS_A_TURN = 10
# How far apart two runs of the same code can be.
NOISE = 1.05


def run(fleet: Fleet, seed: int, databases: Sequence[str], count: int) -> Iterator[Figure]:
    half = fleet.draw(seed, share=0.5)
    with sites.unmanaged(fleet) as site:
        fill(site, half, "kube-scheduler")
        baseline = median(time_starts(site.kube, count))
    for database in databases:
        with sites.managed(fleet, database) as site:
            fill(site, half, f"gpuplane on {sites.DATABASES[database]}")
            ours = time_starts(site.kube, count)
        name, against = f"Start, {sites.DATABASES[database]}", "scheduler's median"
        yield figures.ratio(f"{name}: median", median(ours), against, baseline, at_most=20)
        yield figures.ratio(f"{name}: p99", figures.percentile(ours, 0.99), against, baseline, at_most=75)


def against(commit: str, fleet: Fleet, seed: int, databases: Sequence[str], count: int) -> Iterator[Figure]:
    """Both versions run side by side and take turns, so that the machine's changes of speed hit both alike."""
    half = fleet.draw(seed, share=0.5)
    for database in databases:
        with (
            commits.checked_out(commit) as source,
            sites.managed(fleet, database, source) as theirs,
            sites.managed(fleet, database) as ours,
        ):
            fill(theirs, half, commit)
            fill(ours, half, "this checkout")
            before, now = [], []
            for done in range(0, count, STARTS_A_TURN):
                before += time_starts(theirs.kube, min(STARTS_A_TURN, count - done))
                now += time_starts(ours.kube, min(STARTS_A_TURN, count - done))
        name = f"Start, {sites.DATABASES[database]}: median"
        yield figures.ratio(name, median(now), f"{commit}'s median", median(before), at_most=NOISE)


def time_starts(kube: Kube, count: int, namespace: str = NAMESPACE) -> list[float]:
    """Each pod is deleted once it is bound, so the fleet stays as full as it was. The next follows at once."""
    figures.progress(f"starting {count} pods, one at a time")
    events = sites.watch_pods(kube, namespace)
    samples = []
    for number in range(count):
        pod = SMALL_TASK.pod(name := f"lone-{number}", namespace)
        started = time.monotonic()
        kube.create(pod)
        seen = (event["object"] for event in events)
        if not any(each["metadata"]["name"] == name and each["spec"].get("nodeName") for each in seen):
            raise TimeoutError(f"The watch ended before the pod {name} was bound.")
        samples.append(time.monotonic() - started)
        kube.delete(pod, gracePeriodSeconds=0)
    return samples
