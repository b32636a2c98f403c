"""Pods that arrive at a steady rate, whether or not the earlier ones have started.

A client that waits for each start sends nothing during a stall, and so would count it only once.
"""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks import figures, sites
from benchmarks.figures import Figure
from benchmarks.fleets import SMALL_TASK
from controlplane.sandbox.kube import Kube

PER_SECOND = 2


def time_arrivals(kube: Kube, count: int, namespace: str) -> list[float]:
    """For each, the seconds from when it was due until a watch showed it bound. It is then deleted."""
    figures.progress(f"starting {count} pods, {PER_SECOND} a second")
    events = sites.watch_pods(kube, namespace)
    first, run = time.monotonic(), time.time_ns()
    due = {f"arrival-{run}-{number}": first + number / PER_SECOND for number in range(count)}
    seconds: dict[str, float] = {}

    def create_each() -> None:
        for name, at in due.items():
            time.sleep(max(0, at - time.monotonic()))
            kube.create(SMALL_TASK.pod(name, namespace))

    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(create_each)]
        for event in events:
            pod, name = event["object"], event["object"]["metadata"]["name"]
            if name in due and name not in seconds and pod["spec"].get("nodeName"):
                seconds[name] = time.monotonic() - due[name]
                calls.append(pool.submit(kube.delete, pod, gracePeriodSeconds=0))
            if len(seconds) == count:
                break
    for call in calls:
        call.result()
    if len(seconds) < count:
        raise TimeoutError(f"The watch ended with {count - len(seconds)} pods not bound.")
    return list(seconds.values())


def tail(name: str, seconds: Sequence[float]) -> Figure:
    figures.progress(f"the slowest start took {figures.duration(max(seconds))}")
    return figures.ratio(
        f"{name}, p99", figures.percentile(seconds, 0.99), "its median", median(seconds), at_most=5
    )
