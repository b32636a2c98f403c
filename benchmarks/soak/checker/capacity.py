"""Promises 1 and 2: what is given out fits the hardware, the holds and the quotas."""

from collections import Counter
from collections.abc import Iterator

from benchmarks.soak.checker.history import History
from benchmarks.soak.checker.violations import Violation
from benchmarks.soak.terms import DRA_DRIVER


def holds_have_their_gpus(history: History) -> Iterator[Violation]:
    """On each node, the holds and the pods that are neither on one of them nor spot fit the hardware together."""
    sample = history.sample
    for name, node in sample.after.nodes.items():
        holds = {(d["tenant"], d["name"]): d["count"] for d in sample.placed_on(name) if d["held"]}
        here = (pod for pod in sample.running if pod.node == name and not pod.spot)
        others = sum(pod.gpus for pod in here if (pod.namespace, sample.hold_of(pod)) not in holds)
        if holds and sum(holds.values()) + others > node.gpus:
            yield Violation(
                1, f"Other pods use {others} of the {node.gpus} GPUs of {name}, which holds {holds}."
            )


def no_gpu_is_given_twice(history: History) -> Iterator[Violation]:
    sample = history.sample
    earlier = [sample.before.pods[pod.uid] for pod in sample.throughout]
    for name, node in sample.after.nodes.items():
        if (given := sum(device["count"] for device in sample.placed_on(name))) > node.gpus:
            yield Violation(2, f"{name} has {node.gpus} GPUs, and devices of {given} are placed there.")
        # The scheduler never overfills a node, so a gate that opens too early shows only in the pins.
        if (used := sum(pod.gpus for pod in earlier if (pod.node or pod.pin) == name)) > node.gpus:
            yield Violation(
                2, f"{name} has {node.gpus} GPUs, and pods with {used} are bound or pinned to it."
            )


def holds_are_not_overfilled(history: History) -> Iterator[Violation]:
    sample = history.sample
    for (tenant, name), users in Counter((p.namespace, p.hold) for p in sample.running if p.hold).items():
        if users > 1:
            yield Violation(2, f"{users} pods run on {tenant}/{name}.")
    for hold in (device for device in sample.devices if device["shared"]):
        key = hold["tenant"], hold["name"]
        inside = sum(pod.gpus for pod in sample.running if (pod.namespace, sample.hold_of(pod)) == key)
        if inside > hold["count"]:
            yield Violation(
                2, f"Pods with {inside} GPUs run inside {'/'.join(key)}, which has {hold['count']}."
            )


def pods_have_their_own_cards(history: History) -> Iterator[Violation]:
    """Each pod with DRA claims has the cards that it asked for: on its node, and in no other claim."""
    sample = history.sample
    # Claims are listed after pods, so only the later look shows that a pod outlived the earlier one's listing.
    pods = [sample.before.pods[pod.uid] for pod in sample.running if pod.resource == DRA_DRIVER]
    users = Counter(card for pod in pods for card in pod.cards)
    for pod in pods:
        own = [card for card in pod.cards if users[card] == 1 and card[0] == pod.node]
        # A sharer's cards are those of the pod that stood for all, which may have gone in between.
        if (pod.cards or "." not in pod.name) and not len(own) == len(pod.cards) == pod.gpus:
            yield Violation(2, f"{pod} asked for {pod.gpus} cards, and has {pod.cards}: {len(own)} its own.")


def quotas_hold(history: History) -> Iterator[Violation]:
    """Counts holds, and what the cluster shows: each VM at its declared size or more, and other running pods.

    What has outstayed its firm end or its hold is being stopped, and was admitted when it fitted.
    """
    sample, used, in_vms = history.sample, Counter[str](), Counter[tuple[str, str]]()
    for device in sample.devices:
        used[device["tenant"]] += device["count"] if device["held"] and not sample.is_over(device) else 0
    for pod in sample.running:
        own = sample.device_of.get(pod.uid)
        if sample.hold_of(pod) or (own and (own["put_out"] or sample.is_over(own))):
            continue
        if pod.vm:
            in_vms[pod.namespace, pod.vm] += pod.gpus
        else:
            used[pod.namespace] += pod.gpus
    declared = Counter({vm: gpus for vm, gpus in sample.before.vms.items() if vm in sample.after.vms})
    for (tenant, _), gpus in (in_vms | declared).items():
        used[tenant] += gpus
    for quota in sample.ledger["quotas"]:
        if (total := sum(used[member] for member in quota["members"])) > quota["limit"]:
            yield Violation(2, f"{quota['name']} has {total} GPUs on a quota of {quota['limit']}.")
