"""The jobs and the faults to replay: from public traces, or generated."""

import math
import random
from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from benchmarks import fleets
from benchmarks.simulation.cluster import DAY, HOUR, MINUTE
from benchmarks.trace_files import Amount, Name, Time, csv_rows, json_rows, unreadable

TIMES_FILE = "openb_pod_list_default.csv"


class JobMix(NamedTuple):
    """A job's GPUs and its run time are drawn from these, independently."""

    sizes: list[int]
    seconds: list[float]


class Outage(NamedTuple):
    node: int
    begins_at: float
    ends_at: float


class FaultTrace(NamedTuple):
    nodes: int
    seconds: float
    # No two of one node overlap.
    outages: list[Outage]


class _TimesRow(Struct):
    name: Name
    num_gpu: Amount
    deletion_time: Time
    scheduled_time: Time | None = None


class _FaultEvent(Struct):
    node_id: str
    # In days.
    event_time: Time
    event_type: Literal["fault_start", "fault_end"]


def jobs_from_trace(folder: Path) -> JobMix:
    """Alibaba's cluster-trace-gpu-v2023. A run time is from scheduling to deletion, and at most a day."""
    seconds = [
        min(DAY, row.deletion_time - row.scheduled_time)
        for row in csv_rows(folder / TIMES_FILE, _TimesRow)
        if row.scheduled_time is not None and row.num_gpu
    ]
    if not seconds:
        raise unreadable(folder / TIMES_FILE, "it needs tasks with GPUs that ran.")
    return JobMix([task.gpus for task in fleets.from_trace(folder).tasks], seconds)


def generated_jobs() -> JobMix:
    """Most take minutes, and a few take all day."""
    chance = random.Random(0)
    seconds = [min(DAY, chance.lognormvariate(math.log(15 * MINUTE), 1.8)) for _ in range(5000)]
    return JobMix([task.gpus for task in fleets.generated(1).tasks], seconds)


def faults_from_trace(file: Path, nodes: int = 400) -> FaultTrace:
    """InfiniteHBD's, which names only those of its nodes that failed. A node is out while it has any fault."""
    events = sorted(json_rows(file, _FaultEvent), key=lambda event: event.event_time)
    named = sorted({event.node_id for event in events})
    if not 0 < len(named) <= nodes:
        raise unreadable(file, f"it needs faults of 1 to {nodes} nodes, not of {len(named)}.")
    # The planner prefers low names, so the nodes that fail must not all be there.
    numbers = dict(zip(named, random.Random(0).sample(range(nodes), len(named)), strict=True))
    faults, since, outages = Counter[int](), dict[int, float](), list[Outage]()
    for event in events:
        node, at = numbers[event.node_id], round(event.event_time * DAY)
        faults[node] += {"fault_start": 1, "fault_end": -1}[event.event_type]
        if faults[node] < 0:
            raise unreadable(file, f"a fault of {event.node_id} ends that never started.")
        if faults[node]:
            since.setdefault(node, at)
        else:
            outages.append(Outage(node, since.pop(node), at))
    end = round(events[-1].event_time * DAY)
    return FaultTrace(nodes, end, [*outages, *(Outage(node, at, end) for node, at in since.items())])


def generated_faults(nodes: int = 400, days: int = 90) -> FaultTrace:
    """A node fails every eight months, independently of the others. The median repair takes 20 hours."""
    chance, outages = random.Random(0), list[Outage]()
    for node in range(nodes):
        at = 0
        while (begins_at := at + round(chance.expovariate(1 / (240 * DAY)))) < days * DAY:
            at = begins_at + round(chance.lognormvariate(math.log(20 * HOUR), 1.9))
            outages.append(Outage(node, begins_at, at))
    return FaultTrace(nodes, days * DAY, outages)
