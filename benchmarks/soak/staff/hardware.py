"""Breakdowns of the DRA nodes, maintenance on booked ones, and the credits for every node's incidents."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from benchmarks.soak.market import CARDS_PER_NODE, DRA_NODES, cards_of
from benchmarks.soak.people import Action, Habit
from benchmarks.soak.stage import OUTAGES
from controlplane.sandbox import manifests
from controlplane.sandbox.api import Api, ApiError
from controlplane.sandbox.waiting import wait_for

XID_ERROR = {"type": "GpuXidError", "status": "True", "reason": "Xid79", "message": "It fell off the bus."}


@dataclass(eq=False)
class Breakdowns(Habit):
    broken: str = ""
    next_change: float = 0

    def actions(self) -> dict[Action, int]:
        return {self.break_or_mend: 1}

    def break_or_mend(self) -> None:
        if time.monotonic() < self.next_change:
            return
        if self.broken:
            self._mend()
        else:
            self._break()
        self.next_change = time.monotonic() + self.desk.chance.uniform(2, 24)

    def rest(self) -> None:
        if self.broken:
            _insist(self._mend)

    def _break(self) -> None:
        """It is not Ready, has a fault condition, or lacks a card."""
        desk, way = self.desk, self.desk.chance.random()
        self.broken = desk.chance.choice(DRA_NODES)
        desk.diary.troubling(self.broken)
        status = manifests.readiness(way > 0.25)
        status["status"]["conditions"] += [XID_ERROR] if way > 0.6 else []
        desk.kube.patch(manifests.node(self.broken), status, "status")
        if 0.25 < way <= 0.6:
            desk.kube.apply(cards_of(self.broken, CARDS_PER_NODE - 1))

    def _mend(self) -> None:
        self.desk.kube.patch(manifests.node(self.broken), manifests.readiness(True), "status")
        self.desk.kube.apply(cards_of(self.broken))
        self.broken = ""


class Maintenance(Habit):
    def actions(self) -> dict[Action, int]:
        return {self.cordon: 1}

    def cordon(self) -> None:
        """The faults seldom strike a node in the few seconds for which it is booked."""
        booked = self.desk.api.list("reservations", phase="Booked")
        if nodes := [node for booking in booked for node in booking["booked_nodes"]]:
            node = manifests.node(name := self.desk.chance.choice(nodes))
            self.desk.diary.troubling(name)
            try:
                self.desk.kube.patch(node, {"spec": {"unschedulable": True}})
                time.sleep(self.desk.chance.uniform(2, 8))
            finally:
                _insist(partial(self.desk.kube.patch, node, {"spec": {"unschedulable": None}}))


@dataclass(eq=False)
class Credits(Habit):
    found: set[str] = field(default_factory=set)

    def actions(self) -> dict[Action, int]:
        return {self.credit: 1}

    def credit(self) -> None:
        """Each of the latest incidents that has ended, through both web replicas at once, until nothing is left."""
        latest = self.desk.api.get("incidents", open="false", page_size=5)["results"]
        self.found |= {incident["id"] for incident in latest if float(incident["proposed_credit"] or 0)}
        for incident_id in sorted(self.found - self.desk.diary.wholly_credited):
            self.desk.race(partial(self._book, incident_id))

    def _book(self, incident_id: str, api: Api) -> None:
        try:
            api.post(f"incidents/{incident_id}/credit")
        except ApiError as error:
            if "nothing_to_credit" in error.response.text:
                self.desk.diary.wholly_credited.add(incident_id)
            elif "not_settled" not in error.response.text:
                raise


def _insist(action: Action) -> None:
    """The API server may be restarting, or the node may have yet to register again."""

    def went_through() -> bool:
        with suppress(*OUTAGES):
            action()
            return True
        return False

    wait_for(went_through, "a node to be put back in service", timeout=180)
