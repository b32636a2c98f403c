"""Pods that name the same DRA claim. One of them has its devices in the ledger, and the others follow that one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from clusters.objects.facts import Pod, Runnable
from gpus.domain.dra import demand
from gpus.domain.ledger_rows import Attachment, Device
from gpus.planner.state.snapshot import Snapshot


def leaders(view: Snapshot, claims: Iterable[str]) -> dict[str, Pod]:
    """For each of these claims that several pods name: the pod that has its devices, or else the one to get them."""

    def rank(pod: Pod) -> tuple[object, ...]:
        is_running = any(ask.is_allocated for ask in pod.device_asks)
        return not devices_of(view, pod), not is_running, pod.terminating, str(pod.created_at), pod.uid

    found = {}
    for claim in view.shared_claims.intersection(claims):
        if pods := [pod for pod in _naming(view, claim) if pod.is_live or devices_of(view, pod)]:
            found[claim] = min(pods, key=rank)
    return found


def leader_of(pod: Runnable, by_claim: Mapping[str, Pod]) -> Pod | None:
    """None for a pod that follows no other."""
    found = (by_claim.get(claim) for claim in sorted(demand.claims_of(pod))) if by_claim else ()
    return next((leader for leader in found if leader and leader.uid != pod.uid), None)


def own_leader(view: Snapshot, pod: Pod) -> Pod | None:
    """As `leader_of`, for whoever asks about one pod alone."""
    return leader_of(pod, leaders(view, demand.claims_of(pod)))


def everyone(view: Snapshot) -> list[Pod]:
    """The live pods that name a claim which another pod names, or named. The oldest is first."""
    pods = {pod.uid: pod for claim in view.shared_claims for pod in _naming(view, claim) if pod.is_live}
    return sorted(pods.values(), key=lambda pod: (str(pod.created_at), pod.uid))


def followers(view: Snapshot, pod: Pod) -> list[tuple[Pod, Attachment]]:
    """Those that were sent to its node to use its devices."""
    claims = view.shared_claims & demand.claims_of(pod)
    others = {each.uid: each for claim in claims for each in _naming(view, claim) if each.uid != pod.uid}
    attached = ((each, view.attachments.first("pod", uid)) for uid, each in sorted(others.items()))
    return [(each, own) for each, own in attached if own and not view.devices_of(own)]


def devices_of(view: Snapshot, pod: Pod) -> list[Device]:
    """Those of its devices that come from DRA."""
    attachment = view.attachments.first("uid", pod.uid)
    return [device for device in view.devices_of(attachment) if view.offer(device).dra] if attachment else []


def has_what_it_asks(view: Snapshot, pod: Pod) -> bool:
    given = Counter[str]()
    for device in devices_of(view, pod):
        given[view.offer(device).resource] += device.count
    return given == demand.units_of(pod.device_asks)


def _naming(view: Snapshot, claim: str) -> Iterator[Pod]:
    pods = (view.pods.rows[uid] for uid in view.claim_users[claim])
    return (pod for pod in pods if claim in demand.claims_of(pod))
