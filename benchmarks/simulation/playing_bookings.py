"""Plays reservations and node outages on a simulated cluster. What was supplied is judged by the outages."""

import heapq
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from uuid import UUID

from benchmarks.simulation.cluster import HOUR, SimulatedCluster
from benchmarks.simulation.traces import FaultTrace
from gpus.domain.ledger_rows import Reservation
from gpus.planner.placing.bookings import ON_TIME

# How long Kubernetes takes to call a dead node NotReady.
UNNOTICED = 50
SHORTEST = 12 * HOUR


class Ask(NamedTuple):
    asked_at: float
    nodes: int
    starts_at: float
    ends_at: float


@dataclass
class Booking:
    """One that was confirmed."""

    ask: Ask
    # When it first had all of its nodes, all of them working.
    whole_at: float | None = None
    # Since when it had been at risk, when its time to start came.
    warned_at: float | None = None

    @property
    def is_on_time(self) -> bool:
        return self.whole_at is not None and self.whole_at <= self.ask.starts_at + ON_TIME.total_seconds()


@dataclass
class Played:
    bookings: list[Booking] = field(default_factory=list)
    rejections: int = 0
    # In node-seconds.
    booked: float = 0
    supplied: float = 0
    # What would have been supplied if no reservation had ever been given another node.
    supplied_unmoved: float = 0


class Player:
    """A pass runs whenever something happens, and when one of the planner's own periods runs out."""

    def __init__(self, trace: FaultTrace) -> None:
        self.cluster, self.played, self._trace = SimulatedCluster(trace.nodes), Played(), trace
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._asked: dict[UUID, Ask] = {}
        self._live: dict[UUID, Booking] = {}
        self._first_nodes: dict[UUID, list[str]] = {}
        self._dead: set[str] = set()

    def play(self, asks: Iterable[Ask]) -> Played:
        for ask in asks:
            self._at(ask.asked_at, partial(self._ask, ask))
        for number, begins_at, ends_at in self._trace.outages:
            node = self.cluster.nodes[number]
            self._at(begins_at, partial(self._dead.add, node))
            self._at(ends_at, partial(self._repair, node))
            if begins_at + UNNOTICED < ends_at:
                self._at(begins_at + UNNOTICED, partial(self._notice, node))
        self._at(self._trace.seconds)
        while self._agenda and (now := self._agenda[0][0]) <= self._trace.seconds:
            self._count_until(now)
            while self._agenda and self._agenda[0][0] == now:
                heapq.heappop(self._agenda)[-1]()
            self._run_pass()
        return self.played

    def _at(self, seconds: float, action: Callable[[], object] = lambda: None) -> None:
        heapq.heappush(self._agenda, (seconds, next(self._order), action))

    def _ask(self, ask: Ask) -> None:
        if self.cluster.could_book(ask.nodes, ask.starts_at, ask.ends_at):
            self._asked[self.cluster.reserve(ask.nodes, ask.starts_at, ask.ends_at)] = ask
        else:
            self._ask_for_less(ask)

    def _notice(self, node: str) -> None:
        self.cluster.set_ready(node, False)
        self._at(self.cluster.now + self.cluster.view.settings.lost_grace.total_seconds())

    def _repair(self, node: str) -> None:
        self._dead.discard(node)
        self.cluster.set_ready(node, True)
        if self.cluster.view.node_state(node).lapses:
            self._at(self.cluster.now + self.cluster.view.settings.quiet_period.total_seconds())

    def _run_pass(self) -> None:
        for note in self.cluster.run_pass().notes:
            if isinstance(note.subject, Reservation):
                self._hear(note.subject, note.reason)

    def _hear(self, row: Reservation, reason: str) -> None:
        now, booking = self.cluster.now, self._live.get(row.id)
        if reason == "Booked":
            self._live[row.id] = booking = Booking(self._asked.pop(row.id))
            self._first_nodes[row.id] = row.booked_nodes
            self.played.bookings.append(booking)
            self._at(booking.ask.starts_at)
            self._at(booking.ask.ends_at)
        elif reason == "Rejected":
            self._ask_for_less(self._asked.pop(row.id))
        elif booking and reason == "AtRisk" and now <= booking.ask.starts_at:
            booking.warned_at = now
        elif booking and reason == "NoLongerAtRisk" and now <= booking.ask.starts_at:
            booking.warned_at = None

    def _ask_for_less(self, ask: Ask) -> None:
        """Others buy what is left: the two halves of its nodes, or else of its time."""
        self.played.rejections += 1
        now, middle = self.cluster.now, ask.starts_at + (ask.ends_at - ask.starts_at) // 2
        if ask.nodes > 1:
            parts = [ask._replace(nodes=ask.nodes // 2), ask._replace(nodes=ask.nodes - ask.nodes // 2)]
        elif middle - ask.starts_at >= SHORTEST:
            parts = [ask._replace(ends_at=middle), ask._replace(starts_at=middle)]
        else:
            parts = []
        for part in parts:
            self._at(now, partial(self._ask, part))

    def _count_until(self, then: float) -> None:
        """Nothing changes between two passes."""
        now, devices = self.cluster.now, self.cluster.view.devices
        for row_id, booking in list(self._live.items()) if then > now else ():
            if now >= booking.ask.ends_at:
                del self._live[row_id], self._first_nodes[row_id]
            elif now >= booking.ask.starts_at:
                holds = devices.where("reservation", row_id)
                working = len({hold.node for hold in holds if hold.is_placed} - self._dead)
                if working == booking.ask.nodes and booking.whole_at is None:
                    booking.whole_at = now
                self.played.booked += booking.ask.nodes * (then - now)
                self.played.supplied += working * (then - now)
                self.played.supplied_unmoved += len({*self._first_nodes[row_id]} - self._dead) * (then - now)
        self.cluster.now = then
