"""Why no node fits a demand, in words for its tenant."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from clusters.objects.quantities import CPU, MEMORY, PODS
from gpus.domain.reasons import Reason, Wait
from gpus.planner.placing.fit import PROGRESS, Demand, never_has, short_of
from gpus.planner.placing.volumes import reaches
from gpus.planner.state.rooms import Room, Rule

_PLAIN_NAMES = {CPU: "CPU", PODS: "room for more pods"}


def explain(demand: Demand, obstacles: Iterable[Rule | None], rooms: Collection[Room]) -> Wait:
    """Why no node fits, told by the node that came closest. `obstacles` are those of `rooms`, in their order."""
    obstacles = list(obstacles)
    counts = Counter(rule for rule in obstacles if rule)
    exclusions = {rule.value: counts[rule] for rule in Rule if rule in counts}
    if len(demand.volumes) > 1 and not any(reaches(room.node, demand.volumes) for room in rooms):
        message = "Its disks share no node: no single node can reach them all. Move one of them."
        return Wait(Reason.VOLUMES_SHARE_NO_NODE, message, exclusions)
    if demand.mounts and (claim := demand.mounts.taken_claim):
        message = f"The volume claim {claim} is ReadWriteOncePod, and another pod has it."
        return Wait(Reason.VOLUME_IN_USE, message, exclusions)
    rule = closest(counts)
    nearest = (room for room, found in zip(rooms, obstacles, strict=False) if found is rule)
    wait = wait_for(
        rule,
        str(demand),
        by_selector=Rule.SELECTOR in counts,
        near_disks=bool(demand.volumes),
        lacking=lacking(demand, rule, nearest),
    )
    return wait._replace(exclusions=exclusions)


def lacking(demand: Demand, rule: Rule, rooms: Iterable[Room]) -> list[str]:
    """The resources, GPUs aside, for want of which the rule keeps the demand off those nodes."""
    if rule not in (Rule.RESOURCES, Rule.TOO_SMALL):
        return []
    own, short = {CPU: demand.cpu, MEMORY: demand.memory}, set[str]()
    for room in (each.seen_by(demand.spot) for each in rooms):
        size = room.node.allocatable
        if rule is Rule.RESOURCES:
            # What the scheduler would miss comes first: the room may count the demand's own hold against it.
            short |= short_of(room.spare, demand.requests) or short_of(
                {CPU: room.cpu, MEMORY: room.memory}, own
            )
        elif all(size.get(offer.resource, 0) >= count for offer, count in demand.counts.items()):
            short |= short_of(size, own) | never_has(room.node, demand.requests)
    return sorted(short)


def closest(obstacles: Iterable[Rule | None]) -> Rule:
    """The obstacle of the node that came closest, of those that have one."""
    return max(filter(None, obstacles), key=PROGRESS.__getitem__, default=Rule.NOT_SERVING)


def wait_for(
    rule: Rule,
    wanted: str,
    *,
    by_selector: bool = False,
    near_disks: bool = False,
    lacking: Sequence[str] = (),
) -> Wait:
    """A message speaks only of the nodes that the workload may use, since the others can have room."""
    allowed = ["that its selector and affinity allow"] * by_selector
    usable = " and ".join(allowed + ["that can reach its disks"] * near_disks)
    node = f"available node {usable}".rstrip()
    able = " and ".join([*allowed, f"that could give {wanted}"])
    resources = [_PLAIN_NAMES.get(resource, resource) for resource in lacking]
    match rule:
        case Rule.TOO_SMALL:
            needs = f" with the {' and '.join(resources)} needed" if resources else ""
            message = f"No node could ever fit {wanted}{needs}, even when empty. Ask for less."
            return Wait(Reason.NEVER_FITS, message)
        case Rule.SELECTOR:
            message = f"Its node selector or affinity allows no available node that could give {wanted}."
            return Wait(Reason.NODE_SELECTOR_MISMATCH, message)
        case Rule.DEVICE_SELECTOR:
            message = (
                f"On no node would its resource claims get {wanted} and nothing else. "
                "Select the attributes that the class lists under dra, or use gpuplane's annotations in their place."
            )
            return Wait(Reason.DEVICE_SELECTOR_MISMATCH, message)
        case Rule.VOLUMES:
            message = f"No available node {able} can reach its disks."
            return Wait(Reason.VOLUME_NODE_CONFLICT, message)
        case Rule.OTHER_FABRIC | Rule.HAS_SIBLING:
            message = f"No other node that it may use has {wanted} free. It goes ahead as soon as one does."
            return Wait(Reason.NO_CAPACITY, message)
        case Rule.NO_COMPANY:
            message = "No pod that its pod affinity selects is on a node. It goes ahead beside one that is."
            return Wait(Reason.POD_AFFINITY_CONFLICT, message)
        case Rule.AVOIDED:
            message = f"Every {node} that could give {wanted} failed to start a pod lately, and is tried again shortly."
            return Wait(Reason.NO_CAPACITY, message)
        case Rule.NO_FREE_GPUS | Rule.NO_HEALTHY_GPUS:
            return Wait(
                Reason.NO_CAPACITY, f"No {node} has {wanted} free. It goes ahead as soon as one does."
            )
        case Rule.RESOURCES:
            short = " or ".join(resources) or "CPU or memory"
            message = f"Every {node} with {wanted} free lacks {short}. Wait, or ask for less."
            return Wait(Reason.INSUFFICIENT_RESOURCES, message)
        case Rule.HOST_PORTS:
            return Wait(
                Reason.HOST_PORT_CONFLICT, f"Its host ports are taken on every {node} with {wanted} free."
            )
        case Rule.NO_VOLUME:
            message = (
                f"No {node} with {wanted} free has a volume, or the space for one, for each unbound claim."
            )
            return Wait(Reason.NO_VOLUME_AVAILABLE, message)
        case Rule.VOLUME_LIMIT:
            message = f"No {node} with {wanted} free can attach that many more volumes."
            return Wait(Reason.VOLUME_LIMIT_REACHED, message)
        case Rule.VOLUME_IN_USE:
            message = f"On every {node} with {wanted} free, another pod has one of its disks mounted."
            return Wait(Reason.VOLUME_IN_USE, message)
        case Rule.SPREAD:
            message = f"Its topology spread constraints rule out every {node} with {wanted} free."
            return Wait(Reason.TOPOLOGY_SPREAD_CONFLICT, message)
        case Rule.POD_AFFINITY:
            message = f"Pod affinity or anti-affinity rules out every {node} with {wanted} free."
            return Wait(Reason.POD_AFFINITY_CONFLICT, message)
        case Rule.REPELLED:
            message = (
                f"Another pod's anti-affinity keeps it off every node that would otherwise give it {wanted}. "
                "If that pod isn't yours, ask the hoster."
            )
            return Wait(Reason.POD_AFFINITY_CONFLICT, message)
    message = f"No node {able} is in service. The hoster can see why."
    return Wait(Reason.NO_ELIGIBLE_NODES, message)
