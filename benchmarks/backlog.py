"""One tenant's starts while another has a long queue, in which each pod has an owner of its own."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median

from benchmarks import arrivals, figures, sites
from benchmarks.figures import Figure
from benchmarks.fleets import SERVER, WHOLE_NODE, Fleet, Shape
from benchmarks.sites import NAMESPACE
from controlplane.sandbox import manifests
from controlplane.sandbox.installation import Installation
from controlplane.sandbox.kube import Json, Kube
from controlplane.sandbox.waiting import wait_for
from gpus.domain.reasons import Reason

NEIGHBOUR = "neighbour"
LARGE_NODES = 10
RUNNING_IN_QUOTA = 5
SECONDS_BETWEEN_ENDS = 3
# The queue fills the large nodes, and is of no use to the small ones.
FLEET = Fleet(
    {f"node-{n:03}": SERVER if n < LARGE_NODES else SERVER._replace(gpus=4) for n in range(100)},
    [Shape(WHOLE_NODE, 8000, 65536)],
)


def run(pods: int, database: str, count: int) -> Iterator[Figure]:
    with sites.managed(FLEET, database) as site:
        product = site.gpuplane
        site.kube.create(manifests.namespace(NEIGHBOUR))
        sites.add_tenant(product, NEIGHBOUR)
        quota = product.api.post(
            "quotas", tenant=NEIGHBOUR, gpu_class=None, limit=WHOLE_NODE * RUNNING_IN_QUOTA
        )
        alone = median(arrivals.time_arrivals(site.kube, count, NAMESPACE))

        def compare(cause: str) -> Iterator[Figure]:
            name = f"A start, {pods} waiting for {cause}, {sites.DATABASES[database]}"
            with _ending_its_pods(site.kube):
                seconds = arrivals.time_arrivals(site.kube, count, NAMESPACE)
            yield figures.ratio(name, median(seconds), "with none", alone, at_most=2)
            yield arrivals.tail(name, seconds)

        figures.progress(f"queueing {pods} pods")
        sites.create_all(site.kube, map(_owned_pod, range(pods)))
        _await_queue(product, Reason.QUOTA_EXCEEDED, pods - RUNNING_IN_QUOTA)
        yield from compare("quota")
        figures.progress("lifting the quota")
        product.api.patch(f"quotas/{quota['id']}", limit=WHOLE_NODE * pods)
        _await_queue(product, Reason.NO_CAPACITY, len(site.kube.list("Pod", NEIGHBOUR)) - LARGE_NODES)
        yield from compare("room")


@contextmanager
def _ending_its_pods(kube: Kube) -> Iterator[None]:
    """So that the queue moves, which costs more than one that stands still."""
    is_over = threading.Event()

    def end_one_now_and_then() -> None:
        while not is_over.wait(SECONDS_BETWEEN_ENDS):
            for pod in kube.list("Pod", NEIGHBOUR, fields="spec.nodeName!=")[:1]:
                kube.delete(pod, gracePeriodSeconds=0)

    with ThreadPoolExecutor(1) as pool:
        ending = pool.submit(end_one_now_and_then)
        try:
            yield
        finally:
            is_over.set()
    ending.result()


def _owned_pod(number: int) -> Json:
    """No controller runs, so the owners need not exist."""
    pod = FLEET.tasks[0].pod(name := f"queued-{number:05}", NEIGHBOUR)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    return pod


def _await_queue(product: Installation, reason: Reason, count: int) -> None:
    def waiting() -> int:
        return len(product.api.list("workloads", reason=reason))

    wait_for(lambda: waiting() >= count, f"{count} pods to wait", timeout=sites.PATIENCE_SECONDS)
