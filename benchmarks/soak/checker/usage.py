"""The audit of the bill: the final usage records, against what each sample showed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import inf
from typing import NamedTuple

from benchmarks.soak.checker.queries import Row
from benchmarks.soak.checker.reading import Sample
from benchmarks.soak.checker.violations import Violation

# The cluster's timestamps are whole seconds, and a sample takes time.
TOLERANCE_SECONDS = 3
# A sample speaks for this long at most. While a server restarts, there are none.
LONGEST_STEP = 1
# How much earlier than the truth a record may end if it says that it is an estimate.
ESTIMATE_SECONDS = 30

# A tenant, and the name of a hold or of a workload with on-demand GPUs.
Item = tuple[str, str]
# How wrong gpuplane's clocks were around a time.
ClockError = Callable[[float], float]


class Payer(NamedTuple):
    """A pod whose GPUs must be billed to it."""

    item: Item
    gpus: int
    version: int


@dataclass
class Moment:
    """How many GPUs each item must be billed for, and may be. They differ while a node is in trouble."""

    at: float
    least: Counter[Item] = field(default_factory=Counter)
    most: Counter[Item] = field(default_factory=Counter)
    # Holds whose count is divided among several records.
    shared: set[Item] = field(default_factory=set)
    # The pods in `least`, by UID and name. Those that share a claim have one UID.
    payers: dict[tuple[str, str], Payer] = field(default_factory=dict)
    # The resource version that gpuplane's listings and watches of pods had come to.
    watched_to: int = 0


def moment_of(sample: Sample) -> Moment:
    moment, cluster = Moment(sample.after.at), sample.after
    lost = {device["pod_uid"] for device in sample.devices if not device["placed"]}
    ended = set[Item]()
    for device in (device for device in sample.devices if device["held"] and device["placed"]):
        moment.most[item := (device["tenant"], device["name"])] = device["count"]
        moment.shared |= {item} if device["shared"] else set()
        if sample.is_over(device):
            ended.add(item)
        elif cluster.is_healthy(device["node"]) and not (device["released"] or device["reclaiming"]):
            moment.least[item] = device["count"]
    for row in sample.ledger["reservations"]:
        # The pass that starts a booking bills it from its start.
        if row["phase"] == "Booked" and row["start"] <= sample.now:
            for number in range(1, row["nodes"] + 1):
                moment.most[row["tenant"], f"{row['name']}-{row['id'].hex[-8:]}-{number}"] = row[
                    "gpus_per_node"
                ]
    moment.watched_to = max((feed["version"] for feed in sample.ledger["pod_feeds"]), default=0)
    for pod in (pod for pod in cluster.pods.values() if pod.node):
        hold = sample.hold_of(pod)
        # What outstays a commitment is billed by itself, from that end.
        if not hold or (pod.namespace, hold) in ended:
            moment.most[pod.namespace, str(pod)] += pod.gpus
        if not hold and cluster.is_healthy(pod.node) and pod.uid not in lost:
            moment.least[item := (pod.namespace, str(pod))] += pod.gpus
            moment.payers[pod.uid, pod.name] = Payer(item, pod.gpus, pod.version)
    return moment


def audit(
    records: list[Row],
    moments: list[Moment],
    clock_error: ClockError = lambda _: 0,
    stalls: Sequence[tuple[float, float]] = (),
) -> Iterator[Violation]:
    """`records` are in the order of their starts."""
    by_device, by_item = defaultdict(list), defaultdict(list)
    for record in records:
        name = record["device"] if record["kind"] in ("held", "reserved") else record["workload"]
        by_item[record["tenant"], name].append(record | {"sure_until": _sure_until(record, stalls)})
        if record["end"] is None:
            yield Violation(5, f"The record of {record['tenant']}/{name} was never closed.")
        if record["start"] != record["end"]:
            by_device[record["device_id"], record["occupant_id"]].append(record)
    for history in by_device.values():
        for earlier, later in pairwise(history):
            if later["start"] < (earlier["end"] or inf):
                yield Violation(5, f"Two records of {later['tenant']}/{later['device']} overlap.")
    moments = list(_without_the_unwatched(moments, clock_error))
    for item in by_item.keys() | {item for moment in moments for item in moment.most}:
        yield from _compare(item, by_item[item], moments, clock_error)


def _sure_until(record: Row, stalls: Sequence[tuple[float, float]]) -> float:
    """A last sighting that a stall held back may be from any time in it."""
    end: float = record["end"] or inf
    late = (since for since, until in stalls if since <= end <= until + TOLERANCE_SECONDS)
    return min(late, default=end) if record["estimated"] else end


def _without_the_unwatched(moments: list[Moment], clock_error: ClockError) -> Iterator[Moment]:
    """A pod that ran only while no process could watch may have left nothing to bill it by."""
    # A wrong clock can put the start past a sighting, which then shows no usage.
    starts = {pod: each.at + clock_error(each.at) for each in reversed(moments) for pod in each.payers}
    watched = {
        pod
        for earlier, moment in pairwise(moments)
        if moment.watched_to > earlier.watched_to
        for pod, payer in moment.payers.items()
        if payer.version <= moment.watched_to and starts[pod] <= moment.at
    }
    for moment in moments:
        least = moment.least.copy()
        for pod in moment.payers.keys() - watched:
            least[moment.payers[pod].item] -= moment.payers[pod].gpus
        yield replace(moment, least=least)


def gpus_at(intervals: Iterable[Row], at: float, margin: float = 0) -> int:
    """Of the records or earnings that cover that time, with `margin` to spare at each end."""
    return sum(
        each["count"] for each in intervals if each["start"] + margin <= at < (each["end"] or inf) - margin
    )


def _compare(
    item: Item, records: list[Row], moments: list[Moment], clock_error: ClockError
) -> Iterator[Violation]:
    sizes = {moment.most[item] for moment in moments} - {0}
    if sizes and not any(item in moment.shared for moment in moments):
        # A VM can be resized, and then run so briefly that no sample shows its new size.
        shown = [moment.at for moment in moments if moment.most[item]]
        sampled = (r for r in records if any(gpus_at([r], at) for at in shown))
        for count in {record["count"] for record in sampled} - sizes:
            yield Violation(5, f"{item[0]} is billed {count} GPUs for {item[1]}, which had {max(sizes)}.")
    sure = [record | {"end": record["sure_until"]} for record in records]
    wrong_for, was_over = 0.0, False
    for earlier, moment in pairwise(moments):
        at = moment.at
        billed = gpus_at(records, at)
        is_estimate = any(r["estimated"] and 0 <= at - r["end"] < ESTIMATE_SECONDS for r in records)
        is_over, leeway = gpus_at(sure, at) > moment.most[item], clock_error(at)
        # A wrong clock moves both ends of a short record, and the late start can adjoin the late end.
        if leeway and is_over != was_over:
            wrong_for = 0
        was_over = is_over
        if not is_over and (billed >= moment.least[item] or is_estimate):
            wrong_for = 0
        elif (wrong_for := wrong_for + min(at - earlier.at, LONGEST_STEP)) > TOLERANCE_SECONDS + leeway:
            what = f"{item[0]} is billed {billed} GPUs for {item[1]}, which had {moment.most[item]}"
            yield Violation(5, f"{what}, until at least {at:.0f} (Unix time).")
            return
