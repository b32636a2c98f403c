"""Room in a quota goes to the oldest waiter that fits, whoever's it is."""

from collections import Counter

import pytest

from gpus.allocation import quotas
from gpus.passes import judging, refusals
from tests.world import ACTOR, owned, pod


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 64)
    return gpu


@pytest.fixture
def quota(world):
    """A parent's, with the children `ann` and `bob`."""
    for name in ("ann", "bob"):
        world.add_tenant(name, parent=world.tenant)
    return world.quota(0)


def queue(world, gpu, job, namespace, pods, gpus=1):
    for number in range(pods):
        world.wait(1)
        world.create(owned(pod(f"{job}-{number}", {gpu: gpus}, namespace=namespace), "Job", job, job))
    settle(world)


def settle(world):
    for _ in range(6):
        world.run_pass()


def started_after_raising(world, quota, limit):
    quotas.update_quota(quota, {"limit": limit}, actor=ACTOR)
    settle(world)
    return Counter(device.attachment.name.split("-")[0] for device in world.on_demand())


def test_a_pod_that_never_fits_gives_its_tenant_no_lead_over_a_sibling(world, gpu, quota):
    queue(world, gpu, "huge", "ann", 1, gpus=8)
    queue(world, gpu, "older", "bob", 2)
    queue(world, gpu, "younger", "ann", 3)

    assert started_after_raising(world, quota, 3) == {"older": 2, "younger": 1}


@pytest.mark.parametrize("namespace", ["ann", "bob"])
@pytest.mark.parametrize(("limit", "expected"), [(6, {"older": 6}), (9, {"older": 7, "younger": 1})])
def test_nothing_younger_passes_those_behind_the_head_of_a_queue(
    world, gpu, quota, monkeypatch, namespace, limit, expected
):
    monkeypatch.setattr(refusals, "HEAD", 2)
    monkeypatch.setattr(judging, "MOST_TOGETHER", 3)
    queue(world, gpu, "older", "ann", 7)
    queue(world, gpu, "younger", namespace, 2, gpus=2)

    assert started_after_raising(world, quota, limit) == expected


def test_a_tenant_that_runs_out_of_checks_keeps_its_turn(world, gpu, quota, monkeypatch):
    monkeypatch.setattr(judging, "CHECKS_PER_TENANT", 2)
    queue(world, gpu, "older", "ann", 5)
    queue(world, gpu, "younger", "bob", 2)

    assert started_after_raising(world, quota, 4) == {"older": 4}


def test_a_sibling_whose_every_check_is_a_refusal_holds_nobody_up(world, gpu, quota, monkeypatch):
    monkeypatch.setattr(judging, "CHECKS_PER_TENANT", 2)
    for gpus in range(2, 8):
        queue(world, gpu, f"large{gpus}", "ann", 1, gpus)
    queue(world, gpu, "small", "bob", 1)

    quotas.update_quota(quota, {"limit": 1}, actor=ACTOR)
    world.run_pass()

    assert [device.attachment.name for device in world.on_demand()] == ["small-0"]
