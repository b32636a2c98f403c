"""One real machine, from its purchase to its return. Only its GPUs, their plugin and the cloud's API are stand-ins."""

from datetime import datetime, timedelta
from itertools import chain, pairwise

import pytest

from controlplane.sandbox import manifests
from controlplane.sandbox.installation import Installation
from controlplane.sandbox.kube import KubeError
from controlplane.sandbox.machine import disk
from controlplane.sandbox.machine.cloud import GuestCloud
from controlplane.sandbox.machine.cluster import KubeadmControlPlane
from tests import kubelet_cases
from tests.gpus.live import as_editor, device_becomes, held, next_pass, order, units, using, waits
from tests.kubelet_cases import DEAF, container, has_ended, sidecar
from tests.live import phase_of, wait_for
from tests.machine.fleet import BOOT_SECONDS, CARDS, GRACE, NOTICE, PATIENCE, SETTINGS, Fleet
from tests.world import SPOT

moment = datetime.fromisoformat
SECOND = timedelta(seconds=1)


@pytest.fixture(scope="module")
def bought(sandbox_folder):
    """The fleet once its machine is ready, and the order that it was bought for."""
    folder = sandbox_folder("machine")
    with (
        KubeadmControlPlane(folder) as cluster,
        Installation(folder, cluster, postgresql=True, env=SETTINGS) as product,
        GuestCloud(folder, cluster, disk.build(folder / "disk")) as cloud,
    ):
        fleet = Fleet(product, cloud)
        first = order(fleet.tenant(), fleet.gpu, 8)
        device_becomes(fleet, first, phase="Pending", reason="MachineComing")
        wait_for(lambda: fleet.api.list("machines", phase="Ready"), "the machine", timeout=BOOT_SECONDS)
        yield fleet, device_becomes(fleet, first, phase="Bound")


@pytest.fixture
def fleet(bought):
    """With all eight GPUs free and healthy."""
    bought[0].reset()
    return bought[0]


def running_hold(fleet, count):
    tenant = fleet.customer()
    hold = held(fleet, tenant, fleet.gpu, count)
    pod = fleet.running(fleet.start(tenant, "job", annotations=using(hold)))
    device_becomes(fleet, hold, phase="Attached")
    return tenant, hold, pod


def still_runs(fleet, pod):
    def starts(known):
        return [(each["containerID"], each["state"]) for each in known["status"]["containerStatuses"]]

    return starts(fleet.kube.refresh(pod)) == starts(pod) and pod["metadata"]["name"] in fleet.cards_by_pod()


def ending_of(status):
    return status["state"]["terminated"]


def incident_of(tenant):
    [incident] = wait_for(lambda: tenant.api.list("incidents"), "an incident", timeout=GRACE + PATIENCE)
    return incident


def test_a_waiting_order_is_placed_on_the_machine_that_it_brought(bought):
    fleet, first = bought
    [machine], [node], [droplet] = fleet.api.list("machines"), fleet.kube.list("Node"), fleet.cloud.guests

    assert first["node"] == machine["node"] == node["metadata"]["name"]
    assert node["spec"]["providerID"] == f"digitalocean://{droplet}"
    assert node["status"]["nodeInfo"]["containerRuntimeVersion"].startswith("containerd://")
    assert fleet.guest.shell("findmnt --noheadings --output FSTYPE /data") == "ext4\n"
    assert not fleet.kube.list("Secret", "kube-system", labels="gpuplane.io/machine")


def test_the_real_kubelet_reports_pods_as_its_stand_in_is_held_to(fleet):
    # gpuplane leaves this namespace alone, so a pod there may name its node.
    seen = kubelet_cases.play(fleet.kube, "kube-system", fleet.node_row["name"])

    assert seen == kubelet_cases.SEEN


def test_a_hold_keeps_another_tenant_out_while_no_container_has_its_gpus(fleet):
    (owner, hold, pod), other = running_hold(fleet, 8), fleet.customer()
    intruder = fleet.start(other, "intruder", 1)
    waits(other, "intruder", "NoCapacity")
    assert fleet.cards_by_pod() == {"job": CARDS}

    fleet.kube.delete(pod)

    device_becomes(fleet, hold, phase="Bound")
    next_pass(fleet)
    assert (fleet.cards_by_pod(), phase_of(fleet.kube, intruder)) == ({}, "Pending")
    owner.api.delete(f"gpu-devices/{hold['id']}")
    fleet.running(intruder)
    assert len(fleet.cards_by_pod()["intruder"]) == 1


def test_gpus_change_hands_with_no_rejection_however_a_pod_ends(fleet):
    tenants = [fleet.customer(), fleet.customer()]
    endings = [
        fleet.kube.delete,
        lambda pod: fleet.kube.delete(pod, gracePeriodSeconds=0),
        lambda _: fleet.guest.shell(
            "kill $(grep -ls STAND_IN_CARDS /proc/[0-9]*/environ | cut -d/ -f3) || true"
        ),
    ]
    current = fleet.running(fleet.start(tenants[1], "first", 8, restartPolicy="Never"))

    for turn, end in enumerate(endings * 3):
        tenant, name = tenants[turn % 2], f"turn-{turn}"
        following = fleet.start(tenant, name, 8, restartPolicy="Never")
        waits(tenant, name, "NoCapacity")
        end(current)
        current = fleet.running(following)
        wait_for(lambda name=name: fleet.cards_by_pod() == {name: CARDS}, f"only {name} to have the cards")

    for tenant in tenants:
        assert not fleet.kube.list("Event", tenant.namespace, fields="reason=UnexpectedAdmissionError")
    records = sorted(
        (record for tenant in tenants for record in tenant.api.list("usage")),
        key=lambda each: moment(each["started_at"]),
    )
    assert len(records) == 10
    for earlier, later in pairwise(records):
        assert moment(earlier["ended_at"]) <= moment(later["started_at"])


def test_a_spot_pod_that_ignores_sigterm_is_killed_when_its_notice_ends(fleet):
    lender, borrower = fleet.customer(), fleet.customer()
    hold = held(fleet, lender, fleet.gpu, 8, lend=True)
    deaf = [container(script=DEAF, gpus=units(fleet.gpu, 8))]
    victim = fleet.start(
        borrower, "deaf", annotations=SPOT, containers=deaf, terminationGracePeriodSeconds=3600
    )
    fleet.running(victim)
    # The finalizer keeps its last status for us to read.
    fleet.kube.patch(victim, {"metadata": {"finalizers": ["example.com/keep"]}})

    try:
        owner = fleet.running(fleet.start(lender, "own", annotations=using(hold)))
        ending = ending_of(fleet.kube.refresh(victim)["status"]["containerStatuses"][0])
    finally:
        fleet.kube.patch(victim, {"metadata": {"finalizers": None}})

    [told] = fleet.kube.list("Event", borrower.namespace, fields="reason=Reclaimed")
    due, killed = moment(told["firstTimestamp"]) + NOTICE * SECOND, moment(ending["finishedAt"])
    assert (ending["exitCode"], fleet.cards_by_pod()) == (137, {"own": CARDS})
    # The cluster's times are whole seconds, from two clocks. After 30 more it would be overdue.
    assert due - 2 * SECOND <= killed < due + 30 * SECOND
    assert killed <= moment(owner["status"]["startTime"])


def test_a_stop_that_has_begun_cant_be_shortened_so_its_pod_must_stay_and_pay(fleet):
    tenant = fleet.customer()
    deaf = [container(script=DEAF, gpus=units(fleet.gpu, 8))]
    pod = fleet.running(fleet.start(tenant, "deaf", containers=deaf, terminationGracePeriodSeconds=60))
    kube = as_editor(fleet, tenant)
    kube.delete(pod)
    ends_at = moment(kube.refresh(pod)["metadata"]["deletionTimestamp"])
    wait_for(lambda: fleet.kube.list("Event", tenant.namespace, fields="reason=Killing"))

    kube.delete(pod, gracePeriodSeconds=1)
    with pytest.raises(KubeError, match="can't be deleted by force"):
        kube.delete(pod, gracePeriodSeconds=0)

    [record] = wait_for(
        lambda: [each for each in tenant.api.list("usage") if each["ended_at"]], timeout=PATIENCE
    )
    assert (fleet.cards_by_pod(), moment(record["ended_at"]) >= ends_at - 2 * SECOND) == ({}, True)


def test_a_sidecar_that_outlives_its_pods_work_is_billed_to_its_own_end(fleet):
    tenant = fleet.customer()
    slow = sidecar("trap 'sleep 15; exit' TERM; sleep 86400 & wait", units(fleet.gpu))
    pod = fleet.start(
        tenant,
        "helped",
        initContainers=[slow],
        containers=[container(script="sleep 3")],
        restartPolicy="Never",
    )

    wait_for(lambda: phase_of(fleet.kube, pod) == "Succeeded", timeout=PATIENCE)

    status = fleet.kube.refresh(pod)["status"]
    work, help_ = (ending_of(status[kind][0]) for kind in ("containerStatuses", "initContainerStatuses"))
    [record] = wait_for(lambda: [each for each in tenant.api.list("usage") if each["ended_at"]])
    assert moment(help_["finishedAt"]) - moment(work["finishedAt"]) >= 15 * SECOND
    assert (moment(record["ended_at"]), record["estimated"]) == (moment(help_["finishedAt"]), False)


def test_a_plugin_that_restarts_gives_no_incident_and_a_start_waits_for_it(fleet):
    tenant, _, pod = running_hold(fleet, 4)
    idle = held(fleet, tenant, fleet.gpu, 4, name="idle")

    fleet.guest.shell("systemctl stop stand-in-device-plugin")
    fleet.health_becomes("Degraded")
    late = fleet.start(tenant, "late", annotations=using(idle))
    fleet.guest.shell("systemctl start stand-in-device-plugin")

    fleet.running(late)
    fleet.health_becomes("Healthy")
    assert still_runs(fleet, pod)
    assert sorted(chain(*fleet.cards_by_pod().values())) == CARDS
    assert (tenant.api.list("incidents"), fleet.node_row["quarantined"]) == ([], False)
    assert tenant.api.list("usage", device="hold")[-1]["ended_at"] is None


def test_a_kubelet_that_is_back_before_its_plugin_rejects_a_new_pod_which_is_not_billed(fleet):
    tenant, _, pod = running_hold(fleet, 4)
    fleet.guest.shell("systemctl stop kubelet; systemctl stop stand-in-device-plugin")
    early = fleet.start(tenant, "early", 4)
    wait_for(lambda: fleet.kube.refresh(early)["spec"]["nodeName"])

    fleet.guest.shell("systemctl start kubelet")

    status = wait_for(lambda: has_ended(now := fleet.kube.refresh(early)) and now["status"], timeout=PATIENCE)
    assert (status["reason"], "no healthy devices" in status["message"]) == ("UnexpectedAdmissionError", True)
    fleet.health_becomes("Degraded")
    fleet.guest.shell("systemctl start stand-in-device-plugin")
    fleet.health_becomes("Healthy")
    fleet.running(fleet.start(tenant, "late", 4))
    assert still_runs(fleet, pod)
    records = [each for each in tenant.api.list("usage") if "early" in str(each["workload"])]
    assert sum(float(each["cost"]) for each in records) == 0
    assert tenant.api.list("events", reason="PodRejected")
    assert tenant.api.list("incidents") == []


def test_a_card_that_turns_unhealthy_gives_an_incident_and_its_work_runs_on(fleet):
    tenant, hold, pod = running_hold(fleet, 8)

    fleet.guest.shell("sed -i s/Healthy/Unhealthy/ /run/stand-in-cards/gpu-3")

    assert incident_of(tenant)["cause"] == "GPUsUnhealthy"
    device_becomes(fleet, hold, phase="Attached", degraded=True)
    assert (fleet.node_row["gpus"][fleet.gpu["name"]]["unhealthy"], fleet.node_row["quarantined"]) == (
        1,
        True,
    )
    assert still_runs(fleet, pod)
    fleet.guest.shell("sed -i s/Unhealthy/Healthy/ /run/stand-in-cards/gpu-3")
    device_becomes(fleet, hold, phase="Attached", degraded=False)
    assert (
        wait_for(lambda: incident_of(tenant)["ended_at"])
        and float(incident_of(tenant)["proposed_credit"]) > 0
    )


def test_a_frozen_machine_gives_an_incident_and_is_not_billed_until_it_thaws(fleet):
    tenant, hold, pod = running_hold(fleet, 8)

    fleet.guest.process.pause()

    incident = incident_of(tenant)
    device_becomes(fleet, hold, phase="Lost")
    [node] = fleet.kube.list("Node")
    [ready] = (each for each in node["status"]["conditions"] if each["type"] == "Ready")
    down = moment(ready["lastTransitionTime"])
    assert (ready["status"], incident["cause"], moment(incident["started_at"])) == (
        "Unknown",
        "NodeNotReady",
        down,
    )
    assert moment(tenant.api.list("usage")[-1]["ended_at"]) == down
    fleet.guest.process.resume()
    fleet.health_becomes("Healthy")
    device_becomes(fleet, hold, phase="Attached")
    assert still_runs(fleet, pod)
    resumed = tenant.api.list("usage")[-1]
    assert resumed["ended_at"] is None and moment(resumed["started_at"]) >= down + GRACE * SECOND
    assert incident_of(tenant)["ended_at"]


def test_scaling_down_drains_the_machine_and_leaves_nothing(fleet):
    kube, account, process = fleet.kube, fleet.cloud.account, fleet.guest.process
    bystander = fleet.running(kube.create(manifests.pod("bystander", "default")))
    assert account.droplets and account.volumes and account.keys

    fleet.api.patch(f"machine-pools/{fleet.pool['id']}", idle_seconds=1)

    wait_for(lambda: not fleet.api.list("machines"), "the machine to go", timeout=PATIENCE)
    events = kube.watch("Pod", bystander["metadata"]["resourceVersion"], "default")
    last = next(event["object"]["status"] for event in events if event["type"] == "DELETED")
    assert "EvictionByEvictionAPI" in [each.get("reason") for each in last["conditions"]]
    assert ending_of(last["containerStatuses"][0])["exitCode"] == 143
    assert (account.droplets, account.volumes, account.keys) == ({}, {}, {})
    assert (kube.list("Node"), kube.list("Pod"), fleet.api.list("orphans")) == ([], [], [])
    wait_for(
        lambda: not (process.running or kube.list("Lease", "kube-node-lease") or fleet.api.list("nodes"))
    )
