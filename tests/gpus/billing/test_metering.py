import random
from collections import Counter
from datetime import timedelta
from decimal import Decimal

import pytest

from gpus.allocation import devices
from gpus.billing import prices, summaries
from gpus.inventory import classes
from gpus.models import GPUDevice, UsageRecord
from tenants import tenancy
from tests.world import ACTOR, pod, vmi

LOST_GRACE = 300


class Tally:
    """Counts GPU-seconds as time passes, from what it did itself. It never reads the ledger's phases."""

    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.list_price, self.own_price = Decimal("2.5"), None
        self.gpu = world.gpu_class(price_per_gpu_hour=self.list_price)
        self.node, self.is_up = world.node("n1", self.gpu, 1000, cpu=1000), True
        self.holds, self.pods, self.names = {}, {}, (f"w{number}" for number in range(1000))
        self.seconds, self.cost = Counter(), Decimal(0)

    def elapse(self, seconds):
        self.world.clock.now += timedelta(seconds=seconds)
        if self.is_up:
            in_use = sum(count for _, count, _ in self.pods.values())
            total = sum(hold.count for hold in self.holds.values()) + sum(
                n for _, n, hold in self.pods.values() if not hold
            )
            self.seconds += Counter(in_use=in_use * seconds, idle=(total - in_use) * seconds)
            self.cost += total * seconds * (self.own_price or self.list_price)

    def order(self):
        name = next(self.names)
        self.holds[name] = self.world.order(self.gpu, self.random.randint(1, 4), name)
        self.world.run_pass()

    def idle_holds(self):
        return sorted(self.holds.keys() - {hold for _, _, hold in self.pods.values()})

    def release(self):
        if idle := self.idle_holds():
            self.world.release(self.holds.pop(self.random.choice(idle)))

    def start(self):
        name, hold = next(self.names), self.random.choice([None, *self.idle_holds()])
        count = self.holds[hold].count if hold else self.random.randint(1, 3)
        self.pods[name] = (
            self.world.start(pod(name, self.holds.get(hold) or {self.gpu: count}))[0],
            count,
            hold,
        )

    def stop(self):
        if self.pods:
            self.world.remove(self.pods.pop(self.random.choice(sorted(self.pods)))[0])
            if self.random.random() < 0.5:
                # No pass runs for a while, and the price changes before one does.
                self.elapse(500)
                self.reprice()
                self.elapse(500)
                self.world.restart()
            self.world.run_pass()

    def lose(self):
        self.world.set_ready(self.node, False)
        self.world.run_pass()
        self.is_up = False
        self.elapse(LOST_GRACE)
        self.elapse(self.random.randint(1, 9000))
        self.world.run_pass()
        self.world.set_ready(self.node, True)
        self.world.run_pass()
        self.is_up = True

    def reprice(self):
        price, own = Decimal(self.random.randint(1, 9999)) / 1000, self.world.tenant.prices.first()
        if self.random.random() < 0.5:
            self.list_price = price
            classes.update(self.gpu, {"price_per_gpu_hour": price}, actor=ACTOR)
        elif own:
            self.own_price = None
            prices.delete(own, actor=ACTOR)
        else:
            self.own_price = price
            prices.create(self.world.tenant, self.gpu, price, actor=ACTOR)


@pytest.mark.parametrize("seed", range(6))
def test_recorded_gpu_seconds_equal_an_independent_tally_and_the_months_add_up(world, seed):
    tally = Tally(world, seed)
    start = world.clock.now
    # Time moves only when the tally counts it.
    world.wait = lambda seconds: None
    for _ in range(45):
        tally.random.choice(
            [
                tally.order,
                tally.start,
                tally.start,
                tally.stop,
                tally.stop,
                tally.release,
                tally.lose,
                tally.reprice,
            ]
        )()
        tally.elapse(tally.random.choice([1, 37, 3600, 500_000]))

    now = world.clock.now
    (whole,) = summaries.summarise(UsageRecord.objects.all(), start, now, [], now)
    months = summaries.summarise(UsageRecord.objects.all(), start, now, ["month"], now)
    assert (whole.in_use.gpu_seconds, whole.held_idle.gpu_seconds) == (
        tally.seconds["in_use"],
        tally.seconds["idle"],
    )
    assert whole.total.cost == round(tally.cost / 3600, 6)
    assert len(months) > 1
    assert summaries.grand_total(months).total == whole.total


def test_on_demand_usage_starts_when_the_pod_is_bound_not_when_it_is_pinned(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    job = world.create(pod("job", {gpu: 1}))
    world.run_pass()
    assert (GPUDevice.objects.get().phase, UsageRecord.objects.count()) == ("Attached", 0)

    world.wait(59.999)
    world.bind(job, "n1")
    world.run_pass()
    assert UsageRecord.objects.get().started_at == world.clock.now


@pytest.mark.parametrize(
    ("steps", "billed"),
    [
        (("bind", "hold"), [("on_demand", 10, 20), ("held", 20, None)]),
        (("hold", "bind"), [("held", 10, None)]),
    ],
)
def test_a_vm_whose_gpus_are_held_before_a_pass_saw_it_start_is_billed_all_its_time(world, steps, billed):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 8)
    world.launcher(world.create(vmi("guest", {gpu: 1})))
    world.run_pass()
    pinned_at = world.clock.now
    actions = {"bind": world.bind_pinned, "hold": lambda: devices.hold(*world.on_demand(), actor=ACTOR)}

    for step in steps:
        world.clock.now += timedelta(seconds=10)
        actions[step]()
    world.wait(10)
    world.run_pass()

    def second(moment):
        return moment and round((moment - pinned_at).total_seconds())

    records = [
        (each.kind, second(each.started_at), second(each.ended_at)) for each in UsageRecord.objects.all()
    ]
    assert sorted((each for each in records if each[1] != each[2]), key=lambda each: each[1]) == billed


def test_a_pod_that_ran_wholly_during_an_outage_is_billed_by_the_clusters_own_timestamps(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    job = world.create(pod("job", {gpu: 1}))
    world.run_pass()
    world.wait(10)
    world.see = lambda obj, see=world.see: see(obj) if obj["status"]["phase"] == "Succeeded" else obj
    world.bind(job, "n1")
    world.wait(3600)
    job["status"]["containerStatuses"] = [{"state": {"terminated": {"finishedAt": world.clock.stamp}}}]
    world.wait(9000)

    world.finish(job)
    world.run_pass()

    record = UsageRecord.objects.get()
    assert (record.ended_at - record.started_at, record.estimated) == (timedelta(hours=1), False)


def test_a_record_outlives_its_device_its_class_and_its_tenant(world):
    gpu = world.gpu_class(price_per_gpu_hour=Decimal(2))
    world.node("n1", gpu, 1)
    hold = world.hold(gpu)
    world.wait(1800)

    world.release(hold)
    classes.delete(gpu, actor=ACTOR)
    world.tenant.namespaces.all().delete()
    tenancy.delete_tenant(world.tenant, actor=ACTOR)

    record = UsageRecord.objects.get()
    assert (record.tenant_name, record.gpu_class, record.device) == ("acme", "l40s", "hold")
    assert summaries.total_of(record, world.clock.now).cost == 1
