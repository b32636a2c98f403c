"""A request for a node, and what it needs of one."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from datetime import datetime
from uuid import UUID

from clusters.objects.facts import Pod, Runnable
from gpus.domain import firm_ends
from gpus.domain.ledger_rows import Attachment, Device
from gpus.domain.offers import Offer
from gpus.domain.phases import Phase
from gpus.domain.tolerations import tolerations_of, with_tolerations
from gpus.planner.placing import demands
from gpus.planner.placing.fit import Demand
from gpus.planner.state.earmarks import URGENT
from gpus.planner.state.snapshot import Snapshot


@dataclass(frozen=True)
class Request:
    """Devices that go to one node together: a workload's, or an idle one with the holds that it enlarges."""

    devices: tuple[Device, ...]
    attachment: Attachment | None = None
    # The pod to pin, or a VMI that has no pod yet.
    workload: Runnable | None = None
    # For holds that are placed ahead of their workload: they go only where that could follow.
    awaited: Runnable | None = None
    # An idle device that has a node, and was asked to leave it.
    is_move: bool = False
    # The first of several requests that are served together stands for all of them.
    team: "Team | None" = None
    # It replaces a member of a running group.
    is_replacement: bool = False
    # The other devices whose earmarks it may use.
    also_claims: tuple[UUID, ...] = ()

    @property
    def namespace(self) -> str:
        return self.attachment.namespace if self.attachment else ""

    @property
    def is_spot(self) -> bool:
        return any(device.spot for device in self.devices)

    @property
    def members(self) -> tuple["Request", ...]:
        return self.team.members if self.team else (self,)

    @property
    def everyone(self) -> tuple["Request", ...]:
        """All that wait for as long as this one does."""
        return (*self.members, *(self.team.extras if self.team else ()))

    @property
    def identity(self) -> Hashable:
        """The same for as long as it waits, whatever is written to its rows."""
        return self.attachment.id if self.attachment else (self.devices[0].id, self.is_move)

    @property
    def claimants(self) -> list[UUID]:
        """Whose earmarks it may use."""
        # An order that enlarges an idle hold waits its turn like any other.
        deciding = self.devices if self.attachment or self.awaited else self.devices[:1]
        is_urgent = self.is_replacement or any(device.phase != Phase.PENDING for device in deciding)
        own = (device.id for device in self.devices)
        return [*own, *self.also_claims, self.devices[0].tenant_id, *[URGENT] * is_urgent]


@dataclass(frozen=True)
class Team:
    """A group's members, or a reservation's holds: all of them are placed, or none."""

    members: tuple[Request, ...]
    # How a message about all of them begins.
    title: str
    # A group's key, and its members beyond its size, which follow one by one.
    group: str = ""
    extras: tuple[Request, ...] = ()
    needs_one_fabric: bool = False
    # The nodes of the members that run already.
    beside: tuple[str, ...] = ()


def as_it_is_now(view: Snapshot, request: Request) -> Request:
    return replace(request, devices=tuple(view.devices.rows[device.id] for device in request.devices))


def demand_of(view: Snapshot, request: Request, now: datetime) -> Demand:
    demand = _open_ended(view, request, now)
    end = firm_end(view, request, now)
    return replace(demand, ends_at=end) if end else demand


def firm_end(view: Snapshot, request: Request, now: datetime) -> datetime | None:
    """By when all of its devices would be free again, if it were placed now."""
    clearing, ends = view.settings.clearing, []
    for device in request.devices:
        if device.is_held:
            end = firm_ends.of_device(device, clearing)
        else:
            end = firm_ends.of_workload(request.workload, now, clearing)
        if end is None:
            return None
        ends.append(end)
    return max(ends, default=None)


def _open_ended(view: Snapshot, request: Request, now: datetime) -> Demand:
    counts, workload = counts_of(view, request), request.workload or request.awaited
    if workload is None:
        return demands.of_idle(view, request.devices[0], now, sum(counts.values()))
    if request.awaited or not isinstance(workload, Pod):
        return demands.ahead_of_pod(view, counts, workload, now)
    # The pin adds those that the pod lacks.
    tolerations = tolerations_of(counts)
    return demands.of_pod(view, counts, with_tolerations(workload, tolerations), now, spot=request.is_spot)


def counts_of(view: Snapshot, request: Request) -> dict[Offer, int]:
    counts: Counter[Offer] = Counter()
    for device in request.devices:
        counts[view.offer(device)] += device.count
    return dict(sorted(counts.items(), key=lambda item: item[0].name))
