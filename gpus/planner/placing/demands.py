"""What an idle hold, a VM or a pod needs of a node."""

from dataclasses import replace
from datetime import datetime

from msgspec import structs

from clusters.objects.facts import Pod, Runnable, Scheduling, Vm
from clusters.objects.quantities import CPU, MEMORY, PODS
from gpus.domain.dra.demand import anonymous
from gpus.domain.ledger_rows import Device
from gpus.domain.offers import Offer
from gpus.domain.tolerations import tolerations_of
from gpus.planner.placing import (
    avoiding,
    binding,
    mounts,
    neighbours,
    preferences,
    spread,
    term_limits,
    volumes,
)
from gpus.planner.placing.fit import Demand
from gpus.planner.state.snapshot import Snapshot


def of_idle(view: Snapshot, device: Device, now: datetime, count: int = 0) -> Demand:
    """`count` stands in for the device's own."""
    vm = view.find(Vm, device.for_vm)
    claims = volumes.claim_keys(view, vm) if vm else device.anchors
    return replace(
        among_siblings(view, device, Demand.of_hold(view.offer(device), count or device.count)),
        volumes=volumes.reach(view, claims),
        binding=binding.of(view, claims),
        avoided=avoiding.nodes_for(view, None, now),
    )


def among_siblings(view: Snapshot, hold: Device, demand: Demand) -> Demand:
    """A reservation's holds are on different nodes, and stay on its fabric."""
    if (reservation := view.reservations.get(hold.reservation_id)) is None:
        return demand
    siblings = view.devices.where("reservation", reservation.id)
    return replace(
        demand,
        apart=frozenset(each.node for each in siblings if each.is_placed and each.id != hold.id),
        fabric=(view.offer(hold).fabric_label, reservation.fabric) if reservation.fabric else None,
    )


def ahead_of_pod(view: Snapshot, counts: dict[Offer, int], workload: Runnable, now: datetime) -> Demand:
    """There is no pod to pin yet. When there is, it will have the classes' tolerations."""
    tolerations = tolerations_of(counts)
    if term_limits.excess(workload):
        # It will never start, but its holds are placed all the same.
        workload = structs.replace(workload, scheduling=Scheduling())
    wish = Scheduling(
        node_selector=workload.scheduling.node_selector,
        node_terms=workload.scheduling.node_terms,
        tolerations=(*workload.scheduling.tolerations, *tolerations),
    )
    set_aside = [Demand.of_hold(offer, count) for offer, count in counts.items()]
    claims = volumes.claim_keys(view, workload)
    return Demand(
        counts,
        cpu=sum(demand.cpu for demand in set_aside),
        memory=sum(demand.memory for demand in set_aside),
        wish=wish,
        volumes=volumes.reach(view, claims),
        binding=binding.of(view, claims),
        preferences=preferences.of(view, workload),
        avoided=avoiding.nodes_for(view, None, now),
    )


def _of_the_node_alone(wish: Scheduling) -> Scheduling:
    """A demand's other fields say what claims and selectors mean now. Their text would make each pod its own shape."""
    return Scheduling(
        node_selector=wish.node_selector,
        node_terms=wish.node_terms,
        tolerations=wish.tolerations,
        host_ports=wish.host_ports,
    )


def of_pod(
    view: Snapshot, counts: dict[Offer, int], pod: Pod, now: datetime, *, spot: bool = False
) -> Demand:
    claims = volumes.claim_keys(view, pod)
    return Demand(
        counts,
        requests=pod.requests | {PODS: 1},
        cpu=pod.requests.get(CPU, 0),
        memory=pod.requests.get(MEMORY, 0),
        wish=_of_the_node_alone(pod.scheduling),
        volumes=volumes.reach(view, claims),
        binding=binding.of(view, claims),
        mounts=mounts.of(view, pod, claims, spot=spot),
        neighbours=neighbours.of(view, pod, spot=spot),
        spot=spot,
        device_asks=anonymous(pod.device_asks),
        balance=spread.required_by(view, pod),
        preferences=preferences.of(view, pod),
        avoided=avoiding.nodes_for(view, pod, now),
    )
