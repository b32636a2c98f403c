"""Which pods a parked request waits on: those whose coming or going could change its verdict."""

from collections.abc import Hashable, Iterator

from clusters import matching
from clusters.objects import Json
from clusters.objects.facts import Pod, Runnable
from gpus.planner.placing import neighbours, spread
from gpus.planner.placing.fit import Demand
from gpus.planner.state.parking import STORAGE
from gpus.planner.state.snapshot import Snapshot

_ANY_POD = "any pod"


def topics_of(demand: Demand, workload: Runnable | None) -> Iterator[Hashable]:
    """A pod's UID, `STORAGE`, or what a pod that the workload selects must have: a label, or else a namespace."""
    yield from demand.neighbours.repelled_by
    if demand.binding or demand.mounts:
        yield STORAGE
    if isinstance(workload, Pod):
        wish = workload.scheduling
        for term in (*wish.affinity, *wish.anti_affinity):
            yield from _needed_by(term, workload)
        for rule in wish.spread:
            yield from _needed_by({"labelSelector": rule.selector}, workload)


def wake_their_watchers(view: Snapshot) -> None:
    parking = view.parking
    if not parking.has_watchers:
        return
    view.room_table()
    for pod in parking.moved_pods:
        has_volumes = pod.scheduling.claims or pod.scheduling.disks
        parking.wake_watchers(pod.uid, *[STORAGE] * bool(has_volumes))
        for parked in parking.watchers(*pod.labels.items(), ("", pod.namespace), _ANY_POD):
            if (own := parked.workload) and (neighbours.minds(view, own, pod) or spread.minds(own, pod)):
                parking.wake(*parked.ids)
    parking.moved_pods.clear()


def _needed_by(term: Json, holder: Pod) -> list[Hashable]:
    if labels := matching.one_needed_by(term.get("labelSelector")):
        return [*labels]
    if term.get("namespaceSelector") is not None:
        return [_ANY_POD]
    return [("", namespace) for namespace in term.get("namespaces") or [holder.namespace]]
