"""Promise 9: a confirmed reservation starts on time and whole, or is at risk for a cause and says so."""

from collections.abc import Iterator

from benchmarks.soak.checker.history import History
from benchmarks.soak.checker.queries import Row
from benchmarks.soak.checker.violations import Violation
from benchmarks.soak.terms import CLEARING_SECONDS


def start_on_time(history: History) -> Iterator[Violation]:
    for row in history.sample.ledger["reservations"]:
        if row["phase"] == "Booked" and not row["at_risk"] and row["start"] < history.sample.passed_at:
            yield Violation(9, f"{_title(row)} is past its start, and has neither begun nor warned.")


def keep_their_nodes(history: History) -> Iterator[Violation]:
    """Or gpuplane could sell booked GPUs to others, and keep its promise with a warning."""
    earlier = {row["id"]: _supplying(row) for row in history.last.ledger["reservations"]}
    for row in history.sample.ledger["reservations"]:
        for node in earlier.get(row["id"], set()) - _supplying(row) if row["phase"] == "Booked" else ():
            if not (history.was_troubled(node) or _is_outstayed(history, node)):
                yield Violation(9, f"{_title(row)} lost its place on {node}, though that was well.")


def are_whole_or_warned_of(history: History) -> Iterator[Violation]:
    sample = history.sample
    for row in sample.ledger["reservations"]:
        is_ending = row["released"] or row["reason"] == "HoldEnding"
        if row["at_risk"] and "AtRisk" not in row["told"]:
            yield Violation(9, f"{_title(row)} is at risk, and no event says so.")
        elif row["phase"] == "Active" and not (row["at_risk"] or is_ending):
            holds = {
                d["node"]: d["count"] for d in sample.devices if d["reservation"] == row["id"] and d["placed"]
            }
            if list(holds.values()) != [row["gpus_per_node"]] * row["nodes"]:
                size = f"{row['nodes']} times {row['gpus_per_node']}"
                yield Violation(9, f"{_title(row)} is Active with {holds}, and not {size}.")


def are_cleared(history: History) -> Iterator[Violation]:
    """The next booking counts on that."""
    sample = history.sample
    ends = {(d["tenant"], d["name"]): d["firm_end"] for d in sample.devices if d["held"] and d["firm_end"]}
    for pod in (pod for pod in sample.running if not pod.is_ending):
        end, device = ends.get((pod.namespace, sample.hold_of(pod))), sample.device_of.get(pod.uid)
        if (end and end - CLEARING_SECONDS < sample.passed_at) or (device and device["put_out"]):
            yield Violation(9, f"{pod} is not stopped, though the time of its reservation is up.")


def _supplying(row: Row) -> set[str]:
    return set(row["booked_nodes"]) - set(row["failing_nodes"])


def _is_outstayed(history: History, node: str) -> bool:
    """Whether something there may not have left by its firm end, as a pod that hangs while it terminates."""
    there = (device for device in (*history.last.devices, *history.sample.devices) if device["node"] == node)
    return any(device["put_out"] or history.sample.is_over(device) for device in there)


def _title(row: Row) -> str:
    return f"The reservation {row['tenant']}/{row['name']}"
