"""What is true after every pass, whatever came before. The checks read the database and the cluster's objects."""

from collections import Counter, defaultdict
from datetime import timedelta
from itertools import pairwise

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from msgspec import structs

from clusters.objects import facts, names, reading
from gpus import planner
from gpus.allocation import loading, quotas
from gpus.domain import firm_ends, ledger_rows, rejections
from gpus.models import (
    Attachment,
    Avoidance,
    Earning,
    GPUDevice,
    KeptRoom,
    Node,
    Reservation,
    UsageRecord,
    Workload,
)
from tests.dra_world import SOURCES, resource_of
from tests.gpus.planner import usage
from tests.gpus.planner.histories import CONTAINERS, THEMES, History, histories
from tests.world import temporary_world

SMALL_NODE = ("plain", 2, 64)
RELOAD_EVERY = 4
RARE = {
    "a pod that keeps apart from another while their node fills and empties": [
        *(("start_pod", "acme", "plain", 1, "none"), ("start_pod", "acme", "plain", 1, "anti-affinity")),
        *(("order", "globex", "plain", 1, False), ("stop", 0)),
    ],
    "a Lost hold whose pod is blocked": [
        *(("order", "acme", "plain", 2, False), ("start_pod_on_hold", 0, "another gate")),
        *(("disturb", 0, "delete"), ("order", "globex", "plain", 2, False), ("add_node", SMALL_NODE)),
    ],
    "a Lost hold that is younger than a waiting order": [
        *(("order", "globex", "plain", 4, False), ("order", "acme", "plain", 2, False)),
        *(("disturb", 0, "delete"), ("add_node", ("plain", 4, 64))),
    ],
    "a hold that is released by force while a restart queues for it": [
        *(("order_for_vm", "acme", 2, None), ("start_vm_on_hold", 0, "a")),
        *(("restart", 0, True), ("release", 0, True)),
    ],
}


def seen(history, kind, facts_type):
    return {obj["metadata"]["uid"]: reading.read(facts_type, obj) for obj in history.objects(kind)}


def let_through():
    """The attachments whose pods are, or are being, let through the gate."""
    return Attachment.objects.exclude(pod_uid="").filter(reclaiming_since=None)


def placed_units():
    units = Counter()
    for device in GPUDevice.objects.filter(phase__in=["Bound", "Attached"], within=None, spot=False):
        units[device.node, resource_of(device.gpu_class)] += device.count
    return units


def check_nothing_is_given_twice(history, before):
    """A node may shrink under its devices, and a pod may get round the gate. No placement may add to that."""
    nodes = {node.name: node for node in seen(history, "Node", facts.Node).values()}
    pods, units = seen(history, "Pod", facts.Pod), placed_units()
    pins = dict(let_through().values_list("pod_uid", "node"))
    for device in GPUDevice.objects.filter(phase__in=["Bound", "Attached"], spot=False):
        old, resource = before.devices.get(device.pk), resource_of(device.gpu_class)
        follows_its_pod = device.attachment and (
            device.attachment.started_at or device.attachment.pod_uid in before.pins
        )
        if not (
            follows_its_pod or device.within or (old and old.phase != "Lost" and old.node == device.node)
        ):
            assert units[device.node, resource] <= nodes[device.node].allocatable[resource]
    for uid in pins.keys() - before.pins:
        if not pods[uid].node:
            node = nodes[pins[uid]]
            there = [
                pod for pod in pods.values() if pod.is_live and (pod.node or pins.get(pod.uid)) == node.name
            ]
            needs = sum((Counter(pod.requests | {"pods": 1}) for pod in there), Counter())
            assert node.ready and not node.cordoned
            assert all(
                needs[resource] <= node.allocatable[resource] for resource in [*pods[uid].requests, "pods"]
            )


def check_devices_are_with_their_workloads(plan):
    being_deleted = {pod.uid for pod in plan.delete}
    for device in GPUDevice.objects.exclude(attachment=None).select_related("attachment"):
        user = device.attachment
        assert device.tenant_id == user.tenant_id
        # A pod that is past the gate when its namespace changes hands keeps its GPUs until it has gone.
        if user.pod_uid not in being_deleted:
            assert user.cluster.namespaces.get(name=user.namespace).tenant_id == user.tenant_id
        assert device.for_vm in ("", user.kind == names.VMI and f"{user.namespace}/{user.name}")
        assert device.node == user.node or not user.pod_uid


def check_every_gated_pod_has_a_pin_or_a_reason(history):
    instances = seen(history, names.VMI, facts.Vmi)
    for pod in seen(history, "Pod", facts.Pod).values():
        # KubeVirt deletes the launcher of an instance that has gone.
        subject = instances.get(pod.vmi_uid) if pod.vmi_uid else pod
        if subject and names.GATE in pod.gates and pod.uid not in history.world.api.pins:
            row = Workload.objects.get(namespace=subject.namespace, name=subject.name)
            assert (row.phase == "Waiting" or row.reason == "Reclaimed") and row.reason and row.message, (
                pod.name
            )


def check_holds_are_served_in_order(before):
    """A hold that sets no CPU aside fits wherever as many GPUs of its class are free, or were just given."""
    free = defaultdict(int)
    for tallies in Node.objects.values_list("gpus", flat=True):
        for name, tally in tallies.items():
            free[name] = max(free[name], tally["free"])
    if Reservation.objects.exists() or KeptRoom.objects.exists() or before.has_favourites:
        return
    holds = GPUDevice.objects.filter(type="held", gpu_class__cpu_per_gpu="", attachment=None)
    served = [hold for hold in holds.filter(phase="Bound") if before.devices[hold.pk].phase == "Pending"]
    lost = GPUDevice.objects.filter(type="held", gpu_class__cpu_per_gpu="", phase="Lost")
    for hold in (*lost, *holds.filter(phase="Pending").exclude(reason="TenantSuspended")):
        behind = [
            other.count
            for other in served
            if other.gpu_class == hold.gpu_class
            and (hold.phase == "Lost" or hold.created_at < other.created_at)
        ]
        # A workload may narrow where its hold can go. In these histories, one behind another gate doesn't.
        if Avoidance.objects.filter(owner_uid=rejections.EVERYONE).exists():
            continue
        if not hold.attachment or Workload.objects.filter(uid=hold.attachment.uid, reason="OtherGates"):
            assert hold.count > max([free[hold.gpu_class.name], *behind])


def check_usage_follows_the_devices():
    devices = GPUDevice.objects.filter(phase__in=["Bound", "Attached"])
    billed = {
        d.pk
        for d in devices.filter(within=None)
        if (not d.reclaiming_since if d.type == "held" else d.attachment.started_at)
    }
    assert set(UsageRecord.objects.filter(ended_at=None).values_list("device_id", flat=True)) == billed
    spans = UsageRecord.objects.order_by("device_id", "occupant_id", "started_at", "pk")
    for one, following in pairwise(span for span in spans if span.ended_at != span.started_at):
        is_another = (one.device_id, one.occupant_id) != (following.device_id, following.occupant_id)
        assert is_another or one.ended_at <= following.started_at


def check_a_holds_records_add_up_to_its_count(history):
    history.counts |= dict(GPUDevice.objects.filter(type="held").values_list("pk", "count"))
    for hold_id, count in history.counts.items():
        assert set(usage.totals_over_time(hold_id)) <= {0, count}
    for hold in GPUDevice.objects.exclude(for_namespace=""):
        inside = hold.occupants.filter(phase__in=["Bound", "Attached"])
        assert hold.occupied == sum(each.count for each in inside) <= hold.count
        assert {(each.node, each.attachment.namespace) for each in inside} <= {
            (hold.node, hold.for_namespace)
        }
        recorded = UsageRecord.objects.filter(device_id=hold.pk, ended_at=None).exclude(occupant_id=None)
        started = inside.exclude(attachment__started_at=None)
        assert dict(recorded.values_list("occupant_id", "count")) == dict(started.values_list("pk", "count"))


def check_no_group_starts_in_part(history, before):
    pinned = set(let_through().values_list("pod_uid", flat=True))
    placed = set(Attachment.objects.exclude(pod_uid="").values_list("pod_uid", flat=True))
    groups = defaultdict(set)
    for pod in seen(history, "Pod", facts.Pod).values():
        if pod.group and pod.is_live:
            groups[pod.group.name, int(pod.group.size)].add(pod.uid)
    for (_, size), members in groups.items():
        assert members & before.pins or len(members & pinned) in (0, size)
        if not members & placed:
            assert not GPUDevice.objects.filter(attachment__uid__in=members, provisional=False).exists()


def check_no_booking_is_broken(history):
    """What is placed and lasts into its window, with the other bookings, leaves it room. Or it says so."""
    booked, clearing = Reservation.objects.filter(phase="Booked"), timedelta(minutes=2)
    sizes = {node.name: node.allocatable[CONTAINERS] for node in seen(history, "Node", facts.Node).values()}
    for booking in () if history.may_break_bookings else booked:
        start = booking.starts_at
        for node in booking.booked_nodes:
            there = GPUDevice.objects.filter(node=node, within=None, gpu_class=booking.gpu_class, spot=False)
            ends = [(firm_ends.of_device(each.as_plain(), clearing), each.count) for each in there]
            others = booked.filter(starts_at__lte=start, ends_at__gt=start)
            taken = sum(count for end, count in ends if not end or end > start)
            assert (
                taken + sum(each.gpus_per_node for each in others if node in each.booked_nodes) <= sizes[node]
            )
        assert start > history.world.clock.now or booking.at_risk


def check_spot_stays_only_where_it_may(history):
    """What isn't being reclaimed fits beside all that is sold, but for the idle GPUs of lent holds."""
    sizes = {node.name: node.allocatable for node in seen(history, "Node", facts.Node).values() if node.ready}
    placed = GPUDevice.objects.filter(phase__in=["Bound", "Attached"]).select_related("attachment", "within")
    taken, staying = Counter(), set()
    for device in placed:
        where, has_pod = (
            (device.node, resource_of(device.gpu_class)),
            device.attachment and device.attachment.pod_uid,
        )
        if device.spot:
            assert has_pod
            taken[where] += 0 if device.reclaimed_at else device.count
            staying |= set() if device.reclaimed_at else {where}
        elif (device.type == "held" and not device.lend) or (
            has_pod and not (device.within and not device.within.lend)
        ):
            taken[where] += device.count
    for node, resource in () if history.may_break_bookings else staying:
        assert taken[node, resource] <= sizes[node][resource]
    for hold in placed.filter(type="held"):
        borrowers = [each for each in placed if str(hold.pk) in each.borrowed]
        assert hold.lent == sum(each.borrowed[str(hold.pk)] for each in borrowers) <= hold.count
        earning = Earning.objects.filter(device_id=hold.pk, ended_at=None)
        started = {each.pk: each.borrowed[str(hold.pk)] for each in borrowers if each.attachment.started_at}
        assert dict(earning.values_list("borrower_id", "count")) == started
    reclaimed = set(placed.exclude(reclaimed_at=None).exclude(group="").values_list("group", flat=True))
    assert not placed.filter(group__in=reclaimed, reclaimed_at=None).exists()


def check_rejected_pods_cost_nothing(history):
    rejected = [pod for pod in seen(history, "Pod", facts.Pod).values() if pod.rejection]
    labels = [f"Pod/{pod.key}" for pod in rejected]
    assert not UsageRecord.objects.filter(workload__in=labels).exclude(device__startswith="hold-").exists()


def check_no_quota_is_passed(history):
    # What has outstayed its firm end counts until it has gone.
    history.may_pass_quotas |= bool(history.world.api.stops) or any(
        device.ends_by < history.world.clock.now for device in GPUDevice.objects.exclude(ends_by=None)
    )
    assert history.may_pass_quotas or not any(each.is_over for each in quotas.standings(history.quotas))


def check_nothing_is_left_to_do(world, plan):
    """Neither for the next pass, nor for a process that has just started and reads everything."""
    for snapshot in (plan.after, loading.load(world.cluster)):
        snapshot.class_refusals, snapshot.binds_strays = plan.after.class_refusals, plan.after.binds_strays
        snapshot.quota_answers = plan.after.quota_answers
        # Room that could not be made for someone is looked for again only in a full pass.
        snapshot.queue_alarms = plan.after.queue_alarms
        again = planner.decide(snapshot, world.clock.now, full=False)
        changes = [c for c in again.changes() if not any(excuse(snapshot, *c) for excuse in EXCUSES)]
        # A new reason to wait is told with the change of its row, which may have an excuse.
        changed = {row_id for _, row_id, _ in again.changes()}
        notes = [
            note for note in again.notes if not (note.reason == "Waiting" and note.subject.id in changed)
        ]
        assert (changes, again.ticks, notes, again.switches) == ([], [], [], [])


def only_adds_an_avoided_node(snapshot, kind, row_id, row):
    """What has no room stays parked, with that reason, when the nodes come to be avoided as well."""
    was = getattr(snapshot.table(kind).get(row_id), "reason", "")
    is_avoided = "failed to start a pod lately" in getattr(row, "message", "")
    return is_avoided and was in ("NoCapacity", "InsufficientResources", "PodAffinityConflict")


def only_drops_a_spent_mark(snapshot, kind, row_id, row):
    """The mark of a pod that has ended is meant to outlast the pass that made it."""
    return kind is ledger_rows.ForcedRelease and row is None


def only_says_that_the_room_is_gone(snapshot, kind, row_id, row):
    """What other pods keep off every node with room stays parked when the last of those nodes fills."""
    was, now = (getattr(each, "reason", "") for each in (snapshot.table(kind).get(row_id), row))
    return was == "PodAffinityConflict" and now in ("NoCapacity", "InsufficientResources")


def only_counts_the_nodes_that_exclude_a_member(snapshot, kind, row_id, row):
    """A group or reservation whose first member fitted has no such counts. It stays parked when that room goes too."""
    was = snapshot.table(kind).get(row_id)
    is_member = kind is ledger_rows.Device and row and (row.group or row.reservation_id)
    return is_member and was == structs.replace(row, exclusions={})


EXCUSES = (
    only_adds_an_avoided_node,
    only_drops_a_spent_mark,
    only_says_that_the_room_is_gone,
    only_counts_the_nodes_that_exclude_a_member,
)


class Before:
    def __init__(self):
        self.devices = GPUDevice.objects.in_bulk()
        self.has_favourites = KeptRoom.objects.exists() or any(d.promoted_at for d in self.devices.values())
        self.pins = set(let_through().values_list("pod_uid", flat=True))


def live_through(fleet, rounds, source="plugin", tell=print):
    tell(f"Nodes: {fleet}")
    with temporary_world(SOURCES[source]) as world:
        history = History(world, fleet)
        for number, (steps, does_the_scheduler_bind) in enumerate(rounds, 1):
            tell(f"{steps}, then a pass{' and the scheduler' * does_the_scheduler_bind}")
            for step in steps:
                history.take(*step)
            if number % RELOAD_EVERY == 0:
                world.reload()
            before = Before()
            plan = world.run_pass()

            check_nothing_is_given_twice(history, before)
            check_devices_are_with_their_workloads(plan)
            check_every_gated_pod_has_a_pin_or_a_reason(history)
            check_holds_are_served_in_order(before)
            check_usage_follows_the_devices()
            check_a_holds_records_add_up_to_its_count(history)
            check_no_group_starts_in_part(history, before)
            check_no_booking_is_broken(history)
            check_spot_stays_only_where_it_may(history)
            check_rejected_pods_cost_nothing(history)
            check_no_quota_is_passed(history)
            check_nothing_is_left_to_do(world, plan)
            if does_the_scheduler_bind:
                world.bind_pinned()


@pytest.mark.long
@pytest.mark.parametrize("theme", THEMES)
@given(data=st.data())
def test_every_pass_keeps_the_promises(db, theme, data):
    live_through(*data.draw(histories(theme)), tell=note)


@pytest.mark.long
@pytest.mark.parametrize("theme", THEMES)
@settings(max_examples=max(1, settings().max_examples // 3))
@given(data=st.data())
def test_so_does_every_pass_when_pods_gpus_come_from_dra(db, theme, data):
    live_through(*data.draw(histories(theme)), "dra", tell=note)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", RARE)
def test_so_does_every_pass_of_a_history_that_is_seldom_generated(db, name, source):
    live_through([SMALL_NODE], [([step], True) for step in RARE[name]], source)


def test_deciding_leaves_its_snapshot_as_it_was(world):
    history = History(world, [SMALL_NODE])
    history.order("acme", "plain", 1, expires=False)
    history.start_vm("globex", "a", 2, has_launcher=True)
    snapshot = loading.load(world.cluster)

    first, second = (planner.decide(snapshot, world.clock.now).changes() for _ in range(2))

    assert first == second != []
