"""A namespace changes hands under its workloads."""

import pytest

from clusters import namespaces
from gpus.models import Attachment, Claim, UsageRecord
from tests.world import ACTOR, pod, vm, vmi

pytestmark = pytest.mark.both_sources


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    return gpu


@pytest.fixture
def heir(world):
    return world.add_tenant("globex")


def hand_over(world, heir=None):
    world.wait(10)
    namespaces.unassign(world.tenant.namespaces.get(), actor=ACTOR)
    if heir:
        namespaces.assign(heir, world.cluster, "acme", actor=ACTOR)


def payers():
    return list(UsageRecord.objects.exclude(workload="").order_by("pk").values_list("tenant_name", flat=True))


@pytest.mark.parametrize(("limit", "reason", "paid_by"), [(0, "QuotaExceeded", []), (1, "", ["globex"])])
def test_a_waiting_pod_is_judged_again_as_the_new_tenants(world, gpu, heir, limit, reason, paid_by):
    world.quota(limit, tenant=heir)
    blocker = world.hold(gpu)
    world.start(pod("waiter", {gpu: 1}))
    hand_over(world, heir)
    world.release(blocker)
    world.settle()

    row = world.workload("waiter")
    assert (row.tenant, row.reason, payers()) == (heir, reason, paid_by)


def test_a_waiting_pod_of_a_namespace_with_no_tenant_gets_nothing_and_an_event_says_why(world, gpu, heir):
    world.create(pod("waiter", {gpu: 1}))
    hand_over(world)
    plan = world.run_pass()

    row = world.workload("waiter")
    assert (plan.pins, plan.ungate, world.on_demand()) == ([], [], [])
    assert (row.tenant, row.reason, row.announced) == (None, "NoTenant", True)

    namespaces.assign(heir, world.cluster, "acme", actor=ACTOR)
    world.settle()
    assert (world.fresh(row).tenant, row.phase) == (heir, "Running")


def test_a_waiting_pod_of_a_namespace_that_is_exempted_is_let_through_at_nobodys_cost(world, gpu):
    world.create(pod("waiter", {gpu: 1}))
    hand_over(world)
    type(world.cluster).objects.update(exempt_namespaces=["acme"])
    plan = world.run_pass()

    assert ([each.name for each in plan.ungate], plan.pins, world.on_demand()) == (["waiter"], [], [])


@pytest.mark.parametrize("is_pinned", [False, True])
def test_the_former_tenants_hold_is_freed_and_hidden_from_a_pod_at_the_gate(world, gpu, heir, is_pinned):
    hold = world.hold(gpu)
    world.create(pod("waiter", hold))
    if is_pinned:
        world.run_pass()
    hand_over(world, heir)
    plan = world.run_pass()

    row = world.workload("waiter")
    assert (world.fresh(hold).phase, hold.attachment, plan.pins) == ("Bound", None, [])
    assert (row.tenant, row.reason, row.devices) == (heir, "DeviceUnavailable", [])


def test_a_pod_that_is_past_the_gate_and_not_bound_is_deleted_before_the_hold_is_freed(world, gpu, heir):
    hold = world.hold(gpu)
    late = world.create(pod("late", hold))
    world.run_pass()
    late["spec"]["schedulingGates"] = []
    world.see(late)
    hand_over(world, heir)

    for _ in range(2):
        assert [each.name for each in world.run_pass().delete] == ["late"]
    row = world.workload("late")
    assert (row.tenant, row.reason, row.devices, world.fresh(hold).phase) == (
        heir,
        "TakenBack",
        [],
        "Attached",
    )

    world.remove(late)
    world.run_pass()
    assert world.fresh(hold).phase == "Bound"


def test_a_pod_that_was_admitted_and_has_not_shown_yet_loses_its_attachment(world, gpu, heir):
    world.admit(pod("slow", {gpu: 1}))
    hand_over(world, heir)
    world.run_pass()

    assert not Attachment.objects.exists()


def test_a_running_pod_runs_on_and_its_bill_changes_hands_at_one_instant(world, gpu, heir):
    hold = world.hold(gpu)
    world.start(pod("job", hold))
    world.node("n2", gpu, 1)
    hand_over(world, heir)
    plan = world.run_pass()

    before, after = UsageRecord.objects.exclude(workload="").order_by("started_at")
    assert (before.ended_at, after.started_at, after.tenant_name) == (*[world.clock.now] * 2, "globex")
    assert (world.fresh(hold).phase, hold.node, plan.delete, plan.evict) == ("Bound", "n2", [], [])
    assert world.workload("job").tenant == heir and hold.name not in world.workload("job").devices


def test_a_hold_whose_gpus_go_with_the_pod_is_not_billed_until_it_has_others(world, gpu, heir):
    hold = world.hold(gpu)
    world.start(pod("job", hold))
    hand_over(world, heir)
    world.run_pass()

    assert (world.fresh(hold).phase, UsageRecord.objects.get(ended_at=None).tenant_name) == ("Lost", "globex")


@pytest.mark.parametrize("why", ["no new tenant", "it is ending"])
def test_the_tenant_that_started_a_pod_pays_on_if(world, gpu, heir, why):
    job, _ = world.start(pod("job", {gpu: 1}))
    if why == "it is ending":
        job["metadata"]["deletionTimestamp"] = world.clock.stamp
        world.see(job)
    hand_over(world, heir if why == "it is ending" else None)
    world.run_pass()

    assert UsageRecord.objects.get(ended_at=None).tenant_name == "acme"


@pytest.mark.parametrize("has_launcher", [False, True])
def test_a_vm_of_the_old_name_has_nothing_of_the_former_tenants(world, heir, has_launcher):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 2)
    hold = world.hold(gpu, for_vm="acme/guest")
    world.create(vm("guest", {gpu: 1}))
    guest = world.create(vmi("guest", {gpu: 1}))
    if has_launcher:
        world.launcher(guest)
    hand_over(world, heir)
    world.run_pass()
    if not has_launcher:
        assert world.workload("guest").devices == []
        world.launcher(guest)
    world.settle()

    (own,) = world.on_demand()
    assert (world.workload("guest").tenant, world.workload("guest").devices) == (heir, [own.name])
    assert (world.fresh(hold).phase, payers(), Claim.objects.get().tenant) == ("Bound", ["globex"], heir)
