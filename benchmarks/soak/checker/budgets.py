"""Budgets, against the spend that the checker adds up itself."""

from collections.abc import Iterator

from benchmarks.soak.checker.history import History
from benchmarks.soak.checker.queries import BUDGET_LAG_SECONDS, Row
from benchmarks.soak.checker.reading import Sample
from benchmarks.soak.checker.violations import Violation


def spent(sample: Sample) -> dict[str, Row]:
    return {row["tenant"]: row for row in sample.ledger["budgets"] if row["spent"] >= row["amount"]}


def block_orders(history: History) -> Iterator[Violation]:
    """Between two samples that are close together, and both show the budget as spent."""
    last, sample = history.last, history.sample
    earlier, known = spent(last), {(device["tenant"], device["name"]) for device in last.devices}
    for tenant, budget in spent(sample).items() if sample.now - last.now < BUDGET_LAG_SECONDS / 3 else ():
        if earlier.get(tenant, {}).get("amount") == budget["amount"]:
            for device in sample.devices:
                if device["tenant"] == tenant and (tenant, device["name"]) not in known:
                    yield Violation("Budgets", f"{tenant} got {device['name']}, though its budget is spent.")


def stop_work(history: History) -> Iterator[Violation]:
    return unstopped(history.sample)


def unstopped(sample: Sample) -> Iterator[Violation]:
    for tenant in (tenant for tenant, budget in spent(sample).items() if budget["action"] == "stop"):
        holds = [
            d["name"] for d in sample.devices if d["tenant"] == tenant and d["held"] and not d["released"]
        ]
        pods = [pod.name for pod in sample.running if pod.namespace == tenant and not pod.is_ending]
        for name in (*holds, *pods):
            yield Violation("Budgets", f"{tenant} still has {name}, long after its budget was spent.")
