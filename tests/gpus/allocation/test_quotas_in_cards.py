"""A quota for all classes counts cards, and that of one class counts its units."""

from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from msgspec.structs import replace

from core.errors import Refusal
from gpus.allocation import class_changes, quota_checks, quota_lines, quotas
from gpus.domain.quota_arithmetic import Line
from gpus.domain.timelines import NEVER
from gpus.inventory import classes
from tests.api import client_of
from tests.world import ACTOR, owned, pod

SEVENTH = Decimal("0.142857")


@pytest.fixture
def mig(world):
    mig = world.gpu_class("mig", gpu_fraction=SEVENTH)
    world.node("sliced", mig, 56)
    return mig


@pytest.fixture
def whole(world):
    whole = world.gpu_class("whole")
    world.node("plain", whole, 8)
    return whole


def refusal_of(world, gpu_class, count):
    with pytest.raises(Refusal) as refused:
        world.order(gpu_class, count, "refused")
    return refused.value.message


def test_seven_sevenths_fill_a_card_exactly(world, mig, whole):
    quota = world.quota(2)
    world.order(whole, 1)
    for number in range(7):
        world.order(mig, 1, f"slice-{number}")

    (standing,) = quotas.standings([quota])
    assert (standing.used, type(standing.used), standing.remaining, standing.is_over) == (2, int, 0, False)
    assert "2 used, and 0.14 more of mig" in refusal_of(world, mig, 1)


def test_a_refusal_explains_the_parts(world, mig, whole):
    world.quota(2)
    world.order(mig, 13)

    assert refusal_of(world, mig, 2) == (
        "The quota of acme for all classes is 2 GPUs: 1.86 used, and 0.29 more of mig asked for. "
        "It counts cards, and 1 mig GPU is 1/7 of a card. Release some, or ask for a higher quota."
    )
    assert refusal_of(world, whole, 1) == (
        "The quota of acme for all classes is 2 GPUs: 1.86 used, and 1 more of whole asked for. "
        "It counts cards, and some GPUs in use are parts of one. Release some, or ask for a higher quota."
    )


def test_releasing_is_not_advised_where_it_would_not_help(world, whole):
    world.quota(2)

    assert refusal_of(world, whole, 3).endswith(
        "for. That is more than the whole quota, so ask for a higher one."
    )


def test_the_quota_of_one_class_counts_its_units(world, mig):
    world.quota(1)
    world.quota(3, mig)
    world.order(mig, 3)

    assert refusal_of(world, mig, 1) == (
        "The quota of acme for mig is 3 GPUs: 3 used, and 1 more asked for. Release some, or ask for a higher quota."
    )


def test_what_can_start_is_in_units_of_each_class(world, mig, whole):
    world.quota(2)
    world.hold(mig, 3)

    listed = client_of(world.tenant).list("gpu-classes")

    assert {each["name"]: each["availability"][0]["can_start"] for each in listed} == {"mig": 11, "whole": 1}


def test_the_api_rounds_use_up_and_what_remains_down(world, mig):
    world.quota(4)
    world.quota(20, mig)
    world.hold(mig, 3)
    world.reserve(mig, 1, 8, hours=(2, 4))

    fields = ("used", "used_exactly", "booked", "remaining")
    found = {q["gpu_class"]: [q[name] for name in fields] for q in client_of(world.tenant).list("quotas")}

    assert found == {None: [1, "0.428571", 2, 2], "mig": [3, "3.00", 8, 9]}


def test_a_booking_leaves_open_what_its_cards_do_not_take(world, mig):
    world.quota(2)
    booking = world.reserve(mig, 1, 8, hours=(2, 4))
    line, now = quota_lines.line_of_booking(booking), world.clock.now

    def openings(count):
        return quota_checks.openings([world.tenant], Line("held", *line[1:4], count))

    assert openings(6) == [(now, NEVER)]
    assert openings(7) == [(now, now + timedelta(hours=2)), (now + timedelta(hours=4), NEVER)]


def test_a_forecast_spends_cards_of_one_quota_and_units_of_the_other(world, mig, whole):
    total, of_class = world.quota(2), world.quota(20, mig)
    device = replace(world.order(mig, 1).as_plain(), provisional=True)
    headroom = quotas.headroom_for([device], [mig.pk, whole.pk])

    assert [headroom.allows([replace(device, count=count)]) for count in (13, 14)] == [True, False]
    headroom.spend([replace(device, gpu_class_id=whole.pk), replace(device, count=2)])
    assert headroom.left == {total.pk: Fraction(4, 7), of_class.pk: 17}


def test_a_waiting_pod_starts_once_its_class_counts_for_less(world, whole):
    world.quota(1)
    world.create(owned(pod("job", {whole: 2}), "ReplicaSet"))
    world.run_pass()
    before = quotas.circumstances([world.tenant.pk])
    assert world.workload("job").reason == "QuotaExceeded"

    classes.update(whole, {"gpu_fraction": Decimal("0.5")}, actor=ACTOR)

    assert quotas.circumstances([world.tenant.pk]) != before
    world.run_pass()
    assert [(each.count, each.node) for each in world.tenant.devices.all()] == [(2, "plain")]


def test_more_cards_than_the_limit_are_out_of_reach(world, mig, whole):
    world.quota(1)
    asks = [{mig.offer: 7}, {mig.offer: 8}, {whole.offer: 1}, {whole.offer: 1, mig.offer: 1}]

    assert [class_changes.is_out_of_reach(world.tenant.pk, ask) for ask in asks] == [False, True, False, True]


def test_a_class_of_whole_cards_that_the_quota_never_allows_gives_way_to_slices(world):
    shared = {"resource_name": "example.com/gpu"}
    for name, price, fraction in (("whole", 1, 1), ("shared", 2, Decimal("0.25"))):
        labels = {"card": name}
        gpu = world.gpu_class(
            name, **shared, node_selector=labels, price_per_gpu_hour=Decimal(price), gpu_fraction=fraction
        )
        world.node(name, gpu, 8, labels=labels)
    world.quota(1)

    job, _ = world.start(pod("job", {gpu: 2}))

    assert job["spec"]["nodeName"] == "shared"


def test_only_a_quota_for_all_classes_that_may_be_full_makes_the_check_read_the_classes(world, mig):
    def reads():
        with CaptureQueriesContext(connection) as queries:
            quota_checks.check([world.tenant], [Line("held", world.tenant.pk, world.cluster.pk, mig.pk, 1)])
        return sum('FROM "gpus_gpuclass"' in query["sql"] for query in queries)

    world.quota(4, mig)
    assert reads() == 0
    world.order(mig, 1)
    world.quota(1)
    assert reads() == 1
