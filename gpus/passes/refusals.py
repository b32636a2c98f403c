"""Workloads that admission's rules refuse for now. Those that ask alike share one answer, and wait as one queue."""

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from clusters.objects import names
from clusters.objects.facts import Pod, Runnable
from gpus.domain import asks, holds
from gpus.domain.dra import demand
from gpus.domain.keys import key_of
from gpus.domain.offers import Offers, excess
from gpus.domain.reasons import Reason, Wait
from gpus.planner.placing import gates
from gpus.planner.state.parking import Parked
from gpus.planner.state.snapshot import Snapshot

# Only so many of a queue are judged, and told the latest figures, each time their tenant's use changes.
HEAD = 50
BEHIND = "It waits behind many older pods that ask for the same. The message of the oldest says what holds them up."


class _Queue(NamedTuple):
    tenant_id: UUID | None
    ask: Hashable
    reason: Reason


def park(view: Snapshot, workload: Runnable, ask: Hashable, wait: Wait, tenant_id: UUID | None) -> None:
    key, queue = key_of(workload), _Queue(tenant_id, ask, wait.reason)
    launchers = [pod.uid for pod in view.pods.where("key", key) if pod.vmi_uid == workload.uid]
    parked = Parked((workload.uid, *launchers), workload.uid, wait, tenant_id, head_of=queue)
    # What a VM or a pool's pod asks for changes with its holds and claims, so each must be looked at.
    is_plain = tenant_id and isinstance(workload, Pod) and not asks.claim_owner(workload)
    if is_plain and view.parking.count_where("head_of", queue) >= HEAD:
        wait = Wait(wait.reason, BEHIND)
        parked = parked._replace(wait=wait, head_of=None, behind=queue, place=gates.place_in_line(workload))
    view.parking.park(parked)
    row = view.workloads.first("key", key)
    if not row or (row.reason, row.message) != wait[:2]:
        view.changed.add(key)


def move_up(view: Snapshot, most: int) -> bool:
    """Wakes the next of each queue whose head has shrunk, or that many if it has gone. Returns whether any."""
    heads = {queue: view.parking.count_where("head_of", queue) for queue in view.parking.keys("behind")}
    short = {queue: head for queue, head in heads.items() if head <= HEAD // 2}
    for queue, head in short.items():
        view.parking.wake_first(HEAD - head if head else most, "behind", queue)
    return bool(short)


def first_unanswered(view: Snapshot, tenant_ids: Collection[UUID | None]) -> tuple[Any, ...] | None:
    """The place in line of these tenants' oldest parked pod that has no refused pod ahead of it."""
    headless = (
        queue
        for queue in view.parking.keys("behind")
        if queue.tenant_id in tenant_ids and not view.parking.count_where("head_of", queue)
    )
    return min((view.parking.first_place("behind", queue) for queue in headless), default=None)


def what_it_asks(view: Snapshot, workload: Runnable) -> Hashable:
    """All that admission's verdict depends on."""
    offers, owner, scheduling = view.offers, asks.claim_owner(workload), workload.scheduling
    annotations = [workload.annotations.get(name) for name in (names.DEVICES, names.GPUS, names.SPOT)]
    requests = offers.units_in(workload.requests)
    if offers.have_caps and not _is_within_every_cap(offers, workload, requests):
        requests = workload.requests
    gates_of_pod = workload.gates if isinstance(workload, Pod) else None
    wish = scheduling.node_selector, scheduling.node_terms, bool(scheduling.claims), gates_of_pod
    has_its_own = (
        view.claims.first("owner", owner)
        or view.devices.first("for_vm", holds.vm_of(workload))
        or view.attachments.first("key", key_of(workload))
    )
    of_dra = demand.anonymous(workload.device_asks)
    maps = msgspec.json.encode(
        (annotations, requests, of_dra, offers.share_a_resource and wish), order="sorted"
    )
    deadline = workload.deadline_seconds if isinstance(workload, Pod) else 0
    return (
        type(workload),
        workload.group,
        deadline,
        workload.namespace,
        bool(workload.owner),
        has_its_own and owner,
        maps,
    )


def _is_within_every_cap(offers: Offers, workload: Runnable, units: dict[str, int]) -> bool:
    """Then its CPU and memory make no difference, whichever class it gets."""
    possible = [offer for offer in offers.all if offer.resource in units]
    return len(units) == 1 and not any(excess({o: units[o.resource]}, workload.requests) for o in possible)
