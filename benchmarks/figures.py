"""A measured figure beside its baseline and target, and how it is printed."""

import math
import os
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    measured: str
    baseline: str
    target: str
    is_met: bool

    def __str__(self) -> str:
        verdict = "met" if self.is_met else "MISSED"
        return f"{self.name:<50}  {self.measured:<24}  {self.baseline:<46}  {self.target:<24}  {verdict}"


HEADING = f"{'Benchmark':<50}  {'Measured':<24}  {'Baseline':<46}  Target"


def ratio(name: str, seconds: float, baseline_name: str, baseline: float, *, at_most: float) -> Figure:
    return Figure(
        name,
        f"{duration(seconds)} ({seconds / baseline:.2f}x)",
        f"{baseline_name} {duration(baseline)}",
        f"at most {at_most:g}x",
        seconds <= at_most * baseline,
    )


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def percentile(samples: Sequence[float], share: float) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(samples)[math.ceil(share * len(samples)) - 1]


def progress(message: str) -> None:
    print(
        f"{time.strftime('%H:%M:%S')} load {os.getloadavg()[0]:.1f}: {message}", file=sys.stderr, flush=True
    )
