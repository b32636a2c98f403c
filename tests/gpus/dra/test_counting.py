"""A node's units, from its slices."""

import copy
from types import SimpleNamespace

import pytest

from controlplane.sandbox import dra, manifests
from gpus import planner
from gpus.allocation import loading
from gpus.inventory import occupants
from gpus.models import Incident, Node
from tests.dra_world import TAINT
from tests.gpus.dra import A100, L4, MIG, claiming_pod, parts
from tests.world import pod
from workers.machines.pools import forecasting


def counted(world, gpu_class):
    status = world.status(gpu_class)
    return status.allocatable, status.free, status.unhealthy


def publish(world, name, devices, **pool):
    return world.see(dra.resource_slice("n1", dra.NVIDIA, devices, name=name, **pool))


def test_a_class_has_the_devices_of_its_device_class_that_have_its_attributes(world):
    a100, l4 = (world.dra_class(n, attributes={"productName": p}) for n, p in (("a100", A100), ("l4", L4)))
    small, large = (world.dra_class(p[:2], MIG, {"profile": p}) for p in ("1g.10gb", "3g.40gb"))
    world.dra_node("n1", [*dra.cards(2, A100), *parts(7, "1g.10gb"), *parts(2, "3g.40gb")])
    world.dra_node("n2", dra.cards(4, L4))

    assert [world.status(each).free for each in (a100, l4, small, large)] == [2, 4, 7, 2]


def test_classes_that_one_device_could_be_of_conflict(world, gpu):
    later = world.dra_class("a100", attributes={"productName": A100})
    world.dra_node("n1", dra.cards(2, A100))

    assert world.status(later).conditions[0]["type"] == "ResourceNameConflict"
    assert (world.status(gpu).free, world.status(later).free) == (2, 0)


def test_a_card_that_two_device_classes_reach_is_sold_once(world, gpu):
    world.see(dra.device_class("a100.example.com", dra.has(dra.NVIDIA, productName=A100)))
    later = world.dra_class("a100", "a100.example.com")
    world.dra_node("n1", dra.cards(2, A100))

    assert (world.status(gpu).free, world.status(later).free) == (2, 0)


def test_of_overlapping_partitions_only_the_whole_cards_are_sold(world, gpu):
    of_the_card = {"consumesCounters": [{"counterSet": "gpu-0"}]}
    small = world.dra_class("small", MIG)
    world.dra_node("n1", [*dra.cards(1, **of_the_card), *parts(7, "1g.10gb", **of_the_card)])

    assert (world.status(gpu).free, world.status(small).free) == (1, 0)


@pytest.mark.parametrize("is_rewritten_in_place", [True, False])
def test_a_pool_that_is_being_republished_keeps_its_holds_and_takes_nothing_new(
    world, gpu, is_rewritten_in_place
):
    world.see(manifests.node("n1"))
    first, second = publish(world, "a", dra.cards(2), of=2), publish(world, "b", dra.cards(2, first=2), of=2)
    hold = world.hold(gpu, 3)

    publish(world, "c", dra.cards(2), generation=2, of=2)
    world.remove(*[first] * is_rewritten_in_place)
    order = world.order(gpu, name="more")
    assert (counted(world, gpu), world.fresh(order).phase) == ((4, 0, 0), "Pending")

    publish(world, "d", dra.cards(3, first=2), generation=2, of=2)
    assert counted(world, gpu) == (5, 1, 0)
    world.remove(second)
    assert (counted(world, gpu), world.fresh(hold).phase, Incident.objects.count()) == ((5, 1, 0), "Bound", 0)


def test_a_pool_that_stays_incomplete_is_an_incident(world, gpu):
    world.see(manifests.node("n1"))
    publish(world, "a", dra.cards(2), of=2)
    world.run_pass()
    world.wait(301)
    world.run_pass()

    assert "only a part of a pool" in Incident.objects.get().detail


@pytest.mark.parametrize(
    ("left", "cause"),
    [
        (dra.cards(1), "GPUsMissing"),
        ([*dra.cards(1), *dra.cards(1, first=1, taints=[TAINT])], "GPUsUnhealthy"),
    ],
)
def test_a_card_that_leaves_its_slice_or_is_tainted_is_a_fault_and_costs_an_idle_hold(
    world, gpu, left, cause
):
    published = world.dra_node("n1", dra.cards(2))
    hold = world.hold(gpu, 2)

    published["spec"]["devices"] = left
    world.see(published)
    assert (counted(world, gpu), world.fresh(hold).phase) == ((1, 0, 1), "Bound")
    world.wait(301)
    world.run_pass()

    assert (world.fresh(hold).phase, Incident.objects.get().cause) == ("Lost", cause)


@pytest.mark.parametrize("dead", [[], dra.cards(1, taints=[TAINT])], ids=["gone", "tainted"])
def test_a_card_that_dies_under_a_pod_costs_no_hold_its_healthy_cards(world, gpu, dead):
    published = world.dra_node("n1", dra.cards(3))
    world.start(claiming_pod(world, "job", namespace=world.add_tenant("globex").name))
    hold = world.hold(gpu, 2)

    published["spec"]["devices"] = [*dead, *dra.cards(2, first=1)]
    world.see(published)
    world.run_pass()
    world.wait(301)
    status = world.status(gpu)

    assert (status.in_use, status.held_idle, status.used_by_others, world.fresh(hold).phase) == (
        1,
        2,
        0,
        "Bound",
    )
    world.start(pod("mine", hold))
    assert world.workload("mine").phase == "Running"


def test_cards_that_a_claim_keeps_after_its_pod_has_gone_are_not_free(world, gpu):
    world.dra_node("n1", dra.cards(3))
    claim = world.see(dra.claim("kept", "acme", dra.request(dra.NVIDIA, 2)))
    job, _ = world.start(dra.pod("job", claim))
    allocated = copy.deepcopy(claim)

    world.remove(job)
    world.see(allocated)
    assert world.status(gpu).free == 3
    world.wait(60)
    world.restart()
    assert (world.status(gpu).free, world.status(gpu).used_by_others) == (1, 2)

    world.remove(allocated)
    assert world.status(gpu).free == 3


def test_a_taint_that_only_informs_takes_no_card(world, gpu):
    world.dra_node("n1", dra.cards(2, taints=[TAINT | {"effect": "None"}]))

    assert counted(world, gpu) == (2, 2, 0)


def test_when_all_cards_go_only_the_class_that_had_them_misses_them(world):
    a100, l4 = (world.dra_class(n, attributes={"productName": p}) for n, p in (("a100", A100), ("l4", L4)))
    published = world.dra_node("n1", dra.cards(2, L4))
    world.run_pass()

    world.remove(published)
    world.run_pass()
    world.restart()

    assert (counted(world, a100), counted(world, l4)) == ((0, 0, 0), (0, 0, 2))


@pytest.mark.parametrize("goes", ["ResourceSlice", "DeviceClass"])
def test_running_work_stays_counted_and_billed_when_its_slice_or_its_device_class_goes(world, gpu, goes):
    world.dra_node("n1", dra.cards(2))
    world.start(claiming_pod(world, "job", 2))

    world.remove(*(obj for obj in list(world.objects.values()) if obj["kind"] == goes))
    world.run_pass()

    (device,) = world.on_demand()
    assert (device.phase, device.metered, world.workload("job").phase) == (
        "Attached",
        "Pod/acme/job",
        "Running",
    )


def test_a_pod_that_ran_before_the_class_is_billed_for_what_it_was_allocated(world):
    world.see(dra.device_class("any", dra.has(dra.NVIDIA)))
    world.dra_node("n1", dra.cards(3))
    everything = world.see(dra.claim("all", "acme", dra.request("any", allocationMode="All")))
    world.bind(world.see(dra.pod("old", everything)), "n1")

    gpu = world.dra_class()

    assert (world.status(gpu).in_use, [device.count for device in world.on_demand()]) == (3, [3])
    assert [each.gpus for each in occupants.of(Node.objects.get()).gpu_pods] == [3]


def test_a_claim_that_is_never_allocated_takes_nothing_of_the_node_that_its_pod_names(world, gpu):
    world.dra_node("n1", dra.cards(2))
    hold = world.hold(gpu, 2, tenant=world.add_tenant("globex"))
    claim = dra.claim("later", "acme", dra.request(dra.NVIDIA, 2))
    world.create(dra.pod("sly", claim, nodeName="n1"))

    world.see(claim)
    world.run_pass()
    world.wait(301)
    world.run_pass()

    assert (world.fresh(hold).phase, world.on_demand()) == ("Bound", [])


def test_a_machine_is_worth_buying_for_a_pod_that_waits_for_a_dra_class(world):
    gpu = world.dra_class(attributes={"productName": A100})
    world.start(pod("job", "l40s=2"))
    blueprint = blueprint_of(gpus=2)

    imagined = forecasting.imagine("soon", blueprint, gpu.offer, None)

    (device,) = world.on_demand()
    assert planner.forecast(loading.load(world.cluster), [imagined], world.clock.now) == {
        device.pk: imagined.name
    }


def blueprint_of(gpus):
    size = SimpleNamespace(gpus=gpus, cpus=8, memory_mib=65536, disk_gib=100, architecture="amd64")
    return SimpleNamespace(size=size, labels={}, taints=())
