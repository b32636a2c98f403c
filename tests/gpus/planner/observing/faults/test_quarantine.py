"""Quarantining a node, and restoring it."""

import pytest

from core.errors import Conflict
from gpus.inventory import health, maintenance
from gpus.models import Incident
from tenants import events
from tests.api import client_of
from tests.gpus.planner.observing.faults import GRACE, HOUR, QUIET, XID, later, row
from tests.world import ACTOR, pod

pytestmark = pytest.mark.both_sources


def test_a_quarantine_keeps_new_work_out_until_the_quiet_period_is_over_across_a_restart(world, gpu):
    node = world.node("n1", gpu, 2)
    world.report(node, "GpuXidError", "True", **XID)
    order = world.order(gpu)
    later(world, HOUR)
    assert (world.fresh(order).phase, order.exclusions) == ("Pending", {"quarantined": 1})

    world.report(node, "GpuXidError", "False")
    later(world, QUIET - 1)
    world.restart()
    assert world.fresh(order).phase == "Pending"

    later(world, 1)
    assert world.fresh(order).phase == "Bound"


@pytest.mark.parametrize("has_spare", [True, False])
def test_a_holds_workload_starts_elsewhere_if_it_can_and_else_on_the_gpus_that_it_pays_for(
    has_spare, world, gpu
):
    node = world.node("n1", gpu, 1)
    hold = world.hold(gpu)
    world.report(node, "GpuXidError", "True", **XID)
    world.run_pass()
    if has_spare:
        world.node("spare", gpu, 1)

    world.start(pod("job", hold))

    assert (world.fresh(hold).phase, hold.node, hold.degraded) == (
        "Attached",
        "spare" if has_spare else "n1",
        not has_spare,
    )


def test_a_node_that_keeps_failing_stays_quarantined_until_a_hoster_restores_it(world, gpu):
    node, seen = world.node("n1", gpu, 1), []
    for days_since in (0, 8, 1, 1):
        world.wait(days_since * 24 * HOUR)
        world.report(node, "GpuXidError", "True", **XID)
        world.run_pass()
        with pytest.raises(Conflict, match="still reports a fault"):
            health.restore(row(), actor=ACTOR)
        world.report(node, "GpuXidError", "False")
        later(world, 2 * QUIET)
        seen.append(row().quarantine)
    assert seen == ["", "", "", "repeated"]

    health.restore(row(), actor=ACTOR)

    assert world.status(gpu).free == 1


def test_outages_alone_quarantine_nothing(world, gpu):
    node = world.node("n1", gpu, 1)
    for _ in range(4):
        world.set_ready(node, False)
        later(world, GRACE)
        # Its device plugin takes a moment after the reboot.
        world.advertise(node, gpu, 0)
        world.set_ready(node, True)
        later(world, 30)
        world.advertise(node, gpu, 1)
        world.run_pass()

    assert (Incident.objects.exclude(ended_at=None).count(), world.status(gpu).free) == (4, 1)


def test_short_outages_never_quarantine_a_node_until_a_hoster_comes(world, gpu):
    node = world.node("n1", gpu, 1)
    for _ in range(4):
        for is_ready in [True, False] * 3 + [True]:
            world.set_ready(node, is_ready)
            later(world, 200)
        assert world.status(gpu).free == 0
        later(world, QUIET)

    assert (Incident.objects.count(), world.status(gpu).free) == (4, 1)


def test_a_node_is_not_restored_while_running_work_may_be_on_its_dead_card(world, gpu):
    node = world.node("n1", gpu, 8)
    job, _ = world.start(pod("job", {gpu: 8}))
    world.advertise(node, gpu, 7)
    later(world, GRACE)
    with pytest.raises(Conflict, match="more GPUs than it offers"):
        health.restore(row(), actor=ACTOR)

    world.remove(job)
    world.run_pass()
    health.restore(row(), actor=ACTOR)

    assert world.status(gpu).free == 7
    assert events.about(row())[0].message == "A hoster restored the node."


def test_a_lost_hold_that_a_restored_node_can_never_supply_keeps_none_of_its_gpus(world, gpu):
    node = world.node("n1", gpu, 2)
    hold = world.hold(gpu, 2)
    world.advertise(node, gpu, 1)
    later(world, GRACE)
    order = world.order(gpu, name="small")

    health.restore(row(), actor=ACTOR)
    world.run_pass()

    assert (world.fresh(hold).phase, world.fresh(order).phase) == ("Lost", "Bound")


def test_accepted_cards_that_leave_the_capacity_are_no_longer_unhealthy(world, gpu):
    node = world.node("n1", gpu, 8)
    world.advertise(node, gpu, 4)
    later(world, GRACE)
    health.restore(row(), actor=ACTOR)
    assert world.status(gpu).unhealthy == 4

    node["status"]["capacity"][gpu.resource_name] = "4"
    world.see(node)

    assert (world.status(gpu).unhealthy, row().health) == (0, "Healthy")


@pytest.mark.parametrize(
    ("capacity", "allocatable", "cause"),
    [(8, 7, "GPUsUnhealthy"), (7, 7, "GPUsMissing"), (None, None, "GPUsMissing")],
)
def test_a_hoster_accepts_fewer_gpus_in_one_step_and_the_next_loss_counts_again(
    capacity, allocatable, cause, world, gpu
):
    node = world.node("n1", gpu, 8)
    world.run_pass()

    def offer(**counts):
        for part, count in counts.items():
            others = {
                name: amount for name, amount in node["status"][part].items() if name != gpu.resource_name
            }
            node["status"][part] = others | ({} if count is None else {gpu.resource_name: str(count)})
        world.see(node)
        later(world, GRACE)

    offer(capacity=capacity, allocatable=allocatable)
    assert (Incident.objects.get().cause, row().gpus["l40s"]["unhealthy"]) == (cause, 8 - (allocatable or 0))

    assert client_of().post(f"nodes/{row().pk}/restore").json()["health"] == "Healthy"
    later(world, HOUR)
    assert (row().health, world.status(gpu).free) == ("Healthy", allocatable or 0)
    assert Incident.objects.get().ended_at

    offer(capacity=8, allocatable=8)
    offer(allocatable=7)
    assert Incident.objects.count() == 2


def test_a_hosters_quarantine_moves_idle_holds_leaves_running_work_and_never_ends_by_itself(world, gpu):
    world.node("n1", gpu, 3)
    idle, busy = world.hold(gpu, name="idle"), world.hold(gpu, name="busy")
    world.start(pod("job", busy))
    world.node("spare", gpu, 1)

    answer = client_of().post(f"nodes/{row().pk}/quarantine", reason="Fan noise").json()
    later(world, 10 * QUIET)

    assert (answer["quarantined"], answer["quarantine_reason"]) == (True, "Fan noise")
    assert (world.fresh(idle).node, world.fresh(busy).node, busy.degraded) == ("spare", "n1", False)
    assert (row().cordoned, world.status(gpu).free, Incident.objects.count()) == (False, 0, 0)
    assert not maintenance.holds_in_quarantine(world.cluster.pk).exists()
