"""The rules that must hold in every sample, whatever is broken at the time."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.soak.checker.reading import Pod, Sample
from benchmarks.soak.diary import Diary

PROMISES = {
    1: "A held GPU stays held",
    2: "No GPU is given twice, and nothing is admitted past a quota",
    3: "Existing manifests keep working",
    4: "Every wait and refusal says why",
    5: "Every GPU-second is recorded once",
    6: "No paid cloud resource is forgotten",
    7: "Not knowing is never read as gone",
    8: "If gpuplane is down, running work goes on",
}
# How long after its cause gpuplane may act, when it was down in between.
REACTION_SECONDS = 45
FEWEST_WORDS = 3


class Violation(NamedTuple):
    promise: int
    what: str


class Promises:
    """Takes the samples in order."""

    def __init__(self, diary: Diary) -> None:
        self._diary = diary
        self._last: Sample | None = None
        self._covered: set[str] = set()
        # By node: when it was last seen missing, unwell or replaced.
        self._troubled_at: dict[str, float] = {}

    def check(self, sample: Sample) -> list[Violation]:
        last, self._last = self._last or sample, sample
        for earlier, later in ((last.after, sample.before), (sample.before, sample.after)):
            for name in earlier.nodes.keys() | later.nodes.keys():
                if not later.is_healthy(name) or earlier.nodes.get(name) != later.nodes[name]:
                    self._troubled_at[name] = later.at
        return [
            *holds_have_their_gpus(sample),
            *no_gpu_is_given_twice(sample),
            *quotas_hold(sample),
            *cloud_resources_have_machines(sample),
            *self._orders_are_kept(sample),
            *self._running_pods_have_devices(sample),
            *self._waits_say_why(sample),
            *self._only_troubled_nodes_lose_devices(last, sample),
            *self._work_goes_on(last, sample),
        ]

    def _orders_are_kept(self, sample: Sample) -> Iterator[Violation]:
        kept = {(device["tenant"], device["name"]) for device in sample.devices if not device["released"]}
        for (tenant, name), accepted_at in self._diary.orders.copy().items():
            if accepted_at < sample.before.at and (tenant, name) not in kept:
                yield Violation(1, f"{tenant} never released {name}, but no longer has it.")

    def _running_pods_have_devices(self, sample: Sample) -> Iterator[Violation]:
        for pod in sample.running:
            own = [d for d in sample.devices if (d["pod_uid"], d["node"]) == (pod.uid, pod.node)]
            if sum(device["count"] for device in own if device["tenant"] == pod.namespace) == pod.gpus:
                self._covered.add(pod.uid)
            elif pod.uid in self._covered:
                yield Violation(7, f"{pod} still runs, but its device was taken away.")
            else:
                yield Violation(3, f"{pod} runs on {pod.node} with no device of its tenant there.")

    def _waits_say_why(self, sample: Sample) -> Iterator[Violation]:
        for row in (*sample.devices, *sample.ledger["workloads"]):
            if row["phase"] in ("Pending", "Lost", "Waiting") and not (
                row["reason"] and _says(row["message"])
            ):
                yield Violation(4, f"{row['name']} is {row['phase']} and doesn't say why.")
        for words in set(self._diary.refusals):
            if not _says(words):
                yield Violation(4, f"A refusal said only {words!r}.")

    def _only_troubled_nodes_lose_devices(self, last: Sample, sample: Sample) -> Iterator[Violation]:
        placed = {(device["tenant"], device["name"]) for device in last.devices if device["placed"]}
        for device in sample.devices:
            is_unplaced = (device["tenant"], device["name"]) in placed and not device["placed"]
            if is_unplaced and not self._was_troubled(device["node"], last.before.at):
                yield Violation(7, f"{device['name']} went {device['phase']}, though its node was well.")

    def _work_goes_on(self, last: Sample, sample: Sample) -> Iterator[Violation]:
        for pod in last.after.pods.values():
            if pod.node and pod.uid not in sample.after.pods and not self._may_end(pod, last.before.at):
                yield Violation(8, f"{pod} ended, though its tenant didn't stop it and its node was well.")
        for what in self._diary.held_up.copy():
            yield Violation(8, f"While gpuplane was down: {what}")

    def _may_end(self, pod: Pod, since: float) -> bool:
        stopped_at = self._diary.stops.get((pod.namespace, pod.vm or pod.group or pod.name), 0)
        return stopped_at > pod.created_at - REACTION_SECONDS or self._was_troubled(pod.node, since)

    def _was_troubled(self, node: str, since: float) -> bool:
        return self._troubled_at.get(node, 0) > since - REACTION_SECONDS


def holds_have_their_gpus(sample: Sample) -> Iterator[Violation]:
    """On each node, the holds and the pods that aren't on one of them fit the hardware together."""
    for name, node in sample.after.nodes.items():
        here = [device for device in sample.devices if device["placed"] and device["node"] == name]
        holds = {(device["tenant"], device["name"]): device["count"] for device in here if device["held"]}
        others = sum(p.gpus for p in sample.running if p.node == name and (p.namespace, p.hold) not in holds)
        if holds and sum(holds.values()) + others > node.gpus:
            yield Violation(
                1, f"Other pods use {others} of the {node.gpus} GPUs of {name}, which holds {holds}."
            )


def no_gpu_is_given_twice(sample: Sample) -> Iterator[Violation]:
    for name, node in sample.after.nodes.items():
        given = sum(
            device["count"] for device in sample.devices if device["placed"] and device["node"] == name
        )
        if given > node.gpus:
            yield Violation(2, f"{name} has {node.gpus} GPUs, and devices of {given} are placed there.")
    for (tenant, hold), users in Counter((p.namespace, p.hold) for p in sample.running if p.hold).items():
        if users > 1:
            yield Violation(2, f"{users} pods run on {tenant}/{hold}.")


def quotas_hold(sample: Sample) -> Iterator[Violation]:
    """Counts holds, and what the cluster shows: each VM at its declared size or more, and other running pods."""
    used: Counter[str] = Counter()
    in_vms: Counter[tuple[str, str]] = Counter()
    for device in sample.devices:
        used[device["tenant"]] += device["count"] if device["held"] else 0
    for pod in sample.running:
        if pod.vm and not pod.hold:
            in_vms[pod.namespace, pod.vm] += pod.gpus
        elif not pod.hold:
            used[pod.namespace] += pod.gpus
    declared = Counter({vm: gpus for vm, gpus in sample.before.vms.items() if vm in sample.after.vms})
    for (tenant, _), gpus in (in_vms | declared).items():
        used[tenant] += gpus
    for quota in sample.ledger["quotas"]:
        if (total := sum(used[member] for member in quota["members"])) > quota["limit"]:
            yield Violation(2, f"{quota['name']} has {total} GPUs on a quota of {quota['limit']}.")


def cloud_resources_have_machines(sample: Sample) -> Iterator[Violation]:
    """A row comes before its resources and goes after them, so there is no moment without one."""
    machines = [machine["name"] for machine in sample.ledger["machines"]]
    for (kind, _), name in sample.cloud.items():
        if not any(machine in name for machine in machines):
            yield Violation(6, f"The cloud has {name} among its {kind}, and no machine stands for it.")


def _says(words: str) -> bool:
    return len(words.split()) >= FEWEST_WORDS
