"""Whatever happens to a request, the cloud ends with exactly what was asked for, and then with nothing."""

from collections import defaultdict

import msgspec
import pytest

from controlplane.sandbox.digitalocean.faults import Fault
from tests.workers.world import VOLUME, Crash, bought, fresh, phases, reasons
from workers import jobs, schedule
from workers.machines import actions, pools
from workers.models import Machine, Orphan
from workers.providers.digitalocean import DigitalOcean
from workers.terms import Step

WRITES = {
    "create a key": ("POST keys", "import_key_pair"),
    "create a volume": ("POST volumes",),
    "launch": ("POST droplets", "run_instances"),
    "delete an instance": ("DELETE droplets/id", "terminate_instances"),
    "delete a volume": ("DELETE volumes/id",),
    "delete a key": ("DELETE keys/id", "delete_key_pair"),
}


class Saboteur:
    """Spoils the first requests of each kind that each step makes, one way after another."""

    def __init__(self, world, monkeypatch, ways, only=None):
        self.struck, request = defaultdict(list), world.cloud.client.request

        def sabotaged(client, *arguments, **options):
            name = world.cloud.name_request(*arguments, **options)
            done = self.struck[world.working_on, name] if only is None or name in only else ways
            way = ways[len(done)] if len(done) < len(ways) else None
            if way:
                done.append(way)
            if way == "crash before":
                raise Crash
            world.cloud.faults.requests = [Fault(way)] if way not in (None, "crash after") else []
            try:
                return request(client, *arguments, **options)
            finally:
                if way == "crash after":
                    raise Crash

        monkeypatch.setattr(world.cloud.client, "request", sabotaged)

    @property
    def requests(self):
        return {name for _, name in self.struck}


def live_and_die(world, replicas):
    pool = world.pool(replicas, volumes=[VOLUME])
    most = {"instance": replicas, "key": replicas, "volume": replicas * (1 + world.cloud.root_volumes)}

    def is_ready():
        assert world.cloud.holdings()["instance"] <= replicas
        return phases(pool) == {"Ready": replicas}

    world.until(is_ready, minutes=240)
    assert world.cloud.holdings() == most
    world.remove(pool, minutes=240)
    assert (world.cloud.holdings(), world.kube.list("Node"), world.tokens()) == ({}, [], [])
    assert not Orphan.objects.filter(condemned=True).exists()


@pytest.mark.parametrize(
    ("ways", "lag"),
    [
        (["crash before", "crash after"], 0),
        (["crash after"], 200),
        (["throttle", "error", "error_after"], 0),
        (["lost_reply"], 200),
        ([], 280),
    ],
    ids=str,
)
def test_a_pool_converges_when_every_request_of_every_step_is_spoiled(any_world, monkeypatch, ways, lag):
    any_world.cloud.faults.listing_lag_seconds = lag
    saboteur = Saboteur(any_world, monkeypatch, ways)

    live_and_die(any_world, replicas=2)

    creating = {name for write in ("create a key", "launch", "delete an instance") for name in WRITES[write]}
    assert len(saboteur.requests & creating) == 3
    assert len(saboteur.struck) >= 15
    assert any_world.crashes == sum("crash" in way for done in saboteur.struck.values() for way in done)


@pytest.mark.parametrize("way", ["crash before", "crash after"])
@pytest.mark.parametrize("write", ["create a key", "create a volume", "launch"])
def test_a_pool_deleted_while_an_outcome_is_unknown_leaves_nothing(any_world, monkeypatch, write, way):
    if write == "create a volume" and any_world.cloud.root_volumes:
        write = "launch"
        way = {"crash before": "error", "crash after": "lost_reply"}[way]
    any_world.cloud.faults.listing_lag_seconds = 280
    saboteur = Saboteur(any_world, monkeypatch, [way], only=WRITES[write])
    pool = any_world.pool(volumes=[VOLUME])
    any_world.until(lambda: saboteur.requests)

    any_world.remove(pool)

    assert any_world.cloud.holdings() == {}


def test_a_machine_deleted_in_the_middle_of_its_launch_still_records_and_deletes_the_instance(
    world, monkeypatch
):
    launch = DigitalOcean.launch

    def overtaken(provider, request):
        actions.delete(Machine.objects.get(), actor="test")
        pools.delete(pool, actor="test")
        return launch(provider, request)

    monkeypatch.setattr(DigitalOcean, "launch", overtaken)
    pool = world.pool()
    world.until(pool.machines.exclude(external_id="").exists)
    assert phases(pool) == {"Draining": 1}

    world.remove(pool, minutes=3)
    assert world.cloud.holdings() == {}


def test_two_tasks_for_one_machine_launch_once(world, monkeypatch):
    launch = DigitalOcean.launch

    def raced(provider, request):
        machine = Machine.objects.get()
        schedule.wake(machine)
        jobs.run(Machine, machine.pk, world.clock)
        assert fresh(machine).holder == machine.holder
        return launch(provider, request)

    monkeypatch.setattr(DigitalOcean, "launch", raced)

    world.ready()

    assert world.cloud.holdings()["instance"] == 1


def test_a_task_that_outlived_its_lease_cannot_launch(world, monkeypatch):
    pool = world.pool()
    world.until(pool.machines.filter(step=Step.INSTANCE).exists)
    instances, frozen = DigitalOcean.instances, []

    def freezing(provider, region):
        stale = instances(provider, region)
        if not frozen:
            frozen.append(True)
            world.clock.advance(schedule.LEASE.seconds)
            world.work_on(pool.machines.get())
        return stale

    monkeypatch.setattr(DigitalOcean, "instances", freezing)
    world.clock.advance(60)
    world.work_on(pool.machines.get())

    assert frozen and world.cloud.holdings()["instance"] == 1


def test_of_two_instances_for_one_machine_the_one_that_joined_is_kept(world):
    """The first launch stays hidden for longer than gpuplane waits, so a second is sent."""
    world.cloud.faults.listing_lag_seconds = 500
    world.cloud.faults.requests = [Fault("lost_reply", "POST /v2/droplets")]
    pool = world.pool(launch_timeout_seconds=1200)
    world.until(lambda: world.cloud.holdings()["instance"] == 2)
    first = min(world.cloud.account.state.droplets)
    world.cloud.faults.listing_lag_seconds = 0

    world.until(lambda: phases(pool) == {"Ready": 1} and world.cloud.holdings()["instance"] == 1)

    assert pool.machines.get().external_id == first
    assert "DuplicateDeleted" in reasons(pool.machines.get())


def test_launches_that_are_never_answered_fail_the_machine(world):
    world.cloud.faults.requests = [Fault("error", "POST /v2/droplets", times=100)]
    pool = world.pool()

    world.until(lambda: phases(pool) == {"Error": 1})

    assert world.cloud.faults.requests[0].times == 97


def test_a_volume_that_the_launch_did_not_attach_is_attached(world, monkeypatch):
    launch = DigitalOcean.launch
    monkeypatch.setattr(
        DigitalOcean, "launch", lambda p, r: launch(p, msgspec.structs.replace(r, volume_ids=()))
    )

    machine = world.ready(volumes=[VOLUME]).machines.get()

    assert [volume.droplet for volume in world.cloud.account.state.volumes.values()] == [machine.external_id]


def test_100_machines_at_once_stay_inside_digitaloceans_rate_limits(world):
    pool = world.pool(100, batch_size=100, volumes=[VOLUME])
    world.until(lambda: pool.machines.count() == 100)

    world.until(lambda: not pool.machines.exclude(phase="Ready").exists(), minutes=20)

    assert world.cloud.holdings() == {"instance": 100, "volume": 100, "key": 100}
    assert (world.cloud.stand_in.over_limit, bought(pool)) == (0, 100)
