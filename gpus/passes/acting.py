"""The writes to the cluster that follow a committed plan. Each is safe to repeat, however late."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

from clusters import kube
from clusters.kube import Conflicting, Kube, KubeError, NotFound, Unreachable
from clusters.objects import Json, names, text
from clusters.objects.facts import Pod
from clusters.objects.reading import dig
from core import watchdog
from core.turns import in_turns
from gpus.admission.gate import bind, clear_claims, pin, ungate
from gpus.domain.keys import key_of
from gpus.domain.ledger_rows import Attachment, Workload
from gpus.domain.tolerations import tolerations_of
from gpus.planner.state import sharers
from gpus.planner.state.plan import Plan
from gpus.planner.state.snapshot import Snapshot

log = logging.getLogger(__name__)

PARALLEL_WRITES = 4
# The rest is left to the next pass, so that a backlog doesn't outlast the lease.
MOST_WRITES = 400
# Events only explain, so a pod that arrives meanwhile waits for no more than this many.
MOST_EVENTS = 20
# A write may be refused for good, as in a terminating namespace, so retries take no place from new writes.
MOST_RETRIES = 20
LONGEST_OBJECTION = 400


class Write(NamedTuple):
    key: str
    namespace: str
    send: Callable[[], None]


@dataclass
class Outcomes:
    """What became of earlier writes, by their keys."""

    # These went through, which the mirror may not show yet.
    done: set[str] = field(default_factory=set)
    # How often the API server has refused each of those that are still wanted.
    refusals: Counter[str] = field(default_factory=Counter)
    # Its words for the last refusal of each.
    objections: dict[str, str] = field(default_factory=dict)

    @property
    def refused_evictions(self) -> dict[str, str]:
        """By the pod's UID."""
        parts = (
            (*key.partition(" ")[::2], words)
            for key, words in self.objections.items()
            if key in self.refusals
        )
        return {uid: words for verb, uid, words in parts if verb == "evict"}


def act(api: Kube, plan: Plan, outcomes: Outcomes) -> tuple[list[Workload], bool]:
    """Returns the workloads whose reason is now in the cluster, and whether another pass should go on at once."""
    rows = _unannounced(plan.after, most=MOST_EVENTS + 1 + len(outcomes.refusals))
    news = {f"announce {row.uid} {row.changed_at}": row for row in rows}
    events = [Write(key, row.namespace, partial(_announce, api, row)) for key, row in news.items()]
    to_pods = _writes_to_pods(api, plan)

    done, earlier = outcomes.done, outcomes.refusals
    refused = [write for write in (*to_pods, *events) if write.key in earlier]
    outcomes.refusals = Counter({write.key: earlier[write.key] for write in refused})
    due, has_more = list[Write](), False
    for writes, most in ((to_pods, MOST_WRITES), (events, MOST_EVENTS)):
        untried = [write for write in writes if write.key not in done and write.key not in earlier]
        due += _by_tenant(plan, untried)[:most]
        has_more |= len(untried) > most
    retries = _by_tenant(plan, sorted(refused, key=lambda write: earlier[write.key]))[:MOST_RETRIES]
    due += retries

    attempt = partial(_attempt, outcomes)
    if len(due) == 1:
        attempt(due[0])
    elif due:
        with ThreadPoolExecutor(PARALLEL_WRITES) as pool:
            for _ in pool.map(attempt, due):
                # It is the pool's threads that wait for the cluster, where the watchdog doesn't see it.
                watchdog.feed()
    has_more |= len(refused) > MOST_RETRIES and any(write.key in done for write in retries)
    return [workload for key, workload in news.items() if key in done], has_more


def _unannounced(view: Snapshot, most: int) -> Iterator[Workload]:
    """Only so many of each namespace, since thousands may wait for their Event."""
    for namespace in view.workloads.keys("unannounced") if view.settings.enforced else ():
        for row_id in islice(view.workloads.ids("unannounced", namespace), most):
            yield view.workloads.rows[row_id]


def _writes_to_pods(api: Kube, plan: Plan) -> list[Write]:
    sends = [("pin", pod, partial(_pin, api, plan.after, pod, attachment)) for pod, attachment in plan.pins]
    sends += [
        ("bind", pod, partial(bind, api, pod, attachment, _tolerations(plan.after, attachment)))
        for pod, attachment in plan.binds
    ]
    sends += [("ungate", pod, partial(_ungate, api, plan.after, pod)) for pod in plan.ungate]
    sends += [("delete", pod, partial(_delete_unbound, api, pod)) for pod in plan.delete]
    sends += [("evict", pod, partial(api.evict, pod.name, pod.namespace, pod.uid)) for pod in plan.evict]
    sends += [
        ("stop", pod, partial(api.stop, pod.name, pod.namespace, pod.uid, grace)) for pod, grace in plan.stop
    ]
    sends += [
        ("reclaim", pod, partial(_reclaim, api, pod, grace, plan.after.workloads.first("key", key_of(pod))))
        for pod, grace in plan.reclaim
    ]
    writes = (Write(f"{verb} {pod.uid}", pod.namespace, send) for verb, pod, send in sends)
    # Two steps may ask for the same deletion.
    return list({write.key: write for write in writes}.values())


def _by_tenant(plan: Plan, writes: list[Write]) -> list[Write]:
    return in_turns(writes, lambda write: plan.after.settings.tenant_of(write.namespace))


def _attempt(outcomes: Outcomes, write: Write) -> None:
    try:
        write.send()
    except Unreachable:
        raise
    except KubeError as error:
        # One object that the API server objects to must not stop the others.
        is_news = error.status not in (404, 429) and write.key not in outcomes.refusals
        log.log(logging.WARNING if is_news else logging.DEBUG, "Can't %s: %s", write.key, error)
        outcomes.refusals[write.key] += 1
        outcomes.objections[write.key] = text.cleaned(str(error), LONGEST_OBJECTION)
    else:
        outcomes.done.add(write.key)
        del outcomes.refusals[write.key]


def _pin(api: Kube, view: Snapshot, pod: Pod, attachment: Attachment) -> None:
    """Its claims are cleared first, for it and for the pods that share them, so that the scheduler isn't refused."""
    leader = sharers.own_leader(view, pod) or pod
    if pod.device_asks:
        users = {pod.uid, leader.uid, *(each.uid for each, _ in sharers.followers(view, leader))}
        clear_claims(api, pod, users, view.offers)
    pin(api, pod, attachment, _tolerations(view, view.attachment_of(leader) or attachment))


def _ungate(api: Kube, view: Snapshot, pod: Pod) -> None:
    """Nothing guards it any more, and it can't start without the claim that it was promised."""
    if any(ask.claim and not ask.claim_uid for ask in pod.device_asks):
        clear_claims(api, pod, [pod.uid], view.offers)
    ungate(api, pod)


def _tolerations(view: Snapshot, attachment: Attachment) -> list[Json]:
    offers = map(view.offer, view.devices.where("attachment", attachment.id))
    return tolerations_of(offers)


def _delete_unbound(api: Kube, pod: Pod) -> None:
    live = api.find(kube.PODS, pod.name, pod.namespace)
    if live and not dig(live, "spec", "nodeName"):
        version = live["metadata"]["resourceVersion"]
        api.delete(kube.PODS, pod.name, pod.namespace, uid=pod.uid, resourceVersion=version)


def _reclaim(api: Kube, pod: Pod, grace_seconds: int, workload: Workload | None) -> None:
    """The Event comes first, and an eviction marks the pod as disrupted for its Job. Neither may hold it up."""
    # If the API server is out of reach, the last call says so.
    if workload:
        with suppress(KubeError):
            _announce(api, workload)
    with suppress(KubeError):
        api.evict(pod.name, pod.namespace, pod.uid, grace_seconds)
    api.stop(pod.name, pod.namespace, pod.uid, grace_seconds)


def _announce(api: Kube, workload: Workload) -> None:
    time = workload.changed_at.strftime("%Y-%m-%dT%H:%M:%SZ")
    # Named after the change, so that a repeat after a crash makes no second Event.
    name = f"{workload.uid}.{int(workload.changed_at.timestamp() * 1e6):x}"
    event = {
        "metadata": {"name": name, "namespace": workload.namespace},
        "involvedObject": {
            "apiVersion": "v1" if workload.kind == names.POD else kube.VMS.api_version,
            "kind": workload.kind,
            "namespace": workload.namespace,
            "name": workload.name,
            "uid": workload.uid,
        },
        "type": "Warning",
        "reason": workload.reason,
        "message": workload.message[:1024],
        "source": {"component": "gpuplane"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
    with suppress(Conflicting, NotFound):
        api.create(kube.EVENTS, event)
