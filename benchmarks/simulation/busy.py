"""A fleet with about as much work as it can do, or more: what the fair queue gives large jobs, and who pays."""

import random
import statistics
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from benchmarks import figures
from benchmarks.figures import Figure
from benchmarks.simulation.cluster import DAY, GPUS_PER_NODE, HOUR
from benchmarks.simulation.playing_jobs import STEP, Job, Played, Player
from benchmarks.simulation.traces import JobMix
from gpus.planner.state.settings import HosterSettings

NODES, WEEK = 40, 7 * DAY
LOADS = (0.95, 1.1)
MOST_OF_THE_WAIT = 0.7
LEAST_IN_USE = 0.98
NO_TARGET = "none"


class Scene(NamedTuple):
    mix: JobMix
    seed: int
    load: float
    nodes: int = NODES
    seconds: int = WEEK

    def jobs(self) -> Iterator[Job]:
        """Poisson arrivals, at the rate at which they ask for `load` of the GPUs' time."""
        chance, at, lengths = random.Random(self.seed), 0.0, self._lengths()
        work = statistics.fmean(self.mix.sizes) * statistics.fmean(lengths)
        while (at := at + chance.expovariate(self.load * self.nodes * GPUS_PER_NODE / work)) < self.seconds:
            yield Job(at, chance.choice(self.mix.sizes), chance.choice(lengths))

    def spot_seconds(self) -> Iterator[int]:
        chance, lengths = random.Random(f"spot {self.seed}"), self._lengths()
        while True:
            yield chance.choice(lengths)

    def play(self, *, fair: bool, spot: bool = False) -> Played:
        policy = f"queue {'on' if fair else 'off'}{', with spot' * spot}"
        figures.progress(f"Simulating seed {self.seed} at {self.load:.0%}, {policy}")
        patience = HosterSettings.patience if fair else timedelta(0)
        player = Player(self.nodes, patience, warm_up=self.seconds // 7)
        return player.play(self.jobs(), self.seconds, self.spot_seconds() if spot else None)

    def _lengths(self) -> list[int]:
        return [STEP * max(1, round(seconds / STEP)) for seconds in self.mix.seconds]


def run(mix: JobMix, seed: int, nodes: int = NODES, seconds: int = WEEK) -> Iterator[Figure]:
    for load in LOADS:
        scene = Scene(mix, seed, load, nodes, seconds)
        off, on = scene.play(fair=False), scene.play(fair=True)
        name = f"Busy {load:.0%}, seed {seed}"
        yield from compare(name, off, on, scene.play(fair=True, spot=True), has_targets=load > 1)


def compare(name: str, off: Played, on: Played, with_spot: Played, *, has_targets: bool) -> Iterator[Figure]:
    for label, played in ((name, on), (f"{name}, spot", with_spot)):
        ours, theirs = (_wait(each, GPUS_PER_NODE, 0.99) for each in (played, off))
        yield Figure(
            f"{label}: p99 wait, {GPUS_PER_NODE} GPUs",
            f"{ours:.1f} h" + (f" ({ours / theirs:.2f}x)" if theirs else ""),
            f"queue off {theirs:.1f} h",
            f"at most {MOST_OF_THE_WAIT}x" if has_targets else NO_TARGET,
            not has_targets or ours <= MOST_OF_THE_WAIT * theirs,
        )
        for title, describe in (("p50, p99 wait, 1 GPU", _small_waits), ("left waiting", _left_waiting)):
            yield Figure(f"{label}: {title}", describe(played), f"queue off {describe(off)}", NO_TARGET, True)
        must_be_full = has_targets and played is with_spot
        yield Figure(
            f"{label}: GPUs in use",
            f"{played.used / played.offered:.2%}",
            f"queue off {off.used / off.offered:.2%}",
            f"at least {LEAST_IN_USE:.0%}" if must_be_full else NO_TARGET,
            not must_be_full or played.used >= LEAST_IN_USE * played.offered,
        )
    yield Figure(
        f"{name}, spot: lost to reclaims",
        f"{with_spot.lost_to_reclaims / with_spot.offered:.2%} of GPU time",
        f"all spot work {with_spot.used_by_spot / with_spot.offered:.2%}",
        NO_TARGET,
        True,
    )


def _wait(played: Played, gpus: int, share: float) -> float:
    return figures.percentile(played.waits.get(gpus) or [0], share) / HOUR


def _small_waits(played: Played) -> str:
    return f"{_wait(played, 1, 0.5):.1f} h, {_wait(played, 1, 0.99):.1f} h"


def _left_waiting(played: Played) -> str:
    return f"{played.still_waiting.total()}, {played.still_waiting[GPUS_PER_NODE]} of {GPUS_PER_NODE} GPUs"
