"""What a sample shows to be happening. A check proves nothing in a run that never gave it anything to judge."""

from collections.abc import Callable, Hashable, Iterable

from benchmarks.soak.checker import budgets, groups, spot
from benchmarks.soak.checker.queries import Row
from benchmarks.soak.checker.reading import Sample
from benchmarks.soak.diary import Diary
from benchmarks.soak.terms import BYSTANDER, HOSTILE

LONG_QUEUE = 100


def of(sample: Sample, diary: Diary) -> dict[str, Iterable[Hashable]]:
    """By what happens, those that it happens to."""

    def devices(is_meant: Callable[[Row], object]) -> list[Hashable]:
        return [(each["tenant"], each["name"]) for each in sample.devices if is_meant(each)]

    def reservations(is_meant: Callable[[Row], object]) -> list[Hashable]:
        return [each["id"] for each in sample.ledger["reservations"] if is_meant(each)]

    running, ledger, teams = sample.running, sample.ledger, groups.of(sample).items()
    ordered = {(vm["tenant"], vm["name"]): vm for vm in ledger["vms"]}
    hostile = [pod for pod in sample.throughout if pod.namespace == HOSTILE and pod.gated]
    return {
        "pods run": [pod.uid for pod in running if not pod.vm],
        "VMs run": [pod.uid for pod in running if pod.vm],
        "holds placed": devices(lambda d: d["held"] and d["placed"]),
        "devices Lost": devices(lambda d: d["phase"] == "Lost"),
        "droplets": [key for key in sample.cloud if key[0] == "droplets"],
        "groups short of a member": [
            key for key, pods in teams if len(pods) < pods[0].group_size and pods[0].gated
        ],
        "groups started": [
            key for key, pods in teams if sum(bool(p.node) for p in pods) == pods[0].group_size
        ],
        "pods inside shared holds": [p.uid for p in running if sample.device_of.get(p.uid, {}).get("within")],
        "bookings confirmed": reservations(lambda r: "Booked" in r["told"]),
        "bookings started": reservations(lambda r: r["end"] and "Started" in r["told"]),
        "bookings moved or at risk": reservations(lambda r: {"Moved", "AtRisk"} & set(r["told"])),
        "bookings ended": reservations(lambda r: r["end"] and "Ended" in r["told"]),
        "spot pods run": [pod.uid for pod in running if pod.spot],
        "spot pods reclaimed": [pod.uid for pod in spot.victims(sample)],
        "holds borrowed from": devices(lambda d: d["lent"]),
        "API VMs run": [pod.uid for pod in running if (pod.namespace, pod.vm) in ordered],
        "API VMs stopped": [(key, vm["boot"]) for key, vm in ordered.items() if vm["phase"] == "Stopped"],
        "DRA pods run": [pod.uid for pod in running if pod.cards],
        "DRA claims shared": [pod.uid for pod in running if pod.cards and "." in pod.name],
        "incidents": [each["id"] for each in ledger["incidents"]],
        "incidents credited": [each["id"] for each in ledger["credited"]],
        "budgets that blocked": [
            b["amount"] for b in budgets.spent(sample).values() if b["action"] == "block"
        ],
        "budgets that stopped": {b["exceeded_at"] for b in ledger["budgets"] if b["action"] == "stop"}
        - {None},
        "refusals for a budget": [n for n, words in enumerate(diary.refusals.copy()) if "budget" in words],
        "months closed": [each["month"] for each in ledger["statements"]],
        "statements with corrections": [each["digest"] for each in ledger["statements"] if each["corrects"]],
        "webhooks accepted": range(sum(post.is_accepted for post in diary.posts.copy())),
        "webhooks refused": range(sum(not post.is_accepted for post in diary.posts.copy())),
        "odd pods": [pod.uid for pod in hostile if pod.app.startswith("odd-")],
        "starts beside a long queue": [
            pod.uid for pod in running if pod.namespace == BYSTANDER and len(hostile) >= LONG_QUEUE
        ],
    }
