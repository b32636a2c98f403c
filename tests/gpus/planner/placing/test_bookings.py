from datetime import timedelta
from decimal import Decimal

import pytest

from core.errors import Refusal
from gpus.allocation import devices, quotas, reservations
from gpus.inventory import classes, maintenance
from gpus.models import GPUDevice, Node, UsageRecord
from tests.gpus.planner import usage
from tests.gpus.planner.booking_steps import at, fleet, held_nodes, start
from tests.world import ACTOR, Refused, member, nodes_of, pod

pytestmark = pytest.mark.both_sources

HOUR = timedelta(hours=1)


@pytest.fixture
def gpu(world):
    return world.gpu_class(
        fabric_label="net", price_per_gpu_hour=Decimal(3), reserved_price_per_gpu_hour=Decimal(2)
    )


@pytest.fixture
def globex(world):
    return world.add_tenant("globex")


def extend(reservation, by):
    reservations.update(reservation, {"ends_at": reservation.ends_at + by}, actor=ACTOR, by_hoster=True)


class TestWithoutDates:
    def test_it_waits_like_an_order_and_takes_all_of_its_nodes_or_none(self, world, gpu):
        fleet(world, gpu, "aab")
        blocker = start(world, gpu, "blocker", 5, nodeSelector={"net": "a"})
        reservation = world.reserve(gpu, 2, 4, same_fabric=True)
        assert (reservation.phase, reservation.reason, held_nodes(reservation)) == (
            "Pending",
            "NoCapacity",
            [],
        )

        world.finish(blocker)
        world.run_pass()

        assert (world.fresh(reservation).phase, held_nodes(reservation)) == ("Active", ["a0", "a1"])
        assert {record.price_per_gpu_hour for record in UsageRecord.objects.all()} == {3}

    def test_released_it_ends_with_its_last_workload(self, world, gpu):
        fleet(world, gpu, "aa")
        reservation = world.reserve(gpu, 2)
        inside = start(world, gpu, "inside")
        reservations.release(reservation, actor=ACTOR, by_hoster=False)
        world.run_pass()
        assert (world.fresh(reservation).phase, len(held_nodes(reservation)), world.api.stops) == (
            "Active",
            1,
            {},
        )

        world.finish(inside)
        world.run_pass()
        assert (world.fresh(reservation).phase, reservation.reason, usage.open_records()) == (
            "Ended",
            "Released",
            [],
        )


class TestConfirming:
    def test_only_firm_ends_count(self, world, gpu):
        fleet(world, gpu, "aaaa")
        start(world, gpu, "open")
        world.hold(gpu, 8, "expires", expires_at=world.clock.now + HOUR)
        world.hold(gpu, 8, "stops", expires_at=world.clock.now + HOUR, on_expiry="stop")
        start(world, gpu, "deadline", activeDeadlineSeconds=3600)

        early, large, fitting = (
            world.reserve(gpu, n, hours=h) for n, h in ((1, (0.5, 2)), (3, (2, 3)), (2, (2, 3)))
        )

        assert [each.phase for each in (early, large, fitting)] == ["Rejected", "Rejected", "Booked"]
        assert HOUR < early.earliest_start - early.created_at < HOUR + timedelta(minutes=1)
        assert (large.earliest_start, fitting.booked_nodes) == (None, ["a2", "a3"])

    def test_more_nodes_than_a_fabric_has_never_fit(self, world, gpu):
        fleet(world, gpu, "aab")
        for hours, phase in ((None, "Pending"), ((1, 2), "Rejected")):
            reservation = world.reserve(gpu, 3, hours=hours, same_fabric=True)
            assert (reservation.phase, reservation.reason) == (phase, "NeverFits")
            assert "one fast network" in reservation.message
        assert world.status(gpu).free == 24

    def test_open_ended_work_cannot_take_its_nodes_and_work_that_ends_in_time_can(self, world, gpu):
        fleet(world, gpu, "a")
        world.reserve(gpu, 1, hours=(1, 2))
        order = world.order(gpu, 1, "open", expires_at=world.clock.now + HOUR / 2)
        short = world.order(gpu, 1, "stops", expires_at=world.clock.now + HOUR / 2, on_expiry="stop")
        pods = [start(world, gpu, f"for-{s}", 1, activeDeadlineSeconds=s) for s in (3590, 3500)]

        assert (world.fresh(order).phase, world.fresh(short).phase) == ("Pending", "Bound")
        assert (nodes_of(*pods), Node.objects.get().earmarked) == ([None, "a0"], {"l40s": 6})

    def test_two_bookings_that_follow_each_other_leave_the_rest_of_their_node_free(self, world, gpu):
        fleet(world, gpu, "a")
        for hours in ((0, 1), (1, 2)):
            world.reserve(gpu, 1, 4, hours=hours)

        assert world.status(gpu).free == 4

    def test_the_cpu_that_it_will_set_aside_is_kept_too(self, world):
        gpu = world.gpu_class(cpu_per_gpu="8")
        world.node("n1", gpu, 8, cpu=64)
        world.reserve(gpu, 1, 4, hours=(1, 2))

        assert nodes_of(
            start(world, gpu, "greedy", 1, cpu="33"), start(world, gpu, "modest", 1, cpu="32")
        ) == [None, "n1"]

    def test_no_extension_breaks_it(self, world, gpu):
        fleet(world, gpu, "aa")
        running = world.reserve(gpu, 1, hours=(0, 1))
        hold = world.hold(gpu, 8, expires_at=world.clock.now + HOUR, on_expiry="stop")
        world.reserve(gpu, 2, hours=(2, 3))

        extend(running, HOUR)
        for change in (
            lambda: extend(world.fresh(running), timedelta(seconds=1)),
            *(
                lambda values=values: devices.update(hold, values, actor=ACTOR)
                for values in (
                    {"expires_at": hold.expires_at + HOUR},
                    {"expires_at": None},
                    {"on_expiry": "wait"},
                )
            ),
        ):
            with pytest.raises(Refusal, match="not free from"):
                change()
        devices.update(hold, {"expires_at": hold.expires_at + HOUR / 2}, actor=ACTOR)

    def test_nor_does_one_that_races_the_pass_that_confirms_it(self, world, gpu):
        fleet(world, gpu, "a")
        running = world.reserve(gpu, 1, hours=(0, 1))
        window = {"starts_at": running.ends_at, "ends_at": running.ends_at + HOUR}
        asked = reservations.create(
            world.tenant, world.cluster, gpu, "next", "acme", 1, 8, actor=ACTOR, by_hoster=True, **window
        )

        world.run_pass(before_commit=lambda: extend(running, HOUR / 2))

        assert world.fresh(asked).phase == "Rejected"

    def test_its_machine_is_not_given_back(self, world, gpu):
        fleet(world, gpu, "aa")
        world.reserve(gpu, 1, hours=(1, 2))

        assert [maintenance.retire(world.cluster.pk, name) for name in ("a0", "a1")] == [False, True]


class TestQuota:
    def test_it_holds_at_every_instant(self, world, gpu):
        fleet(world, gpu, "aaaa")
        quota = world.quota(16)
        for hours in ((1, 2), (2, 3)):
            assert world.reserve(gpu, 2, hours=hours).phase == "Booked"

        with pytest.raises(Refusal, match="16 used or booked at"):
            world.reserve(gpu, 1, hours=(0.5, 1.5))
        with pytest.raises(Refusal, match="quota"):
            world.order(gpu, 1)
        (standing,) = quotas.standings([quota])
        assert (standing.used, standing.booked, standing.remaining) == (0, 16, 0)

    def test_work_that_ends_before_a_booking_may_use_its_quota(self, world, gpu):
        other = world.gpu_class("other")
        fleet(world, gpu, "a")
        world.node("n1", other, 8)
        world.quota(8)
        world.reserve(gpu, 1, hours=(1, 2))

        assert nodes_of(world.start(pod("short", {other: 8}, activeDeadlineSeconds=600))[1]) == ["n1"]
        with pytest.raises(Refused, match="quota"):
            world.create(pod("more", {other: 1}, activeDeadlineSeconds=600))


class TestItsCourse:
    def test_it_starts_on_time_and_is_billed_for_its_window_at_its_price(self, world, gpu):
        fleet(world, gpu, "aa")
        booking = world.reserve(gpu, 2, hours=(1, 3), overflow=False)
        pods = [world.create(member(f"m{n}", {gpu: 8}, "train", 2)) for n in range(2)]
        world.settle()
        assert world.reasons(*pods) == ["HoldFull"] * 2
        classes.update(gpu, {"price_per_gpu_hour": 9, "reserved_price_per_gpu_hour": 9}, actor=ACTOR)

        at(world, booking.starts_at, 2)
        assert sorted(nodes_of(*pods)) == ["a0", "a1"]
        for before_its_end in (3600, 600, 120):
            at(world, booking.ends_at, -before_its_end)
        assert world.api.stops == {"m0": 30, "m1": 30}
        world.remove(*pods)
        at(world, booking.ends_at, 2)

        assert usage.gpu_seconds(world.clock.now) == pytest.approx(16 * 7200)
        assert set(UsageRecord.objects.values_list("price_per_gpu_hour", flat=True)) == {2}
        assert world.told(booking) == ["Created", "Booked", "Started", *["EndsSoon"] * 3, "Clearing", "Ended"]
        assert not GPUDevice.objects.exists()

    def test_time_in_which_gpuplane_was_down_at_its_start_or_end_is_not_billed(self, world, gpu):
        fleet(world, gpu, "a")
        booking = world.reserve(gpu, 1, hours=(1, 2))

        at(world, booking.starts_at, 600)
        at(world, booking.ends_at, 600)

        assert usage.gpu_seconds(world.clock.now) == 8 * 3000
        assert world.fresh(booking).ended_at == booking.ends_at

    def test_one_that_is_confirmed_after_its_start_is_billed_from_then(self, world, gpu):
        fleet(world, gpu, "a")
        window = {"starts_at": world.clock.now + timedelta(seconds=2)}
        window["ends_at"] = window["starts_at"] + timedelta(hours=1)
        booking = reservations.create(
            world.tenant, world.cluster, gpu, "soon", "acme", 1, 8, actor=ACTOR, by_hoster=False, **window
        )

        at(world, booking.starts_at, 4)

        assert UsageRecord.objects.get().started_at == booking.starts_at + timedelta(seconds=4)

    def test_one_whose_whole_window_was_missed_costs_nothing(self, world, gpu):
        fleet(world, gpu, "a")
        booking = world.reserve(gpu, 1, hours=(1, 2))

        at(world, booking.ends_at, 1)

        assert (world.fresh(booking).phase, UsageRecord.objects.count()) == ("Ended", 0)

    def test_a_pod_that_outstays_it_pays_its_price_and_the_next_booking_waits_and_is_told(
        self, world, gpu, globex
    ):
        fleet(world, gpu, "a")
        first, second = (
            world.reserve(gpu, 1, hours=(0, 1)),
            world.reserve(gpu, 1, hours=(1, 2), tenant=globex),
        )
        stuck = start(world, gpu, "stuck")

        at(world, first.ends_at, 1)
        assert (world.fresh(first).phase, world.fresh(second).phase, second.at_risk) == (
            "Ended",
            "Booked",
            True,
        )
        overstay = UsageRecord.objects.get(ended_at=None)
        assert (overstay.started_at, overstay.price_per_gpu_hour) == (first.ends_at, 2)

        world.wait(30)
        world.remove(stuck)
        world.run_pass()
        assert (world.fresh(second).phase, second.at_risk) == ("Active", False)
        assert UsageRecord.objects.get(tenant_id=globex.pk).started_at == world.clock.now

    def test_a_pod_that_runs_past_its_deadline_in_a_bookings_way_is_stopped(self, world, gpu):
        fleet(world, gpu, "a")
        booking = world.reserve(gpu, 1, hours=(1, 2))
        start(world, gpu, "late", activeDeadlineSeconds=3400, terminationGracePeriodSeconds=9999)

        at(world, booking.starts_at, -200)
        assert world.api.stops == {}
        at(world, booking.starts_at, -119)
        assert 1 <= world.api.stops["late"] < 119

    def test_so_is_one_whose_end_its_tenants_quota_counted_on(self, world, gpu):
        fleet(world, gpu, "aa")
        world.quota(8)
        booking = world.reserve(gpu, 1, hours=(1, 2))
        elsewhere = {"nodeSelector": {"kubernetes.io/hostname": "a1"}, "terminationGracePeriodSeconds": 9999}
        start(world, gpu, "late", activeDeadlineSeconds=60, **elsewhere)

        at(world, booking.created_at, 186)

        assert world.api.stops == {"late": 1}

    def test_a_pod_that_is_a_moment_late_alarms_nobody(self, world, gpu):
        fleet(world, gpu, "a")
        booking = world.reserve(gpu, 1, hours=(1, 2))
        start(world, gpu, "late", activeDeadlineSeconds=3500)

        at(world, booking.starts_at, -60)

        assert (world.fresh(booking).at_risk, list(world.api.stops)) == (False, ["late"])

    def test_a_hosters_cancellation_stops_its_workloads_and_its_bill(self, world, gpu):
        fleet(world, gpu, "aa")
        running = world.reserve(gpu, 2, hours=(0, 9))
        inside = start(world, gpu, "inside")

        reservations.release(running, actor=ACTOR, by_hoster=True)
        world.run_pass()
        assert (list(world.api.stops), len(held_nodes(running))) == (["inside"], 1)
        world.remove(inside)
        world.run_pass()

        assert (world.fresh(running).phase, running.reason, usage.open_records()) == (
            "Ended",
            "Cancelled",
            [],
        )
