"""The cluster's job in this process, on the real API server, so that it can be stopped at an exact moment."""

import itertools
from collections import Counter
from contextlib import suppress
from unittest.mock import Mock

import pytest
from django.utils import timezone

from clusters.kube import Kube
from clusters.models import Cluster
from controlplane.sandbox import manifests
from controlplane.sandbox.kubevirt import definitions
from core.errors import Conflict
from gpus.models import GPUDevice
from tests import factories
from tests.live import wait_for
from tests.workers.simulation import Crash, fresh, reasons, record_of
from workers.models import VM, VMImage
from workers.vms import images, orders, prerequisites, reconciling

KINDS = (
    "VirtualMachine",
    "VirtualMachineInstance",
    "DataVolume",
    "PersistentVolumeClaim",
    "Service",
    "Secret",
    "Pod",
)


class Keeper:
    """No pass runs and no webhook is served, so holds stay Pending and guests start without GPUs."""

    def __init__(self, control_plane, namespace):
        self.kube, self.cluster, self.namespace = control_plane.kube, record_of(control_plane), namespace
        self.record = factories.NamespaceFactory(cluster=self.cluster, name=namespace)
        self.key = factories.SSHKeyFactory(tenant=self.record.tenant)
        self.gpu_class = factories.GPUClassFactory(mode="passthrough", cpu_per_gpu="1", memory_per_gpu="4Gi")
        self.node = self.kube.create(manifests.node("metal"))

    def create(self, name="desk", url="https://images.example/ubuntu.qcow2"):
        image, size = factories.VMImageFactory(url=url), {"gpu_class": self.gpu_class, "count": 1}
        return orders.create(
            self.record, name=name, image=image, ssh_keys=[self.key.name], actor="test", **size
        )

    def run(self):
        """Returns whether it got to the end."""
        VM.objects.update(check_at=timezone.now())
        with suppress(Crash):
            return reconciling.run(fresh(self.cluster), Mock(), timezone.now)

    def until(self, condition):
        wait_for(lambda: self.run() and condition())

    def until_all(self, phase, reason=""):
        def states():
            found = set(VM.objects.values_list("phase", "reason"))
            assert found == {(phase, reason)}, list(VM.objects.values_list("name", "reason", "message"))
            return True

        self.until(states)

    def objects(self):
        return +Counter({kind: len(self.kube.list(kind, self.namespace)) for kind in KINDS})

    def get(self, kind, vm):
        return self.kube.get(kind, vm.name if kind.startswith("Virtual") else vm.stem, self.namespace)

    def uid(self, kind, vm):
        return self.get(kind, vm)["metadata"]["uid"]


@pytest.fixture
def keeper(db, control_plane, kube, namespace):
    return Keeper(control_plane, namespace)


@pytest.fixture
def running(keeper):
    vm = keeper.create()
    keeper.until_all("Running")
    return fresh(vm)


def test_with_a_crash_before_and_after_each_write_it_converges_and_then_leaves_nothing(keeper, monkeypatch):
    request, tried, crashes = Kube.request, Counter(), Counter()
    vms = {moment: keeper.create(moment) for moment in ("before", "after")}

    def crashing(api, method, path, body=None, **options):
        """One VM's process dies before the first try at each of its writes, and the other's just after."""
        moment = next((each for each in vms if each in path), "")
        if method == "GET" or tried[write := (method, path, str(body), fresh(vms[moment]).revision)]:
            return request(api, method, path, body, **options)
        tried[write] += 1
        crashes[moment, method, path.split("/")[-2]] += 1
        if moment == "after":
            request(api, method, path, body, **options)
        raise Crash

    monkeypatch.setattr(Kube, "request", crashing)
    keeper.until_all("Running")
    disks = [keeper.uid("DataVolume", vm) for vm in vms.values()]
    for order, phase in ((orders.restart, "Running"), (orders.stop, "Stopped"), (orders.start, "Running")):
        guests = {each["metadata"]["uid"] for each in keeper.kube.list(KINDS[1], keeper.namespace)}
        for vm in vms.values():
            order(vm, actor="test")
        keeper.until_all(phase, "Queued" if phase == "Stopped" else "")
        assert guests.isdisjoint(
            each["metadata"]["uid"] for each in keeper.kube.list(KINDS[1], keeper.namespace)
        )
    assert (keeper.objects(), GPUDevice.objects.count()) == (dict.fromkeys(KINDS, 2), 2)
    assert disks == [keeper.uid("DataVolume", vm) for vm in vms.values()]

    for vm in vms.values():
        orders.delete(vm, actor="test")
    keeper.until(lambda: not VM.objects.exists())

    assert (keeper.objects(), GPUDevice.objects.count()) == ({}, 0)
    written = ("datavolumes", "secrets", "services", "virtualmachines")
    assert crashes.keys() >= {*itertools.product(vms, ("PATCH", "DELETE"), written)}


def test_drift_is_repaired_the_disk_survives_and_nothing_is_written_at_rest(keeper, running, monkeypatch):
    kube, disk = keeper.kube, keeper.uid("DataVolume", running)
    wanted = {kind: keeper.get(kind, running) for kind in ("VirtualMachine", "Service", "Secret")}
    template = {
        "metadata": {"annotations": {"gpuplane.io/spot": "true"}},
        "spec": {"nodeSelector": {"a": "b"}, "domain": {"cpu": {"cores": 9, "sockets": 4}}},
    }
    edits = {
        "VirtualMachine": {"spec": {"runStrategy": "Halted", "template": template}},
        "Service": {"spec": {"selector": {"app": "other"}, "ports": [{"name": "ssh", "port": 2222}]}},
        "Secret": {"data": {"userdata": "b3RoZXI="}},
        "DataVolume": {},
    }
    for kind, edit in edits.items():
        kube.patch(keeper.get(kind, running), edit | {"metadata": {"labels": None}})

    def is_as_it_was():
        now = {kind: keeper.get(kind, running) for kind in wanted}
        assert now["VirtualMachine"]["spec"] == wanted["VirtualMachine"]["spec"]
        assert now["Secret"]["data"] == wanted["Secret"]["data"]
        assert now["Service"]["spec"]["selector"] == wanted["Service"]["spec"]["selector"]
        assert [port["port"] for port in now["Service"]["spec"]["ports"]] == [22]
        assert all(keeper.get(kind, running)["metadata"]["labels"] for kind in edits)
        assert (fresh(running).phase, fresh(running).reason) == ("Running", ""), fresh(running).message
        return True

    keeper.until(is_as_it_was)
    kube.patch(wanted["Service"], {"spec": {"selector": {"only": "added"}}})
    kube.patch(
        wanted["VirtualMachine"], {"spec": {"template": {"spec": {"nodeSelector": {"only": "added"}}}}}
    )
    keeper.until(is_as_it_was)
    for obj in wanted.values():
        kube.delete(obj)
    keeper.until(lambda: reasons(running).count("Repaired") == 3 and is_as_it_was())

    assert keeper.uid("DataVolume", running) == disk
    for write in ("apply", "patch", "delete"):
        monkeypatch.delattr(Kube, write)
    assert keeper.run()


@pytest.mark.parametrize("when", ["already there", "just before ours"])
def test_a_strangers_vm_of_the_same_name_is_untouched_and_gets_no_hold(when, keeper, monkeypatch):
    stranger, apply, theirs = manifests.vm("desk", keeper.namespace, run_strategy="Halted"), Kube.apply, []

    def overtaken(api, wanted):
        if wanted["kind"] == "VirtualMachine":
            theirs.append(keeper.kube.create(stranger))
        return apply(api, wanted)

    if when == "already there":
        theirs.append(keeper.kube.create(stranger))
    monkeypatch.setattr(Kube, "apply", overtaken)
    vm = keeper.create()
    keeper.until_all("Error", "NameConflict")
    assert not GPUDevice.objects.exists()

    orders.delete(vm, actor="test")
    keeper.until(lambda: not fresh(vm))

    live = keeper.kube.refresh(stranger)
    assert (live["spec"], live["metadata"]["uid"]) == (stranger["spec"], theirs[0]["metadata"]["uid"])
    assert "labels" not in live["metadata"] and keeper.objects() == {"VirtualMachine": 1}


def test_a_strangers_service_is_untouched_and_once_it_goes_ours_is_made(keeper):
    vm = keeper.create()
    spec = {"ports": [{"port": 80}]}
    theirs = keeper.kube.create(manifests.manifest("v1", "Service", vm.stem, keeper.namespace, spec=spec))
    keeper.until_all("Error", "NameConflict")
    assert keeper.kube.refresh(theirs) == theirs

    keeper.kube.delete(theirs)

    keeper.until_all("Running")


def test_a_missing_image_and_a_failed_import_each_have_a_reason_and_a_new_url_mends_both(keeper):
    vms = [keeper.create(word, f"https://images.example/{word}.img") for word in ("missing", "corrupt")]

    keeper.until(lambda: [fresh(vm).reason for vm in vms] == ["ImageNotFound", "ImportFailed"])

    assert "CDI says: Unable to process data" in fresh(vms[1]).message
    assert {fresh(vm).phase for vm in vms} == {"Error"} and "VirtualMachineInstance" not in keeper.objects()
    for vm in vms:
        images.update(
            vm.image, {"url": "docker://registry.example/debian:13", "user": "debian"}, actor="test"
        )
    keeper.until_all("Running")
    assert {fresh(vm).ssh_user for vm in vms} == {"debian"}
    disks = [keeper.uid("DataVolume", vm) for vm in vms]
    VMImage.objects.update(url="docker://registry.example/ubuntu:26.04")
    assert keeper.run() and [keeper.uid("DataVolume", vm) for vm in vms] == disks


def test_without_cdi_a_new_vm_is_refused_and_one_that_was_accepted_says_so_and_can_go(keeper):
    vm, cdi = keeper.create(), definitions.DATA_VOLUMES
    keeper.kube.delete(cdi)
    try:
        wait_for(lambda: not keeper.kube.refresh(cdi))
        keeper.until_all("Error", "NoCDI")
        with pytest.raises(Conflict, match="until the hoster installs CDI"):
            prerequisites.refuse_unless_met(keeper.cluster)
        orders.delete(vm, actor="test")
        keeper.until(lambda: not fresh(vm))
    finally:
        definitions.install(keeper.kube)


def test_a_node_port_is_for_new_vms_and_is_reached_at_their_node_or_the_hosters_name(keeper, running):
    assert running.ssh_command.startswith("ssh ubuntu@203.0.113.")
    Cluster.objects.update(ssh_service_type="NodePort")
    earlier, running = running, keeper.create("later")
    keeper.until(lambda: fresh(running).reason == "NoAddress")
    assert fresh(earlier).ssh_command == earlier.ssh_command
    port = keeper.get("Service", running)["spec"]["ports"][0]["nodePort"]

    addresses = [
        {"type": "InternalIP", "address": "10.0.0.1"},
        {"type": "ExternalIP", "address": "192.0.2.1"},
    ]
    keeper.kube.patch(keeper.node, {"status": {"addresses": addresses}}, "status")
    keeper.until(lambda: fresh(running).ssh_command == f"ssh -p {port} ubuntu@192.0.2.1")
    Cluster.objects.update(ssh_host="vms.example")
    keeper.until(lambda: fresh(running).ssh_command == f"ssh -p {port} ubuntu@vms.example")


@pytest.mark.parametrize("kind", ["DataVolume", "PersistentVolumeClaim"])
def test_a_deleted_disk_is_made_again_and_its_loss_is_told(kind, keeper, running):
    keeper.kube.delete(keeper.get(kind, running))
    keeper.kube.delete(keeper.get("VirtualMachineInstance", running))

    keeper.until(lambda: fresh(running).disk_lost_at and fresh(running).phase == "Running")

    assert (reasons(running).count("DiskLost"), reasons(running).count("Interrupted")) == (1, 1)


def test_a_claim_that_is_imported_again_between_two_looks_is_a_lost_disk_too(keeper, running):
    old = keeper.uid("PersistentVolumeClaim", running)
    keeper.kube.delete(keeper.get("PersistentVolumeClaim", running))
    keeper.kube.delete(keeper.get("VirtualMachineInstance", running))
    wait_for(lambda: keeper.get("PersistentVolumeClaim", running).get("metadata", {}).get("uid", old) != old)
    wait_for(lambda: keeper.get("PersistentVolumeClaim", running)["status"]["phase"] == "Bound")
    wait_for(lambda: keeper.get("DataVolume", running)["status"]["phase"] == "Succeeded")

    keeper.until(lambda: fresh(running).disk_lost_at and fresh(running).phase == "Running")

    assert reasons(running).count("DiskLost") == 1


def test_a_vm_whose_objects_cannot_be_read_stops_no_other(keeper, caplog):
    odd = keeper.create("odd", "https://images.example/stalled.img")
    keeper.until(lambda: fresh(odd).reason == "ImportInProgress")
    keeper.kube.patch(keeper.get("VirtualMachine", odd), {"spec": {"template": {"metadata": "nonsense"}}})

    other = keeper.create()

    keeper.until(lambda: (fresh(odd).reason, fresh(other).phase) == ("Unreadable", "Running"))
    assert f"Work on the VM {odd.key}" in caplog.text


def test_in_observe_mode_it_can_be_stopped_but_not_started(keeper, running):
    Cluster.objects.update(mode="observe")

    orders.stop(running, actor="test")
    keeper.until_all("Stopped", "NotEnforced")
    orders.start(running, actor="test")
    keeper.until_all("Waiting", "NotEnforced")

    assert keeper.get("VirtualMachine", running)["spec"]["runStrategy"] == "Halted"


def test_it_is_not_forgotten_while_its_cluster_cannot_be_read(keeper):
    orders.delete(keeper.create(), actor="test")
    Cluster.objects.update(credentials=None)

    keeper.until_all("Deleting", "ClusterUnreachable")
