"""Whether every hold and every GPU-second came through. It reads with its own SQL, and imports none of the product."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import Any

import psycopg
from psycopg.rows import dict_row

from controlplane.sandbox.kube import Json, Kube

Row = dict[str, Any]

GPUS_PER_NODE = 4
# The cluster's timestamps are whole seconds, and a sample takes time.
TOLERANCE_SECONDS = 3
# How much earlier than the truth a record may end if it says that it is an estimate.
ESTIMATE_SECONDS = 30
# Each reads one table, so that it can't deadlock with a migration.
HOLDS = """
    SELECT id, name, count, node, phase IN ('Bound', 'Attached') AS placed, released_at IS NOT NULL AS released
    FROM gpus_gpudevice WHERE type = 'held'"""
USAGE = """
    SELECT device_id, device, workload, count, estimated,
           extract(epoch FROM started_at)::float AS start, extract(epoch FROM ended_at)::float AS end
    FROM gpus_usagerecord WHERE ended_at IS DISTINCT FROM started_at ORDER BY started_at"""


@dataclass
class Diary:
    """What the tenants did. No two holds or workloads have one name."""

    # When each order was accepted, and for how many GPUs.
    orders: dict[str, tuple[float, int]] = field(default_factory=dict)
    # When its tenant first tried to release each hold, or to stop each workload.
    given_up: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Pod:
    """A GPU pod on a node. A VM's goes by the VM's name."""

    name: str
    node: str
    gpus: int
    hold: str = ""
    is_vm: bool = False


@dataclass
class Sample:
    """The holds at one moment between `at` and `until`, and the pods that ran throughout."""

    at: float
    until: float
    holds: list[Row]
    pods: set[Pod]


def read(database_url: str, query: str) -> list[Row]:
    with psycopg.connect(database_url, row_factory=dict_row, autocommit=True, connect_timeout=30) as database:
        return database.execute(query).fetchall()


def take_sample(kube: Kube, database_url: str) -> Sample:
    at, before = time.time(), running_pods(kube)
    holds = read(database_url, HOLDS)
    pods = before & running_pods(kube)
    return Sample(at, time.time(), holds, pods)


def running_pods(kube: Kube) -> set[Pod]:
    return {pod for each in kube.list("Pod") if (pod := _pod(each)).node and pod.gpus}


def _pod(pod: Json) -> Pod:
    meta, limits = pod["metadata"], pod["spec"]["containers"][0]["resources"].get("limits", {})
    vm = next((owner["name"] for owner in meta.get("ownerReferences", [])), "")
    is_over = pod["status"]["phase"] in ("Succeeded", "Failed")
    return Pod(
        vm or meta["name"],
        "" if is_over else pod["spec"].get("nodeName", ""),
        sum(int(count) for resource, count in limits.items() if resource.startswith("nvidia.com/")),
        meta.get("annotations", {}).get("gpuplane.io/devices", ""),
        bool(vm),
    )


def violations(samples: list[Sample], records: list[Row], diary: Diary) -> list[str]:
    """`records` are in the order of their starts, and were read after the last sample, with no workload left."""
    found = [
        *_holds_stay(samples, diary),
        *(what for sample in samples for what in _holds_have_their_gpus(sample)),
        *_work_goes_on(samples, diary),
        *_records_join_up(records),
        *_holds_are_billed(samples, records, diary),
        *_workloads_are_billed(samples, records),
    ]
    return list(dict.fromkeys(found))


def _holds_stay(samples: list[Sample], diary: Diary) -> Iterator[str]:
    first_placed: dict[str, Row] = {}
    for sample in samples:
        holds = {hold["name"]: hold for hold in sample.holds if not hold["released"]}
        for name, (accepted_at, count) in diary.orders.items():
            if not accepted_at < sample.at < sample.until < diary.given_up.get(name, inf):
                continue
            if not (hold := holds.get(name)) or hold["count"] != count:
                yield f"{name} was ordered with {count} GPUs and never released, and has {hold and hold['count']}."
            elif (hold["placed"] or name in first_placed) and hold != first_placed.setdefault(name, hold):
                yield f"{name} was {first_placed[name]}, and became {hold}."


def _holds_have_their_gpus(sample: Sample) -> Iterator[str]:
    placed = {hold["name"]: hold for hold in sample.holds if hold["placed"]}
    taken: Counter[str] = Counter()
    for hold in placed.values():
        taken[hold["node"]] += hold["count"]
    for pod in sample.pods:
        if not pod.hold:
            taken[pod.node] += pod.gpus
        elif not (own := placed.get(pod.hold)) or (own["node"], own["count"]) != (pod.node, pod.gpus):
            yield f"{pod.name} runs on {pod.gpus} GPUs of {pod.node}, which are not those of {pod.hold}."
    for name, users in Counter(pod.hold for pod in sample.pods if pod.hold).items():
        if users > 1:
            yield f"{users} workloads run on {name}."
    for node, gpus in taken.items():
        if gpus > GPUS_PER_NODE:
            yield f"Holds and other workloads have {gpus} of the {GPUS_PER_NODE} GPUs of {node}."


def _work_goes_on(samples: list[Sample], diary: Diary) -> Iterator[str]:
    for earlier, later in pairwise(samples):
        for pod in earlier.pods - later.pods:
            if diary.given_up.get(pod.name, inf) > later.until:
                yield f"{pod.name} ended, though its tenant didn't stop it."


def _records_join_up(records: list[Row]) -> Iterator[str]:
    by_device = defaultdict(list)
    for record in records:
        by_device[record["device_id"]].append(record)
    for history in by_device.values():
        for earlier, later in pairwise(history):
            if later["start"] != earlier["end"]:
                fault = "a gap" if later["start"] > (earlier["end"] or inf) else "an overlap"
                yield f"The records of {later['device']} have {fault} at {later['start']:.0f} (Unix time)."


def _holds_are_billed(samples: list[Sample], records: list[Row], diary: Diary) -> Iterator[str]:
    for name, (_, count) in diary.orders.items():
        seen = [any(hold["name"] == name and hold["placed"] for hold in each.holds) for each in samples]
        yield from _compare(name, count, seen, samples, [each for each in records if each["device"] == name])


def _workloads_are_billed(samples: list[Sample], records: list[Row]) -> Iterator[str]:
    for pod in {pod for sample in samples for pod in sample.pods if not pod.hold}:
        own = [record for record in records if record["workload"].endswith(f"/{pod.name}")]
        yield from _compare(pod.name, pod.gpus, [pod in sample.pods for sample in samples], samples, own)


def _compare(name: str, gpus: int, seen: list[bool], samples: list[Sample], own: list[Row]) -> Iterator[str]:
    """Each sample is judged unless it is within the tolerance of one that showed the opposite."""
    changes = [
        (earlier.at - TOLERANCE_SECONDS, later.until + TOLERANCE_SECONDS)
        for (earlier, was), (later, now) in pairwise(zip(samples, seen, strict=True))
        if was != now
    ]
    for sample, is_there in zip(samples, seen, strict=True):
        at, due = sample.at, gpus * is_there
        billed = sum(record["count"] for record in own if record["start"] <= at < (record["end"] or inf))
        is_estimate = bool(own) and own[-1]["estimated"] and 0 <= at - own[-1]["end"] < ESTIMATE_SECONDS
        if billed != due and not is_estimate and not any(since <= at <= until for since, until in changes):
            yield f"{name} had {due} GPUs at {at:.0f} (Unix time), and is billed for {billed}."
            return
