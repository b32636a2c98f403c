"""The audit of the bill: the final usage records, against what each sample showed."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf

from benchmarks.soak.checker.promises import Violation
from benchmarks.soak.checker.reading import Row, Sample
from benchmarks.soak.diary import HOLD

# The cluster's timestamps are whole seconds, and a sample takes time.
TOLERANCE_SECONDS = 3
# A sample speaks for this long at most. While a server restarts, there are none.
LONGEST_STEP = 1
# How much earlier than the truth a record may end if it says that it is an estimate.
ESTIMATE_SECONDS = 30

# A tenant, and the name of a hold or of a workload with on-demand GPUs.
Item = tuple[str, str]


@dataclass
class Moment:
    """How many GPUs each item must be billed for, and may be. They differ while a node is in trouble."""

    at: float
    least: Counter[Item] = field(default_factory=Counter)
    most: Counter[Item] = field(default_factory=Counter)


def moment_of(sample: Sample) -> Moment:
    moment, cluster = Moment(sample.after.at), sample.after
    lost = {device["pod_uid"] for device in sample.devices if not device["placed"]}
    for device in sample.devices:
        if device["held"] and device["placed"]:
            moment.most[item := (device["tenant"], device["name"])] = device["count"]
            if cluster.is_healthy(device["node"]) and not device["released"]:
                moment.least[item] = device["count"]
    for pod in cluster.pods.values():
        if pod.node and not pod.hold:
            moment.most[pod.namespace, str(pod)] += pod.gpus
            if cluster.is_healthy(pod.node) and pod.uid not in lost:
                moment.least[pod.namespace, str(pod)] += pod.gpus
    return moment


def audit(records: list[Row], moments: list[Moment]) -> Iterator[Violation]:
    """`records` are in the order of their starts."""
    by_device, by_item = defaultdict(list), defaultdict(list)
    for record in records:
        name = record["device"] if record["device"].startswith(HOLD) else record["workload"]
        by_item[record["tenant"], name].append(record)
        if record["end"] is None:
            yield Violation(5, f"The record of {record['tenant']}/{name} was never closed.")
        if record["start"] != record["end"]:
            by_device[record["device_id"]].append(record)
    for history in by_device.values():
        for earlier, later in pairwise(history):
            if later["start"] < (earlier["end"] or inf):
                yield Violation(5, f"Two records of {later['tenant']}/{later['device']} overlap.")
    for item in by_item.keys() | {item for moment in moments for item in moment.most}:
        yield from _compare(item, by_item[item], moments)


def _compare(item: Item, records: list[Row], moments: list[Moment]) -> Iterator[Violation]:
    if sizes := {moment.most[item] for moment in moments} - {0}:
        for count in {record["count"] for record in records} - sizes:
            yield Violation(5, f"{item[0]} is billed {count} GPUs for {item[1]}, which had {max(sizes)}.")
    wrong_for = 0.0
    for earlier, moment in pairwise(moments):
        at = moment.at
        billed = sum(record["count"] for record in records if record["start"] <= at < (record["end"] or inf))
        is_estimate = any(r["estimated"] and 0 <= at - r["end"] < ESTIMATE_SECONDS for r in records)
        if billed <= moment.most[item] and (billed >= moment.least[item] or is_estimate):
            wrong_for = 0
        elif (wrong_for := wrong_for + min(at - earlier.at, LONGEST_STEP)) > TOLERANCE_SECONDS:
            what = f"{item[0]} is billed {billed} GPUs for {item[1]}, which had {moment.most[item]}"
            yield Violation(5, f"{what}, until at least {at:.0f} (Unix time).")
            return
