"""The totals and conditions of each class."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from clusters.objects.quantities import PODS
from gpus.domain import ledger_rows
from gpus.domain.ledger_rows import ClassStatus
from gpus.domain.offers import MAX_COUNT, Offer
from gpus.domain.reasons import Condition
from gpus.planner.placing import fit, misfits
from gpus.planner.placing.fit import Demand
from gpus.planner.state.plan import Plan
from gpus.planner.state.rooms import Room, Rule, Tally

# What stops a hold for one of these stops every larger one too.
_NEVER = (Rule.NOT_SERVING, Rule.NO_HEALTHY_GPUS, Rule.TOO_SMALL)


def report(plan: Plan) -> None:
    view = plan.after
    rooms = view.room_table()
    by_tally, by_free = rooms.samples("tally_key"), rooms.samples("free_key")
    lost = {device.gpu_class_id for device in view.devices.where("lost")}
    for offer in view.offers.all:
        status_id = ledger_rows.status_id(view.settings.cluster_id, offer.id)
        if offer.absent:
            if left_over := view.statuses.get(status_id):
                plan.drop(left_over)
            continue
        name = offer.name
        serving = [room for room, _ in by_tally if name in room.tallies]
        open_rooms = [room for room, _ in by_free if room.free.get(name)]
        totals, exclusions = _add_up(name, by_tally)
        largest_hold = _largest(offer, open_rooms, reaching=None)
        obstacles = list(_obstacles(offer, serving, above=largest_hold))
        earlier = view.statuses.get(status_id)
        plan.put(
            ClassStatus(
                id=status_id,
                gpu_class_id=offer.id,
                max_free_per_node=max((room.free[name] for room in open_rooms), default=0),
                startable=sum(count * alike for count, alike in _startable(offer, by_free)),
                largest_hold=largest_hold,
                largest_node=max(
                    [largest_hold, *(most for most, rule, _ in obstacles if rule not in _NEVER)]
                ),
                hold_obstacles=[[most, rule.name, *lacking] for most, rule, lacking in obstacles],
                conditions=_conditions(plan, offer, exclusions.total() < len(rooms.rows), offer.id in lost),
                exclusions=dict(exclusions),
                unhealthy=sum(count * room.unhealthy.get(name, 0) for room, count in by_tally),
                reclaims=earlier.reclaims if earlier else 0,
                **totals._asdict(),
                **_of_spot(offer, by_tally, by_free),
            )
        )


def _add_up(name: str, by_tally: Sequence[tuple[Room, int]]) -> tuple[Tally, Counter[str]]:
    """A class's totals, and how many nodes each rule excludes."""
    totals = [0] * len(Tally._fields)
    exclusions: Counter[str] = Counter()
    for room, count in by_tally:
        if rule := room.excluded.get(name) if name in room.tallies else Rule.NOT_SERVING:
            exclusions[rule.value] += count
        for position, units in enumerate(room.tallies.get(name, ())):
            totals[position] += count * units
    return Tally(*totals), exclusions


def _of_spot(
    offer: Offer, by_tally: Sequence[tuple[Room, int]], by_free: Sequence[tuple[Room, int]]
) -> dict[str, Any]:
    tallies = [(room.spot[offer.name], alike) for room, alike in by_tally if offer.name in room.spot]
    seen = [(room.seen_by(spot=True), alike) for room, alike in by_free if offer.spot_price is not None]
    startable = list(_startable(offer, seen))
    return {
        "spot": sum(tally.running * alike for tally, alike in tallies),
        "lent": sum(tally.lent * alike for tally, alike in tallies),
        "spot_startable": sum(count * alike for count, alike in startable),
        "spot_max_per_node": max((count for count, _ in startable), default=0),
    }


def _startable(offer: Offer, by_free: Sequence[tuple[Room, int]]) -> Iterator[tuple[int, int]]:
    """For each kind of room: its free GPUs, less those that are stranded, and how many rooms are like it."""
    pods: dict[int, Demand] = {}

    def fails(room: Room, count: int) -> bool:
        if count not in pods:
            hold = Demand.of_hold(offer, count)
            # Where the class sets nothing aside, the leanest pod still needs a slot and some CPU and memory.
            pods[count] = replace(hold, requests={PODS: 1}, cpu=max(1, hold.cpu), memory=max(1, hold.memory))
        return fit.obstacle(pods[count], room) is not None

    for room, alike in by_free:
        usable = room.free.get(offer.name, 0)
        if usable and fails(room, usable):
            usable = bisect_left(range(1, usable), True, key=partial(fails, room))
        yield usable, alike


def _obstacles(offer: Offer, rooms: Sequence[Room], above: int) -> Iterator[tuple[int, Rule, list[str]]]:
    """What would keep a larger hold waiting.

    Up to each count: the rule of the node that comes closest, and the resources that it lacks.
    """

    def obstacle_to(count: int) -> tuple[Rule, list[str]]:
        demand = Demand.of_hold(offer, count)
        obstacles = [fit.obstacle(demand, room) for room in rooms]
        rule = misfits.closest(obstacles)
        nearest = (room for room, found in zip(rooms, obstacles, strict=True) if found is rule)
        return rule, misfits.lacking(demand, rule, nearest)

    def last_like(first: int, obstacle: tuple[Rule, list[str]], most: int) -> int:
        return first + bisect_left(range(first + 1, most + 1), True, key=lambda n: obstacle_to(n) != obstacle)

    count = above
    while count < MAX_COUNT:
        rule, lacking = obstacle = obstacle_to(first := count + 1)
        count = MAX_COUNT if rule in _NEVER else _largest(offer, rooms, reaching=rule, least=first)
        if lacking:
            count = last_like(first, obstacle, count)
        yield count, rule, lacking


def _largest(offer: Offer, rooms: Sequence[Room], reaching: Rule | None, least: int = 0) -> int:
    """The largest hold that gets as far as that rule on one of the nodes. None asks for one that fits."""

    def falls_short(room: Room, count: int) -> bool:
        return fit.PROGRESS[fit.obstacle(Demand.of_hold(offer, count), room)] < fit.PROGRESS[reaching]

    largest = least
    for room in rooms:
        size = room.free[offer.name] if reaching is None else room.node.allocatable[offer.resource]
        if size > largest and not falls_short(room, largest + 1):
            largest += 1 + bisect_left(range(largest + 2, size + 1), True, key=partial(falls_short, room))
    return largest


def _conditions(plan: Plan, offer: Offer, has_eligible: bool, has_lost: bool) -> list[dict[str, str]]:
    conditions: list[tuple[str, str]] = []
    if fault := plan.after.fault(offer):
        conditions.append((fault.reason.value, fault.message))
    if not has_eligible and offer.name not in plan.after.offers.rivals:
        conditions.append(
            (Condition.NO_ELIGIBLE_NODES.value, "No node that serves this class is in service.")
        )
    if has_lost:
        conditions.append(
            (Condition.LOST_CAPACITY.value, "Some devices lost their GPUs and wait for others.")
        )
    return [{"type": kind, "message": message} for kind, message in conditions]
