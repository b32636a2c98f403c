"""A group starts whole or not at all."""

from collections import defaultdict
from collections.abc import Iterator

from benchmarks.soak.checker.history import History
from benchmarks.soak.checker.reading import Pod, Sample
from benchmarks.soak.checker.violations import Violation


def of(sample: Sample) -> dict[tuple[str, str], list[Pod]]:
    """By namespace and name, the members that aren't terminating."""
    found = defaultdict(list)
    for pod in sample.throughout:
        if pod.group_size and not pod.is_ending:
            found[pod.namespace, pod.app].append(pod)
    return found


class ArePlacedWhole:
    """A group is judged when it is first seen with GPUs. Later, a fault may take one member and leave the rest."""

    def __init__(self) -> None:
        self._judged: set[tuple[str, str]] = set()

    def __call__(self, history: History) -> Iterator[Violation]:
        served = {device["workload_uid"] for device in history.sample.devices if device["phase"] != "Pending"}
        for key, members in of(history.sample).items():
            if key in self._judged or not (with_gpus := sum(pod.uid in served for pod in members)):
                continue
            self._judged.add(key)
            size = members[0].group_size
            if with_gpus < len(members) or len(history.diary.members.get(key, ())) < size:
                yield Violation(
                    "Groups", f"Only {with_gpus} of the {size} members of {'/'.join(key)} got GPUs."
                )


def are_let_through_whole(history: History) -> Iterator[Violation]:
    """Gates open one after another, so a crash may come in between. The next pass must open the rest."""
    for key, members in of(history.sample).items():
        if len({pod.gated for pod in members}) > 1:
            yield Violation(
                "Groups", f"Part of {'/'.join(key)} has started, and the rest is left at the gate."
            )
