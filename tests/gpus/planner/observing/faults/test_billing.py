"""What is billed and credited while a node has a fault."""

from datetime import timedelta
from decimal import Decimal

import pytest

from gpus.billing import summaries
from gpus.inventory import classes
from gpus.models import Incident, UsageRecord
from tests.api import client_of
from tests.gpus.planner.observing.faults import GRACE, HOUR, later, reasons, row
from tests.world import ACTOR, pod

pytestmark = pytest.mark.both_sources


def billed_seconds(world):
    now = world.clock.now
    return round(sum(summaries.total_of(record, now).gpu_seconds for record in UsageRecord.objects.all()))


def test_a_card_dying_under_running_work_is_an_incident_with_a_credit_for_that_work(world, gpu):
    node = world.node("n1", gpu, 10)
    busy, idle = world.hold(gpu, 8, "busy"), world.hold(gpu, 1, "idle")
    world.start(pod("job", busy))
    later(world, HOUR)

    world.advertise(node, gpu, 9)
    first_sign = world.clock.now
    later(world, GRACE - 1)
    assert (row().health, row().quarantined, Incident.objects.count()) == ("Degraded", False, 0)
    later(world, HOUR - GRACE + 1)

    assert (world.fresh(busy).phase, busy.degraded, world.status(gpu).unhealthy) == ("Attached", True, 1)
    world.advertise(node, gpu, 10)
    later(world, HOUR)
    [incident] = client_of().list("incidents")
    assert (incident["node"], incident["cause"], incident["proposed_credit"]) == (
        "n1",
        "GPUsUnhealthy",
        "16.000000",
    )
    assert {each["name"]: each["gpu_hours"] for each in incident["devices"]} == {
        "busy": "8.000000",
        "idle": "0.000000",
    }
    assert (Incident.objects.get().started_at, world.fresh(busy).degraded) == (first_sign, False)
    assert reasons(busy)[-2:] == reasons(idle)[-2:] == ["Degraded", "Recovered"]
    assert reasons(row()) == [
        "Degraded",
        "IncidentOpened",
        "Quarantined",
        "Healthy",
        "IncidentEnded",
        "QuarantineEnded",
    ]


def test_the_credit_follows_price_changes_and_never_shows_unpriced_time_as_free(world, gpu):
    node = world.node("n1", gpu, 1)
    world.start(pod("job", {gpu: 1}))
    classes.update(gpu, {"price_per_gpu_hour": None}, actor=ACTOR)
    world.wait(1 - world.clock.now.microsecond / 1e6)
    world.report(node, "GpuXidError", "True")
    later(world, HOUR)
    hoster = client_of()
    assert hoster.list("incidents")[0]["proposed_credit"] is None

    classes.update(gpu, {"price_per_gpu_hour": Decimal(5)}, actor=ACTOR)
    later(world, HOUR)

    [incident] = hoster.list("incidents")
    assert (incident["proposed_credit"], incident["unpriced_gpu_hours"]) == ("5.000000", "1.000000")


@pytest.mark.parametrize(
    "meanwhile", ["nothing", "its pod is evicted", "it is released", "its node is deleted"]
)
def test_usage_on_a_node_that_stays_down_ends_when_it_went_down(meanwhile, world, gpu):
    node = world.node("n1", gpu, 3)
    busy, idle = world.hold(gpu, name="busy"), world.hold(gpu, name="idle")
    pods = [world.start(pod(name, ask))[0] for name, ask in (("held", busy), ("on-demand", {gpu: 1}))]
    later(world, HOUR)
    before = billed_seconds(world)

    world.set_ready(node, False)
    world.wait(20)
    later(world, GRACE - 60)
    if meanwhile == "its pod is evicted":
        world.remove(*pods)
    elif meanwhile == "it is released":
        world.release(idle)
    elif meanwhile == "its node is deleted":
        world.remove(node)
    later(world, HOUR)

    assert billed_seconds(world) == before
    guessed = {record.device for record in UsageRecord.objects.filter(estimated=True)}
    assert guessed == ({"idle"} if meanwhile == "it is released" else set())
    if meanwhile != "its node is deleted":
        [incident] = client_of().list("incidents")
        assert (incident["cause"], incident["proposed_credit"], row().health) == (
            "NodeNotReady",
            "0.000000",
            "Down",
        )


def test_a_hold_that_leaves_a_dead_node_early_is_not_billed_for_the_time_between(world, gpu):
    node = world.node("n1", gpu, 1)
    hold = world.hold(gpu)
    world.node("spare", gpu, 1)
    world.set_ready(node, False)
    later(world, 200)

    world.start(pod("job", hold))
    later(world, 10)

    assert (world.fresh(hold).node, billed_seconds(world)) == ("spare", 10)


def test_a_node_that_is_back_within_the_grace_is_billed_throughout(world, gpu):
    node = world.node("n1", gpu, 1)
    world.hold(gpu)
    world.set_ready(node, False)
    later(world, GRACE - 10)
    world.set_ready(node, True)
    later(world, 10)

    assert (billed_seconds(world), Incident.objects.count()) == (GRACE, 0)


def test_a_nodes_wrong_clock_neither_voids_past_usage_nor_skips_the_grace(world, gpu):
    node = world.node("n1", gpu, 1)
    world.hold(gpu)
    later(world, HOUR)

    world.report(node, "Ready", "False", lastTransitionTime=f"{world.clock.now - timedelta(days=1):%FT%TZ}")
    world.run_pass()
    assert not Incident.objects.exists()

    later(world, HOUR)
    assert billed_seconds(world) == HOUR - 60
