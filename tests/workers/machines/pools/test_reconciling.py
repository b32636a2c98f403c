from datetime import timedelta
from decimal import Decimal

from clusters.objects import names
from controlplane.sandbox import manifests
from controlplane.sandbox.digitalocean.faults import Fault
from gpus.allocation import devices, reservations
from tests.factories import NamespaceFactory
from tests.live import wait_for, wait_until_running
from tests.workers.simulation import bought, fresh, phases, reasons
from tests.world import SPOT
from workers.machines import pools
from workers.machines.lifecycle import actions
from workers.terms import Step

EIGHT_GPUS = {"instance_type": "gpu-h100x8-640gb"}


def held(sim, gpu_class, count=1):
    device = sim.order(gpu_class, count)
    sim.until(lambda: fresh(device).phase == "Bound")
    return fresh(device)


def test_a_pool_scales_up_in_batches(sim):
    pool = sim.pool(5, batch_size=2)

    def is_ready():
        assert pool.machines.exclude(phase="Ready").count() <= 2
        return phases(pool) == {"Ready": 5}

    sim.until(is_ready)


def test_unjoined_machines_go_first_then_empty_ones_and_never_one_with_a_device(sim):
    gpu_class = sim.gpu_class()
    pool = sim.ready(2, gpu_class=gpu_class)
    device = held(sim, gpu_class)
    sim.cloud.faults.never_join = True
    pools.update(fresh(pool), {"replicas": 3}, actor="test")
    sim.until(lambda: phases(pool) == {"Ready": 2, "Initializing": 1})

    pools.update(fresh(pool), {"replicas": 2}, actor="test")
    sim.until(lambda: phases(pool) == {"Ready": 2})
    pools.update(fresh(pool), {"replicas": 0}, actor="test")
    sim.wait(5)
    assert ([machine.node for machine in pool.machines.all()], fresh(pool).reason) == (
        [device.node],
        "DevicesRemain",
    )

    devices.release(device, actor="test")
    sim.until(lambda: not pool.machines.exists())


def test_a_machine_whose_node_got_a_device_before_its_join_was_noted_is_not_scaled_away(sim):
    gpu_class = sim.gpu_class()
    pool = sim.ready(gpu_class=gpu_class)
    held(sim, gpu_class)
    later = sim.clock() + timedelta(hours=1)
    pool.machines.update(node="", step=Step.JOINED, phase="Initializing", due_at=later)

    pools.update(fresh(pool), {"replicas": 0}, actor="test")
    sim.wait(1)

    assert (phases(pool), fresh(pool).reason) == ({"Initializing": 1}, "DevicesRemain")


def test_a_deleted_machine_waits_for_its_device_and_says_so(sim):
    gpu_class = sim.gpu_class()
    machine = sim.ready(gpu_class=gpu_class).machines.get()
    device = held(sim, gpu_class)

    actions.delete(machine, actor="test")
    sim.wait(1)
    assert (fresh(machine).phase, fresh(device).phase) == ("Draining", "Bound")
    assert f"acme/{device}" in fresh(machine).message
    assert not sim.kube.get("Node", machine.node)["spec"].get("unschedulable")

    actions.delete(machine, actor="test", force=True)
    sim.until(lambda: not fresh(machine))


def test_an_instance_whose_launch_got_no_answer_is_not_deleted_from_under_a_device(sim):
    gpu_class = sim.gpu_class()
    sim.cloud.faults.listing_lag_seconds = 200
    sim.cloud.faults.requests = [Fault("lost_reply", "POST /v2/droplets")]
    pool = sim.pool(gpu_class=gpu_class)
    device = held(sim, gpu_class)
    assert not pool.machines.get().external_id
    sim.cloud.faults.listing_lag_seconds = 0
    sim.clock.advance(10)

    pools.delete(pool, actor="test")
    actions.delete(pool.machines.get(), actor="test")
    sim.wait(6)

    assert (phases(pool), fresh(device).phase) == ({"Draining": 1}, "Bound")


def test_a_drain_cordons_evicts_and_shows_the_disruption_budget_that_blocks_it(sim, namespace):
    pool = sim.ready()
    machine = pool.machines.get()
    pod = manifests.pod("guarded", namespace, nodeName=machine.node)
    pod["metadata"]["labels"] = {"app": "guarded"}
    wait_until_running(sim.kube, sim.kube.create(pod))
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    budget = sim.kube.create(
        manifests.manifest("policy/v1", "PodDisruptionBudget", "keep", namespace, spec=budget)
    )

    pools.delete(pool, actor="test")
    sim.wait(1)
    assert f"{namespace}/guarded" in fresh(machine).message and "disruption budget" in fresh(machine).message
    assert sim.kube.get("Node", machine.node)["spec"]["unschedulable"]
    assert sim.cloud.holdings()["instance"] == 1

    sim.kube.delete(budget)
    sim.until(lambda: "(stopping)" in fresh(machine).message)
    wait_for(lambda: not sim.kube.refresh(pod), "the evicted pod to go")
    sim.remove(pool)
    assert sim.cloud.holdings() == {}


def test_a_growing_pool_buys_just_enough_and_gives_idle_machines_back(sim):
    gpu_class = sim.gpu_class()
    pool = sim.pool(0, gpu_class=gpu_class, max_replicas=5, idle_seconds=300, **EIGHT_GPUS)
    orders = [sim.order(gpu_class, count) for count in (4, 4, 2)]
    sim.until(lambda: {fresh(order).reason for order in orders} == {"MachineComing"})
    orders.append(sim.order(gpu_class, 6))

    sim.until(lambda: {fresh(order).phase for order in orders} == {"Bound"})
    sim.wait(6)
    assert (bought(pool), phases(pool), fresh(pool).replicas) == (2, {"Ready": 2}, 2)

    pools.update(fresh(pool), {"min_replicas": 1}, actor="test")
    for order in orders:
        devices.release(order, actor="test")
    sim.wait(3)
    assert phases(pool) == {"Ready": 2}
    sim.wait(10)
    assert (phases(pool), fresh(pool).replicas, bought(pool)) == ({"Ready": 1}, 1, 2)


def reserve(sim, gpu_class, nodes, **fields):
    NamespaceFactory(tenant=sim.tenant, cluster=sim.cluster, name="default")
    asked = sim.tenant, sim.cluster, gpu_class, "cluster", "default", nodes, 8
    return reservations.create(*asked, actor="test", by_hoster=True, **fields)


def test_a_pool_buys_for_all_of_a_team_in_batches_or_for_none_of_it(sim):
    gpu_class = sim.gpu_class()
    pool = sim.pool(0, gpu_class=gpu_class, max_replicas=2, batch_size=1, idle_seconds=1, **EIGHT_GPUS)
    reservation = reserve(sim, gpu_class, 3)
    sim.wait(5)
    assert bought(pool) == 0

    pools.update(fresh(pool), {"max_replicas": 4}, actor="test")

    sim.until(lambda: fresh(reservation).phase == "Active")
    assert (bought(pool), pool.machines.count()) == (3, 3)


def test_a_booked_machine_is_not_given_back(sim):
    gpu_class = sim.gpu_class()
    pool = sim.ready(2, gpu_class=gpu_class, max_replicas=2, idle_seconds=300, **EIGHT_GPUS)
    tomorrow = sim.clock() + timedelta(days=1)
    booking = reserve(sim, gpu_class, 1, starts_at=tomorrow, ends_at=tomorrow + timedelta(hours=1))

    sim.wait(20)

    assert [machine.node for machine in pool.machines.all()] == fresh(booking).booked_nodes != []


def test_nothing_is_bought_for_a_device_that_would_not_fit_or_is_of_another_class(sim):
    hungry = sim.gpu_class(memory_per_gpu="1Ti", resource_name="example.com/hungry")
    gpu_class, other = sim.gpu_class(), sim.gpu_class(resource_name="example.com/other")
    growing = [sim.pool(0, gpu_class=each, max_replicas=5) for each in (gpu_class, hungry)]
    orders = [sim.order(gpu_class, 2), sim.order(other), sim.order(hungry)]

    sim.wait(1)

    assert [pool.machines.count() for pool in growing] == [0, 0]
    assert "MachineComing" not in {fresh(order).reason for order in orders}


def test_a_real_node_corrects_the_guess_at_what_the_next_one_has_room_for(sim):
    gpu_class = sim.gpu_class(memory_per_gpu="230Gi")
    pool = sim.pool(0, gpu_class=gpu_class, max_replicas=2)
    orders = [sim.order(gpu_class), sim.order(gpu_class)]
    sim.wait(0.5)
    assert not pool.machines.exists()

    pools.update(fresh(pool), {"replicas": 1}, actor="test")

    sim.until(lambda: {fresh(order).phase for order in orders} == {"Bound"})


def test_growth_stops_at_the_spend_cap_and_at_max_replicas(sim):
    gpu_class = sim.gpu_class()
    pool = sim.pool(0, gpu_class=gpu_class, max_replicas=3, max_hourly_spend=Decimal(7))
    orders = [sim.order(gpu_class) for _ in range(4)]
    sim.wait(2)
    assert (phases(pool), fresh(pool).reason) == ({"Ready": 2}, "SpendCap")

    pools.update(fresh(pool), {"max_hourly_spend": None}, actor="test")
    sim.wait(2)

    assert (phases(pool), fresh(pool).reason) == ({"Ready": 3}, "MaxReplicas")
    assert [fresh(order).reason for order in orders] == ["", "", "", "NoCapacity"]


def test_of_two_pools_the_cheaper_that_fits_buys(sim):
    gpu_class = sim.gpu_class()
    large = sim.pool(0, gpu_class=gpu_class, max_replicas=2, **EIGHT_GPUS)
    small = sim.pool(0, gpu_class=gpu_class, max_replicas=2)

    held(sim, gpu_class, 1)
    assert (bought(small), bought(large)) == (1, 0)
    held(sim, gpu_class, 4)
    assert (bought(small), bought(large)) == (1, 1)


def test_a_device_stops_expecting_a_machine_that_is_sold_out(sim):
    sim.cloud.faults.sold_out = True
    gpu_class = sim.gpu_class()
    pool = sim.pool(0, gpu_class=gpu_class, max_replicas=1)
    device = sim.order(gpu_class)

    sim.until(lambda: fresh(pool).reason == "BackingOff")
    sim.wait(1)

    assert (fresh(device).reason, fresh(pool).replicas) == ("NoEligibleNodes", 0)
    assert "not available" in fresh(pool).message


def test_a_pool_that_the_provider_objects_to_says_why_and_goes_on_once_it_is_corrected(sim):
    pool = sim.pool(image="rockylinux-9-x64")
    sim.until(lambda: fresh(pool).reason == "NoQuote")
    assert "is Rocky Linux" in fresh(pool).message

    pools.update(fresh(pool), {"image": "debian-12-x64"}, actor="test")

    sim.until(lambda: phases(pool) == {"Ready": 1}, minutes=3)
    assert reasons(pool) == ["Created", "Updated"]


def test_spot_work_neither_buys_a_machine_nor_keeps_one(sim):
    gpu_class = sim.gpu_class(spot_price_per_gpu_hour=1)
    pool = sim.pool(0, gpu_class=gpu_class, min_replicas=0, max_replicas=2, idle_seconds=600, **EIGHT_GPUS)
    hold = held(sim, gpu_class)
    sim.until(lambda: phases(pool) == {"Ready": 1})
    namespace = NamespaceFactory(tenant=hold.tenant, cluster=hold.cluster).name
    sim.kube.create(manifests.namespace(namespace))
    devices.release(hold, actor="test")
    for name in ("runs", "waits"):
        spot = manifests.pod(name, namespace, {gpu_class.resource_name: 8}, annotations=SPOT)
        sim.kube.create(spot | {"spec": spot["spec"] | {"schedulingGates": [{"name": names.GATE}]}})
    sim.until(lambda: sorted(gpu_class.devices.values_list("phase", flat=True)) == ["Attached", "Pending"])

    sim.until(lambda: "Ready" not in phases(pool))
    sim.wait(1)
    wait_for(lambda: not sim.kube.get("Pod", "runs", namespace))
    sim.until(lambda: not pool.machines.exists())

    assert bought(pool) == 1
