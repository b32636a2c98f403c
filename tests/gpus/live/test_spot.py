"""Spot work and reclaims, with the real API server, scheduler and controllers."""

from datetime import datetime, timedelta

import pytest

from clusters.objects import names
from controlplane.sandbox import kubelet, manifests
from controlplane.sandbox.kube import KubeError
from tests.gpus.live import device_becomes, guarded, held, next_pass, order, units, using, waits
from tests.live import NOTICE, wait_for, wait_until_running
from tests.world import SPOT

TERMS = {"price_per_gpu_hour": "3", "spot_price_per_gpu_hour": "1", "lender_share": "0.5"}


class Sale:
    """One node, all of which the lender holds and lends."""

    def __init__(self, site, mode="container"):
        self.gpu = site.gpu_class(mode, **TERMS)
        self.node = site.node(self.gpu, 2)
        site.kube.patch(self.node, {"metadata": {"annotations": {kubelet.COUNT_DEVICES: ""}}})
        self.lender, self.borrower = site.tenant("lender"), site.tenant("borrower")
        guarded(site, self.borrower, self.gpu)
        self.hold = held(site, self.lender, self.gpu, 2, name="lent-hold", lend=True)


@pytest.fixture
def sale(site):
    return Sale(site)


def spot_pod(site, sale, annotations, **spec):
    built = manifests.pod(
        "guest-job", sale.borrower.namespace, units(sale.gpu, 2), annotations=SPOT | annotations, **spec
    )
    return site.kube.create(built)


def start_owner(site, sale):
    return site.kube.create(manifests.pod("own-job", sale.lender.namespace, annotations=using(sale.hold)))


def time_of(text):
    return datetime.fromisoformat(text)


def everything_for(site, tenant):
    routes = ("gpu-devices", "workloads", "usage", "earnings", "events", "gpu-classes", "incidents", "quotas")
    return str(
        [
            *map(tenant.api.list, routes),
            site.kube.list("Event", tenant.namespace),
            site.kube.list("Pod", tenant.namespace),
        ]
    )


def test_the_owner_starts_after_the_notice_despite_a_long_grace_a_budget_and_a_finalizer(site, sale):
    budget = {"maxUnavailable": 0, "selector": {}}
    site.kube.create(
        manifests.manifest("policy/v1", "PodDisruptionBudget", "never", sale.borrower.namespace, spec=budget)
    )
    victim = wait_until_running(
        site.kube, spot_pod(site, sale, {kubelet.IGNORE_SIGTERM: ""}, terminationGracePeriodSeconds=3600)
    )
    site.kube.patch(victim, {"metadata": {"finalizers": ["example.com/keep"]}})
    device_becomes(site, sale.hold, lent=2)
    (borrowed,) = sale.borrower.api.list("gpu-devices")

    try:
        owner = wait_until_running(site.kube, start_owner(site, sale))
        victim = site.kube.refresh(victim)
        seen_by_borrower = everything_for(site, sale.borrower)
    finally:
        site.kube.patch(victim, {"metadata": {"finalizers": None}})

    (container,) = victim["status"]["containerStatuses"]
    (event,) = site.kube.list("Event", sale.borrower.namespace, fields="reason=Reclaimed")
    assert f"a grace of {NOTICE} s" in event["message"]
    ended = time_of(container["state"]["terminated"]["finishedAt"])
    assert (
        time_of(event["firstTimestamp"]) + timedelta(seconds=NOTICE)
        <= ended
        <= time_of(owner["status"]["startTime"])
    )
    (paid,), (earned,) = sale.borrower.api.list("usage"), sale.lender.api.list("earnings")
    assert (paid["kind"], paid["price_per_gpu_hour"], earned["credit_per_gpu_hour"]) == (
        "spot",
        "1.00",
        "0.50",
    )
    assert (earned["started_at"], earned["ended_at"]) == (paid["started_at"], paid["ended_at"])
    seen_by_lender = everything_for(site, sale.lender)
    assert [each for each in ("borrower", "guest-job", borrowed["id"]) if each in seen_by_lender] == []
    assert [
        each for each in ("lender-", "own-job", "lent-hold", sale.hold["id"]) if each in seen_by_borrower
    ] == []


def test_the_gate_stays_closed_through_a_crash_while_the_borrowers_containers_run(site, sale):
    victim = wait_until_running(site.kube, spot_pod(site, sale, {kubelet.LINGER: "true"}))
    owner = start_owner(site, sale)
    waits(sale.lender, "own-job", "Reclaiming")
    site.processes["placement"].kill()
    site.processes["placement"].launch()
    next_pass(site)

    victim = site.kube.refresh(victim)
    assert victim["metadata"]["deletionGracePeriodSeconds"] == NOTICE
    assert "DisruptionTarget" in [each["type"] for each in victim["status"]["conditions"]]
    assert site.kube.refresh(owner)["spec"]["schedulingGates"]
    kubelet.linger(site.kube, victim, False)
    wait_until_running(site.kube, owner)
    assert len(sale.borrower.api.list("events", reason="Reclaimed")) == 1


def test_a_spot_pool_waits_at_the_gate_while_lending_is_off_and_comes_back_by_itself(site, sale):
    pool = {"name": "workers", "namespace": sale.borrower.namespace, "image": manifests.IMAGE, "replicas": 2}
    sale.borrower.api.post("worker-pools", **pool, gpu_class=sale.gpu["name"], spot=True)
    device_becomes(site, sale.hold, lent=2)

    sale.lender.api.patch(f"gpu-devices/{sale.hold['id']}", lend=False)

    device_becomes(site, sale.hold, lent=0)
    wait_for(lambda: [each["reason"] for each in sale.borrower.api.list("workloads")] == ["NoCapacity"] * 2)
    assert not site.kube.list("Event", sale.borrower.namespace, fields="reason=FailedCreate")
    sale.lender.api.patch(f"gpu-devices/{sale.hold['id']}", lend=True)
    wait_for(lambda: [each["phase"] for each in sale.borrower.api.list("workloads")] == ["Running"] * 2)


def test_a_reclaimed_vm_waits_at_the_gate_with_no_backoff_and_runs_again_when_the_owner_stops(site):
    sale = Sale(site, "passthrough")
    guest = site.kube.create(
        manifests.vm("guest", sale.borrower.namespace, units(sale.gpu, 2), annotations=SPOT)
    )
    wait_until_running(site.kube, guest)

    owner = site.kube.create(manifests.vm("own", sale.lender.namespace, annotations=using(sale.hold)))

    wait_until_running(site.kube, owner)
    assert waits(sale.borrower, "guest", "NoCapacity")["spot"]
    assert "startFailure" not in site.kube.refresh(guest)["status"]
    site.kube.patch(owner, {"spec": {"runStrategy": "Halted"}})
    wait_until_running(site.kube, guest)


def test_an_order_takes_free_gpus_from_a_spot_group_whole(site):
    gpu, tenant = site.gpu_class(**TERMS), site.tenant()
    for _ in range(2):
        site.node(gpu, 2)
    guarded(site, tenant, gpu)
    marks = SPOT | {names.GROUP: "g", names.GROUP_SIZE: "2"}
    site.kube.create(
        manifests.deployment("g", tenant.namespace, units(gpu, 2), replicas=2, annotations=marks)
    )
    wait_for(lambda: len(tenant.api.list("workloads", phase="Running")) == 2)

    hold = order(site.tenant(), gpu, 1)

    device_becomes(site, hold, phase="Bound", reason="")
    wait_for(lambda: [each["reason"] for each in tenant.api.list("workloads")] == ["NoCapacity"] * 2)
    assert len(tenant.api.list("events", reason="Reclaimed")) == 2


def test_the_annotation_of_a_gpu_workload_cant_be_edited(site, sale):
    running = wait_until_running(site.kube, spot_pod(site, sale, {}))

    for value in ("false", None):
        with pytest.raises(KubeError, match="can't change once a GPU workload exists"):
            site.kube.patch(running, {"metadata": {"annotations": {names.SPOT: value}}})
