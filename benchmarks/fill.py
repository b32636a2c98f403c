"""Fill a fleet from one client or from Jobs: how many GPUs are placed, and how soon every pod has its answer."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from benchmarks import figures, meters, sites
from benchmarks.figures import Figure
from benchmarks.fleets import WHOLE_NODE, Fleet, Shape
from benchmarks.sites import NAMESPACE, Site
from controlplane.sandbox.api import Api
from controlplane.sandbox.kube import Json
from controlplane.sandbox.waiting import wait_for
from gpus.domain.reasons import Reason

NO_ROOM = (Reason.NO_CAPACITY, Reason.INSUFFICIENT_RESOURCES, Reason.NEVER_FITS)


class Filled(NamedTuple):
    placed: list[Shape]
    seconds: float

    @property
    def large_pods(self) -> int:
        return sum(task.gpus == WHOLE_NODE for task in self.placed)

    def share_of(self, fleet: Fleet) -> float:
        return sum(task.gpus for task in self.placed) / fleet.gpus


def run(fleet: Fleet, seed: int, databases: Sequence[str]) -> Iterator[Figure]:
    tasks = fleet.draw(seed)
    with sites.unmanaged(fleet) as site:
        default = fill(site, tasks, "kube-scheduler")
    with sites.unmanaged(fleet, sites.PACKING_SCHEDULER) as site:
        tuned = fill(site, tasks, "kube-scheduler, tuned to pack")
    for database in databases:
        with sites.managed(fleet, database) as site:
            ours = fill(site, tasks, f"gpuplane on {sites.DATABASES[database]}")
        yield from compare(f"Fill, seed {seed}, {sites.DATABASES[database]}", fleet, ours, default, tuned)


def run_with_jobs(fleet: Fleet, seed: int, databases: Sequence[str]) -> Iterator[Figure]:
    tasks = fleet.draw(seed)
    with sites.unmanaged(fleet, controllers=True) as site:
        baseline = fill_with_jobs(site, tasks, "kube-scheduler")
    for database in databases:
        with sites.managed(fleet, database, controllers=True) as site:
            ours = fill_with_jobs(site, tasks, f"gpuplane on {sites.DATABASES[database]}")
        name = f"Jobs, seed {seed}, {sites.DATABASES[database]}"
        yield Figure(
            f"{name}: GPUs placed",
            f"{ours.share_of(fleet):.2%}",
            f"scheduler {baseline.share_of(fleet):.2%}",
            "no fewer",
            ours.share_of(fleet) >= baseline.share_of(fleet),
        )
        yield figures.ratio(f"{name}: time", ours.seconds, "scheduler", baseline.seconds, at_most=2)


def compare(name: str, fleet: Fleet, ours: Filled, default: Filled, tuned: Filled) -> Iterator[Figure]:
    yield Figure(
        f"{name}: GPUs placed",
        f"{ours.share_of(fleet):.2%}",
        f"scheduler {default.share_of(fleet):.2%}, tuned {tuned.share_of(fleet):.2%}",
        "at least 99.9%",
        ours.share_of(fleet) >= 0.999,
    )
    yield Figure(
        f"{name}: {WHOLE_NODE}-GPU pods",
        str(ours.large_pods),
        f"scheduler {default.large_pods}, tuned {tuned.large_pods}",
        "no fewer than tuned",
        ours.large_pods >= tuned.large_pods,
    )
    yield figures.ratio(f"{name}: time", ours.seconds, "scheduler", default.seconds, at_most=2.5)


def fill(site: Site, tasks: Sequence[Shape], placer: str) -> Filled:
    figures.progress(f"{placer}: placing {len(tasks)} pods")
    named = {f"task-{number:05}": task for number, task in enumerate(tasks)}
    pods = [task.pod(name, NAMESPACE) for name, task in named.items()]

    def create() -> Json:
        for pod in pods:
            site.kube.create(pod)
        return pods[-1]

    seconds = _until_answered(site, create, placer)
    waiting = {pod["metadata"]["name"] for pod in _unbound(site)}
    return Filled([task for name, task in named.items() if name not in waiting], seconds)


def fill_with_jobs(site: Site, tasks: Sequence[Shape], placer: str) -> Filled:
    """One Job for each shape of task. Kubernetes' controller makes their pods, hundreds at a time."""
    counts = Counter(tasks)
    figures.progress(f"{placer}: placing {len(tasks)} pods of {len(counts)} Jobs")
    named = {f"job-{number:03}": task for number, task in enumerate(counts)}

    def have_all_pods() -> bool:
        jobs = site.kube.list("Job", NAMESPACE)
        return sum(job["status"].get("active", 0) for job in jobs) == len(tasks)

    def create() -> None:
        for name, task in named.items():
            site.kube.create(task.job(name, NAMESPACE, counts[task]))
        wait_for(have_all_pods, "the Jobs' pods", timeout=sites.PATIENCE_SECONDS)

    seconds = _until_answered(site, create, placer)
    waiting = Counter(named[pod["metadata"]["labels"]["app"]] for pod in _unbound(site))
    return Filled(list((counts - waiting).elements()), seconds)


def _until_answered(site: Site, create: Callable[[], Json | None], placer: str) -> float:
    """The seconds until every pod has its answer. `create` returns the last pod, if it knows that."""
    with meters.profiled(placer, site.processes):
        started = time.monotonic()
        # Listing a long queue would slow whoever works on it, so only its last pod is asked until that has an answer.
        last = create() or _last_unanswered(site, _unbound(site))
        while last:
            _await_answer(site, last)
            last = _last_unanswered(site, _unbound(site))
        return time.monotonic() - started


def _await_answer(site: Site, pod: Json) -> None:
    wait_for(lambda: not _last_unanswered(site, [site.kube.refresh(pod)]), timeout=sites.PATIENCE_SECONDS)


def _unbound(site: Site) -> list[Json]:
    return site.kube.list("Pod", NAMESPACE, fields="spec.nodeName=")


def _last_unanswered(site: Site, pods: list[Json]) -> Json | None:
    """A pod has its answer once it is bound, or its placer has said that there is no room for it."""
    unbound = [pod for pod in pods if not pod["spec"].get("nodeName")]
    if site.product is None:
        left = [pod for pod in unbound if not _is_unschedulable(pod)]
    else:
        waiting = _waiting_for_room(site.product.api, [pod["metadata"]["name"] for pod in unbound])
        left = [pod for pod in unbound if pod["metadata"]["name"] not in waiting]
    return max(left, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)


def _waiting_for_room(api: Api, among: list[str]) -> set[str]:
    """A pod that is polled costs one request, as it does the scheduler's arm."""
    queries = [{"reason": reason} for reason in NO_ROOM] if len(among) > 1 else [{"name": n} for n in among]
    found = (row for query in queries for row in api.list("workloads", **query))
    return {row["name"] for row in found if row["reason"] in NO_ROOM}


def _is_unschedulable(pod: Json) -> bool:
    return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", []))
