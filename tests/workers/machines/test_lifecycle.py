import base64
from decimal import Decimal

import pytest

from controlplane.sandbox import manifests
from controlplane.sandbox.digitalocean.faults import Fault
from tenants import events
from tests.workers.world import VOLUME, bought, fresh, phases, reasons
from workers.machines import actions, pools, spend
from workers.models import Machine, ProviderErrorCount
from workers.terms import PROVISIONING, STEPS, Step


def test_a_machine_goes_from_pending_to_ready_one_named_step_per_task(any_world):
    taints = [{"key": "burst", "effect": "NoSchedule"}]
    pool = any_world.pool(
        volumes=[VOLUME, VOLUME | {"mount_path": "/logs"}], labels={"tier": "010"}, taints=taints
    )
    seen = {}

    def is_ready():
        if machine := pool.machines.first():
            assert machine.message.startswith(Step(machine.step).label)
            seen.setdefault(machine.step, machine.phase)
        return "Ready" in seen.values()

    any_world.until(is_ready)

    machine = pool.machines.get()
    assert list(seen) == [*PROVISIONING, Step.IN_SERVICE]
    assert list(dict.fromkeys(seen.values())) == ["Pending", "Provisioning", "Initializing", "Ready"]
    assert reasons(machine) == ["Created", *PROVISIONING]
    assert machine.key_id and machine.external_id and machine.ip_address and len(machine.volume_ids) == 2
    assert any_world.cloud.holdings() == {"instance": 1, "key": 1, "volume": 2 + any_world.cloud.root_volumes}
    node = any_world.kube.get("Node", machine.node)
    assert node["spec"] == {"providerID": machine.provider_id, "taints": taints}
    assert node["metadata"]["labels"]["tier"] == "010"


@pytest.mark.parametrize("step", STEPS)
def test_deleting_a_machine_at_any_step_removes_everything(any_world, step):
    pool = any_world.pool(volumes=[VOLUME])
    if step in PROVISIONING or step == Step.IN_SERVICE:
        any_world.until(pool.machines.filter(step=step).exists)
    else:
        any_world.until(pool.machines.filter(phase="Ready").exists)
        pools.delete(pool, actor="test")
        any_world.until(pool.machines.filter(step=step).exists)

    actions.delete(pool.machines.get(), actor="test")
    any_world.remove(pool)

    assert (any_world.cloud.holdings(), any_world.kube.list("Node"), any_world.tokens()) == ({}, [], [])


def test_a_failed_machine_is_deleted_with_its_instance_volumes_and_key(any_world):
    any_world.cloud.faults.never_join = True
    pool = any_world.pool(volumes=[VOLUME], join_timeout_seconds=30)
    any_world.until(lambda: phases(pool) == {"Error": 1})

    any_world.remove(pool, minutes=5)

    assert (any_world.cloud.holdings(), any_world.tokens()) == ({}, [])


def test_each_machine_has_its_own_short_lived_token_until_it_has_joined(world):
    world.cloud.faults.never_join = True
    pool = world.pool(2)
    world.until(lambda: phases(pool) == {"Initializing": 2})

    secrets = [
        {k: base64.b64decode(v).decode() for k, v in token["data"].items()} for token in world.tokens()
    ]
    assert len({secret["token-secret"] for secret in secrets}) == 2
    world.clock.advance(26 * 60)
    assert all(secret["expiration"] < world.clock().isoformat() for secret in secrets)
    world.clock.advance(-26 * 60)

    world.cloud.faults.never_join = False
    world.until(lambda: phases(pool) == {"Ready": 2})
    assert world.tokens() == []


def test_a_node_with_the_machines_name_and_another_provider_id_is_not_its_node(world):
    pool = world.pool(join_timeout_seconds=60)
    world.until(pool.machines.exists)
    impostor = world.kube.create(manifests.node(pool.machines.get().name, {"nvidia.com/gpu": 1}))

    world.until(lambda: phases(pool) == {"Error": 1})
    world.remove(pool)

    assert world.kube.refresh(impostor)["spec"] == impostor["spec"]


@pytest.mark.parametrize(
    ("fault", "timeout", "words"),
    [
        ("never_start", "launch_timeout_seconds", "Started: The instance was still starting"),
        ("never_join", "join_timeout_seconds", "Node joined: No Node had joined"),
        ("no_gpus", "gpu_timeout_seconds", "advertises no GPU"),
    ],
)
def test_a_machine_fails_at_its_deadline_and_a_retry_resumes_it(world, fault, timeout, words):
    setattr(world.cloud.faults, fault, True)
    pool = world.pool(**{timeout: 120})
    started = world.clock()
    world.until(lambda: phases(pool) == {"Error": 1}, minutes=8)
    machine = pool.machines.get()
    assert words in machine.message
    assert (world.clock() - started).total_seconds() >= 120

    setattr(world.cloud.faults, fault, False)
    actions.retry(machine, actor="test")
    world.until(lambda: fresh(machine).phase == "Ready", minutes=5)
    assert (bought(pool), fresh(pool).failures) == (1, 0)


def test_a_failed_machine_that_comes_good_in_time_is_kept(world):
    world.cloud.faults.no_gpus = True
    pool = world.pool(gpu_timeout_seconds=10)
    world.until(lambda: phases(pool) == {"Error": 1})

    world.cloud.faults.no_gpus = False
    world.until(lambda: phases(pool) == {"Ready": 1})

    assert bought(pool) == 1


def test_a_cluster_that_cannot_be_read_runs_out_no_deadline_and_buys_nothing(world):
    pool = world.pool(join_timeout_seconds=60)
    world.until(pool.machines.filter(step=Step.JOINED).exists)
    world.lose_cluster()
    pools.update(pool, {"replicas": 2}, actor="test")
    world.wait(10)
    assert (phases(pool), fresh(pool).reason) == ({"Initializing": 1}, "ClusterUnreachable")

    world.cluster_is_readable = True
    world.until(lambda: phases(pool) == {"Ready": 2})


def test_a_vanished_machine_is_replaced_and_its_leftovers_are_deleted(any_world):
    pool = any_world.ready(volumes=[VOLUME])
    first, held = pool.machines.get(), any_world.cloud.holdings()

    any_world.cloud.end(first.external_id)
    any_world.until(lambda: not fresh(first) and phases(pool) == {"Ready": 1})

    assert "Vanished" in reasons(first)
    assert any_world.cloud.holdings() == held
    assert [node["metadata"]["name"] for node in any_world.kube.list("Node")] == [pool.machines.get().name]


def test_a_machine_whose_node_stays_broken_is_replaced_and_one_that_blinks_is_not(world):
    pool = world.ready(2, join_timeout_seconds=300)
    broken, blinking = pool.machines.all()
    for machine in (broken, blinking):
        world.kube.patch(world.kube.get("Node", machine.node), manifests.readiness(False), "status")
    world.wait(2)
    world.kube.patch(world.kube.get("Node", blinking.node), manifests.readiness(True), "status")

    world.until(lambda: not fresh(broken) and phases(pool) == {"Ready": 2})

    assert (fresh(blinking).phase, fresh(blinking).deadline) == ("Ready", None)


def test_without_capacity_the_pool_pauses_keeps_nothing_and_tries_again(any_world):
    any_world.cloud.faults.sold_out = True
    pool = any_world.pool(volumes=[VOLUME])
    any_world.until(lambda: fresh(pool).reason == "BackingOff" and not pool.machines.exists())
    assert (any_world.cloud.holdings(), fresh(pool).failures) == ({}, 0)
    assert ProviderErrorCount.objects.get().kind == "NoCapacity"

    any_world.cloud.faults.sold_out = False
    any_world.until(lambda: phases(pool) == {"Ready": 1})


def test_in_observe_mode_a_pool_buys_nothing_and_still_tears_down(world):
    pool = world.ready()
    type(world.cluster).objects.update(mode="observe")
    pools.update(pool, {"replicas": 2}, actor="test")
    world.wait(1)
    assert (phases(pool), fresh(pool).reason) == ({"Ready": 1}, "NotEnforced")

    world.remove(pool)
    assert world.cloud.holdings() == {}


def test_errors_are_retried_ever_more_slowly_and_counted(world):
    world.cloud.faults.requests = [Fault("error", "GET /v2/account/keys/", times=1000)]
    pool = world.pool()

    world.wait(20)

    machine = pool.machines.get()
    assert "500" in machine.message
    assert machine.errors_in_a_row == ProviderErrorCount.objects.get(kind="Unavailable").count <= 10


def test_what_a_machine_cost_outlives_it(world):
    pool = world.ready()
    assert spend.per_hour(Machine.objects.all()) == Decimal("3.39")
    world.clock.advance(7200)
    while_running = spend.so_far(world.clock())["cloud"]

    world.remove(pool)

    assert Decimal("6.78") <= while_running <= spend.so_far(world.clock())["cloud"] < Decimal("7.2")


def test_no_event_or_message_holds_a_secret(world):
    pool = world.pool()
    world.until(pool.machines.filter(step=Step.STARTED).exists)
    machine = pool.machines.get()
    secrets = [
        machine.join_token.open(),
        machine.private_key.open().splitlines()[2],
        world.cloud.stand_in.token,
    ]

    stored = str(
        [*events.Event.objects.values(), *Machine.objects.values(), *type(world.credential).objects.values()]
    )

    assert not [secret for secret in secrets if secret in stored]
