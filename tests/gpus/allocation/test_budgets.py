"""What a budget counts, tells, blocks and stops."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from core import jobs
from core.errors import Forbidden
from gpus import tasks  # noqa: F401 - It registers the job.
from gpus.allocation import reservations
from gpus.models import Budget
from tenants import tenancy
from tests.api import answer, changing_nothing, client_of, detail, person, refusal
from tests.factories import UsageFactory
from tests.world import ACTOR, Refused, nodes_of, owned, pod, vm, vmi

HOUR = 3600
FEBRUARY = datetime(2026, 2, 1, tzinfo=UTC)


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class(price_per_gpu_hour=Decimal(2), reserved_price_per_gpu_hour=Decimal(1))
    for name in ("n1", "n2"):
        world.node(name, gpu, 8)
    return gpu


@pytest.fixture
def budget(world, hoster):
    def make(amount, action="block", period="month", tenant="acme", **more):
        made = hoster.create("budgets", tenant=tenant, amount=amount, period=period, action=action, **more)
        return Budget.objects.get(pk=made["id"])

    return make


def look(world):
    """What beat does for the budgets that are due, and then the passes."""
    for each in jobs.due(Budget, world.clock.now):
        jobs.run(Budget, each.pk, lambda: world.clock.now)
    world.settle()


def figures(hoster, budget, *fields):
    shown = hoster.read(f"budgets/{budget.pk}")
    return tuple(shown[field] for field in fields or ("spent", "committed", "remaining"))


def test_it_counts_the_children_up_to_now_and_forecasts_its_end(world, hoster, gpu, budget):
    world.wait_until(datetime(2026, 1, 30, 13, tzinfo=UTC), -0.001)
    world.hold(gpu, 2, tenant=world.add_tenant("labs", parent=world.tenant))
    world.hold(gpu, 8, tenant=world.add_tenant("globex"))
    world.wait_until(datetime(2026, 1, 30, 14, tzinfo=UTC))
    monthly, prepaid, ample = budget(20), budget(20, period="prepaid"), budget(900, "notify")
    world.wait(HOUR)

    assert figures(hoster, monthly, "spent", "remaining", "runs_out_at") == (
        "8.00",
        "12.00",
        "2026-01-30T18:00:00Z",
    )
    assert figures(hoster, prepaid, "spent", "remaining", "runs_out_at") == (
        "4.00",
        "16.00",
        "2026-01-30T19:00:00Z",
    )
    assert figures(hoster, ample, "runs_out_at") == (None,)
    look(world)
    assert figures(hoster, monthly) == ("8.00", "0.00", "12.00")


def test_each_threshold_and_the_end_are_told_once_and_on_time_and_a_new_month_starts_afresh(
    world, gpu, budget
):
    world.hold(gpu, 8)
    watched, start, told = budget(1, "notify", thresholds=[80, "50%"]), world.clock.now, {}
    while world.clock.now < start + timedelta(seconds=300):
        world.wait_until(world.fresh(watched).due_at)
        look(world)
        told.setdefault(len(world.told(watched)), round((world.clock.now - start).total_seconds()))

    assert list(told.values()) == pytest.approx([0, 112.5, 180, 225], abs=1)
    assert world.told(watched) == ["Created", "BudgetThreshold", "BudgetThreshold", "BudgetExceeded"]
    assert world.order(gpu, name="still-allowed")

    for seconds in (1, 120):
        world.wait_until(FEBRUARY, seconds)
        look(world)
    assert world.told(watched)[4:] == ["BudgetRestored", "BudgetThreshold"]


def test_a_spent_budget_refuses_at_once_with_no_job_and_a_top_up_lets_through_at_once(
    world, hoster, gpu, budget
):
    guests = world.gpu_class("guests", "passthrough")
    running, _ = world.start(pod("running", {gpu: 4}))
    capped, acme = budget(8), client_of(world.tenant)
    world.wait(HOUR + 1)

    refused = acme.post("gpu-devices", name="more", gpu_class="l40s", count=1)
    assert refusal(refused) == (403, "budget_exceeded", None)
    assert acme.read("gpu-classes/l40s")["availability"][0]["can_start"] == 0
    for obj in (pod("bare", {gpu: 1}), vm("guest", {guests: 1})):
        with pytest.raises(Refused, match="The monthly budget of acme is spent"):
            world.admit(obj)
    waiting, _ = world.start(owned(pod("waiting", {gpu: 1}), "Job"))
    assert (world.reasons(running, waiting), world.api.stops) == (["", "BudgetExceeded"], {})

    answer(hoster.post(f"budgets/{capped.pk}/top-up", amount="5"))
    acme.create("gpu-devices", name="more", gpu_class="l40s", count=1)
    world.settle()
    assert all(nodes_of(running, waiting))


def test_an_order_that_was_waiting_gets_no_node_while_the_budget_is_spent(world, hoster, gpu, budget):
    holds = [world.hold(gpu, 8, name) for name in ("a", "b")]
    waiting, capped = world.order(gpu), budget(8)
    world.wait(HOUR)
    look(world)
    world.release(holds[0])
    world.run_pass()
    assert (world.fresh(waiting).phase, waiting.reason) == ("Pending", "BudgetExceeded")

    hoster.delete(f"budgets/{capped.pk}")
    world.run_pass()
    assert world.fresh(waiting).phase == "Bound"


def test_stop_takes_back_all_but_a_commitment_in_which_work_still_starts(world, hoster, gpu, budget):
    booking = world.reserve(gpu, 1, hours=(0, 10))
    inside, _ = world.start(pod("inside", {gpu: 4}))
    hold = world.hold(gpu, 2)
    world.start(pod("outside", hold))
    neighbour = world.hold(gpu, 2, tenant=world.add_tenant("globex"))
    capped = budget(84, "stop")
    world.wait(HOUR - 60)
    look(world)
    assert not world.api.stops

    world.wait(61)
    look(world)
    assert list(world.api.stops) == ["outside"]
    world.obey_deletions()
    late, over = (world.start(pod(name, {gpu: 4}))[0] for name in ("late", "overflowing"))
    world.wait(60)
    look(world)

    assert (world.fresh(hold), world.fresh(neighbour).phase, world.fresh(booking).phase) == (
        None,
        "Bound",
        "Active",
    )
    assert world.reasons(inside, late, over) == ["", "", "BudgetExceeded"]
    assert nodes_of(late, over) == [*nodes_of(inside), None]
    assert (list(world.api.stops), figures(hoster, capped, "exceeded")) == (["outside"], (True,))


def test_a_commitment_must_fit_in_each_month_that_it_reaches_into(world, hoster, gpu, budget):
    """January has 36 hours left."""
    monthly = budget(300)
    with pytest.raises(Forbidden, match=r"300.00 USD left in February 2026, and this would cost 512.00 USD"):
        world.reserve(gpu, 1, hours=(0, 100))
    booking = world.reserve(gpu, 1, hours=(6, 60))
    assert figures(hoster, monthly) == ("0.00", "240.00", "60.00")

    with pytest.raises(Forbidden, match=r"60.00 USD left in January 2026"):
        world.reserve(gpu, 1, hours=(6, 16))
    with pytest.raises(Forbidden, match=r"108.00 USD left in February 2026"):
        reservations.update(
            booking, {"ends_at": booking.ends_at + timedelta(hours=14)}, actor=ACTOR, by_hoster=False
        )


def test_a_month_that_is_spent_does_not_keep_a_tenant_from_booking_the_next(world, gpu, budget):
    UsageFactory(tenant=world.tenant, started_at=world.clock.now - timedelta(days=9), hours=60)
    assert budget(100).is_spent

    assert world.reserve(gpu, 1, hours=(48, 50)).phase == "Booked"


def test_a_prepaid_total_outlasts_months_and_children_and_follows_adjustments(world, hoster, gpu, budget):
    prepaid, child = (
        budget(100, period="prepaid"),
        tenancy.create_tenant(name="labs", parent=world.tenant, actor=ACTOR),
    )
    UsageFactory(tenant=child, started_at=world.clock.now, hours=50)
    tenancy.delete_tenant(child, actor=ACTOR)
    world.wait_until(FEBRUARY, 40 * 24 * HOUR)
    look(world)
    assert figures(hoster, prepaid, "spent", "exceeded") == ("100.00", True)

    hoster.create("adjustments", tenant="acme", amount="-30", description="Goodwill")
    look(world)
    assert (figures(hoster, prepaid), world.told(prepaid)[-1]) == (
        ("70.00", "0.00", "30.00"),
        "BudgetRestored",
    )


def test_a_child_is_refused_by_its_parents_budget_without_learning_its_figures(world, gpu, budget):
    child = client_of(world.add_tenant("labs", parent=world.tenant))
    budget(77)
    window = {"ends_at": world.clock.now + timedelta(hours=20), "nodes": 1, "gpus_per_node": 8}

    said = detail(child.post("reservations", name="a", gpu_class="l40s", namespace="labs", **window))

    assert said.startswith("The monthly budget of a parent tenant has less left")
    assert child.list("budgets") == []


def test_an_owner_changes_its_own_limits_and_never_the_hosters(world, budget):
    hosters = budget(10)
    owner, member = (
        client_of(world.tenant, role, made_by=person(world.tenant, role)) for role in ("owner", "member")
    )
    own = owner.create("budgets", amount="5", period="month", action="block")

    assert owner.change(f"budgets/{own['id']}", amount="50")["set_by_tenant"]
    for response in (
        owner.patch(f"budgets/{hosters.pk}", amount="99"),
        owner.post(f"budgets/{hosters.pk}/top-up", amount="1"),
        owner.delete(f"budgets/{hosters.pk}"),
    ):
        assert refusal(response) == (403, "set_by_hoster", None)
    assert member.patch(f"budgets/{own['id']}", amount="1").status_code == 403


def test_a_top_up_that_is_sent_again_warns_as_it_did_at_first(world, hoster, gpu, budget):
    world.hold(gpu, 8)
    path, key = f"budgets/{budget(1).pk}/top-up", {"Idempotency-Key": "payment-1"}
    world.wait(HOUR)

    first, again = (hoster.request("POST", path, {"amount": 1}, headers=key) for _ in "12")

    assert answer(first)["warnings"][0].startswith("It is spent already.")
    assert (answer(again), again["Warning"]) == (answer(first), first["Warning"])


def test_a_top_up_that_is_sent_again_is_added_once(hoster, budget):
    path, key = f"budgets/{budget(10).pk}/top-up", {"Idempotency-Key": "payment-1"}

    assert [answer(hoster.request("POST", path, {"amount": 5}, headers=key))["amount"] for _ in "12"] == [
        "15.00"
    ] * 2
    for amount in ("0", "-1", "0.001", "99999999999"):
        assert refusal(hoster.post(path, amount=amount))[::2] == (400, "amount")


@pytest.mark.parametrize(
    ("field", "value"),
    [("amount", "-1"), ("amount", "1.001"), ("period", "week"), ("action", "kill")]
    + [
        ("thresholds", each)
        for each in ([0.8], [0], [101], "80", {"a": 1}, [True], [*range(1, 12)], None, "", {})
    ],
)
def test_a_bad_budget_is_refused_by_name(hoster, acme, field, value):
    response = hoster.post(
        "budgets", **{"tenant": "acme", "amount": 1, "period": "month", "action": "block", field: value}
    )

    assert refusal(response)[::2] == (400, field)


def test_a_tenants_own_limit_touches_no_child_and_costs_nobody_a_new_snapshot(world, gpu):
    child, acme = world.add_tenant("labs", parent=world.tenant), client_of(world.tenant)
    held = world.hold(gpu, tenant=child)
    acme.create("budgets", amount="0", period="month", action="stop")

    assert not world.run_pass().full
    look(world)
    assert (world.fresh(held).phase, world.hold(gpu, name="more", tenant=child).phase) == ("Bound", "Bound")


def test_a_vm_is_written_and_started_inside_a_commitment_but_kept_from_becoming_a_hold(world, hoster, budget):
    booked, other = (
        world.gpu_class(name, "passthrough", price_per_gpu_hour=1) for name in ("booked", "other")
    )
    world.node("n1", booked, 8), world.node("n2", other, 1)
    world.reserve(booked, 1, hours=(0, 10))
    world.start(vmi("running", {other: 1}))
    (device,) = world.on_demand()
    budget(0)

    world.create(vm("inside", {booked: 2}))
    _, launcher = world.start(vmi("inside", {booked: 2}))

    assert nodes_of(launcher) == ["n1"]
    assert refusal(hoster.post(f"gpu-devices/{device.pk}/hold")) == (403, "budget_exceeded", None)


def test_a_blocked_tenant_can_shorten_a_hold_and_write_its_vm_but_not_extend_it(world, budget):
    guests, acme, now = world.gpu_class("guests", "passthrough"), client_of(world.tenant), world.clock.now
    world.node("n1", guests, 1)
    hold = world.hold(guests, for_vm="acme/desk", expires_at=now + timedelta(hours=2))
    budget(0)

    for later in (now + timedelta(days=300), None):
        assert refusal(acme.patch(f"gpu-devices/{hold.pk}", expires_at=later)) == (
            403,
            "budget_exceeded",
            None,
        )
    acme.change(f"gpu-devices/{hold.pk}", expires_at=now + timedelta(hours=1))
    desk = world.create(vm("desk", {guests: 1}))
    world.start(owned(vmi("desk", {guests: 1}), "VirtualMachine", "desk", desk["metadata"]["uid"]))
    assert world.workload("desk").reason == "BudgetExceeded"


def test_a_change_has_a_dry_run_that_says_whether_it_would_stop_work(hoster, budget):
    path = f"budgets/{budget(10).pk}"
    with changing_nothing():
        dry = hoster.request("PATCH", path, {"amount": 0, "action": "stop"}, query={"dry_run": "true"})

    assert "GPU work is stopped" in answer(dry)["warnings"][0]


def test_a_budget_that_just_covers_a_commitment_is_exceeded_once(world, gpu, budget):
    prepaid = budget(8, period="prepaid", thresholds=[])
    world.reserve(gpu, 1, hours=(0, 1))
    for _ in range(8):
        world.wait(207.7)
        look(world)

    assert world.told(prepaid) == ["Created", "BudgetExceeded"]
