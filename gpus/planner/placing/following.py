"""A pod whose DRA claim another pod has goes to that pod's node, with an attachment and no device of its own."""

from collections import Counter

from clusters.objects import names
from clusters.objects.facts import Pod
from gpus.domain import firm_ends, offers
from gpus.domain.dra import demand
from gpus.domain.ledger_rows import Attachment, Device, derived_id
from gpus.domain.reasons import OVER_BUDGET, Reason, Wait
from gpus.domain.timelines import NEVER
from gpus.domain.tolerations import with_tolerations
from gpus.planner.placing import blockers, demands, fit, requests, term_limits
from gpus.planner.placing.requests import Request
from gpus.planner.state import sharers
from gpus.planner.state.parking import Parked
from gpus.planner.state.plan import Plan
from gpus.planner.state.snapshot import Snapshot


def seat(plan: Plan) -> None:
    view = plan.after
    leaders = sharers.leaders(view, view.shared_claims)
    everyone = sharers.everyone(view)
    awake = view.parking.awake([pod.uid for pod in everyone])
    for pod in everyone:
        leader = sharers.leader_of(pod, leaders)
        if not leader or pod.uid not in awake or view.attachment_of(pod):
            continue
        devices = sharers.devices_of(view, leader)
        if pod.node:
            if devices and pod.node == leader.node and all(ask.is_allocated for ask in pod.device_asks):
                _attach(plan, pod, leader, devices[0], started_at=plan.now)
        elif view.guards(pod) and not (pod.terminating or view.must_stop(pod.uid)):
            if wait := _obstacle(plan, pod, leader, devices):
                plan.set_wait(pod.uid, wait)
                tenant_id = view.settings.tenant_of(pod.namespace)
                view.parking.park(Parked((pod.uid,), pod.uid, wait, tenant_id, pod.namespace))
            else:
                _attach(plan, pod, leader, devices[0], unbound_since=plan.now)


def stop_with_their_leaders(plan: Plan) -> None:
    """When gpuplane takes a claim's GPUs back, it must have them from every pod. To stop one workload is not that."""
    view = plan.after
    for stops in (plan.stop, plan.reclaim) if view.shared_claims else ():
        for leader, grace in list(stops):
            for pod, _ in sharers.followers(view, leader):
                if pod.is_live:
                    stops.append((pod, grace))
                    plan.set_wait(pod.uid, plan.waits.get(leader.uid))


def _attach(plan: Plan, pod: Pod, leader: Pod, device: Device, **times: object) -> None:
    attachment = Attachment(
        id=derived_id(plan.after.settings.cluster_id, "follower", pod.uid),
        tenant_id=device.tenant_id,
        kind=names.POD,
        namespace=pod.namespace,
        name=pod.name,
        uid=pod.uid,
        created_at=plan.now,
        pod_uid=pod.uid,
        pod_name=pod.name,
        node=leader.node,
    )
    plan.put(attachment, **times)
    plan.note(device, "Shared", f"{attachment.label} uses it too, through the same resource claim.")


def _obstacle(plan: Plan, pod: Pod, leader: Pod, devices: list[Device]) -> Wait | None:
    view, shares = plan.after, f"It shares a resource claim with the pod {leader.name}"
    if not _asks_only_for_the_same(view, pod, leader):
        said = f"{shares}, so the two must have the same claims for GPUs, and no other GPUs. It waits until that ends."
        return Wait(Reason.CLAIM_SHARED, said)
    if not (devices and leader.node):
        return Wait(Reason.CLAIM_SHARED, f"{shares}, and starts beside that once it has its GPUs.")
    if (tenant_id := devices[0].tenant_id) in view.settings.suspended:
        return view.settings.suspension_of(tenant_id)
    if tenant_id in view.settings.over_budget and not all(_is_paid_for(view, each) for each in devices):
        return OVER_BUDGET
    if leader.node not in view.nodes or any(_is_ending(plan, each) for each in devices):
        return Wait(
            Reason.CLAIM_SHARED, f"{shares}, whose GPUs take no more pods. It asks afresh once that ends."
        )
    own_end = firm_ends.of_pod(pod, plan.now, view.settings.clearing) or NEVER
    if any(each.ends_by and each.ends_by < own_end for each in devices):
        return Wait(
            Reason.CLAIM_SHARED, f"{shares}, whose deadline ends those GPUs before this pod would be done."
        )
    counts = requests.counts_of(view, Request(tuple(devices)))
    together = (pod, leader, *(each for each, _ in sharers.followers(view, leader)))
    if too_much := offers.excess(counts, sum((Counter(each.requests) for each in together), Counter[str]())):
        return Wait(Reason.CLAIM_SHARED, f"{shares}, and those pods count as one. {too_much}")
    if wait := term_limits.excess(pod) or blockers.pod_blocker(view, pod, counts):
        return wait
    tolerant = with_tolerations(pod, [each for offer in counts for each in offer.tolerations])
    alone, room = demand.without_devices(tolerant), view.rooms()[leader.node]
    # It takes no GPUs, so nothing is reclaimed for it.
    rules = [room.excluded.get(offer.name) for offer in counts]
    rules += [
        fit.obstacle(demands.of_pod(view, {}, alone, plan.now, spot=spot), room) for spot in (False, True)
    ]
    if rule := next(filter(None, rules), None):
        return Wait(Reason.CLAIM_SHARED, f"{shares}, whose node can't take it now: {rule.value}.")
    return None


def _asks_only_for_the_same(view: Snapshot, pod: Pod, leader: Pod) -> bool:
    units = (
        view.offers.units_in(each.requests) == demand.units_of(each.device_asks) for each in (pod, leader)
    )
    has_only_claims = all(units) and all(ask.claim for ask in (*pod.device_asks, *leader.device_asks))
    return has_only_claims and demand.claims_of(pod) == demand.claims_of(leader)


def _is_paid_for(view: Snapshot, device: Device) -> bool:
    return blockers.needs_no_budget(view.devices.get(device.within_id) or device)


def _is_ending(plan: Plan, device: Device) -> bool:
    view = plan.after
    return any(
        each.released_at
        or each.reclaimed_at
        or not each.is_placed
        or firm_ends.is_stopping(each, view.settings.clearing, plan.now)
        for each in filter(None, (device, view.devices.get(device.within_id)))
    )
