"""A start that fits even under a rough sum skips the exact count. The sum must never be the smaller."""

from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import Conflict
from gpus.allocation import quota_checks, quota_lines, quotas
from gpus.domain import quota_arithmetic
from gpus.domain.quota_arithmetic import Line
from tests.gpus.passes.counting import calls_of
from tests.world import pod, vm

ONE, OTHER = UUID(int=1), UUID(int=2)
lines = st.builds(
    Line,
    kind=st.sampled_from(["held", "shared", "live", "claim"]),
    tenant_id=st.just(ONE),
    cluster_id=st.just(ONE),
    gpu_class_id=st.just(ONE),
    gpus=st.integers(-8, 8),
    owner=st.sampled_from(["", "acme", "vm/acme/a", "pool/acme/b"]),
    start=st.sampled_from([None, ONE, OTHER]),
)


@given(st.lists(lines, max_size=8))
def test_lines_never_count_as_more_than_those_that_add(some):
    assert quota_arithmetic.used(some)[ONE][ONE] <= sum(max(0, line.gpus) for line in some)


def test_the_sum_has_every_kind_of_row_of_each_tenant(world):
    pods, vms = world.gpu_class(), world.gpu_class("a100", "passthrough")
    world.node("n1", pods, 8)
    globex = world.add_tenant("globex")
    world.order(pods, 1)
    world.create(pod("job", {pods: 2}))
    world.create(vm("guest", {vms: 3}))
    world.reserve(pods, 1, 4, tenant=globex, hours=(1, 2))

    assert quota_lines.ceilings({world.tenant.pk}) == {pods.pk: 3, vms.pk: 3}
    assert quota_lines.ceilings({world.tenant.pk, globex.pk}) == {pods.pk: 7, vms.pk: 3}


def test_the_exact_count_is_left_to_starts_that_may_pass_the_quota(world, monkeypatch):
    gpu = world.gpu_class()
    world.quota(3)
    calls = calls_of(monkeypatch, (quota_checks, "lines_of"))

    world.order(gpu, 3)
    assert not calls
    with pytest.raises(Conflict, match="3 used"):
        world.order(gpu, 1, "more")


def test_a_quotas_standing_takes_no_look_at_other_tenants_bookings(world, monkeypatch):
    gpu, globex = world.gpu_class(), world.add_tenant("globex")
    world.node("n1", gpu, 8)
    both = [world.quota(8), world.quota(8, tenant=globex)]
    for hour in (1, 2, 3):
        world.reserve(gpu, 1, hour, tenant=globex, hours=(hour, hour + 1))
    calls = calls_of(monkeypatch, (quota_arithmetic, "total"))

    assert [(each.used, each.booked) for each in quotas.standings(both)] == [(0, 0), (0, 3)]
    assert calls["total"] == 1 + 4
