"""Failures that were reported of other tools. Each docstring names the report."""

from controlplane.sandbox.digitalocean.faults import Fault
from tests.workers.world import VOLUME, Crash, bought, fresh, phases, reasons
from workers.machines import pools
from workers.providers import errors
from workers.providers.digitalocean import DigitalOcean


def test_deleting_a_machine_that_is_not_ready_deletes_its_droplet(world):
    """gpustack#3406"""
    world.cloud.faults.never_start = True
    pool = world.pool()
    world.until(lambda: world.cloud.holdings()["instance"])

    world.remove(pool)

    assert world.cloud.holdings() == {}


def test_a_failed_create_leaves_no_key_or_volume(world, monkeypatch):
    """gpustack#2976"""

    def refuse(provider, request):
        raise errors.Rejected("The image is too large.")

    monkeypatch.setattr(DigitalOcean, "launch", refuse)
    pool = world.pool(volumes=[VOLUME])
    world.until(lambda: phases(pool) == {"Error": 1})
    assert pool.machines.get().message == "Instance: The image is too large."

    world.until(lambda: fresh(pool).reason == "CircuitOpen" and not pool.machines.exists(), minutes=90)

    assert world.cloud.holdings() == {}


def test_a_crash_during_a_launch_makes_one_instance(any_world, monkeypatch):
    """karpenter#1448"""
    provider = any_world.credential.provider_type
    launch = provider.launch

    def crashing(*arguments):
        launch(*arguments)
        raise Crash

    monkeypatch.setattr(provider, "launch", crashing)
    any_world.cloud.faults.listing_lag_seconds = 240

    any_world.ready()

    assert (any_world.crashes, any_world.cloud.holdings()["instance"]) == (1, 1)


def test_machines_that_can_never_join_are_bought_once_until_a_hoster_retries(world):
    """karpenter-provider-aws#1135"""
    world.cloud.faults.never_join = True
    pool = world.pool(30)

    world.wait(90)

    assert (bought(pool), world.cloud.holdings(), fresh(pool).reason) == (5, {}, "CircuitOpen")
    assert "No Node had joined" in fresh(pool).message
    assert "CircuitOpen" in reasons(pool)
    pools.retry(pool, actor="test")
    world.until(pool.machines.exists, minutes=1)


def test_a_machine_whose_gpus_never_appear_stops_being_billed(world):
    """karpenter-provider-aws#6124"""
    world.cloud.faults.no_gpus = True
    pool = world.pool()
    world.until(lambda: world.cloud.holdings()["instance"])
    machine = pool.machines.get()

    world.until(lambda: not fresh(machine), minutes=30)

    assert machine.external_id not in world.cloud.account.state.droplets


def test_a_node_that_is_ready_before_its_gpus_causes_no_second_purchase(world):
    """autoscaler#1949"""
    world.cloud.faults.no_gpus = True
    gpu_class = world.gpu_class()
    pool = world.pool(0, gpu_class=gpu_class, max_replicas=5)
    device = world.order(gpu_class)
    world.until(lambda: world.kube.list("Node"))

    world.wait(5)
    assert (pool.machines.count(), fresh(device).reason) == (1, "MachineComing")

    world.cloud.faults.no_gpus = False
    world.until(lambda: fresh(device).phase == "Bound")
    assert bought(pool) == 1


def test_a_machine_deleted_during_an_outage_is_kept_until_the_provider_confirms(any_world):
    """dstack#1551"""
    pool = any_world.ready()
    any_world.cloud.faults.requests = [Fault("error", times=10_000)]
    pools.delete(pool, actor="test")

    any_world.wait(30)
    assert (phases(pool), any_world.cloud.holdings()["instance"]) == ({"Deleting": 1}, 1)

    any_world.cloud.faults.requests = []
    any_world.remove(pool)
    assert any_world.cloud.holdings() == {}


def test_an_instance_that_is_not_listed_yet_is_not_gone(any_world):
    """skypilot#4431"""
    any_world.cloud.faults.listing_lag_seconds = 240
    any_world.cloud.faults.never_join = True
    pool = any_world.pool()
    any_world.until(lambda: any_world.cloud.holdings()["instance"])
    any_world.wait(2)
    assert "doesn't show the instance yet" in pool.machines.get().message

    any_world.remove(pool)

    assert (bought(pool), any_world.cloud.holdings()) == (1, {})
