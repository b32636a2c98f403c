"""A fleet that is mostly booked, while its nodes fail."""

import random
from collections.abc import Iterator

from benchmarks import figures
from benchmarks.figures import Figure
from benchmarks.simulation.cluster import HOUR
from benchmarks.simulation.playing_bookings import Ask, Played, Player
from benchmarks.simulation.traces import FaultTrace

BOOKED = 0.9
SIZES = (1, 2, 4, 8, 16, 32)
MOST_DAYS = 28
MOST_DAYS_AHEAD = 14
TARGET = 0.999


def run(trace: FaultTrace, seed: int) -> Iterator[Figure]:
    figures.progress(f"Simulating seed {seed} with {len(trace.outages)} outages on {trace.nodes} nodes")
    played = Player(trace).play(asks(trace.nodes, trace.seconds, seed))
    yield from judge(f"Outages, seed {seed}", trace, played)


def asks(nodes: int, seconds: float, seed: int) -> Iterator[Ask]:
    """As each ends, another of its size starts, so that they always add up to the booked share of the nodes."""
    chance, left = random.Random(seed), int(BOOKED * nodes)
    while left:
        size, starts_at = chance.choice([size for size in SIZES if size <= left]), 0
        left -= size
        while starts_at < seconds:
            ends_at = starts_at + HOUR * chance.randint(24, 24 * MOST_DAYS)
            ahead = HOUR * chance.randint(1, 24 * MOST_DAYS_AHEAD)
            yield Ask(max(0, starts_at - ahead), size, starts_at, ends_at)
            starts_at = ends_at


def judge(name: str, trace: FaultTrace, played: Played) -> Iterator[Figure]:
    due = [booking for booking in played.bookings if booking.ask.starts_at < trace.seconds]
    late = [booking for booking in due if not booking.is_on_time]
    warned = sum(booking.warned_at is not None for booking in late)
    on_time, supplied = 1 - len(late) / len(due), played.supplied / played.booked
    yield Figure(
        f"{name}: started on time",
        f"{on_time:.3%} of {len(due)}",
        f"{played.booked / trace.nodes / trace.seconds:.1%} booked, {played.rejections} requests rejected",
        f"at least {TARGET:.1%}",
        on_time >= TARGET,
    )
    yield Figure(
        f"{name}: booked GPU-hours supplied",
        f"{supplied:.3%}",
        f"on the nodes first booked {played.supplied_unmoved / played.booked:.3%}",
        f"at least {TARGET:.1%}",
        supplied >= TARGET,
    )
    yield Figure(
        f"{name}: late, and warned ahead", str(warned), f"late {len(late)}", "all", warned == len(late)
    )
