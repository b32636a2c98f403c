"""What counts as a node's fault, and when that is an incident."""

import pytest

from controlplane.sandbox import manifests
from gpus.inventory import health
from gpus.models import Incident, Node, UsageRecord
from tenants.models import Event
from tests.api import client_of
from tests.gpus.planner.observing.faults import GRACE, HOUR, QUIET, XID, later, reasons, row
from tests.world import ACTOR, pod

pytestmark = pytest.mark.both_sources


def test_a_tenant_is_told_without_the_node_and_sees_only_its_own_part(world, gpu):
    node, globex = world.node("secret-node", gpu, 2), world.add_tenant("globex")
    world.start(pod("job", {gpu: 1}))
    world.start(pod("theirs", {gpu: 1}, "globex"))
    world.report(node, "GpuXidError", "True", **XID)
    later(world, HOUR)
    acme = client_of(world.tenant)

    [incident] = acme.list("incidents")

    assert (len(incident["devices"]), incident["proposed_credit"][:5]) == (1, "2.000")
    assert acme.list("gpu-devices")[0]["degraded"] and acme.list("events", reason="Degraded")
    for route in ("incidents", "events", "gpu-devices", "gpu-classes"):
        assert "secret-node" not in acme.get(route).text and globex.name not in acme.get(route).text
    assert acme.get("incidents", node="secret-node").status_code == 400
    assert client_of(world.add_tenant("initech")).list("incidents") == []


@pytest.mark.parametrize(
    ("kind", "status", "reason", "is_fault"),
    [
        ("GpuInforomWatch", "True", "GpuInforomWatchIsNotHealthy", True),
        ("SysLogsXIDError", "True", "", True),
        ("AcceleratedHardwareReady", "False", "NvidiaXID79Error", True),
        ("GpuInforomWatch", "False", "GpuInforomWatchIsHealthy", False),
        ("AcceleratedHardwareReady", "True", "", False),
        ("DiskPressure", "True", "KubeletHasDiskPressure", False),
    ],
)
def test_a_fault_condition_quarantines_at_once_and_an_idle_hold_moves_with_no_gap(
    kind, status, reason, is_fault, world, gpu
):
    node = world.node("n1", gpu, 2)
    hold = world.hold(gpu)
    world.node("spare", gpu, 1)

    world.report(node, kind, status, reason=reason)
    world.run_pass()

    assert (row().quarantined, Incident.objects.count()) == (is_fault, is_fault)
    assert (world.fresh(hold).node, hold.degraded) == ("spare" if is_fault else "n1", False)
    assert UsageRecord.objects.get().ended_at is None and not world.api.patches


def test_the_fault_conditions_are_a_setting(world, gpu, settings):
    settings.GPUPLANE_FAULT_CONDITIONS = [("Fan*", "False", "*")]
    one, other = world.node("n1", gpu, 1), world.node("n2", gpu, 1)
    world.report(one, "FanWorks", "False")
    world.report(other, "GpuXidError", "True", **XID)

    world.run_pass()

    assert [incident.node for incident in Incident.objects.all()] == ["n1"]


def test_a_device_plugin_that_restarts_within_the_grace_is_no_incident(world, gpu):
    node = world.node("n1", gpu, 2)
    hold = world.hold(gpu)
    world.node("spare", gpu, 1)
    told = Event.objects.exclude(tenant=None).count()
    for restart in range(4):
        node["status"] |= manifests.advertising({"cpu": 64, "memory": "1Ti", gpu.resource_name: 0})["status"]
        world.see(node)
        later(world, GRACE - 1)
        node["status"] |= manifests.advertising({"cpu": 64, "memory": "1Ti", gpu.resource_name: 2})["status"]
        world.see(node)
        later(world, QUIET if restart % 2 else 1)

    assert (Incident.objects.count(), row().quarantined, world.fresh(hold).node) == (0, False, "n1")
    assert Event.objects.exclude(tenant=None).count() == told


@pytest.mark.parametrize("cause", ["NodeNotReady", "GPUsUnhealthy"])
def test_short_faults_add_up_to_one_incident_that_ends_with_the_last_of_them(cause, world, gpu):
    node = world.node("n1", gpu, 2)
    hold = world.hold(gpu, 2)
    world.start(pod("job", hold))
    later(world, HOUR)

    def lapse():
        for works, seconds in ((False, 240), (True, 60)):
            if cause == "NodeNotReady":
                world.set_ready(node, works)
            else:
                world.advertise(node, gpu, 1 + works)
            later(world, seconds)
        return Incident.objects.filter(ended_at=None).count()

    assert [lapse() for _ in range(5)] == [0, 0, 1, 1, 1]
    assert (row().quarantine, world.fresh(hold).degraded) == ("fault", True)
    assert reasons(hold).count("Degraded") == 1

    later(world, QUIET)
    [incident] = client_of().list("incidents")
    assert (incident["cause"], row().quarantined, world.fresh(hold).degraded) == (cause, False, False)
    # 24 minutes of two GPUs at 2 an hour. A condition's time has whole seconds.
    assert float(incident["proposed_credit"]) == pytest.approx(1.6, abs=0.002)
    assert lapse() == 0


def test_many_restarts_that_together_stay_within_the_grace_are_no_incident(world, gpu):
    node = world.node("n1", gpu, 1)
    for offered in [1, 0] * 10:
        world.advertise(node, gpu, offered)
        later(world, 20)

    assert not Incident.objects.exists()


def test_a_node_that_comes_back_without_a_card_gives_its_incident_that_cause(world, gpu):
    node = world.node("n1", gpu, 4)
    world.set_ready(node, False)
    later(world, GRACE)
    world.advertise(node, gpu, 3)
    world.set_ready(node, True)
    later(world, GRACE)

    incident = Incident.objects.get()
    assert incident.cause == "GPUsUnhealthy" and "was down, and came back" in incident.detail


def test_only_a_node_that_is_removed_with_devices_is_an_incident(world, gpu):
    used = world.node("n1", gpu, 1)
    world.hold(gpu)
    empty = world.node("n2", gpu, 1)
    world.run_pass()
    quarantined = health.quarantine(row("n2"), actor=ACTOR)

    world.remove(used, empty)
    later(world, HOUR)

    [incident] = client_of(world.tenant).list("incidents")
    assert (incident["cause"], len(incident["devices"])) == ("NodeDeleted", 1)
    assert Incident.objects.get().ended_at and reasons(quarantined)[-1] == "QuarantineEnded"


def test_an_emptied_node_may_be_switched_off_and_a_node_without_gpus_has_no_incident(world, gpu):
    drained, plain = world.node("n1", gpu, 1, unschedulable=True), world.see(manifests.node("plain", {}))
    world.run_pass()
    for node in (drained, plain):
        world.set_ready(node, False)
    later(world, HOUR)
    assert (row().health, row("plain").health, Incident.objects.count()) == ("Down", "Down", 0)

    drained["spec"]["unschedulable"] = False
    world.see(drained)
    later(world, GRACE - 1)
    assert not Incident.objects.exists()
    later(world, 1)
    assert Incident.objects.get().node == "n1"


def test_an_incident_ends_with_its_node(world, gpu):
    node = world.node("n1", gpu, 1)
    world.hold(gpu)
    world.report(node, "GpuXidError", "True")
    world.run_pass()

    world.remove(node)
    world.run_pass()

    assert (
        Incident.objects.get().ended_at == Incident.objects.get().affected.get().ended_at == world.clock.now
    )


def test_a_kubelet_that_keeps_rejecting_pods_degrades_its_node(world, gpu):
    world.node("n1", gpu, 1)
    for attempt in range(3):
        assert not Node.objects.filter(health="Degraded").exists()
        job = world.create(pod(f"job-{attempt}", {gpu: 1}))
        later(world, 61)
        job["spec"] |= {"nodeName": "n1", "schedulingGates": []}
        job["status"] = {
            "phase": "Failed",
            "reason": "UnexpectedAdmissionError",
            "message": "Allocate failed",
        }
        world.see(job)
        world.run_pass()

    later(world, GRACE)

    assert (Incident.objects.get().cause, row().quarantined) == ("PodsRejected", True)
    health.restore(row(), actor=ACTOR)
    assert (world.status(gpu).free, row().health) == (1, "Healthy")
