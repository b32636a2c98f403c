"""DRA classes on the real scheduler and claim controller, with Kubernetes' default features."""

from datetime import datetime

import pytest

from clusters.objects import names
from controlplane.sandbox import dra, kubelet, manifests
from tests.gpus.live import device_becomes, held, name_of, next_pass, using, waits
from tests.gpus.live.claims import Driver, refused, scheduler_says
from tests.live import unique, wait_for, wait_until_running

CLAIMS = "count/resourceclaims.resource.k8s.io"
OWN_GATE = [{"name": "example.com/mine"}]


@pytest.fixture
def driver(site):
    return Driver(site)


@pytest.fixture
def nics(site):
    """Another driver, whose devices no class sells."""
    name = f"{unique('nic')}.example.com"
    site.kube.create(dra.device_class(name, dra.has(name)))
    return name


def add_nics(site, nics, node):
    site.kube.create(dra.resource_slice(node, nics, [dra.device(f"nic-{n}", {}) for n in range(4)]))


def test_an_idle_hold_keeps_out_every_kind_of_claim_and_its_owner_needs_only_the_annotation(site, driver):
    kube, node = site.kube, driver.node(2)["spec"]["nodeName"]
    owner, rival = site.tenant(), site.tenant()
    hold = held(site, owner, driver.gpu_class, 2)
    any_card = kube.create(dra.device_class(f"any.{driver.name}", dra.has(driver.name)))
    driver.wait_until_guarded(rival)

    by_template = kube.create(dra.pod("by-template", kube.create(driver.template(rival))))
    kube.create(dra.pod("by-claim", kube.create(driver.claim(rival))))
    kube.create(dra.pod("early", driver.template(rival, name="late")))
    assert "the template late" in waits(rival, "early", "ClaimNotReady")["message"]
    kube.create(driver.template(rival, name="late"))
    other_way = dra.template("other-way", rival.namespace, dra.request(name_of(any_card)))
    kube.create(dra.pod("early-other-way", other_way))
    refused(
        "isn't sold and can reach GPUs that are", kube.create, dra.pod("other-way", kube.create(other_way))
    )

    for name in ("by-template", "by-claim", "early"):
        waits(rival, name, "NoCapacity")
    assert name_of(any_card) in waits(rival, "early-other-way", "InvalidRequest")["message"]
    assert driver.allocated() == []

    mine = kube.create(manifests.pod("mine", owner.namespace, annotations=using(hold)))
    assert wait_until_running(kube, mine)["spec"]["nodeName"] == node
    assert driver.allocated(owner.namespace) == [(node, "gpu-0"), (node, "gpu-1")]
    device_becomes(site, hold, phase="Attached")

    kube.delete(mine)
    device_becomes(site, hold, phase="Bound")
    wait_for(lambda: not kube.list("ResourceClaim", owner.namespace), "its claim to go with it")
    next_pass(site)
    assert driver.allocated() == []

    owner.api.delete(f"gpu-devices/{hold['id']}")
    wait_until_running(kube, by_template)


@pytest.mark.parametrize("kind", ["template", "claim"])
def test_one_that_is_swapped_for_gpus_behind_a_pod_that_passed_untouched_gets_none(site, driver, nics, kind):
    kube, node = site.kube, driver.node(1)["spec"]["nodeName"]
    rival = site.tenant()
    hold = held(site, site.tenant(), driver.gpu_class)
    driver.wait_until_guarded(rival)
    harmless = kube.create(getattr(dra, kind)("gpus", rival.namespace, dra.request(nics)))
    # While this stands, Kubernetes can make no claim from a template.
    quota = manifests.manifest("v1", "ResourceQuota", "none", rival.namespace, spec={"hard": {CLAIMS: "0"}})
    if kind == "template":
        kube.create(quota)
        wait_for(lambda: kube.refresh(quota)["status"]["used"])
    sly = kube.create(dra.pod("sly", harmless, schedulingGates=OWN_GATE))
    assert sly["spec"]["schedulingGates"] == OWN_GATE

    kube.delete(harmless)
    kube.create(getattr(driver, kind)(rival))
    kube.delete(quota)
    wait_for(lambda: driver.name in str(kube.list("ResourceClaim", rival.namespace)), "the new claim")
    kube.patch(sly, {"spec": {"schedulingGates": None}})

    scheduler_says(kube, sly, "gpuplane has not given this pod")
    assert "create it again" in waits(rival, "sly", "InvalidRequest")["message"]
    assert (driver.allocated(), driver.tally(node)["held_idle"]) == ([], 1)
    device_becomes(site, hold, phase="Bound")


def test_a_claim_that_is_swapped_for_a_larger_one_after_the_gate_costs_its_pod_and_no_hold(site, driver):
    kube, node = site.kube, driver.node(2)["spec"]["nodeName"]
    rival = site.tenant()
    hold = held(site, site.tenant(), driver.gpu_class)
    driver.wait_until_guarded(rival)
    never = dra.request(driver.name, 1, f"device.attributes['{driver.name}'].type.size() == 0")
    stuck = kube.create(dra.claim("gpus", rival.namespace, never))
    sly = kube.create(dra.pod("sly", stuck))
    scheduler_says(kube, sly, "cannot allocate")
    larger = driver.claim(rival, 2)
    cleared = kube.refresh(stuck)["metadata"]["annotations"]

    site.processes["placement"].pause()
    kube.delete(stuck)
    refused(
        "Only gpuplane may set",
        kube.create,
        larger | {"metadata": larger["metadata"] | {"annotations": cleared}},
    )
    kube.create(larger)
    scheduler_says(kube, sly, "gpuplane has not given this pod")
    site.processes["placement"].resume()

    wait_for(lambda: not kube.refresh(sly), "its pod to be deleted")
    wait_for(lambda: (driver.tally(node)["free"], driver.allocated()) == (1, []))
    device_becomes(site, hold, phase="Bound")


def test_an_annotated_pod_that_comes_before_its_template_gets_its_holds_cards_once(site, driver):
    kube, node, tenant = site.kube, driver.node(4)["spec"]["nodeName"], site.tenant()
    hold = held(site, tenant, driver.gpu_class, 2)
    driver.wait_until_guarded(tenant)
    early = kube.create(dra.pod("early", driver.template(tenant, 2), annotations=using(hold)))

    kube.create(driver.template(tenant, 2))

    wait_until_running(kube, early)
    device_becomes(site, hold, phase="Attached")
    assert (len(driver.allocated()), driver.tally(node)["free"]) == (2, 2)


def test_the_check_names_the_cards_that_no_class_covers(site, driver):
    node = name_of(site.kube.create(manifests.node(unique("node"))))
    site.kube.create(dra.resource_slice(node, driver.name, dra.cards(3, "Other")))

    report = site.product.manage("cluster", "check", "sandbox")

    assert f"No class covers 3 devices of the DRA driver {driver.name}, on {node}." in report


def test_a_shared_claim_is_billed_once_until_its_last_pod_ends(site, driver):
    kube, tenant = site.kube, site.tenant()
    for _ in range(2):
        driver.node(2)
    site.api.post("quotas", tenant=tenant.name, limit=2)
    driver.wait_until_guarded(tenant)
    claim = kube.create(driver.claim(tenant, 2))

    pods = [kube.create(dra.pod(name, claim)) for name in "abc"]
    (node,) = {wait_until_running(kube, pod)["spec"]["nodeName"] for pod in pods}
    (device,) = tenant.api.list("gpu-devices")
    assert (device["count"], len(driver.allocated()), driver.tally(node)["in_use"]) == (2, 2, 2)
    refused("keeps its finalizer", kube.patch, claim, {"metadata": {"finalizers": None}})

    gone = set()
    while len(gone) < len(pods):
        user = wait_for(
            lambda: {tenant.api.get(f"gpu-devices/{device['id']}")["attached_to"]["name"]} - gone
        ).pop()
        wait_for(
            lambda user=user: f"{tenant.namespace}/{user}'" in str(tenant.api.list("usage")),
            "its time to be recorded",
        )
        assert [each["id"] for each in tenant.api.list("gpu-devices")] == [device["id"]]
        kubelet.finish(kube, pods["abc".index(user)])
        gone.add(user)

    wait_for(lambda: not tenant.api.list("gpu-devices") and not driver.allocated())
    records = sorted(tenant.api.list("usage"), key=lambda each: datetime.fromisoformat(each["started_at"]))
    assert [each["count"] for each in records] == [2, 2, 2]
    assert [each["ended_at"] for each in records[:-1]] == [each["started_at"] for each in records[1:]]
    assert records[-1]["ended_at"]


def test_claims_that_are_not_for_gpus_pass_untouched_even_for_a_suspended_tenant(site, driver, nics):
    kube, tenant = site.kube, site.tenant()
    add_nics(site, nics, driver.node(1)["spec"]["nodeName"])
    driver.wait_until_guarded(tenant)
    site.api.patch(f"tenants/{tenant.name}", suspended=True)
    one, everything = dra.request(nics), dra.request(nics, allocationMode="All")
    late = dra.template("late", tenant.namespace, one)

    plain = kube.create(dra.pod("plain", kube.create(dra.claim("nics", tenant.namespace, everything))))
    assert not (plain["spec"].get("schedulingGates") or plain["metadata"].get("annotations"))
    kubelet.finish(kube, wait_until_running(kube, plain))
    early = kube.create(dra.pod("early", late))
    kube.create(late)

    assert "affinity" not in wait_until_running(kube, early)["spec"]
    assert tenant.api.list("gpu-devices") == tenant.api.list("usage") == []
    refused("suspended", kube.create, dra.pod("gpus", kube.create(driver.template(tenant))))


def test_what_cannot_be_counted_is_refused_by_name_and_so_is_a_vm(site, driver):
    kube, tenant = site.kube, site.tenant()
    driver.node(1)
    driver.wait_until_guarded(tenant)
    kube.patch(
        manifests.namespace(tenant.namespace),
        {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}},
    )
    uncountable = {
        "allocationMode: All": dra.request(driver.name, allocationMode="All"),
        "adminAccess": dra.request(driver.name, adminAccess=True),
        "firstAvailable": {
            "name": "gpus",
            "firstAvailable": [{"name": "one", "deviceClassName": driver.name}],
        },
    }

    for field, request in uncountable.items():
        template = kube.create(dra.template(unique("odd"), tenant.namespace, request))
        refused(f"uses {field}", kube.create, dra.pod("odd", template))
    claims = [dra.entry(kube.create(driver.template(tenant)))]
    for guest in (manifests.vm, manifests.vmi):
        refused("sold only to pods", kube.create, guest("guest", tenant.namespace, resourceClaims=claims))


def test_a_worker_pool_and_a_group_run_on_it_and_spot_work_gives_way(site):
    driver, kube = Driver(site, spot_price_per_gpu_hour="1"), site.kube
    tenant, borrower = site.tenant(), site.tenant()
    driver.node(3)
    driver.wait_until_guarded(tenant)
    shared = kube.create(driver.claim(borrower, 3))
    spot = [kube.create(dra.pod(name, shared, annotations={names.SPOT: "true"})) for name in "ab"]
    for pod in spot:
        wait_until_running(kube, pod)

    where = {"namespace": tenant.namespace, "gpu_class": driver.gpu_class["name"]}
    pool = tenant.api.post(
        "worker-pools", name="pool", image=manifests.IMAGE, replicas=1, gpus_per_worker=1, **where
    )
    together = {names.GROUP: "job", names.GROUP_SIZE: "2"}
    claims = [dra.entry(kube.create(driver.template(tenant)))]
    kube.create(manifests.job("job", tenant.namespace, pods=2, annotations=together, resourceClaims=claims))

    wait_for(lambda: [each["phase"] for each in tenant.api.list("workloads")] == ["Running"] * 3)
    assert (len(driver.allocated(tenant.namespace)), kube.list("Pod", borrower.namespace)) == (3, [])
    tenant.api.delete(f"worker-pools/{pool['id']}")
    wait_for(lambda: not tenant.api.list("worker-pools"))
