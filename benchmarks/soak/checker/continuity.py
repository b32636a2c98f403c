"""Promises 1 and 3 to 8: nothing is lost, ended or left unexplained."""

from collections.abc import Iterator

from benchmarks.soak.checker.deletions import REPLICA_SETS
from benchmarks.soak.checker.history import History
from benchmarks.soak.checker.reading import Pod
from benchmarks.soak.checker.violations import Violation

FEWEST_WORDS = 3


def orders_are_kept(history: History) -> Iterator[Violation]:
    sample = history.sample
    kept = {(device["tenant"], device["name"]) for device in sample.devices if not device["released"]}
    for (tenant, name), accepted_at in history.diary.orders.copy().items():
        is_missing = accepted_at < sample.before.at and (tenant, name) not in kept
        if is_missing and not history.was_recalled(tenant, accepted_at):
            yield Violation(1, f"{tenant} never released {name}, but no longer has it.")


class RunningPodsHaveDevices:
    def __init__(self) -> None:
        self._covered: set[str] = set()

    def __call__(self, history: History) -> Iterator[Violation]:
        for pod in history.sample.running:
            own = [d for d in history.sample.devices if (d["pod_uid"], d["node"]) == (pod.uid, pod.node)]
            if sum(device["count"] for device in own if device["tenant"] == pod.namespace) == pod.gpus:
                self._covered.add(pod.uid)
            elif pod.uid in self._covered:
                yield Violation(7, f"{pod} still runs, but its device was taken away.")
            else:
                yield Violation(3, f"{pod} runs on {pod.node} with no device of its tenant there.")


def waits_say_why(history: History) -> Iterator[Violation]:
    for row in (*history.sample.devices, *history.sample.ledger["workloads"]):
        if row["phase"] in ("Pending", "Lost", "Waiting") and not (row["reason"] and _says(row["message"])):
            yield Violation(4, f"{row['name']} is {row['phase']} and doesn't say why.")
    for words in set(history.diary.refusals):
        if not _says(words):
            yield Violation(4, f"A refusal said only {words!r}.")


def cloud_resources_have_machines(history: History) -> Iterator[Violation]:
    """A row comes before its resources and goes after them, so there is no moment without one."""
    machines = [machine["name"] for machine in history.sample.ledger["machines"]]
    for (kind, _), name in history.sample.cloud.items():
        if not any(machine in name for machine in machines):
            yield Violation(6, f"The cloud has {name} among its {kind}, and no machine stands for it.")


def only_troubled_nodes_lose_devices(history: History) -> Iterator[Violation]:
    """A device that has no pod on its node yet may go back to wait, as when its hold ends or it is spot."""
    was_on = {(d["tenant"], d["name"]): d["node"] for d in history.last.devices if d["placed"]}
    running = {pod.uid for pod in history.sample.running}
    for device in history.sample.devices:
        node = was_on.get((device["tenant"], device["name"]))
        may_wait_again = device["phase"] == "Pending" and not (device["held"] or device["pod_uid"] in running)
        if node and not (device["placed"] or may_wait_again or history.was_troubled(device["node"] or node)):
            yield Violation(7, f"{device['name']} went {device['phase']}, though its node was well.")


class WorkGoesOn:
    """An end is judged one sample later, when the ledger is sure to show whatever caused it."""

    def __init__(self) -> None:
        self._unexplained: list[Pod] = []
        # The pods that were last seen on GPUs which no commitment has.
        self._outside: set[str] = set()

    def __call__(self, history: History) -> Iterator[Violation]:
        for uid, device in history.sample.device_of.items():
            if device["within"] or device["put_out"]:
                self._outside.discard(uid)
            else:
                self._outside.add(uid)
        for pod in self._unexplained:
            if not self._may_end(history, pod):
                what = f"{pod} ended, though its tenant didn't stop it and its node was well."
                yield Violation(8, f"{what} {history.sample.deleter_of(pod)} deleted it.")
        ended = (pod for pod in history.last.after.pods.values() if pod.uid not in history.sample.after.pods)
        self._unexplained = [pod for pod in ended if pod.node and not self._may_end(history, pod)]
        for what in history.diary.held_up.copy():
            yield Violation(8, f"While gpuplane was down: {what}")

    def _may_end(self, history: History, pod: Pod) -> bool:
        return (
            pod.spot
            or history.was_stopped_by_its_tenant(pod)
            # After the API server restarts, Kubernetes can take over a minute to act on a scale-down.
            or history.sample.deleter_of(pod) == REPLICA_SETS
            or history.was_troubled(pod.node)
            or history.was_recalled(pod.namespace, pod.created_at)
            or (pod.uid not in self._outside and _outlived_a_commitment(history, pod))
        )


def _outlived_a_commitment(history: History, pod: Pod) -> bool:
    own = (
        row for row in history.sample.ledger["reservations"] if row["tenant"] == pod.namespace and row["end"]
    )
    cleared = (row for row in own if "Started" in row["told"] and {"Clearing", "Ended"} & set(row["told"]))
    return any(row["phase"] == "Active" or pod.created_at < row["end"] for row in cleared)


def _says(words: str) -> bool:
    return len(words.split()) >= FEWEST_WORDS
