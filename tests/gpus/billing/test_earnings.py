"""What borrowers pay, lenders earn and owners pay."""

from collections import Counter
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from clusters.objects import facts, names, reading
from gpus.allocation import devices
from gpus.billing import prices
from gpus.inventory import classes
from gpus.models import Earning, GPUDevice, UsageRecord
from tests.gpus.planner import kubelet
from tests.gpus.planner.histories import ARGUMENTS, CONTAINERS, History
from tests.spot import TERMS
from tests.world import ACTOR, temporary_world, vmi


def spans(model, price, since, **where):
    """Each record's seconds from `since`, its GPUs and its price."""
    rows = model.objects.filter(**where).order_by("started_at", "pk")
    return [
        (*(at and round((at - since).total_seconds()) for at in times), count, amount)
        for *times, count, amount in rows.values_list("started_at", "ended_at", "count", price)
    ]


def earned(since):
    return spans(Earning, "credit_per_gpu_hour", since)


def paid(since, kind):
    return spans(UsageRecord, "price_per_gpu_hour", since, kind=kind)


@pytest.fixture
def hold(world, market):
    """All of the node, with 4 of its GPUs borrowed from now on."""
    hold = world.hold(market.gpu, 8, lend=True)
    market.borrower = market.spot("cheap", 4)
    return hold


def test_the_lender_keeps_paying_and_earns_its_share_until_the_borrower_has_gone(world, market, hold):
    since = world.clock.now
    world.wait(100)
    market.lend(hold, False)
    world.wait(20)
    market.victims_go()

    assert paid(since, "spot") == [(0, 120, 4, 1)]
    assert earned(since) == [(0, 120, 4, Decimal("0.4"))]
    assert paid(since, "held") == [(-1, None, 8, 3)]


def test_an_end_that_is_seen_late_ends_the_earning_when_it_happened(world, market, hold):
    since = world.clock.now
    world.wait(100)
    kubelet.report(
        world, market.borrower, phase="Succeeded", containerStatuses=[kubelet.ended(world.clock.stamp)]
    )
    world.wait(3600)
    world.settle()

    assert [each[:2] for each in (*paid(since, "spot"), *earned(since))] == [(0, 100)] * 2


def test_a_hold_that_expired_while_no_pass_ran_earns_only_until_then(world, market, hold):
    since = world.clock.now
    devices.update(hold, {"expires_at": since + timedelta(seconds=100)}, actor=ACTOR)
    world.wait(3600)
    world.settle()

    assert (earned(since), paid(since, "spot")) == ([(0, 100, 4, Decimal("0.4"))], [(0, None, 4, 1)])


def test_new_terms_apply_from_now_and_a_withdrawn_price_lasts_through_the_notice(world, market, hold):
    since = world.clock.now
    prices.create(market.globex, market.gpu, Decimal("0.1"), actor=ACTOR)
    for terms in (
        {"price_per_gpu_hour": 9},
        {"spot_price_per_gpu_hour": 2},
        {"spot_price_per_gpu_hour": None},
    ):
        world.wait(100)
        classes.update(market.gpu, terms, actor=ACTOR)
    world.settle()
    world.wait(30)
    market.victims_go()

    assert paid(since, "spot") == [(0, 200, 4, 1), (200, 300, 4, 2), (300, 330, 4, 2)]
    assert [each[3] for each in earned(since)] == [Decimal("0.4"), Decimal("0.8"), Decimal("0.8")]


def test_usage_says_what_kind_it_is(world):
    gpu = world.gpu_class(mode="passthrough", **TERMS)
    world.node("n1", gpu, 8)
    world.start(vmi("guest", {gpu: 1}))
    world.wait(10)
    devices.hold(world.on_demand()[0], actor=ACTOR)
    world.reserve(gpu, 1, 1)
    world.reserve(gpu, 1, 1, hours=(0, 1))

    kinds = UsageRecord.objects.order_by("started_at", "kind").values_list("kind", flat=True)
    assert list(kinds) == ["on_demand", "held", "held", "reserved"]


class Tally:
    """What everyone should pay and earn, from the pods in the cluster and the holds as the API shows them."""

    def __init__(self, history):
        self.history, self.world = history, history.world
        self.owed, self.rates, self.loans, self.since = Counter(), Counter(), {}, history.world.clock.now

    def look(self):
        self.owed.update(
            {
                key: rate * (self.world.clock.now - self.since) // timedelta(microseconds=1)
                for key, rate in self.rates.items()
            }
        )
        self.rates, self.since = Counter(), self.world.clock.now
        terms = self.history.classes["plain"]
        if terms.spot_price_per_gpu_hour is not None:
            self.spot_price, self.share = terms.spot_price_per_gpu_hour, terms.lender_share
        for node in self.history.objects("Node"):
            self._look_at(reading.read(facts.Node, node), terms.price_per_gpu_hour)

    def _look_at(self, node, price):
        pods = [
            p for obj in self.history.objects("Pod") if (p := reading.read(facts.Pod, obj)).node == node.name
        ]
        holds = list(
            GPUDevice.objects.filter(type="held", node=node.name).order_by("placed_at", "created_at", "pk")
        )
        idle, unheld, spot = {hold: hold.count for hold in holds}, node.allocatable[CONTAINERS], 0
        unheld -= sum(idle.values())
        for each in pods:
            count = each.requests[CONTAINERS]
            named = self.world.workload(each.name).devices
            if names.SPOT in each.annotations:
                spot += count
                self._charge("spot", each.namespace, count * self.spot_price)
            elif hold := next((hold for hold in holds if hold.name in named), None):
                idle[hold] -= count
            else:
                unheld -= count
                self._charge("on_demand", each.namespace, count * price)
        assert sum(each.requests[CONTAINERS] for each in pods) <= node.allocatable[CONTAINERS]
        if not any(each.name in self.world.api.stops for each in pods):
            borrowed, self.loans[node.name] = max(0, spot - unheld), {}
            for hold in (hold for hold in holds if hold.lend):
                self.loans[node.name][hold] = min(borrowed, idle[hold])
                borrowed -= self.loans[node.name][hold]
            assert not borrowed, "Spot work is on GPUs that are sold and not lent."
        for hold in (hold for hold in holds if hold.reason != "Reclaiming"):
            self._charge("held", hold.tenant.name, hold.count * price)
            self._charge(
                "earned", hold.tenant.name, self.loans[node.name].get(hold, 0) * self.spot_price * self.share
            )

    def _charge(self, kind, tenant, rate):
        self.rates[kind, tenant] += int(rate * 100)


def recorded(now):
    """In the tally's unit: cents an hour times microseconds."""
    found = Counter()
    usage = [(each.kind, each.price_per_gpu_hour, each) for each in UsageRecord.objects.all()]
    for kind, price, each in [*usage, *(("earned", e.credit_per_gpu_hour, e) for e in Earning.objects.all())]:
        time = ((each.ended_at or now) - each.started_at) // timedelta(microseconds=1)
        found[kind, each.tenant_name] += Fraction(price) * 100 * each.count * time
    return +found


OF_MONEY = (
    *("order_and_lend", "order_and_lend", "start_spot_pod", "start_spot_pod", "start_spot_group", "lend"),
    *("start_pod_on_hold", "start_pod", "start_group", "stop", "reprice", "reprice_spot"),
)
steps = st.sampled_from(OF_MONEY).flatmap(lambda name: st.tuples(st.just(name), *ARGUMENTS[name]))


@pytest.mark.long
@given(
    st.integers(1, 2),
    st.lists(st.tuples(steps, st.integers(0, 30), st.integers(1, 100)), min_size=12, max_size=16),
)
def test_over_random_histories_no_gpu_has_two_occupants_and_all_money_equals_a_tally(db, nodes, rounds):
    with temporary_world() as world:
        history = History(world, [("plain", 4, 64)])
        history.reprice(5)
        history.order_and_lend("acme", 4, is_shared=nodes == 2)
        history.start_spot_pod("globex", 2, "none")
        tally = Tally(history)

        def go_on(seconds):
            world.wait_until(
                world.clock.now.replace(microsecond=0), seconds + bool(world.clock.now.microsecond)
            )
            world.settle()
            tally.look()

        go_on(0)
        go_on(10)
        for _ in range(nodes - 1):
            history.add_node(("plain", 4, 64))
        for step, seconds_to_stop, seconds_after in rounds:
            note(step)
            history.take(*step)
            go_on(0)
            while any(obj["metadata"]["name"] in world.api.stops for obj in history.objects("Pod")):
                go_on(seconds_to_stop)
                world.obey_deletions()
                go_on(0)
            go_on(seconds_after)

        assert recorded(world.clock.now) == +tally.owed
        assert tally.owed["earned", "acme"]
