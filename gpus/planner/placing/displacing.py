"""What spot work is in the way. Other work is placed as if there were none, so this is asked afterwards."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator

from clusters.objects.facts import Node, Pod
from clusters.objects.quantities import CPU, MEMORY, PODS
from gpus.domain.ledger_rows import Attachment, Device
from gpus.domain.timelines import NOTHING
from gpus.planner.placing import fit, mounts, neighbours, victims
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.victims import Victim
from gpus.planner.state import earmarks
from gpus.planner.state.plan import Plan
from gpus.planner.state.rooms import Room
from gpus.planner.state.snapshot import Snapshot

# When spot work is in the way everywhere, the victims of this many nodes are compared.
MOST_COMPARED = 32


def least_harmful(
    view: Snapshot, demand: Demand, rooms: Iterable[Room], fits: Callable[[Room], bool]
) -> str | None:
    """The first node that it fits without a reclaim, or else the one with the fewest and youngest victims.

    Sparing spot work never costs a whole node, or it would keep a later large order waiting.
    """
    crowded: list[Room] = []
    for room in rooms:
        if crowded and _is_whole(demand, room) and not _is_whole(demand, crowded[0]):
            continue
        if demand.spot or not fit.taken_by_spot(demand, room):
            if fits(room):
                return room.node.name
        elif len(crowded) < MOST_COMPARED and fits(room):
            crowded.append(room)

    def harm(room: Room) -> tuple[int, float]:
        # What this plan has placed there already has victims that aren't marked yet.
        owed = -Counter(room.seen_by(spot=True).spare)
        going = {victim.devices[0].id for victim in victims_on(view, room.node.name, owed)} if owed else ()
        needed = victims_on(view, room.node.name, fit.taken_by_spot(demand, room))
        return victims.harm_of([victim for victim in needed if victim.devices[0].id not in going])

    return min(crowded, key=harm).node.name if crowded else None


def arriving(plan: Plan) -> list[tuple[Attachment, Pod]]:
    """The pods, spot aside, that are pinned and whose gates are sure to be closed still. The earliest first."""
    view, found = plan.after, []
    for attachment in view.attachments.where("unbound"):
        pod, is_closed = (
            view.pods.get(attachment.pod_uid),
            attachment.reclaiming_since or is_newly_pinned(plan, attachment),
        )
        if pod and is_closed and not pod.node and not any(d.spot for d in view.devices_of(attachment)):
            found.append((attachment, pod))
    return sorted(
        found, key=lambda each: (each[0].reclaiming_since or plan.now, each[0].created_at, each[0].id)
    )


def is_newly_pinned(plan: Plan, attachment: Attachment) -> bool:
    """Or kept at the gate until this plan, so the cluster knows nothing of it yet."""
    earlier, pod = plan.before.attachments.get(attachment.id), plan.after.pods.get(attachment.pod_uid)
    was_let_through = earlier and earlier.pod_uid == attachment.pod_uid and not earlier.reclaiming_since
    return pod is not None and not pod.node and not was_let_through


def shortfall(view: Snapshot, room: Room, pods: Collection[Pod]) -> Counter[str]:
    """What spot work keeps from the node's arriving pods, its holds that aren't lent and a booking about to start."""
    seen, short = room.seen_by(spot=True), Counter[str]()
    for resource in {resource for pod in pods for resource in takes(pod)}:
        # What a pod would lack even without spot work is no reason to reclaim that.
        if room.spare.get(resource, 0) >= 0:
            short[resource] = -seen.spare.get(resource, 0)
    placed = [device for device in view.devices.where("node", room.node.name) if device.is_placed]
    if not (
        pods or seen.earmarks or any(each.is_held and not each.lend and view.idle_in(each) for each in placed)
    ):
        return +short
    # Until a VMI has its pod, nobody knows whether that fits.
    tentative = [each for each in placed if not (each.is_held or each.within_id or view.is_pinned(each))]
    # A device plugin reports none while it restarts.
    for resource in filter(room.node.allocatable.get, room.units):
        lacking = earmarks.withheld(seen.earmarks, resource, departures=seen.departures)
        lacking = lacking.plus(seen.left(resource), -1)
        for device in tentative:
            offer = view.offer(device)
            load = offer.set_aside(device.count)
            lacking = lacking.plus(load if offer.resource == resource else load._replace(units=0), -1)
        kept = (
            earmarks.withheld(seen.earmarks, resource, departures=room.departures)
            if seen.earmarks
            else NOTHING
        )
        short |= {resource: lacking.units}
        short |= {
            CPU: lacking.cpu * (room.cpu >= kept.cpu),
            MEMORY: lacking.memory * (room.memory >= kept.memory),
        }
    return +short


def clashing(view: Snapshot, attachment: Attachment, pod: Pod) -> Iterator[Device]:
    """The spot devices whose pods would keep the scheduler from binding this one, however much room there is."""
    if (room := view.rooms().get(attachment.node)) is None:
        return
    lacks_slots = bool(room.yielding) and mounts.is_over_its_limit(view, room, pod)
    for name in _within_reach(view, room.node, pod):
        for device in view.devices.where("spot_on", name):
            if (other := pod_of(view, device)) is None:
                continue
            has_volumes = other.scheduling.claims or other.scheduling.disks
            is_in_the_way = name == attachment.node and (
                fit.ports_clash(pod.scheduling, [other]) or (lacks_slots and has_volumes)
            )
            if is_in_the_way or neighbours.clash(view, pod, room.node, other, view.nodes[name]):
                yield device


def victims_on(view: Snapshot, node: str, short: Counter[str]) -> list[Victim]:
    """Besides those that are reclaimed already. One that its tenant has deleted costs nobody anything."""
    frees: dict[Hashable, Counter[str]] = defaultdict(Counter)
    devices: dict[Hashable, tuple[Device, ...]] = {}
    ending: list[Victim] = []
    for device in {each.attachment_id: each for each in view.devices.where("spot_on", node)}.values():
        if (pod := pod_of(view, device)) is None:
            continue
        if device.reclaimed_at:
            short = short - takes(pod)
        elif pod.terminating:
            ending.append(Victim(together_with(view, device), takes(pod)))
        else:
            key = device.group or device.id
            frees[key] += takes(pod)
            devices[key] = devices.get(key) or together_with(view, device)
    chosen = victims.fewest(short, ending)
    for victim in chosen:
        short = short - victim.frees
    return chosen + victims.fewest(short, (Victim(devices[key], frees[key]) for key in devices))


def together_with(view: Snapshot, device: Device) -> tuple[Device, ...]:
    """A group is reclaimed whole. A member that is leaving anyway takes no others with it."""
    pod = pod_of(view, device)
    if device.group and not (pod and pod.terminating):
        return tuple(view.devices.where("spot_group", device.group))
    return tuple(view.devices.where("attachment", device.attachment_id))


def pod_of(view: Snapshot, device: Device) -> Pod | None:
    attachment = view.attachments.get(device.attachment_id)
    return view.pods.get(attachment.pod_uid) if attachment else None


def takes(pod: Pod) -> Counter[str]:
    return +Counter(pod.requests | {PODS: 1})


def _within_reach(view: Snapshot, node: Node, pod: Pod) -> list[str]:
    """The nodes that have spot work, less those whose pods can't matter to this pod on that node."""
    keys = {term.get("topologyKey", "") for term in pod.scheduling.anti_affinity}
    domains = {(key, node.labels[key]) for key in keys & node.labels.keys()}
    names = {node.name, *view.room_table().ids("with_anti_affinity")}
    if domains:
        names |= {name for name, other in view.nodes.items() if not domains.isdisjoint(other.labels.items())}
    return sorted(names & view.devices.keys("spot_on"))


def _is_whole(demand: Demand, room: Room) -> bool:
    """Nothing on it is sold, but as spot."""
    return all(
        room.units[each.resource] == room.node.allocatable.get(each.resource) for each in demand.counts
    )
