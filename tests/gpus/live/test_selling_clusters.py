"""Shared holds, groups, the fair queue and bookings, with the real scheduler and Job controller."""

import itertools
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from clusters.mirror import kind_of
from clusters.objects import names
from clusters.objects.facts.groups import POD_GROUPS, Marker
from controlplane.sandbox import kubelet, manifests
from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.installation import Installation
from controlplane.sandbox.kube import KubeError
from controlplane.sandbox.kubevirt.definitions import definition
from tests import markers
from tests.gpus.live import (
    device_becomes,
    guarded,
    held,
    name_of,
    next_pass,
    order,
    reservation_becomes,
    reserve,
    units,
    waits,
)
from tests.live import SHORT_GRACES, wait_for, wait_until_running

CLEARING = 8
SETTINGS = SHORT_GRACES | {
    "GPUPLANE_PATIENCE_SECONDS": "2",
    "GPUPLANE_RESERVATION_CLEARING_SECONDS": str(CLEARING),
    "GPUPLANE_LEASE_SECONDS": "5",
}


@pytest.fixture(scope="module")
def product(sandbox_folder):
    folder = sandbox_folder("clusters")
    with ControlPlane(folder) as cluster, Installation(folder, cluster, env=SETTINGS) as installation:
        yield installation


@pytest.fixture
def gpu(site):
    gpu = site.gpu_class(
        fabric_label="example.com/net", price_per_gpu_hour="3", reserved_price_per_gpu_hour="2"
    )
    yield gpu
    for reservation in site.api.list("reservations", gpu_class=gpu["name"]):
        site.api.delete(f"reservations/{reservation['id']}")


@pytest.fixture
def tenant(site, gpu):
    tenant = site.tenant()
    guarded(site, tenant, gpu)
    return tenant


def fleet(site, gpu, fabrics, gpus=8):
    return [site.node(gpu, gpus, labels={"example.com/net": f"fabric-{each}"}) for each in fabrics]


def running(site, tenant, count, labels=""):
    def pods():
        found = site.kube.list("Pod", tenant.namespace, labels=labels, fields="status.phase=Running")
        assert len(found) == count
        return found

    return wait_for(pods, f"{count} running pods")


def are_gated(site, pods):
    return all(site.kube.refresh(pod)["spec"].get("schedulingGates") for pod in pods)


def group(name, size):
    return {names.GROUP: name, names.GROUP_SIZE: str(size)}


def window(start, end):
    return {"starts_at": start.isoformat(), "ends_at": end.isoformat()}


def from_now(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def spans(tenant):
    records = tenant.api.list("usage")
    return [[at and datetime.fromisoformat(at) for at in (r["started_at"], r["ended_at"])] for r in records]


def test_an_unchanged_job_runs_inside_its_namespaces_holds_and_is_billed_once(site, gpu, tenant):
    fleet(site, gpu, "aaaaaa")
    site.api.post("quotas", tenant=tenant.name, limit=24)
    holds = [held(site, tenant, gpu, 8, name=f"hold-{n}", for_namespace=tenant.namespace) for n in range(3)]

    site.kube.create(manifests.job("train", tenant.namespace, units(gpu, 8), pods=3))

    assert {pod["spec"]["nodeName"] for pod in running(site, tenant, 3)} == {hold["node"] for hold in holds}

    def is_billed_once():
        records = [each for each in tenant.api.list("usage") if not each["ended_at"]]
        assert sorted((r["device"], r["count"], bool(r["workload"])) for r in records) == [
            (hold["name"], 8, True) for hold in holds
        ]
        return True

    wait_for(is_billed_once)
    assert {each["device"] for each in tenant.api.list("usage")} == {hold["name"] for hold in holds}


def install_pod_groups(site, tenant, marker, sizes):
    """Its kind comes only now, as when a scheduler is installed into a cluster that gpuplane manages."""
    kind = POD_GROUPS[marker]
    resource = kind_of(kind).resource
    site.kube.create(definition(resource.api_version, "PodGroup", []))

    def create(manifest):
        with suppress(KubeError):
            return site.kube.request("POST", resource.path("", tenant.namespace), manifest)

    for name, size in sizes.items():
        wait_for(
            partial(create, markers.pod_group(kind, name, tenant.namespace, size)), "its kind to be served"
        )


# Kubernetes' own marker needs 1.36, and the sandbox's API server drops it. The planner's tests have it.
@pytest.mark.parametrize("marker", [each for each in Marker if each != Marker.KUBERNETES])
def test_racing_groups_never_split(site, gpu, tenant, marker):
    fleet(site, gpu, "aaa")
    if marker in POD_GROUPS:
        install_pod_groups(site, tenant, marker, {"x": 4, "y": 4})
    pods = {"x": [], "y": []}
    for number, name in itertools.product(range(4), pods):
        pod = manifests.pod(f"{name}{number}", tenant.namespace, units(gpu, 4), labels={"job": name})
        pods[name].append(site.kube.create(markers.marked(pod, marker, name, 4)))

    (winner,) = {pod["metadata"]["labels"]["job"] for pod in running(site, tenant, 4)}
    (loser,) = pods.keys() - {winner}
    next_pass(site)
    assert are_gated(site, pods[loser])

    for pod in pods[winner]:
        kubelet.finish(site.kube, pod)
    running(site, tenant, 4, f"job={loser}")


def test_with_a_quota_for_one_one_job_runs_whole_with_its_launcher_and_the_other_takes_nothing(
    site, gpu, tenant
):
    fleet(site, gpu, "aaaa")
    quota = site.api.post("quotas", tenant=tenant.name, limit=24)
    for name in "xy":
        site.kube.create(
            manifests.job(name, tenant.namespace, units(gpu, 4), pods=4, annotations=group(name, 5))
        )
    wait_for(lambda: [each["reason"] for each in tenant.api.list("workloads")] == ["WaitingForGroup"] * 8)
    assert site.api.get(f"quotas/{quota['id']}")["used"] == 0

    for name in "xy":
        site.kube.create(manifests.pod(f"launcher-{name}", tenant.namespace, annotations=group(name, 5)))

    running(site, tenant, 6)
    wait_for(lambda: len(tenant.api.list("workloads", reason="QuotaExceeded")) == 4)
    assert len({each["group"] for each in tenant.api.list("workloads", reason="QuotaExceeded")}) == 1
    assert site.api.get(f"quotas/{quota['id']}")["used"] == 16


def refuse_to_pin(site, pod):
    """Returns what to delete to allow it again."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    check = {"expression": f"object.metadata.name != '{name_of(pod)}'", "message": "Not this one."}
    specs = {
        "ValidatingAdmissionPolicy": {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]},
        "ValidatingAdmissionPolicyBinding": {"policyName": "no-pin", "validationActions": ["Deny"]},
    }
    made = [
        site.kube.create(manifests.manifest("admissionregistration.k8s.io/v1", kind, "no-pin", spec=spec))
        for kind, spec in specs.items()
    ]

    def is_refused():
        try:
            site.kube.patch(pod, {"metadata": {"labels": {"probe": "yes"}}})
        except KubeError as error:
            return "Not this one" in str(error)

    wait_for(is_refused, "the policy to hold")
    return made


def test_a_crash_between_the_commit_and_the_last_pin_gives_no_gpu_of_the_group_to_a_rival(site, gpu, tenant):
    fleet(site, gpu, "aaa")

    def create(name, numbers):
        pods = (
            manifests.pod(f"{name}{n}", tenant.namespace, units(gpu, 8), annotations=group(name, 2))
            for n in numbers
        )
        return [site.kube.create(pod) for pod in pods]

    (unpinned,) = create("x", [0])
    policy = refuse_to_pin(site, unpinned)
    wait_until_running(site.kube, *create("x", [1]))
    site.processes["placement"].kill()
    rivals = create("y", [0, 1])
    for each in policy:
        site.kube.delete(each)
    site.processes["placement"].launch()

    wait_until_running(site.kube, unpinned)
    next_pass(site)
    assert are_gated(site, rivals)


def test_a_failed_members_replacement_goes_before_an_older_order(site, gpu, tenant):
    fleet(site, gpu, "aa")
    site.kube.create(
        manifests.job("train", tenant.namespace, units(gpu, 8), pods=2, annotations=group("train", 2))
    )
    failing, _ = running(site, tenant, 2)
    older = order(site.tenant(), gpu, 8)

    kubelet.finish(site.kube, failing, exit_code=1)

    wait_for(lambda: name_of(failing) not in map(name_of, running(site, tenant, 2)), "its replacement")
    assert site.api.get(f"gpu-devices/{older['id']}")["phase"] == "Pending"


def test_under_an_endless_stream_a_whole_node_order_is_placed_and_a_hopeless_one_blocks_nobody(
    site, gpu, tenant
):
    fleet(site, gpu, "aa", gpus=4)
    for seconds in (3, 5, 7):
        job = manifests.job(
            f"s{seconds}",
            tenant.namespace,
            units(gpu),
            pods=4,
            annotations={kubelet.RUN_SECONDS: str(seconds)},
        )
        job["spec"]["completions"] = 1000
        site.kube.create(job)
    wait_for(
        lambda: (
            tenant.api.list("workloads", reason="NoCapacity")
            or tenant.api.list("workloads", reason="MakingRoom")
        )
    )
    other = site.tenant()
    hopeless, whole = order(other, gpu, 5, "hopeless"), order(other, gpu, 4, "whole")

    device_becomes(site, whole, phase="Bound")

    assert site.api.get(f"gpu-devices/{hopeless['id']}")["reason"] == "NeverFits"
    assert not other.api.list("events", name="hopeless", reason="MakingRoom")


def test_back_to_back_bookings_hand_over_despite_a_long_grace_and_a_disruption_budget(site, gpu, tenant):
    fleet(site, gpu, "aa")
    successor = site.tenant()
    guarded(site, successor, gpu)
    handover = from_now(CLEARING + 12)
    first = reserve(tenant, gpu, 2, ends_at=handover.isoformat(), overflow=False)
    second = reserve(successor, gpu, 2, overflow=False, **window(handover, handover + timedelta(hours=1)))
    reservation_becomes(site, second, phase="Booked")
    stubborn = {"annotations": {kubelet.IGNORE_SIGTERM: ""}, "terminationGracePeriodSeconds": 3600}
    budget = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "old"}}}
    site.kube.create(
        manifests.manifest("policy/v1", "PodDisruptionBudget", "never", tenant.namespace, spec=budget)
    )
    site.kube.create(manifests.deployment("old", tenant.namespace, units(gpu, 8), replicas=2, **stubborn))
    site.kube.create(manifests.job("new", successor.namespace, units(gpu, 8), pods=2))
    running(site, tenant, 2)

    running(site, successor, 2)

    reservation_becomes(site, first, phase="Ended")
    assert not tenant.api.list("events", reason="PutOut")
    assert not successor.api.list("events", reason="AtRisk")
    assert max(end for _, end in spans(tenant)) == handover <= min(start for start, _ in spans(successor))
    assert {each["reason"] for each in tenant.api.list("events", kind="reservation")} >= {
        "EndsSoon",
        "Clearing",
    }


def test_time_in_which_gpuplane_was_down_at_the_start_is_not_billed(site, gpu, tenant):
    fleet(site, gpu, "a")
    site.processes["placement"].kill()
    start = from_now(-60)
    booking = reserve(tenant, gpu, 1, **window(start, from_now(3600)))
    back_at = wait_for(
        lambda: (
            (now := datetime.now(UTC)) > datetime.fromisoformat(booking["created_at"]) + timedelta(seconds=6)
            and now
        )
    )

    site.processes["placement"].launch()

    reservation_becomes(site, booking, phase="Active")
    ((billed_from, _),) = spans(tenant)
    assert billed_from >= back_at


def test_a_dead_booked_node_is_replaced_within_its_fabric_or_both_sides_are_told(site, gpu, tenant):
    nodes = {name_of(node): node for node in fleet(site, gpu, "aaab")}
    booking = reserve(tenant, gpu, 2, same_fabric=True, **window(from_now(3600), from_now(7200)))
    first, second = reservation_becomes(site, booking, phase="Booked")["booked_nodes"]
    (spare,) = set(list(nodes)[:3]) - {first, second}

    site.kube.patch(nodes[first], manifests.readiness(False), "status")
    reservation_becomes(site, booking, booked_nodes=[spare, second], at_risk=False)
    site.kube.delete(nodes[second])
    reservation_becomes(site, booking, at_risk=True, reason="NodeUnavailable")

    assert second in site.api.list("events", object_id=booking["id"], reason="AtRisk")[0]["detail"]
    assert tenant.api.list("events", reason="AtRisk")
    site.kube.create(manifests.pod("early", tenant.namespace, units(gpu, 8), annotations=group("g", 2)))
    waits(tenant, "early", "WaitingForGroup")
    seen = str(
        [
            tenant.api.list(route)
            for route in ("reservations", "events", "gpu-classes", "gpu-devices", "workloads")
        ]
    )
    assert [secret for secret in (*nodes, "fabric-a", "example.com/net") if secret in seen] == []
