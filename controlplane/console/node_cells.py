"""A node as a row of cells, one for each GPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from controlplane import earmarks
from controlplane.console import widgets
from controlplane.console.widgets import STATES, url_of
from controlplane.earmarks import Claimant
from core.wording import some
from gpus.domain.node_health import Health
from gpus.domain.phases import Phase
from gpus.domain.wording import gpus
from gpus.models import GPUDevice, Node, Reservation

# A time-sliced node can advertise thousands of units.
MOST_CELLS = 64


@dataclass(frozen=True)
class Block:
    """Neighbouring cells that belong together: one device's, or all the free ones."""

    state: str
    count: int
    said: str
    href: str = ""
    mark: str = ""
    is_dimmed: bool = False
    is_degraded: bool = False
    # How many of a shared hold's cells are in use.
    occupied: int = 0
    # How many of a hold's cells spot work runs on.
    lent: int = 0

    @property
    def cells(self) -> range:
        return range(min(self.count, MOST_CELLS))

    @property
    def states(self) -> list[str]:
        """Of each cell. Where cells are left out, those that are drawn keep the proportion."""
        busy, lent = (
            part and -(-part * len(self.cells) // self.count) for part in (self.occupied, self.lent)
        )
        first_lent = len(self.cells) - lent
        return [
            "lent" if cell >= first_lent else "in_use" if cell < busy else self.state for cell in self.cells
        ]

    @property
    def hidden(self) -> int:
        return self.count - len(self.cells)


def troubles_of(node: Node) -> str:
    """A badge for each thing that is out of the ordinary. It is empty for a node that is simply Ready."""
    is_degraded = node.health == Health.DEGRADED
    words = (
        not node.ready and "Down",
        is_degraded and "Degraded",
        node.ready and not is_degraded and node.short_since and "Short",
        node.quarantined and "Quarantined",
        node.cordoned and ("Draining" if node.draining_since else "Cordoned"),
    )
    return widgets.together(widgets.badge(word) for word in words if word)


def draw(nodes: Sequence[Node], gpu_class: str = "", tenant: str = "") -> list[dict[str, Any]]:
    """With a `tenant`, all that isn't theirs is dimmed."""
    devices: dict[tuple[UUID, str, str], list[GPUDevice]] = defaultdict(list)
    clusters = {node.cluster_id for node in nodes}
    claimants = earmarks.claimants(clusters)
    # An occupant's GPUs are among its hold's.
    found = GPUDevice.objects.filter(
        cluster__in=clusters, node__in=[node.name for node in nodes], within=None
    )
    for device in found.select_related("tenant", "gpu_class", "attachment").order_by("tenant__name", "pk"):
        devices[device.cluster_id, device.node, device.gpu_class.name].append(device)

    def blocks(node: Node, name: str) -> list[Block]:
        key = node.cluster_id, node.name, name
        kept = _earmark(node.earmarked.get(name, 0), claimants[key], tenant)
        return list(_blocks(name, node.gpus[name], devices[key], kept, tenant))

    def promises(node: Node) -> list[str]:
        """A node that is still full has no earmarked cell to show these."""
        rows = (each.row for name in node.gpus for each in claimants[node.cluster_id, node.name, name])
        words = {"Booked" if isinstance(row, Reservation) else "Kept" for row in rows}
        return [widgets.badge(word, "info") for word in sorted(words)]

    return [
        {
            "node": node,
            "href": url_of(node),
            "badge": widgets.together([troubles_of(node), *promises(node)]),
            "classes": [(name, blocks(node, name)) for name in sorted(node.gpus) if gpu_class in ("", name)],
        }
        for node in nodes
    ]


def _earmark(count: int, claimants: list[Claimant], tenant: str) -> Block:
    """What it says lacks its start, the number of GPUs, since Lost devices may be drawn in place of some."""
    said = "earmarked"
    if not claimants:
        return Block("earmarked", count, said, is_dimmed=bool(tenant))
    first, said = claimants[0], f"{said} for {some([each.said for each in claimants], 3)}"
    is_dimmed = bool(tenant) and all(each.tenant != tenant for each in claimants)
    return Block(
        "earmarked", count, said, url_of(first.row) if first.row else "", first.tenant[:2], is_dimmed
    )


def _blocks(
    gpu_class: str, tally: dict[str, int], devices: list[GPUDevice], kept: Block, tenant: str
) -> Iterator[Block]:
    lost = 0
    for device in (each for each in devices if not each.spot):
        state = "in_use" if device.attachment_id else "held_idle"
        use = f"in use by {device.attachment}" if device.attachment_id else "held idle"
        occupied = 0 if device.phase == Phase.LOST else device.occupied
        if device.for_namespace:
            use = f"shared in {device.for_namespace}, {occupied} in use"
        if device.phase == Phase.LOST:
            state, use, lost = "lost", "lost", lost + device.count
        if device.lend or device.lent:
            use += f", {device.lent} lent{_to_whom(device, devices)}"
        owner = device.tenant.name
        said = f"{owner}: {device}, {gpus(device.count, gpu_class)}, {use}{', degraded' * device.degraded}"
        is_dimmed = tenant not in ("", owner)
        yield Block(
            state,
            device.count,
            said,
            url_of(device),
            owner[:2],
            is_dimmed,
            device.degraded,
            occupied,
            device.lent,
        )
    # What a Lost device is owed is drawn as that device.
    rest = tally | {"unavailable": max(0, tally["unavailable"] - lost)}
    for device in (each for each in devices if each.spot):
        yield from _spot(device, gpu_class, rest, tenant)
    if (earmarked := min(kept.count - lost, rest["unavailable"])) > 0:
        rest["unavailable"] -= earmarked
        yield replace(kept, count=earmarked, said=f"{gpus(earmarked, gpu_class)}, {kept.said}")
    # A card that died under a device is among that device's cells.
    drawn = (
        tally["in_use"]
        + tally["held_idle"]
        + tally["used_by_others"]
        + max(lost, tally["unavailable"])
        + tally["free"]
    )
    rest["unhealthy"] = max(0, tally.get("unhealthy", 0) - max(0, drawn - tally["allocatable"]))
    for state in ("used_by_others", "unavailable", "free", "unhealthy"):
        if count := rest[state]:
            yield Block(
                state, count, f"{gpus(count, gpu_class)}, {STATES[state].lower()}", is_dimmed=bool(tenant)
            )


def _spot(device: GPUDevice, gpu_class: str, rest: dict[str, int], tenant: str) -> Iterator[Block]:
    """It takes its cells out of `rest`. What it borrows, or is about to give back, is drawn as its owner's."""
    count, wanted = 0, device.count - sum(device.borrowed.values())
    for state in ("used_by_others",) if device.overdue else ("free", "unavailable"):
        taken = min(wanted - count, rest[state])
        rest[state], count = rest[state] - taken, count + taken
    if count:
        owner, use = device.tenant.name, "being reclaimed" if device.reclaimed_at else "spot"
        said = f"{owner}: {device}, {gpus(device.count, gpu_class)}, {use}, in use by {device.attachment}"
        state = "lost" if device.phase == Phase.LOST else "spot"
        yield Block(state, count, said, url_of(device), owner[:2], tenant not in ("", owner), device.degraded)


def _to_whom(hold: GPUDevice, devices: list[GPUDevice]) -> str:
    borrowers = sorted({device.tenant.name for device in devices if str(hold.pk) in device.borrowed})
    return f" to {some(borrowers, 3)}" if borrowers else ""
